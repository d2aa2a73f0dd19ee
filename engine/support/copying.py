"""Copies large arrays on several threads."""

from functools import cache
from typing import Any

from cffi import FFI
from numpy.typing import NDArray

from .host import default_threads
from .native import library_path

_WORTH_THREADS = 1 << 20  # bytes
_MOST_THREADS = 8


@cache
def _copier() -> tuple[FFI, Any, int]:
    ffi = FFI()
    ffi.cdef("void layerscope_copy(char* to, const char* from, int64_t bytes, int threads);")
    return ffi, ffi.dlopen(str(library_path("copier"))), min(default_threads(), _MOST_THREADS)


def copy_into(target: NDArray[Any], source: NDArray[Any]) -> NDArray[Any]:
    """`target[...] = source`, for a target without gaps. Returns it."""
    alike = (source.shape, source.dtype) == (target.shape, target.dtype) and source.flags.c_contiguous
    if target.nbytes >= _WORTH_THREADS and alike:
        ffi, library, threads = _copier()
        library.layerscope_copy(ffi.from_buffer(target.data), ffi.from_buffer(source.data), target.nbytes, threads)
    else:
        target[...] = source
    return target
