import csv
import json
import math
import os
from dataclasses import replace
from html.parser import HTMLParser
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest
from graphs import conv, graph, layer_rows, source
from saved import holds

import layerscope
from layerscope import InputError, Report
from layerscope.engine.model.spec import Spec, specs_by_blob
from layerscope.engine.results.exports.page import write_page
from layerscope.engine.results.exports.trace import write_trace
from layerscope.engine.results.upgrade import upgraded_spec
from layerscope.engine.support.units import Unit

PROMISED_COLUMNS = """run model config device step kind layer_index layer type output shape engine kernel precision pack
storage time_ms time_min_ms time_p95_ms time_share flops gflops weight_bytes output_bytes workspace_bytes live_bytes
max_abs_error rel_error local_rel_error cosine nonfinite note headroom underflow_share saturated_share
int8_error emulated kernel_size stride input baseline dispatches""".split()  # noqa: SIM905
NAMES = ["=1+1", "@SUM(A1)", "-2+3", "<img/src=x/onerror=alert(1)>", '卷积,"a"']


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    layers = [f"ReLU {name} b{n}>b{n + 1}" for n, name in enumerate(NAMES)]
    huge = f"BinaryOp huge b{len(NAMES)}>y 0=2 1=1 2=1000000.0"
    model = graph(tmp_path_factory.mktemp("model"), source((3, 8, 8)), conv("b0", "x", 3, 8), *layers, huge)
    return layerscope.profile(model, None, ["cpu", "cpu,precision=fp16s"], runs=2)


def test_the_csv_has_a_row_for_each_step_and_no_formulas(report, tmp_path):
    report.to_csv(tmp_path / "out.csv")
    with open(tmp_path / "out.csv", newline="", encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert list(rows[0]) == PROMISED_COLUMNS
    assert [(row["run"], row["step"]) for row in rows] == [
        (str(number), str(step)) for number, run in enumerate(report.runs, 1) for step in range(len(run.steps))
    ]
    assert {"'=1+1", "'@SUM(A1)", "'-2+3", *NAMES[3:]} <= {row["layer"] for row in rows}
    assert [float(row["rel_error"]) for row in rows if row["type"] == "BinaryOp"][1] == math.inf
    assert rows[-1]["flops"] == ""


def test_the_json_is_strict_and_opens_whole(report, tmp_path):
    report.to_json(tmp_path / "out.json")
    document = json.loads((tmp_path / "out.json").read_text(), parse_constant=pytest.fail)
    assert (document["format"], len(document["models"])) == (1, 1)
    assert set(PROMISED_COLUMNS) <= document["runs"][0]["steps"][0].keys()
    opened = Report.from_json(tmp_path / "out.json")
    assert opened.runs == report.runs
    assert not {"pace", "largest_sum"} & document["runs"][0]["steps"][0].keys()
    assert layer_rows(opened.runs[0])["b0"].pace == report.runs[0].pace != ()
    assert layer_rows(opened.runs[1])["huge"].rel_error == math.inf


def test_numpy_numbers_are_saved_as_numbers(report, tmp_path):
    step = replace(report.runs[0].steps[0], nonfinite=np.int64(3), cosine=np.float32(0.5))
    Report((replace(report.runs[0], steps=(step,), allocations=()),)).to_json(tmp_path / "out.json")
    assert Report.from_json(tmp_path / "out.json").runs[0].steps == (step,)


@pytest.mark.parametrize("name", ["report-format-1.json", "report-format-1-sets.json", "report-format-1-options.json"])
def test_a_saved_report_of_format_1_opens_whole(tmp_path, name):
    saved = Path(__file__).with_name(name)
    Report.from_json(saved).to_json(tmp_path / "again.json")
    assert holds(json.loads((tmp_path / "again.json").read_text()), json.loads(saved.read_text()))
    assert Report.from_json(tmp_path / "again.json").runs == Report.from_json(saved).runs


def test_a_saved_report_keeps_its_sets_names_and_devices():
    runs = Report.from_json(Path(__file__).with_name("report-format-1-sets.json")).runs
    named, emulated, on_a_board, detector, unsaved, from_python = runs
    assert (named.name, named.baseline, named.task) == ("int8, against the original", "original.param", "segment")
    assert [list(result.metrics) for result in named.inputs] == [["iou"]] * 3
    assert (emulated.emulated, emulated.made_up, on_a_board.conditions.threads) == (True, True, 1)
    assert (detector.decoder, detector.info.cut_at, unsaved.subject.origin) == ("rows", ("head",), "original.param")
    assert (from_python.subject.is_from_memory, "NaN" in from_python.unjudged) == (True, True)


def test_a_saved_report_keeps_its_options_versions_and_times_on_the_gpu():
    runs = Report.from_json(Path(__file__).with_name("report-format-1-options.json")).runs
    full, half, old_ncnn, new_ncnn, on_a_board, dumped, exported, decoder = runs
    assert (full.config, half.config) == ("vulkan,storage=image", "vulkan,precision=fp16s,storage=image")
    assert (half.value_range, list(half.unreadable), len(half.opinions)) == ((0, 1), ["torn.png"], 1)
    assert (old_ncnn.ncnn_version, new_ncnn.ncnn_version) == ("1.0.20250503", "1.0.20261020")
    assert min(new_ncnn.shaders_ms, new_ncnn.dispatch_ms, layer_rows(new_ncnn)["y"].time_ms) > 0
    assert layer_rows(new_ncnn)["y"].dispatches == 2  # its padding, and itself
    assert {"setup", "recording", "waiting"} <= {step.layer for step in new_ncnn.steps if step.kind == "other"}
    assert (on_a_board.conditions.threads, on_a_board.conditions.throttled) == (1, None)
    assert (dumped.baseline, dumped.findings[0].topic) == ("app.raw", "app")
    assert (exported.info.metadata.classes, exported.task, exported.task_guessed) == (2, "classify", False)
    assert (decoder.info.states, decoder.info.context.past) == (("k", "v"), 3)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[: len(text) // 2], "cut short or damaged"),
        (lambda text: text.replace('"format": 1', '"format": 2'), "format 2.*Upgrade"),
        (lambda text: text.replace('"kind": "upload"', '"kind": 7'), r"damaged.*kind"),
        (lambda text: text.replace('"layer_index": 1,', '"layer_index": 99,'), "a layer that its model lacks"),
        (lambda text: text.replace('"model_index": 0', '"model_index": 3'), "belongs to no model"),
        (lambda text: "[1, 2]", "not a Layerscope report"),
        (lambda text: "[" * 100_000, "not a Layerscope report"),
    ],
)
def test_a_damaged_report_is_explained(report, tmp_path, damage, message):
    path = tmp_path / "out.json"
    report.to_json(path)
    path.write_text(damage(path.read_text()))
    with pytest.raises(InputError, match=rf"out\.json.*{message}"):
        Report.from_json(path)


