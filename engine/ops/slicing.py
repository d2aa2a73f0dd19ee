"""Layers that cut blobs, join them or put a border round them."""

from collections.abc import Sequence

import numpy as np

from ..ir.primitives import Border
from ..ir.tensor import UNKNOWN, Array, Constant, DType, Shape, Tensor, format_shape
from .base import ANY_TYPE, MANY, Block, LayerFault, Mover, Role, param
from .builder import Builder, NotLowered, with_extent
from .expect import expect_axis, expect_rank
from .expression import Expression, axis_names, named_extents
from .numeric import INT8_LIMIT, integer_fill, outer
from .params import AUTO, Ints


class _Joining(Mover):
    def moved_inputs(self, output: int) -> Sequence[int]:
        return range(self.input_count)

    def result_type(self, inputs: Sequence[DType]) -> DType:
        for index, dtype in enumerate(inputs):
            if dtype is not inputs[0]:
                raise LayerFault(f"{inputs[0]} values, as in its first input", f"{dtype} values", index)
        return inputs[0]


class Concat(_Joining):
    """Joins blobs along an axis."""

    input_counts = range(1, MANY)

    axis: int = param(0)

    def output_shapes(self, first: Shape, *others: Shape) -> list[Shape]:
        axis = expect_axis(first, self.axis)
        pattern = with_extent(first, axis, UNKNOWN)
        for index, shape in enumerate(others, 1):
            if len(shape) != len(first) or with_extent(shape, axis, UNKNOWN) != pattern:
                raise LayerFault(f"the shape {format_shape(pattern)}, to join along axis {axis}", "another", index)
        return [with_extent(first, axis, first[axis] + sum(shape[axis] for shape in others))]

    def reference(self, *inputs: Array) -> list[Array]:
        return [np.concatenate(inputs, self.axis)]

    def lower(self, builder: Builder, *inputs: Tensor) -> list[Tensor]:
        return [builder.concat(inputs, self.axis % inputs[0].rank)]


