"""The Compare view, and toggles that run by themselves."""

from pathlib import Path

import numpy as np
import pytest
from graphs import with_weights
from PIL import Image
from PySide6.QtCore import QPoint, Qt
from PySide6.QtGui import QGuiApplication

from layerscope.engine.model.spec import InputSpec


@pytest.fixture
def opened(desk):
    desk.open(with_weights(desk.write()))
    return desk


def tick(desk, view, **values):
    for key, wanted in values.items():
        for value, box in view.picks.boxes[key].items():
            if box.isChecked() != (value in wanted.split()):
                box.click()
    desk.settle()


def cells(view, name):
    contents = view.table.contents
    row = [row.name for row in contents.rows].index(name)
    return [contents.index(row, column).data() for column in range(contents.columnCount())]


def show(desk, view, what):
    view.show_box.setCurrentText(what)
    desk.settle()


def click(desk, widget, point):
    desk.qtbot.mouseClick(widget.viewport(), Qt.MouseButton.LeftButton, pos=point)
    desk.settle()


def click_flag(desk, view, column):
    header = view.table.horizontalHeader()
    click(desk, header, QPoint(header.sectionViewportPosition(column) + header.sectionSize(column) // 2, 8))


def test_one_click_runs_every_combination_and_the_toolbars_runs_join_it(opened):
    view = opened.show("Compare")
    tick(opened, view, engine="cpu", precision="fp32 fp16s", pack="1 4")
    assert view.picks.run_button.text() == "Run all 4"
    opened.click(view.picks.run_button)
    opened.run(precision="bf16")
    words = [" ".join(heading.words) for heading in view.table.contents.headings]
    assert words == ["fp32 pack 1", "fp32 pack 4", "fp16s pack 1", "fp16s pack 4", "bf16 pack auto"]
    opened.run()
    assert [entry.number for entry in view.columns.entries] == [1, 2, 3, 4, 6]
    show(opened, view, "Own error")
    assert [float(text) > 1e-5 for text in cells(view, "conv")] == [False, False, True, True, True]
    assert view.worst.text().count("bf16") == 1
    opened.click(view.worst)
    assert opened.state.current.config.precision == "bf16"
    assert f'"{opened.state.layer.name}"' in view.worst.text()
    view.copy_settings("c++")
    assert "net.opt.use_fp16_storage" in QGuiApplication.clipboard().text()


def test_a_flag_compares_values_with_its_column(opened):
    for options in ({}, {"precision": "fp16s"}, {"reuse": "off"}):
        opened.run(**options)
    view = opened.show("Compare")
    show(opened, view, "Error")
    assert cells(view, "Whole model")[1] == cells(view, "Whole model")[2] != "identical"
    click_flag(opened, view, 1)
    first, *others = cells(view, "conv")
    assert 1e-5 < float(first) < 1e-2
    assert others == ["identical", "identical"]
    assert view.caption.text().startswith("Against run #2")
    assert "Layerscope's own kernels" in view.caption.text()
    click_flag(opened, view, 1)
    assert view.caption.text().startswith("Against reference")


def test_errors_against_another_baseline_are_taken_again_and_make_no_was(opened):
    first = opened.run(precision="fp16s")
    opened.session.choose_baseline("cpu,precision=bf16")
    assert opened.run(reuse="off").output_error > 2 * first.output_error
    assert opened.bench.headline.changes["Output error"].text() == "other baseline"
    opened.select("conv")
    assert "was" not in opened.inspected()
    view = opened.show("Compare")
    show(opened, view, "Error")
    ours, theirs = cells(view, "conv")
    assert ours == theirs


def test_a_run_on_a_made_up_input_makes_way_for_those_on_a_photo(opened):
    opened.run()
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (12, 12, 3), np.uint8)).save(opened.folder / "a.png")
    opened.session.change(inputs=(InputSpec(file=str(opened.folder / "a.png")),))
    opened.settle()
    opened.run()
    opened.run(precision="fp16s")
    view = opened.show("Compare")
    assert [entry.number for entry in view.columns.entries] == [2, 3]
    assert "made up" not in view.detail.text()
    opened.state.toggle_pin(opened.state.runs[0])
    opened.settle()
    assert opened.bench.headline.what_changed.ranked["Least accurate"]


