"""A device's ceilings, as the best that our own kernels reach on large and regular work."""

from contextlib import closing
from dataclasses import replace
from itertools import accumulate
from time import perf_counter

import numpy as np

from ..config import Config
from ..ir.backend import Backend, Launch, Peaks, Slot
from ..ir.layouts import Element, Layout
from ..ir.primitives import Convolution, Elementwise, Operation, Primitive
from ..ir.tensor import Constant, DType, Tensor, round_up
from .capabilities import Capabilities
from .kernels.recipe import GpuKernel

_REPEATS = 5


def measure_peaks(backend: Backend[GpuKernel], config: Config, capabilities: Capabilities) -> Peaks:
    config = replace(config, storage="buffer", pack="auto", conv="gemm")
    channels, side = (128, 32) if capabilities.software else (1024, 16 * round(capabilities.cores**0.5))
    x, y = (Tensor((channels, side, side), DType.FLOAT) for _ in range(2))
    random = np.random.default_rng(0).standard_normal((channels, channels, 1, 1), np.float32)
    seconds, _ = _time(backend, Convolution(x=x, y=y, weights=Constant.of(random / channels)), config)
    gflops = 2 * channels * y.size / seconds / 1e9

    # Large enough to defeat the caches.
    nbytes = min(16 << 20 if capabilities.software else 256 << 20, capabilities.max_buffer_bytes)
    x, y = (Tensor((64, nbytes >> 18, 1024), DType.FLOAT) for _ in range(2))
    seconds, moved = _time(backend, Elementwise(y=y, operation=Operation.COPY, operands=(x,)), config)
    return Peaks(gflops, moved / seconds / 1e9)


def _time(backend: Backend[GpuKernel], primitive: Primitive, config: Config) -> tuple[float, int]:
    """The best time in seconds of a primitive with one input, and the bytes of its blobs."""
    kernel = backend.choose(primitive, [None], config)
    x, y = primitive.inputs[0].shape, primitive.y.shape
    places = [(x, kernel.inputs[0]), (y, kernel.output), ((kernel.workspace_bytes,), Layout(Element.INT8))]
    slots = [Slot(shape, layout, round_up(layout.nbytes(shape), backend.alignment)) for shape, layout in places]
    ends = list(accumulate(slot.nbytes for slot in slots))
    for slot, end in zip(slots, ends, strict=True):
        slot.offset = end - slot.nbytes
    launch = Launch(kernel, (slots[0],), slots[1], slots[2])
    times_ms, best = np.zeros(1), np.inf
    with closing(backend.build([launch], {"buffer": ends[-1]}, lambda share: None)) as executable:
        plane = np.random.default_rng(1).standard_normal(x[1:], np.float32)
        executable.write(slots[0], np.broadcast_to(plane, x))
        for _ in range(_REPEATS):
            started = perf_counter()
            executable.run(0, 1, times_ms)
            best = min(best, perf_counter() - started if np.isnan(times_ms[0]) else times_ms[0] / 1000)
    return best, ends[1]
