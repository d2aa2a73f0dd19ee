"""A figure totalled by layer type, block, role, stage or start of the name, the largest first."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from heapq import nlargest
from operator import attrgetter, itemgetter
from typing import Any

import numpy as np
from PySide6.QtGui import QColor, QResizeEvent

from ....engine.results.comparison import Entry
from ....engine.results.matrix import memory_of
from ....engine.results.run import RECORDING, SETUP, UNPLACED, WAITING, Kind, ModelInfo
from ....engine.support.units import Unit
from ...session.state import State
from ...widgets.controls import chooser, row
from ...widgets.families import family_of
from ...widgets.figures import BETWEEN_LAYERS, printable, run_title
from ...widgets.groups import WAYS, WAYS_EXPLAINED, groups_of
from ...widgets.guard import guarded
from ...widgets.slices import Sliced
from ...widgets.theme import mix, theme, tooltip
from .axes import COUNTS, OPERATIONS, SIZES, TIMES, Scale, names
from .boxes import Boxes
from .panel import Empty, Panel
from .plot import Plot, index_near

Share = tuple[str, int | None, float | None]  # a group, a layer of the shown model, and its figure
_ROW_HEIGHT, _THIN_BAR = 15, 4  # the least pixels for a row, and for each other run's bar in it
_KEY_AND_AXIS = 46  # pixels
_NAMED_MEMBERS = 3
_REMAINDER_EXPLAINED = "Time that lies in no step, such as waiting for the device."
_UNGROUPED = {kind: f"({BETWEEN_LAYERS.get(kind, 'Not in this model').lower()})" for kind in Kind}
_OF_NCNN = {name: f"({name})" for name in (SETUP, RECORDING, WAITING, UNPLACED)}


@dataclass(frozen=True)
class Quantity:
    unit: Unit
    scale: Scale
    figure: Callable[[Any], float | None]  # of a step if it `needs_run`, and else of a layer
    needs_run: bool = False


QUANTITIES = {
    "Time": Quantity(Unit.MILLISECONDS, TIMES, attrgetter("time_ms"), needs_run=True),
    "Memory": Quantity(Unit.BYTES, SIZES, memory_of, needs_run=True),
    "FLOPs": Quantity(Unit.OPERATIONS, OPERATIONS, attrgetter("flops")),
    "Weights": Quantity(Unit.BYTES, SIZES, attrgetter("weight_bytes")),
    "Layers": Quantity(Unit.NUMBER, COUNTS, lambda layer: 1),
}


@dataclass
class Total:
    name: str
    groups: set[str]
    amounts: list[float]  # in each of the compared runs, the current one first
    members: list[tuple[float, int]] = field(default_factory=list)  # each figure of the current run, and its layer

    @property
    def amount(self) -> float:
        return self.amounts[0]


def totals(runs: Sequence[Iterable[Share]], most: int) -> list[Total]:
    """Sums the figures of each group, the largest first. Beyond `most` totals, the smallest groups share the last."""
    by_name: dict[str, Total] = {}
    for position, shares in enumerate(runs):
        for name, layer, amount in shares:
            if amount and amount > 0:
                total = by_name.get(name) or by_name.setdefault(name, Total(name, {name}, [0] * len(runs)))
                total.amounts[position] += amount
                total.members += [] if position or layer is None else [(amount, layer)]
    ranked = sorted(by_name.values(), key=attrgetter("amounts"), reverse=True)
    if len(ranked) <= most:
        return ranked
    rest = ranked[most - 1 :]
    amounts = np.sum([total.amounts for total in rest], axis=0).tolist()
    members = [member for total in rest for member in total.members]
    return [*ranked[: most - 1], Total(f"{len(rest):,} others", {total.name for total in rest}, amounts, members)]


@guarded
class TotalsView(Panel):
    def __init__(self, state: State) -> None:
        super().__init__(state)
        self.totals: list[Total] = []
        self._groups: Sequence[str] = ()  # by layer
        self._names: dict[float, str] = {}
        self._rows = 0
        self.plot = Plot(TIMES, names(self._names), zooms="")
        self.plot.box.invertY()
        self.choice = chooser("Total", QUANTITIES, self.invalidate)
        self.grouping = chooser("Group", (f"by {way}" for way in WAYS), self.invalidate, WAYS_EXPLAINED)
        self.assemble(row(self.plot), self.choice, self.grouping)

    @property
    def _way(self) -> str:
        return WAYS[self.grouping.currentIndex()]

    def _room(self) -> int:
        others = max(len(self.state.comparison.entries) - 1, 1)
        return max((self.height() - _KEY_AND_AXIS) // (_ROW_HEIGHT + others * _THIN_BAR), 3)

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        if self._room() != self._rows:
            self.invalidate()

    def draw(self) -> Sliced[None]:
        title, model = list(QUANTITIES)[self.choice.currentIndex()], self.need_model()
        self._quantity, self._rows = QUANTITIES[title], self._room()
        self._groups = yield from groups_of(model, self._way)
        yield
        if self._quantity.needs_run:
            self.need_run()
            self.totals = totals(list(map(self._of_run, self.state.comparison.entries)), self._rows)
            self.key.set(self.run_keys())
        else:
            self.totals = totals([self._of_model(model)], self._rows)
            self.key.set([(f"{title} by {self._way}, as the model's files give them", None)])
        if not self.totals:
            raise Empty(f"{title}: no layer has any", "Choose another total, or run the model.")
        yield
        self._draw_bars()

    def _of_model(self, model: ModelInfo) -> Iterable[Share]:
        return ((self._groups[layer.index], layer.index, self._quantity.figure(layer)) for layer in model.layers)

    def _of_run(self, entry: Entry) -> Iterable[Share]:
        """Yields each step's share. A conversion is a type of its own, but otherwise counts to the layer it serves."""
        shown = self.state.comparison.layer_indices(entry)
        by_type = self._way == "type"
        for step in entry.run.steps:
            layer = shown.get(step.layer_index)
            if by_type and step.kind is Kind.LAYER:
                group = step.type
            elif not by_type and layer is not None:
                group = self._groups[layer]
            elif step.kind is Kind.OTHER and step.layer in _OF_NCNN:
                group = _OF_NCNN[step.layer]
            else:
                group = _UNGROUPED[step.kind]
            yield group, layer, self._quantity.figure(step)

    def _colour(self, total: Total) -> QColor:
        """Returns a bar's colour: the run's, or for a figure from the files its type's. Leftovers are paler."""
        palette = theme.palette
        if self._quantity.needs_run:
            colour = QColor(palette.of_run(0))
        elif self._way == "type" and len(total.groups) == 1:
            colour = family_of(total.name).colour
        else:
            colour = palette.categorical(2)
        is_leftover = len(total.groups) > 1 or total.name in (*_UNGROUPED.values(), *_OF_NCNN.values())
        return mix(colour, palette.surface, 0.5) if is_leftover else colour

    def _draw_bars(self) -> None:
        plot, palette, y = self.plot, theme.palette, np.arange(len(self.totals))
        amounts, *others = np.array([total.amounts for total in self.totals], float).T
        plot.x_axis.measure = self._quantity.scale
        plot.begin(grid="x")
        plot.respond(lambda x, y: index_near(y, len(self.totals)), self._tip, self._select)
        self._names.clear()
        self._names.update({float(index): printable(total.name, 30) for index, total in enumerate(self.totals)})
        thin = _THIN_BAR / (_ROW_HEIGHT + len(others) * _THIN_BAR)  # as a share of a row
        edge = y + 0.38 - thin * len(others)
        self._boxes = plot.add(Boxes((0, amounts), (y - 0.38, edge), list(map(self._colour, self.totals))))
        for position, values in enumerate(others, 1):
            plot.add(
                Boxes((0, values), (edge + (position - 0.8) * thin, edge + position * thin), palette.of_run(position))
            )
        for index, total in enumerate(self.totals):
            plot.note(self._summary(total), max(total.amounts), index, (0, 0.5), palette.text)
        rows = max(len(y), self._rows * 0.6)
        plot.frame((0, np.max([amounts, *others]) * 1.35), (-0.55, rows - 0.45))

    def _summary(self, total: Total) -> str:
        whole, count = sum(other.amount for other in self.totals) or 1, len({layer for _, layer in total.members})
        parts = [self._quantity.unit.format(total.amount), f"{total.amount / whole:.1%}"]
        return " · ".join([*parts, f"{count:,} layers"] if count > 1 and self._quantity.scale is not COUNTS else parts)

    def mark_selection(self) -> None:
        group = next((name for layer, name in enumerate(self._groups) if layer == self.state.selected), None)
        self._boxes.outline([index for index, total in enumerate(self.totals) if group in total.groups])

    def _select(self, index: int) -> None:
        if members := self.totals[index].members:
            self.state.select(max(members, key=itemgetter(0))[1])

    def _tip(self, index: int) -> str:
        total, model, amount_text = self.totals[index], self.need_model(), self._quantity.unit.format
        largest = nlargest(_NAMED_MEMBERS, total.members, key=itemgetter(0))
        others = zip(self.state.comparison.entries[1:], total.amounts[1:], strict=False)
        return tooltip(
            self._summary(total),
            _REMAINDER_EXPLAINED if total.name == _UNGROUPED[Kind.OTHER] else "",
            *(f"In {run_title(entry)}: {amount_text(amount)}" for entry, amount in others),
            printable("; ".join(sorted(total.groups)), 400) if len(total.groups) > 1 else "",
            *(f"{printable(model.layers[layer].name)}: {amount_text(amount)}" for amount, layer in largest),
            "Click to select the largest." if largest else "",
            title=printable(total.name),
        )
