"""Rules that compute constants in advance, or turn them into parameters."""

from dataclasses import replace
from math import prod

import numpy as np

from ...ir.tensor import Constant, DType
from ...model.graph import Layer
from ...model.rewrite import new_layer
from ...model.shapes import declaring_by_name
from ...ops.arithmetic import BinaryKind, BinaryOp
from ...ops.sources import MemoryData
from .activations import is_backwards
from .draft import Draft
from .rules import Stage, rule

_SMALL = 4096  # values; a constant may grow up to this, as a Tile makes it
_MIRRORS = {BinaryKind.ADD, BinaryKind.MULTIPLY, BinaryKind.MAX, BinaryKind.MIN}
_REVERSED = {BinaryKind.SUBTRACT: BinaryKind.REVERSE_SUBTRACT, BinaryKind.DIVIDE: BinaryKind.REVERSE_DIVIDE}


def constant(draft: Draft, blob: str) -> Constant | None:
    op = draft.producer(blob).op
    return op.weights.get("data") if isinstance(op, MemoryData) else None


@rule("Constants were computed", Stage.RECOGNISE)
def fold(draft: Draft, layer: Layer) -> bool:
    op, inputs = layer.op, [x for blob in layer.inputs if (x := constant(draft, blob))]
    if op is None or not (inputs and layer.outputs) or len(inputs) < len(layer.inputs) or is_backwards(layer):
        return False
    shapes = [tuple(extent or 0 for extent in draft.fixed_shape(blob)) for blob in layer.outputs]
    if not all(map(declaring_by_name, shapes)):
        return False
    floats = set(op.output_types([DType.FLOAT] * len(inputs))) == {DType.FLOAT}
    if not floats or sum(map(prod, shapes)) > max(sum(x.size for x in inputs), _SMALL):
        return False
    new: list[Layer] = []
    with np.errstate(all="ignore"):
        for blob, values in zip(layer.outputs, op.reference(*(x.read() for x in inputs)), strict=True):
            like = replace(layer, name=draft.unused_name(blob)) if new else layer
            extents = declaring_by_name(values.shape)
            new.append(new_layer(like, "MemoryData", [], [blob], {"data": values}, **extents))
    return draft.swap([layer], new)


@rule("A constant of one value became a parameter", Stage.RECOGNISE)
def scalar_operand(draft: Draft, layer: Layer) -> bool:
    if not isinstance(layer.op, BinaryOp) or layer.op.with_scalar:
        return False
    kind = layer.op.operation
    for (x, other), operation in ((layer.inputs, kind), (layer.inputs[::-1], _mirrored(kind))):
        number = constant(draft, other)
        if number and number.size == 1 and operation is not None and number.rank <= max(draft.rank(x), 1):
            settings = {"operation": int(operation), "with_scalar": 1, "b": number.read().item()}
            finite = np.isfinite(settings["b"])  # a graph file cannot spell the others
            return finite and draft.swap([layer], [new_layer(layer, "BinaryOp", [x], layer.outputs, {}, **settings)])
    return False


def _mirrored(kind: BinaryKind) -> BinaryKind | None:
    return kind if kind in _MIRRORS else _REVERSED.get(kind)
