import re

import numpy as np
import pytest
from formats.tiny import errors, opened, run, seeded

from layerscope.engine.formats.load import load
from layerscope.engine.inputs.reading import read_inputs
from layerscope.engine.ir.tensor import UNKNOWN
from layerscope.engine.model.shapes import declared_shapes, infer
from layerscope.engine.ops import OPS
from layerscope.engine.samples import SAMPLES, write_sample

CONVOLUTION = "Convolution y 1 1 x y 0=4 1=3 6=108"


def test_shapes_and_flops(tmp_path):
    model = opened(tmp_path)
    inference = infer(model, declared_shapes(model))
    assert [inference.shapes[blob] for blob in ("image", "wide", "flat", "scores")] == [
        (2, 5, 6),
        (3, 5, 6),
        (3, 30),
        (5,),
    ]
    assert inference.flops[1] >= 2 * 54 * 30
    assert infer(model, {}).shapes == {}


@pytest.mark.parametrize(
    ("line", "shape", "message"),
    [
        (CONVOLUTION, (4, 9, 9), r'net\.param:4: Convolution "y" expects 3 .*channels, but blob "x" has 4 \(4x9x9\)'),
        (CONVOLUTION, (9, 8, 3), r"HWC order.*3x9x8"),
        (CONVOLUTION, (3, 2, 9), r"3x2x9"),
        ("Tile y 1 1 x y 1=65536", (65536,), r"limit"),
        ("Reshape y 1 1 x y 0=5 1=5", (2, 12), r"2x12"),
        ("Split s 1 2 x a b\nPermute p 1 1 b c 0=1\nBinaryOp y 2 1 a c y", (2, 3), r":6: BinaryOp"),
    ],
    ids=["channels", "HWC", "too small", "too large", "count", "broadcast"],
)
def test_what_ncnn_computes_garbage_for(tmp_path, line, shape, message):
    model = seeded(tmp_path, "Input x 0 1 x", *line.split("\n"), "ReLU z 1 1 y z")
    inference = infer(model, {"x": shape})
    (problem,) = inference.problems
    assert re.search(message, str(problem))
    assert not {"y", "z"} & set(inference.shapes)


@pytest.mark.parametrize(
    ("written", "shape"),
    [
        ("0=9 1=8 2=3", (3, 8, 9)),
        ("0=3 1=8 2=9", (3, 8, 9)),
        ("-23330=4,3,9,8,3", (3, 8, 9)),
        ("-23330=5,3,9,8,1,3", (3, 8, 9)),
        ("-23330=5,4,9,8,2,3", (3, 2, 8, 9)),
        ("-23330=4,2,9,8,0", (8, 9)),
        ("-23330=4,3,0,8,3", None),
        ("0=-1 1=-1 2=3", None),
    ],
)
def test_declared_shapes(tmp_path, written, shape):
    assert declared_shapes(seeded(tmp_path, f"Input x 0 1 x {written}", CONVOLUTION)).get("x") == shape


def test_hints_bridge_an_unknown_layer_only_while_they_hold(tmp_path):
    lines = ["Input x 0 1 x -23330=4,1,6,1,1", "Mystery y 1 1 x y -23330=4,2,3,2,1", "ReLU z 1 1 y z"]
    model = seeded(tmp_path, *lines)
    assert infer(model, {"x": (6,)}).shapes["z"] == (2, 3)
    assert "y" not in infer(model, {"x": (8,)}).shapes


def test_an_unknown_extent_is_carried_on(tmp_path):
    lines = ["Input x 0 1 x", "YoloDetectionOutput y 1 1 x y 0=1 1=1 4=1.0,1.0", "Permute z 1 1 y z 0=1"]
    assert infer(seeded(tmp_path, *lines), {"x": (6, 2, 2)}).shapes["z"] == (6, UNKNOWN)


@pytest.mark.parametrize("name", SAMPLES)
def test_samples_run(tmp_path, name):
    model = load(write_sample(name, tmp_path / "new"))
    assert not model.problems
    blobs = run(model, read_inputs(model, []))
    assert {blob: array.shape for blob, array in blobs.items()} == infer(model, declared_shapes(model)).shapes
    assert blobs["prob"].max() < 0.9
    past_fp16 = [blob for blob, array in blobs.items() if not np.abs(array).max() < 65504]
    assert past_fp16 == (["softplus_exp"] if name == "overflow" else [])


def test_published_models_open_without_false_alarms(shared):
    for path in [*shared.glob("models/trained/*/model.param*"), *shared.glob("models/[bg]*/*.param")]:
        model = load(path)
        has_custom_layers = any(layer.type not in OPS for layer in model.layers)
        assert bool(errors(model.problems)) == has_custom_layers, path
        assert infer(model, declared_shapes(model)).problems == [], path
