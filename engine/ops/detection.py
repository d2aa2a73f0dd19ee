"""Layers that decode boxes and keep the best of those that overlap."""

from collections.abc import Sequence
from math import prod

import numpy as np

from ..ir.tensor import UNKNOWN, Array, Shape
from .base import MANY, LayerFault, Op, param
from .builder import lift
from .expect import expect_channels, expect_rank, expect_shape
from .numeric import round_away, sigmoid, softmax
from .params import AUTO, Floats


def _best_first(scores: Array) -> Array:
    return np.argsort(-scores, kind="stable")


def _suppress(boxes: Array, order: Array, threshold: float) -> Array:
    """Those of the boxes in `order` that overlap no earlier survivor by more than `threshold`."""
    left, top, right, bottom = np.ascontiguousarray(boxes[order].T)
    areas, alive = (right - left) * (bottom - top), np.ones(len(order), bool)
    for index in range(len(order)):
        if alive[index]:
            later = slice(index + 1, None)
            width = np.minimum(right[later], right[index]) - np.maximum(left[later], left[index])
            height = np.minimum(bottom[later], bottom[index]) - np.maximum(top[later], top[index])
            shared = np.maximum(width, 0) * np.maximum(height, 0)
            alive[later] &= ~(shared / (areas[later] + areas[index] - shared) > threshold)
    return np.asarray(order[alive])


def _corners(centres: Array, sizes: Array) -> Array:
    return np.concatenate([centres - sizes / 2, centres + sizes / 2], -1)


def _decode(priors: Array, deltas: Array) -> Array:
    sizes = priors[:, 2:] - priors[:, :2]
    return _corners((priors[:, :2] + priors[:, 2:]) / 2 + deltas[:, :2] * sizes, sizes * np.exp(deltas[:, 2:]))


def _rows(labels: Array, scores: Array, boxes: Array) -> Array:
    return np.column_stack([labels, scores, boxes]).astype(np.float32)


