"""Rewrites a model into one that computes the same with fewer layers, and that today's ncnn loads."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from ...formats.corrections import corrections
from ...ir.tensor import Shape
from ...model.checks import check_request, require_writable, resolve_blobs
from ...model.graph import HINTS_ID, Layer, Model
from ...model.rewrite import with_settings
from ...model.shapes import declared_shapes, declaring_by_name
from ...support.errors import Remedy
from . import activations, affine, constants, idle, repairs, windows  # noqa: F401 - importing registers their rules
from .draft import Draft, kept_layers
from .extents import proven_extents
from .rules import RULES, Rule, Stage


@dataclass(frozen=True)
class Optimized:
    """A rewritten model. If there are no `changes`, it is the very model that was given."""

    model: Model
    places: dict[int, range]  # for each old layer's index, those of the layers in its place
    changes: Counter[str]  # how often each kind of change was made


def repaired(model: Model, blobs: Sequence[str] = ()) -> Optimized:
    """Mends what ncnn would reject or misread, and cuts the model at `blobs` if there are any. It needs no shapes.

    Raises `ModelError` for a fault that it cannot mend in a layer that stays.
    """
    outputs = resolve_blobs(model, blobs)
    unmendable = [error for error in model.errors if error.remedy is not Remedy.OPTIMIZE]
    require_writable(kept_layers(model, outputs), unmendable)
    changes = Counter(corrections(model.uncut or model))
    plain = _without_hints(model, changes)
    draft = Draft(plain, outputs)
    changes += _apply(draft, RULES[Stage.REPAIR])
    require_writable([layer for layer in draft.layers() if layer.op is None], model.errors)
    return _finished(model, draft, changes)


def optimized(model: Model, shapes: Mapping[str, Shape], blobs: Sequence[str] = ()) -> Optimized:
    """Merges and drops layers. `shapes` gives the inputs one size, but the result is right at every size.

    Raises `ModelError` if the model cannot give `blobs`, by default its outputs, at that size.
    """
    outputs = resolve_blobs(model, blobs)
    computed = [blob for blob in outputs if blob not in model.inputs]  # an input that nothing reads needs no shape
    _, inference = check_request(model, shapes, computed)
    draft, changes = Draft(model, outputs, proven_extents(model, inference.shapes)), Counter[str]()
    stages = [rules for stage, rules in RULES.items() if stage is not Stage.REPAIR]
    while found := sum((_apply(draft, rules) for rules in stages), Counter[str]()):
        changes += found
    return _finished(model, draft, changes)


def _apply(draft: Draft, rules: Mapping[Rule, str]) -> Counter[str]:
    """Passes over the draft until no rule applies any more. Returns how often each rule's sentence did."""
    changes: Counter[str] = Counter()
    while applied := [sentence for layer in draft.layers() for sentence in _apply_at(draft, layer, rules)]:
        draft.drop_unread()
        changes.update(applied)
    return changes


def _apply_at(draft: Draft, layer: Layer, rules: Mapping[Rule, str]) -> Iterator[str]:
    """Applies rules to a layer and to each that takes its place, and yields their sentences.

    A layer can so absorb a long row of others in one pass over the draft, and not in a pass for each.
    """
    while layer.outputs and (sentence := next((text for rule, text in rules.items() if rule(draft, layer)), "")):
        yield sentence
        heir = draft.producer(layer.outputs[0])
        if heir is layer or heir.index != layer.index:
            return
        layer = heir


def _finished(model: Model, draft: Draft, changes: Counter[str]) -> Optimized:
    result, places, own_changes = draft.finished()
    if not (changes := changes + own_changes):
        return Optimized(model, {index: range(index, index + 1) for index in places}, changes)
    # Even if only spellings changed, ncnn must not be given the old files in its name.
    return Optimized(replace(result, source=b"", weights_path=None, problems=tuple(result.errors)), places, changes)


def _without_hints(model: Model, changes: Counter[str]) -> Model:
    """Drops the shape hints, which fit only one size, and counts that. An Input keeps its shape as parameters."""
    declared, layers = declared_shapes(model), {}
    for layer in model.layers:
        if HINTS_ID in layer.params and layer.op:
            extents = declaring_by_name(declared.get(layer.outputs[0], ())) if layer.type == "Input" else {}
            layers[layer.index] = [with_settings(layer, {}, **extents)]
            changes["A layer's shape hints were dropped"] += 1
    return model.rewritten(layers)[0]
