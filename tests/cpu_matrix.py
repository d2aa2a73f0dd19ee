"""The CPU engine's options, and the cases that reach each of its code paths."""

import random
from itertools import product

import numpy as np
import pytest
from harness import chain, conv, graph, layer

from layerscope.engine.config import OPTIONS
from layerscope.engine.cpu import library

ISAS = list(library.usable())
PACKS = OPTIONS["pack"].values
PRECISIONS = ("fp32", "fp16s", "fp16a,mimic=off", "bf16")  # our own kernels, not what stands for ncnn's
ALGORITHMS = OPTIONS["conv"].values[1:]
CHANNELS_OF_PACK = {1: 5, 4: 12, 8: 24, 16: 32}


def sampled(step):
    """Gives a test the argument `step`, to take only every so many-th of its cases. Under `exhaustive` it is 1."""
    return pytest.mark.parametrize("step", [step, pytest.param(1, marks=pytest.mark.exhaustive)])


def draw_config(case, isa, turn=0):
    """Seeded, and different for each case, instruction set and turn."""
    rng = random.Random(f"{case.text} {isa} {turn}")
    options = {
        "pack": ("auto", *PACKS),
        "precision": ("fp32", *PRECISIONS),
        "weights": ("auto", *OPTIONS["weights"].values),
        "conv": OPTIONS["conv"].values,
        "fuse": OPTIONS["fuse"].values,
        "threads": (1, 2, 3),
    }
    return ",".join([f"cpu,isa={isa}", *(f"{key}={rng.choice(values)}" for key, values in options.items())])


def quantized(inputs, outputs, kernel, group=1, **params):
    return conv(inputs, outputs, kernel, group, int8_scale_term=1 if group > 1 else 2, **params)


def remainders(spell=conv):
    """Every height and width of a register tile: 1 to 17 pixels, by 1 to 5 vectors of 4, 8 or 16 channels."""
    for pixels in range(1, 18):
        widths = (3, 8, 11, 16, 20, 32, 45, 64, 77)
        lines = [spell(19, width, 1).replace(" ", f" c{width} 1 1 x y{width} ", 1) for width in widths]
        yield graph("\n".join(lines), x=(19, 1, pixels))


