"""Rules for layers that do nothing, alone or together."""

from dataclasses import replace
from itertools import permutations

from ...model.graph import Layer
from ...model.rewrite import with_settings
from ...ops.arithmetic import BinaryOp
from ...ops.pooling import Pooling
from ...ops.rearranging import Permute
from ...ops.reshaping import Flatten, Reshape
from ...ops.slicing import Padding
from .affine import as_affine
from .draft import Draft
from .extents import ONE
from .rules import rule

_RESHAPERS = {"ExpandDims", "Flatten", "Reshape", "Squeeze"}


@rule("An idle layer was dropped")
def drop(draft: Draft, layer: Layer) -> bool:
    return len(layer.inputs) == len(layer.outputs) == 1 and _is_idle(draft, layer) and draft.bypass(layer)


def _only_reshapes(layer: Layer) -> bool:
    return layer.type in _RESHAPERS and not (isinstance(layer.op, Reshape) and layer.op.moves_batch)


def _is_idle(draft: Draft, layer: Layer) -> bool:
    op, rank = layer.op, draft.rank(layer.inputs[0])
    if _only_reshapes(layer):
        flat = rank == draft.rank(layer.outputs[0]) == 1
        return flat or draft.same_shape(layer.inputs[0], layer.outputs[0])
    if isinstance(op, Pooling):
        plain = not (op.global_pooling or op.adaptive or any(op.pads[0] + op.pads[1]))
        return plain and {*op.kernel_size, *op.strides} == {1} and rank == op.dimensions + 1
    if isinstance(op, Padding):
        return not any((op.top, op.bottom, op.left, op.right, op.front, op.behind))
    if isinstance(op, Permute):
        return op.order == 0 or rank == 1
    if affine := as_affine(draft, layer):
        return affine.is_identity
    return layer.type in ("Noop", "Split")


@rule("Two Permutes became one")
def permutes(draft: Draft, layer: Layer) -> bool:
    if not isinstance(layer.op, Permute) or (earlier := draft.sole_source(layer)) is None:
        return False
    orders = list(permutations(range(draft.rank(layer.inputs[0]))))
    if not isinstance(earlier.op, Permute) or len(orders) < 2:
        return False
    both = tuple(orders[earlier.op.order][axis] for axis in orders[layer.op.order])
    merged = with_settings(replace(layer, inputs=earlier.inputs), order=orders.index(both))
    return draft.swap([earlier, layer], [merged])


@rule("A needless change of shape was dropped")
def reshapes(draft: Draft, layer: Layer) -> bool:
    """Drops a change of shape if the layer that reads it would give the same result without it."""
    for position in range(len(layer.inputs)):
        earlier = draft.sole_source(layer, position)
        if earlier and _only_reshapes(earlier) and _ignores(draft, layer, position, earlier.inputs[0]):
            inputs = (*layer.inputs[:position], earlier.inputs[0], *layer.inputs[position + 1 :])
            return draft.swap([earlier, layer], [replace(layer, inputs=inputs)])
    return False


def _ignores(draft: Draft, layer: Layer, position: int, source: str) -> bool:
    op = layer.op
    if isinstance(op, Reshape):
        plain = not (op.shape_expr or op.moves_batch)
        return plain and position == 0 and 0 not in (op.w, op.h, op.d, op.c)
    if isinstance(op, BinaryOp) and not op.with_scalar:  # a vector lines up with the channels by itself
        vector, column, other = map(draft.extents, (source, layer.inputs[position], layer.inputs[1 - position]))
        return len(other) == 3 and vector == other[:1] and column == (other[0], ONE, ONE)
    return isinstance(op, Flatten)
