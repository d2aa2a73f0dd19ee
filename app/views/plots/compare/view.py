"""Puts the view together: what to run, what to ship, and the heat map or a plot."""

from typing import Literal

from PySide6.QtGui import QGuiApplication
from PySide6.QtWidgets import QMenu, QStackedWidget

from .....engine.judge.advice import Advice, advice
from .....engine.model.blocks import Outline, find_blocks
from .....engine.results.comparison import Entry
from .....engine.results.matrix import NOISE, Measure, headers, short_names
from .....engine.results.run import ModelInfo, Run
from .....engine.runners.ncnn.settings import ncnn_settings
from .....engine.support.errors import Error
from .....engine.support.files import write_text
from .....engine.support.units import format_error
from .....engine.tasks.requests import Profile
from ....session.session import Session
from ....widgets.controls import (
    Link,
    Placeholder,
    ShortLabel,
    View,
    chooser,
    column,
    frame,
    label,
    literal,
    menu_button,
    row,
)
from ....widgets.figures import printable
from ....widgets.files import ask_to_write
from ....widgets.guard import guarded
from ....widgets.slices import Slicer
from .cells import Cells, rows_of
from .columns import Columns
from .heat_map import Heading, HeatMap
from .picks import Picks
from .sweep import SweepView

_MEASURES = list(Measure)
_PLOTS = {"Trade-off": False, "Input sizes": True}  # whether each is by size
_FEW_BLOCKS = 2
_COST_CAPTION = "Each column is set against the one with the blue flag. Grey changes are within the noise."
_UNRANKED_CAPTION = "Nothing is set against the column with the blue flag, since its times are busy or emulated."

Language = Literal["c++", "python"]


