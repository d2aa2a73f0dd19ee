"""Layers that put the values of a blob in another order, or repeat them."""

from enum import IntEnum
from itertools import permutations
from math import factorial, prod

import numpy as np

from ..ir.tensor import MAX_RANK, Array, Shape, Tensor, format_shape, strides_of
from .base import LayerFault, Mover, param
from .builder import Builder, lift, with_extent
from .expect import TOO_MANY_AXES, expect_axis, expect_rank, without_depth
from .params import Ints


class _Transposing(Mover):
    def transposition(self, x: Shape) -> tuple[Shape, tuple[int, ...], Shape]:
        """The shape to view the input in, the new order of those axes, and the shape of the output."""
        raise NotImplementedError

    def output_shapes(self, x: Shape) -> list[Shape]:
        return [self.transposition(x)[2]]

    def reference(self, x: Array) -> list[Array]:
        view, order, shape = self.transposition(x.shape)
        return [np.ascontiguousarray(x.reshape(view).transpose(order)).reshape(shape)]

    def lower(self, builder: Builder, x: Tensor) -> list[Tensor]:
        view, order, shape = self.transposition(x.shape)
        return [builder.transpose(x, order, view, shape)]


class Permute(_Transposing):
    """Reorders the axes. The orders are numbered lexicographically, outermost axis first."""

    order: int = param(0, minimum=0)

    def transposition(self, x: Shape) -> tuple[Shape, tuple[int, ...], Shape]:
        orders = list(permutations(range(len(x))))
        if len(x) > 1 and self.order >= len(orders):
            advice = TOO_MANY_AXES if self.order >= factorial(MAX_RANK) else ""
            raise LayerFault(f"a rank that has an order {self.order}", f"rank {len(x)}", 0, advice)
        order = orders[self.order if len(x) > 1 else 0]
        return x, order, tuple(x[axis] for axis in order)


