"""Times any number of runners in turns, so that a drifting machine slows them all alike."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import median
from time import perf_counter

import numpy as np

from ..config import ENGINES
from ..ir.tensor import Array
from ..results.change import LEAST_SAMPLES, pace_of
from ..runners.runner import Blobs, Runner
from ..support.progress import Progress, silent

SECONDS = 0.6
_WARM_UP_MS = 100  # lets clocks rise and caches fill
_GPU_WAKING = 5  # times as long: an idle GPU may run at a fifth of its clock
_MOST_RUNS, _MOST_ROUNDS = 50, 12
_COLD_MS = 40  # a shorter run is slowed by the caches that another runner has filled
_YARDSTICK_MS = 20  # at most
_SLOW_MS = 200  # such a run warms itself up, and clocks add nothing to it
_MOST_EXCESS = 1.02  # of the sum of the steps' medians over the median total


@dataclass
class Timing:
    first_run_ms: float
    samples_ms: list[float] = field(default_factory=list)  # without a clock for each step
    totals_ms: list[float] = field(default_factory=list)  # with those clocks
    steps_ms: list[Array] = field(default_factory=list)
    pace: tuple[float, ...] = ()
    set_aside: int = 0  # disturbed runs
    emulated: bool = False

    @property
    def medians_ms(self) -> float:
        """The sum of the steps' medians."""
        return float(np.nansum(np.median(self.steps_ms, axis=0)))

    @property
    def adds_up(self) -> bool:
        """Whether the steps' medians add up to the median total. They exceed it if most runs were disturbed somewhere.

        The median of two runs is their mean, which always adds up.
        """
        return len(self.totals_ms) <= 2 or self.medians_ms <= _MOST_EXCESS * median(self.totals_ms)


def sample(
    runners: Sequence[Runner],
    inputs: Blobs,
    *,
    seconds: float = SECONDS,
    runs: int | None = None,
    per_step: bool = False,
    rest_s: float = 0,
    first_ms: Sequence[float] = (),
    progress: Progress = silent,
) -> list[Timing]:
    """Times the runners in turns. Without `runs`, each gets as many as fit in its share of `seconds`, at least three.

    With `per_step`, each of them is followed by one with a clock for each step. Devices that have warmed up may
    rest for `rest_s` in all, before their turns. `first_ms` are the times of their first runs, if those are done.
    """
    progress("Timing", 0)
    first_ms = first_ms or [runner.timed(inputs) for runner in runners]
    timings = [Timing(time, emulated=runner.emulated) for runner, time in zip(runners, first_ms, strict=True)]
    for runner in runners if per_step else ():
        runner.prepare_clocks(inputs)
    if per_step and not runs and len(runners) == 1 and _sample_if_slow(runners[0], inputs, timings[0], progress):
        return timings
    warm_ms = _warm_up(runners, inputs, per_step, _WARM_UP_MS * min(seconds / SECONDS, 1))
    share_ms = 1000 * seconds / len(runners) / (1 + per_step)
    counts = [runs or int(np.clip(share_ms / max(time, 1e-3), LEAST_SAMPLES, _MOST_RUNS)) for time in warm_ms]
    rounds, yardsticks = min(max(counts), _MOST_ROUNDS), []
    for done in range(rounds):
        for position, (runner, timing, count) in enumerate(zip(runners, timings, counts, strict=True)):
            due = count * (done + 1) // rounds - len(timing.samples_ms)
            if due and rest_s > 0:
                rest_s -= runner.cool_down(rest_s / ((rounds - done) * len(runners) - position))
            if due and len(runners) > 1 and warm_ms[position] < _COLD_MS:
                runner.timed(inputs)
            for number in range(due):
                progress("Timing", (done + (position + number / due) / len(runners)) / rounds)
                timing.samples_ms.append(runner.timed(inputs))
                if per_step:
                    _clock_steps(runner, inputs, timing)
        yardsticks.append(_yardstick_us(min(*warm_ms, _YARDSTICK_MS)))
    for runner, timing in zip(runners, timings, strict=True):
        _finish(runner, inputs, timing, yardsticks, progress)
    return timings


def _sample_if_slow(runner: Runner, inputs: Blobs, timing: Timing, progress: Progress) -> bool:
    """One run without clocks, and the fewest with them. A first run may be slow only because it compiles."""
    if timing.first_run_ms < _SLOW_MS or (second_ms := runner.timed(inputs)) < _SLOW_MS:
        return False
    timing.samples_ms.append(second_ms)
    yardsticks = []
    for done in range(LEAST_SAMPLES):
        progress("Timing", done / LEAST_SAMPLES)
        _clock_steps(runner, inputs, timing)
        yardsticks.append(_yardstick_us(_YARDSTICK_MS))
    _finish(runner, inputs, timing, yardsticks, progress)
    return True


def _warm_up(runners: Sequence[Runner], inputs: Blobs, per_step: bool, duration_ms: float) -> list[float]:
    """Returns each runner's last time."""
    on_gpu = any(ENGINES[runner.device.engine].on_gpu and not runner.device.software for runner in runners)
    until, rounds = perf_counter() + duration_ms * (_GPU_WAKING if on_gpu else 1) / 1000, 0
    while True:
        times = [runner.timed(inputs, np.zeros(len(runner.steps)) if per_step else None) for runner in runners]
        rounds += 1
        if perf_counter() + sum(times) / 1000 >= until or (rounds >= _MOST_RUNS and not on_gpu):
            return times


def _clock_steps(runner: Runner, inputs: Blobs, timing: Timing) -> None:
    timing.steps_ms.append(np.zeros(len(runner.steps)))
    timing.totals_ms.append(runner.timed(inputs, timing.steps_ms[-1]))


def _finish(runner: Runner, inputs: Blobs, timing: Timing, yardsticks: Sequence[float], progress: Progress) -> None:
    """Notes the machine's pace, and takes disturbed runs again."""
    timing.pace = () if runner.remote else pace_of(yardsticks)
    while not timing.adds_up:
        slowest = int(np.argmax(timing.totals_ms))
        del timing.totals_ms[slowest], timing.steps_ms[slowest]
        timing.set_aside += 1
        if timing.set_aside <= len(timing.samples_ms):
            progress("Timing again", 1)
            _clock_steps(runner, inputs, timing)


def _yardstick_us(duration_ms: float) -> float:
    """The time of a fixed product, repeated for as long as a run so that other programs disturb both alike."""
    matrix, product = np.ones((2, 60, 60), np.float32)  # too small for BLAS to wake its threads
    np.matmul(matrix, matrix, out=product)
    started, count = perf_counter(), 0
    while not count or (perf_counter() - started) * 1000 < duration_ms:
        np.matmul(matrix, matrix, out=product)
        count += 1
    return round((perf_counter() - started) * 1e6 / count, 3)
