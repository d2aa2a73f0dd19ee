"""A plot in the window's theme, with tooltips and clicks in the plot's own coordinates."""

import html
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np
import pyqtgraph as pg
from numpy.typing import ArrayLike
from PySide6.QtCore import QPointF, Qt
from PySide6.QtGui import QColor, QFont, QFontMetrics, QMouseEvent
from PySide6.QtWidgets import QFrame, QToolTip

from ....engine.ir.tensor import Array
from ....engine.measure.statistics import finite_range
from ...session.jobs import nothing
from ...widgets.figures import printable
from ...widgets.guard import guarded
from ...widgets.theme import theme
from .axes import Scale, ScaleAxis
from .boxes import Boxes

Item = TypeVar("Item")
Colour = QColor | str
Range = tuple[float, float]
Finder = Callable[[float, float], Item | None]  # what lies at a point of a plot, if anything

_MOST_DOTS = 2000


def figures(values: Iterable[float | None]) -> Array:
    """With NaN for those that were not measured."""
    return np.array(list(values), float)


def logarithms(values: ArrayLike) -> Array:
    """With NaN for what a logarithmic axis cannot show."""
    numbers = np.asarray(values, float)
    return np.log10(np.where((numbers > 0) & (numbers < np.inf), numbers, np.nan))


def extent(*values: ArrayLike, margin: float = 0.0, least: float = 0.0) -> Range:
    """The range of the finite values, widened by a share on either side, and to at least `least`."""
    low, high = finite_range(np.concatenate([np.ravel(np.asarray(part, float)) for part in values]))
    more = max((high - low) * margin, (least - (high - low)) / 2)
    return (low - more, high + more) if high > low or more else (low, low + (abs(low) or 1))


def index_near(position: float, count: int) -> int | None:
    """For things that stand at 0, 1, 2, … along an axis."""
    return round(position) if 0 <= round(position) < count else None


def bin_at(edges: Array, position: float) -> int | None:
    return index_near(int(np.searchsorted(edges, position)) - 1, len(edges) - 1)


