"""How a tensor lies in an engine's memory, and the way to and from plain arrays."""

from dataclasses import dataclass
from enum import StrEnum
from math import prod

import numpy as np

from .stored_library import converted
from .tensor import Array, DType, Shape

_WORTH_A_CALL = 4096  # values, from which they are converted natively


class Element(StrEnum):
    FP32 = "fp32"
    FP16 = "fp16"
    BF16 = "bf16"
    INT8 = "int8"
    INT32 = "int32"

    @property
    def numpy(self) -> np.dtype[np.generic]:
        return _NUMPY_TYPES[self]

    @property
    def size(self) -> int:
        return _NUMPY_TYPES[self].itemsize

    @staticmethod
    def of(dtype: DType, precision: str = "fp32") -> "Element":
        if dtype is DType.FLOAT:
            return _BY_NAME[precision[:4]]
        return _BY_NAME[dtype]


LOWEST = {Element.FP32: -3.4028234663852886e38, Element.FP16: -65504.0, Element.BF16: -3.3895313892515355e38}
"""The most negative finite value of each type."""
_NUMPY_NAMES = {"fp32": "float32", "fp16": "float16", "bf16": "uint16", "int8": "int8", "int32": "int32"}
_NUMPY_TYPES: dict[str, np.dtype[np.generic]] = {element: np.dtype(name) for element, name in _NUMPY_NAMES.items()}
_BY_NAME = {element.value: element for element in Element} | {DType.FLOAT32.value: Element.FP32}


@dataclass(frozen=True)
class Layout:
    """`[⌈outer/pack⌉, inner, pack]`, without gaps: `pack` entries of axis 0 are interleaved as the innermost unit.

    Lanes past the outer extent are padding. `storage` also names the arena: `buffer`, `image`, or one of
    the engine's own, such as memory that the host can map.
    """

    element: Element
    pack: int = 1
    storage: str = "buffer"

    def groups(self, shape: Shape) -> int:
        return -(-shape[0] // self.pack)

    def nbytes(self, shape: Shape) -> int:
        return self.groups(shape) * self.pack * prod(shape[1:]) * self.element.size

    def is_row_major(self, shape: Shape) -> bool:
        return self.pack == 1 or (prod(shape[1:]) == 1 and shape[0] % self.pack == 0)

    def __str__(self) -> str:
        return f"{self.element} pack{self.pack} {self.storage}"


def widest_pack(outer: int, limit: int) -> int:
    """The packing of a blob under an explicit `pack=limit`."""
    return next(pack for pack in (16, 8, 4, 1) if pack <= limit and outer % pack == 0)


def narrow(values: Array, element: Element) -> Array:
    """`values` as stored elements, rounded to the nearest."""
    if values.size >= _WORTH_A_CALL and values.dtype == np.float32 and element in (Element.FP16, Element.BF16):
        return converted(values, element.numpy)
    if element is not Element.BF16:
        with np.errstate(over="ignore", invalid="ignore"):
            return values.astype(element.numpy, copy=False)
    bits = np.ascontiguousarray(values, np.float32).view(np.uint32)
    rounded = (bits + np.uint32(0x7FFF) + ((bits >> 16) & 1)) >> 16
    return np.where(np.isnan(values), 0x7FC0, rounded).astype(np.uint16)


def widen(stored: Array, element: Element) -> Array:
    """A new fp32 array from stored floats; a new array of the same type from integers."""
    if stored.size >= _WORTH_A_CALL and element is Element.FP16 and stored.dtype == np.float16:
        return converted(stored, np.dtype(np.float32))
    if element is Element.BF16:
        return (stored.astype(np.uint32, order="C") << 16).view(np.float32)
    return stored.astype(np.float32 if element is Element.FP16 else stored.dtype, order="C")


def encode(values: Array, layout: Layout) -> Array:
    """The bytes of `values` in `layout`, with zeros in the padding."""
    outer, groups = values.shape[0], layout.groups(values.shape)
    rows = narrow(values, layout.element).reshape(outer, -1)
    if outer % layout.pack:
        rows = np.pad(rows, ((0, groups * layout.pack - outer), (0, 0)))
    return np.ascontiguousarray(rows.reshape(groups, layout.pack, -1).swapaxes(1, 2)).reshape(-1).view(np.uint8)


def decode(raw: Array, shape: Shape, layout: Layout) -> Array:
    """A new array of the values whose bytes start `raw`."""
    groups = layout.groups(shape)
    stored = raw[: layout.nbytes(shape)].view(layout.element.numpy).reshape(groups, -1, layout.pack)
    rows = stored.swapaxes(1, 2).reshape(groups * layout.pack, -1)[: shape[0]]
    return widen(rows, layout.element).reshape(shape)
