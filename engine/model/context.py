"""From a language model's input shapes to its context, and back."""

from collections.abc import Mapping

from ..ir.tensor import Shape
from ..ops.attention import MultiHeadAttention
from ..ops.builder import lift, with_extent
from ..ops.slicing import Concat
from ..support.errors import InputError
from .graph import Layer, Model
from .guess import Guesser
from .shapes import EMPTY, caches, infer
from .spec import Context
from .states import growing_caches


def context_of(model: Model, shapes: Mapping[str, Shape]) -> Context | None:
    """Returns the context that the blobs' shapes stand for, or None if the model has no cache that grows."""
    if len(model.inputs) < 2 or not (grown := _grown(model)):
        return None
    names = tuple(blob for blob in model.inputs if blob in grown or blob in caches(model))
    cache, (output, axis) = next(iter(grown.items()))
    if cache not in shapes or output not in shapes:
        return None
    past = 0 if shapes[cache] == EMPTY else lift(shapes[cache], len(shapes[output]))[axis]
    return Context(shapes[output][axis] - past, past, names)


def shapes_for(model: Model, current: Mapping[str, Shape], length: int, decoding: bool) -> dict[str, Shape]:
    """Returns the inputs' shapes for a prefill of `length` tokens, or for decoding the token after those.

    What an encoder gave keeps its `current` shape.
    """
    tokens, crossing = 1 if decoding else length, [x for x in _cached_attention(model) if _is_crossing(x)]
    encoded = {blob for layer in model.ancestors(x.inputs[1] for x in crossing) for blob in layer.outputs}
    known = {blob: current[blob] for blob in model.inputs if blob in encoded and blob in current}
    known |= dict.fromkeys(caches(model), EMPTY)

    def completed() -> dict[str, Shape]:
        return known | Guesser(model, known, {}).best([(tokens, tokens)]).shapes

    first = infer(model, completed()).shapes
    for cache, (output, axis) in _grown(model).items():
        if output in first and (decoding or cache not in known):  # a Concat takes nothing empty
            known[cache] = with_extent(first[output], axis % len(first[output]), length if decoding else 1)
    for layer in crossing if decoding else ():
        known |= {x: first[y] for x, y in zip(layer.inputs[-2:], layer.outputs[1:], strict=True) if y in first}
    shapes, wanted = completed(), Context(tokens, length if decoding else 0, ())
    inference = infer(model, shapes)
    found = context_of(model, inference.shapes)
    if inference.problems or found is None or found.tokens != tokens:
        cause = inference.problems[0].message if inference.problems else "Its graph fixes the number of tokens."
        raise InputError(f"{model.path}: the model does not allow {wanted}. {cause}")
    return shapes


def _cached_attention(model: Model) -> list[Layer]:
    cached = caches(model)
    return [layer for layer in model.layers if layer.op and layer.op.cache_inputs and layer.inputs[-1] in cached]


def _is_crossing(layer: Layer) -> bool:
    """Whether an attention layer caches another sequence than its queries', so that its cache does not grow."""
    return isinstance(layer.op, MultiHeadAttention) and layer.op.sequences > 1


def _grown(model: Model) -> dict[str, tuple[str, int]]:
    """Returns, for each cache that grows, the blob that it becomes and the axis of the tokens."""
    grown: dict[str, tuple[str, int]] = {}
    for layer in _cached_attention(model):
        if not _is_crossing(layer):
            grown |= {cache: (new, -2) for cache, new in zip(layer.inputs[-2:], layer.outputs[1:], strict=True)}
    for cache, join in growing_caches(model).items():
        assert isinstance(join.op, Concat)
        grown[cache] = join.outputs[0], join.op.axis
    return grown
