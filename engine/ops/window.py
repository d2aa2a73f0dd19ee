"""Sliding windows: their parameters, their geometry, and ways to read and write through them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import ClassVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..ir.tensor import Array, Shape, Tensor, format_shape, strides_of
from .base import LayerFault, Op, param
from .builder import Builder, lift
from .expect import expect_rank

SAME_UPPER, SAME_LOWER = -233, -234
MAX_STEP = 2**20
MAX_PADDED_SIZE = 2**31 - 1


@dataclass(frozen=True)
class Axis:
    """A window sliding along `size` cells with `before` and `after` more around them."""

    size: int
    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def span(self) -> int:
        return self.dilation * (self.kernel - 1) + 1

    @property
    def padded(self) -> int:
        return self.before + self.size + self.after

    @property
    def count(self) -> int:
        """How many places the window has."""
        return (self.padded - self.span) // self.stride + 1

    def with_padding(self, total: int, odd_cell_first: bool) -> "Axis":
        before = (total + odd_cell_first) // 2
        return replace(self, before=before, after=total - before)

    def same(self, odd_cell_first: bool) -> "Axis":
        """Padded so that the window has ⌈size / stride⌉ places."""
        return self.with_padding(max(self.span - 1 - (self.size - 1) % self.stride, 0), odd_cell_first)


def padded_to_same(axes: Sequence[Axis], lower: bool) -> list[Axis]:
    """In depth, ncnn puts the odd cell behind even when `lower` asks for it in front."""
    return [axis.same(lower and index >= len(axes) - 2) for index, axis in enumerate(axes)]


def counts(axes: Sequence[Axis]) -> Shape:
    return tuple(axis.count for axis in axes)


def expect_fit(channels: int, axes: Sequence[Axis]) -> None:
    if any(axis.padded < axis.span for axis in axes):
        least = format_shape(tuple(max(axis.span - axis.before - axis.after, 1) for axis in axes))
        found = format_shape(tuple(axis.size for axis in axes))
        raise LayerFault(f"a size of at least {least}", found, 0, "The model's input is probably too small.")
    if (step := max(max(axis.stride, axis.dilation) for axis in axes)) > MAX_STEP:
        raise LayerFault(f"a stride and a dilation within the limit of {MAX_STEP:,}", f"{step:,}")
    if (size := channels * prod(axis.padded for axis in axes)) > MAX_PADDED_SIZE:
        raise LayerFault(f"a padded size within the limit of {MAX_PADDED_SIZE:,} values", f"{size:,}")


class Spatial(Op):
    """A layer over the `dimensions` innermost axes of a blob whose axis 0 is the channel."""

    dimensions: ClassVar[int]

    def per_axis(self, *names: str) -> tuple[int, ...]:
        """From the names of a parameter for depth, height and width, the values of those that the layer has."""
        return tuple(getattr(self, name) for name in names[-self.dimensions :])

    def lifted(self, x: Shape) -> Shape:
        """The input as `[channel, *sizes]`, from the other ranks that ncnn reads in that way."""
        match x, self.dimensions:
            case (1, channels, width), 1:
                return channels, width
            case (channels, 1, height, width), 2:
                return channels, height, width
            case (channels, height, width), 3:
                return channels, 1, height, width
        if len(x) != self.dimensions:
            expect_rank(x, self.dimensions + 1)
        return lift(x, self.dimensions + 1)

    @property
    def kernel_size(self) -> Shape:
        return self.per_axis("kernel_d", "kernel_h", "kernel_w")

    @property
    def strides(self) -> Shape:
        return self.per_axis("stride_d", "stride_h", "stride_w")

    @property
    def pads(self) -> tuple[Shape, Shape]:
        """Before each axis, and after."""
        return self.per_axis("pad_front", "pad_top", "pad_left"), self.per_axis("pad_behind", "pad_bottom", "pad_right")

    def expect_explicit_pads(self) -> None:
        if min(pads := self.pads[0] + self.pads[1]) < 0:
            raise LayerFault("no negative padding", f"the pads {pads}")

    def expect_kernel(self) -> None:
        for name in ("kernel_w", "kernel_h", "kernel_d")[: self.dimensions]:
            if getattr(self, name) < 1:
                raise self.fault(name, "at least 1")


class Window1D(Spatial):
    dimensions = 1

    kernel_w: int = param(1, minimum=0)
    dilation_w: int = param(2, 1, minimum=1)
    stride_w: int = param(3, 1, minimum=1)
    pad_left: int = param(4)
    pad_right: int = param(15, default_from="pad_left")

    def configure(self) -> None:
        super().configure()
        pads = self.pads[0] + self.pads[1]
        if min(pads) < 0 < max(pads):
            raise LayerFault("no negative padding beside a positive one", f"the pads {pads}")

    @property
    def dilations(self) -> Shape:
        return self.per_axis("dilation_d", "dilation_h", "dilation_w")

    def explicit_axes(self, sizes: Shape, kernel: Shape) -> list[Axis]:
        before, after = ([max(pad, 0) for pad in side] for side in self.pads)
        return list(map(Axis, sizes, kernel, self.strides, self.dilations, before, after))

    def axes(self, x: Shape, kernel: Shape) -> list[Axis]:
        """The windows over the input `x`, which has its channel axis."""
        axes = self.explicit_axes(x[1:], kernel)
        pads = {*self.pads[0], *self.pads[1]}
        if pads in ({SAME_UPPER}, {SAME_LOWER}):
            axes = padded_to_same(axes, SAME_LOWER in pads)
        expect_fit(x[0], axes)
        return axes


class Window2D(Window1D):
    dimensions = 2

    kernel_h: int = param(11, default_from="kernel_w", minimum=0)
    dilation_h: int = param(12, default_from="dilation_w", minimum=1)
    stride_h: int = param(13, default_from="stride_w", minimum=1)
    pad_top: int = param(14, default_from="pad_left")
    pad_bottom: int = param(16, default_from="pad_top")


class Window3D(Window2D):
    dimensions = 3

    kernel_d: int = param(21, default_from="kernel_w", minimum=0)
    dilation_d: int = param(22, default_from="dilation_w", minimum=1)
    stride_d: int = param(23, default_from="stride_w", minimum=1)
    pad_front: int = param(24, default_from="pad_left")
    pad_behind: int = param(17, default_from="pad_front")


def padded(x: Array, axes: Sequence[Axis], value: float = 0) -> Array:
    if not any(axis.before or axis.after for axis in axes):
        return x
    return np.pad(x, [(0, 0), *((axis.before, axis.after) for axis in axes)], constant_values=value)


def windows(x: Array, axes: Sequence[Axis], value: float = 0) -> Array:
    """A view `[channel, *tap, *place]` of what the windows cover."""
    starts = tuple(axis.padded - axis.span + 1 for axis in axes)
    view = sliding_window_view(padded(x, axes, value), (1, *starts)).squeeze(1 + len(axes))
    taps = (slice(None, None, axis.dilation) for axis in axes)
    places = (slice(None, None, axis.stride) for axis in axes)
    return view[:, *taps, *places]


def overlap_add(channels: int, axes: Sequence[Axis], values: Callable[[Shape], Array]) -> Array:
    """The transpose of `windows`: adds `values(tap)`, which is `[channel, *place]`, to the cells under each tap."""
    y = np.zeros((channels, *(axis.padded for axis in axes)), np.float32)
    for tap in np.ndindex(*(axis.kernel for axis in axes)):
        added = values(tap)
        cells = (
            slice(index * axis.dilation, index * axis.dilation + places * axis.stride, axis.stride)
            for index, places, axis in zip(tap, added.shape[1:], axes, strict=True)
        )
        y[:, *cells] += added
    return y[:, *(slice(axis.before, axis.before + axis.size) for axis in axes)]


def unfold(builder: Builder, x: Tensor, axes: Sequence[Axis], shape: Shape, value: float = 0.0) -> Tensor:
    """`[channel, *tap, *place, *rest]`, given `shape`, where the windows slide over the axes after the channel."""
    rest = x.shape[1 + len(axes) :]
    x = builder.pad(x, [*((axis.before, axis.after) for axis in axes), *[(0, 0)] * len(rest)], value)
    steps = strides_of(x.shape)
    extents = (x.shape[0], *(axis.kernel for axis in axes), *counts(axes), *rest)
    taps = (axis.dilation * step for axis, step in zip(axes, steps[1:], strict=False))
    places = (axis.stride * step for axis, step in zip(axes, steps[1:], strict=False))
    return builder.copy(x, shape, extents, (steps[0], *taps, *places, *steps[1 + len(axes) :]))


def as_gather(builder: Builder, x: Tensor, axes: Sequence[Axis]) -> tuple[Tensor, list[Axis]]:
    """Turns scattering `x` through `axes` into sliding the flipped kernel over the result, with zeros put between."""
    gathers = []
    for index, axis in enumerate(axes, 1):
        x = builder.spread(x, index, axis.stride)
        start = axis.before - (axis.span - 1)
        pads = [(0, 0)] * x.rank
        pads[index] = (max(-start, 0), max(axis.before + axis.size - x.shape[index], 0))
        start, size = max(start, 0), axis.size + axis.span - 1
        x = builder.slice(builder.pad(x, pads), index, start, start + size)
        gathers.append(Axis(size, axis.kernel, 1, axis.dilation))
    return x, gathers
