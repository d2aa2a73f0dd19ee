"""A layered layout for directed acyclic graphs whose nodes are 0, 1, 2, …, and whose wires lead to higher ones.

The long functions are generators that pause often. An event loop can therefore run them in slices and drop them
at any point; a thread would instead compete with it for the interpreter at every call from Qt.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ...widgets.slices import Sliced
from .layout_rows import Grid, order_rows, place_columns

Point = tuple[float, float]

_ROW_GAP = 34.0
_MOST_EXTRA_GAP = 70.0  # for wires that travel far sideways
_CARD_MARGIN = 12.0
_LANE_MARGIN = 9.0
_PORT_INSET = 10.0

_LONG = 8  # a wire over more rows than this may be left out
_MOST_WIRES = 32  # from one node, or into it
_MOST_LONG_WIRES = 4  # from one node
_MOST_LANES = 14  # of long wires, beside one row
_LANES_PER_NODE = 2  # bounds the work on large graphs
_FREE_LANES = 5000


class Box(NamedTuple):
    """A node's size. Wires meet its top and bottom; `left` and `right` are room kept free beside it."""

    width: float
    height: float
    left: float = 0
    right: float = 0


class Wire(NamedTuple):
    source: int
    target: int
    bundle: int  # wires of one bundle have one source, and share a lane for as long as they can


@dataclass(frozen=True)
class Arrangement:
    centres: list[Point]
    routes: list[tuple[Point, ...]]  # each wire's points; curves through them with vertical tangents touch no node


def assign_rows(count: int, wires: Sequence[Wire]) -> Sliced[list[int]]:
    """Returns each node's row: the earliest possible, but inputs and side branches move down to their readers."""
    sources: defaultdict[int, set[int]] = defaultdict(set)
    targets: defaultdict[int, set[int]] = defaultdict(set)
    for source, target, _ in wires:
        sources[target].add(source)
        targets[source].add(target)
        yield
    rows = [0] * count
    for node in range(count):
        rows[node] = max((rows[before] + 1 for before in sources[node]), default=0)
        yield
    for node in reversed(range(count)):
        if targets[node]:
            latest = min(rows[after] for after in targets[node]) - 1
            producers = len(sources[node])
            if not producers or (producers == 1 and latest - rows[node] > _LONG):
                rows[node] = latest
        yield
    return rows


def tangling_wires(wires: Sequence[Wire], rows: Sequence[int]) -> Sliced[set[int]]:
    """Returns the wires to replace by a label at each end: long fan-outs, and the longest where many run abreast."""
    spans = [rows[target] - rows[source] for source, target, _ in wires]
    long_wires = Counter(wire.source for wire, span in zip(wires, spans, strict=True) if span > _LONG)
    fanning = {source for source, count in long_wires.items() if count > _MOST_LONG_WIRES}
    # If most wires from a side input become labels, its few short ones do too.
    detached = {source for source in fanning if rows[source] > 0} - {wire.target for wire in wires}
    leaving, arriving = [0] * len(rows), [0] * len(rows)
    lanes = np.zeros(max(rows, default=0) + 1, np.int32)
    budget = _FREE_LANES + _LANES_PER_NODE * len(rows)
    reach: dict[int, int] = {}
    left_out = set()
    for index in sorted(range(len(wires)), key=spans.__getitem__):
        source, target, bundle = wires[index]
        passed = lanes[reach.get(bundle, rows[source] + 1) : rows[target]]
        crowded = len(passed) > budget or max(leaving[source], arriving[target]) >= _MOST_WIRES
        if spans[index] > _LONG:
            crowded = crowded or source in fanning or passed.max(initial=0) >= _MOST_LANES
        if crowded or source in detached:
            left_out.add(index)
        else:
            if spans[index] > _LONG:
                passed += 1
            budget -= len(passed)
            reach[bundle] = rows[target]
            leaving[source] += 1
            arriving[target] += 1
        yield
    return left_out


def arrange(boxes: Sequence[Box], rows: Sequence[int], wires: Sequence[Wire]) -> Sliced[Arrangement]:
    """Places the nodes within their rows, and routes the wires between them."""
    grid = Grid()
    for box, row in zip(boxes, rows, strict=True):
        reach = box.width / 2 + _CARD_MARGIN
        grid.add(row, reach + box.left, reach + box.right)
        yield
    paths = yield from _reserve_lanes(grid, wires)
    yield from order_rows(grid)
    x = yield from place_columns(grid)
    bands = yield from _stack_rows(grid, boxes, x)
    centres = [(x[node], sum(bands[row]) / 2) for node, row in enumerate(rows)]
    routes = []
    for path in paths:
        routes.append(_route(path, boxes, x, bands[rows[path[0]] : rows[path[-1]] + 1]))
        yield
    return Arrangement(centres, routes)


def _reserve_lanes(grid: Grid, wires: Sequence[Wire]) -> Sliced[list[list[int]]]:
    """Gives each wire a cell in every row that it passes, and returns each wire's cells."""
    trunks: dict[int, list[int]] = {}
    paths = []
    for source, target, bundle in wires:
        trunk = trunks.setdefault(bundle, [source])
        span = grid.row_of[target] - grid.row_of[source]
        while len(trunk) < span:
            trunk.append(grid.add(grid.row_of[trunk[-1]] + 1, _LANE_MARGIN, _LANE_MARGIN, lane=True))
            grid.join(trunk[-2], trunk[-1])
        grid.join(trunk[span - 1], target)
        paths.append([*trunk[:span], target])
        yield
    return paths


def _stack_rows(grid: Grid, boxes: Sequence[Box], x: Sequence[float]) -> Sliced[list[tuple[float, float]]]:
    """Returns the top and the bottom of each row."""
    bands = []
    top = 0.0
    for cells in grid.rows:
        height = max((boxes[cell].height for cell in cells if not grid.is_lane[cell]), default=0)
        bands.append((top, top + height))
        sideways = max((abs(x[cell] - x[below]) for cell in cells for below in grid.below[cell]), default=0)
        top += height + _ROW_GAP + round(min(sideways / 10, _MOST_EXTRA_GAP))
        yield
    return bands


def _route(
    path: Sequence[int], boxes: Sequence[Box], x: Sequence[float], bands: Sequence[tuple[float, float]]
) -> tuple[Point, ...]:
    source, target = path[0], path[-1]
    start = _port(boxes[source], x[source], x[path[1]])
    end = _port(boxes[target], x[target], x[path[-2]])
    points = [(start, (sum(bands[0]) + boxes[source].height) / 2), (start, bands[0][1])]
    for lane, (top, bottom) in zip(path[1:-1], bands[1:-1], strict=True):
        points += [(x[lane], top), (x[lane], bottom)]
    points += [(end, bands[-1][0]), (end, (sum(bands[-1]) - boxes[target].height) / 2)]
    corners = [
        here
        for (before, here), after in zip(pairwise(points), points[2:], strict=False)
        if not before[0] == here[0] == after[0]
    ]
    return tuple(dict.fromkeys([points[0], *corners, points[-1]]))


def _port(box: Box, centre: float, towards: float) -> float:
    """Returns the x at which a wire meets a node. One that leads further aside meets it nearer the corner."""
    offset = towards - centre
    return centre + max(box.width / 2 - _PORT_INSET, 0) * offset / (abs(offset) + box.width * 0.6)
