"""Axes whose ticks are round figures with their units."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyqtgraph as pg
from PySide6.QtCore import QRectF

from ....engine.support.units import Unit
from ...widgets.guard import guarded


def _plain(text: str) -> str:
    """A figure without the zeros that a tick does not need: 2.50 ms is 2.5 ms."""
    number, space, unit = text.partition(" ")
    return (number.rstrip("0").rstrip(".") if "." in number and "e" not in number else number) + space + unit


@dataclass(frozen=True)
class Scale:
    """What an axis measures. On a logarithmic scale, positions are the figures' logarithms to base 10."""

    text: Callable[[float], str]
    logarithmic: bool = False
    whole: bool = False  # no ticks between whole numbers
    binary: bool = False  # ticks at multiples of powers of two
    named: Mapping[float, str] | None = None  # the only ticks

    def ticks(self, low: float, high: float, room: float) -> list[float]:
        """At most about `room` of them."""
        if self.named is not None:
            return [position for position in self.named if low <= position <= high]
        if not 0 < (least := (high - low) / max(room, 1.5)) < math.inf:
            return []
        if self.logarithmic and 0.1 < least < 0.4:
            steps = [decade + math.log10(factor) for decade in _multiples(1, low - 1, high) for factor in (1, 2, 5)]
            return [position for position in steps if low <= position <= high]
        if self.logarithmic and least <= 0.1:
            return [math.log10(value) for value in NUMBERS.ticks(10**low, 10**high, room) if value > 0]
        least = max(least, 1) if self.whole or self.logarithmic else least
        if self.binary:
            return _multiples(2 ** math.ceil(math.log2(least)), low, high)
        decade = 10 ** math.floor(math.log10(least))
        return _multiples(next(decade * factor for factor in (1, 2, 5, 10) if decade * factor >= least), low, high)

    def label(self, position: float) -> str:
        if self.named is not None:
            return self.named.get(position, "")
        value = float(10 ** min(position, 300) if self.logarithmic else position)
        return _plain(self.text(value)) if value else "0"


def _multiples(step: float, low: float, high: float) -> list[float]:
    return [count * step for count in range(math.ceil(low / step), math.floor(high / step) + 1)]


def _power(value: float) -> str:
    digits, exponent = f"{value:.2e}".split("e")
    return f"{value:.3g}" if 0 <= int(exponent) < 3 else f"{_plain(digits)}e{int(exponent)}"


def _signed_time(milliseconds: float) -> str:
    return ("−" if milliseconds < 0 else "") + Unit.MILLISECONDS.format(abs(milliseconds))


NUMBERS = Scale("{:,.6g}".format)
COUNTS = Scale("{:,.0f}".format, whole=True)
TIMES = Scale(_signed_time)
SIZES = Scale(Unit.BYTES.format, whole=True, binary=True)
OPERATIONS = Scale(Unit.OPERATIONS.format, whole=True)
LOG_NUMBERS = Scale("{:,.6g}".format, logarithmic=True)
LOG_TIMES = Scale(Unit.MILLISECONDS.format, logarithmic=True)
ERRORS = Scale(_power, logarithmic=True)


def names(ticks: Mapping[float, str]) -> Scale:
    return Scale(str, named=ticks)


@guarded
class ScaleAxis(pg.AxisItem):  # type: ignore[misc]
    def __init__(self, orientation: str, measure: Scale) -> None:
        self.measure = measure
        super().__init__(orientation)
        self.enableAutoSIPrefix(False)
        self.setStyle(tickLength=0, tickTextOffset=5, maxTickLevel=0)

    def boundingRect(self) -> QRectF:
        """With room for the labels at both ends, which pyqtgraph would leave out."""
        across, down = (12, 0) if self.orientation == "bottom" else (0, 8)
        return QRectF(super().boundingRect()).adjusted(-across, -down, across, down)

    def tickValues(self, low: float, high: float, pixels: float) -> list[tuple[float, list[float]]]:
        room = pixels / (70 if self.orientation == "bottom" else 24)
        return [(1.0, self.measure.ticks(min(low, high), max(low, high), room))]

    def tickStrings(self, values: Sequence[float], *_: Any) -> list[str]:
        return [self.measure.label(value) for value in values]
