import csv
import math
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from asking import sweep
from graphs import conv, noise, point
from troubled import big_sum, need, open_model, saved_model

from layerscope import Error
from layerscope.engine.config import Config
from layerscope.engine.judge.ranking import Ranking
from layerscope.engine.model.spec import InputSpec
from layerscope.engine.runners.ncnn.settings import ncnn_settings
from layerscope.engine.runners.planned import PlannedRunner
from layerscope.engine.runners.registry import engine
from layerscope.engine.study.alternatives import configs_to_try

# With `conv=auto`, smaller weights may win Winograd and so take more memory, on some processors.
CONFIGS = [f"cpu,{precision}conv=direct,threads=1" for precision in ("", "precision=fp16s,", "precision=bf16,")]
AMPLE = {"budget_s": 1e6}  # a sweep ends when all is measured, and a slow machine must not end it sooner


@pytest.fixture
def small(tmp_path):
    return saved_model(tmp_path, noise((16, 8, 8)), conv("c", "x", 16, 16))


def test_configurations_take_turns_and_are_all_measured(small, monkeypatch):
    order, shares, run = [], [], PlannedRunner.run
    monkeypatch.setattr(PlannedRunner, "run", lambda self, *more: order.append(self) or run(self, *more))
    result = sweep(small, CONFIGS, progress=lambda _, share: shares.append(share), **AMPLE)
    points = {point.config: point for point in result.points}
    assert [points[config].error for config in CONFIGS] == sorted(point.error for point in result.points)
    assert points[CONFIGS[1]].peak_bytes < points[CONFIGS[0]].peak_bytes
    assert sum(one is not other for one, other in pairwise(order)) >= 3 * len(CONFIGS)
    assert shares == sorted(shares)
    assert 0.7 < shares[-1] <= 1


def test_a_spent_budget_skips_the_rest_and_says_so(small):
    result = sweep(small, budget_s=1e-6)
    assert [point.config for point in result.points] == ["cpu,fuse=on"]
    assert {reason for _, reason in result.skipped} == {"the time budget ran out"}


def test_short_of_memory_they_are_timed_in_groups(small, monkeypatch):
    monkeypatch.setattr("layerscope.engine.study.study.available_bytes", lambda: 0)
    assert {point.config for point in sweep(small, CONFIGS, **AMPLE).points} == set(CONFIGS)


def test_a_set_is_judged_against_one_of_our_engines(small, tmp_path):
    np.save(tmp_path / "other.npy", noise((16, 8, 8), 1))
    both = replace(small, more_inputs=((InputSpec(file=str(tmp_path / "other.npy")),),))
    assert sweep(both, CONFIGS[:1], baseline=CONFIGS[0], **AMPLE).points[0].error == 0


def test_a_refused_or_broken_configuration_never_wins(tmp_path):
    result = sweep(big_sum(tmp_path), [*CONFIGS[:2], "vulkan,device=99"], **AMPLE)
    assert [config for config, _ in result.skipped] == ["vulkan,device=99"]
    assert {point.config for point in (*result.best().values(), *result.frontier("peak_bytes"))} == {CONFIGS[0]}
    with pytest.raises(Error):
        sweep(big_sum(tmp_path), ["vulkan,device=99"])


def test_without_a_baseline_nothing_is_most_accurate_and_an_overflow_still_never_wins(tmp_path):
    result = sweep(big_sum(tmp_path), CONFIGS[:2], baseline="none", **AMPLE)
    assert {name: x.config for name, x in result.best().items()} == {"time": CONFIGS[0], "memory": CONFIGS[0]}
    assert "error" not in " ".join(result.lines())
    result.to_csv(tmp_path / "sweep.csv")
    with (tmp_path / "sweep.csv").open(encoding="utf-8-sig") as file:
        assert [row["error"] for row in csv.DictReader(file)] == ["", ""]


def test_an_error_that_proves_nothing_wins_nothing(small):
    points = point("blind", 1, unjudged="the baseline detects nothing"), point("judged", 2, error=0.01)
    assert Ranking(small, points).best()["error"].config == "judged"


def test_masks_for_vulkan_rule_out_the_cpu_in_fp16(tmp_path):
    result = sweep(saved_model(tmp_path, noise((4, 4, 4)), "ReLU a x>a", "ReLU masked a>b 31=19"), CONFIGS, **AMPLE)
    assert {point.config for point in result.points} == {CONFIGS[0], CONFIGS[2]}
    [(config, reason)] = result.skipped
    assert (config, 'on ReLU "masked" does not work in ncnn\'s CPU engine' in reason) == (CONFIGS[1], True)


def test_only_what_can_matter_to_the_model_is_tried(small, tmp_path):
    tried = configs_to_try(open_model(small), [Config()])
    assert {config.conv for config in tried} >= {"gemm", "winograd43"}
    assert all(config.settings().keys() <= {"fuse", "precision"} for config in tried[:3])
    assert {config.conv for config in configs_to_try(open_model(big_sum(tmp_path)), [Config()])} == {"auto"}


def test_the_frontier_holds_the_unbeaten_points(small):
    figures = {"a": (1, math.inf, 1), "b": (2, 1e-2, 9), "c": (3, 1e-1, 5), "d": (4, 1e-6, 7)}
    result = Ranking(small, tuple(point(name, *own) for name, own in figures.items()))
    assert [[point.config for point in result.frontier(axis)] for axis in ("error", "peak_bytes")] == [
        ["b", "d"],
        ["b", "c"],
    ]
    assert {name: point.config for name, point in result.best(0.05).items()} == {
        "time": "b",
        "memory": "d",
        "error": "d",
    }


def test_the_exported_settings_set_up_real_ncnn():
    config = "cpu,precision=fp16s,pack=1,conv=gemm,isa=generic,threads=3"
    source = ncnn_settings(config, "c++")
    assert "net.opt.use_fp16_storage = true;\nnet.opt.use_fp16_arithmetic = false;" in source
    assert "Not carried over, since ncnn chooses for itself: isa=generic." in source
    need("ncnn")
    scope = {}
    exec("import ncnn\n" + ncnn_settings(config, "python"), scope)
    options = scope["net"].opt
    assert (options.num_threads, options.use_packing_layout, options.use_winograd_convolution) == (3, False, False)


def test_the_exported_settings_of_a_gpu_agree_with_ncnn():
    config = "vulkan,pack=1,device=0,coopmat=off,shared=on"
    source = ncnn_settings(config, "c++", "Mali-G78")
    assert "use_cooperative_matrix = false;\nnet.opt.use_shader_local_memory = true;" in source
    assert ("use_packing_layout" in source, "set_vulkan_device(0)" in source, '"Mali-G78"' in source) == (
        False,
        False,
        True,
    )
    assert "num_threads = ncnn::get_physical_cpu_count();" in ncnn_settings("cpu", "c++")
    need("ncnn-vulkan")
    scope, device = {}, engine("vulkan").devices()[0].name
    exec("import ncnn\n" + ncnn_settings("cpu", "python") + ncnn_settings(config, "python", device), scope)
    assert scope["net"].vulkan_device().info().device_name() in device
