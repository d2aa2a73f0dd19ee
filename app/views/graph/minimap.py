"""A small picture of the whole graph beside the canvas, which also serves as its scroll bar."""

import numpy as np
from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QMouseEvent, QPainter, QPaintEvent, QPen, QPixmap, QTransform, QWheelEvent
from PySide6.QtWidgets import QWidget

from ...widgets.guard import guarded
from ...widgets.theme import theme, tooltip
from .artist import Artist, rectangle
from .canvas import Canvas

_WIDTH, _MARGIN = 76, 6
_MOST_SCALE = 0.09
_MOST_LINKS = 1500  # more would only be a smear


@guarded
class Minimap(QWidget):
    """Draws the whole graph in a strip. Its axes are scaled separately, since a network is tall and narrow."""

    def __init__(self, canvas: Canvas) -> None:
        super().__init__()
        self.canvas = canvas
        self._picture = QPixmap()
        self._picture_of: object = None
        self.setFixedWidth(_WIDTH)
        self.setAccessibleName("Minimap")
        self.setToolTip(tooltip("The whole graph. Click or drag to move through it."))
        canvas.changed.connect(self.update)

    def _transform(self, artist: Artist) -> QTransform:
        bounds = artist.diagram.bounds
        across = min((self.width() - 2 * _MARGIN) / bounds.size[0], _MOST_SCALE)
        down = min(max(self.height() - 2 * _MARGIN, 1) / bounds.size[1], 2 * _MOST_SCALE)
        return QTransform(across, 0, 0, down, self.width() / 2 - bounds.centre[0] * across, _MARGIN - bounds.top * down)

    def paintEvent(self, event: QPaintEvent) -> None:
        palette, artist = theme.palette, self.canvas.artist
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), QColor(palette.surface))
            painter.fillRect(0, 0, 1, self.height(), QColor(palette.border))
            if (wanted := (artist, artist.focus.lit, self.size(), self.devicePixelRatioF())) != self._picture_of:
                self._picture, self._picture_of = self._draw(artist), wanted
            painter.drawPixmap(0, 0, self._picture)
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            transform, accent = self._transform(artist), QColor(palette.accent)
            for layer in (*artist.scene.masked, *artist.scene.problems)[:_MOST_LINKS]:
                y = _y_of(artist, layer, transform)
                colour = artist.problem_colour(layer) or palette.better
                painter.fillRect(QRectF(self.width() - 7, y - 1.5, 7, 3), QColor(colour))
            if artist.focus.layer is not None:
                y = _y_of(artist, artist.focus.layer, transform)
                painter.fillRect(QRectF(1, y - 0.75, self.width(), 1.5), accent)
            seen = transform.mapRect(rectangle(self.canvas.visible))
            missing = max(8 - seen.height(), 0) / 2
            painter.setPen(QPen(accent, 1))
            accent.setAlpha(30)
            painter.setBrush(accent)
            inside = QRectF(self.rect()).adjusted(2.5, 0.5, -1.5, -0.5)
            painter.drawRoundedRect(seen.adjusted(-missing, -missing, missing, missing).intersected(inside), 2, 2)

    def _draw(self, artist: Artist) -> QPixmap:
        picture = QPixmap(self.size() * self.devicePixelRatioF())
        picture.setDevicePixelRatio(self.devicePixelRatioF())
        picture.fill(Qt.GlobalColor.transparent)
        diagram, colouring, transform = artist.diagram, artist.scene.colouring, self._transform(artist)
        with QPainter(picture) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            if len(diagram.routes) <= _MOST_LINKS:
                painter.setTransform(transform)
                painter.setPen(QPen(QColor(theme.palette.border), 0))
                painter.drawLines([line for link in diagram.routes for line in artist.shapes.lines(link)])
                painter.resetTransform()
            # Cards that fall on the same pixels are painted once, as the one that most deserves attention.
            boxes = diagram.card_areas * np.tile([transform.m11(), transform.m22()], 2)
            boxes += np.tile([transform.dx(), transform.dy()], 2)
            levels = np.array([colouring.levels.get(card.layer, colouring.neutral) for card in diagram.cards], int)
            weights = abs(levels - colouring.neutral)
            lit = np.isin(np.arange(len(levels)), list(artist.focus.lit)) if artist.focus.lit is not None else True
            order = np.argsort(np.where(lit, weights + 100, weights), kind="stable")[::-1]
            spots = boxes[order, 1].astype(int) * _WIDTH + boxes[order, 0].astype(int) // 3
            for card in order[np.sort(np.unique(spots, return_index=True)[1])][::-1].tolist():
                left, top, right, bottom = boxes[card].tolist()
                painter.setOpacity(1 if artist.focus.lit is None or card in artist.focus.lit else 0.12)
                box = QRectF(left, round(top), max(right - left, 3), max(round(bottom - top), 1))
                painter.fillRect(box, artist.solid_colour(card))
        return picture

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self.mouseMoveEvent(event)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        to_diagram, _ = self._transform(self.canvas.artist).inverted()
        point, bounds = to_diagram.map(event.position()), self.canvas.diagram.bounds
        fits = bounds.size[0] <= self.canvas.visible.size[0]
        self.canvas.centre_on(bounds.centre[0] if fits else point.x(), point.y())

    def wheelEvent(self, event: QWheelEvent) -> None:
        self.canvas.wheelEvent(event)


def _y_of(artist: Artist, layer: int, transform: QTransform) -> float:
    return transform.map(QPointF(*artist.diagram.areas[artist.diagram.card_of[layer]].centre)).y()
