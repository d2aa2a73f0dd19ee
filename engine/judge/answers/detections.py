"""Detected boxes, with their masks, keypoints or angles."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, field

import numpy as np

from ...inputs.dataset import Sample
from ...ir.tensor import Array, format_shape
from ...model.boxes import Extras, counterparts, covered, records, suppressed, suppressed_rotated
from ...model.decoder import Decoder
from ...runners.runner import Blobs
from ...support.errors import InputError
from ..decoders import YoloV8
from .extras import kept_keypoints, mask_areas, packed_areas, packed_masks
from .marginal import agree, settled
from .reader import MARGINAL, TIE, Reader, Terms, Unsuppressed, picture_size, summed

_MOST_SAVED = 1000
_MOST_OF_YOLO = 300  # Ultralytics keeps no more


@dataclass(frozen=True)
class Detections(Reader):
    """The answer is a record for each box, as `model/boxes.py` describes them."""

    task = "detect"
    decoding: Decoder = field(default_factory=Decoder)

    def accepts(self, inputs: Blobs, outputs: Blobs) -> bool:
        return bool(self._ask(self.decoding, "accepts", inputs, outputs))

    def answer(self, sample: Sample, outputs: Blobs, expected: Blobs) -> Array | None:
        rows = self._rows(sample, outputs, expected)
        return None if rows is None else self._records(rows, sample, outputs)

    def _rows(self, sample: Sample, outputs: Blobs, expected: Blobs) -> Array | None:
        """Returns the boxes that suppression leaves, each with its extras after it."""
        if not all(blob in outputs and blob in expected for blob in self.blobs):
            return None
        if any(_is_misshapen(outputs[blob], expected[blob], self._is_chosen) for blob in self.blobs):
            return None
        rows = self._candidates(sample, outputs)
        if self._is_chosen:
            return rows
        rows = (suppressed_rotated if self.extras is Extras.ANGLES else suppressed)(rows, self.decoding.overlap)
        if isinstance(self.decoding, YoloV8):
            rows = rows[:_MOST_OF_YOLO]
        if self.extras is Extras.MASKS:  # Ultralytics drops a box whose mask is empty
            size = picture_size(sample.arrays)
            return rows[[bool(covered(record, size).any()) for record in self._records(rows, sample, outputs)]]
        return rows

    def _records(self, rows: Array, sample: Sample, outputs: Blobs) -> Array:
        (height, width), boxes, extras = picture_size(sample.arrays), rows[:, :6], rows[:, 6:]
        if self.extras is Extras.MASKS:
            assert isinstance(self.decoding, YoloV8)
            with np.errstate(all="ignore"):
                masks = np.tensordot(extras.astype(np.float32), self.decoding.prototypes(outputs, height), 1)
            return records(box=boxes, mask=masks)
        if self.extras is Extras.KEYPOINTS:
            return _with_points(boxes, extras, np.full(len(rows), width / height))
        return records(box=boxes, axes=extras) if self.extras is Extras.ANGLES else records(box=boxes)

    @property
    def _is_chosen(self) -> bool:
        """Whether the model has already chosen its boxes, so that their number varies."""
        return self.decoding.overlap >= 1

    def _candidates(self, sample: Sample, outputs: Blobs, slack: float = 0) -> Array:
        """Returns the boxes before suppression whose score is at least the threshold less `slack`."""
        (height, width), decoding = picture_size(sample.arrays), copy(self.decoding)
        vars(decoding)["threshold"] = self.decoding.threshold - slack
        rows = self._ask(decoding, "decode", sample.arrays, outputs).astype(np.float64)
        if self.extras is Extras.NONE:
            if rows.size and rows.shape[1:] != (6,):
                gives = format_shape(rows.shape)
                raise InputError(f'The decoder "{self.decoder}" gives {gives}, not rows of 6 numbers.')
            rows = rows.reshape(-1, 6)
        rows[:, 2:6] /= [width, height, width, height]
        return np.asarray(rows[(rows[:, 1] >= decoding.threshold) & np.isfinite(rows[:, :6]).all(1)])

    def _ask(self, decoding: Decoder, method: str, inputs: Blobs, outputs: Blobs) -> Array:
        """Calls a method of the decoder. It may be a plugin's, so whatever it raises is bad input."""
        try:
            with np.errstate(all="ignore"):
                found = getattr(decoding, method)({blob: outputs[blob] for blob in self.blobs}, *picture_size(inputs))
                return np.asarray(found, np.float32)
        except (Exception, SystemExit) as error:
            cause = f"{type(error).__name__}: {error}"
            raise InputError(f'The decoder "{self.decoder}" failed in {method}: {cause}.') from error

    def compare(
        self, sample: Sample, outputs: Blobs, expected: Blobs, unsuppressed: Unsuppressed | None = None
    ) -> tuple[Terms, Blobs]:
        """A box that only rounding has kept or dropped is put back first, also in the rows of a detection layer."""
        own, theirs = (self._rows(sample, side, expected) for side in (outputs, expected))
        if own is None or theirs is None:
            return {}, outputs
        tipped = 0
        if not agree(own, theirs):
            blob = self.blobs[0]
            if not self._is_chosen:
                halfway = {blob: (outputs[blob] + expected[blob]) / 2 for blob in self.blobs}
                ours, baseline, between = (self._candidates(sample, x, TIE) for x in (outputs, expected, halfway))
                own, tipped = settled(own, theirs, ours, baseline, self.decoding.threshold, between)
            elif unsuppressed and (choices := unsuppressed(blob)):
                rows, tipped = settled(outputs[blob].reshape(-1, 6), expected[blob].reshape(-1, 6), *choices)
                outputs = {**outputs, blob: rows}
                own = self._candidates(sample, outputs)
        terms = self.terms(self._records(own, sample, outputs), self._records(theirs, sample, expected))
        return {**terms, MARGINAL: (tipped,)}, outputs

    def terms(self, own: Array, expected: Array) -> Terms:
        if own.dtype.names != expected.dtype.names:
            return {}
        pairs = counterparts(own, expected)
        terms = _of_boxes(len(pairs), len(own), len(expected))
        if self.extras is Extras.KEYPOINTS:
            terms["keypoint_agreement"] = kept_keypoints(own, expected, pairs)
        elif self.extras is Extras.MASKS:
            terms["iou"] = mask_areas(own, expected, pairs)
        return terms

    def summary(self, sample: Sample, outputs: Blobs) -> Array | None:
        """Returns a row for each box: then its axes, its packed mask, or its keypoints and the picture's aspect."""
        if (rows := self._rows(sample, outputs, outputs)) is None:
            return None
        found = self._records(rows := rows[:_MOST_SAVED], sample, outputs)
        if self.extras is Extras.MASKS:
            return np.hstack([found["box"], packed_masks(found)])
        return np.column_stack([rows, found["aspect"]]) if self.extras is Extras.KEYPOINTS else rows

    def terms_of_summaries(self, own: Array, old: Array) -> Terms:
        """A run that was saved without extras is compared by its boxes alone."""
        width = next((side.shape[1] for side in (old, own) if side.size), 0)
        if not width:
            return _of_boxes(0, 0, 0)
        own, old = (side[:, :width] if side.size else np.zeros((0, width)) for side in (own, old))
        if own.shape[1] != width:
            return {}
        if self.extras is Extras.KEYPOINTS:
            return self.terms(*(_with_points(side[:, :6], side[:, 6:-1], side[:, -1]) for side in (own, old)))
        if self.extras is Extras.ANGLES:
            return self.terms(*(records(box=side[:, :6], axes=side[:, 6:]) for side in (own, old)))
        pairs = counterparts(*(records(box=side[:, :6]) for side in (own, old)))
        terms = _of_boxes(len(pairs), len(own), len(old))
        if self.extras is Extras.MASKS:
            terms["iou"] = packed_areas(own[:, 6:], old[:, 6:], pairs)
        return terms

    def counts(self, samples: Sequence[Terms]) -> dict[str, tuple[int, int]]:
        """Returns nothing if neither side detects anything."""
        counts = {key: summed(samples, key) for key in ("detection_recall", "detection_precision")}
        if self.extras is Extras.KEYPOINTS:
            counts["keypoint_agreement"] = summed(samples, "keypoint_agreement")
        return counts if any(whole for _, whole in counts.values()) else {}

    def figures(self, samples: Sequence[Terms]) -> dict[str, float]:
        shared, union = summed(samples, "iou")
        return super().figures(samples) | ({"iou": shared / union} if union else {})


def _of_boxes(pairs: int, own: int, expected: int) -> dict[str, tuple[int, int]]:
    return {"detection_recall": (pairs, expected), "detection_precision": (pairs, own)}


def _with_points(boxes: Array, points: Array, aspects: Array) -> Array:
    return records(box=boxes, points=points.reshape(len(points), points.shape[1] // 3, 3), aspect=aspects)


def _is_misshapen(own: Array, expected: Array, may_vary: bool) -> bool:
    if not may_vary:
        return own.shape != expected.shape
    return bool(own.size and expected.size) and own.shape[1:] != expected.shape[1:]
