"""A profile in the window. Its runs are listed as soon as their times exist, and the rest fills in."""

from collections.abc import Callable
from dataclasses import replace

from PySide6.QtCore import QTimer

from ...engine.results.report import Report
from ...engine.results.run import Run
from ...engine.support.errors import Error
from ...engine.support.process import Cancelled
from ...engine.tasks.requests import Profile
from .jobs import nothing
from .state import State, sharing

_PATIENCE_MS = 200  # if the rest comes within it, the views are drawn only once


def start_profile(
    state: State, request: Profile, then: Callable[[Report], object] = nothing, worth_saving: bool = True
) -> None:
    """Queues the request, and calls `then` once its runs are shown whole."""
    unshown: dict[int, Run] = {}  # by place in the report, the stages that have arrived since it was last shown
    numbers: dict[int, int] = {}  # by place, of the runs that are listed
    model = state.model

    def ready(found: Run | Report) -> Run | Report:
        if isinstance(found, Run):
            return sharing(model, found)
        return replace(found, runs=tuple(sharing(model, run) for run in found.runs))

    def show() -> None:
        new = {place: run for place, run in unshown.items() if place not in numbers}
        state.fill_in({numbers[place]: run for place, run in unshown.items() if place in numbers}, worth_saving)
        numbers.update(zip(new, state.add_runs(new.values(), worth_saving=worth_saving), strict=True))
        unshown.clear()

    def found(place: int, run: Run) -> None:
        unshown[place] = run
        QTimer.singleShot(_PATIENCE_MS, state, show)

    def done(report: Report) -> None:
        unshown.update(enumerate(report.runs))
        show()
        then(report)

    def failed(error: Error) -> None:
        show()
        if not isinstance(error, Cancelled):
            state.failed.emit(error)

    request = replace(request, anticipates=True)
    what = request.configs[0] if len(request.configs) == 1 else f"{len(request.configs)} configurations"
    state.work(f"Profiling on {what}", request, ready=ready, interim=found, done=done, failed=failed)
