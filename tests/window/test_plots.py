from dataclasses import replace
from itertools import product

import numpy as np
import pyqtgraph as pg
import pytest
from PySide6.QtGui import QColor
from window.made_up import MARKUP, click, colour_at, forked, plain, run, settle, shown, with_layer

from layerscope.app.session.state import State
from layerscope.app.views.plots import axes
from layerscope.app.views.plots.layers import Figure, LayerCharts
from layerscope.app.views.plots.memory import MemoryView, live_by_cause
from layerscope.app.views.plots.plot import Plot
from layerscope.app.views.plots.roofline import RooflineView
from layerscope.app.views.plots.samples import SampleDistribution
from layerscope.app.views.plots.timeline import TimelineView
from layerscope.app.views.plots.totals import TotalsView, totals
from layerscope.app.widgets.families import Family
from layerscope.app.widgets.theme import DARK, LIGHT, theme
from layerscope.engine.ir.backend import Device, Peaks
from layerscope.engine.results.run import Kind, Run, Step
from layerscope.engine.support.errors import EngineError

DATA, STEM, FORK, LEFT, RIGHT, SUM = range(6)
VIEWS = [LayerCharts, TimelineView, MemoryView, RooflineView, TotalsView, SampleDistribution]
INF = float("inf")


@pytest.fixture
def state():
    made = State()
    yield made
    made.close()


@pytest.fixture
def two_runs(state):
    """The second halves the left branch's time, and leaves the stem's within its noise."""
    info = forked()
    state.add_runs([run(info), run(info, "cpu,precision=fp16s", times=(0, 2.01, 0, 3, 4, 0.5))])
    return state


def keys(view):
    return [text for text, _ in view.key.entries]


def notes(plot):
    return [item.toPlainText() for item in plot.getPlotItem().items if isinstance(item, pg.TextItem)]


@pytest.mark.parametrize(
    ("scale", "low", "high", "labels"),
    [
        (axes.TIMES, 0, 1.6, ["0", "500 µs", "1 ms", "1.5 ms"]),
        (axes.TIMES, -2.1, 1.1, ["−2 ms", "−1 ms", "0", "1 ms"]),
        (axes.SIZES, 0, 1.7 * 2**20, ["0", "512 KiB", "1 MiB", "1.5 MiB"]),
        (axes.COUNTS, -0.5, 2.5, ["0", "1", "2"]),
        (axes.ERRORS, -6.5, 1, ["1e-6", "1e-4", "1e-2", "1"]),
        (axes.LOG_TIMES, -0.1, 1.05, ["1 ms", "2 ms", "5 ms", "10 ms"]),
    ],
)
def test_ticks_are_round_and_have_units(scale, low, high, labels):
    assert [scale.label(tick) for tick in scale.ticks(low, high, 4)] == labels


@pytest.mark.parametrize("kind", VIEWS)
def test_each_view_says_what_to_do_then_draws_in_either_theme(qtbot, state, kind, small_slices):
    view = shown(qtbot, kind(state))
    assert "Open a model" in view.placeholder.advice.text()
    state.show_model(forked())
    settle(qtbot, view)
    assert (view.is_empty, "F5" in view.placeholder.advice.text()) == (True, True)
    state.add_runs([run(state.model)])
    for palette in (LIGHT, DARK):
        theme.use(palette)
        settle(qtbot, view)
        assert not view.is_empty
        assert keys(view)
        assert view.findChild(Plot).grab().toImage().pixelColor(1, 1) == QColor(palette.surface)
    state.select(SUM)
    state.remove_runs(state.runs)
    settle(qtbot, view)
    assert view.is_empty


@pytest.mark.parametrize("kind", VIEWS)
def test_a_run_with_few_figures_is_drawn_or_explained(qtbot, two_runs, kind):
    """As one from a phone's log, or from ncnn, is."""
    step = Step(kind=Kind.LAYER, layer_index=STEM, layer="stem", type="Convolution")
    bare = Run(model="net", config="log", device="phone", info=two_runs.model, steps=(step,))
    view = shown(qtbot, kind(two_runs))
    for later in (bare, replace(bare, steps=(replace(step, time_ms=1, samples_ms=(1,)),)), run(two_runs.model)):
        two_runs.add_runs([later])
        two_runs.select(STEM)
        settle(qtbot, view)
        view.grab()
        assert view.placeholder.advice.text() if view.is_empty else keys(view)


@pytest.mark.parametrize("kind", VIEWS)
def test_every_plot_has_tooltips_and_takes_a_click_anywhere(qtbot, two_runs, kind):
    view = shown(qtbot, kind(two_runs))
    for plot in filter(Plot.isVisible, view.findChildren(Plot)):
        spots = list(product(*(np.linspace(low, high, 30) for low, high in plot.box.viewRange())))
        assert {plot.tip(x, y) for x, y in spots} - {""}
        for x, y in spots[::31]:
            plot.click(x, y)


