"""Small parts that the views share. None of them takes text for HTML."""

from collections.abc import Callable, Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Generic, TypeVar

from PySide6.QtCore import QModelIndex, QPersistentModelIndex, QSize, Qt, SignalInstance
from PySide6.QtGui import QIcon, QImage, QKeyEvent, QMouseEvent, QPainter, QPaintEvent, QPixmap, QShowEvent
from PySide6.QtWidgets import (
    QBoxLayout,
    QComboBox,
    QFrame,
    QGridLayout,
    QLabel,
    QLayout,
    QLineEdit,
    QMenu,
    QPushButton,
    QToolButton,
    QWidget,
)

from ...engine.support.errors import Error
from ..session.state import State
from .guard import guarded
from .slices import Turn
from .theme import theme, tooltip

if TYPE_CHECKING:
    from PIL.Image import Image

T = TypeVar("T")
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
    widget = QLabel(textFormat=Qt.TextFormat.PlainText, wordWrap=wrap)
    widget.setText(text)
    if wrap:
        widget.setMinimumWidth(1)  # or one long name would widen its panel
    set_role(widget, role)
    return widget


def picture(name: str, size: int = 16) -> QLabel:
    widget = QLabel(pixmap=icon(name).pixmap(size))
    widget.setFixedSize(size, size)
    return widget


def pixmap_of(image: "Image") -> QPixmap:
    pixels = image.tobytes()
    return QPixmap.fromImage(QImage(pixels, *image.size, 3 * image.width, QImage.Format.Format_RGB888))


def literal(text: str) -> str:
    """Escapes text for a button or a menu, where & would mark a shortcut."""
    return text.replace("&", "&&")


def button(text: str, clicked: Callable[[], object] | None = None, role: str = "", tip: str = "") -> QPushButton:
    widget = QPushButton(literal(text), autoDefault=False)
    widget.setToolTip(tooltip(tip))
    widget.setFocusPolicy(Qt.FocusPolicy.TabFocus)
    set_role(widget, role)
    if clicked:
        widget.clicked.connect(lambda: clicked())
    return widget


def menu_button(text: str, menu: QMenu, tip: str = "") -> QPushButton:
    widget = button(text, role="menu", tip=tip)
    widget.setMenu(menu)
    return widget


def chooser(name: str, items: Iterable[str], changed: Callable[[], object], tip: str = "") -> QComboBox:
    box = QComboBox(sizeAdjustPolicy=QComboBox.SizeAdjustPolicy.AdjustToContents)
    box.setAccessibleName(name)
    box.setToolTip(tooltip(tip))
    box.addItems(list(items))
    box.currentIndexChanged.connect(lambda: changed())
    return box


def search_box(hint: str, changed: Callable[[str], object]) -> QLineEdit:
    box = QLineEdit(placeholderText=hint, clearButtonEnabled=True)
    box.setAccessibleName(hint)
    box.addAction(icon("search"), QLineEdit.ActionPosition.LeadingPosition)
    box.setMaximumWidth(box.fontMetrics().horizontalAdvance(hint) + 76)
    box.textChanged.connect(changed)
    return box


def icon_button(name: str, tip: str, clicked: Callable[[], object]) -> QToolButton:
    widget = QToolButton()
    widget.setIcon(icon(name))
    widget.setToolTip(tooltip(tip))
    widget.setAccessibleName(tip)
    widget.clicked.connect(lambda: clicked())
    return widget


def row(*parts: Part, spacing: int = 8, margins: Margins = (0, 0, 0, 0), grows: Part = None) -> QBoxLayout:
    """Lays `parts` out from left to right. `grows` is the one that takes the spare room."""
    layout = QBoxLayout(QBoxLayout.Direction.LeftToRight)
    layout.setSpacing(spacing)
    layout.setContentsMargins(*margins)
    for part in parts:
        if part is None:
            layout.addStretch(1)
        elif isinstance(part, QLayout):
            layout.addLayout(part, int(part is grows))
        else:
            layout.addWidget(part, int(part is grows))
    return layout


def column(*parts: Part, spacing: int = 0, margins: Margins = (0, 0, 0, 0), grows: Part = None) -> QBoxLayout:
    layout = row(*parts, spacing=spacing, margins=margins, grows=grows)
    layout.setDirection(QBoxLayout.Direction.TopToBottom)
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
    """A label of one line that is elided when space is short. Its tooltip has the whole text."""

    def __init__(self, text: str = "", role: str = "", cut: Qt.TextElideMode = Qt.TextElideMode.ElideMiddle) -> None:
        super().__init__(textFormat=Qt.TextFormat.PlainText)
        self._cut = cut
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
class Link(ShortLabel):
    """A short label that can be clicked, or chosen with the keyboard."""

    def __init__(self, clicked: Callable[[], object], cut: Qt.TextElideMode = Qt.TextElideMode.ElideMiddle) -> None:
        super().__init__(role="link", cut=cut)
        self._clicked = clicked
        self.setCursor(Qt.CursorShape.PointingHandCursor)
        self.setFocusPolicy(Qt.FocusPolicy.TabFocus)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        if event.button() == Qt.MouseButton.LeftButton:
            self._clicked()

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter, Qt.Key.Key_Space):
            self._clicked()
        else:
            super().keyPressEvent(event)


@guarded
class ClickableFrame(QFrame):
    """A frame that can be clicked, or chosen with the keyboard."""

    def __init__(self, layout: QLayout, clicked: Callable[[], object]) -> None:
        super().__init__()
        self.setLayout(layout)
        self.setCursor(Qt.CursorShape.PointingHandCursor)
        self.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self._clicked = clicked
        set_role(self, "card")

    def mousePressEvent(self, event: QMouseEvent) -> None:
        event.accept()

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        if event.button() == Qt.MouseButton.LeftButton and self.rect().contains(event.position().toPoint()):
            self._clicked()

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter, Qt.Key.Key_Space):
            self._clicked()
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
    """Calls `refresh` after the theme changes or one of `signals` fires: once for a burst, and only while visible."""

    controls: QWidget  # for a view under a tab: what stands to the right of the tabs while it is shown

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
        """Whether it is visible, and a refresh is due."""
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


class Fetcher(Generic[T]):
    """Calls a task in the second worker for a view, and has the view refreshed when the answer has come."""

    def __init__(self, view: View, title: str, task: Callable[..., T]) -> None:
        self._view, self._title, self._task = view, title, task
        self._arguments: tuple[object, ...] = ()
        self._answer: T | Error | None = None
        view.state.model_changed.connect(lambda: setattr(self, "_arguments", ()))  # its files may have been reloaded

    def get(self, *arguments: object) -> T | Error | None:
        """Returns the answer for these arguments, or None while it is being computed."""
        if arguments != self._arguments:
            self._arguments, self._answer = arguments, None
            self._view.state.ask(self._title, self._task, *arguments, done=self._answered, failed=self._answered)
        return self._answer

    def _answered(self, answer: T | Error) -> None:
        self._answer = answer
        self._view.invalidate()
