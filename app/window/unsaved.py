"""Asks the user before a changed model or the runs would be lost."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from PySide6.QtCore import QObject
from PySide6.QtWidgets import QMessageBox, QWidget

from ...engine.model.spec import Spec
from ...engine.results.comparison import same_graph
from ...engine.results.run import ModelInfo
from ..session.session import Session
from ..widgets.theme import tooltip

Action = Callable[[], object]
_Answer = QMessageBox.StandardButton


class UnsavedWork(QObject):
    """Keeps track of the changed models that have not been saved: the last one shown for each original.

    Saving takes a while, so the `may_…` methods answer False when the user saves, and call `retry` once it is done.
    """

    def __init__(
        self,
        session: Session,
        window: QWidget,
        save_model: Callable[[Spec, Action], object],
        save_runs: Callable[[Action], object],
    ) -> None:
        super().__init__(window)
        self._session, self._state, self._window = session, session.state, window
        self._save_model, self._save_runs = save_model, save_runs
        self._changed: dict[str, tuple[Spec, ModelInfo]] = {}  # by the original's path
        self._saved: set[object] = set()
        self._given_up: list[Spec] = []  # only during a retry: the models that the user chose to discard before it
        self._state.model_changed.connect(self._note_shown_model)

    @property
    def models(self) -> list[Spec]:
        specs = {original: spec for original, (spec, _) in self._changed.items()}
        if shown := self._shown_change():
            specs[_original(shown)] = shown
        return [spec for spec in specs.values() if _contents(spec) not in self._saved]

    def note_saved(self, spec: Spec) -> None:
        self._saved.add(_contents(spec))

    def may_close(self, retry: Action) -> bool:
        """Whether all models and runs may be dropped now."""
        models = self.models
        if not self._may_lose(models, retry):
            return False
        if self._state.unsaved:
            count = len(self._state.runs)
            runs = "the run" if count == 1 else f"the {count} runs"
            answer = self._ask("Unsaved runs", f"Save {runs} as a report first?")
            if answer == _Answer.Save:
                self._save_runs(lambda: self._retry(retry, models))
            if answer != _Answer.Discard:
                return False
        self._changed.clear()
        return True

    def replace_model(self, replace: Action) -> None:
        """Calls `replace`, which shows another model. Asks first, unless a listed run leads back to this one."""
        kept = {_contents(entry.run.subject) for entry in self._state.runs if entry.run.subject}
        if self._state.spec and _contents(self._state.spec) not in kept:
            self._drop_shown_model(replace)
        else:
            replace()

    def undo_changes(self) -> None:
        self._drop_shown_model(self._session.undo_changes)

    def clear_masks(self) -> None:
        """Asks no question, since losing the masks is what the user asked for."""
        self._forget_shown_model()
        self._session.clear_masks()

    def _drop_shown_model(self, then: Action) -> None:
        if self._may_lose([spec for spec in self.models if spec == self._state.spec], then):
            self._forget_shown_model()
            then()

    def _forget_shown_model(self) -> None:
        if spec := self._state.spec:
            self._changed.pop(_original(spec), None)

    def _may_lose(self, models: list[Spec], retry: Action) -> bool:
        for position, spec in enumerate(models):
            if spec in self._given_up:
                continue
            what = "the changed copy" if spec.origin else "the masks"
            answer = self._ask("Unsaved model", f"Save {what} of {Path(_original(spec)).name} first?")
            if answer == _Answer.Save:
                self._save_model(spec, partial(self._retry, retry, models[:position]))
            if answer != _Answer.Discard:
                return False
        return True

    def _retry(self, action: Action, given_up: list[Spec]) -> None:
        self._given_up = given_up
        try:
            action()
        finally:
            self._given_up = []

    def _ask(self, title: str, question: str) -> QMessageBox.StandardButton:
        offered = _Answer.Save | _Answer.Discard | _Answer.Cancel
        # The box would take a file's name for HTML, if it looked like that.
        text = tooltip(question) if "<" in question or "&" in question else question
        return QMessageBox.question(self._window, title, text, offered, _Answer.Save)

    def _shown_change(self) -> Spec | None:
        """Returns the shown model's spec if the user has changed that model, and not merely read it in a report."""
        spec, current = self._state.spec, self._state.current
        if current and current.from_report and current.run.subject == spec:
            return None
        return spec if spec and (spec.origin or spec.masks) else None

    def _note_shown_model(self) -> None:
        spec, model = self._state.spec, self._state.model
        if spec is None or model is None:
            return
        if self._shown_change():
            self._changed[_original(spec)] = spec, model
        elif earlier := self._changed.get(spec.path):
            changed, its_model = earlier
            if not changed.origin and not same_graph(its_model, model):
                del self._changed[spec.path]  # the file was edited, and masks name their layers by position


def _original(spec: Spec) -> str:
    return spec.origin or spec.path


def _contents(spec: Spec) -> object:
    """Returns what decides the files that saving writes. The input does not."""
    return spec.path, spec.weights, spec.masks
