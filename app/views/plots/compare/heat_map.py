"""The table of layers by runs. Its names and its headings stay in view."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from PySide6.QtCore import QAbstractTableModel, QModelIndex, QPoint, QRect, QSize, Qt, Signal
from PySide6.QtGui import QColor, QFont, QFontMetrics, QKeyEvent, QPainter, QPen, QResizeEvent
from PySide6.QtWidgets import QHeaderView, QStyledItemDelegate, QStyleOptionViewItem, QTableView

from ....widgets.controls import Index, icon
from ....widgets.guard import guarded
from ....widgets.theme import ink_on, theme, tooltip
from .cells import WHOLE, Cell, Cells, Row

Role, Align = Qt.ItemDataRole, Qt.AlignmentFlag
_ROOT = QModelIndex()
_INDENT, _MARGIN = 13, 6
_NAME_DIGITS = 17, 25  # the least and the most
_ROOM_DIGITS = 4  # for the margins and the arrow beside a name
_WIDEST_DIGITS = 15
_FLAG_TIP = "Click to compare the others with this column, in their values too. Click again for the baseline."


@dataclass(frozen=True)
class Heading:
    number: int  # of the run
    words: Sequence[str]  # what tells it from the others
    tip: str
    is_flagged: bool
    is_current: bool


@guarded
class _Model(QAbstractTableModel):
    def __init__(self, parent: QTableView) -> None:
        super().__init__(parent)
        self.rows: Sequence[Row] = ()
        self.headings: Sequence[Heading] = ()
        self.cells: Cells | None = None
        self.known: dict[tuple[int, int], Cell] = {}

    def rowCount(self, parent: Index = _ROOT) -> int:
        return len(self.rows)

    def columnCount(self, parent: Index = _ROOT) -> int:
        return len(self.headings)

    def cell(self, index: Index) -> Cell:
        if (key := (index.row(), index.column())) not in self.known:
            assert self.cells
            self.known[key] = self.cells.at(self.rows[index.row()], index.column())
        return self.known[key]

    def data(self, index: Index, role: int = Role.DisplayRole) -> Any:
        if role == Role.ToolTipRole:
            title = f"{self.rows[index.row()].name}, in run #{self.headings[index.column()].number}"
            return tooltip(self.cell(index).tip or self.cell(index).text, title=title)
        return self.cell(index).text if role == Role.DisplayRole else None

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = Role.DisplayRole) -> Any:
        if orientation is Qt.Orientation.Horizontal:
            name, tip = " ".join(self.headings[section].words), (self.headings[section].tip, _FLAG_TIP)
        else:
            name, tip = self.rows[section].name, (self.rows[section].kind, "")
        return tooltip(*tip, title=name) if role == Role.ToolTipRole else name if role == Role.DisplayRole else None


@guarded
class _Headings(QHeaderView):
    """A flag and the run's number, and beneath them a line for each thing that differs."""

    def __init__(self, table: "HeatMap") -> None:
        super().__init__(Qt.Orientation.Horizontal, table)
        self._table = table

    def sizeHint(self) -> QSize:
        lines = 1 + max((len(heading.words) for heading in self._table.contents.headings), default=0)
        return QSize(0, lines * QFontMetrics(self._table.small_font).height() + 8)

    def paintSection(self, painter: QPainter, area: QRect, section: int) -> None:
        heading, colours = self._table.contents.headings[section], theme.palette
        painter.save()
        painter.fillRect(area, QColor(colours.selection if heading.is_current else colours.surface))
        painter.fillRect(area.left(), area.bottom(), area.width(), 1, QColor(colours.border))
        painter.setFont(self._table.small_font)
        metrics = painter.fontMetrics()
        line = QRect(area.left() + 2, area.top() + 3, area.width() - 2 - _MARGIN, metrics.height())
        painter.setPen(QColor(colours.muted))
        painter.drawText(line, Align.AlignRight, number := f"#{heading.number}")
        _draw_flag(
            painter, line.right() - metrics.horizontalAdvance(number) - 13, line.center().y(), heading.is_flagged
        )
        painter.setPen(QColor(colours.text))
        for word in heading.words:
            line.translate(0, metrics.height())
            painter.drawText(
                line, Align.AlignRight, metrics.elidedText(word, Qt.TextElideMode.ElideMiddle, line.width())
            )
        painter.restore()


def _draw_flag(painter: QPainter, left: int, middle: int, is_raised: bool) -> None:
    colour = QColor(theme.palette.accent if is_raised else theme.palette.faint)
    painter.setRenderHint(QPainter.RenderHint.Antialiasing)
    painter.setPen(QPen(colour, 1.2))
    painter.setBrush(colour if is_raised else Qt.BrushStyle.NoBrush)
    painter.drawLine(left, middle - 5, left, middle + 6)
    painter.drawPolygon([QPoint(left, middle - 5), QPoint(left + 8, middle - 2), QPoint(left, middle + 1)])


