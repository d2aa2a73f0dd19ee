"""The keypoints of one thing that fills the picture, from heat maps or from coordinates."""

from collections.abc import Sequence

import numpy as np

from ...inputs.dataset import Sample
from ...ir.tensor import Array
from ...model.boxes import CONFIDENT, records
from ...runners.runner import Blobs
from ..grids import sigmoid
from .extras import kept_keypoints
from .reader import MARGINAL, Reader, Terms, Unsuppressed, is_tie, picture_size, summed

USUAL_COUNTS = (14, 16, 17, 21, 28, 33, 68, 98, 106, 133, 468, 478)
"""Of the keypoints of bodies, hands and faces."""

_LEAST_SIDE = 8
_CONFIDENT_PEAK = 0.2  # as in ncnn's own example
_LEAST_PIXELS = 4  # shares of the picture never reach this
_OUTSIDE = 0.25  # of its side, by which a point may leave the picture
_WHOLE = [0, 1, 0, 0, 1, 1]


class Keypoints(Reader):
    """The answer is one record, as of a detection whose box is the whole picture."""

    task, has_one_scale = "keypoints", True

    def read(self, values: Array, baseline: Array, sample: Sample) -> Array:
        height, width = picture_size(sample.arrays)
        if are_maps(values):
            points = _peaks(_maps(values), are_logits=bool(np.median(baseline) < -1))
        else:
            places, known = _coordinates(values), _coordinates(baseline)
            if known.max() > _LEAST_PIXELS:
                places = places / [width, height]
            elif known.min() < -_OUTSIDE:  # from −1 to 1
                places = (places + 1) / 2
            points = np.column_stack([places, np.ones(len(places))])
        return records(box=np.array([_WHOLE]), points=points[None], aspect=np.array([width / height]))

    def compare(
        self, sample: Sample, outputs: Blobs, expected: Blobs, unsuppressed: Unsuppressed | None = None
    ) -> tuple[Terms, Blobs]:
        """A keypoint stays if its heat map has two peaks that are tied on both sides."""
        own, theirs = (self.answer(sample, side, expected) for side in (outputs, expected))
        if own is None or theirs is None:
            return {}, outputs
        before = kept_keypoints(own, theirs, {0: 0})[0]
        if are_maps(expected[self.blobs[0]]):
            ours, baseline = (_maps(side[self.blobs[0]]) for side in (outputs, expected))
            tied = is_tie(ours.reshape(len(ours), -1), baseline.reshape(len(baseline), -1))
            own["points"][0, tied] = theirs["points"][0, tied]
        kept, total = kept_keypoints(own, theirs, {0: 0})
        return {"keypoint_agreement": (kept, total), MARGINAL: (kept - before,)}, outputs

    def terms(self, own: Array, expected: Array) -> Terms:
        return {"keypoint_agreement": kept_keypoints(own, expected, {0: 0})}

    def summary(self, sample: Sample, outputs: Blobs) -> Array | None:
        """Returns a row for each keypoint, which ends with the picture's aspect."""
        if (found := self.answer(sample, outputs, outputs)) is None:
            return None
        return np.column_stack([found["points"][0], found["aspect"].repeat(len(found["points"][0]))])

    def terms_of_summaries(self, own: Array, old: Array) -> Terms:
        ours, theirs = (records(box=np.array([_WHOLE]), points=x[None, :, :3], aspect=x[:1, 3]) for x in (own, old))
        return self.terms(ours, theirs)

    def counts(self, samples: Sequence[Terms]) -> dict[str, tuple[int, int]]:
        return {"keypoint_agreement": summed(samples, "keypoint_agreement")}


def are_maps(values: Array) -> bool:
    return values.ndim == 3 and sorted(values.shape)[1] >= _LEAST_SIDE


def can_be_keypoints(values: Array) -> bool:
    is_vector = values.size == max(values.shape) and not (values.size % 2 and values.size % 3)
    return bool(values.size) and (are_maps(values) or is_vector or values.shape[-1] in (2, 3))


def is_usual_length(size: int) -> bool:
    """Whether so many values are two or three for each of a usual number of keypoints."""
    return size / 2 in USUAL_COUNTS or size / 3 in USUAL_COUNTS


def look_like_coordinates(values: Array, side: int = 1) -> bool:
    """Whether a vector's points lie all over a picture with this side, and hardly outside it."""
    if not can_be_keypoints(values):
        return False
    shares = _coordinates(values) / side
    is_inside = shares.min() > -_OUTSIDE and shares.max() < 1 + _OUTSIDE
    return bool(is_inside and 0.3 < shares.mean() < 0.75 and shares.std() > 0.03)


def look_like_heat_maps(values: Array) -> bool:
    """Whether the planes are flat at zero, but for peaks of up to 1. The peaks are low if the picture is of nothing."""
    low, high = float(values.min()), float(values.max())
    is_flat = np.mean(np.abs(values) < max(high / 4, 0.02)) > 0.85
    has_peaks = high >= _CONFIDENT_PEAK or len(values) in USUAL_COUNTS
    return bool(is_flat and has_peaks and -2 * low < high < 1.5)


def _maps(values: Array) -> Array:
    """Returns the heat maps with the keypoints first. A model from TensorFlow may have them last."""
    is_last = values.shape[2] in USUAL_COUNTS and len(values) == values.shape[1] != values.shape[2]
    return values.transpose(2, 0, 1) if is_last else values


def _peaks(maps: Array, are_logits: bool) -> Array:
    """Returns the place of each map's peak, and its height scaled so that a confident one is at least `CONFIDENT`."""
    flat = maps.reshape(len(maps), -1)
    rows, columns = np.divmod(flat.argmax(1), maps.shape[2])
    heights = sigmoid(flat.max(1)) if are_logits else flat.max(1)
    places = (np.column_stack([columns, rows]) + 0.5) / maps.shape[:0:-1]
    return np.column_stack([places, heights * (CONFIDENT / _CONFIDENT_PEAK)])


def _coordinates(values: Array) -> Array:
    """Returns each point's x and y, without a third number, which may be a depth or a confidence."""
    if values.size != max(values.shape):
        width = values.shape[-1]
    else:
        has_three = values.size % 2 or (values.size / 3 in USUAL_COUNTS and values.size / 2 not in USUAL_COUNTS)
        width = 3 if has_three else 2
    return values.reshape(-1, width)[:, :2]
