"""The current run's headline figures, and the list of all runs."""

import math

from PySide6.QtCore import QAbstractItemModel, QEvent, QRect, QSignalBlocker, QSize, Qt
from PySide6.QtGui import QColor, QFont, QFontMetrics, QMouseEvent, QPainter
from PySide6.QtWidgets import QListWidget, QSizePolicy, QStyle, QStyledItemDelegate, QStyleOptionViewItem

from ...engine.results.comparison import Entry
from ...engine.results.matrix import has_same_inputs
from ...engine.results.run import HEADLINES, Run
from ...engine.results.tokens import token_rate
from ...engine.support.errors import Error
from ...engine.support.units import Unit, format_error, format_time
from ..session import tasks
from ..session.session import Session
from ..widgets.changes import ChangeText, error_change, size_change, time_change
from ..widgets.controls import Index, Placeholder, ShortLabel, View, column, frame, icon, label, row, set_role
from ..widgets.figures import agreement_text, distinctions, printable
from ..widgets.guard import guarded
from ..widgets.theme import theme, tooltip
from ..widgets.what_changed import WhatChanged

_LEFT = Qt.AlignmentFlag.AlignLeft | Qt.AlignmentFlag.AlignVCenter
_RIGHT = Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter
_PIN_WIDTH = 24
_ROWS_SHOWN = 3
_HEADLINE_KEYS = ("total_ms", "peak_bytes", "output_error")


class Headline(View):
    """Time, memory and error, beside those of the compared run."""

    def __init__(self, session: Session) -> None:
        super().__init__(session.state, session.state.runs_changed, session.state.main_lane.busy_changed)
        names = [HEADLINES[key].label for key in _HEADLINE_KEYS]
        self.values = {name: label(role="title") for name in names}
        self.changes = {name: ShortLabel(cut=Qt.TextElideMode.ElideRight) for name in names}
        # No label wraps: a dock would squeeze the figures rather than grow.
        self.title = ShortLabel(role="heading", cut=Qt.TextElideMode.ElideRight)
        self.device, self.other_device, self.starting, self.agreement = (ShortLabel(role="caption") for _ in range(4))
        self.conditions = ShortLabel(role="caption")
        self.rate = ShortLabel(cut=Qt.TextElideMode.ElideRight)
        self.between, self._betweens = ShortLabel(role="caption"), dict[tuple[Entry, Entry], str]()
        self.shown_input = ShortLabel(role="caption")
        self.disturbance = ShortLabel(role="worse", cut=Qt.TextElideMode.ElideRight)
        self.what_changed = WhatChanged(session.state)
        tiles = (column(label(name, "caption"), self.values[name], self.changes[name]) for name in names)
        grid = row(*tiles, spacing=8)
        for position, stretch in enumerate((10, 8, 9)):
            grid.setStretch(position, stretch)
        heading = column(self.title, self.device, self.conditions, self.other_device)
        remarks = column(self.rate, self.starting, self.agreement, self.shown_input, self.between, self.disturbance)
        self.figures = frame(column(heading, grid, self.what_changed, remarks, spacing=8, margins=(12, 8, 8, 8)))
        self.empty = Placeholder()
        self.empty.setFixedHeight(90)
        self.figures.hide()
        self.setLayout(column(self.figures, self.empty))
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Fixed)

    def refresh(self) -> None:
        current, compared = self.state.current, self.state.comparison.compared
        shown, hidden = (self.figures, self.empty) if current else (self.empty, self.figures)
        hidden.hide()  # first, or the dock would grow to hold both
        shown.show()
        # An entry holds all its run's results, so those of removed runs must not be kept.
        self._betweens = {pair: text for pair, text in self._betweens.items() if set(pair) <= set(self.state.runs)}
        if current is None:
            if job := self.state.main_lane.running:
                self.empty.say("Working…", job.title.replace(",", ", "))
            else:
                title = "No run of this model yet" if self.state.runs else "No run yet"
                self.empty.say(title, "Press Run (F5). Then change an option to compare.")
            return
        run = current.run
        self.what_changed.refresh()
        others = ", ".join(f"#{entry.number}" for entry in self.state.comparison.entries[1:])
        own = f"Run #{current.number} (int8)" if current.is_int8 else f"Run #{current.number}"
        self.title.setText(f"{own} vs {others}" if others else own)
        times = {"Load": run.shown("load_ms"), "first run": run.shown("first_run_ms")}
        other_device = (compared or current).run.device
        lines = {
            self.device: run.device,
            self.rate: token_rate(run),
            self.conditions: str(run.conditions or ""),
            self.other_device: "" if other_device == run.device else f"vs {other_device}",
            self.starting: " · ".join(f"{name} {format_time(ms)}" for name, ms in times.items() if ms is not None),
            self.agreement: agreement_text(run),
            self.between: self._between(current, compared) if compared else "",
            self.shown_input: f"The layers' errors are on {run.shown_input}" if len(run.inputs) > 1 else "",
            self.disturbance: _disturbance(run),
        }
        for line, text in lines.items():
            line.setText(text)
            line.setVisible(bool(text))
        values = [HEADLINES[key].unit.format(run.shown(key)) for key in _HEADLINE_KEYS]
        changes = _changes(compared.run, run) if compared else (ChangeText(),) * 3
        for name, value, change in zip(self.values, values, changes, strict=True):
            self.values[name].setText(value or "–")
            self.changes[name].setText(change.text)
            self.changes[name].setVisible(compared is not None)
            set_role(self.changes[name], "caption" if change.tone == "muted" else change.tone)
        set_role(self.values["Output error"], "alarm" if run.output_error == math.inf else "title")
        untimed = f"Without a clock for each step: {format_time(ms)}" if (ms := run.shown("untimed_total_ms")) else ""
        remarks = untimed, "", f"Baseline: {run.baseline}" if run.baseline else ""
        for key, value_label, remark in zip(_HEADLINE_KEYS, self.values.values(), remarks, strict=True):
            value_label.setToolTip(tooltip(HEADLINES[key].help, remark))

    def _between(self, current: Entry, other: Entry) -> str:
        """The error between the two runs' models. A model that a report names is run only if the user pinned it."""
        ours, theirs, key = current.run.measured_spec, other.run.measured_spec, (current, other)
        chosen = other in self.state.pinned or not (current.from_report or other.from_report)
        if not (ours and theirs and chosen) or (ours.path, ours.weights) == (theirs.path, theirs.weights):
            return ""

        def answered(result: float | Error) -> None:
            figure = "not comparable" if isinstance(result, Error) else format_error(result)
            self._betweens[key] = f"Error against #{other.number}'s model: {figure}"
            self.refresh()

        if key not in self._betweens and not self.state.main_lane.running:
            request = "between", tasks.error_between, ours, current.config, theirs
            self.state.ask(*request, done=answered, failed=answered)
        return self._betweens.get(key, "")


