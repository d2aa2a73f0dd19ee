"""One figure of a sweep against the input's size."""

from collections.abc import Callable
from math import prod

from ....engine.results.metrics import METRICS
from ....engine.results.outcomes import Point, Sweep
from ....engine.support.units import Unit
from ...widgets.figures import shape_text
from ...widgets.theme import theme, tooltip
from .axes import NUMBERS, Scale
from .plot import extent, figures
from .points import PointPlot


class BySize(PointPlot):
    """`key` is "time_ms", "peak_bytes", or "" for the task's first metric."""

    ring_size = 17

    def __init__(self, key: str, chosen: Callable[[Point], object]) -> None:
        super().__init__(NUMBERS, NUMBERS, "Input size", "", "xy")
        self._key, self._chosen = key, chosen
        self.points: list[Point] = []
        self.xs = self.ys = figures(())
        self.clicked.connect(self._choose)

    def draw(self, result: Sweep) -> None:
        key = self._key or next(iter(result.metric_keys), "")
        titles = {"time_ms": ("Time", Unit.MILLISECONDS), "peak_bytes": ("Peak memory", Unit.BYTES)}
        titles |= {name: (metric.label, metric.unit) for name, metric in METRICS.items()}
        self.y_title, self._unit = titles.get(key, ("No figure compares sizes", Unit.NUMBER))
        values = {x: (vars(x) | x.metrics).get(key) for x in result.points if not (x.emulated and key == "time_ms")}
        self.points = sorted((x for x in values if values[x] is not None), key=lambda x: prod(x.shape))
        self.xs, self.ys = figures(prod(x.shape) for x in self.points), figures(map(values.get, self.points))
        sizes = sorted({x.shape for x in result.points}, key=prod)
        self.x_axis.measure = Scale(str, named={prod(x): shape_text(x[-2:]) for x in (sizes[0], sizes[-1])})
        self.y_axis.measure = Scale(self._unit.format, binary=self._unit is Unit.BYTES)
        self.begin(grid="y")
        self.tip = self._tip
        for number, config in enumerate(configs_of(result)):
            own = [point.config == config for point in self.points]
            self.line(self.xs[own], self.ys[own], theme.palette.categorical(number))
            self.dots(self.xs[own], self.ys[own], theme.palette.categorical(number), 8)
        self.frame(extent(figures(map(prod, sizes)), margin=0.25), extent(0, self.ys * 1.12))

    def _tip(self, x: float, y: float) -> str:
        if (index := self.nearest(self.xs, self.ys, x, y)) is None:
            return ""
        figure = f"{self.y_title}: {self._unit.format(float(self.ys[index]))}"
        return tooltip(figure, "Click to open its run.", title=self.points[index].label)


def configs_of(result: Sweep) -> list[str]:
    return sorted({point.config for point in result.points})
