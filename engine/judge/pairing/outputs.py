"""Pairs the model's outputs with the original's. Names count here, since an app reads outputs by name."""

from collections.abc import Sequence
from dataclasses import replace

from ...ir.tensor import DType
from ...model.graph import Model
from ...model.shapes import infer
from ...runners.original import NcnnOriginal, Original
from ...runners.runner import Blobs, shapes_of
from ...support.progress import Progress
from .twins import Twin
from .walk import Pairing, pair


def namesakes(model: Model, original: Original, inputs: Blobs, blobs: Sequence[str]) -> Pairing | None:
    """Pairs only `blobs`, by name. Returns None unless the original is an ncnn model that has them all."""
    if not isinstance(original, NcnnOriginal):
        return None
    known = infer(model, shapes_of(inputs))
    if not all(blob in original.graph.producers and known.dtypes.get(blob) is DType.FLOAT for blob in blobs):
        return None
    twins = {blob: Twin(blob, known.shapes[blob], DType.FLOAT.numpy, keeps_shape=True) for blob in blobs}
    return Pairing(original, twins, by_name=True)


def pair_with_outputs(
    model: Model, original: Original, inputs: Blobs, blobs: Sequence[str], progress: Progress
) -> Pairing:
    """Pairs blobs by their values, but pairs an output by its name if both files have that name."""
    pairing = pair(model, original, inputs, blobs, progress)
    theirs = original.outputs(original.feeds(inputs))
    for blob in blobs:
        twin = pairing.twins.get(blob)
        if twin and blob in theirs and twin.name != blob and (blob in model.outputs or not original.is_connected):
            pairing.mistaken[blob] = twin
            pairing.twins[blob] = replace(twin, name=blob, split=(), axes=(), keeps_shape=True)
    return pairing


def uncovered(pairing: Pairing, inputs: Blobs, blobs: Sequence[str]) -> list[str]:
    """Returns the original's outputs that are not the twin of any of `blobs`.

    A file of saved arrays does not mark its outputs, so there an array counts as covered if any blob is paired with it.
    """
    original = pairing.original
    covered = {pairing.twins[blob].name for blob in blobs}
    if not original.is_connected:
        covered |= {twin.name for twin in pairing.twins.values()} | inputs.keys()
    theirs = original.outputs(original.feeds(inputs))
    return [name for name in theirs if name not in covered and name not in original.graph.inputs]
