"""Makes the fastest model that it can find, by measuring in the ncnn that is to run it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from statistics import median
from time import perf_counter

from ..config import NCNN, Config
from ..improve import rewrites
from ..improve.checking import check_as_draft, deliver, study_of_original, with_rounding_checked
from ..improve.ladder import Ladder, Race, Rung
from ..improve.outcome import Outcome
from ..improve.racing import Budget, Races, Undecided
from ..improve.saving import check_destination
from ..improve.tuning import Tuner
from ..ir.tensor import format_shape
from ..judge.answers.reader import main_input
from ..judge.limits import Limit, limits_of, on_outputs
from ..model.rewrite import Rewritten
from ..results.change import Change
from ..results.metrics import METRICS
from ..results.run import Run
from ..runners.ncnn.options import counterpart
from ..runners.ncnn.settings import changed_settings
from ..runners.registry import devices_for
from ..runners.runner import shapes_of
from ..study.workload import Workload
from ..support.errors import InputError
from ..support.progress import Progress
from .requests import Tune, check_budget

_EXACT_SHARE = 0.35  # of the budget, if steps that cost accuracy follow
_BEFORE_SIZES = 0.8  # the share of the budget after which only smaller inputs are tried
_FINAL_RUNS, _FINAL_LOADS, _FINAL_SECONDS = 50, 10, 3  # about what the last races and the check of the files take
_FINAL_RACE = 2  # times as long as the others


def tune(request: Tune, workload: Workload, progress: Progress) -> Outcome:
    """Optimizes the model and respells its slow layers. With a limit on the outputs, it goes on up the `Ladder`."""
    config, limits = counterpart(request.config or Config(NCNN.name)), limits_of(request.max_error, request.required)
    of_outputs = on_outputs(limits)
    _check(request, workload, config, limits)
    budget = Budget(request.budget_s, progress)
    budget.report("Optimizing")
    plain = Rewritten.unchanged(workload.model).then(rewrites.repair(workload.spec.blobs))
    repaired = workload.repaired_as(plain.model)
    kept = repaired.kept_blobs
    if repaired.dataset.is_made_up and not of_outputs:  # nothing may be detected in it
        repaired = repaired.before_answers()
    optimized = plain.then(rewrites.simplify(shapes_of(repaired.dataset.first.arrays), kept))
    with study_of_original(workload, repaired, config) as study:
        races, original = Races(study, request.budget_s), Rung("The original", plain, config, study)
        with Ladder(races, original, kept, of_outputs) as ladder:
            ladder.rungs.append(Rung("The same outputs", optimized, config, study))
            searching_s = request.budget_s - _final_seconds(races, ladder.top)
            budget.allowed_s = searching_s * (_EXACT_SHARE if of_outputs else 1)
            stops = _respell(ladder, Tuner(races, repaired.with_model(optimized.model), kept, config), budget)
            if of_outputs and study.can_judge(of_outputs):
                stops += _climb(ladder, request.smaller, budget, searching_s)
            outcome = _checked(ladder, _final_race(ladder, budget), limits, budget)
    return deliver(replace(outcome, warnings=(*stops, *outcome.warnings)), workload, request.out)


def _check(request: Tune, workload: Workload, config: Config, limits: Sequence[Limit]) -> None:
    """Refuses what cannot work, before any time is spent."""
    check_budget(request.budget_s)
    if request.smaller and not any(limit.key in METRICS for limit in limits):
        raise InputError(
            'A smaller input changes the outputs, so it needs a limit on the answers, such as "detection_recall>=0.9".'
        )
    if request.out is not None:
        check_destination(workload, request.out, new_weights=True)
    devices_for(config)


def _final_seconds(races: Races, rung: Rung) -> float:
    """Returns the time to keep for what follows the search."""
    started = perf_counter()
    with races.entered(rung.rewritten.model, rung.config) as entry:
        run_s = (entry.run.first_run_ms or 0) / 1000
    load_s = perf_counter() - started - run_s
    return _FINAL_SECONDS + _FINAL_LOADS * load_s + (_FINAL_RUNS + 3 * len(rung.study.dataset)) * run_s


def _respell(ladder: Ladder, tuner: Tuner, budget: Budget) -> list[str]:
    """Puts the tuner's model on the top rung, if the whole of it is faster. Returns warnings."""
    warnings, optimized = [], ladder.top
    try:
        tuner.run(budget)
    except Undecided as reason:
        warnings.append(f"Not every spelling was timed, since {reason}.")
    if tuner.result.steps:
        tuned = replace(optimized, rewritten=optimized.rewritten.then(lambda _: tuner.result))
        try:
            change = ladder.race(optimized, tuned, budget.report, _FINAL_RACE).change
        except Undecided as reason:
            return [f"The model is only optimized, since {reason}."]
        if (change.ratio or 1) < 1:
            ladder.rungs[-1] = tuned
    return warnings


