"""Pictures, as an upscaler gives them, and the values that are black and white in them."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from ...inputs.dataset import Sample
from ...ir.tensor import Array
from ...results.fingerprint import Sketch
from ...runners.runner import Blobs
from .reader import Reader, Terms, Unsuppressed, main_input, planes

Range = tuple[float, float]

_RANGES: tuple[Range, ...] = ((0, 1), (-1, 1), (0, 255))  # the narrowest, and so the strictest, first
_OVERSHOOT = 0.3  # of its range, by which a picture may leave it
_BULK = (5, 95)  # percentiles
_LEAST_USE = 1 / 8  # of 0..255, or the values are on some other scale
_ALIKE = 4  # how many times brighter than its photo a picture on the same scale may be


class Picture(Reader):
    """The answer is CxHxW, from 0 to 1.

    A set's range is known only at its end. So a sample's terms hold the squared error under each usual range, and
    what tells the range: some of the baseline's values, and the scale of the photo if the baseline has that too.
    """

    task, has_one_scale = "image", True

    def read(self, values: Array, baseline: Array, sample: Sample) -> Array:
        low, high = self.value_range or self._range([_evidence(baseline, sample)])
        return np.asarray(((planes(values) - low) / np.float32((high - low) or 1)).clip(0, 1))

    def compare(
        self, sample: Sample, outputs: Blobs, expected: Blobs, unsuppressed: Unsuppressed | None = None
    ) -> tuple[Terms, Blobs]:
        if (pair := self._values(outputs, expected)) is None:
            return {}, outputs
        plain, extremes = _squares(*pair), [float(side.min()) for side in pair] + [float(side.max()) for side in pair]
        clipped = [
            plain if all(low <= x <= high for x in extremes) else _squares(*(side.clip(low, high) for side in pair))
            for low, high in ([self.value_range] if self.value_range else _RANGES)
        ]
        terms = {"psnr_db": (plain, pair[1].size), **_evidence(pair[1], sample)}
        ranges = map(_key, [self.value_range] if self.value_range else _RANGES)
        return terms | {key: (squares,) for key, squares in zip(ranges, clipped, strict=True)}, outputs

    def terms(self, own: Array, expected: Array) -> Terms:
        if own.shape != expected.shape:
            return {}
        low, high = self.value_range or _RANGES[0]
        return {"psnr_db": (_squares(own, expected) * (high - low) ** 2, expected.size), "photo": (low, high)}

    def summary(self, sample: Sample, outputs: Blobs) -> Array | None:
        """Returns the sums of a sketch, and then how many values there are."""
        if (pair := self._values(outputs, outputs)) is None:
            return None
        return np.array([[*Sketch.of(pair[0]).sums, pair[0].size]])

    def terms_of_summaries(self, own: Array, old: Array) -> Terms:
        """The error is not clipped, which is the stricter. It needs `value_range`."""
        if own.shape != old.shape or own[0, -1] != old[0, -1] or not self.value_range:
            return {}
        return {"psnr_db": (_squares(own, old), old[0, -1])}

    def for_set(self, samples: Sequence[Terms]) -> Self:
        return replace(self, value_range=self.value_range or self._range(samples))

    def _range(self, samples: Sequence[Terms]) -> Range:
        """Returns the narrowest usual range that holds the bulk of the baseline; failing that, the bulk itself."""
        scales = {tuple(terms.get("photo", ())) for terms in samples}
        if self.squashed_by == "Sigmoid":
            return _RANGES[0]
        if len(scales) == 1 and (scale := scales.pop()):
            return scale[0], scale[1]
        values = np.concatenate([terms["values"] for terms in samples])
        usual = _usual_range(values, _RANGES[1:] if self.squashed_by == "TanH" else _RANGES)
        if usual:
            return usual
        low, high = np.percentile(values, _BULK).tolist()
        return low, high

    def figures(self, samples: Sequence[Terms]) -> dict[str, float]:
        low, high = self.for_set(samples).value_range or _RANGES[0]
        squares = sum(terms.get(_key((low, high)), terms["psnr_db"])[0] for terms in samples)
        mean = squares / sum(terms["psnr_db"][1] for terms in samples) / ((high - low) or 1) ** 2
        if not mean:
            return {"psnr_db": math.inf}
        return {"psnr_db": -10 * math.log10(mean) if mean < 1 else 0.0}


def _key(value_range: Range) -> str:
    return "clipped to {:g}..{:g}".format(*value_range)


def _squares(own: Array, expected: Array) -> float:
    """Returns the sum of the squared differences, which is infinite if any is NaN."""
    with np.errstate(all="ignore"):
        gaps = (own - expected).ravel()
        total = float(np.einsum("i,i", gaps, gaps, dtype=np.float64))
    return math.inf if math.isnan(total) else total


def _some(values: Array) -> Array:
    """Returns about a thousand finite values from all over an array."""
    some = values.ravel()[:: 1 + values.size // 1024 | 1]
    return np.nan_to_num(some, posinf=0, neginf=0)


def _usual_range(values: Array, ranges: Sequence[Range] = _RANGES) -> Range | None:
    least, most = np.percentile(values, _BULK)
    for low, high in ranges:
        is_used = high == 1 or most > _LEAST_USE * high
        if is_used and max(low - least, most - high) <= _OVERSHOOT * (high - low):
            return low, high
    return None


def _evidence(baseline: Array, sample: Sample) -> Terms:
    """Returns some of the baseline's values; and if they look like the photo's, what black and white became in it."""
    values, blob = _some(baseline), main_input(sample.arrays)
    terms = {"values": values.tolist()}
    source = sample.sources.get(blob or "")
    if blob is None or source is None or not source.file or source.names_an_array:
        return terms
    means, norms, photo = source.mean or (0,), source.norm or (1,), _some(sample.arrays[blob])
    scale = max(-mean * min(norms) for mean in means), min((255 - mean) * min(norms) for mean in means)
    ours, theirs = (float(np.abs(side).mean()) for side in (values, photo))
    if min(norms) > 0 and _usual_range(values) == _usual_range(photo) and ours / _ALIKE <= theirs <= ours * _ALIKE:
        usual = next((x for x in _RANGES if np.allclose(x, scale, rtol=0.01, atol=0.01)), scale)
        terms["photo"] = list(usual)
    return terms
