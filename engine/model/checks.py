"""Whether a model can give the blobs that are asked of it, from the input shapes that are given."""

from collections.abc import Iterable, Mapping, Sequence

from ..ir.tensor import UNKNOWN, Shape
from ..support.errors import InputError, ModelError, Problem, Severity
from ..support.phrases import counted, did_you_mean, listed
from .advice import advised
from .graph import Layer, Model
from .shapes import Inference, declared_shapes, infer
from .spec import no_such_input


def resolve_blobs(model: Model, blobs: Sequence[str] | None) -> tuple[str, ...]:
    """The named blobs, or the model's outputs."""
    for blob in blobs or ():
        if blob not in model.producers:
            advice = f"{did_you_mean(blob, model.producers)} The outputs are {listed(model.outputs)}."
            raise InputError(f'{model.path}: there is no blob "{blob}".{advice}')
    return tuple(dict.fromkeys(blobs or model.outputs))


def needed_inputs(model: Model, blobs: Sequence[str] | None) -> list[str]:
    """Raises `ModelError` if the model is too broken to give `blobs`, which matters more than a missing input."""
    _require_sound(model, blobs, model.problems)
    layers = model.ancestors(resolve_blobs(model, blobs))
    return [blob for layer in layers if layer.type == "Input" for blob in layer.outputs]


def check_request(
    model: Model, input_shapes: Mapping[str, Shape], blobs: Sequence[str] | None, guessed: bool = False
) -> tuple[tuple[str, ...], Inference]:
    """The blobs to compute and the shapes of all, or an error that says why there can be no such run."""
    needed = needed_inputs(model, blobs)
    for blob in input_shapes.keys() - model.inputs:
        raise no_such_input(model, blob)
    shapes = {**declared_shapes(model), **input_shapes}
    if missing := [blob for blob in needed if blob not in shapes]:
        raise InputError(f"{model.path}: the model declares no shape for {listed(missing)}. Give one, as in 3x224x224.")
    inference = infer(model, shapes)
    try:
        _require_sound(model, blobs, inference.problems)
    except ModelError as error:
        raise ModelError(*advised(model, shapes, error.problems, guessed)) from None
    return resolve_blobs(model, blobs), inference


def require_writable(layers: Iterable[Layer], errors: Iterable[Problem]) -> None:
    """Raises `ModelError` with those of `errors` that stop these layers from being written."""
    indices = {None, *(layer.index for layer in layers)}
    if blocking := [error for error in errors if error.layer_index in indices]:
        raise ModelError(*blocking)


def version_warnings(model: Model, shapes: Mapping[str, Shape]) -> list[Problem]:
    """A single warning, if there are layers whose result depends on ncnn's version. `shapes` are those of all blobs."""
    found = []
    for layer in model.layers:
        is_known = all(UNKNOWN not in shapes.get(blob, (UNKNOWN,)) for blob in (*layer.inputs, *layer.outputs))
        if layer.op and is_known and (text := layer.op.version_warning(*(shapes[blob] for blob in layer.inputs))):
            found.append((layer, text))
    more = f" So it is with {counted(len(found) - 1, 'more layer')}." if len(found) > 1 else ""
    advice = "Check the version in your app: an older one gives other values."
    return [
        Problem(Severity.WARNING, str(model.path), f"{x} {text}.{more}", advice, x.line, x.offset, x.index, x.name)
        for x, text in found[:1]
    ]


def _require_sound(model: Model, blobs: Sequence[str] | None, problems: Sequence[Problem]) -> None:
    errors = [problem for problem in problems if problem.severity is Severity.ERROR]
    if errors and all(problem.layer_index is not None for problem in errors):
        needed = {layer.index for layer in model.ancestors(resolve_blobs(model, blobs))}
        errors = [problem for problem in errors if problem.layer_index in needed]
    if errors:
        raise ModelError(*errors)
