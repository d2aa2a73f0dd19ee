"""Statistics of a layer's input for calibration. Their size does not grow with the number of samples."""

from math import prod

import numpy as np

from ...ir.tensor import Array
from ...ops.filters import Filter
from ...ops.fused import Linear
from ...ops.window import windows

# A magnitude's bin is the top of its fp32 bits: eight bins an octave, from 2⁻²⁴ to 2²⁴.
_SHIFT, _FIRST, _BINS = 20, (127 - 24) * 8, 48 * 8
MAGNITUDES = ((np.arange(_BINS, dtype=np.int32) + _FIRST << _SHIFT) + (1 << _SHIFT - 1)).view(np.float32)
"""The middle of each bin."""

_MOST_COUNTED = 4096  # values of a channel, from each input
_MOST_WINDOWS = 384  # from each input
_MOST_TERMS = 2304  # of a sum whose terms' covariance is kept


class InputStatistics:
    """Statistics of a layer's input, by channel and by *term*: one channel at one position of the kernel."""

    def __init__(self, op: Linear) -> None:
        self._op, self._random = op, np.random.default_rng(0)
        shape, self.groups = op.weights["weight"].shape, getattr(op, "group", 1)
        self.channels, terms = self.groups * shape[1], prod(shape[1:])
        self.counts = np.zeros((self.channels, _BINS), np.float32)
        self.largest = np.zeros(self.channels, np.float32)
        self._windows, self._sums = 0, np.zeros((self.groups, terms))
        # Sums are taken from the first input's mean. From zero, rounding drowns the variance of nearly flat pictures.
        self._origin = np.zeros((self.groups, terms), np.float32)
        self._products = np.zeros((self.groups, terms, terms)) if terms <= _MOST_TERMS else None

    def add(self, x: Array) -> None:
        if isinstance(self._op, Filter):
            x = x.reshape(self._op.lifted(x.shape))
            covered = windows(x, self._op.axes(x.shape, self._op.kernel_size))
        else:
            x = x.reshape(-1, self.channels).T
            covered = x[:, :, None]
        rows, columns = np.unravel_index(self._pick(prod(covered.shape[-2:]), _MOST_WINDOWS), covered.shape[-2:])
        terms = covered[..., rows, columns].reshape(*self._sums.shape, -1)
        if not self._windows:
            self._origin = terms.mean(2)
        terms = terms - self._origin[:, :, None]
        self._windows += terms.shape[2]
        self._sums += terms.sum(2)
        if self._products is not None:
            self._products += terms @ terms.swapaxes(1, 2)
        magnitudes = np.abs(x.reshape(self.channels, -1))
        self.largest = np.maximum(self.largest, magnitudes.max(1))
        counted = np.ascontiguousarray(magnitudes[:, self._pick(magnitudes.shape[1], _MOST_COUNTED)])
        bins = ((counted.view(np.int32) >> _SHIFT) - _FIRST).clip(0, _BINS - 1)
        bins += np.arange(self.channels, dtype=np.int32)[:, None] * _BINS
        self.counts += np.bincount(bins.ravel(), minlength=self.counts.size).reshape(self.counts.shape)

    def _pick(self, count: int, most: int) -> Array:
        return np.arange(count) if count <= most else np.sort(self._random.choice(count, most, replace=False))

    @property
    def mean(self) -> Array:
        """The mean of each term, as `[group, term]`."""
        return self._origin + self._sums / self._windows

    @property
    def covariance(self) -> Array | None:
        """The covariance of the terms, as `[group, term, term]`, or None if there are too many."""
        if self._products is None:
            return None
        offset = self._sums / self._windows
        return np.asarray(self._products / self._windows - offset[:, :, None] * offset[:, None])
