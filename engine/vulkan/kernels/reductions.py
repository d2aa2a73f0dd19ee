"""Primitives that combine many values into one. They all accumulate in fp32."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import lcm, prod

import numpy as np

from ...ir.layouts import LOWEST, Element, Layout
from ...ir.merged import FinishedNormalize
from ...ir.primitives import IDENTITY, Cell, Epilogue, Function, Normalize, Pool, Recurrent, Reduce, Reducer, Softmax
from ...ir.tensor import Array, Constant, divide_up, round_up
from ..capabilities import Capabilities
from .moves import strided_copy
from .placement import power_of_two_above
from .products import PARTIAL_SUMS, finish_of
from .recipe import GpuKernel, Operand, Recipe, Values, as_float, function_values, padded
from .windows import window_values

_PROJECTION = len(Cell)
_UNROLLED_TAPS = 25
_LONG_LINE, _PART_CELLS = 8192, 1024  # in quads
_THREADS_OF_A_CORE, _LONG_LINE_TEAM = 512, 64  # larger teams spend their time at barriers
_RESIDENT_UNITS, _RESIDENT_STEPS = 128, 256


def _teams(recipe: Recipe, lines: int, length: int, interleaved: bool = False) -> tuple[int, int, int]:
    """Workgroups, threads in each, and threads in a team: as many as it takes to fill the device."""
    capabilities = recipe.capabilities
    most = min(capabilities.max_threads, capabilities.max_shared_bytes // 16, 1024)
    most = 1 << most.bit_length() - 1
    if capabilities.software:  # there barriers are dear, and only keep the loops short
        team = 1 if length <= 4096 else min(most, 64 if length <= 2**19 else 1024)
        threads = max(team, 16)
    else:
        filling = power_of_two_above(divide_up(_THREADS_OF_A_CORE * capabilities.cores, lines))
        least = _LONG_LINE_TEAM if length >= _PART_CELLS // 2 else 1 if interleaved else 8
        team = min(most, power_of_two_above(divide_up(length, 2)), max(filling, least))
        threads = min(most, max(team * (4 if interleaved else 1), 64))
    return divide_up(lines, threads // team), threads, team


@dataclass(frozen=True)
class _Lines:
    """Each reduces `span` neighbouring entries of x at `length` positions that lie `spacing` apart: see lines.glsl."""

    x: Operand
    span: int
    length: int
    spacing: int = 1

    @staticmethod
    def along(x: Operand, axes: range) -> "_Lines":
        length, spacing = prod(x.shape[max(axes.start, 1) : axes.stop]), prod(x.shape[max(axes.stop, 1) :])
        return _Lines(x, x.shape[0] if 0 in axes else 1, length, spacing)

    @property
    def quads(self) -> int:
        return min(lcm(self.span, 4) // 4, divide_up(self.x.shape[0], 4))

    @property
    def blocks(self) -> int:
        return divide_up(self.x.shape[0], 4 * self.quads)

    def parts(self, capabilities: Capabilities) -> int:
        """Into how many equal parts to cut each line, where a few long ones would leave most of the device idle."""
        lines, cells = self.blocks * self.x.inner // self.length, self.quads * self.length
        if capabilities.software or self.spacing > 1 or cells < _LONG_LINE or lines > 2 * capabilities.cores:
            return 1
        wanted = min(cells // _PART_CELLS, divide_up(16 * capabilities.cores, lines))
        divisors = (parts for parts in range(1, 2 * wanted) if self.length % parts == 0)
        return min(divisors, key=lambda parts: max(parts / wanted, wanted / parts))

    def dispatch(self, recipe: Recipe, shader: str, operands: Mapping[str, Operand | None], values: Values) -> None:
        cells = self.quads * self.length
        paired = self.x.pack == 8 and self.quads == self.spacing == 1 and cells >= _PART_CELLS // 2
        lines = round_up(self.blocks, 1 + paired) * (self.x.inner // self.length)
        groups, threads, team = _teams(recipe, lines, cells, interleaved=self.spacing > 1 or paired)
        values = {
            "TEAM": team,
            "INTERLEAVED": self.spacing > 1 or paired,
            "PAIRED": paired,
            "ACROSS_ENTRIES": self.span > 1,
            "span": self.span,
            "line_quads": self.quads,
            "line_length": self.length,
            "spacing": self.spacing,
            **values,
        }
        turns = divide_up(cells, team) * (1 if shader == "reduce" else 3)
        recipe.dispatch(shader, groups, threads, {"x": self.x, **operands}, values, turns=turns)


def reduce(recipe: Recipe, reduce: Reduce) -> GpuKernel:
    def stage(lines: _Lines, y: Operand, before: Function, after: Function = IDENTITY, scale: float = 1.0) -> None:
        functions = {**function_values("before", before), **function_values("after", after)}
        lines.dispatch(recipe, "reduce", {"y": y}, {"REDUCER": reduce.reducer, "scale": as_float(scale), **functions})

    lines, before = _Lines.along(recipe.inputs[0], reduce.axes), reduce.before
    if (parts := lines.parts(recipe.capabilities)) > 1:
        partial = recipe.scratch((4 * lines.blocks, lines.x.inner // lines.length * parts), PARTIAL_SUMS)
        stage(replace(lines, length=lines.length // parts), partial, before)
        lines, before = _Lines(partial, 1, parts), IDENTITY
    stage(lines, recipe.y, before, reduce.after, reduce.scale)
    return recipe.kernel("reduce" + f" split {parts}" * (parts > 1))


def softmax(recipe: Recipe, softmax: Softmax) -> GpuKernel:
    lines = _Lines.along(recipe.inputs[0], range(softmax.axis, softmax.axis + 1))
    lines.dispatch(recipe, "softmax", {"y": recipe.y}, {})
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
    lines, moments = _Lines(x, max(1, normalize.length // x.inner), min(normalize.length, x.inner)), None
    parts = lines.parts(recipe.capabilities) if normalize.per_outer or not constants else 1
    if parts > 1:
        lines = replace(lines, length=lines.length // parts)
        moments = recipe.scratch((4 * lines.blocks, 2 * x.inner // lines.length), PARTIAL_SUMS)
        lines.dispatch(recipe, "normalize", {"y": moments}, {"MEASURES": True, "CENTER": normalize.center})
        values |= {"COMBINES": True, "parts": parts}
    finish = finish_of(recipe, normalize.epilogue if isinstance(normalize, FinishedNormalize) else Epilogue(), 0)
    lines.dispatch(recipe, "normalize", {**finish.operands, "w": moments, "table": table}, {**values, **finish.values})
    return recipe.kernel("normalize" + f" split {parts}" * (parts > 1))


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


def _resident_team(layer: Recurrent, capabilities: Capabilities) -> int:
    """The threads for each unit if one workgroup is to run the whole layer, else 0."""
    most = min(capabilities.max_threads, capabilities.max_shared_bytes // 20)
    units = layer.weights.shape[1]
    if layer.projection is not None or units > min(most, _RESIDENT_UNITS) or capabilities.software:
        return 0
    return 1 << min(most // units, 4).bit_length() - 1


def _gates_side_by_side(recipe: Recipe, weights: Constant) -> Operand:
    """A quad for each value of the state and each unit."""
    units = weights.shape[1]

    def arranged() -> Array:
        return padded(weights.read().reshape(-1, units, units), 4, units, units).transpose(2, 0, 1)

    return recipe.constant((4 * units, units), Layout(recipe.weight_element, 4), arranged)


def recurrent(recipe: Recipe, layer: Recurrent) -> GpuKernel:
    """A large layer takes a dispatch for each step, which spreads its product over the whole device. A small one
    would only wait for those, so one workgroup loops over its steps."""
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
    resident = _resident_team(layer, recipe.capabilities)
    if resident:
        matrices = [_gates_side_by_side(recipe, layer.weights)]
    else:
        matrices = [recipe.constant(w.shape, Layout(recipe.weight_element), w.read) for _, _, w in stages]
    together = _RESIDENT_STEPS if resident else 1
    for step in range(0, steps, together):
        for (cell, count, _), w in zip(stages, matrices, strict=True):
            groups, threads, team = (1, count * resident, resident) if resident else _teams(recipe, count, w.inner)
            values = {
                "step_number": step,
                "step_count": min(together, steps - step),
                "CELL": cell,
                "TEAM": team,
                "INTERLEAVED": resident > 0,
                "RESIDENT": resident > 0,
                "RESIDENT_TURNS": divide_up(units, team) * (resident > 0),
                "PROJECTED": layer.projection is not None and cell != _PROJECTION,
                "REVERSE": layer.reverse,
                "HAS_BIAS": bias is not None,
                "units": count,
                "outputs": outputs,
                "state_size": size,
            }
            operands = {"y": states, "x": x, "w": w, "table": bias}
            turns, varying = together * divide_up(w.inner, team), ("step_number", "step_count")
            recipe.dispatch("recurrent", groups, threads, operands, values, turns=turns, varying=varying)
    stride, offset = (-size, steps * size) if layer.reverse else (size, size)
    strided_copy(recipe, states, recipe.y, (steps, size), (stride, 1), offset)
    return recipe.kernel(layer.cell.name.lower() + " resident" * (resident > 0))
