"""Improve: each way ends with a run of the changed model beside one of the old, and the offer to save it."""

from dataclasses import replace
from typing import Any, Literal

from ...engine.config import Config, names_a_file
from ...engine.improve.outcome import Improvement
from ...engine.judge.outcomes import Fix
from ...engine.model.spec import Spec
from ...engine.support.phrases import counted, listed
from ...engine.support.units import format_error
from . import tasks
from .choices import why_not_value
from .session import Notice, Session

_MOST_NAMES = 3


def fix_fp16(session: Session) -> None:
    """If fp32 is chosen, the model is first run in the kind of fp16 that is nearest to a phone's."""
    config = session.config if session.config.traits.has("precision") else Config()
    if config.precision == "fp32":
        lacking = why_not_value(config, session.state.devices, "precision", "fp16a")
        config = replace(config, precision="fp16s" if lacking else "fp16a")
    session.choose(config)
    if _has_just_run(session):
        fix(session)
    else:
        session.run(lambda: fix(session))


def fix(session: Session) -> None:
    """Searches for masks that cure the current run, and runs the cured model."""
    state, entry = session.state, session.state.current
    if entry is None or entry.run.subject is None or state.main_lane.is_running(tasks.fix):
        return

    def searched(result: Fix) -> None:
        if result.holds and result.masks:
            first = min(result.masks, key=lambda layer: layer.for_ncnn)
            _try_change(session, result.spec, result.config, entry.baseline, _cure_notice(result), first.index)
        else:
            verdict, *rest = *result.lines(), *result.warnings
            level: Literal["info", "warning"] = "info" if result.holds else "warning"
            session.posted.emit(Notice("error", level, verdict, details="\n".join(rest)))

    arguments = entry.run.subject, entry.run.config, session.max_error
    state.work("Searching for masks", tasks.fix, *arguments, baseline=entry.baseline, done=searched)


def optimize(session: Session) -> None:
    _improve(session, tasks.optimize, "Optimizing", "Optimized")


def quantize(session: Session, **limits: Any) -> None:
    _improve(session, tasks.quantize, "Quantizing", "Quantized", **limits)


def _has_just_run(session: Session) -> bool:
    """Whether the newest run is the one shown, and is of this model under the chosen options."""
    state = session.state
    last = state.runs[-1] if state.runs else None
    return bool(last and last is state.current and (last.run.subject, last.config) == (session.spec, session.config))


def _improve(session: Session, task: tasks.Task[Improvement], title: str, done: str, **options: Any) -> None:
    state, spec, config = session.state, session.spec, session.config
    if not (spec and state.model) or state.main_lane.is_running(task):
        return
    # A copy that is changed again is still compared with the first original.
    earlier = session.baseline if spec.origin and names_a_file(session.baseline) else ""

    def improved(result: Improvement) -> None:
        lines = result.lines()
        details = "\n".join([*result.warnings, *lines])
        if not result.holds:
            text = " ".join(line.strip() for line in lines)
            session.posted.emit(Notice("error", "warning", text, details=details))
            return
        warned = " See Details for a warning." * bool(result.warnings)
        text = f"{done}, and checked under {result.config}. {lines[0]} {lines[1]}{warned}"
        notice = Notice("masks", "warning" if warned else "info", text, details=details)
        _try_change(session, result.spec, str(config), earlier or result.original, notice)

    broken = bool(state.model.errors)
    if not (broken or _has_just_run(session)):
        session.run()
    if broken or spec.blobs or not state.model.unshaped_inputs:  # otherwise `run` has just asked for the input
        judge = str(config) if config.traits.is_ncnn else None
        state.work(title, task, spec, config=judge, done=improved, **options)


def _try_change(
    session: Session, spec: Spec, config: str, baseline: str, notice: Notice, layer: int | None = None
) -> None:
    """Runs a changed model beside the old one, selects `layer`, and offers to save the model."""

    def profiled() -> None:
        if names_a_file(baseline):
            session.choose_baseline(baseline)
        session.improved.emit(notice)
        session.state.select(layer)

    session.profile(spec, config, baseline, profiled)


def _cure_notice(fix: Fix) -> Notice:
    names, new = listed([layer.name for layer in fix.masks], _MOST_NAMES), sum(len(x.widened) for x in fix.masks)
    inserted = f", and inserted {counted(new, 'neutral fp32 layer')}" if new else ""
    verified = fix.verification and fix.verification.passed
    verdict = "Verified in real ncnn." if verified else "Not verified in real ncnn: see Details."
    errors = f"The error falls from {format_error(fix.before.error)} to {format_error(fix.after.error)}."
    text = f"Masked {names} for {fix.target}{inserted}. {errors} {verdict}"
    return Notice("masks", "info", text, details="\n".join([*fix.lines(), *fix.warnings]))
