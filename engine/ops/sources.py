"""Layers that bring a blob into the graph, or hand one on unchanged."""

from collections.abc import Sequence

import numpy as np

from ..ir.tensor import Array, Constant, DType, Shape, Tensor
from .base import MANY, Block, LayerFault, Mover, Op, Role, param
from .builder import Builder


class _Source(Op):
    input_counts = range(1)
    flops_per_value = 0

    w: int = param(0)
    h: int = param(1)
    d: int = param(11)
    c: int = param(2)

    @property
    def declared_shape(self) -> Shape | None:
        """None unless every extent of some rank is given."""
        rank = 4 if self.d else 3 if self.c else 2 if self.h else 1
        shape = (self.c, self.d, self.h, self.w) if rank == 4 else (self.c, self.h, self.w)[-rank:]
        return shape if min(shape) > 0 else None


class Input(_Source):
    """Blobs that the caller supplies."""

    output_counts = range(1, MANY)


class MemoryData(_Source):
    """A constant from the weights file."""

    untagged: bool = param(21, True)

    def configure(self) -> None:
        extents = (self.w, self.h, self.d, self.c)
        if any(extents) and self.declared_shape is None:
            raise LayerFault("positive extents", f"w, h, d, c = {extents}")

    def blocks(self) -> list[Block]:
        return [Block("data", self.declared_shape, Role.DATA, not self.untagged)] if self.declared_shape else []

    def output_shapes(self) -> list[Shape]:
        return [self.declared_shape or (1,)]

    def _data(self) -> Constant:
        return self.weights["data"] if self.declared_shape else Constant.of(np.zeros(1, np.float32))

    def reference(self) -> list[Array]:
        return [self._data().read()]

    def lower(self, builder: Builder) -> list[Tensor]:
        return [self._data()]


class Split(Mover):
    """Gives its input to several layers."""

    output_counts = range(1, MANY)

    def output_shapes(self, x: Shape) -> list[Shape]:
        return [x] * self.output_count

    def reference(self, x: Array) -> list[Array]:
        return [x] * self.output_count

    def lower(self, builder: Builder, x: Tensor) -> list[Tensor]:
        return [x] * self.output_count


class DeepCopy(Split):
    """A copy, which costs nothing here because no layer changes its input."""

    output_counts = range(1, 2)


class Packing(DeepCopy):
    """Asks for a memory layout, which the engines choose for themselves."""

    out_elempack: int = param(0, 1, minimum=1)
    use_padding: bool = param(1)
    cast_from: int = param(2)
    cast_to: int = param(3)

    def output_shapes(self, x: Shape) -> list[Shape]:
        if self.use_padding and x[0] % self.out_elempack:
            advice = "The padding would add entries with undefined values."
            raise LayerFault(f"an outer extent that {self.out_elempack} divides", x[0], 0, advice)
        return [x]


class Noop(Mover):
    """Passes each input to the output at the same position. Further inputs only have to be computed."""

    input_counts = range(1, MANY)
    output_counts = range(MANY)

    def configure(self) -> None:
        self.expect_outputs(0, self.input_count)

    def output_shapes(self, *inputs: Shape) -> list[Shape]:
        return list(inputs[: self.output_count])

    def moved_inputs(self, output: int) -> Sequence[int]:
        return (output,)

    def output_types(self, inputs: Sequence[DType]) -> list[DType]:
        return list(inputs[: self.output_count])

    def reference(self, *inputs: Array) -> list[Array]:
        return list(inputs[: self.output_count])

    def lower(self, builder: Builder, *inputs: Tensor) -> list[Tensor]:
        return list(inputs[: self.output_count])
