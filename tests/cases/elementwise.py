"""Layers that keep their input's shape, and reductions."""

from dataclasses import replace
from math import prod

import numpy as np

from layerscope.engine.ops import OPS
from layerscope.engine.ops.arithmetic import BinaryKind, UnaryKind

from .case import chain, layer, spell
from .dice import cases


@cases(1, "AbsVal", "BNLL", "Erf", "Mish", "Sigmoid", "Softplus", "Swish", "TanH")
def function(dice, type):
    return layer(type, dice.values(dice.shape(dice.randint(1, 4)), -6, 6))


@cases(2, "CELU", "Dropout", "ELU", "HardSigmoid", "HardSwish", "ReLU", "SELU", "Shrink", "Threshold")
def tunable(dice, type):
    params = {name: dice.randint(3, 13) / 16 for name in OPS[type].declared() if dice.turn % 2}
    return layer(type, dice.values(dice.shape(dice.randint(1, 4)), -4, 4), **params)


@cases(2)
def clip(dice):
    return layer("Clip", dice.shape(), **dice.cycle({"min": -0.5, "max": 0.75}, {"min": 0.1}, {"max": 0.2}))


@cases(2)
def gelu(dice):
    return layer("GELU", dice.values(dice.shape(3, 2, 1), -5, 5), fast=dice.cycle(0, 1))


@cases(2, "Exp", "Log", "Power")
def of_affine(dice, type):
    first = {"power": dice.cycle(2, -0.7, 1, 1.5)} if type == "Power" else {"base": dice.cycle(-1, 2.5)}
    return layer(type, dice.values(dice.shape(), 0.1, 2), scale=dice.number(0.5, 2), shift=dice.number(1, 2), **first)


@cases(len(UnaryKind))
def unary(dice):
    kind = dice.cycle(*UnaryKind)
    domains = {
        "SQRT RSQRT LOG LOG10 RECIPROCAL LOG1P": (0.1, 9),
        "ASIN ACOS ATANH TAN": (-0.95, 0.95),
        "ACOSH": (1.1, 9),
    }
    domain = next((domain for names, domain in domains.items() if kind.name in names.split()), (-3, 3))
    return layer("UnaryOp", dice.values(dice.shape(dice.randint(1, 4)), *domain), operation=kind)


@cases(2 * len(BinaryKind))
def binary(dice):
    kind, shape = dice.cycle(*BinaryKind), dice.shape(dice.randint(1, 4))
    a, b = dice.values(shape, -3, 3), dice.values(shape, -3, 3)
    if "POWER" in kind.name:
        a, b = dice.values(shape, 0.2, 3), dice.values(shape, 0.2, 3)
    elif any(word in kind.name for word in ("DIVIDE", "FMOD", "REMAINDER")):
        # Different primes, so that no quotient lies on a step.
        a, b = (np.float32(dice.numpy.choice(primes, shape) / 4) for primes in ([-23, -7, 5, 17], [-11, 3, 13]))
    if dice.turn // len(BinaryKind) % 2:
        return layer("BinaryOp", a, operation=kind, with_scalar=1, b=b.flat[0])
    return layer("BinaryOp", a, b, operation=kind)


@cases(16)
def broadcast(dice):
    full = dice.shape(3, 4, 2, 3)
    a, b = (tuple(1 if dice.random() < share else extent for extent in full) for share in (0.15, 0.4))
    b = dice.pick(b, b, b[: dice.randint(2, len(b))], a[:1], a[-1:], (1,))
    return layer("BinaryOp", *dice.pick((a, b), (b, a)), operation=dice.pick(0, 1, 2, 4, 7))


@cases(5)
def eltwise(dice):
    count, (operation, weighted) = dice.randint(2, 4), dice.cycle((1, 0), (0, 0), (1, 1), (2, 0), (1, 1))
    coeffs = {"coeffs": [dice.number(-2, 2) for _ in range(count)]} if weighted else {}
    return layer("Eltwise", *[dice.shape()] * count, operation=operation, **coeffs)


@cases(4)
def glu(dice):
    shape = list(dice.shape())
    shape[axis := dice.axis(shape)] *= 2
    return layer("GLU", tuple(shape), axis=axis)


@cases(4, "BatchNorm", "Bias", "PReLU", "Scale")
def per_channel(dice, type):
    shape = dice.shape()
    params = {
        "BatchNorm": {"channels": shape[0], "eps": dice.pick(0, 0.01)},
        "Bias": {"size": shape[0] if len(shape) > 2 else 1},
        "PReLU": {"num_slope": dice.pick(1, shape[0], shape[0])},
        "Scale": {"size": shape[0], "bias_term": dice.flip()},
    }
    return layer(type, shape, **params[type])


@cases(2)
def scale_by_blob(dice):
    shape = dice.shape()
    return layer("Scale", shape, shape[:1], size=-233)


