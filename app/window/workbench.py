"""Where the views lie: the graph in the centre, and three docks around it."""

from collections.abc import Callable
from itertools import pairwise
from pkgutil import resolve_name

from PySide6.QtCore import QSize, Qt
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import (
    QBoxLayout,
    QDockWidget,
    QFrame,
    QMainWindow,
    QSizePolicy,
    QStackedWidget,
    QTabBar,
    QWidget,
)

from ..session.session import Session
from ..views import plots
from ..views.findings import Findings
from ..views.graph.colouring import Mode
from ..views.graph.view import GraphView
from ..views.inspector.view import Inspector
from ..views.runs import Headline, RunList
from ..views.table.view import LayerTable
from ..widgets.controls import View, column, frame, icon, icon_button, label, row
from ..widgets.guard import guarded

# The plots load pyqtgraph, which is slow to import, so each is named here and built when it is first shown.
_PLOTS = {
    "Compare": "compare.view:CompareView",
    "Results": "results:ResultsView",
    "Tensors": "tensors.view:TensorView",
    "Totals": "totals:TotalsView",
    "Memory": "memory:MemoryView",
    "Charts": "charts:ChartsView",
}
_CENTRE_TABS = ["Graph", "Compare", "Results", "Tensors"]
_LOWER_TABS = ["Layers", "Totals", "Memory", "Charts"]
PLOT_MODULES = [f"{plots.__name__}.{path.partition(':')[0]}" for path in _PLOTS.values()]
_LAYOUT_VERSION = 1
_LEFT_DIGITS, _RIGHT_DIGITS = 38, 35  # the side panels' widths, which follow the font's size
_LEAST_LEFT_DIGITS, _LEAST_RIGHT_DIGITS = 36, 32
_FINDINGS_HEIGHT = 500
_DETAILS_SHARE = 0.33
_STRIP_PADDING = 18  # pixels, around a line of text
_UNLIMITED = (1 << 24) - 1  # the greatest size that Qt allows a widget
Area = Qt.DockWidgetArea


def _strip(parts: QBoxLayout) -> QFrame:
    """Returns a panel's title bar. All have the same height."""
    strip = frame(parts, "tabs")
    parts.addStrut(strip.fontMetrics().height() + _STRIP_PADDING)
    strip.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Fixed)
    return strip


@guarded
class Pages(QStackedWidget):
    """Views under a strip with their tabs and the shown view's controls. The owner places the strip."""

    def __init__(self, names: list[str], make: Callable[[str], View], enlarge: Callable[[], object]) -> None:
        super().__init__()
        self.names, self._make = names, make
        self._built: dict[str, View] = {}
        self.tabs = QTabBar(drawBase=False, expanding=False, usesScrollButtons=False)
        for name in names:
            self.tabs.addTab(name)
        self._controls = QStackedWidget()
        self._controls.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Ignored)  # it takes what is left
        self.enlarge_button = icon_button("expand", "Enlarge, or restore", enlarge)
        parts = row(
            self.tabs, self._controls, self.enlarge_button, spacing=0, margins=(2, 0, 6, 0), grows=self._controls
        )
        parts.insertSpacing(1, 10)
        parts.insertSpacing(3, 4)
        parts.setAlignment(self.tabs, Qt.AlignmentFlag.AlignBottom)
        self.strip = _strip(parts)
        self.tabs.currentChanged.connect(lambda position: self.open(self.names[position]))
        self.setMinimumSize(320, 130)  # whatever the views ask for: the window must fit a small screen
        self.open(self.names[0])

    def sizeHint(self) -> QSize:
        """Returns the same size whichever views are open. The plots would ask for thousands of pixels."""
        return self.minimumSize()

    def open(self, name: str) -> View:
        if name not in self._built:
            view = self._built[name] = self._make(name)
            self.addWidget(view)
            self._controls.addWidget(view.controls)
        view = self._built[name]
        self.setCurrentWidget(view)
        self._controls.setCurrentWidget(view.controls)
        self.tabs.setCurrentIndex(self.names.index(name))
        return view


