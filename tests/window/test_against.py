"""Choosing another file as the baseline, and comparing runs of two models."""

from dataclasses import replace

from window.conftest import SMALL

from layerscope.app.session import improving
from layerscope.engine.results.report import Report

FAULTY = [line.replace("0=1 4=1", "0=0 4=1") for line in SMALL]


def against(desk, text):
    desk.toolbar.baseline.activated.emit(desk.toolbar.baseline.findText(text))
    return desk.toolbar.baseline.currentText()


def test_a_file_is_chosen_run_and_inspected(desk):
    good = desk.write(name="good.param")
    desk.open(desk.write(*FAULTY))
    desk.will_choose("")
    assert against(desk, "Another file…") == "auto"
    desk.will_choose(good)
    assert against(desk, "Another file…") == "good.param"
    run = desk.run()
    assert (run.baseline, run.findings[0].topic, run.findings[0].layer_index) == (str(good), "diverges", 3)
    desk.select("pool")
    titles = [part.title.text() for part in desk.show("Tensors").maps.maps]
    assert titles[1:] == ["good.param", f"Difference · error {desk.state.current.layer_steps[3].rel_error:.1e}"]
    desk.open(good)
    assert desk.toolbar.baseline.currentText() == "auto"


def test_runs_of_two_models_show_the_error_between_them(desk):
    desk.open(desk.write(name="good.param"))
    desk.run()
    desk.open(desk.write(*FAULTY))
    desk.run()
    desk.settle()
    shown = desk.texts(desk.window)
    against(desk, "good.param")
    assert f"Error against #1's model: {desk.run().output_error:.1e}" in shown


def test_a_report_names_no_file_to_run(desk, monkeypatch):
    desk.open()
    run, theirs = desk.run(), desk.write(name="theirs.param")
    other = replace(run, subject=replace(run.subject, path=str(theirs)), total_ms=1)
    Report((other, replace(run, baseline=str(theirs)))).to_json(desk.folder / "theirs.json")
    desk.session.close_all()
    jobs = []
    for name in ("work", "ask"):
        submit = getattr(desk.state, name)
        monkeypatch.setattr(desk.state, name, lambda *x, submit=submit, **y: (jobs.append((x, y)), submit(*x, **y)))
    desk.open(desk.folder / "theirs.json")
    desk.select("pool")
    desk.show("Tensors")
    improving.fix(desk.session)
    desk.settle()
    assert len(jobs) > 2
    assert [job for job in jobs if "theirs.param" in repr(job)] == []
    assert against(desk, "theirs.param") == "theirs.param"
    assert desk.run().baseline == str(theirs)
