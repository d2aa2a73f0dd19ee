"""A drop-down list whose choices say what they mean, and why some cannot be chosen."""

from collections.abc import Iterable

from PySide6.QtCore import Qt
from PySide6.QtGui import QPaintEvent, QStandardItem, QStandardItemModel
from PySide6.QtWidgets import (
    QComboBox,
    QStyle,
    QStyledItemDelegate,
    QStyleOptionComboBox,
    QStyleOptionViewItem,
    QStylePainter,
)

from ...engine.config import Config
from ..widgets.controls import Index
from ..widgets.figures import MEANINGS
from ..widgets.guard import guarded
from ..widgets.theme import tooltip

_BOX_MARGINS = 36
REMARK = Qt.ItemDataRole.UserRole + 1  # what else choosing an item does
_MEANING = Qt.ItemDataRole.UserRole + 2
BETWEEN = " · "  # a place and its engine
Choice = tuple[str, object, str]  # what is shown, the value, and why it cannot be chosen


@guarded
class _Explained(QStyledItemDelegate):
    """In the open list, says what a name stands for."""

    def initStyleOption(self, option: QStyleOptionViewItem, index: Index) -> None:
        super().initStyleOption(option, index)
        meanings = index.data(_MEANING), index.data(REMARK)
        if meaning := "; ".join(filter(None, meanings)):
            option.text = f"{option.text}  –  {meaning}"


@guarded
class ChoiceBox(QComboBox):
    def __init__(self, name: str, characters: int = 5) -> None:
        super().__init__(minimumContentsLength=characters, maxVisibleItems=16)
        self.setAccessibleName(name)
        self.items = QStandardItemModel(self)
        self.values: list[object] = []
        self.setModel(self.items)
        self.setItemDelegate(_Explained(self))  # unlike the usual one, it follows style sheets
        self.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)

    def offer(self, choices: Iterable[Choice], current: object) -> None:
        self.items.clear()
        self.values = []
        for text, value, refusal in choices:
            item = QStandardItem(text)
            item.setData(MEANINGS.get(value.engine if isinstance(value, Config) else str(value)), _MEANING)
            item.setEnabled(not refusal)
            item.setToolTip(tooltip(refusal))
            self.items.appendRow(item)
            self.values.append(value)
        self.setCurrentIndex(self.values.index(current) if current in self.values else 0)

    def paintEvent(self, event: QPaintEvent) -> None:
        """Elides a long name in the middle. Qt would cut off its end, where a device says that it is software."""
        option = QStyleOptionComboBox()
        self.initStyleOption(option)
        cut, room = Qt.TextElideMode.ElideMiddle, self.width() - _BOX_MARGINS
        option.currentText = self.fontMetrics().elidedText(option.currentText, cut, room)
        painter = QStylePainter(self)
        with painter:
            painter.drawComplexControl(QStyle.ComplexControl.CC_ComboBox, option)
            painter.drawControl(QStyle.ControlElement.CE_ComboBoxLabel, option)

    def showPopup(self) -> None:
        self.view().setMinimumWidth(self.view().sizeHintForColumn(0) + 24)
        super().showPopup()