@guarded
class Workbench(QMainWindow):
    def __init__(self, session: Session, add_plugin: Callable[[], object]) -> None:
        super().__init__()
        self.setWindowFlags(Qt.WindowType.Widget)
        self.setDockOptions(QMainWindow.DockOption.AllowNestedDocks)
        self.session, self.state = session, (state := session.state)
        self.graph, self.table = GraphView(state), LayerTable(state, session.settings)
        self.headline, self.runs = Headline(session), RunList(session)
        self.findings, self.inspector = Findings(session, add_plugin), Inspector(session)
        self.centre = Pages(_CENTRE_TABS, self._view, lambda: self._enlarge(self.centre))
        self.details = Pages(_LOWER_TABS, self._view, lambda: self._enlarge(self.details))
        self._middle = frame(column(self.centre.strip, self.centre), "panel")
        self.setCentralWidget(self._middle)
        runs = frame(column(self.headline, self.runs, margins=(0, 0, 0, 4), grows=self.runs), "panel")
        self.docks = {
            "Runs": self._dock("Runs", runs),
            "Findings": self._dock("Findings", self.findings),
            "Inspector": self._dock("Inspector", self.inspector),
            "Details": self._dock("Details", self.details, self.details.strip),
        }
        for content in (runs, self.findings):
            content.setMinimumWidth(self._digits(_LEAST_LEFT_DIGITS))
        self.inspector.setMinimumWidth(self._digits(_LEAST_RIGHT_DIGITS))
        self._before_enlarging: bytes | None = None
        self._sized, self._remembered = False, b""
        self._place_docks()
        self._colours_chosen = False
        self.graph.mode_box.activated.connect(lambda: setattr(self, "_colours_chosen", True))
        state.runs_changed.connect(self._choose_colours)
        self._order_focus()

    def show_view(self, name: str) -> View:
        pages = self.centre if name in self.centre.names else self.details
        if not pages.isVisible():
            self._restore()
        if pages is self.details:
            self.docks["Details"].show()
        return pages.open(name)

    def saved_layout(self) -> bytes:
        if not self._sized:
            return self._remembered
        return self._before_enlarging or bytes(self.saveState(_LAYOUT_VERSION).data())

    def restore_layout(self, layout: bytes) -> None:
        """Keeps a layout to apply when the workbench is shown. While it is hidden, Qt would shrink the docks."""
        self._remembered = layout

    def reset_layout(self) -> None:
        self._restore()
        self._place_docks()
        self._size_docks()

    def showEvent(self, event: QShowEvent) -> None:
        if not self._sized:
            self._sized = self.restoreState(self._remembered, _LAYOUT_VERSION)
        if not self._sized:
            self._size_docks()

    def _choose_colours(self) -> None:
        """Colours the graph by time, or by own error if the run is wrong, until the user chooses a colouring."""
        if self._colours_chosen:
            return
        if self.state.current is None:
            self.graph.colour_by(Mode.TYPE)
        else:
            wrong = any(finding.fixable or finding.topic == "diverges" for finding in self.state.current.run.findings)
            self.graph.colour_by(Mode.OWN_ERROR if wrong else Mode.TIME)

    def _view(self, name: str) -> View:
        if name not in _PLOTS:
            return self.graph if name == "Graph" else self.table
        kind: Callable[[object], View] = resolve_name(f"{plots.__name__}.{_PLOTS[name]}")
        return kind(self.session if name in ("Results", "Compare") else self.state)

    def _dock(self, name: str, content: QWidget, title: QFrame | None = None) -> QDockWidget:
        dock = QDockWidget(name, self)
        dock.setObjectName(name)
        dock.setWidget(content)
        if title is None:
            close = icon_button("close", f"Hide {name}; the View menu brings it back", dock.hide)
            title = _strip(row(label(name, "muted"), None, close, margins=(12, 0, 4, 0)))
        dock.setTitleBarWidget(title)
        return dock

    def _order_focus(self) -> None:
        """Orders the centre's widgets for the Tab key, ending with a button that is always shown.

        Qt passes the focus on in this order when the graph is hidden. If the list of runs got it, it would select one.
        """
        chain = self.centre.tabs, *self.graph.focus_order, self.centre.enlarge_button
        for first, second in pairwise(chain):
            self.setTabOrder(first, second)

    def _digits(self, count: int) -> int:
        return self.fontMetrics().horizontalAdvance("0" * count)

    def _place_docks(self) -> None:
        self.setCorner(Qt.Corner.BottomLeftCorner, Area.LeftDockWidgetArea)
        left, right, bottom = Area.LeftDockWidgetArea, Area.RightDockWidgetArea, Area.BottomDockWidgetArea
        for dock, area in zip(self.docks.values(), (left, left, right, bottom), strict=True):
            dock.setFloating(False)
            self.addDockWidget(area, dock)
            dock.show()

    def _size_docks(self) -> None:
        runs, findings, inspector, details = self.docks.values()
        height = self.height()
        runs_height = max(1, height - _FINDINGS_HEIGHT)  # the list makes room for its first runs by itself
        widths = [max(self._digits(count), round(self.width() * 0.17)) for count in (_LEFT_DIGITS, _RIGHT_DIGITS)]
        self.resizeDocks([runs, inspector], widths, Qt.Orientation.Horizontal)
        self.resizeDocks([runs, findings], [runs_height, height - runs_height], Qt.Orientation.Vertical)
        self.resizeDocks([details], [round(height * _DETAILS_SHARE)], Qt.Orientation.Vertical)
        self._sized = True

    def _enlarge(self, pages: Pages) -> None:
        if self._before_enlarging:
            self._restore()
            return
        self._before_enlarging = self.saved_layout()
        pages.enlarge_button.setIcon(icon("shrink"))
        if pages is self.centre:
            self.docks["Details"].hide()
        else:
            # The middle is only flattened: while it is hidden, Qt widens the left docks at every change of layout.
            for widget in (self.centre.strip, self.centre, self.docks["Inspector"]):
                widget.hide()
            self._middle.setMaximumHeight(0)

    def _restore(self) -> None:
        if self._before_enlarging:
            self._middle.setMaximumHeight(_UNLIMITED)
            self.centre.strip.show()
            self.centre.show()
            self.restoreState(self._before_enlarging, _LAYOUT_VERSION)
            self._before_enlarging = None
            for pages in (self.centre, self.details):
                pages.enlarge_button.setIcon(icon("expand"))
