"""Layers with a factor or an offset for each entry of axis 0."""

from math import prod

import numpy as np

from ..ir.primitives import Function, Operation, Unary
from ..ir.tensor import Array, Constant, DType, Shape, Tensor
from .base import Block, LayerFault, Op, Role, param
from .builder import Builder, lift, per_outer
from .expect import expect_channels
from .numeric import leaky_relu, outer
from .params import AUTO


class BatchNorm(Op):
    """Normalises each channel by stored statistics."""

    flops_per_value = 2

    channels: int = param(0, minimum=1)
    eps: float = param(1)

    def blocks(self) -> list[Block]:
        roles = {"gamma": Role.GAIN, "mean": Role.BIAS, "variance": Role.GAIN, "beta": Role.BIAS}
        return [Block(name, (self.channels,), role) for name, role in roles.items()]

    def output_shapes(self, x: Shape) -> list[Shape]:
        expect_channels(x, self.channels)
        return [x]

    def factors(self) -> Array:
        deviation = np.sqrt(self.read("variance") + self.eps)
        return np.asarray(self.read("gamma") / np.where(deviation == 0, 1e-4, deviation))

    def reference(self, x: Array) -> list[Array]:
        return [(x - outer(self.read("mean"), x)) * outer(self.factors(), x) + outer(self.read("beta"), x)]

    def lower(self, builder: Builder, x: Tensor) -> list[Tensor]:
        scale = Constant(per_outer(self.channels, x.rank), DType.FLOAT, self.factors)
        shift = scale.map(lambda factors: self.read("beta") - self.read("mean") * factors.ravel())
        return [builder.affine(x, scale, shift)]


class Bias(Op):
    """Adds a number to each channel. Below rank 3, a blob is one channel."""

    size: int = param(0, minimum=1)

    def blocks(self) -> list[Block]:
        return [Block("bias", (self.size,), Role.BIAS)]

    def output_shapes(self, x: Shape) -> list[Shape]:
        expect_channels(lift(x, 3), self.size)
        return [x]

    def reference(self, x: Array) -> list[Array]:
        return [x + outer(self.read("bias"), x)]

    def lower(self, builder: Builder, x: Tensor) -> list[Tensor]:
        return [builder.affine(x, shift=self.weights["bias"].reshape(per_outer(self.size, x.rank)))]


class Scale(Op):
    """Multiplies each channel by a stored factor, or by one from a second input, and may add a bias."""

    input_counts = range(1, 3)

    size: int = param(0)
    bias_term: bool = param(1)

    def configure(self) -> None:
        if self.size < 1 and self.size != AUTO:
            raise self.fault("size", f"at least 1, or {AUTO} for factors from a second input")
        if self.size == AUTO and self.bias_term:
            raise self.fault("bias_term", "0 when the factors come from a second input")
        self.expect_inputs(2 if self.size == AUTO else 1)
        self.flops_per_value = 1 + self.bias_term

    def blocks(self) -> list[Block]:
        blocks = [Block("scale", (self.size,), Role.GAIN), Block("bias", (self.size,), Role.BIAS)]
        return [] if self.size == AUTO else blocks[: 1 + self.bias_term]

    def output_shapes(self, x: Shape, factors: Shape | None = None) -> list[Shape]:
        if factors is None:
            expect_channels(x, self.size)
        elif prod(factors) != x[0]:
            raise LayerFault(f"{x[0]} factors, one for each channel", prod(factors), 1)
        return [x]

    def reference(self, x: Array, factors: Array | None = None) -> list[Array]:
        y = x * outer(self.read("scale") if factors is None else factors, x)
        return [y + outer(self.read("bias"), x) if self.bias_term else y]

    def lower(self, builder: Builder, x: Tensor, factors: Tensor | None = None) -> list[Tensor]:
        shape = per_outer(x.shape[0], x.rank)
        shift = self.weights["bias"].reshape(shape) if self.bias_term else 0.0
        return [builder.affine(x, builder.reshape(factors or self.weights["scale"], shape), shift)]


class PReLU(Op):
    """slope·x below 0, with a stored slope for each channel or one for all."""

    num_slope: int = param(0, minimum=1)

    def blocks(self) -> list[Block]:
        return [Block("slope", (self.num_slope,), Role.SLOPE)]

    def output_shapes(self, x: Shape) -> list[Shape]:
        if self.num_slope > 1:
            expect_channels(x, self.num_slope)
        return [x]

    def reference(self, x: Array) -> list[Array]:
        return [leaky_relu(x, outer(self.read("slope"), x))]

    def lower(self, builder: Builder, x: Tensor) -> list[Tensor]:
        if self.num_slope == 1:
            return [builder.apply(x, Function(Unary.LEAKY_RELU, self.read("slope").item()))]
        return [builder.elementwise(Operation.PRELU, x, self.weights["slope"].reshape(per_outer(x.shape[0], x.rank)))]