def test_a_toggle_is_set_against_the_run_that_it_changes(opened):
    opened.run(precision="fp16s")
    opened.run(precision="bf16", pack="1")
    opened.run(precision="fp16s", pack="auto", conv="gemm")
    assert [entry.number for entry in opened.state.comparison.entries] == [3, 1]
    opened.run(conv="auto")
    assert [entry.number for entry in opened.state.comparison.entries] == [4, 3]


def test_the_layer_that_suffers_most_is_the_same_whichever_run_is_shown(opened):
    opened.run(precision="bf16")
    opened.run(precision="fp16s")
    assert "in run #1 bf16" in opened.show("Compare").worst.text()


def test_errors_of_another_photo_are_not_shown(opened):
    for seed in (1, 2):
        path = opened.folder / f"{seed}.png"
        Image.fromarray(np.random.default_rng(seed).integers(0, 256, (12, 12, 3), np.uint8)).save(path)
        opened.session.change(inputs=(InputSpec(file=str(path)),))
        opened.settle()
        opened.run()
    view = opened.show("Compare")
    show(opened, view, "Error")
    assert [heading.words for heading in view.table.contents.headings] == [["1.png"], ["2.png"]]
    assert cells(view, "Whole model")[1] == "other input"
    assert cells(view, "conv")[1] == ""


def test_blocks_fold_and_a_cell_selects_its_layer_and_run(desk):
    lines = ["Input data 0 1 t0 0=8 1=8 2=4"]
    for n in range(14):
        lines += [f"Split s{n} 1 2 t{n} a{n} b{n}", f"Convolution c{n} 1 1 a{n} d{n} 0=4 1=1 6=16"]
        lines += [f"TanH r{n} 1 1 d{n} e{n}", f"BinaryOp p{n} 2 1 e{n} b{n} t{n + 1}"]
    desk.open(desk.write(*lines))
    desk.run()
    desk.run(precision="fp16s")
    view = desk.show("Compare")
    while "c0" not in [row.name for row in view.table.contents.rows]:
        folded = next(at for at, row in enumerate(view.table.contents.rows) if row.fold and not row.is_open)
        click(desk, view.table.verticalHeader(), QPoint(30, view.table.rowViewportPosition(folded) + 5))
    row = [row.name for row in view.table.contents.rows].index("c0")
    assert view.table.contents.rows[row].depth > 0
    click(desk, view.table, view.table.visualRect(view.table.contents.index(row, 0)).center())
    assert (desk.state.layer.name, desk.state.current.number) == ("c0", 1)
    assert "cannot be judged" in view.detail.text() or "not ranked" in view.headline.text()


def test_of_quick_toggles_only_the_first_and_the_last_run(opened, reruns):
    opened.run()
    for precision in ("fp16s", "fp16a", "bf16"):
        opened.choose(precision=precision)
    opened.settle()
    assert [entry.config.precision for entry in opened.state.runs] == ["fp32", "fp16s", "bf16"]
    opened.choose(precision="fp32")
    opened.click(opened.toolbar.run_button)  # out of habit
    assert len(opened.state.runs) == 4


def test_a_slow_model_waits_for_run(opened):
    opened.run()
    opened.choose(precision="fp16s")
    opened.settle()
    assert len(opened.state.runs) == 1


def test_the_matrix_is_exported(opened):
    opened.run()
    opened.run(pack="1")
    opened.menu("Layers by Runs", opened.folder / "matrix.csv")
    assert "time_ms (cpu,pack=1)" in (opened.folder / "matrix.csv").read_text("utf-8-sig")


def test_the_settings_menu_names_its_run_and_the_button_what_is_left_out(opened):
    view = opened.show("Compare")
    tick(opened, view, engine="cpu vulkan", precision="fp32", storage="buffer image")
    assert "since cpu lacks it here: storage=image" in view.picks.run_button.toolTip()
    opened.run(precision="bf16")
    assert view.settings_subject() == "Selected: cpu,precision=bf16"


def test_a_run_against_another_file_takes_the_place_of_its_column(opened):
    original = opened.folder / "original.param"
    original.write_bytes(Path(opened.state.spec.path).read_bytes())
    for baseline in ("auto", str(original), "auto"):
        opened.session.choose_baseline(baseline)
        opened.run()
    assert [entry.number for entry in opened.show("Compare").columns.entries] == [3]
