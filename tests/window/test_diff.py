"""Differences from an older model, on the graph, in the table and in the inspector."""

from window.conftest import SMALL
from window.made_up import MARKUP

NEW = (*SMALL[:2], "Swish relu 1 1 conv t", "Mish <b>extra 1 1 t relu", *SMALL[3:])


def marks(desk):
    layers = desk.state.model.layers
    return {layers[at].name: [x.edit for x in changes] for at, changes in desk.bench.graph.scene.changes.items()}


def test_differences_are_marked_without_a_run_until_the_user_stops_it(desk):
    old = desk.write(*SMALL, f"Softmax {MARKUP.replace(' ', '/')} 1 1 out prob", name="old.param")
    desk.open(desk.write(*NEW))
    desk.menu("Diff Against", old)
    assert not desk.state.runs
    assert marks(desk) == {"relu": ["changed"], "<b>extra": ["added"], "dense": ["removed"]}
    assert desk.column("difference")[1:4] == ["", "type ReLU → Swish", "added"]
    assert "Since old.param 1 added, 1 removed, 1 changed." in desk.inspected()
    desk.select("dense")
    assert 'Removed Softmax "<img' in desk.inspected()
    desk.menu("Diff Against")
    assert not marks(desk)
    assert "difference" not in desk.bench.table.table.keys


def test_a_reload_is_compared_again(desk):
    old = desk.write(name="old.param")
    desk.open(desk.write(*NEW))
    desk.menu("Diff Against", old)
    desk.write()
    desk.menu("Reload")
    assert desk.state.comparison.diff.summary == "no layer differs"


def test_a_file_that_is_no_model_is_refused(desk):
    desk.open()
    (notes := desk.folder / "notes.param").write_text("no model")
    desk.menu("Diff Against", notes)
    assert "notes.param" in desk.notice("error")
    assert not desk.session.differ.is_chosen


def test_runs_of_two_related_files_are_compared_unasked(desk):
    for lines, name in ((SMALL, "old.param"), (NEW, "new.param")):
        desk.open(desk.write(*lines, name=name))
        desk.run()
    assert marks(desk) == {"relu": ["changed"], "<b>extra": ["added"]}
