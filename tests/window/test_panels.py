"""What the toolbar, the list of runs, the table and the inspector show."""

import csv
import io
from dataclasses import replace

import numpy as np
import pytest
from PySide6.QtCore import QPoint, Qt, QUrl
from PySide6.QtGui import QAction, QGuiApplication, QTextDocumentFragment
from PySide6.QtWidgets import QLabel, QMenu

from layerscope.app.views.plots.charts import KINDS
from layerscope.app.views.plots.panel import Panel
from layerscope.app.views.plots.roofline import RooflineView
from layerscope.app.views.table.columns import TABLE_COLUMNS
from layerscope.app.widgets.figures import file_noun
from layerscope.app.widgets.theme import DARK, LIGHT
from layerscope.engine.config import OPTIONS
from layerscope.engine.ir.backend import Device
from layerscope.engine.results.run import Finding, Importance, Kind, Run, Step
from layerscope.engine.support.process import Worker
from layerscope.engine.tasks.weights import summarize

PLAIN_GPU = Device("vulkan", 0, "Pipe (software)", True, lacks={"precision=fp16a": "it has no 16-bit arithmetic"})


def made_up_run(model, times, config="cpu", **fields):
    """`times` has one median for each layer, and the samples spread 2% around it."""

    def samples(time):
        return tuple(time * factor for factor in (0.98, 0.99, 1, 1.01, 1.02))

    steps = tuple(
        Step(kind=Kind.LAYER, layer_index=x.index, layer=x.name, type=x.type, time_ms=time, samples_ms=samples(time))
        for x, time in zip(model.layers, times, strict=True)
    )
    total = {"total_ms": sum(times), "samples_ms": samples(sum(times))}
    return Run(model=model.name, config=config, info=model, steps=steps, **{"device": "Chip"} | total | fields)


@pytest.fixture
def two_runs(desk):
    desk.open()
    first = made_up_run(desk.state.model, (0, 8, 1, 2, 4), peak_bytes=4096, output_error=0)
    second = made_up_run(desk.state.model, (0, 4, 1.01, 3, 4), "cpu,pack=4", peak_bytes=3072, output_error=1e-3)
    desk.state.add_runs([first, second])
    desk.settle()
    return desk


def item(desk, key, text):
    box, position = desk.find(key, text)
    return box.items.item(position)


def test_every_option_has_a_control_and_each_refusal_a_reason(desk):
    desk.open()
    desk.session.unavailable["ncnn"] = "Install it."
    desk.state.set_devices([Device("cpu", 0, "Chip"), PLAIN_GPU])
    assert set(OPTIONS) == {*desk.toolbar.boxes, "on", "device", "version"}
    assert not desk.toolbar.boxes["cores"].isEnabled()
    assert "only to vulkan" in desk.toolbar.boxes["storage"].toolTip()
    for key, text, reason in [("cores", "big", "only to ncnn"), ("engine", "ncnn", "Install it.")]:
        assert not item(desk, key, text).isEnabled()
        assert reason in item(desk, key, text).toolTip()

    desk.choose(precision="fp16a", pack="4", threads="1", engine="vulkan")
    assert str(desk.session.config) == "vulkan,pack=4"
    assert desk.toolbar.boxes["precision"].currentText() == "fp32"
    assert "no 16-bit arithmetic" in item(desk, "precision", "fp16a").toolTip()


def test_without_a_vulkan_driver_the_window_runs_on_the_cpu_and_says_why(new_desk, monkeypatch):
    for name in ("VK_ICD_FILENAMES", "VK_DRIVER_FILES"):
        monkeypatch.setenv(name, "absent.json")
    with Worker() as side:
        desk = new_desk(side)
    assert "Models run on cpu" in desk.notice("devices")
    assert "driver" in desk.notice("devices")
    assert not item(desk, "engine", "vulkan").isEnabled()


def test_changes_are_shown_only_beyond_the_noise(two_runs):
    assert two_runs.column("time_change") == ["", "−4.00 ms", "no clear change", "+1.00 ms", "no clear change"]
    changes = two_runs.bench.headline.changes
    assert [label.text() for label in changes.values()] == ["20% less time", "−1.00 KiB", "was 0"]
    two_runs.state.add_runs([two_runs.state.current.run])
    two_runs.settle()
    assert changes["Time"].text() == "no clear change"


