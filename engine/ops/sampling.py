"""Layers that read a blob at positions which another blob gives."""

from collections.abc import Callable, Sequence
from enum import IntEnum
from functools import partial
from itertools import product
from math import prod

import numpy as np

from ..ir import primitives
from ..ir.primitives import Border, Function, Operation, Sample, Unary
from ..ir.tensor import Array, Constant, DType, Shape, Tensor
from .base import Op, param
from .builder import Builder, per_outer
from .expect import expect_extent, expect_rank, expect_shape
from .filters import WithKernel
from .interp import Method, interpolation_taps
from .numeric import largest_sum
from .window import Axis, Window2D, counts, expect_fit

_EXACT = DType.FLOAT32


def _sample(
    x: Array, positions: Sequence[Array], method: Method, fold: Callable[[Array, int], Array] | None = None
) -> Array:
    """`x` at the `positions` along each axis after the channel. Taps outside it, once folded, are 0."""
    taps = []
    for size, along in zip(x.shape[1:], positions, strict=True):
        cells, weights = interpolation_taps(method, along)
        cells = fold(cells, size) if fold else cells
        inside = (cells >= 0) & (cells < size)
        cells, weights = np.where(inside, cells, 0).astype(np.intp), np.where(inside, weights, 0)
        taps.append(list(zip(np.moveaxis(cells, -1, 0), np.moveaxis(weights, -1, 0), strict=True)))
    y = np.zeros((len(x), *positions[0].shape), np.float32)
    for corner in product(*taps):
        y += x[:, *(cells for cells, _ in corner)] * prod(weights for _, weights in corner)
    return y


class Sampling(IntEnum):
    BILINEAR = 1
    NEAREST = 2
    BICUBIC = 3


class Outside(IntEnum):
    CONSTANT = 1
    EDGE = 2
    REFLECT = 3


_FILTERS = {
    Sampling.BILINEAR: primitives.Filter.LINEAR,
    Sampling.NEAREST: primitives.Filter.NEAREST,
    Sampling.BICUBIC: primitives.Filter.CUBIC,
}


