"""Sums up a blob in a few numbers, from which its distance to another blob can be estimated later."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ..ir.tensor import Array, Shape

_SUMS = 61  # a distance is then right to about 9%. A prime, so that no row or channel falls into one sum
_CHUNK = _SUMS * 4096

Table = tuple[tuple[float, ...], ...]


@dataclass(frozen=True)
class Sketch:
    """A few sums that stand for an array. Each value joins one with a fixed random sign, which preserves distances."""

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
            sums += np.einsum("ij,ij->j", padded.reshape(-1, _SUMS), _signs(start)[: padded.size].reshape(-1, _SUMS))
            squares += float(np.einsum("i,i", padded, padded))
            nonfinite += part.size - int(np.count_nonzero(finite))
        return Sketch(values.shape, math.sqrt(squares), tuple(sums[: flat.size].tolist()), nonfinite)

    def gap(self, old: "Sketch") -> float:
        """Estimates ‖self − old‖."""
        if (self.shape, self.nonfinite, len(self.sums)) != (old.shape, old.nonfinite, len(old.sums)):
            return math.inf
        return math.dist(self.sums, old.sums)

    def distance(self, old: "Sketch") -> float:
        """Estimates ‖self − old‖ / ‖old‖."""
        gap = self.gap(old)
        return gap / old.norm if old.norm else math.inf if gap else 0.0


@dataclass(frozen=True)
class Part:
    """Some slices of an output along one axis, whose error is measured separately."""

    blob: str
    axis: int
    runs: tuple[tuple[int, int], ...]  # of neighbouring slices: the first, and one beyond the last
    yardstick: float  # what its error is relative to: usually its norm in the baseline
    sketch: Sketch | None = None  # in a fingerprint

    @staticmethod
    def of(blob: str, axis: int, slices: Array, yardstick: float) -> "Part":
        runs = np.split(slices, np.flatnonzero(np.diff(slices) > 1) + 1)
        return Part(blob, axis, tuple((int(run[0]), int(run[-1]) + 1) for run in runs), yardstick)

    def cut_from(self, values: Array) -> Array:
        return values.take(np.concatenate([np.arange(*run) for run in self.runs]), self.axis)


@dataclass(frozen=True)
class Fingerprint:
    """Sketches of the inputs and outputs of one inference, with a summary of its answer."""

    inputs: dict[str, Sketch]
    outputs: dict[str, Sketch]
    parts: tuple[Part, ...] | None = None  # the outputs' faint parts; None if they were not looked for
    answer: Table | None = None  # in short, as the reader of its task gives it
    further_answers: tuple[Table, ...] = ()  # those of the other outputs of that kind

    @property
    def is_usable(self) -> bool:
        """Whether the outputs are worth comparing with: they are finite, and not all empty or zero."""
        return any(x.norm for x in self.outputs.values()) and not any(x.nonfinite for x in self.outputs.values())

    def input_distance(self, old: "Fingerprint") -> float | None:
        """Returns the largest distance of any input from that of `old`, or None if their names cannot be paired."""
        return _worst(self.inputs, old.inputs)

    def output_distance(self, old: "Fingerprint") -> float | None:
        """Returns the largest distance of any output or part from that of `old`, or None if they cannot be paired."""
        if (worst := _worst(self.outputs, old.outputs)) is None:
            return None
        own = {(part.axis, part.runs, part.yardstick): part.sketch for part in self.parts or ()}
        for part in old.parts or ():
            sketch = own.get((part.axis, part.runs, part.yardstick))
            worst = max(worst, sketch.gap(part.sketch) / part.yardstick if sketch and part.sketch else math.inf)
        return worst


def _worst(new: Mapping[str, Sketch], old: Mapping[str, Sketch]) -> float | None:
    names = twins(list(new), list(old))
    distances = [new[blob].distance(old[twin]) for blob, twin in names.items()]
    return max(distances, default=0.0) if len(names) == len(old) else None


def twins(blobs: Sequence[str], others: Sequence[str]) -> dict[str, str]:
    """Pairs two lists of names: equal names first, and then the rest in order if the lists are equally long."""
    common = {blob: blob for blob in blobs if blob in others}
    rest = [[name for name in side if name not in common] for side in (blobs, others)]
    return common | dict(zip(*rest, strict=True)) if len(blobs) == len(others) else common


@lru_cache(maxsize=64)
def _signs(start: int) -> Array:
    """Returns ±1 for each value of a chunk. Unlike NumPy's generators, a hash gives the same in every later version."""
    bits = np.frombuffer(hashlib.shake_128(b"%d" % start).digest(_CHUNK // 8), np.uint8)
    return 1 - 2 * np.unpackbits(bits).view(np.int8)