def test_a_pinned_run_is_the_one_compared_with(two_runs):
    desk, runs = two_runs, two_runs.bench.runs.list

    def click(row, x):
        place = QPoint(x, runs.visualItemRect(runs.item(row)).center().y())
        desk.qtbot.mouseClick(runs.viewport(), Qt.MouseButton.LeftButton, pos=place)
        desk.settle()

    click(1, runs.viewport().width() - 16)
    desk.state.add_runs([made_up_run(desk.state.model, (0, 1, 1, 1, 1))])
    desk.settle()
    assert desk.bench.headline.title.text() == "Run #3 vs #1"
    click(1, 40)
    assert desk.bench.headline.title.text() == "Run #2 vs #1"
    assert desk.toolbar.boxes["pack"].currentText() == "4"


def test_removing_a_run_can_be_undone(two_runs):
    runs = two_runs.state.runs
    two_runs.menu("Remove This Run")
    assert two_runs.state.runs == runs[:1]
    two_runs.click("Undo")
    assert two_runs.state.runs == runs


def test_the_table_sorts_filters_and_keeps_the_selection(two_runs):
    desk, view = two_runs, two_runs.bench.table
    desk.select("pool")
    view.grid.horizontalHeader().sectionClicked.emit(view.table.keys.index("time_ms"))
    assert desk.column("layer") == ["conv", "dense", "pool", "relu", "data"]
    assert [view.table.bar(row, "time_ms") for row in view.table.rows][1:3] == [1, 0.75]
    assert [index.row() for index in view.grid.selectionModel().selectedRows()] == [2]
    desk.qtbot.keyClicks(view.filter, "INNER")
    assert desk.column("layer") == ["dense"]
    assert view.caption.text().startswith("1 of 5 rows")
    assert desk.state.layer.name == "pool"


def test_a_table_that_was_hidden_scrolls_to_the_selection_in_a_longer_model(desk):
    layers = ["Input b0 0 1 b0", *(f"ReLU r{n} 1 1 b{n} b{n + 1}" for n in range(300))]
    desk.open(desk.write(*layers[:100]))
    desk.show("Charts")
    desk.open(desk.write(*layers, name="long.param"))
    desk.select("r290")
    grid = desk.show("Layers").grid
    assert grid.viewport().rect().contains(grid.visualRect(grid.model().index(291, 0)).center())


def test_the_table_is_copied_with_plain_numbers(two_runs):
    two_runs.bench.table.show_column("time_before", True)
    two_runs.click("Copy")
    rows = list(csv.DictReader(io.StringIO(QGuiApplication.clipboard().text()), delimiter="\t"))
    assert [rows[1][f"Time{kind} (ms)"] for kind in ("", " before", " change")] == ["4", "8", "-4"]
    assert rows[2]["Time change (ms)"] == "no clear change"


def test_the_inspector_shows_every_run_and_leads_to_neighbours(two_runs):
    two_runs.select("conv")
    assert "Time 4.00 ms −4.00 ms" in two_runs.inspected()
    assert "Run #1 cpu Chip Time 8.00 ms" in two_runs.inspected()
    assert "layer:2" in two_runs.bench.inspector.text.toHtml()
    two_runs.bench.inspector.text.anchorClicked.emit(QUrl("layer:2"))
    assert two_runs.state.layer.name == "relu"


def test_two_models_are_compared_layer_by_layer(two_runs):
    desk = two_runs
    layers = "Input data 0 1 data 0=12 1=12 2=3", "Pooling renamed 1 1 data pool 0=1 4=1", "Sigmoid new 1 1 pool y"
    desk.open(desk.write(*layers, name="twin.param"))
    desk.state.add_runs([made_up_run(desk.state.model, (0, 1, 1))])
    desk.settle()
    assert desk.column("time_change") == ["", "−2.00 ms", ""]
    assert [desk.bench.runs.where(entry) for entry in desk.state.runs[1:]] == ["net.param · Chip", "twin.param · Chip"]
    desk.bench.runs.list.setCurrentRow(1)
    desk.settle()
    assert desk.state.model.name == "net.param"


