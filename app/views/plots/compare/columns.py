"""The runs that stand side by side, with errors that are all of one input and against one baseline."""

import os
from collections.abc import Callable
from functools import partial

from .....engine.config import NO_BASELINE, baseline_name
from .....engine.results.comparison import Entry
from .....engine.results.matrix import has_same_inputs, has_same_photo, identical_note, stands_beside
from .....engine.results.run import Run
from .....engine.support.errors import Error
from ....session import tasks
from ....session.state import State


class Columns:
    """The others are compared with the `flagged` entry: in their costs, and once the user has flagged it, in values."""

    def __init__(self, state: State, changed: Callable[[], object]) -> None:
        self._state, self._changed = state, changed
        self.entries: list[Entry] = []
        self._flagged_number: int | None = None
        self._rechecked: dict[tuple[Entry, str, str], Entry | Error | None] = {}  # None: it is being computed

    def update(self) -> None:
        """Takes the newest run of each configuration of the shown model, and of the models made from it.

        Runs on a made-up input, such as the first, are left out while the current one has the user's own.
        """
        state, newest = self._state, dict[object, Entry]()
        for entry in state.runs if state.current else ():
            run = entry.run
            if state.current and stands_beside(run, state.current.run) and state.comparison.is_related(entry):
                key = _identity(run) if run.subject else entry.number
                if newest.get(key) is not state.current:
                    newest[key] = entry
        self.entries = sorted(newest.values(), key=lambda entry: entry.number)
        self._rechecked = {key: found for key, found in self._rechecked.items() if key[0] in self.entries}

    @property
    def flagged(self) -> Entry:
        return next((entry for entry in self.entries if entry.number == self._flagged_number), self.entries[0])

    @property
    def is_by_values(self) -> bool:
        """Whether errors are against the flagged column, as opposed to its baseline."""
        return self.flagged.number == self._flagged_number and self.flagged.config is not None

    def flag(self, entry: Entry) -> None:
        """Flags a column. A second time goes back to the baseline."""
        self._flagged_number = None if entry.number == self._flagged_number else entry.number
        self._changed()

    def with_errors(self, entry: Entry) -> Entry | str:
        """Returns the entry with errors that are comparable, or else a few words on why there are none.

        Those that the run does not hold are computed in the second worker, once nothing is being timed.
        """
        run, anchor = entry.run, self.flagged.run
        if not self.is_by_values and has_same_photo(run, anchor) and has_same_inputs(run, anchor):
            return entry
        baseline = anchor.config if self.is_by_values else anchor.baseline
        if run.output_error is None and self._state.main_lane.busy:
            return "…"
        is_same_subject = run.subject is not None and run.subject == anchor.subject
        # A report may be a stranger's, so what it names is run only if the user asks.
        is_allowed = self.is_by_values or not (entry.from_report or self.flagged.from_report)
        if not (is_same_subject and is_allowed) or baseline in ("", NO_BASELINE):
            return "other baseline" if run.baseline != baseline else "other input"
        key = entry, anchor.shown_input, baseline
        if key not in self._rechecked and not self._state.main_lane.busy:
            self._rechecked[key], answered = None, partial(self._answered, key)
            arguments = run.measured_spec, run, anchor.shown_input, baseline
            self._state.ask(f"compare {entry.number}", tasks.errors_on, *arguments, done=answered, failed=answered)
        found = self._rechecked.get(key)
        return "…" if found is None else "failed" if isinstance(found, Error) else found

    def _answered(self, key: tuple[Entry, str, str], found: Run | Error) -> None:
        # A newer question on the same entry replaces an older one, which then has to be asked again.
        self._rechecked = {x: y for x, y in self._rechecked.items() if y is not None or x[0] is not key[0]}
        self._rechecked[key] = found if isinstance(found, Error) else Entry(key[0].number, found)
        if isinstance(found, Error):
            self._state.notified.emit(str(found))
        self._changed()

    def caption(self) -> str:
        """Says what the errors are measured against."""
        anchor = self.flagged
        against = f"run #{anchor.number}" if self.is_by_values else baseline_name(anchor.run.baseline)
        photo = "a made-up input" if anchor.run.made_up else anchor.run.input_name
        text = f"Against {against}, on {photo}." if photo else f"Against {against}."
        others = (self.with_errors(entry) for entry in self.entries if not (self.is_by_values and entry is anchor))
        same = [found.run for found in others if isinstance(found, Entry) and found.run.output_error == 0]
        return f"{text} {identical_note(same)}".strip()


def _identity(run: Run) -> tuple[object, ...]:
    """Returns what makes a run a column of its own. Its baseline does not, since errors can be taken again."""
    own = {os.path.abspath(path) for path in (run.info.path, run.info.weights_path) if path}
    digests = tuple(digest for path, digest in run.contents if path in own)
    return run.subject, run.config, run.device, digests, run.name
