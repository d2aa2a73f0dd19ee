"""Findings on where a model differs from the file that it came from. They replace those that blame an engine."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from enum import Enum
from math import isclose, isfinite, prod

import numpy as np

from ..config import Config
from ..ir.tensor import UNKNOWN, Array, format_shape
from ..judge.limits import DEFAULT_MAX_ERROR, poor_metrics
from ..judge.pairing.twins import Twin, rounding_of, squeezed
from ..judge.pairing.walk import Departure, Pairing
from ..model.graph import Encoding, Layer, Model
from ..ops.base import Role
from ..results.run import Finding, Importance, Kind, Run, layer_steps
from ..runners.original import Original
from ..support.phrases import counted, listed
from ..support.units import format_error
from .evidence import with_findings
from .made_up import marked

_LEAST_SHARE = 0.25  # of the blobs that twins pair
_UNRELATED = 0.5  # the error of outputs that have nothing to do with each other
_MOST_DEPARTURES, _MOST_NAMED = 3, 3
_LEAST_NORMAL_HALF = float(np.finfo(np.float16).smallest_normal)
_FOLDED = ("BatchNorm", "BatchNormalization", "Scale")  # converters multiply these into the weights before them


def restated(model: Model, run: Run, blobs: Sequence[str], pairing: Pairing) -> Run:
    """Returns the run with its findings rewritten for a baseline that is another file, and unpaired layers noted."""
    layers, name = model.ancestors(blobs), pairing.original.graph.path.name
    unpaired_layers = {layer.index for layer in layers if not any(blob in pairing.twins for blob in layer.outputs)}
    steps = tuple(
        replace(step, note="; ".join(filter(None, (step.note, f"no twin in {name}"))))
        if step.kind is Kind.LAYER and step.layer_index in unpaired_layers and not pairing.by_name
        else step
        for step in run.steps
    )
    kept = [replace(x, text=x.text.replace(run.baseline, name)) for x in run.findings if _holds(x, run, pairing)]
    return with_findings(replace(run, steps=steps), [*_findings(model, run, layers, blobs, pairing, kept), *kept])


def _holds(finding: Finding, run: Run, pairing: Pairing) -> bool:
    """Whether a finding still holds, which it does not if the difference between the two files explains it."""
    if finding.layer_index in pairing.departures and (finding.fixable or finding.topic in ("diverges", "nonfinite")):
        return False
    if finding.topic != "diverges":
        return finding.topic != "rounding"
    index = finding.layer_index or 0
    return (layer_steps(run)[index].local_rel_error or 0) > max(DEFAULT_MAX_ERROR, 2 * pairing.errors.get(index, 0))


def _findings(
    model: Model, run: Run, layers: Sequence[Layer], blobs: Sequence[str], pairing: Pairing, kept: Sequence[Finding]
) -> Iterator[Finding]:
    """Yields what the pairing shows: wrong outputs, departing layers, and last how much of the model was paired."""
    original, twins, error = pairing.original, pairing.twins, run.output_error
    name, made = original.graph.path.name, [blob for layer in layers for blob in layer.outputs]
    if pairing.by_name and error is not None:
        text = f"The outputs differ from those of the same names in {name} by {format_error(error)}."
        text += " Inner blobs are not compared, since quantizing or tuning may have changed them."
        harmful = error > max(map(rounding_of, layers)).of_a_model or bool(poor_metrics(run.metrics))
        yield Finding("twins", Importance.NOTABLE if harmful else Importance.ORDINARY, text)
        return
    paired = f"{sum(blob in twins for blob in made):,} of {counted(len(made), 'blob')}"
    is_seeded = original.graph.is_seeded and not model.is_seeded
    seeded = " It has no weights file, so its weights are made up." if is_seeded else ""
    computed = [blob in twins for layer in layers if layer.inputs and layer.type != "Split" for blob in layer.outputs]
    few = sum(computed) < _LEAST_SHARE * len(computed) and original.is_connected
    if not twins or (few and (error is None or error > _UNRELATED)):
        text = f"The model and {name} are no twins: only {paired} pair. Is it the right file?{seeded}"
        yield Finding("twins", Importance.SERIOUS, text)
        return
    yield from _other_shapes(model, run, blobs, pairing)
    rounding = max(map(rounding_of, (*layers, *original.graph.layers)))
    harmful = error is None or error > rounding.of_a_model or bool(poor_metrics(run.metrics))
    mistaken = [_mistaken(model, blob, pairing) for blob in blobs if blob in pairing.mistaken and harmful]
    yield from mistaken[:_MOST_DEPARTURES]
    blamed = {finding.layer_index for finding in mistaken}
    departures = [pairing.departures[index] for index in sorted(pairing.departures) if index not in blamed]
    for at, departure in enumerate(departures[:_MOST_DEPARTURES]):
        text = _departure(model, pairing, departure, "is the first layer that departs" if not at else "also departs")
        if not at:
            how_far = "off by" if harmful else "still within"
            text += f" The outputs are {how_far} {format_error(error)}." if error and isfinite(error) else ""
            text += seeded
            if len(departures) > _MOST_DEPARTURES:
                text += f" In all, {len(departures):,} layers depart."
        yield Finding("diverges", Importance.SERIOUS if harmful else Importance.NOTABLE, text, departure.layer.index)
    explained = departures or mistaken or any(finding.topic in ("diverges", "nonfinite") for finding in kept)
    if error is not None and not (explained or run.unjudged):
        if harmful and not any(finding.topic == "rounding" for finding in run.findings):
            yield marked(_accumulated(model, run, pairing), run)
        else:
            cause = " That is ordinary rounding"
            if rounding.name and not harmful:
                cause += f" for {rounding.name}"
            text = f"within {format_error(error)} of {name}.{cause}." if error else f"exactly those of {name}."
            yield marked(Finding("rounding", Importance.ORDINARY, f"The outputs are {text}"), run)
    remarks = [f'"{x}" has its axes in another order there.' for x in blobs if x in twins and twins[x].axes]
    ends = [x for x in blobs if x in twins and x in model.outputs and twins[x].name not in original.output_names]
    remarks += [f'The original goes on after output "{x}", which is its "{twins[x].name}".' for x in ends]
    if unjudged := [blob for blob in blobs if blob not in twins and blob not in pairing.counterparts]:
        remarks.append(f"It has nothing for {listed(unjudged)}: choose the blobs to judge.")
    elif run.unjudged:
        remarks.append(f"That proves nothing here: {run.unjudged}.")
    text = " ".join([f"{paired} have a twin in {name}.", *remarks])
    yield Finding("twins", Importance.NOTABLE if remarks else Importance.ORDINARY, text)


def _mistaken(model: Model, blob: str, pairing: Pairing) -> Finding:
    """Describes an output that has the right values, but in the wrong order or under the wrong name."""
    twin, name = pairing.mistaken[blob], pairing.original.graph.path.name
    if twin.axes:
        text = f'Output "{blob}" has its axes in another order than in {name}, so an app would misread it.'
    else:
        text = f'Output "{blob}" is not "{blob}" of {name}: it equals "{twin.name}" there.'
    return Finding("diverges", Importance.SERIOUS, text, model.producers[blob].index)


def _other_shapes(model: Model, run: Run, blobs: Sequence[str], pairing: Pairing) -> Iterator[Finding]:
    """Names the outputs whose shapes are not the original's. Extents of 1 do not count."""
    for blob in blobs:
        if blob in model.outputs and blob in pairing.counterparts and blob in run.info.blobs:
            ours, (name, theirs) = run.info.blobs[blob].shape, pairing.counterparts[blob]
            if UNKNOWN not in ours and squeezed(ours) != squeezed(theirs):
                text = f'Output "{blob}" has another shape than the original\'s "{name}": '
                text += f"{format_shape(ours)} in place of {format_shape(theirs)}."
                importance = Importance.NOTABLE if prod(ours) == prod(theirs) else Importance.SERIOUS
                yield Finding("twins", importance, text, model.producers[blob].index)


