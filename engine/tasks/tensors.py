"""Fetches a tensor and the one to compare it with, and sums them up in the worker so that the window only draws."""

import os
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..config import Config
from ..ir.layouts import Element, narrow, widen
from ..ir.tensor import Array, Shape
from ..measure.difference import difference
from ..measure.statistics import count_nonfinite, finite_chunks
from ..model.spec import Spec
from ..support.errors import InputError
from ..support.files import replacing
from ..support.progress import Progress
from .requests import opened

EXPONENTS = np.arange(-40, 41, 0.5)  # the edges of the histograms, as powers of two; the outer bins take all beyond
WORST = 50
MOST_VALUES = 1 << 24  # that travel to the window; of a larger tensor, the first entries of its outer axis


class NoTwin(InputError):
    """Raised if the baseline is another file that has no tensor to compare a blob with."""


class BlobSource(NamedTuple):
    spec: Spec
    config: str
    blob: str
    is_baseline: bool = False  # only then may `config` name a file, since a report supplies configurations

    def read(self, progress: Progress) -> Array:
        from ..study.baselines import open_baseline

        baseline = self.config if self.is_baseline else str(Config.parse(self.config))
        found = open_baseline(opened(self.spec, progress), baseline).blobs([self.blob], progress)
        if self.blob not in found:
            raise NoTwin(f"It has no twin in {os.path.basename(self.config)}.")
        return found[self.blob]


class WeightSource(NamedTuple):
    spec: Spec
    layer: int
    name: str
    rounded_to: Element | None = None

    def read(self, progress: Progress) -> Array:
        blocks = opened(self.spec, progress).model.layers[self.layer].blocks
        values = next(block for block in blocks if block.name == self.name).read()
        return widen(narrow(values, self.rounded_to), self.rounded_to) if self.rounded_to else values


Source = BlobSource | WeightSource


@dataclass(frozen=True)
class Side:
    """One tensor's values with their statistics. The histogram leaves out NaN and infinity."""

    shape: Shape
    values: Array
    histogram: Array  # of the magnitudes other than zero
    zeros: int
    nonfinite: int


@dataclass(frozen=True)
class Inspection:
    first: Side
    second: Side | None
    channel_axis: int
    per_channel: Array  # the relative error; without a counterpart, the largest magnitude
    worst: Array  # flat indices: the largest differences; without a counterpart, the largest magnitudes
    rel_error: float | None = None
    remark: str = ""


def save(values: Array, path: str) -> None:
    with replacing(path) as file:
        np.save(file, values, allow_pickle=False)


def summarize(values: Array, other: Array | None, remark: str = "") -> Inspection:
    if not values.size:
        raise InputError("It holds no values for this input.")
    if other is not None and other.shape != values.shape:
        remark, other = f"Not compared: the other's shape is {'×'.join(map(str, other.shape))}.", None
    rel_error = None if other is None else difference(values, other).rel_error
    first, second = _side(values), None if other is None else _side(other)
    if first.values.shape != values.shape:
        covered = f"the first {len(first.values):,} of {len(values):,} entries"
        remark = f"The maps, channels and worst elements cover {covered}."
    axis = next((axis for axis, extent in enumerate(values.shape) if extent > 1), 0)
    base = second.values if second else np.zeros((), np.float32)
    gaps = np.abs(gap(first.values, base)).reshape(first.values.shape[axis], -1)
    if second:
        finite = np.nan_to_num(base.reshape(gaps.shape), nan=0, posinf=0, neginf=0)
        errors, sizes = (np.sqrt(np.einsum("ij,ij->i", x, x, dtype=np.float64)) for x in (gaps, finite))
        per_channel = np.divide(errors, sizes, out=np.where(errors > 0, np.inf, 0.0), where=sizes > 0)
    else:
        per_channel = gaps.max(axis=1)
    flat = gaps.ravel()
    worst = np.argpartition(flat, -min(WORST, flat.size))[-WORST:]
    worst = worst[np.lexsort((worst, -flat[worst]))]
    return Inspection(first, second, axis, per_channel, worst[flat[worst] > 0], rel_error, remark)


def gap(values: Array, other: Array) -> Array:
    """Returns `values − other`. It is 0 where both have the same NaN or infinity, and infinite where only one has."""
    with np.errstate(invalid="ignore", over="ignore"):
        gaps = np.subtract(values, other, dtype=np.float32)
    same = (values == other) | (np.isnan(values) & np.isnan(other))
    return np.where(same, 0, np.where(np.isnan(gaps), np.inf, gaps))


def _side(values: Array) -> Side:
    histogram = np.zeros(len(EXPONENTS) - 1, np.int64)
    for part in finite_chunks(values):
        exponents = np.log2(np.abs(part[part != 0])).clip(EXPONENTS[0], EXPONENTS[-1])
        histogram += np.histogram(exponents, len(histogram), (EXPONENTS[0], EXPONENTS[-1]))[0]
    kept = values[: max(MOST_VALUES * len(values) // values.size, 1)]
    zeros = values.size - int(np.count_nonzero(values))
    return Side(values.shape, kept, histogram, zeros, count_nonfinite(values))
