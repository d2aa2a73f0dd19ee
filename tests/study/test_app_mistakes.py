"""An app's dump is the baseline, and the mistake that reproduces it is named."""

import asking
import numpy as np
import onnx
import pytest
from graphs import conv, noise, with_weights, write_graph
from PIL import Image

import layerscope
from layerscope import InputError
from layerscope.engine.inputs.made_up import picture
from layerscope.engine.model.spec import InputSpec, Spec

SHAPE, MEAN, NORM = (3, 17, 17), np.float32([120, 110, 100]).reshape(3, 1, 1), np.float32(1 / 255)
WHOLE = picture("photo", (3, 30, 50)).transpose(1, 2, 0).astype(np.uint8)


class App:
    def __init__(self, folder, pixels=WHOLE, fit="letterbox"):
        self.folder, self.photo, self.fit = folder, folder / "photo.png", fit
        Image.fromarray(pixels).save(self.photo)
        lines = "Input x >x", conv("a", "x", 3, 8, more="3=2 9=1"), conv("y", "a", 8, 4)
        self.model = layerscope.load(with_weights(write_graph(folder / "net.param", *lines)))

    def levels(self, fit=None):
        return layerscope.read_image(self.photo, SHAPE, fit=fit or self.fit)

    def outputs(self, x):
        with layerscope.prepare(self.model, shapes={"x": SHAPE}) as runner:
            return runner.run({"x": np.float32(x)})["y"]

    def run(self, dump):
        given = InputSpec("", str(self.photo), SHAPE, tuple(MEAN.ravel().tolist()), (1 / 255,), fit=self.fit)
        return asking.profile(Spec(str(self.model.path), inputs=(given,)), "cpu", str(self.folder / dump), runs=1)

    def findings(self, **arrays):
        np.savez(self.folder / "app.npz", **{name: np.float32(values) for name, values in arrays.items()})
        return self.run("app.npz").findings


@pytest.fixture
def app(tmp_path):
    return App(tmp_path)


def normalised(levels):
    return (levels - MEAN) * NORM


def interleaved(x):
    return x.transpose(1, 2, 0).reshape(x.shape)


def read_across(y):
    return np.pad(y.reshape(4, 81), ((0, 0), (0, 3)), constant_values=np.nan).ravel()[: y.size].reshape(y.shape)


def written_across(x):
    return np.pad(x.ravel(), (0, 9)).reshape(3, 292)[:, :289].reshape(x.shape)


MISTAKES = {
    "feeds BGR in place of RGB.": lambda app: normalised(app.levels()[::-1]),
    "leaves out the mean.": lambda app: app.levels() * NORM,
    "leaves out the norm.": lambda app: app.levels() - MEAN,
    "leaves out the mean and the norm, and feeds 0..255.": lambda app: app.levels(),
    "subtracts the mean twice.": lambda app: normalised(app.levels() - MEAN),
    "applies the norm twice.": lambda app: normalised(app.levels()) * NORM,
    "applies the mean and the norm twice.": lambda app: normalised(normalised(app.levels())),
    "has other numbers than this run: a mean of 127.5 and a norm of 0.007843.": lambda app: app.levels() / 127.5 - 1,
    "feeds interleaved pixels (HWC), where ncnn takes planes (CHW).": lambda app: normalised(interleaved(app.levels())),
    "stretches the photo, where this run letterboxes it.": lambda app: normalised(app.levels("stretch")),
    "feeds BGR in place of RGB, and leaves out the mean.": lambda app: app.levels()[::-1] * NORM,
    "feeds zeros.": lambda app: np.zeros(SHAPE),
}


@pytest.mark.parametrize("dumped", ["xy", "x", "y"])
@pytest.mark.parametrize("mistake", MISTAKES)
def test_the_mistake_is_named_and_no_layer_is_blamed(app, mistake, dumped):
    x = MISTAKES[mistake](app)
    findings = app.findings(**{name: values for name, values in (("x", x), ("y", app.outputs(x))) if name in dumped})
    assert findings[0].headline == f"The app {mistake}"
    assert not [finding for finding in findings if finding.topic == "diverges"]


def test_a_sound_dump_names_nothing_also_in_half_precision_or_with_channels_last(app):
    x = normalised(app.levels())
    y = app.outputs(x).astype(np.float16)
    for arrays in ({"x": x, "y": y}, {"y": y}, {"x": x.transpose(1, 2, 0)[None], "y": y}):
        assert not [finding for finding in app.findings(**arrays) if finding.topic == "app"]


def test_what_no_mistake_reproduces_is_not_explained_by_one(app):
    x = normalised(app.levels()[::-1]) + 0.05 * noise(SHAPE)
    first = app.findings(x=x, y=app.outputs(x))[0].text
    assert "No usual mistake reproduces it" in first
    assert "no layer is at fault" in first
    assert app.findings(y=app.outputs(x))[0].topic == "diverges"
    right = normalised(app.levels())
    assert app.findings(x=right, y=app.outputs(right) * 1.2)[0].topic == "diverges"


