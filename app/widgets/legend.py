"""The key to a drawing's colours and marks: a line of entries that wraps."""

from collections.abc import Callable, Iterable, Sequence

from PySide6.QtCore import QRectF, Qt
from PySide6.QtGui import QColor, QFont, QFontInfo, QFontMetricsF, QLinearGradient, QPainter, QPaintEvent, QResizeEvent
from PySide6.QtWidgets import QSizePolicy, QWidget

from .guard import guarded
from .theme import theme, tooltip

Swatch = QColor | str | Sequence[QColor] | Callable[[QPainter, QRectF], object] | None
"""What stands before an entry's text: a colour, a scale of colours, a symbol that a function draws, or nothing."""
Keys = list[tuple[str, Swatch]]
_SQUARE, _SYMBOL, _SCALE, _GAP, _SPACING = 10, 14, 72, 5, 12  # pixels
_LEAST_TEXT = 30


@guarded
class Legend(QWidget):
    """What does not fit in `most_lines` is still in its tooltip."""

    def __init__(self, most_lines: int = 2, centred: bool = False) -> None:
        super().__init__()
        self._most_lines, self._centred = most_lines, centred
        self._font = QFont()
        self._font.setPixelSize(round(QFontInfo(QFont()).pixelSize() * 0.9))
        self._metrics = QFontMetricsF(self._font)
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Fixed)
        self.set(())

    def set(self, entries: Iterable[tuple[str, Swatch]]) -> None:
        """Entries without text are left out."""
        self.entries: Keys = [entry for entry in entries if entry[0]]
        self.setToolTip(tooltip(*(text for text, _ in self.entries)))
        self.setAccessibleName(", ".join(text for text, _ in self.entries))
        self.setFixedHeight(self.height_at(self.width()))
        self.update()

    def height_at(self, width: float) -> int:
        return round(max((box.bottom() for box in self._boxes(width)), default=self._metrics.height())) + 1

    def resizeEvent(self, event: QResizeEvent) -> None:
        self.setFixedHeight(self.height_at(self.width()))

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            self.draw(painter, self.width())

    def draw(self, painter: QPainter, width: float) -> None:
        for (text, swatch), box in zip(self.entries, self._boxes(width), strict=True):
            if (room := box.width() - _room(swatch)) < min(_LEAST_TEXT, self._metrics.horizontalAdvance(text)):
                break
            if callable(swatch):
                swatch(painter, box)
            elif swatch:
                _draw_colours(painter, box, swatch)
            shown = self._metrics.elidedText(text, Qt.TextElideMode.ElideRight, room)
            painter.setFont(self._font)
            painter.setPen(QColor(theme.palette.text if swatch else theme.palette.muted))
            painter.drawText(box.adjusted(_room(swatch), 0, _GAP, 0), Qt.AlignmentFlag.AlignVCenter, shown)

    def _boxes(self, width: float) -> list[QRectF]:
        widths = [_room(swatch) + self._metrics.horizontalAdvance(text) + 1 for text, swatch in self.entries]
        left = max(width - sum(widths) - _SPACING * (len(widths) - 1), 0) / 2 if self._centred else 0
        boxes, line, height = [], 0, round(self._metrics.height())
        for needed in widths:
            if left and left + needed > width and line + 1 < self._most_lines:
                left, line = 0, line + 1
            boxes.append(QRectF(left, line * height, min(needed, width - left), height))
            left += needed + _SPACING
        return boxes


def _room(swatch: Swatch) -> int:
    if swatch is None:
        return 0
    return _GAP + (_SQUARE if isinstance(swatch, QColor | str) else _SYMBOL if callable(swatch) else _SCALE)


def _draw_colours(painter: QPainter, box: QRectF, swatch: QColor | str | Sequence[QColor]) -> None:
    colours = [QColor(swatch)] if isinstance(swatch, QColor | str) else swatch
    area = QRectF(box.left(), box.center().y() - _SQUARE / 2, _room(swatch) - _GAP, _SQUARE)
    gradient = QLinearGradient(area.topLeft(), area.topRight())
    gradient.setStops([(at / max(len(colours) - 1, 1), colour) for at, colour in enumerate(colours)])
    painter.setPen(Qt.PenStyle.NoPen)
    painter.setBrush(gradient)
    painter.drawRoundedRect(area, 3, 3)
