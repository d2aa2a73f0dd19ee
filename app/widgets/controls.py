"""Small parts that the views share. None of them takes text for HTML."""

from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from PySide6.QtCore import QModelIndex, QPersistentModelIndex, QSize, Qt, Signal, SignalInstance
from PySide6.QtGui import QIcon, QImage, QKeyEvent, QMouseEvent, QPainter, QPaintEvent, QPixmap, QShowEvent
from PySide6.QtWidgets import (
    QBoxLayout,
    QFrame,
    QGridLayout,
    QHBoxLayout,
    QLabel,
    QLayout,
    QPushButton,
    QToolButton,
    QVBoxLayout,
    QWidget,
)

from ..session.state import State
from .guard import guarded
from .slices import Turn
from .theme import theme, tooltip

if TYPE_CHECKING:
    from PIL.Image import Image

ASSETS = Path(__file__).parent / "assets"
Index = QModelIndex | QPersistentModelIndex
Margins = tuple[int, int, int, int]
Part = QWidget | QLayout | None  # None: space that stretches


@cache
def icon(name: str) -> QIcon:
    return QIcon(str(ASSETS / f"{name}.svg"))


def set_role(widget: QWidget, role: str) -> None:
    """Chooses how `assets/style.qss` draws a widget."""
    if widget.property("role") != role:
        widget.setProperty("role", role)
        if widget.testAttribute(Qt.WidgetAttribute.WA_WState_Polished):
            widget.style().unpolish(widget)
            widget.style().polish(widget)


def label(text: str = "", role: str = "", *, wrap: bool = False) -> QLabel:
    widget = QLabel()
    widget.setTextFormat(Qt.TextFormat.PlainText)
    widget.setText(text)
    widget.setWordWrap(wrap)
    if wrap:
        widget.setMinimumWidth(1)  # or one long name would widen its panel
    set_role(widget, role)
    return widget


def picture(name: str, size: int = 16) -> QLabel:
    widget = QLabel()
    widget.setPixmap(icon(name).pixmap(size))
    widget.setFixedSize(size, size)
    return widget


def pixmap_of(image: "Image") -> QPixmap:
    pixels = image.tobytes()
    return QPixmap.fromImage(QImage(pixels, *image.size, 3 * image.width, QImage.Format.Format_RGB888))


def literal(text: str) -> str:
    """Text for a button or a menu, where & would mark a shortcut."""
    return text.replace("&", "&&")


def button(text: str, clicked: Callable[[], object] | None = None, role: str = "", tip: str = "") -> QPushButton:
    widget = QPushButton(literal(text))
    widget.setToolTip(tooltip(tip))
    widget.setFocusPolicy(Qt.FocusPolicy.TabFocus)
    widget.setAutoDefault(False)
    set_role(widget, role)
    if clicked:
        widget.clicked.connect(lambda: clicked())
    return widget


def icon_button(name: str, tip: str, clicked: Callable[[], object]) -> QToolButton:
    widget = QToolButton()
    widget.setIcon(icon(name))
    widget.setToolTip(tooltip(tip))
    widget.setAccessibleName(tip)
    widget.clicked.connect(lambda: clicked())
    return widget


def row(*parts: Part, spacing: int = 8, margins: Margins = (0, 0, 0, 0)) -> QBoxLayout:
    return _fill(QHBoxLayout(), parts, spacing, margins)


def column(*parts: Part, spacing: int = 0, margins: Margins = (0, 0, 0, 0)) -> QBoxLayout:
    return _fill(QVBoxLayout(), parts, spacing, margins)


def _fill(layout: QBoxLayout, parts: tuple[Part, ...], spacing: int, margins: Margins) -> QBoxLayout:
    layout.setSpacing(spacing)
    layout.setContentsMargins(*margins)
    for part in parts:
        if part is None:
            layout.addStretch(1)
        elif isinstance(part, QLayout):
            layout.addLayout(part)
        else:
            layout.addWidget(part)
    return layout


