"""What the tracer tells of real ncnn on Vulkan."""

import subprocess
import sys
from pathlib import Path

import asking
import numpy as np
import pytest
from graphs import conv, layer_rows, noise
from troubled import need, open_model, saved_model

import layerscope
from layerscope.engine.config import Config
from layerscope.engine.results.exports.page import write_page
from layerscope.engine.results.exports.trace import write_trace
from layerscope.engine.results.run import RECORDING, SETUP, UNPLACED, WAITING, Kind
from layerscope.engine.runners.ncnn import link, places, runner, zig
from layerscope.engine.runners.ncnn.protocol import Code
from layerscope.engine.runners.ncnn.tracer import build, clocks
from layerscope.engine.runners.registry import prepare
from layerscope.engine.support.errors import EngineError

GPU = "ncnn-vulkan"


@pytest.fixture
def crossing(tmp_path):
    """The file lists two branches against the order in which ncnn runs them, and `Exp` has no shader."""
    lines = ["Split s x>l,r", "Softmax soft r>soft 0=0 1=1", conv("c", "l", 8, 8, kernel=1), "Concat cat c,soft>cat"]
    return saved_model(tmp_path, noise((8, 12, 12)), *lines, "Exp exp cat>exp", "ReLU relu exp>relu")


@pytest.fixture
def small(tmp_path):
    need(GPU)
    return saved_model(tmp_path, noise((4, 6, 6)), "ReLU a x>a", "AbsVal b a>b")


def said(run, topic):
    [text] = [finding.text for finding in run.findings if finding.topic == topic]
    return text


def check_only_the_total(run, reason):
    assert run.total_ms > 0
    assert run.output_error < 1e-6
    assert {row.time_ms for row in layer_rows(run).values()} == {None}
    assert reason in said(run, "untimed")


def test_every_dispatch_is_placed_and_the_rows_add_up(agent, crossing):
    run = asking.profile(crossing, agent.config, runs=3)
    rows = layer_rows(run)
    assert run.output_error < 1e-5
    assert {name: row.dispatches for name, row in rows.items()} == {
        "x": None,
        "s": 0,
        "soft": 4,
        "c": 1,
        "cat": 2,
        "exp": None,
        "relu": 1,
    }
    assert [name for name, row in rows.items() if not row.time_ms] == ["s"]
    assert rows["exp"].engine == "ncnn"
    transfers = [
        (step.kind, step.layer, step.output) for step in run.steps if step.kind in (Kind.UPLOAD, Kind.DOWNLOAD)
    ]
    assert transfers == [
        (Kind.UPLOAD, "s", "x"),
        (Kind.DOWNLOAD, "exp", "cat"),
        (Kind.UPLOAD, "relu", "exp"),
        (Kind.DOWNLOAD, "relu", "relu"),
    ]
    assert [step.layer for step in run.steps if step.kind is Kind.OTHER] == [SETUP, RECORDING, WAITING, "remainder"]
    assert sum(step.time_ms for step in run.steps) == pytest.approx(run.total_ms, rel=0.021)
    assert 0 < run.shaders_ms < run.load_ms
    assert run.dispatch_ms > 0
    assert "With its transfers" in said(run, "crossing")


def test_the_tracer_changes_no_bit_and_breaks_no_rule_of_vulkan(agent, crossing):
    model, config, inputs = open_model(crossing), Config.parse(agent.config), {"x": noise((8, 12, 12))}
    link.connect(config).once(Code.TRACER, lambda: "it is left out")
    with prepare(model, config, {"x": (8, 12, 12)}) as plain:
        expected = plain.run(inputs)["relu"].tobytes()
    of_ncnn = agent.complaints()
    link.disconnect()
    with prepare(model, config, {"x": (8, 12, 12)}) as traced:
        traced.prepare_clocks(inputs)
        assert not traced.unclocked
        for times in (None, np.zeros(len(traced.steps)), np.zeros(len(traced.steps))):
            assert traced.run(inputs, times)["relu"].tobytes() == expected
    assert agent.complaints() == of_ncnn


def test_more_dispatches_than_one_pool_of_queries_holds_are_all_timed(agent, tmp_path):
    lines = [f"ReLU r{number + 1} r{number}>r{number + 1}" for number in range(1100)]
    case = saved_model(tmp_path, noise((4, 1, 1)), "ReLU r0 x>r0", *lines)
    with prepare(open_model(case), Config.parse(agent.config), {"x": (4, 1, 1)}) as chain:
        chain.prepare_clocks(inputs := {"x": noise((4, 1, 1))})
        chain.timed(inputs, times := np.zeros(len(chain.steps)))
    assert sum(step.type == "ReLU" and ms > 0 for step, ms in zip(chain.steps, times, strict=True)) == 1101
    assert not {rule for rule in agent.complaints() if "query" in rule.lower()}


def test_a_layer_has_its_own_time_whatever_the_files_order(tmp_path):
    """The heavy branch does 81 times the work of the light one, and runs second."""
    need(GPU)
    branches = conv("heavy", "r", 16, 16, kernel=9), conv("light", "l", 16, 16, kernel=1)
    case = saved_model(tmp_path, noise((16, 48, 48)), "Split s x>l,r", *branches, "Concat cat light,heavy>cat")
    rows = layer_rows(asking.profile(case, GPU, "none", runs=5))
    assert rows["heavy"].time_min_ms > rows["light"].time_min_ms


