"""`mimic`: gives each layer ncnn's precision and algorithm, and rounds where ncnn's fp16 code rounds.

Where our kernel would be more careful than ncnn's, its primitive is replaced by several plainer ones. Each of them
rounds its result to fp16, so neither engine needs a kernel for the purpose.
"""

from collections.abc import Sequence
from dataclasses import replace

from ...config import Config
from ...ir.primitives import (
    Convolution,
    Copy,
    Deconvolution,
    Dense,
    Elementwise,
    MatMul,
    Normalize,
    Pool,
    Primitive,
    Reduce,
    Reducer,
    Resample,
    Softmax,
    Weighted,
)
from ...ir.tensor import DType, Tensor
from ...model.behaviour import Behaviour
from ...ops import normalization
from ...ops.attention import SDPA
from ...ops.base import Op
from ...ops.builder import Builder
from ...ops.interp import Interp
from ...support.records import updated
from . import deconvolution, faults, functions, sums, winograd


def configure(config: Config, behaviour: Behaviour) -> Config:
    """A layer's configuration, on the engine where ncnn runs it."""
    if not behaviour.takes_16_bits:
        precision = "fp32"
    elif behaviour.half_sums or behaviour.half_arithmetic:
        precision = "fp16a"
    else:
        precision = "fp16s" if config.precision == "fp16a" else config.precision
    emulates_winograd = behaviour.winograd and behaviour.half_sums and not behaviour.on_gpu
    conv = "direct" if emulates_winograd else behaviour.algorithm or config.conv
    return updated(config, precision=precision, conv=conv)


def rewrite(op: Op, primitives: Sequence[Primitive], behaviour: Behaviour) -> list[Primitive]:
    """Primitives that write the same tensors, with ncnn's rounding."""
    if isinstance(op, SDPA) and behaviour.on_gpu and behaviour.takes_16_bits and not behaviour.half_sums:
        return sums.with_fp32_scores(primitives)
    if not (behaviour.half_arithmetic or behaviour.half_sums or behaviour.fault):
        return list(primitives)
    builder = Builder()
    for primitive in primitives:
        result = _steps(builder, op, primitive, behaviour)
        if result is None:
            builder.add(primitive)
            continue
        result = builder.apply(builder.reshape(result, primitive.y.shape), dtype=primitive.y.dtype)
        assert result is builder.primitives[-1].y
        builder.primitives[-1] = replace(builder.primitives[-1], y=primitive.y)
    return builder.primitives


def _steps(builder: Builder, op: Op, p: Primitive, behaviour: Behaviour) -> Tensor | None:
    """Adds what stands for `p`, and returns its result; None if `p` will do as it is."""
    on_gpu = behaviour.on_gpu
    match p:
        case Copy() if behaviour.wrong_channels:
            return faults.with_wrong_channels(builder, p)
        case Softmax():
            return sums.softmax(builder, p, on_gpu)
        case Weighted() if p.epilogue.dequantize:
            return None
        case Dense() | MatMul() if op.quantizes or not behaviour.half_arithmetic:
            return sums.in_fp32(builder, p)
        case Dense() if (ways := sums.partial_sums(op, p, on_gpu)) > 1:
            return functions.apply(builder, sums.dense(builder, p, ways), p.epilogue.activation, on_gpu)
        case Convolution() if behaviour.winograd and not on_gpu:
            convolved = winograd.convolve(builder, p, behaviour.winograd)
            return functions.apply(builder, convolved, p.epilogue.activation, on_gpu)
        case Convolution() if behaviour.wrong_column:
            return faults.with_wrong_column(builder, p, behaviour.wrong_column)
        case Deconvolution() if behaviour.algorithm == "gemm":
            return functions.apply(builder, deconvolution.by_taps(builder, p, on_gpu), p.epilogue.activation, on_gpu)
        case Weighted():
            return functions.after_product(builder, p, on_gpu)
        case Pool() if behaviour.half_sums:
            return sums.average(builder, p)
        case Reduce(reducer=Reducer.SUM) if behaviour.half_sums:
            return sums.reduce(builder, p, in_half=not isinstance(op, normalization.Normalize))
        case Normalize() if isinstance(op, normalization.InstanceNorm | normalization.GroupNorm):
            return sums.normalize(builder, p)
        case Resample() if on_gpu and isinstance(op, Interp):
            rows, columns = (op.lower_taps(p.x.shape[axis], p.y.shape[axis], axis == 1, True) for axis in (1, 2))
            return builder.add(replace(p, rows=rows, columns=columns))
        case Elementwise(y=Tensor(dtype=DType.FLOAT32)) if isinstance(op, normalization.LRN | normalization.Normalize):
            return builder.add(replace(p, y=Tensor(p.y.shape, DType.FLOAT)))
        case Elementwise() if p.y.dtype is DType.FLOAT:
            return functions.elementwise(builder, p, on_gpu)
    return None
