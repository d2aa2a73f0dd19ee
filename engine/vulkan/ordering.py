"""Which dispatches may run side by side, and where a long run is cut into several submits."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from .api import Handle
from .memory import Image

_LOOK_BACK = 32


class Span(NamedTuple):
    block: object
    start: int
    stop: int

    def overlaps(self, other: "Span") -> bool:
        return self.block is other.block and self.start < other.stop and other.start < self.stop


@dataclass(frozen=True, eq=False)
class BoundDispatch:
    """Some workgroups of one dispatch, ready to record."""

    launch: int
    pipeline: Handle
    layout: Handle
    descriptors: Any
    pushed: list[int]
    groups: int
    cost: float
    reads: list[Span]
    written: Span
    fresh_image: Image | None  # which this step is the first to write


def _must_follow(later: BoundDispatch, earlier: BoundDispatch) -> bool:
    return (
        later.written.overlaps(earlier.written)
        or any(map(earlier.written.overlaps, later.reads))
        or any(map(later.written.overlaps, earlier.reads))
    )


def waves(steps: Sequence[BoundDispatch], max_cost: float) -> list[list[BoundDispatch]]:
    """Groups that need barriers only between them. Each step joins the earliest that its memory allows."""
    groups: list[list[BoundDispatch]] = []
    costs: list[float] = []
    recent: deque[tuple[BoundDispatch, int]] = deque()
    floor = 0  # every step too old to be compared lies below this
    for step in steps:
        level = floor
        for earlier, earlier_level in reversed(recent):
            if earlier_level >= level and _must_follow(step, earlier):
                level = earlier_level + 1
        while level < len(groups) and costs[level] + step.cost > max_cost:
            level += 1
        if level == len(groups):
            groups.append([])
            costs.append(0)
        groups[level].append(step)
        costs[level] += step.cost
        recent.append((step, level))
        if len(recent) > _LOOK_BACK:
            floor = max(floor, recent.popleft()[1] + 1)
    return groups


def submits(groups: Sequence[list[BoundDispatch]], max_cost: float) -> Iterator[list[list[BoundDispatch]]]:
    """Runs of waves, each short enough for a display driver's watchdog."""
    run: list[list[BoundDispatch]] = []
    total = 0.0
    for group in groups:
        cost = sum(step.cost for step in group)
        if run and total + cost > max_cost:
            yield run
            run, total = [], 0.0
        run.append(group)
        total += cost
    if run:
        yield run
