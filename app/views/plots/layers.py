"""Charts of each layer's time, memory and error, beside the compared runs'."""

from collections.abc import Callable, Mapping
from enum import Enum
from functools import partial

import numpy as np

from ....engine.ir.tensor import Array
from ....engine.results.matrix import memory_of
from ....engine.results.run import Step
from ...session.state import State
from ...widgets.controls import row
from ...widgets.figures import added_time, printable, step_lines
from ...widgets.legend import Keys
from ...widgets.slices import Sliced
from ...widgets.theme import mix, theme, tooltip
from .axes import COUNTS, ERRORS, SIZES, TIMES
from .boxes import bars
from .panel import Panel
from .plot import Plot, extent, figures, logarithms

_AXIS_WIDTH = 72


class Figure(Enum):
    TIME = "Time"
    CHANGE = "Change in time"
    MEMORY = "Memory"
    ERROR = "Error"


class LayerCharts(Panel):
    def __init__(self, state: State) -> None:
        super().__init__(state)
        self.charts = {
            Figure.TIME: Plot(COUNTS, TIMES, "Layer", "Time"),
            Figure.CHANGE: Plot(COUNTS, TIMES, "Layer", "Change in time"),
            Figure.MEMORY: Plot(COUNTS, SIZES, "Layer", "Memory"),
            Figure.ERROR: Plot(COUNTS, ERRORS, "Layer", "Relative error"),
        }
        self.heights: dict[Plot, Array] = {}  # of each layer's tallest mark
        self._shown: tuple[Figure, ...] = (Figure.TIME, Figure.MEMORY, Figure.ERROR)
        plots = list(self.charts.values())
        for position, plot in enumerate(plots):
            plot.y_axis.setWidth(_AXIS_WIDTH)
            plot.box.sigRangeChangedManually.connect(self._fit_heights)
            for other in plots[:position]:
                plot.follow(other)
        self.assemble(row(*plots, spacing=0), stacks=True)

    def show_figures(self, shown: tuple[Figure, ...]) -> None:
        self._shown = shown
        self.invalidate()

    def draw(self) -> Sliced[None]:
        count = len(self.need_run().run.info.layers)
        self._x = np.arange(count)
        self._steps, self._before = self.state.comparison.current_steps, self.state.comparison.compared_steps
        drawers = {
            Figure.TIME: self._time,
            Figure.CHANGE: self._change,
            Figure.MEMORY: self._memory,
            Figure.ERROR: self._error,
        }
        keys = self.run_keys()
        if Figure.CHANGE in self._shown:  # its bars have no run's colour
            keys = [(" vs ".join(text for text, _ in keys[:2]), None)]
        for figure, plot in self.charts.items():
            plot.setVisible(figure in self._shown)
            plot.begin()
            if figure in self._shown:
                keys += drawers[figure](plot)
                plot.respond(partial(self._layer_at, plot), self._tip, self.state.select)
                yield
        self.key.set(keys)

    def _fit_heights(self) -> None:
        """Lets the bars in view fill the height, once a zoom has left a taller one behind."""
        for plot in (self.charts[Figure.TIME], self.charts[Figure.MEMORY]):
            low, high = plot.box.viewRange()[0]
            if not plot.isHidden() and (top := self.heights[plot][(self._x >= low) & (self._x <= high)].max(initial=0)):
                plot.box.setYRange(0, top * 1.06, padding=0)

    def mark_selection(self) -> None:
        for plot in self.charts.values():
            plot.band(self.state.selected)
        self._fit_heights()

    def _of(self, steps: Mapping[int, Step], figure: Callable[[Step], float | None]) -> Array:
        values = np.full(len(self._x), np.nan)
        values[list(steps)] = figures(map(figure, steps.values()))
        return values

    def _frame(self, plot: Plot, y: tuple[float, float], heights: Array, otherwise: str) -> None:
        self.heights[plot] = np.nan_to_num(heights, nan=-np.inf)
        plot.frame((-0.7, len(self._x) - 0.3), y)
        if not np.isfinite(heights).any():
            plot.note(otherwise, len(self._x) / 2 - 0.5, sum(y) / 2, (0.5, 0.5))

    def _others(self, figure: Callable[[Step], float | None]) -> list[tuple[Array, str]]:
        """Returns the figures and the colour of each run but the current one."""
        others = list(self.run_colours().items())[1:]
        return [(self._of(self.state.comparison.steps(entry), figure), colour) for entry, colour in others]

    def _behind(self, plot: Plot, figure: Callable[[Step], float | None]) -> tuple[Array, Array, float]:
        """Draws one other run as wide bars behind the current run's, or several as narrow bars beside them.

        Returns the height of the tallest for each layer, and the positions and the width of the current run's bars.
        """
        if len(others := self._others(figure)) < 2:
            before = self._of(self._before, figure)
            plot.add(bars(self._x, 0, before, mix(theme.palette.compared, theme.palette.surface, 0.3), 0.9))
            return before, self._x, 0.5 if self._before else 0.75
        width = 0.85 / (len(others) + 1)
        first = self._x - width * len(others) / 2
        for position, (values, colour) in enumerate(others, 1):
            plot.add(bars(first + position * width, 0, values, colour, width))
        return np.fmax.reduce([values for values, _ in others]), first, width

    def _time(self, plot: Plot) -> Keys:
        times = self._of(self._steps, lambda step: step.time_ms)
        before, x, width = self._behind(plot, lambda step: step.time_ms)
        plot.add(bars(x, 0, times, theme.palette.accent, width))
        self._frame(plot, extent(0, times * 1.06, before * 1.06), np.fmax(times, before), "No layer was timed")
        return []

    def _change(self, plot: Plot) -> Keys:
        palette, layers = theme.palette, range(len(self._x))
        pairs = ((self._steps.get(layer), self._before.get(layer)) for layer in layers)
        changes = figures((added_time(step, before) or None) if step and before else None for step, before in pairs)
        plot.add(bars(self._x, 0, np.minimum(changes, 0), palette.better, 0.75))
        plot.add(bars(self._x, 0, np.maximum(changes, 0), palette.worse, 0.75))
        advice = "No clear change in any layer" if self._before else "Change an option and run again"
        self._frame(plot, extent(0, changes, margin=0.06), abs(changes), advice)
        return [("Faster", palette.better), ("Slower", palette.worse), ("No bar: no clear change", None)]

    def _memory(self, plot: Plot) -> Keys:
        before, x, width = self._behind(plot, memory_of)
        parts = {
            "Weights": (theme.palette.categorical(6), self._of(self._steps, lambda step: step.weight_bytes)),
            "Output": (theme.palette.categorical(2), self._of(self._steps, lambda step: step.allocated_bytes)),
            "Workspace": (theme.palette.categorical(1), self._of(self._steps, lambda step: step.workspace_bytes)),
        }
        top = np.zeros(len(self._x))
        for colour, sizes in parts.values():
            bottom, top = top, top + np.nan_to_num(sizes)
            plot.add(bars(x, bottom, top, colour, width))
        heights = np.fmax(np.where(top > 0, top, np.nan), before)
        self._frame(plot, extent(0, heights * 1.06), heights, "This run has no sizes")
        return [(name, colour) for name, (colour, sizes) in parts.items() if np.nansum(sizes)]

    def _error(self, plot: Plot) -> Keys:
        palette, raw = theme.palette, self._of(self._steps, lambda step: step.rel_error)
        errors, own = logarithms(raw), logarithms(self._of(self._steps, lambda step: step.local_rel_error))
        others = [(logarithms(values), colour) for values, colour in self._others(lambda step: step.rel_error)]
        before = [values for values, _ in others]
        broken = np.isinf(raw)
        low, high = extent(errors, own, *before, margin=0.1, least=2)
        ceiling = high + (high - low) * 0.1 if broken.any() else high
        own_colour = palette.categorical(3)
        plot.dots(self._x, own, own_colour, 6 if len(own) < 150 else 3, symbol="s")
        for values, colour in (*others, (errors, palette.accent)):
            known = np.isfinite(values)
            plot.line(self._x[known], values[known], colour)
            if known.sum() < 150:
                plot.dots(self._x, values, colour, 4)
        plot.dots(self._x[broken], high, palette.error, 8, symbol="x")
        same = "The same as the baseline" if (raw == 0).any() else "This run was not compared"
        self._frame(plot, (low, ceiling), np.where(broken, high, np.fmax.reduce([errors, *before])), same)
        keys: Keys = [("Own error", own_colour)] if np.isfinite(own).any() else []
        return [*keys, ("Not finite" if broken.any() else "", palette.error)]

    def _layer_at(self, plot: Plot, x: float, y: float) -> int | None:
        """Returns the layer under the pointer: the tallest, where several share a pixel."""
        reach = max(plot.slack(2)[0], 0.5)
        near = np.flatnonzero(abs(self._x - x) <= reach)
        return int(near[self.heights[plot][near].argmax()]) if len(near) else None

    def _tip(self, layer: int) -> str:
        if not (step := self._steps.get(layer)):
            return ""
        lines = step_lines(step, self._before.get(layer))
        return tooltip(f"{printable(step.type)}, layer {layer}", *lines, title=printable(step.layer))
