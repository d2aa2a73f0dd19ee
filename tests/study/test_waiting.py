"""What keeps the wait short: the quick baseline, the kept one, the budgets, and times before errors."""

import asking
import numpy as np
import pytest
from graphs import conv, graph, noise, source, write_graph
from troubled import need

import layerscope
from layerscope.app.cli.main import main
from layerscope.app.session import tasks
from layerscope.engine.config import Config
from layerscope.engine.ir.stored import plain
from layerscope.engine.measure import sampler
from layerscope.engine.model.spec import Spec
from layerscope.engine.results import run as runs
from layerscope.engine.results.report import Report
from layerscope.engine.runners.registry import prepare
from layerscope.engine.study import baselines, candidate, probes, study

LAYERS = (
    source((3, 20, 20)),
    conv("a", "x", 3, 96),
    "ReLU b a>b",
    "Split s b>b1,b2",
    conv("c", "b1", 96, 96),
    "Concat d c,b2>d",
    "TanH e d>e",
    conv("f", "e", 192, 96),
)
GPU = "vulkan,precision=fp16s", "vulkan,storage=image,pack=8"
WINOGRAD = "cpu,conv=winograd43"


@pytest.fixture
def spec(tmp_path):
    return Spec(str(write_graph(tmp_path / "net.param", *LAYERS)))


@pytest.fixture
def heavy(monkeypatch):
    monkeypatch.setattr(runs, "_HEAVY_FLOPS", 0)


def errors(run):
    found = (x for step in run.steps for x in (step.rel_error, step.local_rel_error))
    return [x for x in found if x is not None]


@pytest.mark.parametrize("config", ["cpu", "cpu,precision=fp16s", "cpu,pack=4,precision=bf16", "cpu,fuse=on", *GPU])
@pytest.mark.parametrize("room", [0, 1 << 30])
def test_a_heavy_models_baseline_gives_the_references_errors(spec, heavy, monkeypatch, config, room):
    need(config)
    monkeypatch.setattr(baselines, "_MOST_KEPT_BYTES", room)
    monkeypatch.setattr(probes, "_BUDGET_MS", 0)
    quick, exact = (asking.profile(spec, config, against, 1) for against in ("auto", "reference"))
    assert (quick.baseline, exact.baseline) == ("cpu,conv=direct", "reference")
    assert errors(quick) == pytest.approx(errors(exact), abs=2e-6, rel=0.02)


@pytest.mark.parametrize(("room", "times"), [(0, 3), (1 << 30, 2)])
def test_a_toggle_reuses_the_baseline_if_it_fits(tmp_path, monkeypatch, room, times):
    model, streams, stream = graph(tmp_path, *LAYERS), [], baselines.Configured.stream
    monkeypatch.setattr(baselines, "_MOST_KEPT_BYTES", room)
    monkeypatch.setattr(baselines.Configured, "stream", lambda *given: streams.append(1) or stream(*given))
    x = noise((3, 20, 20))
    found = [
        layerscope.profile(model, {"x": x}, ["cpu", "cpu,pack=4"], runs=1),
        layerscope.profile(model, {"x": -x}, runs=1),
    ]
    assert len(streams) == times
    assert all(run.output_error < 1e-4 for report in found for run in report.runs)


def test_a_blob_that_is_kept_outlives_its_place_in_the_arena(tmp_path):
    inputs = {"x": noise((3, 20, 20))}
    with prepare(graph(tmp_path, *LAYERS), Config(), {}) as runner:
        kept = list(runner.stream_stored(inputs))
        runner.run({"x": -inputs["x"]})
        for (_, old), (_, new) in zip(kept, runner.stream(inputs), strict=True):
            assert all(np.array_equal(plain(old[blob]), values) for blob, values in new.items())


def test_a_probe_that_does_not_fit_is_offered(spec, heavy, monkeypatch):
    monkeypatch.setattr(probes, "_BUDGET_MS", 0)
    monkeypatch.setattr(sampler, "_MOST_EXCESS", np.inf)  # or a busy machine could leave too few runs to compare
    short, whole = (
        {x.topic: x.text for x in asking.profile(spec, WINOGRAD, all_probes=every).findings} for every in (False, True)
    )
    assert "what Winograd saves" in short["offered"]
    assert ("offered" in whole, "conv=gemm" in short["winograd"], "conv=gemm" in whole["winograd"]) == (
        False,
        True,
        False,
    )


@pytest.mark.parametrize("config", ["cpu", "ncnn"])
@pytest.mark.parametrize("room", [-1, 1 << 30])
def test_optimizing_loads_each_model_once(spec, monkeypatch, config, room):
    need(config)
    monkeypatch.setattr(study, "_MOST_RESIDENT_BYTES", room)
    loads = []
    monkeypatch.setattr(candidate, "prepare", lambda *given: loads.append(given[0].path.name) or prepare(*given))
    assert asking.optimize(spec, config=config).reached
    assert loads == ["net.param", "net-optimized.param"]


@pytest.mark.parametrize("config", ["cpu", "cpu,precision=fp16s,fuse=on", "reference"])
def test_the_plan_knows_the_peak_of_a_run(spec, config):
    assert tasks.planned_bytes(spec, Config.parse(config)) == asking.profile(spec, config, "none", 1).peak_bytes


def test_a_comparison_that_fails_keeps_the_times(spec, heavy, tmp_path, capfd):
    out = tmp_path / "out.json"
    assert main(["profile", spec.path, "--baseline", "vulkan,device=200", "--runs", "1", "--json", str(out)]) > 1
    printed, (run,) = capfd.readouterr(), Report.from_json(out).runs
    assert (run.total_ms > 0, run.output_error, [x.topic for x in run.findings]) == (True, None, ["unfinished"])
    assert "Peak memory" in printed.out
    assert printed.err.index("an inference") < printed.err.index("error:")
