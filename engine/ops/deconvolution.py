"""Transposed convolutions. Their axes are those of the convolution that leads from the output back to the input."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod

import numpy as np

from ..ir import primitives
from ..ir.primitives import Epilogue
from ..ir.tensor import Array, Constant, DType, Shape, Tensor, format_shape
from .base import LayerFault, param
from .builder import Builder
from .filters import Filter, unstack
from .window import SAME_LOWER, SAME_UPPER, Axis, Window2D, Window3D, as_gather, expect_fit, overlap_add, unfold


class _Deconvolution(Filter):
    output_pad_right: int = param(18, minimum=0)

    def kernel_shape(self, dynamic: Sequence[Shape] = ()) -> Shape:
        if not self.dynamic_weight:
            return super().kernel_shape()
        inputs, outputs, *size = dynamic[0]  # a dynamic kernel is input-major
        return outputs * self.group, inputs // self.group, *size

    def fan_in(self) -> int:
        return max(super().fan_in() // prod(self.strides), 1)

    def axes(self, x: Shape, kernel: Shape) -> list[Axis]:
        """Here `size` is the output's, and `before` and `after` are trimmed from it."""
        extras = self.per_axis("output_pad_behind", "output_pad_bottom", "output_pad_right")
        targets = self.per_axis("output_d", "output_h", "output_w")
        pads = {*self.pads[0], *self.pads[1]}
        axes = []
        for axis, extra, target in zip(self.explicit_axes(x[1:], kernel), extras, targets, strict=True):
            full = (axis.size - 1) * axis.stride + axis.span + extra
            if max(pads) <= 0 < min(targets):
                if not pads & {SAME_UPPER, SAME_LOWER}:
                    raise self.fault("pad_left", f"{SAME_UPPER} or {SAME_LOWER} when an output size is given")
                if target > full:
                    raise LayerFault(f"an input large enough for an output of {format_shape(targets)}", "less", 0)
                axis = axis.with_padding(full - target, SAME_UPPER not in pads)
            if full <= axis.before + axis.after:
                raise LayerFault("an input that leaves something when the padding is trimmed", "less", 0)
            axes.append(replace(axis, size=full - axis.before - axis.after))
        return axes

    def output_shapes(self, x: Shape, *dynamic: Shape) -> list[Shape]:
        kernel = self.checked_kernel(x, dynamic)
        axes = self.axes(self.lifted(x), kernel[2:])
        expect_fit(kernel[0], axes)
        return [(kernel[0], *(axis.size for axis in axes))]

    def flops(self, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> int:
        return 2 * prod(self.lifted(inputs[0])[1:]) * prod(self.kernel_shape(inputs[1:]))

    def sums(self, x: Array, kernel: Array) -> Array:
        grouped = kernel.reshape(self.group, -1, *kernel.shape[1:])
        if self.dynamic_weight:
            grouped = grouped.swapaxes(1, 2)
        size, taps = kernel.shape[2:], np.moveaxis(grouped.reshape(*grouped.shape[:3], -1), 3, 0)
        columns = x.reshape(self.group, len(x) // self.group, -1)

        def spread_by(tap: Shape) -> Array:
            return np.reshape(np.ascontiguousarray(taps[np.ravel_multi_index(tap, size)]) @ columns, (-1, *x.shape[1:]))

        axes = self.axes(x.shape, size)
        return np.ascontiguousarray(overlap_add(prod(grouped.shape[:2]), axes, spread_by))

    def lower(
        self, builder: Builder, x: Tensor, kernel: Tensor | None = None, bias: Tensor | None = None
    ) -> list[Tensor]:
        x = builder.reshape(x, self.lifted(x.shape))
        kernel = self.kernel() if kernel is None else self._output_major(builder, kernel)
        axes, epilogue = self.axes(x.shape, kernel.shape[2:]), self.constant_epilogue(bias)
        if epilogue is None or not isinstance(kernel, Constant):
            x, axes = as_gather(builder, x, axes)
            taps = prod(kernel.shape[2:])
            flipped = builder.copy(kernel, kernel.shape, (kernel.size // taps, taps), (taps, -1), taps - 1)
            return [self.lower_product(builder, x, flipped, bias, axes)]
        return [self.lower_constant(builder, x, kernel, epilogue, axes)]

    def _output_major(self, builder: Builder, kernel: Tensor) -> Tensor:
        view = (self.group, kernel.shape[0] // self.group, kernel.shape[1], prod(kernel.shape[2:]))
        return builder.transpose(kernel, (0, 2, 1, 3), view, self.kernel_shape([kernel.shape]))

    def lower_planar(
        self, builder: Builder, x: Tensor, kernel: Constant, epilogue: Epilogue, rows: Axis, columns: Axis
    ) -> Tensor:
        return builder.add(
            primitives.Deconvolution(
                x=x,
                y=Tensor((kernel.shape[0], rows.size, columns.size), DType.FLOAT),
                weights=kernel,
                epilogue=epilogue,
                groups=self.group,
                stride=(rows.stride, columns.stride),
                dilation=(rows.dilation, columns.dilation),
                trim=(rows.before, columns.before),
            )
        )

    def lower_volume(
        self, builder: Builder, x: Tensor, kernel: Constant, epilogue: Epilogue, depth: Axis, rows: Axis, columns: Axis
    ) -> Tensor:
        """The taps in depth become channels, and the planes are stacked so far apart that they do not mix."""
        height = -(-rows.padded // rows.stride)
        x, [depth] = as_gather(builder, builder.pad(x, [(0, height - x.shape[2]), (0, 0)]), [depth])
        tall = unfold(builder, x, [depth], (x.shape[0] * depth.kernel, depth.count * height, x.shape[3]))
        shape = (kernel.shape[0], kernel.shape[1] * depth.kernel, *kernel.shape[3:])
        kernel = kernel.map(lambda values: values[:, :, ::-1], shape)
        stacked = replace(rows, size=tall.shape[1] * rows.stride, before=0, after=0)
        y = self.lower_planar(builder, tall, kernel, epilogue, stacked, columns)
        return unstack(builder, y, depth.count, rows.size, height * rows.stride, rows.before)


class Deconvolution1D(_Deconvolution):
    """Transposed convolution of a sequence."""

    output_w: int = param(20)
    dynamic_weight: bool = param(28)


class DeconvolutionDepthWise1D(Deconvolution1D):
    """Transposed convolution of a sequence, in groups of channels."""

    group: int = param(7, 1, minimum=1)


class Deconvolution(Deconvolution1D, Window2D):
    """Transposed convolution of an image."""

    output_pad_bottom: int = param(19, default_from="output_pad_right", minimum=0)
    output_h: int = param(21, default_from="output_w")


class DeconvolutionDepthWise(Deconvolution):
    """Transposed convolution of an image, in groups of channels."""

    group: int = param(7, 1, minimum=1)


class Deconvolution3D(_Deconvolution, Window3D):
    """Transposed convolution of a volume."""

    output_pad_bottom: int = param(19, default_from="output_pad_right", minimum=0)
    output_pad_behind: int = param(20, default_from="output_pad_right", minimum=0)
    output_w: int = param(25)
    output_h: int = param(26, default_from="output_w")
    output_d: int = param(27, default_from="output_w")


class DeconvolutionDepthWise3D(Deconvolution3D):
    """Transposed convolution of a volume, in groups of channels."""

    group: int = param(7, 1, minimum=1)
