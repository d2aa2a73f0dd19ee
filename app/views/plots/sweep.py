"""Runs the machine's sensible configurations, and plots their time against their error and their memory."""

import math
from collections.abc import Sequence
from typing import Literal

from PySide6.QtCore import QSignalBlocker, Qt
from PySide6.QtGui import QGuiApplication
from PySide6.QtWidgets import QFileDialog, QMenu, QSpinBox, QSplitter, QTreeWidget, QTreeWidgetItem

from ....engine.config import ENGINES, Config
from ....engine.judge.ranking import Ranking
from ....engine.results.metrics import metrics_text
from ....engine.results.run import Run
from ....engine.runners.ncnn.settings import ncnn_settings
from ....engine.support.errors import Error
from ....engine.support.files import write_text
from ....engine.support.units import Unit, format_error, format_time
from ....engine.tasks.requests import Profile, Sweep
from ...session.session import Session
from ...widgets.controls import button, frame, menu_button, row
from ...widgets.figures import printable
from ...widgets.legend import Keys
from ...widgets.theme import theme, tooltip
from .panel import Empty, Panel, add_row, plain_table
from .points import BySize, Frontier, configs_of, engine_number

_FIGURES = range(1, 4)  # the table's columns of numbers
_WINNERS = "The winners are chosen among those that meet the limit under Options."
_PROPOSAL = "The proposed size is the fastest that is known to keep the answers."


