import math
import re
from dataclasses import replace
from itertools import count

import asking
import numpy as np
import pytest
from graphs import conv, layer_rows, noise, point
from troubled import big_product, big_sum, need, open_model, quantized, saved_model, scale

from layerscope.app.session import tasks
from layerscope.engine.findings import explained
from layerscope.engine.findings.evidence import Evidence
from layerscope.engine.findings.probes import payoff
from layerscope.engine.inputs.dataset import Sample
from layerscope.engine.judge.judge import Judge, scored
from layerscope.engine.measure.sampler import Timing
from layerscope.engine.ops import OPS
from layerscope.engine.results.run import Importance, Kind
from layerscope.engine.study.probes import Rival
from layerscope.engine.support.units import format_bytes
from layerscope.engine.tasks.profile import _mergeable

HALF = "cpu,precision=fp16s,threads=1"


def profile(case, config, runs=1):
    need(config)
    return asking.profile(case, config, runs=runs)


def about(run, topic):
    """The findings of a topic, each as its layer's name and itself."""
    found = [finding for finding in run.findings if finding.topic == topic]
    return [(None if x.layer_index is None else run.info.layers[x.layer_index].name, x) for x in found]


def with_times(case, run, time_of):
    """The run with made-up times, so that what is said of them does not depend on the machine."""
    total = sum(map(time_of, run.steps))
    steps = tuple(replace(step, time_ms=time_of(step), time_share=time_of(step) / total) for step in run.steps)
    workload = asking.opened(case)
    return explained(Evidence(workload, replace(run, steps=steps), mergeable=_mergeable(workload)))


@pytest.mark.parametrize("config", [HALF, "vulkan,precision=fp16a"])
def test_an_overflow_is_traced_to_its_layer(tmp_path, config):
    run = profile(big_sum(tmp_path), config)
    [(name, finding)] = about(run, "nonfinite")
    assert (name, finding.importance, finding.fixable) == ("sum", Importance.SERIOUS, True)
    assert "its own" in finding.text
    assert "2.05e+06" in finding.text
    assert run.findings[0] is finding
    assert not about(run, "diverges")


def test_one_fp32_run_foretells_the_overflow(tmp_path):
    run = profile(big_sum(tmp_path), "cpu")
    [(name, finding)] = about(run, "headroom")
    assert (name, finding.importance) == ("between", Importance.NOTABLE)
    assert layer_rows(run)["sum"].headroom == pytest.approx(65504 / 2048000, rel=1e-3)
    assert layer_rows(run)["down"].headroom == pytest.approx(65504 / 204.8, rel=1e-3)


def test_an_inherited_infinity_is_not_blamed_on_the_layer(tmp_path):
    """Rounding makes two near values equal, and the division by their difference is only the messenger."""
    lines = ["Split s x>a,b", scale("near", "b", 1.0002), "BinaryOp gap near,a>gap 0=1", "UnaryOp inv gap>inv 0=15"]
    [(name, finding)] = about(profile(saved_model(tmp_path, np.ones((4, 4, 4)), *lines), HALF), "nonfinite")
    assert name == "inv"
    assert "inherited" in finding.text
    assert '"gap"' in finding.text


def test_a_harmless_infinity_does_not_hide_the_harmful_one(tmp_path):
    lines = [scale("low", "x", -4e4), "ReLU gone low>gone", "BinaryOp lift gone>lift 0=0 1=1 2=12.0"]
    case = saved_model(tmp_path, np.full((4, 4, 4), 2), *lines, "UnaryOp exp lift>exp 0=7")
    assert [name for name, _ in about(profile(case, HALF), "nonfinite")] == ["exp"]
    [(name, finding)] = about(profile(replace(case, blobs=("lift",)), HALF), "nonfinite")
    assert (name, finding.importance, finding.fixable) == ("low", Importance.NOTABLE, False)


def test_a_model_that_is_wrong_in_fp32_is_offered_no_fix(tmp_path):
    [(name, finding)] = about(
        profile(saved_model(tmp_path, noise((4, 4, 4)), "UnaryOp root x>y 0=5"), "cpu"), "nonfinite"
    )
    assert (name, finding.fixable) == ("root", False)


