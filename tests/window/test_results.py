import numpy as np
import pytest
from PIL import Image
from PySide6.QtCore import QPoint, QPointF, Qt
from PySide6.QtGui import QWheelEvent
from PySide6.QtWidgets import QFileDialog

from layerscope import Report
from layerscope.app.window.input_dialog import InputDialog


@pytest.fixture
def view(desk):
    """The results of a classifier in bf16, on a dropped folder."""
    (folder := desk.folder / "photos").mkdir()
    for number, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (3, 9, 14, 3), np.uint8)):
        Image.fromarray(pixels >> 2 * number).save(folder / f"{number}.png")
    desk.open()
    desk.window.documents.drop([str(folder)])
    desk.click("Apply", desk.window.findChild(InputDialog))
    desk.run(precision="bf16")
    return desk.show("Results")


def test_a_dropped_folder_is_listed_worst_first_and_choosing_shows_an_inputs_errors(desk, view):
    run = desk.state.current.run
    errors = {result.name: result.output_error for result in run.inputs}
    assert "3 photos" in desk.toolbar.input_button.text()
    assert view.sheet.name == run.shown_input == max(errors, key=errors.get)
    assert not any(view.inputs.item(row).icon().isNull() for row in range(3))
    before = desk.column("rel_error")

    view.inputs.setCurrentRow(2)
    desk.settle()
    assert view.sheet.name == min(errors, key=errors.get)
    assert desk.state.comparison.current_steps[4].rel_error == errors[view.sheet.name]
    assert desk.column("rel_error") != before
    assert f"errors are on {view.sheet.name}" in desk.texts(desk.bench.headline)

    desk.menu("Save Runs", desk.folder / "runs.json")
    assert Report.from_json(desk.folder / "runs.json").runs[0].steps == run.steps
    view.inputs.setCurrentRow(0)
    desk.settle()
    assert desk.column("rel_error") == before


def test_labels_zoom_exports_and_another_task(desk, view, monkeypatch):
    (labels := desk.folder / "words.txt").write_text("<b>cat\n" * 10)
    desk.will_choose(labels)
    desk.click("Labels…")
    assert [note for _, note, _ in view.pictures.panes] == ["<b>cat"] * 2

    place, none = QPointF(view.pictures.width() / 4 + 20, 100), QPoint()
    no_keys = Qt.MouseButton.NoButton, Qt.KeyboardModifier.NoModifier, Qt.ScrollPhase.NoScrollPhase, False
    view.pictures.wheelEvent(QWheelEvent(place, place, none, QPoint(0, 360), *no_keys))
    assert view.pictures.zoom == 2
    assert view.pictures.centre.x() > 0.5

    monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: str(desk.folder / "out"))
    desk.click(view.export_button)
    assert len(list((desk.folder / "out").glob("*.png"))) == 6

    view.task_box.textActivated.emit("embed")
    desk.settle()
    assert list(desk.state.current.run.metrics) == ["cosine"]
    assert list(view.sheet.pictures) == ["baseline", "run", "difference"]
    desk.menu("HTML Report", desk.folder / "report.html")
    assert (desk.folder / "report.html").read_text().count("<img") == 3 * 2 + 3 * 3

    view.task_box.textActivated.emit("detect")
    desk.settle()
    assert "No decoder knows" in desk.notice("error")
    assert view.task_box.currentText() == "embed"


def test_a_pictures_range_can_be_chosen(desk):
    desk.open(desk.write("Input data 0 1 data 0=16 1=16 2=3", "Sigmoid out 1 1 data out"))
    desk.session.change(task="image")
    desk.settle()
    narrow = desk.run(precision="bf16")
    desk.show("Results").range_box.textActivated.emit("0 to 255")
    desk.settle()
    wide = desk.state.current.run
    assert wide.value_range == (0, 255)
    assert wide.metrics["psnr_db"] == pytest.approx(narrow.metrics["psnr_db"] + 48.13, abs=0.1)
