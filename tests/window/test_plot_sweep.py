from dataclasses import replace

import asking
import numpy as np
import pyqtgraph as pg
import pytest
from graphs import point
from PySide6.QtGui import QGuiApplication
from window.made_up import click, plain

from layerscope.engine.judge.ranking import Ranking
from layerscope.engine.model.spec import InputSpec

POINTS = (
    point("cpu,precision=fp16a", 0.5, float("inf"), 400),
    point("cpu,precision=fp16s", 1, 1e-3, 500),
    point("cpu,precision=bf16", 5, 1e-2, 600),
    point("cpu", 10, 0, 1000),
)


def plots(desk, by_size=False):
    compare = desk.show("Compare")
    compare.show_box.setCurrentText("Input sizes" if by_size else "Trade-off")
    desk.settle()
    return compare.plots[by_size]


def test_the_compared_runs_are_plotted_with_their_names(desk):
    desk.open()
    runs = [desk.run(precision=precision) for precision in ("fp32", "bf16")]
    errors = plots(desk).plots[0]
    assert list(errors.points) == [run for run in runs if not run.busy]
    names = {item.toPlainText() for item in errors.getPlotItem().items if isinstance(item, pg.TextItem)}
    assert names == {"fp32", "bf16"} or any(run.busy for run in runs)


def test_a_sweep_runs_and_lists_every_configuration(desk):
    desk.open()
    view = plots(desk)
    assert "sweep all options" in view.placeholder.advice.text()
    view.budget.setValue(1)
    desk.click(view.start_button)
    assert view.result.points
    assert view.table.topLevelItemCount() == len(view.result.points) + len(view.result.skipped)
    desk.open(desk.write("Input data 0 1 data 0=4", name="other.param"))
    assert view.is_empty


def test_the_frontier_is_marked_a_point_opens_its_run_and_its_settings_are_exported(desk, tmp_path):
    desk.open()
    view, contents = plots(desk), asking.profile(desk.state.spec, "cpu", runs=1).contents
    view.show_result(
        Ranking(
            desk.state.spec,
            tuple(replace(x, subject=desk.state.spec, contents=contents) for x in POINTS),
            limits=(desk.session.limit,),
        )
    )
    desk.settle()
    errors, memory = view.plots
    corners = [
        {x for item in plot.getPlotItem().items if isinstance(item, pg.PlotCurveItem) for x in item.xData[:-1]}
        for plot in view.plots
    ]
    assert corners == [{0, 1}, {0}]
    assert view.chosen.config == POINTS[1].config
    assert "Error: ∞" in plain(errors.tip(errors.xs[0], errors.ys[0]))
    for _ in range(2):
        click(desk.qtbot, memory, memory.xs[2], memory.ys[2])
        desk.settle()
        assert [entry.run.config for entry in desk.state.runs] == ["cpu,precision=bf16"]
    compare = desk.show("Compare")
    compare.copy_settings("python")
    assert "net.opt.use_bf16_storage = True" in QGuiApplication.clipboard().text()
    desk.will_choose(tmp_path / "settings.cpp")
    compare.settings_button.menu().actions()[-1].trigger()
    assert "net.opt.use_bf16_storage = true;" in (tmp_path / "settings.cpp").read_text()


@pytest.mark.parametrize(("recalls", "side"), [((0.4, 0.95), 24), ((0.4, 0.8), 32), ((None, None), 32), ((1, 1), 16)])
def test_the_proposed_size_is_the_fastest_that_is_known_to_keep_the_answers(desk, recalls, side):
    desk.open()
    spec, points = desk.state.spec, []
    for size, recall in zip((16, 24, 32), (*recalls, None), strict=True):
        own = spec if size == 32 else replace(spec, inputs=(InputSpec(shape=(3, size, size)),))
        metrics = {} if recall is None else {"detection_recall": recall, "detection_precision": 1}
        points.append(point("cpu", size, 0, 100, (3, size, size), subject=own, metrics=metrics))
    view = plots(desk, by_size=True)
    view.show_result(Ranking(spec, tuple(points), has_sizes=True))
    desk.settle()
    assert (view.chosen.shape[1], view.table.currentItem().text(4).endswith("proposed")) == (side, True)


def test_smaller_inputs_are_plotted_and_a_point_opens_its_size(desk):
    desk.open(desk.write("Input data 0 1 data 0=32 1=32 2=3", "ReLU relu 1 1 data out"))
    desk.run()
    view = plots(desk, by_size=True)
    view.budget.setValue(view.budget.maximum())  # so that no machine is slow enough to skip a size
    desk.click(view.start_button)
    memory = view.plots[1]
    assert list(memory.ys) == sorted(memory.ys)
    assert view.chosen.shape == (3, 32, 32)  # its outputs have no meaning by which to judge another size
    view.open(memory.points[0])
    desk.settle()
    assert desk.state.current.run.info.blobs["data"].shape == (3, 16, 16)


def test_a_sweep_without_a_baseline_shows_no_error(desk):
    desk.open()
    view = plots(desk)
    view.show_result(Ranking(desk.state.spec, tuple(replace(run, output_error=None) for run in POINTS[1:])))
    desk.settle()
    assert np.isnan(view.plots[0].ys).all()
    assert [view.table.topLevelItem(row).text(2) for row in range(3)] == ["", "", ""]
