import json
from dataclasses import replace

import asking
import numpy as np
import pytest
from graphs import conv, noise, write_graph
from PIL import Image

from layerscope import InputError, Report
from layerscope.app.session import tasks
from layerscope.engine.judge.against import rulings
from layerscope.engine.judge.limits import limits_of
from layerscope.engine.judge.saved import SavedRuns, as_before
from layerscope.engine.model.spec import InputSpec, Spec
from layerscope.engine.results.fingerprint import Sketch

PHOTO = InputSpec(file="a.png", shape=(3, 6, 10), norm=(0.01,))


def weigh(factor=1.0):
    with open("net.bin", "wb") as file:
        file.write(bytes(4) + (noise(12 + 4) * np.float32(factor)).tobytes())


@pytest.fixture
def old(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_graph(tmp_path / "net.param", "Input x >x", conv("c", "x", 3, 4, kernel=1))
    weigh()
    for name, colour in (("a.png", "teal"), ("b.png", "gold")):
        Image.new("RGB", (8, 8), colour).save(name)
    Report((asking.profile(Spec("net.param", inputs=(PHOTO,)), "reference", runs=1),)).to_json("old.json")
    return Report.from_json("old.json").runs[0]


def again(old, *inputs, baseline="reference"):
    """What is wrong with a new run, under a tight limit on its error and a loose one on its time."""
    spec = Spec("net.param", inputs=inputs)
    run = asking.profile(as_before(spec, tasks.describe(spec), old)[0], "reference", baseline, runs=1)
    return [f"{x.severity}: {x.text}" for x in rulings(run, limits_of(1e-3), old, 1e9) if x.severity]


@pytest.mark.parametrize("baseline", ["reference", "none"])
def test_changed_weights_are_noticed_on_the_old_input(old, baseline):
    assert again(old, baseline=baseline) == []
    weigh(1.05)
    (ruling,) = again(old, baseline=baseline)
    assert ruling.startswith("error: reference, against the saved outputs: output_error<=0.001 is not met: it is 0.0")


def test_what_cannot_be_compared_fails(old, tmp_path):
    shapes = "the shape is 3x4x4, and was 3x6x10"
    assert [x.startswith("error") and shapes in x for x in again(old, InputSpec(shape=(3, 4, 4)))] == [True, True]
    assert ["of another input" in x for x in again(old, InputSpec(file="b.png"))] == [True]
    (tmp_path / "net.bin").unlink()
    assert [x.startswith("error") and "seeded, and were real" in x for x in again(old)] == [True, True]


def test_an_input_that_is_gone_leaves_its_shape(old, tmp_path):
    (tmp_path / "a.png").unlink()
    spec, gone = as_before(Spec("net.param"), tasks.describe(Spec("net.param")), old)
    assert (gone, tasks.describe(spec).blobs["x"].shape) == (["a.png"], (3, 6, 10))


def test_a_report_without_fingerprints_proves_nothing(old):
    (ruling,) = again(replace(old, inputs=()))
    assert ruling.startswith("error: ")
    assert "keeps too little of its outputs" in ruling


def test_a_report_cannot_choose_a_device(old, tmp_path):
    document = json.loads((tmp_path / "old.json").read_text())
    document["runs"][0]["config"] = "ncnn,on=adb"
    (tmp_path / "old.json").write_text(json.dumps(document))
    with pytest.raises(InputError, match="add -c ncnn,on=adb"):
        _ = SavedRuns("old.json").configs


@pytest.mark.parametrize("size", [5, 61, 1000, 600_000])
def test_sketches_keep_distances(size):
    x, spike = noise(size), np.eye(1, size, size // 2)[0]
    for change in (noise(size, 1), np.ones(size), spike, x):
        y = (x + 0.01 * change).astype(np.float32)
        exact = np.linalg.norm(y - x) / np.linalg.norm(x)
        assert Sketch.of(y).distance(Sketch.of(x)) == pytest.approx(exact, rel=1e-4 if size <= 61 else 0.3)


def test_the_signs_of_a_sketch_never_change():
    assert Sketch.of(np.arange(1, 9, dtype=np.float32)).sums == (1, -2, -3, 4, 5, 6, -7, 8)
