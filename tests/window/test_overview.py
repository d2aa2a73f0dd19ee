"""What the window says unasked: where time, memory and error come from, and what is fair to compare."""

from dataclasses import replace

import pytest
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QStyleOptionViewItem
from window import made_up

from layerscope.app.session.choices import sample_configs
from layerscope.app.views.graph.colouring import Mode
from layerscope.engine.config import Config
from layerscope.engine.ir.backend import Device
from layerscope.engine.model.spec import InputSpec
from layerscope.engine.results.run import Finding, Importance, Kind, Step


def show(desk, *runs):
    desk.state.add_runs(runs)
    desk.settle()


def test_the_overview_names_the_slowest_layer_the_peak_and_the_error(desk):
    show(desk, made_up.run(made_up.forked()))
    text = desk.inspected()
    assert f"Slowest layers left 6.00 ms stem 2.00 ms {made_up.MARKUP[:9]}" in text
    assert (
        "Peak memory At left 8.79 KiB Live blobs 4.39 KiB Workspace 700 B All layers' weights 2.93 KiB "
        "Reserved, but idle 800 B" in text
    )
    assert "Slowest stages 4×4, layers 3–5 7.75 ms 8×8, layers 0–2 2.00 ms" in text
    assert "Layers that add the most error sum 2.0e-03 left 1.0e-03" in text
    assert "layer:3" in desk.bench.inspector.text.toHtml()
    desk.select("left")
    desk.click(desk.bench.inspector.back_button)
    assert desk.inspected() == text


def test_the_peak_is_never_more_than_was_allocated(desk):
    show(desk, made_up.run(made_up.forked(), peak_bytes=8000))
    assert "At left 7.81 KiB" in desk.inspected()
    assert "Reused in the layer −200 B" in desk.inspected()
    texts = [item.toPlainText() for item in desk.show("Memory").live.items() if hasattr(item, "toPlainText")]
    assert "Most in use: 7.81 KiB at left" in texts


def test_the_graph_is_coloured_by_what_matters_until_the_user_chooses(desk):
    run, graph = made_up.run(made_up.forked()), desk.bench.graph
    show(desk, run)
    assert graph.mode is Mode.TIME
    show(desk, replace(run, findings=(Finding("nonfinite", Importance.SERIOUS, "NaN.", 3, fixable=True),)))
    assert graph.mode is Mode.OWN_ERROR
    desk.qtbot.keyClick(graph.mode_box, Qt.Key.Key_Home)
    show(desk, run)
    assert graph.mode is Mode.TYPE


def test_an_unrelated_model_is_compared_only_if_its_run_is_pinned(desk):
    run = made_up.run(made_up.forked())
    other = replace(run, model="net.param.bin", info=replace(made_up.chain(6), path="face/net.param.bin"))
    show(desk, run, other)
    assert desk.bench.headline.title.text() == "Run #2"
    assert desk.bench.runs.where(desk.state.current) == "face · Some CPU"
    show(desk, run)
    assert desk.bench.headline.title.text() == "Run #3 vs #1"
    desk.state.toggle_pin(desk.state.runs[1])
    assert desk.state.comparison.compared.number == 2


@pytest.mark.parametrize("busy", [True, False])
def test_a_disturbed_run_says_so(desk, busy):
    show(desk, made_up.run(made_up.forked(), busy=busy))
    assert ("Busy machine" in desk.texts(desk.bench.headline)) == busy


def test_the_headline_says_what_the_error_means_for_scores_or_an_embedding(desk):
    show(desk, made_up.run(made_up.forked(), top5_agreement=4))
    assert "4 of the top 5 classes agree" in desk.texts(desk.bench.headline)
    show(desk, made_up.run(made_up.forked(), embedding_cosine=0.9995))
    assert "The embedding's cosine is 0.9995" in desk.texts(desk.bench.headline)


def test_a_wrong_shape_leads_back_to_the_input(desk):
    desk.open()
    desk.session.use(replace(desk.state.spec, inputs=(InputSpec(shape=(12, 12, 5)),)))
    desk.settle()
    assert "The model takes 3x12x5" in desk.notice("model")
    assert list(desk.window.notices.shown["model"].actions) == ["Change the input…"]
    assert "FLOPs" not in desk.window.summary.text()


def test_nothing_asks_for_a_run_while_one_is_under_way_or_after_it(desk):
    desk.open()
    desk.bench.graph.jumps[0].trigger()
    assert "Press Run" in desk.window.statusBar().currentMessage()
    desk.choose(precision="bf16")
    desk.session.run()
    desk.bench.headline.refresh()
    assert desk.texts(desk.bench.headline) == "Working…\nProfiling on cpu, precision=bf16"
    desk.settle()
    assert not desk.window.statusBar().currentMessage()
    assert "The input is made up" in desk.inspected()


def test_the_list_of_precisions_says_what_they_mean(desk):
    box, option = desk.toolbar.boxes["precision"], QStyleOptionViewItem()
    box.itemDelegate().initStyleOption(option, box.items.index(box.findText("fp16a"), 0))
    assert "phones" in option.text


def test_the_memory_view_offers_no_empty_list_before_a_run(desk):
    desk.open()
    assert not desk.show("Memory").arena_box.isVisible()


def test_the_first_rows_of_a_long_table_are_not_clipped(desk):
    info, view = made_up.chain(200), desk.bench.table
    steps = [Step(kind=Kind.LAYER, layer_index=layer.index, layer=layer.name, kernel="relu") for layer in info.layers]
    steps[2] = replace(steps[2], kernel="winograd43 and more")
    show(desk, replace(made_up.run(made_up.forked()), info=info, steps=tuple(steps), allocations=()))
    width = view.grid.columnWidth(view.table.keys.index("kernel"))
    assert width > view.fontMetrics().horizontalAdvance(steps[2].kernel)


def test_in_a_narrow_table_names_give_way_to_the_figures(desk):
    info, view = made_up.forked(), desk.bench.table
    show(desk, made_up.run(info), made_up.run(info))
    last = view.table.keys.index("local_rel_error")
    view.setFixedWidth(600)  # too narrow for anything to give way further
    least = view.grid.columnViewportPosition(last) + view.grid.columnWidth(last)
    names = view.grid.columnWidth(view.table.keys.index("layer"))
    view.setFixedWidth(least + 40)
    assert view.grid.columnViewportPosition(last) + view.grid.columnWidth(last) <= view.width()
    assert view.grid.columnWidth(view.table.keys.index("layer")) > names


def test_a_sample_takes_the_fp16_that_the_machine_has():
    cpu, gpu = Device("cpu", 0, "Chip"), Device("vulkan", 0, "GPU")
    assert sample_configs([cpu]) == (Config("cpu"), Config("cpu", "fp16s"))
    assert sample_configs([cpu, gpu]) == (Config("vulkan"), Config("vulkan", "fp16s"))
    assert sample_configs([replace(gpu, lacks={"precision=fp16s": "it is old"})])[1] == Config("vulkan", "fp16p")
