import csv
import math
from dataclasses import replace

import numpy as np
import pytest
from graphs import conv, graph, layer_rows, source

import layerscope
from layerscope import InputError, Report
from layerscope.engine.judge.grounds import Grounds
from layerscope.engine.judge.limits import Limit, Unjudged, run_figures
from layerscope.engine.judge.outcomes import Point, Sweep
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
        ("psnr_db", "in quotes"),  # what a shell leaves of an unquoted psnr_db>=30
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
    grounds = Grounds()
    for values in inputs:
        grounds.add({"y": np.float32(values)})
    return grounds.unjudged


def test_one_input_with_a_detection_is_enough():
    assert not why_unjudged([np.zeros((0, 6)), np.ones((1, 6))])


def test_a_sweep_chooses_within_its_limits_and_never_by_an_emulated_time():
    figures = {"emulated": (1, 9, True), "large": (2, 8, False), "small": (3, 5, False)}
    points = tuple(
        Point(config=name, device="", time_ms=time, samples_ms=(), load_ms=0, error=0, peak_bytes=size, emulated=fake)
        for name, (time, size, fake) in figures.items()
    )
    sweep = Sweep(Spec("net.param"), "reference", points)
    assert [point.config for point in (sweep.best()["time"], *sweep.frontier("error"))] == ["large", "large"]
    assert replace(sweep, required=(Limit("peak_bytes", 6),)).best()["time"].config == "small"
    assert replace(sweep, required=(Limit("total_ms", 1.5),)).within() == []
    assert "could not be judged, so it is not met: why." in replace(sweep, unjudged="why").lines(0.1)[-1]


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
    summary, first, second = (tmp_path / "r.html").read_text("utf-8").split("<section>")
    assert [">~" in part for part in (summary, first, second)] == [True, True, False]
    change = change_between(replace(real, samples_ms=(1e6,) * 3), emulated)
    assert (change.clear, change.text) == (False, "emulated")
    assert run_figures(emulated)["total_ms"] == Unjudged("the times are emulated")
