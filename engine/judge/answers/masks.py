"""Segmentation masks."""

import math
from collections.abc import Sequence

import numpy as np

from ...inputs.dataset import Sample
from ...ir.tensor import Array
from ...runners.runner import Blobs
from .reader import TIE, Reader, Terms, Unsuppressed, planes, thinned

_EMPTY, _BROKEN = -1, -2
_SAVED_SIDE = 48
_SMALL_FOREGROUND = 0.05  # of the pixels


class Mask(Reader):
    """The answer is a class for each pixel: −1 where a mask of one class is empty, and −2 where the values are NaN."""

    task, has_one_scale = "segment", True

    def read(self, values: Array, baseline: Array, sample: Sample) -> Array:
        scores = planes(values)
        if len(scores) > 1:
            return np.where(np.isnan(scores).any(0), _BROKEN, scores.argmax(0))
        are_shares = self.squashed_by == "Sigmoid" or baseline.min() >= 0
        return np.where(np.isnan(scores[0]), _BROKEN, np.where(scores[0] > (0.5 if are_shares else 0), 0, _EMPTY))

    def compare(
        self, sample: Sample, outputs: Blobs, expected: Blobs, unsuppressed: Unsuppressed | None = None
    ) -> tuple[Terms, Blobs]:
        """A pixel whose scores have all but stayed the same keeps its class, also if they were tied."""
        own, theirs = (self.answer(sample, side, expected) for side in (outputs, expected))
        if own is None or theirs is None:
            return {}, outputs
        ours, baseline = (planes(side[self.blobs[0]]) for side in (outputs, expected))
        changed = own != theirs
        with np.errstate(all="ignore"):
            is_tie = np.abs(ours[:, changed] - baseline[:, changed]).max(0) <= TIE * baseline.std()
        own[changed] = np.where(is_tie, theirs[changed], own[changed])
        is_blank = (theirs == (_EMPTY if len(baseline) == 1 else theirs.flat[0])).all()
        return {**self.terms(own, theirs), "blank": (float(is_blank), float(_are_shares(baseline)))}, outputs

    def terms(self, own: Array, expected: Array) -> Terms:
        """Returns each class's intersection and union in turn. A mask of another size is resized first."""
        if own.shape != expected.shape:
            nearest = (np.arange(new) * old // new for old, new in zip(own.shape, expected.shape, strict=True))
            own = own[np.ix_(*nearest)]
        classes = max(int(own.max()), int(expected.max()), 0) + 1
        mine, theirs, both = (np.bincount(x[x >= 0], minlength=classes) for x in (own, expected, own[own == expected]))
        return {"iou": np.column_stack([both, mine + theirs - both]).ravel().tolist()}

    def summary(self, sample: Sample, outputs: Blobs) -> Array | None:
        mask = self.answer(sample, outputs, outputs)
        return None if mask is None else thinned(thinned(mask, _SAVED_SIDE).T, _SAVED_SIDE).T

    def terms_of_summaries(self, own: Array, old: Array) -> Terms:
        is_blank = (old == old.flat[0]).all()
        return {**self.terms(own.astype(int), old.astype(int)), "blank": (float(is_blank), 0)}

    def least_norm(self, baseline: Array) -> float:
        """Shares count as a small foreground at least, since rounding changes the few at an edge by a tenth."""
        return math.sqrt(_SMALL_FOREGROUND * planes(baseline)[0].size) if _are_shares(baseline) else 0

    def fault(self, terms: Terms) -> str:
        """Logits can be compared without a foreground. Shares cannot, since all that is background looks alike."""
        is_blank = all(terms.get("blank", (0,)))
        return "the baseline's mask has no foreground; give an input in which it has" if is_blank else ""

    def figures(self, samples: Sequence[Terms]) -> dict[str, float]:
        if all(terms.get("blank", (0,))[0] for terms in samples):
            return {}
        areas = np.zeros(max(len(terms["iou"]) for terms in samples))
        for terms in samples:
            areas[: len(terms["iou"])] += terms["iou"]
        shared, union = areas.reshape(-1, 2).T
        return {"iou": float((shared[union > 0] / union[union > 0]).mean())} if union.any() else {}


def look_like_regions(values: Array) -> bool:
    """Whether the planes are logits of which one clearly wins at most pixels, and mostly the same as beside them."""
    best, margins = values.argmax(0), values.max(0) - np.median(values, 0)
    return bool(np.median(margins) > 2 and np.median(values.max(0)) > 0 and np.mean(best[1:] == best[:-1]) > 0.8)


def _are_shares(values: Array) -> bool:
    return bool(values.min() >= 0 and values.max() <= 1)
