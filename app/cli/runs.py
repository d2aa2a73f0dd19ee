"""Runs and sweeps, as the terminal shows them."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from heapq import nlargest

from ...engine.judge.ranking import Ranking
from ...engine.results.change import change_between
from ...engine.results.comparison import Comparison, Entry
from ...engine.results.exports.matrix import errors_caption, layer_rows, output_errors
from ...engine.results.matrix import NOISE, Measure, headers
from ...engine.results.metrics import METRICS, metrics_text, task_text
from ...engine.results.run import COLUMNS, HEADLINES, Importance, Kind, Run, Step
from ...engine.results.tokens import token_rate
from ...engine.runners.ncnn.settings import ncnn_settings
from ...engine.support.units import EMULATED_LEGEND, Unit, format_bytes, format_time
from .terminal import console, plain_text, print_table, say, warn

_MOST_STEPS, _FIRST_STEPS = 15, 3
_MOST_INACCURATE = 5
_NAME_WIDTH, _CELL_WIDTH = 24, 19  # characters
_STEP_KEYS = ("layer", "type", "shape", "kernel", "time_ms", "time_share", "gflops", "output_bytes", "rel_error")
_STYLES = {Importance.SERIOUS: "red", Importance.NOTABLE: "yellow", Importance.ORDINARY: ""}


def tell_times(run: Run) -> None:
    """Prints the times early, while the errors are still being measured. Outside a terminal, only for a heavy model."""
    if run.info.is_heavy or console(stderr=True).is_terminal:
        slowest = sorted((x for x in run.steps if x.time_ms and x.kind is Kind.LAYER), key=lambda x: -(x.time_ms or 0))
        parts = [f"{run.config}: {format_time(run.shown('total_ms'))} an inference"]
        parts += [f"{format_bytes(run.peak_bytes)} at its peak"] if run.peak_bytes else []
        parts += [f'{x.time_share or 0:.0%} in "{x.layer}"' for x in slowest[:_FIRST_STEPS]]
        with suppress(OSError):  # plain `print`, because the progress bar makes room for it
            print(plain_text(f"{', '.join(parts)}.").plain, file=sys.stderr, flush=True)


def print_runs(runs: Sequence[Run], every_step: bool, advice: str = "") -> None:
    """Prints each run's findings. The layers of several runs share one table, unless they are logs."""
    is_matrix = len(runs) > 1 and not all(run.imported for run in runs)
    said: set[tuple[str, int | None]] = set()  # advice on speed is given once, though it holds for several runs
    for number, run in enumerate(runs, 1):
        seeded = "" if run.info.weights_path else " (seeded weights)"
        say(f"Run {number}: {run.model}{seeded}, {run.config} on {run.device}", "bold")
        if run.conditions:
            say(str(run.conditions), "dim")
        if not is_matrix:
            _print_steps(run.steps, every_step)
        if run.task not in ("", "tensor"):
            say(" · ".join(filter(None, [f"Task: {task_text(run)}", metrics_text(run.metrics)])))
        if rate := token_rate(run):
            say(f"{rate}.")
        for finding in run.findings:
            is_repeated = finding.saves_ms is not None and (finding.topic, finding.layer_index) in said
            if every_step or not is_matrix or not (is_repeated or finding.importance is Importance.ORDINARY):
                say(f"- {finding.text}", _STYLES[finding.importance])
                said.add((finding.topic, finding.layer_index))
        say()
    if is_matrix:
        _print_matrix(runs, every_step)
    headlines = {key: x for key, x in HEADLINES.items() if any(getattr(run, key) is not None for run in runs)}
    print_table(
        {"Run": Unit.NUMBER, "Configuration": Unit.TEXT} | {column.label: column.unit for column in headlines.values()},
        ((number, run.config, *map(run.shown, headlines)) for number, run in enumerate(runs, 1)),
    )
    if any(run.emulated for run in runs):
        say(f"{EMULATED_LEGEND}.", "dim")
    if len(logs := [Entry(number, run) for number, run in enumerate(runs, 1) if run.imported]) > 1:
        _print_changes(Comparison(logs[0].run.info, tuple(logs)), every_step)
    if advice:
        say(f"\n{advice}", "bold")


