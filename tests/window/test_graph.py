import os
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from PySide6.QtCore import QPoint, QPointF, Qt
from PySide6.QtGui import QColor, QImage, QWheelEvent
from window.made_up import MARKUP, chain, forked, model, plain, run, settle, shown, with_layer

from layerscope.app.session import tasks
from layerscope.app.session.state import State
from layerscope.app.views.graph.colouring import Mode
from layerscope.app.views.graph.view import GraphView
from layerscope.app.widgets.theme import DARK, LIGHT, theme
from layerscope.engine.model.spec import Spec
from layerscope.engine.results.run import Finding, Importance
from layerscope.engine.support.errors import Problem, Severity

DATA, STEM, FORK, LEFT, RIGHT, SUM = range(6)
CLICK = Qt.MouseButton.LeftButton


class Graph:
    def __init__(self, qtbot):
        self.qtbot, self.state = qtbot, State()
        self.view = shown(qtbot, GraphView(self.state), (900, 620))
        self.canvas = self.view.canvas

    def show(self, info, *runs, mode=Mode.TYPE):
        self.state.show_model(info)
        self.state.add_runs(runs)
        self.view.colour_by(mode)
        settle(self.qtbot, self.view)
        return self.view.scene

    def unfolded(self, info):
        self.view.blocks_action.setChecked(False)
        return self.show(info)

    def area(self, layer):
        diagram = self.view.scene.diagram
        return diagram.areas[diagram.card_of[layer]]

    def pixel(self, layer):
        return self.canvas.to_pixel(*self.area(layer).centre)

    def fill(self, layer):
        area = self.area(layer)
        return self.canvas.grab().toImage().pixelColor(self.canvas.to_pixel(area.left + 4, area.centre[1]).toPoint())

    def sees(self, layer):
        return self.canvas.visible.holds(*self.area(layer).centre)

    def legend(self):
        return [text for text, _ in self.view.legend.entries]

    def texts(self, folder):
        """All the text that the drawing has."""
        self.view.export(folder / "graph.svg")
        settle(self.qtbot, self.view)
        return [node.text.strip() for node in ElementTree.parse(folder / "graph.svg").findall(".//{*}text")]


@pytest.fixture
def graph(qtbot):
    made = Graph(qtbot)
    yield made
    made.state.close()


def test_without_a_model_it_says_what_to_do(graph):
    assert graph.view.placeholder.isVisible()
    assert "Open a model" in graph.view.placeholder.advice.text()
    assert not graph.view.export_action.isEnabled()


def test_cards_have_name_type_and_shape_and_edges_their_shapes(graph, tmp_path):
    graph.show(with_layer(with_layer(forked(), LEFT, name="<b>=1+1"), SUM, name="a\x01b"))
    texts = graph.texts(tmp_path)
    assert {"Convolution", "stem", "<b>=1+1", "a�b", "out"} <= set(texts)
    assert texts.count("3×8×8") == 2
    assert MARKUP in plain(graph.canvas.tip_at(graph.pixel(RIGHT)))


def test_splits_fold_away_unless_they_have_something_to_show(graph, tmp_path):
    graph.show(forked())
    assert "fork" not in graph.texts(tmp_path)
    graph.view.fold_action.trigger()
    settle(graph.qtbot, graph.view)
    assert "fork" in graph.texts(tmp_path)
    graph.view.fold_action.trigger()
    assert FORK in {card.layer for card in graph.show(with_layer(forked(), FORK, mask=1)).diagram.cards}


def test_an_edge_is_as_wide_as_its_bytes_ask(graph):
    scene = graph.show(forked())
    widths = {link.blobs[0]: scene.link_width(index) for index, link in enumerate(scene.diagram.links)}
    assert widths["stem"] > widths["data"] > widths["left"] == widths["right"]


def test_a_conversion_is_marked_on_the_edge_into_its_layer(graph):
    scene = graph.show(forked(), run(forked()))
    [link] = scene.marks
    assert scene.diagram.links[link].target == scene.diagram.card_of[LEFT]
    spot = graph.canvas.to_pixel(*graph.canvas.artist.shapes.anchor(link))
    assert graph.canvas.grab().toImage().pixelColor(spot.toPoint()) == QColor(LIGHT.warning)
    assert "Conversion of a: 250 µs" in plain(graph.canvas.tip_at(spot))
    assert "Conversion" in graph.legend()


@pytest.mark.parametrize("palette", [LIGHT, DARK], ids=["light", "dark"])
@pytest.mark.parametrize(
    ("mode", "hottest", "end"),
    [
        (Mode.TIME, LEFT, "6.00 ms"),
        (Mode.MEMORY, STEM, "4.93 KiB"),
        (Mode.FLOPS, LEFT, "9.00 k"),
        (Mode.ERROR, SUM, "≥ 1"),
    ],
)
def test_a_figure_colours_the_cards_as_the_legend_says(graph, palette, mode, hottest, end):
    theme.use(palette)
    graph.show(forked(), run(forked(), errors=(0, 0, 0, 0, 0, 3)), mode=mode)
    assert graph.fill(hottest) == palette.sequential(1) != graph.fill(RIGHT)
    assert graph.legend()[:2] == [mode.value, ("≤ 1e-07" if mode is Mode.ERROR else "0") + f" to {end}"]


