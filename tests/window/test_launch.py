"""The window as the command starts it: in a process of its own, with Qt's own event loop."""

import importlib
import pkgutil
import subprocess
import sys

from layerscope import app
from layerscope.app.widgets.guard import overrides

PRELUDE = """
import os, sys
from layerscope.app.window.launch import start
from layerscope.engine.support.process import Worker

def play(script):
    from PySide6.QtCore import QTimer
    from PySide6.QtWidgets import QApplication

    def turn():
        if next(script, "end") == "end":
            QApplication.exit()

    timer = QTimer(interval=5)
    timer.timeout.connect(turn)
    timer.start()
    QApplication.exec()
    window.state.close()

def until(condition):
    while not condition():
        yield
"""

PRELOADING = """
window = start(Worker())
slow = "pyqtgraph", "networkx", "PIL", "rich", "layerscope.engine.ops"
print("at first:", [name for name in slow if name in sys.modules])
from layerscope.app.window.preload import Preloader
importer = window.findChild(Preloader).importer

def script():
    yield from until(lambda: importer.ident and not importer.is_alive())
    loaded = set(sys.modules)
    for pages in (window.workbench.centre, window.workbench.details):
        list(map(pages.open, pages.names))
    print("for the plots:", [name for name in set(sys.modules) - loaded if name.startswith(("layers", "pyqtgraph"))])

play(script())
"""

NAMED = """
from layerscope.engine.model.spec import Spec
from layerscope.engine.samples import write_sample
window = start(Worker(), Spec(str(write_sample("mobile"))))

def script():
    yield from until(lambda: not window.state.main_lane.busy)
    print(*(entry.run.config for entry in window.state.runs))

play(script())
"""

FAULTS = """
import gc, threading
window = start(Worker(), sample="mobile")
threads = set()
gc.callbacks.append(lambda *_: threads.add(threading.current_thread().name))
gc.set_threshold(1)
from PySide6.QtCore import Qt
from PySide6.QtTest import QTest

def script():
    graph = window.workbench.graph
    yield from until(lambda: len(window.state.runs) == 2 and graph.scene)
    charts = window.workbench.show_view("Charts").panel
    yield from until(lambda: not charts.is_empty and not charts.busy)

    graph.canvas.card_at = None
    QTest.mouseClick(graph.canvas, Qt.MouseButton.LeftButton)
    yield from until(lambda: "fault" in window.notices.shown)
    print(window.notices.shown["fault"].text)

    window.notices.withdraw("fault")
    from layerscope.app.views.plots.layers import Figure
    plot = charts.charts[Figure.TIME]
    del plot.small_font  # the bars now fail in the middle of a paint
    plot.x_axis.setHeight(40)
    plot.viewport().update()
    yield from until(lambda: "fault" in window.notices.shown)
    print("small_font" in window.notices.shown["fault"].details, len(window.state.runs))

    while not threads:
        cycle = [[] for _ in range(10)]
        cycle.append(cycle)
        yield
    print(*threads)

play(script())
"""


def lines_of(code, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    done = subprocess.run([sys.executable, "-c", PRELUDE + code], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_the_plots_are_imported_after_the_start_and_before_they_are_opened(tmp_path, monkeypatch):
    assert lines_of(PRELOADING, tmp_path, monkeypatch) == ["at first: []", "for the plots: []"]


def test_a_model_named_on_the_command_line_is_profiled_at_once(tmp_path, monkeypatch):
    assert lines_of(NAMED, tmp_path, monkeypatch) == ["cpu"]


def test_a_fault_is_a_notice_and_garbage_is_collected_on_the_windows_thread_alone(tmp_path, monkeypatch):
    click, paint, collectors = lines_of(FAULTS, tmp_path, monkeypatch)
    assert click.startswith("Internal error: TypeError")
    assert paint == "True 2"  # a fault in a paint too, and no run is lost
    assert collectors == "MainThread"


def test_every_method_that_qt_calls_is_guarded():
    modules = [importlib.import_module(found.name) for found in pkgutil.walk_packages(app.__path__, "layerscope.app.")]
    classes = {item for module in modules for item in vars(module).values() if isinstance(item, type)}
    methods = [getattr(cls, name) for cls in classes if "layerscope" in cls.__module__ for name in overrides(cls)]
    assert len(methods) > 40
    assert [method.__qualname__ for method in methods if not hasattr(method, "__wrapped__")] == []
