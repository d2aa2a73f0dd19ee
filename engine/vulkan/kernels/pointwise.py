"""Primitives that compute each output from a few inputs."""

import numpy as np

from ...ir.primitives import Elementwise, Filter, Resample, Sample, Taps
from ...ir.tensor import Array, DType, Tensor
from .moves import four_axes
from .recipe import GpuKernel, Operand, Recipe, Values, as_float, flattened_if_alike, function_values, padded

_NUMBER, _SAME_POSITIONS, _ONE_POSITION, _STRIDED = range(4)


def elementwise(recipe: Recipe, elementwise: Elementwise) -> GpuKernel:
    y, inputs = recipe.y, iter(recipe.inputs)
    operands = {"y": y}
    values = {"OPERATION": elementwise.operation, **function_values("function", elementwise.function)}
    for name, operand in zip("abc", (*elementwise.operands, 0.0, 0.0), strict=False):
        if isinstance(operand, Tensor):
            operands[name] = next(inputs)
            values |= _stretching(name, operands[name], y)
        else:
            values |= {f"{name}_FORM": _NUMBER, f"{name}_number": as_float(operand)}
    all_float = all(tensor.dtype is DType.FLOAT for tensor in (*elementwise.inputs, elementwise.y))
    bound = flattened_if_alike(operands)
    recipe.each("elementwise", bound["y"].threads(), bound, values, recipe.arithmetic if all_float else "fp32")
    return recipe.kernel("elementwise", recipe.config.precision if all_float else None)


def _stretching(name: str, x: Operand, y: Operand) -> Values:
    form = _SAME_POSITIONS if x.inner == y.inner else _ONE_POSITION if x.inner == 1 else _STRIDED
    values = {f"{name}_FORM": form, f"{name}_ONE_ENTRY": x.shape[0] < y.shape[0]}
    if form == _STRIDED:
        _, depth, height, width = four_axes(x.shape)
        values["height"], values["width"] = four_axes(y.shape)[2:]
        values[f"{name}_plane_stride"] = height * width * (depth > 1)
        values[f"{name}_row_stride"] = width * (height > 1)
        values[f"{name}_column_stride"] = int(width > 1)
    return values


def resample(recipe: Recipe, resample: Resample) -> GpuKernel:
    def quads(taps: Taps) -> Array:
        count = taps.cells.shape[0]
        cells, weights = padded(taps.cells.read(), count, 4), padded(taps.weights.read(), count, 4)
        return np.hstack([cells.view(np.float32), weights])

    _, height, width = resample.y.shape
    table = recipe.table(8 * (height + width), lambda: np.vstack([quads(resample.rows), quads(resample.columns)]))
    values = {
        "ROW_TAPS": resample.rows.cells.shape[1],
        "COLUMN_TAPS": resample.columns.cells.shape[1],
        "x_width": resample.x.shape[2],
        "y_height": height,
        "y_width": width,
    }
    recipe.each("resample", recipe.y.threads(), {"y": recipe.y, "x": recipe.inputs[0], "table": table}, values)
    return recipe.kernel("resample")


def sample(recipe: Recipe, sample: Sample) -> GpuKernel:
    values = {
        "TAPS": {Filter.NEAREST: 1, Filter.LINEAR: 2, Filter.CUBIC: 4}[sample.filter],
        "BORDER": sample.border,
        "ALIGN_CORNERS": sample.align_corners,
        "x_height": sample.x.shape[1],
        "x_width": sample.x.shape[2],
    }
    x, positions = recipe.inputs
    recipe.each("sample", recipe.y.threads(), {"y": recipe.y, "x": x, "positions": positions}, values)
    return recipe.kernel("sample")