def _print_matrix(runs: Sequence[Run], every_step: bool) -> None:
    """Prints the slowest and the least accurate layers, with a column of time and own error for each run."""
    rows = [(layer, steps) for layer, steps in layer_rows(runs) if layer.type != "Split" and any(steps)]

    def most(measure: Measure, count: int, least: float) -> set[int]:
        sizes = {x.index: max((step and measure.of_step(step)) or 0 for step in steps) for x, steps in rows}
        return {index for index in nlargest(count, sizes, key=sizes.__getitem__) if sizes[index] > least}

    def cell(run: Run, time: float | None, error: float | None) -> str:
        return f"{Measure.TIME.text(time, run):>8} {Measure.ERROR.text(error, run):>9}".rstrip()

    chosen = most(Measure.TIME, _MOST_STEPS, 0) | most(Measure.OWN_ERROR, _MOST_INACCURATE, NOISE)
    shown = [(layer, steps) for layer, steps in rows if every_step or layer.index in chosen]
    columns = {}
    for position, (run, words, error) in enumerate(zip(runs, headers(runs), output_errors(runs), strict=True)):
        own = (steps[position] for _, steps in shown)
        cells = [cell(run, step.time_ms, step.local_rel_error) if step else "" for step in own]
        whole = cell(run, run.total_ms, error)
        columns["\n".join([f"Run {position + 1}", *words])] = [*cells, whole]
    names, at_once = (
        [*(x.name for x, _ in shown), "Whole model"],
        max((console().width - _NAME_WIDTH) // _CELL_WIDTH, 1),
    )
    for start in range(0, len(columns), at_once):  # a narrow terminal takes a few runs at a time
        some = list(columns)[start : start + at_once]
        print_table(
            dict.fromkeys(["Layer", *some], Unit.TEXT), zip(names, *map(columns.__getitem__, some), strict=True)
        )
    caption = f"Each layer's time and own error, and the outputs' error. {errors_caption(runs)}"
    more = f" These are {len(shown)} of {len(rows)} layers; --all prints each." if len(shown) < len(rows) else ""
    say(f"{caption.strip()}{more}\n", "dim")


def _print_changes(comparison: Comparison, every_step: bool) -> None:
    """Each run against the first, and the layers in which they differ most."""
    first, *others = comparison.entries
    for entry in others:
        before = comparison.steps(first)
        pairs = [(before[index], x) for index, x in comparison.steps(entry).items() if index in before]
        pairs = [(old, new) for old, new in pairs if old.time_ms is not None and new.time_ms is not None]
        pairs.sort(key=lambda pair: -abs((pair[1].time_ms or 0) - (pair[0].time_ms or 0)))
        times = f"{format_time(entry.run.total_ms or 0)} against {format_time(first.run.total_ms or 0)}"
        change = change_between(first.run, entry.run).text
        say(f"\nRun {entry.number} against run {first.number}: {times}, {change}", "bold")
        columns = dict.fromkeys((f"Run {first.number}", f"Run {entry.number}", "Difference"), Unit.MILLISECONDS)
        rows = (
            (new.layer, new.type, old.time_ms, new.time_ms, (new.time_ms or 0) - (old.time_ms or 0), change.text)
            for old, new in pairs[: None if every_step else _MOST_STEPS]
            for change in [change_between(old, new)]
        )
        print_table({"Layer": Unit.TEXT, "Type": Unit.TEXT} | columns | {"Change": Unit.TEXT}, rows)


def _print_steps(steps: Sequence[Step], every_step: bool) -> None:
    remainders = [step for step in steps if step.kind is Kind.OTHER]  # which come last, and are not ranked
    steps = [step for step in steps if step.kind is not Kind.OTHER]
    timed = any(step.time_ms for step in steps if step.kind is Kind.LAYER)
    costs = [(step.time_ms if timed else step.local_rel_error or step.rel_error) or 0 for step in steps]
    shown = sorted(range(len(steps)), key=lambda position: -costs[position])[: None if every_step else _MOST_STEPS]
    rows = [steps[position] for position in sorted(shown)] + (remainders if len(shown) == len(steps) else [])
    more = ["local_rel_error", "note"] if every_step else [] if timed else ["local_rel_error"]
    keys = [*_STEP_KEYS, *more]
    keys = [key for key in keys if any(getattr(step, key) not in (None, "") for step in rows)]
    print_table({COLUMNS[key].label: COLUMNS[key].unit for key in keys}, ([x.shown(k) for k in keys] for x in rows))
    if len(rows) < len(steps):
        share = sum(step.time_share or 0 for step in rows)
        which = f"take {share:.0%} of the time" if timed else "add the most error (this engine times no layer)"
        rest = sum(step.time_share or 0 for step in remainders)
        if timed and rest >= 0.005:
            which += f", and the remainder {rest:.0%}"
        say(f"These {len(rows)} of {len(steps)} steps {which}; --all prints each.", "dim")


def print_sweep(sweep: Ranking) -> None:
    frontier = [] if sweep.has_sizes else [*sweep.frontier("error"), *sweep.frontier("peak_bytes")]
    headlines, keys = ("total_ms", "load_ms", "peak_bytes", "output_error"), sweep.metric_keys
    figures = [HEADLINES[key] for key in headlines]

    def cells(x: Run) -> tuple[object, ...]:
        mark, device = "*" if x in frontier else "", f"{x.device}, throttled" if x.throttled else x.device
        return mark, sweep.label(x), *map(x.shown, headlines), *map(x.metrics.get, keys), device

    columns = {x.label: x.unit for x in figures} | {METRICS[key].label: METRICS[key].unit for key in keys}
    print_table({"": Unit.TEXT, "Configuration": Unit.TEXT, **columns, "Device": Unit.TEXT}, map(cells, sweep.points))
    if sweep.has_sizes:
        say("Each size's answers are compared with the first size's. Its error is against its own baseline.", "dim")
    else:
        say("* Nothing else is both faster and more accurate, or both faster and smaller.", "dim")
    if any(point.emulated for point in sweep.points):
        say(f"{EMULATED_LEGEND}. They are not ranked.", "dim")
    for reason in dict.fromkeys(reason for _, reason in sweep.skipped):
        first, *others = (config for config, why in sweep.skipped if why == reason)
        say(f"Skipped {first}{f' and {len(others)} more' if others else ''}: {reason}", "dim")
    warn(*dict.fromkeys(f"These errors prove nothing: {x.unjudged}." for x in sweep.points if x.unjudged))
    warn(*dict.fromkeys(f"{reason} It is left out." for x in sweep.points for reason in x.unreadable.values()))
    say("\n".join(["", *sweep.lines()]), "bold")
    if sweep.has_sizes and (advised := sweep.proposed()):
        say(f"Fastest that is known to keep the answers: {sweep.label(advised)}", "bold")
    if fastest := sweep.best().get("time"):
        say(
            f"\nncnn's settings nearest to {fastest.config}, in C++:"
            f"\n{ncnn_settings(fastest.config, 'c++', fastest.device)}"
        )
        say(f"In Python:\n{ncnn_settings(fastest.config, 'python', fastest.device)}")