class ShuffleChannel(_Transposing):
    """Deals the channels of each group out in turn."""

    group: int = param(0, 1, minimum=1)
    reverse: bool = param(1)

    def transposition(self, x: Shape) -> tuple[Shape, tuple[int, ...], Shape]:
        expect_rank(x, 3, 4)
        if x[0] % self.group:
            raise LayerFault(f"a multiple of {self.group} channels", x[0], 0)
        groups = x[0] // self.group if self.reverse else self.group
        return (groups, x[0] // groups, prod(x[1:])), (1, 0, 2), x


class BlockOrder(IntEnum):
    CHANNEL_FIRST = 0
    OFFSET_FIRST = 1


class PixelShuffle(_Transposing):
    """Spreads channels over blocks of factor × factor pixels."""

    factor: int = param(0, 1, minimum=1)
    mode: BlockOrder = param(1)

    def transposition(self, x: Shape) -> tuple[Shape, tuple[int, ...], Shape]:
        x = without_depth(x)
        expect_rank(x, 3)
        side, (channels, rest), (height, width) = self.factor, divmod(x[0], self.factor**2), x[1:]
        if rest:
            raise LayerFault(f"a multiple of {side**2} channels", x[0], 0)
        shape = (channels, height * side, width * side)
        if self.mode is BlockOrder.CHANNEL_FIRST:
            return (channels, side, side, height, width), (0, 3, 1, 4, 2), shape
        return (side, side, channels, height, width), (2, 3, 0, 4, 1), shape


class _SpaceToDepth(Mover):
    """Gathers blocks of pixels into channels. Rows and columns that fill no block are dropped."""

    stride: int

    def order(self) -> tuple[int, ...]:
        """Of the axes channel, row of blocks, row in the block, column of blocks and column in the block."""
        raise NotImplementedError

    def _blocks(self, x: Shape) -> Shape:
        return x[0], x[1] // self.stride, self.stride, x[2] // self.stride, self.stride

    def output_shapes(self, x: Shape) -> list[Shape]:
        x = without_depth(x)
        expect_rank(x, 3)
        if min(x[1:]) < self.stride:
            raise LayerFault(f"a size of at least {self.stride}x{self.stride}", format_shape(x[1:]), 0)
        return [(x[0] * self.stride**2, x[1] // self.stride, x[2] // self.stride)]

    def reference(self, x: Array) -> list[Array]:
        [shape] = self.output_shapes(x.shape)
        x = x.reshape(without_depth(x.shape))
        whole = x[:, : shape[1] * self.stride, : shape[2] * self.stride]
        return [whole.reshape(self._blocks(x.shape)).transpose(self.order()).reshape(shape)]

    def lower(self, builder: Builder, x: Tensor) -> list[Tensor]:
        x = builder.reshape(x, without_depth(x.shape))
        plane, row, _ = strides_of(x.shape)
        axes = list(zip(self._blocks(x.shape), (plane, row * self.stride, row, self.stride, 1), strict=True))
        extents, strides = zip(*(axes[axis] for axis in self.order()), strict=True)
        return [builder.copy(x, self.output_shapes(x.shape)[0], extents, strides)]


class Reorg(_SpaceToDepth):
    """Gathers blocks of stride × stride pixels into channels: the inverse of PixelShuffle."""

    stride: int = param(0, 1, minimum=1)
    mode: BlockOrder = param(1)

    def order(self) -> tuple[int, ...]:
        return (0, 2, 4, 1, 3) if self.mode is BlockOrder.CHANNEL_FIRST else (2, 4, 0, 1, 3)


class YoloV5Focus(_SpaceToDepth):
    """The custom layer of YOLOv5 and YOLOX: gathers 2 × 2 pixels into channels, column by column."""

    stride = 2

    def order(self) -> tuple[int, ...]:
        return 4, 2, 0, 1, 3


class Flip(Mover):
    """Reverses axes."""

    axes: Ints = param(0)

    def _axes(self, x: Shape) -> set[int]:
        return {expect_axis(x, axis) for axis in self.axes}

    def output_shapes(self, x: Shape) -> list[Shape]:
        self._axes(x)
        return [x]

    def reference(self, x: Array) -> list[Array]:
        return [np.flip(x, tuple(self._axes(x.shape))).copy()]

    def lower(self, builder: Builder, x: Tensor) -> list[Tensor]:
        axes, strides = self._axes(x.shape), strides_of(x.shape)
        last = sum((x.shape[axis] - 1) * strides[axis] for axis in axes)
        steps = tuple(-stride if axis in axes else stride for axis, stride in enumerate(strides))
        return [builder.copy(x, x.shape, x.shape, steps, last)]


class Tile(Mover):
    """Repeats the whole blob along one axis, or along several."""

    axis: int = param(0)
    tiles: int = param(1, 1)
    repeats: Ints = param(2, minimum=1)

    def configure(self) -> None:
        if len(self.repeats) > MAX_RANK:
            raise self.fault("repeats", f"at most {MAX_RANK} numbers", TOO_MANY_AXES)
        if not self.repeats and self.tiles < 1:
            raise self.fault("tiles", "at least 1")
        if not self.repeats and self.axis < 0:
            raise self.fault("axis", "at least 0")

    def _plan(self, x: Shape) -> tuple[Shape, Shape]:
        """The input's shape and the repeats, at the rank of the output."""
        if not self.repeats:
            return x, with_extent((1,) * len(x), expect_axis(x, self.axis), self.tiles)
        if len(x) == 3 and len(self.repeats) == 4:
            return (x[0], 1, *x[1:]), self.repeats
        return lift(x, len(self.repeats)), lift(self.repeats, len(x))

    def output_shapes(self, x: Shape) -> list[Shape]:
        return [tuple(extent * count for extent, count in zip(*self._plan(x), strict=True))]

    def reference(self, x: Array) -> list[Array]:
        view, repeats = self._plan(x.shape)
        return [np.tile(x.reshape(view), repeats)]

    def lower(self, builder: Builder, x: Tensor) -> list[Tensor]:
        view, repeats = self._plan(x.shape)
        axes = []
        for count, extent, stride in zip(repeats, view, strides_of(view), strict=True):
            axes += [(count, 0), (extent, stride)] if count > 1 else [(extent, stride)]
        extents, strides = zip(*axes, strict=True)
        return [builder.copy(x, self.output_shapes(x.shape)[0], extents, strides)]


class Diag(Mover):
    """A square matrix from its diagonal, or a diagonal from a matrix. Positive diagonals lie above the main one."""

    diagonal: int = param(0)

    def output_shapes(self, x: Shape) -> list[Shape]:
        expect_rank(x, 1, 2)
        if len(x) == 1:
            return [(x[0] + abs(self.diagonal),) * 2]
        length = min(x[0] + min(self.diagonal, 0), x[1] - max(self.diagonal, 0))
        if length < 1:
            raise LayerFault(f"a matrix with a diagonal {self.diagonal}", "a smaller one", 0)
        return [(length,)]

    def reference(self, x: Array) -> list[Array]:
        return [np.diag(x, self.diagonal).copy()]

    def lower(self, builder: Builder, x: Tensor) -> list[Tensor]:
        [shape] = self.output_shapes(x.shape)
        width = x.shape[1] if x.rank == 2 else shape[1]
        first = max(self.diagonal, -self.diagonal * width)
        if x.rank == 2:
            return [builder.copy(x, shape, shape, (width + 1,), first)]
        flat = builder.pad(builder.spread(x, 0, width + 1), [(first, max(width**2 - first - x.size * (width + 1), 0))])
        return [builder.copy(flat, shape, shape, strides_of(shape))]
