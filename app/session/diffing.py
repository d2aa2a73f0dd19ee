"""Keeps the differences between the shown model and an older one up to date."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from PySide6.QtCore import QObject

from ...engine.model.changes import Diff
from ...engine.model.spec import Spec
from ...engine.results.run import ModelInfo
from ...engine.support.errors import Error
from . import tasks
from .state import State


@dataclass(frozen=True)
class _Older:
    spec: Spec
    places: Mapping[int, Sequence[int]] | None = None  # the exact map of layers, if we made the newer model


class Differ(QObject):
    """The older model is the one that the user chose; else the one that Improve changed; else the compared run's."""

    def __init__(self, state: State) -> None:
        super().__init__(state)
        self._state = state
        self._chosen: tuple[str, _Older] | None = None  # with the path of the model that it was chosen for
        self._improved: dict[str, _Older] = {}  # by the changed model's path
        self._asked: tuple[ModelInfo | None, _Older | None] = None, None
        state.runs_changed.connect(self._update)

    @property
    def is_chosen(self) -> bool:
        return bool(self._chosen and self._state.spec and self._chosen[0] == self._state.spec.path)

    def choose(self, path: str | None) -> None:
        """Compares the shown model with the one at `path`, or stops that."""
        spec = self._state.spec
        self._chosen = (spec.path, _Older(Spec(os.path.abspath(path), plugins=spec.plugins))) if spec and path else None
        self._asked = None, None
        self._update()

    def note_change(self, old: Spec, new: Spec, places: Mapping[int, Sequence[int]]) -> None:
        if new.path != old.path:  # masks have badges of their own
            self._improved[new.path] = _Older(old, places)

    def _older(self) -> _Older | None:
        spec, comparison = self._state.spec, self._state.comparison
        if spec is None:
            return None
        if self._chosen and self.is_chosen:
            return self._chosen[1]
        if spec.path in self._improved:
            return self._improved[spec.path]
        entry = comparison.compared
        if entry is None or entry.from_report or not comparison.is_related(entry):  # a report must not open files
            return None
        measured = entry.run.measured_spec
        return _Older(measured) if measured and measured.path != spec.path else None

    def _update(self) -> None:
        state, older = self._state, self._older()
        model, spec = state.model, state.spec
        if self._asked[0] is model and self._asked[1] == older:
            return
        asked = self._asked = model, older

        def answered(found: Diff | Error) -> None:
            if self._asked is not asked:
                return
            if isinstance(found, Diff):
                state.show_diff(found)
                return
            was_chosen, self._chosen = self.is_chosen, None
            state.show_diff(None)
            if was_chosen:  # otherwise nobody asked, and the older files may well be gone
                state.failed.emit(found)

        if older and spec:
            newer = replace(spec, contents=())
            state.ask("diff", tasks.diff, older.spec, newer, older.places, done=answered, failed=answered)
        else:
            state.show_diff(None)
