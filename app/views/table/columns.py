"""The table's columns: the report's own, and those that set a step beside the same layer in the compared run."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, NamedTuple

from ....engine.ir.tensor import Shape, format_shape
from ....engine.results.matrix import memory_of
from ....engine.results.run import COLUMNS, Kind, LayerInfo, ModelInfo, Step
from ....engine.support.units import Unit, marked
from ...widgets.changes import ChangeText, error_change, size_change, time_change

DIFFERENCE = "difference"


class LayerBeforeRun:
    """Stands in for a `Step` before any run. Making 10,000 real steps would stall the window."""

    kind, kernel, engine, note = Kind.LAYER, "", "", ""

    def __init__(self, model: ModelInfo, layer: LayerInfo) -> None:
        self._model, self._layer = model, layer
        self.layer_index, self.layer, self.type = layer.index, layer.name, layer.type
        self.output = ";".join(layer.outputs)
        self.flops, self.weight_bytes = layer.flops or None, layer.weight_bytes or None

    @property
    def shapes(self) -> list[Shape]:
        blobs = self._model.blobs
        return [blobs[blob].shape for blob in self._layer.outputs if blob in blobs]

    @property
    def shape(self) -> str:
        return ";".join(map(format_shape, self.shapes))


class Row(NamedTuple):
    step: Step | LayerBeforeRun
    before: Step | None = None  # the same layer in the compared run
    beside: Mapping[int, Step] = {}  # and in each of several, by the run's number
    difference: str | None = None  # from an older model


@dataclass(frozen=True)
class TableColumn:
    label: str
    unit: Unit
    help: str
    value: Callable[[Row], Any]
    change: Callable[[Step, Step], ChangeText] | None = None  # shown in place of the value
    compares: bool = False
    run: int | None = None  # the number of the run that it shows, if that is one of several

    def show(self, row: Row) -> ChangeText:
        if self.change:
            return self.change(row.before, row.step) if row.before and isinstance(row.step, Step) else ChangeText()
        value = self.value(row)
        timed = row.beside.get(self.run) if self.run else row.before if self.compares else row.step
        if self.unit is Unit.MILLISECONDS and value and timed:
            value = marked(value, isinstance(timed, Step) and timed.emulated)
        return ChangeText(self.unit.format(value), "text" if row.step.kind is Kind.LAYER else "muted")


def _comparison(
    key: str, figure: TableColumn, read: Callable[[Any], Any], change: Callable[[Step, Step], ChangeText]
) -> dict[str, TableColumn]:
    def earlier(row: Row) -> Any:
        return read(row.before) if row.before else None

    def changed(row: Row) -> float | None:
        old, new = earlier(row), read(row.step)
        return None if old is None or new is None else 0 if old == new else new - old  # ∞ − ∞ would be NaN

    name, unit = figure.label, figure.unit
    return {
        f"{key}_before": TableColumn(f"{name} before", unit, "In the compared run", earlier, compares=True),
        f"{key}_change": TableColumn(f"{name} change", unit, "Since the compared run", changed, change, compares=True),
    }


def _memory(row: Row) -> int | None:
    return memory_of(row.step) if isinstance(row.step, Step) else None


def _all_columns() -> dict[str, TableColumn]:
    own = {key: TableColumn(c.label, c.unit, c.help, attrgetter(f"step.{key}")) for key, c in COLUMNS.items()}
    memory = TableColumn("Memory", Unit.BYTES, "Weights, outputs and workspace", _memory)
    leading = {
        **{key: own[key] for key in ("layer_index", "layer", "type", "shape", "time_ms")},
        **_comparison("time", own["time_ms"], attrgetter("time_ms"), time_change),
        "memory": memory,
        **_comparison("memory", memory, memory_of, lambda a, b: size_change(memory_of(a), memory_of(b))),
        "rel_error": own["rel_error"],
        **_comparison(
            "error", own["rel_error"], attrgetter("rel_error"), lambda a, b: error_change(a.rel_error, b.rel_error)
        ),
        "local_rel_error": own["local_rel_error"],
    }
    return leading | own


class _Columns(dict[str, TableColumn]):
    """The columns that the user chooses from, by key, and others that come by themselves.

    A key such as "time_ms#2", which `side_by_side` makes, gives that column for run 2.
    """

    def __missing__(self, key: str) -> TableColumn:
        if key == DIFFERENCE:
            return TableColumn("Difference", Unit.TEXT, "From the older model", attrgetter("difference"))
        figure, number = key.split("#")
        own, run = self[figure], int(number)

        def value(row: Row) -> Any:
            return own.value(Row(row.beside[run])) if run in row.beside else None

        return TableColumn(f"{own.label} #{run}", own.unit, f"In run {run}", value, run=run)


def side_by_side(keys: list[str], numbers: list[int]) -> list[str]:
    """Returns `keys` with a time, memory and error column for each of these runs, in place of the changes."""
    spread = {key: [f"{key}#{number}" for number in numbers] for key in ("time_ms", "memory", "rel_error")}
    return [each for key in keys if not TABLE_COLUMNS[key].compares for each in (key, *spread.get(key, ()))]


def menu_group(key: str) -> str:
    """Returns the submenu of Columns that lists a column. Unless `_GROUPS` names the column, its unit decides."""
    named = next((group for group, keys in _GROUPS.items() if key in keys), None)
    return named or _GROUP_OF_UNIT.get(TABLE_COLUMNS[key].unit, "Layer")


_GROUPS = {
    "Time": ("time_share", "flops", "gflops"),
    "Range of values": ("nonfinite", "headroom", "underflow_share", "saturated_share"),
    "How it ran": ("engine", "kernel", "precision", "pack", "storage", "note", "emulated"),
}
_GROUP_OF_UNIT = {Unit.MILLISECONDS: "Time", Unit.BYTES: "Memory", Unit.ERROR: "Error", Unit.COSINE: "Error"}
TABLE_COLUMNS = _Columns(_all_columns())
USUAL_COLUMNS = (
    *("layer_index", "layer", "type", "shape", "time_ms", "time_change", "memory", "memory_change"),
    *("rel_error", "local_rel_error", "int8_error", "kernel", "note"),
)
KNOWN_BEFORE_A_RUN = ("layer_index", "layer", "type", "output", "shape", "flops", "weight_bytes")
