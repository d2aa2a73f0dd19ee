"""Rules that do the arithmetic of an enlargement at the small size."""

from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np

from ...ir.primitives import Border
from ...ir.tensor import Array
from ...model.graph import Layer
from ...ops.filters import Filter
from ...ops.interp import Interp, Method
from ...ops.slicing import Padding
from ..optimizer.draft import Draft
from .proposal import Changes, Replacement, activation_of, float_filter, is_built_in, is_one_by_one, rule

_MOST_PHASE_LAYERS = 16


def _resizing(draft: Draft, layer: Layer | None) -> Interp | None:
    if layer and is_built_in(layer, "Interp") and isinstance(layer.op, Interp) and draft.rank(layer.inputs[0]) == 3:
        return layer.op
    return None


@rule("A 1×1 convolution moved before its Interp")
def before_interp(draft: Draft, layer: Layer) -> Changes:
    op, earlier = float_filter(draft, layer, "Convolution"), draft.sole_source(layer)
    if not (op and is_one_by_one(op) and earlier and (interp := _resizing(draft, earlier))):
        return
    if interp.size_expr or (op.activation and interp.method is not Method.NEAREST):
        return
    small = draft.unused_name(f"{layer.name}_small")
    first = replace(layer, inputs=earlier.inputs[:1], outputs=(small,))
    yield (
        [earlier, layer],
        [first, replace(earlier, index=layer.index, inputs=(small, *earlier.inputs[1:]), outputs=layer.outputs)],
    )


@rule("An Interp and its convolution became a convolution and a PixelShuffle")
def doubled(draft: Draft, layer: Layer) -> Changes:
    """Convolves before doubling by the nearest pixel, with a kernel for each of the four pixels that one becomes."""
    op = float_filter(draft, layer, "Convolution")
    if not op or {*op.strides, *op.dilations} != {1} or op.kernel_size not in ((3, 3), (5, 5)):
        return
    radius, pads, old = op.kernel_size[0] // 2, {*op.pads[0], *op.pads[1]}, [layer]
    earlier = draft.sole_source(layer)
    if earlier and pads == {0} and _repeats_edge(earlier, radius):
        old, earlier = [earlier, layer], draft.sole_source(earlier)
    elif pads != {radius}:
        return
    if not (earlier and (interp := _resizing(draft, earlier)) and _doubles(interp)):
        return
    new, (x,), kernel = Replacement(draft, layer), earlier.inputs, op.weights["weight"]
    settings = activation_of(op)
    if pads == {0}:
        x = new.add("Padding", x, top=1, bottom=1, left=1, right=1, border=int(Border.EDGE))
    else:
        settings |= {"pad_left": 1, "pad_value": getattr(op, "pad_value", 0.0)}
    # For each pixel of a pair, which of three small pixels each tap falls on.
    falls_on = np.eye(3)[(np.arange(2)[:, None] + np.arange(-radius, radius + 1)) // 2 + 1]
    merged = kernel.map(
        lambda values: np.einsum("oihw,ahy,bwx->oabiyx", values, falls_on, falls_on, optimize=True),
        (4 * op.num_output, kernel.shape[1], 3, 3),
    )
    new.add("PixelShuffle", new.filter("Convolution", x, merged, op.bias_or_zeros().repeat(4), **settings), factor=2)
    yield [earlier, *old], new.finished()


def _doubles(op: Interp) -> bool:
    is_sized = op.out_height or op.out_width or op.size_expr or op.dynamic_target_size or op.input_count > 1
    return op.method is Method.NEAREST and op.height_scale == op.width_scale == 2 and not is_sized


def _repeats_edge(layer: Layer, width: int) -> bool:
    """Whether the layer pads a doubled image with copies of its edge. Reflecting one pixel does that too."""
    op = layer.op
    if not isinstance(op, Padding) or {op.top, op.bottom, op.left, op.right} != {width} or op.front or op.behind:
        return False
    return op.border is Border.EDGE or (op.border is Border.REFLECT and width == 1)


@rule("A deconvolution became convolutions and a PixelShuffle")
def by_phases(draft: Draft, layer: Layer) -> Changes:
    """Computes each position within the stride by a convolution with the taps that reach it."""
    op = float_filter(draft, layer, "Deconvolution", "DeconvolutionDepthWise")
    if not op or {*op.dilations} != {1} or len({*op.strides}) > 1:
        return
    stride, kernel, (x,) = op.strides[0], op.weights["weight"], layer.inputs
    if op.group > 1 and stride**2 > _MOST_PHASE_LAYERS:
        return
    taps = [-(-size // stride) for size in op.kernel_size]
    phases = kernel.map(partial(_phases, stride, taps), (op.num_output, stride**2, kernel.shape[1], *taps))
    pads, margins = _edges(op, taps)
    new, settings = Replacement(draft, layer), pads | activation_of(op)
    if op.group == 1:
        whole = phases.reshape((op.num_output * stride**2, *phases.shape[2:]))
        y = new.filter("Convolution", x, whole, op.bias_or_zeros().repeat(stride**2), **settings)
    else:  # ncnn is quick only with one output for each input channel
        shape = (op.num_output, *phases.shape[2:])
        kernels = (phases.map(partial(np.take, indices=phase, axis=1), shape) for phase in range(stride**2))
        parts = [
            new.filter("ConvolutionDepthWise", x, k, op.bias_or_zeros(), group=op.group, **settings) for k in kernels
        ]
        y = new.add("Concat", *parts) if stride > 1 else parts[0]
    if stride > 1:
        y = new.add("PixelShuffle", y, factor=stride, mode=int(op.group > 1))
    if any(margins.values()):
        new.crop(y, **margins)
    yield [layer], new.finished()


def _phases(stride: int, taps: list[int], kernel: Array) -> Array:
    """Returns a deconvolution's kernel as `[output, phase, input, row, column]`, flipped for convolving."""
    height, width = kernel.shape[2:]
    whole = np.pad(kernel, [(0, 0), (0, 0), (0, taps[0] * stride - height), (0, taps[1] * stride - width)])
    parts = [whole[:, :, row::stride, column::stride] for row, column in product(range(stride), repeat=2)]
    return np.stack(parts, 1)[..., ::-1, ::-1]


def _edges(op: Filter, taps: list[int]) -> tuple[dict[str, int], dict[str, int]]:
    """Returns the pads of the convolutions, and the margins that are then left to cut off."""
    stride, extras = op.strides[0], op.per_axis("output_pad_bottom", "output_pad_right")
    names = (("pad_top", "h_offset"), ("pad_bottom", "h_margin")), (("pad_left", "w_offset"), ("pad_right", "w_margin"))
    pads, margins = {}, {}
    for axis, count in enumerate(taps):
        surplus = count * stride - op.kernel_size[axis] - extras[axis]
        for (pad, margin), cut in zip(names[axis], (op.pads[0][axis], op.pads[1][axis] + surplus), strict=True):
            skipped = min(cut // stride, count - 1)  # whole strides need not be computed
            pads[pad], margins[margin] = count - 1 - skipped, cut - skipped * stride
    return pads, margins
