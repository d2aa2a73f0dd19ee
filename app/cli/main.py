"""The `layerscope` command: its entry point, exit statuses, and the way to the window."""

import argparse
import os
import sys
from collections.abc import Sequence

from ...engine.support.errors import Error, InputError
from ...engine.support.process import Worker, head_start

_BAD_INPUT, _ENGINE_FAILED, _INTERRUPTED, _PIPE_CLOSED = 2, 3, 130, 141


def main(words: Sequence[str] | None = None) -> int:
    try:
        with head_start():  # every import that takes time comes after this
            from .arguments import parse

            flags = parse(sys.argv[1:] if words is None else words)
            return _open(flags) if flags.command == "open" else _perform(flags)
    except Error as error:
        from .terminal import complain

        complain(error)
        return _BAD_INPUT if isinstance(error, InputError) else _ENGINE_FAILED
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit fails again
        return _PIPE_CLOSED


def _perform(flags: argparse.Namespace) -> int:
    from .commands import Commands

    with Worker() as worker:
        status: int = getattr(Commands(worker, flags), flags.command)()
        return status


def _open(flags: argparse.Namespace) -> int:
    if flags.model and not os.path.exists(flags.model):
        raise InputError(f"{flags.model}: there is no such file or command. See layerscope --help.")
    if reason := _why_no_window():
        print(f"The window cannot open: {reason}. Printing to the terminal instead.", file=sys.stderr)
        flags.command = "show"
        return _perform(flags)
    from ...engine.results.report import is_report
    from ..window.launch import main as run_window
    from .arguments import spec_of

    if flags.model and is_report(flags.model):
        return run_window(report=flags.model)
    return run_window(spec_of(flags) if flags.model else None, sample=flags.sample)


def _why_no_window() -> str | None:
    """Asked beforehand, because Qt aborts the process when it finds no display."""
    has_display = any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM")))
    if sys.platform not in ("win32", "darwin") and not has_display:
        return "there is no display (neither DISPLAY nor WAYLAND_DISPLAY is set)"
    try:
        import PySide6.QtWidgets  # noqa: F401
    except ImportError as error:
        return f"Qt does not load ({error}); the README lists the system libraries that it needs"
    return None
