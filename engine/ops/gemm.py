"""Matrix products."""

from collections.abc import Sequence
from enum import IntEnum
from math import prod

import numpy as np

from ..ir.tensor import Array, Constant, DType, Shape, Tensor, format_shape
from .base import Block, LayerFault, Op, Role, param
from .builder import Builder, lift
from .expect import expect_extent, expect_shape
from .matrices import WithMatrices, plain_product, quantized_product, scaled, stored_int8, through_int8
from .numeric import largest_sum, quantize_dynamically


class BiasLayout(IntEnum):
    NONE = -1
    SCALAR = 0
    PER_ROW = 1
    COLUMN_VECTOR = 2
    FULL = 3
    PER_COLUMN = 4


def _matrix(shape: Shape, input: int) -> Shape:
    if len(shape) > 3 or (len(shape) == 3 and shape[1] != 1):
        raise LayerFault("a matrix, or rank 3 with a middle extent of 1", "another shape", input)
    return prod(shape[:-1]), shape[-1]


class Gemm(WithMatrices):
    """α·(A·B + β·C). The inputs are those of A, B and C that are not stored."""

    input_counts = range(4)

    alpha: float = param(0, 1.0)
    beta: float = param(1, 1.0)
    transpose_a: bool = param(2)
    transpose_b: bool = param(3)
    constant_a: bool = param(4)
    constant_b: bool = param(5)
    constant_c: bool = param(6)
    m: int = param(7)
    n: int = param(8)
    k: int = param(9)
    c_layout: BiasLayout = param(10)
    output_n1m: bool = param(11)
    output_elempack: int = param(12, minimum=0)
    output_elemtype: int = param(13)
    output_transpose: bool = param(14)
    tile_m: int = param(20)
    tile_n: int = param(21)
    tile_k: int = param(22)

    def configure(self) -> None:
        super().configure()
        self._operands = 2 - self.constant_a - self.constant_b
        self.expect_inputs(self._operands, self._operands + (not self.constant_c))
        self._stores_c = self.constant_c and self.c_layout is not BiasLayout.NONE
        for name in ("mk" if self.constant_a else "") + ("nk" if self.constant_b else ""):
            if getattr(self, name) < 1:
                raise self.fault(name, "at least 1 for a stored matrix")
        if self._stores_c and min(self._stored_c_shape()) < 1:
            raise LayerFault("positive m and n for a stored C", f"m = {self.m} and n = {self.n}")
        if self.block_format and (self.constant_a or self.transpose_a or not (self.constant_b and self.transpose_b)):
            raise self.fault("quantize_term", "below 400, unless A is an input and B is stored and transposed")

    def _stored_c_shape(self) -> Shape:
        by_row = self.c_layout in (BiasLayout.PER_ROW, BiasLayout.COLUMN_VECTOR, BiasLayout.FULL)
        return self.m if by_row else 1, self.n if self.c_layout >= BiasLayout.FULL else 1

    def blocks(self) -> list[Block]:
        blocks, scales = [], []
        if self.constant_a:
            blocks.append(self.matrix_block("a", (self.k, self.m) if self.transpose_a else (self.m, self.k), self.k))
            scales.append(Block("a_scale", (self.m,), Role.WEIGHT_SCALE))
        if self.constant_b:
            blocks.append(self.matrix_block("b", (self.n, self.k) if self.transpose_b else (self.k, self.n), self.k))
            scales.append(Block("b_scale", (1,), Role.WEIGHT_SCALE))
        if self._stores_c:
            blocks.append(Block("c", self._stored_c_shape(), Role.BIAS, True))
        return blocks + (scales if self.is_int8 else self.block_scales({"b": (self.n, self.k)}))

    def _extents(self, inputs: Sequence[Shape]) -> tuple[int, int, int]:
        """M, N and K."""
        last = self._operands - 1
        m, k = (self.m, self.k) if self.constant_a else _matrix(inputs[0], 0)[:: -1 if self.transpose_a else 1]
        n, k_of_b = (
            (self.n, self.k) if self.constant_b else _matrix(inputs[last], last)[:: 1 if self.transpose_b else -1]
        )
        if k != k_of_b:
            wanted, found = (k_of_b, k) if self.constant_b else (k, k_of_b)
            raise LayerFault(f"an inner extent of {wanted}", found, last, needs=(m, wanted) if self.constant_b else ())
        return m, n, k

    def _c_shape(self, c: Shape, m: int, n: int) -> Shape:
        """How an input C lines up with `[M,N]`."""
        if prod(c) == 1:
            return 1, 1
        expect_shape(c, (n,), (m,), (m, 1), (1, n), (m, n), input=self._operands)
        return (1, n) if c == (n,) else (m, 1) if c == (m,) else c

    def output_shapes(self, *inputs: Shape) -> list[Shape]:
        m, n, _ = self._extents(inputs)
        if len(inputs) > self._operands:
            self._c_shape(inputs[-1], m, n)
        elif self._stores_c and any(
            stored not in (1, extent) for stored, extent in zip(self._stored_c_shape(), (m, n), strict=True)
        ):
            raise LayerFault(f"a product that fits its C of {format_shape(self._stored_c_shape())}", f"one of {m}x{n}")
        rows, columns = (n, m) if self.output_transpose else (m, n)
        if self.output_elempack and rows % self.output_elempack:
            raise self.fault("output_elempack", f"0, or a divisor of the output's {rows} rows")
        return [(rows, 1, columns) if self.output_n1m else (rows, columns)]

    def flops(self, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> int:
        return 2 * prod(self._extents(inputs))

    def _factors(self, inputs: Sequence[Array]) -> tuple[Array, Array]:
        """A as `[M,K]` and B as `[N,K]`."""
        given = [x.reshape(-1, x.shape[-1]) for x in inputs[: self._operands]]
        a = self.read("a") if self.constant_a else given[0]
        b = self.real_matrix("b", self.k).read() if self.constant_b else given[-1]
        return a.T if self.transpose_a else a, b if self.transpose_b else b.T

    def _product(self, inputs: Sequence[Array]) -> Array:
        if self.block_format:
            return self.multiply(inputs[0].reshape(-1, self.k), "b")
        a, b = self._factors(inputs)
        if not self.is_int8:
            return np.asarray(np.inner(a, b))
        left = stored_int8(a, self.read("a_scale")) if self.constant_a else quantize_dynamically(a, 1)
        right = stored_int8(b, self.read("b_scale")) if self.constant_b else quantize_dynamically(b)
        return quantized_product(left, right)

    def reference(self, *inputs: Array) -> list[Array]:
        y = self._product(inputs)
        if self._stores_c:
            y += self.beta * self.read("c")
        elif len(inputs) > self._operands:
            y += self.beta * inputs[-1].reshape(self._c_shape(inputs[-1].shape, *y.shape))
        y *= self.alpha
        [shape] = self.output_shapes(*(x.shape for x in inputs))
        return [np.ascontiguousarray(y.T if self.output_transpose else y).reshape(shape)]

    def largest_partial_sum(self, *inputs: Array) -> float | None:
        return None if self.is_int8 else largest_sum(np.inner, *self._factors(inputs))

    def lower(self, builder: Builder, *inputs: Tensor) -> list[Tensor]:
        shapes = [x.shape for x in inputs]
        m, n, _ = self._extents(shapes)
        given = [builder.reshape(x, _matrix(x.shape, 0)) for x in inputs[: self._operands]]
        c: Tensor | None = self.weights.get("c")
        if len(inputs) > self._operands:
            c = builder.reshape(inputs[-1], self._c_shape(shapes[-1], m, n))
        # Bᵀ·Aᵀ is the transposed product. It also puts a stored A on the right, where Dense wants its weights.
        swapped = not self.constant_b and (self.constant_a or self.output_transpose)
        if c and swapped:
            c = builder.transpose(c, (1, 0))
        bias = None
        if len(given) == 1 and isinstance(c, Constant) and c.shape == (1, m if swapped else n):
            bias, c = scaled(c, self.beta).reshape((c.size,)), None
        if given:
            y = self._lower_factors(builder, given, swapped, bias)
        else:
            y = Constant((m, n), DType.FLOAT, lambda: self.alpha * self._product(()))
        if c:
            y = builder.affine(c, self.alpha * self.beta, y)
        if swapped != self.output_transpose:
            y = builder.transpose(y, (1, 0))
        return [builder.reshape(y, self.output_shapes(*shapes)[0])]

    def _lower_factors(self, builder: Builder, given: list[Tensor], swapped: bool, bias: Constant | None) -> Tensor:
        """In int8, A has a scale for each row and B one for all."""
        if self.is_int8 and len(given) == 2:
            given = [through_int8(builder, given[0], [1 - self.transpose_a]), through_int8(builder, given[1], [0, 1])]
        order = -1 if swapped else 1
        left, *others = given[::order]
        left_is_k_major, right_is_k_major = (self.transpose_a, not self.transpose_b)[::order]
        left = builder.transpose(left, (1, 0)) if left_is_k_major else left
        if others:
            return plain_product(builder, left, others[0], not right_is_k_major, self.alpha)
        name = "a" if swapped else "b"
        return self.lower_product(builder, left, name, bias, self.alpha, not swapped, right_is_k_major)


class MatMul(Op):
    """The matrix product of two blobs, by NumPy's rules."""

    input_counts = range(2, 3)

    transpose_b: bool = param(0)

    def _matrices(self, a: Shape, b: Shape) -> tuple[Shape, Shape, bool]:
        """Both operands at rank 4, and whether the second is `[…,N,K]`."""
        return lift(a, 4), lift(b, 4), self.transpose_b or len(b) == 1

    def _product_shape(self, a: Shape, b: Shape) -> Shape:
        """At rank 4."""
        left, right, transposed = self._matrices(a, b)
        expect_extent(right, -1 if transposed else -2, left[-1], "as its inner extent", 1)
        if any(x != y and 1 not in (x, y) for x, y in zip(left[:2], right[:2], strict=True)):
            raise LayerFault(f"outer extents that broadcast with {format_shape(a[:-2])}", "others", 1)
        return *map(max, left[:2], right[:2]), left[2], right[-2 if transposed else -1]

    def output_shapes(self, a: Shape, b: Shape) -> list[Shape]:
        *batch, m, n = self._product_shape(a, b)[-max(len(a), len(b), 2) :]
        return [(*batch, *[m] * (len(a) > 1), *[n] * (len(b) > 1)) or (1,)]

    def flops(self, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> int:
        return 2 * prod(outputs[0]) * inputs[0][-1]

    def reference(self, a: Array, b: Array) -> list[Array]:
        return [np.atleast_1d(a @ (b.mT if self.transpose_b and b.ndim > 1 else b))]

    def largest_partial_sum(self, a: Array, b: Array) -> float:
        return largest_sum(lambda *factors: self.reference(*factors)[0], a, b)

    def lower(self, builder: Builder, a: Tensor, b: Tensor) -> list[Tensor]:
        [shape], batch = self.output_shapes(a.shape, b.shape), self._product_shape(a.shape, b.shape)[:2]
        left, right, transposed = self._matrices(a.shape, b.shape)
        if isinstance(b, Constant) and right[:2] == (1, 1):
            rows = builder.reshape(a, (prod(left[:3]), left[3]))
            return [builder.reshape(plain_product(builder, rows, b.reshape(right[2:]), transposed), shape)]

        def batched(x: Tensor, view: Shape) -> Tensor:
            if view[0] < batch[0] and view[1] > 1:  # the primitive repeats neighbours, not the whole batch
                x, view = builder.broadcast(x, view, batch + view[2:]), batch + view[2:]
            return builder.reshape(x, (prod(view[:2]), *view[2:]))

        return [builder.reshape(builder.matmul(batched(a, left), batched(b, right), transposed), shape)]