def test_many_findings_come_a_page_at_a_time(two_runs):
    findings = tuple(Finding("topic", Importance.NOTABLE, f"Remark {number}.") for number in range(20))
    two_runs.state.add_runs([replace(two_runs.state.current.run, findings=findings)])
    two_runs.settle()
    assert "Remark 19." not in two_runs.texts(two_runs.bench.findings)
    two_runs.click("Show more (13 left)")
    assert "Remark 19." in two_runs.texts(two_runs.bench.findings)


@pytest.mark.parametrize("name", ["<img src=x onerror=alert(1)>", "=1+1", '<b>"R&D"</b>'])
def test_a_layers_name_stays_text(desk, name):
    desk.open()
    model = desk.state.model
    layers = tuple(replace(layer, name=name, outputs=(*layer.outputs, name), text=name) for layer in model.layers)
    model = replace(model, name=name, layers=layers)
    findings = (Finding("topic", Importance.SERIOUS, name, 1),)
    desk.state.add_runs([made_up_run(model, (1,) * 5, name, device=name, findings=findings)])
    desk.select(name)
    for label in desk.window.findChildren(QLabel):
        if name in label.text():
            assert label.textFormat() == Qt.TextFormat.PlainText
    assert name in desk.texts(desk.bench.findings)
    assert desk.inspected().count(name) == 3
    cell = desk.bench.table.table.index(0, 1)
    tips = (
        cell.data(Qt.ItemDataRole.ToolTipRole),
        desk.bench.runs.list.item(0).toolTip(),
        desk.bench.inspector.name.toolTip(),
    )
    assert all(name in QTextDocumentFragment.fromHtml(tip).toPlainText() for tip in tips)
    desk.click("Copy")
    copied = list(csv.reader(io.StringIO(QGuiApplication.clipboard().text()), delimiter="\t"))[1][1]
    assert copied == ("'" + name if name[0] == "=" else name)


def test_every_view_opens_and_the_window_still_fits_a_small_screen(desk):
    desk.open()
    desk.run()
    for pages in (desk.bench.centre, desk.bench.details):
        for name in pages.names:
            desk.menu(name)
            assert pages.currentWidget() is pages.open(name)
            assert pages.currentWidget().isVisible()
    assert desk.window.minimumSizeHint().width() <= 1366
    assert desk.window.minimumSizeHint().height() <= 660


def test_ordinary_findings_share_one_line_that_opens(two_runs):
    desk, panel = two_runs, two_runs.bench.findings
    wrong = Finding("nonfinite", Importance.SERIOUS, "The outputs are NaN. A sum overflows.", 1)
    usual = [Finding("topic", Importance.ORDINARY, f"Remark {number}.", number) for number in range(3)]
    desk.state.add_runs([replace(desk.state.current.run, findings=(wrong, *usual))])
    desk.settle()
    assert {"The outputs are NaN.", "A sum overflows.", "3 ordinary findings"} <= set(desk.texts(panel).splitlines())
    assert "Remark" not in desk.texts(panel)
    desk.click(panel.ordinary_line)
    assert "Remark 2." in desk.texts(panel)
    desk.click(panel.cards[-1])
    assert desk.state.selected == 2
    desk.click(panel.ordinary_line)
    assert "Remark 2." not in desk.texts(panel)


@pytest.mark.parametrize(
    ("headline", "detail"),
    [
        ("The error is 0.5.", "It grows. Fix it."),
        ('The outputs differ from "v1. final.param" at "a.".', "Convert it again."),
        ("One sentence, within 1.9e-03.", ""),
        ('A name has one " in it. So all is the headline.', ""),
    ],
)
def test_a_findings_headline_is_its_first_sentence(headline, detail):
    finding = Finding("topic", Importance.NOTABLE, f"{headline} {detail}".strip())
    assert finding.headline == headline
    assert finding.detail == detail


