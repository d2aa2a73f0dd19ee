"""Times warm, repeated runs, with and without the per-step clocks."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import median, quantiles
from time import perf_counter

import numpy as np

from ..progress import Progress
from ..results import Kind, Step
from ..runner import Blobs, Runner
from ..tensor import Array

_WARM_UP_MS = 100  # lets clocks rise and caches fill
_BUDGET_MS = 600
_FEWEST_RUNS, _MOST_RUNS = 3, 50


@dataclass
class Timing:
    first_run_ms: float
    totals_ms: list[float] = field(default_factory=list)
    untimed_ms: list[float] = field(default_factory=list)
    steps_ms: list[Array] = field(default_factory=list)


def wall_ms(runner: Runner, inputs: Blobs, times_ms: Array | None = None) -> float:
    started = perf_counter()
    runner.run(inputs, times_ms)
    return (perf_counter() - started) * 1000


def measure(runner: Runner, inputs: Blobs, runs: int | None, progress: Progress) -> Timing:
    """Without `runs`, as many as fit in a little over half a second, but at least three."""
    progress("First run", 0)
    timing = Timing(wall_ms(runner, inputs))
    clocks = np.zeros(len(runner.steps))
    warm = [wall_ms(runner, inputs, clocks)]
    while sum(warm) < _WARM_UP_MS and len(warm) < _MOST_RUNS:
        warm.append(wall_ms(runner, inputs, clocks))
    runs = runs or int(np.clip(_BUDGET_MS / (2 * max(warm[-1], 1e-3)), _FEWEST_RUNS, _MOST_RUNS))
    for number in range(runs):
        progress("Timing", number / runs)
        timing.untimed_ms.append(wall_ms(runner, inputs))  # in turns, so that drift moves both alike
        timing.totals_ms.append(wall_ms(runner, inputs, clocks))
        timing.steps_ms.append(clocks.copy())
    return timing


def timed_steps(steps: Sequence[Step], timing: Timing, engine: str) -> list[Step]:
    """`steps` with their times, and a last row for what the wall clock saw beyond them."""
    table = np.array(timing.steps_ms)
    table = np.column_stack([table, np.maximum(timing.totals_ms - np.nansum(table, axis=1), 0)])
    clocked = ~np.isnan(table).any(axis=0)
    note = "calls, submits, waits and the clocks themselves" if clocked.all() else "all that has no clock of its own"
    columns: list[list[float]] = table.T.round(6).tolist()
    samples = [times if known else [] for times, known in zip(columns, clocked.tolist(), strict=True)]
    return with_times([*steps, Step(kind=Kind.OTHER, layer="remainder", engine=engine, note=note)], samples)


def with_times(steps: Sequence[Step], samples_ms: Sequence[Sequence[float]]) -> list[Step]:
    """A step without samples stays without a time."""
    total = sum(median(samples) for samples in samples_ms if samples)
    return [
        _with_time(step, samples, total) if samples else step for step, samples in zip(steps, samples_ms, strict=True)
    ]


def _with_time(step: Step, samples: Sequence[float], total: float) -> Step:
    middle = median(samples)
    return replace(
        step,
        time_ms=middle,
        time_min_ms=min(samples),
        time_p95_ms=quantiles(samples, n=20, method="inclusive")[-1] if len(samples) > 1 else middle,
        time_share=middle / total if total else None,
        gflops=step.flops / middle / 1e6 if step.flops and middle else None,
        samples_ms=tuple(samples) if any(samples) else (),
    )
