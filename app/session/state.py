"""What the window shows. Views read it, listen to its signals and change it through its methods."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile

from PySide6.QtCore import QObject, Signal

from ...engine.config import LOCAL, OPTIONS
from ...engine.ir.backend import Device
from ...engine.model.changes import Diff
from ...engine.model.spec import Spec
from ...engine.results.comparison import Comparison, Entry, same_graph
from ...engine.results.run import LayerInfo, ModelInfo, Run
from ...engine.runners.ncnn.transport import Place
from ...engine.support.process import Worker
from .jobs import Lane


def sharing(model: ModelInfo | None, run: Run) -> Run:
    """Returns the run with `model` in place of its own equal copy, which would be slow to compare."""
    return replace(run, info=model) if model and run.info == model else run


class State(QObject):
    graph_changed = Signal()  # other layers or connections, or no model; `model_changed` follows
    model_changed = Signal()  # also when only shapes, masks or problems changed
    runs_changed = Signal()  # the list, or which run is current, compared or pinned
    selection_changed = Signal()
    devices_changed = Signal()
    notified = Signal(str)  # a passing remark for the status bar
    failed = Signal(object)  # an `Error` to show to the user

    def __init__(self, worker: Worker | None = None, side_worker: Worker | None = None) -> None:
        super().__init__()
        self.model: ModelInfo | None = None
        self.spec: Spec | None = None  # None: the model is known only from a report
        self.runs: tuple[Entry, ...] = ()
        self.current: Entry | None = None  # always a run of `model`'s graph
        self.pinned: tuple[Entry, ...] = ()  # they stand beside the current run
        self.comparison = Comparison()  # the current run, and those that the views show beside it
        self.selected: int | None = None  # an index into `model.layers`
        self.devices: tuple[Device, ...] = ()
        self.places: tuple[Place, ...] = ()
        self.versions: tuple[int, ...] = ()  # the releases of ncnn that the user has added
        self.chosen_places = {LOCAL}  # by the user; no job connects to any other, even if a report names it
        self.unsaved = False
        self.main_lane = Lane(worker, self, self.chosen_places, newest_only=False)
        self.side_lane = Lane(side_worker, self, self.chosen_places, newest_only=True)
        self.work = self.main_lane.submit  # what is long or timed: the window shows its progress, and can cancel it
        self.ask = self.side_lane.submit  # what a view wants to show, without waiting for that work
        self.main_lane.failed.connect(self.failed)
        self.side_lane.failed.connect(self.failed)
        self._last_number = 0

    @property
    def layer(self) -> LayerInfo | None:
        return self.model.layers[self.selected] if self.model and self.selected is not None else None

    def select(self, index: int | None) -> None:
        if index != self.selected:
            self.selected = index
            self.selection_changed.emit()

    def show_model(self, model: ModelInfo | None, spec: Spec | None = None) -> None:
        """Shows a model, with its newest run if it has one."""
        own = [x for x in self.runs if model and x.run.info.path == model.path and same_graph(model, x.run.info)]
        self._show(model, spec, self.current if self.current in own else own[-1] if own else None)

    def show_run(self, entry: Entry) -> None:
        """Shows a run and its model. One without files of its own, such as a log, leaves the model's files open."""
        same_model = self.model is not None and self.model.path == entry.run.info.path
        spec = entry.run.subject or (self.spec if same_model else None)
        self._show(entry.run.info, spec if spec and os.path.isfile(spec.path) else None, entry)

    def add_runs(self, runs: Iterable[Run], from_report: bool = False, worth_saving: bool = True) -> list[int]:
        """Appends runs to the list, shows the last, and returns their numbers."""
        added = []
        for run in runs:
            self._last_number += 1
            added.append(Entry(self._last_number, sharing(self.model, run), from_report))
        if added:
            self.runs, self.unsaved = (*self.runs, *added), self.unsaved or worth_saving
            self.show_run(added[-1])
        return [entry.number for entry in added]

    def show_input(self, number: int, run: Run) -> None:
        """Makes the run with that number show `run`'s errors, which are those on another input of its set."""
        old = next((entry for entry in self.runs if entry.number == number), None)
        if old and old.run.shown_input != run.shown_input:
            shown = replace(old.run, steps=run.steps, shown_input=run.shown_input)
            self._exchange({old: replace(old, run=shown, measured=old.as_measured)})

    def fill_in(self, runs: Mapping[int, Run], worth_saving: bool) -> None:
        """Replaces the runs with these numbers by later stages. The user may have named or removed some meanwhile."""
        olds = [entry for entry in self.runs if entry.number in runs]
        if olds:
            self.unsaved |= worth_saving
            self._exchange(
                {x: Entry(x.number, replace(runs[x.number], info=x.run.info, name=x.run.name)) for x in olds}
            )

    def rename(self, number: int, name: str) -> None:
        old = next((entry for entry in self.runs if entry.number == number), None)
        if old and old.run.name != name:
            self.unsaved, measured = True, old.measured and replace(old.measured, name=name)
            self._exchange({old: replace(old, run=replace(old.run, name=name), measured=measured)})

    def _exchange(self, new: Mapping[Entry, Entry]) -> None:
        self.runs = tuple(new.get(entry, entry) for entry in self.runs)
        self.pinned = tuple(new.get(entry, entry) for entry in self.pinned)
        self._show(self.model, self.spec, self.current and new.get(self.current, self.current))

    def remove_runs(self, entries: Iterable[Entry]) -> None:
        gone = set(entries)
        self.runs = tuple(entry for entry in self.runs if entry not in gone)
        self.pinned = tuple(entry for entry in self.pinned if entry not in gone)
        self.unsaved = self.unsaved and bool(self.runs)
        self.show_model(self.model, self.spec)

    def restore_run(self, entry: Entry, position: int) -> None:
        self.runs, self.unsaved = (*self.runs[:position], entry, *self.runs[position:]), True
        self.show_run(entry)

    def clear(self) -> None:
        self.runs, self.pinned, self.unsaved, self._last_number = (), (), False, 0
        self._show(None, None, None)

    def toggle_pin(self, entry: Entry | None) -> None:
        self.pinned = tuple(other for other in self.runs if (other in self.pinned) != (other is entry))
        self._show(self.model, self.spec, self.current)

    def show_diff(self, diff: Diff | None) -> None:
        if diff is not self.comparison.diff:
            self.comparison = self.comparison.with_diff(diff)
            self.runs_changed.emit()

    def set_devices(self, devices: Iterable[Device]) -> None:
        self.devices = tuple(devices)
        self.devices_changed.emit()

    def set_places(self, places: Iterable[Place]) -> None:
        if (found := tuple(places)) != self.places:
            self.places = found
            self.devices_changed.emit()

    def set_versions(self, versions: Iterable[int]) -> None:
        if (found := tuple(versions)) != self.versions:
            self.versions = found
            self.devices_changed.emit()

    def close(self) -> None:
        self.main_lane.close()
        self.side_lane.close()

    def _compare(self) -> None:
        """Sets the current run beside the pinned ones, or else beside an earlier run of a related model."""
        comparison = self.comparison.with_model(self.model)
        if comparison.diff and not (self.model and self.model.path == comparison.diff.new):
            comparison = comparison.with_diff(None)
        if not (others := [entry for entry in self.pinned if entry is not self.current]):
            earlier = list(takewhile(lambda entry: entry is not self.current, self.runs))
            related = list(filter(comparison.is_related, reversed(earlier)))
            others = [_origin(self.current, related)] if self.current and related else []
        self.comparison = comparison.with_entries((self.current, *others) if self.current else ())

    def _show(self, model: ModelInfo | None, spec: Spec | None, current: Entry | None) -> None:
        """Changes what is shown. Everything is set before any view hears of it."""
        new_model = model is not self.model or spec != self.spec
        new_graph = new_model and not same_graph(model, self.model)
        self.model, self.spec, self.current = model, spec, current
        self._compare()
        if new_graph:
            self.selected = None
            self.graph_changed.emit()
        if new_model:
            self.model_changed.emit()
        self.runs_changed.emit()
        if new_graph:
            self.selection_changed.emit()


def _origin(entry: Entry, earlier: Sequence[Entry]) -> Entry:
    """Returns the run that `entry` is a toggle of: the latest that differs in at most one option, or else the latest.

    `earlier` has the latest first.
    """

    def is_near(other: Entry) -> bool:
        if not (entry.config and other.config) or other.run.subject != earlier[0].run.subject:
            return False
        return sum(getattr(entry.config, key) != getattr(other.config, key) for key in ("engine", *OPTIONS)) <= 1

    return next(filter(is_near, earlier), earlier[0])
