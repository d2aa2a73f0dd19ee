"""How a detector's outputs become boxes. To add a family of detectors, add a subclass of `Decoder` to this file."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from ..ir.tensor import Array
from ..model.decoder import Decoder, Outputs

_STRIDES = (8, 16, 32)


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
        counts = [3 * len(_cells(height, width, [stride])) for stride in _STRIDES]
        if len(outputs) == 1:
            return _is_table(_only(outputs), sum(counts), 6) and _are_shares(_only(outputs)[:, 4:])
        if len(outputs) != len(counts):
            return False
        heads = self._heads(outputs)
        return all(
            _is_table(head, n, 6) and head.shape[1] == heads[0].shape[1] for head, n in zip(heads, counts, strict=True)
        )

    def decode(self, outputs: Outputs, height: int, width: int) -> Array:
        if len(outputs) == 1:
            table = _only(outputs)
            return _rows(table[:, 5:] * table[:, 4:5], table[:, :2], table[:, 2:4])
        found = []
        for head, stride, anchors in zip(self._heads(outputs), _STRIDES, self.anchors, strict=True):
            squash = np.asarray if _are_shares(head[:, 4]) else _sigmoid
            likely = np.flatnonzero(squash(head[:, 4]) >= self.threshold)
            values, cells = squash(head[likely]), _cells(height, width, [stride])
            centres = (2 * values[:, :2] - 0.5 + cells[likely % len(cells), :2]) * stride
            sizes = (2 * values[:, 2:4]) ** 2 * anchors[likely // len(cells)]
            found.append(_rows(values[:, 5:] * values[:, 4:5], centres, sizes))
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
    """Also YOLO11. Ultralytics' export has a column for each cell; ncnn's examples a row, with undecoded sides."""

    name = "yolov8"
    _BINS = 16

    def accepts(self, outputs: Outputs, height: int, width: int) -> bool:
        table, count = _only(outputs), len(_cells(height, width))
        if _is_table(table.T, count, 5):
            return len(outputs) == 1 and _are_shares(table[4:])
        return len(outputs) == 1 and _is_table(table, count, 4 * self._BINS + 1) and not _are_shares(table[:, 4:])

    def decode(self, outputs: Outputs, height: int, width: int) -> Array:
        table, cells = _only(outputs), _cells(height, width)
        if table.shape[1] == len(cells):
            return _rows(table[4:].T, table[:2].T, table[2:4].T)
        likely = _sigmoid(table[:, 4 * self._BINS :].max(1)) >= self.threshold
        (bins, logits), cells = np.split(table[likely], [4 * self._BINS], 1), cells[likely]
        bins = bins.reshape(-1, 4, self._BINS)
        odds = np.exp(bins - bins.max(2, keepdims=True))
        before, after = np.split(odds @ np.arange(self._BINS) / odds.sum(2) * cells[:, 2:], 2, 1)
        return _rows(_sigmoid(logits), (cells[:, :2] + 0.5) * cells[:, 2:] + (after - before) / 2, before + after)


class YoloX(Decoder):
    name = "yolox"

    def accepts(self, outputs: Outputs, height: int, width: int) -> bool:
        table = _only(outputs)
        return len(outputs) == 1 and _is_table(table, len(_cells(height, width)), 6) and _are_shares(table[:, 4:])

    def decode(self, outputs: Outputs, height: int, width: int) -> Array:
        likely = _only(outputs)[:, 4] >= self.threshold
        table, cells = _only(outputs)[likely], _cells(height, width)[likely]
        centres, sizes = (table[:, :2] + cells[:, :2]) * cells[:, 2:], np.exp(table[:, 2:4]) * cells[:, 2:]
        return _rows(table[:, 5:] * table[:, 4:5], centres, sizes)


class BoxesAndScores(Decoder):
    """A table of scores, and one of corners or of offsets from UltraFace's priors. A softmax begins with background."""

    name, threshold = "boxes-scores", 0.5
    priors: ClassVar = {8: (10, 16, 24), 16: (32, 48), 32: (64, 96), 64: (128, 192, 256)}  # their sides, by stride

    def accepts(self, outputs: Outputs, height: int, width: int) -> bool:
        if len(outputs) != 2 or any(x.ndim != 2 or not x.size for x in outputs.values()):
            return False
        boxes, scores = self._tables(outputs)
        if boxes.shape != (len(scores), 4) or not _are_shares(scores):
            return False
        return _are_corners(boxes) or len(boxes) == len(self._priors(height, width))

    def decode(self, outputs: Outputs, height: int, width: int) -> Array:
        boxes, scores = self._tables(outputs)
        if scores.shape[1] > 1 and np.abs(scores.sum(1) - 1).mean() < 0.02:
            scores = scores[:, 1:]
        if not _are_corners(boxes) and len(priors := self._priors(height, width)) == len(boxes):
            sides = priors[:, 2:]
            return _rows(scores, priors[:, :2] + 0.1 * boxes[:, :2] * sides, np.exp(0.2 * boxes[:, 2:]) * sides)
        boxes = boxes * ([width, height] * 2 if boxes.mean() < 1.5 else 1)
        return _rows(scores, (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2])

    def _tables(self, outputs: Outputs) -> list[Array]:
        return sorted(
            outputs.values(), key=lambda x: (x.shape[1] != 4, x.shape[1] == 4 and not _are_corners(x), _are_shares(x))
        )

    def _priors(self, height: int, width: int) -> Array:
        """Each one's centre and side."""
        found = []
        for stride, sides in self.priors.items():
            centres = (_cells(height, width, [stride])[:, :2] + 0.5) * stride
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


def _are_shares(values: Array) -> bool:
    return not ((values < 0) | (values > 1.01)).any()


def _are_corners(boxes: Array) -> bool:
    return bool((boxes[:, 2:] >= boxes[:, :2]).mean() > 0.99)


def _sigmoid(logits: Array) -> Array:
    return np.asarray(0.5 + 0.5 * np.tanh(logits / 2))


def _cells(height: int, width: int, strides: Sequence[int] = _STRIDES) -> Array:
    """Each cell's column, row and stride, grid after grid."""
    grids = [(np.indices((-(-height // stride), -(-width // stride))).reshape(2, -1), stride) for stride in strides]
    return np.concatenate([np.column_stack([x, y, np.full(len(x), stride)]) for (y, x), stride in grids])


def _rows(scores: Array, centres: Array, sizes: Array) -> Array:
    return np.column_stack([scores.argmax(1), scores.max(1), centres - sizes / 2, centres + sizes / 2])
