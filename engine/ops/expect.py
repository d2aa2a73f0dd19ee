"""Checks of input shapes that many layers share. Each raises `LayerFault` about input number `input`."""

from math import prod

from ..ir.tensor import MAX_RANK, Shape, format_shape
from .params import LayerFault

TOO_MANY_AXES = (
    f"ncnn has at most {MAX_RANK} axes, beside the batch: merge two axes in the original model, and export it again."
)


def without_depth(shape: Shape) -> Shape:
    """Returns `[c,1,h,w]` as `[c,h,w]`, which is how ncnn's layers for images read it, and other shapes as they are."""
    return (shape[0], *shape[2:]) if len(shape) == MAX_RANK and shape[1] == 1 else shape


def expect_rank(shape: Shape, *ranks: int, input: int = 0) -> None:
    if len(shape) not in ranks:
        raise LayerFault(f"rank {' or '.join(map(str, ranks))}", f"rank {len(shape)}", input)


def expect_axis(shape: Shape, axis: int, input: int = 0) -> int:
    """The axis, counted from the outermost."""
    if not -len(shape) <= axis < len(shape):
        advice = "Axes count from 0, without a batch axis." if -MAX_RANK <= axis < MAX_RANK else TOO_MANY_AXES
        raise LayerFault(f"an input with an axis {axis}", f"rank {len(shape)}", input, advice)
    return axis % len(shape)


def expect_channels(shape: Shape, count: int, input: int = 0) -> None:
    if shape[0] != count:
        channels_last = len(shape) == 3 and shape[-1] == count
        advice = "It seems to be in HWC order; put the channels first (CHW)." if channels_last else ""
        raise LayerFault(
            "1 input channel" if count == 1 else f"{count} input channels", shape[0], input, advice, (count, *shape[1:])
        )


def expect_extent(shape: Shape, axis: int, extent: int, what: str, input: int = 0) -> None:
    if shape[axis] != extent:
        needs = (*shape[:axis], extent, *shape[axis:][1:])
        raise LayerFault(f"{extent} {what}", shape[axis], input, needs=needs)


def expect_sequence(shape: Shape, features: int, input: int = 0) -> None:
    """`[length, features]`, with any extents of 1 in front."""
    if prod(shape[:-2]) != 1:
        raise LayerFault("a sequence of rank 2", f"rank {len(shape)}", input)
    expect_extent(shape, -1, features, "features", input)


def expect_shape(shape: Shape, *allowed: Shape, input: int = 0) -> None:
    if shape not in allowed:
        expected = f"the shape {' or '.join(map(format_shape, dict.fromkeys(allowed)))}"
        raise LayerFault(expected, "another", input, needs=allowed[0])
