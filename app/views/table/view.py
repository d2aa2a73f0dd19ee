"""The layer table: sortable, with cost bars, a filter and a choice of columns."""

from dataclasses import replace
from functools import partial
from itertools import takewhile

from PySide6.QtCore import QItemSelectionModel, QRectF, Qt
from PySide6.QtGui import QAction, QColor, QGuiApplication, QKeySequence, QPainter, QResizeEvent
from PySide6.QtWidgets import QHeaderView, QMenu, QStyle, QStyledItemDelegate, QStyleOptionViewItem, QTableView

from ....engine.model.changes import Diff
from ....engine.results.comparison import without_errors
from ....engine.results.matrix import has_same_photo
from ....engine.results.run import Kind, ModelInfo, Step
from ....engine.support.units import Unit
from ...session.settings import Settings
from ...session.state import State
from ...widgets.controls import Index, ShortLabel, View, button, chooser, column, frame, menu_button, row, search_box
from ...widgets.groups import WAYS, WAYS_EXPLAINED, groups_of
from ...widgets.guard import guarded
from ...widgets.slices import Sliced, Slicer
from ...widgets.theme import theme, tooltip
from .columns import (
    DIFFERENCE,
    KNOWN_BEFORE_A_RUN,
    TABLE_COLUMNS,
    USUAL_COLUMNS,
    LayerBeforeRun,
    Row,
    menu_group,
    side_by_side,
)
from .model import StepTable, alignment
from .totals import grouped

_NAMES = ("layer", "type", "output")  # shortened in the middle, since they often differ at the end
_PADDING = 8
_BAR_HEIGHT = 3  # a cost bar lies under its figure, so that its end cuts through no digit
_BAR_DIGITS = 7  # a full bar is as long in every column, so that runs can be compared
_WIDEST = 190
_NARROWEST_NOTE = 70
_LEAST_GROWTH, _MOST_GROWTH = 0.7, 2
_ROWS_MEASURED = 40
_WIDEST_FIGURES = {
    Unit.MILLISECONDS: "~00.0 ms",
    Unit.BYTES: "00.0 MiB",
    Unit.ERROR: "0.0e+00",
    Unit.OPERATIONS: "00.0 M",
    Unit.SHARE: "100.0%",
}


@guarded
class _Cell(QStyledItemDelegate):
    def __init__(self, table: StepTable) -> None:
        super().__init__(table)
        self.table = table

    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: Index) -> None:
        colours, line, key = theme.palette, self.table.rows[index.row()], self.table.keys[index.column()]
        if option.state & QStyle.StateFlag.State_Selected:
            painter.fillRect(option.rect, QColor(colours.selection))
        elif index.row() % 2:
            painter.fillRect(option.rect, QColor(colours.canvas))
        if length := self.table.bar(line, key):
            unit = TABLE_COLUMNS[key].unit
            fill = colours.categorical({Unit.BYTES: 2, Unit.ERROR: 5, Unit.OPERATIONS: 6}.get(unit, 0))
            fill.setAlphaF(0.7)
            cell = QRectF(option.rect).adjusted(_PADDING, 0, -_PADDING, -1)
            width = min(cell.width(), option.fontMetrics.horizontalAdvance("0" * _BAR_DIGITS)) * length
            painter.fillRect(QRectF(cell.right() - width, cell.bottom() - _BAR_HEIGHT, width, _BAR_HEIGHT), fill)
        tone = "muted" if key in ("layer_index", "note") else TABLE_COLUMNS[key].show(line).tone
        area = option.rect.adjusted(_PADDING, 0, -_PADDING, -2)
        cut = Qt.TextElideMode.ElideMiddle if key in _NAMES else Qt.TextElideMode.ElideRight
        text = option.fontMetrics.elidedText(self.table.text(line, key), cut, area.width())
        painter.setPen(QColor(getattr(colours, tone)))
        painter.drawText(area, alignment(key) | Qt.TextFlag.TextSingleLine, text)


