"""What one toggle keeps for the next, and that it is never used for anything else."""

import gc
import weakref
from dataclasses import replace

import pytest
from graphs import conv, noise, source, with_weights, write_graph
from troubled import need

import layerscope
from layerscope.engine.measure.errors import Errors
from layerscope.engine.measure.ranges import Ranges
from layerscope.engine.model import shapes
from layerscope.engine.runners import planned, plans
from layerscope.engine.study import counterpart, opinion_cache, probes, profiler
from layerscope.engine.study.study import Study

HALF = "cpu,precision=fp16s"
X = {"x": 300 * noise((3, 20, 20))}
TIMES = dict.fromkeys(("time_ms", "time_min_ms", "time_p95_ms", "time_share", "gflops", "samples_ms", "pace", "note"))


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("WIN_PD_OVERRIDE_LOCAL_APPDATA", str(tmp_path / "cache"))
    layers = source((3, 20, 20)), conv("a", "x", 3, 16), "ReLU b a>b", conv("c", "b", 16, 16)
    return with_weights(write_graph(tmp_path / "net.param", *layers))


@pytest.fixture
def calls(monkeypatch):
    """Returns a function that wraps another, and gives the list to which each call of that adds."""

    def watch(owner, name):
        made, real = [], getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given: made.append(name) or real(*given))
        return made

    return watch


def profile(model, config=HALF, inputs=X, **options):
    return layerscope.profile(model, inputs, config, runs=1, **options).runs[0]


def untimed(run):
    return [vars(step) | TIMES for step in run.steps]


@pytest.mark.parametrize("config", [HALF, "cpu,fuse=on,precision=fp16a", "ncnn", "vulkan,precision=fp16s"])
def test_toggling_back_gives_the_same_rows_without_a_walk(path, calls, config):
    need(config)
    model, walks = layerscope.load(path), calls(profiler, "walked")
    first, _, again = (profile(model, each) for each in (config, "cpu,pack=4", config))
    assert len(walks) == 2
    assert untimed(again) == untimed(first)
    assert again.inputs == first.inputs
    assert again.opinions == first.opinions


def test_shared_ranges_are_those_of_a_run_by_itself(path):
    model = layerscope.load(path)
    profile(model, "cpu")
    assert untimed(profile(model)) == untimed(profile(layerscope.load(path)))


def test_the_observers_name_all_that_they_write(path):
    timed, compared = (profile(layerscope.load(path), baseline=baseline) for baseline in ("none", "reference"))
    pairs = zip(untimed(timed), untimed(compared), strict=True)
    written = {name for before, after in pairs for name in before if before[name] != after[name]}
    assert "rel_error" in written
    assert written <= {*Errors.COLUMNS, *Ranges.COLUMNS}


@pytest.mark.parametrize("change", [{"inputs": {"x": -X["x"]}}, {"baseline": "cpu,precision=bf16"}, {"blobs": ["b"]}])
def test_another_input_baseline_or_blob_is_walked_anew(path, change):
    model = layerscope.load(path)
    profile(model)
    assert untimed(profile(model, **change)) == untimed(profile(layerscope.load(path), **change))


def test_a_run_that_gives_other_outputs_is_walked_anew(path, calls, monkeypatch):
    model, walks, run = layerscope.load(path), calls(profiler, "walked"), planned.PlannedRunner.run
    profile(model, "cpu")
    monkeypatch.setattr(planned.PlannedRunner, "run", lambda *given: {x: y + 1 for x, y in run(*given).items()})
    profile(model, "cpu")
    assert len(walks) == 2


@pytest.mark.parametrize(("room", "count"), [(0, 3), (1000, 2)])
def test_a_plan_is_made_once_if_it_fits(path, calls, monkeypatch, room, count):
    monkeypatch.setattr(plans, "_MOST_ACTIONS", room)
    model, made = layerscope.load(path), calls(planned, "Plan")
    for config in ("cpu", "cpu,pack=4", "cpu"):
        profile(model, config, baseline="none")
    assert len(made) == count


def test_a_kept_plan_still_counts_towards_the_load_time(path, monkeypatch):
    model = layerscope.load(path)
    profile(model, "cpu")
    get = plans.KeptPlans.get
    monkeypatch.setattr(plans.KeptPlans, "get", lambda *given: (x := get(*given)) and replace(x, planning_ms=1e6))
    assert profile(model, "cpu").load_ms > 1e6


def test_shapes_are_worked_out_once_for_all_configurations_and_masks(path, calls):
    model, walks = layerscope.load(path), calls(shapes, "_walk")
    layerscope.profile(model, X, ["cpu", HALF], runs=1)
    profile(model.with_masks({1: 3}))
    assert len(walks) == 1


def test_nothing_that_is_kept_holds_on_to_the_model(path):
    model = layerscope.load(path)
    profile(model)
    alive = weakref.ref(model)
    del model
    gc.collect()
    assert alive() is None


def test_an_opinion_outlives_its_model(path, calls):
    scores = calls(Study, "score")
    first, again = (profile(layerscope.load(path)).opinions for _ in range(2))
    assert first == again != ()
    assert len(scores) == len(first)


def other_weights(path, monkeypatch):
    weights = bytearray(path.with_suffix(".bin").read_bytes())
    weights[4] ^= 1
    path.with_suffix(".bin").write_bytes(weights)


def other_graph(path, monkeypatch):
    path.write_text(path.read_text().replace("ReLU b 1 1 a b", "ReLU b 1 1 a b 31=1"))


def other_build(path, monkeypatch):
    monkeypatch.setattr(opinion_cache, "_build", lambda: "another")


def other_ncnn(path, monkeypatch):
    devices = counterpart.devices_for
    monkeypatch.setattr(counterpart, "devices_for", lambda x: [replace(y, details={"ncnn": "1"}) for y in devices(x)])


def damaged_file(path, monkeypatch):
    for file in opinion_cache._path(None).parent.iterdir():
        file.write_bytes(file.read_bytes().replace(b"0.", b"1."))


@pytest.mark.parametrize("change", [other_weights, other_graph, other_build, other_ncnn, damaged_file])
def test_an_opinion_is_taken_anew_after_any_change(path, calls, monkeypatch, change):
    count, scores = len(profile(layerscope.load(path)).opinions), calls(Study, "score")
    change(path, monkeypatch)
    profile(layerscope.load(path))
    assert len(scores) == count > 0


def test_the_opinions_on_disk_are_bounded(path, monkeypatch):
    monkeypatch.setattr(opinion_cache, "_MOST_FILES", 2)
    model = layerscope.load(path)
    for seed in range(4):
        profile(model, inputs={"x": noise((3, 20, 20), seed)})
    assert len(list(opinion_cache._path(None).parent.iterdir())) == 2


@pytest.mark.parametrize(("limit", "count"), [(None, 2), (1.0, 4)])
def test_winograd_is_timed_once_for_all_packings_unless_a_limit_asks_for_all_probes(
    tmp_path, monkeypatch, limit, count
):
    path = with_weights(write_graph(tmp_path / "wide.param", source((192, 8, 8)), conv("y", "x", 192, 192)))
    probed, real = [], probes._timed
    monkeypatch.setattr(probes, "_timed", lambda *given: probed.append(given[1].config) or real(*given))
    configs = "cpu,conv=winograd43,precision=fp32/fp16s,pack=4/8"
    layerscope.profile(layerscope.load(path), {"x": noise((192, 8, 8))}, configs, runs=3, max_error=limit)
    assert len(probed) == count
    assert {config.precision for config in probed} == {"fp32", "fp16s"}
