"""Rules that take a large maximum as a maximum of smaller ones."""

from dataclasses import replace
from itertools import pairwise

from ...model.graph import Layer
from ...model.rewrite import new_layer
from ...ops.pooling import PadMode, Pooling, PoolKind
from ..optimizer.draft import Draft
from .proposal import Changes, Replacement, is_built_in, rule

_LEAST_SEPARATED = 5  # ncnn has kernels of its own for smaller windows


def _radius(draft: Draft, layer: Layer) -> int:
    """Returns the radius of a square max pooling that keeps an image's size, or 0 for any other layer."""
    op = layer.op
    if not (is_built_in(layer, "Pooling") and isinstance(op, Pooling) and draft.rank(layer.inputs[0]) == 3):
        return 0
    if op.kind is not PoolKind.MAX or op.global_pooling or op.adaptive or op.strides != (1, 1):
        return 0
    radius = op.kernel_w // 2
    is_centred = op.pad_mode > PadMode.VALID or {*op.pads[0], *op.pads[1]} == {radius}
    return radius if is_centred and {*op.kernel_size} == {2 * radius + 1} else 0


@rule("Max poolings of one blob now build on each other")
def cascade(draft: Draft, layer: Layer) -> Changes:
    """Turns a pyramid such as 5, 9 and 13 into three poolings of 5 in a row."""
    by_radius = {radius: x for x in draft.readers(layer.inputs[0]) if (radius := _radius(draft, x))}
    if len(by_radius) < 2 or by_radius[min(by_radius)] is not layer:
        return
    first = min(x.index for x in by_radius.values())
    new = [replace(layer, index=first)]
    for smaller, radius in pairwise(sorted(by_radius)):
        old, step = replace(by_radius[radius], index=first), radius - smaller
        settings = {"kernel_w": 2 * step + 1, "pad_left": step, "pad_mode": int(PadMode.VALID)}
        new.append(new_layer(old, "Pooling", new[-1].outputs, old.outputs, {}, **settings))
    yield list(by_radius.values()), new


@rule("A max pooling takes its rows and columns separately")
def separated(draft: Draft, layer: Layer) -> Changes:
    radius = _radius(draft, layer)
    if (size := 2 * radius + 1) < _LEAST_SEPARATED:
        return
    new, valid = Replacement(draft, layer), int(PadMode.VALID)
    rows = new.add("Pooling", layer.inputs[0], kernel_w=size, kernel_h=1, pad_left=radius, pad_top=0, pad_mode=valid)
    new.add("Pooling", rows, kernel_w=1, kernel_h=size, pad_left=0, pad_top=radius, pad_mode=valid)
    yield [layer], new.finished()
