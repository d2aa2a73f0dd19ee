"""Groups a model's channels into families, each of which can be scaled by one factor that the weights undo.

int8 has one scale for a whole blob, so a channel with a small range gets few steps unless it is scaled up.
"""

from collections.abc import Mapping, Sequence

import networkx as nx
import numpy as np

from ...ir.tensor import Array, Shape
from ...model.graph import Layer, Model
from ...ops.arithmetic import BinaryKind, BinaryOp, Eltwise, EltwiseKind
from ...ops.base import Mover
from ...ops.fused import Activation, Linear
from ...ops.slicing import Padding

FIXED = 0
"""The family of the channels that must stay as they are."""

_PROPORTIONAL = {Activation.IDENTITY, Activation.RELU, Activation.LEAKY_RELU}
_PER_CHANNEL = {"Dropout", "Interp", "Pooling", "PReLU", "ReLU"}
_JOINS = {BinaryKind.ADD, BinaryKind.SUBTRACT, BinaryKind.MAX, BinaryKind.MIN}


def families(
    model: Model, shapes: Mapping[str, Shape], products: Mapping[int, Linear], kept: Sequence[str]
) -> dict[str, Array]:
    """Returns the family number of each channel, by blob. The channels of one family must share their factor."""
    numbers: dict[str, Array] = {}
    joined: nx.utils.UnionFind[int] = nx.utils.UnionFind()
    unused = FIXED + 1
    for layer in model.layers:
        sources, outputs = [numbers.get(blob, np.zeros(0, int)) for blob in layer.inputs], None
        if all(min(shapes.get(blob, (0,))) > 0 for blob in (*layer.inputs, *layer.outputs)):
            if (op := products.get(layer.index)) and is_by_channel(op, shapes[layer.inputs[0]]):
                new, unused = unused + np.arange(op.num_output), unused + op.num_output
                outputs = [new if op.activation in _PROPORTIONAL else np.full_like(new, FIXED)]
            elif _joins(layer, shapes):
                for alike in zip(*sources, strict=True):
                    joined.union(*alike)
                outputs = sources[:1]
            else:
                outputs = _handed_on(layer, sources, shapes)
        if outputs is None:
            joined.union(FIXED, *(number for source in sources for number in source))
            outputs = [np.zeros(max(shapes.get(blob, (0,))[0], 0), int) for blob in layer.outputs]
        numbers.update(zip(layer.outputs, outputs, strict=True))
    joined.union(FIXED, *(number for blob in kept for number in numbers[blob]))
    family = np.array([FIXED if joined[number] == joined[FIXED] else joined[number] for number in range(unused)])
    return {blob: family[found] for blob, found in numbers.items()}


def is_by_channel(op: Linear, x: Shape) -> bool:
    """Whether the layer takes the outer axis of `x` as channels. An InnerProduct of a matrix or image does not."""
    return len(x) == op.weights["weight"].rank - 1


def _joins(layer: Layer, shapes: Mapping[str, Shape]) -> bool:
    op = layer.op
    if isinstance(op, BinaryOp):
        return op.operation in _JOINS and not op.with_scalar and len({shapes[blob] for blob in layer.inputs}) == 1
    return isinstance(op, Eltwise) and op.operation is not EltwiseKind.MULTIPLY


def _handed_on(layer: Layer, sources: list[Array], shapes: Mapping[str, Shape]) -> list[Array] | None:
    op = layer.op
    if isinstance(op, Padding):
        plain = not (op.value or op.per_channel_size or op.front or op.behind)
        return sources if plain and len(shapes[layer.inputs[0]]) == 3 else None
    if layer.type in _PER_CHANNEL:
        return sources[:1] if len(shapes[layer.inputs[0]]) == 3 else None
    if not isinstance(op, Mover):
        return None
    # A layer that only moves values shows where each channel goes when it is given their numbers.
    blobs = zip(sources, (shapes[blob] for blob in layer.inputs), strict=True)
    given = [np.broadcast_to(numbers.reshape(-1, *[1] * (len(shape) - 1)), shape) for numbers, shape in blobs]
    moved = [y.reshape(len(y), -1) for y in op.reference(*given)]
    return [y[:, 0] for y in moved] if all((y == y[:, :1]).all() for y in moved) else None
