"""Shapes that are worked out, files that are fed, and the advice when a shape or a line is wrong."""

import asking
import numpy as np
import pytest
from PIL import Image

import layerscope
from layerscope.app.notation import parse_per_channel
from layerscope.engine.model import fitting
from layerscope.engine.model.preprocessing import mended
from layerscope.engine.model.spec import InputSpec, Spec

X = "Input x 0 1 x"
CONV = "Convolution c 1 1 x a 0=4 1=3 3=2 4=1 6=108"
UNET = (
    *(X, "Split s 1 2 x p q", "Convolution down 1 1 p c 0=3 1=3 3=2 4=1 6=81"),
    *("Interp up 1 1 c d 0=1 1=2.0 2=2.0", "Concat cat 2 1 d q y"),
)
DECODER = (
    *(X, "Input m 0 1 mask", "Input r 0 2 cos sin", "Input kv 0 2 k v", "RMSNorm n 1 1 x a 0=16"),
    *("Reshape heads 1 1 a b 0=8 1=-1 2=2", "RotaryEmbed rope 3 1 b cos sin c", "Split s 1 3 c c0 c1 c2"),
    "SDPA att 6 3 c0 c1 c2 mask k v y k2 v2 5=1 7=1",
)


def opened(folder, lines, *inputs):
    path = folder / "net.ncnn.param"
    path.write_text("\n".join(["7767517", f"{len(lines)} {sum(int(x.split()[3]) for x in lines)}", *lines, ""]))
    return asking.opened(Spec(str(path), inputs=inputs))


def shapes(workload):
    return {blob: workload.info.blobs[blob].shape for blob in workload.model.inputs}


def said(workload):
    return "\n".join(map(str, workload.info.problems))


@pytest.mark.parametrize(
    ("lines", "shape"),
    [
        ((CONV,), (3, 320, 320)),
        (("Convolution c 1 1 x a 0=4 1=1 6=4", "Pooling p 1 1 a y 0=1 4=1"), (1, 224, 224)),
        ((CONV, "Reshape r 1 1 a y 0=1024 1=4"), (3, 64, 64)),
        ((CONV, "InnerProduct fc 1 1 a y 0=1 2=76800"), (3, 240, 320)),
        ((CONV, "ConvolutionDepthWise all 1 1 a y 0=4 1=7 6=196 7=4"), (3, 14, 14)),
        (("YoloV5Focus f 1 1 x a", "Convolution c 1 1 a y 0=1 1=1 6=4"), (1, 320, 320)),
        (("InnerProduct fc 1 1 x y 0=2 2=20",), (10,)),
        (("Convolution1D c 1 1 x y 0=2 1=1 6=160",), (80, 64)),
        (("Embed e 1 1 x y 0=4 1=10 3=40",), (64,)),
    ],
)
def test_the_graph_tells_the_shape(tmp_path, lines, shape):
    workload = opened(tmp_path, (X, *lines))
    assert workload.dataset.first.arrays["x"].shape == shape
    assert f"Assumed the input {'x'.join(map(str, shape))}," in said(workload)


def test_a_decoders_mask_and_tables_follow_its_sequence_and_caches(tmp_path):
    prefill = {"x": (64, 16), "mask": (64, 64), "cos": (64, 4), "sin": (64, 4), "k": (0,), "v": (0,)}
    assert shapes(opened(tmp_path, DECODER)) == prefill
    step = opened(tmp_path, DECODER, InputSpec("x", shape=(1, 16)), InputSpec("[kv]", shape=(2, 9, 8)))
    assert shapes(step)["mask"] == (1, 10)


def test_a_search_that_finds_nothing_ends_and_says_so(tmp_path, monkeypatch):
    calls, real = [], fitting.output_shapes
    workload = opened(tmp_path, (X, CONV, "Convolution wrong 1 1 a y 0=1 1=1 6=5"))
    monkeypatch.setattr(fitting, "output_shapes", lambda *given: calls.append(1) or real(*given))
    assert "no size that was tried fits" in said(workload)
    assert "The model takes" not in said(workload)
    assert len(calls) < 1500


