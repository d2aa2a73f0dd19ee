"""Engine work for the window: queued, run in the worker process, and answered on the window's thread."""

import threading
from collections import deque
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

from PySide6.QtCore import QObject, Qt, Signal

from ...engine.runners.ncnn.places import only_at
from ...engine.support.errors import EngineError, Error
from ...engine.support.process import Cancelled, Worker


@dataclass(eq=False)
class Job:
    title: str
    task: Callable[..., Any]
    arguments: tuple[Any, ...] = ()
    options: dict[str, Any] = field(default_factory=dict)
    done: Callable[[Any], object] | None = None
    failed: Callable[[Error], object] | None = None  # also told of `Cancelled`
    key: object = None  # a newer job with this key replaces it
    interim: Callable[[Any], object] | None = None  # is given what the task has found so far
    wanted: bool = True


class Lane(QObject):
    """A worker process, and the jobs that wait for it."""

    busy_changed = Signal()
    progressed = Signal(str, float)
    failed = Signal(object)  # the error of a job that has no `failed` of its own
    _answered = Signal(object, object, object)
    _progressed = Signal(object, str, float)
    _found = Signal(object, object)

    def __init__(
        self, worker: Worker | None = None, parent: QObject | None = None, places: Collection[str] = ()
    ) -> None:
        """Its jobs connect only to `places`, as those are when each starts."""
        super().__init__(parent)
        self._places = places
        self.worker = worker or Worker()
        self.running: Job | None = None
        self._waiting: deque[Job] = deque()
        self._thread: threading.Thread | None = None
        self._stopper: threading.Thread | None = None
        self._answered.connect(self._finish, Qt.ConnectionType.QueuedConnection)
        self._progressed.connect(self._report, Qt.ConnectionType.QueuedConnection)
        self._found.connect(self._show_interim, Qt.ConnectionType.QueuedConnection)

    @property
    def busy(self) -> bool:
        return self.running is not None

    def submit(self, job: Job) -> None:
        if job.key is not None:
            self._waiting = deque(other for other in self._waiting if other.key != job.key)
            if self.running and self.running.key == job.key:
                self.running.wanted = False
        self._waiting.append(job)
        if not self.running:
            self._start_next()

    def cancel(self) -> None:
        """Stops the running job, and drops those that wait."""
        for job in self._abandon():
            if job.failed:
                job.failed(Cancelled("Cancelled."))

    def close(self) -> None:
        """Ends the process, and tells no job of it."""
        self._abandon()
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
        """Off the window's thread, because a process in a hung driver dies slowly."""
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
        def progress(activity: str, share: float) -> None:
            self._progressed.emit(job, activity, share)

        if stopper:
            stopper.join()  # or it might stop this job in place of the last
        result, error = None, None
        try:
            result = self.worker.call(
                only_at,
                tuple(self._places),
                job.task,
                *job.arguments,
                progress=progress,
                interim=lambda found: self._found.emit(job, [found]),
                **job.options,
            )
        except Error as failure:
            error = failure
        except Exception as failure:
            error = EngineError(f"The engine's process could not be used: {failure}")
        self._answered.emit(job, [result], error)  # in a list, or Qt would convert a dict and copy it

    def _report(self, job: Job, activity: str, share: float) -> None:
        if job is self.running and job.wanted:
            self.progressed.emit(activity, share)

    def _show_interim(self, job: Job, found: list[Any]) -> None:
        if job.wanted and job.interim:
            job.interim(found[0])

    def _finish(self, job: Job, result: list[Any], error: Error | None) -> None:
        wanted, job.wanted = job.wanted, False
        try:
            if wanted and error:
                (job.failed or self.failed.emit)(error)
            elif wanted and job.done:
                job.done(result[0])
        finally:
            self._start_next()
