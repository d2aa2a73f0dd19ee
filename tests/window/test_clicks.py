"""How many clicks the common journeys take, with a real mouse event for each."""

import csv

import pytest
from PySide6.QtCore import QMimeData, QPointF, Qt, QTimer, QUrl
from PySide6.QtGui import QDropEvent
from PySide6.QtWidgets import QApplication

from layerscope.app.views.graph.colouring import Mode


class Mouse:
    def __init__(self, desk):
        self.desk, self.clicks = desk, 0

    def click(self, widget, place=None):
        assert widget.isVisible()
        assert widget.isEnabled()
        self.clicks += 1
        self.desk.qtbot.mouseClick(widget, Qt.MouseButton.LeftButton, pos=place or widget.rect().center())

    def pick(self, box, text):
        self.click(box)
        self.desk.qtbot.wait(QApplication.doubleClickInterval() + 20)  # Qt ignores a release that follows sooner
        place = box.view().visualRect(box.model().index(box.findText(text), 0)).center()
        self.desk.qtbot.mouseMove(box.view().viewport(), place)
        self.click(box.view().viewport(), place)

    def pick_from_menu(self, button, action):
        """A button's menu runs an event loop of its own until the second click."""
        menu = button.menu()
        QTimer.singleShot(0, lambda: self.click(menu, menu.actionGeometry(action).center()))
        self.click(button)
        self.desk.until(lambda: not menu.isVisible())

    def count(self):
        self.desk.settle()
        clicks, self.clicks = self.clicks, 0
        return clicks


@pytest.fixture(autouse=True)
def quick_hand(qapp):
    usual = qapp.doubleClickInterval()
    qapp.setDoubleClickInterval(1)
    yield
    qapp.setDoubleClickInterval(usual)


def test_from_a_dropped_model_to_its_times_a_comparison_and_the_csv(desk):
    if not desk.has_vulkan():
        pytest.skip("no Vulkan driver")
    mouse, bar, dropped = Mouse(desk), desk.toolbar, QMimeData()
    dropped.setUrls([QUrl.fromLocalFile(str(desk.write()))])
    keys = Qt.MouseButton.LeftButton, Qt.KeyboardModifier.NoModifier
    desk.window.dropEvent(QDropEvent(QPointF(99, 99), Qt.DropAction.CopyAction, dropped, *keys))
    assert mouse.count() == 0
    assert (desk.bench.graph.mode, desk.state.current.run.config) == (Mode.TIME, "cpu")
    assert desk.column("time_ms")[desk.column("layer").index("conv")]

    mouse.pick(bar.boxes["storage"], "image")
    mouse.pick(bar.boxes["precision"], "fp16s")
    mouse.click(bar.run_button)
    assert mouse.count() == 5
    configs = [entry.run.config for entry in desk.state.comparison.entries]
    assert configs == ["vulkan,precision=fp16s,storage=image", "cpu"]

    desk.will_choose(desk.folder / "both.csv")
    mouse.pick_from_menu(bar.export_button, desk.window.menus.entries["CSV Table"])
    assert mouse.count() == 2
    with (desk.folder / "both.csv").open(encoding="utf-8-sig") as file:
        assert {row["config"] for row in csv.DictReader(file)} == set(configs)
