"""Whether a model can give the blobs that are asked of it, from the input shapes that are given."""

from collections.abc import Mapping, Sequence

from ..ir.tensor import Shape
from ..support.errors import InputError, ModelError, Problem, Severity
from ..support.phrases import did_you_mean, listed
from .graph import Model
from .shapes import Inference, declared_shapes, infer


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
    return [
        blob
        for layer in model.ancestors(resolve_blobs(model, blobs))
        if layer.type == "Input"
        for blob in layer.outputs
    ]


def check_request(
    model: Model, input_shapes: Mapping[str, Shape], blobs: Sequence[str] | None
) -> tuple[tuple[str, ...], Inference]:
    """The blobs to compute and the shapes of all, or an error that says why there can be no such run."""
    needed = needed_inputs(model, blobs)
    for blob in input_shapes.keys() - model.inputs:
        raise InputError(f'{model.path}: there is no input "{blob}". The inputs are {listed(model.inputs)}.')
    shapes = {**declared_shapes(model), **input_shapes}
    if missing := [blob for blob in needed if blob not in shapes]:
        raise InputError(f"{model.path}: the model declares no shape for {listed(missing)}. Give one, as in 3x224x224.")
    inference = infer(model, shapes)
    _require_sound(model, blobs, inference.problems)
    return resolve_blobs(model, blobs), inference


def _require_sound(model: Model, blobs: Sequence[str] | None, problems: Sequence[Problem]) -> None:
    errors = [problem for problem in problems if problem.severity is Severity.ERROR]
    if errors and all(problem.layer_index is not None for problem in errors):
        needed = {layer.index for layer in model.ancestors(resolve_blobs(model, blobs))}
        errors = [problem for problem in errors if problem.layer_index in needed]
    if errors:
        raise ModelError(*errors)