def test_a_large_average_is_flagged_for_its_accumulator(tmp_path):
    run = profile(saved_model(tmp_path, np.full((2, 8, 8), 1034.23), "Pooling pool x>y 0=1 1=8"), "cpu")
    [(name, finding)] = about(run, "accumulator")
    assert name == "pool"
    assert "66,191" in finding.text
    smaller = profile(saved_model(tmp_path, np.full((2, 4, 4), 1034.23), "Pooling pool x>y 0=1 1=4"), "cpu")
    assert not about(smaller, "accumulator")


def test_a_dot_product_is_flagged_for_its_accumulator(tmp_path):
    assert [name for name, _ in about(profile(big_product(tmp_path), "cpu"), "accumulator")] == ["dot"]
    [(name, finding)] = about(profile(big_product(tmp_path), "vulkan,precision=fp16a"), "nonfinite")
    assert name == "dot"
    assert "accumulator" in finding.text


@pytest.mark.parametrize("config", [HALF, "vulkan,precision=fp16s", "ncnn-vulkan,precision=fp16s"])
def test_rounding_a_constant_is_called_ordinary(tmp_path, config):
    run = profile(saved_model(tmp_path, np.full((3, 8, 8), 142 / 255), "Split split x>a,b"), config)
    assert run.output_error < 2**-10
    assert {finding.importance for finding in run.findings if finding.saves_ms is None} == {Importance.ORDINARY}
    [(_, finding)] = about(run, "rounding")
    assert ("ordinary rounding" if run.output_error else "exactly") in finding.text


def test_underflow_is_flagged_only_where_it_takes_the_blob(tmp_path):
    run = profile(saved_model(tmp_path, noise((8, 8, 8)), scale("tiny", "x", 1e-5), scale("back", "tiny", 1e4)), "cpu")
    assert [name for name, _ in about(run, "underflow")] == ["tiny"]
    assert layer_rows(run)["tiny"].underflow_share == 1
    run = profile(saved_model(tmp_path, 10 * noise((100, 1, 1)), "Softmax prob x>prob"), "cpu")
    assert layer_rows(run)["prob"].underflow_share > 0.5
    assert not about(run, "underflow")


@pytest.mark.parametrize(("value", "word"), [(math.inf, "infinite"), (0, "zero"), (1e12, "wild")])
def test_the_scale_of_an_all_zero_channel_is_flagged_and_the_output_is_finite(tmp_path, value, word):
    case = quantized(tmp_path, [300, 300, value, 300], dead=[2])
    run = profile(case, "cpu")
    [(name, finding)] = about(run, "int8-scale")
    assert name == "q"
    assert re.search(f"{word}.* weight scale for channel 2", finding.text)
    assert layer_rows(run)["q"].nonfinite == 0
    assert (asking.infer(case, "cpu")["q"][2] == 1).all()


def test_saturation_is_counted_and_its_damage_measured(tmp_path):
    calm = profile(quantized(tmp_path, [300] * 4), "cpu")
    assert not about(calm, "int8-scale") + about(calm, "int8-saturation")
    assert 0.002 < layer_rows(calm)["q"].int8_error < 0.02
    run = profile(quantized(tmp_path, [300] * 4, input_scale=127), "cpu")
    assert layer_rows(run)["q"].saturated_share == np.mean(np.abs(noise((8, 12, 12))) * 127 > 127.5)
    assert [name for name, _ in about(run, "int8-saturation")] == ["q"]
    assert about(run, "int8-damage")[0][1].importance is Importance.NOTABLE


def test_int8_layers_are_ranked_by_damage(tmp_path):
    lines = [conv("fine", "x", 8, 8, more="8=2"), scale("loud", "fine", 30), conv("clipped", "loud", 8, 8, more="8=2")]
    [(name, finding)] = about(profile(saved_model(tmp_path, noise((8, 8, 8)), *lines), "cpu"), "int8-damage")
    assert name == "clipped"
    assert finding.text.index('"clipped"') < finding.text.index('"fine"')


