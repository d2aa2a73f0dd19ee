"""Layers that pool one box (x1, y1, x2, y2) of a feature map into a fixed grid of bins."""

from collections.abc import Iterator, Sequence
from enum import IntEnum
from itertools import pairwise, product
from math import ceil, prod

import numpy as np

from ..ir.tensor import Array, Shape
from .base import LayerFault, Op, param
from .expect import expect_channels, expect_rank
from .numeric import round_away

MAX_COORDINATE = 2**20
MAX_SAMPLING_RATIO = 2**12


class _Region(Op):
    input_counts = range(2, 3)

    pooled_w: int = param(0, minimum=1)
    pooled_h: int = param(1, minimum=1)
    spatial_scale: float = param(2, 1.0)

    def output_shapes(self, x: Shape, box: Shape) -> list[Shape]:
        expect_rank(x, 3)
        if box[-1] < 4:
            raise LayerFault("a box of 4 numbers", box[-1], 1)
        return [(x[0], self.pooled_h, self.pooled_w)]

    def flops(self, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> int:
        """For a box that covers the whole map."""
        return max(prod(inputs[0]), prod(outputs[0]))

    def corners(self, box: Array) -> Array:
        """The first corner and the second, each as (y, x)."""
        corners = box.ravel()[:4].reshape(2, 2)[:, ::-1]
        if not np.abs(corners * self.spatial_scale).max() <= MAX_COORDINATE:
            raise LayerFault(f"a box within the limit of ±{MAX_COORDINATE:,} cells", box.ravel()[:4].tolist(), 1)
        return corners

    def bins(self, x: Shape, start: Array, size: Array) -> Iterator[tuple[int, int, tuple[slice, slice]]]:
        """The row, the column and the whole cells of each bin that is not empty."""
        spans = []
        for extent, count, first, length in zip(x[1:], (self.pooled_h, self.pooled_w), start, size, strict=True):
            edges = np.clip(first + np.arange(count + 1, dtype=np.float32) * (length / count), 0, extent)
            spans.append([slice(int(low), ceil(high)) for low, high in pairwise(edges)])
        for (row, rows), (column, columns) in product(*map(enumerate, spans)):
            if rows.start < rows.stop and columns.start < columns.stop:
                yield row, column, (rows, columns)


class ROIPooling(_Region):
    """The maximum of each bin."""

    def reference(self, x: Array, box: Array) -> list[Array]:
        start, end = round_away(self.corners(box) * self.spatial_scale)
        y = np.zeros(self.output_shapes(x.shape, box.shape)[0], np.float32)
        for row, column, cells in self.bins(x.shape, start, np.maximum(end - start + 1, 1)):
            y[:, row, column] = x[:, *cells].max((1, 2))
        return [y]


class PSROIPooling(_Region):
    """The average of each bin, taken from a channel of its own."""

    pooled_w: int = param(0, 7, minimum=1)
    pooled_h: int = param(1, 7, minimum=1)
    spatial_scale: float = param(2, 0.0625)
    output_dim: int = param(3, minimum=1)

    def output_shapes(self, x: Shape, box: Shape) -> list[Shape]:
        shape = (self.output_dim, *super().output_shapes(x, box)[0][1:])
        expect_channels(x, prod(shape))
        return [shape]

    def reference(self, x: Array, box: Array) -> list[Array]:
        first, last = self.corners(box)
        start, end = round_away(first) * self.spatial_scale, round_away(last + 1) * self.spatial_scale
        y = np.zeros(self.output_shapes(x.shape, box.shape)[0], np.float32)
        maps = x.reshape(*y.shape, *x.shape[1:])
        for row, column, cells in self.bins(x.shape, start, np.maximum(end - start, 0.1)):
            y[:, row, column] = maps[:, row, column, *cells].mean((1, 2))
        return [y]


class AlignVersion(IntEnum):
    ORIGINAL = 0
    DETECTRON2 = 1


class ROIAlign(_Region):
    """The average of bilinear samples in each bin."""

    sampling_ratio: int = param(3)
    aligned: bool = param(4)
    version: AlignVersion = param(5)

    def configure(self) -> None:
        if self.sampling_ratio > MAX_SAMPLING_RATIO:
            raise self.fault("sampling_ratio", f"within the limit of {MAX_SAMPLING_RATIO:,}")

    def _shares(self, extent: int, count: int, start: float, length: float) -> Array:
        """`[bin, cell]`: how much each cell along one axis adds to each bin."""
        shares, step = np.zeros((count, extent), np.float32), length / count
        for index, row in enumerate(shares):
            low, span = start + index * step, step
            if self.version is AlignVersion.ORIGINAL:
                low, high = np.clip([low, start + (index + 1) * step], 0, extent)
                if (span := high - low) <= 0:
                    continue
            samples = max(self.sampling_ratio if self.sampling_ratio > 0 else ceil(span), 0)
            at = low + (np.arange(samples) + 0.5) * step / samples
            if self.version is AlignVersion.DETECTRON2:
                at = at[(at >= -1) & (at <= extent)]
            fraction, cells = np.modf(np.clip(at, 0, extent - 1))
            np.add.at(row, cells.astype(int), (1 - fraction) / samples)
            np.add.at(row, np.minimum(cells.astype(int) + 1, extent - 1), fraction / samples)
        return shares

    def reference(self, x: Array, box: Array) -> list[Array]:
        start, end = self.corners(box) * self.spatial_scale - 0.5 * self.aligned
        size = end - start if self.aligned else np.maximum(end - start, 1)
        rows, columns = map(self._shares, x.shape[1:], (self.pooled_h, self.pooled_w), start, size)
        return [rows @ x @ columns.T]