def test_only_a_clear_change_is_coloured(graph):
    info = forked()
    graph.show(info, run(info), run(info, times=(0, 2.01, 0, 3, 4, 0.5)), mode=Mode.CHANGE)
    assert [graph.fill(layer).name() for layer in (LEFT, RIGHT, STEM)] == [LIGHT.better, LIGHT.worse, LIGHT.surface]
    assert "no clear change" in plain(graph.canvas.tip_at(graph.pixel(STEM)))


def test_a_colouring_without_a_run_says_how_to_get_one(graph):
    graph.show(forked(), mode=Mode.TIME)
    assert graph.legend() == ["Time", "Press Run (F5) to measure it."]


def test_problems_masks_and_overflow_are_marked(graph, tmp_path):
    problem = Problem(Severity.ERROR, "net.param", "It expects 32 channels.", layer_index=LEFT)
    info = replace(with_layer(forked(), STEM, mask=19), problems=(problem,))
    graph.show(info, run(info, errors=(0, 0, 0, 0, 0, float("inf"))))
    assert {"mask 19", "!", "NaN/∞", "Problem"} <= set(graph.texts(tmp_path))
    assert "It expects 32 channels." in plain(graph.canvas.tip_at(graph.pixel(LEFT)))
    assert "on the CPU" in plain(graph.canvas.tip_at(graph.pixel(STEM)))


def test_a_broken_graph_is_still_drawn(graph):
    scene = graph.show(
        model("ReLU a loop > x", "ReLU b x > loop", "Split s nowhere > y", "Add c y y c > c", "Noop n >")
    )
    assert len(scene.diagram.cards) == 5
    assert [tag.text for tag in scene.diagram.tags[0]] == ["loop"]
    assert not graph.canvas.grab().isNull()


def test_clicks_and_arrow_keys_select(graph):
    graph.show(forked())
    graph.qtbot.mouseClick(graph.canvas, CLICK, pos=graph.pixel(STEM).toPoint())
    visited = [graph.state.selected]
    for key in ("Down", "Right", "Right", "Down", "Down", "Up", "Home", "End", "Escape"):
        graph.qtbot.keyClick(graph.canvas, Qt.Key[f"Key_{key}"])
        visited.append(graph.state.selected)
    assert visited == [STEM, LEFT, RIGHT, RIGHT, SUM, SUM, LEFT, DATA, SUM, None]


def test_a_drag_pans_and_the_wheel_zooms_around_the_pointer(graph):
    graph.show(forked())
    start = graph.pixel(STEM).toPoint()
    graph.qtbot.mousePress(graph.canvas, CLICK, pos=start)
    graph.qtbot.mouseMove(graph.canvas, start + QPoint(40, 30))
    graph.qtbot.mouseRelease(graph.canvas, CLICK, pos=start + QPoint(40, 30))
    spot, zoom = graph.pixel(STEM), graph.canvas.zoom
    assert (spot.toPoint(), graph.state.selected) == (start + QPoint(40, 30), None)
    buttons = Qt.MouseButton.NoButton, Qt.KeyboardModifier.ControlModifier
    turn = QWheelEvent(spot, spot, QPoint(), QPoint(0, 240), *buttons, Qt.ScrollPhase.NoScrollPhase, False)
    graph.canvas.wheelEvent(turn)
    assert graph.canvas.zoom > zoom
    assert (graph.pixel(STEM) - spot).manhattanLength() < 0.01


def test_it_opens_at_the_input_follows_the_selection_and_stays_for_a_new_run(graph):
    info = chain(300)
    graph.unfolded(info)
    assert graph.sees(0)
    graph.state.select(250)
    assert graph.sees(250)
    graph.canvas.pan(QPointF(0, 3000))
    seen = graph.canvas.visible
    graph.show(with_layer(info, 7, mask=1))
    assert graph.canvas.visible == seen


def test_a_layer_is_revealed_together_with_the_branch_beside_it(graph):
    graph.show(forked())
    graph.view.resize(560, 300)
    settle(graph.qtbot, graph.view)
    graph.canvas.zoom = graph.canvas.width() / (graph.area(RIGHT).right - graph.area(LEFT).left + 40)
    graph.canvas.move_to(0, -1e6)
    graph.state.select(LEFT)
    assert graph.canvas.visible.left < graph.area(LEFT).left < graph.area(RIGHT).right < graph.canvas.visible.right


