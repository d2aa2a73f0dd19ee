"""The runs before the timed ones, which let clocks rise and caches fill."""

from collections.abc import Sequence
from time import perf_counter

import numpy as np

from ..runners.runner import Blobs, Runner

_WARM_UP_MS = 100
_GPU_WAKING = 5  # times as long: an idle GPU may run at a fifth of its clock
_MOST_ROUNDS = 50


def warm_up(runners: Sequence[Runner], inputs: Blobs, per_step: bool, share: float) -> list[float]:
    """Runs each runner at least once, for that `share` of the usual time. Returns each one's last time."""
    on_gpu = any(runner.device.is_hardware_gpu for runner in runners)
    until, rounds = perf_counter() + share * _WARM_UP_MS * (_GPU_WAKING if on_gpu else 1) / 1000, 0
    while True:
        times = [runner.timed(inputs, np.zeros(len(runner.steps)) if per_step else None) for runner in runners]
        rounds += 1
        if perf_counter() + sum(times) / 1000 >= until or (rounds >= _MOST_ROUNDS and not on_gpu):
            return times
