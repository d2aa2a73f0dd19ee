"""The time that a profile may spend on probes: the runs that serve only a finding."""

import math
from collections.abc import Iterator

from ..results.run import OFFERED, Finding, Importance, Run
from ..support.host import default_threads
from ..support.units import format_time

_BUDGET_MS = 1500
_FLOPS_PER_MS = 25e6  # of one core, with cautious rounding


class Budget:
    """Only a heavy model has one. The probes of any other are quick, and always run."""

    def __init__(self, run: Run, unlimited: bool = False) -> None:
        self._left_ms = _BUDGET_MS if run.info.is_heavy and not unlimited else math.inf
        self._offers: dict[str, float] = {}

    def allows(self, what: str, estimate_ms: float) -> bool:
        """Whether a probe fits into the time that is left. If not, `what` it would tell is noted for `findings`."""
        if fits := estimate_ms <= self._left_ms:
            self._left_ms -= estimate_ms
        else:
            self._offers[what] = estimate_ms
        return fits

    def findings(self) -> Iterator[Finding]:
        if self._offers:
            time = format_time(float(f"{sum(self._offers.values()):.1g}"))
            text = f"Not measured, to save roughly {time}: {'; '.join(self._offers)}. --all-probes measures it."
            yield Finding(OFFERED, Importance.ORDINARY, text)


def cpu_ms(run: Run) -> float:
    """A guess at one inference on this machine's processor."""
    return run.info.flops / _FLOPS_PER_MS / default_threads()
