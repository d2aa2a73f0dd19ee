"""The order and the positions of the cells in the rows of a layered drawing.

Rows are ordered by sweeps of barycentres. Positions follow Brandes and Köpf ("Fast and Simple Horizontal Coordinate
Assignment"), changed so that a network's longest chain runs straight and its shortcuts bend around it.
"""

from bisect import bisect_right, insort
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from itertools import pairwise, product

import numpy as np

from ...widgets.slices import Sliced

Neighbours = Sequence[Sequence[int]]

_SWEEPS = 8
_RELAXATIONS = 4


@dataclass
class Grid:
    """Cells in rows, joined only between neighbouring rows. A cell is a node, or the lane of a passing wire."""

    rows: list[list[int]] = field(default_factory=list)
    row_of: list[int] = field(default_factory=list)
    left: list[float] = field(default_factory=list)  # the room that a cell needs on either side of its position
    right: list[float] = field(default_factory=list)
    is_lane: list[bool] = field(default_factory=list)
    above: list[tuple[int, ...]] = field(default_factory=list)
    below: list[tuple[int, ...]] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.row_of)

    def add(self, row: int, left: float, right: float, lane: bool = False) -> int:
        self.rows.extend([] for _ in range(len(self.rows), row + 1))
        self.rows[row].append(len(self))
        self.row_of.append(row)
        self.left.append(left)
        self.right.append(right)
        self.is_lane.append(lane)
        self.above.append(())
        self.below.append(())
        return len(self) - 1

    def join(self, upper: int, lower: int) -> None:
        if upper not in self.above[lower]:
            self.below[upper] += (lower,)
            self.above[lower] += (upper,)

    def columns(self) -> list[int]:
        """Returns each cell's index in its row."""
        columns = [0] * len(self)
        for cells in self.rows:
            for column, cell in enumerate(cells):
                columns[cell] = column
        return columns

    def distance(self, left: int, right: int) -> float:
        return self.right[left] + self.left[right]


def order_rows(grid: Grid) -> Sliced[None]:
    """Reorders the rows so that few wires cross."""
    yield from _order_depth_first(grid)
    fewest, best = (yield from count_crossings(grid)), list(grid.rows)
    last_gain = 0
    for sweep in range(1, _SWEEPS + 1):
        if not fewest or sweep > last_gain + 2:
            break
        yield from _sweep(grid, downwards=sweep % 2 == 0)
        yield from _swap_neighbours(grid)
        if (crossings := (yield from count_crossings(grid))) < fewest:
            fewest, best, last_gain = crossings, list(grid.rows), sweep
    grid.rows = best


def _order_depth_first(grid: Grid) -> Sliced[None]:
    """Orders the rows by a depth-first walk, which keeps each branch together."""
    pending = [cell for cell in reversed(range(len(grid))) if not grid.above[cell]]
    grid.rows = [[] for _ in grid.rows]
    seen = [False] * len(grid)
    while pending:
        if not seen[cell := pending.pop()]:
            seen[cell] = True
            grid.rows[grid.row_of[cell]].append(cell)
            pending += sorted(grid.below[cell], reverse=True)
            yield


def _sweep(grid: Grid, downwards: bool) -> Sliced[None]:
    """Sorts each row by the mean column of its cells' neighbours in the row before. Cells without any stay put."""
    neighbours = grid.above if downwards else grid.below
    columns = grid.columns()
    for row in range(len(grid.rows))[:: 1 if downwards else -1]:
        if len(cells := grid.rows[row]) > 1:
            pull = {cell: sum(columns[n] for n in near) / len(near) for cell in cells if (near := neighbours[cell])}
            moved = iter(sorted(pull, key=pull.__getitem__))
            grid.rows[row] = [next(moved) if cell in pull else cell for cell in cells]
            for column, cell in enumerate(grid.rows[row]):
                columns[cell] = column
            yield


def _swap_neighbours(grid: Grid) -> Sliced[None]:
    columns = grid.columns()
    for row, cells in enumerate(grid.rows):
        cells = grid.rows[row] = list(cells)
        for column in range(len(cells) - 1):
            left, right = cells[column : column + 2]
            pairs = (pair for side in (grid.above, grid.below) for pair in product(side[left], side[right]))
            if sum((columns[a] > columns[b]) - (columns[a] < columns[b]) for a, b in pairs) > 0:
                cells[column : column + 2] = right, left
                columns[right], columns[left] = column, column + 1
            yield


def count_crossings(grid: Grid) -> Sliced[int]:
    columns = grid.columns()
    crossings = 0
    for cells in grid.rows:
        if len(cells) > 1:
            ends: list[int] = []
            for cell in cells:
                for end in sorted(columns[lower] for lower in grid.below[cell]):
                    crossings += len(ends) - bisect_right(ends, end)
                    insort(ends, end)
            yield
    return crossings


def place_columns(grid: Grid) -> Sliced[list[float]]:
    """Returns each cell's x: the median of four drawings, aligned up or down and packed left or right."""
    if not len(grid):
        return []
    above, below = yield from _straight_joins(grid)
    drawings = []
    for downwards, leftwards in product((True, False), repeat=2):
        rows = [cells if leftwards else cells[::-1] for cells in grid.rows][:: 1 if downwards else -1]
        blocks = yield from _align(rows, above if downwards else below, leftwards)
        x = np.array((yield from _pack(grid, blocks, leftwards)))
        drawings.append(x - np.median(x))
    balanced: list[float] = np.median(drawings, axis=0).tolist()
    yield from _relax(grid, balanced, above, below)
    return balanced


