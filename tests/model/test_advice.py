"""What ncnn runs is run, and what it does not gets advice that leads somewhere."""

import asking
import numpy as np
import pytest
from graphs import conv, graph, noise, source, write_graph

import layerscope
from layerscope.engine.config import Config
from layerscope.engine.model.spec import InputSpec, Spec

X, CONV = "Input x >x", conv("c", "x", 3, 4)
FIXED = "Reshape r c>r 0=4096 1=4"


def opened(folder, lines, *inputs):
    return asking.opened(Spec(str(write_graph(folder / "net.param", *lines)), inputs=inputs))


def refusal(workload):
    """The first error, which is the same when the model is described and when it is run."""
    with pytest.raises(layerscope.ModelError) as raised:
        workload.infer(Config("reference"))
    assert raised.value.problems[0] == workload.info.errors[0]
    return str(raised.value)


def test_every_reshape_that_needs_the_edit_is_named(tmp_path):
    lines = X, CONV, "Split s c>a,b", "Reshape one a>p 0=4096 1=4", "Reshape two b>q 0=4 1=4096"
    text = refusal(opened(tmp_path, lines, InputSpec(shape=(3, 32, 48))))
    assert 'write 0=-1 in place of 0=4096 in Reshape "one", 1=-1 in place of 1=4096 in Reshape "two".' in text


@pytest.mark.parametrize("reshape", [FIXED, "Reshape r c>r 0=-1 1=4"])
def test_baked_anchors_need_a_new_export(tmp_path, reshape):
    lines = X, CONV, reshape, "MemoryData anchors >m 0=4096 1=4", "Split s m>n", "BinaryOp place r,n>y"
    text = refusal(opened(tmp_path, lines, InputSpec(shape=(3, 32, 48))))
    assert 'MemoryData "anchors" is made for one size' in text
    assert "export the model again" in text
    assert "=-1" not in text


def test_an_edit_that_only_moves_the_error_is_not_advised(tmp_path):
    text = refusal(opened(tmp_path, (X, CONV, FIXED, "InnerProduct fc r>y 0=1 2=4096"), InputSpec(shape=(3, 32, 48))))
    assert "The model takes 3x64x64" in text
    assert "=-1" not in text


def test_no_edit_rests_on_a_guessed_shape(tmp_path):
    lines = X, CONV, "Reshape r c>y 0=10007 1=4"
    assert "only a guess" in (text := refusal(opened(tmp_path, lines)))
    assert "=-1" not in text
    assert "write 0=-1" in refusal(opened(tmp_path, lines, InputSpec(shape=(3, 32, 48))))


@pytest.mark.parametrize(
    "line",
    [
        "Reshape r x>y",
        'Reshape r x>y 6="2,2,2,2,-1"',
        "ExpandDims e x>y -23303=2,0,1",
        "Permute p x>y 0=30",
        "Concat c x>y 0=4",
        "Tile t x>y -23302=5,1,1,1,1,2",
        "Tensor.view v x>y",
    ],
)
def test_too_many_axes_are_called_that(tmp_path, line):
    assert "ncnn has at most 4 axes" in refusal(opened(tmp_path, (source((4, 4, 4)), line)))


def in_ncnn(model, x):
    return layerscope.prepare(model, "ncnn", {"x": x.shape}).run({"x": x})["y"]


@pytest.mark.parametrize(
    "line",
    [
        "Convolution l x>y 0=4 1=3 4=1 6=288",
        "ConvolutionDepthWise l x>y 0=8 1=3 6=72 7=8",
        "Deconvolution l x>y 0=4 1=2 3=2 6=128",
        "Pooling l x>y 1=2 2=2",
        "Pooling l x>y 0=1 4=1",
        "Interp l x>y 0=2 1=2.0 2=2.0",
        "PixelShuffle l x>y 0=2",
        "Reorg l x>y 0=2",
        "LRN l x>y 1=3",
        "Unfold l x>y 1=2",
        "Squeeze l x>y -23300=2,1,2",
        "Squeeze l x>y -23300=1,1",
    ],
)
@pytest.mark.parametrize("config", ["reference", "cpu"])
def test_a_depth_of_one_and_the_old_squeeze_run_as_in_ncnn(tmp_path, line, config):
    model, x = graph(tmp_path, X, line), noise((8, 1, 6, 6))
    ours, theirs = layerscope.prepare(model, config, {"x": x.shape}).run({"x": x})["y"], in_ncnn(model, x)
    assert ours.shape == theirs.shape
    np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_a_layer_that_only_holds_settings_is_no_error(tmp_path):
    workload = opened(tmp_path, ("SherpaMetaData meta > 0=2", source((3, 4, 4)), "ReLU r x>y"))
    assert not workload.info.errors
    np.testing.assert_equal(in_ncnn(workload.model, x := noise((3, 4, 4))), np.maximum(x, 0))


def test_a_grey_picture_still_loses_its_batch(tmp_path):
    assert opened(tmp_path, (X, conv("c", "x", 1, 4)), InputSpec(shape=(1, 1, 8, 8))).info.blobs["x"].shape == (1, 8, 8)


@pytest.mark.parametrize(("stored", "shape"), [("<i4", (3,)), ("<i4", None), ("<i8", (3,)), ("<f4", (3,))])
def test_raw_tokens_keep_their_values(tmp_path, stored, shape):
    np.array([3, 0, 7], stored).tofile(file := tmp_path / "ids.bin")
    workload = opened(tmp_path, (X, "Embed e x>y 0=4 1=10 3=40"), InputSpec(file=str(file), shape=shape))
    assert workload.dataset.first.arrays["x"].tolist() == [3, 0, 7]


@pytest.mark.parametrize(
    ("ending", "text"),
    [
        (
            ["Pooling p c>y 1=3 2=2 5=1"],
            'Output "y" has another shape than the original\'s "y": 4x3x3 in place of 4x4x4',
        ),
        (
            ["Pooling q c>z 1=3 2=2 5=1"],
            'Output "z" has another shape than the original\'s "y": 4x3x3 in place of 4x4x4',
        ),
        (["Pooling p c>p 1=2 2=2", "Flatten f p>y"], 'another shape than the original\'s "y": 64 in place of 4x4x4'),
    ],
)
def test_an_output_of_another_shape_is_called_that(tmp_path, ending, text):
    start = source((3, 8, 8)), CONV
    original = write_graph(tmp_path / "old.param", *start, "Pooling p c>y 1=2 2=2")
    run = layerscope.profile(graph(tmp_path, *start, *ending), baseline=str(original), runs=1).runs[0]
    assert text in run.findings[0].text
    assert not any("∞" in finding.text for finding in run.findings)
