"""Several configurations are one study, and a run belongs to the files that it measured."""

from itertools import pairwise

import asking
import pytest
from graphs import conv, graph, noise, source
from troubled import FP32_TAG, saved_model

import layerscope
from layerscope.app.session import tasks
from layerscope.engine.config import Config
from layerscope.engine.results.run import layer_steps
from layerscope.engine.runners.planned import PlannedRunner
from layerscope.engine.tasks.requests import Profile

CONFIGS = ["cpu", "cpu,precision=fp16s", "cpu,precision=bf16"]


@pytest.fixture
def model(tmp_path):
    return graph(tmp_path, source((4, 8, 8)), conv("a", "x", 4, 4), conv("y", "a", 4, 4))


@pytest.mark.parametrize("room", [0, 1 << 40])
def test_all_runs_show_the_sample_with_the_largest_error(model, monkeypatch, room):
    monkeypatch.setattr("layerscope.engine.study.study.available_bytes", lambda: room)
    runs = layerscope.profile(model, [{"x": noise((4, 8, 8), seed)} for seed in range(6)], CONFIGS, runs=1).runs
    worst = max(runs[-1].inputs, key=lambda result: result.output_error)
    assert [run.config for run in runs] == CONFIGS
    assert {run.shown_input for run in runs} == {worst.name}
    for run in runs:
        (own,) = (result for result in run.inputs if result.name == worst.name)
        assert layer_steps(run)[2].rel_error == pytest.approx(own.output_error)
        assert run.output_error == max(result.output_error for result in run.inputs)


def test_configurations_are_timed_in_turns(model, monkeypatch):
    order, timed = [], PlannedRunner.timed
    monkeypatch.setattr(PlannedRunner, "timed", lambda self, *more: order.append(self) or timed(self, *more))
    layerscope.profile(model, None, CONFIGS, runs=4)
    assert sum(one is not other for one, other in pairwise(order)) >= 4 * len(CONFIGS)


def test_a_configuration_that_cannot_run_loses_none_of_the_others(tmp_path):
    found, configs = {}, [Config.parse(text) for text in ("cpu", "vulkan,device=200", "reference")]
    with pytest.raises(layerscope.Error, match="200"):
        Profile(saved_model(tmp_path, noise((4, 4, 4)), "TanH t x>y"), configs=configs, runs=1)(
            interim=found.__setitem__
        )
    assert {place: run.config for place, run in found.items()} == {0: "cpu", 2: "reference"}
    assert all(run.output_error < 1e-5 and not run.unjudged for run in found.values())


@pytest.mark.parametrize("name", ["net.bin", "net.param", "x.npy"])
def test_a_run_is_not_computed_again_from_changed_files(tmp_path, name):
    spec = saved_model(tmp_path, noise((4, 4, 4)), conv("y", "x", 4, 4, 1), weights=[FP32_TAG, noise(20)])
    run, file = asking.profile(spec, "cpu", runs=1), tmp_path / name
    old = file.read_bytes()
    file.write_bytes(old[:-1] + b" ")
    with pytest.raises(layerscope.InputError, match=f"{name} has changed since this run"):
        tasks.sheets(run.measured_spec, run)
    file.write_bytes(old)
    assert tasks.sheets(run.measured_spec, run)


def test_python_takes_limits_and_sizes(tmp_path):
    spec = saved_model(tmp_path, noise((3, 32, 32)), conv("y", "x", 3, 4, 1), weights=[FP32_TAG, noise(16)])
    model = layerscope.load(spec.path)
    assert layerscope.profile(model, runs=1, require="flops<=1M").reached
    assert not layerscope.profile(model, runs=1, require="flops<=1").reached
    assert not layerscope.fix(model, config="cpu", require="flops<=1").reached
    sweep = layerscope.sweep(model, None, "cpu", sizes=[{"x": (3, 16, 16)}], require="flops<=10k", budget_s=1e6)
    assert sweep.best()["size"].shape == (3, 16, 16)
