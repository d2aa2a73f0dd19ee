"""What all sums of products share: their types, their epilogue, and the dispatch of one matrix product."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from ...ir.layouts import Element, Layout
from ...ir.merged import ScaledEpilogue
from ...ir.primitives import IDENTITY, Epilogue, Function, Unary, Weighted
from ...ir.tensor import Array, DType, Tensor, divide_up, round_up
from ..capabilities import MatrixShape, Workaround
from .moves import change_layout
from .recipe import Operand, Recipe, Values, as_float, function_values, padded
from .tiling import Form, ProductSize, Tiling, best_tiling, matrix_for

CONSTANT, Z_ROWS, Z_COLUMNS = range(3)
PARTIAL_SUMS = Layout(Element.FP32, 4)


@dataclass(frozen=True)
class Finish:
    """The operands and constants of epilogue.glsl."""

    operands: Mapping[str, Operand | None]
    values: Values

    @staticmethod
    def plain(y: Operand, scale: float = 1.0) -> "Finish":
        functions = {**function_values("activation", IDENTITY), **function_values("after", IDENTITY)}
        return Finish({"y": y}, {"scale": as_float(scale), **functions})

    @property
    def takes_pairs(self) -> bool:
        """Whether a thread may finish two quads at once, which then make one store."""
        y = self.operands["y"]
        assert y is not None
        return y.pack == 8 and y.layout.element.size == 2 and not (y.is_image or self.values.get("Y_IS_ROWS"))

    def in_rows(self, length: int) -> "Finish":
        return Finish(self.operands, {**self.values, "Y_IS_ROWS": True, "row_length": length})

    def into(self, y: Operand) -> "Finish":
        return Finish({**self.operands, "y": y}, self.values)


def _commonest_form(recipe: Recipe, function: Function) -> Function:
    """On a software driver, layers share a pipeline wherever they can."""
    floors = {Unary.IDENTITY: -np.inf, Unary.RELU: 0.0}
    if recipe.capabilities.software and function.kind in floors:
        return Function(Unary.CLIP, floors[function.kind], np.inf)
    return function


def scaling_of(epilogue: Epilogue) -> Values:
    """The constants of an epilogue's last step."""
    if isinstance(epilogue, ScaledEpilogue):
        return {"scale": as_float(epilogue.scale), "shift": as_float(epilogue.shift)}
    return {"scale": as_float(1.0 if epilogue.requantize is None else epilogue.requantize)}


def finish_of(recipe: Recipe, epilogue: Epilogue, channels: int) -> Finish:
    columns = [epilogue.bias] if epilogue.dequantize is None else [epilogue.bias, epilogue.dequantize]
    count = round_up(channels, 4)

    def quads() -> Array:
        values = [padded(column.read().ravel(), count) if column else np.zeros(count, np.float32) for column in columns]
        return np.hstack([column.reshape(-1, 4) for column in values])

    table = recipe.table(count * len(columns), quads) if any(columns) else None
    values = {
        "HAS_TABLE": table is not None,
        "HAS_RESIDUAL": epilogue.residual is not None,
        **scaling_of(epilogue),
        **function_values("activation", _commonest_form(recipe, epilogue.activation)),
        **function_values("after", _commonest_form(recipe, epilogue.after)),
    }
    return Finish({"y": recipe.y, "z": recipe.inputs[1] if epilogue.residual else None, "table": table}, values)


@dataclass(frozen=True)
class Arithmetic:
    """How a primitive's products are computed."""

    sums: str  # fp32, half or integer
    precision: str
    weights: Element
    matrix: MatrixShape | None  # None without cooperative matrices

    @property
    def grain(self) -> int:
        return 8 if self.matrix else 4

    @property
    def weight_layout(self) -> Layout:
        return Layout(self.weights, self.grain)

    def without_matrices(self) -> "Arithmetic":
        return replace(self, matrix=None)


def arithmetic_of(recipe: Recipe, x: Tensor, weights: Tensor, y: Tensor, constant: bool = True) -> Arithmetic:
    config, capabilities = recipe.config, recipe.capabilities
    follows_key = constant and weights.dtype is DType.FLOAT  # `weights`
    element = recipe.weight_element if follows_key else Element.of(weights.dtype, config.precision)
    if x.dtype is DType.INT8:
        sums, precision = "integer", "int8"
    elif x.dtype is DType.FLOAT32:
        sums, precision = "fp32", "fp32"
    elif DType.FLOAT32 in (weights.dtype, y.dtype) and config.precision == "fp16a":
        sums, precision = "fp32", "fp16s"
    else:
        sums, precision = recipe.arithmetic, config.precision
    narrow = sums == "integer" or element is Element.of(x.dtype, config.precision) is Element.FP16
    # A software driver only emulates them, more slowly than it runs the plain kernel.
    slow = capabilities.software or Workaround.SLOW_MATRICES in capabilities.workarounds
    wanted = config.coopmat == "on" or (config.coopmat == "auto" and config.shared != "off" and not slow)
    return Arithmetic(sums, precision, element, matrix_for(sums, capabilities) if narrow and wanted else None)