@cases(3)
def instance_norm(dice):
    shape = dice.shape(3, 4, least=3)
    return layer("InstanceNorm", dice.values(shape, -1, 3), size=shape[0], eps=0.01, affine=dice.cycle(1, 1, 0))


@cases(6)
def group_norm(dice):
    group, each = dice.randint(1, 4), dice.pick(3, 4, 6, 8)
    shape = (group * each, *dice.shape(least=2)[1:])
    return layer("GroupNorm", dice.values(shape, -1, 3), group=group, size=shape[0], affine=dice.pick(1, 1, 0))


@cases(7, "LayerNorm", "RMSNorm")
def layer_norm(dice, type):
    shape = dice.shape(least=3)
    size = prod(shape[-dice.randint(1, max(len(shape) - 1, 1)) :])
    return layer(type, dice.values(shape, -1, 3), size=size, eps=dice.pick(1e-5, 0.1), affine=dice.pick(1, 1, 0))


@cases(4)
def mvn(dice):
    x = dice.values(dice.shape(3, 3, 4, 2, 3, least=2), -1, 3)
    return layer("MVN", x, normalize_variance=dice.cycle(1, 0), across_channels=dice.cycle(0, 0, 1, 1), eps=0.05)


@cases(7)
def normalize(dice):
    shape, shared = dice.shape(3, 3, 4, 3), dice.flip()
    spatial, channel = dice.cycle((0, 1), (1, 0), (1, 1), (0, 1), (1, 0), (1, 1), (0, 0))
    sizes = {"channel_shared": shared, "scale_size": 1 if shared else shape[0]}
    eps = {"eps": dice.pick(1e-4, 2.0), "eps_mode": dice.randrange(3)}
    return layer("Normalize", shape, across_spatial=spatial, across_channel=channel, **sizes, **eps)


@cases(4)
def lrn(dice):
    numbers = {"alpha": dice.number(0.1, 2), "beta": dice.pick(0.75, 0.4), "bias": dice.pick(1, 2.5)}
    return layer("LRN", dice.shape(3), region=dice.cycle(0, 1), size=dice.randint(1, 5), **numbers)


@cases(12)
def softmax(dice):
    shape = dice.shape()
    return layer("Softmax", dice.values(shape, -4, 4), axis=dice.axis(shape), modern_axis=1)


@cases(22)
def reduction(dice):
    kind, shape = dice.cycle(*range(11)), dice.shape()
    x = dice.values(shape, *{6: (0.95, 1.05), 9: (1.5, 3)}.get(kind, (-1, 3)))
    axes = {"reduce_all": 0, "axes": dice.axes(shape), "modern_axes": 1} if dice.random() < 0.85 else {}
    return layer("Reduction", x, operation=kind, coeff=dice.pick(1, 1, -0.5), keepdims=dice.flip(), **axes)


@cases(4)
def cumulative_sum(dice):
    shape = dice.shape()
    return layer("CumulativeSum", shape, axis=dice.axis(shape))


@cases(2)
def statistics_pooling(dice):
    return layer("StatisticsPooling", dice.values(dice.shape(3), -1, 3), include_stddev=dice.cycle(1, 0))


@cases(1)
def argmax(dice):
    case = layer("ArgMax", dice.shape(least=3), out_max_val=dice.flip(), topk=3)
    return replace(case, on_reference=True, unlike_ncnn="ncnn is built without it")


@cases(4, "Quantize", "Dequantize", "Requantize")
def quantization(dice, type):
    shape = dice.shape()
    each = shape[0] if len(shape) > 1 else 1
    params = {"scale_size": dice.pick(1, each)}
    if type == "Quantize":
        return layer(type, dice.values(shape, -4, 4), **params)
    params["bias_size"] = dice.pick(0, 1, each)
    if type == "Requantize":
        params |= {"output_scale_size": dice.pick(1, each)} | dice.activation()
    return layer(type, dice.integers(shape, -2000, 2000), **params)


@cases(2)
def cast_int8(dice):
    return layer("Cast", dice.integers(dice.shape(), -127, 127, np.int8), source=3, target=1)


@cases(2)
def cast_through_half(dice):
    half, shape = dice.cycle(2, 4), dice.shape(3, 2, 1)
    x = dice.numpy.standard_normal(shape, np.float32)
    return replace(chain(x, spell("Cast", source=1, target=half), spell("Cast", source=half, target=1)), slack=3)


@cases(4)
def int8_passes_through(dice):
    middle = dice.cycle("ReLU", "Padding 0=1 2=2 3=1 5=3.0", "Flatten", "Crop -23309=1,1 -23310=1,-1 -23311=1,0")
    return chain(dice.shape(3, least=3), "Quantize", middle, "Cast 0=3 1=1")
