"""Elementwise arithmetic on one blob or several."""

from collections.abc import Callable
from enum import IntEnum
from functools import reduce
from math import prod

import numpy as np

from ..ir.primitives import Function, Operation, Unary
from ..ir.tensor import Array, Shape, Tensor, format_shape
from .base import MANY, LayerFault, Op, param
from .builder import Builder, lift, with_extent
from .expect import expect_axis, expect_shape
from .numeric import sigmoid
from .params import Floats


class Dropout(Op):
    """x·scale, which is nothing at the usual scale of 1."""

    scale: float = param(0, 1.0)

    def configure(self) -> None:
        self.flops_per_value = int(self.scale != 1)

    def reference(self, x: Array) -> list[Array]:
        return [x if self.scale == 1 else x * self.scale]

    def lower(self, builder: Builder, x: Tensor) -> list[Tensor]:
        return [builder.affine(x, self.scale)]


class _OfAffine(Op):
    scale: float = param(1, 1.0)
    shift: float = param(2)


class _WithBase(_OfAffine):
    base: float = param(0, -1.0)

    def configure(self) -> None:
        if self.base != -1 and not self.base > 0:
            raise self.fault("base", "positive, or -1 for e")
        self.log_base = 1.0 if self.base == -1 else float(np.log(self.base))


class Exp(_WithBase):
    """base^(shift + scale·x)."""

    def reference(self, x: Array) -> list[Array]:
        exponent = self.shift + self.scale * x
        return [np.exp(exponent) if self.base == -1 else self.base**exponent]

    def lower(self, builder: Builder, x: Tensor) -> list[Tensor]:
        return [builder.affine(x, self.scale * self.log_base, self.shift * self.log_base, Function(Unary.EXP))]


class Log(_WithBase):
    """The logarithm of shift + scale·x."""

    def configure(self) -> None:
        super().configure()
        if self.base == 1:
            raise self.fault("base", "other than 1")

    def reference(self, x: Array) -> list[Array]:
        return [np.log(self.shift + self.scale * x) / self.log_base]

    def lower(self, builder: Builder, x: Tensor) -> list[Tensor]:
        return [builder.affine(builder.affine(x, self.scale, self.shift, Function(Unary.LOG)), 1 / self.log_base)]


class Power(_OfAffine):
    """(shift + scale·x)^power."""

    power: float = param(0, 1.0)

    def reference(self, x: Array) -> list[Array]:
        return [(self.shift + self.scale * x) ** self.power]

    def lower(self, builder: Builder, x: Tensor) -> list[Tensor]:
        return [builder.affine(x, self.scale, self.shift, _power(self.power))]


def _power(exponent: float) -> Function:
    plain: dict[float, Unary] = {1: Unary.IDENTITY, 2: Unary.SQUARE}
    return Function(plain[exponent]) if exponent in plain else Function(Unary.POWER, exponent)


class UnaryKind(IntEnum):
    ABS = 0
    NEGATIVE = 1
    FLOOR = 2
    CEIL = 3
    SQUARE = 4
    SQRT = 5
    RSQRT = 6
    EXP = 7
    LOG = 8
    SIN = 9
    COS = 10
    TAN = 11
    ASIN = 12
    ACOS = 13
    ATAN = 14
    RECIPROCAL = 15
    TANH = 16
    LOG10 = 17
    ROUND = 18
    TRUNC = 19
    SIGN = 20
    EXPM1 = 21
    SINH = 22
    ASINH = 23
    COSH = 24
    ACOSH = 25
    ATANH = 26
    LOG1P = 27


class UnaryOp(Op):
    """One of 28 functions of each element."""

    operation: UnaryKind = param(0)

    def reference(self, x: Array) -> list[Array]:
        if self.operation is UnaryKind.RSQRT:
            return [1 / np.sqrt(x)]
        return [getattr(np, self.operation.name.lower())(x)]

    def lower(self, builder: Builder, x: Tensor) -> list[Tensor]:
        if self.operation is UnaryKind.NEGATIVE:
            return [builder.affine(x, -1.0)]
        if self.operation is UnaryKind.LOG10:
            return [builder.affine(builder.apply(x, Function(Unary.LOG)), float(np.log10(np.e)))]
        return [builder.apply(x, Function(Unary[self.operation.name]))]


class BinaryKind(IntEnum):
    ADD = 0
    SUBTRACT = 1
    MULTIPLY = 2
    DIVIDE = 3
    MAX = 4
    MIN = 5
    POWER = 6
    REVERSE_SUBTRACT = 7
    REVERSE_DIVIDE = 8
    REVERSE_POWER = 9
    ATAN2 = 10
    REVERSE_ATAN2 = 11
    FMOD = 12
    REVERSE_FMOD = 13
    LOGADDEXP = 14
    FLOOR_DIVIDE = 15
    REVERSE_FLOOR_DIVIDE = 16
    REMAINDER = 17
    REVERSE_REMAINDER = 18


def _ieee_remainder(a: Array, b: Array) -> Array:
    return np.asarray(a - np.rint(a.astype(np.float64) / b) * b, np.float32)


_BINARY: dict[str, Callable[[Array, Array], Array]] = {
    "ADD": np.add,
    "SUBTRACT": np.subtract,
    "MULTIPLY": np.multiply,
    "DIVIDE": np.divide,
    "MAX": np.maximum,
    "MIN": np.minimum,
    "POWER": np.power,
    "ATAN2": np.atan2,
    "FMOD": np.fmod,
    "LOGADDEXP": np.logaddexp,
    "FLOOR_DIVIDE": lambda a, b: np.floor(a / b),
    "REMAINDER": _ieee_remainder,
}


