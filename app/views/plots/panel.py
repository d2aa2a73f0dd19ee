"""What the plotting views have in common: a strip with controls and a key, and an empty state."""

from collections.abc import Callable, Iterable, Sequence

from PySide6.QtCore import QRectF, QSize, Qt, SignalInstance
from PySide6.QtGui import QColor, QLinearGradient, QPainter, QPaintEvent, QResizeEvent
from PySide6.QtWidgets import (
    QBoxLayout,
    QComboBox,
    QHeaderView,
    QSizePolicy,
    QStackedLayout,
    QTreeWidget,
    QTreeWidgetItem,
    QWidget,
)

from ....engine.results.comparison import Entry
from ....engine.results.run import ModelInfo
from ...session.state import State
from ...widgets.controls import Part, Placeholder, View, column, frame, row
from ...widgets.figures import distinctions, run_title
from ...widgets.guard import guarded
from ...widgets.slices import Sliced, Slicer
from ...widgets.theme import theme, tooltip

Swatch = QColor | str | Sequence[QColor] | None  # several colours: a scale; None: only text
Keys = list[tuple[str, Swatch]]
_SWATCH, _SCALE, _GAP, _SPACING = 10, 56, 5, 12


class Empty(Exception):
    """Raised while drawing, with a title and advice, when there is nothing to draw."""


@guarded
class Key(QWidget):
    """A legend on one line. What does not fit is in its tooltip."""

    def __init__(self, centred: bool = False) -> None:
        super().__init__()
        self._centred = centred
        self.entries: Keys = []
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Fixed)

    def set(self, entries: Iterable[tuple[str, Swatch]]) -> None:
        self.entries = [entry for entry in entries if entry[0]]
        self.setToolTip(tooltip(*(text for text, _ in self.entries)))
        self.update()

    def sizeHint(self) -> QSize:
        return QSize(0, self.fontMetrics().height() + 4)

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            font = self.font()
            font.setPointSizeF(max(font.pointSizeF() * 0.9, 7))
            painter.setFont(font)
            needed = sum(painter.fontMetrics().horizontalAdvance(text) + _room(swatch) for text, swatch in self.entries)
            left = max(self.width() - needed - _SPACING * (len(self.entries) - 1), 0) // 2 if self._centred else 0
            for text, swatch in self.entries:
                if self.width() - left - _room(swatch) < 30:
                    break
                if swatch is not None:
                    self._paint_swatch(painter, swatch, left)
                left += _room(swatch)
                shown = painter.fontMetrics().elidedText(text, Qt.TextElideMode.ElideRight, self.width() - left + 1)
                painter.setPen(QColor(theme.palette.muted if swatch is None else theme.palette.text))
                painter.drawText(self.rect().adjusted(left, 0, 0, 0), Qt.AlignmentFlag.AlignVCenter, shown)
                left += painter.fontMetrics().horizontalAdvance(shown) + _SPACING

    def _paint_swatch(self, painter: QPainter, swatch: QColor | str | Sequence[QColor], left: int) -> None:
        colours = [QColor(swatch)] if isinstance(swatch, QColor | str) else swatch
        width = _room(swatch) - _GAP
        gradient = QLinearGradient(left, 0, left + width, 0)
        for position, colour in enumerate(colours):
            gradient.setColorAt(position / max(len(colours) - 1, 1), colour)
        painter.setPen(Qt.PenStyle.NoPen)
        painter.setBrush(gradient)
        painter.drawRoundedRect(QRectF(left, (self.height() - _SWATCH) / 2, width, _SWATCH), 3, 3)


def _room(swatch: Swatch) -> int:
    return 0 if swatch is None else _GAP + (_SWATCH if isinstance(swatch, QColor | str) else _SCALE)


def plain_table(widget: QTreeWidget, name: str) -> None:
    widget.setRootIsDecorated(False)
    widget.setUniformRowHeights(True)
    widget.setAccessibleName(name)
    widget.setMinimumHeight(50)
    widget.header().setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)


def add_row(widget: QTreeWidget, cells: Sequence[str], numbers: range) -> QTreeWidgetItem:
    """The columns in `numbers` are set flush right."""
    item = QTreeWidgetItem(widget, cells)
    metrics = widget.fontMetrics()
    for position, text in enumerate(cells):
        item.setSizeHint(position, QSize(metrics.horizontalAdvance(text) + 24, metrics.height() + 5))
        side = Qt.AlignmentFlag.AlignRight if position in numbers else Qt.AlignmentFlag.AlignLeft
        for aligned in (item, widget.headerItem()):
            aligned.setTextAlignment(position, side | Qt.AlignmentFlag.AlignVCenter)
    return item


