"""Collects the primitives that a layer is lowered to."""

from math import prod

import numpy as np

from ..primitives import IDENTITY, Copy, Elementwise, Function, Operation, Primitive
from ..tensor import Constant, DType, Shape, Tensor


class NotLowered(Exception):
    """Raised by `Op.lower`, with the reason, when the layer has to run on the reference."""


def strides_of(shape: Shape) -> tuple[int, ...]:
    return tuple(prod(shape[axis + 1 :]) for axis in range(len(shape)))


class Builder:
    def __init__(self) -> None:
        self.primitives: list[Primitive] = []

    def add(self, primitive: Primitive) -> Tensor:
        self.primitives.append(primitive)
        return primitive.y

    def copy(self, x: Tensor, shape: Shape, extents: Shape, strides: tuple[int, ...], offset: int = 0) -> Tensor:
        return self.add(Copy(x=x, y=Tensor(shape, x.dtype), extents=extents, strides=strides, offset=offset))

    def reshape(self, x: Tensor, shape: Shape) -> Tensor:
        """Costs nothing where the packing allows, as when the outer extent stays."""
        if shape == x.shape:
            return x
        return x.reshape(shape) if isinstance(x, Constant) else self.copy(x, shape, shape, strides_of(shape))

    def elementwise(
        self, operation: Operation, *operands: Tensor | float, function: Function = IDENTITY, dtype: DType = DType.FLOAT
    ) -> Tensor:
        shape = np.broadcast_shapes(*(operand.shape for operand in operands if isinstance(operand, Tensor)))
        return self.add(Elementwise(y=Tensor(shape, dtype), operation=operation, operands=operands, function=function))
