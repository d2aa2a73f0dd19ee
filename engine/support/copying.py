"""Copies large arrays on several threads."""

from functools import cache
from typing import Any

from cffi import FFI
from numpy.typing import NDArray

from .errors import EngineError
from .host import default_threads
from .native import library_path, native_path

_WORTH_THREADS = 1 << 18  # bytes
_MOST_THREADS = 8


@cache
def _copier() -> tuple[FFI, Any, int]:
    if not (path := library_path("copier")):
        raise EngineError(f"{native_path()}: the library copier is missing. Install Layerscope again.")
    ffi = FFI()
    ffi.cdef("void layerscope_copy(char* to, const char* from, int64_t bytes, int threads);")
    return ffi, ffi.dlopen(str(path)), min(default_threads(), _MOST_THREADS)


def copy_into(target: NDArray[Any], source: NDArray[Any]) -> NDArray[Any]:
    """`target[...] = source`, for a target without gaps. Returns it."""
    is_large = target.nbytes >= _WORTH_THREADS
    if is_large and (source.shape, source.dtype) == (target.shape, target.dtype) and source.flags.c_contiguous:
        ffi, library, threads = _copier()
        library.layerscope_copy(ffi.from_buffer(target.data), ffi.from_buffer(source.data), target.nbytes, threads)
    else:
        target[...] = source
    return target
