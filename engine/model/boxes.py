"""Detections, as rows of class, score, left, top, right and bottom: how they overlap, and which are the same."""

import numpy as np

from ..ir.tensor import Array

SAME_OBJECT = 0.5
"""The least overlap (IoU) at which two boxes of one class are taken for the same detection."""

_MOST_CANDIDATES = 1000
_AT_THE_THRESHOLD = 0.02


def overlaps(first: Array, second: Array) -> Array:
    """The IoU of each row of `first` with each of `second`. It is 0 across classes, and 1 for equal boxes."""
    a, b = first[:, None, 2:], second[None, :, 2:]
    with np.errstate(all="ignore"):
        shared = (np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])).clip(0).prod(-1)
        areas = sum((box[..., 2:] - box[..., :2]).prod(-1) for box in (a, b))
        ratios = np.where((a == b).all(-1), 1, np.nan_to_num(shared / (areas - shared)))
    return np.where(first[:, :1] == second[:, 0], ratios, 0)


def suppressed(rows: Array, overlap: float) -> Array:
    """The best first, less those that a better one of their class overlaps by more than `overlap`."""
    rows = rows[np.argsort(-rows[:, 1], kind="stable")[:_MOST_CANDIDATES]]
    covers, alive = np.triu(overlaps(rows, rows) > overlap, 1), np.ones(len(rows), bool)
    for index in range(len(rows)):
        if alive[index]:
            alive &= ~covers[index]
    return rows[alive]


def paired(rows: Array, expected: Array) -> dict[int, int]:
    """For each of `rows` that has one, its counterpart in `expected`. The closest pairs are made first."""
    pairs: dict[int, int] = {}
    taken: set[int] = set()
    for label in np.intersect1d(rows[:, 0], expected[:, 0]):
        own, theirs = (np.flatnonzero(side[:, 0] == label) for side in (rows, expected))
        ratios = overlaps(rows[own], expected[theirs])
        places = np.argwhere(ratios >= SAME_OBJECT)
        for first, second in places[np.argsort(-ratios[ratios >= SAME_OBJECT], kind="stable")]:
            if own[first] not in pairs and theirs[second] not in taken:
                pairs[int(own[first])] = int(theirs[second])
                taken.add(int(theirs[second]))
    return pairs


def aligned(rows: Array, expected: Array, threshold: float) -> tuple[Array, Array]:
    """Both sides' scores and boxes, row for row and without the classes.

    A row that has no counterpart faces zeros. If it only just passed the layer's `threshold`, the other side may have
    only just missed it, so it faces itself with that score.
    """
    rows, expected = rows.reshape(-1, 6), expected.reshape(-1, 6)

    def absent(lone: Array) -> Array:
        barely = (lone[:, 1:2] >= threshold) & (lone[:, 1:2] < threshold + _AT_THE_THRESHOLD)
        return np.where(barely, np.where(np.arange(6) == 1, threshold, lone), 0)

    pairs = paired(rows, expected)
    own, theirs = list(pairs), list(pairs.values())
    gained, lost = np.delete(rows, own, 0), np.delete(expected, theirs, 0)
    return (
        np.concatenate([rows[own], gained, absent(lost)])[:, 1:],
        np.concatenate([expected[theirs], absent(gained), lost])[:, 1:],
    )
