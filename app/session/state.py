"""What the window shows. Views read it, listen to its signals and change it through its methods."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

from PySide6.QtCore import QObject, Signal

from ...engine.ir.backend import Device
from ...engine.model.spec import Spec
from ...engine.results.matching import match_layers
from ...engine.results.run import Kind, LayerInfo, ModelInfo, Run, Step
from ...engine.support.errors import Error
from ...engine.support.process import Worker
from .jobs import Job, Lane

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Entry:
    """A run in the window's list."""

    number: int
    run: Run

    @property
    def label(self) -> str:
        return f"#{self.number} {self.run.config}"

    @cached_property
    def layer_steps(self) -> dict[int, Step]:
        """Each layer's own row, by its index in the run's model."""
        steps = self.run.steps
        return {step.layer_index: step for step in steps if step.kind is Kind.LAYER and step.layer_index is not None}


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
        self.pinned: Entry | None = None
        self.selected: int | None = None  # an index into `model.layers`
        self.devices: tuple[Device, ...] = ()
        self.unsaved = False
        self.main_lane, self.side_lane = Lane(worker, self), Lane(side_worker, self)
        self.main_lane.failed.connect(self.failed)
        self.side_lane.failed.connect(self.failed)
        self._last_number = 0
        self._matches: dict[Entry, dict[int, Step]] = {}
        self._kinship: dict[Entry, bool] = {}

    @property
    def compared(self) -> Entry | None:
        """The pinned run, or else the last one before the current one whose model is akin to its own."""
        if self.current is None:
            return None
        if self.pinned and self.pinned is not self.current:
            return self.pinned
        return next(filter(self._is_akin, reversed(self.runs[: self.runs.index(self.current)])), None)

    @property
    def layer(self) -> LayerInfo | None:
        return self.model.layers[self.selected] if self.model and self.selected is not None else None

    def steps(self, entry: Entry | None) -> dict[int, Step]:
        """A run's row for each layer of the shown model, by index. The run may be another model's."""
        if entry is None or self.model is None:
            return {}
        if entry not in self._matches:
            own = entry.layer_steps
            if not same_graph(self.model, entry.run.info):
                pairs = match_layers(self.model, entry.run.info).items()
                own = {index: own[twin] for index, twin in pairs if twin in own}
            self._matches[entry] = own
        return self._matches[entry]

    def shown_layers(self, entry: Entry) -> dict[int | None, int]:
        """For the index of a layer in the run's model, that of the same layer in the shown one."""
        return {step.layer_index: layer for layer, step in self.steps(entry).items()}

    def work(
        self,
        title: str,
        task: Callable[..., T],
        *arguments: Any,
        done: Callable[[T], object],
        failed: Callable[[Error], object] | None = None,
        **options: Any,
    ) -> None:
        """Queues work that is long or timed. The window shows its progress, and offers to cancel it."""
        self.main_lane.submit(Job(title, task, arguments, options, done, failed))

    def ask(
        self,
        key: object,
        task: Callable[..., T],
        *arguments: Any,
        done: Callable[[T], object],
        failed: Callable[[Error], object] | None = None,
        **options: Any,
    ) -> None:
        """Fetches something to show, without waiting for `work`. Only the newest request with `key` is answered."""
        self.side_lane.submit(Job("", task, arguments, options, done, failed, key))

    def select(self, index: int | None) -> None:
        if index != self.selected:
            self.selected = index
            self.selection_changed.emit()

    def show_model(self, model: ModelInfo | None, spec: Spec | None = None) -> None:
        """Shows a model, with its newest run if it has one."""
        own = [entry for entry in self.runs if model and same_graph(model, entry.run.info)]
        own = [entry for entry in own if model and entry.run.info.path == model.path]
        self._show(model, spec, self.current if self.current in own else own[-1] if own else None)

    def show_run(self, entry: Entry) -> None:
        """A run without files of its own, such as a phone's log, leaves those of the same model open."""
        same_model = self.model is not None and self.model.path == entry.run.info.path
        spec = entry.run.subject or (self.spec if same_model else None)
        self._show(entry.run.info, spec if spec and os.path.isfile(spec.path) else None, entry)

    def add_runs(self, runs: Iterable[Run]) -> None:
        """Appends runs to the list, and shows the last."""
        added = []
        for run in runs:
            self._last_number += 1
            shared = replace(run, info=self.model) if self.model and run.info == self.model else run
            added.append(Entry(self._last_number, shared))
        if added:
            self.runs, self.unsaved = (*self.runs, *added), True
            self.show_run(added[-1])

    def remove_runs(self, entries: Iterable[Entry]) -> None:
        gone = set(entries)
        self.runs = tuple(entry for entry in self.runs if entry not in gone)
        self.pinned = None if self.pinned in gone else self.pinned
        self.unsaved = self.unsaved and bool(self.runs)
        self._matches.clear()
        self._kinship.clear()
        self.show_model(self.model, self.spec)

    def restore_run(self, entry: Entry, position: int) -> None:
        self.runs, self.unsaved = (*self.runs[:position], entry, *self.runs[position:]), True
        self.show_run(entry)

    def clear(self) -> None:
        self.runs, self.pinned, self.unsaved, self._last_number = (), None, False, 0
        self._show(None, None, None)

    def pin(self, entry: Entry | None) -> None:
        self.pinned = entry
        self.runs_changed.emit()

    def toggle_pin(self, entry: Entry | None) -> None:
        self.pin(None if entry is self.pinned else entry)

    def set_devices(self, devices: Iterable[Device]) -> None:
        self.devices = tuple(devices)
        self.devices_changed.emit()

    def close(self) -> None:
        self.main_lane.close()
        self.side_lane.close()

    def _is_akin(self, entry: Entry) -> bool:
        """Whether the run is of the shown file, or at least half of the smaller model's layers are in both."""
        model, other = self.model, entry.run.info
        if model is None or model.path == other.path:
            return True
        if entry not in self._kinship:
            pairs = match_layers(model, other).items()
            shared = sum(model.layers[index].type == other.layers[twin].type for index, twin in pairs)
            self._kinship[entry] = 2 * shared >= min(len(model.layers), len(other.layers))
        return self._kinship[entry]

    def _show(self, model: ModelInfo | None, spec: Spec | None, current: Entry | None) -> None:
        """Everything is set before any view hears of it."""
        new_model = model is not self.model or spec != self.spec
        new_graph = new_model and not (model and self.model and same_graph(model, self.model))
        self.model, self.spec, self.current = model, spec, current
        if new_graph:
            self.selected = None
            self._matches.clear()
            self._kinship.clear()
            self.graph_changed.emit()
        if new_model:
            self.model_changed.emit()
        self.runs_changed.emit()
        if new_graph:
            self.selection_changed.emit()


def same_graph(first: ModelInfo, second: ModelInfo) -> bool:
    return first is second or (
        len(first.layers) == len(second.layers)
        and all(
            a.name == b.name and a.type == b.type and a.inputs == b.inputs and a.outputs == b.outputs
            for a, b in zip(first.layers, second.layers, strict=True)
        )
    )
