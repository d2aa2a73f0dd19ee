"""Inputs that are cut up before they are used, such as the stacked states of several layers.

Each piece's shape follows from the layer that reads it, and the input's shape from those of its pieces.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import permutations
from math import prod

from ..ir.tensor import Shape
from ..ops.base import LayerFault
from ..ops.builder import with_extent
from ..ops.params import AUTO
from ..ops.slicing import Crop, Slice
from .graph import Layer, Model
from .shapes import output_shapes

_CUTTING = ("Split", "Slice", "Crop", "Reshape", "Flatten", "Squeeze", "ExpandDims", "Permute")


def cutting_layers(model: Model, blobs: Iterable[str]) -> list[Layer]:
    """Returns the layers that only copy, cut or reshape these blobs and their pieces, in order."""
    reached, layers = set(blobs), []
    for layer in model.layers:
        if layer.op and layer.type in _CUTTING and len(layer.inputs) == 1 and layer.inputs[0] in reached:
            reached.update(layer.outputs)
            layers.append(layer)
    return layers


def assembled(model: Model, cutting: Sequence[Layer], pieces: Mapping[str, Shape]) -> dict[str, Shape]:
    """Returns shapes for the model's inputs from which the `cutting` layers make pieces of the given shapes."""
    choices = {blob: [shape] for blob, shape in pieces.items()}  # several, where a layer hides its input's rank
    for layer in reversed(cutting):
        wanted = {blob: choices[blob] for blob in layer.outputs if choices.get(blob)}
        if not wanted:
            continue
        if layer.type == "Split":
            found = _covering(wanted.values())
        else:
            found = [x for x in _candidates(layer, wanted) if _gives(model, layer, x, wanted)]
        source = layer.inputs[0]
        choices[source] = _covering([choices[source], found]) if source in choices else found
    return {blob: choices[blob][0] for blob in model.inputs if choices.get(blob)}


def _of_one_rank(choices: Iterable[Sequence[Shape]]) -> list[list[Shape]]:
    """Returns, for each rank that all the lists offer, each list's first shape of that rank."""
    first, *others = lists = list(choices)
    ranks = [rank for rank in dict.fromkeys(map(len, first)) if all(rank in map(len, other) for other in others)]
    return [[next(shape for shape in shapes if len(shape) == rank) for shapes in lists] for rank in ranks]


def _covering(choices: Iterable[Sequence[Shape]]) -> list[Shape]:
    """Returns the least shapes that hold one of each list."""
    return [tuple(map(max, zip(*shapes, strict=True))) for shapes in _of_one_rank(choices)]


def _candidates(layer: Layer, wanted: Mapping[str, Sequence[Shape]]) -> list[Shape]:
    """Returns shapes that the layer's input may have, the likeliest first."""
    if isinstance(layer.op, Slice):
        sets = (dict(zip(wanted, shapes, strict=True)) for shapes in _of_one_rank(wanted.values()))
        return [whole for pieces in sets for whole in _before_slice(layer.op, [*map(pieces.get, layer.outputs)])]
    shapes = wanted[layer.outputs[0]]
    if isinstance(layer.op, Crop):
        return [_before_crop(layer.op, shape) for shape in shapes]
    if layer.type == "Permute":
        return [order for shape in shapes for order in permutations(shape)]
    return [x for shape in shapes for x in ((1, *shape), shape, _without_ones(shape), (1, prod(shape)), (prod(shape),))]


def _before_slice(op: Slice, pieces: Sequence[Shape | None]) -> list[Shape]:
    """A piece that nothing reads is taken to be like the others."""
    like = next(filter(None, pieces))
    if not -len(like) <= op.axis < len(like):
        return []
    sizes = [(piece or like)[op.axis] for piece in pieces]
    if not op.indices:
        sizes = [size if given == AUTO else given for size, given in zip(sizes, op.sizes, strict=False)]
    return [with_extent(like, op.axis % len(like), sum(sizes))]


def _before_crop(op: Crop, piece: Shape) -> Shape:
    """Returns the least shape that holds the piece where the Crop takes it from."""
    if not op.starts:
        offsets, margins = (op.per_axis(pattern, len(piece)) for pattern in ("{}_offset", "{}_margin"))
        return tuple(map(sum, zip(offsets, piece, margins, strict=True)))
    whole = list(piece)
    for axis, start, end in zip(op.axes or range(len(piece)), op.starts, op.ends, strict=False):
        if -len(piece) <= axis < len(piece):
            before, after = (0 if at == AUTO else at for at in (start, end))
            whole[axis] = -before if before < 0 else before + piece[axis] + max(-after, 0)
    return tuple(whole)


def _gives(model: Model, layer: Layer, shape: Shape, wanted: Mapping[str, Sequence[Shape]]) -> bool:
    try:
        given = output_shapes(model, layer, [shape])
    except LayerFault:
        return False
    if layer.type in ("Slice", "Crop", "Permute"):
        return all(given[blob] in shapes for blob, shapes in wanted.items())
    return all(_without_ones(given[blob]) in map(_without_ones, shapes) for blob, shapes in wanted.items())


def _without_ones(shape: Shape) -> Shape:
    return tuple(extent for extent in shape if extent != 1) or (1,)