def _disturbance(run: Run) -> str:
    """Says why the run's times are not to be trusted, if they are not."""
    if run.busy:
        return "Busy machine: these times are disturbed"
    if run.throttled:
        return "Throttled: the device held its cores back"
    return "~ Emulated: these are no device's times" if run.emulated else ""


def _changes(before: Run, run: Run) -> tuple[ChangeText, ...]:
    memory = size_change(before.peak_bytes, run.peak_bytes)
    error = error_change(before.output_error, run.output_error)
    if error.text and not has_same_inputs(run, before):
        error = ChangeText("other baseline" if run.baseline != before.baseline else "other input")
    return time_change(before, run), memory, error


@guarded
class _RunRow(QStyledItemDelegate):
    def __init__(self, runs: "RunList") -> None:
        super().__init__(runs)
        self.runs = runs

    def sizeHint(self, option: QStyleOptionViewItem, index: Index) -> QSize:
        return QSize(100, self.runs.row_height())

    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: Index) -> None:
        colours, state, entry = theme.palette, self.runs.state, self.runs.entries[index.row()]
        box, hovered = option.rect.adjusted(6, 1, -6, -1), option.state & QStyle.StateFlag.State_MouseOver
        painter.save()
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.setPen(Qt.PenStyle.NoPen)
        if entry is state.current or hovered:
            painter.setBrush(QColor(colours.selection if entry is state.current else colours.hover))
            painter.drawRoundedRect(box, 6, 6)
        if entry in state.comparison.entries:
            painter.setBrush(QColor(colours.of_run(state.comparison.entries.index(entry))))
            painter.drawRoundedRect(QRect(box.left() + 4, box.top() + 6, 3, box.height() - 12), 1.5, 1.5)
        if entry in state.pinned or hovered or entry is state.current:
            place = QRect(box.right() - _PIN_WIDTH + 5, box.center().y() - 7, 16, 16)
            icon("pinned" if entry in state.pinned else "pin").paint(painter, place)
        text, small, run = box.adjusted(13, 3, -_PIN_WIDTH, -3), QFont(option.font), entry.run
        error = Unit.ERROR.format(run.output_error)
        small.setPointSizeF(small.pointSizeF() * 0.88)
        upper, lower = text.adjusted(0, 0, 0, -text.height() // 2), text.adjusted(0, text.height() // 2, 0, 0)
        _line(painter, upper, option.font, colours.text, _name(entry), Unit.MILLISECONDS.format(run.shown("total_ms")))
        _line(painter, lower, small, colours.muted, self.runs.where(entry), error and f"error {error}")
        painter.restore()

    def editorEvent(self, event: QEvent, model: QAbstractItemModel, option: QStyleOptionViewItem, index: Index) -> bool:
        pin = option.rect.right() - _PIN_WIDTH - 6
        if not (
            isinstance(event, QMouseEvent)
            and event.button() == Qt.MouseButton.LeftButton
            and event.position().x() >= pin
        ):
            return False
        if event.type() == QEvent.Type.MouseButtonRelease:
            self.runs.state.toggle_pin(self.runs.entries[index.row()])
        return True


def _name(entry: Entry) -> str:
    """The engine and the values, with their keys only where a value says little alone."""
    engine, settings = (entry.config.engine, entry.config.settings()) if entry.config else (entry.run.config, {})
    words = [value if key in ("precision", "storage", "isa") else f"{key}={value}" for key, value in settings.items()]
    masked = ["masked"] if entry.run.subject and entry.run.subject.masks else []
    int8 = ["int8"] if entry.is_int8 else []
    named = [printable(entry.run.name)] if entry.run.name else []
    return f"#{entry.number}  " + " · ".join([*named, *int8, engine, *words, *masked])


def _line(painter: QPainter, area: QRect, font: QFont, colour: str, left: str, right: str) -> None:
    metrics = QFontMetrics(font)
    painter.setFont(font)
    painter.setPen(QColor(colour))
    painter.drawText(area, _RIGHT, right)
    room = area.width() - metrics.horizontalAdvance(right) - 10
    painter.drawText(area, _LEFT, metrics.elidedText(left, Qt.TextElideMode.ElideRight, room))


@guarded
class RunList(View):
    """The newest first. Choosing a run shows it; pinned ones stand beside it."""

    def __init__(self, session: Session) -> None:
        super().__init__(session.state, session.state.runs_changed)
        self.entries: list[Entry] = []
        self.list = QListWidget()
        self.list.setAccessibleName("Runs")
        self.list.setMouseTracking(True)
        self.list.setItemDelegate(_RunRow(self))
        self.list.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.list.setVerticalScrollMode(QListWidget.ScrollMode.ScrollPerPixel)
        self.list.currentRowChanged.connect(lambda at: session.show_run(self.entries[at]) if at >= 0 else None)
        self.list.setContextMenuPolicy(Qt.ContextMenuPolicy.ActionsContextMenu)  # the Run menu lends the actions
        self.setLayout(column(self.list))

    def row_height(self) -> int:
        return 2 * self.fontMetrics().height() + 10

    def where(self, entry: Entry) -> str:
        """A software driver is named first, so that a narrow list cannot cut the word off."""
        run = entry.run
        own = distinctions(run, (other.run for other in self.entries))
        return " · ".join(["software", *own, run.device] if run.software else [*own, run.device])

    def refresh(self) -> None:
        with QSignalBlocker(self.list):
            if self.entries != list(reversed(self.state.runs)):
                self.entries = list(reversed(self.state.runs))
                self.list.clear()
                for position, entry in enumerate(self.entries):
                    self.list.addItem(entry.label)
                    self.list.item(position).setToolTip(tooltip(entry.run.model, self.where(entry), title=entry.label))
            self.list.setCurrentRow(self.entries.index(self.state.current) if self.state.current else -1)
        self.list.setMinimumHeight(min(len(self.entries), _ROWS_SHOWN) * self.row_height() + 4)
        self.list.viewport().update()

    def sizeHint(self) -> QSize:
        return QSize(280, self.list.minimumHeight())
