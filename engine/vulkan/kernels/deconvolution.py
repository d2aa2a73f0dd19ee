"""Deconvolution: as a convolution that makes all phases of the stride, as a product and col2im, or direct."""

from math import prod

import numpy as np

from ...config import Mask
from ...ir.primitives import Convolution, Deconvolution
from ...ir.tensor import Array, Tensor, divide_up, round_up
from .convolution import as_product, direct
from .products import PARTIAL_SUMS, Arithmetic, Finish, Product, collect, finish_of, store_weights, weighted_arithmetic
from .recipe import GpuKernel, Recipe, padded
from .tiling import Form
from .windows import window_of

# By phases, a kernel is padded to whole strides, and the border gets cells of its own. Up to this many times the
# products of col2im are worth its trip through memory, by whether cooperative matrices do them.
_BEARABLE_WORK = {False: 1.5, True: 2.5}


def deconvolution(recipe: Recipe, layer: Deconvolution) -> GpuKernel:
    arithmetic, config = weighted_arithmetic(recipe, layer), recipe.config
    outputs, _, *kernel = layer.weights.shape
    finish = finish_of(recipe, layer.epilogue, outputs)
    shares = (prod(kernel) * round_up(outputs, 4), prod(layer.x.shape[1:]))
    multiplies = layer.groups == 1 and config.conv != "direct" and Mask.GEMM not in config.mask
    phases = _by_phases(layer, max(4, recipe.y.pack)) if multiplies else None
    bearable = _BEARABLE_WORK[bool(arithmetic.matrix)] * prod(shares)
    if phases and phases.y.size * prod(phases.weights.shape[2:]) <= bearable:
        name = f"{as_product(recipe, phases, arithmetic, _phased(finish, layer, phases))} phases"
    elif multiplies and PARTIAL_SUMS.nbytes(shares) <= recipe.capabilities.max_buffer_bytes:
        name = f"{_col2im(recipe, layer, arithmetic, finish)} col2im"
    else:
        name = direct(recipe, layer, arithmetic.without_matrices(), finish)
    return recipe.kernel(name, arithmetic.precision)


def _by_phases(layer: Deconvolution, pack: int) -> Convolution | None:
    """The convolution of stride 1 whose every cell holds stride × stride output cells, in the order of phases.glsl.

    The output cells at one phase of the stride all take the same taps: those at that phase, in reverse.
    None if a dilation mixes the phases.
    """
    if any(stride > 1 and dilation > 1 for stride, dilation in zip(layer.stride, layer.dilation, strict=True)):
        return None
    outputs, inputs, *kernel = layer.weights.shape
    taps, cells, pads = [], [], []
    for axis, (stride, trim) in enumerate(zip(layer.stride, layer.trim, strict=True)):
        taps.append(divide_up(kernel[axis], stride))
        cells.append(divide_up(trim % stride + layer.y.shape[1 + axis], stride))
        pads.append((taps[axis] - 1) * layer.dilation[axis] - trim // stride)
    (down, across), whole = layer.stride, round_up(outputs, pack)

    def arranged(weights: Array) -> Array:
        weights = padded(weights, whole, inputs, taps[0] * down, taps[1] * across)
        weights = weights.reshape(whole // pack, pack, inputs, taps[0], down, taps[1], across)
        return np.flip(weights, (3, 5)).transpose(0, 4, 6, 1, 2, 3, 5)

    channels = whole * down * across
    return Convolution(
        x=layer.x,
        y=Tensor((channels, *cells), layer.y.dtype),
        weights=layer.weights.map(arranged, (channels, inputs, *taps)),
        dilation=layer.dilation,
        pad=(pads[0], pads[1]),
    )


def _phased(finish: Finish, layer: Deconvolution, phases: Convolution) -> Finish:
    """`finish`, with the constants of phases.glsl."""
    (down, across), (top, left) = layer.stride, layer.trim
    values = {
        "PHASED": True,
        "PHASES_DOWN": down,
        "PHASES_ACROSS": across,
        "sums_width": phases.y.shape[2],
        "phased_height": layer.y.shape[1],
        "phased_width": layer.y.shape[2],
        "trim_top": top % down,
        "trim_left": left % across,
    }
    return Finish(finish.operands, {**finish.values, **values})


def _col2im(recipe: Recipe, layer: Deconvolution, arithmetic: Arithmetic, finish: Finish) -> str:
    """One product gives what every input cell adds through every tap; col2im then gathers each output's share."""
    outputs, inputs, *kernel = layer.weights.shape
    taps, whole, cells = prod(kernel), round_up(outputs, 4), prod(layer.x.shape[1:])

    def by_tap() -> Array:
        return padded(layer.weights.read().reshape(outputs, inputs, taps), whole, inputs, taps).transpose(2, 0, 1)

    weights = store_weights(recipe, arithmetic, taps * whole, 1, inputs, by_tap)
    shares = recipe.scratch((taps * whole, cells), PARTIAL_SUMS)
    product = Product(arithmetic, Form.POINTWISE, taps * whole, cells, inputs)
    name = product.run(recipe, {"x": recipe.inputs[0], "w": weights}, Finish.plain(shares))
    collect(recipe, arithmetic, shares, taps, recipe.y.inner, finish, window_of(layer))
    return name
