"""Tables, messages and progress in the terminal. Text from a model is never markup, nor an escape sequence."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import BarColumn, TextColumn
from rich.progress import Progress as RichProgress
from rich.table import Table
from rich.text import Text

from ...engine.config import ENGINES, OPTIONS
from ...engine.ir.backend import Device
from ...engine.ir.tensor import format_shape
from ...engine.judge.ranking import Ranking
from ...engine.results.change import change_between
from ...engine.results.comparison import Comparison, Entry
from ...engine.results.metrics import METRICS, metrics_text, task_text
from ...engine.results.run import COLUMNS, HEADLINES, Importance, Kind, LayerInfo, ModelInfo, Run, Step
from ...engine.runners.ncnn.settings import ncnn_settings
from ...engine.runners.ncnn.transport import Place
from ...engine.support.errors import Error, InputError, Problem, Severity
from ...engine.support.files import write_stream
from ...engine.support.progress import Progress, silent
from ...engine.support.units import EMULATED_LEGEND, Unit, format_bytes, format_operations, format_time

_MOST_STEPS, _FIRST_STEPS = 15, 3
_STEP_KEYS = ("layer", "type", "shape", "kernel", "time_ms", "time_share", "gflops", "output_bytes", "rel_error")
_PLAIN_SIGNS = {"µ": "u", "×": "x", "∞": "inf", "−": "-", "…": "...", "±": "+-"}
_STYLES = {Importance.SERIOUS: "red", Importance.NOTABLE: "yellow", Importance.ORDINARY: ""}


def _text(value: str, style: str = "") -> Text:
    """Control characters, and those that the stream cannot encode, are spelled out."""
    shown = "".join(c if c.isprintable() or c == "\n" else c.encode("unicode_escape").decode() for c in value)
    encoding = sys.stdout.encoding or "utf-8"
    for sign, plain in _PLAIN_SIGNS.items():
        shown = shown.replace(sign, plain) if sign in shown and not sign.encode(encoding, "ignore") else shown
    return Text(shown.encode(encoding, "backslashreplace").decode(encoding), style)


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # rich would exit with 1, which here means that a limit was not met

    def print(self, *objects: Any, **options: Any) -> None:
        try:
            super().print(*objects, **options)
        except OSError as error:
            if self.stderr:  # there is nowhere to say so, and a lost warning must not lose the work
                return
            if isinstance(error, BrokenPipeError):
                raise
            raise InputError(f"The output cannot be written: {error.strerror}.") from None


def _console(stderr: bool = False) -> Console:
    console = _Console(stderr=stderr, highlight=False)
    if not console.is_terminal:
        console.width = 1000  # nothing is cut or wrapped in a pipe
    return console


def say(message: str = "", style: str = "") -> None:
    _console().print(_text(message, style))


def say_path(path: str) -> None:
    """As the system spells it, for a script to read."""
    write_stream("/dev/stdout", os.fsencode(path + os.linesep))


def tell(message: str, style: str = "") -> None:
    _console(stderr=True).print(_text(message, style), soft_wrap=True)


def complain(error: Error) -> None:
    for note in getattr(error, "__notes__", ()):
        tell(note, "dim")
    for line in str(error).splitlines():
        tell(f"error: {line}", "red")


def warn(*messages: object) -> None:
    for message in messages:
        tell(f"warning: {message}", "yellow")


def warn_of(problems: Iterable[Problem]) -> None:
    warn(*(problem for problem in problems if problem.severity is Severity.WARNING))


@contextmanager
def progress_bar() -> Iterator[Progress]:
    console = _console(stderr=True)
    if not console.is_terminal:
        yield silent
        return
    columns = TextColumn("{task.description}", markup=False), BarColumn()
    with RichProgress(*columns, console=console, transient=True) as bar:
        task = bar.add_task("", total=1)
        yield lambda activity, share: bar.update(task, completed=share, description=activity)


def print_table(columns: Mapping[str, Unit], rows: Iterable[Sequence[object]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for label, unit in columns.items():
        table.add_column(_text(label), justify="left" if unit is Unit.TEXT else "right", no_wrap=unit is not Unit.TEXT)
    for row in rows:
        table.add_row(*(_text(unit.format(value)) for unit, value in zip(columns.values(), row, strict=True)))
    _console().print(table)


def print_devices(devices: Sequence[Device], unavailable: Mapping[str, str]) -> None:
    for device in devices:
        numbered = f",device={device.index}" if ENGINES[device.engine].has("device") else ""
        say(f"{device.engine}{numbered}: {device.name}", "bold")
        for name, detail in device.details.items():
            say(f"  {name}: {detail}", "dim")
        for key, option in OPTIONS.items():
            offered = [value for value in option.values if ENGINES[device.engine].has(key, value)]
            if values := [value for value in offered if f"{key}={value}" not in device.lacks]:
                say(f"  {key:10} {' '.join(values)}")
        reasons: dict[str, list[str]] = {}
        for setting, reason in device.lacks.items():
            reasons.setdefault(reason, []).append(setting)
        for reason, settings in reasons.items():
            say(f"  not {', '.join(settings)}: {reason}", "dim")
        say()
    for engine, reason in unavailable.items():
        say(f"{engine}: not available. {reason}", "yellow")


def print_places(places: Sequence[Place]) -> None:
    for place in places:
        say(f"on={place.on}: {place.label}", "bold")
        if place.problem:
            say(f"  {place.problem}", "yellow")


def print_model(model: ModelInfo) -> None:
    def shapes(blobs: Iterable[str]) -> list[str]:
        return [format_shape(model.blobs[blob].shape) if blob in model.blobs else "?" for blob in blobs]

    def cells(layer: LayerInfo) -> tuple[object, ...]:
        outputs = ";".join(dict.fromkeys(shapes(layer.outputs)))
        return layer.index, layer.name, layer.type, outputs, layer.flops or None, layer.weight_bytes or None

    columns = [COLUMNS[key] for key in ("layer_index", "layer", "type", "shape", "flops", "weight_bytes")]
    print_table({column.label: column.unit for column in columns}, map(cells, model.layers))
    work = "" if model.unshaped_inputs else f", {format_operations(model.flops)} FLOPs"
    if work and model.uncounted:
        work = f", FLOPs unknown ({model.uncounted:,} of the layers could not be counted)"
    weights = f"{format_bytes(model.weight_bytes)} of weights{'' if model.weights_path else ' (seeded)'}"
    say(f"\n{model.name}: {len(model.layers):,} layers{work}, {weights}", "bold")
    for title, blobs in (("Inputs", model.inputs), ("Outputs", model.outputs)):
        say(f"{title}: " + ", ".join(f"{blob} ({shape})" for blob, shape in zip(blobs, shapes(blobs), strict=True)))
    if model.unshaped_inputs:
        say("The graph does not tell its input's shape. For shapes and FLOPs give one with --shape, channels first.")


def print_scales(rows: Sequence[Sequence[object]], warnings: Iterable[str]) -> None:
    print_table({"Layer": Unit.TEXT, "Weight scales": Unit.NUMBER, "Input clipped at": Unit.NUMBER}, rows)
    say(
        "\nThis is a table of int8 scales, for quantize --table. A scale is 127 over the largest value that is kept, "
        "and a layer without both its lines stays in float. A table cannot carry equalised channel ranges, corrected "
        "biases or compensated rounding, which quantize adds when it calibrates by itself."
    )
    warn(*warnings)


def tell_times(run: Run) -> None:
    """Prints the times early, while the errors are still being measured. Outside a terminal, only for a heavy model."""
    if run.info.is_heavy or _console(stderr=True).is_terminal:
        slowest = sorted((x for x in run.steps if x.time_ms and x.kind is Kind.LAYER), key=lambda x: -(x.time_ms or 0))
        parts = [f"{run.config}: {format_time(run.shown('total_ms'))} an inference"]
        parts += [f"{format_bytes(run.peak_bytes)} at its peak"] if run.peak_bytes else []
        parts += [f'{x.time_share or 0:.0%} in "{x.layer}"' for x in slowest[:_FIRST_STEPS]]
        with suppress(OSError):  # plain `print`, because the progress bar makes room for it
            print(_text(f"{', '.join(parts)}.").plain, file=sys.stderr, flush=True)


def print_runs(runs: Sequence[Run], every_step: bool) -> None:
    for number, run in enumerate(runs, 1):
        seeded = "" if run.info.weights_path else " (seeded weights)"
        say(f"Run {number}: {run.model}{seeded}, {run.config} on {run.device}", "bold")
        if run.conditions:
            say(str(run.conditions), "dim")
        _print_steps(run.steps, every_step)
        if run.task not in ("", "tensor"):
            say(" · ".join(filter(None, [f"Task: {task_text(run)}", metrics_text(run.metrics)])))
        if run.disturbance:
            say(f"{run.disturbance}.", "yellow")
        for finding in run.findings:
            say(f"- {finding.text}", _STYLES[finding.importance])
        say()
    headlines = {key: x for key, x in HEADLINES.items() if any(getattr(run, key) is not None for run in runs)}
    print_table(
        {"Run": Unit.NUMBER, "Configuration": Unit.TEXT} | {column.label: column.unit for column in headlines.values()},
        ((number, run.config, *map(run.shown, headlines)) for number, run in enumerate(runs, 1)),
    )
    if any(run.emulated for run in runs):
        say(f"{EMULATED_LEGEND}.", "dim")
    if len(logs := [Entry(number, run) for number, run in enumerate(runs, 1) if run.imported]) > 1:
        _print_changes(Comparison(logs[0].run.info, tuple(logs)), every_step)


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
