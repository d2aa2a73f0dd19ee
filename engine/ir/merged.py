"""Primitives that do the work of several. No layer is lowered to them, and an engine gets one only if it asks."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from .primitives import (
    Border,
    Convolution,
    Copy,
    Elementwise,
    Epilogue,
    Normalize,
    Pad,
    Pair,
    Primitive,
    Resample,
    Taps,
)
from .tensor import DType, Tensor, strides_of


@dataclass(frozen=True)
class ScaledEpilogue(Epilogue):
    """An epilogue whose result is then multiplied by `scale`, and moved by `shift`."""

    scale: float = 1.0
    shift: float = 0.0


@dataclass(frozen=True, eq=False, kw_only=True)
class FinishedNormalize(Normalize):
    """A normalisation, and then the activations and the residual of an epilogue."""

    epilogue: Epilogue

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return (self.x,) if self.epilogue.residual is None else (self.x, self.epilogue.residual)


@dataclass(frozen=True, eq=False, kw_only=True)
class Separable(Convolution):
    """A pointwise convolution that computes its own `x`, which is the result of `depthwise`."""

    depthwise: Convolution

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return (self.depthwise.x, *super().inputs[1:])


@dataclass(frozen=True, eq=False, kw_only=True)
class Formula(Primitive):
    """Several elementwise `steps`, in order. Only the last one's result is written; later steps read the others'."""

    steps: tuple[Elementwise, ...]

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        results = {step.y for step in self.steps}
        return tuple(dict.fromkeys(x for step in self.steps for x in step.inputs if x not in results))


@dataclass(frozen=True)
class Remap:
    """A feature map whose every cell is some cell of `source` `[c,h,w]`.

    The source is enlarged by repeating each row and column, and cell i is then its cell i + `offset`. Beyond the
    edges it is reflected, or else the edge goes on. This covers cropping, such padding, and nearest upsampling.
    """

    source: Tensor
    offset: Pair = (0, 0)
    repeats: Pair = (1, 1)
    reflects: bool = False


@dataclass(frozen=True, eq=False, kw_only=True)
class Remapped(Primitive):
    """`reader`, some of whose inputs are never written: it finds their values in the sources of their `remaps`."""

    reader: Primitive
    remaps: Mapping[Tensor, Remap]

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return tuple(self.remaps[x].source if x in self.remaps else x for x in self.reader.inputs)


def remap_of(primitive: Primitive) -> Remap | None:
    """How the result of `primitive` lies in its input, if it only picks cells of a feature map."""
    if not isinstance(primitive, Copy | Pad | Resample):
        return None
    x, y = primitive.x, primitive.y
    if not (x.rank == y.rank == 3 and x.dtype is DType.FLOAT and x.size > x.shape[0] == y.shape[0] < y.size):
        return None
    match primitive:
        case Copy() if (primitive.extents, primitive.strides) == (y.shape, strides_of(x.shape)):
            top, left = divmod(primitive.offset, x.shape[2])
            if top + y.shape[1] <= x.shape[1] and left + y.shape[2] <= x.shape[2]:
                return Remap(x, offset=(top, left))
        case Pad(before=(0, top, left), border=Border.EDGE | Border.REFLECT):
            return Remap(x, offset=(-top, -left), reflects=primitive.border is Border.REFLECT)
        case Resample():
            repeats = y.shape[1] // x.shape[1], y.shape[2] // x.shape[2]
            if all(map(_only_repeats, (primitive.rows, primitive.columns), repeats)):
                return Remap(x, repeats=repeats)
    return None


def _only_repeats(taps: Taps, repeats: int) -> bool:
    count, width = taps.cells.shape
    return width == 1 and repeats > 0 and np.array_equal(taps.cells.read()[:, 0], np.arange(count) // repeats)
