"""Streaming models: the shapes of their states and caches, their first values, and a decoder's context."""

import asking
import numpy as np
import pytest
from graphs import write_graph

import layerscope
from layerscope.engine.model.context import shapes_for
from layerscope.engine.model.spec import Context, InputSpec, Spec

X, H, C = (f"Input {name} >{name}" for name in "xhc")
LSTM = "0=8 1=256 2=0"
CELLS = (f"LSTM l0 x,h0,c0>a,h2,c2 {LSTM}", f"LSTM l1 a,h1,c1>y,h3,c3 {LSTM}")
DECODER = (
    *(X, "Input m >mask", "Input r >cos,sin", "Input kv >k,v", "RMSNorm n x>a 0=16"),
    *("Reshape heads a>b 0=8 1=-1 2=2", "RotaryEmbed rope b,cos,sin>c", "Split s c>c0,c1,c2"),
    "SDPA att c0,c1,c2,mask,k,v>y,k2,v2 5=1 7=1",
)
OLD_DECODER = (
    *(X, "Input k >k", "LayerNorm n x>a 0=16", "Split s a>q,new", "Concat grow k,new>all 0=0"),
    *("Split t all>keys,k2", "MatMul scores q,keys>y 0=1"),
)


def opened(folder, lines, *inputs):
    return asking.opened(Spec(str(write_graph(folder / "net.param", *lines)), inputs=inputs))


def rows(name):
    """Takes each layer's row out of a stacked state, as pnnx writes `state[i]`."""
    lines = [f"Split {name}s {name}>{name}a,{name}b"]
    for row, copy in enumerate("ab"):
        lines.append(f"Crop {name}{row} {name}{copy}>{name}r{row} -23309=1,{row} -23310=1,{row + 1} -23311=1,0")
        lines.append(f"Reshape {name}f{row} {name}r{row}>{name}{row} 0=0 1=0")
    return lines


def causal(number, x, reader):
    """A block that joins its cache to the chunk, and gives the end of the two as the next cache."""
    return (
        f"Concat join{number} h{number},{x}>j{number} 0=1",
        f"Split fan{number} j{number}>p{number},q{number}",
        f"Crop keep{number} p{number}>next{number} {reader}",
        f"ConvolutionDepthWise1D conv{number} q{number}>y{number} 0=6 1=3 2=2 6=18 7=6",
    )


def packed(keeping):
    start = (X, H, "Slice cut h>h0,h1 -23300=2,-233,-233 1=0", "Convolution1D first x>a 0=6 1=1 6=30")
    return (*start, *causal(0, "a", keeping), *causal(1, "y0", keeping), "Concat pack next0,next1>next 0=0")


STREAMING = {
    "plain": ((X, H, C, f"LSTM l x,h,c>y,h2,c2 {LSTM}"), {"h": (1, 8), "c": (1, 8)}),
    "states first": ((H, X, "GRU l x,h>y,h2 0=8 1=384 2=2"), {"h": (2, 8)}),
    "sliced": (
        (X, H, C, *(f"Slice {s} {s}>{s}0,{s}1 -23300=2,-233,-233 1=0" for s in "hc"), *CELLS),
        {"h": (2, 8), "c": (2, 8)},
    ),
    "cropped and reshaped": ((X, H, C, *rows("h"), *rows("c"), *CELLS), {"h": (2, 1, 8), "c": (2, 1, 8)}),
    "one input for all": ((X, H, "Slice cut h>h0,c0,h1,c1 -23300=4,8,8,8,-233 1=1", *CELLS), {"h": (1, 32)}),
    "caches by what is kept": (packed("-23309=1,-4 -23310=1,-233 -23311=1,1"), {"h": (12, 4)}),
    "caches by the kernel": (packed("-23309=1,64 -23310=1,-233 -23311=1,1"), {"h": (12, 4)}),
    "a recurrent map": (
        (
            X,
            H,
            "Convolution c x>a 0=8 1=3 3=2 4=1 6=216",
            "BinaryOp mix a,h>b",
            "Split s b>n,h2",
            "Convolution d n>y 0=1 1=1 6=8",
        ),
        {"h": (8, 160, 160)},
    ),
    "a spectrogram with its length": (
        (X, H, "BinaryOp less h>left 0=1 1=1 2=3.0", "ExpandDims e x>a -23303=1,0", "Convolution c a>y 0=2 1=3 6=18"),
        {"h": (1,)},
    ),
}


