"""The usual mistakes in feeding a picture to ncnn, and the arrays that they give."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np

from ..ir.tensor import Array
from ..model.spec import FITS, InputSpec
from .images import read_image
from .reading import is_image

Numbers = tuple[tuple[float, ...], tuple[float, ...]]
"""A mean and a norm, each with a value for every channel."""

_USUAL_NUMBERS = ((0, 1), (0, 1 / 255), (127.5, 1 / 127.5), (127.5, 1 / 128))
_IMAGENET = np.array([123.675, 116.28, 103.53]), 1 / np.array([58.395, 57.12, 57.375])
_FLOATS_ALIGNED = 4  # each channel of a Mat starts at a multiple of 16 bytes
_SAME_LEVEL = 1.5  # of 255


class Slip(Enum):
    """One thing that an app does otherwise than the run."""

    OTHER_FIT = auto()
    OTHER_RESIZING = auto()
    NO_STRIDE = auto()
    SWAPPED = auto()
    INTERLEAVED = auto()
    NO_MEAN = auto()
    NO_NORM = auto()
    NOT_NORMALISED = auto()
    MEAN_TWICE = auto()
    NORM_TWICE = auto()
    NORMALISED_TWICE = auto()
    OTHER_NUMBERS = auto()
    WRITTEN_ACROSS = auto()  # the input is copied into its Mat as if that had no cstep
    BLANK = auto()


@dataclass(frozen=True)
class Feeding:
    """One way to turn a picture into an input."""

    slips: tuple[Slip, ...] = ()
    fit: str = ""  # with `OTHER_FIT`
    numbers: Numbers = ((), ())
    interleaves_last: bool = False  # after the mean and the norm, not before


class Feeder:
    """Makes a sample's picture again, as apps with one or two slips would."""

    def __init__(self, values: Array, source: InputSpec) -> None:
        """`values` are CxHxW. An array does not say how it was made, so its numbers are told from its values."""
        self._values, self._source, self._is_photo = values, source, is_image(source)
        self.numbers = self._spread(source.mean or 0, source.norm or 1) if self._is_photo else self._likely_numbers()
        self._levels = cache(self._read_levels)

    def feedings(self) -> list[Feeding]:
        """Returns those with one slip, and then those with two."""
        layouts = [Feeding()]
        orders: list[tuple[Slip, ...]] = [()]
        if len(self._values) > 1:
            orders.append((Slip.SWAPPED,))
            layouts += [Feeding((Slip.INTERLEAVED,), interleaves_last=last) for last in (True, False)]
            layouts.append(Feeding((Slip.WRITTEN_ACROSS,)))
        found = []
        for geometry, order, scale, layout in product(self._geometries(), orders, self._scales(), layouts):
            slips = (*geometry.slips, *order, *scale.slips, *layout.slips)
            found.append(Feeding(slips, geometry.fit, scale.numbers, layout.interleaves_last))
        return [Feeding((Slip.BLANK,)), *(x for count in (1, 2) for x in found if len(x.slips) == count)]

    def values(self, feeding: Feeding) -> Array:
        """Returns the input that the model gets from an app that feeds it like this."""
        slips, shape = feeding.slips, self._values.shape
        if Slip.BLANK in slips:
            return np.zeros_like(self._values)
        values = self._levels(feeding.fit, Slip.OTHER_RESIZING in slips, Slip.NO_STRIDE in slips)
        if Slip.SWAPPED in slips:
            values = values[[2, 1, 0, 3][: len(values)]]
        if Slip.INTERLEAVED in slips and not feeding.interleaves_last:
            values = values.transpose(1, 2, 0).reshape(shape)
        mean, norm = map(_per_channel, feeding.numbers)
        values = (values - mean) * norm
        if Slip.INTERLEAVED in slips and feeding.interleaves_last:
            values = values.transpose(1, 2, 0).reshape(shape)
        if Slip.WRITTEN_ACROSS in slips:
            values = np.resize(values, (len(values), cstep(values)))[:, : values[0].size].reshape(shape)
        return np.ascontiguousarray(values, np.float32)

    def fitted(self, dumped: Array) -> Iterator[Feeding]:
        """Gives the feedings whose mean and norm come nearest to a dumped input, in both orders of the channels."""
        for slips in ((), (Slip.SWAPPED,))[: len(dumped)]:
            levels = self.values(Feeding(slips, numbers=self._spread(0, 1))).astype(np.float64)
            ours, theirs = (x - x.mean((1, 2), keepdims=True) for x in (levels, dumped))
            with np.errstate(all="ignore"):
                norm = (ours * theirs).sum((1, 2)) / np.square(ours).sum((1, 2))
                mean = levels.mean((1, 2)) - dumped.mean((1, 2)) / norm
            if np.isfinite(mean).all() and (norm > 0).all():
                yield Feeding((*slips, Slip.OTHER_NUMBERS), numbers=self._spread(mean.round(3) + 0, norm))

    def lost_stride(self, dumped: Array) -> int | None:
        """Returns how many pixels apart this picture's rows lie in a dumped input, if that is more than its width.

        So they do if it is a region of a wider picture, which was read as if it were the whole.
        """
        ours, theirs = (self._as_levels(x).transpose(1, 2, 0) for x in (self._values, dumped))
        width, flat = ours.shape[1], theirs.reshape(-1, len(dumped))

        def lie_at(row: int, start: int) -> bool:
            found = flat[start : start + width]
            return bool(np.abs(found - ours[row, : len(found)]).max() <= _SAME_LEVEL)

        if len(ours) < 2 or np.ptp(ours[:2], axis=(0, 1)).max() < 4 * _SAME_LEVEL or not lie_at(0, 0):
            return None
        begins = np.flatnonzero(np.abs(flat[: len(flat) - width] - ours[1, 0]).max(1) <= _SAME_LEVEL)
        for stride in begins[begins > width].tolist():
            if all(lie_at(row, start) for row, start in enumerate(range(0, len(flat), stride))):
                return int(stride)
        return None

    def _geometries(self) -> list[Feeding]:
        if not self._is_photo:
            return [Feeding()]
        own = self._source.fit or FITS[0]
        others = [Feeding((Slip.OTHER_FIT,), fit) for fit in FITS if fit != own] + [Feeding((Slip.OTHER_RESIZING,))]
        return [Feeding(), *others, *([Feeding((Slip.NO_STRIDE,))] if own == "crop" else [])]

    def _scales(self) -> list[Feeding]:
        """Returns the run's own mean and norm, and then each other pair that a slip gives."""
        mean, norm = map(np.array, self.numbers)
        with np.errstate(all="ignore"):
            slipped = [
                (Slip.NO_MEAN, 0, norm),
                (Slip.NO_NORM, mean, 1),
                (Slip.NOT_NORMALISED, 0, 1),
                (Slip.MEAN_TWICE, 2 * mean, norm),
                (Slip.NORM_TWICE, mean, norm**2),
                (Slip.NORMALISED_TWICE, mean + mean / norm, norm**2),
                (Slip.OTHER_NUMBERS, mean, 1 / norm),  # the deviation itself
                (Slip.OTHER_NUMBERS, mean / 255, norm * 255),  # PyTorch's numbers, which are for 0..1
                *((Slip.OTHER_NUMBERS, *numbers) for numbers in self._usual_numbers()),
            ]
        found = [Feeding(numbers=self.numbers)]
        for slip, *numbers in slipped:
            spread = self._spread(*numbers)
            if np.isfinite(spread).all() and not any(np.allclose(spread, x.numbers, 0.01, 0) for x in found):
                found.append(Feeding((slip,), numbers=spread))
        return found

    def _usual_numbers(self) -> list[Numbers]:
        imagenet = [_IMAGENET] if len(self._values) == 3 else []
        return [self._spread(*numbers) for numbers in (*_USUAL_NUMBERS, *imagenet)]

    def _likely_numbers(self) -> Numbers:
        """Returns the usual mean and norm under which an array's values are bytes; failing that, those of its range."""
        some = self._values.reshape(len(self._values), 1, -1)[..., :: 1 + self._values.size // 4096]
        for numbers in self._usual_numbers():
            levels = some / _per_channel(numbers[1]) + _per_channel(numbers[0])
            if np.abs(levels - levels.round().clip(0, 255)).max() < 0.01 and np.ptp(levels) > 1:
                return numbers
        return self._spread(0, 1 / 255 if 0 <= some.min() <= some.max() <= 1 else 1)

    def _spread(self, mean: object, norm: object) -> Numbers:
        means, norms = (np.broadcast_to(np.asarray(x, float), len(self._values)).tolist() for x in (mean, norm))
        return tuple(means), tuple(norms)

    def _as_levels(self, values: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.asarray(values / _per_channel(self.numbers[1]) + _per_channel(self.numbers[0]))

    def _read_levels(self, fit: str, other_resizing: bool, without_stride: bool) -> Array:
        """Returns the pixels from 0 to 255, in the order of the run's channels."""
        source = self._source
        if not (fit or other_resizing or without_stride):
            return self._as_levels(self._values)
        how = next((x for x in FITS if x == fit), source.fit)
        antialias = source.antialias != other_resizing
        levels = read_image(Path(str(source.file)), self._values.shape, how, antialias, without_stride)
        return levels[[2, 1, 0, 3][: len(levels)]] if source.bgr and len(levels) > 1 else levels


def cstep(values: Array) -> int:
    """Returns how many floats apart the channels of a Mat with these values lie."""
    plane = values.size // len(values)
    return -(-plane // _FLOATS_ALIGNED) * _FLOATS_ALIGNED if values.ndim > 2 else plane


def read_across(values: Array, dumped: Array) -> Array:
    """Returns what an app gets that reads a Mat as one run of floats. The gaps may hold anything: here, the dump's."""
    if values.shape != dumped.shape or not values.size:
        return values
    memory = np.resize(dumped, (len(values), cstep(values)))
    memory[:, : values[0].size] = values.reshape(len(values), -1)
    return memory.ravel()[: values.size].reshape(values.shape)


def _per_channel(numbers: tuple[float, ...]) -> Array:
    return np.array(numbers, np.float32).reshape(-1, 1, 1)
