"""Calibrators: each chooses the magnitude that int8's 127 stands for."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ...ir.tensor import Array
from ...ops.numeric import INT8_LIMIT

Calibrator = Callable[[Array, Array, Array, float], float]
"""Takes magnitudes, how often each occurs, how much an error there matters, and the largest that was seen."""


def _least_squares(magnitudes: Array, counts: Array, weights: Array, largest: float) -> float:
    """Returns the threshold with the least squared error. A lower one rounds more finely, but clips more."""
    candidates = largest * np.geomspace(1 / 16, 1, 33)
    weighted = counts * weights
    errors = [
        weighted @ (np.minimum(magnitudes**2, (top / INT8_LIMIT) ** 2 / 12) + np.maximum(magnitudes - top, 0) ** 2)
        for top in candidates
    ]
    return float(candidates[np.argmin(errors)])


def _percentile(share: float, magnitudes: Array, counts: Array, weights: Array, largest: float) -> float:
    return min(float(np.quantile(magnitudes, share, weights=counts, method="inverted_cdf")), largest)


CALIBRATORS: dict[str, Calibrator] = {
    "least squared error": _least_squares,
    "the 99.99th percentile": partial(_percentile, 0.9999),
    "the largest value": lambda magnitudes, counts, weights, largest: largest,
}
