"""Segmentation masks."""

from collections.abc import Sequence

import numpy as np

from ...ir.tensor import Array
from .reader import Reader, Terms, planes

_EMPTY, _BROKEN = -1, -2


class Mask(Reader):
    """The answer is a class for each pixel: −1 where a mask of one class is empty, and −2 where the values are NaN."""

    task = "segment"

    def read(self, values: Array, baseline: Array) -> Array:
        scores = planes(values)
        if len(scores) > 1:
            return np.where(np.isnan(scores).any(0), _BROKEN, scores.argmax(0))
        are_shares = self.squashed_by == "Sigmoid" or baseline.min() >= 0
        return np.where(np.isnan(scores[0]), _BROKEN, np.where(scores[0] > (0.5 if are_shares else 0), 0, _EMPTY))

    def terms(self, own: Array, expected: Array) -> Terms:
        """Returns each class's intersection and union in turn. A mask of another size is resized first."""
        if own.shape != expected.shape:
            nearest = (np.arange(new) * old // new for old, new in zip(own.shape, expected.shape, strict=True))
            own = own[np.ix_(*nearest)]
        classes = max(int(own.max()), int(expected.max()), 0) + 1
        mine, theirs, both = (np.bincount(x[x >= 0], minlength=classes) for x in (own, expected, own[own == expected]))
        return {"iou": np.column_stack([both, mine + theirs - both]).ravel().tolist()}

    def figures(self, samples: Sequence[Terms]) -> dict[str, float]:
        areas = np.zeros(max(len(terms["iou"]) for terms in samples))
        for terms in samples:
            areas[: len(terms["iou"])] += terms["iou"]
        shared, union = areas.reshape(-1, 2).T
        return {"iou": float((shared[union > 0] / union[union > 0]).mean())} if union.any() else {}
