"""The matrices of ncnn's Winograd convolutions. Their scales decide what overflows and underflows in fp16."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from math import sqrt

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..ir.tensor import Array
from ..ops.window import Axis


@dataclass(frozen=True, eq=False)
class Winograd:
    """F(tile, 3) along one axis. The transforms are matrices to apply in order, with a rounding after each."""

    tile: int
    inputs: tuple[Array, ...]
    weights: Array
    outputs: tuple[Array, ...]

    @property
    def name(self) -> str:
        """As a value of the `conv` key."""
        return f"winograd{self.tile}3"

    @property
    def _spread(self) -> Array:
        return np.asarray(reduce(np.matmul, reversed(self.inputs)))

    @property
    def growth(self) -> float:
        """By how much the input's transform magnifies an image of equal values."""
        return float(np.abs(self._spread.sum(1)).max() ** 2)

    @property
    def worst_growth(self) -> float:
        """The most by which it can magnify any image's largest value."""
        return float(np.abs(self._spread).sum(1).max() ** 2)

    def padding(self, axis: Axis) -> tuple[int, int]:
        """The zeros before and after an axis that has its own padding already, which make whole tiles of it."""
        return 0, -axis.count % self.tile

    def largest_transformed(self, x: Array, axes: Sequence[Axis], fill: float = 0.0) -> float:
        """The greatest magnitude in the transform of the input `[c,h,w]`, under a layer's two axes."""
        x = np.pad(x, [(0, 0), *((axis.before, axis.after) for axis in axes)], constant_values=fill)
        x = np.pad(x, [(0, 0), *map(self.padding, axes)])
        for axis in (2, 1):
            cells = sliding_window_view(x, self.tile + 2, axis)
            x = cells[(slice(None),) * axis + (slice(None, None, self.tile),)] @ self._spread.T.astype(np.float32)
        return float(np.abs(x).max())


def _mixing(width: int, *rows: Mapping[int, float]) -> Array:
    """A matrix from the factors of each row that are not zero, by column."""
    return np.array([[row.get(column, 0.0) for column in range(width)] for row in rows])


def _butterflies(*firsts: int) -> list[dict[int, float]]:
    """The sum and the difference of each of these columns and the next."""
    return [{first: 1.0, first + 1: sign} for first in firsts for sign in (1.0, -1.0)]


def _at_points(tile: int, pairs: Sequence[tuple[float, float, float]], inputs: tuple[Array, ...]) -> Winograd:
    """At 0, ±p and ∞. Each pair is p, the scale of its weights, and the scale of its sums."""
    size = tile + 2
    taps = [[scale * (sign * p) ** tap for tap in range(3)] for p, scale, _ in pairs for sign in (1, -1)]
    paired = _mixing(size, {0: 1}, *_butterflies(*range(1, size - 1, 2)), {size - 1: 1})
    rows = [{1 + 2 * at + k % 2: scale * p**k for at, (p, _, scale) in enumerate(pairs)} for k in range(tile)]
    rows[0][0] = rows[-1][size - 1] = 1
    return Winograd(tile, inputs, np.array([[1, 0, 0], *taps, [0, 0, 1]]), (paired, _mixing(size, *rows)))


_ROOT = sqrt(2)
_F23 = (_mixing(4, {0: 1, 2: -1}, {1: 1, 2: 1}, {1: -1, 2: 1}, {1: -1, 3: 1}),)
# The first matrix takes the even and the odd cells apart, and the second joins them.
_F43 = (
    _mixing(
        6,
        {0: 1, 2: -2.5, 4: 1},
        *({2: -2, 4: 1}, {1: -_ROOT, 3: _ROOT / 2}),
        *({2: -0.5, 4: 1}, {1: -_ROOT / 2, 3: _ROOT}),
        {1: 1, 3: -2.5, 5: 1},
    ),
    _mixing(6, {0: 1}, *_butterflies(1, 3), {5: 1}),
)
_F63 = (
    _mixing(
        8,
        *({0: 1, 6: -1}, {2: -1, 4: 1}),
        *({2: 1, 4: -4.25, 6: 1}, {1: 1, 3: -4.25, 5: 1}),
        *({2: 0.25, 4: -1.25, 6: 1}, {1: 0.5, 3: -2.5, 5: 2}),
        *({2: 4, 4: -5, 6: 1}, {1: 2, 3: -2.5, 5: 0.5}),
        *({1: -1, 7: 1}, {3: 1, 5: -1}),
    ),
    _mixing(10, {0: 1, 1: 5.25}, *_butterflies(2, 4, 6), {8: 1, 9: 5.25}),
)

WINOGRADS = {
    2: _at_points(2, [(1, 1 / 2, 1)], _F23),
    4: _at_points(4, [(_ROOT / 2, -2 / 3, 1), (_ROOT, 1 / 6, 1)], _F43),
    6: _at_points(6, [(1, -2 / 9, 1), (2, 1 / 90, 1), (0.5, 1 / 45, 32)], _F63),
}
"""By the size of the output tile."""
