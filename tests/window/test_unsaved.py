"""A changed model is not lost without a question."""

import pytest
from PySide6.QtGui import QTextDocumentFragment
from PySide6.QtWidgets import QMessageBox

from layerscope.app.session.opening import open_model
from layerscope.engine.model.spec import Spec

MASKS = "Save the masks of net.param first?"
COPY = "Save the changed copy of net.param first?"


@pytest.fixture
def masked(desk):
    desk.open()
    desk.session.set_masks({1: 3})
    desk.settle()
    return desk


@pytest.fixture
def copied(desk):
    open_model(desk.session, Spec(str(desk.write(name="copy.param")), origin=str(desk.write())))
    desk.settle()
    return desk


def test_quit_close_and_opening_ask_about_masks_and_can_be_cancelled(masked):
    asked = masked.will_answer("Cancel")
    assert masked.window.isWindowModified()
    assert not masked.window.close()
    masked.menu("Close")
    masked.open(masked.write(name="other.param"))
    masked.window.documents.drop([str(masked.folder / "other.param")])
    masked.window.documents.open_sample("mobile")
    masked.settle()
    assert asked == [MASKS] * 5
    assert masked.state.spec.masks == ((1, 3),)


def test_saving_comes_first_and_a_failure_keeps_the_model(masked):
    masked.will_answer("Save")
    masked.menu("Close", masked.folder / "absent" / "out.param")
    assert "cannot be written" in masked.notice("error")
    assert masked.state.model is not None
    masked.menu("Close", masked.folder / "out.param")
    assert "31=3" in (masked.folder / "out.param").read_text()
    assert masked.state.model is None


def test_a_saved_model_is_asked_about_only_once_it_changes_again(masked):
    masked.menu("Save Model", masked.folder / "out.param")
    assert not masked.window.isWindowModified()
    masked.session.set_masks({2: 3})
    masked.settle()
    asked = masked.will_answer("Discard")
    masked.menu("Close")
    assert asked == [MASKS]
    masked.open()
    masked.menu("Close")
    assert asked == [MASKS]


def test_cleared_masks_are_not_asked_about(masked):
    asked = masked.will_answer("Cancel")
    masked.menu("Clear Masks")
    masked.menu("Close")
    assert asked == []
    assert masked.state.model is None


def test_going_back_to_the_original_asks_about_the_copy(copied):
    asked = copied.will_answer("Discard")
    copied.click("Back to the original")
    assert copied.state.model.name == "net.param"
    copied.menu("Close")
    assert asked == [COPY]


def test_a_copy_that_a_run_leads_back_to_is_asked_about_only_on_closing(copied):
    copied.run()
    asked = copied.will_answer("Discard")
    copied.open(copied.write(name="other.param"))
    assert asked == []
    copied.menu("Close")
    assert asked == [COPY, "Save the run as a report first?"]


def test_a_discarded_model_is_not_asked_about_again_once_the_runs_are_saved(masked):
    masked.run()
    answers = [QMessageBox.StandardButton.Discard, QMessageBox.StandardButton.Save]
    masked.monkeypatch.setattr(QMessageBox, "question", lambda *_: answers.pop(0))
    masked.menu("Close", masked.folder / "runs.json")
    assert (masked.folder / "runs.json").exists()
    assert masked.state.model is None


def test_a_models_name_stays_text_in_the_question(desk):
    open_model(desk.session, Spec(str(desk.write()), origin="<img src=x>&amp;.param"))
    desk.settle()
    asked = desk.will_answer("Cancel")
    desk.menu("Close")
    assert "<img src=x>&amp;.param" in QTextDocumentFragment.fromHtml(asked[0]).toPlainText()


def test_quit_goes_on_once_the_model_is_saved(masked):
    masked.state.close = lambda: None  # the workers are shared, and slow to start again
    masked.will_answer("Save")
    masked.menu("Quit", masked.folder / "out.param")
    assert (masked.folder / "out.param").exists()
    assert not masked.window.isVisible()