def _climb(ladder: Ladder, smaller: bool, budget: Budget, searching_s: float) -> list[str]:
    """Tries the steps that cost accuracy. Returns a warning for each that could not be finished."""
    first_share, warnings = _BEFORE_SIZES if smaller else 1, []
    steps = [("options", ladder.try_options, first_share), ("int8", ladder.try_int8, first_share)]
    if smaller:
        steps.append(("smaller inputs", ladder.try_sizes, 1))
    for name, step, share in steps:
        budget.allowed_s = share * searching_s
        try:
            step(budget)
        except Undecided as reason:
            warnings.append(f"The trial of {name} was cut short, since {reason}.")
    return warnings


def _final_race(ladder: Ladder, budget: Budget) -> Race | None:
    """Races the top rung against the original, and steps down while it loses. Returns None if times cannot tell."""
    with suppress(Undecided):
        while len(ladder.rungs) > 1:
            race = ladder.race(ladder.rungs[0], ladder.top, budget.report, _FINAL_RACE)
            is_original = not ladder.top.run and ladder.top.rewritten.steps == ladder.rungs[0].rewritten.steps
            if is_original or (race.change.ratio or 1) <= 1:
                return race
            ladder.notes.append(f"{ladder.rungs.pop().name}: no faster than the original in the last race.")
    return None


def _checked(ladder: Ladder, race: Race | None, limits: Sequence[Limit], budget: Budget) -> Outcome:
    """Writes the top rung as a draft, holds that to the limits, and describes it."""
    first, top = ladder.rungs[0], ladder.top
    result = top.rewritten.then(rewrites.keep_half_weights(first.rewritten.model))
    outcome = check_as_draft(top.study, result, top.config, limits, "tuned", budget.report)
    if not on_outputs(limits):
        outcome = with_rounding_checked(top.study, outcome)
    before, after, steps = outcome.before, outcome.after, list(outcome.steps)
    if (top.config, top.study) != (first.config, first.study):
        original = first.study.workload
        (before,) = first.study.measure([original.with_model(first.rewritten.model)], first.config, 0, budget.report)
        before = replace(before, subject=original.spec, info=original.info)
    is_changed, change = bool(result.steps or top.run), None
    if race:
        before, after = _with_times(before, race.before), _with_times(after, race.after)
        change = _of_medians(race) if is_changed else Change(None, False)
    if top.run:
        # The rungs were each raced against the one below, and only the top one against the original.
        steps += ["The ladder:", f"  {first.line(before.time_ms)}"]
        steps += [f"  {rung.line(after.time_ms / top.share)}" for rung in ladder.rungs[1:]]
    outcome = replace(outcome, before=before, after=after, change=change, steps=(*steps, *ladder.notes))
    if not outcome.reached:
        return replace(outcome, headline=f"The tuned model misses its limits under {top.config}.")
    advice = _needs(first, top)
    if outcome.is_no_faster and not limits:
        advice = "With a limit on the error, tune may also use int8 or another precision."
    return replace(outcome, headline="Tuned:" if is_changed else "Nothing faster was found.", advice=advice)


def _of_medians(race: Race) -> Change:
    """Returns the change between the two times that are shown. It is clear only if the pairs of runs agree with it."""
    ratio, paired = median(race.after.samples_ms) / median(race.before.samples_ms), race.change
    return replace(paired, ratio=ratio, clear=paired.is_gain if ratio < 1 else paired.is_loss)


def _with_times(run: Run, timed: Run) -> Run:
    names = "total_ms", "untimed_total_ms", "samples_ms", "pace", "busy"
    return replace(run, **{name: getattr(timed, name) for name in names})


def _needs(first: Rung, top: Rung) -> str:
    """Says what the app has to do differently for the top rung, if anything."""
    needs = [f"  {line}" for line in changed_settings(first.config, top.config)]
    if needs:
        needs.insert(0, "Set these in your app, before load_param:")
    if top.study is not first.study:
        arrays = top.study.dataset.first.arrays
        blob = main_input(arrays) or ""
        needs.append(f'Feed "{blob}" at {format_shape(arrays[blob].shape)}.')
    return "\n".join(needs)