def _aligned(shape: Shape, other: Shape) -> Shape:
    """Raised to the other's rank. Outer axes line up, unless a vector does not fit the outermost."""
    if len(shape) == 1 and shape[0] != other[0]:
        return lift(shape, len(other))
    return (*shape, *[1] * (len(other) - len(shape)))


class BinaryOp(Op):
    """Arithmetic on two blobs, which broadcast, or on a blob and a number."""

    input_counts = range(1, 3)

    operation: BinaryKind = param(0)
    with_scalar: bool = param(1)
    b: float = param(2)

    def configure(self) -> None:
        self.expect_inputs(1 if self.with_scalar else 2)
        self._name = self.operation.name.removeprefix("REVERSE_")
        self._order = 1 if self._name == self.operation.name else -1

    def output_shapes(self, a: Shape, b: Shape = (1,)) -> list[Shape]:
        pairs = list(zip(_aligned(a, b), _aligned(b, a), strict=True))
        if any(left != right and 1 not in (left, right) for left, right in pairs):
            advice = "Operands of different ranks line up at their outer axes."
            expected = f"an operand that broadcasts with {format_shape(a)}"
            raise LayerFault(expected, "one that does not", 1, advice if len(a) != len(b) else "")
        return [tuple(left if right == 1 else right for left, right in pairs)]

    def version_warning(self, a: Shape, b: Shape = (1,)) -> str:
        """Older releases repeated only one operand: along its first axes, its last axes, or the rows of a CxHxW."""
        full = self.output_shapes(a, b)[0]
        whole, part = sorted((a, b), key=lambda shape: (prod(shape), len(shape)), reverse=True)
        padded, ones = (*part, *[1] * (len(full) - len(part))), (1,) * len(full)
        known = [x for cut in range(len(full)) for x in (full[:cut] + ones[cut:], ones[:cut] + full[cut:])]
        if whole == full and (padded in known or (len(full) == 3 and part == (full[0], 1, full[2]))):
            return ""
        return f"broadcasts {format_shape(a)} with {format_shape(b)}, which ncnn does only since release 20230816"

    def reference(self, a: Array, b: Array | None = None) -> list[Array]:
        b = np.array([self.b], np.float32) if b is None else b
        operands = a.reshape(_aligned(a.shape, b.shape)), b.reshape(_aligned(b.shape, a.shape))
        return [_BINARY[self._name](*operands[:: self._order])]

    def lower(self, builder: Builder, a: Tensor, b: Tensor | None = None) -> list[Tensor]:
        if b is None and self.operation is BinaryKind.POWER:
            return [builder.apply(a, _power(self.b))]
        operands: list[Tensor | float] = [a, self.b]
        if b is not None:
            operands = [builder.reshape(a, _aligned(a.shape, b.shape)), builder.reshape(b, _aligned(b.shape, a.shape))]
        return [builder.elementwise(Operation[self._name], *operands[:: self._order])]


class EltwiseKind(IntEnum):
    MULTIPLY = 0
    ADD = 1
    MAX = 2


class Eltwise(Op):
    """The product, weighted sum or maximum of blobs of one shape."""

    input_counts = range(2, MANY)

    operation: EltwiseKind = param(0)
    coeffs: Floats = param(1)

    def configure(self) -> None:
        self._weighted = self.operation is EltwiseKind.ADD and any(coeff != 1 for coeff in self.coeffs)
        if self.operation is EltwiseKind.ADD and 0 < len(self.coeffs) < self.input_count:
            raise self.fault("coeffs", f"{self.input_count} numbers, one for each input")
        self.flops_per_value = self.input_count * (1 + self._weighted) - 1

    def output_shapes(self, first: Shape, *others: Shape) -> list[Shape]:
        for index, shape in enumerate(others, 1):
            expect_shape(shape, first, input=index)
        return [first]

    def reference(self, *inputs: Array) -> list[Array]:
        terms = map(np.multiply, inputs, self.coeffs) if self._weighted else inputs
        return [reduce(_BINARY[self.operation.name], terms)]

    def lower(self, builder: Builder, first: Tensor, *others: Tensor) -> list[Tensor]:
        y = builder.affine(first, self.coeffs[0]) if self._weighted else first
        for index, x in enumerate(others, 1):
            if self._weighted:
                y = builder.affine(x, self.coeffs[index], y)
            else:
                y = builder.elementwise(Operation[self.operation.name], y, x)
        return [y]


class GLU(Op):
    """The first half of an axis, gated by the sigmoid of the second."""

    flops_per_value = 2

    axis: int = param(0)

    def output_shapes(self, x: Shape) -> list[Shape]:
        axis = expect_axis(x, self.axis)
        if x[axis] % 2:
            raise LayerFault(f"an even extent on axis {axis}", x[axis], 0)
        return [with_extent(x, axis, x[axis] // 2)]

    def reference(self, x: Array) -> list[Array]:
        value, gate = np.split(x, 2, self.axis)
        return [value * sigmoid(gate)]

    def lower(self, builder: Builder, x: Tensor) -> list[Tensor]:
        axis, half = self.axis % x.rank, x.shape[self.axis] // 2
        gate = builder.apply(builder.slice(x, axis, half, 2 * half), Function(Unary.SIGMOID))
        return [builder.affine(builder.slice(x, axis, 0, half), gate)]
