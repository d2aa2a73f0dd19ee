"""Lowerings are short, and leave the weights in their file. The engines' tests check what they compute."""

from copy import copy
from dataclasses import replace

import pytest
from harness import CASES, chain, conv, layer
from ops.contract import assert_lowers_soundly

from layerscope.engine.ir.primitives import Copy
from layerscope.engine.ir.tensor import Constant
from layerscope.engine.model.shapes import infer
from layerscope.engine.ops.base import Role

TOKENS = (5, 8)


@pytest.mark.parametrize(
    ("case", "work"),
    [
        (chain((3, 9, 9), conv(3, 8, 3, pad_left=-233, activation=1)), "Convolution"),
        (chain((3, 9, 9), conv(3, 8, 3, int8_scale_term=102)), "Elementwise Convolution"),
        (layer("Convolution1D", (3, 9), num_output=2, kernel_w=3, weight_data_size=18), "Convolution"),
        (layer("BatchNorm", (3, 9, 9), channels=3), "Elementwise"),
        (layer("Pooling", (3, 9, 9), global_pooling=1), "Reduce"),
        (layer("Gemm", TOKENS, constant_b=1, constant_c=1, c_layout=4, n=3, k=8, alpha=2), "Dense"),
        (layer("Gemm", TOKENS, TOKENS, transpose_b=1, output_transpose=1), "MatMul"),
        (
            layer("Gemm", TOKENS, constant_b=1, constant_c=1, c_layout=4, n=3, k=8, quantize_term=2),
            "Reduce Elementwise Elementwise Dense Elementwise",
        ),
        (layer("SDPA", (4, *TOKENS), (2, *TOKENS), (2, *TOKENS)), "MatMul Softmax MatMul"),
        (
            layer("MultiHeadAttention", TOKENS, embed_dim=8, heads=2, weight_data_size=64),
            "Dense Copy Dense Copy Dense Copy MatMul Softmax MatMul Copy Dense",
        ),
        (layer("Permute", (3, 1, 9), order=2), ""),
        (layer("Dropout", TOKENS), ""),
        (layer("Padding", TOKENS), ""),
    ],
)
def test_work(case, work):
    primitives = assert_lowers_soundly(case.model.layers[-1], infer(case.model, case.shapes))
    assert [type(it).__name__ for it in primitives if not (isinstance(it, Copy) and it.is_reshape)] == work.split()


def test_lowering_reads_no_kernel():
    def forbidden():
        pytest.fail("a kernel is read while lowering")

    for case in (case for case in CASES if not case.on_reference):
        last = case.model.layers[-1]
        op = copy(last.op)
        op.weights = dict(op.weights)
        for block in op.blocks():
            if block.role in (Role.KERNEL, Role.PACKED, Role.DATA):
                op.weights[block.name] = Constant(block.shape, op.weights[block.name].dtype, forbidden)
        assert_lowers_soundly(replace(last, op=op), infer(case.model, case.shapes))
