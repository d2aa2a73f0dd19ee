"""The outputs of Ultralytics' models from YOLOv8 on: which values are what, and how they become boxes.

An export *decodes* its boxes itself, and has a column for each cell: centre and size in pixels, a score for each class,
and then the extras. Ports to phones cut that off. Their *raw* table holds distances to the box's sides and logits, and
the extras are usually in a second table. Masks also need an output of prototypes.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from ..ir.tensor import Array
from ..model.boxes import Extras
from ..model.decoder import Outputs
from .grids import are_shares, box_rows, cells, distances, sigmoid, strides_for

if TYPE_CHECKING:
    from ..model.graph import Layer, Model

BINS, DISTANCES = 64, 4
"""How many values place a raw box: 16 bins for each side, or since YOLO26 one distance."""

_ARRANGERS = ("Concat", "Crop", "Permute", "Reshape", "Slice", "Split")
_UNLIKELY = -2  # the logit of a class in most cells is lower
_PROTOTYPE_STRIDE = 4


@dataclass(frozen=True)
class Layout:
    """Where a model's outputs hold what. It is the same for every input."""

    table: str
    box_width: int  # how many values of a cell place its box
    classes: int
    strides: tuple[int, ...] = ()  # none if the boxes are decoded
    columns_first: bool = True  # the cells run along the table's last axis
    has_corners: bool = False  # in place of a decoded box's centre and size
    extras: Extras = Extras.NONE
    second_table: str = ""  # of the extras, if they do not follow the scores
    point_width: int = 3  # a keypoint has x and y, and perhaps a confidence
    prototypes: str = ""


def layout_of(model: "Model", outputs: Outputs, height: int, width: int, box_width: int) -> Layout | None:
    """Returns the layout of these outputs, if they are decoded, or raw with `box_width` values for a box."""
    is_named = bool(model.metadata and model.metadata.has_boxes)
    planes = next((blob for blob, x in outputs.items() if len(outputs) > 1 and _are_prototypes(x, height, width)), "")
    tables = {blob: x for blob, x in outputs.items() if blob != planes}
    if len(tables) not in (1, 2) or any(x.ndim != 2 for x in tables.values()):
        return None
    for blob in sorted(tables, key=lambda blob: -tables[blob].size):
        for columns_first in (True, False):
            table = tables[blob].T if columns_first else tables[blob]
            if not (strides := strides_for(len(table), height, width, any_strides=is_named)):
                continue
            second = next((other for other in tables if other != blob), "")
            start = Layout(blob, box_width, 0, strides, columns_first, second_table=second, prototypes=planes)
            coefficients = len(outputs[planes]) if planes and not second else 0
            found = _decoded(model, start, table, coefficients) if columns_first and not second else None
            found = found or _raw(model, start, table, coefficients)
            if found and (whole := _extended(model, found, outputs)):
                return whole
    return None


def _are_prototypes(values: Array, height: int, width: int) -> bool:
    """Some ports flatten each prototype."""
    sides = height // _PROTOTYPE_STRIDE, width // _PROTOTYPE_STRIDE
    return values.ndim == 3 or values.shape[1:] == (math.prod(sides),)


def _decoded(model: "Model", start: Layout, table: Array, coefficients: int) -> Layout | None:
    """Counts the classes as the metadata or the graph does; failing those, as the columns that hold scores."""
    if table.shape[1] <= 4 or are_shares(table[:, :4]):
        return None
    last = table.shape[1] - coefficients
    leading = next((at for at in range(4, last) if not are_shares(table[:, at])), last) - 4
    squashed = next((x for x in _sources(model, start.table) if x.type == "Sigmoid"), None)
    in_graph = [x.params.get(0) for x in _sources(model, squashed.inputs[0])][-1:] if squashed else []
    counts = [model.metadata.classes if model.metadata else 0, *in_graph, leading]
    classes = next((count for count in counts if isinstance(count, int) and 0 < count <= leading), 0)
    if not classes:
        return None
    has_corners = bool((table[:, 2:4] > table[:, :2]).all())  # as from a head that needs no suppression
    return replace(start, box_width=4, classes=classes, strides=(), has_corners=has_corners)


def _raw(model: "Model", start: Layout, table: Array, coefficients: int) -> Layout | None:
    """4 distances and 80 logits are as wide as 64 bins and 20, so the graph tells them apart, or else the values."""
    classes = table.shape[1] - start.box_width - coefficients
    if classes < 1 or are_shares(table[:, :5]) or are_shares(table[:, start.box_width :][:, :classes]):
        return None
    widths = [x.params.get(0) for x in _sources(model, start.table) if x.type == "Convolution"]
    if widths and widths[0] != table.shape[1]:
        return replace(start, classes=classes) if widths[0] == start.box_width and classes in widths[1:] else None
    usual = np.median(table[:, : start.box_width + classes], 0)
    are_distances = (usual[:DISTANCES] > 0).all() and (usual[DISTANCES:] < _UNLIKELY).all()
    are_logits = (usual[start.box_width :] < _UNLIKELY).all()
    return replace(start, classes=classes) if are_logits and are_distances == (start.box_width == DISTANCES) else None


