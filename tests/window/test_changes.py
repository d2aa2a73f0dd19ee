from layerscope.app.widgets.changes import ChangeText, time_change
from layerscope.engine.results.run import Kind, Step


def step(time_ms, **more):
    return Step(kind=Kind.LAYER, time_ms=time_ms, samples_ms=(time_ms,) * 3 if time_ms else (), **more)


def test_a_step_that_had_no_time_shows_a_change_only_on_a_quiet_machine():
    assert time_change(step(0), step(2)) == ChangeText("+2.00 ms", "worse")
    assert time_change(step(0, busy=True), step(2, busy=True)) == ChangeText("busy machine")


def test_a_real_time_is_not_called_emulated():
    assert time_change(step(1, emulated=True), step(2)).text == "vs emulated"
    assert time_change(step(1), step(2, emulated=True)).text == "emulated"
