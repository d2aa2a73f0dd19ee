"""The steps of a run along its time, in lanes, above those of the compared run."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from PySide6.QtGui import QColor

from ....engine.results.comparison import Entry
from ....engine.results.run import LANES, Kind, Step
from ....engine.support.units import format_time
from ...session.state import State
from ...widgets.controls import row
from ...widgets.families import Family, family_of
from ...widgets.figures import printable, run_title, step_lines, step_title
from ...widgets.slices import Sliced
from ...widgets.theme import theme, tooltip
from .axes import TIMES, names
from .boxes import Boxes
from .panel import Empty, Panel
from .plot import Plot

_TITLE = 0.8  # the height of a run's title, in lanes
_LEAST_HEIGHT = 4.0
_REMAINDER, _MOVES = "Remainder", "Conversion, transfer"


@dataclass(frozen=True)
class Track:
    steps: list[Step]
    layers: list[int | None]  # of the shown model, for each step
    boxes: Boxes
    bottom: float


class TimelineView(Panel):
    def __init__(self, state: State) -> None:
        super().__init__(state)
        self.tracks: list[Track] = []
        self.lanes: dict[float, str] = {}
        self.plot = Plot(TIMES, names(self.lanes), "The steps' median times, end to end")
        self.plot.box.invertY()
        self.plot.box.sigXRangeChanged.connect(self._keep_titles_in_view)
        self._titles: list[Any] = []
        self.assemble(row(self.plot))

    def draw(self) -> Sliced[None]:
        current, self.tracks, self._titles = self.need_run(), [], []
        if not any(step.time_ms for step in current.run.steps):
            raise Empty("This run has no times", "Run it on the cpu or the vulkan engine.")
        self.plot.begin(grid="x")
        self.plot.respond(self._at, lambda found: _tip(found[0]), lambda found: self.state.select(found[1]))
        self.lanes.clear()
        self._spent = dict[str, float]()
        self._colours = {family.value: family.colour for family in Family}
        self._colours |= {_REMAINDER: QColor(theme.palette.border), _MOVES: QColor(theme.palette.warning).darker(135)}
        for entry in self.state.comparison.entries:
            self.tracks.append(self._track(entry, self.tracks[-1].bottom + 0.2 if self.tracks else 0))
            yield
        end = max(float(track.boxes.edges[1].max(initial=0)) for track in self.tracks)
        self.plot.frame((0, end * 1.01), (0, max(self.tracks[-1].bottom + 0.1, _LEAST_HEIGHT)))
        self._keep_titles_in_view()
        costliest = sorted(self._spent, key=self._spent.__getitem__, reverse=True)
        self.key.set((name, self._colours[name]) for name in costliest)

    def _track(self, entry: Entry, top: float) -> Track:
        steps = [step for step in entry.run.steps if step.time_ms]
        times = np.array([step.time_ms for step in steps], float)
        used, keys = [step.lane for step in steps], [_key(step) for step in steps]
        lanes = [lane for lane in LANES if lane in used]
        self.lanes.update({top + _TITLE + position + 0.5: lane for position, lane in enumerate(lanes)})
        y = top + _TITLE + np.array([lanes.index(lane) for lane in used])
        ends, colours = times.cumsum(), [self._colours[key] for key in keys]
        for key, time in zip(keys, times.tolist(), strict=True):
            self._spent[key] = self._spent.get(key, 0) + time
        boxes = Boxes((ends - times, ends), (y + 0.06, y + 0.94), colours, [step_title(step) for step in steps])
        title = f"{run_title(entry)} · {format_time(float(times.sum()))}"
        self._titles.append(self.plot.note(title, 0, top + _TITLE / 2, (0, 0.5), theme.palette.text))
        shown = self.state.comparison.layer_indices(entry)
        layers = [shown.get(step.layer_index) for step in steps]
        return Track(steps, layers, self.plot.add(boxes), top + _TITLE + len(lanes))

    def _keep_titles_in_view(self) -> None:
        for title in self._titles:
            title.setX(self.plot.box.viewRange()[0][0])

    def mark_selection(self) -> None:
        selected = self.state.selected
        for track in self.tracks:
            track.boxes.outline([i for i, layer in enumerate(track.layers) if layer == selected and layer is not None])
        low, high = self.plot.box.viewRange()[0]
        spans = [track.boxes.edges[:2, index] for track in self.tracks for index in track.boxes.outlined]
        if spans and not any(start <= high and end >= low for start, end in spans):
            self.plot.reveal(float(spans[0].mean()))

    def _at(self, x: float, y: float) -> tuple[Step, int | None] | None:
        for track in self.tracks:
            if (index := self.plot.box_at(track.boxes, x, y)) is not None:
                return track.steps[index], track.layers[index]
        return None


def _tip(step: Step) -> str:
    what = step.type if step.kind is Kind.LAYER else f"For {step.layer}" if step.layer_index is not None else ""
    return tooltip(printable(what), *step_lines(step), title=step_title(step))


def _key(step: Step) -> str:
    if step.kind is Kind.LAYER:
        return family_of(step.type).value
    return _REMAINDER if step.kind is Kind.OTHER else _MOVES