def depthwise_widths(spell=conv):
    for kernel, stride, width in product((3, 5), (1, 2), (*range(1, 10), 17)):
        yield chain((11, 4, width * stride), spell(11, 11, kernel, 11, stride_w=stride, pad_left=kernel // 2))


def winograd_edges(spell=conv):
    for size, pad in product((*range(3, 11), 53), (0, 1)):
        yield chain((19, 13 - size % 7, size), spell(19, 21, 3, pad_left=pad))


def narrow():
    """Fewer outputs than any vector has lanes, from whole vectors of inputs."""
    for outputs, width in product((1, 2, 3), (*range(1, 10), 61)):
        yield chain((64, 2, width), conv(64, outputs, 5, pad_left=2), "Sigmoid")
    yield chain((96, 9, 8), conv(96, 4, 5, 2, stride_w=2))
    yield chain((64, 7, 30), conv(64, 3, 4, type="Deconvolution", stride_w=2, pad_left=3))


def along_packed_axes():
    """Sums and statistics that run across the axis that is packed, and products that are packed along their rows."""
    for outer in (4, 12, 24, 112):
        yield layer("Softmax", (outer, 3, 7), axis=0)
        for axes, operation in (((0,), 4), ((0, 1), 2), ((0, 1, 2), 3)):
            yield layer(
                "Reduction", (outer, 3, 7), operation=operation, reduce_all=0, axes=axes, modern_axes=1, keepdims=1
            )
        for shape in ((outer, 2), (outer, 5, 23)):
            yield layer("GroupNorm", shape, group=2, size=outer)
        yield layer("MVN", (outer, 5, 6), normalize_variance=1, across_channels=1)
        for depth, more in ((37, {}), (64, {}), (37, {"int8_scale_term": 2})):
            yield layer("InnerProduct", (outer, depth), num_output=21, bias_term=1, weight_data_size=21 * depth, **more)
        yield layer("MatMul", (outer, 7, 9), (outer, 9, 53))
        yield layer("MatMul", (outer, 5, 9), (1, 9, 6))
    for heads, shared in ((4, 4), (12, 4), (24, 8), (32, 16)):
        yield layer("SDPA", (heads, 101, 10), (shared, 50, 10), (shared, 50, 13))


def residual(channels, activation="0", after="ReLU", **params):
    spelt = conv(channels, channels, 3, pad_left=1, **params).replace(" ", " c 1 1 x sum ", 1)
    return graph(f"{spelt} 9={activation}\nBinaryOp add 2 1 sum x both\n{after} f 1 1 both y", x=(channels, 7, 9))


def attention():
    """One query and many, over several chunks of keys; with masks that stretch, and with caches."""
    for queries, depth, width in ((1, 32, 48), (3, 16, 16), (70, 24, 21), (18, 7, 40)):
        q, k, v = (4, queries, depth), (2, 5, depth), (2, 5, width)
        yield layer("SDPA", q, (2, 201, depth), (2, 201, width), (4, 1, 201), attn_mask=1)
        yield graph(
            "SDPA a 6 3 q k v mask old_k old_v y new_k new_v 5=1 7=1",
            q=q,
            k=k,
            v=v,
            mask=(queries, 104),
            old_k=(2, 99, depth),
            old_v=(2, 99, width),
        )


def large():
    """Big enough for several blocks, chunks and runs."""
    return [
        chain((3, 45, 50), conv(3, 24, 3, stride_w=2, pad_left=1), conv(24, 24, 3, 24, pad_left=1), conv(24, 40, 1)),
        chain((40, 37, 41), conv(40, 150, 3, pad_left=1)),
        chain((150, 5, 6), conv(150, 270, 3, pad_left=1)),
        chain((520, 9, 9), conv(520, 200, 1, stride_w=2)),
        chain((6, 2, 1300), conv(6, 9, 2, dilation_w=1, pad_left=1, pad_value=1.5)),
        chain((48, 15, 16), conv(48, 60, 3, 3, pad_left=1)),
        chain((16, 12, 110), conv(16, 10, 4, type="Deconvolution", stride_w=2, pad_left=1)),
        chain((40, 21, 23), quantized(40, 70, 3, pad_left=1)),
        chain((3, 9, 230), quantized(3, 20, 5, stride_w=2, pad_left=2)),
        chain((30, 9, 9), quantized(30, 30, 3, 3, pad_left=1)),
        chain((20, 60, 70), conv(20, 20, 5, 20, pad_left=2)),
        layer("Pooling", (20, 9, 230), kernel_w=5, stride_w=2, pad_left=2),
        layer("LRN", (12, 13, 11), size=5),
        chain((5, 3000), "Softmax 0=1 1=1"),
        layer("Softmax", (200, 21), axis=0),
        *(chain((77, length), "Softmax 0=1 1=1") for length in (2, 21)),
        chain((20, 17, 19), "Permute 0=3"),
        layer("ShuffleChannel", (60, 11, 12), group=3),
        layer("Concat", (13, 11, 12), (22, 11, 12), axis=0),
        graph("BinaryOp product 2 1 a b y 0=2", a=(20, 30, 31), b=(1, 30, 31)),
        layer("MatMul", (2, 300, 37), (2, 37, 70)),
        layer("Sigmoid", np.linspace(-30, 30, 5003, dtype=np.float32)),
        layer("InnerProduct", (60, 400), num_output=700, weight_data_size=700 * 400),
        layer("PixelShuffle", (80, 5, 7), factor=2),
        layer("RotaryEmbed", (3, 9, 32), (9, 16), (9, 16)),
        *(chain((11, length), f"LayerNorm 0={length}", "Softmax 0=1 1=1") for length in (37, 64, 4200)),
        chain((35, 6, 7), conv(35, 36, 1), "GroupNorm 0=3 1=36", "Softmax 0=0 1=1"),
        *attention(),
        *(residual(*arguments) for arguments in ((16,), (21, "1", "TanH"), (32, "4", "Noop"), (24, "0", "Swish"))),
    ]