@guarded
class Plot(pg.PlotWidget):  # type: ignore[misc]
    """The wheel zooms and a drag pans, within what `frame` set; a double click shows it all again."""

    def __init__(self, x: Scale, y: Scale, x_title: str = "", y_title: str = "", zooms: str = "x") -> None:
        self.x_axis, self.y_axis = ScaleAxis("bottom", x), ScaleAxis("left", y)
        super().__init__(axisItems={"bottom": self.x_axis, "left": self.y_axis}, enableMenu=False)
        self.box = self.getPlotItem().getViewBox()
        self.respond(nothing, str)
        self.x_title, self.y_title = x_title, y_title
        self.small_font = QFont(self.font())
        self.small_font.setPointSizeF(max(self.font().pointSizeF() * 0.88, 7))
        self._home: tuple[Range, Range] | None = None
        self._press = QPointF()
        self._band: list[object] = []
        self._ring: Any = None
        self.box.setMouseEnabled("x" in zooms, "y" in zooms)
        self.box.disableAutoRange()
        self.getPlotItem().hideButtons()
        self.getPlotItem().layout.setContentsMargins(6, 8, 14, 4)
        self.setFrameShape(QFrame.Shape.NoFrame)
        self.setAccessibleName(y_title or x_title)
        self.setMinimumSize(80, 50)
        self.x_axis.setHeight(QFontMetrics(self.small_font).height() * (2 if x_title else 1) + 5)

    def begin(self, grid: str = "y") -> None:
        """Empties the plot, and applies the current theme."""
        palette = theme.palette
        self.getPlotItem().clear()
        self._band = []
        self.respond(nothing, str)
        self.setBackground(palette.surface)
        for axis, title, name in ((self.x_axis, self.x_title, "x"), (self.y_axis, self.y_title, "y")):
            axis.setPen(palette.border if name == "x" else pg.mkPen(None))
            axis.setTickPen(palette.border)
            axis.setTextPen(palette.muted)
            axis.setTickFont(self.small_font)
            axis.setGrid(150 if name in grid else False)
            axis.setZValue(-1000)
            axis.label.setFont(self.small_font)
            axis.setLabel(html.escape(title), color=palette.muted)
            axis.picture = None

    def respond(
        self, find: Finder[Item], tip: Callable[[Item], str], choose: Callable[[Item], object] = nothing
    ) -> None:
        """Until the next `begin`, what `find` finds under the pointer has a `tip`, and goes to `choose` on a click."""
        self._responses: tuple[Finder[Any], Callable[[Any], str], Callable[[Any], object]] = find, tip, choose

    def tip(self, x: float, y: float) -> str:
        find, tip, _ = self._responses
        return "" if (found := find(x, y)) is None else tip(found)

    def click(self, x: float, y: float) -> None:
        find, _, choose = self._responses
        if (found := find(x, y)) is not None:
            choose(found)

    def add(self, item: Item) -> Item:
        self.getPlotItem().addItem(item)
        return item

    def frame(self, x: Range, y: Range, bounded: bool = True) -> None:
        """Sets the full range of the axes. If that has not changed, the user's zoom is kept."""
        same_x = self._home is not None and self._home[0] == x and not self.box.state["mouseEnabled"][1]
        if (x, y) != self._home:
            self._home = x, y
            if bounded:
                self.box.setLimits(xMin=x[0], xMax=x[1], minXRange=(x[1] - x[0]) * 1e-5)
                self.box.setLimits(yMin=y[0], yMax=y[1], minYRange=(y[1] - y[0]) * 1e-5)
            self.box.setRange(xRange=None if same_x else x, yRange=y, padding=0)

    def follow(self, other: "Plot") -> None:
        """Keeps the two plots' horizontal ranges the same."""
        for leader, follower in ((self, other), (other, self)):
            leader.box.sigXRangeChanged.connect(follower.take_range)

    def take_range(self, _: object, span: Sequence[float]) -> None:
        if self._home and not np.allclose(self.box.viewRange()[0], span):
            self.box.setXRange(*span, padding=0)

    def line(self, x: ArrayLike, y: ArrayLike, colour: Colour, width: float = 1.5, dashed: bool = False) -> Any:
        xs = np.asarray(x, float)
        smooth = len(xs) < 600  # wide, smooth lines are slow to paint
        pen = pg.mkPen(colour, width=width if smooth else 1, dash=[4, 3] if dashed else None)
        return self.add(pg.PlotCurveItem(xs, np.asarray(y, float), pen=pen, connect="finite", antialias=smooth))

    def dots(self, x: ArrayLike, y: ArrayLike, colour: Colour | None, size: ArrayLike = 5, **more: Any) -> Any:
        xs, ys, sizes = np.broadcast_arrays(np.asarray(x, float), np.asarray(y, float), size)
        shown = np.flatnonzero(np.isfinite(xs) & np.isfinite(ys))
        if len(shown) > _MOST_DOTS:  # most would hide each other: keep one for each cell of a fine grid
            columns, rows = (((v[shown] - v[shown].min()) / (np.ptp(v[shown]) or 1)) for v in (xs, ys))
            cells = (columns * 500).round() * 100 + (rows * 60).round() + sizes[shown] / 100
            shown = shown[np.unique(cells, return_index=True)[1]]
        style = {"pen": None, "brush": pg.mkBrush(colour), "antialias": True, **more}
        return self.add(pg.ScatterPlotItem(xs[shown], ys[shown], size=sizes[shown] if np.ndim(size) else size, **style))

    def note(self, text: str, x: float, y: float, anchor: Range = (0, 1), colour: Colour | None = None) -> Any:
        """Plain text. `anchor` is the point of its box that lies at `x`, `y`, from (0, 0) at the top left."""
        item = pg.TextItem(printable(text), colour or theme.palette.muted, anchor=anchor)
        item.setFont(self.small_font)
        item.setPos(x, y)
        item.setZValue(10)
        return self.add(item)

    def shade(self, span: Range, colour: Colour, alpha: int) -> Any:
        tint = QColor(colour)
        tint.setAlpha(alpha)
        region = pg.LinearRegionItem(span, brush=tint, pen=pg.mkPen(None), movable=False)
        region.setZValue(-10)
        return self.add(region)

    def band(self, position: float | None) -> None:
        """Marks the column of the selection, and brings it into view."""
        for item in self._band:
            self.getPlotItem().removeItem(item)
        self._band = []
        if position is not None:
            pointer = pg.InfiniteLine(position, pen=pg.mkPen(theme.palette.text, dash=[1, 4]))
            pointer.addMarker("v", 1, 8)
            self._band = [self.shade((position - 0.5, position + 0.5), theme.palette.accent, 45), self.add(pointer)]
            self.reveal(position)

    def ring(self, x: Array, y: Array, size: ArrayLike, colour: Colour) -> None:
        """Circles the selected dots, in place of those circled before."""
        self.getPlotItem().removeItem(self._ring)
        self._ring = self.dots(x, y, None, size, pen=pg.mkPen(colour, width=2))

    def reveal(self, x: float) -> None:
        low, high = self.box.viewRange()[0]
        if self._home and not self.isHidden() and not low <= x <= high:
            self.box.translateBy(x=x - (low + high) / 2)

    def slack(self, pixels: float) -> Range:
        across, down = self.box.viewPixelSize()
        return across * pixels, down * pixels

    def box_at(self, boxes: Boxes, x: float, y: float) -> int | None:
        return boxes.at(x, y, self.slack(3))

    def dot_at(self, xs: Array, ys: Array, x: float, y: float, pixels: float = 12) -> int | None:
        across, down = self.slack(1)
        distances = np.nan_to_num(np.hypot((xs - x) / across, (ys - y) / down), nan=math.inf)
        return int(distances.argmin()) if len(distances) and distances.min() <= pixels else None

    def _point(self, event: QMouseEvent) -> Range | None:
        spot = self.mapToScene(event.position().toPoint())
        point = self.box.mapSceneToView(spot)
        return (point.x(), point.y()) if self.box.sceneBoundingRect().contains(spot) else None

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        super().mouseMoveEvent(event)
        point = None if event.buttons() else self._point(event)
        QToolTip.showText(event.globalPosition().toPoint(), self.tip(*point) if point else "", self)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        super().mousePressEvent(event)
        self._press = event.position()

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        super().mouseReleaseEvent(event)
        still = (event.position() - self._press).manhattanLength() < 4
        if still and event.button() == Qt.MouseButton.LeftButton and (point := self._point(event)):
            self.click(*point)

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        self._press = QPointF(-99, -99)
        if self._home:
            self.box.setRange(xRange=self._home[0], yRange=self._home[1], padding=0)
            self.box.sigRangeChangedManually.emit(self.box.state["mouseEnabled"])
