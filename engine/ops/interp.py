"""Resizing."""

from collections.abc import Sequence
from enum import IntEnum
from math import prod

import numpy as np

from ..ir.primitives import Resample, Taps
from ..ir.tensor import Array, Constant, DType, Shape, Tensor
from .base import ANY_TYPE, MANY, LayerFault, Op, param
from .builder import Builder, lift
from .expect import expect_rank, without_depth
from .expression import Expression


class Method(IntEnum):
    NEAREST = 1
    BILINEAR = 2
    BICUBIC = 3

    @property
    def taps(self) -> int:
        return 1 << (self - 1)


def interpolation_taps(method: Method, positions: Array) -> tuple[Array, Array]:
    """The cells around each position, which may lie outside, and their weights, both along a new last axis."""
    if method is Method.NEAREST:
        cells = np.floor(positions + 0.5)[..., None]
        return cells, np.ones_like(cells)
    cells = np.floor(positions)[..., None] + np.arange(method.taps, dtype=np.float32) - (method.taps // 2 - 1)
    distance = np.abs(positions[..., None] - cells)
    if method is Method.BILINEAR:
        return cells, 1 - distance
    near = (1.25 * distance - 2.25) * distance**2 + 1  # Keys' kernel with a = −0.75
    return cells, np.where(distance <= 1, near, -0.75 * (distance - 1) * (distance - 2) ** 2)


class Interp(Op):
    """Resizes an image, the rows of a matrix, or a vector into constant planes."""

    input_counts = range(1, MANY)

    method: Method = param(0)
    height_scale: float = param(1, 1.0)
    width_scale: float = param(2, 1.0)
    out_height: int = param(3, minimum=0)
    out_width: int = param(4, minimum=0)
    dynamic_target_size: bool = param(5)
    align_corners: bool = param(6)
    size_expr: str = param(9)

    def configure(self) -> None:
        self._expression = Expression(self.size_expr, self.input_count)
        if self._expression.length > 2:
            raise self.fault("size_expr", "a width, or a width and a height")
        if self.dynamic_target_size and not self._expression.length:
            self.expect_inputs(2)

    def accepted_types(self, input: int) -> tuple[DType, ...]:
        return ANY_TYPE if input else (DType.FLOAT,)

    def output_shapes(self, x: Shape, *others: Shape) -> list[Shape]:
        x = without_depth(x)
        expect_rank(x, 1, 2, 3)
        height, width = (1, 1) if len(x) == 1 else x[-2:]
        size: Sequence[float]
        if self._expression.length:
            size = [height, *self._expression.evaluate((x, *others))[::-1]][-2:]
        elif self.dynamic_target_size:
            size = lift(others[0], 2)[-2:]
        elif self.out_height and self.out_width:
            size = self.out_height, self.out_width
        else:
            with np.errstate(all="ignore"):
                size = np.multiply((height, width), (self.height_scale, self.width_scale), dtype=np.float32).tolist()
        if len(x) == 2:
            size = size[1:]
        if not all(1 <= extent < 2**31 for extent in size):
            raise LayerFault("an output size from 1 to the limit of 2^31", "x".join(f"{extent:g}" for extent in size))
        return [(x[0], *map(int, size))]

    def flops(self, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> int:
        if self.method is Method.NEAREST or len(inputs[0]) == 1 or inputs[0] == outputs[0]:
            return 0
        return 2 * prod(outputs[0]) * int(self.method.taps ** (len(inputs[0]) - 1))

    def _taps(self, size: int, out: int, vertical: bool, in_half: bool = False) -> tuple[Array, Array]:
        """`in_half` computes the positions in fp16, as ncnn's shaders do."""
        given, scale = (self.out_height, self.height_scale) if vertical else (self.out_width, self.width_scale)
        by_size = given or self._expression.length or self.dynamic_target_size or size == out == 1
        places, step = np.arange(out), size / out if by_size else 1 / float(np.float32(scale))
        if in_half:
            places = places.clip(max=np.finfo(np.float16).max).astype(np.float16)
        if self.method is Method.NEAREST:
            positions = np.floor(places * step if in_half else places.astype(np.float32) * np.float32(step))
        elif self.align_corners:
            positions = places * ((size - 1) / max(out - 1, 1))
        else:
            positions = (places + 0.5) * step - 0.5
        cells, weights = interpolation_taps(self.method, positions.astype(np.float32))
        return np.clip(cells, 0, size - 1).astype(np.int32), weights

    def reference(self, x: Array, *others: Array) -> list[Array]:
        [shape] = self.output_shapes(x.shape, *(other.shape for other in others))
        x = x.reshape(without_depth(x.shape))
        if x.ndim == 1:
            return [np.broadcast_to(x[:, None, None], shape).copy()]
        for axis in reversed(range(1, x.ndim)) if shape != x.shape else ():
            vertical = axis < x.ndim - 1
            cells, weights = self._taps(x.shape[axis], shape[axis], vertical)
            y = x.take(cells[:, 0], axis)
            if self.method is not Method.NEAREST:
                factors = weights.T[..., None] if vertical else weights.T
                y *= factors[0]
                for tap in range(1, self.method.taps):
                    y += x.take(cells[:, tap], axis) * factors[tap]
            x = y
        return [x]

    def lower_taps(self, size: int, out: int, vertical: bool, in_half: bool = False) -> Taps:
        shape = (out, self.method.taps)
        return Taps(
            Constant(shape, DType.INT32, lambda: self._taps(size, out, vertical, in_half)[0]),
            Constant(shape, DType.FLOAT32, lambda: self._taps(size, out, vertical, in_half)[1]),
        )

    def lower(self, builder: Builder, x: Tensor, *others: Tensor) -> list[Tensor]:
        [shape] = self.output_shapes(x.shape, *(other.shape for other in others))
        x = builder.reshape(x, without_depth(x.shape))
        if x.rank == 1:
            return [builder.broadcast(x, (x.size, 1, 1), shape)]
        if shape == x.shape:
            return [x]
        planes, y = x, Tensor(shape, DType.FLOAT)
        if x.rank == 2:
            planes, y = builder.reshape(x, (shape[0], 1, x.shape[1])), Tensor((shape[0], 1, shape[1]), DType.FLOAT)
        rows, columns = (self.lower_taps(planes.shape[axis], y.shape[axis], axis == 1) for axis in (1, 2))
        return [builder.reshape(builder.add(Resample(x=planes, y=y, rows=rows, columns=columns)), shape)]
