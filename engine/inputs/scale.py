"""Tells from a model's first convolution which scale of pixels it was trained on."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from ..ir.tensor import Array
from ..model.evaluate import evaluate
from ..model.graph import Model
from ..model.spec import InputSpec
from ..ops.base import LayerFault
from ..support.errors import Error

PROBE_SIDE = 32

_SCALERS = ("BatchNorm", "GroupNorm", "InstanceNorm", "Scale")
_FAINT, _PLAINLY_FAINT = 0.07, 0.05  # of its size, by which a result varies when biases drown the picture
_LOUD = 12  # after a batch normalisation, values vary by about 1
_TELLING_BIAS = 0.4  # of the variation. Under this, a layer treats all scales alike


@dataclass(frozen=True)
class _Response:
    """What the first convolution makes of a picture."""

    variation: float  # over the picture
    size: float

    def is_faint(self, limit: float) -> bool:
        return 0 < self.variation < limit * self.size


def is_drowned(model: Model, blob: str, pixels: Array) -> bool:
    """Whether the first convolution sees little of a picture beside its own biases."""
    return _response(model, blob, pixels).is_faint(_FAINT)


def wrong_scale(model: Model, spec: InputSpec, levels: Array) -> tuple[str, str] | None:
    """Returns a sentence and the likely norm, if `spec` plainly gives a picture of these `levels` the wrong scale."""
    if spec.bgr and spec.mean and not spec.norm:  # Caffe's way. Its models have large values throughout
        return None
    mean, norm = (np.float32(np.mean(values)) for values in (spec.mean or 0, spec.norm or 1))
    given = _response(model, spec.blob, (levels - mean) * norm)
    if given.variation > _LOUD and norm == 1:
        biases = _response(model, spec.blob, np.zeros_like(levels)).size
        if biases > _TELLING_BIAS * given.variation / 255:
            likely = "1/255" if not mean else "1/127.5" if 127 <= mean <= 128 else "1/58"
            return f"The photos seem too large in value: the first layer varies by {given.variation:,.0f}.", likely
    elif given.is_faint(_PLAINLY_FAINT) and norm < 1 and _response(model, spec.blob, levels - mean).variation <= _LOUD:
        return "The photos seem too small in value: the first layer gives little but its biases.", "1"
    return None


def _response(model: Model, blob: str, pixels: Array) -> _Response:
    """Runs the model on a small copy of the picture, up to its first convolution. Zeros stand for what is unknown."""
    step = max(min(pixels.shape[1:]) // PROBE_SIDE, 1)
    known = {blob: np.ascontiguousarray(pixels[:, ::step, ::step][:, :PROBE_SIDE, :PROBE_SIDE])}
    convolved = None
    with suppress(Error, LayerFault):
        for layer in model.layers:
            if not (layer.op and layer.inputs and known.keys() >= set(layer.inputs)):
                continue
            if convolved is not None and layer.type not in _SCALERS:
                break
            inputs = [known[name] for name in layer.inputs]
            layer.op.output_shapes(*(x.shape for x in inputs))
            known.update(zip(layer.outputs, evaluate(model, layer, inputs), strict=False))
            if convolved is not None or layer.type.startswith("Convolution"):
                convolved = known[layer.outputs[0]]
    if convolved is None or convolved.dtype.kind != "f" or not np.isfinite(convolved).all():
        return _Response(0, 0)
    return _Response(float(convolved.reshape(len(convolved), -1).std(1).mean()), float(np.abs(convolved).mean()))
