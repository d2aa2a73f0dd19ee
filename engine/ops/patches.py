"""Images to columns of patches, and back."""

from collections.abc import Sequence
from math import prod

import numpy as np

from ..ir.primitives import Deconvolution
from ..ir.tensor import Array, Constant, DType, Shape, Tensor
from .base import LayerFault, param
from .builder import Builder
from .expect import expect_extent, expect_rank
from .window import Axis, Window2D, counts, expect_fit, overlap_add, unfold, windows


class _Patches(Window2D):
    def configure(self) -> None:
        super().configure()
        self.expect_kernel()


class Unfold(_Patches):
    """Each place of a sliding window becomes a column."""

    flops_per_value = 0

    pad_value: float = param(18)

    def output_shapes(self, x: Shape) -> list[Shape]:
        x = self.lifted(x)
        return [(x[0] * prod(self.kernel_size), prod(counts(self.axes(x, self.kernel_size))))]

    def reference(self, x: Array) -> list[Array]:
        x = x.reshape(self.lifted(x.shape))
        covered = windows(x, self.axes(x.shape, self.kernel_size), self.pad_value)
        return [covered.copy().reshape(self.output_shapes(x.shape)[0])]

    def lower(self, builder: Builder, x: Tensor) -> list[Tensor]:
        x, [shape] = builder.reshape(x, self.lifted(x.shape)), self.output_shapes(x.shape)
        return [unfold(builder, x, self.axes(x.shape, self.kernel_size), shape, self.pad_value)]


class Fold(_Patches):
    """Adds columns of patches up into an image."""

    output_w: int = param(20, minimum=1)
    output_h: int = param(21, default_from="output_w", minimum=1)

    def configure(self) -> None:
        super().configure()
        self.expect_explicit_pads()
        self._axes: list[Axis] = self.explicit_axes((self.output_h, self.output_w), self.kernel_size)
        if min(counts(self._axes)) < 1:
            raise LayerFault("an output that holds its kernel", f"one of {self.output_h}x{self.output_w}")

    def output_shapes(self, x: Shape) -> list[Shape]:
        expect_rank(x, 2)
        channels, rest = divmod(x[0], prod(self.kernel_size))
        if rest:
            raise LayerFault(f"a multiple of {prod(self.kernel_size)} rows", x[0], 0)
        expect_extent(x, 1, prod(counts(self._axes)), "columns")
        expect_fit(channels, self._axes)
        return [(channels, self.output_h, self.output_w)]

    def flops(self, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> int:
        return prod(inputs[0])

    def reference(self, x: Array) -> list[Array]:
        patches = x.reshape(-1, *self.kernel_size, *counts(self._axes))
        return [overlap_add(len(patches), self._axes, lambda tap: patches[:, tap[0], tap[1]]).copy()]

    def lower(self, builder: Builder, x: Tensor) -> list[Tensor]:
        """A grouped deconvolution in which each input channel has one tap."""
        [shape], taps, (rows, columns) = self.output_shapes(x.shape), prod(self.kernel_size), self._axes
        weights = Constant(
            (shape[0], taps, *self.kernel_size),
            DType.FLOAT,
            lambda: np.tile(np.eye(taps, dtype=np.float32), (shape[0], 1)),
        )
        deconvolution = Deconvolution(
            x=builder.reshape(x, (x.shape[0], rows.count, columns.count)),
            y=Tensor(shape, DType.FLOAT),
            weights=weights,
            groups=shape[0],
            stride=(rows.stride, columns.stride),
            dilation=(rows.dilation, columns.dilation),
            trim=(rows.before, columns.before),
        )
        return [builder.add(deconvolution)]
