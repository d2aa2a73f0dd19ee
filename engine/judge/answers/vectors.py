"""Class scores and embeddings."""

import math
from collections.abc import Sequence

import numpy as np

from ...ir.tensor import Array
from ...measure.difference import difference
from .reader import Reader, Terms, summed

TOP = 5


class Classes(Reader):
    """The answer is a row of scores for each thing that is classified."""

    task = "classify"

    def read(self, values: Array, baseline: Array) -> Array:
        return score_rows(values)

    def terms(self, own: Array, expected: Array) -> Terms:
        if own.shape != expected.shape:
            return {}
        finite = np.isfinite(own).all(1)
        agreeing = int(((own.argmax(1) == expected.argmax(1)) & finite).sum())
        best = (set(np.argsort(-scores[0], kind="stable")[:TOP].tolist()) for scores in (own, expected))
        shared = len(set.intersection(*best)) if finite.all() else 0
        return {"top1_agreement": (agreeing, len(expected)), "top5_agreement": (shared,)}

    def counts(self, samples: Sequence[Terms]) -> dict[str, tuple[int, int]]:
        return {"top1_agreement": summed(samples, "top1_agreement")}


class Embedding(Reader):
    """The answer is a vector, of which only the direction counts."""

    task = "embed"

    def read(self, values: Array, baseline: Array) -> Array:
        return values.ravel()

    def terms(self, own: Array, expected: Array) -> Terms:
        if own.shape != expected.shape:
            return {}
        cosine = (difference(own, expected).cosine or 0.0) if expected.any() else math.nan
        return {"cosine": (cosine,), "embedding_cosine": (cosine,)}

    def figures(self, samples: Sequence[Terms]) -> dict[str, float]:
        cosines = [terms["cosine"][0] for terms in samples if not math.isnan(terms["cosine"][0])]
        return {"cosine": min(cosines)} if cosines else {}


def score_rows(values: Array) -> Array:
    """Returns scores as a table with a column for each class."""
    return values.reshape(-1, values.size if values.size == max(values.shape) else values.shape[-1])
