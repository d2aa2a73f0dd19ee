"""A list that moves to a temporary file once it would fill the memory."""

import pickle
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from typing import Generic, TypeVar

from .errors import InputError

T = TypeVar("T")

_IN_MEMORY = 16 << 20


class DiskBackedList(Generic[T]):
    """Values that are written once, and then read in order any number of times."""

    def __init__(self, values: Iterable[T]) -> None:
        self._file, self._starts = tempfile.SpooledTemporaryFile(_IN_MEMORY), list[int]()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        for value in values:
            self._starts.append(self._file.tell())
            try:
                pickle.dump(value, self._file)
            except OSError as error:
                raise InputError(f"{tempfile.gettempdir()}: cannot be written: {error.strerror}.") from error

    def __len__(self) -> int:
        return len(self._starts)

    def __iter__(self) -> Iterator[T]:
        for start in self._starts:
            self._file.seek(start)
            yield pickle.load(self._file)
