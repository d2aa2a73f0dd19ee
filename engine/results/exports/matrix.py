"""Several runs as one table, with a row for each layer."""

from collections import Counter
from collections.abc import Sequence

from ...config import baseline_name
from ...support.files import StrPath
from ..comparison import Comparison, Entry
from ..matrix import anchor_of, has_same_inputs, has_same_photo, headers, identical_note
from ..report import Report, write_csv
from ..run import LayerInfo, Run, Step

_KEYS = ("time_ms", "output_bytes", "rel_error", "local_rel_error")
WHOLE = "(whole model)"


def layer_rows(runs: Sequence[Run]) -> list[tuple[LayerInfo, list[Step | None]]]:
    """Returns each layer of the first run's model with its row in every run. Errors are only comparable ones."""
    entries, anchor = [Entry(number, run) for number, run in enumerate(runs, 1)], anchor_of(runs)
    comparison = Comparison(runs[0].info, tuple(sorted(entries, key=lambda entry: entry.run is not anchor)))
    columns = list(map(comparison.steps, entries))
    return [(layer, [steps.get(layer.index) for steps in columns]) for layer in runs[0].info.layers]


def output_errors(runs: Sequence[Run]) -> list[float | None]:
    """Returns each run's error of the whole model, if it is comparable with the others."""
    anchor = anchor_of(runs) if runs else None
    return [run.output_error if anchor and has_same_inputs(run, anchor) else None for run in runs]


def write_matrix(report: Report, path: StrPath) -> None:
    """Writes the time, the memory and the errors of each layer in each run, and last those of the whole model."""
    runs = report.runs
    heads = ["layer_index", "layer", "type", "shape", *(f"{key} ({name})" for name in _names(runs) for key in _KEYS)]
    rows: list[list[object]] = []
    for layer, steps in layer_rows(runs) if runs else ():
        shape = next((step.shape for step in steps if step), "")
        figures = [step and getattr(step, key) for step in steps for key in _KEYS]
        rows.append([layer.index, layer.name, layer.type, shape, *figures])
    whole: list[object] = [None, WHOLE, "", ""]
    for run, error in zip(runs, output_errors(runs), strict=True):
        whole += [run.total_ms, run.peak_bytes, error, None]
    write_csv(path, heads, [*rows, whole])


def _names(runs: Sequence[Run]) -> list[str]:
    """Returns each run's configuration; and where that stands twice, what else tells the run apart."""
    counts, names = Counter(run.config for run in runs), []
    for number, (run, words) in enumerate(zip(runs, headers(runs), strict=True), 1):
        more = [word for word in words if word and word not in run.config.replace("=", " ")]
        names.append(run.config if counts[run.config] == 1 else " ".join([run.config, f"#{number}", *more]))
    return names


def errors_caption(runs: Sequence[Run]) -> str:
    """Says what the layers' errors in `layer_rows` are measured against, and on which input."""
    first = anchor_of(runs)
    if first.output_error is None:
        return ""
    photo = f", on {first.input_name}" if first.input_name and not first.made_up else ""
    text = f"Errors are against {baseline_name(first.baseline)}{photo}."
    if not all(has_same_photo(run, first) for run in runs if run.output_error is not None):
        text += " Those of another input or baseline are left out."
    return f"{text} {identical_note(run for run in runs if run.output_error == 0)}".strip()
