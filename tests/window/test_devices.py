"""The list Run on, with a named device that is this machine."""

import sys
from dataclasses import replace
from pathlib import Path

import pytest
from PySide6.QtWidgets import QInputDialog
from troubled import need

from layerscope.engine.results.report import Report
from layerscope.engine.runners.ncnn import places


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
