"""Sums and other summaries along axes."""

from collections.abc import Sequence
from enum import IntEnum
from math import prod

import numpy as np

from ..ir.primitives import Function, Operation, Reducer, Unary
from ..ir.tensor import Array, DType, Shape, Tensor
from ..support.errors import Remedy
from .base import LayerFault, Op, param
from .builder import Builder, lift
from .expect import expect_axis
from .numeric import largest_sum
from .params import Ints


class _Summary(Op):
    def flops(self, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> int:
        return prod(inputs[0])


class ReductionKind(IntEnum):
    SUM = 0
    ABSOLUTE_SUM = 1
    SUM_OF_SQUARES = 2
    MEAN = 3
    MAX = 4
    MIN = 5
    PRODUCT = 6
    L1 = 7
    L2 = 8
    LOG_SUM = 9
    LOG_SUM_EXP = 10


_EXTREMES: dict[ReductionKind, np.ufunc] = {
    ReductionKind.MAX: np.maximum,
    ReductionKind.MIN: np.minimum,
    ReductionKind.PRODUCT: np.multiply,
}
_BEFORE_SUM = {
    ReductionKind.ABSOLUTE_SUM: Unary.ABS,
    ReductionKind.L1: Unary.ABS,
    ReductionKind.SUM_OF_SQUARES: Unary.SQUARE,
    ReductionKind.L2: Unary.SQUARE,
    ReductionKind.LOG_SUM_EXP: Unary.EXP,
}
_AFTER_SUM = {ReductionKind.L2: Unary.SQRT, ReductionKind.LOG_SUM: Unary.LOG, ReductionKind.LOG_SUM_EXP: Unary.LOG}


def _numpy(function: Unary | None, x: Array) -> Array:
    return x if function is None else getattr(np, function.name.lower())(x)


class Reduction(_Summary):
    """A sum, mean, norm, extreme or product over some axes, times `coeff`."""

    operation: ReductionKind = param(0)
    reduce_all: bool = param(1, True)
    coeff: float = param(2, 1.0)
    axes: Ints = param(3)
    keepdims: bool = param(4)
    modern_axes: bool = param(5)

    def configure(self) -> None:
        if self.axes and not self.modern_axes:
            advice = "An old converter wrote this layer, with axes that counted the batch. Run `layerscope optimize`."
            raise self.fault("modern_axes", "1 when axes are given", advice).cured_by(Remedy.OPTIMIZE)
        if not (self.axes or self.reduce_all):
            raise self.fault("axes", "given, unless reduce_all is 1")

    def _axes(self, x: Shape) -> tuple[int, ...]:
        return tuple(range(len(x)) if self.reduce_all else sorted({expect_axis(x, axis) for axis in self.axes}))

    def output_shapes(self, x: Shape) -> list[Shape]:
        axes = self._axes(x)
        if self.keepdims:
            return [tuple(1 if axis in axes else extent for axis, extent in enumerate(x))]
        return [tuple(extent for axis, extent in enumerate(x) if axis not in axes) or (1,)]

    def reference(self, x: Array) -> list[Array]:
        axes = self._axes(x.shape)
        if self.operation in _EXTREMES:
            y = _EXTREMES[self.operation].reduce(x, axes, keepdims=True)
        else:
            combine = np.mean if self.operation is ReductionKind.MEAN else np.sum
            total = combine(_numpy(_BEFORE_SUM.get(self.operation), x), axes, np.float64, keepdims=True)
            y = _numpy(_AFTER_SUM.get(self.operation), np.asarray(total, np.float32))
        return [(y * self.coeff).reshape(self.output_shapes(x.shape)[0])]

    def largest_partial_sum(self, x: Array) -> float | None:
        if self.operation in _EXTREMES:
            return None
        return largest_sum(lambda terms: terms.sum(self._axes(x.shape)), _numpy(_BEFORE_SUM.get(self.operation), x))

    def lower(self, builder: Builder, x: Tensor) -> list[Tensor]:
        [shape] = self.output_shapes(x.shape)
        reducer = Reducer[self.operation.name] if self.operation in _EXTREMES else Reducer.SUM
        before, after = (Function(table.get(self.operation, Unary.IDENTITY)) for table in (_BEFORE_SUM, _AFTER_SUM))
        scale = self.coeff * (prod(shape) / x.size if self.operation is ReductionKind.MEAN else 1)
        return [builder.reshape(builder.reduce(x, reducer, self._axes(x.shape), before, after, scale), shape)]


class CumulativeSum(_Summary):
    """The running sum along an axis."""

    axis: int = param(0)

    def _axis(self, x: Shape) -> int:
        return 0 if len(x) == 1 else expect_axis(x, self.axis)

    def output_shapes(self, x: Shape) -> list[Shape]:
        self._axis(x)
        return [x]

    def reference(self, x: Array) -> list[Array]:
        return [x.cumsum(self._axis(x.shape))]

    def largest_partial_sum(self, x: Array) -> float:
        return float(np.abs(self.reference(x)[0]).max())

    def lower(self, builder: Builder, x: Tensor) -> list[Tensor]:
        """Each step doubles how many terms every sum holds."""
        axis = self._axis(x.shape)
        extent = x.shape[axis]
        for step in range((extent - 1).bit_length()):
            pads = [(2**step, 0), *[(0, 0)] * (x.rank - axis - 1)]
            earlier = builder.pad(builder.slice(x, axis, 0, extent - 2**step), pads)
            x = builder.affine(x, shift=earlier, dtype=DType.FLOAT32 if 2 ** (step + 1) < extent else DType.FLOAT)
        return [x]


class StatisticsPooling(_Summary):
    """The mean of each channel, and after them perhaps the standard deviations."""

    include_stddev: bool = param(0)

    def output_shapes(self, x: Shape) -> list[Shape]:
        return [(lift(x, 3)[0] * (1 + self.include_stddev),)]

    def reference(self, x: Array) -> list[Array]:
        rows = x.reshape(lift(x.shape, 3)[0], -1)
        return [np.concatenate([rows.mean(1), rows.std(1)]) if self.include_stddev else rows.mean(1)]

    def largest_partial_sum(self, x: Array) -> float:
        rows = x.reshape(lift(x.shape, 3)[0], -1)
        squares = rows.var(1).max() * rows.shape[1] if self.include_stddev else 0
        return max(float(squares), largest_sum(lambda terms: terms.sum(1), rows))

    def lower(self, builder: Builder, x: Tensor) -> list[Tensor]:
        x = builder.reshape(x, lift(x.shape, 3))
        axes, share = range(1, x.rank), x.shape[0] / x.size
        parts = [builder.reduce(x, Reducer.SUM, axes, scale=share)]
        if self.include_stddev:
            centered = builder.elementwise(Operation.SUBTRACT, x, parts[0])
            square, root = Function(Unary.SQUARE), Function(Unary.SQRT)
            parts.append(builder.reduce(centered, Reducer.SUM, axes, square, root, share**0.5))
        return [builder.concat([builder.reshape(part, x.shape[:1]) for part in parts], 0)]


class ArgMax(_Summary):
    """The flat positions of the largest values, and before them perhaps the values."""

    out_max_val: bool = param(0)
    topk: int = param(1, 1, minimum=1)

    def output_shapes(self, x: Shape) -> list[Shape]:
        if prod(x) < self.topk:
            raise LayerFault(f"at least {self.topk} values", prod(x), 0)
        return [(1 + self.out_max_val, self.topk)]

    def reference(self, x: Array) -> list[Array]:
        positions = np.argsort(x, None, kind="stable")[::-1][: self.topk]
        return [np.array([x.flat[positions], positions] if self.out_max_val else [positions], np.float32)]
