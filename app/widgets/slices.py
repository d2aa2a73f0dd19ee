"""Long work on the window's thread, a few milliseconds at a time."""

import time
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, TypeAlias, TypeVar

from PySide6.QtCore import QObject, QTimer

T = TypeVar("T")
Sliced: TypeAlias = Generator[None, None, T]
"""Work that pauses often, and returns its result at the end."""

_SLICE = 0.015  # seconds
_SLOW_TURN = 0.008
_REST_MS = 2


def in_thread(function: Callable[..., T], *arguments: Any) -> Sliced[T]:
    """For one long call that cannot pause by itself."""
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(function, *arguments)
        while not wait([call], 0.005).done:
            yield
    return call.result()


class Turn(QTimer):
    """Calls `work` soon after `start`. After a slow call, every `Turn` waits a moment for Qt to handle events."""

    _rest_until = 0.0

    def __init__(self, parent: QObject, work: Callable[[], object]) -> None:
        super().__init__(parent, singleShot=True)
        self._work = work
        self.timeout.connect(self.take)

    def take(self) -> None:
        if (started := time.perf_counter()) < Turn._rest_until:
            self.start(_REST_MS)
            return
        self._work()
        if (now := time.perf_counter()) - started > _SLOW_TURN:
            Turn._rest_until = now + _REST_MS / 1000


class Slicer(QObject):
    """Runs one piece of work between the event loop's turns. Short work ends within `start`."""

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self._work: tuple[Sliced[Any], Callable[[Any], object]] | None = None
        self._turn = Turn(self, self._advance)

    @property
    def busy(self) -> bool:
        return self._work is not None

    def start(self, steps: Sliced[T], done: Callable[[T], object] = lambda _: None) -> None:
        """Replaces any work that is under way."""
        self._work = steps, done
        self._advance()

    def cancel(self) -> None:
        self._work = None

    def _advance(self) -> None:
        if (work := self._work) is None:
            return
        (steps, done), self._work = work, None
        deadline = time.perf_counter() + _SLICE
        try:
            next(steps)
            while time.perf_counter() < deadline:
                next(steps)
        except StopIteration as stop:
            result = stop.value
        else:
            self._work = work
            self._turn.start(0)
            return
        done(result)
