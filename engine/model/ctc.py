"""Greedy CTC decoding, and how far one text is from another."""

import numpy as np

from ..ir.tensor import Array

BLANK, BROKEN = -1, -2
"""Stand for a step that reads no character, and for one whose scores hold NaN."""


def starts(steps: Array) -> Array:
    """Returns the steps at which a character begins: those that are no blank, and do not repeat the one before."""
    return np.flatnonzero((steps != BLANK) & (np.diff(steps, prepend=BLANK) != 0))


def collapsed(steps: Array) -> Array:
    """Returns the characters that the steps spell."""
    return np.asarray(steps[starts(steps)])


def edit_distance(first: Array, second: Array) -> int:
    """Returns the fewest insertions, deletions and substitutions that turn one text into the other."""
    places = np.arange(len(second) + 1)
    costs = places
    for number, character in enumerate(first, 1):
        without_insertions = np.r_[number, np.minimum(costs[1:] + 1, costs[:-1] + (second != character))]
        costs = np.minimum.accumulate(without_insertions - places) + places
    return int(costs[-1])
