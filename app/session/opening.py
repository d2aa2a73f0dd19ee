"""Opens a model with the input that it had last time, or a sample with its first two runs."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from math import prod
from pathlib import Path

from ...engine.config import LOCAL
from ...engine.ir.backend import Device
from ...engine.model.spec import InputSpec, Spec
from ...engine.results.run import ModelInfo
from ...engine.support.errors import Error, InputError
from ...engine.support.process import Cancelled
from ...engine.tasks.requests import Profile
from . import tasks
from .choices import sample_configs
from .jobs import nothing
from .profiling import start_profile
from .session import Notice, Session

_VULKAN_SAMPLE = "overflow"  # real ncnn has fp16 on any machine's GPU, and so can verify the cure
_QUICK_FLOPS, _QUICK_BYTES = 30e9, 1 << 30


def open_model(session: Session, spec: Spec, run: bool = False) -> None:
    """Uses the remembered settings, unless `spec` brings its own. With `run`, a small model is profiled at once."""
    state, spec = session.state, _absolute(spec)
    old_model, old_spec = state.model, state.spec
    recalled = session.settings.recall(spec.path) if spec == Spec(spec.path) else None
    then: Callable[[], object] = (lambda: _run_if_quick(session)) if run else nothing

    def opened() -> None:
        session.choose(session.settings.last_config())
        session.note_recent(spec.path)
        if not (spec.inputs or recalled) and old_spec and old_spec.inputs and _starts_alike(old_model, state.model):
            _carry_over(session, old_spec, spec, then)
        else:
            then()

    def without_recalled(error: Error) -> None:
        def explain() -> None:
            opened()
            session.posted.emit(Notice("error", "warning", f"The remembered input settings were left out. {error}"))

        if recalled in (None, spec) or not isinstance(error, InputError):
            session.report(error)
        else:
            session.use(spec, explain)

    session.start_afresh()
    session.use(recalled or spec, opened, without_recalled)


def open_sample(session: Session, name: str) -> None:
    """Its two runs do not count as unsaved, so closing them asks no question."""
    state = session.state

    def profile_on(devices: Sequence[Device] | Error = ()) -> None:
        if state.spec and not isinstance(devices, Cancelled):
            configs = sample_configs(() if isinstance(devices, Error) else devices)
            start_profile(
                state, Profile(state.spec, configs=configs), lambda _: session.choose(configs[-1]), worth_saving=False
            )

    def look_for_vulkan() -> None:
        state.work("Looking for devices", tasks.devices, done=profile_on, failed=profile_on)

    def written(spec: Spec) -> None:
        session.sample_paths.add(spec.path)
        session.use(spec, look_for_vulkan if name == _VULKAN_SAMPLE else profile_on)

    session.start_afresh()
    state.work("Writing the sample", tasks.sample, name, done=written)


def _carry_over(session: Session, old: Spec, new: Spec, then: Callable[[], object]) -> None:
    """Gives the new model the input of the old one, if that fits."""

    def carried() -> None:
        if session.state.model is None or session.state.model.uncounted:
            session.use(new, then)
            return
        then()
        text = f"The input is carried over from {Path(old.path).name}."
        session.posted.emit(Notice("error", "info", text, {"Undo": lambda: session.use(new)}))

    given = replace(new, inputs=old.inputs, more_inputs=old.more_inputs)
    session.use(given, carried, lambda _: then())


def _run_if_quick(session: Session) -> None:
    model = session.state.model
    if model is None or model.uncounted or model.errors:
        return
    size = model.weight_bytes + sum(4 * prod(blob.shape) for blob in model.blobs.values())
    if model.flops * model.input_count <= _QUICK_FLOPS and size <= _QUICK_BYTES and session.config.on == LOCAL:
        session.run()
    else:
        session.state.notified.emit("Profiling this model may take a while. Press Run (F5) to start.")


def _starts_alike(old: ModelInfo | None, new: ModelInfo | None) -> bool:
    """Whether two models have the same inputs, and first weights for the same channels and kernel size."""

    def start(model: ModelInfo) -> object:
        return model.inputs, next((x.weights[0].shape[1:] for x in model.layers if x.weights), None)

    return old is not None and new is not None and old.path != new.path and start(old) == start(new)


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
