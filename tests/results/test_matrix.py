"""Runs side by side: in a CSV, in HTML and in a notebook."""

import csv
from dataclasses import replace

import numpy as np
import pytest
from graphs import conv, graph, layer_rows, noise, source
from PIL import Image

import layerscope
from layerscope.engine.config import Config
from layerscope.engine.results.comparison import Comparison, Entry
from layerscope.engine.results.exports.matrix import WHOLE, write_matrix
from layerscope.engine.results.exports.page import write_page
from layerscope.engine.results.exports.tables import heat_map
from layerscope.engine.results.matrix import Measure, headers

SHAPE = (3, 8, 8)
HALF = "cpu,precision=fp16s"


@pytest.fixture
def model(tmp_path, brief_timing):
    return graph(tmp_path, source(SHAPE), conv("c", "x", 3, 8).replace(" c ", " <b> "), "TanH =y c>y")


def table(report, folder):
    write_matrix(report, folder / "matrix.csv")
    with (folder / "matrix.csv").open(encoding="utf-8-sig") as file:
        return {row["layer"]: row for row in csv.DictReader(file)}


def test_alternatives_give_every_combination():
    found = Config.alternatives("vulkan, precision=fp32/fp16s, fuse=on, storage=buffer / image")
    assert [(x.precision, x.storage) for x in found] == [(p, s) for p in ("fp32", "fp16s") for s in ("buffer", "image")]
    assert {x.fuse for x in found} == {"on"}
    assert [x.threads for x in Config.alternatives("cpu,threads=1/auto/1")] == [1, None]


@pytest.mark.parametrize("text", ["cpu,pack=4/5", "cpu,pack=4/", "cpu,storage=buffer/image", "cpu,pack=1/4,pack=8"])
def test_a_mistake_in_alternatives_is_refused(text):
    with pytest.raises(layerscope.InputError, match=f'Configuration "{text}"'):
        Config.alternatives(text)


def test_an_alternative_that_the_engine_lacks_is_named_and_left_out(model):
    report = layerscope.profile(model, configs="cpu,precision=fp32/fp16p/fp16s", runs=1)
    assert [run.config for run in report.runs] == ["cpu", HALF]
    assert [ruling.text.split(":")[0] for ruling in report.rulings] == ["cpu,precision=fp16p is left out"]
    assert headers(report.runs) == [["fp32"], ["fp16s"]]


def test_the_matrix_has_each_layer_in_each_run_and_then_the_whole(model, tmp_path):
    report = layerscope.profile(model, configs=["cpu", HALF], runs=1)
    rows, run = table(report, tmp_path), report.runs[1]
    assert list(rows) == ["x", "<b>", "'=y", WHOLE]
    for key in ("time_ms", "output_bytes", "rel_error", "local_rel_error"):
        assert float(rows["<b>"][f"{key} ({HALF})"]) == pytest.approx(getattr(layer_rows(run)["<b>"], key))
    assert float(rows[WHOLE][f"rel_error ({HALF})"]) == pytest.approx(run.output_error)
    assert float(rows[WHOLE][f"output_bytes ({HALF})"]) == run.peak_bytes


@pytest.mark.parametrize("other", [{"inputs": {"x": noise(SHAPE, 2)}}, {"baseline": "cpu,pack=1"}])
def test_errors_of_another_input_or_baseline_never_stand_beside(model, tmp_path, other):
    usual = {"inputs": {"x": noise(SHAPE)}, "runs": 1}
    first, same = (layerscope.profile(model, configs=config, **usual).runs[0] for config in ("cpu", HALF))
    (odd,) = layerscope.profile(model, configs="cpu,precision=bf16", **usual | other).runs
    rows = table(layerscope.Report((first, same, odd)), tmp_path)
    for row in (rows["<b>"], rows[WHOLE]):
        assert row[f"rel_error ({HALF})"]
        assert row[f"time_ms ({odd.config})"]
        assert not row[f"rel_error ({odd.config})"]
    comparison = Comparison(first.info, (Entry(1, first), Entry(2, odd)))
    assert comparison.compared_steps[1].rel_error is None


def test_a_first_run_on_a_made_up_input_does_not_blank_the_errors_of_the_others(model, tmp_path):
    (first,) = layerscope.profile(model, configs="cpu", runs=1).runs
    (given,) = layerscope.profile(model, {"x": noise(SHAPE)}, HALF, runs=1).runs
    rows = table(layerscope.Report((first, given)), tmp_path)
    for row in (rows["<b>"], rows[WHOLE]):
        assert row[f"rel_error ({HALF})"]
        assert not row["rel_error (cpu)"]


def test_an_emulated_time_takes_no_heat_from_the_real_ones(model):
    (real,) = layerscope.profile(model, configs="cpu", runs=1).runs
    slow = replace(real, emulated=True, steps=tuple(replace(step, time_ms=1e3) for step in real.steps))
    lines = heat_map([real, slow], Measure.TIME).split("<tr>")
    assert sum("/ 0.80)" in line for line in lines) >= 1
    assert not any("background" in line.rpartition("<td")[2] for line in lines)


def test_the_page_and_a_notebook_show_the_heat_map_as_text(model, tmp_path):
    report = layerscope.profile(model, configs=["cpu", HALF], runs=1)
    write_page(report, tmp_path / "page.html", advice="Ship <i>.")
    page = (tmp_path / "page.html").read_text("utf-8")
    assert "Ship &lt;i&gt;." in page
    assert page.count("<summary>") == 4
    for html in (page, report._repr_html_(), report.runs[0]._repr_html_()):
        assert "&lt;b&gt;" in html
        assert "<b>" not in html
    assert len(repr(report)) < 400


def test_rows_are_those_of_the_csv(model, tmp_path):
    report = layerscope.profile(model, baseline="cpu,pack=1", runs=1)
    report.to_csv(tmp_path / "rows.csv")
    with (tmp_path / "rows.csv").open(encoding="utf-8-sig") as file:
        written = list(csv.DictReader(file))
    assert [list(row) for row in report.rows()] == [list(row) for row in written]
    assert written[0]["baseline"] == "cpu,pack=1"


def test_photos_serve_as_inputs_by_their_paths(model, tmp_path):
    (folder := tmp_path / "photos").mkdir()
    for seed in range(3):
        Image.fromarray(np.random.default_rng(seed).integers(0, 256, (9, 9, 3), np.uint8)).save(folder / f"{seed}.png")
    paths = sorted(folder.iterdir())

    def errors(inputs):
        return [x.output_error for x in layerscope.profile(model, inputs, HALF, runs=1).runs[0].inputs]

    scaled = errors([{"x": layerscope.read_image(path, SHAPE, norm=[0.01])} for path in paths])
    assert errors(layerscope.Images(folder, SHAPE, norm=[0.01])) == scaled
    assert errors({"x": layerscope.Images(paths[0], SHAPE, norm=[0.01])}) == scaled[:1]
    assert errors(folder) == errors(paths) == errors([{"x": layerscope.read_image(x, SHAPE)} for x in paths])
    with pytest.raises(layerscope.InputError, match="nowhere"):
        errors(str(tmp_path / "nowhere.png"))
