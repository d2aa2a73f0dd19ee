"""The weight matrices of Gemm and MultiHeadAttention, which may be float, int8 or block-quantized."""

from dataclasses import dataclass

import numpy as np

from ..tensor import Array, Constant, DType, Shape
from .base import Block, Op, Role, param
from .builder import NotLowered
from .numeric import int8_matmul, inverse, quantize_dynamically, to_int8

DYNAMIC_SCALES = "its int8 scales are only known in a run"
_FIRST_BLOCK_TERM = 400


@dataclass(frozen=True)
class BlockFormat:
    """Rows of `bits`-bit two's-complement fields, packed from the low bit up, with a scale for every `length`."""

    bits: int
    length: int
    has_input_scales: bool

    def unpack(self, packed: Array, columns: int) -> Array:
        data = np.pad(packed.view(np.uint8), [(0, 0), (0, 1)]).astype(np.uint16)
        byte, bit = np.divmod(np.arange(columns) * self.bits, 8)
        words = data[:, byte] | data[:, byte + 1] << 8
        return np.asarray((words << (16 - self.bits - bit).astype(np.uint16)).view(np.int16) >> (16 - self.bits))


class WithMatrices(Op):
    """A layer whose `quantize_term` says how its matrices `[rows, columns]` are stored."""

    reference_only_forms = "int8, and 8-bit blocks"

    quantize_term: int = param(18, minimum=0)

    def configure(self) -> None:
        self.block_format = None
        bits, inputs, size = self.quantize_term // 100, self.quantize_term // 10 % 10, self.quantize_term % 10
        if bits in (4, 6, 8) and inputs <= 1 and size <= 2:
            self.block_format = BlockFormat(bits, 32 << size, bool(inputs))
        elif self.quantize_term >= _FIRST_BLOCK_TERM or self.quantize_term in (4, 5, 6):
            raise self.fault("quantize_term", "0, an int8 term such as 2, or a block format such as 400 or 812")
        self.is_int8 = 0 < self.quantize_term < _FIRST_BLOCK_TERM

    def matrix_block(self, name: str, shape: Shape, fan_in: int) -> Block:
        if self.block_format:
            return Block(name, (shape[0], -(-fan_in * self.block_format.bits // 8)), Role.PACKED, fan_in=fan_in)
        return Block(name, shape, Role.KERNEL, True, fan_in, self.is_int8)

    def block_scales(self, matrices: dict[str, Shape]) -> list[Block]:
        """The blocks that follow block-quantized matrices."""
        if not self.block_format:
            return []
        length = self.block_format.length
        blocks = [
            Block(f"{name}_scale", (rows, -(-columns // length)), Role.WEIGHT_SCALE)
            for name, (rows, columns) in matrices.items()
        ]
        if self.block_format.has_input_scales:
            blocks += [Block(f"{name}_input_scale", shape[1:], Role.GAIN) for name, shape in matrices.items()]
        return blocks

    def real_matrix(self, name: str, columns: int) -> Constant:
        """A float or block-quantized matrix, as floats with any input scales folded in."""
        stored, format = self.weights[name], self.block_format
        if format is None:
            return stored
        shape = (stored.shape[0], columns)
        return Constant(shape, DType.FLOAT, lambda: self._unpacked(name, columns, format) * self._input_scales(name))

    def multiply(self, x: Array, name: str) -> Array:
        """x @ matrixᵀ for a block-quantized matrix. Against 8 bits, each block of x goes through int8 too."""
        format, columns = self.block_format, x.shape[1]
        assert format is not None
        x = x * self._input_scales(name)
        if format.bits == 8:
            blocks = np.pad(x, [(0, 0), (0, -columns % format.length)]).reshape(len(x), -1, format.length)
            x = np.divide(*quantize_dynamically(blocks, 2)).reshape(len(x), -1)[:, :columns]
        return np.asarray(x @ self._unpacked(name, columns, format).T)

    def expect_static_scales(self) -> None:
        if self.is_int8 or (self.block_format and self.block_format.bits == 8):
            raise NotLowered(DYNAMIC_SCALES)

    def _unpacked(self, name: str, columns: int, format: BlockFormat) -> Array:
        steps = np.repeat(inverse(self.read(f"{name}_scale")), format.length, 1)[:, :columns]
        return np.asarray(format.unpack(self.read(name), columns) * steps)

    def _input_scales(self, name: str) -> Array | float:
        return self.read(block) if (block := f"{name}_input_scale") in self.weights else 1.0


def scaled(values: Constant, factor: float) -> Constant:
    return values if factor == 1 else values.map(lambda array: array * factor)


Quantized = tuple[Array, Array]
"""int8 values, and the scales that took them there, shaped to broadcast."""


def stored_int8(values: Array, scales: Array) -> Quantized:
    """Weights with their scales, each of which serves a row or all rows. Float weights are quantized first."""
    scales = scales.reshape(*scales.shape, 1)
    return values if values.dtype == np.int8 else to_int8(values * scales), scales


def quantized_product(a: Quantized, b: Quantized) -> Array:
    """a @ bᵀ in real values."""
    return np.asarray(int8_matmul(a[0], b[0].mT) * inverse(a[1] * b[1].mT))


def dynamic_product(a: Array, b: Array) -> Array:
    """a @ bᵀ through int8, with a scale for each row of a and for each matrix of b."""
    return quantized_product(quantize_dynamically(a, -1), quantize_dynamically(b, (-2, -1)))
