"""Convolution: direct, as a matrix product, or by Winograd's method."""

from math import prod, sqrt

import numpy as np

from ...config import Mask
from ...ir.layouts import Element, Layout
from ...ir.primitives import Convolution, Deconvolution
from ...ir.tensor import Array, divide_up, round_up
from .patches import PatchSize, best_patches
from .products import PARTIAL_SUMS, Arithmetic, Finish, Product, finish_of, store_weights, weighted_arithmetic
from .recipe import GpuKernel, Recipe, padded
from .tiling import WINOGRAD_TRANSFORMS_US, Form, direct_tile
from .windows import window_of

_WHOLE_QUADS, _DEPTHWISE, _LANE_BY_LANE = range(3)
_WINOGRAD_TILES = {"winograd23": 2, "winograd43": 4}
_WINOGRAD_POINTS = {2: (0, 1, -1), 4: (0, sqrt(0.5), -sqrt(0.5), sqrt(2), -sqrt(2))}  # and infinity
_UNROLLED_TAPS = 49
_WORTH_COMPILING = 2e6  # operations from which a software driver gains by a large tile


def convolution(recipe: Recipe, layer: Convolution) -> GpuKernel:
    arithmetic = weighted_arithmetic(recipe, layer)
    if not _groups_hold_whole(layer, arithmetic.grain):
        arithmetic = arithmetic.without_matrices()
    method = _method(recipe, layer, arithmetic)
    finish = finish_of(recipe, layer.epilogue, layer.y.shape[0])
    if recipe.config.mimics and arithmetic.sums == "half":
        finish = Finish(finish.operands, {**finish.values, "SUMS_BY_QUADS": True})
    if method == "direct":
        name = direct(recipe, layer, arithmetic.without_matrices(), finish)
    elif method == "gemm":
        name = as_product(recipe, layer, arithmetic, finish)
    else:
        name = f"{method} {_winograd(recipe, layer, arithmetic, _WINOGRAD_TILES[method], finish)}"
    return recipe.kernel(name, arithmetic.precision)


def as_product(recipe: Recipe, layer: Convolution, arithmetic: Arithmetic, finish: Finish) -> str:
    """Adds the dispatches of the faster kind of matrix product, and returns their name."""
    product = implicit_product(layer, arithmetic)
    size = None if recipe.capabilities.software else PatchSize.of(layer, arithmetic)
    if size and (best := best_patches(size, recipe.capabilities)) and best[1] < product.tiling(recipe)[1]:
        return best[0].run(recipe, layer, arithmetic, finish)
    weights = store_weights(recipe, arithmetic, layer.y.shape[0], product.taps, product.depth, layer.weights.read)
    return product.run(recipe, {"x": recipe.inputs[0], "w": weights}, finish)


def _groups_hold_whole(layer: Convolution | Deconvolution, grain: int) -> bool:
    """Whether no grain of inputs, and no quad of outputs, spans two groups."""
    outputs, inputs = layer.weights.shape[:2]
    return layer.groups == 1 or inputs % grain == outputs // layer.groups % 4 == 0


def _method(recipe: Recipe, layer: Convolution, arithmetic: Arithmetic) -> str:
    config, allowed = recipe.config, ["direct"]
    if _groups_hold_whole(layer, 4) and Mask.GEMM not in config.mask:
        allowed.append("gemm")
    shape = (layer.groups, layer.weights.shape[2:], layer.stride, layer.dilation)
    if shape == (1, (3, 3), (1, 1), (1, 1)) and arithmetic.sums != "integer" and Mask.WINOGRAD not in config.mask:
        allowed += [name for name, tile in _WINOGRAD_TILES.items() if _winograd_fits(recipe, layer, tile)]
    if config.conv in allowed:
        return config.conv
    if recipe.capabilities.software:  # there it compiles and runs fastest; the two keys ask for a matrix product
        return "gemm" if "gemm" in allowed and "on" in (config.coopmat, config.shared) else "direct"
    estimates = {}
    if "gemm" in allowed:
        estimates["gemm"] = implicit_product(layer, arithmetic).tiling(recipe)[1]
    # In 16 bits the transforms lose digits, and can overflow where the plain sum does not.
    suits = arithmetic.weights is Element.FP32 and arithmetic.sums == "fp32" and min(layer.weights.shape[:2]) >= 16
    for name in _WINOGRAD_TILES.keys() & allowed if suits else ():
        product = _winograd_product(layer, arithmetic, _WINOGRAD_TILES[name])
        estimates[name] = product.tiling(recipe)[1] + WINOGRAD_TRANSFORMS_US
    return min(sorted(estimates), key=estimates.__getitem__, default="direct")


def implicit_product(layer: Convolution, arithmetic: Arithmetic) -> Product:
    outputs, inputs, *kernel = layer.weights.shape
    channels, columns = outputs // layer.groups, prod(layer.y.shape[1:])
    if layer.is_pointwise:
        return Product(arithmetic, Form.POINTWISE, channels, columns, inputs, batches=layer.groups)
    return Product(arithmetic, Form.WINDOWS, channels, columns, inputs, prod(kernel), layer.groups, window_of(layer))


