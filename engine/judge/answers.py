"""What a model's outputs say about an input. Its task is guessed, since a model's file does not tell."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..ir.tensor import Array, format_shape
from ..measure.difference import origin, vector_meaning
from ..model.boxes import suppressed
from ..model.decoders import DECODERS, Decoder
from ..model.graph import Model
from ..model.spec import AUTO
from ..ops.fused import Activation, Linear
from ..runners.runner import Blobs
from ..support.errors import InputError
from ..support.phrases import listed

_MOVERS = ("Permute", "Interp", "Crop")
_LEAST_SIDE = 16
_COARSEST_MASK = 8  # a detector's maps are coarser
_RANGES = ((0, 1), (-1, 1), (0, 255))
_OVERSHOOT = 0.3  # of its range, by which a picture may leave it


@dataclass(frozen=True)
class Reader:
    """Turns outputs into answers, in the forms that `results/metrics.py` lists."""

    task: str
    blobs: tuple[str, ...] = ()
    decoder: str = ""
    decoding: Decoder | None = None
    squashed_by: str = ""  # the type of the layer that gives the values their range

    def answers(self, inputs: Blobs, outputs: Blobs, expected: Blobs) -> tuple[Array, Array] | None:
        """The run's answer and the baseline's, both in the baseline's range. None if the sides cannot be compared."""
        if self.task == "tensor" or not all(blob in outputs and blob in expected for blob in self.blobs):
            return None
        if self.decoding:
            return self._boxes(inputs, outputs), self._boxes(inputs, expected)
        own, theirs = outputs[self.blobs[0]], expected[self.blobs[0]]
        if own.shape != theirs.shape or not own.size:
            return None
        if self.task in ("classify", "embed"):
            flatten = _scores if self.task == "classify" else np.ravel
            return flatten(own), flatten(theirs)
        read = self._mask if self.task == "segment" else self._picture
        with np.errstate(all="ignore"):
            return read(own, theirs), read(theirs, theirs)

    def _boxes(self, inputs: Blobs, outputs: Blobs) -> Array:
        assert self.decoding
        height, width = _size(inputs)
        rows = _asked(self.decoding, "decode", {blob: outputs[blob] for blob in self.blobs}, inputs)
        if rows.size and rows.shape[1:] != (6,):
            raise InputError(f'The decoder "{self.decoder}" gives {format_shape(rows.shape)}, not rows of 6 numbers.')
        rows = rows.reshape(-1, 6)
        rows = rows[rows[:, 1] >= self.decoding.threshold]
        rows = rows[np.isfinite(rows).all(1)] / [1, 1, width, height, width, height]
        return suppressed(rows, self.decoding.overlap) if self.decoding.overlap < 1 else rows

    def _mask(self, values: Array, baseline: Array) -> Array:
        planes = _planes(values)
        if len(planes) > 1:
            return np.where(np.isnan(planes).any(0), -2, planes.argmax(0))
        are_shares = self.squashed_by == "Sigmoid" or baseline.min() >= 0
        return np.where(np.isnan(planes[0]), -2, (planes[0] > (0.5 if are_shares else 0)) - 1)

    def _picture(self, values: Array, baseline: Array) -> Array:
        least, most = np.percentile(baseline.ravel()[:: 1 + baseline.size // 4096 | 1], (1, 99))
        fitting = (
            (low, high)
            for low, high in _RANGES[self.squashed_by == "TanH" :]
            if max(low - least, most - high) <= _OVERSHOOT * (high - low) and most > high / 100 * (high > 1)
        )
        low, high = next(fitting, (baseline.min(), baseline.max()))
        return np.asarray(((_planes(values) - low) / np.float32((high - low) or 1)).clip(0, 1))


def reader_for(model: Model, inputs: Blobs, outputs: Blobs, task: str = AUTO, decoder: str = AUTO) -> Reader:
    """Guesses what is `auto` from `outputs`, which should be the baseline's."""
    if decoder != AUTO and task not in (AUTO, "detect"):
        raise InputError(f'A decoder is for the task "detect", not "{task}".')
    if task in (AUTO, "detect") and (found := _detector(model, inputs, outputs, decoder)):
        return found
    guesses = {blob: _guess(model, blob, values, inputs) for blob, values in outputs.items()}
    if task == AUTO and decoder == AUTO:
        alike = len({(guess, guess == "classify" or outputs[blob].shape) for blob, guess in guesses.items()}) == 1
        task = next(iter(guesses.values())) if alike else "tensor"
    if task == "tensor":
        return Reader(task)
    fitting = [blob for blob, values in outputs.items() if _can_be(task, values)]
    if not fitting:
        shapes = ", ".join(f'"{blob}" ({format_shape(values.shape)})' for blob, values in outputs.items())
        if task in (AUTO, "detect"):
            who = "No decoder knows" if decoder == AUTO else f'The decoder "{decoder}" does not know'
            advice = "Choose its outputs with --blob, or write a layerscope.Decoder in a plugin."
            raise InputError(f"{model.path}: {who} the outputs {shapes}. {advice}")
        raise InputError(f'{model.path}: the task "{task}" does not fit the outputs {shapes}.')
    blob = min(fitting, key=lambda blob: guesses[blob] != task)
    return Reader(task, (blob,), squashed_by=_last_step(model, blob))


def _detector(model: Model, inputs: Blobs, outputs: Blobs, name: str) -> Reader | None:
    known = {**model.decoders, **{key: kind for key, kind in DECODERS.items() if key not in model.decoders}}
    if name != AUTO and name not in known:
        raise InputError(f'There is no decoder "{name}". Choose from {listed([AUTO, *known])}, or add a plugin.')
    for key in known if name == AUTO else [name]:
        if outputs and _asked(decoding := known[key](), "accepts", outputs, inputs):
            return Reader("detect", tuple(outputs), key, decoding)
    return None


def _asked(decoder: Decoder, method: str, outputs: Blobs, inputs: Blobs) -> Array:
    try:
        with np.errstate(all="ignore"):
            return np.asarray(getattr(decoder, method)(dict(outputs), *_size(inputs)), np.float32)
    except (Exception, SystemExit) as error:  # it may be a plugin's
        name = decoder.name or type(decoder).__name__
        raise InputError(f'The decoder "{name}" failed in {method}: {type(error).__name__}: {error}.') from error


def main_input(inputs: Blobs) -> str | None:
    """The blob that takes the photo, if one can."""
    images = [blob for blob, values in inputs.items() if values.ndim == 3 and len(values) in (1, 3, 4)]
    return max(images, key=lambda blob: inputs[blob].size, default=None)


def _size(inputs: Blobs) -> Sequence[int]:
    blob = main_input(inputs)
    return (1, 1) if blob is None else inputs[blob].shape[1:]


def _can_be(task: str, values: Array) -> bool:
    if task in ("segment", "image"):
        return values.ndim in (2, 3) and (task == "segment" or len(_planes(values)) in (1, 3, 4))
    return task in ("classify", "embed") and values.size > 1


def _guess(model: Model, blob: str, values: Array, inputs: Blobs) -> str:
    last = _last_step(model, blob)
    if meaning := vector_meaning(model, blob, values):
        return "classify" if meaning == "scores" else "embed"
    is_table = values.size > 1 and (values.ndim == 2 or values.size == max(values.shape))
    if last == "Softmax" and is_table and np.allclose(_scores(values).sum(1), 1, atol=0.05):
        return "classify"
    if values.ndim != 3 or min(values.shape[1:]) < _LEAST_SIDE or blob in model.consumers:
        return "tensor"
    image = main_input(inputs)
    if last != "Softmax" and (len(values) == 3 or (len(values) == 1 and last != "Sigmoid" and image is not None)):
        return "image"
    return "segment" if image and values.shape[1] * _COARSEST_MASK >= inputs[image].shape[1] else "tensor"


def _last_step(model: Model, blob: str) -> str:
    """The type of the last layer that changes the values. A fused sigmoid counts as one."""
    layer = origin(model, blob, _MOVERS)
    return "Sigmoid" if isinstance(layer.op, Linear) and layer.op.activation == Activation.SIGMOID else layer.type


def _scores(values: Array) -> Array:
    return values.reshape(-1, values.size if values.size == max(values.shape) else values.shape[-1])


def _planes(values: Array) -> Array:
    """CxHxW, also from one plane or from HxWxC."""
    if values.ndim == 3 and values.shape[2] in (1, 3, 4) and len(values) > 4:
        return values.transpose(2, 0, 1)
    return values.reshape(-1, *values.shape[-2:])
