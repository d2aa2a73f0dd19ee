"""Findings on quantized layers: their scales, what they clip, and what they cost in accuracy."""

from collections.abc import Iterator

import numpy as np

from ..judge.limits import RUINED
from ..model.graph import Layer
from ..model.int8 import SANE_INPUT_SCALES, WILD_RATIO
from ..ops.base import Role
from ..ops.fused import Linear
from ..ops.numeric import INT8_LIMIT
from ..results.run import Finding, Importance, Step
from ..support.phrases import counted
from ..support.units import format_error
from .evidence import Evidence, also, magnitude, named, peak

_SCALES = (Role.WEIGHT_SCALE, Role.BLOB_SCALE, Role.INVERSE_SCALE)
_MUCH_SATURATION = 0.01
_MUCH_DAMAGE = 0.1
_RANKED = 3
_NOTABLE_ERROR = 0.15
_FEW_LEVELS = 8  # of 127
_RUINOUS_SATURATION = 0.1


def findings(evidence: Evidence) -> Iterator[Finding]:
    steps, error = list(evidence.layers.values()), evidence.run.int8_error
    mismatch = next(_mismatches(evidence), None) if (error or 0) > _NOTABLE_ERROR else None
    if error is not None:
        yield _as_a_whole(error, mismatch)
    faults = [(step, *fault) for step in steps for fault in _bad_scales(evidence.layer(step))]
    for importance in Importance:
        if alike := [(step, text) for step, weight, text in faults if weight is importance]:
            step, text = alike[0]
            others = also(list({id(row): row for row, _ in alike}.values()))
            yield Finding("int8-scale", importance, f"{named(step)} {text}{others}", step.layer_index)
    clipping = [step for step in steps if (step.saturated_share or 0) > _MUCH_SATURATION]
    if clipping := sorted(clipping, key=lambda step: -(step.saturated_share or 0)):
        step = clipping[0]
        text = (
            f"At {named(step)}, {step.saturated_share:.1%} of the values saturate int8. Calibrate with inputs like "
            f"this one, and with the same mean and norm.{also(clipping)}"
        )
        yield Finding("int8-saturation", Importance.NOTABLE, text, step.layer_index)
    if ranked := sorted((step for step in steps if step.int8_error), key=lambda step: -(step.int8_error or 0)):
        ranking = ", then ".join(f"{named(step)} ({format_error(step.int8_error or 0)})" for step in ranked[:_RANKED])
        much = (ranked[0].int8_error or 0) > _MUCH_DAMAGE
        text = f"int8 does the most damage at {ranking}, each against the same layer in fp32."
        if much and not mismatch:
            text += " Leave the first out of the calibration table to keep it in float."
        yield Finding("int8-damage", Importance.NOTABLE if much else Importance.ORDINARY, text, ranked[0].layer_index)


def _as_a_whole(error: float, mismatch: tuple[Step, str] | None) -> Finding:
    text = f"Against the same model in float, int8 changes the outputs by {format_error(error)}."
    importance = Importance.NOTABLE if error > _NOTABLE_ERROR else Importance.ORDINARY
    importance = Importance.SERIOUS if error > RUINED else importance
    if mismatch is None:
        if error > RUINED:
            text += " Calibrate again on inputs like this one, or keep the layers that do the most damage in float."
        return Finding("int8-whole", importance, text)
    step, fault = mismatch
    advice = "Give this input the mean and norm of the calibration, or calibrate again with those of this input."
    return Finding("int8-whole", importance, f"{text} {named(step)} {fault}. {advice}", step.layer_index)


def _mismatches(evidence: Evidence) -> Iterator[tuple[Step, str]]:
    """Yields each layer whose input is far from the range that it was calibrated for, with a phrase that says so."""
    for step in evidence.layers.values():
        op = evidence.layer(step).op
        if isinstance(op, Linear) and op.quantizes and (top := max(map(peak, evidence.parents(step)), default=0)):
            scale = float(op.read("input_scale").item())
            clips = top * scale > INT8_LIMIT and (step.saturated_share or 0) > _RUINOUS_SATURATION
            if scale > 0 and (top * scale < _FEW_LEVELS or clips):
                most = magnitude(INT8_LIMIT / scale)
                yield step, f"was calibrated for values up to {most}, and gets {magnitude(top)}"


def _bad_scales(layer: Layer) -> Iterator[tuple[Importance, str]]:
    """Yields an importance and a phrase for each block of scales that has zero, infinite or implausible values."""
    assert layer.op is not None
    for block in layer.op.blocks():
        if block.role not in _SCALES:
            continue
        scales, name = layer.op.read(block.name).ravel(), block.name.replace("_", " ")
        usable = np.isfinite(scales) & (scales > 0)
        low, high = SANE_INPUT_SCALES if block.role is Role.BLOB_SCALE else (0, np.inf)
        if block.role is Role.WEIGHT_SCALE and usable.any():
            typical = float(np.median(scales[usable]))
            low, high = typical / WILD_RATIO, typical * WILD_RATIO
        odd = np.flatnonzero(~usable | (scales < low) | (scales > high))
        if not odd.size:
            continue
        value = float(scales[odd[0]])
        what = "an infinite" if np.isinf(value) else "a zero" if value == 0 else f"a wild ({magnitude(value)})"
        more = f" and {counted(odd.size - 1, 'other')}" if odd.size > 1 else ""
        where = f" for channel {odd[0]}{more}" if scales.size > 1 else ""
        if block.role is Role.WEIGHT_SCALE and (value == 0 or value > high):
            cause = "Such a channel's weights are all zero, or nearly, so it gives just its bias; it could be pruned."
            yield Importance.NOTABLE, f"has {what} {name}{where}. {cause}"
        else:
            yield Importance.SERIOUS, f"has {what} {name}{where}, which ruins its values. Calibrate the model again."
