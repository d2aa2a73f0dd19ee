"""The signals that ask a program to stop. This module is imported before any is handled, so it imports little."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

# SIGBREAK is Windows's, for Ctrl+Break and for a console that is being closed.
STOPS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)]


def hold_stops(held: bool) -> bool:
    """Returns whether they were held before."""
    can = hasattr(signal, "pthread_sigmask")
    return can and signal.SIGINT in signal.pthread_sigmask(signal.SIG_BLOCK if held else signal.SIG_UNBLOCK, STOPS)


@contextmanager
def stops_held() -> Iterator[None]:
    """Delays these signals until the block ends. During an import, one would show as a traceback, or be lost."""
    if sys.platform == "win32":
        with _stops_noted():
            yield
    else:
        before = hold_stops(True)
        try:
            yield
        finally:
            hold_stops(before)


@contextmanager
def _stops_noted() -> Iterator[None]:
    """Windows cannot block a signal. So the first that comes is noted, and raised again when the block ends."""
    noted: list[int] = []

    def note(number: int, _: object) -> None:
        noted.append(number)

    before = {}
    with suppress(ValueError):  # this is not the main thread, so no handler will interrupt it
        before = {number: signal.signal(number, note) for number in heeded_stops()}
    try:
        yield
    finally:
        for number, handler in before.items():
            if signal.getsignal(number) is note:  # or the block has set a handler of its own
                signal.signal(number, handler)
        if noted:
            signal.raise_signal(noted[0])


def heeded_stops() -> list[int]:
    """`STOPS`, without those that this program was started to ignore, as by nohup."""
    return [number for number in STOPS if signal.getsignal(number) is not signal.SIG_IGN]