def weighted_arithmetic(recipe: Recipe, primitive: Weighted) -> Arithmetic:
    return arithmetic_of(recipe, primitive.x, primitive.weights, primitive.y)


def store_weights(
    recipe: Recipe, arithmetic: Arithmetic, channels: int, taps: int, depth: int, values: Callable[[], Array]
) -> Operand:
    """From `[channels, depth, taps]` to the tensor `[taps · depth, channels]`, each tap padded to whole grains."""
    whole = round_up(depth, arithmetic.grain)

    def arranged() -> Array:
        return padded(values().reshape(channels, depth, taps), channels, whole, taps).transpose(2, 1, 0)

    return recipe.constant((taps * whole, channels), arithmetic.weight_layout, arranged)


@dataclass(frozen=True)
class Product:
    """`batches` times: sum[channel, column] = Σ weight[channel, k] · x[column, k], with k over taps and depth."""

    arithmetic: Arithmetic
    form: Form
    channels: int
    columns: int
    depth: int
    taps: int = 1
    batches: int = 1
    values: Values = field(default_factory=dict)
    filter_taps: int = 0  # of the depthwise convolution that a FILTERED x passes through

    def problem(self) -> ProductSize:
        sums, matrix = self.arithmetic.sums, self.arithmetic.matrix
        grains = self.taps * divide_up(self.depth, self.arithmetic.grain)
        extents = self.batches, self.channels, self.columns, grains, self.taps
        return ProductSize(self.form, *extents, sums, matrix, self.filter_taps)

    def tiling(self, recipe: Recipe) -> tuple[Tiling, float]:
        """The best one, and its estimated microseconds."""
        return best_tiling(self.problem(), recipe.config.shared, recipe.capabilities)

    def run(self, recipe: Recipe, inputs: Mapping[str, Operand], finish: Finish) -> str:
        """Adds the dispatches, and returns their name."""
        y = finish.operands["y"]
        assert y is not None
        if finish.values.get("Y_IS_ROWS") and y.is_image and y.pack > 1:  # a row would be parts of many texels
            rows = recipe.scratch(y.shape, Layout(Element.FP32))
            name = self._run_tiled(recipe, replace(self.tiling(recipe)[0], splits=1), inputs, finish.into(rows))
            change_layout(recipe, rows, y)
            return name
        return self._run_tiled(recipe, self.tiling(recipe)[0], inputs, finish)

    def _run_tiled(self, recipe: Recipe, tiling: Tiling, inputs: Mapping[str, Operand], finish: Finish) -> str:
        problem, arithmetic = self.problem(), self.arithmetic
        if recipe.config.coopmat == "on" and not arithmetic.matrix:
            recipe.notes.append("no cooperative matrices: they take fp16 or int8, in groups of 8 channels")
        quads, first = divide_up(self.channels, 4), finish
        if tiling.splits > 1:
            partial = recipe.scratch((tiling.splits * quads * 4, self.columns), PARTIAL_SUMS)
            first = Finish.plain(partial)
        values = {**tiling.values(problem), **first.values, "WEIGHT_FORM": CONSTANT}
        # Pairs would leave threads of a small block idle, and must not reach into the next batch.
        has_pairs = tiling.channels * tiling.columns >= 8 * tiling.threads and (self.batches == 1 or quads % 2 == 0)
        values["PAIRS"] = has_pairs and first.takes_pairs and bool(arithmetic.matrix) and arithmetic.sums != "integer"
        recipe.dispatch(
            "coopmat" if arithmetic.matrix else "gemm",
            tiling.groups(problem),
            tiling.threads,
            {**first.operands, **inputs},
            {**values, **self.values},
            arithmetic.sums,
            cost=2.0 * self.batches * self.channels * self.columns * self.taps * self.depth,
            turns=tiling.steps(problem),
        )
        if tiling.splits > 1:
            collect(recipe, arithmetic, partial, tiling.splits, self.columns, finish)
        return tiling.name(problem)


def collect(
    recipe: Recipe,
    arithmetic: Arithmetic,
    partial: Operand,
    parts: int,
    positions: int,
    finish: Finish,
    window: Values | None = None,
) -> None:
    """Adds the `parts` of `partial` and finishes them. With a `window`, they are the taps of a deconvolution."""
    quads = partial.shape[0] // parts // 4
    values = {"COL2IM": bool(window), "parts": parts, "part_quads": quads, "positions": positions, **finish.values}
    operands = {**finish.operands, "w": partial}
    recipe.each("collect", quads * positions, operands, {**values, **(window or {})}, arithmetic.sums, turns=parts)
