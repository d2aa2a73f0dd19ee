"""Writing files so that a failure leaves the old one whole."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from .errors import InputError

StrPath = str | os.PathLike[str]


def is_stream(path: StrPath) -> bool:
    """A pipe or a device, which must not be renamed over. The link /dev/stdout may lead to one that has no path."""
    return os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))


def why_unwritable(path: StrPath) -> str | None:
    """What would stop `replacing`, as far as that can be told without writing."""
    target = os.path.realpath(path)
    folder = os.path.dirname(target)
    if is_stream(path):
        return None
    if os.path.isdir(target):
        return "it is a folder"
    if not os.path.isdir(folder):
        return "its folder does not exist"
    return None if os.access(folder, os.W_OK) else "its folder is read-only"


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
