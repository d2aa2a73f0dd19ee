import pytest
from window.made_up import model

from layerscope.app.widgets.groups import by_name, by_stage


@pytest.mark.parametrize(
    ("names", "groups"),
    [
        ("conv1 fire2/squeeze fire2/relu_1 fire3/squeeze", "conv1 fire2 fire2 fire3"),
        ("/model.0/conv/Conv /model.1/cv1/Conv /model.1/Add", "model.0 model.1 model.1"),
        ("net.body.0.conv net.body.1.conv net.head.conv", "net.body net.body net.head"),
        ("block1_conv block1_relu block2_conv", "block1 block1 block2"),
        ("66 67 /", "66 67 /"),
    ],
)
def test_names_are_grouped_by_their_first_part_that_differs(names, groups):
    assert by_name(model(*(f"ReLU {name} > b{n}" for n, name in enumerate(names.split())))) == groups.split()


def test_a_stage_holds_both_branches_of_a_block_and_the_layers_without_a_map():
    sizes = {"x": 64, "stem": 32, "trimmed": 30, "short": 15, "wide": 30, "long": 15, "sum": 15, "mean": 1, "up": 30}
    info = model(
        "Input x > x",
        "Convolution stem x > stem",
        "Convolution trimmed stem > trimmed",
        "Pooling short trimmed > short",
        "Convolution wide trimmed > wide",
        "Convolution long wide > long",
        "BinaryOp sum short long > sum",
        "Pooling mean sum > mean",
        "Interp up sum > up",
        shapes={blob: (8, size, size) for blob, size in sizes.items()},
    )
    first, second = "32×32, layers 0–4", "15×15, layers 3–7"
    assert by_stage(info) == [first, first, first, second, first, second, second, second, "30×30, layer 8"]


def test_a_model_without_maps_is_one_stage():
    assert by_stage(model("Input x > x", "Gemm dense x > y")) == ["Layers 0–1"] * 2