@pytest.mark.parametrize("kind", VIEWS)
def test_a_hidden_view_does_no_work(qtbot, two_runs, kind):
    view = kind(two_runs)
    qtbot.addWidget(view)
    two_runs.select(LEFT)
    settle(qtbot, view)
    assert not any(plot.getPlotItem().items for plot in view.findChildren(Plot))


def test_charts_show_both_runs_and_share_the_selection(qtbot, two_runs):
    view = shown(qtbot, LayerCharts(two_runs))
    time, memory = view.charts[Figure.TIME], view.charts[Figure.MEMORY]
    assert keys(view)[:2] == ["#2 cpu,precision=fp16s", "#1 cpu"]
    assert colour_at(time, LEFT, 2.5) == QColor(LIGHT.accent)
    assert colour_at(time, LEFT, 4.5).name() not in (LIGHT.accent, LIGHT.surface)
    assert [colour_at(memory, STEM, y) for y in (1500, 4000)] == [LIGHT.categorical(6), LIGHT.categorical(2)]
    assert "Before: 6.00 ms (−3.00 ms)" in plain(time.tip(LEFT, 1))
    assert MARKUP in plain(time.tip(RIGHT, 1))
    click(qtbot, memory, STEM, 1000)
    assert two_runs.selected == STEM
    assert [line.value() for line in time.getPlotItem().items if isinstance(line, pg.InfiniteLine)] == [STEM]
    time.box.setXRange(0, 2, padding=0)
    assert memory.box.viewRange()[0] == [0, 2]


def test_the_change_chart_has_bars_only_for_clear_changes(qtbot, two_runs):
    view = shown(qtbot, LayerCharts(two_runs))
    view.show_figures((Figure.CHANGE,))
    settle(qtbot, view)
    plot = view.charts[Figure.CHANGE]
    assert [colour_at(plot, *point).name() for point in ((LEFT, -1.5), (RIGHT, 1.5))] == [LIGHT.better, LIGHT.worse]
    assert view.heights[plot][STEM] == -INF


def test_the_error_chart_puts_what_is_not_finite_on_top(qtbot, state):
    state.add_runs([run(forked(), errors=(0, 1e-6, 1e-6, 1e-3, INF, INF))])
    view = shown(qtbot, LayerCharts(state))
    heights = view.heights[view.charts[Figure.ERROR]]
    assert heights[STEM] == pytest.approx(-6)
    assert heights[SUM] > heights[LEFT]
    assert "Not finite" in keys(view)


def test_the_timeline_has_lanes_and_the_runs_above_each_other(qtbot, state):
    on_gpu = run(forked(), "vulkan", device="llvmpipe", software=True)
    upload = Step(kind=Kind.UPLOAD, layer_index=STEM, layer="stem", output="data", engine="vulkan", time_ms=1)
    state.add_runs([run(forked()), replace(on_gpu, steps=(upload, *on_gpu.steps))])
    view = shown(qtbot, TimelineView(state))
    lanes = {name: y for y, name in view.lanes.items()}
    assert list(lanes) == ["GPU", "Transfers", "CPU"]
    assert notes(view.plot) == ["#2 vulkan (software driver) · 10.8 ms", "#1 cpu · 9.75 ms"]
    assert "Upload of data" in plain(view.plot.tip(0.5, lanes["Transfers"]))
    assert colour_at(view.plot, 1.1, lanes["GPU"]) == Family.CONVOLUTION.colour
    assert MARKUP in plain(view.plot.tip(8.7, lanes["CPU"]))
    click(qtbot, view.plot, 5, lanes["CPU"])
    assert state.selected == LEFT
    assert [[track.steps[i].kind for i in track.boxes.outlined] for track in view.tracks] == [["convert", "layer"]] * 2


def test_live_bytes_are_split_by_cause():
    at_left = {name: sizes[4] for name, sizes in live_by_cause(run(forked())).items()}
    assert at_left == {"Weights": 1000, "Transformed weights": 2000, "Blobs": 4244, "Workspace": 700, "Padding": 256}


def test_the_memory_view_marks_the_peak_and_draws_the_arena(qtbot, two_runs):
    view = shown(qtbot, MemoryView(two_runs))
    assert notes(view.live) == ["Most in use: 8.01 KiB at left"]
    assert keys(view)[-1] == "Dashed: peak memory, 8.79 KiB allocated"
    assert colour_at(view.live, 4, 7600) == LIGHT.categorical(1) == colour_at(view.arena, 4, 2900)
    assert "Alive from step 4 to 6" in plain(view.arena.tip(5, 2300))
    assert MARKUP in plain(view.live.tip(5, 0))
    click(qtbot, view.arena, 5, 2300)
    assert two_runs.selected == LEFT
    view.with_weights.setChecked(False)
    settle(qtbot, view)
    assert (notes(view.live), keys(view)) == (["Most in use: 5.08 KiB at left"], ["Blobs", "Workspace", "Padding"])


