"""What a worker leaves to its parent, since it may be killed at any moment. In any other process, these do nothing."""

import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

_LIST = "litter"
_scratch: Path | None = None
_send: Callable[[str, object], None] | None = None


def attach(scratch: str, send: Callable[[str, object], None]) -> None:
    """Makes this process a worker, whose temporary files go into `scratch`."""
    global _scratch, _send
    _send = send
    if scratch:
        _scratch, tempfile.tempdir = Path(scratch), scratch


def tell(kind: str, *content: object) -> bool:
    """Sends a message to the parent. Returns whether there is one."""
    if _send:
        _send(kind, content)
    return _send is not None


def note_litter(path: Path) -> Path:
    """Has the parent remove a temporary file or folder that lies outside the worker's own. Returns `path`."""
    if _scratch:
        with suppress(OSError), (_scratch / _LIST).open("ab") as file:
            file.write(os.fsencode(path.absolute()) + b"\0")
    return path


def sweep_up(scratch: str) -> None:
    """Removes all that a worker has left."""
    if not scratch:
        return
    with suppress(OSError):
        for path in Path(scratch, _LIST).read_bytes().split(b"\0")[:-1]:
            shutil.rmtree(path, ignore_errors=True)
            with suppress(OSError):
                os.unlink(path)
    shutil.rmtree(scratch, ignore_errors=True)