@guarded
class _Names(QHeaderView):
    def __init__(self, table: "HeatMap") -> None:
        super().__init__(Qt.Orientation.Vertical, table)
        self._table = table

    def sizeHint(self) -> QSize:
        """As wide as the longest name, within bounds: short names leave room for more columns."""
        longest = max((len(row.name) + 2 * row.depth for row in self._table.contents.rows), default=0)
        least, most = _NAME_DIGITS
        return QSize(self.fontMetrics().horizontalAdvance("0" * min(max(longest + _ROOM_DIGITS, least), most)), 0)

    def paintSection(self, painter: QPainter, area: QRect, section: int) -> None:
        row, colours, font = self._table.contents.rows[section], theme.palette, QFont(self._table.font())
        painter.save()
        painter.fillRect(area, QColor(colours.selection if section == self._table.marked_row else colours.surface))
        area = area.adjusted(_MARGIN + _INDENT * row.depth, 0, -2, 0)
        if row.fold is not None:
            icon("down" if row.is_open else "right").paint(painter, QRect(area.left(), area.center().y() - 5, 12, 12))
        area.setLeft(area.left() + (_INDENT + 2 if row.layers else _MARGIN))
        font.setBold(row is WHOLE)
        painter.setFont(font)
        painter.setPen(QColor(colours.text))
        name = painter.fontMetrics().elidedText(row.name, Qt.TextElideMode.ElideMiddle, area.width())
        painter.drawText(area, Align.AlignVCenter, name)
        painter.restore()


@guarded
class _Tile(QStyledItemDelegate):
    def __init__(self, table: "HeatMap") -> None:
        super().__init__(table)
        self._table = table

    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: Index) -> None:
        table, colours = self._table, theme.palette
        cell, font, area = table.contents.cell(index), QFont(table.small_font), option.rect.adjusted(1, 1, 0, 0)
        painter.save()
        if cell.colour:
            painter.fillRect(area, cell.colour)
        is_marked = index.row() == table.marked_row and table.contents.headings[index.column()].is_current
        if is_marked or (table.hasFocus() and index == table.currentIndex()):
            painter.setPen(QPen(QColor(colours.accent), 2))
            painter.drawRect(area.adjusted(1, 1, -1, -1))
        font.setBold(table.contents.rows[index.row()] is WHOLE and not cell.is_faint)
        painter.setFont(font)
        painter.setPen(ink_on(cell.colour) if cell.colour else QColor(colours.muted if cell.is_faint else colours.text))
        area.setRight(area.right() - _MARGIN)
        text = painter.fontMetrics().elidedText(cell.text, Qt.TextElideMode.ElideRight, area.width())
        painter.drawText(area, Align.AlignRight | Align.AlignVCenter, text)
        painter.restore()


@guarded
class HeatMap(QTableView):
    """Its signals carry the positions of rows and columns."""

    flag_clicked = Signal(int)
    name_clicked = Signal(int)
    cell_chosen = Signal(int, int)

    def __init__(self) -> None:
        super().__init__()
        self.contents, self.marked_row, self.small_font = _Model(self), -1, QFont(self.font())
        self.small_font.setPointSizeF(self.small_font.pointSizeF() * 0.92)
        self.setAccessibleName("Layers by runs")
        self.setHorizontalHeader(headings := _Headings(self))
        self.setVerticalHeader(names := _Names(self))
        self.setModel(self.contents)
        self.setItemDelegate(_Tile(self))
        self.setShowGrid(False)
        self.setCornerButtonEnabled(False)
        self.setTabKeyNavigation(False)
        self.setSelectionMode(QTableView.SelectionMode.NoSelection)
        self.setHorizontalScrollMode(QTableView.ScrollMode.ScrollPerPixel)
        for header, clicked in ((headings, self.flag_clicked), (names, self.name_clicked)):
            header.setSectionResizeMode(QHeaderView.ResizeMode.Fixed)
            header.setSectionsClickable(True)
            header.setMinimumSectionSize(1)
            header.setCursor(Qt.CursorShape.PointingHandCursor)
            header.sectionClicked.connect(clicked)
            header.sectionDoubleClicked.connect(clicked)
        names.setDefaultSectionSize(self.fontMetrics().height() + 4)
        self.clicked.connect(lambda index: self.cell_chosen.emit(index.row(), index.column()))

    def fill(self, rows: Sequence[Row], headings: Sequence[Heading], cells: Cells) -> None:
        """Shows other contents, and stays scrolled to the same place."""
        bars = self.horizontalScrollBar(), self.verticalScrollBar()
        places, current = [bar.value() for bar in bars], self.currentIndex()
        focus = current.row(), current.column()
        self.contents.beginResetModel()
        self.contents.rows, self.contents.headings, self.contents.cells, self.contents.known = rows, headings, cells, {}
        self.contents.endResetModel()
        self._size_columns()
        self.setCurrentIndex(self.contents.index(*focus))
        for bar, place in zip(bars, places, strict=True):
            bar.setValue(place)

    def _size_columns(self) -> None:
        """Makes the columns as narrow as their words allow, and wider if there is room."""
        headings, metrics = self.contents.headings, QFontMetrics(self.small_font)
        words = [word for heading in headings for word in heading.words]
        widest = metrics.horizontalAdvance("0" * _WIDEST_DIGITS)
        needed = min(max(map(metrics.horizontalAdvance, ["identical ", *words])), widest) + 2 * _MARGIN
        room = (self.width() - self.verticalHeader().sizeHint().width() - 2 * _MARGIN) // max(len(headings), 1)
        self.horizontalHeader().setDefaultSectionSize(max(needed, min(room, widest)))
        self.updateGeometries()

    def mark(self, row: int) -> None:
        self.marked_row = row
        self.viewport().update()
        self.verticalHeader().viewport().update()

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        self._size_columns()

    def keyPressEvent(self, event: QKeyEvent) -> None:
        """Enter chooses a cell, Space opens or folds its block, and F flags its column."""
        index = self.currentIndex()
        if not index.isValid():
            super().keyPressEvent(event)
        elif event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter):
            self.cell_chosen.emit(index.row(), index.column())
        elif event.key() == Qt.Key.Key_Space:
            self.name_clicked.emit(index.row())
        elif event.key() == Qt.Key.Key_F:
            self.flag_clicked.emit(index.column())
        else:
            super().keyPressEvent(event)
