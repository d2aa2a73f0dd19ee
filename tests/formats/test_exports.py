"""An export opens as its folder, and is fed as its exporter feeds it."""

import shutil

import asking
import numpy as np
import pytest
from graphs import conv, noise, with_weights, write_graph
from PIL import Image

import layerscope
from layerscope import InputError
from layerscope.app.cli.main import main
from layerscope.engine.formats.labels import dictionary_beside
from layerscope.engine.formats.pnnx_script import script_shapes
from layerscope.engine.model.spec import InputSpec, Spec

METADATA = "author: Ultralytics\ntask: {}\nimgsz:\n- 32\n- 48\nnames:\n  0: cat\n  1: 犬\n"
LAYERS = "Input x >x", conv("c", "x", 3, 2), "ReLU r c>r", "Pooling p r>p 0=1 4=1", "Softmax y p>y"


@pytest.fixture
def export(tmp_path):
    (folder := tmp_path / "best_ncnn_model").mkdir()
    with_weights(write_graph(folder / "model.ncnn.param", *LAYERS))
    (folder / "metadata.yaml").write_text(METADATA.format("detect"), "utf-8")
    Image.new("RGB", (60, 20), (255, 51, 0)).save(tmp_path / "photo.png")
    return folder


def opened(folder, **given):
    return asking.opened(Spec(str(folder), inputs=(InputSpec(file=str(folder.parent / "photo.png"), **given),)))


def said(workload):
    return "\n".join(map(str, workload.info.problems))


@pytest.mark.parametrize(
    "content",
    [
        METADATA.format("detect").encode(),
        METADATA.format("detect").replace("\n", "\r\n").encode("utf-8-sig"),
        METADATA.format("detect").encode("utf-16"),
        METADATA.format("detect").encode("shift_jis"),
        b"# by hand\ntask: 'detect'  \nimgsz: [32, 48]\nnames: [cat, no]",
    ],
)
def test_photos_are_letterboxed_from_0_to_1(export, content):
    (export / "metadata.yaml").write_bytes(content)
    workload = opened(export)
    x = workload.dataset.first.arrays["x"]
    assert x.shape == (3, 32, 48)
    np.testing.assert_allclose(x[:, [0, 16], 0].T, [[114 / 255] * 3, [1, 0.2, 0]], atol=1e-6)
    assert str(workload.info.metadata).endswith("0.7; photos are RGB from 0 to 1, letterboxed to 32x48")
    assert said(workload) == ""


def test_the_users_own_settings_win_and_arrays_are_left_alone(export):
    assert opened(export, norm=(1,), fit="stretch").dataset.first.arrays["x"][:, 0, 0].tolist() == [255, 51, 0]
    np.save(array := export.parent / "x.npy", noise((3, 32, 48)))
    workload = asking.opened(Spec(str(export), inputs=(InputSpec(file=str(array)),)))
    np.testing.assert_array_equal(workload.dataset.first.arrays["x"], noise((3, 32, 48)))
    assert said(workload) == ""


def test_a_classifiers_photo_is_cropped_and_its_task_is_no_guess(export):
    (export / "metadata.yaml").write_text(METADATA.format("classify"), "utf-8")
    assert opened(export).dataset.first.arrays["x"][0].min() == pytest.approx(1)
    (run,) = layerscope.profile(layerscope.load(export), export.parent / "photo.png", runs=1).runs
    assert run.task == "classify"
    assert not run.task_guessed
    assert any(finding.topic == "metadata" for finding in run.findings)


@pytest.mark.parametrize(
    ("content", "warning"),
    [("task: detect\nimgsz: [32\nnames: x\n", "metadata.yaml:3: "), (METADATA + "  2: cow\n", "another model's")],
)
def test_damaged_or_foreign_metadata_is_named_and_not_applied(export, content, warning):
    (export / "metadata.yaml").write_text(content.format("detect"), "utf-8")
    workload = opened(export)
    assert warning in said(workload)
    assert workload.dataset.first.arrays["x"].max() == 255


def test_a_changed_model_is_fed_like_its_original(export):
    outcome = asking.optimize(opened(export).spec, config="cpu")
    assert asking.opened(outcome.after.subject).dataset.first.arrays["x"].max() == pytest.approx(1)


def test_the_commands_take_the_folder_as_the_model_and_as_the_baseline(export, monkeypatch, capsys):
    monkeypatch.chdir(export.parent)
    assert main(["info", export.name]) == 0
    assert "metadata.yaml: detect, 2 classes" in capsys.readouterr().out
    assert main(["profile", export.name, "--runs", "1", "--baseline", export.name, "--max-error", "0.001"]) == 0


def test_a_folder_must_hold_one_model(export):
    for name in ("model.pnnx.param", "model.onnx", "._model.ncnn.param"):
        (export / name).write_text("")
    assert layerscope.load(export).name == "model.ncnn.param"
    shutil.copy(export / "model.ncnn.param", export / "int8.param")
    with pytest.raises(InputError, match=r'2 models: "int8\.param", "model\.ncnn\.param"'):
        layerscope.load(export)
    with pytest.raises(InputError, match="folder that holds no model"):
        layerscope.load(export.parent)


@pytest.mark.parametrize(
    ("feeding", "shape"),
    [("in0.squeeze(0).numpy()", (3, 4, 5)), ("in0.numpy(), batch_index=0", (3, 4, 5)), ("in0.numpy()", (1, 3, 4, 5))],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_both_forms_of_pnnxs_script_are_read(tmp_path, feeding, shape, encoding):
    examples = "in0 = torch.rand(1, 3, 4, 5, dtype=torch.float)\nin1 = torch.randint(10, (1, 7), dtype=torch.int)\n"
    text = f"{examples}ncnn.Mat({feeding})\nncnn.Mat(in1.numpy(), batch_index=233)\n"
    (script := tmp_path / "net_ncnn.py").write_text(text, encoding)
    assert script_shapes(script) == {"in0": shape, "in1": (1, 7)}


@pytest.mark.parametrize(
    ("weight", "bias", "given", "advice"),
    [
        (1, -0.5, {}, "--norm 1/255"),
        (1, -0.5, {"mean": (127.5,)}, "--norm 1/127.5"),
        (1, -0.5, {"norm": (1 / 255,)}, ""),
        (0.02, -2, {"norm": (1 / 255,)}, "--norm 1."),
        (0.02, -2, {}, ""),
        (1, 0.001, {}, ""),  # as from Caffe, without a batch normalisation
    ],
)
def test_photos_on_the_wrong_scale_get_a_warning(export, weight, bias, given, advice):
    (export / "metadata.yaml").unlink()
    write_graph(export / "model.ncnn.param", "Input x >x 0=32 1=32 2=3", conv("y", "x", 3, 1, 1))
    np.float32([0, weight, 0, 0, bias]).tofile(export / "model.ncnn.bin")
    text = said(opened(export, **given))
    assert advice in text
    assert bool(text) == bool(advice)


@pytest.mark.parametrize(
    "content",
    [
        b"1\n'\n\xe7\x8a\xac\n",
        "1\r\n'\r\n犬\r\n ".encode("utf-16"),
        "1'犬".encode("utf-8-sig"),
        "blank\n1\n'\n犬\n \n".encode(),
    ],
)
def test_a_dictionary_is_read_as_people_have_it(tmp_path, content):
    (tmp_path / "a_keys.txt").write_text("\n".join("another model's"))
    (tmp_path / "ppocr_keys.txt").write_bytes(content)
    assert dictionary_beside(tmp_path / "net.param", 5) == dict(enumerate("1'犬 "))
