"""The layers that changed most since the compared run."""

from collections.abc import Callable, Mapping
from functools import partial
from heapq import nlargest

from PySide6.QtWidgets import QFrame, QGridLayout, QSizePolicy

from ...engine.results.matrix import NOISE
from ...engine.results.run import Step
from ...engine.support.units import format_error
from ..session.state import State
from .controls import Link, label
from .figures import added_time, printable, signed_time
from .theme import tooltip

_RANKED = 3
_TITLES = ("Gained most", "Lost most", "Least accurate")


class WhatChanged(QFrame):
    """Three columns of three layers. A click selects one."""

    def __init__(self, state: State) -> None:
        super().__init__()
        self._state, self._grid = state, (grid := QGridLayout(self))
        grid.setContentsMargins(0, 0, 0, 0)
        grid.setHorizontalSpacing(8)
        grid.setVerticalSpacing(0)
        self.ranked: dict[str, list[int]] = {title: [] for title in _TITLES}  # layer indices
        self.links = {title: [Link(partial(self._select, title, at)) for at in range(_RANKED)] for title in _TITLES}
        self._titles = {title: label(title, "caption") for title in _TITLES}
        for position, title in enumerate(_TITLES):
            grid.addWidget(self._titles[title], 0, position)
            for line, link in enumerate(self.links[title], 1):
                link.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
                grid.addWidget(link, line, position)

    def refresh(self) -> None:
        comparison = self._state.comparison
        steps, before = comparison.current_steps, comparison.compared_steps
        pairs = {
            index: (step, before[index]) for index, step in steps.items() if index in before and step.type != "Split"
        }
        is_unranked = any(entry.run.busy or entry.run.emulated for entry in comparison.entries[:2])
        times = {} if is_unranked else {index: added_time(*pair) or 0 for index, pair in pairs.items()}
        errors = {index: _added_error(*pair) for index, pair in pairs.items()}
        self._show("Gained most", {index: -time for index, time in times.items()}, lambda time: signed_time(-time))
        self._show("Lost most", times, signed_time)
        self._show("Least accurate", errors, lambda error: f"Its own error is {format_error(error)}")
        self.setVisible(any(self.ranked.values()))

    def _show(self, title: str, amounts: Mapping[int, float], text: Callable[[float], str]) -> None:
        steps = self._state.comparison.current_steps
        self.ranked[title] = [x for x in nlargest(_RANKED, amounts, key=amounts.__getitem__) if amounts[x] > 0]
        self._titles[title].setVisible(bool(self.ranked[title]))
        self._grid.setColumnStretch(_TITLES.index(title), 1 if self.ranked[title] else 0)
        for at, link in enumerate(self.links[title]):
            link.setVisible(at < len(self.ranked[title]))
            if at < len(self.ranked[title]):
                index = self.ranked[title][at]
                link.setText(printable(steps[index].layer))
                link.setToolTip(tooltip(text(amounts[index]), title=link.text()))

    def _select(self, title: str, position: int) -> None:
        self._state.select(self.ranked[title][position])


def _added_error(step: Step, before: Step) -> float:
    """Returns the step's own error if that has clearly grown, or if there is none to compare with; and otherwise 0.

    There is none when the two runs show the errors of different photos of a set.
    """
    if step.local_rel_error is None or step.type == "Input":
        return 0
    return step.local_rel_error if step.local_rel_error > max(NOISE, 2 * (before.local_rel_error or 0)) else 0
