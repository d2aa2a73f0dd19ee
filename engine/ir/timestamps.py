"""A GPU's timestamps as times, for our Vulkan engine and for ncnn's."""

import numpy as np

from .tensor import Array

_CLOCK_SLACK = 1.05  # the two clocks may differ so much


def are_credible(times_ms: Array, wall_ms: float) -> bool:
    """Returns whether steps took no longer than the host waited for them, and few took no time at all.

    Before macOS 15, Apple's GPUs take all timestamps at the end of the work.
    """
    return bool(times_ms.sum() <= _CLOCK_SLACK * wall_ms and 2 * np.count_nonzero(times_ms) > len(times_ms))


def elapsed_ms(ticks: Array, bits: int, tick_ns: float) -> Array:
    """Returns the times between neighbouring timestamps, whose counter has `bits` and may wrap.

    No barrier orders the stamps themselves, so one may lie a little before the last. That counts as no time, not as a
    full turn of the counter.
    """
    largest = np.uint64(2**bits - 1)
    differences = np.diff(ticks) & largest
    differences[differences > largest // 2] = 0
    return np.asarray(differences * (tick_ns / 1e6))
