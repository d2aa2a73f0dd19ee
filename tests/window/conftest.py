"""The whole window, driven as a user would drive it."""

import gc
import math
import os
from pathlib import Path

import pytest
from PySide6.QtCore import QMimeData, QPointF, Qt, QUrl
from PySide6.QtGui import QDropEvent
from PySide6.QtWidgets import QAbstractButton, QFileDialog, QLabel, QMessageBox
from window import made_up

from layerscope.app.session.session import Session
from layerscope.app.session.settings import SettingsFile
from layerscope.app.session.state import State
from layerscope.app.widgets import slices
from layerscope.app.window import style
from layerscope.app.window.main_window import MainWindow
from layerscope.engine.support.process import Worker

SMALL = (
    "Input data 0 1 data 0=12 1=12 2=3",
    "Convolution conv 1 1 data conv 0=8 1=3 4=1 5=1 6=216",
    "ReLU relu 1 1 conv relu",
    "Pooling pool 1 1 relu pool 0=1 4=1",
    "InnerProduct dense 1 1 pool out 0=10 2=80",
)


class Desk:
    def __init__(self, qtbot, monkeypatch, folder, workers):
        self.qtbot, self.monkeypatch, self.folder = qtbot, monkeypatch, folder
        self.state = State(*workers)
        self.session = Session(self.state, SettingsFile(folder / "settings.json"))
        self.window = MainWindow(self.session)
        self.bench, self.toolbar = self.window.workbench, self.window.toolbar
        self.window.resize(1366, 700)
        self.window.show()
        self.window.activateWindow()
        self.settle()

    def write(self, *layers, name="net.param"):
        layers = layers or SMALL
        blobs = sum(int(layer.split()[3]) for layer in layers)
        (self.folder / name).write_bytes("\n".join(["7767517", f"{len(layers)} {blobs}", *layers, ""]).encode())
        return self.folder / name

    def settle(self):
        """Waits until all work is done and drawn."""
        made_up.settle(self.qtbot, self.window, self.state.main_lane, self.state.side_lane, self.window.documents)

    def until(self, condition):
        self.qtbot.waitUntil(lambda: bool(condition()), timeout=made_up.PATIENCE_MS)

    def will_choose(self, path):
        for dialog in ("getOpenFileName", "getSaveFileName"):
            self.monkeypatch.setattr(QFileDialog, dialog, lambda *_: (os.fspath(path), ""))

    def will_answer(self, answer):
        """Returns the list that gathers the questions."""
        asked, button = [], QMessageBox.StandardButton[answer]
        self.monkeypatch.setattr(QMessageBox, "question", lambda _, __, text, *___: asked.append(text) or button)
        return asked

    def menu(self, entry, file=None, wait=True):
        if file is not None:
            self.will_choose(file)
        action = self.window.menus.entries[entry]
        assert action.isEnabled(), entry
        action.trigger()
        if wait:
            self.settle()

    def open(self, path=None):
        self.menu("Open", path or self.write())

    def drop(self, path):
        dropped, keys = QMimeData(), (Qt.MouseButton.LeftButton, Qt.KeyboardModifier.NoModifier)
        dropped.setUrls([QUrl.fromLocalFile(str(path))])
        self.window.dropEvent(QDropEvent(QPointF(99, 99), Qt.DropAction.CopyAction, dropped, *keys))
        self.settle()

    def click(self, target, within=None):
        """Clicks a widget, or the visible button with this text."""
        if isinstance(target, str):
            buttons = (within or self.window).findChildren(QAbstractButton)
            [target] = [button for button in buttons if button.isVisible() and button.text().strip() == target]
        self.qtbot.mouseClick(target, Qt.MouseButton.LeftButton)
        self.settle()

    def find(self, key, text):
        """A list, and the position of a choice in it. Run on goes by `engine`, or by `on` with the whole text."""
        box = self.toolbar.run_on if key in ("engine", "on") else self.toolbar.boxes[key]
        return box, box.findText(f"· {text}", Qt.MatchFlag.MatchEndsWith) if key == "engine" else box.findText(text)

    def choose(self, **options):
        for key, text in options.items():
            box, position = self.find(key, text)
            assert box.isEnabled(), key
            assert box.items.item(position).isEnabled(), text
            box.setCurrentIndex(position)
            box.activated.emit(position)

    def run(self, **options):
        count = len(self.state.runs)
        self.choose(**options)
        self.click(self.toolbar.run_button)
        assert len(self.state.runs) == count + 1, self.notice("error")
        return self.state.current.run

    def select(self, name):
        self.state.select(next(layer.index for layer in self.state.model.layers if layer.name == name))
        self.settle()

    def show(self, name):
        view = self.bench.show_view(name)
        self.settle()
        return view

    def notice(self, topic):
        notice = self.window.notices.shown.get(topic)
        return notice and notice.text

    def texts(self, widget):
        return "\n".join(label.text() for label in widget.findChildren(QLabel) if label.isVisible())

    def inspected(self):
        return " ".join(self.bench.inspector.text.toPlainText().split())

    def column(self, key):
        table = self.bench.table.table
        return [table.index(row, table.keys.index(key)).data() for row in range(table.rowCount())]

    def has_vulkan(self):
        found = any(device.engine == "vulkan" for device in self.state.devices)
        assert found or not os.environ.get("CI"), "CI needs a Vulkan driver"
        return found


