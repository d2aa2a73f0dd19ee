"""Where the views lie: the graph in the centre, and three docks around it."""

from collections.abc import Callable
from pkgutil import resolve_name

from PySide6.QtCore import Qt
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QDockWidget, QFrame, QMainWindow, QStackedWidget, QTabBar, QWidget

from ..session.session import Session
from ..views import plots
from ..views.findings import Findings
from ..views.graph.colouring import Mode
from ..views.graph.view import GraphView
from ..views.inspector.view import Inspector
from ..views.runs import Headline, RunList
from ..views.table.view import LayerTable
from ..widgets.controls import column, frame, icon, icon_button, label, row
from ..widgets.guard import guarded

# The plots load pyqtgraph, which is slow to import, so each is named here and built when it is first shown.
_PLOTS = {
    "Results": "results:ResultsView",
    "Tensors": "tensors.view:TensorView",
    "Sweep": "sweep:SweepView",
    "Totals": "totals:TotalsView",
    "Charts": "layers:LayerCharts",
    "Timeline": "timeline:TimelineView",
    "Memory": "memory:MemoryView",
    "Roofline": "roofline:RooflineView",
    "Samples": "samples:SampleDistribution",
}
_BESIDE_THE_GRAPH = ("Results", "Tensors", "Sweep")  # the other plots stand beside the table
PLOT_MODULES = [f"{plots.__name__}.{path.partition(':')[0]}" for path in _PLOTS.values()]
_LAYOUT_VERSION = 1
_SIDE_DIGITS, _LEAST_SIDE_DIGITS = 39, 36  # a side panel's width, which follows the font's size
_FINDINGS_HEIGHT = 500
_DETAILS_SHARE = 0.4
Area = Qt.DockWidgetArea


class Pages(QStackedWidget):
    """Views under a strip of tabs. The strip is placed by the owner, so that it can be a dock's title."""

    def __init__(self, names: list[str], make: Callable[[str], QWidget], enlarge: Callable[[], object]) -> None:
        super().__init__()
        self.names, self._make = names, make
        self._built: dict[str, QWidget] = {}
        self.tabs = QTabBar(drawBase=False, expanding=False)
        for name in names:
            self.tabs.addTab(name)
        self.enlarge_button = icon_button("expand", "Enlarge, or restore", enlarge)
        self.strip = frame(row(self.tabs, None, self.enlarge_button, spacing=0, margins=(2, 0, 6, 0)), "tabs")
        self.tabs.currentChanged.connect(lambda position: self.open(self.names[position]))
        self.setMinimumSize(320, 130)  # whatever the views ask for: the window must fit a small screen
        self.open(self.names[0])

    def open(self, name: str) -> QWidget:
        if name not in self._built:
            self._built[name] = self._make(name)
            self.addWidget(self._built[name])
        self.setCurrentWidget(self._built[name])
        self.tabs.setCurrentIndex(self.names.index(name))
        return self._built[name]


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
        below = [name for name in _PLOTS if name not in _BESIDE_THE_GRAPH]
        self.centre = Pages(["Graph", *_BESIDE_THE_GRAPH], self._view, lambda: self._enlarge(self.centre))
        self.details = Pages(["Layers", *below], self._view, lambda: self._enlarge(self.details))
        self._middle = frame(column(self.centre.strip, self.centre), "panel")
        self.setCentralWidget(self._middle)
        runs = column(self.headline, self.runs, margins=(0, 0, 0, 4), grows=self.runs)
        self.docks = {
            "Runs": self._dock("Runs", frame(runs, "panel")),
            "Findings": self._dock("Findings", self.findings),
            "Inspector": self._dock("Inspector", self.inspector),
            "Details": self._dock("Details", self.details, self.details.strip),
        }
        self._before_enlarging: bytes | None = None
        self._sized, self._remembered = False, b""
        self._place_docks()
        self._colours_chosen = False
        self.graph.mode_box.activated.connect(lambda: setattr(self, "_colours_chosen", True))
        state.runs_changed.connect(self._choose_colours)

    def show_view(self, name: str) -> QWidget:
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
        """Takes effect when the workbench is shown. At a hidden one's size, Qt would shrink the docks for good."""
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
        """Until the user chooses, the graph shows a run's time, or its errors if a layer diverges or Fix could help."""
        if self._colours_chosen:
            return
        if self.state.current is None:
            self.graph.colour_by(Mode.TYPE)
        else:
            wrong = any(finding.fixable or finding.topic == "diverges" for finding in self.state.current.run.findings)
            self.graph.colour_by(Mode.OWN_ERROR if wrong else Mode.TIME)

    def _view(self, name: str) -> QWidget:
        if name not in _PLOTS:
            return self.graph if name == "Graph" else self.table
        kind: Callable[[object], QWidget] = resolve_name(f"{plots.__name__}.{_PLOTS[name]}")
        return kind(self.session if name in ("Results", "Sweep") else self.state)

    def _dock(self, name: str, content: QWidget, title: QFrame | None = None) -> QDockWidget:
        dock = QDockWidget(name, self)
        dock.setObjectName(name)
        dock.setWidget(content)
        if title is None:
            close = icon_button("close", f"Hide {name}; the View menu brings it back", dock.hide)
            title = frame(row(label(name, "muted"), None, close, margins=(12, 0, 4, 0)), "tabs")
            title.setFixedHeight(self.centre.strip.sizeHint().height())
            content.setMinimumWidth(self.fontMetrics().horizontalAdvance("0" * _LEAST_SIDE_DIGITS))
        dock.setTitleBarWidget(title)
        return dock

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
        width = max(self.fontMetrics().horizontalAdvance("0" * _SIDE_DIGITS), round(self.width() * 0.19))
        self.resizeDocks([runs, inspector], [width, width], Qt.Orientation.Horizontal)
        self.resizeDocks([runs, findings], [runs_height, height - runs_height], Qt.Orientation.Vertical)
        self.resizeDocks([details], [round(height * _DETAILS_SHARE)], Qt.Orientation.Vertical)
        self._sized = True

    def _enlarge(self, pages: Pages) -> None:
        if self._before_enlarging:
            self._restore()
            return
        self._before_enlarging = self.saved_layout()
        pages.enlarge_button.setIcon(icon("shrink"))
        for widget in [self.docks["Details"]] if pages is self.centre else [self._middle, self.docks["Inspector"]]:
            widget.hide()

    def _restore(self) -> None:
        if self._before_enlarging:
            self._middle.show()
            self.restoreState(self._before_enlarging, _LAYOUT_VERSION)
            self._before_enlarging = None
            for pages in (self.centre, self.details):
                pages.enlarge_button.setIcon(icon("expand"))
