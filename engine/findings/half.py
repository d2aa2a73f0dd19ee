"""What the fp32 values foretell of fp16."""

from collections.abc import Container, Iterator

from ..measure.ranges import HALF_LEAST_NORMAL, HALF_MAX
from ..results.run import Finding, Importance, Step
from .evidence import Evidence, also, magnitude, named, peak

_TIGHT_HEADROOM = 4
_SMALL_PEAK = 64 * HALF_LEAST_NORMAL  # above it, what underflows is a negligible part of the blob, as after a Softmax
_MANY_UNDERFLOWS = 0.1


def findings(evidence: Evidence, explained: Container[int | None]) -> Iterator[Finding]:
    """`explained` are the layers that have a finding already."""
    steps = [step for step in evidence.layers.values() if step.headroom and step.type != "Split"]
    if not steps:
        return
    tightest = max(steps, key=peak)
    if over := [step for step in steps if peak(step) > HALF_MAX]:
        if over[0].layer_index not in explained:
            yield _overflow(evidence, over)
    else:
        yield _headroom(tightest)
    sums = [
        step
        for step in steps
        if (step.largest_sum or 0) > HALF_MAX >= max(map(peak, [step, *evidence.parents(step)]))
        and step.layer_index not in explained
    ]
    if sums:
        yield _accumulator(sorted(sums, key=lambda step: -(step.largest_sum or 0)))
    if tiny := [step for step in steps if peak(step) < _SMALL_PEAK and (step.underflow_share or 0) > _MANY_UNDERFLOWS]:
        step = tiny[0]
        text = (
            f"In fp16, {step.underflow_share:.0%} of the values of {named(step)} underflow: the largest is "
            f"{magnitude(peak(step))}, and under {HALF_LEAST_NORMAL:.1e} they lose digits or, on many GPUs, become "
            f"zero. Scale them up, if later layers depend on them.{also(tiny)}"
        )
        yield Finding("underflow", Importance.NOTABLE, text, step.layer_index)


def _overflow(evidence: Evidence, steps: list[Step]) -> Finding:
    step = steps[0]
    assert step.layer_index is not None
    start = f"The values of {named(step)} reach {magnitude(peak(step))}, and fp16 ends at {HALF_MAX:.0f}."
    if not evidence.config.precision.startswith("fp16"):
        advice = (
            "It will overflow on phones, where fp16 is ncnn's default. Profile with precision=fp16a, then fix that."
        )
        return Finding("headroom", Importance.NOTABLE, f"{start} {advice}{also(steps)}", step.layer_index)
    if evidence.model.layers[step.layer_index].mask and step.precision == "fp32":
        return Finding("headroom", Importance.ORDINARY, f"{start} Its mask keeps it in fp32.", step.layer_index)
    return Finding("headroom", Importance.NOTABLE, f"{start}{also(steps)}", step.layer_index)


def _headroom(step: Step) -> Finding:
    headroom = step.headroom or 0
    text = (
        f"The largest value, {magnitude(peak(step))} at {named(step)}, leaves {magnitude(headroom)}× headroom in fp16."
    )
    if headroom < _TIGHT_HEADROOM:
        return Finding("headroom", Importance.NOTABLE, f"{text} Another input may overflow.", step.layer_index)
    return Finding("headroom", Importance.ORDINARY, text, step.layer_index)


def _accumulator(steps: list[Step]) -> Finding:
    step = steps[0]
    text = (
        f"The input and output of {named(step)} fit fp16, but its accumulator can reach "
        f"{magnitude(step.largest_sum or 0)}, and fp16 ends at {HALF_MAX:.0f}. A kernel that sums in fp16 can overflow "
        f"here; 31=1 on the layer asks for fp32 sums.{also(steps)}"
    )
    return Finding("accumulator", Importance.NOTABLE, text, step.layer_index)
