"""Engine work for the window: queued, run in the worker process, and answered on the window's thread."""

import threading
from collections import deque
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, TypeVar

from PySide6.QtCore import QObject, Qt, Signal

from ...engine.results.run import Run
from ...engine.runners.ncnn.places import only_at
from ...engine.support.errors import EngineError, Error
from ...engine.support.process import Cancelled, Worker

T = TypeVar("T")


def nothing(*_: object) -> None:
    """A callback for what needs no answer."""


@dataclass(eq=False)
class Job:
    title: str
    task: Callable[..., Any]
    arguments: tuple[Any, ...]
    options: dict[str, Any]
    done: Callable[[Any], object]
    failed: Callable[[Error], object] | None
    interim: Callable[[int, Run], object] | None
    ready: Callable[[Any], Any]
    wanted: bool = True


class Lane(QObject):
    """A worker process, and the jobs that wait for it."""

    busy_changed = Signal()
    progressed = Signal(str, float)
    failed = Signal(object)  # the error of a job that has no `failed` of its own
    _called_back = Signal(object)  # a function that the job's thread wants called on the window's thread

    def __init__(self, worker: Worker | None, parent: QObject, places: Collection[str], newest_only: bool) -> None:
        """Makes a lane. A job may connect only to the `places` listed when it starts.

        With `newest_only`, a job replaces the earlier ones that have its title.
        """
        super().__init__(parent)
        self._places, self._newest_only = places, newest_only
        self.worker = worker or Worker()
        self.running: Job | None = None
        self._waiting: deque[Job] = deque()
        self._thread: threading.Thread | None = None
        self._stopper: threading.Thread | None = None
        self._called_back.connect(self._call_back, Qt.ConnectionType.QueuedConnection)

    @property
    def busy(self) -> bool:
        return self.running is not None

    def is_running(self, kind: type) -> bool:
        """Whether the running job is a request of this class."""
        return self.running is not None and isinstance(self.running.task, kind)

    def submit(
        self,
        title: str,
        task: Callable[..., T],
        *arguments: Any,
        done: Callable[[T], object],
        failed: Callable[[Error], object] | None = None,
        interim: Callable[[int, Run], object] | None = None,
        ready: Callable[[Any], Any] = lambda found: found,
        **options: Any,
    ) -> None:
        """Queues a call of `task`. `interim` gets what it has found so far, and `failed` also gets `Cancelled`.

        Each result first passes through `ready` on the job's thread, for work that would stall the window.
        """
        if self._newest_only:
            self._waiting = deque(other for other in self._waiting if other.title != title)
            if self.running and self.running.title == title:
                self.running.wanted = False
        self._waiting.append(Job(title, task, arguments, options, done, failed, interim, ready))
        if not self.running:
            self._start_next()

    def cancel(self) -> None:
        """Stops the running job, and drops those that wait."""
        for job in self._abandon():
            if job.failed:
                job.failed(Cancelled("Cancelled."))

    def close(self) -> None:
        """Ends the process, without calling any job back."""
        self._abandon()
        self.worker.close()
        if self._thread:
            self._thread.join(2)
        self.worker.close()

    def _abandon(self) -> list[Job]:
        jobs = [job for job in (self.running, *self._waiting) if job and job.wanted]
        self._waiting.clear()
        if self.running:
            self.running.wanted = False
            if self._stopper is None:
                self._stopper = threading.Thread(target=self._interrupt, args=(self._thread,), daemon=True)
                self._stopper.start()
        return jobs

    def _interrupt(self, thread: threading.Thread) -> None:
        """Cancels a job. It runs off the window's thread, because a task takes a moment to stop."""
        while thread.is_alive():  # the job may not have started its process yet
            self.worker.cancel()
            thread.join(0.05)

    def _start_next(self) -> None:
        self.running = self._waiting.popleft() if self._waiting else None
        if self.running:
            self._thread = threading.Thread(target=self._perform, args=(self.running, self._stopper), daemon=True)
            self._stopper = None
            self._thread.start()
        self.busy_changed.emit()

    def _perform(self, job: Job, stopper: threading.Thread | None) -> None:
        """Runs on a thread of its own."""

        def while_wanted(function: Callable[..., object]) -> Callable[..., None]:
            return lambda *values: self._called_back.emit(lambda: job.wanted and function(*values))

        if stopper:
            stopper.join()  # or it might stop this job in place of the last
        options: dict[str, Any] = {"progress": while_wanted(self.progressed.emit)}
        if job.interim:
            interim = while_wanted(job.interim)
            options["interim"] = lambda place, run: interim(place, job.ready(run))
        try:
            outcome = self.worker.call(only_at, tuple(self._places), job.task, *job.arguments, **options, **job.options)
            outcome = job.ready(outcome)
        except Error as error:
            outcome = error
        except Exception as error:
            outcome = EngineError(f"The engine's process could not be used: {error}")
        self._called_back.emit(lambda: self._finish(job, outcome))

    def _call_back(self, function: Callable[[], object]) -> None:
        function()

    def _finish(self, job: Job, outcome: object) -> None:
        wanted, job.wanted = job.wanted, False
        try:
            if wanted and isinstance(outcome, Error):
                (job.failed or self.failed.emit)(outcome)
            elif wanted:
                job.done(outcome)
        finally:
            self._start_next()
