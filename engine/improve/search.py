"""Finds, in few trials, the cheapest per-layer choices (masks, or layers kept in float) that meet the limits."""

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from ..config import Config
from ..judge.limits import Limit, Verdict, unmet
from ..model.rewrite import Rewritten
from ..results.run import Run
from ..study.study import Study
from ..support.progress import Progress

Choices = Mapping[int, int]
"""The flags chosen for each layer, by its index. For `fix` they are the bits of a mask."""

Test = Callable[[Choices], bool]

_GROWTH = 4


@dataclass
class Trials:
    """Builds and scores the model for each set of choices, under one configuration. The runs are cached."""

    study: Study
    config: Config
    build: Callable[[Choices], Rewritten]
    limits: Sequence[Limit]
    progress: Progress
    runs: dict[frozenset[tuple[int, int]], Run] = field(default_factory=dict)

    def run(self, choices: Choices) -> Run:
        if (key := frozenset(choices.items())) not in self.runs:
            share = 1 - 0.95 ** len(self.runs)  # their number is not known beforehand
            self.runs[key] = self.study.score_model(
                self.build(choices).model,
                self.config,
                lambda *_: self.progress(f"Searching on {self.config.engine}", share),
            )
        return self.runs[key]

    def missed(self, choices: Choices) -> list[Verdict]:
        return unmet(self.run(choices), self.limits)

    def passes(self, choices: Choices) -> bool:
        return not self.missed(choices)


@dataclass
class Search:
    """Adds choices until a test passes, and then drops those that are not needed."""

    options: Sequence[Choices]  # the cheapest first. Each holds the layers that it would change
    passes: Test
    may_trim: Callable[[], bool]  # once this is false, what passes is returned as it is

    def extended(self, start: Choices, suspects: Sequence[int]) -> Choices | None:
        """Returns `start` plus the cheapest option that passes, on as few of `suspects` as possible, or None.

        Put the likeliest suspects first. A poor order costs trials in proportion to the logarithm of their number.
        """
        if self.passes(start):
            return start
        for option in self.options:
            if (grown := self._grown(start, option, [index for index in suspects if index in option])) is not None:
                return self._pruned(grown)
        return None

    def _grown(self, start: Choices, option: Choices, suspects: list[int]) -> Choices | None:
        def chosen(layers: Sequence[int]) -> Choices:
            return {**start, **{index: start.get(index, 0) | option[index] for index in layers}}

        def passes(layers: list[int]) -> bool:
            return self.passes(chosen(layers))

        if not (suspects and passes(suspects)):
            return None
        count = 1
        while not passes(suspects[:count]):
            count *= _GROWTH
        if not self.may_trim():  # then at least the order is followed no further than it has to be
            least, most = count // _GROWTH + 1, min(count, len(suspects))
            count = bisect_left(range(most), True, least, key=lambda length: passes(suspects[:length]))
        return chosen(self._needed([], suspects[:count], passes))

    def _needed(self, kept: list[int], group: list[int], passes: Callable[[list[int]], bool]) -> list[int]:
        """Returns a minimal part of `group` that passes with `kept`, given that the whole does (QuickXplain)."""
        if len(group) == 1 or not self.may_trim():
            return group
        head, tail = group[: len(group) // 2], group[len(group) // 2 :]
        if passes(kept + head):
            return self._needed(kept, head, passes)
        tail = self._needed(kept + head, tail, passes)
        return tail if self.may_trim() and passes(kept + tail) else self._needed(kept + tail, head, passes) + tail

    def _pruned(self, choices: Choices) -> Choices:
        """Drops or cheapens every choice that it can. It repeats until nothing changes, since errors can cancel."""
        while True:
            before = choices
            for index in sorted(choices, reverse=True):
                if not self.may_trim():
                    return choices
                others = {other: choice for other, choice in choices.items() if other != index}
                for cheaper in [0, *(option.get(index, 0) for option in self.options)]:
                    if cheaper == choices[index]:
                        break
                    if self.passes(trial := {**others, index: cheaper} if cheaper else others):
                        choices = trial
                        break
            if choices == before:
                return choices
