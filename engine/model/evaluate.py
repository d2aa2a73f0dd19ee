"""The reference engine: each layer's own NumPy definition, with no lowering in between."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace

import numpy as np

from ..ir.backend import Device
from ..ir.tensor import Array, Constant
from ..ops.base import LayerFault, Op
from ..support.errors import ModelError
from .graph import Layer, Model

DEVICE = Device("reference", 0, "NumPy on the CPU", details={"NumPy": np.__version__})


def evaluate(model: Model, layer: Layer, inputs: Sequence[Array]) -> list[Array]:
    assert layer.op is not None
    try:
        return _apply(layer.op, inputs)
    except LayerFault as fault:
        raise ModelError(model.explain(layer, fault, (x.shape for x in inputs))) from None


def _apply(op: Op, inputs: Sequence[Array]) -> list[Array]:
    try:
        with np.errstate(all="ignore"):  # NaN and infinity are results here
            return op.reference(*inputs)
    except (ArithmeticError, LookupError, ValueError):
        # After a detection layer, shapes could not be checked before the run.
        for number, x in enumerate(inputs):
            if not x.size:
                raise LayerFault("some values", "none", number, "Try an input in which something is found.") from None
        op.output_shapes(*(x.shape for x in inputs))
        raise


def with_resident_weights(layer: Layer) -> Layer:
    """A copy that holds its weights, so that its time is not that of reading them."""
    assert layer.op is not None
    op = copy(layer.op)
    op.weights = {name: Constant.of(block.read(), block.dtype) for name, block in op.weights.items()}
    return replace(layer, op=op)
