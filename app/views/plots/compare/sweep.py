"""Plots configurations' time against their error and their memory, and sweeps for more of them or for sizes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from PySide6.QtCore import QSignalBlocker, Qt
from PySide6.QtWidgets import QSpinBox, QSplitter, QTreeWidget, QTreeWidgetItem

from .....engine.config import ENGINES, Config
from .....engine.judge.ranking import Ranking
from .....engine.model.spec import Spec
from .....engine.results.matrix import has_same_inputs
from .....engine.results.metrics import metrics_text
from .....engine.results.run import Run
from .....engine.support.errors import Error
from .....engine.support.units import Unit, format_time
from .....engine.tasks.requests import Profile, Sweep
from ....session.session import Session
from ....widgets.controls import button, frame, row
from ....widgets.figures import printable
from ....widgets.legend import Keys
from ....widgets.theme import theme, tooltip
from ..panel import Empty, Panel, add_row, plain_table
from .points import BySize, Frontier, configs_of, engine_number

_FIGURES = range(1, 4)  # the table's columns of numbers
_WINNERS = "The winners are chosen among those that meet the limit under Options."
_PROPOSAL = "The proposed size is the fastest that is known to keep the answers."


class SweepView(Panel):
    """Plots the compared `runs` until a sweep has given more points; or with `by_size`, a sweep of the input's size."""

    def __init__(self, session: Session, by_size: bool, runs: Callable[[], list[Run]]) -> None:
        super().__init__(state := session.state, session.config_changed)
        self.session, self.by_size, self._runs = session, by_size, runs
        self.swept: Ranking | None = None
        self.result: Ranking | None = None  # what is drawn
        self.chosen: Run | None = None
        self._running = False
        self.budget = QSpinBox(minimum=1, maximum=3600, value=30, prefix="Within ", suffix=" s")
        self.budget.setFixedWidth(self.fontMetrics().horizontalAdvance("Within 3600 s") + 44)
        self.budget.setToolTip(tooltip("The time budget. What does not fit in it is listed as skipped."))
        self.plots: Sequence[Frontier | BySize]
        if by_size:
            self.start_button = button("Try smaller inputs", self.start, "primary", "Under the toolbar's options.")
            self.plots = [BySize(key, self.open) for key in ("time_ms", "peak_bytes", "")]
        else:
            tip = "Try every sensible configuration of the toolbar's engine."
            self.start_button = button("Sweep all options", self.start, tip=tip)
            self.plots = [Frontier(key, self.open) for key in ("error", "peak_bytes")]
        self.table = QTreeWidget()
        plain_table(self.table, "Configurations")
        self.table.setHeaderLabels(["Configuration", "Time", "Error", "Memory", "Best in"])
        self.table.currentItemChanged.connect(lambda item: self._choose(self._point_of(item)))
        self.table.itemActivated.connect(lambda item: self.open(self._point_of(item)))
        halves = QSplitter(Qt.Orientation.Vertical, childrenCollapsible=False)
        halves.addWidget(frame(row(*self.plots, spacing=0)))
        halves.addWidget(self.table)
        halves.setSizes([2000, 1000])
        self.assemble(row(halves), beside_key=[self.budget, self.start_button])
        state.graph_changed.connect(self._forget)

    def start(self) -> None:
        """Sweeps the toolbar's engine at its place, against its baseline; or smaller sizes under all its options."""
        if (spec := self.session.spec) and not self._running:
            self._running, config, by_size = True, self.session.config, self.by_size
            request = Sweep(
                spec,
                configs=[config] if by_size else [],
                places=[] if by_size else [Config(config.engine, on=config.on, version=config.version)],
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
            self.swept = result
            self.chosen = result.proposed()
        self.invalidate()

    def _failed(self, error: Error) -> None:
        self._running = False
        self.invalidate()
        self.state.failed.emit(error)

    def _forget(self) -> None:
        self.swept = self.result = self.chosen = None

    def draw(self) -> None:
        self.result = result = self._ranking()
        can_run = self.state.spec is not None and not self.session.needs_input
        self.start_button.setEnabled(can_run and not self._running)
        self.need_model()
        if self._running:
            raise Empty("Sweeping…", "The configurations take turns, so that the machine's drift moves them alike.")
        if result is None or not result.points:
            raise Empty("Nothing to plot yet", self._next_step())
        for plot in self.plots:
            plot.draw(result)
        self.table.setVisible(self.swept is not None)  # the heat map has the figures of the compared runs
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
        is_stale = self.swept and result.spec != self.state.spec
        stale = "Measured with an earlier input or earlier masks" if is_stale else ""
        emulated = "~ Emulated: not plotted" if any(point.emulated for point in result.points) else ""
        self.key.set(
            [(stale, None), *keys, broken, ("Outlined: none is both faster and better", None), (emulated, None)]
        )

    def _next_step(self) -> str:
        if self.state.spec is None:
            return "Open the model itself: a report cannot be run."
        if self.session.needs_input:
            return "Give the input's shape first."
        if self.by_size:
            return "Try smaller inputs, to see what they save and which answers they keep."
        if any(run.busy for run in self._runs()):
            return "Times from a busy machine are not plotted. Run again when it is quiet."
        return "Tick options and press Run, or sweep all options of the engine."

    def _ranking(self) -> Ranking | None:
        """Returns the sweep with any other compared runs of its model and input; or else those runs alone."""
        runs = [] if self.by_size else [run for run in self._runs() if run.time_ms and not run.busy]
        if self.swept is None:
            alike = [run for run in runs if has_same_inputs(run, runs[0])]
            return Ranking(self.state.spec or Spec(""), tuple(alike), limits=(self.session.limit,)) if alike else None
        first, known = self.swept.points[0], {point.config for point in self.swept.points}
        more = [x for x in runs if (x.subject, x.baseline) == (first.subject, first.baseline) and x.config not in known]
        return replace(self.swept, points=(*self.swept.points, *more))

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
                Unit.ERROR.format(point.output_error),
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
        for plot in self.plots if self.result else ():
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
