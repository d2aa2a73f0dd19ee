"""Works out what is certain about each blob's shape, whatever the size of the inputs.

An input keeps its rank, and each of its extents is an unknown that is followed through the layers. A layer that is not
handled here gives new unknowns, which may prevent a merge but never gives a wrong model.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import count
from math import prod
from typing import NamedTuple

from ...ir.tensor import UNKNOWN, Shape
from ...model.graph import Layer, Model
from ...model.shapes import caches
from ...ops import OPS
from ...ops.arithmetic import BinaryOp
from ...ops.base import Op
from ...ops.convolution import Convolution
from ...ops.dense import InnerProduct
from ...ops.expression import axis_names
from ...ops.filters import Filter
from ...ops.interp import Interp
from ...ops.params import AUTO
from ...ops.pooling import Pooling1D
from ...ops.reshaping import Reshape
from ...ops.slicing import Concat, Crop, Slice

_KEEP_SHAPE = {
    *("Bias", "CopyTo", "CumulativeSum", "DeepCopy", "Dequantize", "Eltwise", "Flip", "GroupNorm", "InstanceNorm"),
    *("LayerNorm", "LRN", "Normalize", "Packing", "PReLU", "Quantize", "Requantize", "RMSNorm", "Scale"),
    *("ShuffleChannel", "Softmax", "Split"),
}
_MOVE_AXES = {"ExpandDims", "Permute", "Reduction", "Squeeze"}
_RESIZE_EACH_AXIS = {"GLU", "PixelShuffle", "Reorg", "YoloV5Focus"}
_GIVE_ROWS = {"Embed", "GRU", "LSTM", "RNN"}  # of a width that their parameters set
_MOST_UNKNOWNS = 8  # in one extent, or outer products of extents of 1 could double them at every layer

_serials = count()


class Extent(NamedTuple):
    """The length of one axis, as a number times some unknowns. Extents that differ may still be equal at some size."""

    factor: int
    unknowns: tuple[int, ...] = ()

    @property
    def fixed(self) -> int | None:
        """Its value, or None if that depends on the inputs."""
        return None if self.unknowns else self.factor


Extents = tuple[Extent, ...]
"""A blob's shape. It is empty if even the rank depends on the inputs."""

ONE = Extent(1)


def proven_extents(model: Model, shapes: Mapping[str, Shape]) -> dict[str, Extents]:
    """Returns the extents of every blob. `shapes` are the blobs' shapes at any one input size."""
    found: dict[str, Extents] = {}
    growing = caches(model)  # empty at first, and then of another rank
    for layer in model.layers:
        inputs = [found.get(blob, ()) for blob in layer.inputs]
        for number, blob in enumerate(layer.outputs):
            shape = shapes.get(blob, ())
            if layer.op is None or not shape or UNKNOWN in shape or blob in growing:
                found[blob] = ()
            elif layer.type == "Input":
                found[blob] = _unknowns(len(shape))
            elif all(x and all(extent.fixed for extent in x) for x in inputs):
                found[blob] = tuple(map(Extent, shape))
            elif type(layer.op) is OPS.get(layer.type):
                found[blob] = _output(layer, number, inputs, shapes.get(layer.inputs[0], ()), shape)
            else:  # a plugin
                found[blob] = ()
    return found


def _output(layer: Layer, number: int, inputs: Sequence[Extents], before: Shape, after: Shape) -> Extents:
    """Returns the extents of a layer's nth output. `before` and `after` are its input and output shapes at one size."""
    op, x = layer.op, inputs[0]
    assert op is not None
    if layer.type in _KEEP_SHAPE or type(op).output_shapes is Op.output_shapes:
        return x
    if layer.type == "Noop":
        return inputs[number]
    if layer.type == "Flatten":
        return (_product(x) if x else _unknown(),)
    if layer.type in _GIVE_ROWS and number == 0:
        return _unknown(), Extent(after[1])
    if isinstance(op, Reshape):
        return _reshaped(op, x, len(after))
    if isinstance(op, Filter) and not op.dynamic_weight:
        return _filtered(op, x, before, after)
    if not all(inputs):
        return ()
    if layer.type == "BatchNorm":
        return Extent(after[0]), *x[1:]
    if layer.type in _MOVE_AXES:
        return _moved(op, x)
    if layer.type == "Padding":
        return _resized(x, after, [a == b for a, b in zip(before, after, strict=True)])  # it adds a constant to each
    if layer.type in _RESIZE_EACH_AXIS or (isinstance(op, Crop) and len(inputs) == 1 and not op.starts_expr):
        return _resized(x, after, [False] * len(x))
    match op:
        case BinaryOp():
            return x if op.with_scalar else _broadcast(*inputs)
        case InnerProduct():
            return _dense(op, x)
        case Pooling1D() if len(x) == op.dimensions + 1:
            return x[0], *_pooled(op, x[1:], before[1:], after[1:])
        case Interp() if len(x) == 3 and len(inputs) == 1 and not op.size_expr:
            is_sized = op.out_height and op.out_width
            return x[0], *(map(Extent, after[1:]) if is_sized else _resized(x[1:], after[1:], [False, False]))
        case Interp():
            return x[0], *_unknowns(len(after) - 1)
        case Slice():
            return _sliced(op, number, x, after)
        case Concat():
            return _joined(op.axis % len(x), inputs, after)
    return _unknowns(len(after))


