"""Keeps what ncnn prints off the terminal. It repeats warnings at every inference, and reports errors only so."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import IO

_STANDARD_ERROR = 2
_MOST_BYTES = 1 << 16


@cache
def _file() -> IO[bytes]:
    return tempfile.TemporaryFile(buffering=0)


@contextmanager
def logged() -> Iterator[None]:
    _file().seek(0)
    original = None
    with suppress(OSError):  # a program without a console has nothing to keep clean
        original = os.dup(_STANDARD_ERROR)
        os.dup2(_file().fileno(), _STANDARD_ERROR)
    try:
        yield
    finally:
        if original is not None:
            os.dup2(original, _STANDARD_ERROR)
            os.close(original)


def last_words() -> str:
    """The end of what ncnn has printed since `logged` was last entered."""
    end = _file().tell()
    start = _file().seek(max(end - _MOST_BYTES, 0))
    return "; ".join(_file().read(end - start).decode(errors="replace").splitlines()[-3:]) or "it gives no reason"
