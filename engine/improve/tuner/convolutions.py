"""Rules that spell one convolution in a form for which ncnn may have a better kernel."""

from functools import partial
from itertools import product

import numpy as np

from ...ir.tensor import Array, Constant
from ...model.graph import Layer
from ...ops.filters import Filter
from ..optimizer.draft import Draft
from .proposal import Changes, Replacement, activation_of, float_filter, rule, window_of

_SEQUENCE_TYPES = "Convolution1D", "ConvolutionDepthWise1D", "Deconvolution1D", "DeconvolutionDepthWise1D"
_BLOCKS = 2, 4
_MOST_BLOCKED_OUTPUTS = 64  # a layer with more fills the vectors as it is
_MOST_GROUPS = 32  # by which the arithmetic of a dense layer grows


@rule("A 1-D layer became a 2-D one")
def as_image(draft: Draft, layer: Layer) -> Changes:
    """Runs a sequence as an image of one row, since ncnn's 2-D layers have had far more care."""
    if not (op := float_filter(draft, layer, *_SEQUENCE_TYPES)):
        return
    kernel, new = op.weights["weight"], Replacement(draft, layer)
    outputs, inputs, width = kernel.shape
    settings = window_of(op) | {"stride_h": 1, "dilation_h": 1, "pad_top": 0, "pad_bottom": 0} | activation_of(op)
    if "output_pad_right" in settings:
        settings["output_pad_bottom"] = 0
    if "DepthWise" in layer.type:
        settings["group"] = op.group
    x = new.add("Reshape", layer.inputs[0], w=-1, h=1, c=inputs * op.group)
    y = new.filter(
        layer.type.removesuffix("1D"), x, kernel.reshape((outputs, inputs, 1, width)), op.bias_or_zeros(), **settings
    )
    new.add("Reshape", y, w=-1, h=outputs)
    yield [layer], new.finished()


@rule("A convolution to few channels computes blocks of pixels")
def in_blocks(draft: Draft, layer: Layer) -> Changes:
    """Computes a square of pixels as so many more channels, which fill the vectors, and spreads them out again."""
    op = float_filter(draft, layer, "Convolution")
    if not op or {*op.strides, *op.dilations} != {1} or op.kernel_size == (1, 1):
        return
    kernel, (x,) = op.weights["weight"], layer.inputs
    outputs, inputs, height, width = kernel.shape
    lost_rows, lost_columns = (k - 1 - a - b for k, a, b in zip(op.kernel_size, *op.pads, strict=True))
    if inputs < outputs or min(lost_rows, lost_columns) < 0:
        return
    for side in _BLOCKS:
        if outputs * side**2 > _MOST_BLOCKED_OUTPUTS:
            continue
        shape = outputs * side**2, inputs, height + side - 1, width + side - 1
        settings = window_of(op) | activation_of(op) | {"stride_w": side, "stride_h": side}
        settings["pad_right"] += side - 1
        settings["pad_bottom"] += side - 1
        new, bias = Replacement(draft, layer), op.bias_or_zeros().repeat(side**2)
        y = new.filter("Convolution", x, kernel.map(partial(_shifted, side), shape), bias, **settings)
        y = new.add("PixelShuffle", y, factor=side)
        # The last blocks may overhang. A piece of the input shows how large the output is, at any size.
        new.add("Crop", y, new.crop(x, outputs, h_margin=lost_rows, w_margin=lost_columns))
        yield [layer], new.finished()


def _shifted(side: int, kernel: Array) -> Array:
    """Returns a copy of the kernel for each pixel of a block, moved to that pixel."""
    outputs, inputs, height, width = kernel.shape
    copies = np.zeros((outputs, side, side, inputs, height + side - 1, width + side - 1), np.float32)
    for row, column in product(range(side), repeat=2):
        copies[:, row, column, :, row : row + height, column : column + width] = kernel
    return copies


@rule("A grouped layer became a dense one")
def ungrouped(draft: Draft, layer: Layer) -> Changes:
    """Fills the weights between the groups with zeros. ncnn runs each group as a layer of its own, with copies."""
    op = float_filter(draft, layer, "ConvolutionDepthWise", "DeconvolutionDepthWise")
    if not op or op.group > _MOST_GROUPS:
        return
    if layer.type == "ConvolutionDepthWise" and op.group == op.num_output and op.group % 4 == 0:
        return  # it has packed kernels of its own
    new, type = Replacement(draft, layer), layer.type.removesuffix("DepthWise")
    new.filter(type, layer.inputs[0], dense_kernel(op), op.bias_or_zeros(), **window_of(op), **activation_of(op))
    yield [layer], new.finished()


def dense_kernel(op: Filter) -> Constant:
    """Returns the kernel with which a layer of one group computes the same."""
    kernel, groups = op.weights["weight"], op.group
    outputs, inputs, *size = kernel.shape

    def spread(values: Array) -> Array:
        dense = np.zeros((groups, outputs // groups, groups, inputs, *size), np.float32)
        dense[range(groups), :, range(groups)] = values.reshape(groups, -1, inputs, *size)
        return dense

    return kernel.map(spread, (outputs, groups * inputs, *size))


@rule("A 1×1 convolution no longer computes its border")
def border_afterwards(draft: Draft, layer: Layer) -> Changes:
    """Pads the output of a 1×1 convolution instead of its input, since each channel's border is a constant."""
    op = float_filter(draft, layer, "Convolution")
    if not op or {*op.kernel_size, *op.strides} != {1} or not any(op.pads[0] + op.pads[1]):
        return
    if getattr(op, "pad_value", 0):
        return
    new, ((top, left), (bottom, right)) = Replacement(draft, layer), op.pads
    y = new.filter("Convolution", layer.inputs[0], op.weights["weight"], op.bias_or_zeros(), **activation_of(op))
    sides = {"top": top, "bottom": bottom, "left": left, "right": right}
    new.add("Padding", y, weights={"values": op.activate(op.bias_or_zeros())}, per_channel_size=op.num_output, **sides)
    yield [layer], new.finished()