def test_the_minimap_moves_the_view_and_fit_shows_everything(graph):
    graph.unfolded(chain(120))
    minimap = graph.view.minimap
    graph.qtbot.mouseClick(minimap, CLICK, pos=QPoint(minimap.width() // 2, minimap.height() - 8))
    assert (graph.sees(0), graph.sees(119)) == (False, True)
    graph.canvas.zoom_to_fit()
    assert (graph.sees(0), graph.sees(119)) == (True, True)


@pytest.mark.parametrize(
    ("text", "found"), [("convol", [STEM, LEFT]), ("OUT", [SUM]), ("conv left", [LEFT]), ("?", [])]
)
def test_search_finds_layers_blobs_and_types(graph, text, found):
    graph.show(forked())
    graph.view.search_box.setText(text)
    assert graph.view.count.text() == (f"1 of {len(found)}" if found else "No match")
    for layer in found * 2:
        assert graph.state.selected == layer
        graph.qtbot.keyClick(graph.view.search_box, Qt.Key.Key_Return)


def test_jumps_lead_to_the_slowest_the_largest_and_the_first_wrong_layer(graph):
    slowest, largest, wrong = graph.view.jumps
    graph.show(forked())
    with graph.qtbot.waitSignal(graph.state.notified) as remark:
        slowest.trigger()
    assert "Press Run" in remark.args[0]
    finding = Finding("diverges", Importance.SERIOUS, "It diverges.", RIGHT)
    graph.show(forked(), run(forked(), errors=(0, 0, 0, 0, 0.5, float("inf")), findings=(finding,)))
    visited = []
    for jump in (slowest, slowest, wrong, slowest, largest):
        jump.trigger()
        visited.append(graph.state.selected)
    assert visited == [LEFT, STEM, RIGHT, LEFT, STEM]


def test_the_path_through_a_layer_fades_the_other_branches(graph):
    graph.show(forked())
    before = {layer: graph.fill(layer) for layer in (DATA, RIGHT, SUM)}
    graph.state.select(LEFT)
    graph.view.path_action.trigger()
    assert [layer for layer, colour in before.items() if graph.fill(layer) != colour] == [RIGHT]


def test_a_long_fan_out_becomes_tags_that_lead_to_its_source(graph):
    layers = [f"Add add{n} b{n} mask > b{n + 1}" for n in range(40)]
    diagram = graph.unfolded(model("Input x > b0", "Input m > mask", *layers)).diagram
    assert [tag.text for tag in diagram.tags[1]] == ["mask → 32 layers"]
    graph.state.select(30)
    [(tag, area)] = diagram.tag_areas(30)
    spot = graph.canvas.to_pixel(*area.centre)
    assert (tag.text, "mask from m" in plain(graph.canvas.tip_at(spot))) == ("mask", True)
    graph.qtbot.mouseClick(graph.canvas, CLICK, pos=spot.toPoint())
    assert (graph.state.selected, graph.sees(1)) == (1, True)


def test_a_long_layout_can_be_cancelled_resumed_and_overtaken(graph, small_slices):
    graph.state.show_model(chain(50))
    graph.view.refresh()
    assert graph.view.busy
    graph.qtbot.mouseClick(graph.view.cancel_button, CLICK)
    settle(graph.qtbot, graph.view)
    assert (graph.view.scene, graph.view.cancel_button.text()) == (None, "Draw it")
    graph.qtbot.mouseClick(graph.view.cancel_button, CLICK)
    graph.view.refresh()
    assert graph.view.busy
    assert len(graph.show(forked()).diagram.cards) == 6


def test_nothing_is_laid_out_while_hidden(graph):
    graph.view.hide()
    assert graph.show(forked()) is None
    graph.view.show()
    settle(graph.qtbot, graph.view)
    assert graph.sees(DATA)


def test_png_export_holds_the_whole_graph(graph, tmp_path):
    bounds = graph.show(chain(30)).diagram.bounds
    graph.view.export(tmp_path / "graph.png")
    settle(graph.qtbot, graph.view)
    image = QImage(os.fspath(tmp_path / "graph.png"))
    assert image.height() > 2 * bounds.size[1]
    assert image.pixelColor(image.width() // 2 - 40, image.height() - 90) == QColor(LIGHT.hover)  # the output's pill


@pytest.mark.parametrize(("name", "reason"), [("graph.gif", ".svg or .png"), ("no/graph.svg", "cannot be written")])
def test_a_failed_export_says_why(graph, tmp_path, name, reason):
    graph.show(forked())
    with graph.qtbot.waitSignal(graph.state.failed) as failure:
        graph.view.export(tmp_path / name)
    assert reason in str(failure.args[0])
    assert not list(tmp_path.iterdir())


def test_every_published_graph_is_drawn(graph, shared):
    for path in sorted((shared / "models" / "graphs").glob("*.param")):
        info = tasks.describe(Spec(os.fspath(path)))
        diagram = graph.unfolded(info).diagram
        assert set(diagram.card_of) == set(range(len(info.layers))), path.name
        assert graph.canvas.visible.holds(*min(diagram.areas, key=lambda area: area.top).centre), path.name
