"""Collects the primitives that a layer is lowered to."""

from collections.abc import Sequence
from math import prod

import numpy as np

from ..ir.primitives import (
    IDENTITY,
    Border,
    Concat,
    Copy,
    Dense,
    Elementwise,
    Epilogue,
    Function,
    MatMul,
    Operation,
    Pad,
    Primitive,
    Reduce,
    Reducer,
    Softmax,
)
from ..ir.tensor import Constant, DType, Shape, Tensor, flat_index, strides_of


class NotLowered(Exception):
    """Raised by `Op.lower`, with the reason, when the layer has to run on the reference."""


def with_extent(shape: Shape, axis: int, extent: int) -> Shape:
    return (*shape[:axis], extent, *shape[axis + 1 :])


def per_outer(count: int, rank: int) -> Shape:
    """The shape in which `count` values line up with axis 0."""
    return (count, *[1] * (rank - 1))


def lift(shape: Shape, rank: int) -> Shape:
    """With extents of 1 in front."""
    return (*[1] * (rank - len(shape)), *shape)


class Builder:
    """Its methods add nothing where there is nothing to do, and return the result."""

    def __init__(self, has_attention: bool = False) -> None:
        self.has_attention = has_attention  # whether the engine takes that primitive
        self.primitives: list[Primitive] = []

    def add(self, primitive: Primitive) -> Tensor:
        self.primitives.append(primitive)
        return primitive.y

    def copy(self, x: Tensor, shape: Shape, extents: Shape, strides: tuple[int, ...], offset: int = 0) -> Tensor:
        if len(extents) > Copy.MAX_AXES:
            raise NotLowered(f"it rearranges more than {Copy.MAX_AXES} axes at once")
        copy = Copy(x=x, y=Tensor(shape, x.dtype), extents=extents, strides=strides, offset=offset)
        return x if shape == x.shape and copy.is_reshape else self.add(copy)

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

    def transpose(self, x: Tensor, order: Sequence[int], view: Shape = (), shape: Shape = ()) -> Tensor:
        """`x.reshape(view).transpose(order).reshape(shape)`."""
        view = view or x.shape
        extents = tuple(view[axis] for axis in order)
        if isinstance(x, Constant):
            return x.map(lambda values: values.reshape(view).transpose(order), shape or extents)
        return self.copy(x, shape or extents, extents, tuple(strides_of(view)[axis] for axis in order))

    def crop(self, x: Tensor, starts: Shape, shape: Shape) -> Tensor:
        return self.copy(x, shape, shape, strides_of(x.shape), flat_index(starts, x.shape))

    def slice(self, x: Tensor, axis: int, start: int, stop: int) -> Tensor:
        return self.crop(x, with_extent((0,) * x.rank, axis, start), with_extent(x.shape, axis, stop - start))

    def broadcast(self, x: Tensor, view: Shape, shape: Shape) -> Tensor:
        """Stretches the extents of 1 of `x.reshape(view)`."""
        strides = tuple(stride if extent > 1 else 0 for extent, stride in zip(view, strides_of(view), strict=True))
        return self.copy(x, shape, shape, strides)

    def concat(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        first, *others = parts = [part for part in parts if part.size]
        if not others:
            return first
        shape = with_extent(first.shape, axis, sum(part.shape[axis] for part in parts))
        return self.add(Concat(y=Tensor(shape, first.dtype), parts=tuple(parts), axis=axis))

    def pad(
        self,
        x: Tensor,
        pads: Sequence[tuple[int, int]],
        value: float | Constant = 0.0,
        border: Border = Border.CONSTANT,
    ) -> Tensor:
        """`pads` are the cells before and after, for the innermost axes."""
        pads = [*[(0, 0)] * (x.rank - len(pads)), *pads]
        shape = tuple(extent + sum(pad) for extent, pad in zip(x.shape, pads, strict=True))
        if shape == x.shape:
            return x
        before = tuple(pad[0] for pad in pads)
        return self.add(Pad(x=x, y=Tensor(shape, x.dtype), before=before, border=border, value=value))

    def spread(self, x: Tensor, axis: int, stride: int) -> Tensor:
        """Puts `stride` − 1 zeros after each entry of an axis."""
        if stride == 1:
            return x
        entries = self.reshape(x, (prod(x.shape[: axis + 1]), 1, prod(x.shape[axis + 1 :])))
        spaced = self.pad(entries, [(0, stride - 1), (0, 0)])
        return self.reshape(spaced, with_extent(x.shape, axis, x.shape[axis] * stride))

    def apply(self, x: Tensor, function: Function = IDENTITY, dtype: DType = DType.FLOAT) -> Tensor:
        if function == IDENTITY and dtype is x.dtype:
            return x
        return self.elementwise(Operation.COPY, x, function=function, dtype=dtype)

    def affine(
        self,
        x: Tensor,
        scale: Tensor | float = 1.0,
        shift: Tensor | float = 0.0,
        function: Function = IDENTITY,
        dtype: DType = DType.FLOAT,
    ) -> Tensor:
        """`function(x·scale + shift)`."""
        if scale == 1 and shift == 0:
            return self.apply(x, function, dtype)
        if shift == 0:
            return self.elementwise(Operation.MULTIPLY, x, scale, function=function, dtype=dtype)
        if scale == 1:
            return self.elementwise(Operation.ADD, x, shift, function=function, dtype=dtype)
        return self.elementwise(Operation.MULTIPLY_ADD, x, scale, shift, function=function, dtype=dtype)

    def reduce(
        self,
        x: Tensor,
        reducer: Reducer,
        axes: Sequence[int],
        before: Function = IDENTITY,
        after: Function = IDENTITY,
        scale: float = 1.0,
        dtype: DType = DType.FLOAT,
    ) -> Tensor:
        """Over any rising `axes`, which keep an extent of 1. Each run of neighbours is one primitive."""
        runs = [range(axes[0], axes[0] + 1)]
        for axis in axes[1:]:
            start = runs.pop().start if runs[-1].stop == axis else axis
            runs.append(range(start, axis + 1))
        for run in reversed(runs):
            shape = tuple(1 if axis in run else extent for axis, extent in enumerate(x.shape))
            if run == runs[0]:
                y = Tensor(shape, dtype)
                self.add(Reduce(x=x, y=y, reducer=reducer, axes=run, before=before, after=after, scale=scale))
            else:
                y = self.add(Reduce(x=x, y=Tensor(shape, DType.FLOAT32), reducer=reducer, axes=run, before=before))
            x, before = y, IDENTITY
        return x

    def dense(
        self, x: Tensor, weights: Constant, bias: Constant | None = None, dequantize: Constant | None = None
    ) -> Tensor:
        y = Tensor((*x.shape[:-1], weights.shape[0]), DType.FLOAT)
        return self.add(Dense(x=x, y=y, weights=weights, epilogue=Epilogue(bias, dequantize=dequantize)))

    def matmul(self, a: Tensor, b: Tensor, transpose_b: bool = False, scale: float = 1.0) -> Tensor:
        a, b = self.reshape(a, lift(a.shape, 3)), self.reshape(b, lift(b.shape, 3))
        y = Tensor((max(a.shape[0], b.shape[0]), a.shape[1], b.shape[1 if transpose_b else 2]), DType.FLOAT)
        return self.add(MatMul(y=y, a=a, b=b, transpose_b=transpose_b, scale=scale))

    def softmax(self, x: Tensor, axis: int) -> Tensor:
        return self.add(Softmax(x=x, y=Tensor(x.shape, DType.FLOAT), axis=axis))
