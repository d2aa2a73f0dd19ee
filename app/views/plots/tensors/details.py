"""What the tensor view shows beside its heat maps: magnitudes, channels, the worst elements and the memory."""

import math
from collections.abc import Sequence

import numpy as np
from PySide6.QtCore import Signal
from PySide6.QtGui import QColor
from PySide6.QtWidgets import QTreeWidget, QTreeWidgetItem

from .....engine.ir.layouts import Layout
from .....engine.ir.tensor import Shape
from .....engine.support.units import Unit, format_bytes, format_error
from .....engine.tasks.tensors import EXPONENTS, Inspection
from ....widgets.legend import Keys
from ....widgets.theme import mix, theme, tooltip
from ..axes import COUNTS, ERRORS, NUMBERS, Scale, names
from ..boxes import Boxes, bars
from ..panel import add_row, plain_table
from ..plot import Plot, bin_at, extent, index_near, logarithms
from .heat_maps import NOT_FINITE, element_cells, position_text, value_text

_HALF_ZERO, _HALF_NORMAL, _HALF_LARGEST = (math.log10(limit) for limit in (2**-25, 2**-14, 65504))
_EDGES = EXPONENTS * math.log10(2)
_COUNTS = Scale(lambda count: Unit.OPERATIONS.format(count) if count >= 0.99 else "", logarithmic=True)
_CELL_WIDTH = 72  # pixels
_MEMORY_ROWS = 4


class Magnitudes(Plot):
    """Histograms against the range of fp16."""

    def __init__(self) -> None:
        super().__init__(ERRORS, _COUNTS, "Magnitude", "Values")

    def draw(self, inspection: Inspection, titles: Sequence[str]) -> Keys:
        palette, sides = theme.palette, [side for side in (inspection.first, inspection.second) if side]
        self.begin()
        used = _EDGES[:-1][sum(side.histogram for side in sides) > 0]
        left, right = extent(used, _HALF_ZERO - 1.6, _HALF_LARGEST + 1.6, margin=0.02)
        top = math.log10(max(10, *(side.histogram.max() for side in sides))) * 1.45
        zones = [
            ("0 in fp16", (left, _HALF_ZERO), palette.error),
            ("Subnormal", (_HALF_ZERO, _HALF_NORMAL), palette.warning),
            ("Over 65504", (_HALF_LARGEST, right), palette.error),
        ]
        for name, span, colour in zones:
            self.shade(span, colour, 26)
            self.note(name, sum(span) / 2, top, (0.5, 0))
        self.note("fp16's normal range", (_HALF_NORMAL + _HALF_LARGEST) / 2, top, (0.5, 0))
        middles, width = (_EDGES[:-1] + _EDGES[1:]) / 2, _EDGES[1] - _EDGES[0]
        styles = [(palette.accent, 0.55 if inspection.second else 0.9), (palette.compared, 1)]
        for side, (colour, share) in reversed(list(zip(sides, styles, strict=False))):
            self.add(bars(middles, -0.3, logarithms(side.histogram), colour, width * share))
        self.frame((left, right), (-0.3, top))

        def tip(index: int) -> str:
            lines = [f"{title}: {side.histogram[index]:,}" for title, side in zip(titles, sides, strict=True)]
            return tooltip(*lines, title=f"{10 ** _EDGES[index]:.3g} to {10 ** _EDGES[index + 1]:.3g}")

        self.respond(lambda x, y: bin_at(_EDGES, x), tip)
        first = inspection.first
        others = f"{first.zeros / math.prod(first.shape):.0%} zeros, {first.nonfinite:,} not finite"
        return [*((title, colour) for title, (colour, _) in zip(titles, styles, strict=False)), (others, None)]


class Channels(Plot):
    chosen = Signal(int)

    def __init__(self) -> None:
        super().__init__(COUNTS, NUMBERS, "Channel")

    def draw(self, inspection: Inspection, titles: Sequence[str]) -> Keys:
        values, compared = inspection.per_channel, inspection.second is not None
        self.y_title = "Error" if compared else "Largest"
        self.y_axis.measure = ERRORS if compared else NUMBERS
        self.begin()
        heights, broken = logarithms(values) if compared else values, np.isinf(values)
        low, high = extent(heights, margin=0.12, least=1) if compared else extent(0, heights * 1.06)
        x = np.arange(len(values))
        self.add(bars(x, low, heights, theme.palette.accent, 0.8))
        self.add(bars(x[broken], low, high, NOT_FINITE, 0.8))
        self.frame((-0.6, len(x) - 0.4), (low, high))

        def tip(channel: int) -> str:
            figure = (format_error if compared else value_text)(values[channel])
            return tooltip(f"{self.y_title}: {figure}", title=f"Channel {channel}")

        self.respond(lambda x, y: index_near(x, len(values)), tip, self.chosen.emit)
        name = "Relative error" if compared else "Largest magnitude"
        return [
            (f"{name} along axis {inspection.channel_axis}", theme.palette.accent),
            ("Infinite" if broken.any() else "", NOT_FINITE),
        ]


