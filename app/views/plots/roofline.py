"""Each layer's rate against its operations per byte, under the device's measured ceilings."""

from functools import partial

import numpy as np
import pyqtgraph as pg

from ....engine.ir.backend import Peaks
from ....engine.results.run import Kind, Run, Step
from ....engine.support.errors import Error
from ....engine.support.units import format_number
from ...session import tasks
from ...session.state import State
from ...widgets.controls import button, row
from ...widgets.families import Family, family_of
from ...widgets.figures import printable, step_lines
from ...widgets.legend import Keys
from ...widgets.theme import theme, tooltip
from .axes import LOG_NUMBERS
from .panel import Empty, Panel
from .plot import Plot, extent, figures, logarithms


class RooflineView(Panel):
    def __init__(self, state: State) -> None:
        super().__init__(state, state.devices_changed)
        self.plot = Plot(LOG_NUMBERS, LOG_NUMBERS, "Operations per byte read or written", "GFLOP/s", zooms="xy")
        self.points: list[Step] = []
        self.peaks: dict[str, Peaks | str | None] = {}  # by configuration; a text: why not; None: being measured
        self._roof: Peaks | None = None
        self.measure_button = button("Measure again", self._forget, tip="Measure the device's ceilings again.")
        self.assemble(row(self.plot), self.measure_button)

    def draw(self) -> None:
        self.measure_button.setEnabled(False)
        run = self.need_run().run
        rated = [step for step in run.steps if step.kind is Kind.LAYER and step.gflops and step.traffic_bytes > 0]
        lane = "GPU" if any(step.on_gpu for step in run.steps) else "CPU"
        self.points = [step for step in rated if step.lane == lane]
        if not self.points:
            raise Empty("No layer of this run has a rate", "Run the model on the cpu or the vulkan engine.")
        self._x = logarithms([(step.flops or 0) / step.traffic_bytes for step in self.points])
        self._y = logarithms(figures(step.gflops for step in self.points))
        times = np.nan_to_num(figures(step.time_ms for step in self.points)).clip(1e-9)
        self._sizes = (5 + 13 * np.sqrt(times / times.max())).round()
        self.plot.begin(grid="xy")
        self.plot.respond(partial(self.plot.dot_at, self._x, self._y), self._tip, self._select)
        keys: Keys = []
        families = [family_of(step.type) for step in self.points]
        for family in Family:
            if (members := np.array([other is family for other in families])).any():
                colour, pen = family.colour, pg.mkPen(theme.palette.surface)
                colour.setAlpha(205)
                self.plot.dots(self._x[members], self._y[members], colour, self._sizes[members], pen=pen)
                keys.append((family.value, family.colour))
        peaks = self._peaks(run)
        self._roof = peaks if isinstance(peaks, Peaks) else None
        self._draw_roof()
        elsewhere = f"Not shown: {len(rated) - len(self.points)} on the CPU" if len(rated) > len(self.points) else ""
        remark = peaks if isinstance(peaks, str) else ""
        self.key.set([(remark, None), *keys, ("A dot's area is its layer's time", None), (elsewhere, None)])

    def _peaks(self, run: Run) -> Peaks | str:
        if not any(run.device.startswith(device.name) for device in self.state.devices):
            return "No ceilings: the run's device is not on this machine."
        if run.config not in self.peaks:
            self.peaks[run.config] = None
            answer = partial(self._measured, run.config)
            self.state.work("Measuring the device", tasks.peaks, run.config, done=answer, failed=answer)
        self.measure_button.setEnabled(self.peaks[run.config] is not None)
        return self.peaks[run.config] or "Measuring the ceilings…"

    def _measured(self, config: str, answer: Peaks | Error) -> None:
        self.peaks[config] = answer if isinstance(answer, Peaks) else printable(f"No ceilings: {answer}")
        self.invalidate()

    def _forget(self) -> None:
        if self.state.current:
            self.peaks.pop(self.state.current.run.config, None)
            self.invalidate()

    def _draw_roof(self) -> None:
        plot, roof = self.plot, self._roof
        if roof is None:
            plot.frame(extent(self._x, margin=0.1, least=1), extent(self._y, margin=0.15, least=1))
            return
        rate, bandwidth = logarithms([roof.gflops, roof.gigabytes_per_second])
        ridge = rate - bandwidth
        left, right = extent(self._x, ridge - 0.5, ridge + 0.5, margin=0.06)
        low, high = extent(self._y, rate, margin=0.2, least=1)
        plot.line([left, ridge, right], [left + bandwidth, rate, rate], theme.palette.text).setZValue(-1)
        plot.note(f"Peak rate {format_number(roof.gflops)} GFLOP/s", ridge, rate, (1, 1), theme.palette.text)
        middle = (max(left, low - bandwidth) + ridge) / 2
        memory = f"Bandwidth {format_number(roof.gigabytes_per_second)} GB/s"
        plot.note(memory, middle, middle + bandwidth, (1, 1), theme.palette.text)
        plot.frame((left, right), (low, high))

    def mark_selection(self) -> None:
        chosen = np.array([step.layer_index == self.state.selected for step in self.points])
        self.plot.ring(self._x[chosen], self._y[chosen], self._sizes[chosen] + 6, theme.palette.text)

    def _select(self, index: int) -> None:
        self.state.select(self.points[index].layer_index)

    def _tip(self, index: int) -> str:
        step, intensity, rate = self.points[index], float(10 ** self._x[index]), float(10 ** self._y[index])
        lines = [printable(step.type), f"{format_number(rate)} GFLOP/s at {format_number(intensity)} operations a byte"]
        if roof := self._roof:
            ceiling = min(roof.gflops, roof.gigabytes_per_second * intensity)
            limit = "peak rate" if ceiling == roof.gflops else "bandwidth"
            lines.append(f"{rate / ceiling:.0%} of its ceiling, the {limit}")
            if rate > ceiling:
                lines.append("A layer can exceed it with data in a cache, or an algorithm with fewer operations.")
        return tooltip(*lines, *step_lines(step), title=printable(step.layer))
