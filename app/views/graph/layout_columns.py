"""Lays out an overview: a few nodes in their order, in columns that fill the pane."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate, groupby

from .layout import Arrangement, Box, Point, Wire

HEADING = 24  # the room above a section's first row for its name
_ROW_GAP = 22
_GUTTER = 30
_LANE = 5
_TRACKS = 3  # for the wires that cross the gap above a row


def arrange_in_columns(
    boxes: Sequence[Box], wires: Sequence[Wire], pane: Point, sections: Sequence[str]
) -> Arrangement:
    """Places the nodes in columns, of which each section begins one.

    A wire to the node below is straight, and others pass right of the column.
    """
    width, lengths = max(box.width for box in boxes), [len(list(same)) for _, same in groupby(sections)]

    def zoom(cells: Sequence[tuple[int, int]]) -> float:
        height = sum(_row_heights(boxes, cells)) + _ROW_GAP * max(row + 1 for _, row in cells)
        height += HEADING if any(sections) else 0
        return min(pane[0] / ((cells[-1][0] + 1) * (width + 2 * _GUTTER)), pane[1] / height, 1)

    cells = max((_cells(lengths, rows) for rows in range(max(lengths), 0, -1)), key=zoom)
    heights = _row_heights(boxes, cells)
    tops = [0, *accumulate(height + _ROW_GAP for height in heights)]
    bent = {(source, target) for source, target, _ in wires if target != source + 1 or not cells[target][1]}
    lanes: defaultdict[int, list[int]] = defaultdict(list)  # by column, the sources; lower ones stay nearer
    tracks: defaultdict[int, dict[int, int]] = defaultdict(dict)  # by the target's row, and by source
    for source in sorted({source for source, _ in bent}, reverse=True):
        lanes[cells[source][0]].append(source)
    middles = [0.0, *accumulate(width + _GUTTER + _LANE * len(lanes[column]) for column in range(cells[-1][0]))]
    centres = [(middles[column], tops[row] + heights[row] / 2) for column, row in cells]
    routes: list[tuple[Point, ...]] = []
    for source, target, _ in wires:
        (x0, y0), (x1, y1), (column, row), next_row = centres[source], centres[target], cells[source], cells[target][1]
        start, end = y0 + boxes[source].height / 2, y1 - boxes[target].height / 2
        if (source, target) in bent:
            lane = x0 + (width + _GUTTER + _LANE) / 2 + _LANE * lanes[column].index(source)
            track = tracks[next_row].setdefault(source, len(tracks[next_row])) % _TRACKS
            below, above = tops[row] + heights[row] + 7, tops[next_row] - 9 - 3 * track
            x0 += boxes[source].width * 0.3
            x1 += math.copysign(boxes[target].width * (0.36 - 0.06 * track), lane - x1)
            routes.append(((x0, start), (x0, below), (lane, below), (lane, above), (x1, above), (x1, end)))
        else:
            routes.append(((x0, start), (x1, end)))
    return Arrangement(centres, routes)


def _cells(lengths: Sequence[int], most_rows: int) -> list[tuple[int, int]]:
    """Returns each node's column and row. A section's columns are of about one length."""
    cells: list[tuple[int, int]] = []
    for length in lengths:
        first, rows = cells[-1][0] + 1 if cells else 0, math.ceil(length / math.ceil(length / most_rows))
        cells += [(first + node // rows, node % rows) for node in range(length)]
    return cells


def _row_heights(boxes: Sequence[Box], cells: Sequence[tuple[int, int]]) -> list[float]:
    heights = [0.0] * max(row + 1 for _, row in cells)
    for box, (_, row) in zip(boxes, cells, strict=True):
        heights[row] = max(heights[row], box.height)
    return heights
