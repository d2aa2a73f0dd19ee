"""The primitives that only move values: conversions, Copy, Concat, Pad and Gather."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import product
from math import prod

from ..ir.layouts import Element, Layout
from ..ir.primitives import Border, Concat, Copy, Gather, Pad
from ..ir.tensor import Constant, Shape, Tensor, collapse, flat_index, strides_of
from .recipe import ELEMENT_CODES, RAW_INT8, Address, CpuKernel, Fields, Place, Recipe, loop_fields

_MAX_PHASES = 4  # each output vector is gathered from as many input vectors

Axes = Sequence[tuple[int, ...]]
"""Loops, outermost first: each an extent, then its stride in the source, and where needed in the target."""


def _emit(r: Recipe, x: Fields, y: Fields, axes: Axes, channels: Axes = (), **more: float) -> None:
    """One command. The views' pixel strides are set from the axis that suits best; all strides count elements."""
    loops = collapse(axes) or [(1, x["pixel_stride"], y["pixel_stride"])]
    pixels, x_step, y_step = loops.pop(-1 if loops[-1][0] >= 4 else loops.index(max(loops)))
    # Integers must come through unchanged: int32 travels as the bits of floats, and int8 keeps −128.
    same = {ELEMENT_CODES[Element.INT8]: RAW_INT8}
    if x["at"].region:
        same[ELEMENT_CODES[Element.INT32]] = ELEMENT_CODES[Element.FP32]
    spec = {
        "x": x | {"pixel_stride": x_step, "element": same.get(x["element"], x["element"])},
        "y": y | {"pixel_stride": y_step, "element": same.get(y["element"], y["element"])},
        "pixels": pixels,
        "loops": loop_fields([axis[0] for axis in loops]),
        "x_strides": [axis[1] for axis in loops],
        "y_strides": [axis[2] for axis in loops],
        "channel_loops": loop_fields([axis[0] for axis in channels]),
        "channel_strides": [axis[1] for axis in channels],
    }
    # A tensor that is filled from itself shares vectors between what is read and what is written.
    alone = x["at"].region == y["at"].region
    threads = 1 if alone else r.threads_for_values(prod(axis[0] for axis in (*axes, *channels)))
    r.add("Move", threads, move=spec | more)


def _move_flat(r: Recipe, x: Place, y: Place, axes: Axes, x_first: int = 0, y_first: int = 0, value: float = 0) -> None:
    """Between row-major tensors. A transposition goes by vectors, as if the target's rows were channels."""
    axes = collapse(axes)
    along_source = [axis for axis in axes[:-1] if axis[1] == 1 and axis[0] >= 4]
    if along_source and axes[-1][1] != 1 and axes[-1][2] == 1 and axes[-1][0] >= 4:
        extent, stride, _ = axes.pop()
        axes.remove(along_source[0])
        views = x.custom_view(x_first, extent, 1, stride, 1), y.custom_view(y_first, extent, extent, 0, 1)
        _emit(r, *views, [*axes, along_source[0]], [(extent, 1)])
    else:
        _emit(r, x.custom_view(x_first, 1, 1, 0, 1), y.custom_view(y_first, 1, 1, 0, 1), axes, value=value)


def _move(
    r: Recipe, x: Place, y: Place, channels: Axes, pixels: Axes, x_first: int = 0, y_first: int = 0, value: float = 0
) -> None:
    """Between any packings. Offsets count row-major values, and strides count channels or pixels."""
    if x.is_flat and y.is_flat:
        steps = strides_of(tuple(extent for extent, _ in channels))
        outer = [(n, stride * x.inner, step * y.inner) for (n, stride), step in zip(channels, steps, strict=True)]
        _move_flat(r, x, y, [*outer, *pixels], x_first, y_first, value)
        return
    (x_channel, x_pixel), (y_channel, y_pixel) = divmod(x_first, x.inner), divmod(y_first, y.inner)
    axes = [(extent, x_step * x.pack, y_step * y.pack) for extent, x_step, y_step in pixels]
    places = {"x_channel": x_channel, "y_channel": y_channel, "value": value}
    _emit(r, x.view(x_pixel), y.view(y_pixel), axes, collapse(channels) or [(1, 1)], **places)


def _paste(r: Recipe, x: Place | float, y: Place, corner: Sequence[int], extents: Shape) -> None:
    """Puts all of `x`, or a value, into the box of `y` that starts at `corner`."""
    if not prod(extents):
        return
    source, value = (x, 0.0) if isinstance(x, Place) else (Place(Address(), extents, y.layout), x)
    pixels = list(zip(extents, strides_of(extents), strides_of(y.shape), strict=True))[1:]
    _move(r, source, y, [(extents[0], 1)], pixels, 0, flat_index(corner, y.shape), value)