class Slice(Mover):
    """Cuts an axis into pieces, by their sizes or at given positions."""

    output_counts = range(1, MANY)

    sizes: Ints = param(0)
    axis: int = param(1)
    indices: Ints = param(2)

    def configure(self) -> None:
        if self.indices and len(self.indices) < self.output_count - 1:
            raise self.fault("indices", f"{self.output_count - 1} positions between its {self.output_count} outputs")
        if not self.indices and len(self.sizes) < self.output_count:
            raise self.fault("sizes", f"{self.output_count} numbers, one for each output")

    def _pieces(self, x: Shape) -> list[tuple[int, int]]:
        extent, start, pieces = x[expect_axis(x, self.axis)], 0, []
        for index in range(self.output_count):
            left = self.output_count - index
            if not self.indices:
                stop = start + ((extent - start) // left if self.sizes[index] == AUTO else self.sizes[index])
            else:
                stop = extent if left == 1 else self.indices[index] + extent * (self.indices[index] < 0)
            if not start < stop <= extent:
                cuts = f"cut at {self.indices}" if self.indices else f"of sizes {self.sizes}"
                is_fixed = not self.indices and AUTO not in self.sizes
                needs = with_extent(x, self.axis % len(x), sum(self.sizes)) if is_fixed else ()
                expected = f"an axis {self.axis} that holds {self.output_count} pieces {cuts}"
                raise LayerFault(expected, f"{extent} there", 0, needs=needs)
            pieces.append((start, stop))
            start = stop
        return pieces

    def output_shapes(self, x: Shape) -> list[Shape]:
        return [with_extent(x, self.axis % len(x), stop - start) for start, stop in self._pieces(x)]

    def reference(self, x: Array) -> list[Array]:
        return [x.take(range(*piece), self.axis) for piece in self._pieces(x.shape)]

    def lower(self, builder: Builder, x: Tensor) -> list[Tensor]:
        return [builder.slice(x, self.axis % x.rank, *piece) for piece in self._pieces(x.shape)]


class _AtOffset(Mover):
    w_offset: int = param(0)
    h_offset: int = param(1)
    d_offset: int = param(13)
    c_offset: int = param(2)
    starts: Ints = param(9)
    axes: Ints = param(11)

    def per_axis(self, pattern: str, rank: int) -> Shape:
        return tuple(getattr(self, pattern.format(name)) for name in axis_names(rank))


def _chosen_axes(x: Shape, axes: Sequence[int], *lists: Sequence[int]) -> list[int]:
    """The axes that lists of positions apply to: without any named, all in order."""
    chosen = [expect_axis(x, axis) for axis in axes] or list(range(len(x)))
    if (shortest := min(map(len, lists))) < len(chosen):
        raise LayerFault(f"a position for each of {len(chosen)} axes", shortest)
    return chosen


def _start(position: int, extent: int) -> int:
    return 0 if position == AUTO else position + extent * (position < 0)


def _checked_box(x: Shape, starts: Sequence[int], sizes: Sequence[int]) -> tuple[Shape, Shape]:
    for axis, (extent, start, size) in enumerate(zip(x, starts, sizes, strict=True)):
        if not 0 <= start < start + size <= extent:
            raise LayerFault(f"an axis {axis} with something from {start} up to {start + size}", f"{extent} there", 0)
    return tuple(starts), tuple(sizes)


def _slices(starts: Shape, sizes: Shape) -> tuple[slice, ...]:
    return tuple(slice(start, start + size) for start, size in zip(starts, sizes, strict=True))


class Crop(_AtOffset):
    """A box out of a blob, given by numbers, expressions, or a second input's shape or values."""

    input_counts = range(1, MANY)
    reference_only_forms = "a region given by a blob's values"

    out_w: int = param(3)
    out_h: int = param(4)
    out_d: int = param(14)
    out_c: int = param(5)
    w_margin: int = param(6)
    h_margin: int = param(7)
    d_margin: int = param(15)
    c_margin: int = param(8)
    ends: Ints = param(10)
    starts_expr: str = param(19)
    ends_expr: str = param(20)
    axes_expr: str = param(21)

    def configure(self) -> None:
        self._expressions = []
        if self.starts_expr and self.ends_expr:
            texts = (self.starts_expr, self.ends_expr, self.axes_expr)
            self._expressions = [Expression(text, self.input_count) for text in texts]
        self._by_position = bool(self._expressions or (self.starts and self.ends))
        self._by_size = any(self.per_axis("out_{}", 4) + self.per_axis("{}_margin", 4))
        self._by_values = not (self._by_position or self._by_size) and self.w_offset == AUTO
        if not (self._by_position or self._by_size):
            self.expect_inputs(2)

    def accepted_types(self, input: int) -> tuple[DType, ...]:
        return (DType.INT32,) if input and self._by_values else ANY_TYPE

    def _box(self, x: Shape, *others: Shape) -> tuple[Shape, Shape]:
        """Where it starts, and its shape."""
        if self._by_position:
            lists = [expression.evaluate((x, *others)) for expression in self._expressions]
            firsts, ends, axes = lists or (self.starts, self.ends, self.axes)
            starts, sizes = [0] * len(x), list(x)
            for axis, first, end in zip(_chosen_axes(x, axes, firsts, ends), firsts, ends, strict=False):
                starts[axis] = _start(first, x[axis])
                sizes[axis] = min(x[axis] if end == AUTO else end + x[axis] * (end <= 0), x[axis]) - starts[axis]
            return _checked_box(x, starts, sizes)
        offsets = self.per_axis("{}_offset", len(x))
        if self._by_size:
            margins, caps = self.per_axis("{}_margin", len(x)), self.per_axis("out_{}", len(x))
            room = [extent - offset - margin for extent, offset, margin in zip(x, offsets, margins, strict=True)]
            sizes = [most if cap == AUTO else min(cap, most) for cap, most in zip(caps, room, strict=True)]
        else:
            like = named_extents(others[0]) | ({} if len(others[0]) == len(x) else {"c": x[0]})
            sizes = [like[name] for name in axis_names(len(x))]
        return _checked_box(x, offsets, sizes)

    def _box_from(self, x: Shape, region: Array) -> tuple[Shape, Shape]:
        names = "whdc" if len(x) == 4 else "whc"
        numbers = region.ravel().tolist()
        places = [names.index(name) for name in axis_names(len(x))]
        return _checked_box(x, [numbers[at] for at in places], [numbers[len(names) + at] for at in places])

    def output_shapes(self, x: Shape, *others: Shape) -> list[Shape]:
        if not self._by_values:
            return [self._box(x, *others)[1]]
        if others[0][-1] < (count := 2 * max(len(x), 3)):
            raise LayerFault(f"a region of {count} numbers", others[0][-1], 1)
        return [(UNKNOWN,) * len(x)]

    def reference(self, x: Array, *others: Array) -> list[Array]:
        if self._by_values:
            return [x[_slices(*self._box_from(x.shape, others[0]))].copy()]
        return [x[_slices(*self._box(x.shape, *(other.shape for other in others)))].copy()]

    def lower(self, builder: Builder, x: Tensor, *others: Tensor) -> list[Tensor]:
        if self._by_values:
            raise NotLowered("its region is only known in a run")
        return [builder.crop(x, *self._box(x.shape, *(other.shape for other in others)))]


class CopyTo(_AtOffset, _Joining):
    """The first input, with the second written into it."""

    input_counts = range(2, 3)

    def _corner(self, x: Shape, patch: Shape) -> Shape:
        expect_rank(patch, len(x), input=1)
        if x == patch:
            return (0,) * len(x)
        if not self.starts:
            return _checked_box(x, self.per_axis("{}_offset", len(x)), patch)[0]
        starts = [0] * len(x)
        for axis, first in zip(_chosen_axes(x, self.axes, self.starts), self.starts, strict=False):
            starts[axis] = _start(first, x[axis])
        return _checked_box(x, starts, patch)[0]

    def output_shapes(self, x: Shape, patch: Shape) -> list[Shape]:
        self._corner(x, patch)
        return [x]

    def reference(self, x: Array, patch: Array) -> list[Array]:
        y = x.copy()
        y[_slices(self._corner(x.shape, patch.shape), patch.shape)] = patch
        return [y]

    def lower(self, builder: Builder, x: Tensor, patch: Tensor) -> list[Tensor]:
        """Grows the patch to the full extent, one axis at a time from the innermost."""
        corner = self._corner(x.shape, patch.shape)
        for axis in reversed(range(x.rank)):
            parts = [patch]
            for position, start, stop in ((1, corner[axis] + patch.shape[axis], x.shape[axis]), (0, 0, corner[axis])):
                if start < stop:
                    starts = (*corner[:axis], start, *[0] * (x.rank - axis - 1))
                    parts.insert(position, builder.crop(x, starts, with_extent(patch.shape, axis, stop - start)))
            patch = builder.concat(parts, axis)
        return [patch]


class Padding(Mover):
    """Adds a border: constant, repeating the edge, or mirrored. Front and behind pad channels at rank 3, depth at 4."""

    top: int = param(0, minimum=0)
    bottom: int = param(1, minimum=0)
    left: int = param(2, minimum=0)
    right: int = param(3, minimum=0)
    border: Border = param(4)
    value: float = param(5)
    per_channel_size: int = param(6, minimum=0)
    front: int = param(7, minimum=0)
    behind: int = param(8, minimum=0)

    def blocks(self) -> list[Block]:
        return [Block("values", (self.per_channel_size,), Role.BIAS)] if self.per_channel_size else []

    def _pads(self, rank: int) -> list[tuple[int, int]]:
        return [(0, 0), (self.front, self.behind), (self.top, self.bottom), (self.left, self.right)][-rank:]

    def _per_channel(self, rank: int) -> bool:
        return bool(self.per_channel_size) and rank >= 3 and self.border is Border.CONSTANT

    def _fill(self, rank: int, dtype: DType) -> float | Constant:
        def stored(values: Array) -> Array:
            limit = INT8_LIMIT if dtype is DType.INT8 else 2**30
            return values if dtype is DType.FLOAT else integer_fill(values, limit)

        return self.weights["values"].map(stored) if self._per_channel(rank) else float(stored(np.array(self.value)))

    def output_shapes(self, x: Shape) -> list[Shape]:
        pads = self._pads(len(x))
        for axis, (extent, pad) in enumerate(zip(x, pads, strict=True)):
            if self.border is Border.REFLECT and max(pad) >= extent:
                raise LayerFault(f"more than {max(pad)} cells to mirror on axis {axis}", extent, 0)
        shape = tuple(extent + sum(pad) for extent, pad in zip(x, pads, strict=True))
        if self._per_channel(len(x)) and shape != x and shape[0] != self.per_channel_size:
            raise LayerFault(f"{self.per_channel_size} channels once padded", shape[0], 0)
        return [shape]

    def reference(self, x: Array) -> list[Array]:
        pads, [shape] = self._pads(x.ndim), self.output_shapes(x.shape)
        if shape == x.shape:
            return [x]
        if self.border is not Border.CONSTANT:
            return [np.pad(x, pads, "edge" if self.border is Border.EDGE else "reflect")]
        y, fill = np.empty(shape, x.dtype), self._fill(x.ndim, DType.of(x))
        y[...] = outer(fill.read(), y) if isinstance(fill, Constant) else fill
        y[_slices(tuple(before for before, _ in pads), x.shape)] = x
        return [y]

    def lower(self, builder: Builder, x: Tensor) -> list[Tensor]:
        return [builder.pad(x, self._pads(x.rank), self._fill(x.rank, x.dtype), self.border)]
