"""Rounds weights to whole numbers so that a layer's sums change least."""

import numpy as np

from ...ir.tensor import Array

_DAMPING = 0.002  # of the mean variance; it keeps terms that calibration seldom saw from taking up all the error


def compensated(weights: Array, limit: int, covariance: Array, noise: float) -> Array:
    """Rounds weights one term at a time, and lets the remaining terms make up for each rounding error.

    `weights` are `[group, output, term]`, already scaled to int8's range. The term that varies most goes first. `noise`
    is the variance that quantizing the input adds to a term.
    """
    variances = np.einsum("gii->gi", covariance)
    order = np.argsort(variances.mean(0), kind="stable")
    ridge = noise + _DAMPING * variances.mean(1)[:, None, None]
    shares = np.linalg.cholesky(covariance[:, order][:, :, order] + ridge * np.eye(len(order)))
    shares = np.ascontiguousarray((shares / np.einsum("gii->gi", shares)[:, None]).swapaxes(1, 2), np.float32)
    wanted = weights.swapaxes(1, 2)[:, order].astype(np.float32)
    errors = np.zeros_like(wanted)
    for term in reversed(range(len(order))):
        due = wanted[:, term] + (shares[:, term, None, term + 1 :] @ errors[:, term + 1 :])[:, 0]
        errors[:, term] = wanted[:, term] - np.rint(due).clip(-limit, limit)
    rounded: Array = np.rint(wanted - errors)
    return rounded[:, np.argsort(order)].swapaxes(1, 2)
