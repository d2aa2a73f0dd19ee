"""Lays out an overview: a few nodes in their order, in columns that fill the pane."""

import math
from collections import defaultdict
from collections.abc import Sequence

from .layout import Arrangement, Box, Point, Wire

_ROW_GAP = 30
_GUTTER = 26
_LANE = 6
_TRACKS = 4  # for the wires that cross the gap above a row


def arrange_in_columns(boxes: Sequence[Box], wires: Sequence[Wire], pane: Point) -> Arrangement:
    """Places the nodes in columns. A wire to the node below is straight, and others pass right of the column."""
    width, pitch = max(box.width for box in boxes), max(box.height for box in boxes) + _ROW_GAP

    def zoom(rows: int) -> float:
        return min(pane[0] / (math.ceil(len(boxes) / rows) * (width + 2 * _GUTTER)), pane[1] / (rows * pitch), 1)

    rows = max(range(len(boxes), 0, -1), key=zoom)
    rows = math.ceil(len(boxes) / math.ceil(len(boxes) / rows))  # columns of one length
    bent = {(source, target) for source, target, _ in wires if target != source + 1 or not target % rows}
    lanes: defaultdict[int, list[int]] = defaultdict(list)  # by column, the sources; lower ones stay nearer
    tracks: defaultdict[int, dict[int, int]] = defaultdict(dict)  # by the target's row, and by source
    for source in sorted({source for source, _ in bent}, reverse=True):
        lanes[source // rows].append(source)
    middles = [0.0]
    for column in range(len(boxes) // rows):
        middles.append(middles[-1] + width + _GUTTER + _LANE * len(lanes[column]))
    centres = [(middles[node // rows], float(node % rows * pitch)) for node in range(len(boxes))]
    routes: list[tuple[Point, ...]] = []
    for source, target, _ in wires:
        (x0, y0), (x1, y1) = centres[source], centres[target]
        start, end = y0 + boxes[source].height / 2, y1 - boxes[target].height / 2
        if (source, target) in bent:
            lane = x0 + (width + _GUTTER + _LANE) / 2 + _LANE * lanes[source // rows].index(source)
            track = tracks[target % rows].setdefault(source, len(tracks[target % rows])) % _TRACKS
            below, above = y0 + (pitch - _ROW_GAP) / 2 + 8, y1 - (pitch - _ROW_GAP) / 2 - 10 - 3 * track
            x0 += boxes[source].width * 0.3
            x1 += math.copysign(boxes[target].width * (0.36 - 0.06 * track), lane - x1)
            routes.append(((x0, start), (x0, below), (lane, below), (lane, above), (x1, above), (x1, end)))
        else:
            routes.append(((x0, start), (x1, end)))
    return Arrangement(centres, routes)
