"""Runs as HTML tables, for the report's page and for a notebook. All text in them is escaped."""

import math
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from itertools import compress

from ...support.units import Unit
from ..matrix import Measure, headers
from ..run import COLUMNS, HEADLINES, Column, Kind, Run, Step
from .matrix import layer_rows, output_errors

_KEYS = (
    *("layer_index", "layer", "type", "shape", "kernel", "precision", "pack", "time_ms", "time_share", "gflops"),
    *("weight_bytes", "output_bytes", "live_bytes", "rel_error", "local_rel_error", "nonfinite", "note"),
)
_WITH_BARS = ("time_ms", "weight_bytes", "output_bytes", "live_bytes")
_IN_A_NOTEBOOK = 20  # layers


def summary_table(runs: Sequence[Run]) -> str:
    """Returns a row for each run. Its long names come last, so that a narrow page shows the figures."""
    shown = "Worst input" if any(len(run.inputs) > 1 for run in runs) else "Input"
    labels = {"input_name": shown, "model": "Model", "device": "Device"}
    context = {key: Column(label, Unit.TEXT, "") for key, label in labels.items()}
    columns = {"config": Column("Configuration", Unit.TEXT, ""), **HEADLINES, **context}
    rows = [[number, *map(run.shown, columns)] for number, run in enumerate(runs, 1)]
    return _table({"run": Column("Run", Unit.NUMBER, "")} | columns, rows)


def steps_table(steps: Sequence[Step]) -> str:
    columns = {key: COLUMNS[key] for key in _KEYS if any(getattr(step, key) not in (None, "", 0) for step in steps)}
    return _table(columns, [[step.shown(key) for key in columns] for step in steps])


def heat_map(runs: Sequence[Run], measure: Measure, most: int | None = None) -> str:
    """Returns a table of layers by runs, with at `most` so many of the largest. It is empty if it has no figure."""
    rows = [
        (layer, values)
        for layer, steps in layer_rows(runs)
        for values in [[measure.of_step(step) if step else None for step in steps]]
        if layer.type != "Split" and any(value is not None for value in values)
    ]
    if not rows:
        return ""
    rows = sorted(sorted(rows, key=lambda row: -_largest(row[1]))[:most], key=lambda row: row[0].index)
    # An emulated or a busy time would outshine the real ones.
    are_ranked = [measure is not Measure.TIME or not (run.emulated or run.busy) for run in runs]
    largest = _largest(value for _, values in rows for value in compress(values, are_ranked))

    def line(first: str, name: str, values: Sequence[float | None], is_heated: bool = True) -> str:
        cells = [f'<td class="number" data-value="{first or -1}">{first}</td><td class="text">{escape(name)}</td>']
        for run, value, is_ranked in zip(runs, values, are_ranked, strict=True):
            heat = measure.heat(value, largest) if is_heated and is_ranked else 0
            style = f' style="background:rgb(230 110 20 / {0.8 * heat:.2f})"' if heat else ""
            cells.append(f'<td class="number"{_sortable(value)}{style}>{escape(measure.text(value, run))}</td>')
        return f"<tr>{''.join(cells)}</tr>"

    names = ("<br>".join(map(escape, [f"Run {number}", *words])) for number, words in enumerate(headers(runs), 1))
    heads = '<th class="number"><button>#</button></th><th class="text"><button>Layer</button></th>'
    heads += "".join(f'<th class="number"><button>{name}</button></th>' for name in names)
    whole = output_errors(runs) if measure.is_error else list(map(measure.of_run, runs))
    lines = [] if measure is Measure.OWN_ERROR else [line("", "Whole model", whole, measure.is_error)]
    lines += [line(str(layer.index), layer.name, values) for layer, values in rows]
    return _wrapped(heads, lines)


def notebook_tables(runs: Sequence[Run]) -> str:
    """Returns the runs' totals and their slowest layers."""
    if len(runs) == 1:
        steps = [step for step in runs[0].steps if step.kind is Kind.LAYER]
        slowest = sorted(steps, key=lambda step: -(step.time_ms or 0))[:_IN_A_NOTEBOOK]
        layers = steps_table(slowest) if slowest else ""
    else:
        layers = heat_map(runs, Measure.TIME, _IN_A_NOTEBOOK) if runs else ""
    return summary_table(runs) + (f"<p>The slowest layers</p>{layers}" if layers else "")


def _table(columns: Mapping[str, Column], rows: Sequence[Sequence[object]]) -> str:
    heads = "".join(
        f'<th class="{_alignment(column)}" title="{escape(column.help)}"><button>{escape(column.label)}</button></th>'
        for column in columns.values()
    )
    longest = [_largest(row[n] for row in rows) if key in _WITH_BARS else 0 for n, key in enumerate(columns)]
    return _wrapped(heads, (f"<tr>{''.join(map(_cell, columns.values(), row, longest))}</tr>" for row in rows))


def _wrapped(heads: str, lines: Iterable[str]) -> str:
    body = "\n".join(lines)
    return f'<div class="table"><table><thead><tr>{heads}</tr></thead><tbody>\n{body}\n</tbody></table></div>'


def _alignment(column: Column) -> str:
    return "text" if column.unit is Unit.TEXT else "number"


def _largest(values: Iterable[object]) -> float:
    return max((value for value in values if isinstance(value, int | float)), default=0)


def _cell(column: Column, value: object, longest: float) -> str:
    attributes = f'class="{_alignment(column)}"'
    if isinstance(value, int | float):
        attributes += _sortable(value)
        attributes += f' style="--bar:{value / longest:.1%}"' if longest else ""
    return f"<td {attributes}>{escape(column.unit.format(value))}</td>"


def _sortable(value: float | None) -> str:
    return "" if value is None else f' data-value="{value if math.isfinite(value) else "Infinity"}"'