class SweepView(Panel):
    def __init__(self, session: Session) -> None:
        super().__init__(state := session.state)
        self.session = session
        self.result: Ranking | None = None
        self.chosen: Run | None = None
        self._running = False
        self.budget = QSpinBox(minimum=1, maximum=3600, value=30, prefix="Within ", suffix=" s")
        self.budget.setFixedWidth(self.fontMetrics().horizontalAdvance("Within 3600 s") + 44)
        self.budget.setToolTip(tooltip("The time budget. What does not fit in it is listed as skipped."))
        self.start_button = button(
            "Sweep", self.start, "primary", "Try every sensible configuration of the toolbar's engine."
        )
        tip = "Try smaller inputs under the toolbar's options."
        self.sizes_button = button("Smaller inputs", lambda: self.start(by_size=True), tip=tip)
        menu = QMenu(self)
        menu.addAction("Copy as C++", lambda: self.copy_settings("c++"))
        menu.addAction("Copy as Python", lambda: self.copy_settings("python"))
        menu.addAction("Save…", self._save_settings)
        self.export_button = menu_button("ncnn settings", menu, "The chosen configuration as ncnn's net.opt settings.")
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
        """Sweeps the toolbar's engine at its place, against its baseline; or smaller sizes under all its options."""
        if (spec := self.session.spec) and not self._running:
            self._running, config = True, self.session.config
            request = Sweep(
                spec,
                configs=[config] if by_size else [],
                places=[] if by_size else [Config(config.engine, on=config.on)],
                baseline=self.session.baseline,
                budget_s=self.budget.value(),
                smaller=by_size,
                required=[self.session.limit],
            )
            self.state.work("Sweeping", request, done=self.show_result, failed=self._failed)
            self.invalidate()

    def show_result(self, result: Ranking) -> None:
        self._running = False
        if self.state.spec and self.state.spec.path == result.spec.path:
            self.result = result
            self.chosen = result.proposed()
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
            advice = "Press Sweep to try the sensible configurations of the engine under Run on."
            advice = "Give the input's shape first." if unshaped else advice
            raise Empty("No sweep yet", advice if spec else "Open the model itself: a report cannot be run.")
        shown = self._plots_of(result)
        for plot in (*self.plots, *self.size_plots):
            plot.setVisible(plot in shown)
        for own in shown:
            own.draw(result)
        with QSignalBlocker(self.table):
            self._fill_table(result)
        self._choose(self.chosen)
        if result.has_sizes:
            self.key.set([(config, theme.palette.categorical(n)) for n, config in enumerate(configs_of(result))])
            return
        engines = sorted({engine_number(point): point.software for point in result.points}.items())
        keys: Keys = [
            (list(ENGINES)[n] + (" (software driver)" if soft else ""), theme.palette.categorical(n))
            for n, soft in engines
        ]
        broken = ("Not finite" if any(x.error == math.inf for x in result.points) else "", theme.palette.error)
        stale = "Measured with an earlier input or earlier masks" if result.spec != spec else ""
        emulated = "~ Emulated: not plotted" if any(point.emulated for point in result.points) else ""
        self.key.set(
            [(stale, None), *keys, broken, ("Outlined: no other is both faster and better", None), (emulated, None)]
        )

    def _plots_of(self, result: Ranking) -> Sequence[Frontier | BySize]:
        return self.size_plots if result.has_sizes else self.plots

    def _fill_table(self, result: Ranking) -> None:
        self.table.clear()
        self.table.headerItem().setText(4, "Answers, against the first size" if result.has_sizes else "Best in")
        best, front = result.best(), [*result.frontier("error"), *result.frontier("peak_bytes")]
        advised = result.proposed()
        for point in result.points:
            wins = ", ".join(name for name, winner in best.items() if winner is point)
            remark = "throttled" if point.throttled else "on the frontier" if point in front else ""
            if result.has_sizes:
                wins, remark = (
                    "",
                    (metrics_text(point.metrics) or "not compared") + (" · proposed" if point is advised else ""),
                )
            cells = [
                format_time(point.shown("total_ms")),
                format_error(point.error),
                Unit.BYTES.format(point.peak_bytes),
            ]
            item = add_row(self.table, [result.label(point), *cells, f"  {wins or remark}"], _FIGURES)
            item.setData(0, Qt.ItemDataRole.UserRole, point)
            item.setToolTip(0, tooltip(point.device, "Double-click to open its run."))
            item.setToolTip(4, tooltip(_PROPOSAL if result.has_sizes else _WINNERS))
            if point is self.chosen:
                self.table.setCurrentItem(item)
        for config, reason in result.skipped:
            item = add_row(self.table, [config, "", "", "", printable(f"  skipped: {reason}", 60)], _FIGURES)
            item.setToolTip(4, tooltip(reason))
            item.setDisabled(True)

    def _point_of(self, item: QTreeWidgetItem | None) -> Run | None:
        return item.data(0, Qt.ItemDataRole.UserRole) if item else None

    def _choose(self, point: Run | None) -> None:
        self.chosen = point or self.chosen
        self.export_button.setEnabled(self.chosen is not None)
        for plot in self._plots_of(self.result) if self.result else ():
            plot.mark(self.chosen)

    def open(self, point: Run | None) -> None:
        """Shows the point's run, which is profiled first unless it is in the list."""
        if point is None:
            return
        self.chosen = point
        self.invalidate()
        wanted = point.subject, point.config, point.baseline, point.contents
        if runs := [
            x for x in self.state.runs if (x.run.subject, x.run.config, x.run.baseline, x.run.contents) == wanted
        ]:
            self.state.show_run(runs[-1])
        elif point.subject and not self.state.main_lane.is_running(Profile):
            self.session.profile(Profile(point.subject, configs=[Config.parse(point.config)], baseline=point.baseline))

    def copy_settings(self, language: Literal["c++", "python"]) -> None:
        if self.chosen:
            QGuiApplication.clipboard().setText(ncnn_settings(self.chosen.config, language, self.chosen.device))
            self.state.notified.emit(f"Copied ncnn's settings for {self.chosen.config}.")

    def _save_settings(self) -> None:
        path, _ = QFileDialog.getSaveFileName(self, "Save Settings", "ncnn_settings.cpp", "C++ (*.cpp);;Python (*.py)")
        if path and self.chosen:
            language: Literal["c++", "python"] = "python" if path.lower().endswith(".py") else "c++"
            try:
                write_text(path, ncnn_settings(self.chosen.config, language, self.chosen.device))
                self.state.notified.emit(f"Wrote {path}.")
            except Error as error:
                self.state.failed.emit(error)
