"""Tells whether a GPU is at its full clock, from the time of a fixed piece of work.

After a few idle seconds a GPU slows down, and it takes half a second of work to wake it. Its time while it is known
to be awake lets later timings skip that wait.
"""

import math
from contextlib import suppress

import numpy as np

from ..config import VULKAN, Config
from ..ir.backend import Backend, OutOfMemory
from .context import Context
from .kernels.recipe import GpuKernel
from .standalone import built, product

_CHANNELS, _LAUNCHES = 256, 8
_TRIES = 3
_AS_QUICK = 1.05

_yardsticks: dict[Context, "Yardstick"] = {}


class Yardstick:
    """The fixed work on one device. It takes a few megabytes, for as long as the device is open."""

    def __init__(self, backend: Backend[GpuKernel], cores: int) -> None:
        work = product(_CHANNELS, 4 * round(cores**0.5))
        self.executable, _ = built(backend, work, Config(VULKAN.name, conv="gemm"), _LAUNCHES)
        self.awake_ms = math.inf

    def run(self) -> None:
        """Keeps the GPU at work for a moment."""
        self.executable.run(0, _LAUNCHES)

    def time_ms(self) -> float:
        """Returns the best of a few times by the GPU's own clock. It is NaN if there is none."""
        times_ms = np.zeros((_TRIES, _LAUNCHES))
        for row in times_ms:
            self.executable.run(0, _LAUNCHES, row)
        return float(times_ms.sum(1).min())

    def is_awake(self) -> bool:
        return self.time_ms() <= _AS_QUICK * self.awake_ms < math.inf


def yardstick_of(context: Context) -> Yardstick | None:
    """Returns the device's yardstick, once it has been seen awake."""
    for lost in [known for known in _yardsticks if known.lost]:
        _yardsticks.pop(lost).executable.close()
    return _yardsticks.get(context)


def note_awake(backend: Backend[GpuKernel], context: Context) -> None:
    """Times the yardstick on a GPU that has just been at work for long enough."""
    with suppress(OutOfMemory):
        yardstick = yardstick_of(context) or Yardstick(backend, context.adapter.capabilities.cores)
        _yardsticks[context] = yardstick
        yardstick.awake_ms = min(yardstick.awake_ms, yardstick.time_ms())
