"""The base class of the kinds of answer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ...ir.tensor import Array
from ...runners.runner import Blobs

Terms = Mapping[str, Sequence[float]]
"""What one sample adds to each metric, by the metric's key."""


@dataclass(frozen=True)
class Reader:
    """Turns outputs into an answer, and compares two answers. This base class is the task "tensor", which has none."""

    task: ClassVar[str] = "tensor"
    blobs: tuple[str, ...] = ()  # the outputs that it reads
    squashed_by: str = ""  # the type of the layer that gives their values a range
    decoder: str = ""

    def answer(self, inputs: Blobs, outputs: Blobs, expected: Blobs) -> Array | None:
        """Returns what `outputs` say, or None if they do not have the form of the baseline's `expected`."""
        if not self.blobs or not all(blob in outputs and blob in expected for blob in self.blobs):
            return None
        own, theirs = outputs[self.blobs[0]], expected[self.blobs[0]]
        if own.shape != theirs.shape or not own.size:
            return None
        with np.errstate(all="ignore"):
            return self.read(own, theirs)

    def read(self, values: Array, baseline: Array) -> Array:
        """Returns the answer in one output. `baseline` is the baseline's same output, which tells the range."""
        return values

    def terms(self, own: Array, expected: Array) -> Terms:
        """Compares an answer with the baseline's. Returns nothing if they cannot be compared."""
        return {}

    def counts(self, samples: Sequence[Terms]) -> dict[str, tuple[int, int]]:
        """Returns the part and the whole of each metric that is a share of things, such as detections."""
        return {}

    def figures(self, samples: Sequence[Terms]) -> dict[str, float]:
        """Returns the metrics of these samples together. One that cannot be judged is absent."""
        return {key: part / whole for key, (part, whole) in self.counts(samples).items() if whole}


def summed(samples: Sequence[Terms], key: str) -> tuple[int, int]:
    """Adds up the parts and the wholes of one metric."""
    part, whole = np.sum([terms[key] for terms in samples], axis=0)
    return int(part), int(whole)


def planes(values: Array) -> Array:
    """Returns a picture as CxHxW, also from one plane or from HxWxC."""
    if values.ndim == 3 and values.shape[2] in (1, 3, 4) and len(values) > 4:
        return values.transpose(2, 0, 1)
    return values.reshape(-1, *values.shape[-2:])


def main_input(inputs: Blobs) -> str | None:
    """Returns the input that takes the photo, if one can."""
    images = [blob for blob, values in inputs.items() if values.ndim == 3 and len(values) in (1, 3, 4)]
    return max(images, key=lambda blob: inputs[blob].size, default=None)
