"""Describes a blob's twin in another file, and how much the two may differ by rounding."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import permutations
from typing import NamedTuple

import numpy as np

from ...ir.tensor import Array, Shape
from ...measure.difference import difference
from ...model.graph import Encoding, Layer
from ...ops.numeric import to_int8

_SAMPLES = np.random.default_rng(0).random(1024)  # where two arrays are compared first, as shares of their size
_MOST_AXES = 5  # that are tried in every order


class Rounding(NamedTuple):
    """The most error that a number format explains, in one layer and in a whole model."""

    of_a_layer: float
    of_a_model: float
    name: str = ""


NO_KERNEL, INT8 = Rounding(1e-4, 1e-3), Rounding(0.15, 0.15, "int8")
_BY_ENCODING = {
    Encoding.FP32: Rounding(1e-3, 1e-3),
    Encoding.FP16: Rounding(3e-3, 0.01, "fp16 weights"),
    Encoding.BF16: Rounding(0.03, 0.1, "bf16 weights"),
}


def rounding_of(layer: Layer) -> Rounding:
    if layer.op is None:
        return NO_KERNEL
    tagged = {block.name for block in layer.op.blocks() if block.tagged}
    stored = [_BY_ENCODING.get(block.encoding, INT8) for block in layer.blocks if block.name in tagged]
    return max([INT8 if layer.op.quantizes else NO_KERNEL, *stored])


@dataclass(frozen=True)
class Twin:
    """A tensor of the original, with the reshaping and conversion that make it comparable with a blob."""

    name: str
    shape: Shape  # the blob's
    dtype: np.dtype[np.generic]
    scale: float = 1  # takes real values into the blob's int8
    split: Shape = ()  # if it is permuted: the tensor's extents, and their order in the blob
    axes: tuple[int, ...] = ()
    keeps_shape: bool = False  # it is not reshaped, and only loses its batch axis

    def as_blob(self, tensor: Array) -> Array:
        if self.keeps_shape or math.prod(self.shape) != tensor.size:
            tensor = np.atleast_1d(tensor[0] if tensor.ndim > len(self.shape) and len(tensor) == 1 else tensor)
        else:
            tensor = (tensor.reshape(self.split).transpose(self.axes) if self.axes else tensor).reshape(self.shape)
        return self._converted(tensor)

    def _converted(self, tensor: Array) -> Array:
        if self.dtype == np.int8 and tensor.dtype.kind == "f":
            return to_int8(tensor * self.scale)
        with np.errstate(all="ignore"):
            return np.ascontiguousarray(tensor, self.dtype)

    def error(self, values: Array, tensor: Array) -> float:
        return difference(values, self.as_blob(tensor)).rel_error

    def rough_error(self, values: Array, tensor: Array) -> float:
        """Estimates the error from a sample of the values. The tensor must have the blob's size."""
        places = (_SAMPLES * values.size).astype(np.intp) if values.size > _SAMPLES.size else slice(None)
        view = tensor.reshape(self.split).transpose(self.axes) if self.axes else tensor
        return difference(values.flat[places], self._converted(view.flat[places])).rel_error

    def permutations(self, tensor: Shape) -> Iterator["Twin"]:
        """Yields this twin with each other order of the tensor's axes, and of the blob's if their extents differ."""
        theirs, ours = squeezed(tensor), squeezed(self.shape)
        for axes in _orders(theirs):
            yield replace(self, split=theirs, axes=axes)
        for axes in _orders(ours) if sorted(ours) != sorted(theirs) else ():
            yield replace(self, split=tuple(ours[axis] for axis in axes), axes=tuple(np.argsort(axes).tolist()))


def squeezed(shape: Shape) -> Shape:
    return tuple(extent for extent in shape if extent != 1)


def _orders(shape: Shape) -> list[tuple[int, ...]]:
    return list(permutations(range(len(shape))))[1:] if len(shape) <= _MOST_AXES else []
