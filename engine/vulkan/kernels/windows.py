"""The constants of window.glsl."""

from collections.abc import Sequence

from ...ir.primitives import Pair
from ...ir.tensor import Shape
from .recipe import Values

_NAMES = (
    *("x_height", "x_width", "y_height", "y_width", "pad_top", "pad_left", "kernel_height", "kernel_width"),
    *("stride_down", "stride_across", "dilation_down", "dilation_across"),
)


def window_values(x: Shape, y: Shape, kernel: Sequence[int], stride: Pair, dilation: Pair, pad: Pair) -> Values:
    return dict(zip(_NAMES, (*x[1:], *y[1:], *pad, *kernel, *stride, *dilation), strict=True))
