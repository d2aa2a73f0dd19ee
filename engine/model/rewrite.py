"""Layers for `Model.rewritten`."""

from collections.abc import Mapping
from copy import copy
from dataclasses import replace

from ..ir.tensor import Array, Constant, DType
from .graph import Encoding, Layer, Weights


def with_weights(layer: Layer, arrays: Mapping[str, Array]) -> Layer:
    """A copy that has `arrays` in place of the blocks with those names."""
    assert layer.op is not None
    op = copy(layer.op)
    op.weights = dict(op.weights)
    for block in op.blocks():
        if block.name in arrays:
            values = Constant.of(arrays[block.name].reshape(block.shape))
            encoding = Encoding.INT8 if values.dtype is DType.INT8 else Encoding.FP32
            size = 4 * block.tagged + -(-values.size * values.dtype.numpy.itemsize // 4) * 4
            op.weights[block.name] = Weights(block.shape, values.dtype, values.source, block.name, encoding, size)
    return replace(layer, op=op)
