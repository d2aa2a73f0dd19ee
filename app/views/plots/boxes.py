"""Rectangles in a plot: bars, spans and cells. Thousands stay quick, and none gets thinner than a pixel."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyqtgraph as pg
from numpy.typing import ArrayLike
from PySide6.QtCore import QRectF, Qt
from PySide6.QtGui import QColor, QPainter, QPen

from ....engine.ir.tensor import Array
from ...widgets.figures import printable
from ...widgets.guard import guarded
from ...widgets.theme import ink_on, theme

_LEAST_LABELLED = 34, 11  # pixels
_FEWEST_LETTERS = 7  # of a shortened label


@guarded
class Boxes(pg.GraphicsObject):  # type: ignore[misc]
    def __init__(
        self,
        x: tuple[ArrayLike, ArrayLike],
        y: tuple[ArrayLike, ArrayLike],
        colours: QColor | str | Sequence[QColor],
        labels: Sequence[str] = (),
    ) -> None:
        """`x` and `y` are where the boxes start and end. Those without a size, or with a NaN, are left out."""
        super().__init__()
        self.edges: Array = np.array(np.broadcast_arrays(*(np.atleast_1d(np.asarray(v, float)) for v in (*x, *y))))
        left, right, low, high = self.edges
        self.present = np.isfinite(self.edges).all(axis=0) & (left != right) & (low != high)
        rgb = [QColor(colours).rgba()] if isinstance(colours, QColor | str) else [colour.rgba() for colour in colours]
        self.colours = np.broadcast_to(np.array(rgb, np.uint32), left.shape)
        self.labels = labels
        self.outlined: list[int] = []
        self.gap = 1  # pixels between neighbours that are wide enough to spare it

    def outline(self, boxes: Sequence[int]) -> None:
        self.outlined = list(boxes)
        self.update()

    def at(self, x: float, y: float, slack: tuple[float, float] = (0, 0)) -> int | None:
        """The box at a point, or else the nearest within `slack`."""
        left, right, start, end = self.edges
        across = np.maximum(np.maximum(left - x, x - right), 0)
        down = np.maximum(np.maximum(np.minimum(start, end) - y, y - np.maximum(start, end)), 0)
        near = np.flatnonzero(self.present & (across <= slack[0]) & (down <= slack[1]))
        distances = across[near] / (slack[0] or 1) + down[near] / (slack[1] or 1)
        return int(near[np.argmin(distances)]) if len(near) else None

    def boundingRect(self) -> QRectF:
        return QRectF(self.viewRect() or QRectF())

    def viewTransformChanged(self, *_: Any) -> None:
        super().viewTransformChanged()
        self.prepareGeometryChange()

    def paint(self, painter: QPainter, *_: Any) -> None:
        transform = painter.transform()
        view = transform.mapRect(self.boundingRect()).adjusted(-2, -2, 2, 2)
        across = np.sort(self.edges[:2] * transform.m11() + transform.dx(), axis=0)
        down = np.sort(self.edges[2:] * transform.m22() + transform.dy(), axis=0)
        seen = (across[1] > view.left()) & (across[0] < view.right()) & (down[1] > view.top())
        seen &= (down[0] < view.bottom()) & self.present
        (left, right), (top, bottom) = across.clip(view.left(), view.right()), down.clip(view.top(), view.bottom())
        width, height = right.round() - left.round(), bottom.round() - top.round()
        width, height = np.maximum(width - self.gap * (width > 3), 1), np.maximum(height, 1)
        pixels = np.column_stack([left.round(), top.round(), width, height])
        painter.resetTransform()
        painter.setRenderHint(QPainter.RenderHint.Antialiasing, False)
        painter.setPen(Qt.PenStyle.NoPen)
        for rgba in np.unique(self.colours[seen]).tolist():
            painter.setBrush(QColor.fromRgba(rgba))
            painter.drawRects([QRectF(*box) for box in _distinct(pixels[seen & (self.colours == rgba)]).tolist()])
        roomy = seen & (width >= _LEAST_LABELLED[0]) & (height >= _LEAST_LABELLED[1])
        painter.setFont(self.getViewWidget().small_font)
        for index in np.flatnonzero(roomy).tolist() if self.labels else ():
            box = QRectF(*pixels[index]).adjusted(3, -2, -3, 2)
            text = painter.fontMetrics().elidedText(
                printable(self.labels[index]), Qt.TextElideMode.ElideMiddle, int(box.width())
            )
            if len(text) >= min(len(self.labels[index]), _FEWEST_LETTERS):
                painter.setPen(ink_on(QColor.fromRgba(int(self.colours[index]))))
                painter.drawText(box, Qt.AlignmentFlag.AlignCenter, text)
        painter.setPen(QPen(QColor(theme.palette.text), 2, j=Qt.PenJoinStyle.MiterJoin))
        painter.setBrush(Qt.BrushStyle.NoBrush)
        painter.drawRects([QRectF(*pixels[index]) for index in self.outlined if seen[index]])


def _distinct(pixels: Array) -> Array:
    """Of the boxes that stand on the same pixels, the tallest, which hides the others."""
    left, top, width, height = pixels.astype(np.int64).T
    feet = ((top + height) << 40) + (left << 20) + width
    order = np.argsort(-height)
    kept: Array = pixels[order[np.unique(feet[order], return_index=True)[1]]]
    return kept


def bars(
    x: ArrayLike, low: ArrayLike, high: ArrayLike, colours: QColor | str | Sequence[QColor], width: float
) -> Boxes:
    middles = np.asarray(x, float)
    boxes = Boxes((middles - width / 2, middles + width / 2), (low, high), colours)
    boxes.gap = 0
    return boxes
