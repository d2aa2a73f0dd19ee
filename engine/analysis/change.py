"""Whether two sets of times really differ."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

LEAST_SAMPLES = 3
DRIFT = 0.12
"""How far a machine's speed may move between two runs without any sign of it in their samples."""


@dataclass(frozen=True)
class Change:
    ratio: float | None  # of the medians, after over before; None if there is none
    clear: bool

    @property
    def text(self) -> str:
        if not self.clear or self.ratio is None:
            return "no clear change"
        if self.ratio >= 2:
            return f"{self.ratio:.1f}× as long"
        if self.ratio <= 0.5:
            return f"{1 / self.ratio:.1f}× as fast"
        return f"{abs(self.ratio - 1):.0%} {'more' if self.ratio > 1 else 'less'} time"


def time_change(before: Sequence[float], after: Sequence[float]) -> Change:
    """A change is clear if the slower run's best times lie beyond the faster run's usual ones, and beyond drift."""
    if not (len(before) and len(after)) or not min(medians := (np.median(before), np.median(after))) > 0:
        return Change(None, False)
    ratio = float(medians[1] / medians[0])
    fast, slow = (before, after) if ratio > 1 else (after, before)
    apart = np.quantile(slow, 0.1) > max(np.quantile(fast, 0.75), np.quantile(fast, 0.1) * (1 + DRIFT))
    return Change(ratio, bool(apart) and min(len(before), len(after)) >= LEAST_SAMPLES)
