"""Runs one layer by its own NumPy definition, with no lowering in between."""

from collections.abc import Sequence

import numpy as np

from ..ir.tensor import Array
from ..ops.base import LayerFault, Op
from ..support.errors import ModelError
from .graph import Layer, Model


def evaluate(model: Model, layer: Layer, inputs: Sequence[Array]) -> list[Array]:
    assert layer.op is not None
    try:
        return _apply(layer.op, inputs)
    except LayerFault as fault:
        raise ModelError(layer.explain(model.path, fault, (x.shape for x in inputs))) from None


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
