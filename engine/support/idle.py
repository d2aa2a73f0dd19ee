"""Work that the worker does between tasks, and breaks off as soon as one comes."""

from collections.abc import Callable, Generator
from contextlib import closing, suppress

Pauses = Generator[None, None, None]
"""Work that yields wherever it can be broken off. Closing it must leave nothing running."""

_left: list[Callable[[], Pauses]] = []  # at most one


def leave(start: Callable[[], Pauses]) -> None:
    """Leaves work for later, in place of any other. It starts anew after each break, until it has reached its end."""
    _left[:] = [start]


def work_until(is_needed: Callable[[], bool]) -> None:
    """Does the work that was left, unless or until the process `is_needed`."""
    if not _left or is_needed():
        return
    # Nobody asked for this work. A task that does will meet the same failure, and report it.
    with suppress(Exception), closing(_left[0]()) as pauses:
        if any(is_needed() for _ in pauses):
            return
    _left.clear()
