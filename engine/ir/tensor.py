"""Tensors as the planner sees them: a shape and a type, and for constants a way to get the values."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from math import prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]
"""Extents, outermost first, without a batch."""

MAX_RANK = 4
UNKNOWN = -1
"""An extent that only a run can tell, such as the number of detections."""


_MOST_MAPS = 32


def format_shape(shape: Shape) -> str:
    return "x".join("?" if extent == UNKNOWN else str(extent) for extent in shape)


def divide_up(value: int, unit: int) -> int:
    return -(-value // unit)


def round_up(value: int, unit: int) -> int:
    return divide_up(value, unit) * unit


def strides_of(shape: Shape) -> tuple[int, ...]:
    return tuple(prod(shape[axis + 1 :]) for axis in range(len(shape)))


def flat_index(position: Sequence[int], shape: Shape) -> int:
    return sum(index * stride for index, stride in zip(position, strides_of(shape), strict=True))


def collapse(axes: Sequence[tuple[int, ...]]) -> list[tuple[int, ...]]:
    """The fewest loops that visit the same cells. Each axis is its extent and then a stride for each tensor."""
    merged: list[tuple[int, ...]] = []
    for extent, *strides in axes:
        if extent == 1:
            continue
        if merged and merged[-1][1:] == tuple(extent * stride for stride in strides):
            extent *= merged.pop()[0]
        merged.append((extent, *strides))
    return merged


class DType(StrEnum):
    FLOAT = "float"  # stored in whatever precision the configuration asks for
    FLOAT32 = "float32"  # kept in fp32 under every configuration: scales, coordinates, sums of squares
    INT8 = "int8"
    INT32 = "int32"

    @property
    def numpy(self) -> np.dtype[Any]:
        return _NUMPY_TYPES[self]

    @staticmethod
    def of(array: Array) -> "DType":
        if array.dtype.kind == "f":
            return DType.FLOAT
        return DType.INT8 if array.dtype == np.int8 else DType.INT32


_NUMPY_TYPES = {dtype: np.dtype("float32" if dtype is DType.FLOAT else dtype.value) for dtype in DType}


@dataclass(frozen=True, eq=False)
class Tensor:
    """A value that is written once. Two tensors are the same only if they are one object."""

    shape: Shape
    dtype: DType

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)


@dataclass(frozen=True, eq=False)
class Constant(Tensor):
    """A tensor known while planning. Its values are fetched on each `read`, so that weights can be streamed."""

    source: Callable[[], Array]

    def read(self) -> Array:
        """The values, which the caller must not change."""
        return np.asarray(self.source(), self.dtype.numpy).reshape(self.shape)

    def map(
        self, function: Callable[[Array], Array], shape: Shape | None = None, dtype: DType | None = None
    ) -> "Constant":
        """Returns a constant whose values `function` computes from these, on each `read`.

        Reading recurses through every earlier `map`, so the end of a long chain of them is computed now and kept.
        """
        depth = self.source.depth + 1 if isinstance(self.source, _Mapped) else 1
        mapped = Constant(shape or self.shape, dtype or self.dtype, _Mapped(self, function, depth))
        return mapped if depth < _MOST_MAPS else Constant.of(mapped.read(), mapped.dtype)

    def reshape(self, shape: Shape) -> "Constant":
        return Constant(shape, self.dtype, self.source)

    @staticmethod
    def of(values: ArrayLike, dtype: DType | None = None) -> "Constant":
        array = np.atleast_1d(values)
        return Constant(array.shape, dtype or DType.of(array), lambda: array)


@dataclass(frozen=True, eq=False)
class _Mapped:
    """The source of a constant that is computed from another. `depth` counts the functions in the whole chain."""

    original: Constant
    function: Callable[[Array], Array]
    depth: int

    def __call__(self) -> Array:
        return self.function(self.original.read())
