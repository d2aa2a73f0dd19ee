"""Improve: each way ends with a run of the changed model beside one of the old, and the offer to save it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Literal

from ...engine.config import Config, names_a_file
from ...engine.improve.outcome import Outcome
from ...engine.judge.limits import Limit
from ...engine.results.run import ModelInfo
from ...engine.runners.ncnn.options import counterpart, target
from ...engine.support.errors import Error
from ...engine.support.phrases import counted, listed
from ...engine.support.process import Cancelled
from ...engine.support.units import format_error
from ...engine.tasks.requests import Fix, Optimize, Profile, Quantize, Tune
from . import tasks
from .choices import why_not_value
from .session import Notice, Session

_MOST_NAMES = 3


def fix_fp16(session: Session) -> None:
    """Runs the model in fp16 and cures that run. If fp32 is chosen, it takes the fp16 that is nearest to a phone's."""
    config = session.config if session.config.traits.has("precision") else Config()
    if config.precision == "fp32":
        lacking = why_not_value(config, session.state.devices, "precision", "fp16a")
        config = replace(config, precision="fp16s" if lacking else "fp16a")
    session.choose(config)
    _after_a_run(session, "Searching for masks", lambda: fix(session))


def fix(session: Session) -> None:
    """Searches for masks that cure the current run, and runs the cured model."""
    state, entry = session.state, session.state.current
    if not (entry and entry.config and (spec := entry.run.measured_spec)) or state.main_lane.is_running(Fix):
        return
    request = Fix(spec, config=entry.config, required=[session.limit], baseline=entry.baseline)

    def searched(outcome: Outcome) -> None:
        if outcome.reached and outcome.masks:
            first = min(outcome.masks, key=lambda layer: layer.for_ncnn)
            _try_change(session, outcome, request.config, entry.baseline, _cure_text(outcome), first.index)
        else:
            _post_verdict(session, outcome)

    state.work("Searching for masks", request, done=searched)


def target_config(session: Session) -> Config | None:
    """Returns what a changed model is judged under: the toolbar's choice if that is real ncnn or in 16 bits."""
    return session.config if session.config.traits.is_ncnn or session.config.precision != "fp32" else None


def tune(session: Session, required: Sequence[Limit], smaller: bool, budget_s: float) -> None:
    """Switches the toolbar to real ncnn, since a gain there may be none in our engines, and tunes for that."""
    session.choose(counterpart(session.config))
    if spec := session.spec:
        request = Tune(spec, config=session.config, required=required, smaller=smaller, budget_s=budget_s)
        improve(session, "Making it faster", request)


def optimize(session: Session, halve_weights: bool = False, required: Sequence[Limit] = ()) -> None:
    if spec := session.spec:
        request = Optimize(spec, config=target_config(session), halve_weights=halve_weights, required=required)
        improve(session, "Optimizing", request)


def quantize(session: Session, required: Sequence[Limit] = ()) -> None:
    if spec := session.spec:
        improve(session, "Quantizing", Quantize(spec, config=target_config(session), required=required))


def needs_calibration(model: ModelInfo) -> bool:
    return any(layer.type in ("Convolution", "ConvolutionDepthWise", "InnerProduct") for layer in model.layers)


def improve(session: Session, title: str, request: Tune | Optimize | Quantize) -> None:
    """Runs the model as it is, changes it, and runs the result beside it."""
    state, spec, config = session.state, session.spec, session.config
    if not (spec and state.model) or state.main_lane.is_running(type(request)):
        return
    # A copy that is changed again is still compared with the first original.
    earlier = session.baseline if spec.origin and names_a_file(session.baseline) else ""

    def improved(outcome: Outcome) -> None:
        if outcome.reached:
            text = " ".join([outcome.headline.replace(":", "."), *outcome.figures()[:2]])
            advised = config
            if isinstance(request, Tune):
                advised = Config.parse(outcome.after.config)
                session.choose(advised)
                if outcome.advice and not outcome.is_no_faster:
                    text += " Details has the settings that your app needs."
            _try_change(session, outcome, advised, earlier or outcome.original, text)
        else:
            _post_verdict(session, outcome)

    if state.model.errors:  # it may not run until it is repaired
        state.work(title, request, done=improved)
    else:
        _after_a_run(session, title, lambda: state.work(title, request, done=improved))


def _after_a_run(session: Session, title: str, then: Callable[[], object]) -> None:
    """Calls `then` once the newest run is the one shown, and is of today's files under the chosen options."""
    state = session.state
    last = state.runs[-1] if state.runs else None

    def files_changed(error: Error) -> None:
        if not isinstance(error, Cancelled):
            session.run(then)

    if last and last is state.current and (last.run.subject, last.config) == (session.spec, session.config):
        state.work(title, tasks.describe, last.run.measured_spec, done=lambda _: then(), failed=files_changed)
    else:
        session.run(then)


def _post_verdict(session: Session, outcome: Outcome) -> None:
    verdict, *rest = *outcome.lines(), *outcome.warnings
    session.posted.emit(Notice("error", "info" if outcome.reached else "warning", verdict, details="\n".join(rest)))


def _try_change(
    session: Session, outcome: Outcome, config: Config, baseline: str, text: str, layer: int | None = None
) -> None:
    """Runs a changed model beside the old one, selects `layer`, and offers to save the model."""
    level: Literal["info", "warning"] = "warning" if outcome.warnings else "info"
    notice = Notice(
        "masks", level, f"{text} See Details for a warning." if outcome.warnings else text, details=str(outcome)
    )

    def profiled() -> None:
        if names_a_file(baseline):
            session.choose_baseline(baseline)
        session.improved.emit(notice)
        session.state.select(layer)

    if original := outcome.before.measured_spec:
        session.differ.note_change(original, outcome.spec, outcome.places)
    session.profile(Profile(outcome.spec, configs=[config], baseline=baseline), profiled)


def _cure_text(cure: Outcome) -> str:
    names, new = listed([layer.name for layer in cure.masks], _MOST_NAMES), sum(len(x.widened) for x in cure.masks)
    inserted = f", and inserted {counted(new, 'neutral fp32 layer')}" if new else ""
    verdict = "Verified in real ncnn." if cure.verified else "Not verified in real ncnn: see Details."
    errors = f"The error falls from {format_error(cure.before.error)} to {format_error(cure.after.error)}."
    return f"Masked {names} for {target(Config.parse(cure.after.config))}{inserted}. {errors} {verdict}"
