"""Runs the machine's sensible configurations, and plots their time against their error and their memory."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import Qt
from PySide6.QtGui import QColor, QGuiApplication
from PySide6.QtWidgets import QFileDialog, QMenu, QSpinBox, QSplitter, QTreeWidget, QTreeWidgetItem

from ....engine.config import DEFAULT_BASELINE, ENGINES, LOCAL, NCNN, Config
from ....engine.ir.tensor import Array
from ....engine.results.metrics import metrics_text
from ....engine.results.outcomes import DEFAULT_MAX_ERROR, Axis, Point, Sweep
from ....engine.results.run import Run
from ....engine.runners.ncnn.settings import ncnn_settings
from ....engine.support.errors import Error
from ....engine.support.files import write_text
from ....engine.support.units import Unit, format_error, format_time
from ...session import tasks
from ...session.state import State
from ...widgets.controls import button, frame, row
from ...widgets.figures import agreement_text, driver_remark, printable
from ...widgets.theme import theme, tooltip
from .axes import ERRORS, LOG_TIMES, SIZES
from .panel import Empty, Keys, Panel, add_row, plain_table
from .plot import Plot, extent, figures, logarithms
from .points import PointPlot
from .sizes import BySize, configs_of

_FIGURES = range(1, 4)  # the table's columns of numbers
_SYMBOLS = "ostdp"  # by engine, so that colour is not all that tells them apart


def _engine(point: Point) -> int:
    return list(ENGINES).index(Config.parse(point.config).engine)


class Frontier(PointPlot):
    """Time against one other cost. Nothing lies below and to the left of the frontier."""

    ring_size = 19

    def __init__(self, axis: Axis, chosen: Callable[[Point], object]) -> None:
        is_error = axis == "error"
        super().__init__(LOG_TIMES, ERRORS if is_error else SIZES, "Time", "Error" if is_error else "Peak memory", "xy")
        self.cost, self._chosen = axis, chosen
        self.points: tuple[Point, ...] = ()
        self.xs = self.ys = figures(())
        self.clicked.connect(self._choose)

    def draw(self, result: Sweep) -> None:
        palette, self.points = theme.palette, tuple(point for point in result.points if not point.emulated)
        self.begin(grid="xy")
        self.tip = self._tip
        self.xs, (self.ys, span) = logarithms([point.time_ms for point in self.points]), self._heights()
        left, right = extent(self.xs, margin=0.08, least=0.2)
        front = [self.points.index(point) for point in result.frontier(self.cost)]
        if front:
            stairs = np.repeat([*self.xs[front], right], 2)[:-1], np.repeat([span[1], *self.ys[front]], 2)[1:]
            self.line(*stairs, palette.muted, 1.2, dashed=True)
        engines = np.array([_engine(point) for point in self.points])
        leading, broken = np.isin(np.arange(len(engines)), front), ~np.isfinite(figures(p.error for p in self.points))
        for engine in np.unique(engines).tolist():
            colour, own = palette.categorical(engine), engines == engine
            faded = QColor(colour)
            faded.setAlpha(120)
            behind, ahead = own & ~leading & ~broken, own & leading
            self.dots(self.xs[behind], self.ys[behind], faded, 8, symbol=_SYMBOLS[engine])
            self.dots(self.xs[ahead], self.ys[ahead], colour, 11, symbol=_SYMBOLS[engine], pen=pg.mkPen(palette.text))
        self.dots(self.xs[broken], self.ys[broken], palette.error, 9, symbol="x")
        self.frame((left, right), span)

    def _heights(self) -> tuple[Array, tuple[float, float]]:
        """An exact result lies on the floor of the error's axis, and a broken one at its ceiling."""
        values = figures(getattr(point, self.cost) for point in self.points)
        if self.cost != "error":
            return values, extent(0, values * 1.12)
        low, high = extent(logarithms(values), margin=0.12, least=2)
        heights = np.where(values == 0, low, np.where(np.isfinite(values), logarithms(values), high))
        return heights, extent(low, high, margin=0.06)

    def _tip(self, x: float, y: float) -> str:
        if (index := self.nearest(self.xs, self.ys, x, y)) is None:
            return ""
        point = self.points[index]
        return tooltip(
            point.device,
            f"Time: {format_time(point.shown_ms)}, load {format_time(point.load_ms)}",
            f"Error: {format_error(point.error)}",
            f"Peak memory: {Unit.BYTES.format(point.peak_bytes)}" if point.peak_bytes else "",
            agreement_text(point),
            "Click to open its run.",
            title=point.config,
        )


