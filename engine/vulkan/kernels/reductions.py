"""Primitives that combine many values into one. They all accumulate in fp32."""

from math import lcm, prod

import numpy as np

from ...ir.layouts import LOWEST, Element, Layout
from ...ir.primitives import IDENTITY, Cell, Normalize, Pool, Recurrent, Reduce, Reducer, Softmax
from ...ir.tensor import Array, divide_up, round_up
from .moves import strided_copy
from .placement import power_of_two_above
from .recipe import GpuKernel, Operand, Recipe, Values, as_float, function_values, padded
from .windows import window_values

_PROJECTION = len(Cell)
_UNROLLED_TAPS = 25


def _teams(recipe: Recipe, lines: int, length: int, interleaved: bool = False) -> tuple[int, int, int]:
    """Workgroups, threads in each, and threads in a team: as many as it takes to fill the device."""
    capabilities = recipe.capabilities
    most = min(capabilities.max_threads, capabilities.max_shared_bytes // 16, 1024)
    most = 1 << most.bit_length() - 1
    if capabilities.software:  # there barriers are dear, and only keep the loops short
        team = 1 if length <= 4096 else min(most, 64 if length <= 2**19 else 1024)
        threads = max(team, 16)
    else:
        filling = power_of_two_above(divide_up(512 * capabilities.cores, lines))
        team = min(most, power_of_two_above(divide_up(length, 2)), max(filling, 1 if interleaved else 8))
        threads = min(most, max(team * (4 if interleaved else 1), 64))
    return divide_up(lines, threads // team), threads, team


def _over_lines(
    recipe: Recipe, shader: str, span: int, length: int, spacing: int, values: Values, table: Operand | None = None
) -> None:
    """Reduces `span` neighbouring entries at `length` positions that lie `spacing` apart: see lines.glsl."""
    x = recipe.inputs[0]
    quads = divide_up(x.shape[0], 4)
    line_quads = min(lcm(span, 4) // 4, quads)
    lines, cells = divide_up(quads, line_quads) * (x.inner // length), line_quads * length
    groups, threads, team = _teams(recipe, lines, cells, interleaved=spacing > 1)
    values = {
        "TEAM": team,
        "INTERLEAVED": spacing > 1,
        "ACROSS_ENTRIES": span > 1,
        "span": span,
        "line_quads": line_quads,
        "line_length": length,
        "spacing": spacing,
        **values,
    }
    turns = divide_up(cells, team) * (1 if shader == "reduce" else 3)
    recipe.dispatch(shader, groups, threads, {"y": recipe.y, "x": x, "table": table}, values, turns=turns)


def _over_axes(recipe: Recipe, shader: str, axes: range, values: Values) -> None:
    shape = recipe.inputs[0].shape
    span = shape[0] if 0 in axes else 1
    length, spacing = prod(shape[max(axes.start, 1) : axes.stop]), prod(shape[max(axes.stop, 1) :])
    _over_lines(recipe, shader, span, length, spacing, values)


def reduce(recipe: Recipe, reduce: Reduce) -> GpuKernel:
    functions = {**function_values("before", reduce.before), **function_values("after", reduce.after)}
    _over_axes(recipe, "reduce", reduce.axes, {"REDUCER": reduce.reducer, "scale": as_float(reduce.scale), **functions})
    return recipe.kernel("reduce")


def softmax(recipe: Recipe, softmax: Softmax) -> GpuKernel:
    _over_axes(recipe, "softmax", range(softmax.axis, softmax.axis + 1), {})
    return recipe.kernel("softmax")


def normalize(recipe: Recipe, normalize: Normalize) -> GpuKernel:
    x, constants = recipe.inputs[0], [c for c in (normalize.gamma, normalize.beta) if c is not None]
    count = round_up(x.shape[0] if normalize.per_outer else normalize.length, 4)

    def coefficients() -> Array:
        return np.concatenate([padded(constant.read().ravel(), count) for constant in constants])

    values = {
        "CENTER": normalize.center,
        "HAS_GAMMA": normalize.gamma is not None,
        "HAS_BETA": normalize.beta is not None,
        "PER_ENTRY": normalize.per_outer,
        "epsilon": as_float(normalize.epsilon),
        "beta_start": count * (normalize.gamma is not None),
    }
    table = recipe.table(count * len(constants), coefficients) if constants else None
    span, length = max(1, normalize.length // x.inner), min(normalize.length, x.inner)
    _over_lines(recipe, "normalize", span, length, 1, values, table)
    return recipe.kernel("normalize")


def pool(recipe: Recipe, pool: Pool) -> GpuKernel:
    x, y = pool.x, pool.y
    rows, columns = pool.counted
    whole = tuple(map(range, x.shape[1:]))
    covers_all = pool.kernel == x.shape[1:] and pool.pad == (0, 0) and (not pool.average or pool.counted == whole)
    if y.shape[1:] == (1, 1) and (pool.adaptive or covers_all):
        reducer, scale = (Reducer.SUM, y.size / x.size) if pool.average else (Reducer.MAX, 1.0)
        return reduce(recipe, Reduce(x=x, y=y, reducer=reducer, axes=range(1, 3), before=IDENTITY, scale=scale))
    kernel = (
        [divide_up(n, out) + 1 for n, out in zip(x.shape, y.shape, strict=True)][1:] if pool.adaptive else pool.kernel
    )
    values = {
        "AVERAGE": pool.average,
        "ADAPTIVE": pool.adaptive,
        "UNROLLED": not (pool.adaptive or recipe.capabilities.software) and prod(kernel) <= _UNROLLED_TAPS,
        "lowest": LOWEST[recipe.y.layout.element],
        "counted_top": rows.start,
        "counted_bottom": rows.stop,
        "counted_left": columns.start,
        "counted_right": columns.stop,
        **window_values(x.shape, y.shape, pool.kernel, pool.stride, (1, 1), pool.pad),
    }
    recipe.each("pool", recipe.y.threads(), {"y": recipe.y, "x": recipe.inputs[0]}, values, turns=prod(kernel))
    return recipe.kernel("pool")


def recurrent(recipe: Recipe, layer: Recurrent) -> GpuKernel:
    """A dispatch for each step spreads its product over the whole device, which a loop in one shader could not."""
    x, first_state = recipe.inputs
    steps, size = layer.y.shape
    units = layer.weights.shape[0] // {Cell.RNN: 1, Cell.GRU: 3, Cell.LSTM: 4}[layer.cell]
    outputs, plain = layer.weights.shape[1], Layout(Element.FP32)
    states = recipe.scratch(((steps + 1) * size + units,), plain)
    strided_copy(recipe, first_state, Operand(states.source, states.at, (size,), plain), (size,), (1,), 0)

    bias = recipe.table(units, layer.bias.read) if layer.bias else None
    stages = [(int(layer.cell), units, layer.weights)]
    if layer.projection is not None:
        stages.append((_PROJECTION, outputs, layer.projection))
    matrices = [recipe.constant(w.shape, Layout(recipe.weight_element), w.read) for _, _, w in stages]
    for step in range(steps):
        for (cell, count, _), w in zip(stages, matrices, strict=True):
            groups, threads, team = _teams(recipe, count, w.inner)
            values = {
                "step_number": step,
                "CELL": cell,
                "TEAM": team,
                "PROJECTED": layer.projection is not None and cell != _PROJECTION,
                "REVERSE": layer.reverse,
                "HAS_BIAS": bias is not None,
                "units": count,
                "outputs": outputs,
                "state_size": size,
            }
            operands, turns = {"y": states, "x": x, "w": w, "table": bias}, divide_up(w.inner, team)
            recipe.dispatch("recurrent", groups, threads, operands, values, turns=turns, varying=("step_number",))
    stride, offset = (-size, steps * size) if layer.reverse else (size, size)
    strided_copy(recipe, states, recipe.y, (steps, size), (stride, 1), offset)
    return recipe.kernel(layer.cell.name.lower())