def test_a_photo_keeps_its_size_or_gets_the_nearest(tmp_path):
    for width, reason in ((30, "the photo's own size."), (31, "since the photo's own size does not fit.")):
        Image.new("RGB", (width, 20)).save(photo := tmp_path / "photo.png")
        workload = opened(tmp_path, UNET, InputSpec(file=str(photo)))
        assert (shapes(workload)["x"], bool(workload.info.guesses)) == ((3, 20, 30), width == 31)
        assert f"Assumed the input 3x20x30, {reason}" in said(workload)
    assert "Assumed" not in said(opened(tmp_path, UNET, InputSpec(file=str(photo), shape=(20, 30))))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("metadata.yaml", "stride: 32\nimgsz:\n- 96\n- 128\nnames:\n  0: cat\n"),
        ("net_ncnn.py", "1/0\nx = torch.rand(1, 3, 96, 128, dtype=torch.float)\nncnn.Mat(x.squeeze(0).numpy())"),
    ],
)
def test_an_exporters_notes_are_read(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert f"3x96x128, as {name} says" in said(opened(tmp_path, (X, CONV)))


def test_a_size_takes_its_channels_from_the_model(tmp_path):
    workload = opened(tmp_path, (X, CONV), InputSpec(shape=(24, 32)))
    assert (shapes(workload), workload.info.guesses) == ({"x": (3, 24, 32)}, ())


def test_prepare_never_guesses_but_profile_does(tmp_path):
    model = opened(tmp_path, (X, CONV, "Reshape r 1 1 a y 0=16 1=4")).model
    with pytest.raises(layerscope.InputError, match="declares no shape"):
        layerscope.prepare(model)
    assert layerscope.profile(model, configs="reference", runs=1).runs[0].info.guesses[0] == {"x": (3, 8, 8)}


def test_npz_and_raw_floats(tmp_path):
    x, lines = np.arange(24, dtype="f4").reshape(2, 3, 4), (X, "Input z 0 1 z", "BinaryOp add 2 1 x z y")
    np.savez(both := tmp_path / "both.npz", x=x, z=-x)
    np.testing.assert_equal(opened(tmp_path, lines, InputSpec(file=str(both))).dataset.first.arrays, {"x": x, "z": -x})
    x.tofile(raw := tmp_path / "x.raw")
    workload = opened(tmp_path, lines, InputSpec("x", str(raw), (2, 3, 4), mean=(1,)))
    np.testing.assert_equal(workload.dataset.first.arrays["x"], x)
    assert "without --mean" in said(workload)
    with pytest.raises(layerscope.InputError, match="96 bytes, but 2x3x5 in float32 takes 120"):
        _ = opened(tmp_path, lines, InputSpec("x", str(raw), (2, 3, 5))).dataset.first.arrays


def test_heic_says_how_to_convert(tmp_path):
    (photo := tmp_path / "a.heic").write_bytes(b"\0\0\0\x18ftypheic" + bytes(40))
    with pytest.raises(layerscope.InputError, match="heif-convert"):
        layerscope.read_image(photo, (3, 4, 4))


def test_an_inner_blob_cuts_the_model(tmp_path):
    model = opened(tmp_path, (X, CONV, "ReLU r 1 1 a y")).model
    run = layerscope.profile(model, {"a": np.ones((4, 2, 2), "f4")}, "reference", runs=1).runs[0]
    assert ([layer.type for layer in run.info.layers], run.info.cut_at) == (["Input", "ReLU"], ("a",))


@pytest.mark.parametrize("text", ["{2.f, 4.f, .5f}", "2，4，1 / 2.0f", "const float mean[3] = {2.f, 4, 1/2.F};"])
def test_numbers_are_read_as_they_stand_in_code(text):
    assert parse_per_channel(text) == (2, 4, 0.5)


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        (((0.485,), (0.229,)), ((123.675,), (0.0171248,))),
        (((0.5,), (2,)), ((127.5,), (0.00784314,))),
        (((127.5,), (127.5,)), ((127.5,), (0.00784314,))),
        (((0.5,), (1 / 255,)), ((127.5,), (0.00392157,))),
        (((104, 117, 123), (0.017,)), None),
        (((), (0.5,)), None),
    ],
)
def test_numbers_of_another_convention_are_mended(given, meant):
    found = mended(InputSpec(mean=given[0], norm=given[1]))
    assert (found and (found[0].mean, found[0].norm)) == meant


@pytest.mark.parametrize(
    ("lines", "shape", "advice", "never"),
    [
        (UNET, (3, 75, 101), "The model takes 3x74x100", "-1"),
        ((X, "Reshape r 1 1 x y 0=6400 1=3"), (3, 60, 80), "write 0=-1 in place of 0=6400", "1=-1"),
        ((X, "Reshape r 1 1 x y 0=20 1=20 2=255"), (255, 40, 40), "The model takes 255x20x20", "=-1"),
        ((X, "Slice s 1 2 x a b 0=8"), (16,), "but has 8. An array is written with its count first: -23300=", "(8,)"),
        ((X, "Softmax s 1 1 x y 0=1"), (4, 4), "but has none. An old converter", "False"),
        ((X, "ReLU r 1 1 x a", "torch.topk t 1 1 a y"), (8,), "--blob a.", "--blob x"),
        ((X, "ReLU r 9 1 x a", "ReLU s 1 1 x y"), (8,), "not a whole layer", "header"),
        ((X, "Split s 1 2 x a b", "Permute p 1 1 b c 0=1", "BinaryOp o 2 1 a c y"), (4, 1), "20230816", "error"),
    ],
)
def test_advice_names_the_edit(tmp_path, lines, shape, advice, never):
    text = said(opened(tmp_path, lines, InputSpec(shape=shape))).replace(str(tmp_path), "")
    assert advice in text
    assert never not in text
