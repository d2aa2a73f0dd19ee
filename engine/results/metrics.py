"""Figures in a task's terms. A new one is an entry in `METRICS`; reports, limits and views take it from there.

A metric compares two *answers*, which are arrays:

    classify  a row of scores for each thing that is classified
    embed     a vector
    detect    a row for each box: class, score, and corners as shares of the input's width and height
    segment   a class for each pixel; −1 where a mask of one class is empty, and −2 where its values are NaN
    image     CxHxW, from 0 to 1
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from ..ir.tensor import Array
from ..model.boxes import paired
from ..support.phrases import counted
from ..support.units import Unit
from .run import InputResult, Run

Terms = tuple[float, ...]


def _added(first: Array, second: Array) -> Array:
    """Their sum, with the shorter one padded with zeros."""
    total = np.zeros(max(len(first), len(second)))
    for terms in (first, second):
        total[: len(terms)] += terms
    return total


def _share(terms: Array) -> float | None:
    return float(terms[0] / terms[1]) if terms[1] else None


@dataclass(frozen=True)
class Metric:
    """A figure for which more is better. Each input gives some numbers, its *terms*, which add up over a set."""

    task: str
    label: str
    unit: Unit
    fair: float  # under this, a user would see the difference
    terms: Callable[[Array, Array], Terms]  # from an answer and the baseline's
    value: Callable[[Array], float | None] = _share  # from the terms of one input, or of many; None: not judged
    combine: Callable[[Array, Array], Array] = _added
    counts: tuple[str, str, str] | None = None  # for a share, as ("detection", "is lost", "are lost")

    def sentence(self, terms: Array) -> str:
        """Such as "2 of 4 detections are lost", without a full stop."""
        if self.counts is None:
            return f"{self.label} is {self.unit.format(self.value(terms))}"
        (noun, one, more), missed = self.counts, int(terms[1] - terms[0])
        if terms[1] == 1:
            return f"The only {noun} {one}"
        return f"{missed:,} of {counted(int(terms[1]), noun)} {one if missed == 1 else more}"


def _same_best(own: Array, expected: Array) -> Terms:
    agree = (own.argmax(1) == expected.argmax(1)) & np.isfinite(own).all(1)
    return int(agree.sum()), len(expected)


def _cosine(own: Array, expected: Array) -> Terms:
    own, expected = own.astype(np.float64), expected.astype(np.float64)
    squares, base, product = ((a * b).sum() for a, b in ((own, own), (expected, expected), (own, expected)))
    if not base:
        return (math.nan,)
    return (float(np.clip(product / math.sqrt(squares * base), -1, 1)) if 0 < squares < math.inf else 0.0,)


def _shared_areas(own: Array, expected: Array) -> Terms:
    """For each class in turn, its intersection and its union."""
    classes = max(int(own.max()), int(expected.max())) + 1
    mine, theirs, both = (np.bincount(x[x >= 0], minlength=classes) for x in (own, expected, own[own == expected]))
    return tuple(np.column_stack([both, mine + theirs - both]).ravel().tolist())


def _mean_iou(terms: Array) -> float | None:
    shared, union = terms.reshape(-1, 2).T
    return float((shared[union > 0] / union[union > 0]).mean()) if union.any() else None


def _squared_error(own: Array, expected: Array) -> Terms:
    return float(np.square(np.nan_to_num(own - expected, nan=1)).sum(dtype=np.float64)), expected.size


METRICS = {
    "top1_agreement": Metric(
        "classify", "Top-1 agreement", Unit.SHARE, 0.9, _same_best,
        counts=("answer", "has another best class", "have another best class"),
    ),
    "cosine": Metric(
        "embed", "Cosine", Unit.COSINE, 0.98, _cosine,
        value=lambda terms: None if math.isnan(terms[0]) else float(terms[0]), combine=np.fmin,
    ),
    "detection_recall": Metric(
        "detect", "Recall", Unit.SHARE, 0.9, lambda own, expected: (len(paired(own, expected)), len(expected)),
        counts=("detection", "is lost", "are lost"),
    ),
    "detection_precision": Metric(
        "detect", "Precision", Unit.SHARE, 0.9, lambda own, expected: (len(paired(own, expected)), len(own)),
        counts=("detection", "is new", "are new"),
    ),
    "iou": Metric("segment", "IoU", Unit.SHARE, 0.9, _shared_areas, value=_mean_iou),
    "psnr_db": Metric(
        "image", "PSNR", Unit.DECIBELS, 30, _squared_error,
        value=lambda terms: 10 * math.log10(terms[1] / terms[0]) if terms[0] else math.inf,
    ),
}  # fmt: skip


def are_poor(figures: Mapping[str, float]) -> bool:
    """Whether a user would see the difference."""
    return any(value < METRICS[key].fair for key, value in figures.items())


def task_text(run: Run) -> str:
    return f"{run.task} ({run.decoder})" if run.decoder else run.task


def worst_first(run: Run) -> list[InputResult]:
    """By their least metric, and among equals by their error."""

    def rank(result: InputResult) -> tuple[float, float]:
        least = min(result.metrics.values(), default=1 if run.task in ("classify", "detect") else math.inf)
        return least, -(result.output_error or 0)

    return sorted(run.inputs, key=rank)


def result_text(result: InputResult) -> str:
    error = "" if result.output_error is None else f"Error {Unit.ERROR.format(result.output_error)}"
    return " · ".join(filter(None, (metrics_text(result.metrics), error)))


def metrics_text(figures: Mapping[str, float]) -> str:
    """Such as "Recall 92.7% · Precision 100.0%"."""
    return " · ".join(f"{x.label} {x.unit.format(figures[key])}" for key, x in METRICS.items() if key in figures)
