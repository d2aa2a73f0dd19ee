"""The table's rows for Qt. They are sorted and filtered here: Qt's proxy would call Python for each comparison."""

import math
from typing import Any

from PySide6.QtCore import QAbstractTableModel, QModelIndex, Qt

from ....engine.results.report import spreadsheet_cell
from ....engine.results.run import Kind
from ....engine.support.units import Unit
from ...widgets.controls import Index
from ...widgets.figures import shape_text
from ...widgets.guard import guarded
from ...widgets.slices import Sliced
from ...widgets.theme import tooltip
from .columns import TABLE_COLUMNS, Row

Role = Qt.ItemDataRole
_ROOT = QModelIndex()
_BARRED_UNITS = (Unit.MILLISECONDS, Unit.SHARE, Unit.BYTES, Unit.OPERATIONS, Unit.ERROR)
_ERROR_DECADES = 6  # an error's bar is logarithmic, and full at 1
_SPREADSHEET_UNITS = {Unit.MILLISECONDS: " (ms)", Unit.BYTES: " (bytes)"}
_SEPARATORS_AS_SPACES = str.maketrans("\t\r\n", "   ")


@guarded
class StepTable(QAbstractTableModel):
    def __init__(self) -> None:
        super().__init__()
        self.keys: list[str] = []
        self.all_rows: list[Row] = []
        self.rows: list[Row] = []  # filtered and sorted
        self.sort_key, self.descending = "layer_index", False
        self._words: list[str] = []
        self._shown_split: int | None = None
        self._scale_rows: list[Row] = []
        self._largest: dict[str, float] = {}

    def fill(self, rows: list[Row], keys: list[str]) -> None:
        self.beginResetModel()
        if rows is not self.all_rows:
            remainder = Kind.OTHER  # noise can swell it, and would shrink every bar
            self._largest, self._scale_rows = {}, [row for row in rows if row.step.kind is not remainder]
        self.all_rows, self.keys = rows, keys
        self.rows = self._arranged()
        self.endResetModel()

    def filter(self, text: str) -> None:
        self._words = text.casefold().split()
        self.fill(self.all_rows, self.keys)

    @property
    def is_filtered(self) -> bool:
        return bool(self._words)

    def show_split(self, layer_index: int | None) -> None:
        """Gives one Split a row. The others have none unless the filter finds them, since they do no work."""
        if layer_index != self._shown_split:
            self._shown_split = layer_index
            self.fill(self.all_rows, self.keys)

    def sort_by(self, key: str) -> None:
        """Sorts by a column, a cost with the largest first. A second call reverses the order."""
        costly = TABLE_COLUMNS[key].unit is not Unit.TEXT and key != "layer_index"
        self.sort_key, self.descending = key, not self.descending if key == self.sort_key else costly
        self.fill(self.all_rows, self.keys)

    def position_of(self, layer_index: int | None) -> int | None:
        rows = enumerate(self.rows if layer_index is not None else ())
        return next((at for at, x in rows if x.step.layer_index == layer_index and x.step.kind is Kind.LAYER), None)

    def text(self, row: Row, key: str) -> str:
        if key == "type" and row.step.kind is not Kind.LAYER:
            return f"({row.step.kind})"
        if key == "shape":
            return "; ".join(map(shape_text, dict.fromkeys(row.step.shapes)))
        return TABLE_COLUMNS[key].show(row).text

    def bar(self, row: Row, key: str) -> float:
        """The length of a cell's cost bar, from 0 to 1."""
        column = TABLE_COLUMNS[key]
        value = column.value(row)
        if column.unit not in _BARRED_UNITS or column.change or not value or not value > 0:
            return 0
        if column.unit is Unit.ERROR:
            return max(0.0, min(1.0, 1 + math.log10(value) / _ERROR_DECADES))
        if key not in self._largest:
            kin = {key, *(other for other in self.keys if other.partition("#")[0] == key.partition("#")[0])}
            values = (TABLE_COLUMNS[other].value(line) for other in kin for line in self._scale_rows)
            self._largest |= dict.fromkeys(kin, max(filter(None, values), default=value))  # one scale for all runs
        return float(value / self._largest[key]) if value < self._largest[key] else 1.0

    def spreadsheet(self, positions: list[int]) -> Sliced[str]:
        """Rows as tab-separated text, with a header and plain numbers."""
        keys, rows = self.keys, self.rows
        columns = [TABLE_COLUMNS[key] for key in keys]
        lines = [[column.label + _SPREADSHEET_UNITS.get(column.unit, "") for column in columns]]
        for position in positions:
            lines.append([self._cell(rows[position], key) for key in keys])
            yield
        return "".join("\t".join(line) + "\n" for line in lines)

    def rowCount(self, parent: Index = _ROOT) -> int:
        return 0 if parent.isValid() else len(self.rows)

    def columnCount(self, parent: Index = _ROOT) -> int:
        return 0 if parent.isValid() else len(self.keys)

    def data(self, index: Index, role: int = Role.DisplayRole) -> Any:
        if role not in (Role.DisplayRole, Role.ToolTipRole):
            return None
        row, key = self.rows[index.row()], self.keys[index.column()]
        text = self.text(row, key)
        if role == Role.DisplayRole:
            return text
        return tooltip(f"{TABLE_COLUMNS[key].label}: {text}", row.step.note, title=row.step.layer) if text else None

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = Role.DisplayRole) -> Any:
        if orientation is Qt.Orientation.Vertical or section >= len(self.keys):
            return None
        key = self.keys[section]
        column = TABLE_COLUMNS[key]
        if role == Role.DisplayRole:
            return column.label + ("" if key != self.sort_key else " ▾" if self.descending else " ▴")
        if role == Role.TextAlignmentRole:
            return alignment(key)
        return tooltip(column.help) if role == Role.ToolTipRole else None

    def _cell(self, row: Row, key: str) -> str:
        column = TABLE_COLUMNS[key]
        unclear = column.change and column.unit is Unit.MILLISECONDS and column.show(row).tone == "muted"
        value = self.text(row, key) if column.unit is Unit.TEXT or unclear else column.value(row)
        cell = spreadsheet_cell(value).translate(_SEPARATORS_AS_SPACES)
        return '"' + cell.replace('"', '""') + '"' if '"' in cell else cell

    def _arranged(self) -> list[Row]:
        rows = list(filter(self._matches if self._words else self._is_listed, self.all_rows))
        if self.sort_key == "layer_index" or self.sort_key not in self.keys:  # the order they ran in
            return rows[::-1] if self.descending and self.sort_key == "layer_index" else rows
        values = list(map(TABLE_COLUMNS[self.sort_key].value, rows))
        filled = [at for at, value in enumerate(values) if value is not None]
        filled.sort(key=values.__getitem__, reverse=self.descending)
        return [rows[at] for at in filled] + [row for row, value in zip(rows, values, strict=True) if value is None]

    def _is_listed(self, row: Row) -> bool:
        step = row.step
        is_split = step.type == "Split" and step.kind is Kind.LAYER
        return not is_split or step.layer_index == self._shown_split or bool(row.difference)

    def _matches(self, row: Row) -> bool:
        step = row.step
        kind = "" if step.kind is Kind.LAYER else step.kind
        text = f"{step.layer} {step.type} {step.output} {step.kernel} {step.engine} {kind} {step.note}"
        text = f"{text} {row.difference or ''}".casefold()
        return all(word in text for word in self._words)


def alignment(key: str) -> Qt.AlignmentFlag:
    side = Qt.AlignmentFlag.AlignLeft if TABLE_COLUMNS[key].unit is Unit.TEXT else Qt.AlignmentFlag.AlignRight
    return side | Qt.AlignmentFlag.AlignVCenter