def chooser(name: str, items: Iterable[str], changed: Callable[[], object]) -> QComboBox:
    box = QComboBox(sizeAdjustPolicy=QComboBox.SizeAdjustPolicy.AdjustToContents)
    box.setAccessibleName(name)
    box.addItems(list(items))
    box.currentIndexChanged.connect(lambda: changed())
    return box


def refill(box: QComboBox, items: Sequence[str]) -> None:
    """Replaces the items without a signal, and keeps the choice if it is still among them."""
    if items != [box.itemText(index) for index in range(box.count())]:
        chosen, blocked = box.currentText(), box.blockSignals(True)
        box.clear()
        box.addItems(items)
        box.setCurrentIndex(items.index(chosen) if chosen in items else 0)
        box.blockSignals(blocked)


@guarded
class Panel(View):
    """Subclasses call `assemble`, and override `draw` and `mark_selection`."""

    def __init__(self, state: State, *signals: SignalInstance) -> None:
        super().__init__(state, state.runs_changed, *signals)
        self.key, self.placeholder = Key(), Placeholder()
        self._pages = QStackedLayout()
        self._stacking: QBoxLayout | None = None
        self._drawing = Slicer(self)
        state.selection_changed.connect(self._selection_changed)

    def assemble(self, body: QBoxLayout, *controls: Part, stacks: bool = False) -> None:
        """With `stacks`, the plots stand side by side in a low panel, and above each other in a tall one."""
        self._stacking = body if stacks else None
        self._pages.addWidget(self.placeholder)
        self._body = frame(body)
        self._pages.addWidget(self._body)
        self.strip = frame(row(self.key, *controls, margins=(10, 4, 8, 0)))
        self.setLayout(column(self.strip, self._pages))
        self._pages.setCurrentIndex(0)

    @property
    def is_empty(self) -> bool:
        return self._pages.currentIndex() == 0

    @property
    def busy(self) -> bool:
        return self._drawing.busy

    def draw(self) -> Sliced[None] | None:
        """May be a generator, which pauses between the parts that take long for a large model."""
        raise NotImplementedError

    def mark_selection(self) -> None:
        """Called after `draw`, and when only the selection has changed."""

    def invalidate(self) -> None:
        self._drawing.cancel()
        super().invalidate()

    def refresh(self) -> None:
        self._drawing.start(self._redraw(), lambda _: self._hold(False))
        self._hold(self.busy)

    def _hold(self, held: bool) -> None:
        """Half-drawn plots are neither painted nor pointed at."""
        self._body.setUpdatesEnabled(not held)
        self._body.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents, held)

    def _redraw(self) -> Sliced[None]:
        try:
            yield from self.draw() or ()
        except Empty as empty:
            self.key.set(())
            self.placeholder.say(*empty.args)
            self._pages.setCurrentIndex(0)
        else:
            self._pages.setCurrentIndex(1)
            self.mark_selection()

    def need_model(self) -> ModelInfo:
        if self.state.model is None:
            raise Empty("No model", "Open a model with File ▸ Open, or drop its .param file on the window.")
        return self.state.model

    def need_run(self) -> Entry:
        self.need_model()
        if self.state.current is None:
            raise Empty("No run yet", "Press Run (F5) to measure the model.")
        return self.state.current

    def run_colours(self) -> dict[Entry, str]:
        return {entry: theme.palette.of_run(at) for at, entry in enumerate(self.state.comparison.entries)}

    def run_keys(self) -> Keys:
        colours = self.run_colours()
        runs = [entry.run for entry in colours]
        return [(" · ".join([run_title(x), *distinctions(x.run, runs)]), colour) for x, colour in colours.items()]

    def _selection_changed(self) -> None:
        if not self.isVisible() or self._stale:
            self.invalidate()
        elif not (self.is_empty or self.busy):
            self.mark_selection()

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        if self._stacking is not None:
            tall = self.height() > 150 * self._stacking.count()
            self._stacking.setDirection(QBoxLayout.Direction.TopToBottom if tall else QBoxLayout.Direction.LeftToRight)