def test_a_wrong_layer_is_ranked_first_and_its_successors_are_not(tmp_path, monkeypatch):
    monkeypatch.setattr(OPS["TanH"], "unary", OPS["Sigmoid"].unary)
    lines = [conv("a", "x", 8, 8), "TanH wrong a>wrong", conv("b", "wrong", 8, 8), conv("c", "b", 8, 8)]
    run = profile(saved_model(tmp_path, noise((8, 12, 12)), *lines), "cpu")
    rows = layer_rows(run)
    assert max(rows.values(), key=lambda step: step.local_rel_error or 0).layer == "wrong"
    assert all(rows[name].local_rel_error < 1e-4 < 0.1 < rows[name].rel_error for name in "bc")
    assert about(run, "diverges") == [("wrong", run.findings[0])]


@pytest.mark.parametrize("engine", ["cpu", "vulkan"])
def test_winograds_extra_memory_matches_the_allocation(tmp_path, engine):
    case = saved_model(tmp_path, noise((128, 8, 8)), conv("wide", "x", 128, 128))
    winograd, plain = (profile(case, f"{engine},conv={kind}", runs=3) for kind in ("winograd43", "direct"))
    extra = 128 * 128 * (36 - 9) * 4
    [(name, finding)] = about(winograd, "winograd")
    assert name == "wide"
    assert f"adds {format_bytes(extra)}" in finding.text
    workspace = layer_rows(winograd)["wide"].workspace_bytes - layer_rows(plain)["wide"].workspace_bytes
    assert winograd.peak_bytes - plain.peak_bytes == pytest.approx(extra + workspace, rel=0.02)
    assert not about(plain, "winograd")


def test_merges_and_awkward_widths_are_named_with_their_cost(tmp_path):
    lines = [conv("odd", "x", 8, 10), "BatchNorm bn odd>bn 0=10", "ReLU relu bn>relu", conv("last", "relu", 10, 7)]
    case = saved_model(tmp_path, noise((8, 8, 8)), *lines, "TanH kept last>kept")
    run = with_times(
        case,
        profile(case, "cpu"),
        lambda step: {"odd": 5, "bn": 3, "relu": 2}.get(step.layer, 0) * (step.kind is Kind.LAYER),
    )
    [(name, merge)], [(odd, packing)] = about(run, "merge"), about(run, "packing")
    assert (name, odd) == ("bn", "odd")
    assert "2 layers" in merge.text
    assert "5.00 ms, 50%" in merge.text
    assert "10 channels" in packing.text
    assert "other" not in packing.text


def test_crossings_and_conversions_are_costed(tmp_path):
    case = saved_model(
        tmp_path, noise((8, 8, 8)), conv("a", "x", 8, 8), "ReLU away a>away 31=16", conv("b", "away", 8, 8)
    )
    run = with_times(case, profile(case, "vulkan,precision=fp16s"), lambda step: 1)
    [(name, crossing)] = about(run, "crossing")
    assert name == "away"
    caused = [step.kind for step in run.steps if step.output in ("a", "away") and step.kind is not Kind.LAYER]
    assert Kind.CONVERT in caused
    assert f"With its transfers and conversions, that takes {1 + len(caused)}.00 ms" in crossing.text
    conversions = sum(step.kind is Kind.CONVERT for step in run.steps)
    assert f"in {conversions} steps" in about(run, "conversion")[0][1].text
    run = profile(case, "vulkan")
    assert bool(about(run, "payoff")) != run.software


def test_the_gpu_pays_off_when_its_lead_covers_its_late_start(tmp_path):
    run = profile(saved_model(tmp_path, noise((4, 4, 4)), "ReLU r x>y"), "reference")
    run = replace(run, load_ms=900, first_run_ms=110)
    assert "after 101 inferences" in payoff(run, Rival(10, Timing(0, [12.0] * 5), Timing(0, [2.0] * 5))).text
    assert "never" in payoff(run, Rival(10, Timing(0, [1.0] * 5), Timing(0, [2.0] * 5))).text


