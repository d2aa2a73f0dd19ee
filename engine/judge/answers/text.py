"""Text, as a recogniser that was trained with CTC gives it: a row of scores for each step along the line."""

from collections.abc import Sequence

import numpy as np

from ...inputs.dataset import Sample
from ...ir.tensor import Array
from ...model.ctc import BLANK, BROKEN, collapsed, edit_distance
from ...runners.runner import Blobs
from .reader import MARGINAL, Reader, Terms, Unsuppressed, is_tie, summed
from .vectors import score_rows

_LEAST_BLANKS = 0.2  # of the steps


class Text(Reader):
    """The answer is each step's best character, by its place in the dictionary, or else `BLANK` or `BROKEN`."""

    task, has_one_scale = "text", True

    def read(self, values: Array, baseline: Array, sample: Sample) -> Array:
        scores, blank = score_rows(values), _blank(score_rows(baseline))
        best = scores.argmax(1)
        characters = np.where(best == blank, BLANK, best if blank else best - 1)
        return np.where(np.isnan(scores).any(1), BROKEN, characters)

    def compare(
        self, sample: Sample, outputs: Blobs, expected: Blobs, unsuppressed: Unsuppressed | None = None
    ) -> tuple[Terms, Blobs]:
        """A step at which two characters are tied on both sides keeps the baseline's."""
        own, theirs = (self.answer(sample, side, expected) for side in (outputs, expected))
        if own is None or theirs is None:
            return {}, outputs
        tied = is_tie(*(score_rows(side[self.blobs[0]]) for side in (outputs, expected)))
        settled, plain = self.terms(np.where(tied, theirs, own), theirs), self.terms(own, theirs)
        return {**settled, MARGINAL: (max(plain["edits"][0] - settled["edits"][0], 0),)}, outputs

    def terms(self, own: Array, expected: Array) -> Terms:
        ours, theirs = collapsed(own), collapsed(expected)
        return {"edits": (edit_distance(ours, theirs), len(theirs))}

    def summary(self, sample: Sample, outputs: Blobs) -> Array | None:
        steps = self.answer(sample, outputs, outputs)
        return None if steps is None else steps[None]

    def terms_of_summaries(self, own: Array, old: Array) -> Terms:
        return self.terms(own[0], old[0])

    def fault(self, terms: Terms) -> str:
        """Logits can be compared without any text. Shares cannot, since all blanks look alike."""
        is_empty = self.squashed_by == "Softmax" and "edits" in terms and not terms["edits"][1]
        return "the baseline reads no text; give an input in which it does" if is_empty else ""

    def counts(self, samples: Sequence[Terms]) -> dict[str, tuple[int, int]]:
        edits, length = summed(samples, "edits")
        return {"text_agreement": (max(length - edits, 0), length)}


def has_blanks(values: Array) -> bool:
    """Whether the first class or the last wins as many steps as CTC's blank does."""
    scores = score_rows(values)
    return bool(np.mean(scores.argmax(1) == _blank(scores)) >= _LEAST_BLANKS)


def _blank(scores: Array) -> int:
    """Returns the class that stands for no character: the first, or the last if that wins more steps."""
    best, last = scores.argmax(1), scores.shape[1] - 1
    return last if np.count_nonzero(best == last) > np.count_nonzero(best == 0) else 0
