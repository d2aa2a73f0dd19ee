"""A profile in the window. Its times are listed as soon as they exist, and the rest fills in."""

from collections.abc import Callable

from PySide6.QtCore import QTimer

from ...engine.model.spec import Spec
from ...engine.results.run import Run
from ...engine.support.errors import Error
from ...engine.support.process import Cancelled
from . import tasks
from .jobs import Job
from .state import State

_PATIENCE_MS = 200  # if the rest comes within it, the views are drawn only once


class Profiling:
    def __init__(self, state: State, then: Callable[[Run], object]) -> None:
        self._state, self._then = state, then
        self._unshown: Run | None = None
        self._number: int | None = None

    def start(self, spec: Spec, config: str, baseline: str, all_probes: bool) -> None:
        work = f"Profiling on {config}", tasks.profile, (spec, config, baseline), {"all_probes": all_probes}
        self._job = Job(*work, self._done, self._failed, interim=self._found)
        self._state.main_lane.submit(self._job)

    def _found(self, run: Run) -> None:
        self._unshown = run
        QTimer.singleShot(_PATIENCE_MS, self._state, lambda: self._show() if self._job.wanted else None)

    def _done(self, run: Run) -> None:
        self._unshown = run
        self._show()
        self._then(run)

    def _failed(self, error: Error) -> None:
        self._show()
        if not isinstance(error, Cancelled):
            self._state.failed.emit(error)

    def _show(self) -> None:
        run, self._unshown = self._unshown, None
        if run and self._number is None:
            self._state.add_runs([run])
            self._number = self._state.runs[-1].number
        elif run and self._number:
            self._state.fill_in(self._number, run)