@guarded
class LayerTable(View):
    def __init__(self, state: State, settings: Settings) -> None:
        super().__init__(state, state.runs_changed)
        self.settings, self.table = settings, StepTable()
        self._widths: dict[str, int] = {}
        self._dragged_widths: dict[str, int] = {}
        self._choosing = False
        self._copying, self._summing = Slicer(self), Slicer(self)
        self.grouping = chooser("Group", ["each layer", *(f"by {x}" for x in WAYS)], self.invalidate, WAYS_EXPLAINED)
        self.filter = search_box("Filter layers", self.table.filter)
        self.filter.setToolTip(tooltip("Keeps the rows whose name, type, blob, kernel or note has these words."))
        self.caption = ShortLabel(role="muted", cut=Qt.TextElideMode.ElideRight)
        self.caption.setAlignment(Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
        self.column_actions: dict[str, QAction] = {}
        self.column_menu = self._make_column_menu()
        columns = menu_button("Columns", self.column_menu)
        copy = button(
            "Copy", self.copy, tip="Copy the table for a spreadsheet. If several rows are selected, only those."
        )
        self.controls = frame(row(self.caption, self.filter, self.grouping, columns, copy, grows=self.caption))
        self.grid = self._make_grid()
        self.setLayout(column(self.grid))
        self.table.modelReset.connect(self._rows_changed)
        state.selection_changed.connect(self._follow_selection)
        state.graph_changed.connect(self.grid.scrollToTop)
        state.graph_changed.connect(self.filter.clear)
        state.graph_changed.connect(self._summing.cancel)

    def refresh(self) -> None:
        state, chosen = self.state, self._chosen()
        if state.current:
            before = state.comparison.compared_steps
            rows = [
                Row(step, before.get(step.layer_index or 0) if step.kind is Kind.LAYER else None)
                for step in state.current.run.steps
            ]
            keys = [key for key, item in TABLE_COLUMNS.items() if key in chosen and (before or not item.compares)]
            if len(others := {x.number: state.comparison.steps(x) for x in state.comparison.entries[1:]}) > 1:
                rows, keys = [_with_runs(line, others) for line in rows], side_by_side(keys, list(others))
        else:
            rows = [Row(LayerBeforeRun(state.model, layer)) for layer in state.model.layers] if state.model else []
            keys = [key for key in KNOWN_BEFORE_A_RUN if key in chosen or key in ("flops", "weight_bytes")]
        if diff := state.comparison.diff:
            rows = [_with_difference(line, diff) for line in rows]
            keys.insert(sum(key in ("layer_index", "layer", "type") for key in keys), DIFFERENCE)
        self._summing.cancel()
        if state.model and self.grouping.currentIndex():
            self._summing.start(self._summed(state.model, rows, keys), lambda summed: self._fill(*summed))
        else:
            self._fill(rows, keys)

    def _summed(self, model: ModelInfo, rows: list[Row], keys: list[str]) -> Sliced[tuple[list[Row], list[str]]]:
        """Returns the rows and columns of the groups' sums.

        Other runs get columns of their own, since a sum has no timed samples by which to judge a change.
        """
        comparison = self.state.comparison
        runs: dict[int, list[Step]] = {}
        for entry in comparison.entries:
            shown, runs[entry.number] = comparison.layer_indices(entry), []
            is_comparable = has_same_photo(entry.run, comparison.entries[0].run)
            for step in entry.run.steps if is_comparable else map(without_errors, entry.run.steps):
                layer = shown.get(step.layer_index)
                runs[entry.number].append(step if layer == step.layer_index else replace(step, layer_index=layer))
                yield
        if comparison.current:
            rows = [Row(step) for step in runs.pop(comparison.current.number)]
        groups = yield from groups_of(model, WAYS[self.grouping.currentIndex() - 1])
        keys = side_by_side([key for key in keys if key != "layer_index" and not TABLE_COLUMNS[key].run], list(runs))
        return (yield from grouped(rows, groups, runs)), keys

    def _fill(self, rows: list[Row], keys: list[str]) -> None:
        self.table.fill(rows, [key for key in keys if _has_values(key, rows)])
        self._measure_columns()

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._spread_columns()

    def show_column(self, key: str, shown: bool) -> None:
        others = [other for other in self._chosen() if other != key]
        self.settings.columns = [*others, key] if shown else others
        self.refresh()

    def copy(self, least_selected: int = 2) -> None:
        selection = self.grid.selectionModel().selection()
        spans = map(selection.at, range(selection.count()))
        selected = sorted({at for span in spans for at in range(span.top(), span.bottom() + 1)})
        positions = selected if len(selected) >= least_selected else list(range(len(self.table.rows)))

        def written(text: str) -> None:
            QGuiApplication.clipboard().setText(text)
            self.state.notified.emit(f"Copied {len(positions):,} of {len(self.table.all_rows):,} rows.")

        self._copying.start(self.table.spreadsheet(positions), written)

    def _make_grid(self) -> QTableView:
        grid = QTableView(showGrid=False, wordWrap=False)
        grid.setAccessibleName("Layers")
        grid.setTabKeyNavigation(False)
        grid.setModel(self.table)
        grid.setItemDelegate(_Cell(self.table))
        grid.setSelectionBehavior(QTableView.SelectionBehavior.SelectRows)
        grid.setHorizontalScrollMode(QTableView.ScrollMode.ScrollPerPixel)
        grid.selectionModel().currentRowChanged.connect(self._choose)
        grid.verticalHeader().hide()
        grid.verticalHeader().setSectionResizeMode(QHeaderView.ResizeMode.Fixed)
        grid.verticalHeader().setDefaultSectionSize(self.fontMetrics().height() + 9)
        header = grid.horizontalHeader()
        header.setHighlightSections(False)
        header.sectionClicked.connect(lambda section: self.table.sort_by(self.table.keys[section]))
        header.sectionResized.connect(self._note_width)
        copy = QAction("Copy rows", grid, shortcut=QKeySequence(QKeySequence.StandardKey.Copy))
        copy.setShortcutContext(Qt.ShortcutContext.WidgetShortcut)
        copy.triggered.connect(lambda: self.copy(1))
        grid.addAction(copy)
        grid.setContextMenuPolicy(Qt.ContextMenuPolicy.ActionsContextMenu)
        return grid

    def _chosen(self) -> list[str]:
        usual = list(USUAL_COLUMNS)
        if self.state.current and self.state.current.is_int8:
            usual.append("precision")
        return [key for key in self.settings.columns or () if key in TABLE_COLUMNS] or usual

    def _make_column_menu(self) -> QMenu:
        menu = QMenu(self)
        groups = {name: menu.addMenu(name) for name in dict.fromkeys(map(menu_group, TABLE_COLUMNS))}
        for key, item in TABLE_COLUMNS.items():
            action = self.column_actions[key] = groups[menu_group(key)].addAction(item.label)
            action.setCheckable(True)
            action.triggered.connect(partial(self._toggle_column, key))
        menu.aboutToShow.connect(self._tick_columns)
        return menu

    def _toggle_column(self, key: str, *_: object) -> None:
        self.show_column(key, key not in self._chosen())

    def _tick_columns(self) -> None:
        chosen = self._chosen()
        for key, action in self.column_actions.items():
            action.setChecked(key in chosen)

    def _measure_columns(self) -> None:
        measure, rows = self.fontMetrics().horizontalAdvance, self.table.all_rows
        some = [*rows[:_ROWS_MEASURED], *rows[:: max(1, len(rows) // _ROWS_MEASURED)]]
        for key in self.table.keys:
            is_wide = self.grouping.currentIndex() or (key == DIFFERENCE and not self.state.current)
            widest = 2 * _WIDEST if is_wide else _WIDEST
            item = TABLE_COLUMNS[key]
            if key == DIFFERENCE:
                texts = sorted(filter(None, (line.difference for line in rows)), key=len)[-4:]
            elif key == "time_change":
                texts = ["no clear change"]
            elif item.unit in _WIDEST_FIGURES:
                texts = [("+" if item.compares else "") + _WIDEST_FIGURES[item.unit]]
            else:
                texts = sorted((self.table.text(line, key) for line in [*some, *rows[-1:]]), key=len)[-4:]
            self._widths[key] = min(widest, max(map(measure, [f"{item.label} ▾", *texts])) + 2 * _PADDING + 2)
        self._spread_columns()

    def _spread_columns(self) -> None:
        """Shares the width among the columns. If it is short, names give way to keep the figures in view."""
        keys = self.table.keys
        widths = {key: self._dragged_widths.get(key) or self._widths[key] for key in keys}
        room = self.width() - self.grid.verticalScrollBar().sizeHint().width()
        yielding, spare = [key for key in keys if key not in self._dragged_widths], room - sum(widths.values())
        if spare < 0:
            if "note" in yielding:
                widths["note"] = max(_NARROWEST_NOTE, widths["note"] + spare)
            after_figures = takewhile(lambda key: TABLE_COLUMNS[key].unit is Unit.TEXT, reversed(keys))
            lacking = room - sum(widths.values()) + sum(widths[key] for key in after_figures)
            yielding, spare = [key for key in yielding if key in (*_NAMES, DIFFERENCE)], min(lacking, 0)
        growth = min(max(1 + spare / max(1, sum(widths[key] for key in yielding)), _LEAST_GROWTH), _MOST_GROWTH)
        for section, key in enumerate(keys):
            self.grid.setColumnWidth(section, int(widths[key] * (growth if key in yielding else 1)))

    def _note_width(self, section: int, _old: int, width: int) -> None:
        if self.grid.horizontalHeader().underMouse() and QGuiApplication.mouseButtons():
            self._dragged_widths[self.table.keys[section]] = width

    def _rows_changed(self) -> None:
        state, shown, total = self.state, len(self.table.rows), len(self.table.all_rows)
        parts = [f"{shown:,} of {total:,} rows"] if self.table.is_filtered else []
        if state.current:
            parts.append(f"Run {state.comparison.title} · {state.current.run.device}")
        else:
            parts.append("Press Run (F5) for times and errors")
        self.caption.setText(" · ".join(parts))
        self.grid.doItemsLayout()  # or the scroll bar still has the range of the old rows
        self._follow_selection()

    def _choose(self, index: Index) -> None:
        step = self.table.rows[index.row()].step if index.isValid() else None
        if step and step.layer_index is not None and not self._choosing:
            self._choosing = True
            self.state.select(step.layer_index)
            self._choosing = False

    def _follow_selection(self) -> None:
        if self._choosing:
            return
        layer = self.state.layer
        self.table.show_split(layer.index if layer and layer.type == "Split" else None)
        position = self.table.position_of(self.state.selected)
        self._choosing = True
        if position is None:
            self.grid.selectionModel().clear()
        else:
            flags, sideways = QItemSelectionModel.SelectionFlag, self.grid.horizontalScrollBar().value()
            self.grid.selectionModel().setCurrentIndex(self.table.index(position, 0), flags.ClearAndSelect | flags.Rows)
            self.grid.horizontalScrollBar().setValue(sideways)
        self._choosing = False


def _with_runs(line: Row, runs: dict[int, dict[int, Step]]) -> Row:
    index = line.step.layer_index if line.step.kind is Kind.LAYER else None
    return line._replace(beside={n: steps[index] for n, steps in runs.items() if index is not None and index in steps})


def _with_difference(line: Row, diff: Diff) -> Row:
    index = line.step.layer_index if line.step.kind is Kind.LAYER else None
    changes = None if index is None else diff.by_layer.get(index)
    return line._replace(difference="; ".join(map(str, changes))) if changes else line


def _has_values(key: str, rows: list[Row]) -> bool:
    return any(value not in (None, "") for value in map(TABLE_COLUMNS[key].value, rows))
