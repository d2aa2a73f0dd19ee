"""What layers with weights have in common: a fused activation, a bias and static int8 quantization."""

from collections.abc import Sequence
from enum import IntEnum

import numpy as np

from ..ir.primitives import Epilogue, Function, Unary
from ..ir.tensor import Array, Constant, DType, Shape, Tensor
from ..support.phrases import counted
from .base import Block, Op, Role, param
from .builder import Builder
from .numeric import hard_sigmoid, int8_matmul, inverse, leaky_relu, mish, outer, sigmoid, to_int8
from .params import Floats


class Activation(IntEnum):
    IDENTITY = 0
    RELU = 1
    LEAKY_RELU = 2
    CLIP = 3
    SIGMOID = 4
    MISH = 5
    HARD_SWISH = 6


_PARAM_COUNTS = {Activation.LEAKY_RELU: 1, Activation.CLIP: 2, Activation.HARD_SWISH: 2}


class Activated(Op):
    """A layer that ends in a fused activation."""

    activation: Activation = param(9)
    activation_params: Floats = param(10)

    def configure(self) -> None:
        super().configure()
        count = _PARAM_COUNTS.get(self.activation, 0)
        if len(self.activation_params) < count:
            raise self.fault("activation_params", f"{counted(count, 'number')} for {self.activation.name.lower()}")
        self._arguments = self.activation_params[:count]

    @property
    def function(self) -> Function:
        return Function(Unary[self.activation.name], *self._arguments)

    def activate(self, x: Array) -> Array:
        match self.activation:
            case Activation.IDENTITY:
                return x
            case Activation.RELU:
                return np.asarray(np.maximum(x, 0))
            case Activation.LEAKY_RELU:
                return leaky_relu(x, *self._arguments)
            case Activation.CLIP:
                return np.clip(x, self._arguments[0], self._arguments[1])
            case Activation.SIGMOID:
                return sigmoid(x)
            case Activation.MISH:
                return mish(x)
            case Activation.HARD_SWISH:
                return np.asarray(x * hard_sigmoid(x, *self._arguments))


class Linear(Activated):
    """A sum of products with a kernel whose first axis is the output channel, then a bias and the activation."""

    num_output: int
    bias_term: bool
    int8_scale_term: int = 0
    requantizes = False  # its output is int8 too

    def configure(self) -> None:
        super().configure()
        self.quantizes = bool(self.int8_scale_term)

    def linear_blocks(self, kernel: Shape, fan_in: int, weight_scales: int) -> list[Block]:
        blocks = [Block("weight", kernel, Role.KERNEL, True, fan_in, bool(self.int8_scale_term))]
        if self.bias_term:
            blocks.append(Block("bias", (self.num_output,), Role.BIAS))
        if self.int8_scale_term:
            blocks.append(Block("weight_scale", (weight_scales,), Role.WEIGHT_SCALE))
            blocks.append(Block("input_scale", (1,), Role.BLOB_SCALE))
        if self.requantizes:
            blocks.append(Block("output_scale", (1,), Role.BLOB_SCALE))
        return blocks

    def accepted_types(self, input: int) -> tuple[DType, ...]:
        return (DType.FLOAT, DType.INT8) if self.int8_scale_term else (DType.FLOAT,)

    def result_type(self, inputs: Sequence[DType]) -> DType:
        return DType.INT8 if self.requantizes else DType.FLOAT

    def kernel(self) -> Constant:
        """The weights as they are multiplied: int8 in a quantized layer, even if the file has floats."""
        stored = self.weights["weight"]
        if not self.int8_scale_term or stored.dtype is DType.INT8:
            return stored
        return stored.map(lambda values: to_int8(values * outer(self._weight_scales(), values)), dtype=DType.INT8)

    def bias_or_zeros(self) -> Array:
        return self.read("bias") if self.bias_term else np.zeros(self.num_output, np.float32)

    def quantized(self, x: Array) -> Array:
        return to_int8(x * self.read("input_scale")) if self.int8_scale_term and x.dtype != np.int8 else x

    def multiply(self, kernel: Array, columns: Array) -> Array:
        return int8_matmul(kernel, columns) if self.int8_scale_term else np.matmul(kernel, columns)

    def finish(self, sums: Array, bias: Array | None = None) -> Array:
        """The output from fp32 sums, which it overwrites, with the channels on axis 0."""
        if self.int8_scale_term:
            sums *= outer(self._dequantizers(), sums)
        if self.bias_term:
            sums += outer(self.read("bias") if bias is None else bias, sums)
        y = self.activate(sums)
        return to_int8(y * self.read("output_scale")) if self.requantizes else y

    def lower_quantized(self, builder: Builder, x: Tensor) -> Tensor:
        if self.int8_scale_term and x.dtype is not DType.INT8:
            return builder.affine(x, self.read("input_scale").item(), dtype=DType.INT8)
        return x

    def epilogue(self) -> Epilogue:
        dequantize = Constant((self.num_output,), DType.FLOAT32, self._dequantizers) if self.quantizes else None
        requantize = self.read("output_scale").item() if self.requantizes else None
        return Epilogue(self.weights.get("bias"), self.function, dequantize=dequantize, requantize=requantize)

    def _weight_scales(self) -> Array:
        scales = self.read("weight_scale")
        return np.repeat(scales, self.num_output // scales.size)

    def _dequantizers(self) -> Array:
        return inverse(self._weight_scales() * self.read("input_scale"))
