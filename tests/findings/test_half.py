"""An fp16 verdict says whom it is about, and warns only of what ncnn does."""

import asking
import numpy as np
import pytest
from graphs import noise
from troubled import big_sum, crash_ncnn, hide_ncnn, loud_convolution, need, saved_model

from layerscope.engine.results.run import Importance
from layerscope.engine.study.study import Study

GPU, PHONE = "vulkan,precision=fp16a", "cpu,precision=fp16a,threads=1"


def findings(case, config):
    need(config)
    run = asking.profile(case, config, runs=1)
    return [(x.topic, x.layer_index and run.info.layers[x.layer_index].name, x) for x in run.findings]


def of_topic(found, topic):
    return [(name, finding) for kind, name, finding in found if kind == topic]


def wide_softmax(folder):
    return saved_model(folder, 0.3 * noise((1, 2, 4096)), "ReLU before x>before 0=1.0", "Softmax prob before>y 0=2 1=1")


@pytest.mark.parametrize("real", [True, False])
def test_where_ncnn_is_wrong_and_we_are_right_that_comes_first(tmp_path, monkeypatch, real):
    need("ncnn-vulkan,precision=fp16a") if real else hide_ncnn(monkeypatch)
    found = findings(wide_softmax(tmp_path), GPU)
    topic, name, first = found[0]
    assert (topic, name, first.importance, first.fixable) == ("ncnn", "prob", Importance.SERIOUS, True)
    assert first.text.startswith("In ncnn 1." if real else "Mimicking ncnn on Vulkan")
    [(_, ours)] = of_topic(found, "rounding")
    assert (ours.text.startswith("On Layerscope's own vulkan engine"), "ordinary" in ours.text) == (True, False)


def test_a_toggle_does_not_run_the_counterpart_again(tmp_path, monkeypatch):
    case, asked, score = saved_model(tmp_path, noise((4, 4, 4)), "TanH t x>y"), [], Study.score
    monkeypatch.setattr(Study, "score", lambda *given: asked.append(1) or score(*given))
    first, second = (of_topic(findings(case, config), "ncnn") for config in (GPU, f"{GPU},storage=image"))
    assert (first, len(asked), first[0][1].importance) == (second, 1, Importance.ORDINARY)
    np.save(tmp_path / "x.npy", noise((4, 4, 4), seed=1))
    assert of_topic(findings(case, GPU), "ncnn") != first
    assert not of_topic(findings(case, "vulkan"), "ncnn")


def test_a_crash_of_ncnn_costs_only_its_figure(tmp_path, monkeypatch):
    need("ncnn-vulkan,precision=fp16a")
    crash_ncnn(monkeypatch)
    found = findings(wide_softmax(tmp_path), GPU)
    mimicked, crashed = (finding.text for _, finding in of_topic(found, "ncnn"))
    assert (mimicked.startswith("Mimicking"), crashed.startswith("In real ncnn, the model did not run")) == (True, True)


def exp_then_log(folder):
    return saved_model(folder, 15 + noise((4, 4, 4)), "Exp e x>e", "Log l e>l", "ReLU r l>y")


def test_our_own_overflow_is_not_laid_at_ncnns_door(tmp_path):
    found = findings(exp_then_log(tmp_path), "cpu,precision=fp16s")
    assert found[0][2].text.startswith("On Layerscope's own cpu engine")
    assert "ncnn keeps this layer in fp32" in found[0][2].text
    assert "the outputs are within" in of_topic(found, "ncnn")[0][1].text


@pytest.mark.parametrize("config", ["cpu", "vulkan", PHONE])
def test_nothing_is_foretold_of_layers_that_ncnn_keeps_in_fp32(tmp_path, config):
    norm = "InstanceNorm n x>y 0=2 1=1e-5 2=0", 5 * noise((2, 64, 64))
    pool = "Pooling p x>y 0=1 4=1", np.full((2, 64, 64), 20)
    for make in (
        exp_then_log,
        *(lambda folder, x=x, line=line: saved_model(folder, x, line) for line, x in (norm, pool)),
    ):
        assert not [finding for _, _, finding in findings(make(tmp_path), config) if "overflow" in finding.text]


@pytest.mark.parametrize(("config", "layer"), [("cpu", "between"), ("vulkan", "sum")])
def test_an_overflow_is_foretold_where_ncnn_narrows_the_blob(tmp_path, config, layer):
    assert [name for name, _ in of_topic(findings(big_sum(tmp_path), config), "headroom")] == [layer]


@pytest.mark.parametrize(
    ("config", "level", "fires"),
    [("cpu", 3500, True), ("cpu", 500, False), ("cpu,conv=gemm", 3500, False), ("vulkan", 3500, False)],
)
def test_winograds_growth_is_foretold(tmp_path, config, level, fires):
    found = of_topic(findings(loud_convolution(tmp_path, level), config), "winograd-overflow")
    assert [name for name, _ in found] == ["conv"] * fires


def test_winograds_growth_is_named_as_the_cause(tmp_path):
    _, name, first = findings(loud_convolution(tmp_path), PHONE)[0]
    assert (name, first.text.startswith("Mimicking ncnn on an Arm CPU"), "Winograd's transform" in first.text) == (
        "conv",
        True,
        True,
    )
