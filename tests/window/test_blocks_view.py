import os
from dataclasses import replace

import pytest
from PySide6.QtCore import Qt
from window.made_up import chain, forked, model, run, settle, with_layer
from window.test_graph import CLICK, graph  # noqa: F401 - a fixture

from layerscope.app.session import tasks
from layerscope.app.views.graph.colouring import Mode
from layerscope.engine.model.spec import Spec
from layerscope.engine.results.run import Kind, Step

# ruff: noqa: F811


def residual(depth=20):
    lines = ["Input x > b0", "Pooling pool b0 > b1"]
    for n in range(1, depth + 1):
        lines += [f"Convolution c{n} b{n} > c{n}", f"ReLU r{n} c{n} > r{n}", f"BinaryOp s{n} b{n} r{n} > b{n + 1}"]
    return model(*lines)


def timed(info, time=1.0):
    """Every layer takes the same time, and the thirtieth has the worst error."""
    figures = [{"layer_index": x.index, "layer": x.name, "type": x.type, "time_ms": time} for x in info.layers]
    steps = [Step(kind=Kind.LAYER, **x, rel_error=0.5 if x["layer_index"] == 30 else 1e-6) for x in figures]
    return replace(run(forked()), info=info, steps=tuple(steps), allocations=())


def names(graph):
    settle(graph.qtbot, graph.view)
    return [block.name for block in graph.view.scene.diagram.blocks.values()]


@pytest.mark.parametrize(("mode", "figure"), [(Mode.TIME, "60.0 ms"), (Mode.ERROR, "5.0e-01")])
def test_a_block_has_the_summed_time_the_worst_error_and_the_marks(graph, tmp_path, mode, figure):
    info = with_layer(residual(), 40, mask=1)
    scene = graph.show(info, timed(info), mode=mode)
    assert {"20 × residual block", "layers 2–61", "masks"} <= set(graph.texts(tmp_path))
    assert scene.colouring.figure(*scene.diagram.blocks).startswith(figure)


def test_a_double_click_and_enter_open_blocks_and_one_button_closes_them(graph):
    graph.show(residual())
    graph.qtbot.mouseDClick(graph.canvas, CLICK, pos=graph.pixel(30).toPoint())
    assert names(graph) == ["residual block"] * 20
    assert all(map(graph.sees, range(62)))
    graph.state.select(30)
    graph.qtbot.keyClick(graph.canvas, Qt.Key.Key_Return)
    assert len(names(graph)) == 19
    graph.qtbot.mouseClick(graph.view.overview_button, CLICK)
    assert names(graph) == ["20 × residual block"]


def test_search_opens_only_what_hides_its_latest_target(graph):
    graph.show(residual(60))
    for name, layer in (("r7", 21), ("r50", 150)):
        graph.view.search_box.setText(name)
        assert len(names(graph)) == 59
        diagram = graph.view.scene.diagram
        assert (diagram.cards[diagram.card_of[layer]].layer, graph.sees(layer)) == (layer, True)


def test_a_small_model_is_not_folded(graph):
    assert not graph.show(chain(40)).diagram.blocks


def test_the_table_and_the_totals_group_by_block(desk):
    info = residual()
    desk.state.show_model(info)
    desk.state.add_runs([timed(info, 2.0)])
    desk.state.add_runs([timed(info)])
    desk.bench.table.grouping.setCurrentText("by block")
    desk.settle()
    assert desk.column("layer")[-1] == "20 × residual block (layers 2–61)"
    assert (desk.column("time_ms")[-1], desk.column("time_ms#1")[-1]) == ("60.0 ms", "120 ms")
    totals = desk.show("Totals")
    totals.grouping.setCurrentText("by role")
    desk.settle()
    assert (totals.totals[0].name, totals.totals[0].amount) == ("residual block", 60)


@pytest.mark.parametrize(
    "name", ["benchmark/resnet50", "trained/yolox_nano_focus/model", "graphs/qwen3_0_6b_decoder", "graphs/sd_unet_512"]
)
def test_published_models_open_as_a_few_legible_cards(desk, shared, name):
    desk.window.resize(1440, 900)
    desk.state.show_model(tasks.describe(Spec(os.fspath(shared / "models" / f"{name}.param"))))
    desk.settle()
    canvas, areas = desk.bench.graph.canvas, desk.bench.graph.scene.diagram.areas
    assert len(areas) <= 30
    assert canvas.zoom >= 0.75
    assert all(canvas.visible.holds(*area[:2]) and canvas.visible.holds(*area[2:]) for area in areas)


def test_cards_show_kernels_and_an_overview_names_its_sections(graph, tmp_path):
    lines = [f"Convolution c{n} b{n} > b{n + 1}" for n in range(44)]
    info = model("Input x > b0", *lines, "Convolution boxes b44 > boxes", "Convolution scores b44 > scores")
    settings = {"kernel_w": "3", "kernel_h": "1", "stride_w": "2", "stride_h": "2", "activation": "leaky relu"}
    info = with_layer(info, 1, parameters=settings, type="Deconvolution")
    diagram = graph.show(info).diagram
    assert {"1×3, stride 2, leaky ReLU", "Backbone", "Heads"} <= set(graph.texts(tmp_path))
    areas = dict(diagram.sections)
    assert areas["backbone"].right < areas["heads"].left
    assert areas["heads"].holds(*diagram.areas[diagram.card_of[45]].centre)
