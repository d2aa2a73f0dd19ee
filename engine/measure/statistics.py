"""Statistics of an array's finite values. NaN and infinity are counted, and otherwise left out."""

import math
from collections.abc import Iterator

import numpy as np

from ..ir.stored import Values, survey
from ..ir.tensor import Array

_CHUNK = 1 << 20


def count_nonfinite(values: Values) -> int:
    return survey(values).nonfinite


def finite_range(values: Array) -> tuple[float, float]:
    """The least and the greatest finite value, or zeros if there is none."""
    low, high = (float(values.min()), float(values.max())) if values.size else (0.0, 0.0)
    return (low, high) if math.isfinite(low) and math.isfinite(high) else finite_range(values[np.isfinite(values)])


def largest(values: Values) -> float:
    """The greatest finite magnitude."""
    return survey(values).largest


def norm_of(values: Array) -> float:
    """The L2 norm, summed in float64. Unlike the other figures here, it is not finite if a value is not."""
    flat = values.ravel()
    with np.errstate(all="ignore"):
        return float(np.sqrt(np.einsum("i,i", flat, flat, dtype=np.float64)))


def finite_chunks(values: Array) -> Iterator[Array]:
    """The finite values in float64, a piece at a time, because a whole embedding table would take gigabytes."""
    flat = values.ravel()
    for start in range(0, flat.size, _CHUNK):
        part = flat[start : start + _CHUNK]
        yield part[np.isfinite(part)].astype(np.float64)
