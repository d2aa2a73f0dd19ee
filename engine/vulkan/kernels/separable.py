"""A depthwise convolution inside the pointwise one after it, which saves a dispatch: see filter.glsl."""

from dataclasses import replace
from math import prod

import numpy as np

from ...config import Mask
from ...ir.merged import Separable
from ...ir.tensor import Array, round_up
from .convolution import implicit_product
from .products import Product, finish_of, scaling_of, store_weights, weighted_arithmetic
from .recipe import GpuKernel, Recipe, function_values, padded
from .tiling import Form
from .windows import window_of

_MOST_TAPS, _TAPS_IN_FLIGHT = 25, 9
_DISPATCH_US, _TAP_US = 3.5, 3e-5  # a depthwise convolution alone: to start, and for each product of each core


def pays(recipe: Recipe, layer: Separable) -> bool:
    """Each block of output channels repeats the depthwise sums, which can cost more than a dispatch does."""
    arithmetic, config, taps = weighted_arithmetic(recipe, layer), recipe.config, _taps(layer)
    if not arithmetic.matrix or config.conv == "direct" or Mask.GEMM in config.mask or taps > _MOST_TAPS:
        return False
    depthwise_us = _DISPATCH_US + _TAP_US * layer.x.size * taps / recipe.capabilities.cores
    apart_us = depthwise_us + implicit_product(layer, arithmetic).tiling(recipe)[1]
    return _product(recipe, layer).tiling(recipe)[1] < apart_us


def separable(recipe: Recipe, layer: Separable) -> GpuKernel:
    product, depthwise, taps = _product(recipe, layer), layer.depthwise, _taps(layer)
    arithmetic, channels = product.arithmetic, product.depth
    shape = round_up(channels, arithmetic.grain), taps + 1

    def filters() -> Array:
        bias = depthwise.epilogue.bias.read() if depthwise.epilogue.bias else np.zeros(channels, np.float32)
        return padded(np.column_stack([depthwise.weights.read().reshape(channels, taps), bias.ravel()]), *shape)

    operands = {
        "x": recipe.inputs[0],
        "v": recipe.constant(shape, arithmetic.weight_layout, filters),
        "w": store_weights(recipe, arithmetic, product.channels, 1, channels, layer.weights.read),
    }
    name = product.run(recipe, operands, finish_of(recipe, layer.epilogue, product.channels))
    return recipe.kernel(f"depthwise {name}", arithmetic.precision)


def _taps(layer: Separable) -> int:
    return prod(layer.depthwise.weights.shape[2:])


def _product(recipe: Recipe, layer: Separable) -> Product:
    epilogue, taps = layer.depthwise.epilogue, _taps(layer)
    values = {
        "FILTER_TAPS": taps,
        "CHUNK": max(count for count in range(1, _TAPS_IN_FLIGHT + 1) if taps % count == 0),
        **window_of(layer.depthwise),
        **function_values("filter_activation", epilogue.activation),
        **{f"filter_{name}": value for name, value in scaling_of(epilogue).items()},
    }
    pointwise = implicit_product(layer, weighted_arithmetic(recipe, layer))
    return replace(pointwise, form=Form.FILTERED, values=values, filter_taps=taps)