def _straight_joins(grid: Grid) -> Sliced[tuple[Neighbours, Neighbours]]:
    """Returns for each cell the neighbours above, and those below, with which it may be aligned vertically."""
    columns = grid.columns()
    best_above = yield from _on_longest_chains(grid, grid.rows, grid.above)
    best_below = yield from _on_longest_chains(grid, grid.rows[::-1], grid.below)
    above: list[tuple[int, ...]] = [()] * len(grid)
    below: list[tuple[int, ...]] = [()] * len(grid)
    for cells in grid.rows:
        lanes = [(columns[c], columns[b]) for c in cells for b in grid.below[c] if grid.is_lane[c] and grid.is_lane[b]]
        for upper in cells:
            for lower in sorted(best_below[upper], key=columns.__getitem__):
                crosses_lane = any((top - columns[upper]) * (end - columns[lower]) < 0 for top, end in lanes)
                if upper in best_above[lower] and (not crosses_lane or (grid.is_lane[upper] and grid.is_lane[lower])):
                    below[upper] += (lower,)
                    above[lower] += (upper,)
            yield
    return above, below


def _on_longest_chains(grid: Grid, rows: Neighbours, neighbours: Neighbours) -> Sliced[Neighbours]:
    """Returns for each cell its neighbours on the longest chain of nodes. A lane prefers its own continuation."""
    length = [0] * len(grid)
    best: list[tuple[int, ...]] = [()] * len(grid)
    for cells in rows:
        for cell in cells:
            near = neighbours[cell]
            longest = max((length[n] for n in near), default=0)
            length[cell] = longest + (not grid.is_lane[cell])
            onward = tuple(n for n in near if grid.is_lane[n]) if grid.is_lane[cell] else ()
            best[cell] = onward or tuple(n for n in near if length[n] == longest)
            yield
    return best


def _align(rows: Neighbours, candidates: Neighbours, leftwards: bool) -> Sliced[list[int]]:
    """Groups cells into vertical blocks that do not cross, and returns the first cell of each cell's block."""
    blocks = list(range(len(candidates)))
    for before, cells in pairwise(rows):
        columns = {cell: column for column, cell in enumerate(before)}
        taken = -1
        for cell in cells:
            near = candidates[cell] if leftwards else candidates[cell][::-1]
            for median in near[(len(near) - 1) // 2 : len(near) // 2 + 1]:
                if columns[median] > taken:
                    blocks[cell], taken = blocks[median], columns[median]
                    break
        yield
    return blocks


def _pack(grid: Grid, blocks: Sequence[int], leftwards: bool) -> Sliced[list[float]]:
    """Returns each cell's x after packing the blocks to one side, and then closing the gaps that this leaves."""
    distances: dict[tuple[int, int], float] = {}
    for cells in grid.rows:
        for left, right in pairwise(cells):
            pair = (blocks[left], blocks[right]) if leftwards else (blocks[right], blocks[left])
            distances[pair] = max(distances.get(pair, 0), grid.distance(left, right))
        yield
    behind: defaultdict[int, list[int]] = defaultdict(list)
    ahead: defaultdict[int, list[int]] = defaultdict(list)
    sorter = TopologicalSorter[int]()
    for first, second in distances:
        behind[second].append(first)
        ahead[first].append(second)
        sorter.add(second, first)
        yield
    x = [0.0] * len(grid)
    order = []
    for block in sorter.static_order():
        x[block] = max((x[other] + distances[other, block] for other in behind[block]), default=0)
        order.append(block)
        yield
    for block in reversed(order):
        x[block] = min((x[other] - distances[block, other] for other in ahead[block]), default=x[block])
        yield
    return [x[block] if leftwards else -x[block] for block in blocks]


def _relax(grid: Grid, x: list[float], above: Neighbours, below: Neighbours) -> Sliced[None]:
    """Moves each vertical run of cells towards the cells that it is joined to, as far as there is room."""
    columns = grid.columns()
    runs: dict[int, list[int]] = {}
    run_of = list(range(len(grid)))
    for cells in grid.rows:
        for cell in cells:
            run_of[cell] = next((run_of[upper] for upper in grid.above[cell] if abs(x[upper] - x[cell]) < 0.01), cell)
            runs.setdefault(run_of[cell], []).append(cell)
            yield
    for _ in range(_RELAXATIONS):
        moved = False
        for run, cells in runs.items():
            chain = (*above[cells[0]], *below[cells[-1]])
            wired = chain or [n for cell in cells for n in grid.above[cell] + grid.below[cell] if run_of[n] != run]
            pulls = sorted(x[n] for n in wired or [run])
            wanted = (pulls[(len(pulls) - 1) // 2] + pulls[len(pulls) // 2]) / 2
            if abs(wanted - x[run]) > 0.01:
                for cell in cells:
                    row, column = grid.rows[grid.row_of[cell]], columns[cell]
                    if column > 0:
                        wanted = max(wanted, x[row[column - 1]] + grid.distance(row[column - 1], cell))
                    if column + 1 < len(row):
                        wanted = min(wanted, x[row[column + 1]] - grid.distance(cell, row[column + 1]))
                moved |= abs(wanted - x[run]) > 0.01
            for cell in cells:
                x[cell] = wanted
            yield
        if not moved:
            break
