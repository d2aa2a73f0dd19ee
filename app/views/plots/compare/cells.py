"""The rows of the heat map, and what each cell says."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from PySide6.QtGui import QColor

from .....engine.model.blocks import MOST_UNFOLDED, Block, Outline
from .....engine.results.change import change_between
from .....engine.results.comparison import Comparison, Entry
from .....engine.results.matrix import Measure
from .....engine.results.run import Kind, ModelInfo, Run, Step
from ....widgets.figures import agreement_text, printable
from ....widgets.theme import mix, theme

_STRONG_SHARE = 0.08  # of the whole model's cost. A change of so much has the full colour
_PALEST, _STRONGEST = 0.1, 0.7
_LEAST_CHANGE = 0.005
_IDLE_TYPES = ("Split", "Input")


@dataclass(frozen=True)
class Row:
    """A layer, a block of layers, the whole model, or what lies between the layers."""

    name: str
    layers: tuple[int, ...] = ()
    depth: int = 0
    fold: range | None = None  # of a block: its span, by which it is opened
    is_open: bool = False
    kind: str = ""


WHOLE, BETWEEN = Row("Whole model"), Row("Between layers", kind="conversions, transfers and the remainder")


@dataclass(frozen=True)
class Cell:
    text: str = ""
    colour: QColor | None = None
    is_faint: bool = False
    tip: str = ""


def rows_of(model: ModelInfo, outline: Outline, opened: set[range], measure: Measure) -> list[Row]:
    """Returns the rows that are in view when the blocks with these spans are open."""

    def layer_rows(indices: Sequence[int], depth: int) -> Iterator[Row]:
        for layer in (model.layers[index] for index in sorted(indices)):
            if layer.type not in _IDLE_TYPES:
                yield Row(printable(layer.name), (layer.index,), depth, kind=layer.type)

    def block_rows(blocks: Sequence[Block], depth: int) -> Iterator[Row]:
        counts, seen = Counter(block.name for block in blocks), Counter[str]()
        for block in blocks:
            seen[block.name] += 1
            name = printable(block.name if counts[block.name] == 1 else f"{block.name} {seen[block.name]}")
            if block.is_layer:
                yield from layer_rows(block.layers, depth)
            elif any(model.layers[index].type not in _IDLE_TYPES for index in block.layers):
                yield Row(name, block.layers, depth, block.span, block.span in opened, block.place)
                if block.span in opened and block.parts:
                    yield from block_rows(block.parts, depth + 1)
                elif block.span in opened:
                    yield from layer_rows(block.layers, depth + 1)

    is_small = len(model.layers) <= MOST_UNFOLDED
    rows = [WHOLE, *(layer_rows(range(len(model.layers)), 0) if is_small else block_rows(outline.blocks, 0))]
    return [*rows, BETWEEN] if measure is Measure.TIME else rows


@dataclass(frozen=True)
class Cells:
    """Works out cells on demand. `columns` holds a few words in place of an entry that has no comparable errors."""

    comparison: Comparison
    measure: Measure
    columns: Sequence[Entry | str]
    flagged: int  # a position in `columns`

    def at(self, row: Row, position: int) -> Cell:
        entry = self.columns[position]
        if isinstance(entry, str):
            return Cell(entry if row is WHOLE else "", is_faint=True)
        if (value := self.value(row, entry)) is None:
            return Cell()
        run, text = entry.run, self.measure.text(value, entry.run)
        if self.measure.is_error:
            tip = agreement_text(run) if row is WHOLE else ""
            return Cell(text, self._heated(value, 0), value == 0, tip)
        anchor = self.columns[self.flagged]
        assert isinstance(anchor, Entry)
        old, whole = self.value(row, anchor), self.measure.of_run(anchor.run) or 0
        if self.measure is Measure.TIME and any(x.busy or x.emulated for x in (run, anchor.run)):
            return Cell(text, is_faint=True, tip="Times that are emulated, or from a busy machine, are not compared.")
        if entry is anchor or not old:
            return Cell(text, None if row is WHOLE else self._heated(min(value, whole / 3), whole * 2 / 3))
        if abs(value / old - 1) < _LEAST_CHANGE and self.measure is Measure.MEMORY:
            return Cell("same" if value == old else "0%", is_faint=True, tip=text)
        if self.measure is Measure.TIME and value and not change_between(*self._timed(row, anchor, entry)).clear:
            return Cell("tie" if row is WHOLE else _change(value / old), is_faint=True, tip=f"{text}: no clear change")
        strength = abs(math.log2(value / old)) if row is WHOLE else abs(value - old) / (_STRONG_SHARE * whole or old)
        tint = theme.palette.better if value < old else theme.palette.worse
        colour = mix(theme.palette.surface, tint, max(_PALEST, _STRONGEST * min(strength, 1)))
        return Cell(_change(value / old), colour, tip=f"{text}, from {self.measure.text(old, anchor.run)}")

    def value(self, row: Row, entry: Entry) -> float | None:
        if row is WHOLE:
            return self.measure.of_run(entry.run)
        return self.measure.of_steps(self._steps(row, entry))

    def _steps(self, row: Row, entry: Entry) -> list[Step]:
        if row is BETWEEN:
            return [step for step in entry.run.steps if step.kind is not Kind.LAYER]
        steps = self.comparison.matched(entry)
        return [steps[index] for index in row.layers if index in steps]

    def _timed(self, row: Row, *entries: Entry) -> Iterator[Run | Step]:
        """Gives for each entry something that has the row's samples."""
        for entry in entries:
            steps = [] if row is WHOLE else [step for step in self._steps(row, entry) if step.samples_ms]
            if steps:
                count = min(len(step.samples_ms) for step in steps)
                sums = np.sum([step.samples_ms[:count] for step in steps], axis=0)
                yield replace(steps[0], samples_ms=tuple(sums.tolist()))
            else:
                yield entry.run

    def _heated(self, value: float, largest: float) -> QColor | None:
        heat = self.measure.heat(value, largest)
        return theme.palette.sequential(heat) if heat > 0.02 else None


def _change(ratio: float) -> str:
    if ratio >= 2:
        return f"{ratio:.1f}×" if ratio < 100 else f"{ratio:.0f}×"
    return f"{ratio - 1:+.0%}".replace("-", "−") if abs(ratio - 1) >= _LEAST_CHANGE else "0%"
