"""Sums that ncnn takes in fp16, and our kernels in fp32. A convolution with ones adds its terms in order, in fp16."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod

import numpy as np

from ...ir.primitives import (
    Convolution,
    Dense,
    Elementwise,
    Epilogue,
    Function,
    MatMul,
    Normalize,
    Operation,
    Pool,
    Primitive,
    Reduce,
    Reducer,
    Softmax,
    Unary,
)
from ...ir.tensor import Array, Constant, DType, Tensor
from ...ops.base import Op
from ...ops.builder import Builder
from ...ops.dense import InnerProduct
from ...ops.recurrent import GRU, LSTM, RNN
from . import functions

_SHORT = 32  # a sum of so few terms rounds little more than its result does
_ARM_LANES = 8
_REDUCTION_THREADS = 256


def _ones(*shape: int) -> Constant:
    return Constant(shape, DType.FLOAT, lambda: np.ones(shape, np.float32))


def _total(builder: Builder, x: Tensor, axes: range, ways: int) -> Tensor:
    """Over neighbouring `axes`, which keep an extent of 1. The terms are dealt out to `ways` sums in turn."""
    outer, length, inner = (prod(part) for part in np.split(np.array(x.shape, object), [axes.start, axes.stop]))
    turns = -(-length // ways)
    if turns <= _SHORT:
        return builder.reduce(x, Reducer.SUM, axes)
    shape = tuple(1 if axis in axes else extent for axis, extent in enumerate(x.shape))
    x = builder.pad(builder.reshape(x, (outer, length, inner)), [(0, turns * ways - length), (0, 0)])
    x, y = builder.reshape(x, (outer, turns, ways * inner)), Tensor((outer, 1, ways * inner), DType.FLOAT)
    builder.add(Convolution(x=x, y=y, weights=_ones(outer, 1, turns, 1), groups=outer))
    y = builder.reshape(y, (outer, ways, inner))
    return builder.reshape(builder.reduce(y, Reducer.SUM, [1]) if ways > 1 else y, shape)


def partial_sums(op: Op, p: Dense, on_gpu: bool) -> int:
    """Over how many sums ncnn spreads the products for one output."""
    terms = p.weights.shape[1]
    if isinstance(op, RNN | GRU | LSTM):
        return min(4, terms)
    if not isinstance(op, InnerProduct) or p.x.rank > 1 or terms < _SHORT:
        return 1
    if not on_gpu:
        return _ARM_LANES
    packs = terms // 4 if terms % 4 == 0 else terms
    return -(-packs // 8) if packs >= 32 else 1


def dense(builder: Builder, p: Dense, ways: int) -> Tensor:
    """As `ways` sums that take the products in turn, and are then added. Without the activation."""
    outputs, terms = p.weights.shape
    rows, turns = p.x.size // terms, -(-terms // ways)
    x = builder.pad(builder.reshape(p.x, (rows, terms)), [(0, turns * ways - terms)])
    x = builder.transpose(x, (2, 1, 0), (rows, turns, ways), (ways * turns, 1, rows))

    def dealt(weights: Array) -> Array:
        return np.pad(weights, [(0, 0), (0, turns * ways - terms)]).reshape(outputs, turns, ways).transpose(2, 0, 1)

    y, weights = Tensor((ways * outputs, 1, rows), DType.FLOAT), p.weights.map(dealt, (ways * outputs, turns, 1, 1))
    bias = p.epilogue.bias and p.epilogue.bias.map(lambda b: np.pad(b, (0, y.shape[0] - outputs)), y.shape[:1])
    builder.add(Convolution(x=x, y=y, weights=weights, groups=ways, epilogue=Epilogue(bias)))
    total = _total(builder, builder.reshape(y, (ways, outputs, rows)), range(1), 1)
    return builder.transpose(total, (0, 2, 1), shape=p.y.shape)


def softmax(builder: Builder, p: Softmax, on_gpu: bool) -> Tensor:
    x, axes = p.x, range(p.axis, p.axis + 1)
    if on_gpu:
        ways = 4 if p.axis == 0 and x.shape[0] % 4 == 0 else 1
    else:
        pack = next(pack for pack in (_ARM_LANES, 4, 1) if x.shape[0] % pack == 0)
        ways = _ARM_LANES if x.rank == 1 else _ARM_LANES // pack if p.axis == x.rank - 1 else 1 if p.axis else pack
    below = builder.elementwise(Operation.SUBTRACT, x, builder.reduce(x, Reducer.MAX, axes))
    weights = functions.apply(builder, below, Function(Unary.EXP), on_gpu)
    total = _total(builder, weights, axes, ways)
    if on_gpu:
        return builder.elementwise(Operation.DIVIDE, weights, total)
    return builder.affine(weights, builder.apply(total, Function(Unary.RECIPROCAL)))


def reduce(builder: Builder, p: Reduce, in_half: bool) -> Tensor:
    """On Vulkan. Unless `in_half`, only the total is rounded."""
    if not in_half:
        return builder.add(replace(p, y=Tensor(p.y.shape, DType.FLOAT)))
    total = _total(builder, builder.apply(p.x, p.before), p.axes, _REDUCTION_THREADS)
    return builder.affine(builder.apply(total, p.after), p.scale)


def average(builder: Builder, p: Pool) -> Tensor:
    """Of each window."""
    channels, *sizes = p.x.shape
    starts = [min(max(cells.start, 0), size - 1) for cells, size in zip(p.counted, sizes, strict=True)]
    stops = [max(min(cells.stop, size), start + 1) for cells, size, start in zip(p.counted, sizes, starts, strict=True)]
    x = builder.crop(p.x, (0, *starts), (channels, stops[0] - starts[0], stops[1] - starts[1]))
    y, pad = Tensor(p.y.shape, DType.FLOAT), (p.pad[0] + starts[0], p.pad[1] + starts[1])
    builder.add(Convolution(x=x, y=y, weights=_ones(channels, 1, *p.kernel), groups=channels, stride=p.stride, pad=pad))

    def counts(axis: int) -> Array:
        first, cells = np.arange(y.shape[axis + 1]) * p.stride[axis] - p.pad[axis], p.counted[axis]
        return np.asarray(
            np.maximum(np.minimum(first + p.kernel[axis], cells.stop) - np.maximum(first, cells.start), 0)
        )

    return builder.elementwise(Operation.DIVIDE, y, Constant.of(np.outer(counts(0), counts(1))[None], DType.FLOAT))


def normalize(builder: Builder, p: Normalize) -> Tensor:
    """The statistics are fp32, but they are applied as one fp16 factor and offset for each channel."""
    channels, groups = p.x.shape[0], p.x.size // p.length
    x = builder.reshape(p.x, (groups, channels // groups, p.x.size // channels))
    exact, column = DType.FLOAT32, (groups, channels // groups, 1)
    mean = builder.reduce(x, Reducer.SUM, (1, 2), scale=1 / p.length, dtype=exact)
    centered = builder.elementwise(Operation.SUBTRACT, x, mean, dtype=exact)
    variance = builder.reduce(centered, Reducer.SUM, (1, 2), Function(Unary.SQUARE), scale=1 / p.length, dtype=exact)
    factor = builder.affine(variance, shift=p.epsilon, function=Function(Unary.RSQRT), dtype=exact)
    factor = builder.affine(factor, p.gamma.reshape(column) if p.gamma else 1.0, dtype=exact)
    offset = builder.affine(builder.affine(mean, -1.0, dtype=exact), factor, p.beta.reshape(column) if p.beta else 0.0)
    return builder.affine(x, builder.apply(factor), offset)


def in_fp32(builder: Builder, p: Dense | MatMul) -> Tensor:
    """A product with fp32 sums, in a layer that has other sums in fp16."""
    if isinstance(p, Dense):
        return builder.add(replace(p, weights=replace(p.weights, dtype=DType.FLOAT32)))
    return builder.add(replace(p, y=Tensor(p.y.shape, DType.FLOAT32)))


def with_fp32_scores(primitives: Sequence[Primitive]) -> list[Primitive]:
    """Attention whose values stay fp32 from its first product to its second."""
    wide: dict[Tensor | float, Tensor] = {}
    result: list[Primitive] = []
    for p in primitives:
        match p:
            case MatMul() if wide:
                result.append(replace(p, a=wide[p.a]))
                continue
            case Softmax():
                p = replace(p, x=wide[p.x])
            case Elementwise() if wide:
                p = replace(p, operands=tuple(wide.get(x, x) for x in p.operands))
        if isinstance(p, MatMul | Softmax | Elementwise):
            p = replace(p, y=wide.setdefault(p.y, Tensor(p.y.shape, DType.FLOAT32)))
        result.append(p)
    return result
