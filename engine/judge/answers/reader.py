"""The base class of the kinds of answer."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from ...inputs.dataset import Sample
from ...ir.tensor import Array
from ...model.boxes import Extras
from ...runners.runner import Blobs

Terms = Mapping[str, Sequence[float]]
"""What one sample adds to each metric, by the metric's key."""

Unsuppressed = Callable[[str], tuple[Array, Array | None, float] | None]
"""Takes the output of a detection layer. Gives the boxes that each side chose from, and the layer's threshold."""

TIE = 0.02
"""Scores that differ by less than this share of their range are equal but for rounding."""

MARGINAL = "marginal"
"""The key of the term that counts the answers which rounding has tipped. They count as kept."""


@dataclass(frozen=True)
class Reader:
    """Turns outputs into an answer, and compares two answers. This base class is the task "tensor", which has none."""

    task: ClassVar[str] = "tensor"
    has_one_scale: ClassVar[bool] = False  # so its output has no parts to be judged by themselves
    blobs: tuple[str, ...] = ()  # the outputs that it reads
    squashed_by: str = ""  # the type of the layer that gives their values a range
    decoder: str = ""
    extras: Extras = Extras.NONE  # of a detector's boxes
    is_guess: bool = False  # nobody named the task
    value_range: tuple[float, float] | None = None  # of a picture: black, and white

    def answer(self, sample: Sample, outputs: Blobs, expected: Blobs) -> Array | None:
        """Returns what `outputs` say, or None if they do not have the form of the baseline's `expected`."""
        if (pair := self._values(outputs, expected)) is None:
            return None
        with np.errstate(all="ignore"):
            return self.read(*pair, sample)

    def _values(self, outputs: Blobs, expected: Blobs) -> tuple[Array, Array] | None:
        """Returns both sides of the one output that it reads, if they have one shape."""
        if not self.blobs or not all(blob in outputs and blob in expected for blob in self.blobs):
            return None
        own, theirs = outputs[self.blobs[0]], expected[self.blobs[0]]
        return (own, theirs) if own.shape == theirs.shape and own.size else None

    def read(self, values: Array, baseline: Array, sample: Sample) -> Array:
        """Returns the answer in one output. `baseline` is the baseline's same output, which tells the range."""
        return values

    def compare(
        self, sample: Sample, outputs: Blobs, expected: Blobs, unsuppressed: Unsuppressed | None = None
    ) -> tuple[Terms, Blobs]:
        """Compares the answers of both sides. Returns the terms, and the outputs whose error is to be measured."""
        own, theirs = (self.answer(sample, side, expected) for side in (outputs, expected))
        return {} if own is None or theirs is None else self.terms(own, theirs), outputs

    def terms(self, own: Array, expected: Array) -> Terms:
        """Compares an answer with the baseline's. Returns nothing if they cannot be compared."""
        return {}

    def summary(self, sample: Sample, outputs: Blobs) -> Array | None:
        """Returns the answer as a table that is small enough to be saved for every input."""
        return None

    def terms_of_summaries(self, own: Array, old: Array) -> Terms:
        return self.terms(own, old)

    def least_norm(self, baseline: Array) -> float:
        """Returns the least that a change in its output is measured against, however near zero that is."""
        return 0

    def fault(self, terms: Terms) -> str:
        """Says why the baseline's answer is one that a broken model would give too, if it is."""
        return ""

    def for_set(self, samples: Sequence[Terms]) -> Self:
        """Returns the reader with what only the whole set can tell, such as a picture's range."""
        return self

    def counts(self, samples: Sequence[Terms]) -> dict[str, tuple[int, int]]:
        """Returns the part and the whole of each metric that is a share of things, such as detections."""
        return {}

    def figures(self, samples: Sequence[Terms]) -> dict[str, float]:
        """Returns the metrics of these samples together. One that cannot be judged is absent."""
        return {key: part / whole for key, (part, whole) in self.counts(samples).items() if whole}


def summed(samples: Sequence[Terms], key: str) -> tuple[int, int]:
    """Adds up the parts and the wholes of one metric. A sample that lacks it adds nothing."""
    part, whole = np.sum([terms.get(key, (0, 0)) for terms in samples], axis=0)
    return int(part), int(whole)


def is_tie(own: Array, expected: Array) -> Array:
    """Returns for each row whether the best columns of both sides have all but the same score on both sides."""
    rivals = np.column_stack([own.argmax(1), expected.argmax(1)])
    scores = np.hstack([np.take_along_axis(side, rivals, 1) for side in (own, expected)])
    with np.errstate(all="ignore"):
        return np.asarray(np.ptp(scores, axis=1) <= TIE * (expected.max(1) - expected.mean(1)))


def thinned(values: Array, most: int) -> Array:
    """Returns at most `most` rows, at even intervals."""
    return values[:: -(-len(values) // most) or 1]


def planes(values: Array) -> Array:
    """Returns a picture as CxHxW, also from one plane or from HxWxC."""
    if values.ndim == 3 and values.shape[2] in (1, 3, 4) and len(values) > 4:
        return values.transpose(2, 0, 1)
    return values.reshape(-1, *values.shape[-2:])


def main_input(inputs: Blobs) -> str | None:
    """Returns the input that takes the photo, if one can."""
    images = [blob for blob, values in inputs.items() if values.ndim == 3 and len(values) in (1, 3, 4)]
    return max(images, key=lambda blob: inputs[blob].size, default=None)


def picture_size(inputs: Blobs) -> tuple[int, int]:
    """Returns the height and width of the input that takes the photo, or ones if there is none."""
    blob = main_input(inputs)
    return (1, 1) if blob is None else (inputs[blob].shape[1], inputs[blob].shape[2])
