"""Tables, messages and progress in the terminal. Text from a model is never markup, nor an escape sequence."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TextIO

from rich import box
from rich.console import Console
from rich.progress import BarColumn, TextColumn
from rich.progress import Progress as RichProgress
from rich.table import Table
from rich.text import Text

from ...engine.config import ENGINES, OPTIONS
from ...engine.ir.backend import Device
from ...engine.ir.tensor import format_shape
from ...engine.model.metadata import METADATA_FILE
from ...engine.results.run import COLUMNS, LayerInfo, ModelInfo
from ...engine.runners.ncnn.transport import Place
from ...engine.support.errors import Error, InputError, Problem, Severity
from ...engine.support.files import is_closed_pipe, write_stream
from ...engine.support.progress import Progress, silent
from ...engine.support.units import Unit, format_bytes, format_operations

_PLAIN_SIGNS = {"µ": "u", "×": "x", "∞": "inf", "−": "-", "…": "...", "±": "+-", "→": "->"}


def plain_text(value: str, style: str = "") -> Text:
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
            if is_closed_pipe(error):
                raise BrokenPipeError from None
            raise InputError(f"The output cannot be written: {error.strerror}.") from None


def _is_other_device(stream: TextIO) -> bool:
    """Windows calls every device a terminal, NUL too. Only a real one has a size."""
    try:
        if stream.isatty():
            os.get_terminal_size(stream.fileno())
    except OSError:
        return True
    return False


def console(stderr: bool = False) -> Console:
    is_device = _is_other_device(sys.stderr if stderr else sys.stdout)
    made = _Console(stderr=stderr, highlight=False, force_terminal=False if is_device else None)
    if not made.is_terminal:
        made.width = 1000  # nothing is cut or wrapped in a pipe
    return made


def say(message: str = "", style: str = "") -> None:
    console().print(plain_text(message, style))


def say_path(path: str) -> None:
    """As the system spells it, for a script to read."""
    write_stream("/dev/stdout", os.fsencode(path + os.linesep))


def tell(message: str, style: str = "") -> None:
    console(stderr=True).print(plain_text(message, style), soft_wrap=True)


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
    errors = console(stderr=True)
    if not errors.is_terminal:
        yield silent
        return
    columns = TextColumn("{task.description}", markup=False), BarColumn()
    with RichProgress(*columns, console=errors, transient=True) as bar:
        task = bar.add_task("", total=1)
        yield lambda activity, share: bar.update(task, completed=share, description=activity)


def print_table(columns: Mapping[str, Unit], rows: Iterable[Sequence[object]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for label, unit in columns.items():
        table.add_column(
            plain_text(label), justify="left" if unit is Unit.TEXT else "right", no_wrap=unit is not Unit.TEXT
        )
    for row in rows:
        table.add_row(*(plain_text(unit.format(value)) for unit, value in zip(columns.values(), row, strict=True)))
    console().print(table)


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
    if model.metadata:
        say(f"{METADATA_FILE}: {model.metadata}")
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
