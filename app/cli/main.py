"""The `layerscope` command: its entry point, exit statuses, and the way to the window."""

import io
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, suppress

from ...engine.support.signals import heeded_stops, stops_held

TYPE_CHECKING = False  # importing `typing` would delay the worker's start
if TYPE_CHECKING:
    from argparse import Namespace

_BAD_INPUT, _ENGINE_FAILED, _SIGNALLED, _PIPE_CLOSED = 2, 3, 128, 141
_HAS_OWN_DISPLAY = sys.platform in ("win32", "darwin")
_ERROR_ICON = 0x10  # MB_ICONERROR


def main(words: Sequence[str] | None = None) -> int:
    try:
        with _stopping_cleanly():
            _ready_streams()
            return _run(sys.argv[1:] if words is None else words)
    except KeyboardInterrupt as stop:
        return _SIGNALLED + int(next(iter(stop.args), signal.SIGINT))
    except BrokenPipeError:
        return _PIPE_CLOSED
    finally:
        _drop_unwritable()


def window_main() -> int:
    """Opens the window. On Windows it is started without a console, so a message box says why it could not."""
    words = ["open", *sys.argv[1:]]
    if sys.platform != "win32" or sys.stderr is not None:
        return main(words)
    said = io.StringIO()
    with redirect_stderr(said):
        try:
            status = main(words)
        except SystemExit as refusal:  # argparse's
            status = _BAD_INPUT if refusal.code else 0
    if status in (_BAD_INPUT, _ENGINE_FAILED):
        _show_error(said.getvalue())
    return status


def _show_error(message: str) -> None:
    """Shows one of Windows's own message boxes, which needs no Qt."""
    if sys.platform == "win32":
        import ctypes

        ctypes.windll.user32.MessageBoxW(None, message, "Layerscope", _ERROR_ICON)


def _run(words: Sequence[str]) -> int:
    with stops_held():
        from ...engine.support.errors import Error, InputError
        from ...engine.support.process import head_start
    try:
        with head_start():  # every import that takes time comes after this
            with stops_held():
                from .arguments import parse
            flags = parse(words)
            return _open(flags) if flags.command == "open" else _perform(flags)
    except Error as error:
        from .terminal import complain

        complain(error)
        return _BAD_INPUT if isinstance(error, InputError) else _ENGINE_FAILED


@contextmanager
def _stopping_cleanly() -> Iterator[None]:
    """Each signal that asks to stop acts as Ctrl+C does."""

    def stop(number: int, _: object) -> None:
        raise KeyboardInterrupt(number)

    before = {number: signal.signal(number, stop) for number in heeded_stops()}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _ready_streams() -> None:
    """Reopens closed streams, whose numbers the worker's pipes would take, and lets the others write any character."""
    for name in ("stdin", "stdout", "stderr"):
        if (stream := getattr(sys, name)) is None:
            setattr(sys, name, stream := open(os.devnull, "r+", encoding="utf-8"))  # noqa: SIM115
            os.set_inheritable(stream.fileno(), True)
        elif isinstance(stream, io.TextIOWrapper) and name != "stdin":
            if sys.platform == "win32" and not os.environ.get("PYTHONIOENCODING"):
                # A file or a pipe would get the ANSI code page, which lacks the letters of most languages.
                stream.reconfigure(encoding="utf-8", errors="backslashreplace")
            elif stream.errors == "strict":
                stream.reconfigure(errors="backslashreplace")


def _drop_unwritable() -> None:
    """Discards output that cannot be written, or Python would fail on it again at exit."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            with suppress(OSError):
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _perform(flags: "Namespace") -> int:
    with stops_held():
        from ...engine.support.process import Worker
        from .commands import Commands

    with Worker() as worker:
        status: int = getattr(Commands(worker, flags), flags.command)()
        return status


def _open(flags: "Namespace") -> int:
    from ...engine.support.errors import InputError

    if flags.model and not os.path.exists(flags.model):
        raise InputError(f"{flags.model}: there is no such file or command. See layerscope --help.")
    if reason := _why_no_window():
        from .terminal import tell

        tell(f"The window cannot open: {reason}. Printing to the terminal instead.")
        flags.command = "show"
        return _perform(flags)
    with stops_held():
        from ...engine.results.report import is_report
        from ..window.launch import main as run_window
        from .arguments import spec_of

    if flags.model and is_report(flags.model):
        return run_window(report=flags.model)
    return run_window(spec_of(flags) if flags.model else None, sample=flags.sample)


def _why_no_window() -> str | None:
    """Asked beforehand, because Qt aborts the process when it finds no display."""
    has_display = any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM")))
    if not (_HAS_OWN_DISPLAY or has_display):
        return "there is no display (neither DISPLAY nor WAYLAND_DISPLAY is set)"
    try:
        with stops_held():
            import PySide6.QtWidgets  # noqa: F401
    except ImportError as error:
        return f"Qt does not load ({error}); docs/install.md lists the system libraries that it needs"
    return None
