"""Starts the window. The worker starts first, and loads the engines while this process loads Qt."""

import gc
import signal
import sys
from typing import TYPE_CHECKING

from ...engine.model.spec import Spec
from ...engine.support.process import Worker
from ...engine.support.signals import heeded_stops, stops_held

if TYPE_CHECKING:
    from .main_window import MainWindow

# A paint calls Python hundreds of times, and each call may wait this long for a thread that reads or writes a file.
_SWITCH_INTERVAL = 0.0002


def main(spec: Spec | None = None, report: str | None = None, sample: str | None = None) -> int:
    """Runs the window until it is closed."""
    with Worker() as worker:
        with stops_held():  # Qt would swallow a KeyboardInterrupt and print its traceback
            window = start(worker, spec, report, sample)
            from PySide6.QtCore import QTimer
            from PySide6.QtWidgets import QApplication

            def stop(number: int, _: object) -> None:
                QTimer.singleShot(0, lambda: QApplication.exit(128 + number))  # the event loop may not have begun

            for number in heeded_stops():  # a handler runs when Qt next calls Python, as the collector's timer does
                signal.signal(number, stop)
        try:
            return QApplication.exec()
        finally:
            window.state.close()


def start(
    worker: Worker, spec: Spec | None = None, report: str | None = None, sample: str | None = None
) -> "MainWindow":
    """Shows the window, and starts to open what is given. A model that is quick is profiled at once."""
    worker.start()
    gc.disable()  # starting makes many objects and no garbage
    from PySide6.QtWidgets import QApplication

    from ..session.opening import open_model, open_sample
    from ..session.session import Session
    from ..session.settings import SettingsFile
    from ..session.state import State
    from . import style
    from .garbage import Collector
    from .main_window import MainWindow
    from .preload import Preloader

    sys.setswitchinterval(_SWITCH_INTERVAL)
    _claim_taskbar_button()
    existing = QApplication.instance()
    application = existing if isinstance(existing, QApplication) else QApplication(sys.argv[:1])
    application.setApplicationName("Layerscope")
    session = Session(State(worker), SettingsFile())
    if spec:
        open_model(session, spec, run=True)
    elif sample:
        open_sample(session, sample)
    style.install(application, session.settings.theme)
    window = MainWindow(session)
    if report:
        window.documents.open_report(report)
    window.show()
    Collector(session.state)
    Preloader(window)
    sys.excepthook = window.report_fault
    return window


def _claim_taskbar_button() -> None:
    """Without an id of its own, Windows's taskbar shows the window as Python's, with Python's icon."""
    if sys.platform == "win32":
        import ctypes

        ctypes.windll.shell32.SetCurrentProcessExplicitAppUserModelID("Layerscope.Layerscope")