def _unknown() -> Extent:
    return Extent(1, (next(_serials),))


def _unknowns(rank: int) -> Extents:
    return tuple(_unknown() for _ in range(rank))


def _product(extents: Iterable[Extent]) -> Extent:
    factors = list(extents)
    unknowns = sorted(unknown for extent in factors for unknown in extent.unknowns)
    return Extent(prod(x.factor for x in factors), tuple(unknowns)) if len(unknowns) <= _MOST_UNKNOWNS else _unknown()


def _quotient(whole: Extent, part: Extent) -> Extent:
    above, below = Counter(whole.unknowns), Counter(part.unknowns)
    if whole.factor % part.factor or not below <= above:
        return _unknown()
    return Extent(whole.factor // part.factor, tuple(sorted((above - below).elements())))


def _resized(x: Extents, after: Shape, unchanged: Sequence[bool]) -> Extents:
    """Returns the extents after a layer that resizes each axis separately. `unchanged` marks the axes that it keeps."""
    return tuple(
        Extent(value) if extent.fixed else extent if is_same else _unknown()
        for extent, value, is_same in zip(x, after, unchanged, strict=True)
    )


def _windowed(x: Extents, before: Shape, after: Shape, strides: Shape) -> Extents:
    """Returns the extents after a sliding window. With stride 1, an axis kept at one size is kept at every size."""
    return _resized(x, after, [step == 1 and a == b for a, b, step in zip(before, after, strides, strict=True)])


def _filtered(op: Filter, x: Extents, before: Shape, after: Shape) -> Extents:
    if not x and isinstance(op, Convolution) and op.kernel_size == (1, 1):
        return ()  # it makes a vector of a vector
    if len(x) != op.dimensions + 1 or len(x) != len(after) or getattr(op, "output_w", 0) > 0:
        return Extent(after[0]), *_unknowns(len(after) - 1)
    return Extent(after[0]), *_windowed(x[1:], before[1:], after[1:], op.strides)


def _pooled(op: Pooling1D, x: Extents, before: Shape, after: Shape) -> Extents:
    """Returns the extents of a pooling's output, without the channels."""
    if op.global_pooling:
        return ()
    if op.adaptive:
        wanted = op.per_axis("out_d", "out_h", "out_w")
        return tuple(extent if size == AUTO else Extent(size) for extent, size in zip(x, wanted, strict=True))
    return _windowed(x, before, after, op.strides)


def _dense(op: InnerProduct, x: Extents) -> Extents:
    """Returns an InnerProduct's output extents. It takes a matrix by rows if the width fits, or else flattens it."""
    if len(x) == 2 and x[1].fixed is None:
        return ()
    rows = x[:1] if len(x) == 2 and x[1].fixed == op.num_input else ()
    return *rows, Extent(op.num_output)


def _reshaped(op: Reshape, x: Extents, rank: int) -> Extents:
    if op.shape_expr or op.moves_batch:
        return _unknowns(rank)
    own = dict(zip(axis_names(len(x)), x, strict=True)) if x else {}
    wanted = {name: getattr(op, name) for name in axis_names(rank)}
    known = {name: Extent(n) if n else own.get(name) or _unknown() for name, n in wanted.items() if n >= 0}
    rest = _quotient(_product(x), _product(known.values())) if x else _unknown()
    return tuple(known.get(name, rest) for name in wanted)


def _moved(op: Op, x: Extents) -> Extents:
    """Returns the extents after a layer that reorders, adds or drops axes. Each axis is traced by a unique length."""
    marks = tuple(1 if extent == ONE else axis + 2 for axis, extent in enumerate(x))
    (moved,) = op.output_shapes(marks)
    (least,) = op.output_shapes(tuple(mark if extent.fixed else 1 for mark, extent in zip(marks, x, strict=True)))
    if len(least) != len(moved):  # a Squeeze drops an axis only for those inputs that make it 1
        return ()
    return tuple(ONE if mark == 1 else x[mark - 2] for mark in moved)


def _sliced(op: Slice, number: int, x: Extents, after: Shape) -> Extents:
    axis = op.axis % len(x)
    is_fixed = x[axis].fixed or (not op.indices and op.sizes[number] != AUTO)
    return *x[:axis], Extent(after[axis]) if is_fixed else _unknown(), *x[axis + 1 :]


def _joined(axis: int, inputs: Sequence[Extents], after: Shape) -> Extents:
    x, is_fixed = inputs[0], all(part[axis].fixed for part in inputs)
    return *x[:axis], Extent(after[axis]) if is_fixed else _unknown(), *x[axis + 1 :]


def _broadcast(a: Extents, b: Extents) -> Extents:
    small, large = sorted((a, b), key=len)
    ones = (ONE,) * (len(large) - len(small))
    outer = tuple(map(_stretched, large, (*small, *ones)))
    if len(small) > 1 or small[0] == large[0]:
        return outer
    # A vector lines up with the outer axis where it has that extent, which changes nothing, and else with the inner.
    inner = tuple(map(_stretched, large, (*ones, *small)))
    if not ones or (small[0].fixed and large[0].fixed):
        return inner
    return tuple(extent if extent == other else _unknown() for extent, other in zip(large, inner, strict=True))


def _stretched(a: Extent, b: Extent) -> Extent:
    """The larger of two extents that broadcast."""
    if a == b or b == ONE:
        return a
    if a == ONE or b.fixed:
        return b
    return a if a.fixed else _unknown()