def test_any_other_mean_and_norm_are_worked_out_from_the_input(app):
    assert "a mean of 10 and a norm of 0.03." in app.findings(x=(app.levels() - 10) * 0.03)[0].text


def test_cstep_is_named_on_either_side_and_beside_another_mistake(app):
    x = normalised(app.levels())
    assert app.findings(y=read_across(app.outputs(x)))[0].headline == 'The app reads "y" in one piece, across cstep.'
    assert "copies its input into the Mat in one piece" in app.findings(x=written_across(x))[0].headline
    first, second, *_ = app.findings(y=read_across(app.outputs(normalised(app.levels()[::-1]))))
    assert "BGR" in first.headline
    assert "cstep" in second.headline


def test_a_crop_without_its_stride_is_found_from_the_crop_or_from_the_whole_photo(tmp_path):
    x = normalised(WHOLE.ravel()[: 17 * 17 * 3].reshape(17, 17, 3).transpose(2, 0, 1))
    first = App(tmp_path, WHOLE[:17, :17]).findings(x=x)[0].text
    assert "without its row stride" in first
    assert "50 pixels apart" in first
    app = App(tmp_path, WHOLE[:17, :49], "crop")
    x = normalised(WHOLE[:17, :49].reshape(-1, 3)[16 : 16 + 289].reshape(17, 17, 3).transpose(2, 0, 1))
    assert "without its row stride" in app.findings(y=app.outputs(x))[0].headline


def test_an_array_from_python_is_the_right_input(app):
    levels = app.levels()
    np.savez(dump := app.folder / "app.npz", y=app.outputs(levels))
    (run,) = layerscope.profile(app.model, {"x": levels * NORM}, baseline=dump, runs=1).runs
    assert run.findings[0].headline == "The app leaves out the norm, and feeds 0..255."


def test_npy_and_raw_files_are_the_blobs_of_their_size(app):
    right, wrong = (np.float32(normalised(levels)) for levels in (app.levels(), app.levels()[::-1]))
    np.save(app.folder / "y.npy", app.outputs(right)[None])
    app.outputs(right).tofile(app.folder / "y.raw")
    assert app.run("y.npy").output_error < 1e-5
    assert app.run("y.raw").output_error < 1e-5
    wrong.tofile(app.folder / "x.raw")
    np.r_[wrong.ravel(), app.outputs(wrong).ravel()].tofile(app.folder / "both.raw")
    assert "BGR" in app.run("x.raw").findings[0].headline
    assert "no layer is at fault" in app.run("both.raw").findings[0].text
    np.zeros(4 * 84, np.float32).tofile(app.folder / "padded.raw")
    with pytest.raises(InputError, match=r'padded\.raw: the dump has 1,344 bytes.*"y" is 4x9x9.*cstep'):
        app.run("padded.raw")


@pytest.mark.parametrize("link", ["symlink_to", "hardlink_to"])
def test_an_onnx_baseline_gives_the_size_and_may_link_to_its_weights(tmp_path, link):
    make, floats = onnx.helper, onnx.TensorProto.FLOAT
    x, y = (make.make_tensor_value_info(name, floats, ("batch", 3, 24, 40)) for name in ("image", "y"))
    weights = onnx.numpy_helper.from_array(np.full((3, 24, 40), 2, np.float32), "two")
    graph = make.make_graph([make.make_node("Mul", ["image", "two"], ["y"])], "original", [x], [y], [weights])
    model = make.make_model(graph, opset_imports=[make.make_opsetid("", 13)], ir_version=8)
    (folder := tmp_path / "snapshot").mkdir()
    onnx.save(model, folder / "net.onnx", save_as_external_data=True, location="net.onnx.data")
    getattr(folder / "net.onnx.data", link)((folder / "net.onnx.data").rename(tmp_path / "blob"))
    path = write_graph(
        tmp_path / "net.param", "Input x >x", "Interp i x>i 0=1 1=1.0 2=1.0", "BinaryOp y i>y 0=2 1=1 2=2.0"
    )
    run = asking.profile(Spec(str(path)), "cpu", str(folder / "net.onnx"), runs=1)
    assert run.shape == (3, 24, 40)
    assert run.output_error == 0


@pytest.mark.parametrize("dumped", ["input", "output"])
def test_a_dump_of_the_size_of_both_ends_is_told_by_its_values(app, dumped):
    lines = "Input x >x", conv("y", "x", 3, 3, kernel=1)
    app.model = layerscope.load(with_weights(write_graph(app.folder / "filter.param", *lines)))
    fed = np.float32(normalised(app.levels()[::-1]))
    (fed if dumped == "input" else app.outputs(fed)).tofile(app.folder / "app.raw")
    text = app.run("app.raw").findings[0].text
    assert "BGR in place of RGB" in text
    assert f"reproduces the {dumped}" in text


def test_an_input_saved_with_its_channels_last_is_no_mistake(app):
    np.save(app.folder / "app.npy", np.float32(normalised(app.levels())).transpose(1, 2, 0))
    assert not any("interleaved" in finding.text.lower() for finding in app.run("app.npy").findings)
