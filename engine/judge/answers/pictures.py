"""Pictures, as an upscaler gives them."""

import math
from collections.abc import Sequence

import numpy as np

from ...ir.tensor import Array
from .reader import Reader, Terms, planes

_RANGES = ((0, 1), (-1, 1), (0, 255))
_OVERSHOOT = 0.3  # of its range, by which a picture may leave it


class Picture(Reader):
    """The answer is CxHxW, from 0 to 1."""

    task = "image"

    def read(self, values: Array, baseline: Array) -> Array:
        least, most = np.percentile(baseline.ravel()[:: 1 + baseline.size // 4096 | 1], (1, 99))
        fitting = (
            (low, high)
            for low, high in _RANGES[self.squashed_by == "TanH" :]
            if max(low - least, most - high) <= _OVERSHOOT * (high - low) and most > high / 100 * (high > 1)
        )
        low, high = next(fitting, (baseline.min(), baseline.max()))
        return np.asarray(((planes(values) - low) / np.float32((high - low) or 1)).clip(0, 1))

    def terms(self, own: Array, expected: Array) -> Terms:
        if own.shape != expected.shape:
            return {}
        return {"psnr_db": (float(np.square(np.nan_to_num(own - expected, nan=1)).sum(dtype=float)), expected.size)}

    def figures(self, samples: Sequence[Terms]) -> dict[str, float]:
        squares, count = np.sum([terms["psnr_db"] for terms in samples], axis=0)
        return {"psnr_db": 10 * math.log10(count / squares) if squares else math.inf}
