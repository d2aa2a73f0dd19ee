"""Builds the int8 layers that scale their inputs as they run, and so need no calibration."""

from collections.abc import Mapping

import numpy as np

from ...ir.tensor import Array, DType
from ...model.graph import Layer
from ...model.rewrite import NewWeights, with_settings
from ...ops.gemm import Gemm
from ...ops.matrices import WithMatrices
from ...ops.numeric import INT8_LIMIT, to_int8

_INT8_TERM = 2  # as ncnn2int8 writes it


def scale_counts(layer: Layer) -> dict[str, int]:
    """Returns how many scales each matrix has in int8: one, or one for each row. The order is that of a table."""
    assert layer.op is not None
    op = type(layer.op)({**layer.params, _term_id(layer): _INT8_TERM}, len(layer.inputs), len(layer.outputs))
    sizes = {block.name: int(np.prod(block.shape)) for block in op.blocks()}
    return {block.name: sizes[f"{block.name}_scale"] for block in op.blocks() if block.quantized}


def matrices_in_int8(layer: Layer, given: Mapping[str, Array] | None = None) -> Layer:
    """Returns the layer with its matrices in int8, by the `given` scales or else by their largest values."""
    layer = _by_rows(layer)
    assert layer.op is not None
    weights: dict[str, Array] = {}
    for name, count in scale_counts(layer).items():
        rows = layer.op.read(name).reshape(count, -1)
        largest = np.abs(rows).max(1)
        scales = given[name] if given else INT8_LIMIT / np.where(largest > 1e-30, largest, INT8_LIMIT)
        weights |= {name: to_int8(rows * scales[:, None]), f"{name}_scale": scales}
    return with_settings(layer, weights, **{_term_name(layer): _INT8_TERM})


def _term_name(layer: Layer) -> str:
    return "quantize_term" if isinstance(layer.op, WithMatrices) else "int8_scale_term"


def _term_id(layer: Layer) -> int:
    assert layer.op is not None
    return layer.op.declared()[_term_name(layer)].id


def _by_rows(layer: Layer) -> Layer:
    """Stores a Gemm's matrices with the summed axis innermost, which is how A's scales and ncnn2int8 take them."""
    op = layer.op
    if not isinstance(op, Gemm):
        return layer
    turned = {"a": op.constant_a and op.transpose_a, "b": op.constant_b and not op.transpose_b}
    weights: NewWeights = {
        name: op.weights[name].map(np.transpose, op.weights[name].shape[::-1], DType.FLOAT)
        for name, is_turned in turned.items()
        if is_turned
    }
    return with_settings(layer, weights, **{f"transpose_{name}": int(name == "b") for name in weights})