def form(rows: Mapping[str, QWidget | QLayout | None]) -> QGridLayout:
    """Fields beside their captions. A caption without a field is a heading."""
    grid = QGridLayout()
    grid.setHorizontalSpacing(14)
    grid.setVerticalSpacing(7)
    for line, (caption, field) in enumerate(rows.items()):
        text = label(caption, "heading" if field is None else "")
        grid.addWidget(text, line, 0, 1, 2 if field is None else 1)
        if field is None:
            text.setContentsMargins(0, 10, 0, 0)
        elif isinstance(field, QLayout):
            grid.addLayout(field, line, 1)
        else:
            field.setAccessibleName(caption)
            grid.addWidget(field, line, 1)
    grid.setColumnStretch(1, 1)
    return grid


def frame(layout: QLayout, role: str = "") -> QFrame:
    widget = QFrame()
    widget.setLayout(layout)
    set_role(widget, role)
    return widget


@guarded
class ShortLabel(QLabel):
    """One line that gives way when space is short. Its tooltip has the whole text."""

    def __init__(self, text: str = "", role: str = "", cut: Qt.TextElideMode = Qt.TextElideMode.ElideMiddle) -> None:
        super().__init__()
        self._cut = cut
        self.setTextFormat(Qt.TextFormat.PlainText)
        self.setText(text)
        set_role(self, role)

    def setText(self, text: str) -> None:
        super().setText(text)
        self.setToolTip(tooltip(text))

    def minimumSizeHint(self) -> QSize:
        return QSize(0, super().minimumSizeHint().height())

    def paintEvent(self, event: QPaintEvent) -> None:
        area = self.contentsRect()
        text = self.fontMetrics().elidedText(self.text(), self._cut, area.width() + 1)
        with QPainter(self) as painter:
            painter.drawText(area, self.alignment(), text)


@guarded
class ClickableFrame(QFrame):
    """A frame that can be clicked, or chosen with the keyboard."""

    clicked = Signal()

    def __init__(self, layout: QLayout, clicked: Callable[[], object]) -> None:
        super().__init__()
        self.setLayout(layout)
        self.setCursor(Qt.CursorShape.PointingHandCursor)
        self.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.clicked.connect(clicked)
        set_role(self, "card")

    def mousePressEvent(self, event: QMouseEvent) -> None:
        event.accept()

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        if event.button() == Qt.MouseButton.LeftButton and self.rect().contains(event.position().toPoint()):
            self.clicked.emit()

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter, Qt.Key.Key_Space):
            self.clicked.emit()
        else:
            super().keyPressEvent(event)


class Placeholder(QFrame):
    """Stands in for a view that has nothing to show, and says what to do next."""

    def __init__(self, title: str = "", advice: str = "") -> None:
        super().__init__()
        self.title, self.advice = label(title, "heading", wrap=True), label(advice, "muted", wrap=True)
        self.title.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.advice.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.setLayout(column(None, self.title, self.advice, None, spacing=4, margins=(20, 8, 20, 8)))
        set_role(self, "panel")

    def say(self, title: str, advice: str = "") -> None:
        self.title.setText(title)
        self.advice.setText(advice)


@guarded
class View(QFrame):
    """Calls `refresh` after the theme or one of `signals` changes: once a turn, and only while it can be seen."""

    def __init__(self, state: State, *signals: SignalInstance) -> None:
        super().__init__()
        self.state = state
        self._stale = True
        self._turn = Turn(self, self._catch_up)
        for signal in (*signals, theme.changed):
            signal.connect(self.invalidate)
        set_role(self, "panel")

    @property
    def behind(self) -> bool:
        return self._stale and self.isVisible()

    def refresh(self) -> None:
        raise NotImplementedError

    def invalidate(self) -> None:
        self._stale = True
        self._turn.start(0)

    def showEvent(self, event: QShowEvent) -> None:
        super().showEvent(event)
        self._turn.take()

    def _catch_up(self) -> None:
        if self.behind:
            self._stale = False
            self.refresh()
