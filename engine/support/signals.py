"""The signals that ask a program to stop. This module is imported before any is handled, so it imports little."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

STOPS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


def hold_stops(held: bool) -> bool:
    """Returns whether they were held before."""
    can = hasattr(signal, "pthread_sigmask")
    return can and signal.SIGINT in signal.pthread_sigmask(signal.SIG_BLOCK if held else signal.SIG_UNBLOCK, STOPS)


@contextmanager
def stops_held() -> Iterator[None]:
    """Delays these signals until the block ends. During an import, one would show as a traceback, or be lost."""
    before = hold_stops(True)
    try:
        yield
    finally:
        hold_stops(before)


def heeded_stops() -> list[int]:
    """`STOPS`, without those that this program was started to ignore, as by nohup."""
    return [number for number in STOPS if signal.getsignal(number) is not signal.SIG_IGN]
