"""A report as one HTML file, which loads nothing and runs no script but its own."""

import base64
import hashlib
import io
from collections.abc import Callable, Sequence
from html import escape
from importlib.resources import files
from string import Template
from typing import TYPE_CHECKING

from ...support.errors import Error
from ...support.files import StrPath, write_text
from ...support.units import EMULATED_LEGEND
from ..matrix import Measure
from ..metrics import metrics_text, result_text, task_text
from ..report import Report
from ..run import Run
from .matrix import errors_caption
from .tables import heat_map, steps_table, summary_table

if TYPE_CHECKING:
    from .pictures import Sheet

Draw = Callable[[Run], Sequence["Sheet"]]


def write_page(report: Report, path: StrPath, draw: Draw = lambda run: (), advice: str = "") -> None:
    """Writes the page. `draw` gives the pictures of a run's worst inputs, and `advice` says which run to ship."""
    page, script = (files(__package__).joinpath(name).read_text("utf-8") for name in ("page.html", "page.js"))
    text = Template(page).substitute(
        title=escape(", ".join(dict.fromkeys(run.model for run in report.runs)) or "No runs"),
        advice=f'<p class="advice">{escape(advice)}</p>' if advice else "",
        summary=summary_table(report.runs),
        heat_maps=_heat_maps(report.runs),
        runs="\n".join(_section(number, run, draw) for number, run in enumerate(report.runs, 1)),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    write_text(path, text)


def _heat_maps(runs: Sequence[Run]) -> str:
    """Returns a table of layers by runs for each measure. The first is open."""
    if len(runs) < 2:
        return ""
    maps = [(measure, table) for measure in Measure if (table := heat_map(runs, measure))]
    parts = [
        f"<details{' open' if number == 0 else ''}><summary>{measure.value}</summary>{table}</details>"
        for number, (measure, table) in enumerate(maps)
    ]
    return f"<section><h2>The runs side by side</h2><p>{escape(errors_caption(runs))}</p>{''.join(parts)}</section>"


def _section(number: int, run: Run, draw: Draw) -> str:
    facts = [f"{run.model} on {run.device}."]
    if run.baseline:
        facts.append(f"Errors are measured against {run.baseline}.")
    if run.metrics:
        facts.append(f"Task: {task_text(run)}. {metrics_text(run.metrics)}.")
    if run.info.weights_path is None:
        facts.append("The weights are seeded, not trained.")
    if run.emulated:
        facts.append(f"{EMULATED_LEGEND}.")
    findings = "".join(f'<li class="{item.importance}">{escape(item.text)}</li>' for item in run.findings)
    heading = f"<h2>Run {number}: {escape(run.config)}</h2><p>{escape(' '.join(facts))}</p>"
    return f"<section>{heading}<ul>{findings}</ul>{_worst_inputs(run, draw)}{steps_table(run.steps)}</section>"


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
