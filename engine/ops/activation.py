"""Functions of one value, applied to each element."""

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from ..ir.primitives import Function, Unary
from ..ir.tensor import Array, DType, Tensor
from .base import Op, param
from .builder import Builder
from .numeric import FLT_MAX, erf, hard_sigmoid, leaky_relu, mish, sigmoid, softplus


class _Pointwise(Op):
    unary: ClassVar[Unary]  # what the kernels compute; a type with parameters overrides `function` instead

    def compute(self, x: Array) -> Array:
        raise NotImplementedError

    def function(self) -> Function:
        return Function(self.unary)

    def reference(self, x: Array) -> list[Array]:
        return [self.compute(x).astype(x.dtype, copy=False)]

    def lower(self, builder: Builder, x: Tensor) -> list[Tensor]:
        return [builder.apply(x, self.function(), x.dtype)]


class AbsVal(_Pointwise):
    """|x|."""

    unary = Unary.ABS

    def compute(self, x: Array) -> Array:
        return np.asarray(np.abs(x))


class Softplus(_Pointwise):
    """ln(1 + eˣ)."""

    unary = Unary.SOFTPLUS

    def compute(self, x: Array) -> Array:
        return softplus(x)


class BNLL(Softplus):
    """ln(1 + eˣ), under Caffe's name."""


class CELU(_Pointwise):
    """α·(e^(x/α) − 1) below 0."""

    alpha: float = param(0, 1.0)

    def configure(self) -> None:
        if not self.alpha:
            raise self.fault("alpha", "other than 0")

    def compute(self, x: Array) -> Array:
        return np.where(x < 0, self.alpha * np.expm1(x / self.alpha), x)

    def function(self) -> Function:
        return Function(Unary.ELU, self.alpha, 1 / self.alpha)


class Clip(_Pointwise):
    """Limits values to a range."""

    min: float = param(0, -FLT_MAX)
    max: float = param(1, FLT_MAX)

    def compute(self, x: Array) -> Array:
        return np.clip(x, self.min, self.max)

    def function(self) -> Function:
        return Function(Unary.CLIP, self.min, self.max)


class ELU(_Pointwise):
    """α·(eˣ − 1) below 0."""

    alpha: float = param(0, 0.1)

    def compute(self, x: Array) -> Array:
        return np.where(x < 0, self.alpha * np.expm1(x), x)

    def function(self) -> Function:
        return Function(Unary.ELU, self.alpha, 1.0)


class Erf(_Pointwise):
    """The error function."""

    unary = Unary.ERF

    def compute(self, x: Array) -> Array:
        return erf(x)


class GELU(_Pointwise):
    """x·Φ(x), exactly or through tanh."""

    fast: bool = param(0)

    def compute(self, x: Array) -> Array:
        odd = np.tanh(math.sqrt(2 / math.pi) * x * (1 + 0.044715 * x * x)) if self.fast else erf(x / math.sqrt(2))
        return np.asarray(0.5 * x * (1 + odd))

    def function(self) -> Function:
        return Function(Unary.GELU_TANH if self.fast else Unary.GELU)


class HardSigmoid(_Pointwise):
    """clamp(αx + β, 0, 1)."""

    alpha: float = param(0, 0.2)
    beta: float = param(1, 0.5)

    def compute(self, x: Array) -> Array:
        return hard_sigmoid(x, self.alpha, self.beta)

    def function(self) -> Function:
        return Function(Unary.HARD_SIGMOID, self.alpha, self.beta)


class HardSwish(HardSigmoid):
    """x·clamp(αx + β, 0, 1)."""

    def compute(self, x: Array) -> Array:
        return np.asarray(x * super().compute(x))

    def function(self) -> Function:
        return Function(Unary.HARD_SWISH, self.alpha, self.beta)


class Mish(_Pointwise):
    """x·tanh(ln(1 + eˣ))."""

    unary = Unary.MISH

    def compute(self, x: Array) -> Array:
        return mish(x)


class ReLU(_Pointwise):
    """Zero, or slope·x, below 0."""

    slope: float = param(0)

    def accepted_types(self, input: int) -> tuple[DType, ...]:
        return (DType.FLOAT,) if self.slope else (DType.FLOAT, DType.INT8)

    def result_type(self, inputs: Sequence[DType]) -> DType:
        return inputs[0]

    def compute(self, x: Array) -> Array:
        return leaky_relu(x, self.slope) if self.slope else np.maximum(x, 0)

    def function(self) -> Function:
        return Function(Unary.LEAKY_RELU, self.slope) if self.slope else Function(Unary.RELU)


class SELU(_Pointwise):
    """λx, or λα·(eˣ − 1) below 0."""

    alpha: float = param(0, 1.67326324)
    scale: float = param(1, 1.050700987)

    def compute(self, x: Array) -> Array:
        return self.scale * np.where(x < 0, self.alpha * np.expm1(x), x)

    def function(self) -> Function:
        return Function(Unary.SELU, self.alpha, self.scale)


class Shrink(_Pointwise):
    """Zero within ±lambd, and moved towards zero by `bias` outside."""

    bias: float = param(0)
    lambd: float = param(1, 0.5)

    def compute(self, x: Array) -> Array:
        return np.where(x < -self.lambd, x + self.bias, np.where(x > self.lambd, x - self.bias, 0))

    def function(self) -> Function:
        return Function(Unary.SHRINK, self.bias, self.lambd)


class Sigmoid(_Pointwise):
    """The logistic function σ."""

    unary = Unary.SIGMOID

    def compute(self, x: Array) -> Array:
        return sigmoid(x)


class Swish(_Pointwise):
    """x·σ(x)."""

    unary = Unary.SWISH

    def compute(self, x: Array) -> Array:
        return np.asarray(x * sigmoid(x))


class TanH(_Pointwise):
    """The hyperbolic tangent."""

    unary = Unary.TANH

    def compute(self, x: Array) -> Array:
        return np.asarray(np.tanh(x))


class Threshold(_Pointwise):
    """1 above the threshold, else 0."""

    threshold: float = param(0)

    def compute(self, x: Array) -> Array:
        return x > self.threshold

    def function(self) -> Function:
        return Function(Unary.THRESHOLD, self.threshold)
