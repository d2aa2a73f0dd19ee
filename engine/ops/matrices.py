"""The weight matrices of Gemm and MultiHeadAttention, which may be float, int8 or block-quantized."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..ir.primitives import Function, Operation, Reducer, Unary
from ..ir.tensor import Array, Constant, DType, Shape, Tensor
from .base import Block, Op, Role, param
from .builder import Builder
from .numeric import FLT_MAX, INT8_LIMIT, int8_matmul, inverse, quantize_dynamically, to_int8

_EXACT = DType.FLOAT32
_FIRST_BLOCK_TERM = 400
_LEAST_RANGE = 1e-30  # stands in for that of all-zero values, to keep their scale finite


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

    quantize_term: int = param(18, minimum=0)

    def configure(self) -> None:
        self.block_format = None
        bits, inputs, size = self.quantize_term // 100, self.quantize_term // 10 % 10, self.quantize_term % 10
        if bits in (4, 6, 8) and inputs <= 1 and size <= 2:
            self.block_format = BlockFormat(bits, 32 << size, bool(inputs))
        elif self.quantize_term >= _FIRST_BLOCK_TERM or self.quantize_term in (4, 5, 6):
            raise self.fault("quantize_term", "0, an int8 term such as 2, or a block format such as 400 or 812")
        self.is_int8 = 0 < self.quantize_term < _FIRST_BLOCK_TERM
        self.quantizes = self.is_int8 or bool(self.block_format and self.block_format.bits == 8)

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

    def lower_product(
        self,
        builder: Builder,
        x: Tensor,
        name: str,
        bias: Constant | None,
        factor: float = 1.0,
        scale_each_row: bool = True,
        transposed: bool = False,
    ) -> Tensor:
        """factor · (x @ matrixᵀ + bias), for a matrix that is stored as `[N,K]`, or `transposed` as `[K,N]`."""
        columns, bias = x.shape[1], bias and scaled(bias, factor)
        matrix = self.real_matrix(name, columns)
        matrix = _transposed(matrix) if transposed else matrix
        if self.is_int8:
            outputs, scales = matrix.shape[0], self.weights[f"{name}_scale"]
            weights = matrix.map(lambda values: stored_int8(values, scales.read())[0], dtype=DType.INT8)
            # The sums are scaled as for an input within ±1, which keeps them in fp16's range whatever its real one.
            steps = scales.map(lambda s: np.resize(inverse(s) * factor / INT8_LIMIT, outputs), (outputs,), _EXACT)
            x, largest = _lower_to_int8(builder, x, [1] if scale_each_row else [0, 1])
            shift = bias.reshape((1, outputs)) if bias else 0.0
            return builder.affine(builder.dense(x, weights, dequantize=steps), largest, shift)
        if (format := self.block_format) and self.quantizes:
            if format.has_input_scales:
                x = builder.affine(x, self.weights[f"{name}_input_scale"].reshape((1, columns)), dtype=_EXACT)
            padded = builder.pad(x, [(0, -columns % format.length)])
            blocks = builder.reshape(padded, (x.shape[0], padded.shape[1] // format.length, format.length))
            x = builder.slice(builder.reshape(through_int8(builder, blocks, [2]), padded.shape), 1, 0, columns)
            matrix = Constant(matrix.shape, DType.FLOAT, lambda: self._unpacked(name, columns, format))
        return builder.dense(x, scaled(matrix, factor), bias)

    def _unpacked(self, name: str, columns: int, format: BlockFormat) -> Array:
        steps = np.repeat(inverse(self.read(f"{name}_scale")), format.length, 1)[:, :columns]
        return np.asarray(format.unpack(self.read(name), columns) * steps)

    def _input_scales(self, name: str) -> Array | float:
        return self.read(block) if (block := f"{name}_input_scale") in self.weights else 1.0


def scaled(values: Constant, factor: float) -> Constant:
    return values if factor == 1 else values.map(lambda array: array * factor)


def _transposed(matrix: Constant) -> Constant:
    return matrix.map(np.transpose, matrix.shape[::-1])


def plain_product(builder: Builder, a: Tensor, b: Tensor, transpose_b: bool, factor: float = 1.0) -> Tensor:
    """Of two matrices. A constant `b` becomes weights."""
    if isinstance(b, Constant):
        return builder.dense(a, scaled(b if transpose_b else _transposed(b), factor))
    y = builder.matmul(a, b, transpose_b, factor)
    return builder.reshape(y, y.shape[1:])


def _lower_to_int8(builder: Builder, x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor]:
    """int8 values that fill their range along `axes`, and the magnitudes that 127 stands for."""
    at_least = Function(Unary.CLIP, _LEAST_RANGE, FLT_MAX)
    largest = builder.reduce(x, Reducer.MAX, axes, Function(Unary.ABS), at_least, dtype=_EXACT)
    scale = builder.elementwise(Operation.DIVIDE, float(INT8_LIMIT), largest, dtype=_EXACT)
    return builder.affine(x, scale, dtype=DType.INT8), largest


def through_int8(builder: Builder, x: Tensor, axes: Sequence[int]) -> Tensor:
    """`x` rounded to int8 and back. The engines multiply two blobs only as floats, which gives the same sums."""
    values, largest = _lower_to_int8(builder, x, axes)
    return builder.affine(values, builder.affine(largest, 1 / INT8_LIMIT, dtype=_EXACT))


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
