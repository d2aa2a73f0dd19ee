"""Writing files so that a failure leaves the old one whole."""

import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from .errors import InputError

StrPath = str | os.PathLike[str]


def is_stream(path: StrPath) -> bool:
    """A pipe or a device, which must not be renamed over. The link /dev/stdout may lead to one that has no path."""
    return os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))


def _why_unwritable(path: StrPath) -> str | None:
    """What would stop `replacing`, as far as that can be told without writing."""
    target = os.path.realpath(path)
    folder = os.path.dirname(target)
    if os.path.isdir(target):
        return "it is a folder"
    if not os.path.isdir(folder):
        return "its folder does not exist"
    return None if os.access(folder, os.W_OK) else "its folder is read-only"


def check_writable(paths: Iterable[StrPath | None], sources: Iterable[StrPath | None]) -> None:
    """Refuses, before any long work, `paths` that cannot be written or would replace `sources` or each other."""
    taken = {_identity(source): "this command reads it" for source in sources if source}
    for path in paths:
        if path is not None and not is_stream(path):
            if reason := _why_unwritable(path) or taken.get(_identity(path)):
                raise InputError(f"{path}: cannot be written: {reason}.")
            taken[_identity(path)] = "another flag writes it too"


def _identity(path: StrPath) -> object:
    """Equal for all spellings of one file, also where the file system ignores case."""
    return found[:2] if (found := stamp(path)) else os.path.realpath(path)


def stamp(path: StrPath) -> tuple[int, ...] | None:
    """Changes when the file is written or replaced. None if there is no such file."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@contextmanager
def replacing(path: StrPath) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is completely written."""
    target = Path(os.path.realpath(path))
    draft = target.parent / f".{secrets.token_hex(8)}.part"
    try:
        if is_stream(path):
            with open(path, "wb") as file:
                yield file
            return
        with draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        with suppress(FileNotFoundError):
            draft.chmod(target.stat().st_mode)
        draft.replace(target)
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror or error}.") from error
    finally:
        with suppress(OSError):
            draft.unlink()


def write_text(path: StrPath, text: str, encoding: str = "utf-8") -> None:
    with replacing(path) as file:
        file.write(text.encode(encoding, "backslashreplace"))
