"""Products of matrices."""

from ...ir.primitives import Dense, MatMul
from .products import (
    Z_COLUMNS,
    Z_ROWS,
    Arithmetic,
    Finish,
    Product,
    arithmetic_of,
    finish_of,
    store_weights,
    weighted_arithmetic,
)
from .recipe import GpuKernel, Recipe
from .tiling import Form


def _for_columns(recipe: Recipe, arithmetic: Arithmetic, columns: int) -> Arithmetic:
    """With fewer than four, nearly all of a cooperative matrix would be padding."""
    return arithmetic.without_matrices() if columns < 4 and recipe.config.coopmat != "on" else arithmetic


def dense(recipe: Recipe, dense: Dense) -> GpuKernel:
    channels, depth = dense.weights.shape
    columns = dense.x.size // depth
    arithmetic = _for_columns(recipe, weighted_arithmetic(recipe, dense), columns)
    weights = store_weights(recipe, arithmetic, channels, 1, depth, dense.weights.read)
    finish = finish_of(recipe, dense.epilogue, channels)
    if dense.x.rank == 1:
        product = Product(arithmetic, Form.POINTWISE, channels, 1, depth)
    else:
        product = Product(arithmetic, Form.ROWS, channels, columns, depth, values={"row_depth": depth, "x_repeats": 1})
        finish = finish.in_rows(channels)
    return recipe.kernel(product.run(recipe, {"x": recipe.inputs[0], "w": weights}, finish), arithmetic.precision)


def matmul(recipe: Recipe, matmul: MatMul) -> GpuKernel:
    (batches, columns, channels), depth = matmul.y.shape, matmul.a.shape[2]
    arithmetic = _for_columns(recipe, arithmetic_of(recipe, matmul.a, matmul.b, matmul.y, constant=False), columns)
    values = {
        "WEIGHT_FORM": Z_ROWS if matmul.transpose_b else Z_COLUMNS,
        "row_depth": depth,
        "x_repeats": batches // matmul.a.shape[0],
        "z_repeats": batches // matmul.b.shape[0],
    }
    product = Product(arithmetic, Form.ROWS, channels, columns, depth, batches=batches, values=values)
    a, b = recipe.inputs
    name = product.run(recipe, {"x": a, "z": b}, Finish.plain(recipe.y, matmul.scale).in_rows(channels))
    return recipe.kernel(name, arithmetic.precision)
