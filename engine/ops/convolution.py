"""Convolutions in one, two and three dimensions. In a type's name, "DepthWise" means any grouping."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod

import numpy as np

from ..ir import primitives
from ..ir.primitives import Epilogue
from ..ir.tensor import Array, Constant, Shape, Tensor
from .base import param
from .builder import Builder, per_outer
from .filters import Filter, unstack
from .numeric import integer_fill
from .window import Axis, Window2D, Window3D, counts, unfold, windows

_BAND_VALUES = 2**20  # of unfolded input that the reference holds at a time


class _Convolution(Filter):
    pad_value: float = param(18)

    def configure(self) -> None:
        super().configure()
        self.requantizes = self.int8_scale_term > 100
        # A quantized layer pads after quantizing, and does not scale the value.
        self.fill = float(integer_fill(self.pad_value)) if self.quantizes else self.pad_value

    def output_shapes(self, x: Shape, *dynamic: Shape) -> list[Shape]:
        kernel = self.checked_kernel(x, dynamic)
        return [(kernel[0], *counts(self.axes(self.lifted(x), kernel[2:])))]

    def flops(self, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> int:
        return 2 * prod(outputs[0]) * prod(self.kernel_shape(inputs[1:])[1:])

    def sums(self, x: Array, kernel: Array) -> Array:
        axes, terms = self.axes(x.shape, kernel.shape[2:]), kernel[0].size
        rows = kernel.reshape(self.group, -1, terms)
        covered = windows(x, axes, self.fill)
        y = np.empty((len(kernel), *counts(axes)), np.float32)
        height = max(_BAND_VALUES * axes[0].count // covered.size, 1)
        for top in range(0, axes[0].count, height):
            band = covered[:, *[slice(None)] * len(axes), top : top + height]
            columns = np.ascontiguousarray(band).reshape(self.group, terms, -1)
            y[:, top : top + height] = self.multiply(rows, columns).reshape(len(y), -1, *y.shape[2:])
        return y

    def lower(
        self, builder: Builder, x: Tensor, kernel: Tensor | None = None, bias: Tensor | None = None
    ) -> list[Tensor]:
        x = self.lower_quantized(builder, builder.reshape(x, self.lifted(x.shape)))
        kernel, epilogue = kernel or self.kernel(), self.constant_epilogue(bias)
        axes = self.axes(x.shape, kernel.shape[2:])
        if epilogue is None or not isinstance(kernel, Constant):
            return [self.lower_product(builder, x, kernel, bias, axes, self.fill)]
        return [self.lower_constant(builder, x, kernel, epilogue, axes)]

    def lower_planar(
        self, builder: Builder, x: Tensor, kernel: Constant, epilogue: Epilogue, rows: Axis, columns: Axis
    ) -> Tensor:
        return builder.add(
            primitives.Convolution(
                x=x,
                y=Tensor((kernel.shape[0], rows.count, columns.count), self.result_type([x.dtype])),
                weights=kernel,
                epilogue=epilogue,
                groups=self.group,
                stride=(rows.stride, columns.stride),
                dilation=(rows.dilation, columns.dilation),
                pad=(rows.before, columns.before),
                pad_value=self.fill,
            )
        )

    def lower_volume(
        self, builder: Builder, x: Tensor, kernel: Constant, epilogue: Epilogue, depth: Axis, rows: Axis, columns: Axis
    ) -> Tensor:
        """The taps in depth become channels, and the padded planes are stacked into one tall image."""
        height = rows.padded + -rows.padded % rows.stride
        pads = [(depth.before, depth.after), (rows.before, height - rows.before - rows.size), (0, 0)]
        x, depth = builder.pad(x, pads, self.fill), replace(depth, size=depth.padded, before=0, after=0)
        tall = unfold(builder, x, [depth], (x.shape[0] * depth.kernel, depth.count * height, columns.size))
        kernel = kernel.reshape((kernel.shape[0], kernel.shape[1] * depth.kernel, *kernel.shape[3:]))
        y = self.lower_planar(
            builder, tall, kernel, epilogue, replace(rows, size=tall.shape[1], before=0, after=0), columns
        )
        return unstack(builder, y, depth.count, rows.count, height // rows.stride)


class Convolution1D(_Convolution):
    """Cross-correlation of a sequence."""

    dynamic_weight: bool = param(19)


class ConvolutionDepthWise1D(Convolution1D):
    """Cross-correlation of a sequence, in groups of channels."""

    group: int = param(7, 1, minimum=1)


class _Convolution2D(_Convolution, Window2D):
    int8_scale_term: int = param(8, minimum=0)
    dynamic_weight: bool = param(19)


class Convolution(_Convolution2D):
    """Cross-correlation of an image."""

    def _acts_as_dense(self, x: Shape) -> bool:
        return len(x) == 1 and self.kernel_size == (1, 1) and not self.dynamic_weight

    def lifted(self, x: Shape) -> Shape:
        return per_outer(x[0], 3) if self._acts_as_dense(x) else super().lifted(x)

    def output_shapes(self, x: Shape, *dynamic: Shape) -> list[Shape]:
        [y] = super().output_shapes(x, *dynamic)
        if not self._acts_as_dense(x):
            return [y]
        if prod(y[1:]) > 1:
            raise self.fault("pad_left", "0, like the other pads, for an input of rank 1")
        return [y[:1]]

    def reference(self, x: Array, kernel: Array | None = None, bias: Array | None = None) -> list[Array]:
        [y] = super().reference(x, kernel, bias)
        return [y.ravel() if self._acts_as_dense(x.shape) else y]

    def lower(
        self, builder: Builder, x: Tensor, kernel: Tensor | None = None, bias: Tensor | None = None
    ) -> list[Tensor]:
        [y] = super().lower(builder, x, kernel, bias)
        return [builder.reshape(y, (y.size,)) if self._acts_as_dense(x.shape) else y]


class ConvolutionDepthWise(_Convolution2D):
    """Cross-correlation of an image, in groups of channels."""

    group: int = param(7, 1, minimum=1)

    def configure(self) -> None:
        super().configure()
        if self.int8_scale_term not in (0, 1, 2, 101, 102):
            raise self.fault("int8_scale_term", "0, 1, 2, 101 or 102")

    def weight_scale_count(self) -> int:
        return self.group if self.int8_scale_term % 100 == 1 else 1


class Convolution3D(_Convolution, Window3D):
    """Cross-correlation of a volume."""


class ConvolutionDepthWise3D(Convolution3D):
    """Cross-correlation of a volume, in groups of channels."""

    group: int = param(7, 1, minimum=1)
