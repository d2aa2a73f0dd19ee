"""The runs before the timed ones, which let clocks rise and caches fill."""

from collections.abc import Sequence
from time import perf_counter

import numpy as np

from ..runners.runner import Blobs, Runner

_WARM_UP_MS = 100
_GPU_WAKING = 5  # times as long: an idle GPU may run at a fifth of its clock
_MOST_ROUNDS, _ROUNDS_ON_A_GPU = 50, 3


def warm_up(runners: Sequence[Runner], inputs: Blobs, per_step: bool, share: float) -> list[float]:
    """Runs each runner at least once, for up to that `share` of the usual time. Returns each one's last time."""
    gpus = [runner for runner in runners if runner.device.is_hardware_gpu]
    most_rounds = _ROUNDS_ON_A_GPU if len(gpus) == len(runners) else _MOST_ROUNDS
    started, rounds, usual_ms = perf_counter(), 0, share * _WARM_UP_MS
    while True:
        times = [runner.timed(inputs, np.zeros(len(runner.steps)) if per_step else None) for runner in runners]
        rounds += 1
        next_ends_ms = 1000 * (perf_counter() - started) + sum(times)
        if rounds < most_rounds and next_ends_ms < usual_ms:
            continue
        if all(runner.is_awake() for runner in gpus):
            return times
        if next_ends_ms >= _GPU_WAKING * usual_ms:
            for runner in gpus if share == 1 else ():
                runner.note_awake()
            return times
