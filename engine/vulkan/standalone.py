"""One primitive on the device, without a model or a plan."""

from itertools import accumulate

import numpy as np

from ..config import Config
from ..ir.backend import Backend, Executable, Launch, Slot
from ..ir.layouts import Element, Layout
from ..ir.primitives import Convolution, Primitive
from ..ir.tensor import Constant, DType, Tensor, round_up
from .kernels.recipe import GpuKernel


def product(channels: int, side: int) -> Convolution:
    """Returns a 1×1 convolution with random weights."""
    x, y = (Tensor((channels, side, side), DType.FLOAT) for _ in range(2))
    random = np.random.default_rng(0).standard_normal((channels, channels, 1, 1), np.float32)
    return Convolution(x=x, y=y, weights=Constant.of(random / channels))


def built(backend: Backend[GpuKernel], primitive: Primitive, config: Config, times: int = 1) -> tuple[Executable, int]:
    """Builds so many launches of a primitive with one input, which is random. Also returns the bytes of its blobs."""
    kernel = backend.choose(primitive, [None], config)
    x, y = primitive.inputs[0].shape, primitive.y.shape
    places = [(x, kernel.inputs[0]), (y, kernel.output), ((kernel.workspace_bytes,), Layout(Element.INT8))]
    slots = [Slot(shape, layout, round_up(layout.nbytes(shape), backend.alignment)) for shape, layout in places]
    ends = list(accumulate(slot.nbytes for slot in slots))
    for slot, end in zip(slots, ends, strict=True):
        slot.offset = end - slot.nbytes
    launches = [Launch(kernel, (slots[0],), slots[1], slots[2]) for _ in range(times)]
    executable = backend.build(launches, {"buffer": ends[-1]}, lambda share: None)
    plane = np.random.default_rng(1).standard_normal(x[1:], np.float32)
    executable.write(slots[0], np.broadcast_to(plane, x))
    return executable, ends[1]