def test_results_that_differ_between_runs_are_found(tmp_path, monkeypatch):
    calls = count()
    monkeypatch.setattr(OPS["TanH"], "reference", lambda self, x: [x + np.float32(next(calls))])
    case = saved_model(tmp_path, noise((4, 4, 4)), "ReLU a x>a", "TanH racy a>racy", "ReLU b racy>b")
    assert [name for name, _ in about(profile(case, "reference"), "repeatability")] == ["racy"]


@pytest.mark.parametrize(("config", "flagged"), [(HALF, True), ("vulkan,precision=fp16s", True), ("cpu", False)])
def test_a_mask_that_fails_in_ncnn_is_flagged(tmp_path, config, flagged):
    case = saved_model(tmp_path, noise((4, 4, 4)), "ReLU a x>a", "ReLU masked a>b 31=3")
    assert [name for name, _ in about(profile(case, config), "mask")] == ["masked"] * flagged


@pytest.mark.parametrize("sample", ["mobile", "residual"])
def test_a_healthy_model_gets_a_short_calm_list(tmp_path, sample):
    case = tasks.sample(sample, str(tmp_path))
    run = with_times(case, profile(case, f"{HALF},fuse=on"), lambda step: step.flops or 0)
    assert len(run.findings) <= 4
    assert {finding.importance for finding in run.findings} == {Importance.ORDINARY}
    assert run.top5_agreement == 5


def test_top5_agreement_applies_to_class_scores_only(tmp_path):
    lines = ["Split s x>a,b", "InnerProduct fc a>fc 0=10 2=100", "ReLU map b>map"]
    case, scores = saved_model(tmp_path, noise((10, 1, 1)), *lines), np.arange(10, dtype=np.float32)

    def shared(blob, own):
        judge = Judge(open_model(case), case)
        mark = judge.mark(Sample("", {}, {}), {blob: own}, {blob: scores})
        return scored(point("cpu", 1), [mark], judge.reader).top5_agreement

    assert shared("fc", np.roll(scores, -2)) == 3
    assert shared("fc", scores * np.nan) == 0
    assert shared("map", scores) is None


@pytest.mark.parametrize("tail", [[], ["BatchNorm bn fc>bn 0=128"], ["Flatten flat fc>flat"]])
def test_an_embedding_gets_a_cosine_and_no_top_five(tmp_path, tail):
    run = profile(saved_model(tmp_path, noise((10, 1, 1)), "InnerProduct fc x>fc 0=128 2=1280", *tail), HALF)
    assert run.top5_agreement is None
    assert 0.9999 < run.embedding_cosine == list(layer_rows(run).values())[-1].cosine < 1
    assert f"cosine similarity is {run.embedding_cosine:.6f}" in about(run, "rounding")[0][1].text


def test_speed_findings_are_ranked_by_their_saving_and_name_their_remedy(tmp_path):
    lines = [conv("odd", "x", 64, 130), "ReLU relu odd>relu", conv("last", "relu", 130, 64)]
    case = saved_model(tmp_path, noise((64, 64, 64)), *lines)
    measured = profile(case, "cpu,threads=1")
    for odd, relu, order in ((30, 20, ["packing", "merge"]), (20, 30, ["merge", "packing"])):
        times = {"odd": odd, "relu": relu, "last": 50}
        run = with_times(case, measured, lambda step, t=times: t.get(step.layer, 0) * (step.kind is Kind.LAYER))
        assert [(x.topic, x.saves_ms) for x in run.findings if x.saves_ms] == list(zip(order, (30, 20), strict=True))
        assert {x.topic: x.remedy for x in run.findings if x.remedy} == dict.fromkeys([*order, "float"], "tune")


def test_a_softmax_holds_scores_at_any_width(tmp_path):
    run = profile(
        saved_model(tmp_path, noise((10, 1, 1)), "InnerProduct fc x>fc 0=128 2=1280", "Softmax p fc>p"), "cpu"
    )
    assert (run.top5_agreement, run.embedding_cosine) == (5, None)


def test_a_constant_without_values_is_no_merge(tmp_path):
    case = saved_model(tmp_path, noise((4, 4, 4)), conv("c", "x", 4, 4), "MemoryData m >m", "BinaryOp add c,m>y")
    assert not about(profile(case, "cpu"), "merge")
