"""Where ncnn's code on a phone computes something else than the layer means."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from math import inf, prod

import numpy as np

from ...ir.primitives import Convolution, Copy
from ...ir.tensor import Array, Tensor
from ...model.behaviour import Behaviour
from ...ops.builder import Builder, with_extent
from ...ops.numeric import INT8_LIMIT, to_int8
from ...ops.priors import PriorBox


def prior_boxes(op: PriorBox, behaviour: Behaviour, inputs: Sequence[Array]) -> list[Array]:
    """As the shader gives them. It knows nothing of mmdetection's grid, and multiplies a box's two sizes in fp16."""
    op = copy(op)
    op.step_mmdetection = op.center_mmdetection = False
    if behaviour.half_arithmetic:
        pairs = zip(op.min_sizes, op.max_sizes, strict=False)
        op.max_sizes = tuple(most if least * most <= float(np.finfo(np.float16).max) else inf for least, most in pairs)
    [boxes] = op.reference(*inputs)
    if boxes.ndim == 1:  # MXNet's have a shader of their own
        return [boxes]
    # It puts the boxes of each size one place after those of the size before, and so over them.
    by_size = boxes.reshape(2 * prod(inputs[0].shape[-2:]), len(op.min_sizes), -1)
    written = np.zeros((len(by_size), by_size[0].size), np.float32)
    for size in range(len(op.min_sizes)):
        written[:, 4 * size :][:, : by_size.shape[2]] = by_size[:, size]
    return [written.reshape(boxes.shape)]


def quantized_in_half(x: Array) -> Array:
    """The input of an int8 recurrent layer, moved to the int8 steps that Arm picks: it scales each row in fp16."""
    largest = np.abs(x).max(-1, keepdims=True)
    with np.errstate(all="ignore"):
        scaled = x.astype(np.float16) * (INT8_LIMIT / largest).astype(np.float16)
        return np.asarray(to_int8(np.nan_to_num(scaled.astype(np.float32))) * (largest / INT8_LIMIT))


def with_wrong_column(builder: Builder, p: Convolution, column: int) -> Tensor:
    """A depthwise convolution with `Behaviour.wrong_column`."""

    def misread(weights: Array) -> Array:
        moved = weights.copy()
        moved[..., 1:, 2] = 0
        moved[..., 0, 2] = weights[..., 2].sum(-1)
        return moved

    y = builder.add(replace(p, y=Tensor(p.y.shape, p.y.dtype)))
    first = column * p.stride[1] - p.pad[1]
    start = min(max(first, 0), p.x.shape[2] - 1)
    wrong = replace(
        p,
        x=builder.slice(p.x, 2, start, min(start + 3, p.x.shape[2])),
        y=Tensor(with_extent(y.shape, 2, 1), y.dtype),
        weights=p.weights.map(misread),
        pad=(p.pad[0], start - first),
    )
    parts = [builder.slice(y, 2, 0, column), builder.add(wrong)]
    if column + 1 < y.shape[2]:
        parts.append(builder.slice(y, 2, column + 1, y.shape[2]))
    return builder.concat(parts, 2)


def with_wrong_channels(builder: Builder, p: Copy) -> Tensor:
    """A transposition with `Behaviour.wrong_channels`."""
    x = builder.pad(builder.reshape(p.x, (p.x.size,)), [(0, p.x.shape[0])])
    return builder.copy(x, p.y.shape, p.extents, (p.strides[0] + 1, *p.strides[1:]))
