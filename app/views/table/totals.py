"""The table's rows, summed over groups of layers."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ....engine.results.run import Kind, Step
from ....engine.support.phrases import counted
from ...widgets.groups import worst
from ...widgets.slices import Sliced
from .columns import LayerBeforeRun, Row

_SUMMED = ("time_ms", "time_share", "flops", "weight_bytes", "workspace_bytes", "nonfinite")
_WORST = ("rel_error", "local_rel_error", "max_abs_error", "int8_error")


def grouped(rows: Sequence[Row], groups: Sequence[str], others: Mapping[int, Sequence[Step]]) -> Sliced[list[Row]]:
    """A row for each group, which stands for its slowest layer. `others` are the steps of other runs, by number."""
    own = yield from _totals([row.step for row in rows], groups)
    beside = {}
    for number, steps in others.items():
        beside[number] = yield from _totals(steps, groups)
    return [Row(step, None, {n: run[name] for n, run in beside.items() if name in run}) for name, step in own.items()]


def _totals(steps: Sequence[Step | LayerBeforeRun], groups: Sequence[str]) -> Sliced[dict[str, Step]]:
    members: dict[str, list[Step | LayerBeforeRun]] = {}
    for step in steps:
        members.setdefault("" if step.layer_index is None else groups[step.layer_index], []).append(step)
    totals = {}
    for name, some in members.items():
        figures: dict[str, Any] = {}
        for key in (*_SUMMED, *_WORST, "allocated_bytes"):
            if known := [value for step in some if (value := getattr(step, key, None)) is not None]:
                figures["output_bytes" if key == "allocated_bytes" else key] = (worst if key in _WORST else sum)(known)
            yield
        total = Step(kind=Kind.OTHER, layer="outside layers", **figures)
        if name:
            slowest = max(some, key=lambda step: getattr(step, "time_ms", None) or 0).layer_index
            size = counted(sum(step.kind is Kind.LAYER for step in some), "layer")
            total = replace(total, kind=Kind.LAYER, layer=name, layer_index=slowest, type=size)
        totals[name] = replace(total, emulated=any(getattr(step, "emulated", False) for step in some))
    return totals
