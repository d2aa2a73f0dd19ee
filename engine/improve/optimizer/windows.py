"""Rules that replace a layer with a type that ncnn runs faster, or merge padding into a convolution."""

from dataclasses import replace

from ...ir.primitives import Border
from ...model.graph import Layer
from ...model.rewrite import new_layer, with_settings
from ...ops.convolution import Convolution, ConvolutionDepthWise
from ...ops.reduction import Reduction, ReductionKind
from ...ops.slicing import Padding
from .draft import Draft
from .rules import rule


@rule("A mean became global pooling")
def mean(draft: Draft, layer: Layer) -> bool:
    """Replaces a mean over the height and the width, taken in one layer or in two, with global pooling."""
    if not (axes := _mean_axes(draft, layer)):
        return False
    old = [layer]
    if draft.rank(layer.inputs[0]) == 2 and axes == {1} and (earlier := draft.sole_source(layer)):
        old, axes = [earlier, layer], {1, 2} if _mean_axes(draft, earlier) in ({1}, {2}) else set()
    if axes != {1, 2} or draft.rank(old[0].inputs[0]) != 3:
        return False
    return draft.swap(old, [new_layer(layer, "Pooling", old[0].inputs, layer.outputs, kind=1, global_pooling=1)])


def _mean_axes(draft: Draft, layer: Layer) -> set[int]:
    op = layer.op
    if not isinstance(op, Reduction) or (op.operation, op.coeff) != (ReductionKind.MEAN, 1):
        return set()
    rank = draft.rank(layer.inputs[0])
    return {axis % rank for axis in op.axes} if rank and not (op.keepdims or op.reduce_all) else set()


@rule("A Convolution of a vector became an InnerProduct")
def dense(draft: Draft, layer: Layer) -> bool:
    op = layer.op
    if not isinstance(op, Convolution) or op.requantizes or draft.rank(layer.outputs[0]) != 1:
        return False
    names = "num_output", "bias_term", "weight_data_size", "int8_scale_term", "activation", "activation_params"
    settings = {name: getattr(op, name) for name in names if getattr(op, name)}
    return draft.swap([layer], [new_layer(layer, "InnerProduct", layer.inputs, layer.outputs, op.weights, **settings)])


@rule("Padding went into its convolution")
def padding(draft: Draft, layer: Layer) -> bool:
    op = layer.op
    if not isinstance(op, Convolution | ConvolutionDepthWise) or (earlier := draft.sole_source(layer)) is None:
        return False
    pad, own = earlier.op, op.pads[0] + op.pads[1]
    if not isinstance(pad, Padding) or pad.border is not Border.CONSTANT or draft.rank(layer.inputs[0]) != 3:
        return False
    # An int8 layer does not scale its padding's value.
    clashes = (any(own) and op.pad_value != pad.value) or (op.int8_scale_term and pad.value)
    if clashes or min(own) < 0 or pad.per_channel_size or pad.front or pad.behind:
        return False
    sides = {f"pad_{x}": getattr(op, f"pad_{x}") + getattr(pad, x) for x in ("left", "right", "top", "bottom")}
    merged = replace(layer, inputs=(*earlier.inputs, *layer.inputs[1:]))
    return draft.swap([earlier, layer], [with_settings(merged, {}, pad_value=pad.value, **sides)])
