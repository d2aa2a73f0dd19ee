import numpy as np
import pytest
from PIL import Image
from PySide6.QtCore import Qt
from PySide6.QtGui import QGuiApplication

from layerscope import InputError
from layerscope.app.notation import parse_per_channel, parse_shape
from layerscope.app.window.input_dialog import InputDialog
from layerscope.engine.model.spec import InputSpec

SHAPELESS = "Input data 0 1 data", "Convolution conv 1 1 data out 0=4 1=1 6=12"


def dialog_of(desk):
    [dialog] = [dialog for dialog in desk.window.findChildren(InputDialog) if dialog.isVisible()]
    return dialog


def retype(desk, field, text):
    field.selectAll()
    desk.qtbot.keyClicks(field, text)


@pytest.mark.parametrize("text", ["3x8x9", "3×8×9", " 3, 8, 9 ", "(3, 8, 9)", "[3 8 9]", "3 X 8 X 9"])
def test_shapes_are_read_as_people_write_them(text):
    assert parse_shape(text) == (3, 8, 9)


@pytest.mark.parametrize(("text", "numbers"), [("", ()), ("1/4", (0.25,)), ("[1, 2.5 3e1]", (1, 2.5, 30))])
def test_numbers_are_read_as_people_write_them(text, numbers):
    assert parse_per_channel(text) == numbers


@pytest.mark.parametrize(
    ("parse", "text"),
    [(parse_shape, text) for text in ("3x", "0x4", "-1x4", "1.5", "9" * 5000)]
    + [(parse_per_channel, text) for text in ("1/0", "nan", "one", "0,5")],
    ids=lambda value: str(value)[:12] if isinstance(value, str) else "",
)
def test_nonsense_is_refused(parse, text):
    with pytest.raises(InputError):
        parse(text)


def test_a_dropped_model_is_profiled_and_a_similar_one_keeps_the_input(desk):
    desk.window.documents.drop([str(desk.write(*SHAPELESS))])
    desk.settle()
    assert desk.state.current.run.info.blobs["data"].shape == (3, 320, 320)
    desk.click("Choose the input…")
    dialog = dialog_of(desk)
    dialog.sizes.activated.emit(dialog.sizes.findText("3x224x224"))
    retype(desk, dialog.mean, "{0.5f, 0.5f, 0.5f}")
    retype(desk, dialog.norm, "0.5")
    desk.click("Correct the numbers", dialog)
    assert (dialog.mean.text(), dialog.norm.text()) == ("127.5, 127.5, 127.5", "0.00784314")
    desk.until(lambda: dialog.values.text().startswith("3x224x224, from -") and dialog.picture.pixmap().width())
    desk.click("Apply", dialog)

    desk.window.documents.drop([str(desk.write(*SHAPELESS, "ReLU r 1 1 out y", name="next.param"))])
    desk.settle()
    assert "carried over from net.param" in desk.notice("error")
    desk.menu("Copy as C++")
    source = QGuiApplication.clipboard().text()
    for part in (
        "PIXEL_RGB, w, h, 224, 224)",
        "{127.5f, 127.5f, 127.5f}",
        'input("data", in0)',
        'extract("y", outputs[0])',
    ):
        assert part in source

    desk.window.documents.drop([str(desk.write("Input x 0 1 x", "Convolution c 1 1 x y 0=99999 1=1 6=299997"))])
    desk.settle()
    assert len(desk.state.runs) == 2


def test_a_dropped_export_opens_and_the_dialog_shows_what_its_metadata_implies(desk):
    desk.open()
    (folder := desk.folder / "best_ncnn_model").mkdir()
    desk.write(name="best_ncnn_model/model.ncnn.param")
    (folder / "metadata.yaml").write_text(f"task: classify\nimgsz: 12\nnames: {list('abcdefghij')}")
    desk.drop(folder)
    assert desk.state.spec.path == str(folder / "model.ncnn.param")
    assert "10 classes; photos are RGB from 0 to 1" in desk.inspected()
    desk.menu("Input")
    dialog = dialog_of(desk)
    assert dialog.fit.currentText() == "Crop"
    assert dialog.preset.currentText() == "0 to 1, RGB (YOLO)"
    dialog.preset.activated.emit(dialog.preset.findText("0 to 255, RGB"))
    assert dialog.preset.currentText() == "0 to 255, RGB"
    desk.click("Apply", dialog)
    assert desk.state.spec.inputs[0].norm == (1,)


