"""Whatever happens in the middle of a run, the earlier runs stay and no process is left behind."""

import psutil
import pytest

from layerscope.app.session import tasks

GATE = """
import time
from pathlib import Path
from layerscope import CustomLayer

class Gate(CustomLayer):
    def forward(self, x):
        here = Path(__file__).parent
        while (here / "shut").exists():
            (here / "waiting").touch()
            time.sleep(0.01)
        return x
"""


@pytest.fixture
def stuck(desk):
    """The worker, in the middle of a second run."""
    (desk.folder / "gate.py").write_text(GATE)
    desk.open(desk.write("Input data 0 1 data 0=4", "Gate gate 1 1 data out", name="gated.param"))
    desk.menu("Add a Plugin", desk.folder / "gate.py")
    desk.run()
    (desk.folder / "shut").touch()
    desk.menu("Run", wait=False)
    desk.until((desk.folder / "waiting").exists)
    assert desk.window.progress.isVisible()
    return psutil.Process(desk.state.main_lane.worker.pid)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def carries_on(desk, old_process):
    desk.settle()
    (desk.folder / "shut").unlink()
    desk.until(lambda: has_ended(old_process))
    assert not desk.window.progress.isVisible()
    desk.run()
    assert [entry.number for entry in desk.state.runs] == [1, 2]


def test_a_killed_worker(desk, stuck):
    stuck.kill()
    desk.until(lambda: desk.notice("error"))
    assert "ended without a result" in desk.notice("error")
    carries_on(desk, stuck)
    assert desk.notice("error") is None


def test_cancelling_also_drops_the_runs_that_wait(desk, stuck):
    desk.menu("Run", wait=False)
    desk.click("Cancel")
    assert desk.notice("error") is None
    carries_on(desk, stuck)


def test_opening_another_model(desk, stuck):
    desk.open()
    carries_on(desk, stuck)
    assert [entry.run.model for entry in desk.state.runs] == ["gated.param", "net.param"]


def test_closing_the_window(desk, stuck):
    side = psutil.Process(desk.state.side_lane.worker.pid)
    desk.will_answer("Save")
    desk.will_choose(desk.folder / "runs.json")
    desk.window.close()
    desk.until(desk.window.isHidden)
    assert (desk.folder / "runs.json").exists()
    desk.until(lambda: has_ended(stuck) and has_ended(side))


def test_only_the_newest_question_is_answered(desk):
    answers = []
    for name in ("mobile", "residual", "overflow"):
        desk.state.ask("sample", tasks.sample, name, done=answers.append)
    desk.settle()
    assert [spec.path.endswith("overflow.param") for spec in answers] == [True]


@pytest.mark.parametrize("cancel", [False, True])
def test_times_come_first_and_outlive_a_cancelled_comparison(desk, cancel):
    """Only the baseline's model has the gate."""
    (desk.folder / "gate.py").write_text(GATE)
    gated = desk.write("Input data 0 1 data 0=4", "Gate gate 1 1 data out", name="gated.param")
    desk.open(desk.write("Input data 0 1 data 0=4", "Noop gate 1 1 data out"))
    desk.menu("Add a Plugin", desk.folder / "gate.py")
    desk.session.choose_baseline(str(gated))
    (desk.folder / "shut").touch()
    desk.menu("Run", wait=False)
    desk.until(lambda: bool(desk.state.runs))
    assert (desk.state.current.run.total_ms > 0, desk.state.current.run.output_error) == (True, None)
    if cancel:
        desk.state.main_lane.cancel()
    else:
        (desk.folder / "shut").unlink()
    desk.settle()
    assert [(entry.number, entry.run.output_error) for entry in desk.state.runs] == [(1, None if cancel else 0)]
