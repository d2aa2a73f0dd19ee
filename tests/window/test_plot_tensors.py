import numpy as np
import pytest
from PySide6.QtGui import QColor
from troubled import open_model
from window.made_up import click, plain

from layerscope.app.views.plots.tensors.details import index_in, slot_of
from layerscope.app.views.plots.tensors.heat_maps import NOT_FINITE, Planes
from layerscope.engine.ir.layouts import Element, Layout, encode
from layerscope.engine.support.errors import InputError
from layerscope.engine.tasks import tensors
from layerscope.engine.tasks.tensors import summarize


def test_a_summary_finds_the_worst_channel_and_elements():
    base = np.ones((3, 2, 2), np.float32)
    base[0, 0, 0] = np.nan
    values = base.copy()
    values[1, 0, 1], values[2, 1, 1], values[2, 0, 0] = 1.5, np.inf, 0
    found = summarize(values, base)
    assert found.per_channel.tolist() == [0, 0.25, np.inf]
    assert found.worst.tolist() == [11, 8, 5]
    side = found.first
    assert (side.zeros, side.nonfinite, side.histogram.sum()) == (1, 2, 9)


def test_a_summary_says_what_it_leaves_out(monkeypatch):
    assert "shape is 2×6" in summarize(np.ones((3, 6)), np.ones((2, 6))).remark
    with pytest.raises(InputError, match="no values"):
        summarize(np.ones((0, 6)), None)
    monkeypatch.setattr(tensors, "MOST_VALUES", 12)
    found = summarize(np.arange(-128, -110, dtype=np.int8).reshape(3, 6), None)
    assert ("first 2 of 3" in found.remark, found.per_channel.tolist()) == (True, [128, 122])


@pytest.mark.parametrize(
    ("shape", "planes"),
    [
        ((8, 5, 7), (8, 5, 7)),
        ((8, 2, 5, 7), (8, 10, 7)),
        ((16, 1, 128), (1, 16, 128)),
        ((1, 1024), (1, 32, 32)),
        ((1000, 1, 1), (1, 32, 32)),
        ((1,), (1, 1, 1)),
    ],
)
def test_any_shape_becomes_pictures(shape, planes):
    assert Planes.of(shape) == Planes(*planes)


@pytest.mark.parametrize("pack", [1, 4, 8])
def test_the_memory_map_agrees_with_how_engines_store_a_blob(pack):
    shape = (6, 2, 3)
    stored = encode(np.arange(1, 37, dtype=np.int32).reshape(shape), Layout(Element.INT32, pack)).view(np.int32)
    assert [index_in(slot, shape, pack) for slot in range(len(stored))] == [n - 1 if n else None for n in stored]
    assert [stored[slot_of(index, shape, pack)] - 1 for index in range(36)] == list(range(36))


def open_tensors(desk, layer):
    view = desk.show("Tensors")
    desk.select(layer)
    return view


def test_a_blob_is_shown_in_two_runs(desk, tmp_path):
    desk.open()
    view = desk.show("Tensors")
    assert "Select a layer" in view.placeholder.advice.text()
    desk.run()
    run = desk.run(precision="fp16s", pack="4")
    open_tensors(desk, "conv")
    found = view.inspection
    titles = [desk.state.current.label, "reference", f"Difference · error {found.rel_error:.1e}"]
    assert [part.title.text() for part in view.maps.maps] == titles
    assert found.rel_error == pytest.approx(desk.state.current.layer_steps[1].rel_error)
    assert view.channel_box.value() == found.worst[0] // 144
    click(desk.qtbot, view.maps.maps[1].plot, 3.5, 2.5)
    place = view.channel_box.value(), 2, 3
    assert np.unravel_index(view.element, (8, 12, 12)) == place
    assert f"{abs(found.second.values[place]):.7g}" in plain(view.maps.maps[0].plot.tip(3.5, 2.5))

    view.tabs.setCurrentIndex(1)
    desk.settle()
    click(desk.qtbot, view.channels, 5, sum(view.channels.box.viewRange()[1]) / 2)
    assert view.channel_box.value() == 5
    view.tabs.setCurrentIndex(2)
    view.worst.setCurrentItem(view.worst.topLevelItem(7))
    assert view.element == found.worst[7]
    view.tabs.setCurrentIndex(3)
    assert view.detail_key.entries[0][0] == "fp16 pack4 buffer as 2×12×12×4, 2.25 KiB"
    assert view.element in view.memory.cells

    view.beside_box.setCurrentText("beside #1 cpu")
    desk.settle()
    assert view.maps.maps[1].title.text() == "#1 cpu"
    desk.will_choose(tmp_path / "conv.npy")
    desk.click(view.save_button)
    assert np.array_equal(np.load(tmp_path / "conv.npy"), found.first.values)

    view.tensor_box.setCurrentText("Weights weight")
    desk.settle()
    weights = open_model(run.subject).layers[1].op.read("weight")
    assert np.array_equal(view.inspection.first.values, weights)
    assert np.array_equal(view.inspection.second.values, weights.astype(np.float16))


def test_overflow_stands_out(desk):
    desk.open(desk.write("Input data 0 1 data 0=4 1=4 2=2", "BinaryOp huge 1 1 data huge 0=0 1=1 2=1e6"))
    desk.run(precision="fp16s")
    view = open_tensors(desk, "huge")
    ours, theirs, _ = ({tuple(pixel) for pixel in part.picture.reshape(-1, 4).tolist()} for part in view.maps.maps)
    assert ours == {QColor(NOT_FINITE).getRgb()}
    assert not ours & theirs
    assert "32 not finite" in view.detail_key.entries[-1][0]


def test_without_a_run_the_reference_gives_the_values_or_the_reason(desk):
    desk.open(desk.write("Input data 0 1 data 0=4 1=4 2=2", "ReLU relu 1 1 data relu", "Odd odd 1 1 relu odd"))
    view = open_tensors(desk, "relu")
    assert [part.title.text() for part in view.maps.maps if part.isVisible()] == ["reference"]
    assert view.inspection.first.values.min() == 0
    open_tensors(desk, "odd")
    assert (view.is_empty, "Odd" in view.placeholder.advice.text()) == (True, True)
