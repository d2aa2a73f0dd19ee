"""Finds the cheapest set of per-layer choices that passes a test, in few trials."""

from collections.abc import Callable, Mapping, Sequence

Choices = Mapping[int, int]
"""By layer index, what is chosen for it, as flags, such as the bits of a mask."""

Test = Callable[[Choices], bool]

Spent = Callable[[], bool]
"""Whether the trials are used up. What passes is then returned as it is, with choices that it might do without."""

_GROWTH = 4


def grow(
    start: Choices, suspects: Sequence[int], options: Sequence[Choices], passes: Test, spent: Spent
) -> Choices | None:
    """`start`, which fails, with the cheapest of `options` that can pass added on few of `suspects`.

    An option holds the layers that it would change. The cheapest options and the likeliest suspects come first; a
    poor order of suspects costs trials in proportion to the logarithm of their number.
    """
    for option in options:

        def chosen(layers: Sequence[int], option: Choices = option) -> Choices:
            return {**start, **{index: start.get(index, 0) | option[index] for index in layers}}

        affected = [index for index in suspects if index in option]
        if affected and passes(chosen(affected)):
            count = 1
            while not passes(chosen(affected[:count])):
                count *= _GROWTH
            return chosen(_needed([], affected[:count], lambda layers: passes(chosen(layers)), spent))
    return None


def _needed(kept: list[int], group: list[int], passes: Callable[[list[int]], bool], spent: Spent) -> list[int]:
    """The part of `group` that `kept` needs, given that it fails alone and passes with all (QuickXplain)."""
    if len(group) == 1 or spent():
        return group
    head, tail = group[: len(group) // 2], group[len(group) // 2 :]
    if passes(kept + head):
        return _needed(kept, head, passes, spent)
    tail = _needed(kept + head, tail, passes, spent)
    return tail if not spent() and passes(kept + tail) else _needed(kept + tail, head, passes, spent) + tail


def prune(choices: Choices, options: Sequence[Choices], passes: Test, spent: Spent) -> Choices:
    """Drops or cheapens choices until none can be. Errors can cancel, so one pass does not prove that."""
    while True:
        before = choices
        for index in sorted(choices, reverse=True):
            if spent():
                return choices
            others = {other: choice for other, choice in choices.items() if other != index}
            for cheaper in [0, *(option.get(index, 0) for option in options)]:
                if cheaper == choices[index]:
                    break
                if passes(trial := {**others, index: cheaper} if cheaper else others):
                    choices = trial
                    break
        if choices == before:
            return choices
