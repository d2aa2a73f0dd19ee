"""Collects reference cycles at times that suit the window.

Left to itself, Python walks all the results of a large model again and again, which stalls the window, and does so
on any thread. There, destroying a Qt object can deadlock: it waits for the interpreter's lock while it holds one
that the window's thread needs to connect a signal.
"""

import gc
import time

from PySide6.QtCore import QObject, QTimer

from ..session.state import State

_INTERVAL_MS = 500
_TICKS_BEFORE_THAW = 10
_WORTH_COLLECTING = 2_000  # new objects
_A_LARGE_RESULT = 40_000
_LONGEST_PAUSE = 0.015  # seconds


class Collector(QObject):
    """Collects on a timer, and freezes large results so that later collections skip them.

    A frozen object is still freed when its last reference goes. Frozen cycles are collected once no model is open.
    """

    def __init__(self, state: State) -> None:
        super().__init__(state)
        self._state = state
        gc.disable()
        gc.freeze()
        self._timer = QTimer(self, interval=_INTERVAL_MS)
        self._timer.timeout.connect(self._collect)
        self._timer.start()
        self._idle_ticks = _TICKS_BEFORE_THAW  # nothing has been open yet

    def _collect(self) -> None:
        self._idle_ticks = 0 if self._state.model or self._state.main_lane.busy else self._idle_ticks + 1
        closed = self._idle_ticks == _TICKS_BEFORE_THAW
        new_objects, started = gc.get_count()[0], time.perf_counter()
        if closed:
            gc.unfreeze()
        if closed or _WORTH_COLLECTING < new_objects < _A_LARGE_RESULT:
            gc.collect()
        if new_objects >= _A_LARGE_RESULT or time.perf_counter() - started > _LONGEST_PAUSE:
            gc.freeze()
