import subprocess
import sys

import asking
import numpy as np
import pytest
from graphs import conv, graph, noise, source, write_graph
from PIL import Image
from troubled import big_sum, need, saved_model, scale

import layerscope
from layerscope.engine.config import Config


def test_importing_loads_no_toolkit_or_driver():
    code = "import sys; from layerscope import *; print(*{'PySide6', 'vulkan', 'ncnn'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


@pytest.fixture
def model(tmp_path):
    return graph(tmp_path, "Input x >x", conv("a", "x", 3, 8), "ReLU b a>b")


def test_results_are_new_arrays(model):
    runner = layerscope.prepare(model, "cpu", {"x": (3, 6, 6)}, blobs=["x", "a", "b"])
    x = noise((3, 6, 6))
    first = runner.run({"x": x})
    kept = {blob: values.copy() for blob, values in first.items()}
    runner.run({"x": -x})
    np.testing.assert_equal(first, kept)
    np.testing.assert_array_equal(first["b"], np.maximum(first["a"], 0))
    assert not np.shares_memory(first["x"], x)


@pytest.mark.parametrize("convert", [np.float64, np.asfortranarray, np.ndarray.tolist, lambda x: x[None]])
def test_any_spelling_of_an_array_is_taken(model, convert):
    runner, x = layerscope.prepare(model, "cpu", {"x": [1, 3, 6, 6]}), noise((3, 6, 6))
    np.testing.assert_equal(runner.run({"x": convert(x)}), runner.run({"x": x}))


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({}, '"x" is missing'),
        ({"y": 1}, 'no input "y"'),
        ({"x": noise((3, 7, 6))}, "3x7x6, not 3x6x6"),
        ([], "mapping"),
    ],
)
def test_wrong_inputs_are_named(model, inputs, message):
    with pytest.raises(layerscope.InputError, match=message):
        layerscope.prepare(model, "cpu", {"x": (3, 6, 6)}).run(inputs)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, 'no shape for "x"'),
        ({"shapes": {"x": "3x6x6"}}, "whole numbers"),
        ({"shapes": {"x": (2, 3, 6, 6)}}, "batch"),
        ({"shapes": {"x": (4, 6, 6)}}, r'net\.param:4: Convolution "a" expects 3 input channels'),
        ({"blobs": ["bb"]}, 'no blob "bb". Did you mean "b"'),
        ({"config": "gpu"}, 'no engine "gpu"'),
        ({"config": "cpu,presicion=bf16"}, 'Did you mean "precision"'),
        ({"config": "cpu,storage=image"}, "storage does not apply to cpu"),
        ({"config": "cpu,precision=fp16p"}, "precision=fp16p does not apply to cpu"),
        ({"config": "cpu,threads=0"}, "from 1 to"),
        ({"config": "cpu,pack=1,pack=4"}, "given twice"),
        ({"config": {"x": (3, 6, 6)}}, "configuration is a string.*not dict"),
        ({"blobs": [122]}, "blobs takes strings, not int"),
        ({"shapes": {0: (3, 6, 6)}}, "keys of shapes are strings"),
    ],
)
def test_wrong_requests_are_named(model, arguments, message):
    with pytest.raises(layerscope.InputError, match=message):
        layerscope.prepare(model, **arguments)


@pytest.mark.parametrize(("function", "argument"), [("load", None), ("prepare", "net.param"), ("profile", "net.param")])
def test_a_first_argument_of_another_type_is_named(function, argument):
    with pytest.raises(layerscope.InputError, match=f"takes .*, not {type(argument).__name__}"):
        getattr(layerscope, function)(argument)


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        ("profile", {"configs": [], "max_error": 0}, "nothing to profile"),
        ("profile", {"max_error": ""}, "max_error takes a number"),
        ("profile", {"against": 1.2}, "against takes a file's path"),
        ("profile", {"against": "old.json", "max_slowdown": "1.2"}, "max_slowdown takes a number"),
        ("profile", {"against": "old.json", "max_slowdown": np.nan}, "a ratio from 0 up"),
        ("quantize", {"table": True}, "table takes a file's path"),
    ],
)
def test_wrong_options_are_named(model, tmp_path, monkeypatch, function, arguments, message):
    monkeypatch.chdir(tmp_path)
    layerscope.Report(()).to_json("old.json")
    with pytest.raises(layerscope.InputError, match=message):
        getattr(layerscope, function)(model, {"x": noise((3, 6, 6))}, **arguments)


def test_a_numpy_integer_counts_runs(model):
    assert len(layerscope.profile(model, {"x": noise((3, 6, 6))}, runs=np.int64(2)).runs[0].samples_ms) == 2


def test_a_configuration_has_one_spelling():
    assert (
        str(Config.parse("vulkan, storage=image,pack=auto,precision=fp16s")) == "vulkan,precision=fp16s,storage=image"
    )


