"""How a detector's outputs become boxes. To add a family of detectors, add a subclass of `Decoder` to this file."""

from itertools import groupby
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from ..ir.tensor import Array
from ..model.decoder import Decoder, Outputs
from ..model.metadata import SUPPRESSION
from . import yolo
from .grids import USUAL_STRIDES, are_corners, are_shares, box_rows, cell_count, cells, distances, sigmoid, strides_for

if TYPE_CHECKING:
    from ..model.graph import Model


class Rows(Decoder):
    """ncnn's detection layers, which have already chosen their boxes. Their class 0 is the background."""

    name, threshold, overlap = "rows", 0, 1

    def accepts(self, outputs: Outputs, height: int, width: int) -> bool:
        rows = _only(outputs)
        return len(outputs) == 1 and (not rows.size or (rows.shape[1:] == (6,) and not (rows[:, 0] % 1).any()))

    def decode(self, outputs: Outputs, height: int, width: int) -> Array:
        return np.asarray(_only(outputs).reshape(-1, 6) * [1, 1, width, height, width, height] - [1, 0, 0, 0, 0, 0])


class YoloV5(Decoder):
    """Three heads with the usual anchors, with or without their sigmoid; or one table that is decoded already."""

    name = "yolov5"
    anchors = np.reshape([10, 13, 16, 30, 33, 23, 30, 61, 62, 45, 59, 119, 116, 90, 156, 198, 373, 326], (3, 3, 2))

    def accepts(self, outputs: Outputs, height: int, width: int) -> bool:
        counts, table = [3 * cell_count(height, width, [stride]) for stride in USUAL_STRIDES], _only(outputs)
        if len(outputs) == 1:
            fits = table.ndim == 2 and table.shape[1] >= 6 and strides_for(len(table) / 3, height, width)
            return bool(fits) and are_shares(table[:, 4:])
        if len(outputs) != len(counts):
            return False
        heads = self._heads(outputs)
        return all(
            _is_table(head, n, 6) and head.shape[1] == heads[0].shape[1] for head, n in zip(heads, counts, strict=True)
        )

    def decode(self, outputs: Outputs, height: int, width: int) -> Array:
        if len(outputs) == 1:
            table = _only(outputs)
            return box_rows(table[:, 5:] * table[:, 4:5], table[:, :2], table[:, 2:4])
        found = []
        for head, stride, anchors in zip(self._heads(outputs), USUAL_STRIDES, self.anchors, strict=True):
            squash = np.asarray if are_shares(head[:, 4]) else sigmoid
            likely = np.flatnonzero(squash(head[:, 4]) >= self.threshold)
            values, grid = squash(head[likely]), cells(height, width, [stride])
            centres = (2 * values[:, :2] - 0.5 + grid[likely % len(grid), :2]) * stride
            sizes = (2 * values[:, 2:4]) ** 2 * anchors[likely // len(grid)]
            found.append(box_rows(values[:, 5:] * values[:, 4:5], centres, sizes))
        return np.concatenate(found)

    def _heads(self, outputs: Outputs) -> list[Array]:
        """The finest first, each with a row for every anchor and cell. A convolution gives the channels first."""
        heads = sorted(outputs.values(), key=lambda head: -head.size)
        return [
            (
                x.reshape(3, len(x) // 3, -1).mT.reshape(-1, len(x) // 3)
                if x.ndim == 3 and len(x) > 3 and not len(x) % 3
                else x.reshape(-1, x.shape[-1])
            )
            for x in heads
        ]


class YoloV8(Decoder):
    """Also YOLO11, and any decoded export of YOLO26. It accepts nothing until `fit` has seen the model."""

    name = "yolov8"
    box_width: ClassVar[int] = yolo.BINS
    layout: yolo.Layout | None = None

    def fit(self, model: "Model", outputs: Outputs, height: int, width: int) -> None:
        """Learns what the outputs hold, and takes the suppression that an export's metadata implies."""
        with np.errstate(all="ignore"):
            self.layout = yolo.layout_of(model, outputs, height, width, self.box_width)
        if model.metadata and model.metadata.has_boxes:
            vars(self)["overlap"] = SUPPRESSION

    def accepts(self, outputs: Outputs, height: int, width: int) -> bool:
        return self.layout is not None

    def decode(self, outputs: Outputs, height: int, width: int) -> Array:
        assert self.layout
        return yolo.decode(self.layout, outputs, height, width, self.threshold)

    def prototypes(self, outputs: Outputs, height: int) -> Array:
        assert self.layout
        return yolo.prototypes(self.layout, outputs, height)


class Yolo26(YoloV8):
    """Its raw table has four distances in place of bins."""

    name, box_width = "yolo26", yolo.DISTANCES


class NanoDet(Decoder):
    """A table of scores and one of bins for each stride; or, from NanoDet-Plus, one table of both for all strides."""

    name, threshold, overlap = "nanodet", 0.35, 0.6
    _BINS = (32, 44)  # 8 or 11 for each side

    def accepts(self, outputs: Outputs, height: int, width: int) -> bool:
        if any(table.ndim != 2 for table in outputs.values()):
            return False
        if len(outputs) == 1:
            scores, bins = np.split(_only(outputs), [-self._BINS[0]], 1)
            fits = bool(strides_for(len(scores), height, width) and scores.size)
            return fits and are_shares(scores) and not any(map(are_shares, bins.T))
        heads = self._heads(outputs)
        strides = strides_for(sum(len(head[0]) for head in heads), height, width)
        return [len(head[0]) for head in heads] == [cell_count(height, width, [x]) for x in strides] and all(
            len(head) == 2 and are_shares(head[0]) and head[1].shape[1] in self._BINS for head in heads
        )

    def decode(self, outputs: Outputs, height: int, width: int) -> Array:
        if len(outputs) == 1:
            scores, bins = np.split(_only(outputs), [-self._BINS[0]], 1)
        else:
            scores, bins = map(np.concatenate, zip(*self._heads(outputs), strict=True))
        likely = scores.max(1) >= self.threshold
        grid = cells(height, width, strides_for(len(scores), height, width))[likely]
        before, after = np.split(distances(bins[likely]) * grid[:, 2:], 2, 1)
        middle = 0 if len(outputs) == 1 else 0.5  # NanoDet-Plus measures from a cell's corner
        return box_rows(scores[likely], (grid[:, :2] + middle) * grid[:, 2:] + (after - before) / 2, before + after)

    def _heads(self, outputs: Outputs) -> list[list[Array]]:
        """Returns the tables of each stride, the finest first, and the scores before the bins."""
        tables = sorted(outputs.values(), key=lambda x: (-len(x), x.shape[1] in self._BINS, not are_shares(x)))
        return [list(head) for _, head in groupby(tables, len)]


class YoloX(Decoder):
    """One table of boxes, objectness and scores. YOLOv6's is the same, but with its boxes in pixels already."""

    name = "yolox"

    def accepts(self, outputs: Outputs, height: int, width: int) -> bool:
        table = _only(outputs)
        if len(outputs) != 1 or table.ndim != 2 or table.shape[1] < 6:
            return False
        return bool(strides_for(len(table), height, width)) and are_shares(table[:, 4:])

    def decode(self, outputs: Outputs, height: int, width: int) -> Array:
        whole = _only(outputs)
        likely = whole[:, 4] >= self.threshold
        table, grid = whole[likely], cells(height, width, strides_for(len(whole), height, width))[likely]
        centres, sizes = table[:, :2], table[:, 2:4]
        if np.median(whole[:, 0]) < width / 4:
            centres, sizes = (centres + grid[:, :2]) * grid[:, 2:], np.exp(sizes) * grid[:, 2:]
        return box_rows(table[:, 5:] * table[:, 4:5], centres, sizes)


class BoxesAndScores(Decoder):
    """A table of scores, and one of corners or of offsets from UltraFace's priors. A softmax begins with background."""

    name, threshold = "boxes-scores", 0.5
    priors: ClassVar = {8: (10, 16, 24), 16: (32, 48), 32: (64, 96), 64: (128, 192, 256)}  # their sides, by stride

    def accepts(self, outputs: Outputs, height: int, width: int) -> bool:
        if len(outputs) != 2 or any(x.ndim != 2 or not x.size for x in outputs.values()):
            return False
        boxes, scores = self._tables(outputs)
        if boxes.shape != (len(scores), 4) or not are_shares(scores):
            return False
        return are_corners(boxes) or len(boxes) == len(self._priors(height, width))

    def decode(self, outputs: Outputs, height: int, width: int) -> Array:
        boxes, scores = self._tables(outputs)
        if scores.shape[1] > 1 and np.abs(scores.sum(1) - 1).mean() < 0.02:
            scores = scores[:, 1:]
        if not are_corners(boxes) and len(priors := self._priors(height, width)) == len(boxes):
            sides = priors[:, 2:]
            return box_rows(scores, priors[:, :2] + 0.1 * boxes[:, :2] * sides, np.exp(0.2 * boxes[:, 2:]) * sides)
        boxes = boxes * ([width, height] * 2 if boxes.mean() < 1.5 else 1)
        return box_rows(scores, (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2])

    def _tables(self, outputs: Outputs) -> list[Array]:
        return sorted(
            outputs.values(), key=lambda x: (x.shape[1] != 4, x.shape[1] == 4 and not are_corners(x), are_shares(x))
        )

    def _priors(self, height: int, width: int) -> Array:
        """Each one's centre and side."""
        found = []
        for stride, sides in self.priors.items():
            centres = (cells(height, width, [stride])[:, :2] + 0.5) * stride
            found.append(np.column_stack([centres.repeat(len(sides), 0), np.tile(sides, len(centres))]))
        return np.concatenate(found)


def _subclasses(base: type[Decoder]) -> list[type[Decoder]]:
    return [kind for child in base.__subclasses__() for kind in (child, *_subclasses(child))]


DECODERS = {kind.name: kind for kind in _subclasses(Decoder)}
"""The classes above, in the order in which they are tried. A plugin's are defined later, and belong to its model."""


def _only(outputs: Outputs) -> Array:
    return next(iter(outputs.values()))


def _is_table(values: Array, rows: int, least_columns: int) -> bool:
    return values.ndim == 2 and len(values) == rows and values.shape[1] >= least_columns
