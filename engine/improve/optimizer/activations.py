"""Rules for activations."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

import numpy as np

from ...ir.tensor import Array
from ...model.graph import Layer
from ...model.rewrite import new_layer, with_settings
from ...ops.activation import Clip, HardSigmoid, HardSwish, ReLU
from ...ops.affine import PReLU
from ...ops.fused import Activation, Linear
from .draft import Draft
from .rules import Stage, rule

_POINTWISE = {"BinaryOp", "BNLL", "Clip", "Eltwise", "Erf", "Exp", "HardSigmoid", "Log", "Power", "ReLU"}
_POINTWISE |= {"Sigmoid", "Softplus", "TanH", "UnaryOp"}
_MOST_SPELT = 12  # layers
_MAGNITUDES = np.concatenate([np.geomspace(1e-6, 0.1, 12), np.linspace(0.1, 12, 102), np.geomspace(12, 1e12, 24)])
_PROBES = np.concatenate([-_MAGNITUDES, [0], _MAGNITUDES])  # few are round, or rounding would pass for nothing
_ALONG_RAMP = np.linspace(-0.45, 1.45, 12)  # values of αx + β
_ROUNDED_CONSTANTS = 2e-6  # files give √2 and 1/6 to seven digits; GELU's two forms differ by 5e-4

_Candidate = tuple[str, dict[str, float]]  # a layer's type and parameters


def is_backwards(layer: Layer) -> bool:
    """Whether the layer is a HardSigmoid that does not rise, or a Clip whose minimum is above its maximum.

    ncnn's kernels disagree on those: some clamp, and others compare with thresholds. So no rule rewrites or makes one.
    """
    op = layer.op
    return (isinstance(op, HardSigmoid) and op.alpha <= 0) or (isinstance(op, Clip) and op.min > op.max)


@rule("A spelt-out activation became one layer", Stage.RECOGNISE)
def spelt_out(draft: Draft, layer: Layer) -> bool:
    """Replaces pointwise layers with the one activation that gives the same values, however they are arranged."""
    for source, region in _regions(draft, layer):
        ramps = tuple((x.op.alpha, x.op.beta) for x in region if isinstance(x.op, HardSigmoid))
        probes, candidates, expected = _candidates(ramps)
        values = _values(region, source, probes)
        is_close = np.isclose(values, expected, _ROUNDED_CONSTANTS, _ROUNDED_CONSTANTS).all(1)
        if is_close.any():
            type, settings = candidates[is_close.argmax()]
            return draft.swap(region, [new_layer(layer, type, [source], layer.outputs, {}, **settings)])
    return False


def _regions(draft: Draft, last: Layer) -> Iterator[tuple[str, list[Layer]]]:
    """Yields each run of pointwise layers that ends in `last` and reads only one outside blob, with that blob."""
    region, sources = [last], set(last.inputs)
    while region[0].op and region[0].type in _POINTWISE and not is_backwards(region[0]) and len(region) <= _MOST_SPELT:
        if len(sources) == 1 and len(region) > 1 and any(len(x.inputs) > 1 or x.type == "Clip" for x in region):
            yield min(sources), region
        latest = max(sources, key=lambda blob: draft.producer(blob).index)
        if not draft.is_private(latest, region):
            return
        region = [draft.producer(latest), *region]
        sources = sources - {latest} | set(region[0].inputs)


def _values(region: list[Layer], source: str, probes: Array) -> Array:
    with np.errstate(all="ignore"):
        values = {source: probes.astype(np.float32)}
        for layer in region:
            assert layer.op is not None
            (values[layer.outputs[0]],) = layer.op.reference(*(values[blob] for blob in layer.inputs))
    return values[region[-1].outputs[0]]


@lru_cache(maxsize=64)
def _candidates(own_ramps: tuple[tuple[float, float], ...]) -> tuple[Array, list[_Candidate], Array]:
    """Returns test values, the activations that a region with these HardSigmoids may equal, and their results."""
    ramps = [(1 / 6, 0.5), *own_ramps]
    probes = np.concatenate([_PROBES, *((_ALONG_RAMP - beta) / alpha for alpha, beta in ramps)])
    candidates: list[_Candidate] = [("Swish", {}), ("Mish", {}), ("GELU", {}), ("GELU", {"fast": 1})]
    for type in ("HardSwish", "HardSigmoid"):
        candidates += [(type, {"alpha": alpha, "beta": beta}) for alpha, beta in ramps]
    layers = (with_settings(Layer(0, type, "", ("x",), ("y",)), {}, **settings) for type, settings in candidates)
    return probes, candidates, np.stack([_values([layer], "x", probes) for layer in layers])


@rule("A PReLU with one slope became a ReLU", Stage.RECOGNISE)
def one_slope(draft: Draft, layer: Layer) -> bool:
    if not isinstance(layer.op, PReLU) or layer.op.num_slope > 1:
        return False
    relu = new_layer(layer, "ReLU", layer.inputs, layer.outputs, slope=layer.op.read("slope").item())
    return draft.swap([layer], [relu])


@rule("An activation went into the layer before it")
def into_earlier(draft: Draft, layer: Layer) -> bool:
    if (fused := _as_fused(layer)) is None or is_backwards(layer) or (host := draft.sole_source(layer)) is None:
        return False
    if not isinstance(host.op, Linear) or host.op.activation or host.op.requantizes:
        return False
    arguments = {"activation_params": fused[1]} if fused[1] else {}
    merged = with_settings(replace(host, outputs=layer.outputs), {}, activation=int(fused[0]), **arguments)
    return draft.swap([host, layer], [merged])


def _as_fused(layer: Layer) -> tuple[Activation, tuple[float, ...]] | None:
    match layer.op:
        case ReLU(slope=slope):
            return (Activation.LEAKY_RELU, (slope,)) if slope else (Activation.RELU, ())
        case Clip(min=low, max=high):
            return Activation.CLIP, (low, high)
        case HardSwish(alpha=alpha, beta=beta):
            return Activation.HARD_SWISH, (alpha, beta)
    return {"Sigmoid": (Activation.SIGMOID, ()), "Mish": (Activation.MISH, ())}.get(layer.type)
