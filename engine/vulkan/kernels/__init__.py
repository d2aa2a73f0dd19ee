"""Chooses the dispatches for each primitive. This is arithmetic on `Capabilities`, and touches no device."""

from collections.abc import Callable, Mapping, Sequence
from math import prod
from typing import Any

from ...config import Config
from ...ir import primitives as p
from ...ir.layouts import Layout
from ...ir.merged import FinishedNormalize, Formula, Remapped, Separable
from ...ir.tensor import Shape
from ...support.units import format_bytes
from ..capabilities import Capabilities, Workaround
from . import convolution, deconvolution, matrices, moves, pointwise, reductions, separable
from .placement import BUFFER, IMAGE
from .recipe import GpuKernel, Recipe

_WRITERS: Mapping[type, Callable[[Recipe, Any], GpuKernel]] = {
    p.Concat: moves.concat,
    p.Convolution: convolution.convolution,
    p.Copy: moves.copy,
    p.Deconvolution: deconvolution.deconvolution,
    p.Dense: matrices.dense,
    p.Elementwise: pointwise.elementwise,
    p.Gather: moves.gather,
    p.MatMul: matrices.matmul,
    p.Normalize: reductions.normalize,
    p.Pad: moves.pad,
    p.Pool: reductions.pool,
    p.Recurrent: reductions.recurrent,
    p.Reduce: reductions.reduce,
    p.Resample: pointwise.resample,
    p.Sample: pointwise.sample,
    p.Softmax: reductions.softmax,
    FinishedNormalize: reductions.normalize,
    Formula: pointwise.formula,
    Separable: separable.separable,
}
MOST_BUFFERS = 6  # that a shader declares, used or not
_MOST_TURNS = 60_000


def choose(
    primitive: p.Primitive, offered: Sequence[Layout | None], config: Config, capabilities: Capabilities
) -> GpuKernel:
    recipe = Recipe(config, capabilities)
    resident = [layout if layout and layout.storage in (BUFFER, IMAGE) else None for layout in offered]
    reader, remaps = (primitive.reader, primitive.remaps) if isinstance(primitive, Remapped) else (primitive, {})
    recipe.place([*primitive.inputs, primitive.y], _packs(reader, resident, config))
    for at, x in enumerate(reader.inputs):
        if x in remaps:
            recipe.remap(at, x.shape, remaps[x])
    return _WRITERS[type(reader)](recipe, reader)


def gains_from(merged: p.Primitive, config: Config, capabilities: Capabilities) -> bool:
    if isinstance(merged, Separable):
        return separable.pays(Recipe(config, capabilities), merged)
    if isinstance(merged, Formula):
        return pointwise.holds(merged)
    return True


def _packs(primitive: p.Primitive, offered: Sequence[Layout | None], config: Config) -> list[int | bool]:
    """Every shader takes every packing, so an input is converted only where that pays."""
    inputs, y = primitive.inputs, primitive.y
    kept = [layout.pack if layout else x.rank > 2 for x, layout in zip(inputs, offered, strict=True)]
    if config.pack != "auto":
        return [*kept, False]
    if isinstance(primitive, p.MatMul | p.Dense):
        return [False] * (len(inputs) + 1)
    if isinstance(primitive, p.Convolution | p.Deconvolution):
        first = primitive.depthwise if isinstance(primitive, Separable) else primitive
        reread = prod(first.weights.shape[2:]) > 1 and kept[0] == 1
        return [reread or kept[0], *kept[1:], True]
    packed = [pack is True or pack > 1 for pack in kept]
    if isinstance(primitive, p.Copy):  # channels stay channels as long as the planes are untouched or cropped
        x = primitive.x
        same_planes = x.rank == y.rank and (x.shape[1:] == y.shape[1:] or x.shape[0] == y.shape[0])
        return [*kept, packed[0] and y.rank > 2 and same_planes]
    largest = max(range(len(inputs)), key=lambda at: (inputs[at].size, offered[at] is not None), default=None)
    return [*kept, largest is not None and packed[largest] and y.rank > 2]


def convert(shape: Shape, source: Layout, target: Layout, config: Config, capabilities: Capabilities) -> GpuKernel:
    recipe = Recipe(config, capabilities)
    recipe.bind([shape, shape], [source, target])
    moves.change_layout(recipe, recipe.inputs[0], recipe.y)
    return recipe.kernel("convert")


def refusal(primitive: p.Primitive, config: Config, capabilities: Capabilities) -> str | None:
    if capabilities.max_buffers < MOST_BUFFERS:
        return f"the device binds only {capabilities.max_buffers} buffers to a shader"
    limit = capabilities.max_buffer_bytes
    dispatches = choose(primitive, [None] * len(primitive.inputs), config, capabilities).dispatches
    sizes = [operand.nbytes for dispatch in dispatches for operand in dispatch.operands.values()]
    sizes += [x.size * x.dtype.numpy.itemsize for x in (*primitive.inputs, primitive.y)]  # as the host has them
    if (largest := max(sizes)) > limit:
        return f"it needs a buffer of {format_bytes(largest)}, and the device binds at most {format_bytes(limit)}"
    if Workaround.SHORT_LOOPS in capabilities.workarounds and max(d.turns for d in dispatches) > _MOST_TURNS:
        return "its loops are longer than this driver runs"
    return None
