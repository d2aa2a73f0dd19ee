"""Ranks layers by the damage that int8 does to them, in a bounded number of trials."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

MOST_TRIALS = 64

Group = tuple[int, ...]


def rank_layers(costs: Mapping[int, float], damage_of: Callable[[Sequence[int]], float]) -> list[int]:
    """Returns the keys of `costs`, with the layers that do the most damage for their cost first.

    `damage_of` gives the outputs' error with only those layers in int8. Each call runs the whole model, so a deep model
    is measured in groups of neighbours, and the worst group is halved for as long as the trials last.
    """
    layers = list(costs)
    count = len(layers) if len(layers) <= MOST_TRIALS else MOST_TRIALS // 2
    worth: dict[Group, float] = {}

    def measure(group: Group) -> None:
        worth[group] = damage_of(group) ** 2 / sum(costs[index] for index in group)  # independent errors add as squares

    for part in np.array_split(layers, count) if layers else ():
        measure(tuple(map(int, part)))
    for _ in range((MOST_TRIALS - count) // 2):
        if not (divisible := [group for group in worth if len(group) > 1]):
            break
        worst = max(divisible, key=worth.__getitem__)
        del worth[worst]
        measure(worst[: len(worst) // 2])
        measure(worst[len(worst) // 2 :])
    return [index for group in sorted(worth, key=lambda group: -worth[group]) for index in group]