def test_an_inner_blob_is_fed(desk):
    desk.open(desk.write(*SHAPELESS, "Convolution last 1 1 out y 0=1 1=1 6=4"))
    desk.menu("Input")
    retype(desk, dialog_of(desk).start, "out")
    desk.click("Apply and run", dialog_of(desk))
    assert desk.state.current.run.info.inputs == ("out",)


def test_a_model_without_a_shape_is_drawn_and_says_what_is_assumed(desk):
    desk.open(desk.write(*SHAPELESS))
    assert desk.bench.graph.scene
    assert "3×320×320 is assumed" in desk.notice("model")
    desk.click("Choose the input…")
    dialog = dialog_of(desk)
    assert dialog.reader.text() == 'Goes into Convolution "conv", which takes 3 channels.'
    retype(desk, dialog.shape, "3 by 4")
    desk.click("Apply and run", dialog)
    assert "is not a shape" in dialog.fault.text()
    retype(desk, dialog.shape, "2x3x4x4")
    desk.click("Apply and run", dialog)
    assert "batch of 2" in dialog.fault.text()
    retype(desk, dialog.shape, "3x4x5")
    desk.qtbot.keyClick(dialog.shape, Qt.Key.Key_Return)
    desk.settle()
    assert desk.state.comparison.current_steps[1].shape == "4x4x5"
    assert desk.notice("model") is None


def test_an_image_and_its_preset_are_remembered_until_the_image_is_gone(new_desk):
    desk = new_desk()
    photo, model = desk.folder / "photo.png", desk.write(*SHAPELESS)
    Image.fromarray(np.zeros((6, 7, 3), np.uint8)).save(photo)
    desk.open(model)
    desk.window.documents.drop([str(photo)])
    dialog = dialog_of(desk)
    dialog.preset.activated.emit(dialog.preset.findText("ImageNet mean, BGR (Caffe)"))
    assert (dialog.mean.text(), dialog.order.currentText()) == ("104, 117, 123", "BGR")
    desk.click("Apply", dialog)

    later = new_desk()
    later.open(model)
    assert later.state.spec.inputs == (InputSpec("data", str(photo), mean=(104, 117, 123), bgr=True),)
    assert later.toolbar.input_button.text().strip() == "3×6×7, photo.png"

    photo.unlink()
    later.open(model)
    assert later.state.spec.inputs == ()
    assert "photo.png" in later.notice("error")


def test_a_pattern_shapes_many_inputs_at_once(desk):
    inputs = [f"Input {name} 0 1 {name}" for name in ("x", "cache_k", "cache_v")]
    desk.open(desk.write(*inputs, "Concat all 3 1 x cache_k cache_v out"))
    desk.click("Choose the input…")
    dialog = dialog_of(desk)
    desk.click("Apply and run", dialog)
    assert 'Input "x" still needs a shape' in dialog.fault.text()
    retype(desk, dialog.shape, "1")
    retype(desk, dialog.pattern, "cache_*")
    retype(desk, dialog.shape, "4")
    desk.click("Apply and run", dialog)
    assert desk.state.current.run.info.blobs["out"].shape == (9,)


def test_chosen_blobs_are_the_ones_that_run(desk):
    desk.open()
    desk.menu("Input")
    dialog = dialog_of(desk)
    retype(desk, dialog.blobs, "absent")
    desk.click("Apply and run", dialog)
    assert 'no blob "absent"' in dialog.fault.text()
    retype(desk, dialog.blobs, "conv")
    desk.click("Apply and run", dialog)
    assert desk.state.comparison.current_steps[4].time_ms is None


def test_several_dropped_photos_a_fit_and_a_task_reach_the_run(desk):
    photos = [str(desk.folder / name) for name in ("a.png", "b.png")]
    for photo in photos:
        Image.new("RGB", (9, 4), "white").save(photo)
    desk.open()
    desk.window.documents.drop(photos)
    dialog = dialog_of(desk)
    dialog.fit.activated.emit(dialog.fit.findText("Letterbox"))
    dialog.task.setCurrentText("embed")
    desk.click("Apply and run", dialog)
    run = desk.state.current.run
    assert ([x.name for x in run.inputs], run.task) == (["a.png", "b.png"], "embed")
    assert run.subject.inputs[0].fit == "letterbox"