def repack(r: Recipe, x: Place, y: Place) -> None:
    _paste(r, x, y, (0,) * len(y.shape), y.shape)


@contextmanager
def flat_output(r: Recipe, tensor: Tensor) -> Iterator[Place]:
    """Where a kernel that knows only row-major order writes. It is packed afterwards if `pack` says so."""
    y = r.output(tensor, r.pack(tensor, 1))
    flat = y if y.is_flat else r.temporary(y.shape, replace(y.layout, pack=1))
    yield flat
    if flat is not y:
        repack(r, flat, y)


def convert(r: Recipe, shape: Shape, source: Layout, target: Layout) -> CpuKernel:
    repack(r, r.input_as(shape, source), r.output_as(shape, target))
    return r.kernel("repack" if source.element == target.element else "cast")


@dataclass(frozen=True)
class _Walk:
    """The loops of a Copy, cut so that each moves only across the input's channels or only within them."""

    axes: list[tuple[int, ...]]  # extent, stride in x, stride in y
    inner: int

    @staticmethod
    def of(copy: Copy) -> "_Walk | None":
        inner, y_inner = copy.x.size // copy.x.shape[0], copy.y.size // copy.y.shape[0]
        axes = collapse(list(zip(copy.extents, copy.strides, strides_of(copy.extents), strict=True)))
        for side, plane in ((2, y_inner), (1, inner)):
            axes = [part for axis in axes for part in _Walk._cut(axis, plane, side)]
        reach = [(extent - 1) * stride for extent, stride, _ in axes if stride % inner]
        low, high = (copy.offset % inner + sum(pick(step, 0) for step in reach) for pick in (min, max))
        return _Walk(axes, inner) if low >= 0 and high < inner and len(axes) <= Copy.MAX_AXES else None

    @staticmethod
    def _cut(axis: tuple[int, ...], plane: int, side: int) -> list[tuple[int, ...]]:
        extent, x_step, y_step = axis
        within = plane // axis[side] if axis[side] > 0 and plane % axis[side] == 0 else 0
        if 1 < within < extent and extent % within == 0:
            return [(extent // within, x_step * within, y_step * within), (within, x_step, y_step)]
        return [axis]

    def across(self) -> list[tuple[int, ...]]:
        return [axis for axis in self.axes if axis[1] and axis[1] % self.inner == 0]

    def phases(self, y: Tensor) -> list[tuple[int, int]]:
        """Where each phase of a pixel shuffle starts, in x and in y: a few planes interleave to one. Else none."""
        across = self.across()
        if not across or (across[0], across[-1]) != (self.axes[0], self.axes[-1]) or across[0][0] != y.shape[0]:
            return []
        if prod(axis[0] for axis in across[1:]) > _MAX_PHASES:
            return []
        steps = [[(i * x_step, i * y_step) for i in range(extent)] for extent, x_step, y_step in across[1:]]
        return [(sum(step[0] for step in phase), sum(step[1] for step in phase)) for phase in product(*steps)]

    def leading(self, y: Tensor) -> int | None:
        """How many loops make up axis 0 of `y`, if just those move across channels."""
        for count in range(len(self.axes) + 1):
            head, tail = self.axes[:count], self.axes[count:]
            if prod(axis[0] for axis in head) == y.shape[0]:
                apart = all(axis[1] % self.inner == 0 for axis in head) and not set(tail) & set(self.across())
                return count if apart else None
        return None


def copy(r: Recipe, p: Copy) -> CpuKernel:
    walk = _Walk.of(p)
    count = walk.leading(p.y) if walk else None
    if walk and count is not None:  # planes stay planes
        x = r.input(p.x)
        y = r.output(p.y, r.pack(p.y, x.pack if p.y.shape[0] >= 4 else 1))
        channels = [(extent, stride // x.inner) for extent, stride, _ in walk.axes[:count]]
        _move(r, x, y, channels, walk.axes[count:], p.offset)
        return r.kernel("copy")
    if walk and (phases := walk.phases(p.y)) and p.y.shape[0] >= r.lanes and r.offered_packs[0] == r.lanes:
        x, ((extent, stride, _), *others) = r.input(p.x), walk.axes
        y, pixels = r.output(p.y, r.vector_pack(p.y)), [axis for axis in others if axis not in walk.across()]
        for x_first, y_first in phases:
            _move(r, x, y, [(extent, stride // x.inner)], pixels, p.offset + x_first, y_first)
        return r.kernel("copy")
    unpacks = walk is not None and [axis[1] for axis in walk.across()] == [walk.inner]
    x = r.input(p.x) if unpacks else r.flat_input(p.x)
    with flat_output(r, p.y) as y:
        if walk and not x.is_flat:  # the channels go to some inner axis
            ((extent, _, step),) = across = walk.across()
            axes = [(n, x_step * x.pack, y_step) for n, x_step, y_step in walk.axes if (n, x_step, y_step) != across[0]]
            target = y.custom_view(0, extent, extent if step == 1 else 1, step, 1)
            _emit(r, x.view(p.offset % x.inner), target, axes, [(extent, 1)], x_channel=p.offset // x.inner)
        else:
            _move_flat(r, x, y, list(zip(p.extents, p.strides, strides_of(p.extents), strict=True)), p.offset)
    return r.kernel("copy")


def concat(r: Recipe, p: Concat) -> CpuKernel:
    pack = r.pack(p.y, max(pack or 1 for pack in r.offered_packs))
    y, start = r.output(p.y, pack), 0
    for part in p.parts:
        corner = [start if axis == p.axis else 0 for axis in range(p.y.rank)]
        _paste(r, r.input(part), y, corner, part.shape)
        start += part.shape[p.axis]
    return r.kernel("concat")


def _mirror(r: Recipe, y: Place, corner: list[int], extents: list[int], axis: int, source: int, step: int) -> None:
    """Fills a box of `y` from itself: along `axis`, from cell `source` on by `step`."""
    strides, first = strides_of(y.shape), flat_index(corner, y.shape)
    steps = [step if other == axis else 1 for other in range(len(extents))]
    pixels = [(extents[i], steps[i] * strides[i], strides[i]) for i in range(1, len(extents))]
    _move(r, y, y, [(extents[0], steps[0])], pixels, first + (source - corner[axis]) * strides[axis], first)


def _grow(r: Recipe, p: Pad, y: Place, fill: Place | float, corner: list[int], extents: list[int], axis: int) -> None:
    """Extends the box that is already written to both ends of `axis`."""
    size = p.x.shape[axis]
    while extents[axis] < y.shape[axis]:
        low, high = corner[axis], corner[axis] + extents[axis]
        reflects = p.border is Border.REFLECT and size > 1
        count = min(low or y.shape[axis] - high, size - 1 if reflects else y.shape[axis])
        start, box = corner.copy(), extents.copy()
        start[axis], box[axis] = low - count if low else high, count
        if reflects:
            _mirror(r, y, start, box, axis, low + count if low else high - 2, -1)
        elif p.border is not Border.CONSTANT:
            _mirror(r, y, start, box, axis, low if low else high - 1, 0)
        elif isinstance(fill, Place):
            pixels = [(extent, 0, stride) for extent, stride in zip(box, strides_of(y.shape), strict=True)][1:]
            _move(r, fill, y, [(box[0], 1)], pixels, start[0], flat_index(start, y.shape))
        else:
            _paste(r, fill, y, start, tuple(box))
        corner[axis], extents[axis] = min(low, start[axis]), extents[axis] + count


def pad(r: Recipe, p: Pad) -> CpuKernel:
    x = r.input(p.x)
    y = r.output(p.y, r.pack(p.y, x.pack))
    fill = p.value
    if isinstance(fill, Constant):
        values: Place | float = Place(r.table(fill, y.layout.element), y.shape[:1], replace(y.layout, pack=1))
    else:
        values = fill
    _paste(r, x, y, p.before, x.shape)
    corner, extents = list(p.before), list(x.shape)
    for axis in reversed(range(p.y.rank)):
        _grow(r, p, y, values, corner, extents, axis)
    return r.kernel("pad")


def gather(r: Recipe, p: Gather) -> CpuKernel:
    ids, element = r.flat_input(p.x), r.weight_element(p.table)
    with flat_output(r, p.y) as y:
        spec = {"ids": ids.address, "table": r.table(p.table, element), "table_element": ELEMENT_CODES[element]}
        sizes = {"count": p.x.size, "rows": p.table.shape[0], "length": p.table.shape[1]}
        r.add("Gather", r.threads_for_values(p.y.size), gather=spec | sizes | {"y": y.address, "y_element": y.code})
    return r.kernel("gather")
