"""What to keep in mind about times from real ncnn, and from a device."""

from collections.abc import Iterator

from ..results.run import Finding, Importance
from .evidence import Evidence


def findings(evidence: Evidence) -> Iterator[Finding]:
    run = evidence.run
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
        yield Finding("shell", Importance.ORDINARY, text)
    if run.unclocked:
        text = f"Only the whole run is timed: {run.unclocked}."
        yield Finding("untimed", Importance.ORDINARY, text)
