"""The table's columns: the report's own, and those that set a step beside its twin in the compared run."""

from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from ....engine.results import COLUMNS, Kind, ModelInfo, Step
from ....engine.tensor import format_shape
from ....engine.units import Unit
from ...changes import Change, difference, error_change, memory_of, size_change, time_change


@dataclass(frozen=True)
class Row:
    step: Step
    before: Step | None = None  # the same layer in the compared run


@dataclass(frozen=True)
class TableColumn:
    label: str
    unit: Unit
    help: str
    value: Callable[[Row], Any]
    change: Callable[[Step, Step], Change] | None = None  # shown in place of the value
    compares: bool = False

    def show(self, row: Row) -> Change:
        if self.change:
            return self.change(row.before, row.step) if row.before else Change()
        return Change(self.unit.format(self.value(row)), "text" if row.step.kind is Kind.LAYER else "muted")


def _comparison(
    key: str, figure: TableColumn, read: Callable[[Step], Any], change: Callable[[Step, Step], Change]
) -> dict[str, TableColumn]:
    def earlier(row: Row) -> Any:
        return read(row.before) if row.before else None

    def changed(row: Row) -> float | None:
        return difference(earlier(row), read(row.step))

    name, unit = figure.label, figure.unit
    return {
        f"{key}_before": TableColumn(f"{name} before", unit, "In the compared run", earlier, compares=True),
        f"{key}_change": TableColumn(f"{name} change", unit, "Since the compared run", changed, change, compares=True),
    }


def _all_columns() -> dict[str, TableColumn]:
    own = {key: TableColumn(c.label, c.unit, c.help, attrgetter(f"step.{key}")) for key, c in COLUMNS.items()}
    memory = TableColumn("Memory", Unit.BYTES, "Weights, outputs and workspace", lambda row: memory_of(row.step))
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


TABLE_COLUMNS = _all_columns()
USUAL_COLUMNS = (
    *("layer_index", "layer", "type", "shape", "time_ms", "time_change", "memory", "memory_change"),
    *("rel_error", "local_rel_error", "kernel", "note"),
)
KNOWN_BEFORE_A_RUN = ("layer_index", "layer", "type", "output", "shape", "flops", "weight_bytes")


def model_rows(model: ModelInfo) -> list[Row]:
    """What the files alone tell of each layer."""
    shapes = {name: format_shape(blob.shape) for name, blob in model.blobs.items()}
    return [
        Row(
            Step(
                kind=Kind.LAYER,
                layer_index=layer.index,
                layer=layer.name,
                type=layer.type,
                output=";".join(layer.outputs),
                shape=";".join(shapes[blob] for blob in layer.outputs if blob in shapes),
                flops=layer.flops,
                weight_bytes=sum(block.bytes for block in layer.weights),
            )
        )
        for layer in model.layers
    ]
