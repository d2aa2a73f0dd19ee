"""Guesses what a model's outputs mean, since its file does not tell."""

import math
from collections.abc import Container
from dataclasses import replace

import numpy as np

from ...ir.tensor import Array, format_shape
from ...model.boxes import Extras
from ...model.graph import Layer, Model
from ...model.metadata import Metadata
from ...model.spec import AUTO, Spec
from ...ops.fused import Activation, Linear
from ...results.run import Run
from ...runners.runner import Blobs
from ...support.errors import InputError
from ...support.phrases import listed
from ..decoders import DECODERS, YoloV8
from .detections import Detections
from .keypoints import (
    USUAL_COUNTS,
    Keypoints,
    can_be_keypoints,
    is_usual_length,
    look_like_coordinates,
    look_like_heat_maps,
)
from .masks import Mask, look_like_regions
from .pictures import Picture
from .reader import Reader, main_input, picture_size, planes
from .text import Text, has_blanks
from .vectors import TOP, Classes, Embedding, score_rows

_READERS = {kind.task: kind for kind in (Classes, Embedding, Mask, Keypoints, Text, Picture)}
_EXTRAS = {"segment": Extras.MASKS, "keypoints": Extras.KEYPOINTS}  # tasks that a detector may have too
_RESHAPERS = {"Dropout", "Flatten", "Noop", "Reshape", "Split", "Squeeze"}
_MOVERS = ("Permute", "Interp", "Crop")
_SCORERS = {"Convolution", "Gemm", "InnerProduct", "Pooling"}
_NO_DETECTORS = ("Gemm", "InnerProduct", "Softmax")  # as the last layer, whatever the shape suggests
_NORMALIZERS = {"BatchNorm", "BinaryOp", "LayerNorm", "Normalize", "RMSNorm", "Scale"}
_EMBEDDING_STEP = 64  # designers choose such widths, and counts of classes seldom are one
_LEAST_SIDE = 16
_COARSEST_MASK = 8  # a detector's maps are coarser
_FINE_MASK = 3  # heat maps and features are coarser
_LEAST_COORDINATES = 8
_RECURRENT = ("GRU", "LSTM", "RNN")
_LEAST_ALPHABET, _LARGE_ALPHABET = 11, 1000  # the digits and a blank; as for Chinese
_WIDEST_STEP = 32  # pixels


def reader_for(model: Model, inputs: Blobs, outputs: Blobs, spec: Spec) -> Reader:
    """Returns the reader of the spec's task. What is `auto` is guessed from `outputs`, best the baseline's."""
    task, decoder = "image" if spec.value_range and spec.task == AUTO else spec.task, spec.decoder
    if spec.value_range and task != "image":
        raise InputError(f'A range is for the task "image", not "{task}".')
    if decoder != AUTO and task not in (AUTO, "detect"):
        raise InputError(f'A decoder is for the task "detect", not "{task}".')
    if task == decoder == AUTO:
        return _guessed_reader(model, inputs, outputs)
    if task == "tensor":
        return Reader()
    if task in (AUTO, "detect", *_EXTRAS):
        found = _detector(model, inputs, outputs, decoder)
        if found and found.extras is _EXTRAS.get(task, found.extras):
            return found
    fitting = [blob for blob, values in outputs.items() if _can_be(task, values)]
    if not fitting:
        shapes = ", ".join(f'"{blob}" ({format_shape(values.shape)})' for blob, values in outputs.items())
        if task in (AUTO, "detect"):
            who = "No decoder knows" if decoder == AUTO else f'The decoder "{decoder}" does not know'
            advice = "Choose its outputs with --blob, or write a layerscope.Decoder in a plugin."
            raise InputError(f"{model.path}: {who} the outputs {shapes}. {advice}")
        raise InputError(f'{model.path}: the task "{task}" does not fit the outputs {shapes}.')
    blob = min(fitting, key=lambda blob: _guess(model, blob, outputs[blob], inputs) != task)
    return _READERS[task]((blob,), _last_step(model, blob), value_range=spec.value_range)


def _guessed_reader(model: Model, inputs: Blobs, outputs: Blobs) -> Reader:
    """Returns the reader on which all outputs agree. When in doubt it is that of "tensor"."""
    metadata = model.metadata or Metadata()
    if found := _detector(model, inputs, outputs, AUTO):
        return replace(found, is_guess=not metadata.has_boxes)
    guesses = {blob: _guess(model, blob, values, inputs) for blob, values in outputs.items()}
    if "keypoints" in guesses.values():  # they often come with one score for the whole
        guesses = {blob: task for blob, task in guesses.items() if outputs[blob].size > 1}
    if len({(task, task == "classify" or outputs[blob].shape) for blob, task in guesses.items()}) != 1:
        return Reader()
    blob, task = next(iter(guesses.items()))
    if task == "tensor":
        return Reader()
    return _READERS[task]((blob,), _last_step(model, blob), is_guess=task != metadata.task)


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
    kind = {**_READERS, Detections.task: Detections}.get(run.task, Reader)
    extras = next((extras for extras in Extras if extras == run.box_extras), Extras.NONE)
    return kind(extras=extras, value_range=run.value_range)


def vector_readers(model: Model, outputs: Blobs) -> list[Reader]:
    """Returns a reader for each output that holds class scores or an embedding, whatever the model's task is."""
    tasks = {blob: _vector_task(model, blob, values) for blob, values in outputs.items()}
    return [_READERS[task]((blob,)) for blob, task in tasks.items() if task]


