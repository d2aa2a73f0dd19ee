"""What to keep in mind about times from a busy machine, from real ncnn, and from a device."""

from collections.abc import Iterator

from ..results.run import UNPLACED, Finding, Importance, Kind
from .evidence import Evidence, by_cost, cost_of


def findings(evidence: Evidence) -> Iterator[Finding]:
    run = evidence.run
    if run.busy:
        text = (
            "Other programs disturbed these times. They are not ranked, and no limit is judged by them; errors and "
            "memory are not affected. Close those programs, and run again."
        )
        yield Finding("busy", Importance.NOTABLE, text)
    if run.throttled:
        text = (
            "The device was throttled: heat or a power setting held its cores below their highest frequency. "
            "Let it cool, switch off battery saving, and run again."
        )
        yield Finding("throttled", Importance.NOTABLE, text)
    if run.conditions and not run.emulated:
        text = (
            "These times are those of a process started from a shell. An app can be slower: the system may give it "
            "other cores and clocks, and it shares them with the camera and the screen."
        )
        if run.throttled is None:
            text += " The device does not show the limit on its cores' frequency, so it may have been throttled."
        yield Finding("shell", Importance.ORDINARY, text)
    if run.unclocked:
        text = f"Only the whole run is timed: {run.unclocked}."
        yield Finding("untimed", Importance.ORDINARY, text)
    if unplaced := [step for step in run.steps if step.kind is Kind.OTHER and step.layer == UNPLACED]:
        text = (
            f"Some of the GPU's work could not be tied to a layer: {cost_of(unplaced)}. "
            "The layers that it may belong to have no time."
        )
        yield Finding("unplaced", by_cost(unplaced), text)
