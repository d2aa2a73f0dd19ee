"""Runs engine work in another process, so that a crashed or hung driver costs one task and not the program."""

import os
import pickle
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import IO, Any, Self, TypeVar, cast

from . import parent
from .errors import EngineError, Error
from .files import write_stream
from .progress import Progress, silent
from .signals import hold_stops, stops_held

T = TypeVar("T")

_PROGRESS_INTERVAL = 0.05  # seconds
_KILLED = -9  # the status of a process that the system ends for lack of memory
_spares: "list[_Process]" = []


class Cancelled(Error):
    """The task was stopped by `Worker.cancel`."""


class _Gone(Exception):
    """The worker's pipes have closed."""


@contextmanager
def _watching() -> Iterator[None]:
    try:
        yield
    except (EOFError, OSError, pickle.UnpicklingError):
        raise _Gone from None


def internal_error(cause: BaseException) -> EngineError:
    """What to tell the user of an exception that nothing expected. Its note is the traceback."""
    error = EngineError(f"Internal error: {cause!r}. This is a fault in Layerscope; please report it.")
    error.add_note("".join(traceback.format_exception(cause)))
    return error


class _Process(subprocess.Popen[bytes]):
    def __init__(self) -> None:
        self.scratch = ""
        with suppress(OSError):  # most tasks need none
            self.scratch = tempfile.mkdtemp(prefix="layerscope-")
        # -P: the working folder may hold a model, and nothing that lies beside one is imported.
        command = [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()", self.scratch]
        with stops_held():  # which it inherits, until it is ready for them
            super().__init__(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def end(self) -> None:
        """Leaves no child and no temporary file."""
        with stops_held():
            if self.poll() is None:
                kill_children(self.pid)
                self.kill()
            with suppress(subprocess.TimeoutExpired):  # a process inside a hung driver may take long to die
                self.wait(1)
            parent.sweep_up(self.scratch)


@contextmanager
def head_start() -> Iterator[None]:
    """Starts a process now, for the first `Worker` to take, so that it loads while its parent does."""
    try:
        _spares.append(_Process())
        yield
    finally:
        while _spares:
            with _spares.pop() as unused:
                unused.end()


class Worker:
    """One task at a time. `cancel` and `close` may be called from any thread."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: _Process | None = None

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    def start(self) -> _Process:
        """Starts the process ahead of its first task, or again after it has ended."""
        with self._lock:
            if self._process is None or self._process.poll() is not None:
                if self._process:
                    self._process.end()
                self._process = _spares.pop() if _spares else _Process()
            return self._process

    def call(
        self,
        task: Callable[..., T],
        *arguments: Any,
        progress: Progress = silent,
        interim: Callable[[T], object] = lambda _: None,
        **options: Any,
    ) -> T:
        """Waits for `task(*arguments, **options, progress=…)`, a function that the worker can import."""
        process = self.start()
        assert process.stdin is not None
        assert process.stdout is not None
        fallbacks: list[bytes] = []
        listeners: dict[str, Callable[..., object]] = {
            "progress": progress,
            "write": write_stream,
            "interim": interim,
            "fallback": fallbacks.append,
        }
        try:
            with _watching():
                _send(process.stdin, (task, arguments, options))
            while True:
                with _watching():
                    kind, content = pickle.load(process.stdout)
                if kind not in listeners:
                    break
                listeners[kind](*content)
        except _Gone:
            cancelled = self._process is not process
            self._stop(process)
            if cancelled:
                raise Cancelled("Cancelled.") from None
            if fallbacks and process.returncode == _KILLED:
                return cast(T, pickle.loads(fallbacks[-1]))
            raise EngineError(_obituary(process.returncode)) from None
        except BaseException:  # the answer would otherwise be taken for the next task's
            self._stop(process)
            raise
        if kind == "error":
            raise content
        result: T = content
        return result

    def cancel(self) -> None:
        """Makes the running `call` raise `Cancelled`. The next one starts a new process."""
        if process := self._process:
            self._stop(process)

    close = cancel

    def _stop(self, process: _Process) -> None:
        with self._lock:
            if self._process is process:
                self._process = None
        process.end()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def kill_children(pid: int) -> None:
    import psutil

    with suppress(psutil.Error):
        for child in psutil.Process(pid).children(recursive=True):
            with suppress(psutil.Error):  # one that has just ended must not spare the rest
                child.kill()


def _obituary(status: int | None) -> str:
    cause = f"exit status {status}"
    if status is not None and status < 0:
        cause = signal.strsignal(-status) or f"signal {-status}"
    return (
        f"The engine's process ended without a result ({cause}). A driver may have crashed, or memory run out. "
        "Try again, or choose another engine or a smaller input."
    )


def _send(pipe: IO[bytes], message: object) -> None:
    pipe.write(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))
    pipe.flush()


def serve() -> None:
    """The worker's main loop."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl+C is the parent's to handle
    hold_stops(False)
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    # Drivers and plugins print and read as they like; keep them off the pipes.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    parent.attach(sys.argv[1], lambda kind, content: _send(answers, (kind, content)))
    inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
    import_module("..tasks.profile", __package__)  # only to be ready by the time the parent has started

    threading.Thread(target=_listen, args=(requests, inbox), daemon=True).start()
    with suppress(OSError):  # the parent has gone
        while True:
            task, arguments, options = inbox.get()
            progress = _throttled(lambda *state: _send(answers, ("progress", state)))
            _send(answers, _perform(task, arguments, options, progress))
    _leave()


def _listen(requests: IO[bytes], inbox: "queue.SimpleQueue[Any]") -> None:
    """Ends the process when the parent goes, even in the middle of a task."""
    try:
        while True:
            inbox.put(pickle.load(requests))
    except EOFError:
        pass
    except Exception:
        traceback.print_exc()
    _leave()


def _leave() -> None:
    kill_children(os.getpid())
    parent.sweep_up(sys.argv[1])
    os._exit(0)


def _perform(
    task: Callable[..., object], arguments: tuple[Any, ...], options: dict[str, Any], progress: Progress
) -> tuple[str, object]:
    try:
        return "result", task(*arguments, **options, progress=progress)
    except Error as error:
        return "error", error
    except MemoryError:
        return "error", EngineError("Memory ran out. Try a smaller input, or close other programs.")
    except Exception as error:
        return "error", internal_error(error)


def _throttled(progress: Progress) -> Progress:
    last_time, last_activity = 0.0, ""

    def report(activity: str, share: float) -> None:
        nonlocal last_time, last_activity
        if activity != last_activity or time.monotonic() - last_time > _PROGRESS_INTERVAL:
            last_time, last_activity = time.monotonic(), activity
            progress(activity, share)

    return report
