"""The inspector's page while no layer is selected: where the run's time, memory and error come from, and the model."""

from collections import Counter
from heapq import nlargest

from ....engine.model.changes import Diff
from ....engine.results.matrix import NOISE
from ....engine.results.run import Kind, ModelInfo, Run, Step
from ....engine.support.units import format_bytes, format_error, format_number, format_time, marked
from ...widgets.figures import flops_text, printable
from ...widgets.groups import by_stage
from .differences import add_differences
from .page import MOST_ROWS, WIDE_NAME_SHARE, Page, add_blobs, producers_of

_RANKED = 3
_MOST_STAGED = 3000  # layers; dividing more would stall the window after each run
_LONGEST_NAME = 18


def overview_page(model: ModelInfo, run: Run | None, diff: Diff | None = None) -> Page:
    page = Page()
    if diff:
        add_differences(page, diff)
    if run:
        _slowest(page, run)
        if len(model.layers) <= _MOST_STAGED:
            _slowest_stages(page, run)
        _peak(page, run)
        _errors(page, run)
    if run or diff:
        page.section("Model")
    page.pair("Layers", format_number(len(model.layers)))
    page.pair("FLOPs", flops_text(model) or ("needs an input shape" if model.unshaped_inputs else "unknown"))
    page.pair("Weights", format_bytes(model.weight_bytes) + ("" if model.weights_path else ", seeded"))
    producers = producers_of(model)
    add_blobs(page, "Inputs", model, model.inputs, producers)
    add_blobs(page, "Outputs", model, model.outputs, producers)
    if model.metadata:
        page.section("From its metadata")
        page.line(str(model.metadata), "text")
    page.section("Layer types")
    types = Counter(layer.type for layer in model.layers)
    for name, count in types.most_common(MOST_ROWS):
        page.line(f"{count:,} × {name}", "text")
    page.more(len(types))
    page.section("Files")
    for path in filter(None, (model.path, model.weights_path)):
        page.line(path)
    return page


def _link(page: Page, step: Step, figure: str, prefix: str = "") -> None:
    page.pair(prefix + printable(step.layer, _LONGEST_NAME - len(prefix)), figure, link=f"layer:{step.layer_index}")


def _top(run: Run, key: str) -> list[Step]:
    measured = (step for step in run.steps if step.kind is Kind.LAYER and getattr(step, key))
    return nlargest(_RANKED, measured, key=lambda step: getattr(step, key))


def _slowest(page: Page, run: Run) -> None:
    if steps := _top(run, "time_ms"):
        page.section("Slowest layers", WIDE_NAME_SHARE)
    for step in steps:
        _link(page, step, _time_text(step.shown("time_ms"), step.time_share))


def _slowest_stages(page: Page, run: Run) -> None:
    """Each stage links to its slowest layer."""
    names = by_stage(run.info)
    stages: dict[str, list[Step]] = {}
    for step in run.steps:
        if step.time_ms and step.layer_index is not None:
            stages.setdefault(names[step.layer_index], []).append(step)
    if len(stages) < 2:
        return
    page.section("Slowest stages", WIDE_NAME_SHARE)
    times = {name: sum(step.time_ms or 0 for step in steps) for name, steps in stages.items()}
    for name in nlargest(_RANKED, times, key=times.__getitem__):
        slowest = max(stages[name], key=lambda step: step.time_ms or 0)
        share = sum(step.time_share or 0 for step in stages[name])
        time = marked(times[name], any(step.emulated for step in stages[name]))
        page.pair(name, _time_text(time, share), link=f"layer:{slowest.layer_index}")


def _time_text(time: float | None, share: float | None) -> str:
    return format_time(time or 0) + (f" · {share:.0%}" if share else "")


def _peak(page: Page, run: Run) -> None:
    """The step at which the most memory is in use, and what that memory holds."""
    steps = [step for step in run.steps if step.live_bytes and step.layer_index is not None]
    if not steps:
        return
    peak = max(steps, key=lambda step: (step.live_bytes or 0) + (step.workspace_bytes or 0))
    parts = {
        "Live blobs": peak.live_bytes or 0,
        "Workspace": peak.workspace_bytes or 0,
        "All layers' weights": sum(step.weight_bytes or 0 for step in run.steps),
    }
    # A layer of several kernels counts all their values as alive, though some take turns in one place.
    rest = run.peak_bytes - sum(parts.values()) if run.peak_bytes else 0
    parts["Reserved, but idle" if rest > 0 else "Reused in the layer"] = rest
    page.section("Peak memory", WIDE_NAME_SHARE)
    _link(page, peak, format_bytes(sum(parts.values())), "At ")
    for name, size in parts.items():
        if size:
            page.pair(name, f"−{format_bytes(-size)}" if size < 0 else format_bytes(size))


def _errors(page: Page, run: Run) -> None:
    if not (steps := [step for step in _top(run, "local_rel_error") if (step.local_rel_error or 0) > NOISE]):
        return
    page.section("Layers that add the most error", WIDE_NAME_SHARE)
    for step in steps:
        _link(page, step, format_error(step.local_rel_error or 0))
    if run.subject and not any(item.file or item.npy for item in run.subject.inputs):
        page.line("The input is made up: try a real one too.")
