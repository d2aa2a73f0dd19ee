"""Runs: their names and labels, and any number of them side by side."""

import csv
import threading
from base64 import b64encode
from dataclasses import replace

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QInputDialog, QPushButton
from window import made_up

from layerscope.app.session import profiling, state
from layerscope.app.views.plots.layers import Figure
from layerscope.engine.model.spec import InputSpec, Spec
from layerscope.engine.results.report import Report
from layerscope.engine.support.errors import Problem, Severity


def show(desk, *runs):
    desk.state.add_runs(runs)
    desk.settle()


def test_a_name_is_shown_and_saved(desk, monkeypatch):
    show(desk, made_up.run(made_up.forked()))
    desk.state.toggle_pin(desk.state.current)
    monkeypatch.setattr(QInputDialog, "getText", lambda *_, **__: (" as  shipped ", True))
    desk.menu("Name This Run")
    assert (desk.bench.runs.list.item(0).text(), desk.state.pinned) == ("#1 as shipped", desk.state.runs)
    desk.menu("Save Runs", desk.folder / "runs.json")
    assert Report.from_json(desk.folder / "runs.json").runs[0].name == "as shipped"


def test_labels_say_only_what_tells_runs_apart(desk):
    info = made_up.forked()
    larger = replace(info, blobs=info.blobs | {"data": replace(info.blobs["data"], shape=(3, 16, 16))})
    cat, dog = (Spec("net.param", inputs=(InputSpec(file=f"photos/{name}.jpg"),)) for name in ("cat", "dog"))
    show(desk, made_up.run(info, subject=cat), made_up.run(info, subject=dog, device="Pixel 7"))
    assert [*map(desk.bench.runs.where, desk.state.runs)] == ["cat.jpg · Some CPU", "dog.jpg · Pixel 7"]
    show(desk, made_up.run(larger, subject=cat))
    assert desk.bench.runs.where(desk.state.current) == "3×16×16 · cat.jpg · Some CPU"


def test_a_software_driver_is_known_by_its_field_and_in_an_old_report_by_its_name(desk):
    show(desk, made_up.run(made_up.forked(), device="Software Inc. GPU"), made_up.run(made_up.forked(), software=True))
    assert [*map(desk.bench.runs.where, desk.state.runs)] == ["Software Inc. GPU", "software · Some CPU"]
    Report((made_up.run(made_up.forked(), device="pipe, software driver"),)).to_json(path := desk.folder / "old.json")
    path.write_text(path.read_text().replace('"software":', '"absent":'))
    assert Report.from_json(path).runs[0].software


def test_a_problem_offers_its_remedy_whatever_its_words(desk):
    desk.open(desk.write("Input x 0 1 x 0=4", "ReLU a 1 1 x a", "ReLU b 1 1 x b", "Odd c 2 1 a b y"))
    offered = [button.text() for button in desk.bench.findings.findChildren(QPushButton) if button.isVisible()]
    assert offered == ["Add a plugin…", "Optimize"]
    worded = Problem(Severity.WARNING, "net.param", "Odd.", "Neither a plugin nor optimize helps.")
    desk.state.show_model(replace(desk.state.model, problems=(worded,)), desk.state.spec)
    desk.settle()
    assert not any(button.isVisible() for button in desk.bench.findings.findChildren(QPushButton))


def test_the_list_removes_the_run_on_delete_and_no_other_view_does(desk):
    show(desk, made_up.run(made_up.forked()), made_up.run(made_up.forked()))
    for widget, left in ((desk.bench.table.grid, 2), (desk.bench.runs.list, 1)):
        widget.setFocus()
        desk.qtbot.keyClick(widget, Qt.Key.Key_Delete)
        assert len(desk.state.runs) == left


def test_pinned_runs_stand_side_by_side_in_the_table_and_the_charts(desk):
    show(desk, *(made_up.run(made_up.forked(), times=(0, time, 0, 6, 1, 1)) for time in (9, 8, 7, 2)))
    for entry in desk.state.runs[:3]:
        desk.state.toggle_pin(entry)
    desk.settle()
    assert desk.bench.headline.title.text() == "Run #4 vs #1, #2, #3"
    times = [desk.column(f"time_ms{run}")[1] for run in ("", "#1", "#2", "#3")]
    assert times == ["2.00 ms", "9.00 ms", "8.00 ms", "7.00 ms"]
    table = desk.bench.table.table
    assert [table.bar(table.rows[1], key) for key in ("time_ms", "time_ms#1")] == [2 / 9, 1]
    desk.state.toggle_pin(desk.state.runs[0])
    charts = desk.show("Charts").panel
    assert charts.heights[charts.charts[Figure.TIME]][1] == 8
    assert len(set(charts.run_colours().values())) == 3