def test_a_failed_write_keeps_the_old_file(report, tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    (tmp_path / "out.csv").write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(InputError, match=r"out\.csv.*No space"):
        report.to_csv(tmp_path / "out.csv")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("out.csv", "old")]


def test_names_are_text_in_the_html(report, tmp_path):
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append(tag)
    parser.handle_data = texts.append
    hostile = replace(report.runs[0], model="</title><img>", device="<img>", config="<img>")
    write_page(Report((*report.runs, hostile)), tmp_path / "out.html")
    parser.feed((tmp_path / "out.html").read_text("utf-8"))
    assert set(NAMES) <= set(texts)
    assert (tags.count("img"), tags.count("script"), tags.count("table")) == (0, 1, 8)


def test_the_trace_lays_the_steps_end_to_end(report, tmp_path):
    write_trace(report, tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text(), parse_constant=pytest.fail)["traceEvents"]
    slices = [event for event in events if event["ph"] == "X" and event["pid"] == 2]
    assert all(a["ts"] + a["dur"] <= b["ts"] for a, b in pairwise(slices))
    total = sum(step.time_ms for step in report.runs[1].steps)
    assert slices[-1]["ts"] + slices[-1]["dur"] == pytest.approx(total * 1000, abs=0.1)
    assert len({event["tid"] for event in slices}) == 2  # the CPU, and transfers


@pytest.mark.parametrize(
    ("unit", "value", "text"),
    [
        (Unit.MILLISECONDS, 0.0123, "12.3 µs"),
        (Unit.MILLISECONDS, 0.99999, "1.00 ms"),
        (Unit.MILLISECONDS, 2500, "2.50 s"),
        (Unit.BYTES, 512, "512 B"),
        (Unit.BYTES, 3 << 19, "1.50 MiB"),
        (Unit.OPERATIONS, 774_000_000, "774 M"),
        (Unit.ERROR, math.inf, "∞"),
        (Unit.ERROR, 0.00123, "1.2e-03"),
        (Unit.SHARE, None, ""),
    ],
)
def test_figures_are_readable(unit, value, text):
    assert unit.format(value) == text


@pytest.mark.parametrize("second_release", [False, True])
def test_a_spec_of_the_first_release_keeps_its_noise_its_seeds_and_its_smooth_images(second_release):
    inputs = [{"blob": "a", "seed": 5}, {"blob": "a", "seed": 0}, {"blob": "b", "file": "b.png", "seed": 0}]
    saved = {"path": "net.param", "inputs": inputs}
    if second_release:  # which opened that report, and saved it again
        saved |= {"more_inputs": [], "implied": [{"seed": 0, "antialias": True}]}
    spec = msgspec.convert(upgraded_spec(saved), Spec)
    merged = specs_by_blob(SimpleNamespace(path="", inputs=["a", "b", "c"]), spec.inputs)
    assert {blob: given.seed for blob, given in merged.items()} == {"a": 5, "b": 0, "c": 0}
    assert merged["b"].antialias
