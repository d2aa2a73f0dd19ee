"""Fully connected layers and embedding tables."""

from math import prod

import numpy as np

from ..ir.primitives import Dense, Gather
from ..ir.tensor import Array, DType, Shape, Tensor
from .base import Block, LayerFault, Op, Role, param
from .builder import Builder
from .fused import Linear
from .numeric import inverse, largest_sum


class InnerProduct(Linear):
    """A fully connected layer, on a flattened blob or on each row of a matrix."""

    num_output: int = param(0, minimum=1)
    bias_term: bool = param(1)
    weight_data_size: int = param(2, minimum=1)
    int8_scale_term: int = param(8, minimum=0)

    def configure(self) -> None:
        super().configure()
        self.num_input, rest = divmod(self.weight_data_size, self.num_output)
        if rest:
            raise self.fault("weight_data_size", f"a multiple of its {self.num_output} outputs")
        self.flops_per_value = 2 * self.num_input

    def blocks(self) -> list[Block]:
        return self.linear_blocks((self.num_output, self.num_input), self.num_input, self.num_output)

    def _rows(self, x: Shape) -> Shape:
        if len(x) == 2 and x[1] == self.num_input:
            return x
        if prod(x) != self.num_input:
            raise LayerFault(f"{self.num_input} input values", prod(x), 0, needs=(self.num_input,))
        return (self.num_input,)

    def output_shapes(self, x: Shape) -> list[Shape]:
        return [(*self._rows(x)[:-1], self.num_output)]

    def reference(self, x: Array) -> list[Array]:
        columns = self.quantized(x).reshape(-1, self.num_input).T
        y = self.finish(self.multiply(self.kernel().read(), columns))
        return [np.ascontiguousarray(y.T).reshape(self.output_shapes(x.shape)[0])]

    def largest_partial_sum(self, x: Array) -> float | None:
        if self.int8_scale_term:
            return None
        return largest_sum(np.matmul, self.read("weight"), x.reshape(self._rows(x.shape)).T)

    def lower(self, builder: Builder, x: Tensor) -> list[Tensor]:
        rows = self.lower_quantized(builder, builder.reshape(x, self._rows(x.shape)))
        y = Tensor(self.output_shapes(x.shape)[0], DType.FLOAT)
        return [builder.add(Dense(x=rows, y=y, weights=self.kernel(), epilogue=self.epilogue()))]


class Embed(Op):
    """Looks up a row of a table for each integer id."""

    num_output: int = param(0, minimum=1)
    vocabulary: int = param(1, minimum=1)
    bias_term: bool = param(2)
    weight_data_size: int = param(3)
    int8_scale_term: int = param(18)

    def configure(self) -> None:
        if self.weight_data_size != self.vocabulary * self.num_output:
            raise self.fault("weight_data_size", f"{self.vocabulary * self.num_output} (vocabulary × outputs)")
        self.flops_per_value = int(self.bias_term)

    def blocks(self) -> list[Block]:
        shape = (self.vocabulary, self.num_output)
        blocks = [Block("table", shape, Role.DATA, True, quantized=bool(self.int8_scale_term))]
        if self.bias_term:
            blocks.append(Block("bias", (self.num_output,), Role.BIAS))
        if self.int8_scale_term:
            blocks.append(Block("table_scale", (1,), Role.WEIGHT_SCALE))
        return blocks

    def accepted_types(self, input: int) -> tuple[DType, ...]:
        return (DType.INT32,)

    def output_shapes(self, ids: Shape) -> list[Shape]:
        if prod(ids) != ids[-1]:
            raise LayerFault("one row of ids", f"{prod(ids[:-1])} rows", 0)
        return [(ids[-1], self.num_output)]

    def _real(self, rows: Array) -> Array:
        return rows * inverse(self.read("table_scale")) if rows.dtype == np.int8 else rows

    def reference(self, ids: Array) -> list[Array]:
        y = self._real(self.read("table").take(ids.ravel(), 0, mode="clip"))
        return [y + self.read("bias") if self.bias_term else y]

    def lower(self, builder: Builder, ids: Tensor) -> list[Tensor]:
        table = self.weights["table"].map(self._real, dtype=DType.FLOAT)
        y = Tensor((ids.size, self.num_output), DType.FLOAT)
        builder.add(Gather(x=builder.reshape(ids, (ids.size,)), y=y, table=table))
        return [builder.affine(y, shift=self.weights["bias"].reshape((1, self.num_output))) if self.bias_term else y]
