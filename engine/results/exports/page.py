"""A report as one HTML file, which loads nothing and runs no script but its own."""

import base64
import hashlib
import io
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from html import escape
from importlib.resources import files
from string import Template
from typing import TYPE_CHECKING

from ...support.errors import Error
from ...support.files import StrPath, write_text
from ...support.units import EMULATED_LEGEND, Unit
from ..metrics import metrics_text, result_text, task_text
from ..report import Report
from ..run import COLUMNS, HEADLINES, Column, Run

if TYPE_CHECKING:
    from .pictures import Sheet

Draw = Callable[[Run], Sequence["Sheet"]]

_KEYS = (
    *("layer_index", "layer", "type", "shape", "kernel", "precision", "pack", "time_ms", "time_share", "gflops"),
    *("weight_bytes", "output_bytes", "live_bytes", "rel_error", "local_rel_error", "nonfinite", "note"),
)
_WITH_BARS = ("time_ms", "weight_bytes", "output_bytes", "live_bytes")
_NAMES = {"model": "Model", "config": "Configuration", "device": "Device"}


def write_page(report: Report, path: StrPath, draw: Draw = lambda run: ()) -> None:
    """`draw` gives the pictures of a run's worst inputs."""
    page, script = (files(__package__).joinpath(name).read_text("utf-8") for name in ("page.html", "page.js"))
    summary = {key: Column(label, Unit.TEXT, "") for key, label in _NAMES.items()} | HEADLINES
    rows = [[number, *map(run.shown, summary)] for number, run in enumerate(report.runs, 1)]
    text = Template(page).substitute(
        title=escape(", ".join(dict.fromkeys(run.model for run in report.runs)) or "No runs"),
        summary=_table({"run": Column("Run", Unit.NUMBER, "")} | summary, rows),
        runs="\n".join(_section(number, run, draw) for number, run in enumerate(report.runs, 1)),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    write_text(path, text)


def _section(number: int, run: Run, draw: Draw) -> str:
    facts = [f"{run.model} on {run.device}."]
    facts += [f"Errors are measured against {run.baseline}."] * bool(run.baseline)
    facts += [f"Task: {task_text(run)}. {metrics_text(run.metrics)}."] * bool(run.metrics)
    facts += ["The weights are seeded, not trained."] * (run.info.weights_path is None)
    facts += [f"{EMULATED_LEGEND}."] * run.emulated
    findings = "".join(f'<li class="{item.importance}">{escape(item.text)}</li>' for item in run.findings)
    columns = {key: COLUMNS[key] for key in _KEYS if any(getattr(step, key) not in (None, "", 0) for step in run.steps)}
    table = _table(columns, [[step.shown(key) for key in columns] for step in run.steps])
    heading = f"<h2>Run {number}: {escape(run.config)}</h2><p>{escape(' '.join(facts))}</p>"
    return f"<section>{heading}<ul>{findings}</ul>{_worst_inputs(run, draw)}{table}</section>"


def _worst_inputs(run: Run, draw: Draw) -> str:
    if run.task in ("", "tensor") or run.subject is None or run.made_up:
        return ""
    try:
        sheets = draw(run)
    except Error as error:
        return f"<p>{escape(f'No pictures: {error}')}</p>"
    results, parts = {result.name: result for result in run.inputs}, []
    for sheet in sheets:
        parts += [f"<h3>{escape(sheet.name)}</h3><p>{escape(result_text(results[sheet.name]))}</p>"]
        for kind, picture in sheet.pictures.items():
            picture.image.save(file := io.BytesIO(), "JPEG", quality=90, subsampling=0)
            caption = escape(": ".join(filter(None, (kind.capitalize(), picture.note))))
            source = f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
            parts += [f'<figure><img src="{source}" alt="{caption}"><figcaption>{caption}</figcaption></figure>']
    return "".join(parts)


def _table(columns: Mapping[str, Column], rows: Sequence[Sequence[object]]) -> str:
    heads = "".join(
        f'<th class="{_alignment(column)}" title="{escape(column.help)}"><button>{escape(column.label)}</button></th>'
        for column in columns.values()
    )
    longest = [_largest(row[n] for row in rows) if key in _WITH_BARS else 0 for n, key in enumerate(columns)]
    body = "\n".join(f"<tr>{''.join(map(_cell, columns.values(), row, longest))}</tr>" for row in rows)
    return f'<div class="table"><table><thead><tr>{heads}</tr></thead><tbody>\n{body}\n</tbody></table></div>'


def _alignment(column: Column) -> str:
    return "text" if column.unit is Unit.TEXT else "number"


def _largest(values: Iterable[object]) -> float:
    return max((value for value in values if isinstance(value, int | float)), default=0)


def _cell(column: Column, value: object, longest: float) -> str:
    attributes = f'class="{_alignment(column)}"'
    if isinstance(value, int | float):
        attributes += f' data-value="{value if math.isfinite(value) else "Infinity"}"'
        attributes += f' style="--bar:{value / longest:.1%}"' if longest else ""
    return f"<td {attributes}>{escape(column.unit.format(value))}</td>"
