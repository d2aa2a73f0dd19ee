"""The plots of a sweep's points: time against another cost, and a figure against the input's size."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from math import prod

import numpy as np
import pyqtgraph as pg
from PySide6.QtGui import QColor, QFontMetrics

from .....engine.config import ENGINES, Config
from .....engine.ir.tensor import Array
from .....engine.judge.ranking import Ranking
from .....engine.results.matrix import headers
from .....engine.results.metrics import METRICS
from .....engine.results.run import Run
from .....engine.support.units import Unit, format_error, format_time
from ....widgets.figures import agreement_text, shape_text
from ....widgets.theme import theme, tooltip
from ..axes import ERRORS, LOG_TIMES, NUMBERS, SIZES, Scale, names
from ..plot import Plot, Range, extent, figures, logarithms

_SYMBOLS = "ostdp"  # by engine, so that colour is not all that tells them apart
_RING_SIZE = 19
_MOST_NAMED = 12  # of more points, only those on the frontier are named
_AXIS = 45  # pixels


def engine_number(point: Run) -> int:
    return list(ENGINES).index(Config.parse(point.config).engine)


def configs_of(result: Ranking) -> list[str]:
    return sorted({point.config for point in result.points})


class PointPlot(Plot):
    """`key` names the field or the metric of a point that is on its vertical axis."""

    points: Sequence[Run] = ()
    xs = ys = figures(())

    def __init__(self, key: str, opened: Callable[[Run], object]) -> None:
        super().__init__(NUMBERS, NUMBERS, "Time", zooms="xy")
        self.key, self._opened = key, opened

    def mark(self, point: Run | None) -> None:
        chosen = np.array([other is point for other in self.points], bool)
        self.ring(self.xs[chosen], self.ys[chosen], _RING_SIZE, theme.palette.accent)

    def _begin_points(self, grid: str) -> None:
        self.begin(grid)
        self.respond(partial(self.dot_at, self.xs, self.ys), self._tip, lambda index: self._opened(self.points[index]))

    def _tip(self, index: int) -> str:
        point = self.points[index]
        return tooltip(
            point.device,
            f"Time: {format_time(point.shown('total_ms'))}, load {format_time(point.load_ms or 0)}",
            "" if point.output_error is None else f"Error: {format_error(point.error)}",
            f"Peak memory: {Unit.BYTES.format(point.peak_bytes)}" if point.peak_bytes else "",
            agreement_text(point),
            "Click to open its run.",
            title=f"{point.config} at {shape_text(point.shape)}",
        )


class Frontier(PointPlot):
    """Time against "error" or "peak_bytes". Nothing lies below and to the left of the frontier."""

    def draw(self, result: Ranking) -> None:
        palette, self.points = theme.palette, tuple(point for point in result.points if not point.emulated)
        self.x_axis.measure = LOG_TIMES
        self.y_axis.measure, self.y_title = (ERRORS, "Error") if self.key == "error" else (SIZES, "Peak memory")
        self.xs, (self.ys, span) = logarithms([point.time_ms for point in self.points]), self._heights()
        self._begin_points(grid="xy")
        left, right = extent(self.xs, margin=0.08, least=0.2)
        front = list(map(self.points.index, result.frontier("error" if self.key == "error" else "peak_bytes")))
        if front:
            stairs = np.repeat([*self.xs[front], right], 2)[:-1], np.repeat([span[1], *self.ys[front]], 2)[1:]
            self.line(*stairs, palette.muted, 1.2, dashed=True)
        engines = np.array([engine_number(point) for point in self.points])
        leading, broken = np.isin(np.arange(len(engines)), front), ~np.isfinite(figures(p.error for p in self.points))
        for engine in np.unique(engines).tolist():
            colour, own = palette.categorical(engine), engines == engine
            faded = QColor(colour)
            faded.setAlpha(120)
            behind, ahead = own & ~leading & ~broken, own & leading
            self.dots(self.xs[behind], self.ys[behind], faded, 8, symbol=_SYMBOLS[engine])
            self.dots(self.xs[ahead], self.ys[ahead], colour, 11, symbol=_SYMBOLS[engine], pen=pg.mkPen(palette.text))
        self.dots(self.xs[broken], self.ys[broken], palette.error, 9, symbol="x")
        self._name(range(len(self.points)) if len(self.points) <= _MOST_NAMED else front, (left, right), span)
        self.frame((left, right), span)

    def _name(self, chosen: Iterable[int], across: Range, up: Range) -> None:
        """Writes what tells these points from the others beside them, except where it would cover another name."""
        words, taken = headers(self.points), list[tuple[float, float, float]]()
        metrics = QFontMetrics(self.small_font)
        width, height = max(self.width() - _AXIS, 1), max(self.height() - _AXIS, 1)
        for at in chosen:
            name = " ".join(word for word in words[at] if word and not word.endswith((" auto", " off")))
            x = width * (self.xs[at] - across[0]) / (across[1] - across[0])
            y = height * (self.ys[at] - up[0]) / (up[1] - up[0])
            length = metrics.horizontalAdvance(name) + 10
            for to_left, above in ((0, 1), (1, 1), (0, 0), (1, 0)):
                left, bottom = x - to_left * length, y - (1 - above) * metrics.height()
                fits = 0 <= left <= width - length and 0 <= bottom <= height - metrics.height()
                near = (other for other in taken if abs(other[2] - bottom) < metrics.height())
                if fits and all(left >= end or left + length <= start for start, end, _ in near):
                    taken.append((left, left + length, bottom))
                    self.note(name, self.xs[at], self.ys[at], (to_left, above), theme.palette.text)
                    break

    def _heights(self) -> tuple[Array, tuple[float, float]]:
        """An exact result lies on the floor of the error's axis, and a broken one at its ceiling."""
        if self.key != "error":
            values = figures(point.peak_bytes for point in self.points)
            return values, extent(0, values * 1.12)
        values = figures(point.output_error for point in self.points)
        low, high = extent(logarithms(values), margin=0.12, least=2)
        heights = np.where(values == 0, low, np.where(np.isfinite(values), logarithms(values), high))
        heights[[point.output_error is None for point in self.points]] = np.nan  # without a baseline, none is exact
        return heights, extent(low, high, margin=0.06)


