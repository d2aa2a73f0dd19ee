import math

import pytest

from layerscope.engine.ops import OPS
from layerscope.engine.ops.base import LayerFault
from layerscope.engine.ops.pooling import PoolKind

CONVOLUTION = {0: 8, 1: 3, 6: 216}


def test_defaults_follow_other_parameters():
    settings = OPS["Convolution"](CONVOLUTION | {3: 2, 4: 1, 14: 2}).settings()
    assert (settings["kernel_h"], settings["stride_h"], settings["dilation_h"]) == (3, 2, 1)
    assert (settings["pad_right"], settings["pad_bottom"]) == (1, 2)


def test_derived_defaults_are_shown():
    assert OPS["MultiHeadAttention"]({0: 32, 1: 2, 2: 1024}).settings()["scale"] == 0.25
    assert OPS["Spectrogram"]({0: 16}).settings()["hop"] == 4
    assert OPS["Einsum"]({0: tuple(b"ij->i")}).settings() == {"equation": "ij->i"}


@pytest.mark.parametrize(
    ("type", "params", "name", "value"),
    [
        ("Pooling", {0: 1.0, 1: 2}, "kind", PoolKind.AVERAGE),
        ("Pooling", {1: 2.0}, "kernel_w", 2),
        ("Clip", {1: 6}, "max", 6.0),
        ("Clip", {1: "inf"}, "max", math.inf),
        ("Flip", {0: 1}, "axes", (1,)),
        ("Reshape", {6: (-1, 2)}, "shape_expr", "-1,2"),
        ("Yolov3DetectionOutput", {1: 2, 4: (1.0,) * 8, 5: (1077936128, 2), 6: (32,)}, "mask", (3.0, 2.0)),
    ],
)
def test_plain_meanings_are_taken(type, params, name, value):
    assert repr(OPS[type](params).settings()[name]) == repr(value)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({3: 0}, "expects stride_w (parameter 3) to be at least 1, but has 0"),
        ({3: 1.5}, "expects a 32-bit integer for stride_w (parameter 3), but has 1.5"),
        ({3: 2**31}, "a 32-bit integer for stride_w"),
        ({3: "two"}, 'expects a number for stride_w (parameter 3), but has "two"'),
        ({3: (1, 2)}, "expects one number for stride_w (parameter 3), but has 2 values"),
        ({9: 7}, "activation (parameter 9) to be one of 0 (identity), 1 (relu)"),
        ({9: 3, 10: (0.0,)}, "activation_params (parameter 10) to be 2 numbers for clip"),
        ({6: 215}, "weight_data_size (parameter 6) to be a positive multiple of 72"),
        ({19: 1}, "expects 2 inputs, but has 1"),
    ],
)
def test_a_bad_parameter_is_named(params, message):
    with pytest.raises(LayerFault) as caught:
        OPS["Convolution"](CONVOLUTION | params)
    assert message in str(caught.value)


@pytest.mark.parametrize("type", OPS)
def test_ids_are_distinct(type):
    ids = [declared.id for declared in OPS[type].declared().values()]
    assert len(set(ids)) == len(ids)
    assert all(0 <= id < 30 for id in ids)
