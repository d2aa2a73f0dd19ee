"""How far one blob is from another."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from ..graph import Model
from ..tensor import Array

_CHUNK = 1 << 16  # sums are taken in float64, a piece at a time so that no blob is doubled
_TOP = 5
_RESHAPERS = {"Dropout", "Flatten", "Noop", "Reshape", "Split", "Squeeze"}
_SCORERS = {"Convolution", "Gemm", "InnerProduct", "Pooling", "Softmax"}


@dataclass(frozen=True)
class Difference:
    max_abs_error: float
    rel_error: float
    cosine: float | None


_INFINITE = Difference(math.inf, math.inf, None)


def difference(values: Array, baseline: Array) -> Difference:
    """NaN and infinity count as equal to themselves, and as infinitely far from anything else."""
    if values.size == baseline.size == 0:
        return Difference(0.0, 0.0, 1.0)
    if values.shape != baseline.shape:
        return _INFINITE
    values, baseline = values.ravel(), baseline.ravel()
    largest, sums = 0.0, np.zeros(4)
    for start in range(0, values.size, _CHUNK):
        a, b = (array[start : start + _CHUNK].astype(np.float64) for array in (values, baseline))
        if not (finite := np.isfinite(a) & np.isfinite(b)).all():
            if not np.array_equal(a[~finite], b[~finite], equal_nan=True):
                return _INFINITE
            a, b = a[finite], b[finite]
        gap = a - b
        largest = max(largest, float(np.abs(gap).max(initial=0)))
        # einsum, unlike dot, wakes no BLAS threads that would then spin beside the engine's.
        sums += [np.einsum("i,i", u, v) for u, v in ((gap, gap), (a, a), (b, b), (a, b))]
    gaps, own, base, product = sums.tolist()
    if not gaps:
        return Difference(0.0, 0.0, 1.0)
    cosine = max(-1.0, min(1.0, product / math.sqrt(own * base))) if own and base else None
    return Difference(largest, math.sqrt(gaps / base) if base else math.inf, cosine)


def worst(differences: Iterable[Difference]) -> Difference | None:
    if not (found := list(differences)):
        return None
    cosines = [item.cosine for item in found if item.cosine is not None]
    return Difference(
        max(item.max_abs_error for item in found),
        max(item.rel_error for item in found),
        min(cosines) if len(cosines) == len(found) else None,
    )


def count_nonfinite(values: Array) -> int:
    return int(values.size - np.count_nonzero(np.isfinite(values)))


def top5_agreement(model: Model, outputs: Mapping[str, Array], baseline: Mapping[str, Array]) -> int | None:
    """How many of the baseline's five best classes are among the five best here. None if no blob holds scores."""
    counts = []
    for blob in outputs.keys() & baseline.keys():
        values, expected = outputs[blob].ravel(), baseline[blob].ravel()
        if values.size == expected.size > _TOP and _holds_scores(model, blob, baseline[blob]):
            best = [set(np.argsort(-array, kind="stable")[:_TOP].tolist()) for array in (values, expected)]
            counts.append(0 if count_nonfinite(values) else len(best[0] & best[1]))
    return min(counts, default=None)


def _holds_scores(model: Model, blob: str, values: Array) -> bool:
    """A vector from a layer that classifiers end in. A Softmax of many short rows, as in a detector, is not one."""
    layer = model.producers[blob]
    while layer.type in _RESHAPERS and layer.inputs:
        layer = model.producers[layer.inputs[0]]
    if layer.type == "Softmax" and not math.isclose(float(values.sum()), 1, abs_tol=0.05):
        return False
    if layer.type == "Convolution" and layer.params.get(0) != values.size:
        return False
    return values.size == max(values.shape) and layer.type in _SCORERS
