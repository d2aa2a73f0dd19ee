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
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import IO, Any, Self, TypeVar

from . import idle, parent
from .errors import EngineError, Error
from .exits import exit_cause
from .files import write_stream
from .progress import Progress, silent
from .signals import hold_stops, stops_held

T = TypeVar("T")

PATIENCE_SECONDS = 1.5
"""How long a cancelled task may take to stop, before its worker is killed."""

_PROGRESS_INTERVAL = 0.05  # seconds
_SIGNAL_INTERVAL = 0.05  # seconds
_CANCEL = "cancel"
_spares: "list[_Process]" = []


class Cancelled(Error):
    """The task was stopped by `Worker.cancel`."""


class _Stop(BaseException):
    """Unwinds a cancelled task. It is no `Error`, since tasks catch those and go on."""


class _Gone(Exception):
    """The worker's pipes have closed."""


@contextmanager
def _watching() -> Iterator[None]:
    try:
        yield
    except (EOFError, OSError, pickle.UnpicklingError):
        raise _Gone from None


def internal_error(cause: BaseException) -> EngineError:
    """Returns what to tell the user of an exception that nothing expected. Its note is the traceback."""
    error = EngineError(f"Internal error: {cause!r}. This is a fault in Layerscope; please report it.")
    error.add_note("".join(traceback.format_exception(cause)))
    return error


def _python_and_options() -> tuple[str, dict[str, Any]]:
    """Returns the program that runs a worker, and further arguments for `Popen`."""
    if sys.platform != "win32":
        return sys.executable, {}
    # An environment's python.exe only starts the real one, and leaves it suspended for ever if it is killed just then.
    # So the real one is started, and told of the environment, as the module `multiprocessing` does.
    real, seeming = (Path(path) for path in (vars(sys)["_base_executable"], sys.executable))
    options: dict[str, Any] = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}  # which Ctrl+C does not reach
    if seeming.name.lower() == "pythonw.exe":
        # Without a hidden console to inherit, each adb or pnnx that the worker starts would open a visible one.
        real, seeming = real.with_name("python.exe"), seeming.with_name("python.exe")
        options = {"creationflags": subprocess.CREATE_NO_WINDOW, "stderr": subprocess.DEVNULL}
    return str(real), options | {"env": os.environ | {"__PYVENV_LAUNCHER__": str(seeming)}}


class _Process(subprocess.Popen[bytes]):
    def __init__(self) -> None:
        self.scratch = ""
        with suppress(OSError):  # most tasks need none
            self.scratch = tempfile.mkdtemp(prefix="layerscope-")
        python, options = _python_and_options()
        # -P: the working folder may hold a model, and nothing that lies beside one is imported.
        command = [python, "-P", "-c", f"from {__name__} import serve; serve()", self.scratch]
        with stops_held():  # which it inherits, until it is ready for them
            super().__init__(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **options)

    def send(self, message: object) -> None:
        assert self.stdin is not None
        _send(self.stdin, message)

    def receive(self) -> Any:
        assert self.stdout is not None
        return _interruptibly(partial(pickle.load, self.stdout))

    def end(self) -> None:
        """Kills the process and its children, and removes its temporary files."""
        with stops_held():
            if self.poll() is None:
                kill_children(self.pid)
                self.kill()
            with suppress(subprocess.TimeoutExpired):  # a process inside a hung driver may take long to die
                self.wait(1)
            parent.sweep_up(self.scratch)


