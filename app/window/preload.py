"""Imports the slow modules while the window is idle, so that their first use does not stall it."""

import threading
from importlib import import_module

from PySide6 import QtCore, QtGui, QtWidgets
from PySide6.QtCore import QTimer

from ..widgets.slices import Sliced, Slicer
from .main_window import MainWindow
from .workbench import PLOT_MODULES

_MODULES = (*PLOT_MODULES, "networkx")
_DELAY_MS = 300


class Preloader(Slicer):
    def __init__(self, window: MainWindow) -> None:
        super().__init__(window)
        self._lane = window.state.main_lane
        self.importer = threading.Thread(target=lambda: list(map(import_module, _MODULES)))
        self._delay = QTimer(self, singleShot=True, interval=_DELAY_MS)
        self._delay.timeout.connect(self.resume)
        for signal in (self._lane.busy_changed, window.workbench.graph.drawn):
            signal.connect(self._postpone)
        self._postpone()

    def _postpone(self) -> None:
        self.cancel()
        self._delay.start()

    def resume(self) -> None:
        """Starts the imports, unless a run is under way, whose times they would disturb."""
        if not self._lane.busy and self.importer.ident is None:
            self.start(_build_qt_classes(), lambda _: self.importer.start())


def _build_qt_classes() -> Sliced[None]:
    """Names every Qt class on this thread first. PySide builds each on first use, which is not thread-safe."""
    for module in (QtCore, QtGui, QtWidgets):
        for name in dir(module):
            getattr(module, name)
            yield
