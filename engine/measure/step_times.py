"""Turns samples into the time columns of a run's rows."""

from collections.abc import Sequence
from statistics import median

import numpy as np

from ..ir.backend import Device
from ..results.change import quantile
from ..results.run import Kind, Step
from ..support.phrases import counted
from ..support.records import updated
from .sampler import Timing

_MOST_KEPT = 500  # of a step's samples, at even intervals. Its figures come from all, and a plot shows no more


def timed_steps(steps: Sequence[Step], timing: Timing, device: Device) -> list[Step]:
    """`steps` with their times, and a last row for what the wall clock saw beyond them."""
    # Taken beyond the steps' medians, so that the rows add up even when each run was interrupted at another step.
    table = np.column_stack([timing.steps_ms, np.subtract(timing.totals_ms, timing.medians_ms)])
    clocked = ~np.isnan(table).any(axis=0)
    note = "calls, submits, interruptions and the clocks" if clocked.all() else "all that has no credible clock"
    if timing.set_aside:
        note += f"; {counted(timing.set_aside, 'disturbed run')} set aside"
    columns: list[list[float]] = table.T.round(6).tolist()
    samples = [times if known else [] for times, known in zip(columns, clocked.tolist(), strict=True)]
    rows = with_times([*steps, Step(kind=Kind.OTHER, layer="remainder", engine=device.engine, note=note)], samples)

    def with_conditions(row: Step) -> Step:
        return updated(row, pace=timing.pace, busy=timing.busy, emulated=row.emulated or device.emulated)

    return [with_conditions(row) if row.samples_ms else row for row in rows]


def with_times(steps: Sequence[Step], samples_ms: Sequence[Sequence[float]]) -> list[Step]:
    """A step without samples stays without a time. A remainder's may be negative, and count as 0 after the median."""
    medians = [max(median(samples), 0.0) if samples else 0.0 for samples in samples_ms]
    total = sum(medians)
    return [
        _with_time(step, [max(time, 0.0) for time in samples], middle, total) if samples else step
        for step, samples, middle in zip(steps, samples_ms, medians, strict=True)
    ]


def _with_time(step: Step, samples: Sequence[float], middle: float, total: float) -> Step:
    return updated(
        step,
        time_ms=middle,
        time_min_ms=min(samples),
        time_p95_ms=quantile(sorted(samples), 0.95),
        time_share=middle / total if total else None,
        gflops=step.flops / middle / 1e6 if step.flops and middle else None,
        samples_ms=tuple(samples[:: -(-len(samples) // _MOST_KEPT)]) if any(samples) else (),
    )