class BySize(PointPlot):
    """Shows "time_ms", "peak_bytes", or with an empty key the task's first metric."""

    def draw(self, result: Ranking) -> None:
        key = self.key or next(iter(result.metric_keys), "")
        titles = {"time_ms": ("Time", Unit.MILLISECONDS), "peak_bytes": ("Peak memory", Unit.BYTES)}
        titles |= {name: (metric.label, metric.unit) for name, metric in METRICS.items()}
        self.x_title, (self.y_title, unit) = "Input size", titles.get(key, ("Answers not compared", Unit.NUMBER))

        def value(point: Run) -> float | None:
            return None if point.emulated and key == "time_ms" else point.metrics.get(key, getattr(point, key, None))

        self.points = sorted((x for x in result.points if value(x) is not None), key=lambda x: prod(x.shape))
        self.xs, self.ys = figures(prod(x.shape) for x in self.points), figures(map(value, self.points))
        sizes = sorted({x.shape for x in result.points}, key=prod)
        self.x_axis.measure = names({prod(x): shape_text(x[-2:]) for x in (sizes[0], sizes[-1])})
        self.y_axis.measure = Scale(unit.format, binary=unit is Unit.BYTES)
        self._begin_points(grid="y")
        for number, config in enumerate(configs_of(result)):
            own = [point.config == config for point in self.points]
            self.line(self.xs[own], self.ys[own], theme.palette.categorical(number))
            self.dots(self.xs[own], self.ys[own], theme.palette.categorical(number), 8)
        self.frame(extent(figures(map(prod, sizes)), margin=0.25), extent(0, self.ys * 1.12))