def test_the_inspector_leaves_out_an_unrelated_models_layer(desk):
    other = made_up.model("Input x > x", "ReLU stem x > a", *(f"ReLU r{n} a > b{n}" for n in range(4)))
    show(desk, made_up.run(replace(other, path="other.param")), made_up.run(made_up.forked()))
    desk.select("stem")
    assert "Run #1" not in desk.inspected()


def test_a_split_and_a_view_take_no_memory_and_the_csv_has_the_window(desk):
    layers = "Input x 0 1 x 0=8 1=8 2=3", "Convolution conv 1 1 x y 0=8 1=3 11=1 3=2 6=72", "Split fork 1 2 y a b"
    desk.open(desk.write(*layers, "Flatten flat 1 1 a c", "Pooling all 1 1 b d 0=1 4=1"))
    desk.run(pack="1")
    desk.select("fork")
    memory = dict(zip(desk.column("type"), desk.column("memory"), strict=True))
    assert desk.column("kernel")[desk.column("layer").index("flat")] == "view"
    assert memory["Split"] == memory["Flatten"] == "0 B" != memory["Convolution"]
    desk.menu("CSV Table", desk.folder / "out.csv")
    with (desk.folder / "out.csv").open(encoding="utf-8-sig") as file:
        rows = {x["layer"]: (x["kernel_size"], x["stride"], x["input"]) for x in csv.DictReader(file)}
    assert (rows["conv"], rows["all"]) == (("1x3", "2x2", "made up"), ("", "", "made up"))


def test_opening_and_closing_models_never_goes_back_to_an_earlier_run(desk):
    desk.open()
    desk.run()
    for count in (1, 2):
        layers = (f"ReLU r{n} 1 1 b{n} b{n + 1}" for n in range(count))
        desk.open(desk.write("Input b0 0 1 b0 0=4", *layers, name=f"{count}.param"))
        assert desk.state.model.name == f"{count}.param"
    for name in desk.bench.centre.names * 2:
        desk.show(name).setFocus()
        assert desk.state.current is None
    desk.will_answer("Discard")
    desk.menu("Close")
    assert desk.state.model is None


def test_the_side_panels_keep_their_widths_on_a_second_launch(new_desk):
    widths = []
    for _ in range(2):
        desk = new_desk()
        desk.state.add_runs([made_up.run(made_up.forked())])
        desk.settle()
        if not widths:
            desk.bench.resizeDocks([desk.bench.docks["Runs"]], [350], Qt.Orientation.Horizontal)
            desk.settle()
        widths.append([dock.width() for dock in desk.bench.docks.values()])
        desk.session.settings.docks = b64encode(desk.bench.saved_layout()).decode()
        desk.session.save_settings()
    assert (widths[1], widths[0][0]) == (widths[0], 350)


def test_the_toolbar_fits_a_small_screen_with_long_names(desk):
    show(desk, made_up.run(replace(made_up.forked(), name="W" * 90), device="W" * 90))
    desk.toolbar.input_button.setText(desk.toolbar.open_button.text() + "0" * 6)
    assert desk.toolbar.minimumSizeHint().width() <= 1366


def test_an_error_in_the_model_is_spelt_out_once(desk):
    desk.open(desk.write("Input x 0 1 x 0=4", "Unheard new 1 1 x y"))
    desk.click(desk.toolbar.run_button)
    message = desk.state.model.problems[0].message
    assert desk.texts(desk.window).count(message) == 1
    desk.window.notices.withdraw("model")
    desk.settle()
    assert message in desk.texts(desk.bench.findings)


def test_a_run_comes_to_share_the_open_model_off_the_windows_thread(desk, monkeypatch):
    desk.open()
    model, threads = desk.state.model, set()
    monkeypatch.setattr(profiling, "sharing", lambda *x: threads.add(threading.current_thread()) or state.sharing(*x))
    assert desk.run().info is model
    assert threads
    assert threading.main_thread() not in threads
