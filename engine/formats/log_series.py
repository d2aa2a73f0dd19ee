"""Sorts the loops of a log into series, each of one model on one engine, at one size and with one set of settings."""

import re
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from ..ir.tensor import UNKNOWN, Array
from ..results.change import LEAST_SAMPLES, time_change
from ..results.run import LayerInfo, ModelInfo
from .log import Setting, Shapes, Summary, Timed

_MOST_NAMES = 10_000  # of unknown layers, and of lines of other text, that are remembered
_COMPARED_LOOPS = 200  # on each side of other text
_NOT_LETTERS = re.compile(r"[\W\d]+")


class Logged(NamedTuple):
    """What a loop says of one layer, beside its time."""

    layer_index: int
    on_gpu: bool
    shapes: Shapes


@dataclass(eq=False)
class Series:
    layers: tuple[Logged, ...]
    settings: dict[str, int]
    strangers: dict[str, None] = field(default_factory=dict)  # layers that the log times and the model lacks
    summary: Summary | None = None
    flat_ms: "array[float]" = field(default_factory=lambda: array("d"))
    breaks: list[int] = field(default_factory=list)  # the loops that follow some new text

    @property
    def times_ms(self) -> Array:
        """A row for each loop."""
        return np.frombuffer(self.flat_ms).reshape(-1, len(self.layers))

    def parts(self) -> Iterator["Series"]:
        """Cut where other text stands between clearly different times. Without benchncnn's loops of warming up."""
        width, totals, start = len(self.layers), self.times_ms.sum(1), 0
        if self.summary and (count := self.settings.get("loop_count", 0)) > 0:
            yield replace(self, flat_ms=self.flat_ms[-count * width :])
            return
        for cut, following in zip(self.breaks, [*self.breaks[1:], len(totals)], strict=False):
            before = totals[start:cut][-_COMPARED_LOOPS:]
            after = totals[cut : max(following, cut + LEAST_SAMPLES)][:_COMPARED_LOOPS]
            if time_change(before.tolist(), after.tolist()).clear:
                yield replace(self, flat_ms=self.flat_ms[start * width : cut * width], summary=None)
                start = cut
        yield replace(self, flat_ms=self.flat_ms[start * width :]) if start else self


class Sorter:
    """Its `series` leave out the loops that were cut short, and those of models that only share some names."""

    def __init__(self, model: ModelInfo, lines: Iterable[Timed | Setting | Summary | str]) -> None:
        self._model, self._namesakes = model, defaultdict[str, list[LayerInfo]](list)
        for layer in model.layers:
            self._namesakes[layer.name].append(layer)
        makers = {blob: layer.index for layer in model.layers for blob in layer.outputs}
        self._parents = [[makers[blob] for blob in layer.inputs if blob in makers] for layer in model.layers]
        self._varying = {makers[blob] for blob, info in model.blobs.items() if UNKNOWN in info.shape}
        self._varying |= {index for index, parents in enumerate(self._parents) if self._varying.intersection(parents)}
        self.strangers: dict[str, None] = {}
        self.series: list[Series] = []
        self.loops_left_out = 0
        self._settings: dict[str, int] = {}
        self._section: dict[tuple[Logged, ...], Series] = {}
        self._loop: dict[int, Timed] = {}
        self._done = set[int](), set[int]()  # what the loop's layers depend on, for the CPU and for the GPU
        self._loop_strangers: dict[str, None] = {}
        self._texts, self._earlier_texts, self._follows_news = set[str](), set[str](), False
        for line in lines:
            self._take(line)
        self._end_section()
        most = max((len(series.layers) for series in self.series), default=0)
        self.series = self._without([series for series in self.series if 2 * len(series.layers) <= most], self.series)

    def _take(self, line: Timed | Setting | Summary | str) -> None:
        if isinstance(line, Timed):
            self._time(line)
        elif isinstance(line, Summary):
            if last := self._end_loop():
                last.summary = line
            self._end_section()
        elif isinstance(line, Setting):
            if self._settings.get(line.key) != line.value:
                self._end_section()
                self._settings = self._settings | {line.key: line.value}
        elif line and len(self._texts) < _MOST_NAMES:
            self._texts.add(_NOT_LETTERS.sub("", line))

    def _time(self, line: Timed) -> None:
        layers = [layer.index for layer in self._namesakes.get(line.name, ()) if _is_type(line.type, layer.type)]
        if not layers:
            if len(self.strangers) < _MOST_NAMES:
                self.strangers[line.name] = self._loop_strangers[line.name] = None
            return
        done = self._done[line.on_gpu]
        index = next((index for index in layers if index not in self._loop and index not in done), None)
        if index is None:  # it has run already, or a layer that needs it has
            self._end_loop()
            index = layers[0]
        self._loop[index], pending = line, [index]
        while pending:
            done.add(earlier := pending.pop())
            pending += (parent for parent in self._parents[earlier] if parent not in done)

    def _end_loop(self) -> Series | None:
        series, lines = None, sorted(self._loop.items())
        if lines:
            layers = tuple(Logged(i, x.on_gpu, Shapes() if i in self._varying else x.shapes) for i, x in lines)
            series = self._section.get(layers) or self._section.setdefault(layers, Series(layers, self._settings))
            if self._follows_news and series.flat_ms:
                series.breaks.append(len(series.flat_ms) // len(layers))
            series.flat_ms.extend(line.time_ms for _, line in lines)
            series.strangers |= self._loop_strangers
        # What a program prints after every loop separates nothing.
        self._follows_news = not self._texts <= self._earlier_texts
        self._earlier_texts, self._texts = self._texts, set()
        for seen in (self._loop, self._loop_strangers, *self._done):
            seen.clear()
        return series

    def _end_section(self) -> None:
        self._end_loop()
        found = list(self._section.values())
        most = max((len(series.layers) for series in found), default=0)
        wholes = [set(series.layers) for series in found if len(series.layers) == most]
        cut = [x for x in found if len(x.layers) < most and any(whole.issuperset(x.layers) for whole in wholes)]
        self.series += (part for series in self._without(cut, found) for part in series.parts())
        self._section = {}

    def _without(self, unwanted: list[Series], found: list[Series]) -> list[Series]:
        self.loops_left_out += sum(len(series.times_ms) for series in unwanted)
        gone = set(unwanted)
        return [series for series in found if series not in gone]


def _is_type(word: str, type: str) -> bool:
    return word.endswith(type) and not word.removesuffix(type)[-1:].isalnum()
