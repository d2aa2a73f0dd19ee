"""The base of the plotting views: controls, a key, and a message for when there is nothing to draw."""

from collections.abc import Sequence

from PySide6.QtCore import QSignalBlocker, QSize, Qt, SignalInstance
from PySide6.QtGui import QResizeEvent
from PySide6.QtWidgets import QBoxLayout, QComboBox, QHeaderView, QStackedLayout, QTreeWidget, QTreeWidgetItem

from ....engine.results.comparison import Entry
from ....engine.results.run import ModelInfo
from ...session.state import State
from ...widgets.controls import Part, Placeholder, View, column, frame, row
from ...widgets.figures import distinctions, run_title
from ...widgets.guard import guarded
from ...widgets.legend import Keys, Legend
from ...widgets.slices import Sliced, Slicer
from ...widgets.theme import theme


class Empty(Exception):
    """Raised while drawing, with a title and advice, when there is nothing to draw."""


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


def refill(box: QComboBox, items: Sequence[str]) -> None:
    """Replaces the items without a signal, and keeps the choice if it is still among them."""
    if items != [box.itemText(index) for index in range(box.count())]:
        chosen = box.currentText()
        with QSignalBlocker(box):
            box.clear()
            box.addItems(items)
            box.setCurrentText(chosen)


@guarded
class Panel(View):
    """A view of plots. Subclasses call `assemble`, and override `draw` and `mark_selection`."""

    def __init__(self, state: State, *signals: SignalInstance) -> None:
        super().__init__(state, state.runs_changed, *signals)
        self.key, self.placeholder = Legend(), Placeholder()
        self._pages = QStackedLayout()
        self._stacking: QBoxLayout | None = None
        self._drawing = Slicer(self)
        state.selection_changed.connect(self._selection_changed)

    def assemble(
        self, body: QBoxLayout, *controls: Part, stacks: bool = False, beside_key: Sequence[Part] = ()
    ) -> None:
        """Lays the panel out. With `stacks`, the plots stand above each other if it is tall enough."""
        self._stacking = body if stacks else None
        self._pages.addWidget(self.placeholder)
        self._body = frame(body)
        self._pages.addWidget(self._body)
        self.controls = frame(row(None, *controls))
        self.setLayout(column(row(self.key, *beside_key, margins=(10, 4, 8, 0), grows=self.key), self._pages))
        self._pages.setCurrentIndex(0)

    @property
    def is_empty(self) -> bool:
        return self._pages.currentIndex() == 0

    @property
    def busy(self) -> bool:
        return self._drawing.busy

    def draw(self) -> Sliced[None] | None:
        """Draws the plots, or raises `Empty`. It may be a generator that pauses between its slow parts."""
        raise NotImplementedError

    def mark_selection(self) -> None:
        """Marks the selected layer. It is called after `draw`, and when only the selection has changed."""

    def invalidate(self) -> None:
        self._drawing.cancel()
        super().invalidate()

    def refresh(self) -> None:
        self._drawing.start(self._redraw(), lambda _: self._hold(False))
        self._hold(self.busy)

    def _hold(self, held: bool) -> None:
        """Stops, or resumes, painting and mouse events, so that half-drawn plots get neither."""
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
