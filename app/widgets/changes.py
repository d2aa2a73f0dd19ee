"""The difference between two runs' figures, in a few characters."""

from dataclasses import dataclass

from ...engine.results import change
from ...engine.results.run import Run, Step
from ...engine.support.units import format_bytes, format_error, format_time


@dataclass(frozen=True)
class ChangeText:
    text: str = ""
    tone: str = "muted"  # a colour of the palette: better, worse or muted


def time_change(before: Run | Step, after: Run | Step) -> ChangeText:
    """A run's change is relative, and a step's is absolute: doubling a trivial step matters little."""
    old, new = (x.total_ms if isinstance(x, Run) else x.time_ms for x in (before, after))
    if old is None or new is None or old == new == 0:
        return ChangeText()
    verdict = change.change_between(before, after)
    if before.emulated and not after.emulated:
        return ChangeText("vs emulated")
    is_merged = min(old, new) == 0  # such a step has no samples that could overlap
    if verdict.emulated or verdict.busy or not (verdict.clear or is_merged):
        return ChangeText(verdict.text)
    signed = _signed(new - old, format_time(abs(new - old)))
    return signed if isinstance(after, Step) else ChangeText(verdict.text, signed.tone)


def size_change(old: int | None, new: int | None) -> ChangeText:
    if old is None or new is None or old == new == 0:
        return ChangeText()
    return _signed(new - old, format_bytes(abs(new - old))) if new != old else ChangeText("same")


def error_change(old: float | None, new: float | None) -> ChangeText:
    """Errors within a factor of two are alike."""
    if old is None or new is None:
        return ChangeText()
    if format_error(old) == format_error(new):
        return ChangeText("same")
    tone = "worse" if new > 2 * old else "better" if old > 2 * new else "muted"
    return ChangeText(f"was {format_error(old)}", tone)


def _signed(amount: float, size: str) -> ChangeText:
    return ChangeText(f"−{size}", "better") if amount < 0 else ChangeText(f"+{size}", "worse")
