"""The key to a scene's colours and marks: a line of entries that wraps."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from PySide6.QtCore import QRectF, Qt
from PySide6.QtGui import QColor, QLinearGradient, QPainter, QPaintEvent, QPen, QResizeEvent
from PySide6.QtWidgets import QSizePolicy, QWidget

from ....engine.results.run import Kind
from ...widgets.figures import BETWEEN_LAYERS
from ...widgets.guard import guarded
from ...widgets.theme import theme
from .artist import draw_badge, draw_mark, fitted, write
from .colouring import Colouring
from .scene import Scene

_LINE, _PADDING, _SPACING = 17, 10, 12
_TEXT = 11  # pixels
_SYMBOL, _SCALE = 16, 120
_LONGEST = 330


class LegendItem(NamedTuple):
    text: str
    symbol: Callable[[QPainter, QRectF], object] | None = None
    symbol_width: float = 0
    muted: bool = False


class Legend:
    def __init__(self, scene: Scene) -> None:
        colouring = scene.colouring
        self.entries = [LegendItem(colouring.title)] if colouring.title else []
        if colouring.is_scale:
            low, high = colouring.ticks
            self.entries.append(LegendItem(high, partial(_scale, colouring), fitted(low, _TEXT)[1] + _SCALE + 10))
        self.entries += [LegendItem(name, partial(_swatch, colour), _SYMBOL) for name, colour in colouring.keys]
        self.entries += [LegendItem(colouring.note, muted=True)] if colouring.note else []
        kinds = {step.kind for steps in scene.marks.values() for step in steps}
        marks = [kind for kind in BETWEEN_LAYERS if kind in kinds]
        self.entries += [LegendItem(BETWEEN_LAYERS[kind], partial(_mark, kind), _SYMBOL + 2) for kind in marks]
        if scene.problems:
            self.entries.append(LegendItem("Problem", _problem, _SYMBOL + 2))

    def _boxes(self, width: float) -> list[QRectF]:
        boxes, left, top = [], float(_PADDING), 3.0
        for entry in self.entries:
            needed = entry.symbol_width + min(fitted(entry.text, _TEXT)[1], _LONGEST)
            if left + needed > width - _PADDING and left > _PADDING:
                left, top = _PADDING, top + _LINE
            boxes.append(QRectF(left, top, min(needed, width - _PADDING - left), _LINE))
            left += needed + _SPACING
        return boxes

    def height(self, width: float) -> int:
        return round(max((box.bottom() for box in self._boxes(width)), default=_LINE + 3)) + 2

    def paint(self, painter: QPainter, width: float) -> None:
        for entry, box in zip(self.entries, self._boxes(width), strict=True):
            if entry.symbol:
                entry.symbol(painter, box)
            colour = theme.palette.muted if entry.muted else theme.palette.text
            write(painter, box.adjusted(entry.symbol_width, 0, 1, 0), entry.text, colour, _TEXT)


@guarded
class LegendBar(QWidget):
    """Under the canvas, where it hides no card."""

    def __init__(self) -> None:
        super().__init__()
        self.legend: Legend | None = None
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)

    def show_scene(self, scene: Scene) -> None:
        self.legend = Legend(scene)
        self.setAccessibleName(", ".join(entry.text for entry in self.legend.entries))
        self._fit()
        self.update()

    def _fit(self) -> None:
        self.setFixedHeight(self.legend.height(self.width()) if self.legend else 0)

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._fit()

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), QColor(theme.palette.surface))
            painter.fillRect(0, 0, self.width(), 1, QColor(theme.palette.border))
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            if self.legend:
                self.legend.paint(painter, self.width())


def _scale(colouring: Colouring, painter: QPainter, box: QRectF) -> None:
    left = box.left() + write(painter, box, colouring.ticks[0], theme.palette.text, _TEXT) + 5
    gradient = QLinearGradient(left, 0, left + _SCALE, 0)
    for level, colour in enumerate(colouring.colours):
        gradient.setColorAt(level / (len(colouring.colours) - 1), colour)
    painter.setPen(QPen(QColor(theme.palette.border), 1))
    painter.setBrush(gradient)
    painter.drawRoundedRect(QRectF(left, box.center().y() - 5, _SCALE, 10), 3, 3)


def _swatch(colour: QColor, painter: QPainter, box: QRectF) -> None:
    painter.setPen(Qt.PenStyle.NoPen)
    painter.setBrush(colour)
    painter.drawRoundedRect(QRectF(box.left() + 1, box.center().y() - 5, 10, 10), 3, 3)


def _mark(kind: Kind, painter: QPainter, box: QRectF) -> None:
    draw_mark(painter, kind, box.left() + 7, box.center().y())


def _problem(painter: QPainter, box: QRectF) -> None:
    draw_badge(painter, "!", theme.palette.error, box.left() + 14, box.center().y())
