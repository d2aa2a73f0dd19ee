"""Maxima and averages over windows."""

from collections.abc import Sequence
from dataclasses import replace
from enum import IntEnum
from functools import reduce
from itertools import pairwise
from math import prod

import numpy as np

from ..ir.primitives import Pool, Reducer
from ..ir.tensor import Array, DType, Shape, Tensor
from .base import LayerFault, Op, param
from .builder import Builder, with_extent
from .expect import expect_rank
from .numeric import FLT_MAX, largest_sum
from .params import AUTO
from .window import Axis, Spatial, counts, expect_fit, padded_to_same, windows


class PoolKind(IntEnum):
    MAX = 0
    AVERAGE = 1


class PadMode(IntEnum):
    FULL = 0
    VALID = 1
    SAME_UPPER = 2
    SAME_LOWER = 3


def _slide(x: Array, axes: Sequence[Axis], combine: np.ufunc, fill: float) -> Array:
    """Combines the cells of each window, one axis at a time."""
    for index, axis in enumerate(axes, 1):
        outer, inner = prod(x.shape[:index]), prod(x.shape[index + 1 :])
        taps = windows(x.reshape(outer, axis.size, inner), [axis, Axis(inner)], fill)[:, :, 0].swapaxes(0, 1)
        x = reduce(combine, taps).reshape(with_extent(x.shape, index, axis.count))
    return x