@guarded
class CompareView(View):
    def __init__(self, session: Session) -> None:
        state = session.state
        signals = state.runs_changed, state.devices_changed, state.main_lane.busy_changed, session.config_changed
        super().__init__(state, *signals)
        self.session, self.columns, self.advice = session, Columns(state, self.invalidate), Advice("")
        self._outline: Outline | None = None
        self._opened: set[range] = set()  # the spans of the open blocks
        self._finder = Slicer(self)
        self.picks = Picks(session, self.run)
        self.headline, self.detail = label(role="heading", wrap=True), label(role="caption", wrap=True)
        self.worst, self.caption = Link(self._choose_worst), ShortLabel(role="caption")
        self._worst: tuple[Entry, int] | None = None
        self.table, self.placeholder = HeatMap(), Placeholder()
        self.table.flag_clicked.connect(lambda position: self.columns.flag(self.columns.entries[position]))
        self.table.name_clicked.connect(self._toggle)
        self.table.cell_chosen.connect(self._choose_cell)
        self.plots = [SweepView(session, by_size, self._runs) for by_size in _PLOTS.values()]
        self._table_page = frame(column(self.table, row(self.caption, margins=(12, 2, 8, 3)), grows=self.table))
        self._pages = QStackedWidget()
        for page in (self.placeholder, self._table_page, *self.plots):
            self._pages.addWidget(page)
        self._answer = frame(column(self.headline, self.detail, self.worst, spacing=1, margins=(12, 3, 10, 5)))
        self.setLayout(column(self.picks, self._answer, self._pages, grows=self._pages))
        self.show_box = chooser("Show", [*(measure.value for measure in _MEASURES), *_PLOTS], self.invalidate)
        menu = QMenu(self)
        subject = menu.addAction("")
        subject.setEnabled(False)
        menu.aboutToShow.connect(lambda: subject.setText(literal(self.settings_subject())))
        menu.addAction("Copy as C++", lambda: self.copy_settings("c++"))
        menu.addAction("Copy as Python", lambda: self.copy_settings("python"))
        menu.addAction("Save…", self._save_settings)
        self.settings_button = menu_button("ncnn settings", menu, "The options to ship, as ncnn's net.opt settings.")
        self.controls = frame(row(None, label("Show", "muted"), self.show_box, self.settings_button))
        state.graph_changed.connect(self._forget_graph)
        state.selection_changed.connect(self._follow_selection)

    @property
    def busy(self) -> bool:
        return self._finder.busy

    def run(self) -> None:
        """Profiles every ticked combination as one study."""
        session = self.session
        if session.needs_input:
            session.input_needed.emit()
        elif session.spec:
            configs, limits = self.picks.configs(), [session.limit]
            session.profile(Profile(session.spec, configs=configs, baseline=session.baseline, required=limits))

    def refresh(self) -> None:
        self.picks.refresh()
        self.columns.update()
        position = self.show_box.currentIndex()
        plot = self.plots[position - len(_MEASURES)] if position >= len(_MEASURES) else None
        self.picks.setVisible(not (plot and plot.by_size))
        self._answer.setVisible(bool(self.columns.entries) and not (plot and plot.by_size))
        self._show_answer()
        self.settings_button.setEnabled(plot is not None or self._to_ship() is not None)
        if plot:
            self._pages.setCurrentWidget(plot)
        elif not (self.state.model and self.columns.entries):
            if self.state.main_lane.is_running(Profile):
                self.placeholder.say("Measuring…", "The configurations take turns, so that drift moves them alike.")
            else:
                self.placeholder.say("Nothing to compare yet", "Tick the options above, and press Run beside them.")
            self._pages.setCurrentWidget(self.placeholder)
        elif self._outline is None:
            if not self._finder.busy:
                self._finder.start(find_blocks(self.state.model), self._found_outline)
        else:
            self._fill(self.state.model, self._outline, _MEASURES[position])

    def _runs(self) -> list[Run]:
        self.columns.update()
        return [entry.as_measured for entry in self.columns.entries if entry.config]

    def _show_answer(self) -> None:
        entries = self.columns.entries
        if any(finding.topic == "unfinished" for entry in entries for finding in entry.run.findings):
            busy = self.state.main_lane.busy
            self.advice = Advice("Measuring the errors…" if busy else "Some runs were cancelled before their verdict.")
        else:
            self.advice = advice(self._runs(), [self.session.limit])
        self.headline.setText(self.advice.headline)
        self.detail.setText(self.advice.detail)
        self.detail.setVisible(bool(self.advice.detail))
        names = dict(zip(entries, short_names([entry.run for entry in entries]), strict=True))
        own = (
            (step.local_rel_error, entry, index, step.layer)
            for entry in entries
            for index, step in self.state.comparison.matched(entry).items()
            if step.local_rel_error and step.local_rel_error > NOISE and step.type not in ("Split", "Input")
        )
        worst = max(own, key=lambda found: found[0], default=None)
        self.worst.setVisible(worst is not None)
        if worst:
            error, entry, index, name = worst
            self._worst, under = (entry, index), " ".join([f"#{entry.number}", *names[entry]])
            self.worst.setText(
                f'"{printable(name, 60)}" suffers most: in run {under}, it adds an error of {format_error(error)}.'
            )

    def _found_outline(self, outline: Outline) -> None:
        self._outline = outline
        if len(folded := [block.span for block in outline.blocks if block.parts]) <= _FEW_BLOCKS:
            self._opened.update(folded)  # or a decoder would be one row
        self.invalidate()

    def _forget_graph(self) -> None:
        self._finder.cancel()
        self._outline, self._opened = None, set()

    def _fill(self, model: ModelInfo, outline: Outline, measure: Measure) -> None:
        entries, flagged = self.columns.entries, self.columns.flagged
        headings = []
        for entry, words in zip(entries, headers([entry.run for entry in entries]), strict=True):
            shown = [*map(printable, words), "busy"] if entry.run.busy else list(map(printable, words))
            tip = f"{entry.run.config} on {entry.run.device}"
            headings.append(Heading(entry.number, shown, tip, entry is flagged, entry is self.state.current))
        columns = [self.columns.with_errors(entry) if measure.is_error else entry for entry in entries]
        cells = Cells(self.state.comparison, measure, columns, entries.index(flagged))
        self.table.fill(rows_of(model, outline, self._opened, measure), headings, cells)
        if measure.is_error:
            self.caption.setText(self.columns.caption())
        elif measure is Measure.TIME and (flagged.run.busy or flagged.run.emulated):
            self.caption.setText(_UNRANKED_CAPTION)
        else:
            self.caption.setText(_COST_CAPTION)
        self._pages.setCurrentWidget(self._table_page)
        self._mark()

    def _mark(self) -> None:
        """Marks the innermost row in view that holds the selected layer."""
        rows = self.table.contents.rows
        self.table.mark(max((at for at, row in enumerate(rows) if self.state.selected in row.layers), default=-1))

    def _follow_selection(self) -> None:
        if self.isVisible():
            self._mark()

    def _toggle(self, position: int) -> None:
        """Opens or folds a block, or selects a layer."""
        row = self.table.contents.rows[position]
        if row.fold is not None:
            self._opened ^= {row.fold}
            self.refresh()
        elif row.layers:
            self.state.select(row.layers[0])

    def _choose_cell(self, position: int, column: int) -> None:
        """Shows the cell's run and layer everywhere. A block stands for the layer that weighs most in it."""
        contents, entry = self.table.contents, self.columns.entries[column]
        assert contents.cells
        measure, shown = contents.cells.measure, contents.cells.columns[column]
        steps = self.state.comparison.matched(shown if isinstance(shown, Entry) else entry)
        layers = [index for index in contents.rows[position].layers if index in steps]
        self._choose(entry, max(layers, key=lambda index: measure.of_step(steps[index]) or 0, default=None))

    def _choose(self, entry: Entry, layer: int | None) -> None:
        step = None if layer is None else self.state.comparison.matched(entry)[layer]
        self.session.show_run(entry)
        if step:
            self.state.select(step.layer_index)

    def _choose_worst(self) -> None:
        """Shows the own errors, opened down to the layer that has the most."""
        if self._worst and self._outline:
            self._opened |= {block.span for block in self._outline.around(self._worst[1])}
        if self._worst:
            self._choose(*self._worst)
        self.show_box.setCurrentIndex(_MEASURES.index(Measure.OWN_ERROR))
        self.refresh()
        self.table.scrollTo(self.table.contents.index(self.table.marked_row, 0), HeatMap.ScrollHint.PositionAtCenter)

    def _to_ship(self) -> Run | None:
        """Returns the point that is chosen in a plot, or else the advised run, or else the one that is shown."""
        page, current = self._pages.currentWidget(), self.state.current
        chosen = page.chosen if isinstance(page, SweepView) else None
        return chosen or self.advice.run or (current.run if current and current.config else None)

    def settings_subject(self) -> str:
        """Says whose settings would be copied, so that they are not taken for advice when there is none."""
        run = self._to_ship()
        if run is None:
            return ""
        return f"{'Advised' if run is self.advice.run else 'Selected'}: {printable(run.config)}"

    def copy_settings(self, language: Language) -> None:
        if run := self._to_ship():
            QGuiApplication.clipboard().setText(ncnn_settings(run.config, language, run.device))
            self.state.notified.emit(f"Copied ncnn's settings for {run.config}.")

    def _save_settings(self) -> None:
        path = ask_to_write(self, "Save Settings", "ncnn_settings.cpp", {".cpp": "C++", ".py": "Python"})
        if path and (run := self._to_ship()):
            language: Language = "python" if path.lower().endswith(".py") else "c++"
            try:
                write_text(path, ncnn_settings(run.config, language, run.device))
                self.state.notified.emit(f"Wrote {path}.")
            except Error as error:
                self.state.failed.emit(error)
