"""Opening, saving, exporting and watching files."""

import importlib.util
import json

import numpy as np
import pytest
from PySide6.QtCore import QMimeData, QPointF, Qt, QUrl
from PySide6.QtGui import QDropEvent, QGuiApplication
from systems import split_command
from troubled import big_sum

import layerscope

DOUBLE = """
from pathlib import Path
from layerscope import CustomLayer

Path(__file__).with_name("loaded").touch()

class Double(CustomLayer):
    def forward(self, x):
        return 2 * x
"""
CUSTOM = "Input data 0 1 data 0=4", "Double twice 1 1 data twice", "InnerProduct dense 1 1 twice out 0=2 2=8"


def drop(desk, *paths):
    data = QMimeData()
    data.setUrls([QUrl.fromLocalFile(str(path)) for path in paths])
    keys = Qt.MouseButton.LeftButton, Qt.KeyboardModifier.NoModifier
    desk.window.dropEvent(QDropEvent(QPointF(), Qt.DropAction.CopyAction, data, *keys))
    desk.settle()


def test_a_report_made_from_python_can_be_fixed(desk):
    model = layerscope.load(big_sum(desk.folder).path)
    loud = {"x": np.full((4, 32, 32), 2000)}
    layerscope.profile(model, loud, "cpu,precision=fp16s", runs=1).to_json(desk.folder / "report.json")
    drop(desk, desk.folder / "report.json")
    desk.click("Fix with masks")
    assert [entry.run.output_error < 0.02 for entry in desk.state.runs] == [False, True]


def test_a_dropped_model_opens_with_its_dropped_weights(desk):
    weights = desk.folder / "other.bin"
    weights.write_bytes(bytes(4 + 4 * 8))
    drop(desk, weights, desk.write("Input data 0 1 data 0=4", "InnerProduct dense 1 1 data out 0=2 2=8"))
    assert desk.state.model.weights_path == str(weights)
    desk.select("dense")
    assert "Zeros 100.0%" in desk.inspected()


def test_a_saved_report_opens_without_the_model(new_desk):
    desk = new_desk()
    desk.open()
    runs = [desk.run(), desk.run(precision="fp16s")]
    assert desk.window.isWindowModified()
    desk.menu("Save Runs", desk.folder / "runs.json")
    assert not desk.window.isWindowModified()
    (desk.folder / "net.param").unlink()

    later = new_desk()
    later.click(later.window.start.recent[str(desk.folder / "runs.json")])
    assert [entry.run.steps for entry in later.state.runs] == [run.steps for run in runs]
    assert later.column("time_ms") == desk.column("time_ms")
    assert not later.toolbar.run_button.isEnabled()
    assert not later.state.unsaved
    later.menu("Copy as Command Line")
    assert "net.param" in QGuiApplication.clipboard().text()
    later.select("conv")
    assert "Statistics need the model's files" in later.inspected()
    later.open(desk.folder / "runs.json")
    assert len(later.state.runs) == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [('{"format": 1, "models": [', "cut short"), ('{"format": 9}', "Upgrade"), ('{"format": 1, "runs": 3}', "damaged")],
)
def test_a_bad_report_is_explained_and_loses_nothing(desk, text, message):
    desk.open()
    (desk.folder / "bad.json").write_text(text)
    desk.open(desk.folder / "bad.json")
    assert message in desk.notice("error")
    assert desk.state.model.name == "net.param"


def test_unsaved_runs_are_not_discarded_without_a_question(desk):
    desk.open()
    desk.run()
    asked = desk.will_answer("Cancel")
    desk.menu("Close")
    assert not desk.window.close()
    assert len(asked) == 2

    desk.will_answer("Save")
    desk.menu("Close", desk.folder / "absent" / "runs.json")
    assert "cannot be written" in desk.notice("error")
    assert len(desk.state.runs) == 1

    desk.will_answer("Discard")
    desk.menu("Close")
    assert desk.state.runs == ()
    assert desk.window.start.isVisible()


