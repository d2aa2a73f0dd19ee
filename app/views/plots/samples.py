"""The timed samples behind a median: of the selected layer, or else of the whole run."""

import numpy as np

from ....engine.ir.tensor import Array
from ....engine.results.change import change_between
from ....engine.results.comparison import Entry
from ....engine.results.run import Run, Step
from ....engine.support.units import format_time
from ...session.state import State
from ...widgets.controls import row
from ...widgets.figures import printable, run_title
from ...widgets.theme import tooltip
from .axes import COUNTS, LOG_TIMES, TIMES
from .boxes import bars
from .panel import Empty, Panel
from .plot import Plot, bin_at, extent, index_near, logarithms

_BINS = 28
_WIDE = 4  # a ratio of samples above which the time axis is logarithmic


class SampleDistribution(Panel):
    def __init__(self, state: State) -> None:
        super().__init__(state, state.selection_changed)
        self.histogram = Plot(TIMES, COUNTS, "Time", "Samples")
        self.sequence = Plot(COUNTS, TIMES, "Timed run, in order", "Time")
        self.samples: dict[Entry, Array] = {}
        self.assemble(row(self.histogram, self.sequence, spacing=0), stacks=True)

    def _timed(self, entry: Entry) -> Run | Step | None:
        selected = self.state.selected
        return entry.run if selected is None else self.state.comparison.steps(entry).get(selected)

    def draw(self) -> None:
        current, layer = self.need_run(), self.state.layer
        runs = {entry: timed for entry in self.state.comparison.entries if (timed := self._timed(entry))}
        self.samples = {entry: np.array(timed.samples_ms) for entry, timed in runs.items() if timed.samples_ms}
        what = printable(layer.name, 40) if layer else "The whole run"
        if current not in self.samples:
            raise Empty(f"{what} has no timed samples", "Select a layer that takes time, or none for the whole run.")
        colours = self.run_colours()
        everything = np.concatenate(list(self.samples.values()))
        # One interrupted run would otherwise squeeze all the others into a single bin.
        spread = 0 < _WIDE * everything.min() < everything.max()
        place = logarithms if spread else np.asarray
        self.histogram.x_axis.measure = self.sequence.y_axis.measure = LOG_TIMES if spread else TIMES
        span = extent(place(everything), margin=0.06, least=0 if spread else everything.max() * 0.1)
        self._edges = np.linspace(*span, _BINS + 1)
        self._counts = {entry: np.histogram(place(times), self._edges)[0] for entry, times in self.samples.items()}
        top = max(1, *(counts.max() for counts in self._counts.values())) * 1.25
        width = (self._edges[1] - self._edges[0]) * 0.9 / len(self.samples)
        self.histogram.begin()
        self.sequence.begin()
        for position, (entry, times) in enumerate(reversed(self.samples.items())):
            middles, order = self._edges[:-1] + (position + 0.5) * width, np.arange(1, len(times) + 1)
            self.histogram.add(bars(middles, 0, self._counts[entry], colours[entry], width))
            self.histogram.line(place([np.median(times)] * 2), [0, top], colours[entry], 1, dashed=True)
            self.sequence.line(order, place(times), colours[entry], 1)
            self.sequence.dots(order, place(times), colours[entry])
        self.histogram.frame(span, (0, top))
        count = max(map(len, self.samples.values()))
        self.sequence.frame((0.5, count + 0.5), span)
        self.histogram.respond(lambda x, y: bin_at(self._edges, x), self._bin_tip)
        self.sequence.respond(lambda x, y: index_near(x - 1, count), self._sample_tip)
        now, *before = (runs[entry] for entry in self.samples)
        verdict = f": {change_between(before[0], now).text}" if before else ""
        medians = [
            (f"{run_title(entry)}: median {format_time(float(np.median(times)))} of {len(times):,}", colours[entry])
            for entry, times in self.samples.items()
        ]
        self.key.set([(what + verdict, None), *medians])

    def _bin_tip(self, index: int) -> str:
        lines = [f"{run_title(entry)}: {counts[index]:,}" for entry, counts in self._counts.items() if counts[index]]
        edges = map(self.histogram.x_axis.measure.label, self._edges[index : index + 2])
        return tooltip(*lines, title=" to ".join(edges)) if lines else ""

    def _sample_tip(self, index: int) -> str:
        lines = [
            f"{run_title(x)}: {format_time(times[index])}" for x, times in self.samples.items() if index < len(times)
        ]
        return tooltip(*lines, title=f"Timed run {index + 1}")
