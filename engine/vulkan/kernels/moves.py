"""Primitives that only move values."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from math import prod

import numpy as np

from ...ir.layouts import Element, Layout
from ...ir.merged import remap_of
from ...ir.primitives import Concat, Copy, Gather, Pad
from ...ir.tensor import Array, Constant, DType, Shape, collapse, divide_up, round_up
from .recipe import GpuKernel, Operand, Recipe, Values, as_float, flattened_if_alike, padded

_PARTS = "abcd"


def change_layout(recipe: Recipe, x: Operand, y: Operand) -> None:
    operands = flattened_if_alike({"y": y.as_bits(), "x": x.as_bits()})
    recipe.each("copy", operands["y"].threads(), operands, {"AXES": 0})


def strided_copy(recipe: Recipe, x: Operand, y: Operand, extents: Shape, strides: Sequence[int], offset: int) -> None:
    axes = collapse(list(zip(extents, strides, strict=True)))[::-1]  # innermost first
    values = {"AXES": max(len(axes), 1), "offset": offset}
    for axis, (extent, stride) in enumerate(axes or [(1, 0)]):
        values |= {f"extent_{axis}": extent, f"stride_{axis}": stride}
    recipe.each("copy", y.threads(), {"y": y.as_bits(), "x": x.as_bits()}, values)


def copy(recipe: Recipe, copy: Copy) -> GpuKernel:
    if crop := remap_of(copy):  # this way it moves whole quads
        recipe.remap(0, copy.y.shape, crop)
        change_layout(recipe, recipe.inputs[0], recipe.y)
    else:
        strided_copy(recipe, recipe.inputs[0], recipe.y, copy.extents, copy.strides, copy.offset)
    return recipe.kernel("copy")


def concat(recipe: Recipe, concat: Concat) -> GpuKernel:
    y = recipe.y
    unit = prod(y.shape[concat.axis + 1 :]) if concat.axis else 1
    starts = [0, *accumulate(part.shape[concat.axis] * unit for part in concat.parts)]
    # Along axis 0 a dispatch writes whole quads, so it may have to leave the last entries of its parts to the next.
    grain = 1 if concat.axis else 4
    first, total = 0, divide_up(starts[-1], grain)
    while first < total:
        low = bisect_right(starts, first * grain) - 1
        high = min(low + len(_PARTS), len(concat.parts))
        count = (total if high == len(concat.parts) else starts[high] // grain) - first
        values: Values = {
            "PARTS": high - low,
            "ALONG_ENTRIES": concat.axis == 0,
            "WHOLE_QUADS": all(start % 4 == 0 for start in starts[low:high]),
            "period": starts[-1],
            "first": first,
            "count": count,
            **{f"{name}_start": start for name, start in zip(_PARTS, starts[low:high], strict=False)},
        }
        parts = {name: part.as_bits() for name, part in zip(_PARTS, recipe.inputs[low:high], strict=False)}
        threads = y.threads(positions=y.inner // starts[-1] * count) if concat.axis else y.threads(quads=count)
        recipe.each("concat", threads, {"y": y.as_bits(), **parts}, values)
        first += count
    return recipe.kernel("concat")


def four_axes(values: Sequence[int], filler: int = 1) -> tuple[int, ...]:
    """With axes added after the first."""
    return (values[0], *[filler] * (4 - len(values)), *values[1:])


def pad(recipe: Recipe, pad: Pad) -> GpuKernel:
    x, y, before = four_axes(pad.x.shape), four_axes(pad.y.shape), four_axes(pad.before, 0)

    def as_stored(fills: Array) -> Array:
        if pad.y.dtype is DType.INT32:
            return fills.astype(np.int32).view(np.float32)
        with np.errstate(over="ignore"):
            return fills.astype(np.float32)

    fill, table, count = pad.value, None, round_up(y[0], 4)
    if isinstance(fill, Constant) or pad.y.dtype is DType.INT32:
        fills = fill if isinstance(fill, Constant) else Constant.of(np.full(y[0], int(fill)))
        table, fill = recipe.table(count, lambda: padded(as_stored(fills.read().ravel()), count)), 0.0
    values: Values = {
        "BORDER": pad.border,
        "PADS_ENTRIES": x[0] != y[0] or before[0] != 0,
        "FILL_PER_ENTRY": table is not None,
        "fill": as_float(fill),
        **dict(zip(("x_height", "x_width", "y_height", "y_width"), x[2:] + y[2:], strict=True)),
        **dict(zip(("entries_before", "planes_before", "rows_before", "columns_before"), before, strict=True)),
    }
    operands = {"y": recipe.y.as_bits(), "x": recipe.inputs[0].as_bits(), "table": table}
    recipe.each("pad", recipe.y.threads(), operands, values)
    return recipe.kernel("pad")


def gather(recipe: Recipe, gather: Gather) -> GpuKernel:
    element = recipe.weight_element if gather.table.dtype is DType.FLOAT else Element.of(gather.table.dtype)
    rows = recipe.constant(gather.table.shape, Layout(element), gather.table.read)
    recipe.each("gather", recipe.y.threads(), {"y": recipe.y, "x": recipe.inputs[0].as_bits(), "w": rows}, {})
    return recipe.kernel("gather")
