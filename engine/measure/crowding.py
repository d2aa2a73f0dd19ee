"""Whether other programs took the cores that some runners needed while they were timed."""

import os
from collections.abc import Iterable
from dataclasses import replace
from time import perf_counter, sleep

from ..results.change import DRIFT
from ..runners.runner import Runner
from ..support.usage import Usage

ASSUME_QUIET = "LAYERSCOPE_ASSUME_QUIET"
"""The environment variable with which no run is marked busy."""

_ROUNDING_S = 0.03  # the counters move in ticks of 10 ms, and three of them go into a figure
_LEAST_WATCH_S = 0.1
_LEAST_SHORTAGE = 0.25  # of a core


class Crowding:
    """Watches the machines of some runners, from when it is made until it is first asked."""

    def __init__(self, runners: Iterable[Runner], may_wait: bool = True) -> None:
        """If it may not wait for a very short watch to grow longer, it notices only a gross lack."""
        self._runners = [] if os.environ.get(ASSUME_QUIET) else list(runners)
        self._before = self._read()
        self._ends_at = perf_counter() + (_LEAST_WATCH_S if may_wait else 0)
        self._after: dict[str, Usage] | None = None

    def lacked_cores(self, runner: Runner) -> bool:
        """Whether other programs left the runner clearly fewer cores than it has threads."""
        place = runner.device.on
        if place not in self._before:
            return False
        if self._after is None:
            sleep(max(self._ends_at - perf_counter(), 0))  # a shorter watch sees only rounding
            self._after = self._read()
        if place not in self._after:
            return False
        before, after = self._before[place], self._after[place]
        own_s = sum(seconds - before.own_s.get(process, 0) for process, seconds in after.own_s.items())
        taken = (after.worked_s - before.worked_s - own_s - _ROUNDING_S) / (after.at_s - before.at_s)
        needed = min(runner.threads, after.cores)
        return needed - (after.cores - taken) > max(_LEAST_SHORTAGE, DRIFT * needed)

    def _read(self) -> dict[str, Usage]:
        """Returns the usage of each machine. The processes of all its runners count as ours."""
        machines: dict[str, Usage] = {}
        for runner in self._runners:
            if usage := runner.usage():
                known = machines.get(runner.device.on, usage)
                machines[runner.device.on] = replace(usage, own_s={**known.own_s, **usage.own_s})
        return machines