def test_memory_is_that_of_the_net_whatever_ran_before(tmp_path):
    need(GPU)

    def peak(side):
        case = saved_model(tmp_path, noise((8, side, side)), conv("a", "x", 8, 16, kernel=1), "Pooling p a>p 4=1")
        return asking.profile(case, GPU, "none", runs=1).peak_bytes / ((8 + 16) * side * side * 4)

    assert all(1 <= peak(side) < 2 for side in (256, 64))


def test_the_exports_hold_the_times_and_the_hosts_rows(small, tmp_path):
    report = layerscope.Report((run := asking.profile(small, GPU, runs=1),))
    report.to_json(tmp_path / "run.json")
    (read,) = layerscope.Report.from_json(tmp_path / "run.json").runs
    assert read.steps == run.steps
    assert (read.shaders_ms, read.dispatch_ms, read.ncnn_version) == (run.shaders_ms, run.dispatch_ms, run.ncnn_version)
    report.to_csv(tmp_path / "run.csv")
    write_trace(report, tmp_path / "trace.json")
    write_page(report, tmp_path / "run.html")
    for name in ("run.csv", "trace.json", "run.html"):
        assert RECORDING in (tmp_path / name).read_text(encoding="utf-8")


def test_a_custom_layer_parts_the_run_and_keeps_its_time(tmp_path):
    need(GPU)
    case = saved_model(tmp_path, noise((4, 8, 8)), "ReLU a x>a", "YoloV5Focus focus a>focus", "AbsVal b focus>b")
    run = asking.profile(case, GPU, runs=1)
    assert all(row.time_ms > 0 for row in layer_rows(run).values())
    assert UNPLACED not in {step.layer for step in run.steps}


def test_work_that_the_survey_did_not_see_is_shown_as_unplaced(small, monkeypatch):
    learn = clocks.GpuClocks.learn

    def misled(self, *survey):
        learn(self, *survey)
        for command, layer in self._survey:
            command.groups += layer == 2

    monkeypatch.setattr(clocks.GpuClocks, "learn", misled)
    run = asking.profile(small, GPU, runs=1)
    [unplaced] = [step for step in run.steps if step.layer == UNPLACED]
    assert unplaced.dispatches >= 1
    assert layer_rows(run)["a"].time_ms > 0
    assert layer_rows(run)["b"].time_ms is None
    assert "could not be tied to a layer" in said(run, "unplaced")


def test_a_gpu_without_timestamps_keeps_its_total_and_memory(small, tmp_path, monkeypatch):
    """The user's own driver is the system's loader, less the timestamps of its queues."""
    (tmp_path / "driver.c").write_text("""#include <dlfcn.h>
        #include <string.h>
        static void (*real)(void*, unsigned*, unsigned (*)[6]);
        static void families(void* gpu, unsigned* count, unsigned (*found)[6]) {
          real(gpu, count, found);
          for (unsigned at = 0; found && at < *count; at++) found[at][2] = 0;
        }
        void* vkGetInstanceProcAddr(void* instance, const char* name) {
          void* (*find)(void*, const char*) = dlsym(dlopen("libvulkan.so.1", RTLD_LAZY), "vkGetInstanceProcAddr");
          if (strcmp(name, "vkGetPhysicalDeviceQueueFamilyProperties")) return find(instance, name);
          real = find(instance, name);
          return families;
        }""")
    subprocess.run(["cc", "-shared", "-fPIC", "driver.c", "-o", "driver.so", "-ldl"], cwd=tmp_path, check=True)
    monkeypatch.setenv("NCNN_VULKAN_DRIVER", str(tmp_path / "driver.so"))
    link.disconnect()
    try:
        run = asking.profile(small, GPU, runs=1)
    finally:
        link.disconnect()
    check_only_the_total(run, "gives no timestamps")
    assert run.peak_bytes > 0


def test_a_board_that_needs_a_compiler_keeps_its_total(small, tmp_path, monkeypatch):
    places.add("board", ["env", f"PATH={Path(sys.executable).parent}:/usr/bin:/bin", "sh", "-c"])
    monkeypatch.setattr(build.platform, "machine", lambda: "another")
    monkeypatch.setattr(zig, "find_spec", lambda name: None)
    monkeypatch.setattr(zig.platformdirs, "user_cache_path", lambda name: tmp_path)
    try:
        check_only_the_total(asking.profile(small, f"{GPU},on=board", runs=1), "pip install ziglang")
    finally:
        link.disconnect()
        places.remove("board")


def test_a_failed_survey_costs_only_the_layers_times(small, monkeypatch):
    def failing(*_):
        raise EngineError("ncnn failed.")

    monkeypatch.setattr(runner.NcnnRunner, "_survey", failing)
    check_only_the_total(asking.profile(small, GPU, runs=1), "one by one failed")


def test_the_times_survive_a_new_agent(small):
    with prepare(open_model(small), Config(GPU), {"x": (4, 6, 6)}) as ready:
        ready.prepare_clocks(inputs := {"x": noise((4, 6, 6))})
        link.disconnect()
        ready.timed(inputs, times := np.zeros(len(ready.steps)))
    assert all(ms > 0 for step, ms in zip(ready.steps, times, strict=True) if step.kind is Kind.LAYER)


def test_an_arm_board_gets_a_tracer_of_its_own(arm, tmp_path):
    case = saved_model(tmp_path, noise((4, 6, 6)), "ReLU a x>a")
    with prepare(open_model(case), Config(GPU, on=arm), {"x": (4, 6, 6)}) as ready:
        ready.prepare_clocks({"x": noise((4, 6, 6))})
    assert not ready.unclocked
    assert [step.dispatches for step in ready.steps if step.type == "ReLU"] == [1]
