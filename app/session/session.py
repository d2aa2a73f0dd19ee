"""What the user asks of a model: open it, run it, mask its layers. The results go into the state."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from math import prod
from pathlib import Path
from typing import Literal

from PySide6.QtCore import QObject, QTimer, Signal
from PySide6.QtGui import QGuiApplication

from ...engine.config import DEFAULT_BASELINE, LOCAL, VULKAN, Config, names_a_file
from ...engine.ir.backend import Device
from ...engine.model.spec import InputSpec, Spec
from ...engine.results.comparison import Entry, same_graph
from ...engine.results.exports.calls import ncnn_calls
from ...engine.results.outcomes import DEFAULT_MAX_ERROR, Fix
from ...engine.results.run import OFFERED, ModelInfo, Run
from ...engine.runners.ncnn.settings import ncnn_settings
from ...engine.support.errors import Error, InputError, Severity
from ...engine.support.files import stamp
from ...engine.support.phrases import counted, listed
from ...engine.support.process import Cancelled
from ...engine.support.units import format_error
from . import tasks
from .choices import sample_configs, supported
from .profiling import Profiling
from .settings import SettingsFile
from .state import State

_VULKAN_SAMPLE = "overflow"  # real ncnn has fp16 on any machine's GPU, and so can verify the cure
_QUICK_FLOPS, _QUICK_BYTES = 30e9, 1 << 30
_WATCH_MS = 1000
_MOST_NAMES = 3


def nothing(*_: object) -> None:
    """A callback for what needs no answer."""


@dataclass(frozen=True)
class Notice:
    topic: str  # a newer notice replaces the last on its topic
    level: Literal["info", "warning", "error"]
    text: str
    actions: Mapping[str, Callable[[], object]] = field(default_factory=dict)  # the first is the obvious next step
    details: str = ""


class Session(QObject):
    config_changed = Signal()
    input_needed = Signal()
    quantize_wanted = Signal()
    changed = Signal(object)  # a `Notice` of what was done to the model that is now shown, and is yet to be saved
    posted = Signal(object)  # a `Notice`
    withdrawn = Signal(str)  # a notice's topic

    def __init__(self, state: State, settings: SettingsFile) -> None:
        super().__init__(state)
        self.state, self.settings_file, self.settings = state, settings, settings.values
        self.config, self.baseline, self.max_error = self._own_config(), DEFAULT_BASELINE, DEFAULT_MAX_ERROR
        state.chosen_places.add(self.config.on)  # by the user, last time
        self.unavailable: dict[str, str] = {}  # why each engine that cannot run here cannot
        self._sample_paths: set[str] = set()
        self._looked_for_devices = False
        self._on_its_way: Spec | None = None
        self._stamps: dict[str, object] = {}
        # Polled, since notifications miss network drives and end when an editor replaces the file.
        self._watch = QTimer(self, interval=_WATCH_MS)
        self._watch.timeout.connect(self.check_files)
        self._watch.start()
        state.failed.connect(self.report)
        state.model_changed.connect(self._note_files)

    @property
    def spec(self) -> Spec | None:
        """The shown spec, with the changes to it that still wait for the worker."""
        shown, waiting = self.state.spec, self._on_its_way
        return waiting if shown and waiting and waiting.path == shown.path else shown

    @property
    def can_fix(self) -> bool:
        return bool(self.state.spec and self.state.current and self.state.current.run.subject)

    def report(self, error: Error) -> None:
        if isinstance(error, Cancelled):
            self.state.notified.emit("Cancelled.")
        else:
            self.posted.emit(Notice("error", "error", str(error), details="".join(getattr(error, "__notes__", ()))))

    def save_settings(self) -> None:
        try:
            self.settings_file.save()
        except InputError as error:
            self.posted.emit(Notice("settings", "warning", f"{error} The settings will not be remembered."))

    def choose(self, config: Config) -> None:
        """What is chosen while a sample is open does not carry over to the user's models."""
        on = config.on if config.on in self.state.chosen_places else LOCAL
        self.config = supported(replace(config, on=on), self.state.devices)
        self.state.on = self.config.on
        if not (self.state.model and self.state.model.path in self._sample_paths):
            self.settings.config = str(self.config)
        self.config_changed.emit()

    def run_on(self, target: Config) -> None:
        """Takes its engine, place and device. It connects to a device at once, to learn what that can do."""

        def connected(found: list[Device]) -> None:
            others = (x for x in self.state.devices if (x.engine, x.on) != (target.engine, target.on))
            self.state.set_devices([*others, *found])
            self.choose(self.config)
            self.state.notified.emit(f"Connected: {found[0].name}")

        def failed(error: Error) -> None:
            if isinstance(error, Cancelled):
                self.report(error)
            else:
                self.posted.emit(Notice("error", "error", str(error), {"Try Again": lambda: self.run_on(target)}))

        self.state.chosen_places.add(target.on)
        self.choose(replace(self.config, engine=target.engine, on=target.on, device=target.device))
        self.withdrawn.emit("error")
        if target.on != LOCAL:
            self.state.work("Run on", tasks.devices_on, target, done=connected, failed=failed)

    def find_places(self) -> None:
        self.state.ask("places", tasks.places, done=self.state.set_places)

    def choose_baseline(self, baseline: str) -> None:
        self.baseline = baseline
        self.config_changed.emit()

    def show_run(self, entry: Entry) -> None:
        """Goes back to a run: to its model, its input and its options."""
        self.state.show_run(entry)
        with suppress(InputError):  # an imported log has no configuration
            self.choose(Config.parse(entry.run.config))

    def find_devices(self) -> None:
        """In the second process, so that no model waits for a driver. A failed search is not repeated."""
        if self._looked_for_devices:
            return
        self._looked_for_devices = True

        def found(devices: list[Device]) -> None:
            wanted = self.config.engine if self.settings.geometry or self.config != Config() else VULKAN.name
            self.state.set_devices([*devices, *(device for device in self.state.devices if device.on != LOCAL)])
            self.choose(self.config)
            if self.config.on == LOCAL and (reason := self.unavailable.get(wanted)):
                self.posted.emit(Notice("devices", "info", f"Models run on {self.config.engine} for now. {reason}"))

        self.state.ask("unavailable", tasks.unavailable, done=self.unavailable.update, failed=nothing)
        self.state.ask("devices", tasks.devices, done=found)
        self.find_places()

    def open(self, spec: Spec, run: bool = False) -> None:
        """Opens a model with the settings it had last time, unless `spec` brings its own. It may `run` it, if quick."""
        old_model, old_spec = self.state.model, self.state.spec
        spec = _absolute(spec)
        recalled = self.settings.recall(spec.path) if spec == Spec(spec.path) else None

        def opened() -> None:
            self.choose(self._own_config())
            self.settings.note_recent(spec.path)
            self.save_settings()
            is_bare = self.state.spec and not (self.state.spec.inputs or recalled)
            if is_bare and old_spec and old_spec.inputs and _starts_alike(old_model, self.state.model):
                self._carry_over(old_spec, self._run_if_quick if run else nothing)
            elif run:
                self._run_if_quick()

        def without_recalled(error: Error) -> None:
            def explain() -> None:
                opened()
                self.posted.emit(Notice("error", "warning", f"The remembered input settings were left out. {error}"))

            if recalled in (None, spec) or not isinstance(error, InputError):
                self.report(error)
            else:
                self.use(spec, explain)

        self._start_afresh()
        self.use(recalled or spec, opened, without_recalled)

    def _carry_over(self, old: Spec, then: Callable[[], object]) -> None:
        """Gives the shown model the input of the one before it, if that fits."""
        if (plain := self.state.spec) is None:
            return

        def undo() -> None:
            self.withdrawn.emit("error")
            self.use(plain, self.save_settings)

        def carried() -> None:
            if self.state.model is None or self.state.model.uncounted:
                self.use(plain, then)
                return
            then()
            text = f"The input is carried over from {Path(old.path).name}."
            self.posted.emit(Notice("error", "info", text, {"Undo": undo}))

        given = replace(plain, inputs=old.inputs, more_inputs=old.more_inputs, implied=old.implied)
        self.use(given, carried, lambda _: then())

    def _run_if_quick(self) -> None:
        model = self.state.model
        if model is None or model.uncounted or any(x.severity is Severity.ERROR for x in model.problems):
            return
        size = model.weight_bytes + sum(4 * prod(blob.shape) for blob in model.blobs.values())
        is_small = model.flops * model.input_count <= _QUICK_FLOPS and size <= _QUICK_BYTES
        if is_small and self.config.on == LOCAL:
            self.run()
        else:
            self.state.notified.emit("A profile of this may take a while. Run (F5) starts it.")

    def open_sample(self, name: str) -> None:
        """A sample opens with two runs, which are not worth a question before they are discarded."""

        def profiled(run: Run) -> None:
            unsaved = self.state.unsaved
            self.state.add_runs([run])
            self.state.unsaved = unsaved
            self.choose(Config.parse(run.config))

        def profile_on(devices: Sequence[Device]) -> None:
            for config in sample_configs(devices):
                self.state.work(f"Profiling on {config}", tasks.profile, self.state.spec, config, done=profiled)

        def without_vulkan(error: Error) -> None:
            if not isinstance(error, Cancelled):
                profile_on(())

        def opened() -> None:
            if name == _VULKAN_SAMPLE:
                self.state.work("Looking for devices", tasks.devices, done=profile_on, failed=without_vulkan)
            else:
                profile_on(())

        def written(spec: Spec) -> None:
            self._sample_paths.add(spec.path)
            self.use(spec, opened)

        self._start_afresh()
        self.state.work("Writing the sample", tasks.sample, name, done=written)

    def use(
        self, spec: Spec, then: Callable[[], object] = nothing, failed: Callable[[Error], object] | None = None
    ) -> None:
        """Shows `spec` and remembers it, if it can be opened."""

        def arrived() -> None:
            if self._on_its_way is spec:
                self._on_its_way = None

        def refused(error: Error) -> None:
            arrived()
            (failed or self.report)(error)

        def described(model: ModelInfo) -> None:
            arrived()
            self.withdrawn.emit("error")
            if names_a_file(self.baseline) and spec.path != (self.state.spec and self.state.spec.path):
                self.choose_baseline(DEFAULT_BASELINE)  # it was another model's original
            self.state.show_model(model, spec)
            self.settings.remember(spec)
            then()

        self._on_its_way = spec
        self.state.work(f"Opening {Path(spec.path).name}", tasks.describe, spec, done=described, failed=refused)

    def reload(self) -> None:
        """Masks go by position, so they stay only if the graph is the same."""
        spec, old = self.state.spec, self.state.model

        def reloaded() -> None:
            self._note_files(afresh=True)
            if spec and spec.masks and old and self.state.model and same_graph(old, self.state.model):
                self.use(spec)

        if spec:
            self.use(replace(spec, masks=()), reloaded)

    def run(self, then: Callable[[], object] = nothing) -> None:
        model, spec = self.state.model, self.spec
        if model is None or spec is None:
            return
        if model.unshaped_inputs and not spec.blobs:
            self.input_needed.emit()
        else:
            self._profile(spec, str(self.config), self.baseline, then)

    def rerun(self, run: Run, spec: Spec) -> None:
        """As `run` was made, but for `spec`, which is remembered if it works."""
        self._profile(spec, run.config, run.baseline, lambda: self.settings.remember(spec))

    def set_masks(self, masks: Mapping[int, int]) -> None:
        if spec := self.spec:
            self.use(replace(spec, masks=tuple(sorted((dict(spec.masks) | dict(masks)).items()))))

    def clear_masks(self) -> None:
        if spec := self.spec:
            self.use(replace(spec, masks=()))

    def undo_changes(self) -> None:
        """Goes back from a changed copy to the model that it was made from."""
        if (spec := self.spec) and spec.origin:
            known = self.settings.recall(spec.origin)
            self.use(replace(spec, path=spec.origin, weights=known.weights if known else None, masks=(), origin=None))

    def try_change(self, spec: Spec, config: str, baseline: str, notice: Notice, layer: int | None = None) -> None:
        """Runs a changed model beside the old one, selects `layer`, and offers to save it."""

        def profiled() -> None:
            if names_a_file(baseline):
                self.choose_baseline(baseline)
            self.changed.emit(notice)
            self.state.select(layer)

        self._profile(spec, config, baseline, profiled)

    def fix(self) -> None:
        """Searches for masks that cure the current run, and runs the cured model."""
        entry, running = self.state.current, self.state.main_lane.running
        if entry is None or entry.run.subject is None or (running and running.task is tasks.fix):
            return
        baseline = entry.baseline

        def searched(result: Fix) -> None:
            if result.holds and result.masks:
                first = min(result.masks, key=lambda layer: layer.for_ncnn)
                self.try_change(result.spec, result.config, baseline, _cure_notice(result), first.index)
            else:
                verdict, *rest = *result.lines(), *result.warnings
                self.posted.emit(
                    Notice("error", "info" if result.holds else "warning", verdict, details="\n".join(rest))
                )

        arguments = entry.run.subject, entry.run.config, self.max_error
        self.state.work("Searching for masks", tasks.fix, *arguments, baseline=baseline, done=searched)

    def import_log(self, path: str) -> None:
        if model := self.state.model:
            self.state.work("Reading the log", tasks.import_log, path, model, self.state.spec, done=self.state.add_runs)

    def copy_command_line(self, entry: Entry | None) -> None:
        if entry and entry.run.subject:
            try:
                line = entry.run.subject.command_line(entry.run.config, entry.run.baseline or self.baseline)
            except InputError as error:
                self.report(error)
                return
            QGuiApplication.clipboard().setText(line)
            self.state.notified.emit(f"Copied: {line}")

    def copy_as_cpp(self, entry: Entry | None) -> None:
        if entry and (run := entry.run).subject:
            settings = ncnn_settings(run.config, "c++", run.device)
            QGuiApplication.clipboard().setText(settings + ncnn_calls(run.info, run.subject))
            self.state.notified.emit("Copied ncnn's calls, with this run's options, blob names and preprocessing.")

    def remove_run(self, entry: Entry | None) -> None:
        """Without a question, because it can be undone."""
        if entry is None:
            return
        position = self.state.runs.index(entry)

        def undo() -> None:
            self.withdrawn.emit("removed")
            self.state.restore_run(entry, position)

        self.state.remove_runs([entry])
        self.posted.emit(Notice("removed", "info", f"Removed run {entry.label}.", {"Undo": undo}))

    def close_all(self) -> None:
        self._start_afresh()
        self.withdrawn.emit("removed")
        self.state.clear()

    def check_files(self) -> None:
        for path, noted in self._stamps.items():
            if (now := stamp(path)) not in (noted, None):
                self._stamps[path] = now
                text = f"{Path(path).name} has changed on disk."
                self.posted.emit(Notice("reload", "info", text, {"Reload": self.reload}))

    def _own_config(self) -> Config:
        try:
            return Config.parse(self.settings.config)
        except InputError:
            return Config()

    def _note_files(self, afresh: bool = False) -> None:
        model, spec = self.state.model, self.state.spec
        paths = [spec.path, *spec.plugins, *filter(None, [model.weights_path])] if model and spec else []
        if afresh or set(paths) != set(self._stamps):
            self._stamps = {path: stamp(path) for path in paths}
            self.withdrawn.emit("reload")

    def _profile(
        self, spec: Spec, config: str, baseline: str, then: Callable[[], object] = nothing, all_probes: bool = False
    ) -> None:
        def profiled(run: Run) -> None:
            if any(finding.topic == OFFERED for finding in run.findings):
                again = {"Run with All Probes": lambda: self._profile(spec, config, baseline, all_probes=True)}
                self.posted.emit(Notice(OFFERED, "info", "Slow probes were left out: see the findings.", again))
            then()

        self.withdrawn.emit("error")
        self.withdrawn.emit(OFFERED)
        Profiling(self.state, profiled).start(spec, config, baseline, all_probes)

    def _start_afresh(self) -> None:
        self.state.main_lane.cancel()
        self.withdrawn.emit(OFFERED)
        self.withdrawn.emit("error")


