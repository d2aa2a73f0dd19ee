"""Times any number of runners in turns, so that a drifting machine slows them all alike."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from math import sqrt
from statistics import median, quantiles
from time import perf_counter, thread_time

import numpy as np

from ..ir.tensor import Array
from ..results.change import DRIFT, LEAST_SAMPLES, pace_of
from ..runners.runner import Blobs, Runner
from ..support.progress import Progress, silent
from .crowding import Crowding
from .warming import warm_up

SECONDS = 0.6
_MOST_RUNS, _MOST_ROUNDS = 50, 12
GLANCE_RUNS = 4
_ENOUGH_RUNS = 8  # from which their spread is trusted
_STEADY = DRIFT / 4  # the median's standard error, as a share of it: small beside the least change that is clear
_LEAST_SECONDS = 0.1  # nobody feels so short a wait, so steady runs go on until then
_COLD_MS = 40  # a shorter run is slowed by the caches that another runner has filled
_YARDSTICK_MS = 20  # at most
_SLOW_MS = 200  # such a run warms itself up, and clocks add nothing to it
_VERY_SLOW_MS = 2000  # beside which the cost of being first is small
_MOST_EXCESS = 1.02  # of the sum of the steps' medians over the median total
_MOST_REPEATED_SECONDS = 1  # a longer timing is not taken again, even on a busy machine


@dataclass
class Timing:
    first_run_ms: float
    samples_ms: list[float] = field(default_factory=list)  # without a clock for each step
    totals_ms: list[float] = field(default_factory=list)  # with those clocks
    steps_ms: list[Array] = field(default_factory=list)
    pace: tuple[float, ...] = ()
    set_aside: int = 0  # disturbed runs
    emulated: bool = False
    busy: bool = False  # other programs took cores that the runs needed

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

    @property
    def is_steady(self) -> bool:
        """Whether more runs would hardly move the medians."""
        taken = [times for times in (self.samples_ms, self.totals_ms) if times]
        return bool(taken) and all(map(_is_steady, taken))


def _is_steady(times_ms: Sequence[float]) -> bool:
    """Takes the median's standard error from the quartiles, which a few interrupted runs do not move."""
    if len(times_ms) < _ENOUGH_RUNS:
        return False
    low, middle, high = quantiles(times_ms, method="inclusive")
    return (high - low) / sqrt(len(times_ms)) <= _STEADY * middle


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
    """Times the runners in turns. Without `runs`, each stops once it is steady or has had its share of `seconds`.

    With `per_step`, each run is followed by one with a clock for each step. Devices that have warmed up may
    rest for `rest_s` in all, before their turns. `first_ms` are the times of their first runs, if those are done.
    """
    progress("Timing", 0)
    first_ms = first_ms or [runner.timed(inputs) for runner in runners]
    for runner in runners if per_step else ():
        runner.prepare_clocks(inputs)

    def attempt() -> list[Timing]:
        crowding = Crowding(runners)
        players = [_Player(runner, inputs, per_step, time) for runner, time in zip(runners, first_ms, strict=True)]
        _take_turns(players, inputs, seconds, runs, rest_s, progress)
        for player in players:
            player.finish(crowding, progress)
        return [player.timing for player in players]

    started, timings = perf_counter(), attempt()
    if any(timing.busy for timing in timings) and perf_counter() - started < _MOST_REPEATED_SECONDS:
        return attempt()  # the other program may have been brief
    return timings


def glance(runner: Runner, inputs: Blobs, per_step: bool) -> Timing:
    """Times a runner with few runs, for a figure that only a finding quotes. With `per_step`, all have clocks."""
    crowding, player = Crowding([runner], may_wait=False), _Player(runner, inputs, per_step, runner.timed(inputs))
    if per_step:
        runner.prepare_clocks(inputs)
        player.is_always_clocked = True
    _take_turns([player], inputs, 0, GLANCE_RUNS, 0, silent)
    player.finish(crowding, silent)
    return player.timing


