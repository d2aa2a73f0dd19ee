"""Tells the boxes that rounding has tipped over a threshold, a suppression or a tie from those that are really lost.

A box is *steady* if the other side had the same one, with the same score, among those that it chose from.
"""

import numpy as np

from ...ir.tensor import Array
from ...model.boxes import overlaps
from .reader import TIE

_OF_ITS_SIDE, _OF_THE_INPUT = 0.05, 0.002  # how far rounding may move a corner
_COVERS = 0.2  # no usual suppression acts on a smaller overlap
_ROWS = 64  # that are compared with all the others at a time


def agree(own: Array, expected: Array) -> bool:
    """Whether both sides have the same boxes, but for rounding."""
    return len(own) == len(expected) and bool(_has_twin(own, expected).all() and _has_twin(expected, own).all())


def settled(
    own: Array, expected: Array, ours: Array, theirs: Array | None, threshold: float, halfway: Array | None = None
) -> tuple[Array, int]:
    """Returns `own` with each marginal choice made as the baseline made it, and how many choices those were.

    `ours` and `theirs` are the boxes that each side chose from, down to a little under the `threshold`.
    Without `theirs`, a new box is marginal only if it is in a tie with a lost one, or has just passed the threshold.
    `halfway` are those of the mean of both sides' outputs. A box keeps its score there if two classes are tied, and
    not if they are swapped. Without them, a box is steady only within its class.
    """
    lost, new = expected[~_has_twin(expected, own)], own[~_has_twin(own, expected)]

    def is_steady(rows: Array, others: Array) -> Array:
        steady = _has_twin(rows, others)
        if halfway is not None:
            steady |= _has_twin(rows, others, any_class=True) & _has_twin(rows, halfway, any_class=True)
        return steady

    # If the baseline's own score is under the threshold, the two sides have different thresholds.
    steady_lost = is_steady(lost, ours) & (lost[:, 1] >= threshold)
    if theirs is None:
        steady_new = _is_tied(new, lost[steady_lost]) | (new[:, 1] <= threshold + TIE)
    else:
        steady_new = is_steady(new, theirs)
    # A steady box is really lost if what suppressed it has really changed.
    restored = lost[steady_lost & ~_is_covered(lost, new[~steady_new])]
    dropped = steady_new & ~_is_covered(new, lost[~steady_lost])
    twins = ours[_distances(restored, ours, any_class=True).argmin(1)] if len(restored) else restored
    twins[:, 0] = restored[:, 0]
    rows = np.concatenate([own[_has_twin(own, expected)], new[~dropped], twins])
    return rows, max(len(restored), int(dropped.sum()))


def _is_tied(rows: Array, others: Array) -> Array:
    """Returns for each row whether it covers one of the others that has its score."""
    tied = (_any_overlaps(rows, others) > _COVERS) & (np.abs(rows[:, 1:2] - others[:, 1]) <= TIE)
    return np.asarray(tied.any(1))


def _is_covered(rows: Array, others: Array) -> Array:
    return np.asarray((_any_overlaps(rows, others) > _COVERS).any(1))


def _any_overlaps(rows: Array, others: Array) -> Array:
    """Returns the overlaps whatever the classes, since some detection layers suppress across them."""
    without_class = [0, 1, 1, 1, 1, 1]
    return overlaps(rows[:, :6] * without_class, others[:, :6] * without_class)


def _has_twin(rows: Array, others: Array, any_class: bool = False) -> Array:
    found = [(_distances(rows[at : at + _ROWS], others, any_class) <= 1).any(1) for at in range(0, len(rows), _ROWS)]
    return np.concatenate([np.zeros(0, bool), *found])


def _distances(rows: Array, others: Array, any_class: bool) -> Array:
    """Returns how far each row is from each of the others, where 1 is the most that rounding explains."""
    slack = _OF_ITS_SIDE * np.abs(rows[:, 4:6] - rows[:, 2:4]).max(1, keepdims=True) + _OF_THE_INPUT
    distances = np.abs(rows[:, 1:2] - others[:, 1]) / TIE
    for corner in range(2, 6):
        distances = np.maximum(distances, np.abs(rows[:, corner, None] - others[:, corner]) / slack)
    return np.asarray(distances if any_class else np.where(rows[:, :1] == others[:, 0], distances, np.inf))
