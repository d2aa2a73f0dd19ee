"""Functions that ncnn evaluates in fp16 steps, which overflow or lose digits where the result itself would fit."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from math import inf, pi, sqrt

from ...ir.primitives import IDENTITY, Elementwise, Function, Operation, Unary, Weighted
from ...ir.tensor import Tensor
from ...ops.builder import Builder

_ARM_EXP_FLOOR, _ARM_EXP_LIMIT = -10.05, 10.7421875


@dataclass(frozen=True)
class _Half:
    """A tensor for writing formulas: each operation adds a primitive, and so rounds."""

    builder: Builder
    tensor: Tensor
    on_gpu: bool

    def combine(self, operation: Operation, *operands: "_Half | float") -> "_Half":
        plain = (x.tensor if isinstance(x, _Half) else float(x) for x in operands)
        return replace(self, tensor=self.builder.elementwise(operation, *plain))

    def __add__(self, other: "_Half | float") -> "_Half":
        return self.combine(Operation.ADD, self, other)

    def __sub__(self, other: "_Half | float") -> "_Half":
        return self.combine(Operation.SUBTRACT, self, other)

    def __mul__(self, other: "_Half | float") -> "_Half":
        return self.combine(Operation.MULTIPLY, self, other)

    def __truediv__(self, other: "_Half") -> "_Half":
        return self.combine(Operation.DIVIDE, self, other)

    def __neg__(self) -> "_Half":
        return self * -1

    def exact(self, kind: Unary, a: float = 0.0, b: float = 0.0) -> "_Half":
        return replace(self, tensor=self.builder.apply(self.tensor, Function(kind, a, b)))

    def __call__(self, kind: Unary) -> "_Half":
        """As ncnn computes it."""
        return replace(self, tensor=apply(self.builder, self.tensor, Function(kind), self.on_gpu))


_Formula = Callable[[_Half, Function], _Half]


def _below_zero(x: _Half) -> _Half:
    return x.combine(Operation.MIN, x, 0)


def _arm_exp(x: _Half, _: Function) -> _Half:
    """It saturates, and gives 0 where the result would be far under the least normal number."""
    return x.exact(Unary.CLIP, -inf, _ARM_EXP_LIMIT).exact(Unary.EXP) * x.exact(Unary.THRESHOLD, _ARM_EXP_FLOOR)


def _arm_log(x: _Half, _: Function) -> _Half:
    """It reads a subnormal number as if it had a leading 1."""
    misread = x.combine(Operation.MULTIPLY_ADD, x, 0.5, 2**-15)
    return (x.combine(Operation.MAX, x, misread) * x.exact(Unary.THRESHOLD)).exact(Unary.LOG)


def _arm_asinh(x: _Half, _: Function) -> _Half:
    """By its definition up to 128, and from there on as a logarithm."""
    size = x(Unary.ABS)
    small, beyond = size.exact(Unary.CLIP, 0, 128), size.exact(Unary.CLIP, 128, 65504) * (1 / 128)
    return x(Unary.SIGN) * ((small + (small * small + 1)(Unary.SQRT)).exact(Unary.LOG) + beyond.exact(Unary.LOG))


def _vulkan_tanh(x: _Half, _: Function) -> _Half:
    """Vulkan asks of a driver only the precision of this quotient."""
    x = x.exact(Unary.CLIP, -10, 10)
    rising, falling = x(Unary.EXP), (-x)(Unary.EXP)
    return (rising - falling) / (rising + falling)


def _vulkan_erf(x: _Half, _: Function) -> _Half:
    """Abramowitz and Stegun's formula 7.1.26, which has few digits near 0."""
    t = (x(Unary.ABS) * 0.3275911 + 1)(Unary.RECIPROCAL)
    series = t * 1.061405429
    for term in (-1.453152027, 1.421413741, -0.284496736, 0.254829592):
        series = (series + term) * t
    return x(Unary.SIGN) * (-series * (-x * x)(Unary.EXP) + 1)


def _vulkan_gelu(x: _Half, _: Function) -> _Half:
    return x * 0.5 * (((x + x * 0.044715 * x * x) * sqrt(2 / pi))(Unary.TANH) + 1)


