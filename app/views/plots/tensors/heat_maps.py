"""One plane of two tensors side by side, with their difference."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QRectF, Qt, Signal
from PySide6.QtGui import QColor
from PySide6.QtWidgets import QFrame, QGraphicsRectItem

from .....engine.ir.tensor import Array, Shape
from .....engine.measure.statistics import finite_range, largest
from .....engine.support.units import format_error
from .....engine.tasks.tensors import Inspection, gap
from ....widgets.controls import ShortLabel, column, row
from ....widgets.legend import Legend
from ....widgets.theme import theme, tooltip
from ..axes import COUNTS
from ..plot import Plot

NOT_FINITE = "#00c9a7"  # apart from both colour maps
_MOST_SIDE = 768  # of a picture; a larger plane is sampled
_MOST_STRETCH = 6  # a plane that is narrower than this for its length does not keep square cells
_SHADES = 64


@dataclass(frozen=True)
class Planes:
    """A tensor's values, in their order, as pictures."""

    count: int
    height: int
    width: int

    @staticmethod
    def of(shape: Shape, as_matrix: bool = False) -> "Planes":
        """One for each channel of an image. What has no rows and columns is one matrix, or is wrapped into one."""
        size = math.prod(shape)
        if len(shape) > 2 and not as_matrix and shape[-1] > 1 and size // shape[0] > shape[-1]:
            return Planes(shape[0], size // shape[0] // shape[-1], shape[-1])
        rows = next((extent for extent in shape if extent > 1), 1)
        if rows < size:
            return Planes(1, rows, size // rows)
        width = 2 ** math.ceil(math.log2(size) / 2)
        return Planes(1, -(-size // width), width)

    def locate(self, index: int) -> tuple[int, int, int]:
        """The plane, the row and the column of a flat index."""
        plane, rest = divmod(index, self.height * self.width)
        return (plane, *divmod(rest, self.width))

    def indices(self, plane: int) -> Array:
        """The flat index of each pixel of a plane's picture."""
        rows, columns = (
            np.arange(shown := min(extent, _MOST_SIDE)) * extent // shown for extent in (self.height, self.width)
        )
        indices: Array = (plane * self.height + rows[:, None]) * self.width + columns
        return indices


def value_text(value: float, digits: int = 7) -> str:
    return f"{value:.{digits}g}".replace("nan", "NaN").replace("inf", "∞").replace("-", "−").replace("e−", "e-")


def position_text(index: int, shape: Shape) -> str:
    return f"[{', '.join(str(int(part)) for part in np.unravel_index(index, shape))}]"


class HeatMap(QFrame):
    def __init__(self) -> None:
        super().__init__()
        self.title, self.key = ShortLabel(), Legend(most_lines=1, centred=True)
        self.title.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.plot = Plot(COUNTS, COUNTS, zooms="xy")
        self.plot.box.invertY()
        self.plot.getPlotItem().hideAxis("left")
        self.plot.getPlotItem().hideAxis("bottom")
        self.plot.getPlotItem().layout.setContentsMargins(0, 2, 0, 2)
        self.picture: Array = np.zeros((0, 0, 4), np.uint8)
        self.setLayout(column(self.title, self.plot, self.key))

    def draw(
        self,
        values: Array,
        present: Array,
        planes: Planes,
        span: tuple[float, float],
        colour: Callable[[float], QColor],
    ) -> None:
        shades = [colour(shade / _SHADES) for shade in range(_SHADES + 1)]
        table = np.array([shade.getRgb() for shade in (*shades, QColor(NOT_FINITE), QColor(0, 0, 0, 0))], np.uint8)
        (low, high), finite = span, np.isfinite(values)
        shares = (np.where(finite, values, low).astype(float) - low) / (high - low) if high > low else 0.5
        levels = np.where(finite, np.rint(np.multiply(shares, _SHADES)), _SHADES + 1)
        self.picture = table[np.where(present, levels, _SHADES + 2).astype(int)]
        self.plot.begin(grid="")
        whole = QRectF(0, 0, planes.width, planes.height)
        self.plot.add(pg.ImageItem(self.picture, axisOrder="row-major", levels=None, rect=whole))
        border, self._cursor = self.plot.add(QGraphicsRectItem(whole)), self.plot.add(QGraphicsRectItem())
        border.setPen(pg.mkPen(theme.palette.border))
        self._cursor.setPen(pg.mkPen(theme.palette.accent, width=3))
        short, long = sorted((planes.width, planes.height))
        self.plot.box.setAspectLocked(long <= _MOST_STRETCH * short)
        self.plot.frame((0, planes.width), (0, planes.height), bounded=False)
        scale = f"{value_text(low, 3)} to {value_text(high, 3)}"
        self.key.set([(scale, shades[::8]), ("NaN, ∞" if (present & ~finite).any() else "", NOT_FINITE)])

    def point_at(self, y: int, x: int) -> None:
        self._cursor.setRect(x, y, 1, 1)


class HeatMaps(QFrame):
    picked = Signal(int)  # a flat index

    def __init__(self) -> None:
        super().__init__()
        self.maps = [HeatMap(), HeatMap(), HeatMap()]
        self.setLayout(row(*self.maps, spacing=12, margins=(10, 4, 10, 2)))
        for part in self.maps:
            part.plot.box.sigRangeChangedManually.connect(lambda _, leader=part.plot: self._follow(leader))

    def draw(self, inspection: Inspection, titles: Sequence[str], planes: Planes, plane: int) -> None:
        self._inspection, self._titles, self._planes, self._plane = inspection, titles, planes, plane
        indices, palette = planes.indices(plane), theme.palette
        present = indices < inspection.first.values.size
        sides = [side.values.ravel()[indices * present] for side in (inspection.first, inspection.second) if side]
        span = finite_range(np.concatenate(sides))
        for part, values in zip(self.maps, sides, strict=False):
            part.draw(values, present, planes, span, palette.sequential)
        if len(sides) == 2:
            gaps = gap(*sides)
            most = largest(gaps)
            self.maps[2].draw(gaps, present, planes, (0 - most, most), lambda share: palette.diverging(2 * share - 1))
        difference = f"Difference · error {format_error(inspection.rel_error or 0)}"
        for position, (part, title) in enumerate(zip(self.maps, (titles[0], titles[-1], difference), strict=True)):
            part.title.setText(title)
            part.plot.respond(self._index_at, self._tip, self.picked.emit)
            part.setVisible(position == 0 or len(sides) == 2)

    def point_at(self, index: int) -> None:
        for part in self.maps[: 3 if self._inspection.second else 1]:
            part.point_at(*self._planes.locate(index)[1:])

    def _follow(self, leader: Plot) -> None:
        for part in self.maps:
            if part.plot is not leader:
                part.plot.box.setRange(leader.box.viewRect(), padding=0)

    def _index_at(self, x: float, y: float) -> int | None:
        planes = self._planes
        index = (self._plane * planes.height + int(y)) * planes.width + int(x)
        inside = 0 <= x < planes.width and 0 <= y < planes.height and index < self._inspection.first.values.size
        return index if inside else None

    def _tip(self, index: int) -> str:
        cells = element_cells(self._inspection, index)
        lines = [f"{name}: {text}" for name, text in zip((*self._titles, "Difference"), cells[1:], strict=False)]
        return tooltip(*lines, title=cells[0])


def element_cells(inspection: Inspection, index: int) -> list[str]:
    """An element's position, its value on each side, and their difference."""
    values = [side.values.ravel()[index : index + 1] for side in (inspection.first, inspection.second) if side]
    values += [gap(*values)] if len(values) == 2 else []
    return [position_text(index, inspection.first.values.shape), *(value_text(value.item()) for value in values)]
