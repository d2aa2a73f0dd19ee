"""A device's ceilings, as the best that our own kernels reach on large and regular work."""

from contextlib import closing
from dataclasses import replace
from time import perf_counter

import numpy as np

from ..config import Config
from ..ir.backend import Backend, Peaks
from ..ir.primitives import Elementwise, Operation, Primitive
from ..ir.tensor import DType, Tensor
from .capabilities import Capabilities
from .kernels.recipe import GpuKernel
from .standalone import built, product

_REPEATS = 5


def measure_peaks(backend: Backend[GpuKernel], config: Config, capabilities: Capabilities) -> Peaks:
    config = replace(config, storage="buffer", pack="auto", conv="gemm")
    channels, side = (128, 32) if capabilities.software else (1024, 16 * round(capabilities.cores**0.5))
    work = product(channels, side)
    seconds, _ = _time(backend, work, config)
    gflops = 2 * channels * work.y.size / seconds / 1e9

    # Large enough to defeat the caches.
    nbytes = min(16 << 20 if capabilities.software else 256 << 20, capabilities.max_buffer_bytes)
    x, y = (Tensor((64, nbytes >> 18, 1024), DType.FLOAT) for _ in range(2))
    seconds, moved = _time(backend, Elementwise(y=y, operation=Operation.COPY, operands=(x,)), config)
    return Peaks(gflops, moved / seconds / 1e9)


def _time(backend: Backend[GpuKernel], primitive: Primitive, config: Config) -> tuple[float, int]:
    """The best time in seconds of a primitive with one input, and the bytes of its blobs."""
    executable, nbytes = built(backend, primitive, config)
    times_ms, best = np.zeros(1), np.inf
    with closing(executable):
        for _ in range(_REPEATS):
            started = perf_counter()
            executable.run(0, 1, times_ms)
            best = min(best, perf_counter() - started if np.isnan(times_ms[0]) else times_ms[0] / 1000)
    return best, nbytes
