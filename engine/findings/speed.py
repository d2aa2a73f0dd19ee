"""Time that a run spends on other things than its arithmetic, and that a change to the model could save."""

from collections.abc import Iterator

from ..model.graph import Layer, Model
from ..model.int8 import products_of, source_of
from ..ops.fused import Linear
from ..results.run import Finding, Importance, Kind, Step
from ..support.errors import Remedy
from ..support.phrases import counted
from .evidence import Evidence, by_cost, cost_of, named, share_of

_WORTH_MENTION = 0.01  # of the run's time
_WORTH_INT8 = 1e8  # FLOPs
_PACK = 4  # on ARM and on Vulkan
_CONVOLUTIONS = {"Convolution", "ConvolutionDepthWise", "Deconvolution", "DeconvolutionDepthWise"}


def findings(evidence: Evidence) -> Iterator[Finding]:
    """Those that would save most come first."""
    found = (finder(evidence) for finder in (_crossings, _conversions, _unpacked, _mergeable, _in_float))
    yield from sorted(filter(None, found), key=lambda finding: -(finding.saves_ms or 0))


def _time_of(steps: list[Step]) -> float | None:
    return sum(step.time_ms or 0 for step in steps) or None


def _costliest(steps: list[Step]) -> Step:
    return max(steps, key=lambda step: step.time_ms or 0)


def _crossings(evidence: Evidence) -> Finding | None:
    engine, traits = evidence.config.engine, evidence.config.traits
    strays = [step for step in evidence.layers.values() if step.engine not in ("", engine) and step.type != "Input"]
    if not (strays := [step for step in strays if step.kernel or traits.is_ncnn]):
        return None
    model, step = evidence.model, _costliest(strays)
    theirs = list(map(evidence.layer, strays))
    moved = {source_of(model, blob) for layer in theirs for blob in (*layer.inputs, *layer.outputs)}
    served = {layer.index for layer in theirs} | {model.producers[blob].index for blob in moved}
    made = {blob for layer in theirs for blob in layer.outputs}
    moves = [
        row
        for row in evidence.run.steps
        if row.kind is not Kind.LAYER
        if not _sources(model, row).isdisjoint(made | moved if row.layer_index in served else made)
    ]
    if not traits.on_gpu and share_of(strays + moves) < _WORTH_MENTION:
        return None
    leave = "the GPU for the CPU" if traits.on_gpu else "the engine for NumPy"
    who = f"{named(step)} leaves" if len(strays) == 1 else f"{len(strays)} layers, such as {named(step)}, leave"
    text = f"{who} {leave}{f' ({step.note})' if step.note else ''}."
    if step.time_ms is not None:
        text += f" {'With its transfers and conversions, that' if moves else 'That'} takes {cost_of(strays + moves)}."
    return Finding("crossing", by_cost(strays + moves), text, step.layer_index, saves_ms=_time_of(strays + moves))


def _sources(model: Model, row: Step) -> set[str]:
    """Returns the blobs that a transfer or a conversion moves, as they are named before any Split."""
    blobs = [row.output] if row.output in model.producers else row.output.split(";")
    return {source_of(model, blob) for blob in blobs if blob in model.producers}


def _conversions(evidence: Evidence) -> Finding | None:
    steps = [step for step in evidence.run.steps if step.kind is Kind.CONVERT]
    if share_of(steps) < _WORTH_MENTION:
        return None
    step = _costliest(steps)
    text = (
        f"Changes of packing or precision take {cost_of(steps)}, in {counted(len(steps), 'step')}. "
        f"The costliest serves {named(step)} ({step.note})."
    )
    return Finding("conversion", by_cost(steps), text, step.layer_index, saves_ms=_time_of(steps), remedy=Remedy.TUNE)


def _unpacked(evidence: Evidence) -> Finding | None:
    """Convolutions whose channels cannot be packed. The last ones are left out: their width is that of the results."""
    counts = {
        layer.index: layer.op.num_output
        for layer in map(evidence.layer, evidence.layers.values())
        if isinstance(layer.op, Linear) and layer.type in _CONVOLUTIONS
        if layer.op.num_output > _PACK and layer.op.num_output % _PACK and _feeds_weights(evidence.model, layer)
    }
    steps = [evidence.layers[index] for index in counts]
    untimed = any(step.time_ms is None for step in steps)
    if not steps or (share_of(steps) < _WORTH_MENTION and not untimed):
        return None
    step = _costliest(steps)
    count = counts[step.layer_index or 0]
    more = f", like {counted(len(steps) - 1, 'other layer')}" if len(steps) > 1 else ""
    text = f"{named(step)} has {count} channels, which ncnn cannot pack by {_PACK}{more}."
    text += "" if untimed else f" Such layers take {cost_of(steps)}."
    text += f" With {count + -count % 8} channels, it would pack on every phone."
    return Finding("packing", by_cost(steps), text, step.layer_index, saves_ms=_time_of(steps), remedy=Remedy.TUNE)


def _feeds_weights(model: Model, layer: Layer) -> bool:
    seen, pending = {layer}, [layer]
    while pending:
        readers = {reader for blob in pending.pop().outputs for reader in model.consumers.get(blob, ())} - seen
        if any(isinstance(reader.op, Linear) for reader in readers):
            return True
        seen |= readers
        pending += readers
    return False


def _mergeable(evidence: Evidence) -> Finding | None:
    gone = (step for index, step in evidence.layers.items() if index in evidence.mergeable)
    if not (steps := [step for step in gone if step.type not in ("Split", "MemoryData")]):
        return None
    step = _costliest(steps)
    text = f"Optimizing the model would merge away {counted(len(steps), 'layer')}, such as {named(step)}."
    if share_of(steps) >= _WORTH_MENTION:
        text += f" Here, that would save up to {cost_of(steps)}."
    elif step.time_ms is not None and evidence.config.fuse == "off":
        return None
    importance = by_cost(steps) if step.time_ms else Importance.ORDINARY
    return Finding("merge", importance, text, step.layer_index, saves_ms=_time_of(steps), remedy=Remedy.TUNE)


def _in_float(evidence: Evidence) -> Finding | None:
    """It names no saving, since only `tune` can measure one."""
    steps = [evidence.layers[index] for index in products_of(evidence.model) if index in evidence.layers]
    if evidence.config.on_gpu or evidence.run.info.flops < _WORTH_INT8 or share_of(steps) < 0.5:
        return None
    if any(step.precision == "int8" for step in evidence.layers.values()):
        return None
    text = f"Layers that could be in int8 take {cost_of(steps)}. With a limit, tuning finds those that gain by it."
    return Finding("float", Importance.ORDINARY, text, _costliest(steps).layer_index, remedy=Remedy.TUNE)