def test_the_html_report_and_the_trace_are_exported(desk):
    desk.open()
    desk.run()
    desk.menu("HTML Report", desk.folder / "report.html")
    desk.menu("Perfetto Trace", desk.folder / "trace.json")
    assert "InnerProduct" in (desk.folder / "report.html").read_text("utf-8")
    assert "conv" in {
        event.get("name") for event in json.loads((desk.folder / "trace.json").read_text())["traceEvents"]
    }


def test_a_run_is_copied_as_a_command_line(desk):
    desk.open()
    desk.run(precision="fp16s")
    desk.menu("Copy as Command Line")
    words = ["layerscope", "profile", str(desk.folder / "net.param"), "--config", "cpu,precision=fp16s"]
    assert split_command(QGuiApplication.clipboard().text()) == [*words, "--baseline", "reference"]


def test_a_devices_log_becomes_a_run(desk):
    desk.open()
    (desk.folder / "phone.log").write_text("Convolution conv 2.50ms |\nReLU stranger 0.10ms |\n")
    drop(desk, desk.folder / "phone.log")
    assert desk.column("time_ms")[desk.column("layer").index("conv")] == "2.50 ms"
    assert "stranger" in desk.texts(desk.bench.findings)
    assert desk.run().config == "cpu"


def test_a_changed_model_is_offered_for_reloading(desk):
    desk.open()
    desk.run()
    desk.window.documents.reloader.check()
    assert desk.notice("reload") is None
    desk.write("Input data 0 1 data 0=4", "Sigmoid new 1 1 data out")
    desk.window.documents.reloader.timeout.emit()
    desk.click("Reload")
    assert desk.column("layer") == ["data", "new"]
    assert (desk.notice("reload"), len(desk.state.runs)) == (None, 1)


def test_a_broken_model_is_drawn_and_its_problem_leads_to_the_layer(desk):
    desk.open(desk.write("Input data 0 1 data 0=8 1=8 2=3", "Convolution conv 1 1 data out 0=4 1=1 6=20"))
    assert desk.bench.graph.scene
    assert "net.param:4" in desk.notice("model")
    desk.click(desk.bench.findings.cards[0])
    assert desk.state.layer.name == "conv"
    assert desk.state.model.problems[-1].message in desk.notice("model")
    assert "channels" in desk.inspected()


def test_a_file_that_is_no_model_is_named_for_what_it_is(desk):
    (desk.folder / "page.param").write_text("<!DOCTYPE html><html></html>")
    desk.open(desk.folder / "page.param")
    assert "web page" in desk.notice("error")
    assert desk.window.start.isVisible()


@pytest.mark.skipif(importlib.util.find_spec("pnnx") is not None, reason="the converter is installed")
def test_onnx_without_the_converter_says_how_to_get_it(desk):
    (desk.folder / "net.onnx").write_bytes(b"\x08\x08\x12\x07pytorch\x1a\x032.0:\x00")
    desk.open(desk.folder / "net.onnx")
    assert "pip install --no-deps pnnx" in desk.notice("error")


def test_a_plugin_runs_only_once_the_user_has_added_it(new_desk):
    desk = new_desk()
    plugin, loaded = desk.folder / "double.py", desk.folder / "loaded"
    plugin.write_text(DOUBLE)
    desk.open(desk.write(*CUSTOM))
    assert "Double" in desk.notice("model")
    assert not loaded.exists()
    desk.will_choose(plugin)
    desk.click("Add a plugin…")
    assert desk.run().output_error < 1e-5
    desk.menu("Save Runs", desk.folder / "runs.json")

    (desk.folder / "settings.json").unlink()
    recipient = new_desk()
    recipient.open(desk.folder / "runs.json")
    assert recipient.state.spec.plugins == recipient.state.current.run.subject.plugins == ()
