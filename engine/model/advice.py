"""What to do about input shapes that a model does not take. An edit is advised only if it was seen to work."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ..ir.tensor import Shape
from ..ops.base import LayerFault
from ..ops.reshaping import Reshape
from ..support.errors import Problem, Remedy
from ..support.phrases import counted
from .graph import Layer, Model
from .guess import fitting_near, spelt
from .rewrite import with_settings
from .shapes import fits, infer, output_shapes

_MOST_NAMED = 3
_GUESSED = "The input's shape is only a guess, and may be the cause: give the one that your app uses, with --shape."


def advised(
    model: Model, shapes: Mapping[str, Shape], errors: Sequence[Problem], guessed: bool = False
) -> list[Problem]:
    """Returns the errors that these input shapes cause, with a way out in the first. `guessed` shapes are our own."""
    if not errors or (index := errors[0].layer_index) is None:
        return list(errors)
    first, layer = errors[0], model.layers[index]
    if not guessed and (near := fitting_near(model, shapes)) and fits(model, {**shapes, **near}):
        advice = f"The model takes {spelt(near, model)}, the nearest fit that was found. {_resizing(model, shapes)}"
    elif layer.type == "Concat" and [model.producers[blob].type for blob in layer.inputs] == ["Crop"] * 4:
        advice = "If these Crops are a Focus that lost its steps in conversion, run `layerscope optimize`."
        first = replace(first, remedy=Remedy.OPTIMIZE)
    else:
        advice = _GUESSED if guessed else _resizing(model, shapes)
    return [replace(first, advice=f"{first.advice} {advice}".strip()), *errors[1:]]


def _resizing(model: Model, input_shapes: Mapping[str, Shape]) -> str:
    """Says how a model whose size is fixed can take these shapes: by edits to its Reshapes, or by a new export."""
    edits, obstacle = _freed(model, input_shapes)
    if obstacle is None:
        return _spelt_edits(edits) if edits else ""
    if constant := _constant_operand(model, obstacle):
        return f"{constant} is made for one size, so no edit gives it another: export the model again at that size."
    is_fixed = bool(edits) or isinstance(obstacle.op, Reshape)
    return "For another size, export the model again at that size." if is_fixed else ""


def _freed(model: Model, input_shapes: Mapping[str, Shape]) -> tuple[list[tuple[Layer, str]], Layer | None]:
    """Frees an extent of each Reshape that objects. Returns those with its name, and any layer that still objects."""
    shapes, edits = dict(infer(model, input_shapes).shapes), list[tuple[Layer, str]]()
    for layer in model.layers:
        if not layer.inputs or not shapes.keys() >= set(layer.inputs):
            continue
        inputs = [shapes[blob] for blob in layer.inputs]
        try:
            shapes |= output_shapes(model, layer, inputs)
        except LayerFault:
            if not (isinstance(layer.op, Reshape) and (name := layer.op.extent_to_free(inputs[0]))):
                return edits, layer
            shapes |= output_shapes(model, with_settings(layer, {}, **{name: -1}), inputs)
            edits.append((layer, name))
    return edits, None


def _spelt_edits(edits: Sequence[tuple[Layer, str]]) -> str:
    parts = []
    for layer, name in edits[:_MOST_NAMED]:
        id = Reshape.declared()[name].id
        parts.append(f"{id}=-1 in place of {id}={layer.params[id]} in {layer}")
    more = f", and likewise in {counted(len(edits) - _MOST_NAMED, 'more Reshape')}" if edits[_MOST_NAMED:] else ""
    return f"To let it take this size, write {', '.join(parts)}{more}."


def _constant_operand(model: Model, layer: Layer) -> Layer | None:
    """Returns the MemoryData, such as a table of anchors or of positions, from which an input of the layer comes."""
    for blob in layer.inputs:
        sources = [source for source in model.ancestors([blob]) if not source.inputs]
        if sources and all(source.type == "MemoryData" for source in sources):
            return sources[0]
    return None
