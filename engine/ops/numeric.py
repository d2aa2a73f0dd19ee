"""NumPy arithmetic that several references share."""

import math
from collections.abc import Callable
from functools import cache, partial, reduce

import numpy as np
from numpy.typing import ArrayLike

from ..ir.tensor import Array

FLT_MAX = float(np.finfo(np.float32).max)
INT8_LIMIT = 127
_EXACT_TERMS = 2**24 // 128**2


def sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


def softplus(x: Array) -> Array:
    return np.asarray(np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))))


def mish(x: Array) -> Array:
    return np.asarray(x * np.tanh(softplus(x)))


def leaky_relu(x: Array, slope: float | Array) -> Array:
    return np.asarray(np.maximum(x, 0) + np.minimum(x, 0) * slope)


def hard_sigmoid(x: Array, alpha: float, beta: float) -> Array:
    return np.clip(x * alpha + beta, 0, 1)


@cache
def _erf_table() -> tuple[Array, Array]:
    points = np.linspace(-6, 6, 2**16 + 1)
    return points, np.array([math.erf(point) for point in points])


def erf(x: Array) -> Array:
    """As float64, within 5e-9. NumPy has none."""
    return np.asarray(np.interp(x, *_erf_table()))


def softmax(x: Array, axis: int) -> Array:
    powers = np.exp(x - x.max(axis, keepdims=True))
    return np.asarray(powers / powers.sum(axis, keepdims=True))


def round_away(x: ArrayLike) -> Array:
    """Rounds halves away from zero."""
    return np.asarray(np.trunc(np.add(x, np.copysign(0.5, x))))


def to_int8(x: Array) -> Array:
    return round_away(np.clip(x, -INT8_LIMIT, INT8_LIMIT)).astype(np.int8)


def integer_fill(values: ArrayLike, limit: int = INT8_LIMIT) -> Array:
    """Padding values as an integer blob gets them: truncated, not scaled."""
    return np.asarray(np.trunc(np.clip(np.nan_to_num(values), -limit, limit)))


def quantize_dynamically(x: Array, axis: int | tuple[int, ...] | None = None) -> tuple[Array, Array]:
    """int8 values that fill their range along `axis`, and the scales that took them there."""
    largest = np.abs(x).max(axis, keepdims=True)
    scale = INT8_LIMIT / np.where(largest == 0, INT8_LIMIT, largest)
    return to_int8(x * scale), scale


def inverse(scale: Array) -> Array:
    """1 / scale, and 0 for a scale of 0."""
    return np.asarray(np.divide(1, scale, out=np.zeros_like(scale), where=scale != 0))


def int8_matmul(a: Array, b: Array) -> Array:
    """Exact until the result is rounded to fp32: BLAS takes only as many terms at a time as fp32 can sum."""
    pieces = (slice(start, start + _EXACT_TERMS) for start in range(0, a.shape[-1], _EXACT_TERMS))
    sums = (a[..., piece].astype(np.float32) @ b[..., piece, :].astype(np.float32) for piece in pieces)
    return np.asarray(reduce(partial(np.add, dtype=np.float64), sums), np.float32)


def outer(values: Array, x: Array) -> Array:
    """`values` lined up with axis 0 of `x`."""
    return values.reshape(-1, *[1] * (x.ndim - 1))


def largest_sum(total: Callable[..., Array], *factors: Array) -> float:
    """The larger of a sum's positive and its negative terms, which no order of adding them exceeds."""
    return float(np.max(total(*map(np.abs, factors)) / 2 + np.abs(total(*factors)) / 2))