class Pooling1D(Spatial):
    """Maximum or average over a window that slides along a sequence."""

    dimensions = 1

    kind: PoolKind = param(0)
    kernel_w: int = param(1, minimum=0)
    stride_w: int = param(2, 1, minimum=0)
    pad_left: int = param(3)
    pad_right: int = param(14, default_from="pad_left")
    global_pooling: bool = param(4)
    pad_mode: PadMode = param(5)
    count_include_pad: bool = param(6)
    adaptive: bool = param(7)
    out_w: int = param(8)

    def configure(self) -> None:
        if self.global_pooling:
            return
        if self.adaptive:
            for name in ("out_w", "out_h", "out_d")[: self.dimensions]:
                if getattr(self, name) < 1 and (getattr(self, name) != AUTO or self.dimensions == 1):
                    raise self.fault(name, "at least 1")
            return
        self.expect_kernel()
        if min(self.strides) < 1:
            raise LayerFault("strides of at least 1", f"the strides {self.strides}")
        if self.pad_mode <= PadMode.VALID:
            self.expect_explicit_pads()

    def axes(self, sizes: Shape) -> list[Axis]:
        axes = list(map(Axis, sizes, self.kernel_size, self.strides, [1] * len(sizes), *self.pads))
        if self.pad_mode > PadMode.VALID:
            axes = padded_to_same(axes, self.pad_mode is PadMode.SAME_LOWER)
        elif self.pad_mode is PadMode.FULL:
            tails = [min(axis.kernel - axis.padded, 0) % axis.stride for axis in axes]
            axes = [replace(axis, after=axis.after + tail) for axis, tail in zip(axes, tails, strict=True)]
        return axes

    def counted(self, axes: Sequence[Axis]) -> list[range]:
        """The cells that an average takes, numbered from the input's first."""
        if self.count_include_pad:
            return [range(-axis.before, axis.size + axis.after) for axis in axes]
        if self.pad_mode <= PadMode.VALID:
            return [range(axis.size) for axis in axes]
        starts = (max(pad, 0) - axis.before for axis, pad in zip(axes, self.pads[0], strict=True))
        stops = (axis.size + axis.after - max(pad, 0) for axis, pad in zip(axes, self.pads[1], strict=True))
        return [range(start, max(stop, start)) for start, stop in zip(starts, stops, strict=True)]

    def output_shapes(self, x: Shape) -> list[Shape]:
        channels, *sizes = self.lifted(x)
        if self.global_pooling:
            return [(channels,)]
        if self.adaptive:
            wanted = self.per_axis("out_d", "out_h", "out_w")
            return [(channels, *(size if out == AUTO else out for size, out in zip(sizes, wanted, strict=True)))]
        axes = self.axes(tuple(sizes))
        expect_fit(channels, axes)
        return [(channels, *counts(axes))]

    def flops(self, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> int:
        if self.global_pooling or self.adaptive:
            return max(prod(inputs[0]), prod(outputs[0]))
        return prod(outputs[0]) * prod(self.kernel_size)

    def reference(self, x: Array) -> list[Array]:
        x = x.reshape(self.lifted(x.shape))
        if self.kind is PoolKind.MAX:
            return [self._combine(x, np.maximum, -FLT_MAX)]
        cells = np.ones((1, *x.shape[1:]), np.float32)
        return [self._combine(x, np.add, 0) / self._combine(cells, np.add, 1)]

    def _combine(self, x: Array, combine: np.ufunc, fill: float) -> Array:
        if self.global_pooling:
            return np.asarray(combine.reduce(x.reshape(len(x), -1), 1))
        if self.adaptive:
            for index, out in enumerate(self.output_shapes(x.shape)[0][1:], 1):
                edges = pairwise(range(0, (out + 1) * x.shape[index], x.shape[index]))
                parts = [x.take(range(low // out, -(-high // out)), index) for low, high in edges]
                x = np.stack([combine.reduce(part, index) for part in parts], index)
            return x
        axes = self.axes(x.shape[1:])
        if self.kind is PoolKind.MAX:
            return _slide(x, axes, combine, fill)
        x = np.pad(x, [(0, 0), *((axis.before, axis.after) for axis in axes)], constant_values=fill)
        for index, (axis, cells) in enumerate(zip(axes, self.counted(axes), strict=True), 1):
            along = np.moveaxis(x, index, 0)
            along[: cells.start + axis.before] = along[cells.stop + axis.before :] = 0
        return _slide(x, [Axis(axis.padded, axis.kernel, axis.stride) for axis in axes], combine, 0)

    def largest_partial_sum(self, x: Array) -> float | None:
        if self.kind is PoolKind.MAX:
            return None
        return largest_sum(lambda terms: self._combine(terms, np.add, 0), x.reshape(self.lifted(x.shape)))

    def lower(self, builder: Builder, x: Tensor) -> list[Tensor]:
        [shape] = self.output_shapes(x.shape)
        x = builder.reshape(x, self.lifted(x.shape))
        if self.global_pooling:
            reducer, scale = (Reducer.MAX, 1.0) if self.kind is PoolKind.MAX else (Reducer.SUM, x.shape[0] / x.size)
            return [builder.reshape(builder.reduce(x, reducer, range(1, x.rank), scale=scale), shape)]
        if self.dimensions == 1:
            y = self._lower_plane(builder, x, (shape[0], 1, x.shape[1]), (shape[0], 1, shape[1]), (None, 0))
        elif self.dimensions == 2:
            y = self._lower_plane(builder, x, x.shape, shape, (0, 1))
        else:
            (channels, depth), area = x.shape[:2], prod(shape[2:])
            planes = self._lower_plane(
                builder, x, (channels * depth, *x.shape[2:]), (channels * depth, *shape[2:]), (1, 2)
            )
            y = self._lower_plane(builder, planes, (channels, depth, area), (*shape[:2], area), (0, None))
        return [builder.reshape(y, shape)]

    def _lower_plane(
        self, builder: Builder, x: Tensor, view: Shape, shape: Shape, along: tuple[int | None, int | None]
    ) -> Tensor:
        """Pools the rows and columns of `view` as the layer's axes numbered `along`; None leaves one as it is."""
        pool = Pool(x=builder.reshape(x, view), y=Tensor(shape, DType.FLOAT), average=self.kind is PoolKind.AVERAGE)
        if self.adaptive:
            return builder.add(replace(pool, adaptive=True))
        slides = []
        for size, index in zip(view[1:], along, strict=True):
            axes = self.axes((size,) * self.dimensions)
            slides.append((Axis(size), range(size)) if index is None else (axes[index], self.counted(axes)[index]))
        (rows, counted_rows), (columns, counted_columns) = slides
        return builder.add(
            replace(
                pool,
                kernel=(rows.kernel, columns.kernel),
                stride=(rows.stride, columns.stride),
                pad=(rows.before, columns.before),
                counted=(counted_rows, counted_columns),
            )
        )


class Pooling(Pooling1D):
    """Maximum or average over a window that slides over an image."""

    dimensions = 2

    kernel_h: int = param(11, default_from="kernel_w", minimum=0)
    stride_h: int = param(12, default_from="stride_w", minimum=0)
    pad_top: int = param(13, default_from="pad_left")
    pad_bottom: int = param(15, default_from="pad_top")
    out_h: int = param(18, default_from="out_w")


class Pooling3D(Pooling):
    """Maximum or average over a window that slides through a volume."""

    dimensions = 3

    kernel_d: int = param(21, default_from="kernel_w", minimum=0)
    stride_d: int = param(22, default_from="stride_w", minimum=0)
    pad_front: int = param(23, default_from="pad_left")
    pad_behind: int = param(16, default_from="pad_front")
    out_d: int = param(28, default_from="out_w")


class SPP(Op):
    """Spatial pyramid pooling: level p pools each channel to 2^p × 2^p bins, and the levels are joined."""

    MAX_HEIGHT = 12

    kind: PoolKind = param(0)
    pyramid_height: int = param(1, 1, minimum=1)

    def configure(self) -> None:
        if self.pyramid_height > self.MAX_HEIGHT:
            raise self.fault("pyramid_height", f"within the limit of {self.MAX_HEIGHT}")

    def _levels(self, x: Shape) -> list[list[Axis]]:
        """Each bin is ⌈size / bins⌉ cells wide, and zeros make up what that leaves."""
        return [
            [Axis(size, -(-size // bins), -(-size // bins)).with_padding(-size % bins, True) for size in x[1:]]
            for bins in (2**level for level in range(self.pyramid_height))
        ]

    def output_shapes(self, x: Shape) -> list[Shape]:
        expect_rank(x, 3)
        return [(x[0] * sum(prod(counts(axes)) for axes in self._levels(x)),)]

    def flops(self, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> int:
        return prod(inputs[0]) * self.pyramid_height

    def reference(self, x: Array) -> list[Array]:
        combine = np.max if self.kind is PoolKind.MAX else np.mean
        return [np.concatenate([combine(windows(x, axes), axis=(1, 2)).ravel() for axes in self._levels(x.shape)])]

    def lower(self, builder: Builder, x: Tensor) -> list[Tensor]:
        parts = []
        for axes in self._levels(x.shape):
            padded = builder.pad(x, [(axis.before, axis.after) for axis in axes])
            y = Tensor((x.shape[0], *counts(axes)), DType.FLOAT)
            builder.add(Pool(x=padded, y=y, average=self.kind is PoolKind.AVERAGE, adaptive=True))
            parts.append(builder.reshape(y, (y.size,)))
        return [builder.concat(parts, 0)]
