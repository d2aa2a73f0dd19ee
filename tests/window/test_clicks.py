"""How many clicks the common journeys take, with a real mouse event for each."""

import csv

import pytest
from PySide6.QtCore import QPoint, Qt, QTimer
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
    mouse, bar = Mouse(desk), desk.toolbar
    desk.drop(desk.write())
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


def test_two_clicks_show_fp16_beside_fp32_and_what_changed(desk, reruns):
    mouse = Mouse(desk)
    desk.drop(desk.write())
    mouse.pick(desk.toolbar.boxes["precision"], "fp16s")
    assert mouse.count() == 2
    assert [entry.config.precision for entry in desk.state.comparison.entries] == ["fp16s", "fp32"]
    changed = desk.bench.headline.what_changed
    assert len(changed.ranked["Least accurate"]) == 3
    desk.click(changed.links["Least accurate"][0])
    assert desk.state.selected == changed.ranked["Least accurate"][0]


def test_five_clicks_show_every_precision_in_both_storages(desk):
    if not desk.has_vulkan():
        pytest.skip("there is no Vulkan driver")
    mouse, tabs = Mouse(desk), desk.bench.centre.tabs
    desk.drop(desk.write())
    mouse.click(tabs, tabs.tabRect(1).center())
    desk.settle()
    picks = desk.bench.centre.currentWidget().picks
    for box in (picks.boxes["storage"]["image"], picks.boxes["precision"]["fp16p"], picks.boxes["precision"]["bf16"]):
        mouse.click(box, QPoint(6, box.height() // 2))
    mouse.click(picks.run_button)
    assert mouse.count() == 5
    found = {(x.config.precision, x.config.storage) for x in desk.state.runs if x.config.engine == "vulkan"}
    assert found == {(x, storage) for x in picks.boxes["precision"] for storage in ("buffer", "image")}
