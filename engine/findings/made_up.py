"""Qualifies the findings that rest on a made-up input."""

from dataclasses import replace

from ..results.run import Finding, Importance, Run
from .evidence import Evidence

_FROM_VALUES = {
    *("rounding", "diverges", "nonfinite", "results", "ncnn", "winograd-overflow"),
    *("headroom", "underflow", "accumulator", "int8-saturation", "int8-damage", "int8-whole", "unjudged"),
}
"""The topics of the findings that another input could overturn."""


def qualified(finding: Finding, evidence: Evidence) -> Finding:
    return marked(finding, evidence.run, _holds(finding, evidence)) if finding.topic in _FROM_VALUES else finding


def marked(finding: Finding, run: Run, holds: bool = False) -> Finding:
    """Adds a note to the finding if the run's input was made up.

    A serious finding is also toned down, unless it `holds` for any input or the weights are seeded.
    """
    if not run.made_up:
        return finding
    if finding.importance is not Importance.SERIOUS or not run.info.weights_path or holds:
        return replace(finding, text=f"{finding.text} (On a made-up input.)")
    text = f"{finding.text} This rests on a made-up input: give a real one to see whether it matters."
    return replace(finding, importance=Importance.NOTABLE, text=text)


def _holds(finding: Finding, evidence: Evidence) -> bool:
    """Whether the finding would hold for any input, as it does for a layer that is wrong by itself in fp32."""
    step = evidence.layers.get(finding.layer_index or 0)
    exact = evidence.config.precision == "fp32" and not any(x.int8_error for x in evidence.layers.values())
    return finding.topic == "diverges" and exact and step is not None and bool(step.local_rel_error)