def direct(recipe: Recipe, layer: Convolution | Deconvolution, arithmetic: Arithmetic, finish: Finish) -> str:
    outputs, inputs, *kernel = layer.weights.shape
    taps, group_outputs, y = prod(kernel), outputs // layer.groups, recipe.y
    cost = 2.0 * layer.y.size * inputs * taps
    if _groups_hold_whole(layer, 4):
        grouping, name, turns = _WHOLE_QUADS, "direct", divide_up(inputs, 4)
        weights = store_weights(recipe, arithmetic, outputs, taps, inputs, layer.weights.read)
        height, width, quads = 2, 2, 2 if layer.groups == 1 or group_outputs % 8 == 0 else 1
        if recipe.capabilities.software and recipe.config.conv != "direct":
            height, width, quads = (2, 4, quads) if cost > _WORTH_COMPILING else (1, 1, 1)
    else:
        depthwise = inputs == group_outputs == 1
        grouping, name, turns = (_DEPTHWISE, "depthwise", 1) if depthwise else (_LANE_BY_LANE, "grouped", inputs)
        weights = recipe.constant((outputs, inputs * taps), arithmetic.weight_layout, layer.weights.read)
        (height, width), quads = direct_tile(y.threads(), recipe.capabilities), 1
    tiles = divide_up(y.shape[1], height) * divide_up(y.shape[2], width)
    values = {
        "GROUPING": grouping,
        "TILE_HEIGHT": height,
        "TILE_WIDTH": width,
        "TILE_QUADS": quads,
        "TRANSPOSED": isinstance(layer, Deconvolution),
        "UNROLLED": not recipe.capabilities.software and taps <= (9 if grouping == _WHOLE_QUADS else _UNROLLED_TAPS),
        "group_inputs": turns,
        "group_outputs": group_outputs if layer.groups > 1 else round_up(outputs, 8),
        **finish.values,
        **window_of(layer),
    }
    threads = y.threads(tiles) if quads == 1 else divide_up(outputs, 8) * tiles
    operands = {**finish.operands, "x": recipe.inputs[0], "w": weights}
    recipe.each("direct", threads, operands, values, arithmetic.sums, cost, turns * (taps + 1))
    return f"{name} {height}x{width}" + (f"x{quads}" if quads > 1 else "")


def _winograd_tiles(layer: Convolution, tile: int) -> int:
    return divide_up(layer.y.shape[1], tile) * divide_up(layer.y.shape[2], tile)


def _winograd_fits(recipe: Recipe, layer: Convolution, tile: int) -> bool:
    outputs, inputs = (round_up(channels, 8) for channels in layer.weights.shape[:2])
    largest = max(outputs * inputs, max(outputs, inputs) * _winograd_tiles(layer, tile))
    return 4 * (tile + 2) ** 2 * largest <= recipe.capabilities.max_buffer_bytes


def _winograd_product(layer: Convolution, arithmetic: Arithmetic, tile: int) -> Product:
    outputs, inputs = layer.weights.shape[:2]
    columns = _winograd_tiles(layer, tile)
    return Product(arithmetic, Form.POINTWISE, round_up(outputs, 4), columns, inputs, batches=(tile + 2) ** 2)


def _winograd(recipe: Recipe, layer: Convolution, arithmetic: Arithmetic, tile: int, finish: Finish) -> str:
    product = _winograd_product(layer, arithmetic, tile)
    points, outputs, inputs, grain = product.batches, product.channels, product.depth, arithmetic.grain

    def transformed() -> Array:
        taps = padded(layer.weights.read(), outputs, inputs, 3, 3).reshape(-1, 9)
        return np.asarray(_weight_transform(tile) @ taps.T)

    weights = store_weights(recipe, arithmetic, points * outputs, 1, inputs, transformed)
    recipe.winograd_tile = tile
    recipe.transformed_bytes = weights.nbytes - layer.weights.size * arithmetic.weights.size
    whole = round_up(inputs, grain)
    element = Element.FP16 if arithmetic.matrix or arithmetic.sums == "half" else Element.FP32
    spread = recipe.scratch((points * whole, product.columns), Layout(element, grain))
    sums_layout = Layout(Element.FP16, 4) if arithmetic.sums == "half" else PARTIAL_SUMS
    sums = recipe.scratch((points * outputs, product.columns), sums_layout)

    values = {"TILE": tile, **window_of(layer)}
    operands = {"y": spread, "x": recipe.inputs[0]}
    threads = spread.threads(quads=whole // 4)
    recipe.each("winograd_in", threads, operands, {"point_quads": whole // 4, **values}, turns=points)
    name = product.run(recipe, {"x": spread, "w": weights}, Finish.plain(sums))
    values = {"point_quads": outputs // 4, **finish.values, **values}
    recipe.each("winograd_out", recipe.y.threads(product.columns), {**finish.operands, "w": sums}, values, turns=points)
    return name


def _weight_transform(tile: int) -> Array:
    """From 3×3 taps to the points: a filter's polynomial at each point, over its Lagrange denominator."""
    points = _WINOGRAD_POINTS[tile]
    rows = [np.array([1, p, p * p]) / prod(p - q for q in points if q != p) for p in points]
    rows[0] = abs(rows[0])  # winograd_in.comp takes this row with a positive sign
    line = np.array([*rows, [0, 0, 1]])
    return np.kron(line, line).astype(np.float32)
