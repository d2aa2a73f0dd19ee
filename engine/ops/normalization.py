"""Layers that scale a blob by its own statistics."""

from collections.abc import Sequence
from enum import IntEnum
from math import prod
from typing import ClassVar

import numpy as np

from ..ir import primitives
from ..ir.primitives import Function, Operation, Pool, Reducer, Unary
from ..ir.tensor import Array, DType, Shape, Tensor
from ..support.errors import Remedy
from .base import Block, LayerFault, Op, Role, param
from .builder import Builder, lift, per_outer
from .expect import expect_axis, expect_channels, expect_rank, without_depth
from .numeric import largest_sum, outer, softmax
from .window import Axis, expect_fit, windows

_SQUARE = Function(Unary.SQUARE)


class _Standardized(Op):
    """Normalises each run of row-major values, then may apply a stored gain and offset."""

    centered: ClassVar[bool] = True
    per_outer: ClassVar[bool] = True

    size: int
    eps: float
    affine: bool

    def run_length(self, x: Shape) -> int:
        """Raises `LayerFault` if the input does not suit."""
        raise NotImplementedError

    def configure(self) -> None:
        if self.affine and self.size < 1:
            raise self.fault("size", "at least 1")

    def blocks(self) -> list[Block]:
        blocks = [Block("gamma", (self.size,), Role.GAIN), Block("beta", (self.size,), Role.BIAS)]
        return blocks[: 1 + self.centered] if self.affine else []

    def output_shapes(self, x: Shape) -> list[Shape]:
        self.run_length(x)
        return [x]

    def flops(self, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> int:
        return (3 + 2 * self.centered + len(self.blocks())) * prod(outputs[0])

    def _deviations(self, x: Array) -> Array:
        runs = x.reshape(-1, self.run_length(x.shape))
        return runs - runs.mean(1, keepdims=True) if self.centered else runs

    def reference(self, x: Array) -> list[Array]:
        y = self._deviations(x)
        y = y / np.sqrt(np.square(y).mean(1, keepdims=True) + self.eps)
        if self.affine:
            along = y.reshape(self.size, -1).T if self.per_outer else y
            along *= self.read("gamma")
            along += self.read("beta") if self.centered else 0
        return [y.reshape(x.shape)]

    def largest_partial_sum(self, x: Array) -> float:
        squares = float(np.square(self._deviations(x), dtype=np.float64).sum(1).max())
        plain = largest_sum(lambda terms: terms.sum(1), x.reshape(-1, self.run_length(x.shape)))
        return max(squares, plain) if self.centered else squares

    def lower(self, builder: Builder, x: Tensor) -> list[Tensor]:
        normalize = primitives.Normalize(
            x=x,
            y=Tensor(x.shape, DType.FLOAT),
            length=self.run_length(x.shape),
            epsilon=self.eps,
            center=self.centered,
            gamma=self.weights.get("gamma"),
            beta=self.weights.get("beta"),
            per_outer=self.per_outer,
        )
        return [builder.add(normalize)]


class InstanceNorm(_Standardized):
    """Normalises each channel."""

    size: int = param(0, minimum=0)
    eps: float = param(1, 0.001)
    affine: bool = param(2, True)

    def run_length(self, x: Shape) -> int:
        expect_rank(x, 3, 4)
        if self.affine:
            expect_channels(x, self.size)
        return prod(x[1:])


class GroupNorm(_Standardized):
    """Normalises each group of channels."""

    group: int = param(0, 1, minimum=1)
    size: int = param(1, minimum=1)
    eps: float = param(2, 0.001)
    affine: bool = param(3, True)

    def configure(self) -> None:
        if self.size % self.group:
            raise self.fault("group", f"a divisor of its {self.size} channels")

    def run_length(self, x: Shape) -> int:
        expect_channels(x, self.size)
        return prod(x) // self.group


class LayerNorm(_Standardized):
    """Normalises over the innermost axes that hold `size` values."""

    per_outer = False

    size: int = param(0, minimum=0)
    eps: float = param(1, 0.001)
    affine: bool = param(2, True)

    def run_length(self, x: Shape) -> int:
        lengths = [prod(x[axis:]) for axis in range(min(1, len(x) - 1), len(x))]
        if self.size in lengths:
            return self.size
        if self.affine:
            found = " or ".join(map(str, lengths[::-1]))
            raise LayerFault(f"{self.size} values in its innermost axes", found, 0, needs=(*x[:-1], self.size))
        return lengths[0]


class RMSNorm(LayerNorm):
    """Divides by the root mean square of the innermost axes that hold `size` values."""

    centered = False


class MVN(Op):
    """Subtracts the mean, of each channel or of all, and may divide by the standard deviation."""

    normalize_variance: bool = param(0)
    across_channels: bool = param(1)
    eps: float = param(2, 0.0001)

    def _axes(self, x: Shape) -> tuple[int, ...]:
        return tuple(range(not self.across_channels, len(x)))

    def output_shapes(self, x: Shape) -> list[Shape]:
        return [lift(x, 3)]

    def flops(self, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> int:
        return (2 + 3 * self.normalize_variance) * prod(outputs[0])

    def reference(self, x: Array) -> list[Array]:
        x = x.reshape(lift(x.shape, 3))
        y = x - x.mean(self._axes(x.shape), keepdims=True)
        return [y / (x.std(self._axes(x.shape), keepdims=True) + self.eps) if self.normalize_variance else y]

    def largest_partial_sum(self, x: Array) -> float:
        x = x.reshape(lift(x.shape, 3))
        axes = self._axes(x.shape)
        squares = np.square(x - x.mean(axes, keepdims=True)).sum(axes).max() if self.normalize_variance else 0
        return max(float(squares), largest_sum(lambda terms: terms.sum(axes), x))

    def lower(self, builder: Builder, x: Tensor) -> list[Tensor]:
        x = builder.reshape(x, lift(x.shape, 3))
        axes = self._axes(x.shape)
        share = 1 / prod(x.shape[axes[0] :])
        y = builder.elementwise(Operation.SUBTRACT, x, builder.reduce(x, Reducer.SUM, axes, scale=share))
        if self.normalize_variance:
            deviation = builder.reduce(y, Reducer.SUM, axes, _SQUARE, Function(Unary.SQRT), share**0.5, DType.FLOAT32)
            y = builder.elementwise(Operation.DIVIDE, y, builder.affine(deviation, shift=self.eps, dtype=DType.FLOAT32))
        return [y]


class EpsMode(IntEnum):
    ADDED = 0  # √(Σ + eps)
    LEAST_NORM = 1  # max(√Σ, eps)
    LEAST_SUM = 2  # √max(Σ, eps)


class Normalize(Op):
    """Divides by the L2 norm over channels, positions or both, and multiplies by a stored scale."""

    flops_per_value = 4

    across_spatial: bool = param(0)
    channel_shared: bool = param(1)
    eps: float = param(2, 0.0001)
    scale_size: int = param(3, minimum=1)
    across_channel: bool = param(4, True)
    eps_mode: EpsMode = param(9)

    def blocks(self) -> list[Block]:
        return [Block("scale", (self.scale_size,), Role.GAIN)]

    def _axes(self, x: Shape) -> tuple[int, ...]:
        return tuple(axis for axis in range(len(x)) if (self.across_spatial if axis else self.across_channel))

    def output_shapes(self, x: Shape) -> list[Shape]:
        if not self.channel_shared and self._axes(lift(x, 3)):
            expect_channels(lift(x, 3), self.scale_size)
        return [x]

    def _squares(self, x: Array) -> Array:
        return np.asarray(np.square(x).sum(self._axes(x.shape), keepdims=True))

    def reference(self, x: Array) -> list[Array]:
        planes = x.reshape(lift(x.shape, 3))
        if not self._axes(planes.shape):
            return [x]
        squares = self._squares(planes)
        match self.eps_mode:
            case EpsMode.ADDED:
                norm = np.sqrt(squares + self.eps)
            case EpsMode.LEAST_NORM:
                norm = np.maximum(np.sqrt(squares), self.eps)
            case EpsMode.LEAST_SUM:
                norm = np.sqrt(np.maximum(squares, self.eps))
        scale = self.read("scale")[: 1 if self.channel_shared else None]
        return [(planes / norm * outer(scale, planes)).reshape(x.shape)]

    def largest_partial_sum(self, x: Array) -> float:
        return float(self._squares(x.reshape(lift(x.shape, 3))).max())

    def lower(self, builder: Builder, x: Tensor) -> list[Tensor]:
        if not (axes := self._axes(lift(x.shape, 3))):
            return [x]
        planes = builder.reshape(x, lift(x.shape, 3))
        squares = builder.reduce(planes, Reducer.SUM, axes, _SQUARE, dtype=DType.FLOAT32)
        operation = Operation.ADD if self.eps_mode is EpsMode.ADDED else Operation.MAX
        eps = self.eps * abs(self.eps) if self.eps_mode is EpsMode.LEAST_NORM else self.eps
        factor = builder.elementwise(operation, squares, eps, function=Function(Unary.RSQRT), dtype=DType.FLOAT32)
        count = 1 if self.channel_shared else self.scale_size
        scale = self.weights["scale"].map(lambda values: values[:count], per_outer(count, planes.rank))
        return [builder.reshape(builder.affine(builder.affine(planes, factor), scale), x.shape)]


class Region(IntEnum):
    ACROSS_CHANNELS = 0
    WITHIN_CHANNEL = 1


class LRN(Op):
    """Local response normalisation: x·(bias + α·mean of the neighbours' squares)^−β."""

    region: Region = param(0)
    size: int = param(1, 5, minimum=1)
    alpha: float = param(2, 1.0)
    beta: float = param(3, 0.75)
    bias: float = param(4, 1.0)

    def _windows(self, x: Shape) -> tuple[Shape, list[Axis]]:
        """The blob as planes for a window to slide over, and the window."""
        channels, height, width = lift(without_depth(x), 3)
        if self.region is Region.ACROSS_CHANNELS:
            return (1, channels, height * width), [self._around(channels), Axis(height * width)]
        return (channels, height, width), [self._around(height), self._around(width)]

    def _around(self, extent: int) -> Axis:
        return Axis(extent, self.size).same(odd_cell_first=True)

    def output_shapes(self, x: Shape) -> list[Shape]:
        expect_rank(without_depth(x), 1, 2, 3)
        planes, axes = self._windows(x)
        expect_fit(planes[0], axes)
        return [x]

    def flops(self, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> int:
        return (4 + prod(axis.kernel for axis in self._windows(inputs[0])[1])) * prod(outputs[0])

    def _squares(self, x: Array) -> Array:
        planes, axes = self._windows(x.shape)
        return np.reshape(windows(np.square(x).reshape(planes), axes).sum((1, 2)), x.shape)

    def reference(self, x: Array) -> list[Array]:
        cells = self.size if self.region is Region.ACROSS_CHANNELS else self.size**2
        return [x * (self.bias + self.alpha / cells * self._squares(x)) ** -self.beta]

    def largest_partial_sum(self, x: Array) -> float:
        return float(self._squares(x).max())

    def lower(self, builder: Builder, x: Tensor) -> list[Tensor]:
        planes, (rows, columns) = self._windows(x.shape)
        means = Pool(
            x=builder.reshape(builder.apply(x, _SQUARE, DType.FLOAT32), planes),
            y=Tensor(planes, DType.FLOAT32),
            average=True,
            kernel=(rows.kernel, columns.kernel),
            pad=(rows.before, columns.before),
            counted=(range(-rows.before, rows.size + rows.after), range(-columns.before, columns.size + columns.after)),
        )
        gain = builder.affine(builder.add(means), self.alpha, self.bias, Function(Unary.POWER, -self.beta))
        return [builder.affine(x, builder.reshape(gain, x.shape))]


class Softmax(Op):
    """eˣ divided by its sum along an axis."""

    flops_per_value = 5

    axis: int = param(0)
    modern_axis: bool = param(1)

    def configure(self) -> None:
        if self.axis and not self.modern_axis:
            advice = "An old converter wrote this layer, whose axis meant something else. Run `layerscope optimize`."
            raise self.fault("modern_axis", "1 with an axis other than 0", advice).cured_by(Remedy.OPTIMIZE)

    def output_shapes(self, x: Shape) -> list[Shape]:
        expect_axis(x, self.axis)
        return [x]

    def reference(self, x: Array) -> list[Array]:
        return [softmax(x, self.axis)]

    def largest_partial_sum(self, x: Array) -> float:
        return float(np.exp(x - x.max(self.axis, keepdims=True)).sum(self.axis).max())

    def lower(self, builder: Builder, x: Tensor) -> list[Tensor]:
        return [builder.softmax(x, self.axis % x.rank)]
