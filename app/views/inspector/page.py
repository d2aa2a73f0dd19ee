"""The inspector's text, as Qt's subset of HTML. Only `Page` writes markup, and it escapes all that it is given."""

from collections.abc import Mapping
from html import escape

from ....engine.ir.tensor import DType
from ....engine.results.run import COLUMNS, LayerInfo, ModelInfo, Step
from ....engine.support.units import Unit, format_bytes, format_operations
from ....engine.tasks.weights import WeightSummary
from ...session.state import State
from ...widgets.changes import ChangeText, error_change, size_change, time_change
from ...widgets.figures import shape_text
from ...widgets.theme import theme

_FIGURES = (
    *("time_ms", "gflops", "rel_error", "local_rel_error", "nonfinite"),
    *("weight_bytes", "output_bytes", "workspace_bytes", "kernel"),
)
_TABLE = "<table width='100%' cellspacing='0' cellpadding='2'>"
_NAME_SHARE, WIDE_NAME_SHARE = 33, 58
MOST_ROWS = 24
_LONGEST_VALUE = 600


class Page:
    def __init__(self) -> None:
        self._rows: list[str] = []
        self._name_share = _NAME_SHARE

    def html(self) -> str:
        return f"{_TABLE}{''.join(self._rows)}</table>"

    def section(self, title: str, name_share: int = _NAME_SHARE) -> None:
        """Each is a table of its own, whose names take `name_share` percent of the width."""
        self._name_share = name_share
        if self._rows:
            self._rows.append(f"</table>{_TABLE}")
        self._wide(f"<b>{escape(title)}</b>", f"padding-top:{12 if self._rows else 0}px")

    def line(self, text: str, tone: str = "muted") -> None:
        self._wide(_toned(text, tone))

    def code(self, text: str) -> None:
        self._wide(f"<code>{_toned(text, 'text')}</code>", f"background:{theme.palette.window}; padding:6px")

    def image(self, name: str) -> None:
        self._wide(f"<img src='{escape(name)}'>")

    def pair(self, name: str, value: str, change: ChangeText | None = None, link: str = "") -> None:
        left = _toned(name, "muted")
        if link:
            left = f"<a href='{escape(link)}' style='text-decoration:none'>{_toned(name, 'accent')}</a>"
        right = _toned(value, "text")
        if change and change.text:
            right += f" &nbsp;<nobr>{_toned(change.text, change.tone)}</nobr>"
        share = self._name_share
        self._rows.append(f"<tr><td width='{share}%'>{left}</td><td width='{100 - share}%'>{right}</td></tr>")

    def more(self, count: int) -> None:
        if count > MOST_ROWS:
            self.line(f"and {count - MOST_ROWS:,} more")

    def _wide(self, markup: str, style: str = "") -> None:
        self._rows.append(f"<tr><td colspan='2' style='{style}'>{markup}</td></tr>")


def _toned(text: str, tone: str) -> str:
    brief = text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]} …"
    return f"<span style='color:{getattr(theme.palette, tone)}'>{escape(brief)}</span>"


def add_layer(
    page: Page, state: State, model: ModelInfo, layer: LayerInfo, weights: Mapping[str, WeightSummary] | str
) -> None:
    """`weights` may instead say why there are no statistics. A block's histogram is the image `weights:POSITION`."""
    for problem in [problem for problem in model.problems if problem.layer_index == layer.index][:MOST_ROWS]:
        page.line(f"{problem.message} {problem.advice}", problem.severity.value)
    _figures(page, state, layer)
    consumers = {blob: other.index for other in reversed(model.layers) for blob in other.inputs}
    add_blobs(page, "Inputs", model, layer.inputs, producers_of(model))
    add_blobs(page, "Outputs", model, layer.outputs, consumers)
    if layer.parameters or layer.flops:
        page.section("Parameters", WIDE_NAME_SHARE)
    for name, value in layer.parameters.items():
        page.pair(name, value or "none")
    if layer.flops:
        page.pair("FLOPs", format_operations(layer.flops))
    _weights(page, model, layer, weights)
    _other_runs(page, state, layer)
    if layer.text:
        page.section("In the file" if layer.line is None else f"Line {layer.line} of the file")
        page.code(layer.text)


def producers_of(model: ModelInfo) -> dict[str, int]:
    return {blob: layer.index for layer in model.layers for blob in layer.outputs}


def add_blobs(page: Page, title: str, model: ModelInfo, names: tuple[str, ...], targets: Mapping[str, int]) -> None:
    if names:
        page.section(title, WIDE_NAME_SHARE)
    for name in names[:MOST_ROWS]:
        shape = "unknown shape"
        if blob := model.blobs.get(name):
            shape = shape_text(blob.shape) + ("" if blob.dtype is DType.FLOAT else f" {blob.dtype}")
        page.pair(name, shape, link=f"layer:{targets[name]}" if name in targets else "")
    page.more(len(names))


def _figures(page: Page, state: State, layer: LayerInfo) -> None:
    step = state.comparison.current_steps.get(layer.index)
    if state.current is None or step is None:
        return
    before = state.comparison.compared_steps.get(layer.index)
    page.section(f"Run {state.comparison.title}")
    page.line(state.current.run.device)
    for key in _FIGURES:
        value = step.shown(key)
        if value or (value == 0 and key in ("time_ms", "rel_error")):
            change = _change(key, before, step) if before else None
            page.pair(COLUMNS[key].label, COLUMNS[key].unit.format(value), change)
    if stored := [*filter(None, (step.engine, step.precision, step.pack and f"pack{step.pack}", step.storage))]:
        page.pair("Ran as", " ".join(map(str, stored)))
    if step.note:
        page.line(step.note)


def _change(key: str, before: Step, step: Step) -> ChangeText | None:
    old, new = getattr(before, key), getattr(step, key)
    if key == "time_ms":
        return time_change(before, step)
    if old == new:
        return None
    if COLUMNS[key].unit is Unit.BYTES:
        return size_change(old, new)
    return error_change(old, new) if COLUMNS[key].unit is Unit.ERROR else None


def _other_runs(page: Page, state: State, layer: LayerInfo) -> None:
    for entry in reversed(state.runs[-MOST_ROWS:]):
        wanted = entry is not state.current and (entry in state.pinned or state.comparison.is_related(entry))
        if wanted and (step := state.comparison.steps(entry).get(layer.index)):
            page.section(f"Run {entry.label}".replace(",", ", "))
            page.line(entry.run.device)
            for key in ("time_ms", "output_bytes", "rel_error", "kernel"):
                if text := COLUMNS[key].unit.format(step.shown(key)):
                    page.pair(COLUMNS[key].label, text)


def _weights(page: Page, model: ModelInfo, layer: LayerInfo, summaries: Mapping[str, WeightSummary] | str) -> None:
    for position, block in enumerate(layer.weights):
        page.section(f"Weights: {block.name}" + ("" if model.weights_path else " (seeded)"))
        page.pair("Shape", shape_text(block.shape))
        page.pair("Stored as", f"{block.encoding}, {format_bytes(block.bytes)}")
        if isinstance(summaries, str):
            page.line(summaries)
        elif summary := summaries.get(block.name):
            if summary.histogram:
                page.pair("Mean", f"{summary.mean:.3g} ± {summary.deviation:.3g}")
                page.pair("Range", f"{summary.minimum:.4g} to {summary.maximum:.4g}")
                page.pair("Zeros", f"{summary.zero_share:.1%}")
                page.image(f"weights:{position}")
            if summary.nonfinite:
                page.line(f"{summary.nonfinite:,} values are NaN or infinite.", "error")
