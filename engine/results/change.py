"""Whether two sets of times really differ."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median
from typing import Protocol

from ..support.units import format_time, marked

LEAST_SAMPLES = 3
DRIFT = 0.12
"""The share by which times may differ between two runs by chance, unseen in their samples or their pace."""
_PAIRED_DRIFT = 0.02  # the same for two models that took turns run by run, whose memory still lies differently


@dataclass(frozen=True)
class Change:
    ratio: float | None  # of the medians, after over before; None if there is none
    clear: bool
    emulated: bool = False  # on either side, so it is neither a gain nor a loss
    busy: bool = False  # the same, since other programs disturbed either side

    @property
    def is_gain(self) -> bool:
        return self.clear and (self.ratio or 1) < 1

    @property
    def is_loss(self) -> bool:
        return self.clear and (self.ratio or 1) > 1

    @property
    def text(self) -> str:
        if self.emulated:
            return "emulated"
        if self.busy:
            return "busy machine"
        if not self.clear or self.ratio is None:
            return "no clear change"
        if self.ratio >= 2:
            return f"{self.ratio:.1f}× as long"
        if self.ratio <= 0.5:
            return f"{1 / self.ratio:.1f}× as fast"
        return f"{abs(self.ratio - 1):.0%} {'more' if self.ratio > 1 else 'less'} time"


class Timed(Protocol):
    """A `Run` or a `Step`."""

    @property
    def samples_ms(self) -> Sequence[float]: ...

    @property
    def pace(self) -> Sequence[float]: ...

    @property
    def emulated(self) -> bool: ...

    @property
    def busy(self) -> bool: ...


def change_between(before: Timed, after: Timed) -> Change:
    """What the machine's own change of pace can explain is not clear. Emulated and busy times show no change."""
    emulated, busy = before.emulated or after.emulated, before.busy or after.busy
    if emulated or busy:
        return Change(None, False, emulated, busy)
    change = time_change(before.samples_ms, after.samples_ms)
    if not change.clear or change.ratio is None:
        return change
    fast, slow = (before, after) if change.ratio > 1 else (after, before)
    slowdown = max([1, *(late / early for early, late in zip(fast.pace, slow.pace, strict=False) if early > 0)])
    return Change(change.ratio, _apart(sorted(fast.samples_ms), sorted(slow.samples_ms), slowdown))


def time_change(before: Sequence[float], after: Sequence[float]) -> Change:
    """For bare samples that were taken in turns."""
    old, new = sorted(before), sorted(after)
    if not (old and new and quantile(old, 0.5) > 0 and quantile(new, 0.5) > 0):
        return Change(None, False)
    ratio = quantile(new, 0.5) / quantile(old, 0.5)
    return Change(ratio, min(len(old), len(new)) >= LEAST_SAMPLES and (_apart(old, new) or _apart(new, old)))


def paired_change(before: Sequence[float], after: Sequence[float]) -> Change:
    """For times of which the nth were taken side by side. It is clear if three pairs in four agree, beyond drift."""
    ratios = sorted(new / old for old, new in zip(before, after, strict=False) if old > 0)
    if len(ratios) < LEAST_SAMPLES:
        return Change(None, False)
    low, middle, high = (quantile(ratios, share) for share in (0.25, 0.5, 0.75))
    return Change(middle, (high < 1 or low > 1) and abs(middle - 1) > _PAIRED_DRIFT)


def before_and_after(before: Timed, after: Timed, change: Change | None = None) -> str:
    """Such as "Time: 4.0 ms before, 3.0 ms after (25% less time)". Give the `change` if it is known better."""
    change = change or change_between(before, after)
    old, new = (format_time(marked(median(side.samples_ms), change.emulated)) for side in (before, after))
    return f"Time: {old} before, {new} after ({change.text})"


def pace_of(yardstick_times: Sequence[float]) -> tuple[float, ...]:
    """The machine's best and usual time for a fixed piece of work."""
    ordered = sorted(yardstick_times)
    return (quantile(ordered, 0.1), quantile(ordered, 0.5)) if ordered else ()


def _apart(fast: Sequence[float], slow: Sequence[float], slowdown: float = 1) -> bool:
    """The slower run's best times must lie beyond the faster run's usual ones, and beyond drift."""
    return quantile(slow, 0.1) > slowdown * max(quantile(fast, 0.75), quantile(fast, 0.1) * (1 + DRIFT))


def quantile(ordered: Sequence[float], share: float) -> float:
    """Returns a quantile of sorted values. On a few dozen it is far quicker than NumPy's, and layers are many."""
    index, part = divmod(share * (len(ordered) - 1), 1)
    low, high = ordered[int(index)], ordered[min(int(index) + 1, len(ordered) - 1)]
    return low + part * (high - low)