class _Player:
    """One runner's part in the turns."""

    def __init__(self, runner: Runner, inputs: Blobs, per_step: bool, first_ms: float) -> None:
        self.runner, self._inputs, self.per_step = runner, inputs, per_step
        self.timing = Timing(first_ms, emulated=runner.emulated)
        self.warm_ms, self.is_slow = first_ms, False
        self.is_always_clocked = False
        self.most = LEAST_SAMPLES  # of its runs

    @property
    def count(self) -> int:
        return len(self.timing.totals_ms if self.per_step else self.timing.samples_ms)

    def try_as_slow(self) -> None:
        """Finds out whether its runs are slow, and then keeps those that showed it. A first may only have compiled."""
        first_ms = self.timing.first_run_ms
        if first_ms < _SLOW_MS:
            return
        self.warm_ms = self.runner.timed(self._inputs)
        self.is_slow = self.warm_ms >= _SLOW_MS
        if self.warm_ms >= _VERY_SLOW_MS and not self.per_step:
            self.timing.samples_ms.append(first_ms)
        if self.is_slow:
            self.timing.samples_ms.append(self.warm_ms)
            self.is_always_clocked = self.per_step

    def run(self) -> None:
        if not self.is_always_clocked:
            self.timing.samples_ms.append(self.runner.timed(self._inputs))
        if self.per_step:
            self._clock_steps()

    def _clock_steps(self) -> None:
        self.timing.steps_ms.append(np.zeros(len(self.runner.steps)))
        self.timing.totals_ms.append(self.runner.timed(self._inputs, self.timing.steps_ms[-1]))

    def finish(self, crowding: Crowding, progress: Progress) -> None:
        """Notes whether the machine was busy, and takes disturbed runs again."""
        runner, timing = self.runner, self.timing
        # A GPU needs the host only for moments, so a lack of cores spoils some of its runs but not all alike.
        if not (runner.leaves_out_waits or (runner.device.is_hardware_gpu and timing.is_steady)):
            timing.busy = crowding.lacked_cores(runner)
        while not timing.adds_up:
            slowest = int(np.argmax(timing.totals_ms))
            del timing.totals_ms[slowest], timing.steps_ms[slowest]
            timing.set_aside += 1
            if timing.set_aside <= (1 if self.is_slow else self.most):
                progress("Timing again", 1)
                self._clock_steps()


def _take_turns(
    players: Sequence[_Player], inputs: Blobs, seconds: float, runs: int | None, rest_s: float, progress: Progress
) -> None:
    """Fills in the players' timings, with the machine's pace."""
    _prepare(players, inputs, seconds, runs)
    rounds = min(max(player.most for player in players), _MOST_ROUNDS)
    clock = thread_time if all(player.runner.leaves_out_waits for player in players) else perf_counter
    yardstick_ms, yardsticks = min(_YARDSTICK_MS, *(player.warm_ms for player in players)), []
    on_gpus = all(player.runner.device.is_hardware_gpu for player in players)  # whose pace does not drift
    may_stop_at = perf_counter() + min(seconds, 0 if on_gpus else _LEAST_SECONDS)
    waiting = list(players)
    for done in range(rounds):
        for position, player in enumerate(waiting):
            turn = player.most * (done + 1) // rounds - player.count
            if turn <= 0:
                continue
            if rest_s > 0:
                rest_s -= player.runner.cool_down(rest_s / ((rounds - done) * len(waiting) - position))
            if len(players) > 1 and player.warm_ms < _COLD_MS:
                player.runner.timed(inputs)
            for number in range(turn):
                progress("Timing", (done + (position + number / turn) / len(waiting)) / rounds)
                player.run()
        yardsticks.append(_yardstick_us(yardstick_ms, clock))
        if not runs and perf_counter() >= may_stop_at:
            waiting = [player for player in waiting if not player.timing.is_steady]
        if not waiting:
            break
    for player in players:
        player.timing.pace = () if player.runner.remote else pace_of(yardsticks)


def _prepare(players: Sequence[_Player], inputs: Blobs, seconds: float, runs: int | None) -> None:
    """Warms the runners up, and sets how many runs each may have."""
    for player in () if runs else players:
        player.try_as_slow()
    quick, per_step = [player for player in players if not player.is_slow], players[0].per_step
    warm_ms = warm_up([player.runner for player in quick], inputs, per_step, min(seconds / SECONDS, 1))
    share_ms = 1000 * seconds / len(players) / (1 + per_step)
    for player, time in zip(quick, warm_ms, strict=True):
        player.warm_ms = time
        player.most = runs or int(np.clip(share_ms / max(time, 1e-3), LEAST_SAMPLES, _MOST_RUNS))


def _yardstick_us(duration_ms: float, clock: Callable[[], float]) -> float:
    """The time of a fixed product, repeated for as long as a run so that other programs disturb both alike."""
    matrix, product = np.ones((2, 60, 60), np.float32)  # too small for BLAS to wake its threads
    np.matmul(matrix, matrix, out=product)
    started, until, count = clock(), perf_counter() + duration_ms / 1000, 0
    while not count or perf_counter() < until:
        np.matmul(matrix, matrix, out=product)
        count += 1
    return round((clock() - started) * 1e6 / count, 3)
