"""The arithmetic that detectors share: grids of cells, scores, and boxes from distances."""

from collections.abc import Iterable, Sequence
from itertools import combinations

import numpy as np

from ..ir.tensor import Array

USUAL_STRIDES = (8, 16, 32)

_ALL_STRIDES = (4, 8, 16, 32, 64, 128)
_CUSTOMARY = (USUAL_STRIDES, (4, 8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32, 64), (4, 8, 16), (8, 16), (16, 32))


def cells(height: int, width: int, strides: Sequence[int] = USUAL_STRIDES) -> Array:
    """Returns each cell's column, row and stride, grid after grid."""
    grids = [(np.indices((-(-height // stride), -(-width // stride))).reshape(2, -1), stride) for stride in strides]
    return np.concatenate([np.column_stack([x, y, np.full(len(x), stride)]) for (y, x), stride in grids])


def cell_count(height: int, width: int, strides: Iterable[int]) -> int:
    return sum(-(-height // stride) * -(-width // stride) for stride in strides)


def strides_for(count: float, height: int, width: int, any_strides: bool = False) -> tuple[int, ...]:
    """Returns the strides whose grids have so many cells together. It is empty if none have.

    Some set of strides fits most small counts by chance. So without `any_strides`, only the customary sets are tried.
    """
    every = (x for number in range(len(_ALL_STRIDES)) for x in combinations(_ALL_STRIDES, number + 1))
    choices = (*_CUSTOMARY, *every) if any_strides else _CUSTOMARY
    return next((strides for strides in choices if cell_count(height, width, strides) == count), ())


def are_shares(values: Array) -> bool:
    return not ((values < 0) | (values > 1.01)).any()


def are_corners(boxes: Array) -> bool:
    return bool((boxes[:, 2:] >= boxes[:, :2]).mean() > 0.99)


def sigmoid(logits: Array) -> Array:
    return np.asarray(0.5 + 0.5 * np.tanh(logits / 2))


def distances(bins: Array) -> Array:
    """Returns four distances for each row: those that it holds, or the means of its four distributions."""
    if bins.shape[1] == 4:
        return bins
    bins = bins.reshape(len(bins), 4, bins.shape[1] // 4)
    odds = np.exp(bins - bins.max(2, keepdims=True))
    return np.asarray(odds @ np.arange(bins.shape[2]) / odds.sum(2))


def box_rows(scores: Array, centres: Array, sizes: Array) -> Array:
    """Returns each box as its best class, that class's score, and its corners."""
    return np.column_stack([scores.argmax(1), scores.max(1), centres - sizes / 2, centres + sizes / 2])
