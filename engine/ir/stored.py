"""A blob as an engine stores it. simd/stored.cpp measures and converts it there, without unpacking it first."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from math import prod
from typing import Any, NamedTuple

import numpy as np
from cffi import FFI

from ..support.copying import copy_into
from ..support.host import default_threads
from ..support.native import library_path
from .layouts import Element, Layout
from .tensor import Array, Shape

_CODES = {"float32": 0, "float16": 1, "uint16": 2, "int8": 3, "float64": 4}  # bf16 is stored as uint16
_DECLARATIONS = """
typedef struct { void* data; int element, pack; } Blob;
typedef struct { double largest; int64_t nonfinite, tiny; } Survey;
typedef struct { Survey sides[2]; double largest_gap, gaps, own, base, product; } Sums;
Sums layerscope_measure(Blob a, Blob b, int64_t outer, int64_t inner, int threads);
void layerscope_convert(Blob to, Blob from, int64_t outer, int64_t inner, int threads);
"""


class Survey(NamedTuple):
    largest: float  # of the finite magnitudes
    nonfinite: int
    tiny: int  # how many values lie under fp16's least normal, without being zero


class Sums(NamedTuple):
    """Over the places where both sides are finite. Where they differ elsewhere, `largest_gap` is infinite."""

    largest_gap: float
    gaps: float  # of squares, as are the next two
    own: float
    base: float
    product: float


@dataclass(eq=False)
class Stored:
    """Floats or int8. `raw` may be the engine's own memory, which then calls `detach` before it writes there."""

    raw: Array
    shape: Shape
    layout: Layout
    survey: Survey | None = None  # once it is measured

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        """That of its plain array."""
        return np.dtype(np.int8 if self.layout.element is Element.INT8 else np.float32)

    def detach(self) -> None:
        if not self.raw.flags.owndata:
            self.raw = copy_into(np.empty_like(self.raw), self.raw)


Values = Array | Stored
StoredBlobs = Mapping[str, Values]


def plain(values: Values) -> Array:
    return convert_into(np.empty(values.shape, values.dtype), values) if isinstance(values, Stored) else values


def plain_blobs(blobs: StoredBlobs) -> dict[str, Array]:
    """The outputs of a Split stay one array."""
    arrays = {key: plain(values) for key, values in {id(values): values for values in blobs.values()}.items()}
    return {blob: arrays[id(values)] for blob, values in blobs.items()}


def convert_into(target: Any, source: Values) -> Any:
    """`target` is `Values` of the same shape, without gaps. Returns it."""
    if isinstance(target, Stored) and isinstance(source, Stored) and target.layout == source.layout:
        nbytes = target.layout.nbytes(target.shape)
        copy_into(target.raw[:nbytes], source.raw[:nbytes])
    else:
        _native()[1].layerscope_convert(*_arguments(target, source))
    return target


def survey(values: Values) -> Survey:
    if isinstance(values, Stored) and values.survey:
        return values.survey
    return _noted(values, _native()[1].layerscope_measure(*_arguments(values, None)), 0)


def sums(values: Values, baseline: Values) -> Sums:
    """Of blobs with one shape. The same pass surveys both."""
    found = _native()[1].layerscope_measure(*_arguments(values, baseline))
    _noted(values, found, 0)
    _noted(baseline, found, 1)
    return Sums(*(getattr(found, name) for name in Sums._fields))


def _noted(values: Values, found: Any, side: int) -> Survey:
    result = Survey(*(getattr(found.sides[side], name) for name in Survey._fields))
    if isinstance(values, Stored):
        values.survey = result
    return result


def _arguments(a: Values, b: Values | None) -> tuple[Any, ...]:
    """Blobs that lie in the same order are one long row."""
    ffi, _, threads = _native()
    sides = [_elements(x) for x in (a, b) if x is not None]
    flat = all(pack == sides[0][1] and (pack == 1 or a.shape[0] % pack == 0) for _, pack in sides)
    blobs = [(ffi.from_buffer(x), _CODES[x.dtype.name], 1 if flat else pack) for x, pack in sides]
    outer = 1 if flat else a.shape[0]
    return *[*blobs, (ffi.NULL, 0, 1)][:2], outer, a.size // outer, threads


def _elements(values: Values) -> tuple[Array, int]:
    """The stored elements as one array, and their packing."""
    if isinstance(values, Stored):
        layout, shape = values.layout, values.shape
        elements = values.raw[: layout.nbytes(shape)].view(layout.element.numpy)
        return elements, 1 if layout.is_row_major(shape) else layout.pack
    return np.ascontiguousarray(values, None if values.dtype in (np.float32, np.int8) else np.float64), 1


@cache
def _native() -> tuple[Any, Any, int]:
    ffi = FFI()
    ffi.cdef(_DECLARATIONS)
    return ffi, ffi.dlopen(str(library_path("stored"))), default_threads()
