"""A few numbers for each blob, from which its distance to another can be told without keeping either."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..ir.tensor import Array, Shape

_SUMS = 61  # a distance is then right to about 9%. A prime, so that no row or channel falls into one sum
_CHUNK = _SUMS * 4096


@dataclass(frozen=True)
class Sketch:
    """Each value goes into one of `sums` with a fixed, random sign, which keeps distances on average."""

    shape: Shape
    norm: float
    sums: tuple[float, ...]
    nonfinite: int = 0  # left out of both

    @staticmethod
    def of(values: Array) -> "Sketch":
        flat, sums, squares, nonfinite = values.ravel(), np.zeros(_SUMS), 0.0, 0
        for start in range(0, flat.size, _CHUNK):
            part = flat[start : start + _CHUNK]
            padded = np.zeros(part.size + -part.size % _SUMS)
            np.copyto(padded[: part.size], part, where=(finite := np.isfinite(part)))
            # Unlike NumPy's generators, a hash gives the same bits in every later version.
            bits = np.frombuffer(hashlib.shake_128(b"%d" % start).digest(padded.size // 8 + 1), np.uint8)
            signs = 1 - 2 * np.unpackbits(bits, count=padded.size).view(np.int8)
            sums += (padded * signs).reshape(-1, _SUMS).sum(0)
            squares += float(np.einsum("i,i", padded, padded))
            nonfinite += part.size - int(np.count_nonzero(finite))
        return Sketch(values.shape, math.sqrt(squares), tuple(sums[: flat.size].tolist()), nonfinite)

    def distance(self, old: "Sketch") -> float:
        """About ‖self − old‖ / ‖old‖."""
        if (self.shape, self.nonfinite, len(self.sums)) != (old.shape, old.nonfinite, len(old.sums)):
            return math.inf
        gap = math.dist(self.sums, old.sums)
        return gap / old.norm if old.norm else math.inf if gap else 0.0


@dataclass(frozen=True)
class Fingerprint:
    """Sketches of the inputs and outputs of one inference."""

    inputs: dict[str, Sketch]
    outputs: dict[str, Sketch]

    @staticmethod
    def of(inputs: Mapping[str, Array], outputs: Mapping[str, Array]) -> "Fingerprint":
        return Fingerprint(*({blob: Sketch.of(x) for blob, x in side.items()} for side in (inputs, outputs)))

    def distances(self, old: "Fingerprint") -> tuple[float | None, float | None]:
        """The largest among the inputs, and among the outputs. None if the blobs do not pair, or prove nothing."""
        sound = any(x.norm for x in old.outputs.values()) and not any(x.nonfinite for x in old.outputs.values())
        return _worst(self.inputs, old.inputs), _worst(self.outputs, old.outputs) if sound else None


def _worst(new: Mapping[str, Sketch], old: Mapping[str, Sketch]) -> float | None:
    names = twins(list(new), list(old))
    distances = [new[blob].distance(old[twin]) for blob, twin in names.items()]
    return max(distances, default=0.0) if len(names) == len(old) else None


def twins(blobs: Sequence[str], others: Sequence[str]) -> dict[str, str]:
    """Pairs by name; or by position, if a conversion has renamed them."""
    common = {blob: blob for blob in blobs if blob in others}
    return dict(zip(blobs, others, strict=True)) if len(blobs) == len(others) > len(common) else common
