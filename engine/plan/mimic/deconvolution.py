"""Deconvolution as ncnn sums it: over the input channels for each tap, and then over the taps.

Our kernels take all of an output's terms in one sum. In fp16 that loses more digits, and overflows elsewhere.
"""

import numpy as np

from ...ir.primitives import Convolution, Deconvolution, Epilogue
from ...ir.tensor import Array, Constant, DType, Tensor, divide_up, strides_of
from ...ops.builder import Builder


def by_taps(builder: Builder, p: Deconvolution, on_gpu: bool) -> Tensor:
    """Adds the steps of `p` up to its bias, without the activation, and returns their result.

    Along an axis, output cell i·stride + phase takes tap turn·stride + phase from input cell i − turn·dilation.
    """
    x, strides = p.x, list(p.stride)
    for axis in (0, 1):
        if p.dilation[axis] > 1:  # that rule then holds only at stride 1
            x, strides[axis] = builder.spread(x, 1 + axis, strides[axis]), 1
    outputs, inputs, *kernel = p.weights.shape
    turns = [divide_up(kernel[axis], strides[axis]) for axis in (0, 1)]
    cells = [divide_up(p.trim[axis] + p.y.shape[1 + axis], strides[axis]) for axis in (0, 1)]
    top, left = ((turns[axis] - 1) * p.dilation[axis] for axis in (0, 1))
    height, width = turns[0] * strides[0], turns[1] * strides[1]

    def tap_by_tap(weights: Array) -> Array:
        return np.pad(weights, [(0, 0), (0, 0), (0, height - kernel[0]), (0, width - kernel[1])]).transpose(0, 2, 3, 1)

    shares = Tensor((outputs * height * width, top + cells[0], left + cells[1]), DType.FLOAT)
    weights = p.weights.map(tap_by_tap, (shares.shape[0], inputs, 1, 1))
    builder.add(Convolution(x=x, y=shares, weights=weights, groups=p.groups, pad=(top, left)))

    # The shares of each output cell go into one column, in the order in which ncnn adds them.
    channel, tap_down, tap_across, row, _ = strides_of((outputs, height, width, *shares.shape[1:]))
    down, across = strides[0] * tap_down - p.dilation[0] * row, strides[1] * tap_across - p.dilation[1]
    first = top * row + left
    if on_gpu:
        first, down, across = first + (turns[0] - 1) * down + (turns[1] - 1) * across, -down, -across
    extents = (outputs, *turns, cells[0], strides[0], cells[1], strides[1])
    untrimmed = (outputs, cells[0] * strides[0], cells[1] * strides[1])
    terms, positions = turns[0] * turns[1], untrimmed[1] * untrimmed[2]
    steps = (channel, down, across, row, tap_down, 1, tap_across)
    columns = builder.copy(shares, (outputs, terms, positions), extents, steps, first)

    y, ones = Tensor((outputs, 1, positions), DType.FLOAT), Constant.of(np.ones((outputs, 1, terms, 1), np.float32))
    builder.add(Convolution(x=columns, y=y, weights=ones, groups=outputs, epilogue=Epilogue(p.epilogue.bias)))
    return builder.crop(builder.reshape(y, untrimmed), (0, *p.trim), p.y.shape)
