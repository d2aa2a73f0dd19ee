"""Rewrites a model into one that computes the same with fewer layers, and that today's ncnn loads."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ...ir.tensor import Shape
from ...model.checks import resolve_blobs
from ...model.graph import HINTS_ID, Model
from ...model.rewrite import with_settings
from ...model.shapes import declared_shapes, declaring_by_name
from . import activations, affine, constants, idle, repairs, windows  # noqa: F401 - importing registers their rules
from .draft import Draft
from .rules import RULES, Rule, Stage


@dataclass(frozen=True)
class Optimized:
    model: Model
    places: dict[int, range]  # for each old layer's index, those of the layers in its place
    changes: Counter[str]  # how often each rule applied


def repaired(model: Model, blobs: Sequence[str] = ()) -> Optimized:
    """Only what it takes to run: the model cut at `blobs`, with the repairs. This needs no shapes."""
    draft = Draft(_without_hints(model), resolve_blobs(model, blobs or _real_outputs(model)))
    changes = _apply(draft, RULES[Stage.REPAIR])
    return Optimized(*draft.finished(), changes)


def optimized(model: Model, shapes: Mapping[str, Shape], blobs: Sequence[str] = ()) -> Optimized:
    """`shapes` are the inputs'. The result serves other sizes too."""
    draft, changes = Draft(model, resolve_blobs(model, blobs)), Counter[str]()
    draft.learn_shapes(shapes)
    stages = [rules for stage, rules in RULES.items() if stage is not Stage.REPAIR]
    while found := sum((_apply(draft, rules) for rules in stages), Counter[str]()):
        changes += found
    return Optimized(*draft.finished(), changes)


def _apply(draft: Draft, rules: Mapping[Rule, str]) -> Counter[str]:
    changes: Counter[str] = Counter()
    while True:
        applied = [next((text for rule, text in rules.items() if rule(draft, x)), "") for x in draft.layers()]
        draft.drop_unread()
        if not any(applied):
            return changes
        changes.update(filter(None, applied))


def _without_hints(model: Model) -> Model:
    """A converter's notes of shapes would be stale or missing for changed layers. An Input's become its parameters."""
    declared, changes = declared_shapes(model), {}
    for layer in model.layers:
        if HINTS_ID in layer.params and layer.op:
            extents = declaring_by_name(declared.get(layer.outputs[0], ())) if layer.type == "Input" else {}
            changes[layer.index] = [with_settings(layer, {}, **extents)]
    return model.rewritten(changes)[0]


def _real_outputs(model: Model) -> list[str]:
    """Without the constants and inputs that a converter left unread."""
    return [blob for blob in model.outputs if model.producers[blob].inputs]
