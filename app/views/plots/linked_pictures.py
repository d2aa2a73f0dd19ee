"""Pictures side by side, which zoom and pan as one. The wheel zooms, dragging pans, and a double click fits."""

from collections.abc import Sequence

from PySide6.QtCore import QPointF, QRectF, QSizeF, Qt
from PySide6.QtGui import QColor, QMouseEvent, QPainter, QPaintEvent, QPixmap, QWheelEvent
from PySide6.QtWidgets import QSizePolicy, QWidget

from ...widgets.guard import guarded
from ...widgets.theme import theme, tooltip

_GAP = 8
_MOST_ZOOM = 64
_WHEEL_PER_DOUBLING = 360


@guarded
class LinkedPictures(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.source: object = None  # what the pictures were made from
        self.panes: Sequence[tuple[str, str, QPixmap]] = ()  # a title, a note and a picture each
        self.zoom, self.centre = 1.0, QPointF(0.5, 0.5)  # the centre is in shares of a picture's sides
        self._grip = QPointF()
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Expanding)
        self.setToolTip(tooltip("The wheel zooms, dragging pans, and a double click fits."))
        self.setAccessibleName("Results")

    def show_all(self, source: object, panes: Sequence[tuple[str, str, QPixmap]]) -> None:
        self.source, self.panes = source, panes
        self._look(1, QPointF(0.5, 0.5))

    def paintEvent(self, event: QPaintEvent) -> None:
        line, colours = self.fontMetrics().height() + 2, theme.palette
        with QPainter(self) as painter:
            for position, (title, note, pixmap) in enumerate(self.panes):
                area, size = self._area(position), self._size()
                heading = area.top() - self._heading_height()
                painter.setClipping(False)
                for text, colour, top in ((title, colours.text, heading), (note, colours.muted, heading + line)):
                    painter.setPen(QColor(colour))
                    shown = self.fontMetrics().elidedText(text, Qt.TextElideMode.ElideMiddle, int(area.width()))
                    painter.drawText(QRectF(area.left(), top, area.width(), line), Qt.AlignmentFlag.AlignCenter, shown)
                painter.setClipRect(area)
                painter.fillRect(area, QColor(colours.canvas))
                # Enlarged far, pixels stay square, since they are what is being looked for.
                painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform, size.width() < 2 * pixmap.width())
                if size.width() < pixmap.width() / 1.5:  # a painter shrinks without averaging
                    mode = Qt.AspectRatioMode.IgnoreAspectRatio, Qt.TransformationMode.SmoothTransformation
                    pixmap = pixmap.scaled((size * self.devicePixelRatio()).toSize(), *mode)
                corner = area.center() - QPointF(self.centre.x() * size.width(), self.centre.y() * size.height())
                painter.drawPixmap(QRectF(corner, size), pixmap, QRectF(pixmap.rect()))

    def wheelEvent(self, event: QWheelEvent) -> None:
        """What is under the pointer stays there."""
        if self.panes:
            share = event.position().y() / self.height() if self._is_stacked() else event.position().x() / self.width()
            position = min(int(share * len(self.panes)), len(self.panes) - 1)
            offset = self._in_shares(event.position() - self._area(position).center())
            zoom = min(max(self.zoom * 2 ** (event.angleDelta().y() / _WHEEL_PER_DOUBLING), 1), _MOST_ZOOM)
            self._look(zoom, self.centre + offset * (1 - self.zoom / zoom))

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self._grip = event.position()

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        if self.panes:
            self._look(self.zoom, self.centre - self._in_shares(event.position() - self._grip))
            self._grip = event.position()

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        self._look(1, QPointF(0.5, 0.5))

    def _look(self, zoom: float, centre: QPointF) -> None:
        margin = 0.5 / zoom
        self.zoom, self.centre = zoom, QPointF(*(min(max(x, margin), 1 - margin) for x in (centre.x(), centre.y())))
        self.update()

    def _heading_height(self) -> int:
        return 2 * self.fontMetrics().height() + 6

    def _is_stacked(self) -> bool:
        """Whether the pictures come out larger one above the other, as lines of text do."""
        picture, count = self.panes[0][2], len(self.panes)
        height = self.height() / count - self._heading_height() - _GAP
        return height * picture.width() / picture.height() > self.width() / count

    def _area(self, position: int) -> QRectF:
        top = self._heading_height()
        if self._is_stacked():
            height = (self.height() + _GAP) / len(self.panes)
            return QRectF(0, position * height + top, self.width(), height - top - _GAP)
        width = (self.width() + _GAP) / len(self.panes)
        return QRectF(position * width, top, max(width - _GAP, 1), max(self.height() - top, 1))

    def _size(self) -> QSizeF:
        """Of each picture on the screen."""
        whole = QSizeF(self.panes[0][2].size())
        return whole.scaled(self._area(0).size(), Qt.AspectRatioMode.KeepAspectRatio) * self.zoom

    def _in_shares(self, distance: QPointF) -> QPointF:
        return QPointF(distance.x() / self._size().width(), distance.y() / self._size().height())