class _Detector(Op):
    def flops(self, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> int:
        return sum(map(prod, inputs))


class DetectionOutput(_Detector):
    """SSD's detections (label, score, x1, y1, x2, y2), from offsets, scores and prior boxes."""

    input_counts = range(3, 4)

    num_class: int = param(0)
    nms_threshold: float = param(1, 0.05)
    nms_top_k: int = param(2, 300, minimum=0)
    keep_top_k: int = param(3, 100, minimum=0)
    confidence_threshold: float = param(4, 0.5)
    variance_x: float = param(5, 0.1)
    variance_y: float = param(6, 0.1)
    variance_w: float = param(7, 0.2)
    variance_h: float = param(8, 0.2)

    def configure(self) -> None:
        if self.num_class < 1 and self.num_class != AUTO:
            raise self.fault("num_class", f"at least 1, or {AUTO} for MXNet's layout")

    def output_shapes(self, offsets: Shape, scores: Shape, priors: Shape) -> list[Shape]:
        if self.num_class == AUTO:
            count, classes = prod(priors[:-1]), prod(scores[:-1])
            expect_shape(lift(priors, 3), (1, count, 4), input=2)
        else:
            count, classes = max(priors[-1] // 4, 1), self.num_class
            expect_shape(lift(priors, 3), (1, 2, 4 * count), input=2)
        for index, (shape, each) in enumerate(((offsets, 4), (scores, classes))):
            if prod(shape) != count * each:
                raise LayerFault(f"{count * each} values, {each} for each of {count} prior boxes", prod(shape), index)
        return [(UNKNOWN, 6)]

    def reference(self, offsets: Array, scores: Array, priors: Array) -> list[Array]:
        if self.num_class == AUTO:
            variances = np.array([self.variance_x, self.variance_y, self.variance_w, self.variance_h], np.float32)
            priors, by_class = priors.reshape(-1, 4), scores.reshape(-1, scores.shape[-1])
        else:
            (priors, variances), by_class = priors.reshape(2, -1, 4), scores.reshape(-1, self.num_class).T
        boxes = _decode(priors, offsets.reshape(-1, 4) * variances)
        found = [np.empty((0, 6), np.float32)]
        for label, confidence in enumerate(by_class[1:], 1):
            likely = np.flatnonzero(confidence > self.confidence_threshold)
            kept = _suppress(boxes, likely[_best_first(confidence[likely])[: self.nms_top_k]], self.nms_threshold)
            found.append(_rows(np.full(len(kept), label), confidence[kept], boxes[kept]))
        rows = np.concatenate(found)
        return [rows[_best_first(rows[:, 1])[: self.keep_top_k]]]


class YoloDetectionOutput(_Detector):
    """YOLOv2's detections (label, score, x1, y1, x2, y2), from one or more feature maps."""

    input_counts = range(1, MANY)

    num_class: int = param(0, 20, minimum=1)
    num_box: int = param(1, 5, minimum=1)
    confidence_threshold: float = param(2, 0.01)
    nms_threshold: float = param(3, 0.45)
    biases: Floats = param(4)

    def configure(self) -> None:
        if len(self.biases) < 2 * self.num_box:
            raise self.fault("biases", f"a width and a height for each of {self.num_box} boxes")

    def output_shapes(self, *inputs: Shape) -> list[Shape]:
        for index, shape in enumerate(inputs):
            expect_rank(shape, 3, input=index)
            expect_channels(shape, self.num_box * (5 + self.num_class), index)
        return [(UNKNOWN, 6)]

    def anchors(self, input: int, cells: Array) -> Array:
        """The relative width and height of each box, on a map of `cells` columns and rows."""
        return np.asarray(np.array(self.biases[: 2 * self.num_box], np.float32).reshape(-1, 2) / cells)

    def score(self, objectness: Array, logits: Array) -> Array:
        return np.asarray(sigmoid(objectness) * softmax(logits, 1).max(1))

    def reference(self, *inputs: Array) -> list[Array]:
        found = []
        for index, x in enumerate(inputs):
            maps, cells = x.reshape(self.num_box, -1, *x.shape[1:]), np.array(x.shape[:0:-1], np.float32)
            scores = self.score(maps[:, 4], maps[:, 5:])
            box, row, column = np.nonzero(scores >= self.confidence_threshold)
            values = maps[box, :, row, column]
            centres = (np.stack([column, row], 1).astype(np.float32) + sigmoid(values[:, :2])) / cells
            boxes = _corners(centres, np.exp(values[:, 2:4]) * self.anchors(index, cells)[box])
            found.append(_rows(values[:, 5:].argmax(1) + 1, scores[box, row, column], boxes))
        rows = np.concatenate(found)
        return [rows[_suppress(rows[:, 2:], _best_first(rows[:, 1]), self.nms_threshold)]]


class Yolov3DetectionOutput(YoloDetectionOutput):
    """YOLOv3's detections (label, score, x1, y1, x2, y2), from one or more feature maps."""

    mask: Floats = param(5, float_bits=True)
    anchors_scale: Floats = param(6)

    def configure(self) -> None:
        count, pairs = self.input_count * self.num_box, len(self.biases) // 2
        if len(self.mask) < count or not all(0 <= pair < pairs for pair in self.mask[:count]):
            raise self.fault("mask", f"{count} numbers, each naming one of its {pairs} pairs of biases")
        if len(self.anchors_scale) < self.input_count:
            raise self.fault("anchors_scale", f"{self.input_count} numbers, one for each input")

    def anchors(self, input: int, cells: Array) -> Array:
        pairs = map(int, self.mask[input * self.num_box :][: self.num_box])
        sizes = np.array([self.biases[2 * pair : 2 * pair + 2] for pair in pairs], np.float32)
        return np.asarray(sizes / np.trunc(self.anchors_scale[input] * cells))

    def score(self, objectness: Array, logits: Array) -> Array:
        """As ncnn has it, which is not the product of the two sigmoids."""
        return np.asarray(1 / (1 + np.exp(-objectness) * (1 + np.exp(-logits.max(1)))))


class Proposal(_Detector):
    """Faster R-CNN's regions and their scores, from scores, offsets and the image's height, width and scale."""

    RATIOS = (0.5, 1.0, 2.0)
    SCALES = (8, 16, 32)
    ANCHORS = len(RATIOS) * len(SCALES)

    input_counts = range(3, 4)
    output_counts = range(1, 3)

    feat_stride: int = param(0, 16)
    base_size: int = param(1, 16)
    pre_nms_top_n: int = param(2, 6000)
    after_nms_top_n: int = param(3, 300, minimum=0)
    nms_threshold: float = param(4, 0.7)
    min_size: int = param(5, 16)

    def output_shapes(self, scores: Shape, offsets: Shape, image: Shape) -> list[Shape]:
        expect_rank(scores, 3)
        expect_channels(scores, 2 * self.ANCHORS)
        expect_shape(offsets, (4 * self.ANCHORS, *scores[1:]), input=1)
        if image[-1] < 3:
            raise LayerFault("a height, a width and a scale", f"{image[-1]} values", 2)
        return [(UNKNOWN, 1, width) for width in (4, 1)[: self.output_count]]

    def _anchors(self, height: int, width: int) -> Array:
        widths = round_away(self.base_size / np.sqrt(self.RATIOS))
        sizes = np.stack([widths, round_away(widths * self.RATIOS)], 1)[:, None] * np.array(self.SCALES)[:, None]
        cells = np.stack(np.meshgrid(np.arange(width), np.arange(height)), -1).reshape(-1, 2)
        return _corners(self.base_size / 2 + self.feat_stride * cells, sizes.reshape(-1, 1, 2)).reshape(-1, 4)

    def reference(self, scores: Array, offsets: Array, image: Array) -> list[Array]:
        height, width, scale = image.flat[:3]
        deltas = offsets.reshape(self.ANCHORS, 4, -1).mT.reshape(-1, 4)
        boxes = _decode(self._anchors(*scores.shape[1:]).astype(np.float32), deltas)
        boxes = np.maximum(np.minimum(boxes, np.array([width, height] * 2) - 1), 0)
        large = np.flatnonzero((boxes[:, 2:] - boxes[:, :2] + 1 >= self.min_size * scale).all(1))
        foreground = scores[self.ANCHORS :].ravel()
        order = large[_best_first(foreground[large])[: self.pre_nms_top_n if self.pre_nms_top_n > 0 else None]]
        kept = _suppress(boxes, order, self.nms_threshold)[: self.after_nms_top_n]
        return [boxes[kept, None], foreground[kept, None, None]][: self.output_count]
