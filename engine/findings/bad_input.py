"""Findings on NaN, infinite and subnormal values in inputs and weights, which engines may treat differently."""

from collections.abc import Iterator

import numpy as np

from ..ir.tensor import Array
from ..measure.ranges import HALF_LEAST_NORMAL, HALF_MAX
from ..measure.statistics import count_nonfinite, finite_chunks, largest
from ..results.run import Finding, Importance, Step
from ..support.phrases import counted
from .evidence import Evidence, also, magnitude, peak

_LEAST_NORMAL = float(np.finfo(np.float32).tiny)
_FLUSHED = "which some processors and drivers take for zero"
_TELLING_SHARE = 1e-6  # of the squares of a block: an error of 0.001


def findings(evidence: Evidence) -> Iterator[Finding]:
    """Reports NaN or infinity in an input. It is serious only if it does harm, since attention masks use infinity."""
    if bad := [step for step in evidence.layers.values() if step.type == "Input" and is_bad_in_baseline(step)]:
        harms = any(step.nonfinite or step.rel_error == np.inf for step in evidence.judged)
        count = counted(bad[0].nonfinite or 0, "NaN or infinite value")
        text = f'The input "{bad[0].output}" holds {count}.{also(bad)}'
        if harms:
            text += " Check how it was made, and its mean and norm."
        yield Finding("input", Importance.SERIOUS if harms else Importance.ORDINARY, text, bad[0].layer_index)


def cause(evidence: Evidence, step: Step) -> str:
    """Returns a sentence if the layer's inputs or weights explain its error, or else ""."""
    parents = evidence.parents(step)
    if any(map(is_bad_in_baseline, parents)):
        return "Its input already holds NaN or infinity, which engines treat differently: mend that first."
    half = evidence.config.precision.startswith("fp16") or evidence.config.weights == "fp16"
    for block in evidence.layer(step).blocks:
        if (values := block.read()).dtype.kind != "f":
            continue
        whose = f"Its {block.name.replace('_', ' ')} block"
        if count := count_nonfinite(values):
            return f"{whose} holds {counted(count, 'NaN or infinite value')}: export the weights again."
        if _is_subnormal(values):
            return f"{whose} holds subnormal values, under {_LEAST_NORMAL:.1e}, {_FLUSHED}. Zero or rescale them."
        top = largest(values)
        if half and (top > HALF_MAX or (0 < top < HALF_LEAST_NORMAL and block.name != "bias")):
            return f"{whose} reaches {magnitude(top)}, which fp16 cannot hold."
    if any(0 < peak(row) < 1e3 * _LEAST_NORMAL for row in (step, *parents)):
        return f"Its values are subnormal, near or under {_LEAST_NORMAL:.1e}, {_FLUSHED}."
    return ""


def is_bad_in_baseline(step: Step) -> bool:
    """Whether the step has NaN or infinity that the baseline has too, as a finite error or an Input implies."""
    return bool(step.nonfinite) and (step.type == "Input" or step.rel_error not in (None, np.inf))


def _is_subnormal(values: Array) -> bool:
    """Whether subnormal values make up enough of the block to matter. Any trained model may have a few."""
    tiny = total = 0.0
    for part in finite_chunks(values):
        tiny, total = tiny + np.square(part[np.abs(part) < _LEAST_NORMAL]).sum(), total + np.square(part).sum()
    return tiny > _TELLING_SHARE * total
