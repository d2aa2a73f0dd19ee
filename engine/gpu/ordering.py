"""Which dispatches may run side by side, and where a long run is cut into several submits."""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol, TypeVar

_LOOK_BACK = 32


class Span(NamedTuple):
    block: object
    start: int
    stop: int

    def overlaps(self, other: "Span") -> bool:
        return self.block is other.block and self.start < other.stop and other.start < self.stop


class Work(Protocol):
    @property
    def reads(self) -> Sequence[Span]: ...
    @property
    def written(self) -> Span: ...
    @property
    def cost(self) -> float: ...


W = TypeVar("W", bound=Work)


def must_follow(later: Work, earlier: Work) -> bool:
    return (
        later.written.overlaps(earlier.written)
        or any(map(earlier.written.overlaps, later.reads))
        or any(map(later.written.overlaps, earlier.reads))
    )


def waves(works: Sequence[W], max_cost: float) -> list[list[W]]:
    """Groups that need barriers only between them. Each work joins the earliest that its memory allows."""
    groups: list[list[W]] = []
    costs: list[float] = []
    recent: deque[tuple[W, int]] = deque()
    floor = 0  # every work too old to be compared lies below this
    for work in works:
        level = floor
        for earlier, earlier_level in reversed(recent):
            if earlier_level >= level and must_follow(work, earlier):
                level = earlier_level + 1
        while level < len(groups) and costs[level] + work.cost > max_cost:
            level += 1
        if level == len(groups):
            groups.append([])
            costs.append(0)
        groups[level].append(work)
        costs[level] += work.cost
        recent.append((work, level))
        if len(recent) > _LOOK_BACK:
            floor = max(floor, recent.popleft()[1] + 1)
    return groups


def submits(groups: Sequence[list[W]], max_cost: float) -> Iterator[list[list[W]]]:
    """Runs of waves, each short enough for a display driver's watchdog."""
    run: list[list[W]] = []
    total = 0.0
    for group in groups:
        cost = sum(work.cost for work in group)
        if run and total + cost > max_cost:
            yield run
            run, total = [], 0.0
        run.append(group)
        total += cost
    if run:
        yield run