def _extended(model: "Model", layout: Layout, outputs: Outputs) -> Layout | None:
    """Returns the layout with the meaning of the values beyond the scores, or None if they have no known one."""
    extras = _extra_values(layout, outputs)
    if len(extras) != len(_cell_rows(layout, outputs[layout.table])):
        return None
    count, named = extras.shape[1], model.metadata.keypoints if model.metadata else None
    if layout.prototypes:
        return replace(layout, extras=Extras.MASKS) if count == len(outputs[layout.prototypes]) else None
    if count < 2:
        return replace(layout, extras=Extras.ANGLES if count else Extras.NONE)
    if named and count == math.prod(named):
        return replace(layout, extras=Extras.KEYPOINTS, point_width=named[1])
    if count % 3 == 0 and (layout.strides or are_shares(extras[:, 2::3])):
        return replace(layout, extras=Extras.KEYPOINTS)
    if count % 2 == 0 and not layout.strides and np.mean(extras >= 0) > 0.9:  # pixels, and not coefficients
        return replace(layout, extras=Extras.KEYPOINTS, point_width=2)
    return None


def _sources(model: "Model", blob: str) -> Iterator["Layer"]:
    """Gives the layers that compute a blob's values, in the order in which those are joined."""
    pending, seen = [blob], set[int]()
    while pending:
        layer = model.producers[pending.pop()]
        if layer.index in seen:
            continue
        seen.add(layer.index)
        if layer.type in _ARRANGERS:
            pending += layer.inputs[::-1] if layer.type == "Concat" else layer.inputs[:1]
        else:
            yield layer


def _cell_rows(layout: Layout, table: Array) -> Array:
    return table.T if layout.columns_first else table


def _extra_values(layout: Layout, outputs: Outputs) -> Array:
    if layout.second_table:
        return _cell_rows(layout, outputs[layout.second_table])
    return _cell_rows(layout, outputs[layout.table])[:, layout.box_width + layout.classes :]


def decode(layout: Layout, outputs: Outputs, height: int, width: int, threshold: float) -> Array:
    """Returns a row for each box that reaches the threshold, with its extras after it, as `Extras` describes them."""
    table = _cell_rows(layout, outputs[layout.table])
    squash = sigmoid if layout.strides else np.asarray
    scores = table[:, layout.box_width :][:, : layout.classes]
    likely = squash(scores.max(1)) >= threshold
    boxes, extras = table[likely, : layout.box_width], _extra_values(layout, outputs)[likely]
    if layout.extras is Extras.KEYPOINTS:
        extras = extras.reshape(len(extras), extras.shape[1] // layout.point_width, layout.point_width)
    if layout.strides:
        centres, sizes, extras = _from_raw(layout, boxes, extras, cells(height, width, layout.strides)[likely])
    elif layout.has_corners:
        centres, sizes = (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]
    else:
        centres, sizes = boxes[:, :2], boxes[:, 2:]
    if layout.extras is Extras.ANGLES:
        along, across = _turned(sizes * [0.5, 0], extras), _turned(sizes * [0, 0.5], extras)
        sizes, extras = 2 * (np.abs(along) + np.abs(across)), np.hstack([along, across]) / ([width, height] * 2)
    elif layout.extras is Extras.KEYPOINTS:
        confidences = extras[..., 2:] if layout.point_width == 3 else np.ones_like(extras[..., :1])
        extras = np.dstack([extras[..., :2] / [width, height], confidences]).reshape(len(extras), 3 * extras.shape[1])
    return np.hstack([box_rows(squash(scores[likely]), centres, sizes), extras])


def _from_raw(layout: Layout, boxes: Array, extras: Array, grid: Array) -> tuple[Array, Array, Array]:
    """Does what an export would: returns the centres and sizes in pixels, and the extras as it gives them."""
    places, strides, has_bins = grid[:, :2], grid[:, 2:], layout.box_width == BINS
    before, after = np.split(distances(boxes) * strides, 2, 1)
    offsets = (after - before) / 2
    if layout.extras is Extras.ANGLES:
        extras = (sigmoid(extras) - 0.25) * math.pi if has_bins else extras
        offsets = _turned(offsets, extras)
    elif layout.extras is Extras.KEYPOINTS:
        within = 2 * extras[..., :2] if has_bins else extras[..., :2] + 0.5
        extras = np.dstack([(within + places[:, None]) * strides[:, None], sigmoid(extras[..., 2:])])
    return (places + 0.5) * strides + offsets, before + after, extras


def _turned(vectors: Array, angles: Array) -> Array:
    return np.asarray(vectors * np.cos(angles) + vectors[:, ::-1] * [-1, 1] * np.sin(angles))


def prototypes(layout: Layout, outputs: Outputs, height: int) -> Array:
    """Returns the planes that each mask is a weighted sum of."""
    planes = outputs[layout.prototypes]
    return planes if planes.ndim == 3 else planes.reshape(len(planes), height // _PROTOTYPE_STRIDE, -1)
