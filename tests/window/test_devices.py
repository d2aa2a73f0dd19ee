"""The list Run on, with a named device that is this machine, and with made-up versions of ncnn."""

import sys
from dataclasses import replace
from pathlib import Path

import pytest
from PySide6.QtWidgets import QInputDialog
from troubled import need

from layerscope.app.session import tasks
from layerscope.engine.results.report import Report
from layerscope.engine.runners.ncnn import places, versions


@pytest.fixture
def log(tmp_path):
    """Names the device `box`, which notes each connection in this file, and answers unless `unplugged` exists."""
    need("ncnn")
    line = f'cd {tmp_path}; echo >>log; [ ! -e unplugged ] && PATH={Path(sys.executable).parent}:$PATH sh -c "$1"'
    places.add("box", ["sh", "-c", line, "sh"])
    yield tmp_path / "log"
    places.remove("box")


def test_a_device_is_chosen_fails_is_tried_again_and_runs(log, desk):
    desk.open()
    first = desk.run(engine="cpu")
    assert not log.exists()
    (desk.folder / "unplugged").touch()
    desk.choose(on="box · ncnn")
    desk.settle()
    assert "box cannot be reached" in desk.notice("error")

    (desk.folder / "unplugged").unlink()
    desk.click("Try again")
    assert desk.notice("error") is None
    box, position = desk.find("precision", "fp16p")
    assert not box.items.item(position).isEnabled()
    run = desk.run(cores="all")
    assert run.config == "ncnn,on=box,cores=all"
    assert "on all cores" in desk.texts(desk.bench.headline)
    assert [entry.run for entry in desk.state.runs] == [first, run]
    assert desk.run(engine="cpu").config == "cpu"


def test_a_report_connects_only_once_its_device_is_chosen(log, desk):
    desk.open()
    run = replace(desk.run(engine="cpu"), config="ncnn,on=box")
    Report((run, replace(run, config="ncnn,on=ssh:board"), run)).to_json(desk.folder / "theirs.json")
    desk.will_answer("Discard")
    desk.open(desk.folder / "theirs.json")
    desk.session.show_run(desk.state.runs[-1])
    desk.select("conv")
    assert "choose it under Run on" in desk.texts(desk.show("Tensors"))
    assert desk.toolbar.run_on.currentText() == "This machine · ncnn"
    assert desk.find("on", "board · ncnn")[1] > 0
    assert not log.exists()

    desk.choose(on="box · ncnn")
    desk.select("relu")
    assert "choose it under Run on" not in desk.texts(desk.show("Tensors"))
    assert log.exists()


def test_a_host_can_be_typed(desk, monkeypatch):
    monkeypatch.setattr(desk.state, "work", lambda *_, **__: None)
    for typed, config in [("-oBad", "cpu"), (" ssh pi@board ", "ncnn,on=ssh:pi@board")]:
        desk.choose(engine="cpu")
        monkeypatch.setattr(QInputDialog, "getText", lambda *_, typed=typed: (typed, True))
        desk.choose(on="Another machine, by ssh…")
        assert str(desk.session.config) == config
    assert desk.toolbar.run_on.currentText() == "pi@board · ncnn"


@pytest.fixture
def own_workers(index, desk):
    """The workers start again, so that they see the index and its data folder."""

    def restart():
        for lane in (desk.state.main_lane, desk.state.side_lane):
            lane.worker.close()

    restart()
    yield
    desk.settle()
    restart()


@pytest.mark.usefixtures("own_workers")
def test_a_version_fails_to_download_is_tried_again_and_runs(index, desk, monkeypatch):
    need("ncnn-vulkan")
    desk.open()
    desk.choose(engine="cpu")
    monkeypatch.setattr(QInputDialog, "getText", lambda *_, **__: ("20240820", True))
    desk.choose(on="Another version of ncnn…")
    desk.settle()
    assert "could not download ncnn 20240820" in desk.notice("error")

    index.publish(20240820)
    desk.click("Try again")
    assert desk.toolbar.run_on.currentText() == "Version 20240820 · ncnn"
    assert {device.engine for device in desk.state.devices if device.version} == {"ncnn", "ncnn-vulkan"}
    assert desk.run().ncnn_version == "1.0.20240820"
    assert desk.run(on="This machine · ncnn").config == "ncnn"


@pytest.mark.usefixtures("own_workers")
def test_a_reports_version_is_downloaded_only_if_the_user_agrees(index, desk, monkeypatch):
    index.publish(20240820)
    desk.open()
    Report((replace(desk.run(engine="cpu"), config="ncnn,version=20240820"),)).to_json(desk.folder / "theirs.json")
    desk.will_answer("Discard")
    desk.open(desk.folder / "theirs.json")
    desk.select("conv")
    assert "20240820 has not been added" in desk.texts(desk.show("Tensors"))
    for agrees in (False, True):
        assert versions.added() == []
        monkeypatch.setattr(QInputDialog, "getText", lambda *_, text, agrees=agrees: (text, agrees))
        desk.choose(on="Version 20240820 (not added) · ncnn")
        desk.settle()
    assert versions.added() == [20240820]


def test_images_lead_from_ncnn_to_our_engine_with_an_offer_of_the_last_ncnn_that_has_them(desk, monkeypatch):
    need("ncnn-vulkan")
    desk.choose(engine="ncnn-vulkan", storage="image")
    assert str(desk.session.config) == "vulkan,storage=image"
    assert "last ncnn that has it is 20250503" in desk.notice("version")

    def work(title, task, *arguments, done, failed):
        if task is tasks.add_version:
            done(arguments)

    monkeypatch.setattr(desk.state, "work", work)
    [accept] = desk.window.notices.shown["version"].actions
    desk.click(accept)
    assert str(desk.session.config) == "ncnn-vulkan,storage=image,version=20250503"
    assert desk.notice("version") is None
