"""What the fp32 values foretell of fp16 in ncnn. Nothing is said of values that ncnn keeps in fp32."""

from collections.abc import Container, Iterator

from ..config import Mask
from ..measure.ranges import HALF_LEAST_NORMAL, HALF_MAX, SMALL_PEAK
from ..model.behaviour import behaviour
from ..results.run import Finding, Importance, Step
from .evidence import FP16_ENDS, Evidence, also, magnitude, named, peak

_TIGHT_HEADROOM, _VAST_HEADROOM = 4, 64
_MANY_UNDERFLOWS = 0.1


def findings(evidence: Evidence, explained: Container[int | None]) -> Iterator[Finding]:
    """`explained` are the layers that have a finding already."""
    measured = [step for step in evidence.layers.values() if step.headroom and step.type != "Split"]
    narrowed = [(step, narrower) for step in measured if (narrower := _narrower(evidence, step))]
    steps = [step for step, _ in narrowed]
    if over := [(step, narrower) for step, narrower in narrowed if peak(step) > HALF_MAX]:
        if not any(step.layer_index in explained for step in over[0]):
            yield _overflow(evidence, over)
    elif steps and peak(loudest := max(steps, key=peak)) * _VAST_HEADROOM > HALF_MAX:
        yield _headroom(loudest)
    inside = [
        step
        for step in measured
        if max(step.largest_sum or 0, step.largest_transformed) > HALF_MAX
        and max(map(peak, [step, *evidence.parents(step)])) <= HALF_MAX
        and step.layer_index not in explained
    ]
    if grown := [step for step in inside if step.largest_transformed > HALF_MAX]:
        yield _winograd(evidence, sorted(grown, key=lambda step: -step.largest_transformed))
    if sums := [step for step in inside if (step.largest_sum or 0) > HALF_MAX and evidence.behaviour(step).half_sums]:
        yield _accumulator(evidence, sorted(sums, key=lambda step: -(step.largest_sum or 0)))
    if tiny := [step for step in steps if peak(step) < SMALL_PEAK and (step.underflow_share or 0) > _MANY_UNDERFLOWS]:
        step = tiny[0]
        text = (
            f"In fp16, {step.underflow_share:.0%} of the values of {named(step)} underflow: the largest is "
            f"{magnitude(peak(step))}, and under {HALF_LEAST_NORMAL:.1e} they lose digits or, on many GPUs, become "
            f"zero. Scale them up, if later layers depend on them.{also(tiny)}"
        )
        yield Finding("underflow", Importance.NOTABLE, text, step.layer_index)


def _narrower(evidence: Evidence, step: Step) -> Step | None:
    """The layer at which ncnn stores the step's outputs in fp16: itself, or else one that reads them."""
    model, layer = evidence.model, evidence.layer(step)
    if layer.type != "Input" and evidence.behaviour(step).gives_16_bits:
        return step
    readers = (evidence.layers.get(x.index) for blob in layer.outputs for x in model.consumers.get(blob, ()))
    return next((row for row in readers if row and evidence.behaviour(row).takes_16_bits), None)


def _where(evidence: Evidence) -> str:
    return "in ncnn on Vulkan" if evidence.config.on_gpu else "in ncnn on an Arm CPU"


def _overflow(evidence: Evidence, over: list[tuple[Step, Step]]) -> Finding:
    step, narrower = over[0]
    subject = f"The values of {named(step)} reach" if narrower is step else f"The input of {named(narrower)} reaches"
    text = f"{subject} {magnitude(peak(step))}, {FP16_ENDS} It will overflow {_where(evidence)}"
    if evidence.config != evidence.config.in_fp16:
        text += ", where fp16 is the default. Profile with precision=fp16a, then fix that"
    layers = list({row.layer_index: row for _, row in over}.values())
    return Finding("headroom", Importance.NOTABLE, f"{text}.{also(layers)}", narrower.layer_index)


def _headroom(step: Step) -> Finding:
    headroom = step.headroom or 0
    largest = f"The largest value, {magnitude(peak(step))} at {named(step)}"
    text = f"{largest}, leaves {magnitude(headroom)}× headroom in fp16."
    if headroom < _TIGHT_HEADROOM:
        return Finding("headroom", Importance.NOTABLE, f"{text} Another input may overflow.", step.layer_index)
    return Finding("headroom", Importance.ORDINARY, text, step.layer_index)


def _winograd(evidence: Evidence, steps: list[Step]) -> Finding:
    step = steps[0]
    text = (
        f"The input and output of {named(step)} fit fp16, but {_where(evidence)}, Winograd's transform grows its input "
        f"to {magnitude(step.largest_transformed)}, {FP16_ENDS} It will overflow; "
        "31=64 on the layer turns Winograd off."
    )
    return Finding("winograd-overflow", Importance.NOTABLE, text + also(steps), step.layer_index)


def _accumulator(evidence: Evidence, steps: list[Step]) -> Finding:
    step = steps[0]
    masked = evidence.layer(step).with_mask(Mask.FP16_ARITHMETIC)
    stubborn = behaviour(masked, evidence.config.in_fp16).half_sums
    cure = "only fp32 blobs widen its sums, which fix arranges" if stubborn else "31=1 on the layer asks for fp32 sums"
    text = (
        f"The input and output of {named(step)} fit fp16, but its accumulator can reach "
        f"{magnitude(step.largest_sum or 0)}, {FP16_ENDS} It sums in fp16 {_where(evidence)}, and can overflow; {cure}."
    )
    return Finding("accumulator", Importance.NOTABLE, text + also(steps), step.layer_index)
