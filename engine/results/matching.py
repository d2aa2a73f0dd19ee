"""Finds the earlier run against which a new one is checked for a slowdown."""

from collections.abc import Sequence

from .run import Run


def steady_ms(run: Run) -> float:
    """The time of a warm inference, without the cost of per-step clocks if that is known."""
    return run.untimed_total_ms or run.total_ms or 0.0


def counterpart(runs: Sequence[Run], model: str, config: str) -> Run | None:
    """The last timed run in this configuration, of a model with this name if there is one."""
    candidates = [run for run in reversed(runs) if run.config == config and steady_ms(run) > 0]
    return next((run for run in candidates if run.model == model), candidates[0] if candidates else None)
