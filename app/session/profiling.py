"""A profile in the window. Its times are listed as soon as they exist, and the rest fills in."""

from collections.abc import Callable
from functools import partial

from PySide6.QtCore import QTimer

from ...engine.model.spec import Spec
from ...engine.results.run import Run
from ...engine.support.errors import Error
from ...engine.support.process import Cancelled
from . import tasks
from .state import State, sharing

_PATIENCE_MS = 200  # if the rest comes within it, the views are drawn only once


def start_profile(
    state: State, spec: Spec, config: str, baseline: str, all_probes: bool, then: Callable[[Run], object]
) -> None:
    unshown: list[Run] = []  # the stages of the run that have arrived since it was last shown
    number = 0

    def show() -> None:
        nonlocal number
        if unshown and number:
            state.fill_in(number, unshown[-1])
        elif unshown:
            state.add_runs(unshown[-1:])
            number = state.runs[-1].number
        unshown.clear()

    def found(run: Run) -> None:
        unshown.append(run)
        QTimer.singleShot(_PATIENCE_MS, state, show)

    def done(run: Run) -> None:
        unshown.append(run)
        show()
        then(run)

    def failed(error: Error) -> None:
        show()
        if not isinstance(error, Cancelled):
            state.failed.emit(error)

    ready = partial(sharing, state.model)
    request = f"Profiling on {config}", tasks.profile, spec, config, baseline
    state.work(*request, all_probes=all_probes, ready=ready, interim=found, done=done, failed=failed)
