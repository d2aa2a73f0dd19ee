"""Detections: how they overlap, and which are the same.

A *row* holds a box's class, score, left, top, right and bottom, and then any extras. A *record* holds those six under
"box", and the extras under names of their own. Places are shares of the input's width and height.
"""

from collections.abc import Callable, Sequence
from enum import StrEnum

import numpy as np

from ..ir.tensor import Array

SAME_OBJECT = 0.5
"""The least overlap (IoU) at which two boxes of one class are taken for the same detection."""

CONFIDENT = 0.5
"""The least confidence at which a keypoint counts."""

_MOST_CANDIDATES = 1000
_NEAR = 0.05  # of a box's diagonal
_AT_THE_THRESHOLD = 0.02


class Extras(StrEnum):
    """What a detector tells of each box, beside its place and class."""

    NONE = ""
    ANGLES = "angles"  # "axes": x and y of the two vectors from its centre to its sides. "box" encloses it
    KEYPOINTS = "keypoints"  # "points": each one's x, y and confidence; and "aspect": the input's width over its height
    MASKS = "masks"  # in a row, the prototypes' coefficients. "mask": logits across the input, not yet cut to the box


def records(**fields: Array) -> Array:
    """Returns a structured array whose fields have these values."""
    found = np.empty(len(fields["box"]), [(name, np.float32, values.shape[1:]) for name, values in fields.items()])
    for name, values in fields.items():
        found[name] = values
    return found


def inside(box: Array, shape: Sequence[int]) -> tuple[Array, Array]:
    """Returns the rows and the columns that a box covers, in a plane of that shape."""
    left, top, right, bottom = np.ceil(box[2:6].clip(0, 1) * np.tile(shape[::-1], 2)).astype(int)
    return np.arange(top, bottom), np.arange(left, right)


def covered(record: Array, shape: Sequence[int]) -> Array:
    """Returns which of the pixels `inside` its box a detection's mask covers, in a picture of that shape."""
    logits = record["mask"]
    for axis, pixels in enumerate(inside(record["box"], shape)):
        last = logits.shape[axis] - 1
        places = ((pixels + 0.5) * (logits.shape[axis] / shape[axis]) - 0.5).clip(0, last)
        before = places.astype(int)
        beyond = np.expand_dims(places - before, 1 - axis).astype(np.float32)
        with np.errstate(all="ignore"):
            logits = logits.take(before, axis) * (1 - beyond) + logits.take(np.minimum(before + 1, last), axis) * beyond
    return np.asarray(logits > 0)


def stay(own: Array, expected: Array) -> Array:
    """Returns for each keypoint of paired records whether it is near the baseline's, and not much less confident."""
    scale = np.column_stack([expected["aspect"], np.ones(len(expected))])
    diagonals = np.linalg.norm((expected["box"][:, 4:] - expected["box"][:, 2:4]) * scale, axis=1, keepdims=True)
    with np.errstate(all="ignore"):
        moves = np.linalg.norm((own["points"] - expected["points"])[..., :2] * scale[:, None], axis=2)
    return np.asarray((moves <= _NEAR * diagonals) & (own["points"][..., 2] >= CONFIDENT / 2))


def overlaps(first: Array, second: Array) -> Array:
    """The IoU of each row of `first` with each of `second`. It is 0 across classes, and 1 for equal boxes."""
    a, b = first[:, None, 2:6], second[None, :, 2:6]
    with np.errstate(all="ignore"):
        shared = (np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])).clip(0).prod(-1)
        areas = sum((box[..., 2:] - box[..., :2]).prod(-1) for box in (a, b))
        ratios = np.where((a == b).all(-1), 1, np.nan_to_num(shared / (areas - shared)))
    return np.where(first[:, :1] == second[:, 0], ratios, 0)


def rotated_overlaps(first: Array, second: Array) -> Array:
    """As `overlaps`, for rows that end with their axes. Like Ultralytics, it takes each box for a Gaussian."""

    def gaussians(rows: Array) -> tuple[Array, Array]:
        axes = rows[:, 6:].reshape(-1, 2, 2).astype(np.float64)
        return (rows[:, 2:4] + rows[:, 4:6]) / 2, axes.mT @ axes / 3

    def area(spread: Array) -> Array:
        return np.asarray(spread[..., 0, 0] * spread[..., 1, 1] - spread[..., 0, 1] ** 2)

    (centres, spreads), (others, their_spreads) = gaussians(first), gaussians(second)
    (x, y), both = np.moveaxis(centres[:, None] - others, 2, 0), (spreads[:, None] + their_spreads) / 2
    with np.errstate(all="ignore"):
        apart = (both[..., 1, 1] * x * x - 2 * both[..., 0, 1] * x * y + both[..., 0, 0] * y * y) / area(both)
        distances = apart / 8 + np.log(area(both) / np.sqrt(area(spreads)[:, None] * area(their_spreads))) / 2
        ratios = np.nan_to_num(1 - np.sqrt(1 - np.exp(-distances.clip(0))))
    ratios = np.where((first[:, None, 2:] == second[:, 2:]).all(-1), 1, ratios)
    return np.where(first[:, :1] == second[:, 0], ratios, 0)


def suppressed_rotated(rows: Array, overlap: float) -> Array:
    """As `suppressed`, for rotated boxes. Ultralytics lets one that is itself suppressed still suppress others."""
    rows = _best_first(rows)
    return np.asarray(rows[~np.triu(rotated_overlaps(rows, rows) > overlap, 1).any(0)])


def _best_first(rows: Array) -> Array:
    return rows[np.argsort(-rows[:, 1], kind="stable")[:_MOST_CANDIDATES]]


def suppressed(rows: Array, overlap: float) -> Array:
    """The best first, less those that a better one of their class overlaps by more than `overlap`."""
    rows = _best_first(rows)
    covers, alive = np.triu(overlaps(rows, rows) > overlap, 1), np.ones(len(rows), bool)
    for index in range(len(rows)):
        if alive[index]:
            alive &= ~covers[index]
    return rows[alive]


def counterparts(own: Array, expected: Array) -> dict[int, int]:
    """As `paired`, for records."""
    if "axes" in (own.dtype.names or ()):
        ours, theirs = (np.hstack([side["box"], side["axes"]]) for side in (own, expected))
        return paired(ours, theirs, rotated_overlaps)
    return paired(own["box"], expected["box"])


def paired(rows: Array, expected: Array, measure: Callable[[Array, Array], Array] = overlaps) -> dict[int, int]:
    """For each of `rows` that has one, its counterpart in `expected`. The closest pairs are made first."""
    pairs: dict[int, int] = {}
    taken: set[int] = set()
    for label in np.intersect1d(rows[:, 0], expected[:, 0]):
        own, theirs = (np.flatnonzero(side[:, 0] == label) for side in (rows, expected))
        ratios = measure(rows[own], expected[theirs])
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
