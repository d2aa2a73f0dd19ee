"""Guesses what a model's outputs mean, since its file does not tell."""

import math
from collections.abc import Container
from dataclasses import replace

import numpy as np

from ...ir.tensor import Array, format_shape
from ...model.graph import Layer, Model
from ...model.spec import AUTO, Spec
from ...ops.fused import Activation, Linear
from ...results.run import Run
from ...runners.runner import Blobs
from ...support.errors import InputError
from ...support.phrases import listed
from ..decoders import DECODERS
from .detections import Detections
from .masks import Mask
from .pictures import Picture
from .reader import Reader, main_input, planes
from .vectors import TOP, Classes, Embedding, score_rows

_READERS = {kind.task: kind for kind in (Classes, Embedding, Mask, Picture)}
_RESHAPERS = {"Dropout", "Flatten", "Noop", "Reshape", "Split", "Squeeze"}
_MOVERS = ("Permute", "Interp", "Crop")
_SCORERS = {"Convolution", "Gemm", "InnerProduct", "Pooling"}
_NORMALIZERS = {"BatchNorm", "BinaryOp", "LayerNorm", "Normalize", "RMSNorm", "Scale"}
_EMBEDDING_STEP = 64  # designers choose such widths, and counts of classes seldom are one
_LEAST_SIDE = 16
_COARSEST_MASK = 8  # a detector's maps are coarser


def reader_for(model: Model, inputs: Blobs, outputs: Blobs, spec: Spec) -> Reader:
    """Returns the reader of the spec's task. What is `auto` is guessed from `outputs`, best the baseline's."""
    task, decoder = "image" if spec.value_range and spec.task == AUTO else spec.task, spec.decoder
    if spec.value_range and task != "image":
        raise InputError(f'A range is for the task "image", not "{task}".')
    if decoder != AUTO and task not in (AUTO, "detect"):
        raise InputError(f'A decoder is for the task "detect", not "{task}".')
    if task in (AUTO, "detect") and (found := _detector(model, inputs, outputs, decoder)):
        return found
    guesses = {blob: _guess(model, blob, values, inputs) for blob, values in outputs.items()}
    if task == AUTO and decoder == AUTO:
        alike = len({(guess, guess == "classify" or outputs[blob].shape) for blob, guess in guesses.items()}) == 1
        task = next(iter(guesses.values())) if alike else "tensor"
    if task == "tensor":
        return Reader()
    fitting = [blob for blob, values in outputs.items() if _can_be(task, values)]
    if not fitting:
        shapes = ", ".join(f'"{blob}" ({format_shape(values.shape)})' for blob, values in outputs.items())
        if task in (AUTO, "detect"):
            who = "No decoder knows" if decoder == AUTO else f'The decoder "{decoder}" does not know'
            advice = "Choose its outputs with --blob, or write a layerscope.Decoder in a plugin."
            raise InputError(f"{model.path}: {who} the outputs {shapes}. {advice}")
        raise InputError(f'{model.path}: the task "{task}" does not fit the outputs {shapes}.')
    blob = min(fitting, key=lambda blob: guesses[blob] != task)
    return _READERS[task]((blob,), _last_step(model, blob), value_range=spec.value_range)


def further_readers(model: Model, inputs: Blobs, outputs: Blobs, reader: Reader) -> list[Reader]:
    """Returns a reader for each other output of `reader`'s kind, such as a second head of a classifier."""
    if len(reader.blobs) != 1 or not reader.has_one_scale:
        return []
    shape = outputs[reader.blobs[0]].shape
    return [
        replace(reader, blobs=(blob,), squashed_by=_last_step(model, blob))
        for blob, values in outputs.items()
        if blob not in reader.blobs and (values.shape == shape or _guess(model, blob, values, inputs) == reader.task)
    ]


def reader_of_summaries(run: Run) -> Reader:
    """Returns a reader that can compare the answers in the fingerprints of a run."""
    return {**_READERS, Detections.task: Detections}.get(run.task, Reader)(value_range=run.value_range)


def vector_readers(model: Model, outputs: Blobs) -> list[Reader]:
    """Returns a reader for each output that holds class scores or an embedding, whatever the model's task is."""
    tasks = {blob: _vector_task(model, blob, values) for blob, values in outputs.items()}
    return [_READERS[task]((blob,)) for blob, task in tasks.items() if task]


def _detector(model: Model, inputs: Blobs, outputs: Blobs, name: str) -> Reader | None:
    known = {**model.decoders, **{key: kind for key, kind in DECODERS.items() if key not in model.decoders}}
    if name != AUTO and name not in known:
        raise InputError(f'There is no decoder "{name}". Choose from {listed([AUTO, *known])}, or add a plugin.')
    for key in known if name == AUTO else [name]:
        reader = Detections(tuple(outputs), decoder=key, decoding=known[key]())
        if outputs and reader.accepts(inputs, outputs):
            return reader
    return None


def _can_be(task: str, values: Array) -> bool:
    if task in ("segment", "image"):
        return values.ndim in (2, 3) and (task == "segment" or len(planes(values)) in (1, 3, 4))
    return task in ("classify", "embed") and values.size > 1


def _guess(model: Model, blob: str, values: Array, inputs: Blobs) -> str:
    last = _last_step(model, blob)
    if task := _vector_task(model, blob, values):
        return task
    is_table = values.size > 1 and (values.ndim == 2 or values.size == max(values.shape))
    if last == "Softmax" and is_table and np.allclose(score_rows(values).sum(1), 1, atol=0.05):
        return "classify"
    if values.ndim != 3 or min(values.shape[1:]) < _LEAST_SIDE or blob in model.consumers:
        return "tensor"
    image = main_input(inputs)
    if last != "Softmax" and (len(values) == 3 or (len(values) == 1 and last != "Sigmoid" and image is not None)):
        return "image"
    return "segment" if image and values.shape[1] * _COARSEST_MASK >= inputs[image].shape[1] else "tensor"


def _vector_task(model: Model, blob: str, values: Array) -> str | None:
    """Returns "classify" or "embed" for a vector, guessed from its width and the layer that makes it."""
    if not TOP < values.size == max(values.shape):
        return None
    layer = _origin(model, blob)
    if layer.type == "Softmax":  # of many short rows, it is a detector's
        return "classify" if math.isclose(float(values.sum()), 1, abs_tol=0.05) else None
    if layer.type == "Convolution" and layer.params.get(0) != values.size:
        return None
    if values.size % _EMBEDDING_STEP == 0 and layer.type in _SCORERS | _NORMALIZERS:
        return "embed"
    return "classify" if layer.type in _SCORERS else None


def _last_step(model: Model, blob: str) -> str:
    """Returns the type of the last layer that changes the values. A fused sigmoid counts as a layer."""
    layer = _origin(model, blob, _MOVERS)
    return "Sigmoid" if isinstance(layer.op, Linear) and layer.op.activation == Activation.SIGMOID else layer.type


def _origin(model: Model, blob: str, movers: Container[str] = ()) -> Layer:
    """Returns the layer that makes a blob's values, before those that reshape it and those of the types in `movers`."""
    layer = model.producers[blob]
    while (layer.type in _RESHAPERS or layer.type in movers) and layer.inputs:
        layer = model.producers[layer.inputs[0]]
    return layer
