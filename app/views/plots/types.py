"""Totals by layer type, the largest first."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import numpy as np
from PySide6.QtGui import QColor, QResizeEvent
from PySide6.QtWidgets import QWidget

from ....engine.results import Kind, ModelInfo, Run
from ....engine.units import Unit
from ...logic.state import State
from ...parts.changes import memory_of
from ...parts.families import family_of
from ...parts.figures import BETWEEN_LAYERS, printable, run_title
from ...parts.theme import theme, tooltip
from ...parts.widgets import row
from .axes import COUNTS, OPERATIONS, SIZES, TIMES, Scale, names
from .boxes import Boxes
from .panel import Empty, Panel, Swatch, chooser
from .plot import Plot

Share = tuple[str, int | None, float | None]  # a type, a layer, and its figure
_ROW_HEIGHT = 19  # pixels, at the least
_FURNITURE = 62  # the strip and the axis


def _name(kind: Kind, layer_type: str) -> str:
    return layer_type if kind is Kind.LAYER else f"({BETWEEN_LAYERS[kind].lower()})"


@dataclass(frozen=True)
class Measure:
    unit: Unit
    scale: Scale
    of_run: Callable[[Run], Iterable[Share]] | None = None
    of_model: Callable[[ModelInfo], Iterable[Share]] | None = None


MEASURES = {
    "Time": Measure(
        Unit.MILLISECONDS, TIMES, lambda run: ((_name(s.kind, s.type), s.layer_index, s.time_ms) for s in run.steps)
    ),
    "Memory": Measure(
        Unit.BYTES, SIZES, lambda run: ((_name(s.kind, s.type), s.layer_index, memory_of(s)) for s in run.steps)
    ),
    "FLOPs": Measure(
        Unit.OPERATIONS, OPERATIONS, None, lambda model: ((x.type, x.index, x.flops) for x in model.layers)
    ),
    "Weights": Measure(
        Unit.BYTES, SIZES, None, lambda model: ((x.type, x.index, x.weight_bytes) for x in model.layers)
    ),
    "Layers": Measure(Unit.NUMBER, COUNTS, None, lambda model: ((x.type, x.index, 1) for x in model.layers)),
}


@dataclass
class Total:
    name: str
    amount: float = 0
    before: float = 0
    members: list[tuple[float, int | None]] = field(default_factory=list)
    types: set[str] = field(default_factory=set)


def totals(shares: Iterable[Share], before: Iterable[Share], most: int) -> list[Total]:
    """At most `most` of them: the smallest types share the last."""
    by_type: dict[str, Total] = {}
    for is_current, group in ((True, shares), (False, before)):
        for name, layer, amount in group:
            if amount and amount > 0:
                total = by_type.get(name) or by_type.setdefault(name, Total(name, types={name}))
                if is_current:
                    total.amount += amount
                    total.members.append((amount, layer))
                else:
                    total.before += amount
    ranked = sorted(by_type.values(), key=lambda total: (total.amount, total.before), reverse=True)
    if len(ranked) <= most:
        return ranked
    rest = ranked[most - 1 :]
    amounts = sum(total.amount for total in rest), sum(total.before for total in rest)
    members = [member for total in rest for member in total.members]
    return [*ranked[: most - 1], Total(f"{len(rest)} other types", *amounts, members, {total.name for total in rest})]


class TypeTotals(Panel):
    def __init__(self, state: State, parent: QWidget | None = None) -> None:
        super().__init__(state, parent)
        self.totals: list[Total] = []
        self._names: dict[float, str] = {}
        self._rows = 0
        self.plot = Plot(TIMES, names(self._names), zooms="")
        self.plot.box.invertY()
        self.plot.clicked.connect(self._select)
        self.choice = chooser("Total", MEASURES, self.invalidate)
        self.assemble(row(self.plot), self.choice)

    def _room(self) -> int:
        return max((self.height() - _FURNITURE) // _ROW_HEIGHT, 3)

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        if self._room() != self._rows:
            self.invalidate()

    def draw(self) -> None:
        title, model, compared = self.choice.currentText(), self.state.model, self.state.compared
        self._measure, self._rows = MEASURES[title], self._room()
        keys: list[tuple[str, Swatch]] = []
        if self._measure.of_run is None and self._measure.of_model and model:
            self.totals = totals(self._measure.of_model(model), (), self._rows)
        else:
            current, of_run = self.need_run(), self._measure.of_run or (lambda run: ())
            self.totals = totals(of_run(current.run), of_run(compared.run) if compared else (), self._rows)
            keys = [(run_title(current), None), *self.run_keys()[1:]]
        if not self.totals:
            raise Empty(
                f"No layer has any {title.lower().replace('flops', 'FLOPs')}", "Choose another total, or run the model."
            )
        self.key.set(keys or [(f"{title} by type, as the model's files give them", None)])
        self._draw_bars()

    def _draw_bars(self) -> None:
        plot, palette, y = self.plot, theme.palette, np.arange(len(self.totals))
        amounts, before = np.array([(total.amount, total.before) for total in self.totals], float).T
        plot.x_axis.measure = self._measure.scale
        plot.begin(grid="x")
        plot.tip = self._tip
        self._names.clear()
        self._names.update({float(index): printable(total.name, 26) for index, total in enumerate(self.totals)})
        colours = [
            QColor(palette.faint)
            if len(total.types) > 1 or total.name.startswith("(")
            else family_of(total.name).colour
            for total in self.totals
        ]
        edge = 0.16 if before.any() else 0.36
        self._boxes = plot.add(Boxes((0, amounts), (y - 0.36, y + edge), colours))
        plot.add(Boxes((0, before), (y + 0.2, y + 0.4), palette.compared))
        for index, total in enumerate(self.totals):
            plot.note(self._summary(total), max(total.amount, total.before), index, (0, 0.5), palette.text)
        rows = max(len(y), self._rows * 0.6)
        plot.frame((0, max(amounts.max(), before.max()) * 1.35), (-0.55, rows - 0.45))

    def _summary(self, total: Total) -> str:
        whole, count = sum(other.amount for other in self.totals) or 1, len(total.members)
        parts = [self._measure.unit.format(total.amount), f"{total.amount / whole:.1%}"]
        return " · ".join([*parts, f"×{count:,}"] if count > 1 and self._measure.scale is not COUNTS else parts)

    def mark_selection(self) -> None:
        layer = self.state.layer
        self._boxes.outline([index for index, total in enumerate(self.totals) if layer and layer.type in total.types])

    def _at(self, y: float) -> Total | None:
        return self.totals[round(y)] if 0 <= round(y) < len(self.totals) else None

    def _select(self, x: float, y: float) -> None:
        if (total := self._at(y)) and total.members:
            self.state.select(max(total.members, key=lambda member: member[0])[1])

    def _tip(self, x: float, y: float) -> str:
        if not (total := self._at(y)):
            return ""
        return tooltip(
            self._summary(total),
            f"Before: {self._measure.unit.format(total.before)}" if total.before else "",
            printable(", ".join(sorted(total.types)), 400) if len(total.types) > 1 else "",
            "Click to select the largest.",
            title=printable(total.name),
        )
