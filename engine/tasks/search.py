"""Finds a small set of masks that passes a test, in few trials."""

from collections.abc import Callable, Sequence

from ..model.graph import Layer, Model
from ..runners.ncnn.masks import Masks, applicable

Test = Callable[[Masks], bool]

_GROWTH = 4


def grow(start: Masks, suspects: Sequence[Layer], choices: Sequence[int], passes: Test) -> Masks | None:
    """`start`, which fails, with the cheapest of `choices` that can pass added on few of `suspects`.

    The likeliest suspects come first. A poor order costs trials in proportion to the logarithm of their number.
    """
    for choice in choices:

        def masked(layers: Sequence[Layer], choice: int = choice) -> Masks:
            return {**start, **{x.index: start.get(x.index, 0) | applicable(x, choice) for x in layers}}

        affected = [layer for layer in suspects if applicable(layer, choice)]
        if affected and passes(masked(affected)):
            count = 1
            while not passes(masked(affected[:count])):
                count *= _GROWTH
            return masked(_needed([], affected[:count], lambda layers: passes(masked(layers))))
    return None


def _needed(kept: list[Layer], group: list[Layer], passes: Callable[[list[Layer]], bool]) -> list[Layer]:
    """The part of `group` that `kept` needs, given that it fails alone and passes with all (QuickXplain)."""
    if len(group) == 1:
        return group
    head, tail = group[: len(group) // 2], group[len(group) // 2 :]
    if passes(kept + head):
        return _needed(kept, head, passes)
    tail = _needed(kept + head, tail, passes)
    return tail if passes(kept + tail) else _needed(kept + tail, head, passes) + tail


def prune(model: Model, masks: Masks, choices: Sequence[int], passes: Test) -> Masks:
    """Drops or cheapens masks until none can be. Errors can cancel, so one pass does not prove that."""
    while True:
        before = masks
        for index in sorted(masks, reverse=True):
            others = {other: mask for other, mask in masks.items() if other != index}
            for choice in [0, *choices]:
                cheaper = applicable(model.layers[index], choice)
                if cheaper == masks[index]:
                    break
                if passes(trial := {**others, index: cheaper} if cheaper else others):
                    masks = trial
                    break
        if masks == before:
            return masks