def _accumulated(model: Model, run: Run, pairing: Pairing) -> Finding:
    index = max(pairing.errors, key=pairing.errors.__getitem__)
    text = (
        f"The outputs are off by {format_error(run.output_error or 0)}, though in fp32 no layer departs from "
        f"{pairing.original.graph.path.name} by more than its rounding. The most is at {model.layers[index]} "
        f"({format_error(pairing.errors[index])})."
    )
    if narrow := Config.parse(run.config).precision != "fp32":
        text += f" Profile against the reference to see what {run.config} adds."
    return Finding("diverges", Importance.SERIOUS, text, index, fixable=narrow)


def _departure(model: Model, pairing: Pairing, departure: Departure, verb: str) -> str:
    layer, original, (ours, theirs) = departure.layer, pairing.original, departure.shapes
    by = f"by {format_error(departure.error)}"
    if ours != theirs:
        by = f"giving {format_shape(ours)} in place of {format_shape(theirs)}"
    text = f"{layer} {verb} from {original.graph.path.name}, {by}."
    if unseen := _unpaired_before(model, layer, pairing.twins):
        text += f" The cause may also lie in {counted(len(unseen), 'layer')} before it with no twin, from {unseen[0]}."
    if not original.is_connected:
        return f'{text} Its twin is "{departure.nodes[-1].name}".'
    if departure.skipped:
        return f"{text} It lacks what the original applies next: {_named(departure.skipped)}."
    changes = [*_parameters(layer, departure.nodes, original), *_weights(layer, departure.nodes, original)]
    wording = "" if changes or len(departure.nodes) > 1 else original.wording(departure.nodes[0])
    text += f" In its place, the original has {_named(departure.nodes)}{f' ({wording})' if wording else ''}."
    return text + "".join(f" {change}." for change in changes[:_MOST_NAMED])


