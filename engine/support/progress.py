"""How long work tells its caller where it is."""

from collections.abc import Callable

Progress = Callable[[str, float], None]
"""Takes what is being done, and the share of the whole that is finished."""


def silent(activity: str, share: float) -> None:
    """For callers who do not watch."""


def portion(progress: Progress, start: float, stop: float) -> Progress:
    """The progress of a part that fills `start` to `stop` of the whole."""
    return lambda activity, share: progress(activity, start + share * (stop - start))
