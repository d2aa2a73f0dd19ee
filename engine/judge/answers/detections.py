"""Detected boxes."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, field

import numpy as np

from ...inputs.dataset import Sample
from ...ir.tensor import Array, format_shape
from ...model.boxes import paired, suppressed
from ...model.decoder import Decoder
from ...runners.runner import Blobs
from ...support.errors import InputError
from .marginal import agree, settled
from .reader import MARGINAL, TIE, Reader, Terms, Unsuppressed, main_input, summed

_MOST_SAVED = 1000


@dataclass(frozen=True)
class Detections(Reader):
    """The answer is a row for each box: class, score, and corners as shares of the input's width and height."""

    task = "detect"
    decoding: Decoder = field(default_factory=Decoder)

    def accepts(self, inputs: Blobs, outputs: Blobs) -> bool:
        return bool(self._ask(self.decoding, "accepts", inputs, outputs))

    def answer(self, sample: Sample, outputs: Blobs, expected: Blobs) -> Array | None:
        if not all(blob in outputs and blob in expected for blob in self.blobs):
            return None
        if any(_is_misshapen(outputs[blob], expected[blob], self._is_chosen) for blob in self.blobs):
            return None
        rows = self._candidates(sample, outputs)
        return rows if self._is_chosen else suppressed(rows, self.decoding.overlap)

    @property
    def _is_chosen(self) -> bool:
        """Whether the model has already chosen its boxes, so that their number varies."""
        return self.decoding.overlap >= 1

    def _candidates(self, sample: Sample, outputs: Blobs, slack: float = 0) -> Array:
        """Returns the boxes before suppression whose score is at least the threshold less `slack`."""
        (height, width), decoding = _size(sample.arrays), copy(self.decoding)
        vars(decoding)["threshold"] = self.decoding.threshold - slack
        rows = self._ask(decoding, "decode", sample.arrays, outputs)
        if rows.size and rows.shape[1:] != (6,):
            raise InputError(f'The decoder "{self.decoder}" gives {format_shape(rows.shape)}, not rows of 6 numbers.')
        rows = rows.reshape(-1, 6)
        rows = rows[rows[:, 1] >= decoding.threshold]
        return np.asarray(rows[np.isfinite(rows).all(1)] / [1, 1, width, height, width, height])

    def _ask(self, decoding: Decoder, method: str, inputs: Blobs, outputs: Blobs) -> Array:
        """Calls a method of the decoder. It may be a plugin's, so whatever it raises is bad input."""
        try:
            with np.errstate(all="ignore"):
                found = getattr(decoding, method)({blob: outputs[blob] for blob in self.blobs}, *_size(inputs))
                return np.asarray(found, np.float32)
        except (Exception, SystemExit) as error:
            cause = f"{type(error).__name__}: {error}"
            raise InputError(f'The decoder "{self.decoder}" failed in {method}: {cause}.') from error

    def compare(
        self, sample: Sample, outputs: Blobs, expected: Blobs, unsuppressed: Unsuppressed | None = None
    ) -> tuple[Terms, Blobs]:
        """A box that only rounding has kept or dropped is put back first, also in the rows of a detection layer."""
        own, theirs = (self.answer(sample, side, expected) for side in (outputs, expected))
        if own is None or theirs is None:
            return {}, outputs
        if agree(own, theirs):
            return self.terms(own, theirs), outputs
        if not self._is_chosen:
            halfway = {blob: (outputs[blob] + expected[blob]) / 2 for blob in self.blobs}
            ours, baseline, between = (self._candidates(sample, x, TIE) for x in (outputs, expected, halfway))
            own, tipped = settled(own, theirs, ours, baseline, self.decoding.threshold, between)
            return {**self.terms(own, theirs), MARGINAL: (tipped,)}, outputs
        blob = self.blobs[0]
        if unsuppressed is None or (choices := unsuppressed(blob)) is None:
            return self.terms(own, theirs), outputs
        rows, tipped = settled(outputs[blob].reshape(-1, 6), expected[blob].reshape(-1, 6), *choices)
        outputs = {**outputs, blob: rows}
        return {**self.terms(self._candidates(sample, outputs), theirs), MARGINAL: (tipped,)}, outputs

    def terms(self, own: Array, expected: Array) -> Terms:
        pairs = len(paired(own, expected))
        return {"detection_recall": (pairs, len(expected)), "detection_precision": (pairs, len(own))}

    def summary(self, sample: Sample, outputs: Blobs) -> Array | None:
        boxes = self.answer(sample, outputs, outputs)
        return None if boxes is None else boxes[:_MOST_SAVED]

    def terms_of_summaries(self, own: Array, old: Array) -> Terms:
        return self.terms(own.reshape(-1, 6), old.reshape(-1, 6))

    def counts(self, samples: Sequence[Terms]) -> dict[str, tuple[int, int]]:
        """Returns nothing if neither side detects anything."""
        counts = {key: summed(samples, key) for key in ("detection_recall", "detection_precision")}
        return counts if any(whole for _, whole in counts.values()) else {}


def _is_misshapen(own: Array, expected: Array, may_vary: bool) -> bool:
    if not may_vary:
        return own.shape != expected.shape
    return bool(own.size and expected.size) and own.shape[1:] != expected.shape[1:]


def _size(inputs: Blobs) -> Sequence[int]:
    blob = main_input(inputs)
    return (1, 1) if blob is None else inputs[blob].shape[1:]
