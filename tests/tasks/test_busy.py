"""A time from a busy machine is marked, and then neither ranked nor held to a limit."""

import json
import time
from dataclasses import replace

import pytest
from graphs import conv, graph, point, source
from troubled import need

import layerscope
from layerscope.engine.config import Config
from layerscope.engine.judge.against import rulings
from layerscope.engine.judge.limits import Limit
from layerscope.engine.judge.ranking import Ranking
from layerscope.engine.measure.crowding import Crowding
from layerscope.engine.model.spec import Spec
from layerscope.engine.results.change import change_between
from layerscope.engine.runners import runner as runners
from layerscope.engine.runners.planned import PlannedRunner
from layerscope.engine.runners.registry import prepare
from layerscope.engine.support.errors import Severity
from layerscope.engine.support.usage import has_fine_thread_clock, local_usage


@pytest.fixture
def model(tmp_path):
    return graph(tmp_path, source((16, 40, 40)), conv("a", "x", 16, 32), "ReLU b a>b")


@pytest.fixture
def crowded(monkeypatch):
    monkeypatch.setattr(Crowding, "lacked_cores", lambda self, runner: True)


@pytest.mark.parametrize("config", ["cpu,threads=2", "ncnn,threads=2", "reference", "vulkan"])
def test_every_engine_marks_it_and_the_report_keeps_it(model, crowded, tmp_path, config):
    need(config)
    layerscope.profile(model, None, config, runs=3).to_json(tmp_path / "run.json")
    (run,) = layerscope.Report.from_json(tmp_path / "run.json").runs
    assert run.busy
    assert "busy" in [finding.topic for finding in run.findings]
    assert change_between(run.steps[-1], run.steps[-1]).text == "busy machine"


@pytest.mark.parametrize("config", ["cpu,threads=1", "ncnn,threads=1"])
def test_one_thread_is_timed_by_its_own_clock_instead(model, crowded, config):
    need(config)
    assert layerscope.profile(model, None, config, runs=3).runs[0].busy != has_fine_thread_clock()


def test_the_time_in_which_the_thread_did_not_run_is_left_out(model, monkeypatch):
    monkeypatch.setattr(runners, "perf_counter", iter([0, 9]).__next__)
    monkeypatch.setattr(runners, "thread_time", iter([5, 7]).__next__)
    monkeypatch.setattr(PlannedRunner, "run", lambda *given: {})
    with prepare(model, Config(threads=1), {}) as runner:
        runner.leaves_out_waits = True
        assert runner.timed({}) == 2000


def test_a_model_that_computes_nothing_is_not_timed_by_a_clock_that_moves_in_ticks(tmp_path, monkeypatch):
    monkeypatch.setattr("layerscope.engine.runners.planned.has_fine_thread_clock", lambda: False)
    monkeypatch.setattr(runners, "thread_time", lambda: 0.015625)
    model = graph(tmp_path, source((3, 4, 4)), "Noop a x>a")
    assert layerscope.profile(model, None, "cpu", runs=3).runs[0].total_ms > 0


def test_the_counters_of_a_machine_include_our_agent(model):
    need("ncnn")
    if not local_usage():
        pytest.skip("this machine keeps no counters")
    before = time.process_time()
    with prepare(model, Config("ncnn"), {}) as runner:
        usage = runner.usage()
    assert len(usage.own_s) >= 2
    assert max(usage.own_s.values()) >= before


def test_a_busy_time_shows_no_change():
    fast, slow = point("cpu", 1, samples_ms=(1,) * 5), point("cpu", 3, samples_ms=(3,) * 5)
    assert change_between(fast, slow).clear
    assert not change_between(fast, replace(slow, busy=True)).clear
    assert not change_between(replace(slow, busy=True), fast).clear


def test_a_busy_time_is_not_ranked():
    busy, quiet = point("cpu", 1, error=0.001, busy=True), point("ncnn", 2, error=0.01)
    ranking = Ranking(Spec("net.param"), (quiet, busy))
    assert ranking.best() == {"time": quiet, "error": busy}
    assert ranking.frontier("error") == [quiet]
    assert ranking.proposed() is quiet
    assert "1 configuration are not ranked" in ranking.lines()[-1]


@pytest.mark.parametrize(("now", "before", "reason"), [(True, False, "Run it again"), (False, True, "Save it anew")])
def test_a_busy_time_passes_no_limit_on_slowdown(now, before, reason):
    (ruling,) = rulings(point("cpu", 2, busy=now), (), point("cpu", 3, busy=before), 1.1)
    assert ruling.severity is Severity.ERROR
    assert reason in ruling.text


@pytest.mark.parametrize("bound", [1, 3])
def test_a_busy_time_neither_meets_nor_exceeds_a_limit(bound):
    (ruling,) = rulings(point("cpu", 2, busy=True), [Limit("total_ms", bound), Limit("output_error", 0.1)])
    assert ruling.severity is Severity.ERROR
    assert f"total_ms<={bound} could not be judged" in ruling.text


@pytest.mark.parametrize(("share", "busy"), [(0.6, True), (0.1, False)])
def test_an_older_report_is_busy_if_most_of_its_time_is_in_no_layer(model, tmp_path, share, busy):
    path = tmp_path / "old.json"
    layerscope.profile(model, runs=1).to_json(path)
    document = json.loads(path.read_text())
    del document["runs"][0]["busy"]
    document["runs"][0]["steps"][-1] |= {"time_ms": 20, "time_share": share}
    path.write_text(json.dumps(document))
    assert layerscope.Report.from_json(path).runs[0].busy is busy
