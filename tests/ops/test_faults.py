"""Layers for which ncnn crashes or computes garbage are refused, with the cause."""

import numpy as np
import pytest
from harness import chain, conv, expected, graph, layer

from layerscope.engine.model.shapes import infer
from layerscope.engine.support.errors import ModelError

IMAGE = (4, 6, 8)
FAULTS = [
    (chain(IMAGE, conv(3, 8, 3)), 'expects 3 input channels, but blob "x0" has 4 (4x6x8).'),
    (chain((8, 8, 3), conv(3, 8, 3)), "HWC"),
    (chain((3, 2, 9), conv(3, 8, 3)), 'a size of at least 3x3, but blob "x0" has 2x9'),
    (chain((3, 9, 9), conv(3, 8, 3, pad_left=200_000, stride_w=100_000)), "within the limit"),
    (chain((3, 9, 9), conv(3, 8, 3, pad_left=1, pad_top=-1)), "no negative padding"),
    (chain((2, 3, 9, 9), conv(2, 8, 3)), "expects rank 3"),
    (chain(IMAGE, conv(4, 4, 2, type="Deconvolution", output_w=5)), "-233 or -234 when an output size is given"),
    (chain((4, 1, 1), conv(4, 4, 2, type="Deconvolution", pad_left=1)), "when the padding is trimmed"),
    (chain(IMAGE, "Quantize", "Sigmoid"), 'expects float values, but blob "y0" has int8 values'),
    (chain(IMAGE, "ReLU", "Dequantize"), "expects int32 values"),
    (layer("Pooling", (4, 2, 2), kernel_w=3, stride_w=2), "a size of at least 3x3"),
    (layer("Reshape", IMAGE, w=7, h=-1), "a multiple of 7 values"),
    (layer("Reshape", IMAGE, w=7, h=5), '35 values, for the shape 5x7, but blob "x0" has 192'),
    (layer("Reshape", IMAGE, w=-1, h=-1), "of which one may be -1"),
    (layer("Reshape", IMAGE, w=48, h=4, output_batch_axis=0), "expects a batch of 1, but has a batch of 4"),
    (layer("BinaryOp", IMAGE, (6, 8)), "line up at their outer axes"),
    (layer("Eltwise", IMAGE, (4, 6, 7)), 'the shape 4x6x8, but blob "x1"'),
    (layer("Concat", IMAGE, (4, 5, 8)), "the shape ?x6x8"),
    (layer("Slice", IMAGE, outputs=2, sizes=[3, 3]), "2 pieces of sizes (3, 3)"),
    (layer("Crop", IMAGE, (4, 6, 8), w_offset=1), "from 1 up to 9"),
    (layer("Padding", IMAGE, top=6, border=2), "more than 6 cells to mirror"),
    (layer("Permute", IMAGE, order=6), "a rank that has an order 6"),
    (layer("Softmax", IMAGE, axis=1), "Run `layerscope optimize`"),
    (layer("Softmax", IMAGE, axis=3, modern_axis=1), "without a batch axis"),
    (layer("Interp", IMAGE, height_scale=2), "method (parameter 0) to be one of 1 (nearest)"),
    (layer("Interp", IMAGE, method=1, height_scale=0.1), "an output size from 1"),
    (layer("InnerProduct", IMAGE, num_output=2, weight_data_size=200), "expects 100 input values"),
    (layer("LayerNorm", IMAGE, size=6), "6 values in its innermost axes"),
    (layer("Gemm", (3, 4), (5, 6)), "an inner extent of 4"),
    (layer("MatMul", (2, 3, 4), (3, 4, 5)), "outer extents that broadcast"),
    (layer("Einsum", (3, 4), equation=list(b"ab->a")), "over the letters i to x"),
    (layer("SDPA", (3, 2, 4), (2, 2, 4), (2, 2, 4)), "heads that divides"),
    (layer("LSTM", (5, 3), (1, 2), num_output=2, weight_data_size=24), "1 or 3 inputs"),
    (layer("Cast", IMAGE, source=1, target=3), "one from fp32 to int8"),
    (graph("Quantize q 1 1 a b \n Concat c 2 1 b x y", a=IMAGE, x=IMAGE), "int8 values, as in its first input"),
]


@pytest.mark.parametrize(("case", "message"), FAULTS, ids=[message for _, message in FAULTS])
def test_fault(case, message):
    problems = [*case.model.problems, *infer(case.model, case.shapes).problems]
    assert message in "\n".join(map(str, problems))


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (layer("ROIAlign", IMAGE, np.float32([0, 0, np.nan, 1]), pooled_w=2, pooled_h=2), "a box within the limit"),
        (layer("ROIPooling", IMAGE, np.float32([0, 0, 1e30, 1]), pooled_w=2, pooled_h=2), "a box within the limit"),
        (layer("Crop", IMAGE, np.int32([0, 0, 0, 9, 1, 1]), w_offset=-233), "from 0 up to 9"),
    ],
)
def test_fault_in_the_values(case, message):
    with pytest.raises(ModelError, match=message):
        expected(case)
