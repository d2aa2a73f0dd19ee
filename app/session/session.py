"""The user's choices for the next run, and the requests that change or run the open model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from PySide6.QtCore import QObject, Signal

from ...engine.config import DEFAULT_BASELINE, LOCAL, Config, names_a_file
from ...engine.judge.limits import DEFAULT_MAX_ERROR, Limit
from ...engine.model.spec import Spec
from ...engine.results.comparison import Entry
from ...engine.results.report import Report
from ...engine.results.run import OFFERED, ModelInfo
from ...engine.support.errors import Error, InputError
from ...engine.support.process import Cancelled
from ...engine.tasks.requests import Profile
from . import tasks
from .choices import supported
from .diffing import Differ
from .jobs import nothing
from .profiling import start_profile
from .settings import SettingsFile
from .state import State

_QUICK_MS = 1000  # for one pass over the inputs


@dataclass(frozen=True)
class Notice:
    """A message across the top of the window."""

    topic: str  # a newer notice replaces the last on its topic
    level: Literal["info", "warning", "error"]
    text: str
    actions: Mapping[str, Callable[[], object]] = field(default_factory=dict)  # the first is the obvious next step
    details: str = ""


class Session(QObject):
    """Holds the user's choices, and starts runs. Results go into `state`."""

    config_changed = Signal()
    input_needed = Signal()
    remedy_wanted = Signal(object)  # a `Remedy` that has a dialog
    improved = Signal(object)  # a `Notice` of what was done to the model that is now shown, and is yet to be saved
    posted = Signal(object)  # a `Notice`
    withdrawn = Signal(str)  # a notice's topic

    def __init__(self, state: State, settings: SettingsFile) -> None:
        super().__init__(state)
        self.state, self.settings_file, self.settings = state, settings, settings.values
        self.config, self.baseline = self.settings.last_config(), DEFAULT_BASELINE
        self.limit = Limit("output_error", DEFAULT_MAX_ERROR)
        state.chosen_places.add(self.config.on)  # the user chose it last time
        self.unavailable: dict[str, str] = {}  # for each engine that cannot run here, the reason
        self.sample_paths: set[str] = set()
        self.differ = Differ(state)
        self._on_its_way: Spec | None = None
        self._rerun_is_due, self._last_baseline = False, DEFAULT_BASELINE
        state.failed.connect(self.report)
        state.main_lane.busy_changed.connect(self._catch_up)

    @property
    def spec(self) -> Spec | None:
        """The shown spec, with the changes to it that still wait for the worker."""
        shown, waiting = self.state.spec, self._on_its_way
        return waiting if shown and waiting and waiting.path == shown.path else shown

    @property
    def needs_input(self) -> bool:
        """Whether the model cannot run until the user gives an input's shape."""
        model, spec = self.state.model, self.spec
        return bool(model and spec and model.unshaped_inputs and not spec.blobs)

    def report(self, error: Error, actions: Mapping[str, Callable[[], object]] = {}) -> None:
        self._rerun_is_due = False
        if isinstance(error, Cancelled):
            self.state.notified.emit("Cancelled.")
        else:
            self.posted.emit(Notice("error", "error", str(error), actions, "".join(getattr(error, "__notes__", ()))))

    def save_settings(self) -> None:
        try:
            self.settings_file.save()
        except InputError as error:
            self.posted.emit(Notice("settings", "warning", f"{error} The settings will not be remembered."))

    def note_recent(self, path: str) -> None:
        self.settings.note_recent(path)
        self.save_settings()

    def choose(self, config: Config) -> None:
        """Sets the next run's options. Those chosen while a sample is open do not carry over to the user's models."""
        on = config.on if config.on in self.state.chosen_places else LOCAL
        self.config = supported(replace(config, on=on), self.state.devices)
        if not (self.state.model and self.state.model.path in self.sample_paths):
            self.settings.config = str(self.config)
        self.config_changed.emit()

    def rerun(self) -> None:
        """Runs the model under options that the user has just changed, if it has run before and was quick."""
        state = self.state
        runs = [x.run for x in state.runs if self.spec and x.run.subject == self.spec and not x.from_report]
        if not runs or runs[-1].info.is_heavy or runs[-1].time_ms * runs[-1].info.input_count > _QUICK_MS:
            return
        if state.main_lane.busy:
            is_connecting = self.config.on != LOCAL or self.config.version is not None
            self._rerun_is_due = state.main_lane.is_running(Profile) or is_connecting
        elif (runs[-1].config, self._last_baseline) != (str(self.config), self.baseline):
            self.run()

    def _catch_up(self) -> None:
        """Makes up for the toggles that came while a run was under way. Only the last one counts."""
        if self._rerun_is_due and not self.state.main_lane.busy:
            self._rerun_is_due = False
            self.rerun()

    def choose_baseline(self, baseline: str) -> None:
        self.baseline = baseline
        self.config_changed.emit()

    def choose_limit(self, limit: Limit) -> None:
        self.limit = limit
        self.config_changed.emit()

    def show_run(self, entry: Entry) -> None:
        """Goes back to a run: to its model, its input and its options."""
        self.state.show_run(entry)
        if entry.config:
            self.choose(entry.config)

    def use(
        self, spec: Spec, then: Callable[[], object] = nothing, failed: Callable[[Error], object] | None = None
    ) -> None:
        """Shows `spec` and remembers it, if it can be opened."""

        def answered(model: ModelInfo | Error) -> None:
            if self._on_its_way is spec:
                self._on_its_way = None
            if isinstance(model, Error):
                (failed or self.report)(model)
                return
            self.withdrawn.emit("error")
            if names_a_file(self.baseline) and spec.path != (self.state.spec and self.state.spec.path):
                self.choose_baseline(DEFAULT_BASELINE)  # it was another model's original
            self.state.show_model(model, spec)
            self.settings.remember(spec)
            self.save_settings()
            then()

        self._on_its_way = spec
        self.state.work(f"Opening {Path(spec.path).name}", tasks.describe, spec, done=answered, failed=answered)

    def change(self, **fields: Any) -> None:
        """Opens the model again with other values in these fields of its `Spec`."""
        if spec := self.spec:
            self.use(replace(spec, **fields))

    def set_masks(self, masks: Mapping[int, int]) -> None:
        if spec := self.spec:
            self.change(masks=tuple(sorted((dict(spec.masks) | dict(masks)).items())))

    def clear_masks(self) -> None:
        self.change(masks=())

    def undo_changes(self) -> None:
        """Goes back from a changed copy to the model that it was made from."""
        if (spec := self.spec) and spec.origin:
            known = self.settings.recall(spec.origin)
            self.change(path=spec.origin, weights=known.weights if known else None, masks=(), origin=None)

    def run(self, then: Callable[[], object] = nothing) -> None:
        """Profiles the open model under the chosen options, or asks for the input that it lacks."""
        if self.needs_input:
            self.input_needed.emit()
        elif self.state.model and (spec := self.spec):
            request = Profile(spec, configs=[self.config], baseline=self.baseline)
            running = self.state.main_lane.running
            self._rerun_is_due, self._last_baseline = False, self.baseline
            if not (running and running.wanted and running.task == request and then is nothing):  # after a toggle
                self.profile(request, then)

    def profile(self, request: Profile, then: Callable[[], object] = nothing) -> None:
        def profiled(report: Report) -> None:
            if any(finding.topic == OFFERED for run in report.runs for finding in run.findings):
                again = {"Run with all probes": lambda: self.profile(replace(request, all_probes=True))}
                text = "To answer sooner, some slow extra runs (probes) were left out. Findings lists them."
                self.posted.emit(Notice(OFFERED, "info", text, again))
            then()

        self._withdraw_last_outcome()
        start_profile(self.state, request, profiled)

    def import_log(self, path: str) -> None:
        if model := self.state.model:
            self.state.work("Reading the log", tasks.import_log, path, model, self.state.spec, done=self.state.add_runs)

    def start_afresh(self) -> None:
        self.state.main_lane.cancel()
        self._withdraw_last_outcome()

    def close_all(self) -> None:
        self.start_afresh()
        self.state.clear()

    def _withdraw_last_outcome(self) -> None:
        for topic in ("error", "removed", OFFERED):
            self.withdrawn.emit(topic)