@pytest.fixture(scope="session")
def no_automatic_collection():
    gc.disable()
    gc.freeze()
    yield
    gc.unfreeze()
    gc.enable()


@pytest.fixture(autouse=True)
def collected_on_the_windows_thread(no_automatic_collection):
    """As in the program, and for the reason that `app/window/garbage.py` gives."""
    gc.collect()


@pytest.fixture(autouse=True)
def no_dialog_waits(monkeypatch):
    """A dialog that the test has no answer for would wait for ever."""

    def refuse(_parent, title, *_):
        raise AssertionError(f"Nobody answers the dialog {title!r}.")

    for owner, names in {
        QFileDialog: ("getOpenFileName", "getSaveFileName"),
        QMessageBox: ("question", "about"),
    }.items():
        for name in names:
            monkeypatch.setattr(owner, name, refuse)


@pytest.fixture(autouse=True)
def same_on_any_machine(qapp, monkeypatch):
    """Each test starts in the light theme, and the clock decides neither where work pauses nor which view waits."""
    style.install(qapp, "light")
    monkeypatch.setattr(slices, "_SLICE", math.inf)
    monkeypatch.setattr(slices, "_SLOW_TURN", math.inf)


@pytest.fixture(autouse=True)
def no_reruns(monkeypatch):
    """Toggles run nothing, unless a test asks for `reruns`: whether a model is quick depends on the machine."""
    monkeypatch.setattr("layerscope.app.session.session._QUICK_MS", 0)


@pytest.fixture
def reruns(no_reruns, monkeypatch):
    monkeypatch.setattr("layerscope.app.session.session._QUICK_MS", math.inf)


@pytest.fixture
def small_slices(same_on_any_machine, monkeypatch):
    """Long work pauses wherever it can, as on a very slow machine."""
    monkeypatch.setattr(slices, "_SLICE", 0)


@pytest.fixture(scope="session")
def shared_workers():
    with Worker() as main, Worker() as side:
        yield main, side


@pytest.fixture
def new_desk(qtbot, monkeypatch, tmp_path: Path, shared_workers):
    """Each call starts the window anew, with the settings that the last one left."""
    desks = []

    def start(side_worker=None):
        desks.append(Desk(qtbot, monkeypatch, tmp_path, (shared_workers[0], side_worker or shared_workers[1])))
        return desks[-1]

    yield start
    for desk in desks:
        desk.state.main_lane.cancel()
        desk.settle()
        desk.window.hide()
        desk.window.deleteLater()
        desk.session.deleteLater()


@pytest.fixture
def desk(new_desk):
    return new_desk()