def test_the_roofline_measures_only_the_runs_own_device_and_only_once(qtbot, two_runs, monkeypatch):
    asked = []
    monkeypatch.setattr(two_runs, "work", lambda *arguments, done, failed: asked.append((arguments[2], done)))
    view = shown(qtbot, RooflineView(two_runs))
    assert ("not on this machine" in keys(view)[0], asked) == (True, [])
    two_runs.set_devices([Device("cpu", 0, "Some CPU")])
    settle(qtbot, view)
    [(config, answer)] = asked
    assert config == "cpu,precision=fp16s"
    answer(EngineError("The driver hung."))
    settle(qtbot, view)
    assert keys(view)[0] == "No ceilings: The driver hung."
    view.measure_button.click()
    settle(qtbot, view)
    answer(Peaks(gflops=0.012, gigabytes_per_second=0.002))
    settle(qtbot, view)
    assert (len(asked), notes(view.plot)) == (2, ["Peak rate 0.012 GFLOP/s", "Bandwidth 0.002 GB/s"])
    left = 0.954, -2.523  # 9 operations a byte, at 0.003 GFLOP/s
    assert "25% of its ceiling, the peak rate" in plain(view.plot.tip(*left))
    click(qtbot, view.plot, *left)
    assert two_runs.selected == LEFT


def test_totals_by_type(qtbot, two_runs):
    view = shown(qtbot, TotalsView(two_runs))
    assert [total.name for total in view.totals] == ["Convolution", "Pooling", "BinaryOp", "(conversion)"]
    assert notes(view.plot)[0] == "5.01 ms · 51.3% · 2 layers"
    assert "In #1 cpu: 8.00 ms" in plain(view.plot.tip(1, 0))
    click(qtbot, view.plot, 1, 0)
    assert two_runs.selected == LEFT
    two_runs.remove_runs(two_runs.runs)
    view.choice.setCurrentText("FLOPs")
    settle(qtbot, view)
    assert [total.amount for total in view.totals] == [13000, 500]


def test_totals_keep_the_hosts_work_apart_from_the_remainder(qtbot, state):
    plain_run = run(forked())
    others = [Step(kind=Kind.OTHER, layer=name, time_ms=ms) for name, ms in (("recording", 30), ("remainder", 20))]
    state.add_runs([replace(plain_run, steps=(*plain_run.steps, *others))])
    view = shown(qtbot, TotalsView(state))
    assert [(total.name, total.amount) for total in view.totals[:2]] == [("(recording)", 30), ("(remainder)", 20)]


def test_totals_by_name_count_a_conversion_to_the_part_that_it_serves(qtbot, state):
    info = forked()
    for index, name in {STEM: "body/stem", RIGHT: "body/pool", SUM: "head/sum"}.items():
        info = with_layer(info, index, name=name)
    state.add_runs([run(info), run(with_layer(info, 0, name="x"), times=(0, 2, 0, 3, 4, 0.5))])
    view = shown(qtbot, TotalsView(state))
    view.grouping.setCurrentText("by name")
    state.select(STEM)
    settle(qtbot, view)
    assert [(x.name, *x.amounts) for x in view.totals] == [
        ("body", 6, 3),
        ("left", 3.25, 6.25),
        ("head", 0.5, 0.5),
    ]
    assert "body/pool: 4.00 ms" in plain(view.plot.tip(1, 0))
    view.grouping.setCurrentText("by stage")
    settle(qtbot, view)
    assert [(x.name, x.amount) for x in view.totals] == [("4×4, layers 3–5", 7.75), ("8×8, layers 0–2", 2)]
    click(qtbot, view.plot, 1, 0)
    assert state.selected == RIGHT


def test_totals_have_a_bar_for_every_pinned_run(qtbot, state):
    state.add_runs(run(forked(), times=(0, time, 0, 6, 1, 1)) for time in (9, 8, 7, 2))
    for entry in state.runs[:3]:
        state.toggle_pin(entry)
    view = shown(qtbot, TotalsView(state))
    assert view.totals[0].amounts == [8, 15, 14, 13]
    assert "In #3 cpu: 13.0 ms" in plain(view.plot.tip(1, 0))
    drawn = {colour_at(view.plot, 12, y).name() for y in np.linspace(-0.4, 0.4, 20)}
    assert {LIGHT.of_run(position) for position in (1, 2, 3)} <= drawn


def test_groups_that_do_not_fit_share_a_row():
    found = totals([[(f"T{n}", n, n) for n in range(1, 6)]], 3)
    assert [(total.name, total.amount) for total in found] == [("T5", 5), ("T4", 4), ("3 others", 6)]


@pytest.mark.parametrize(
    ("layer", "verdict", "median"),
    [(LEFT, "left: 2.0× as fast", "3.00"), (STEM, "stem: no clear change", "2.01"), (None, "The whole run", "9.51")],
)
def test_samples_follow_the_selection(qtbot, two_runs, layer, verdict, median):
    view = shown(qtbot, SampleDistribution(two_runs))
    two_runs.select(layer)
    settle(qtbot, view)
    assert keys(view)[0].startswith(verdict)
    assert keys(view)[1].endswith(f"median {median} ms of 9")
    assert f"{median} ms" in plain(view.sequence.tip(5, 0))
