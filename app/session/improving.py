"""Improve: each way ends with a run of the changed model beside one of the old, and the offer to save it."""

from dataclasses import replace
from typing import Any

from ...engine.config import Config, names_a_file
from ...engine.results.improvement import Improvement
from ...engine.support.errors import Severity
from . import tasks
from .choices import why_not_value
from .session import Notice, Session


def fix_fp16(session: Session) -> None:
    """From fp32, it first runs in the fp16 that is nearest to a phone's."""
    config = session.config if session.config.traits.has("precision") else Config()
    if config.precision == "fp32":
        lacking = why_not_value(config, session.state.devices, "precision", "fp16a")
        config = replace(config, precision="fp16s" if lacking else "fp16a")
    session.choose(config)
    if _has_just_run(session):
        session.fix()
    else:
        session.run(session.fix)


def optimize(session: Session) -> None:
    _improve(session, tasks.optimize, "Optimizing", "Optimized")


def quantize(session: Session, **limits: Any) -> None:
    _improve(session, tasks.quantize, "Quantizing", "Quantized", **limits)


def _has_just_run(session: Session) -> bool:
    """Whether the next run would be compared with one of this model, under the chosen options."""
    state = session.state
    last = state.runs[-1] if state.runs else None
    return bool(last and last is state.current and (last.run.subject, last.config) == (session.spec, session.config))


def _improve(session: Session, task: tasks.Task[Improvement], title: str, done: str, **options: Any) -> None:
    state, spec, config = session.state, session.spec, session.config
    if not (spec and state.model) or (state.main_lane.running and state.main_lane.running.task is task):
        return
    # A copy that is changed again is still held against the first original.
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
        session.try_change(result.spec, str(config), earlier or result.original, notice)

    broken = any(problem.severity is Severity.ERROR for problem in state.model.problems)
    if not (broken or _has_just_run(session)):
        session.run()
    if broken or spec.blobs or not state.model.unshaped_inputs:  # or running has asked for the input
        judge = str(config) if config.traits.is_ncnn else None
        state.work(title, task, spec, config=judge, done=improved, **options)
