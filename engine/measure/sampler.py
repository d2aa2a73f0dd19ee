"""Times warm, repeated runs, with and without the per-step clocks."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import median, quantiles
from time import perf_counter

import numpy as np

from ..ir.tensor import Array
from ..results.change import pace_of
from ..results.run import Kind, Step
from ..runners.runner import Blobs, Runner
from ..support.phrases import counted
from ..support.progress import Progress

_WARM_UP_MS = 100  # lets clocks rise and caches fill
_GPU_WARM_UP_MS = 500  # an idle GPU may run at a fifth of its clock, and takes this long to wake
_BUDGET_MS = 600
_FEWEST_RUNS, _MOST_RUNS = 3, 50
_YARDSTICKS, _YARDSTICK_MS = 12, 20  # at most
_MOST_EXCESS = 1.02  # of the sum of the steps' medians over the median total


@dataclass
class Timing:
    first_run_ms: float
    totals_ms: list[float] = field(default_factory=list)
    untimed_ms: list[float] = field(default_factory=list)
    steps_ms: list[Array] = field(default_factory=list)
    yardsticks_us: list[float] = field(default_factory=list)
    set_aside: int = 0  # disturbed runs

    @property
    def medians_ms(self) -> float:
        """The sum of the steps' medians."""
        return float(np.nansum(np.median(self.steps_ms, axis=0)))

    @property
    def adds_up(self) -> bool:
        """It does not if most runs were disturbed at most steps, but none at all. Of two runs, medians are means."""
        return len(self.totals_ms) <= 2 or self.medians_ms <= _MOST_EXCESS * median(self.totals_ms)

    def set_slowest_aside(self) -> None:
        slowest = int(np.argmax(self.totals_ms))
        del self.totals_ms[slowest], self.steps_ms[slowest]
        self.set_aside += 1


def wall_ms(runner: Runner, inputs: Blobs, times_ms: Array | None = None) -> float:
    started = perf_counter()
    runner.run(inputs, times_ms)
    return (perf_counter() - started) * 1000


def _yardstick_us(duration_ms: float) -> float:
    """The time of a fixed product, repeated for as long as a run so that other programs disturb both alike."""
    matrix, product = np.ones((2, 60, 60), np.float32)  # too small for BLAS to wake its threads
    np.matmul(matrix, matrix, out=product)
    started, count = perf_counter(), 0
    while not count or (perf_counter() - started) * 1000 < duration_ms:
        np.matmul(matrix, matrix, out=product)
        count += 1
    return round((perf_counter() - started) * 1e6 / count, 3)


def measure(runner: Runner, inputs: Blobs, runs: int | None, progress: Progress) -> Timing:
    """Without `runs`, as many as fit in a little over half a second, but at least three."""
    progress("First run", 0)
    timing = Timing(wall_ms(runner, inputs))
    clocks = np.zeros(len(runner.steps))
    warm = [wall_ms(runner, inputs, clocks)]
    on_gpu = "vulkan" in runner.device.engine and not runner.device.software
    warm_at = perf_counter() + (_GPU_WARM_UP_MS if on_gpu else _WARM_UP_MS) / 1000
    while perf_counter() + warm[-1] / 1000 < warm_at and (on_gpu or len(warm) < _MOST_RUNS):
        warm.append(wall_ms(runner, inputs, clocks))
    runs = runs or int(np.clip(_BUDGET_MS / (2 * max(warm[-1], 1e-3)), _FEWEST_RUNS, _MOST_RUNS))

    def clocked_run() -> None:
        timing.totals_ms.append(wall_ms(runner, inputs, clocks))
        timing.steps_ms.append(clocks.copy())

    for number in range(runs):
        progress("Timing", number / runs)
        timing.untimed_ms.append(wall_ms(runner, inputs))  # in turns, so that drift moves both alike
        clocked_run()
        if number % -(-runs // _YARDSTICKS) == 0:
            timing.yardsticks_us.append(_yardstick_us(min(timing.totals_ms[-1], _YARDSTICK_MS)))
    while not timing.adds_up:
        timing.set_slowest_aside()
        if timing.set_aside <= runs:
            progress("Timing again", 1)
            clocked_run()
    return timing


def timed_steps(steps: Sequence[Step], timing: Timing, engine: str) -> list[Step]:
    """`steps` with their times, and a last row for what the wall clock saw beyond them."""
    # Taken beyond the steps' medians, so that the rows add up even when each run was interrupted at another step.
    table = np.column_stack([timing.steps_ms, np.subtract(timing.totals_ms, timing.medians_ms)])
    clocked = ~np.isnan(table).any(axis=0)
    note = "calls, submits, interruptions and the clocks" if clocked.all() else "all that has no clock of its own"
    if timing.set_aside:
        note += f"; {counted(timing.set_aside, 'disturbed run')} set aside"
    columns: list[list[float]] = table.T.round(6).tolist()
    samples = [times if known else [] for times, known in zip(columns, clocked.tolist(), strict=True)]
    rows = with_times([*steps, Step(kind=Kind.OTHER, layer="remainder", engine=engine, note=note)], samples)
    pace = pace_of(timing.yardsticks_us)
    return [replace(row, pace=pace) if row.samples_ms else row for row in rows]


def with_times(steps: Sequence[Step], samples_ms: Sequence[Sequence[float]]) -> list[Step]:
    """A step without samples stays without a time. A remainder's may be negative, and count as 0 after the median."""
    medians = [max(median(samples), 0.0) if samples else 0.0 for samples in samples_ms]
    total = sum(medians)
    return [
        _with_time(step, [max(time, 0.0) for time in samples], middle, total) if samples else step
        for step, samples, middle in zip(steps, samples_ms, medians, strict=True)
    ]


def _with_time(step: Step, samples: Sequence[float], middle: float, total: float) -> Step:
    return replace(
        step,
        time_ms=middle,
        time_min_ms=min(samples),
        time_p95_ms=quantiles(samples, n=20, method="inclusive")[-1] if len(samples) > 1 else middle,
        time_share=middle / total if total else None,
        gflops=step.flops / middle / 1e6 if step.flops and middle else None,
        samples_ms=tuple(samples) if any(samples) else (),
    )