def _unpaired_before(model: Model, layer: Layer, twins: Mapping[str, Twin]) -> list[Layer]:
    wanted, found = set(layer.inputs), []
    for earlier in reversed(model.layers[: layer.index]):
        if any(blob in wanted and blob not in twins for blob in earlier.outputs):
            if earlier.type not in ("Input", "Split"):
                found.append(earlier)
            wanted.update(earlier.inputs)
    return found[::-1]


def _named(nodes: Sequence[Layer]) -> str:
    if len(nodes) > _MOST_NAMED:
        return f"{len(nodes)} nodes, from {nodes[0]} to {nodes[-1]}"
    return ", then ".join(map(str, nodes))


def _parameters(layer: Layer, nodes: Sequence[Layer], original: Original) -> Iterator[str]:
    """Yields a sentence for each parameter of the layer that differs from that of the most similar node."""
    assert layer.op is not None
    names, alike = layer.op.declared().keys(), [x for x in reversed(nodes) if x.op is None or x.type == layer.type]
    theirs = max(map(original.settings, alike), key=lambda settings: len(names & settings.keys()), default={})
    for key, ours in layer.op.settings().items():
        if key in theirs and not _same(ours, theirs[key]):
            yield f"Its {layer.op.declared()[key]} is {_spelt(ours)}, against {_spelt(theirs[key])}"


def _same(ours: object, theirs: object) -> bool:
    if isinstance(ours, float) and isinstance(theirs, float):
        return isclose(ours, theirs, rel_tol=1e-5)
    return ours == theirs or _spelt(ours) == _spelt(theirs)


def _spelt(value: object) -> str:
    if isinstance(value, Enum):
        return value.name.lower().replace("_", " ")
    if isinstance(value, tuple):
        return ",".join(map(_spelt, value)) or "empty"
    return f"{value:g}" if isinstance(value, float | int) else str(value)


def _weights(layer: Layer, nodes: Sequence[Layer], original: Original) -> Iterator[str]:
    """Yields a sentence for each block of weights that matches none of the nodes' weights, in any order of axes."""
    assert layer.op is not None
    if any(node.type in _FOLDED for node in nodes[1:]):
        return
    names = [name for node in nodes for name in (*node.inputs, *node.outputs) if name in original.constants]
    theirs = [*original.run({}, names).values(), *(_dequantized(node, x.name) for node in nodes for x in node.blocks)]
    for block in layer.op.blocks():
        if block.role in (Role.WEIGHT_SCALE, Role.BLOB_SCALE, Role.INVERSE_SCALE, Role.PACKED):
            continue
        ours, rounding = _dequantized(layer, block.name), rounding_of(layer).of_a_layer
        alike = [x for x in theirs if isinstance(x, np.ndarray) and x.size == prod(block.shape)]
        if not alike or (error := _least_error(ours, alike)) <= rounding:
            continue
        text = f"Its {block.name.replace('_', ' ')} values differ by {format_error(error)}"
        if any(stored.name == block.name and stored.encoding is Encoding.FP16 for stored in layer.blocks):
            zeroed = [np.where(np.abs(x) < _LEAST_NORMAL_HALF, 0, x) for x in alike]
            if _least_error(ours, zeroed) <= rounding:
                text += (
                    ", since those under 6.1e-05 became zero in fp16. Convert with fp32 weights, as by pnnx's fp16=0"
                )
        yield text
    if layer.op.quantizes:
        yield "It computes in int8"


def _least_error(ours: Array, candidates: Sequence[Array]) -> float:
    """Returns the error against the nearest of some arrays of the same size, each in its best order of axes."""
    plain, errors = Twin("", ours.shape, ours.dtype), []
    for theirs in candidates:
        way = min([plain, *plain.permutations(theirs.shape)], key=lambda way: way.rough_error(ours, theirs))
        errors.append(way.error(ours, theirs))
    return min(errors)


def _dequantized(layer: Layer, block: str) -> Array:
    """Returns a block's values, with int8 weights scaled back to real numbers."""
    assert layer.op is not None
    values = layer.op.read(block)
    if values.dtype == np.int8 and "weight_scale" in layer.op.weights:
        scales = layer.op.read("weight_scale").reshape(-1, 1)
        return (values.reshape(len(scales), -1) / np.where(scales, scales, 1)).reshape(values.shape)
    return values