def _interruptibly(read: Callable[[], T]) -> T:
    """Calls `read`, but still handles Ctrl+C. On Windows no signal ends a wait, so there another thread reads."""
    if sys.platform != "win32" or threading.current_thread() is not threading.main_thread():
        return read()
    outcomes: queue.SimpleQueue[T | Exception] = queue.SimpleQueue()

    def attempt() -> None:
        try:
            outcomes.put(read())
        except Exception as error:
            outcomes.put(error)

    threading.Thread(target=attempt, daemon=True).start()
    while True:
        try:
            outcome = outcomes.get(timeout=_SIGNAL_INTERVAL)
        except queue.Empty:
            continue
        if isinstance(outcome, Exception):
            raise outcome
        return outcome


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
    """Runs one task at a time in another process. `cancel` and `close` may be called from any thread."""

    def __init__(self) -> None:
        self._lock, self._idle = threading.Lock(), threading.Event()
        self._idle.set()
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
        interim: Callable[..., object] | None = None,
        **options: Any,
    ) -> T:
        """Waits for `task(*arguments, **options, progress=…)`, which the worker must be able to import.

        If `interim` is given, the task gets it too, to hand over what it has found so far.
        """
        process = self.start()
        listeners = {"progress": progress, "write": write_stream, "interim": interim}
        try:
            with _watching(), self._lock:
                self._idle.clear()
                process.send((task, arguments, options, interim is not None))
            while True:
                with _watching():
                    kind, content = process.receive()
                if not (listener := listeners.get(kind)):
                    break
                listener(*content)
        except _Gone:
            cancelled = self._process is not process
            self._stop(process)
            raise (Cancelled("Cancelled.") if cancelled else EngineError(_exit_reason(process.returncode))) from None
        except BaseException:  # the answer would otherwise be taken for the next task's
            self._stop(process)
            raise
        finally:
            self._idle.set()
        if kind == "error":  # a worker that is being killed may still report the loss of its children
            raise content if self._process is process else Cancelled("Cancelled.")
        result: T = content
        return result

    def cancel(self) -> None:
        """Asks the running task to stop at its next report of progress, so that the worker keeps its caches.

        A worker that does not answer is killed. Either way, `call` raises `Cancelled`.
        """
        with suppress(OSError, ValueError), self._lock:
            if self._process and not self._idle.is_set():
                self._process.send(_CANCEL)
        if not self._idle.wait(PATIENCE_SECONDS):
            self.close()

    def close(self) -> None:
        """Kills the process. The next `call` starts a new one."""
        if process := self._process:
            self._stop(process)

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
        children = psutil.Process(pid).children(recursive=True)
        for child in children:
            with suppress(psutil.Error):  # one that has just ended must not spare the rest
                child.kill()
        if sys.platform == "win32":  # their files cannot be removed until they have gone
            psutil.wait_procs(children, timeout=1)


def _exit_reason(status: int | None) -> str:
    cause = exit_cause(status)
    return (
        f"The engine's process ended without a result ({cause}). A driver may have crashed, or memory run out. "
        "Try again, or choose another engine or a smaller input."
    )


def _send(pipe: IO[bytes], message: object) -> None:
    pipe.write(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))
    pipe.flush()


def serve() -> None:
    """Runs the worker's main loop."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl+C is the parent's to handle
    if sys.platform == "win32":
        signal.signal(signal.SIGBREAK, signal.SIG_IGN)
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
            (task, arguments, options, wants_interim), cancelled = inbox.get()
            options["progress"] = _reporter(cancelled)
            if wants_interim:
                options["interim"] = partial(parent.tell, "interim")
            _send(answers, _perform(partial(task, *arguments, **options)))
            idle.work_until(lambda: not inbox.empty())
    _leave()


def _listen(requests: IO[bytes], inbox: "queue.SimpleQueue[Any]") -> None:
    """Queues tasks and passes on cancellations. It ends the process when the parent goes, even during a task."""
    cancelled = threading.Event()
    try:
        while True:
            if (message := pickle.load(requests)) == _CANCEL:
                cancelled.set()
            else:
                inbox.put((message, cancelled := threading.Event()))
    except EOFError:
        pass
    except Exception:
        traceback.print_exc()
    _leave()


def _leave() -> None:
    kill_children(os.getpid())
    parent.sweep_up(sys.argv[1])
    os._exit(0)


def _perform(task: Callable[[], object]) -> tuple[str, object]:
    try:
        return "result", task()
    except _Stop:
        return "error", Cancelled("Cancelled.")
    except Error as error:
        return "error", error
    except MemoryError:
        return "error", EngineError("Memory ran out. Try a smaller input, or close other programs.")
    except Exception as error:
        return "error", internal_error(error)


def _reporter(cancelled: threading.Event) -> Progress:
    """Returns a task's `progress`. It tells the parent now and then, and stops the task once that is cancelled."""
    last_time, last_activity = 0.0, ""

    def report(activity: str, share: float) -> None:
        nonlocal last_time, last_activity
        if cancelled.is_set():
            raise _Stop
        if activity != last_activity or time.monotonic() - last_time > _PROGRESS_INTERVAL:
            last_time, last_activity = time.monotonic(), activity
            parent.tell("progress", activity, share)

    return report
