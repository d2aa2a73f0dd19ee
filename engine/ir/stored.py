"""A blob as an engine stores it. simd/stored.cpp measures and converts it there, without unpacking it first."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

import numpy as np

from ..support.copying import copy_into
from .layouts import Element, Layout
from .stored_library import CODES, native
from .tensor import Array, Shape

_READ_AS_THEY_ARE = np.dtype(np.float32), np.dtype(np.int8)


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
        native()[1].layerscope_convert(*_arguments(target, source))
    return target


def survey(values: Values) -> Survey:
    if isinstance(values, Stored) and values.survey:
        return values.survey
    found = native()[1].layerscope_measure(*_arguments(values, None))
    return _noted(values, found.sides[0])


def sums(values: Values, baseline: Values) -> Sums:
    """Of blobs with one shape. The same pass surveys both."""
    found = native()[1].layerscope_measure(*_arguments(values, baseline))
    _noted(values, found.sides[0])
    _noted(baseline, found.sides[1])
    return Sums(found.largest_gap, found.gaps, found.own, found.base, found.product)


def _noted(values: Values, side: Any) -> Survey:
    result = Survey(side.largest, side.nonfinite, side.tiny)
    if isinstance(values, Stored):
        values.survey = result
    return result


def _arguments(a: Values, b: Values | None) -> tuple[Any, ...]:
    """Returns the arguments of both native functions. Blobs that lie in the same order are one long row."""
    ffi, _, threads = native()
    a_data, a_code, a_pack = _blob(a)
    b_data, b_code, b_pack = (ffi.NULL, 0, a_pack) if b is None else _blob(b)
    if a_pack == b_pack and (a_pack == 1 or a.shape[0] % a_pack == 0):
        return (a_data, a_code, 1), (b_data, b_code, 1), 1, a.size, threads
    return (a_data, a_code, a_pack), (b_data, b_code, b_pack), a.shape[0], a.size // a.shape[0], threads


def _blob(values: Values) -> tuple[Any, int, int]:
    """Returns a pointer to the stored elements, the code of their type, and their packing."""
    if isinstance(values, Stored):
        array, layout = values.raw, values.layout
        dtype, pack = layout.element.numpy, 1 if layout.is_row_major(values.shape) else layout.pack
    else:
        array = np.ascontiguousarray(values, None if values.dtype in _READ_AS_THEY_ARE else np.float64)
        dtype, pack = array.dtype, 1
    return native()[0].from_buffer(array), CODES[dtype.char], pack