def _detector(model: Model, inputs: Blobs, outputs: Blobs, name: str) -> Reader | None:
    known = {**model.decoders, **{key: kind for key, kind in DECODERS.items() if key not in model.decoders}}
    if name != AUTO and name not in known:
        raise InputError(f'There is no decoder "{name}". Choose from {listed([AUTO, *known])}, or add a plugin.')
    if name == AUTO and len(outputs) == 1 and _last_step(model, next(iter(outputs))) in _NO_DETECTORS:
        known = dict(model.decoders)
    for key in known if name == AUTO else [name]:
        decoding, extras = known[key](), Extras.NONE
        if isinstance(decoding, YoloV8):
            decoding.fit(model, outputs, *picture_size(inputs))
            extras = decoding.layout.extras if decoding.layout else extras
        reader = Detections(tuple(outputs), decoder=key, extras=extras, decoding=decoding)
        if outputs and reader.accepts(inputs, outputs):
            return reader
    return None


def _can_be(task: str, values: Array) -> bool:
    if task in ("segment", "image"):
        return values.ndim in (2, 3) and (task == "segment" or len(planes(values)) in (1, 3, 4))
    if task == "keypoints":
        return can_be_keypoints(values)
    if task == "text":
        return sum(extent > 1 for extent in values.shape) == 2 and values.shape[-1] > 1
    return task in ("classify", "embed") and values.size > 1


def _guess(model: Model, blob: str, values: Array, inputs: Blobs) -> str:
    last = _last_step(model, blob)
    if task := _vector_task(model, blob, values):
        return task
    if _are_coordinates(model, blob, values, inputs):
        return "keypoints"
    if _is_text(model, blob, values, inputs):
        return "text"
    is_table = values.size > 1 and (values.ndim == 2 or values.size == max(values.shape))
    if last == "Softmax" and is_table and np.allclose(score_rows(values).sum(1), 1, atol=0.05):
        return "classify"
    if values.ndim != 3 or min(values.shape[1:]) < _LEAST_SIDE or blob in model.consumers:
        return "tensor"
    image = main_input(inputs)
    if last != "Softmax" and (len(values) == 3 or (len(values) == 1 and last != "Sigmoid" and image is not None)):
        return "image"
    return _task_of_maps(model, blob, values, inputs[image].shape[1] / values.shape[1]) if image else "tensor"


def _task_of_maps(model: Model, blob: str, values: Array, stride: float) -> str:
    """Tells a segmentation from heat maps and from features, for planes that are `stride` times coarser than the photo.

    The graphs of all three end alike, so coarse planes need trained values that speak for one of them.
    """
    last, is_trained = _last_step(model, blob), not model.is_seeded
    if stride > _COARSEST_MASK:
        return "tensor"
    if last == "Softmax" or len(values) == 1:
        return "segment"
    is_linear = _is_linear(_origin(model, blob, _MOVERS))
    if is_trained and len(values) > TOP and look_like_heat_maps(values):
        return "keypoints" if is_linear or len(values) in USUAL_COUNTS else "tensor"
    if stride < _FINE_MASK or (is_trained and is_linear and look_like_regions(values)):
        return "segment"
    return "tensor"


def _vector_task(model: Model, blob: str, values: Array) -> str | None:
    """Returns "classify" or "embed" for a vector, guessed from its width, its values and the layer that makes it."""
    if not TOP < values.size == max(values.shape):
        return None
    layer = _origin(model, blob)
    if layer.type == "Softmax":  # of many short rows, it is a detector's
        return "classify" if math.isclose(float(values.sum()), 1, abs_tol=0.05) else None
    if layer.type == "Convolution" and layer.params.get(0) != values.size:
        return None
    if values.size % _EMBEDDING_STEP == 0 and layer.type in _SCORERS | _NORMALIZERS:
        return "embed"
    may_be_points = is_usual_length(values.size) or look_like_coordinates(values)
    return "classify" if layer.type in _SCORERS and not may_be_points else None


def _are_coordinates(model: Model, blob: str, values: Array, inputs: Blobs) -> bool:
    """Whether a trained, linear last layer gives places in the photo: as shares, or in pixels for a usual count."""
    is_vector = _LEAST_COORDINATES <= values.size == max(values.shape)
    if not (is_vector and main_input(inputs) and _is_linear(_origin(model, blob))) or model.is_seeded:
        return False
    in_pixels = is_usual_length(values.size) and look_like_coordinates(values, max(picture_size(inputs)))
    return in_pixels or look_like_coordinates(values)


def _is_text(model: Model, blob: str, values: Array, inputs: Blobs) -> bool:
    """Whether there are scores for each few columns of a line of text, and CTC's blanks among them if it is trained."""
    if not (_can_be("text", values) and main_input(inputs)):
        return False
    (height, width), (steps, classes) = picture_size(inputs), score_rows(values).shape
    if classes < _LEAST_ALPHABET or not 2 * steps <= width <= _WIDEST_STEP * steps:
        return False
    is_recurrent = any(layer.type in _RECURRENT for layer in model.ancestors([blob]))
    is_line = is_recurrent or width >= 2 * height or classes > _LARGE_ALPHABET
    if model.is_seeded:
        return is_line and (is_recurrent or _last_step(model, blob) == "Softmax")
    return is_line and has_blanks(values)


def _is_linear(layer: Layer) -> bool:
    """Whether it is a product with weights, and has no activation."""
    return layer.type == "Gemm" or (isinstance(layer.op, Linear) and layer.op.activation == Activation.IDENTITY)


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