def test_a_closed_runner_refuses_to_run(model):
    with layerscope.prepare(model, "cpu", {"x": (3, 6, 6)}) as runner:
        pass
    with pytest.raises(layerscope.InputError, match="closed"):
        runner.run({"x": noise((3, 6, 6))})


def test_a_broken_model_is_refused_on_loading(tmp_path):
    with pytest.raises(layerscope.ModelError, match=r"net\.param:4"):
        layerscope.load(write_graph(tmp_path / "net.param", source((3, 4, 4)), "ReLU a nowhere>a"))


def test_what_does_not_depend_on_an_unknown_layer_runs(tmp_path):
    model = graph(tmp_path, source((3, 4, 4)), "ReLU a x>a", "Mystery b a>b")
    assert layerscope.prepare(model, blobs=["a"]).run({"x": -np.ones((3, 4, 4))})["a"].max() == 0
    with pytest.raises(layerscope.ModelError, match="Mystery"):
        layerscope.prepare(model)


def test_shapes_serve_for_inputs_that_are_not_given(model):
    (run,) = layerscope.profile(model, shapes={"x": (1, 3, 5, 7)}, runs=1).runs
    assert run.info.blobs["b"].shape == (8, 5, 7)
    with pytest.raises(layerscope.InputError, match="3x6x6, not 3x5x7"):
        layerscope.profile(model, {"x": noise((3, 6, 6))}, shapes={"x": (3, 5, 7)})


def test_a_saved_report_repeats_its_run_on_the_callers_arrays_and_masks(model, tmp_path):
    x, config, path = noise((3, 20, 20)), "cpu,precision=fp16s", tmp_path / "report.json"
    masked = model.with_masks({1: 3})
    layerscope.profile(masked, {"x": x}, [config, "cpu"], blobs=["a"], runs=1).to_json(path)
    spec = layerscope.Report.from_json(path).runs[0].subject
    expected = layerscope.prepare(masked, config, {"x": x.shape}, blobs=["a"]).run({"x": x})
    np.testing.assert_equal(asking.infer(spec, config), expected)
    assert path.read_text().count("k05VTVBZ") == 1  # NumPy's signature in Base64


def test_a_cure_is_judged_on_every_input_and_can_be_saved(tmp_path):
    model = layerscope.load(
        saved_model(tmp_path, noise((4, 4, 4)), scale("up", "x", 1e3), scale("down", "up", 1e-3)).path
    )
    quiet, loud, half = {"x": noise((4, 4, 4))}, {"x": 500 * noise((4, 6, 6))}, "cpu,precision=fp16s"
    assert "No mask is needed" in str(layerscope.fix(model, quiet, half))
    cure = layerscope.fix(model, [quiet, loud], half, max_error=0.01)
    cure.save(tmp_path / "cured.param")
    for cured in (cure.model, layerscope.load(tmp_path / "cured.param")):
        assert layerscope.profile(cured, loud, half, runs=1).runs[0].output_error <= cure.error < 0.01


def test_what_is_not_cured_is_not_saved(tmp_path):
    model = layerscope.load(big_sum(tmp_path).path)
    cure = layerscope.fix(model, None, "cpu", max_error=0, baseline="cpu,precision=bf16")
    with pytest.raises(layerscope.InputError, match="No cure"):
        cure.save(tmp_path / "cured.param")


def test_a_cure_that_fails_in_ncnn_is_not_saved(tmp_path):
    need("ncnn")
    rejected = graph(tmp_path, source((4, 4, 4)), "ReLU y x>y -23330=4,9,1,1,1")
    cure = layerscope.fix(rejected, None, "cpu,precision=fp16s")
    assert (cure.reached, cure.verified) == (False, False)
    with pytest.raises(layerscope.InputError, match="No cure was found"):
        cure.save(tmp_path / "cured.param")


def test_a_sweep_can_be_saved(model, tmp_path):
    configs = ["cpu,threads=1", "cpu,precision=bf16"]
    result = layerscope.sweep(model, configs=configs, shapes={"x": (3, 6, 6)}, budget_s=1e6)
    result.to_csv(tmp_path / "sweep.csv")
    assert result.best()["error"].config == configs[0]
    assert len((tmp_path / "sweep.csv").read_text().splitlines()) == 3


def test_an_image_is_read_as_the_flags_read_it(tmp_path):
    Image.new("RGB", (9, 5), (10, 20, 30)).save(tmp_path / "x.png")
    x = layerscope.read_image(tmp_path / "x.png", (3, 2, 4), mean=[1, 2, 3], norm=0.5, bgr=True)
    assert (x.shape, x.dtype, x[:, 0, 0].tolist()) == ((3, 2, 4), np.float32, [14.5, 9, 3.5])
