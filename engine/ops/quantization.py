"""Conversions between real values, int8 values and int32 sums."""

from collections.abc import Sequence
from enum import IntEnum
from functools import partial

import numpy as np

from ..ir.primitives import IDENTITY, Function, Unary
from ..ir.tensor import Array, Constant, DType, Shape, Tensor
from .base import Block, LayerFault, Op, Role, param
from .builder import Builder, per_outer
from .expect import expect_channels
from .fused import Activated, Activation
from .numeric import outer, to_int8
from .params import Floats


class _Scaling(Op):
    """Each block holds one value, or one for each entry of axis 0. Rank 1 uses only the first."""

    def output_shapes(self, x: Shape) -> list[Shape]:
        for block in self.blocks():
            if len(x) > 1 and block.shape != (1,):
                expect_channels(x, block.shape[0])
        return [x]

    def values(self, block: str, x: Array) -> Array:
        return outer(self.read(block)[: 1 if x.ndim == 1 else None], x)

    def operand(self, block: str, x: Tensor) -> Constant | float:
        stored = self.weights[block]
        if x.rank == 1 or stored.size == 1:
            return float(stored.read()[0])
        return Constant(per_outer(stored.size, x.rank), DType.FLOAT32, stored.source)


class Quantize(_Scaling):
    """Real values to int8."""

    scale_size: int = param(0, 1, minimum=1)

    def blocks(self) -> list[Block]:
        return [Block("scale", (self.scale_size,), Role.BLOB_SCALE)]

    def result_type(self, inputs: Sequence[DType]) -> DType:
        return DType.INT8

    def reference(self, x: Array) -> list[Array]:
        return [to_int8(x * self.values("scale", x))]

    def lower(self, builder: Builder, x: Tensor) -> list[Tensor]:
        return [builder.affine(x, self.operand("scale", x), dtype=DType.INT8)]


class Dequantize(_Scaling):
    """int32 sums to real values."""

    scale_size: int = param(0, 1, minimum=1)
    bias_size: int = param(1, minimum=0)

    def blocks(self) -> list[Block]:
        bias = [Block("bias", (self.bias_size,), Role.BIAS)] if self.bias_size else []
        return [Block("scale", (self.scale_size,), Role.INVERSE_SCALE), *bias]

    def accepted_types(self, input: int) -> tuple[DType, ...]:
        return (DType.INT32,)

    def reference(self, x: Array) -> list[Array]:
        y = x.astype(np.float32) * self.values("scale", x)
        return [y + self.values("bias", x) if self.bias_size else y]

    def lower_real(self, builder: Builder, x: Tensor, function: Function, dtype: DType) -> Tensor:
        shift = self.operand("bias", x) if self.bias_size else 0.0
        return builder.affine(x, self.operand("scale", x), shift, function, dtype)

    def lower(self, builder: Builder, x: Tensor) -> list[Tensor]:
        return [self.lower_real(builder, x, IDENTITY, DType.FLOAT)]


class Requantize(Activated, Dequantize):
    """int32 sums to int8, through real values and an activation."""

    output_scale_size: int = param(1, 1, minimum=1)
    bias_size: int = param(2, minimum=0)
    activation: Activation = param(3)
    activation_params: Floats = param(4)

    def blocks(self) -> list[Block]:
        scale, *bias = super().blocks()
        return [scale, Block("output_scale", (self.output_scale_size,), Role.BLOB_SCALE), *bias]

    def result_type(self, inputs: Sequence[DType]) -> DType:
        return DType.INT8

    def reference(self, x: Array) -> list[Array]:
        return [to_int8(self.activate(super().reference(x)[0]) * self.values("output_scale", x))]

    def lower(self, builder: Builder, x: Tensor) -> list[Tensor]:
        real = self.lower_real(builder, x, self.function, DType.FLOAT32)
        return [builder.affine(real, self.operand("output_scale", x), dtype=DType.INT8)]


class NumberFormat(IntEnum):
    AUTO = 0
    FP32 = 1
    FP16 = 2
    INT8 = 3
    BF16 = 4


_HALVES = (NumberFormat.FP16, NumberFormat.BF16)


class Cast(Op):
    """Changes the number format. Narrowing rounds the values; how they are stored is up to the configuration."""

    source: NumberFormat = param(0)
    target: NumberFormat = param(1)

    def configure(self) -> None:
        widens = self.target is NumberFormat.FP32 and self.source is not NumberFormat.AUTO
        narrows = self.source is NumberFormat.FP32 and self.target in _HALVES
        if not (widens or narrows or self.source is self.target):
            found = f"one from {self.source.name.lower()} to {self.target.name.lower()}"
            raise LayerFault("a cast to fp32, or from fp32 to fp16 or bf16", found)
        self._narrows = narrows

    def accepted_types(self, input: int) -> tuple[DType, ...]:
        return (DType.INT8,) if self.source is NumberFormat.INT8 else (DType.FLOAT,)

    def result_type(self, inputs: Sequence[DType]) -> DType:
        return DType.INT8 if self.target is NumberFormat.INT8 else DType.FLOAT

    def reference(self, x: Array) -> list[Array]:
        if not self._narrows:
            return [x.astype(self.result_type([]).numpy, copy=False)]
        if self.target is NumberFormat.FP16:
            return [x.astype(np.float16).astype(np.float32)]
        return [np.where(np.isnan(x), x, ((x.view(np.uint32) + 0x8000) & 0xFFFF0000).view(np.float32))]

    def lower(self, builder: Builder, x: Tensor) -> list[Tensor]:
        if not self._narrows:
            return [builder.apply(x, dtype=self.result_type([]))]
        exact = partial(builder.affine, dtype=DType.FLOAT32)
        dropped_bits = 13 if self.target is NumberFormat.FP16 else 16
        # Veltkamp's splitting. It works on a bounded copy, so that infinities stay as they are.
        bounded = exact(x, function=Function(Unary.CLIP, -(2.0**100), 2.0**100))
        large = exact(bounded, 2.0**dropped_bits + 1)
        rounded = exact(large, 1, exact(large, -1, bounded))
        correction = exact(bounded, -1, rounded)
        if self.target is NumberFormat.BF16:
            return [builder.affine(x, shift=correction)]
        return [builder.affine(exact(exact(x, 1, correction), 2.0**112), 2.0**-112)]  # overflows where fp16 does