def _starts_alike(old: ModelInfo | None, new: ModelInfo | None) -> bool:
    """Whether two models have the same inputs, and first weights for the same channels and kernel size."""

    def start(model: ModelInfo) -> object:
        return model.inputs, next((x.weights[0].shape[1:] for x in model.layers if x.weights), None)

    return old is not None and new is not None and old.path != new.path and start(old) == start(new)


def _cure_notice(fix: Fix) -> Notice:
    names, new = listed([layer.name for layer in fix.masks], _MOST_NAMES), sum(len(x.widened) for x in fix.masks)
    inserted = f", and inserted {counted(new, 'neutral fp32 layer')}" if new else ""
    verified = fix.verification and fix.verification.passed
    verdict = "Verified in real ncnn." if verified else "Not verified in real ncnn: see Details."
    errors = f"The error falls from {format_error(fix.before.error)} to {format_error(fix.after.error)}."
    text = f"Masked {names} for {fix.target}{inserted}. {errors} {verdict}"
    return Notice("masks", "info", text, details="\n".join([*fix.lines(), *fix.warnings]))


def _absolute(spec: Spec) -> Spec:
    """Remembered paths must hold in any working folder."""
    return replace(
        spec,
        path=os.path.abspath(spec.path),
        weights=spec.weights and os.path.abspath(spec.weights),
        plugins=tuple(map(os.path.abspath, spec.plugins)),
        inputs=_with_absolute_files(spec.inputs),
        more_inputs=tuple(map(_with_absolute_files, spec.more_inputs)),
    )


def _with_absolute_files(inputs: Sequence[InputSpec]) -> tuple[InputSpec, ...]:
    return tuple(replace(item, file=item.file and os.path.abspath(item.file)) for item in inputs)
