"""Statistics of a layer's weights, for the inspector."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ..ir.tensor import Array
from ..measure.statistics import count_nonfinite, finite_chunks, finite_range

if TYPE_CHECKING:  # the window imports this module, and not the engines
    from ..study.workload import Workload

BINS = 48


@dataclass(frozen=True)
class WeightSummary:
    """Statistics of one block of weights. All but `nonfinite` leave out NaN and infinity."""

    minimum: float
    maximum: float
    mean: float
    deviation: float
    zero_share: float
    nonfinite: int
    histogram: tuple[int, ...]  # equal bins from the minimum to the maximum


def summarize_weights(workload: "Workload", layer_index: int) -> dict[str, WeightSummary]:
    """Sums up each block of a layer. That happens in the worker, since the weights may be too large to send."""
    return {block.name: summarize(block.read()) for block in workload.model.layers[layer_index].blocks}


def summarize(values: Array) -> WeightSummary:
    nonfinite = count_nonfinite(values)
    if not (count := values.size - nonfinite):
        return WeightSummary(0, 0, 0, 0, 0, nonfinite, ())
    (low, high), mean = finite_range(values), sum(float(part.sum()) for part in finite_chunks(values)) / count
    squares, counts = 0.0, np.zeros(BINS, np.int64)
    for part in finite_chunks(values):
        squares += float(np.square(part - mean).sum())
        bins = (part - low) / (high - low) * BINS if high > low else np.full(part.size, BINS // 2)
        counts += np.bincount(np.minimum(bins.astype(np.intp), BINS - 1), minlength=BINS)
    zero_share = 1 - int(np.count_nonzero(values)) / values.size
    return WeightSummary(low, high, mean, (squares / count) ** 0.5, zero_share, nonfinite, tuple(counts.tolist()))