class GridSample(Op):
    """Reads an image or a volume at a grid of (x, y, z) positions from −1 to 1."""

    input_counts = range(2, 3)

    sampling: Sampling = param(0, Sampling.BILINEAR)
    padding: Outside = param(1, Outside.CONSTANT)
    align_corners: bool = param(2)
    components_first: bool = param(3)

    def output_shapes(self, x: Shape, grid: Shape) -> list[Shape]:
        expect_rank(x, *((3,) if self.sampling is Sampling.BICUBIC else (3, 4)))
        expect_rank(grid, len(x), input=1)
        expect_extent(grid, 0 if self.components_first else -1, len(x) - 1, "coordinates for each position", 1)
        return [(x[0], *(grid[1:] if self.components_first else grid[:-1]))]

    def flops(self, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> int:
        return 2 * prod(outputs[0]) * int(Method[self.sampling.name].taps ** (len(inputs[0]) - 1))

    def _fold(self, cells: Array, size: int) -> Array:
        if self.padding is Outside.REFLECT:
            margin = 0.0 if self.align_corners else 0.5
            end = size - 1 + 2 * margin
            cells = end - np.abs(np.abs(cells + margin) - end) - margin
        return cells if self.padding is Outside.CONSTANT else np.clip(cells, 0, size - 1)

    def reference(self, x: Array, grid: Array) -> list[Array]:
        components = (grid if self.components_first else np.moveaxis(grid, -1, 0))[::-1]
        positions = [
            (along + 1) / 2 * (size - 1) if self.align_corners else ((along + 1) * size - 1) / 2
            for along, size in zip(components, x.shape[1:], strict=True)
        ]
        if self.sampling is Sampling.BICUBIC:
            return [_sample(x, positions, Method.BICUBIC, self._fold)]
        return [_sample(x, list(map(self._fold, positions, x.shape[1:])), Method[self.sampling.name])]

    def lower(self, builder: Builder, x: Tensor, grid: Tensor) -> list[Tensor]:
        [shape], axes = self.output_shapes(x.shape, grid.shape), x.rank - 1
        planar = (axes, prod(shape[1:-1]), shape[-1])
        if self.components_first:
            grid = builder.reshape(grid, planar)
        else:
            grid = builder.transpose(grid, (1, 0), (grid.size // axes, axes), planar)
        sizes = np.array(x.shape[:0:-1], np.float32).reshape(per_outer(axes, 3))
        scale, shift = _exact((sizes - self.align_corners) / 2), _exact((sizes - 1) / 2)
        positions = builder.affine(grid, scale, shift, dtype=_EXACT)
        if axes == 3:
            return [builder.reshape(self._lower_volume(builder, x, self._lower_fold(builder, positions, sizes)), shape)]
        sample = Sample(
            x=x,
            y=Tensor(shape, DType.FLOAT),
            positions=positions,
            filter=_FILTERS[self.sampling],
            border=Border[self.padding.name],
            align_corners=self.align_corners,
        )
        return [builder.add(sample)]

    def _lower_fold(self, builder: Builder, positions: Tensor, sizes: Array) -> Tensor:
        exact, absolute = partial(builder.affine, dtype=_EXACT), Function(Unary.ABS)
        if self.padding is Outside.REFLECT:
            margin = 0.0 if self.align_corners else 0.5
            end = sizes - 1 + 2 * margin
            distance = exact(exact(positions, 1, margin, absolute), 1, _exact(-end), absolute)
            positions = exact(distance, -1, _exact(end - margin))
        if self.padding is Outside.CONSTANT:
            return positions
        return builder.elementwise(
            Operation.MIN, positions, _exact(sizes - 1), function=Function(Unary.RELU), dtype=_EXACT
        )

    def _lower_volume(self, builder: Builder, x: Tensor, positions: Tensor) -> Tensor:
        """Stacks the planes into one image, with a row of zeros after each, and blends the samples of two."""
        (channels, depth, height, width), exact = x.shape, partial(builder.affine, dtype=_EXACT)
        tall = builder.reshape(builder.pad(x, [(0, 1), (0, 0)]), (channels, depth * (height + 1), width))
        columns, rows, planes = (builder.slice(positions, 0, axis, axis + 1) for axis in range(3))
        rows = exact(rows, function=Function(Unary.CLIP, -1, height))
        front = exact(planes, 1, 0.5 if self.sampling is Sampling.NEAREST else 0, Function(Unary.FLOOR))

        def sample(plane: Tensor) -> Tensor:
            where = builder.concat([columns, exact(plane, height + 1, rows)], 0)
            y = Tensor((channels, *where.shape[1:]), DType.FLOAT)
            return builder.add(Sample(x=tall, y=y, positions=where, filter=_FILTERS[self.sampling]))

        near = sample(front)
        if self.sampling is Sampling.NEAREST:
            return near
        rise = builder.elementwise(Operation.SUBTRACT, sample(exact(front, 1, 1)), near)
        return builder.affine(rise, builder.elementwise(Operation.SUBTRACT, planes, front), near)


def _exact(values: Array) -> Constant:
    return Constant.of(values, _EXACT)


class DeformableConv2D(WithKernel, Window2D):
    """A convolution whose taps are moved by input 1, and perhaps weighted by input 2."""

    def expect_input_count(self) -> None:
        self.expect_inputs(2, 3)
        self.expect_explicit_pads()

    def _axes(self, x: Shape) -> list[Axis]:
        return self.explicit_axes(x[1:], self.kernel_size)

    def output_shapes(self, x: Shape, offsets: Shape, mask: Shape | None = None) -> list[Shape]:
        expect_rank(x, 3)
        self.checked_kernel(x, ())
        expect_fit(x[0], self._axes(x))
        taps, places = prod(self.kernel_size), counts(self._axes(x))
        expect_shape(offsets, (2 * taps, *places), input=1)
        if mask is not None:
            expect_shape(mask, (taps, *places), input=2)
        return [(self.num_output, *places)]

    def flops(self, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> int:
        return 2 * self.fan_in() * prod(outputs[0][1:]) * (self.num_output + 4)

    def _resting_positions(self, x: Shape) -> Array:
        """`[2, tap, oh, ow]`: the row, then the column."""
        axes = self._axes(x)
        grid = np.indices((*self.kernel_size, *counts(axes)), np.float32)
        along = [
            tap * axis.dilation + place * axis.stride - axis.before
            for axis, tap, place in zip(axes, grid[:2], grid[2:], strict=True)
        ]
        return np.reshape(along, (2, -1, *counts(axes)))

    def _factors(self, x: Array, offsets: Array, mask: Array | None) -> tuple[Array, Array]:
        moves = offsets.reshape(-1, 2, *offsets.shape[1:]).swapaxes(0, 1)
        columns = _sample(x, list(self._resting_positions(x.shape) + moves), Method.BILINEAR)
        columns = columns if mask is None else columns * mask
        return self.read("weight").reshape(self.num_output, -1), columns.reshape(self.fan_in(), -1)

    def reference(self, x: Array, offsets: Array, mask: Array | None = None) -> list[Array]:
        return [self.finish(np.matmul(*self._factors(x, offsets, mask))).reshape(-1, *offsets.shape[1:])]

    def largest_partial_sum(self, x: Array, offsets: Array, mask: Array | None = None) -> float:
        return largest_sum(np.matmul, *self._factors(x, offsets, mask))

    def lower(self, builder: Builder, x: Tensor, offsets: Tensor, mask: Tensor | None = None) -> list[Tensor]:
        taps, (height, width) = prod(self.kernel_size), offsets.shape[1:]
        area, stacked = height * width, (taps * height, width)
        moves = builder.copy(offsets, (2, *stacked), (2, taps, area), (-area, 2 * area, 1), area)
        resting = Constant(moves.shape, _EXACT, lambda: self._resting_positions(x.shape)[::-1])
        positions = builder.affine(moves, shift=resting, dtype=_EXACT)
        columns = Tensor((x.shape[0], *stacked), DType.FLOAT)
        builder.add(Sample(x=x, y=columns, positions=positions, filter=primitives.Filter.LINEAR))
        if mask is not None:
            columns = builder.affine(columns, builder.reshape(mask, (1, *stacked)))
        convolution = primitives.Convolution(
            x=builder.reshape(columns, (self.fan_in(), height, width)),
            y=Tensor((self.num_output, height, width), DType.FLOAT),
            weights=self.kernel().reshape((self.num_output, self.fan_in(), 1, 1)),
            epilogue=self.epilogue(),
        )
        return [builder.add(convolution)]
