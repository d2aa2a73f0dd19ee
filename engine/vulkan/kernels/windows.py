"""The constants of window.glsl."""

from collections.abc import Sequence

from ...ir.primitives import Convolution, Deconvolution, Pair
from ...ir.tensor import Shape
from .recipe import Values, as_float

_NAMES = (
    *("x_height", "x_width", "y_height", "y_width", "pad_top", "pad_left", "kernel_height", "kernel_width"),
    *("stride_down", "stride_across", "dilation_down", "dilation_across"),
)


def window_values(x: Shape, y: Shape, kernel: Sequence[int], stride: Pair, dilation: Pair, pad: Pair) -> Values:
    return dict(zip(_NAMES, (*x[1:], *y[1:], *pad, *kernel, *stride, *dilation), strict=True))


def window_of(layer: Convolution | Deconvolution) -> Values:
    pad, fill = (layer.pad, layer.pad_value) if isinstance(layer, Convolution) else (layer.trim, 0.0)
    window = window_values(layer.x.shape, layer.y.shape, layer.weights.shape[2:], layer.stride, layer.dilation, pad)
    return {"pad_value": as_float(fill), **window}