_ON_BOTH: Mapping[Unary, _Formula] = {
    Unary.EXPM1: lambda x, _: x(Unary.EXP) - 1,
    Unary.LOG1P: lambda x, _: (x + 1).exact(Unary.LOG),
    Unary.COSH: lambda x, _: (x(Unary.EXP) + (-x)(Unary.EXP)) * 0.5,
    Unary.SINH: lambda x, _: (x(Unary.EXP) - (-x)(Unary.EXP)) * 0.5,
    Unary.ATANH: lambda x, _: (x(Unary.LOG1P) - (-x)(Unary.LOG1P)) * 0.5,
    Unary.SOFTPLUS: lambda x, _: x(Unary.EXP)(Unary.LOG1P),
    Unary.MISH: lambda x, _: x * x(Unary.SOFTPLUS)(Unary.TANH),
    Unary.ELU: lambda x, f: x(Unary.RELU) + (_below_zero(x) * f.b)(Unary.EXPM1) * f.a,
    Unary.SELU: lambda x, f: x(Unary.RELU) * f.b + _below_zero(x)(Unary.EXPM1) * (f.a * f.b),
}
_ON_ARM: Mapping[Unary, _Formula] = {
    **_ON_BOTH,
    Unary.EXP: _arm_exp,
    Unary.LOG: _arm_log,
    Unary.ASINH: _arm_asinh,
    Unary.SIGMOID: lambda x, _: x.exact(Unary.CLIP, -_ARM_EXP_LIMIT, inf).exact(Unary.SIGMOID),
    Unary.SWISH: lambda x, _: x * x(Unary.SIGMOID),
    Unary.GELU_TANH: lambda x, _: x * 0.5 * (((x + x * x * x * 0.044715) * sqrt(2 / pi))(Unary.TANH) + 1),
    # These pass through 16-bit integers.
    Unary.FLOOR: lambda x, _: x.exact(Unary.CLIP, -(2**15), 2**15).exact(Unary.FLOOR),
    Unary.CEIL: lambda x, _: x.exact(Unary.CLIP, -(2**15), 2**15).exact(Unary.CEIL),
}
_ON_VULKAN: Mapping[Unary, _Formula] = {
    **_ON_BOTH,
    Unary.SIGMOID: lambda x, _: ((-x)(Unary.EXP) + 1)(Unary.RECIPROCAL),
    Unary.SWISH: lambda x, _: x / ((-x)(Unary.EXP) + 1),
    Unary.TANH: _vulkan_tanh,
    Unary.ERF: _vulkan_erf,
    Unary.GELU: _vulkan_gelu,
    Unary.GELU_TANH: _vulkan_gelu,
    Unary.ASINH: lambda x, _: (x + (x * x + 1)(Unary.SQRT))(Unary.LOG),
    Unary.ACOSH: lambda x, _: (x + (x - 1)(Unary.SQRT) * (x + 1)(Unary.SQRT))(Unary.LOG),
}


def _formula(function: Function, on_gpu: bool) -> _Formula | None:
    return (_ON_VULKAN if on_gpu else _ON_ARM).get(function.kind)


def apply(builder: Builder, x: Tensor, function: Function, on_gpu: bool) -> Tensor:
    formula = _formula(function, on_gpu)
    return formula(_Half(builder, x, on_gpu), function).tensor if formula else builder.apply(x, function)


def elementwise(builder: Builder, p: Elementwise, on_gpu: bool) -> Tensor | None:
    if not _formula(p.function, on_gpu):
        return None
    x = p.inputs[0] if p.operation is Operation.COPY else builder.elementwise(p.operation, *p.operands)
    return apply(builder, x, p.function, on_gpu)


def after_product(builder: Builder, p: Weighted, on_gpu: bool) -> Tensor | None:
    activation = p.epilogue.activation
    if not _formula(activation, on_gpu):
        return None
    plain = replace(p, y=Tensor(p.y.shape, p.y.dtype), epilogue=replace(p.epilogue, activation=IDENTITY))
    return apply(builder, builder.add(plain), activation, on_gpu)
