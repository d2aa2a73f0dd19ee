"""The reference engine: each layer's own NumPy definition, with no lowering in between."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace

import numpy as np

from .backend import Device
from .graph import Layer, Model
from .ops.base import LayerFault
from .problems import ModelError
from .tensor import Array, Constant

DEVICE = Device("reference", 0, "NumPy on the CPU", details={"NumPy": np.__version__})


def evaluate(model: Model, layer: Layer, inputs: Sequence[Array]) -> list[Array]:
    assert layer.op is not None
    try:
        with np.errstate(all="ignore"):  # NaN and infinity are results here
            return layer.op.reference(*inputs)
    except LayerFault as fault:
        raise ModelError(model.explain(layer, fault, (x.shape for x in inputs))) from None


def with_resident_weights(layer: Layer) -> Layer:
    """A copy that holds its weights, so that its time is not that of reading them."""
    assert layer.op is not None
    op = copy(layer.op)
    op.weights = {name: Constant.of(block.read(), block.dtype) for name, block in op.weights.items()}
    return replace(layer, op=op)
