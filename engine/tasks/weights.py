"""Statistics of a layer's weights, for the inspector."""

from dataclasses import dataclass

import numpy as np

from ...app.session import tasks
from ..ir.tensor import Array
from ..model.spec import Spec
from ..support.progress import Progress, silent

BINS = 48


@dataclass(frozen=True)
class WeightSummary:
    """The range, mean, deviation and histogram are of the finite values."""

    minimum: float
    maximum: float
    mean: float
    deviation: float
    zero_share: float
    nonfinite: int
    histogram: tuple[int, ...]  # equal bins from the minimum to the maximum


def summarize_weights(spec: Spec, layer_index: int, progress: Progress = silent) -> dict[str, WeightSummary]:
    """The weights themselves may be too large to send."""
    blocks = tasks.weights(spec, layer_index, progress=progress)
    return {name: summarize(values) for name, values in blocks.items()}


def summarize(array: Array, chunk: int = 1 << 20) -> WeightSummary:
    """In chunks, because an embedding table in float64 would take gigabytes."""
    finite = np.isfinite(array)
    values = array.ravel() if finite.all() else array[finite]
    if not values.size:
        return WeightSummary(0, 0, 0, 0, 0, array.size, ())
    low, high, mean = float(values.min()), float(values.max()), float(values.mean(dtype=np.float64))
    squares, counts = 0.0, np.zeros(BINS, np.int64)
    for start in range(0, values.size, chunk):
        part = values[start : start + chunk].astype(np.float64)
        squares += float(np.square(part - mean).sum())
        bins = (part - low) / (high - low) * BINS if high > low else np.full(part.size, BINS // 2)
        counts += np.bincount(np.minimum(bins.astype(np.intp), BINS - 1), minlength=BINS)
    zero_share = (values.size - int(np.count_nonzero(values))) / array.size
    deviation = (squares / values.size) ** 0.5
    return WeightSummary(low, high, mean, deviation, zero_share, array.size - values.size, tuple(counts.tolist()))
