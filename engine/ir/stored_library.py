"""The library that simd/stored.cpp is built into."""

from functools import cache
from typing import Any

import numpy as np
from cffi import FFI

from ..support.host import default_threads
from ..support.native import library_path
from .tensor import Array

CODES = {np.dtype(name).char: code for code, name in enumerate(("float32", "float16", "uint16", "int8", "float64"))}
"""Its number for each type of element, by NumPy's letter. bf16 is stored as uint16."""

_DECLARATIONS = """
typedef struct { void* data; int element, pack; } Blob;
typedef struct { double largest; int64_t nonfinite, tiny; } Survey;
typedef struct { Survey sides[2]; double largest_gap, gaps, own, base, product; } Sums;
Sums layerscope_measure(Blob a, Blob b, int64_t outer, int64_t inner, int threads);
void layerscope_convert(Blob to, Blob from, int64_t outer, int64_t inner, int threads);
"""


@cache
def native() -> tuple[Any, Any, int]:
    """Returns the interface, the library, and the number of threads to give it."""
    ffi = FFI()
    ffi.cdef(_DECLARATIONS)
    return ffi, ffi.dlopen(str(library_path("stored"))), default_threads()


def converted(values: Array, dtype: np.dtype[Any]) -> Array:
    """Returns a new array in another of fp32, fp16 and bf16. NumPy takes ten times as long."""
    ffi, library, threads = native()
    result = np.empty(values.shape, dtype)
    blobs = ((ffi.from_buffer(x), CODES[x.dtype.char], 1) for x in (result, np.ascontiguousarray(values)))
    library.layerscope_convert(*blobs, 1, values.size, threads)
    return result