def test_a_split_has_a_row_only_while_it_is_selected_or_searched_for(desk):
    desk.open(desk.write("Input x 0 1 x 0=8", "Split fork 1 2 x a b", "BinaryOp sum 2 1 a b y"))
    view = desk.bench.table
    assert desk.column("layer") == ["x", "sum"]
    desk.select("fork")
    assert desk.column("layer") == ["x", "fork", "sum"]
    assert [index.row() for index in view.grid.selectionModel().selectedRows()] == [1]
    desk.select("sum")
    assert desk.column("layer") == ["x", "sum"]
    view.filter.setText("split")
    assert desk.column("layer") == ["fork"]


def test_the_columns_menu_lists_every_column_in_a_group(two_runs):
    view = two_runs.bench.table
    groups = {x.title(): [item.text() for item in x.actions()] for x in view.column_menu.findChildren(QMenu)}
    assert list(groups) == ["Layer", "Time", "Memory", "Error", "How it ran", "Range of values"]
    assert sum(map(len, groups.values())) == len(TABLE_COLUMNS)
    assert "Time before" in groups["Time"]
    view.column_actions["time_before"].trigger()
    assert "time_before" in view.table.keys
    view.column_menu.aboutToShow.emit()
    assert view.column_actions["time_before"].isChecked()
    assert not view.column_actions["cosine"].isChecked()


def test_the_timeline_the_roofline_and_the_samples_are_kinds_of_chart(two_runs):
    assert two_runs.bench.details.names == ["Layers", "Totals", "Memory", "Charts"]
    charts = two_runs.show("Charts")
    for kind in KINDS:
        panel = charts.show_kind(kind.name)
        two_runs.settle()
        assert [x for x in charts.findChildren(Panel) if x.isVisible()] == [panel]
        assert isinstance(panel, kind.panel)
    assert not panel.is_empty
    assert charts.choice.isVisible()
    assert not charts.findChild(RooflineView).measure_button.isVisible()


@pytest.mark.parametrize("enlarged", ["centre", "details"])
def test_panels_keep_their_widths_as_tabs_change(two_runs, enlarged):
    bench, pages = two_runs.bench, getattr(two_runs.bench, enlarged)
    sizes = [dock.size() for dock in bench.docks.values()]
    two_runs.click(pages.enlarge_button)
    for name in pages.names * 2:
        two_runs.show(name)
        assert bench.docks["Runs"].width() == sizes[0].width()
    two_runs.click(pages.enlarge_button)
    assert [dock.size() for dock in bench.docks.values()] == sizes


def test_the_graph_gets_over_a_quarter_of_a_small_window(two_runs):
    graph, window = two_runs.bench.graph, two_runs.window
    assert graph.width() * graph.height() > 0.28 * window.width() * window.height()


@pytest.mark.parametrize("palette", [LIGHT, DARK], ids=["light", "dark"])
def test_no_other_series_has_a_runs_colour(palette):
    colours = {palette.of_run(position) for position in range(6)}
    assert len(colours) == 6
    assert not colours & {*palette.categories, palette.better, palette.worse, palette.warning, palette.error}


@pytest.mark.parametrize(
    ("names", "noun"), [(["a.JPG", "notes.txt"], "photo"), (["a.npy"], "array"), (["a.png", "b.npy"], "file")]
)
def test_a_set_is_called_by_what_it_holds(names, noun):
    assert file_noun(names) == noun


def test_no_two_menu_entries_share_a_shortcut(desk):
    keys = [key.toString() for action in desk.window.findChildren(QAction) for key in set(action.shortcuts())]
    keys = list(filter(None, keys))
    assert len(keys) == len(set(keys)) > 25


def test_weights_are_summed_up_without_their_non_finite_values():
    values = np.array([0, 0, 1, 3, np.inf, np.nan], np.float32)
    summary = summarize(values)
    assert (summary.minimum, summary.maximum, summary.mean, summary.nonfinite) == (0, 3, 1, 2)
    assert summary.deviation == pytest.approx(values[:4].std())
    assert (summary.histogram[0], summary.histogram[16], summary.histogram[-1], sum(summary.histogram)) == (2, 1, 1, 4)
    assert sum(summarize(np.ones(5, np.int8)).histogram) == 5
