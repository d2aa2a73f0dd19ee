import csv
import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from graphs import conv, graph, layer_rows, point, source

import layerscope
from layerscope import InputError, Report
from layerscope.engine.inputs.dataset import Sample
from layerscope.engine.judge.judge import Judge, scored
from layerscope.engine.judge.limits import Limit, Unjudged, figures_of
from layerscope.engine.judge.ranking import Ranking
from layerscope.engine.model.graph import Layer, Model
from layerscope.engine.model.spec import Spec
from layerscope.engine.results.change import change_between
from layerscope.engine.results.exports.page import write_page


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        ("flops<=1e9", Limit("flops", 1e9)),
        (" flops <= 1.5G ", Limit("flops", 1.5e9)),
        ("peak_bytes≤64 MiB", Limit("peak_bytes", 64 << 20)),
        ("weight_bytes<=5MB", Limit("weight_bytes", 5e6)),
        ("total_ms<=.5s", Limit("total_ms", 500)),
        ("top1_agreement>=50%", Limit("top1_agreement", 0.5, at_most=False)),
    ],
)
def test_a_limit_is_read_as_people_type_it(text, limit):
    assert Limit.parse(text) == Limit.parse(str(limit)) == limit


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("psnr_db", "in double quotes"),  # what a shell leaves of an unquoted psnr_db>=30
        ("flops<=nan", "not a limit"),
        ("flops<=1e999", "not a value of flops"),
        ("flops<=3ms", "not a value of flops"),
        ("flop<=1", 'Did you mean "flops"'),
    ],
)
def test_a_limit_that_means_nothing_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        Limit.parse(text)


@pytest.mark.parametrize(
    ("value", "at_most", "at_least"),
    [(1, True, False), (2, True, True), (math.inf, False, True), *((x, False, False) for x in (None, math.nan))],
)
def test_only_a_measured_figure_meets_a_limit(value, at_most, at_least):
    assert [Limit("iou", 2, side).judge({"iou": value}).met for side in (True, False)] == [at_most, at_least]


@pytest.mark.parametrize(
    ("inputs", "reason"),
    [
        ([[], []], "detects nothing"),
        ([[0, 0], []], "all zero"),
        ([[1, 2], [1, np.nan]], 'NaN or infinity in "y"'),
        ([], "none of the judged blobs"),
    ],
)
def test_a_broken_or_empty_baseline_proves_nothing(inputs, reason):
    assert reason in why_unjudged(inputs)


def why_unjudged(inputs):
    judge = Judge(Model(Path("net.param"), (Layer(0, "Input", "y", (), ("y",)),)), Spec("net.param", task="tensor"))
    sides = [{"y": np.float32(values)} for values in inputs] or [{}]
    marks = [judge.mark(Sample("", {}, {}), side, side) for side in sides]
    return scored(point("cpu", 1), marks, judge.reader).unjudged


def test_one_input_with_a_detection_is_enough():
    assert not why_unjudged([np.zeros((0, 6)), np.ones((1, 6))])


def test_a_sweep_chooses_within_its_limits_and_never_by_an_emulated_time():
    figures = {"emulated": (1, 9, True), "large": (2, 8, False), "small": (3, 5, False)}
    points = tuple(point(name, time, 0, size, emulated=fake) for name, (time, size, fake) in figures.items())
    sweep = Ranking(Spec("net.param"), points)
    assert [point.config for point in (sweep.best()["time"], *sweep.frontier("error"))] == ["large", "large"]
    assert replace(sweep, limits=(Limit("peak_bytes", 6),)).best()["time"].config == "small"
    assert replace(sweep, limits=(Limit("total_ms", 1.5),)).within() == []
    assert (
        "could not be judged, so it is not met: why."
        in Ranking(sweep.spec, (point("cpu", 1, unjudged="why"),), limits=(Limit("output_error", 0.1),)).lines()[-1]
    )


def test_emulated_times_are_saved_marked_and_never_compared(tmp_path):
    model = graph(tmp_path, source((8, 8, 8)), conv("a", "x", 8, 8))
    report = layerscope.profile(model, None, ["cpu,isa=generic,precision=fp16a", "cpu,isa=generic"], runs=3)
    report.to_json(tmp_path / "r.json")
    report.to_csv(tmp_path / "r.csv")
    write_page(report, tmp_path / "r.html")
    emulated, real = Report.from_json(tmp_path / "r.json").runs
    assert (emulated.emulated, real.emulated) == (True, False)
    assert [row.emulated for row in layer_rows(emulated).values()] == [False, True]
    with open(tmp_path / "r.csv", encoding="utf-8-sig") as file:
        assert [(x["run"], x["layer"]) for x in csv.DictReader(file) if x["emulated"] == "True"] == [("1", "a")]
    summary, _, first, second = (tmp_path / "r.html").read_text("utf-8").split("<section>")
    assert [">~" in part for part in (summary, first, second)] == [True, True, False]
    change = change_between(replace(real, samples_ms=(1e6,) * 3), emulated)
    assert (change.clear, change.text) == (False, "emulated")
    assert figures_of(emulated)["total_ms"] == Unjudged("the times are emulated")