@pytest.mark.parametrize("name", STREAMING)
def test_a_state_gets_its_shape_and_starts_at_zero(tmp_path, name):
    lines, shapes = STREAMING[name]
    workload = opened(tmp_path, lines)
    assert not workload.info.errors
    assert workload.info.states == tuple(shapes)
    arrays = dict(workload.dataset.first.arrays)
    assert arrays.pop("x").any()
    np.testing.assert_equal(arrays, {blob: np.zeros(shape) for blob, shape in shapes.items()})
    assert any("starts at zero" in problem.message for problem in workload.info.problems)


def test_a_seed_asks_for_a_state_of_noise(tmp_path):
    arrays = opened(tmp_path, STREAMING["plain"][0], InputSpec("h", seed=1)).dataset.first.arrays
    assert arrays["h"].any()
    assert not arrays["c"].any()


def test_a_second_picture_is_no_state(tmp_path):
    lines = X, H, "Convolution c x>a 0=3 1=1 3=2 6=9", "Split s a>p,z", "BinaryOp add p,h>y"
    assert opened(tmp_path, lines).info.states == ()


def test_a_slice_of_fixed_sizes_tells_the_channels(tmp_path):
    lines = X, "Slice s x>a,b -23300=2,6,6", "Convolution1D c a>d 0=6 1=1 6=36", "BinaryOp add b,d>y"
    assert opened(tmp_path, lines).info.blobs["x"].shape == (12, 64)


@pytest.mark.parametrize(
    ("lines", "decoding", "shapes", "context"),
    [
        (DECODER, False, {"x": (9, 16), "mask": (9, 9), "cos": (9, 4), "k": (0,)}, Context(9, 0, ("k", "v"))),
        (DECODER, True, {"x": (1, 16), "mask": (1, 10), "cos": (1, 4), "k": (2, 9, 8)}, Context(1, 9, ("k", "v"))),
        (OLD_DECODER, False, {"x": (9, 16), "k": (1, 16)}, Context(9, 1, ("k",))),
        (OLD_DECODER, True, {"x": (1, 16), "k": (9, 16)}, Context(1, 9, ("k",))),
    ],
)
def test_a_context_gives_every_inputs_shape(tmp_path, lines, decoding, shapes, context):
    found = shapes_for(opened(tmp_path, lines).model, {}, 9, decoding)
    assert shapes.items() <= found.items()
    assert opened(tmp_path, lines, *(InputSpec(x, shape=shape) for x, shape in found.items())).info.context == context


def test_an_encoders_output_keeps_its_length(tmp_path):
    attention = "0=8 1=2 2=64 7=1"
    lines = (
        *(X, "Input e >heard", "Input kv >k,v,ek,ev", f"MultiHeadAttention own x,k,v>a,k2,v2 {attention}"),
        f"MultiHeadAttention cross a,heard,ek,ev>y,ek2,ev2 {attention}",
    )
    shapes = shapes_for(opened(tmp_path, lines).model, {"heard": (30, 8)}, 5, decoding=True)
    assert shapes == {"x": (1, 8), "heard": (30, 8), "k": (2, 5, 4), "v": (2, 5, 4), "ek": (2, 30, 4), "ev": (2, 30, 4)}


def test_a_graph_for_one_token_refuses_a_prefill(tmp_path):
    model = opened(tmp_path, [line.replace("1=-1", "1=1") for line in DECODER]).model
    assert shapes_for(model, {}, 9, decoding=True)["x"] == (1, 16)
    with pytest.raises(layerscope.InputError, match="does not allow a prefill of 9 tokens"):
        shapes_for(model, {}, 9, decoding=False)
