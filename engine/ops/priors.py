"""The default boxes of single-shot detectors."""

from math import ceil, prod, sqrt

import numpy as np

from ..ir.tensor import Array, Constant, DType, Shape, Tensor
from .base import Op, param
from .builder import Builder, lift
from .params import AUTO, Floats


class PriorBox(Op):
    """Boxes around each cell of a feature map, with their variances. With one input and no image size, as in MXNet."""

    input_counts = range(1, 3)
    reads_shapes_only = True
    flops_per_value = 0

    min_sizes: Floats = param(0, minimum=0)
    max_sizes: Floats = param(1, minimum=0)
    aspect_ratios: Floats = param(2)
    variance_x: float = param(3, 0.1)
    variance_y: float = param(4, 0.1)
    variance_w: float = param(5, 0.2)
    variance_h: float = param(6, 0.2)
    flip: bool = param(7, True)
    clip: bool = param(8)
    image_w: int = param(9)
    image_h: int = param(10)
    step_w: float = param(11, float(AUTO))
    step_h: float = param(12, float(AUTO))
    offset: float = param(13)
    step_mmdetection: bool = param(14)
    center_mmdetection: bool = param(15)

    def configure(self) -> None:
        self._mxnet = self.input_count == 1 and self.image_w == self.image_h == AUTO and not self.max_sizes
        if not self.min_sizes:
            raise self.fault("min_sizes", "at least one size")
        if self.max_sizes and len(self.max_sizes) != len(self.min_sizes):
            raise self.fault("max_sizes", f"{len(self.min_sizes)} sizes, one for each minimum")
        if not all(ratio > 0 for ratio in self.aspect_ratios) or (self._mxnet and not self.aspect_ratios):
            raise self.fault("aspect_ratios", "positive numbers")
        for name in ("image_w", "image_h"):
            if getattr(self, name) < 1 and getattr(self, name) != AUTO:
                raise self.fault(name, f"at least 1, or {AUTO} for that of the second input")
        if AUTO in (self.image_w, self.image_h) and not self._mxnet:
            self.expect_inputs(2)

    def output_shapes(self, features: Shape, *image: Shape) -> list[Shape]:
        sizes, ratios = len(self.min_sizes), len(self.aspect_ratios)
        count = sizes + ratios - 1 if self._mxnet else sizes * (1 + ratios * (1 + self.flip)) + len(self.max_sizes)
        length = 4 * count * prod(features[-2:])
        return [(length,) if self._mxnet else (2, length)]

    def _sizes(self, height: int, width: int) -> list[tuple[float, float]]:
        """The width and height of each of a cell's boxes."""
        roots = [sqrt(ratio) for ratio in self.aspect_ratios]
        if self._mxnet:
            sizes = [(size, size) for size in self.min_sizes]
            sizes += [(self.min_sizes[0] * root, self.min_sizes[0] / root) for root in roots[1:]]
            return [(w * height / width, h) for w, h in sizes]
        sizes = []
        for index, size in enumerate(self.min_sizes):
            sizes.append((size, size))
            if self.max_sizes:
                side = sqrt(size * self.max_sizes[index])
                sizes.append((side, side))
            for root in roots:
                sizes += [(size * root, size / root), (size / root, size * root)][: 1 + self.flip]
        return sizes

    def _centres(self, cells: int, image: int, step: float) -> Array:
        if step == AUTO:
            step = ceil(image / cells) if self.step_mmdetection and not self._mxnet else image / cells
        return np.arange(cells) * step + self.offset * (step - (self.center_mmdetection and not self._mxnet))

    def _boxes(self, features: Shape, image: Shape = (1, 1)) -> Array:
        (height, width), (image_h, image_w) = lift(features, 2)[-2:], lift(image, 2)[-2:]
        image_w, image_h = max(self.image_w, 0) or image_w, max(self.image_h, 0) or image_h
        grid = np.meshgrid(self._centres(width, image_w, self.step_w), self._centres(height, image_h, self.step_h))
        centres, halves = np.stack(grid, -1)[:, :, None], np.array(self._sizes(height, width)) / 2
        boxes = (np.concatenate([centres - halves, centres + halves], -1) / ([image_w, image_h] * 2)).ravel()
        boxes = boxes.clip(0, 1) if self.clip else boxes
        variances = np.tile([self.variance_x, self.variance_y, self.variance_w, self.variance_h], boxes.size // 4)
        return np.array(boxes if self._mxnet else [boxes, variances], np.float32)

    def reference(self, *inputs: Array) -> list[Array]:
        return [self._boxes(*(x.shape for x in inputs))]

    def lower(self, builder: Builder, *inputs: Tensor) -> list[Tensor]:
        shapes = [x.shape for x in inputs]
        return [Constant(self.output_shapes(*shapes)[0], DType.FLOAT, lambda: self._boxes(*shapes))]