class SweepView(Panel):
    def __init__(self, state: State) -> None:
        super().__init__(state)
        self.result: Sweep | None = None
        self.chosen: Point | None = None
        self._running = False
        self._opening: set[str] = set()  # configurations whose runs are on their way
        self.budget = QSpinBox(minimum=1, maximum=3600, value=30, prefix="Within ", suffix=" s")
        self.budget.setFixedWidth(self.fontMetrics().horizontalAdvance("Within 3600 s") + 44)
        self.budget.setToolTip(tooltip("The time budget. What does not fit in it is listed as skipped."))
        self.start_button = button("Sweep", lambda: self.start(), "primary")
        tip = "Try smaller inputs under the current run's configuration."
        self.sizes_button = button("Smaller inputs", lambda: self.start(by_size=True), tip=tip)
        self.export_button = button("ncnn settings", role="menu", tip="The chosen configuration as net.opt settings.")
        menu = QMenu(self)
        menu.addAction("Copy as C++", lambda: self.copy_settings("c++"))
        menu.addAction("Copy as Python", lambda: self.copy_settings("python"))
        menu.addAction("Save…", self._ask_where_to_save)
        self.export_button.setMenu(menu)
        self.plots = Frontier("error", self.open), Frontier("peak_bytes", self.open)
        self.size_plots = [BySize(key, self.open) for key in ("time_ms", "peak_bytes", "")]
        self.table = QTreeWidget()
        plain_table(self.table, "Configurations")
        self.table.setHeaderLabels(["Configuration", "Time", "Error", "Memory", "Best in"])
        self.table.currentItemChanged.connect(lambda item: self._choose(self._point_of(item)))
        self.table.itemActivated.connect(lambda item: self.open(self._point_of(item)))
        halves = QSplitter(Qt.Orientation.Vertical, childrenCollapsible=False)
        halves.addWidget(frame(row(*self.plots, *self.size_plots, spacing=0)))
        halves.addWidget(self.table)
        halves.setSizes([2000, 1000])
        self.assemble(row(halves), self.export_button, self.budget, self.sizes_button, self.start_button)
        state.graph_changed.connect(self._forget)

    def start(self, by_size: bool = False) -> None:
        if (spec := self.state.spec) and not self._running:
            self._running = True
            baseline = self.state.current.baseline if self.state.current else DEFAULT_BASELINE
            options: dict[str, Any] = {"budget_s": self.budget.value(), "baseline": baseline}
            if self.state.on != LOCAL:
                options["configs"] = [str(Config(NCNN.name, on=self.state.on))]
            if by_size and (current := self.state.current) and current.run.subject:
                options["configs"] = [current.run.config]
            task = tasks.sweep_sizes if by_size else tasks.sweep
            self.state.work("Sweeping", task, spec, done=self.show_result, failed=self._failed, **options)
            self.invalidate()

    def show_result(self, result: Sweep) -> None:
        self._running = False
        if self.state.spec and self.state.spec.path == result.spec.path:
            self.result = result
            self.chosen = result.best(DEFAULT_MAX_ERROR).get("time") or next(iter(result.points), None)
        self.invalidate()

    def _failed(self, error: Error) -> None:
        self._running = False
        self.invalidate()
        self.state.failed.emit(error)

    def _forget(self) -> None:
        self.result = self.chosen = None

    def draw(self) -> None:
        model, spec, result = self.state.model, self.state.spec, self.result
        unshaped = bool(model and spec and model.unshaped_inputs and not spec.blobs)
        self.start_button.setEnabled(spec is not None and not unshaped and not self._running)
        self.sizes_button.setEnabled(self.start_button.isEnabled())
        self.export_button.setEnabled(self.chosen is not None)
        self.need_model()
        if self._running:
            raise Empty("Sweeping…", "The configurations take turns, so that the machine's drift moves them alike.")
        if result is None or not result.points:
            advice = "Press Sweep to try the sensible configurations of the machine under Run on."
            advice = "Give the input's shape first." if unshaped else advice
            raise Empty("No sweep yet", advice if spec else "Open the model itself: a report cannot be run.")
        shown = self._plots_of(result)
        for plot in self.findChildren(Plot):
            plot.setVisible(plot in shown)
        for own in shown:
            own.draw(result)
        self._fill_table(result)
        self._choose(self.chosen)
        if result.has_sizes:
            self.key.set([(config, theme.palette.categorical(n)) for n, config in enumerate(configs_of(result))])
            return
        devices = {_engine(point): point.device for point in result.points}
        keys: Keys = [
            (list(ENGINES)[engine] + driver_remark(device), theme.palette.categorical(engine))
            for engine, device in sorted(devices.items())
        ]
        broken = ("Not finite" if len(result.within()) < len(result.points) else "", theme.palette.error)
        stale = "Of an earlier input or masks" if result.spec != spec else ""
        emulated = "~ Emulated: not plotted" * any(point.emulated for point in result.points)
        self.key.set([(stale, None), *keys, broken, ("Outlined: frontier", None), (emulated, None)])

    def _plots_of(self, result: Sweep) -> Sequence[Frontier | BySize]:
        return self.size_plots if result.has_sizes else self.plots

    def _fill_table(self, result: Sweep) -> None:
        self.table.blockSignals(True)
        self.table.clear()
        self.table.headerItem().setText(4, "Against the first size" if result.has_sizes else "Best in")
        best, front = result.best(DEFAULT_MAX_ERROR), {*result.frontier("error"), *result.frontier("peak_bytes")}
        for point in result.points:
            wins = ", ".join(name for name, winner in best.items() if winner is point)
            remark = "throttled" if point.throttled else "on the frontier" * (point in front)
            if result.has_sizes:
                wins, remark = "", metrics_text(point.metrics)
            cells = [format_time(point.shown_ms), format_error(point.error), Unit.BYTES.format(point.peak_bytes)]
            item = add_row(self.table, [point.label, *cells, f"  {wins or remark}"], _FIGURES)
            item.setData(0, Qt.ItemDataRole.UserRole, point)
            item.setToolTip(0, tooltip(point.device, "Double-click to open its run."))
            item.setToolTip(4, tooltip(f"Of those with an error under {format_error(DEFAULT_MAX_ERROR)}."))
            if point is self.chosen:
                self.table.setCurrentItem(item)
        for config, reason in result.skipped:
            item = add_row(self.table, [config, "", "", "", printable(f"  skipped: {reason}", 60)], _FIGURES)
            item.setToolTip(4, tooltip(reason))
            item.setDisabled(True)
        self.table.blockSignals(False)

    def _point_of(self, item: QTreeWidgetItem | None) -> Point | None:
        return item.data(0, Qt.ItemDataRole.UserRole) if item else None

    def _choose(self, point: Point | None) -> None:
        self.chosen = point or self.chosen
        for plot in self._plots_of(self.result) if self.result else ():
            plot.mark(self.chosen)

    def open(self, point: Point | None) -> None:
        """Shows the point's run, which is profiled first unless it is in the list."""
        if point is None or (result := self.result) is None:
            return
        self.chosen = point
        self.invalidate()
        wanted = point.spec or result.spec, point.config
        if runs := [entry for entry in self.state.runs if (entry.run.subject, entry.run.config) == wanted]:
            self.state.show_run(runs[-1])
        elif point.label not in self._opening:
            self._opening.add(point.label)
            title, answered = f"Profiling on {point.label}", partial(self._opened, point.label)
            self.state.work(title, tasks.profile, *wanted, result.baseline, done=answered, failed=answered)

    def _opened(self, label: str, answer: Run | Error) -> None:
        self._opening.discard(label)
        if isinstance(answer, Run):
            self.state.add_runs([answer])
        else:
            self.state.failed.emit(answer)

    def copy_settings(self, language: Literal["c++", "python"]) -> None:
        if self.chosen:
            QGuiApplication.clipboard().setText(ncnn_settings(self.chosen.config, language, self.chosen.device))
            self.state.notified.emit(f"Copied ncnn's settings for {self.chosen.config}.")

    def _ask_where_to_save(self) -> None:
        path, _ = QFileDialog.getSaveFileName(self, "Save Settings", "ncnn_settings.cpp", "C++ (*.cpp);;Python (*.py)")
        if path:
            self.save_settings(path)

    def save_settings(self, path: str) -> None:
        """As Python if the name ends in .py, or else as C++."""
        if self.chosen:
            language: Literal["c++", "python"] = "python" if path.lower().endswith(".py") else "c++"
            try:
                write_text(path, ncnn_settings(self.chosen.config, language, self.chosen.device))
                self.state.notified.emit(f"Wrote {path}.")
            except Error as error:
                self.state.failed.emit(error)