class WorstElements(QTreeWidget):
    picked = Signal(int)  # a flat index

    def __init__(self) -> None:
        super().__init__()
        plain_table(self, "Worst elements")
        self._indices: list[int] = []
        self.header().setStretchLastSection(False)
        self.currentItemChanged.connect(self._pick)

    def draw(self, inspection: Inspection, titles: Sequence[str]) -> Keys:
        self._indices = []
        self.clear()
        headers = ["Position", *titles, *(["Difference"] if inspection.second else [])]
        self.setColumnCount(len(headers))
        self.setHeaderLabels(headers)
        for index in inspection.worst.tolist():
            add_row(self, element_cells(inspection, index), range(1, len(headers)))
        self._indices = inspection.worst.tolist()
        if inspection.second is None:
            return [("The largest magnitudes", None)]
        return [("The largest differences" if self._indices else "Every element is the same", None)]

    def _pick(self, item: QTreeWidgetItem | None) -> None:
        if item and self._indices:
            self.picked.emit(self._indices[self.indexOfTopLevelItem(item)])


def slot_of(index: int, shape: Shape, pack: int) -> int:
    """How many stored elements precede the one with a flat index."""
    inner = math.prod(shape[1:])
    channel, position = divmod(index, inner)
    return (channel // pack * inner + position) * pack + channel % pack


def index_in(slot: int, shape: Shape, pack: int) -> int | None:
    """The flat index of a stored element; None for padding."""
    inner = math.prod(shape[1:])
    (group, position), lane = divmod(slot // pack, inner), slot % pack
    return (group * pack + lane) * inner + position if group * pack + lane < shape[0] else None


class MemoryMap(Plot):
    """The stored elements around one element, in their order in memory."""

    picked = Signal(int)  # a flat index

    def __init__(self) -> None:
        self._offsets: dict[float, str] = {}
        super().__init__(COUNTS, names(self._offsets), zooms="")
        self.cells: list[int | None] = []
        self.getPlotItem().hideAxis("bottom")
        self.box.invertY()

    def draw(self, shape: Shape, layout: Layout, index: int, width: int) -> Keys:
        palette, pack, size = theme.palette, layout.pack, layout.element.size
        columns = 2 ** int(math.log2(max((width - 90) / _CELL_WIDTH, 4)))
        total, chosen = layout.nbytes(shape) // size, slot_of(index, shape, pack)
        first = max(min(chosen // columns - 1, -(-total // columns) - _MEMORY_ROWS), 0) * columns
        slots = range(first, min(first + columns * _MEMORY_ROWS, total))
        self.cells = [index_in(slot, shape, pack) for slot in slots]
        shades = [mix(palette.surface, palette.accent, share) for share in (0.16, 0.36)]
        padding = mix(palette.surface, palette.categorical(5), 0.5)
        period = pack if pack > 1 else shape[-1]
        colours: list[QColor] = [
            padding if cell is None else shades[slot // period % 2]
            for slot, cell in zip(slots, self.cells, strict=True)
        ]
        labels = [
            "padding" if cell is None else position_text(cell, shape)[1:-1].replace(" ", "") for cell in self.cells
        ]
        y, x = np.divmod(np.arange(len(slots)), columns)
        self.begin(grid="")
        self._offsets.clear()
        self._offsets.update({line + 0.5: f"byte {start * size:,}" for line, start in enumerate(slots[::columns])})
        boxes = self.add(Boxes((x, x + 1), (y + 0.04, y + 0.96), colours, labels))
        boxes.outline([chosen - first])
        self.frame((-0.03, columns + 0.03), (-0.05, _MEMORY_ROWS + 0.05))

        def tip(cell: int) -> str:
            return tooltip(f"Byte {slots[cell] * size:,}, lane {slots[cell] % pack} of {pack}", title=labels[cell])

        self.respond(boxes.at, tip, self._pick)
        stored = "×".join(map(str, (layout.groups(shape), *shape[1:], pack) if pack > 1 else shape))
        wasted = layout.nbytes(shape) - math.prod(shape) * size
        return [
            (f"{layout} as {stored}, {format_bytes(layout.nbytes(shape))}", shades[1]),
            (f"Padding {format_bytes(wasted)}" if wasted else "", padding),
        ]

    def _pick(self, cell: int) -> None:
        if (index := self.cells[cell]) is not None:
            self.picked.emit(index)
