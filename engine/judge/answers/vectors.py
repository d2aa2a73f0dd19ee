"""Class scores and embeddings."""

import math
from collections.abc import Sequence

import numpy as np

from ...inputs.dataset import Sample
from ...ir.tensor import Array
from ...measure.difference import difference
from ...runners.runner import Blobs
from .reader import MARGINAL, Reader, Terms, is_tie, summed, thinned

TOP = 5

_MOST_SAVED = 512  # rows, or values of an embedding


class Classes(Reader):
    """The answer is a row of scores for each thing that is classified."""

    task, has_one_scale = "classify", True

    def read(self, values: Array, baseline: Array, sample: Sample) -> Array:
        return score_rows(values)

    def terms(self, own: Array, expected: Array) -> Terms:
        if own.shape != expected.shape:
            return {}
        finite = np.isfinite(own).all(1)
        same = (own.argmax(1) == expected.argmax(1)) & finite
        tipped = is_tie(own, expected) & finite & ~same
        shared = len(np.intersect1d(_best(own[:1]), _best(expected[:1]))) if finite.all() else 0
        return {
            "top1_agreement": (int((same | tipped).sum()), len(expected)),
            "top5_agreement": (shared,),
            MARGINAL: (int(tipped.sum()),),
        }

    def summary(self, sample: Sample, outputs: Blobs) -> Array | None:
        """Returns each row's best classes."""
        scores = self.answer(sample, outputs, outputs)
        return None if scores is None else _best(thinned(scores, _MOST_SAVED))

    def terms_of_summaries(self, own: Array, old: Array) -> Terms:
        if own.shape != old.shape:
            return {}
        shared = len(np.intersect1d(own[0], old[0]))
        return {"top1_agreement": (int((own[:, 0] == old[:, 0]).sum()), len(old)), "top5_agreement": (shared,)}

    def counts(self, samples: Sequence[Terms]) -> dict[str, tuple[int, int]]:
        return {"top1_agreement": summed(samples, "top1_agreement")}


class Embedding(Reader):
    """The answer is a vector, of which only the direction counts."""

    task, has_one_scale = "embed", True

    def read(self, values: Array, baseline: Array, sample: Sample) -> Array:
        return values.ravel()

    def terms(self, own: Array, expected: Array) -> Terms:
        if own.shape != expected.shape:
            return {}
        cosine = (difference(own, expected).cosine or 0.0) if expected.any() else math.nan
        return {"cosine": (cosine,), "embedding_cosine": (cosine,)}

    def summary(self, sample: Sample, outputs: Blobs) -> Array | None:
        vector = self.answer(sample, outputs, outputs)
        return None if vector is None else thinned(vector, 8 * _MOST_SAVED)[None]

    def figures(self, samples: Sequence[Terms]) -> dict[str, float]:
        cosines = [terms["cosine"][0] for terms in samples if not math.isnan(terms["cosine"][0])]
        return {"cosine": min(cosines)} if cosines else {}


def score_rows(values: Array) -> Array:
    """Returns scores as a table with a column for each class."""
    return values.reshape(-1, values.size if values.size == max(values.shape) else values.shape[-1])


def _best(scores: Array) -> Array:
    return np.argsort(-scores, axis=1, kind="stable")[:, :TOP]
