"""Primitives that compute each output from a few inputs."""

import numpy as np

from ...ir.merged import Formula
from ...ir.primitives import Elementwise, Filter, Operation, Resample, Sample, Taps
from ...ir.tensor import Array, DType, Tensor
from .moves import four_axes
from .recipe import GpuKernel, Operand, Recipe, Values, as_float, flattened_if_alike, function_values, padded

_NUMBER, _SAME_POSITIONS, _ONE_POSITION, _STRIDED = range(4)
_FORMULA_TENSORS, _FORMULA_STEPS = "abcd", 4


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


def holds(formula: Formula) -> bool:
    """Whether the shader has room for the formula, and knows all its steps."""
    is_plain = all(step.operation <= Operation.PRELU and step.function.is_activation for step in formula.steps)
    return is_plain and len(formula.steps) <= _FORMULA_STEPS and len(formula.inputs) <= len(_FORMULA_TENSORS)


def formula(recipe: Recipe, formula: Formula) -> GpuKernel:
    operands = {"y": recipe.y}
    values: dict[str, int | float] = {"STEPS": len(formula.steps)}
    values |= {f"{name}_FORM": _NUMBER for name in _FORMULA_TENSORS}
    for name, x in zip(_FORMULA_TENSORS, recipe.inputs, strict=False):
        operands[name] = x
        values |= _stretching(name, x, recipe.y)

    sources = {x: index for index, x in enumerate(formula.inputs)}
    for number, step in enumerate(formula.steps):
        values[f"step{number}_OPERATION"] = step.operation
        values |= function_values(f"step{number}_function", step.function)
        for name, operand in zip("abc", (*step.operands, 0.0, 0.0), strict=False):
            prefix = f"step{number}_{name}"
            if isinstance(operand, Tensor):
                values[f"{prefix}_SOURCE"] = sources[operand]
            else:
                values |= {f"{prefix}_SOURCE": -1, f"{prefix}_number": as_float(operand)}
        sources[step.y] = len(_FORMULA_TENSORS) + number

    bound = flattened_if_alike(operands)
    recipe.each("formula", bound["y"].threads(), bound, values, recipe.arithmetic)
    return recipe.kernel("formula", recipe.config.precision)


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
