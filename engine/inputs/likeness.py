"""Recognises copies among samples, even a photo that was saved again at another quality."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ..ir.tensor import Array

_BLOCKS = 1024
_NEAR = 0.03  # of a photo's contrast


@dataclass(frozen=True, eq=False)
class Likeness:
    digest: object  # equal for exact copies
    means: list[Array]  # for each array, the means of its blocks of neighbouring values
    is_blank: bool  # every channel has one value throughout

    @staticmethod
    def of(inputs: Mapping[str, Array]) -> "Likeness":
        arrays = [values for values in inputs.values() if values.size]
        digest = tuple((values.shape, zlib.crc32(values.ravel().data)) for values in arrays)
        means = []
        for values in arrays:
            length = -(-values.size // _BLOCKS)
            means.append(values.ravel()[: values.size // length * length].reshape(-1, length).mean(1, dtype=float))
        channels = [x.reshape(len(x) if x.ndim == 3 and x.size > len(x) else 1, -1) for x in arrays if x.size > 1]
        return Likeness(digest, means, bool(channels) and not any(np.ptp(x, axis=1).any() for x in channels))

    def is_near(self, other: "Likeness") -> bool:
        if [x.shape for x in self.means] != [x.shape for x in other.means]:
            return False
        pairs = zip(self.means, other.means, strict=True)
        return all(np.abs(ours - theirs).mean() <= _NEAR * min(ours.std(), theirs.std()) for ours, theirs in pairs)
