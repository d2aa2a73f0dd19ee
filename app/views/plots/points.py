"""A plot of a sweep's points, one of which is chosen."""

from collections.abc import Callable, Sequence

import numpy as np

from ....engine.ir.tensor import Array
from ....engine.results.outcomes import Point
from ...widgets.theme import theme
from .plot import Plot


class PointPlot(Plot):
    ring_size: int
    points: Sequence[Point]
    xs: Array
    ys: Array
    _chosen: Callable[[Point], object]

    def mark(self, point: Point | None) -> None:
        chosen = np.array([other is point for other in self.points], bool)
        self.ring(self.xs[chosen], self.ys[chosen], self.ring_size, theme.palette.accent)

    def _choose(self, x: float, y: float) -> None:
        if (index := self.nearest(self.xs, self.ys, x, y)) is not None:
            self._chosen(self.points[index])
