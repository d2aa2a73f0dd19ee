"""What convolutions and deconvolutions share: weights, shapes, and the way down to two-dimensional primitives."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod

from ..ir.primitives import Epilogue
from ..ir.tensor import Array, Constant, Shape, Tensor
from .base import Block, LayerFault, param
from .builder import Builder, per_outer
from .expect import expect_channels, expect_rank
from .fused import Linear
from .numeric import largest_sum
from .window import Axis, Window1D, unfold


class WithKernel(Linear, Window1D):
    """Its kernel is `[O, I/group, *size]`. With `dynamic_weight`, the kernel and the bias are inputs 1 and 2."""

    input_counts = range(1, 4)

    num_output: int = param(0, minimum=0)
    bias_term: bool = param(5)
    weight_data_size: int = param(6, minimum=0)
    group: int = 1
    dynamic_weight: bool = False

    def configure(self) -> None:
        super().configure()
        self.expect_input_count()
        if self.dynamic_weight:
            if self.int8_scale_term:
                raise self.fault("int8_scale_term", "0 with dynamic weights")
            return
        self.expect_kernel()
        if self.num_output < 1 or self.num_output % self.group:
            raise self.fault(
                "num_output", f"a positive multiple of its {self.group} groups" if self.group > 1 else "at least 1"
            )
        per_channel = self.num_output * prod(self.kernel_size)
        if not self.weight_data_size or self.weight_data_size % per_channel:
            raise self.fault("weight_data_size", f"a positive multiple of {per_channel} (outputs × kernel size)")

    def expect_input_count(self) -> None:
        self.expect_inputs(2 + self.bias_term if self.dynamic_weight else 1)

    def kernel_shape(self, dynamic: Sequence[Shape] = ()) -> Shape:
        if self.dynamic_weight:
            return dynamic[0]
        return self.num_output, self.weight_data_size // (self.num_output * prod(self.kernel_size)), *self.kernel_size

    def blocks(self) -> list[Block]:
        if self.dynamic_weight:
            return []
        return self.linear_blocks(self.kernel_shape(), self.fan_in(), self.weight_scale_count())

    def fan_in(self) -> int:
        return prod(self.kernel_shape()[1:])

    def weight_scale_count(self) -> int:
        return self.num_output

    def checked_kernel(self, x: Shape, dynamic: Sequence[Shape]) -> Shape:
        """The kernel's shape, once it is known to suit the input."""
        if self.dynamic_weight:
            expect_rank(dynamic[0], self.dimensions + 2, input=1)
            if dynamic[0][0] % self.group:
                raise LayerFault(f"an outer extent that its {self.group} groups divide", dynamic[0][0], 1)
        kernel = self.kernel_shape(dynamic)
        if self.dynamic_weight and self.bias_term and prod(dynamic[1]) != kernel[0]:
            raise LayerFault(f"{kernel[0]} biases", prod(dynamic[1]), 2)
        expect_channels(self.lifted(x), kernel[1] * self.group)
        return kernel


class Filter(WithKernel):
    """A convolution or a deconvolution."""

    def sums(self, x: Array, kernel: Array) -> Array:
        """The fp32 sums of products, for an input with its channel axis and a kernel as the layer gets it."""
        raise NotImplementedError

    def reference(self, x: Array, kernel: Array | None = None, bias: Array | None = None) -> list[Array]:
        x = self.quantized(x.reshape(self.lifted(x.shape)))
        return [self.finish(self.sums(x, self.kernel().read() if kernel is None else kernel), bias)]

    def largest_partial_sum(self, x: Array, kernel: Array | None = None, *_: Array) -> float | None:
        if self.int8_scale_term:
            return None
        return largest_sum(
            self.sums, x.reshape(self.lifted(x.shape)), self.read("weight") if kernel is None else kernel
        )

    def lower_planar(
        self, builder: Builder, x: Tensor, kernel: Constant, epilogue: Epilogue, rows: Axis, columns: Axis
    ) -> Tensor:
        """The one primitive that does the arithmetic, on `[c,h,w]`."""
        raise NotImplementedError

    def lower_volume(
        self, builder: Builder, x: Tensor, kernel: Constant, epilogue: Epilogue, depth: Axis, rows: Axis, columns: Axis
    ) -> Tensor:
        """On `[c,d,h,w]`, by way of `lower_planar`."""
        raise NotImplementedError

    def lower_constant(
        self, builder: Builder, x: Tensor, kernel: Constant, epilogue: Epilogue, axes: list[Axis]
    ) -> Tensor:
        """For a kernel that is known while planning. A sequence is an image of one row."""
        if len(axes) == 3:
            return self.lower_volume(builder, x, kernel, epilogue, *axes)
        if len(axes) == 2:
            return self.lower_planar(builder, x, kernel, epilogue, *axes)
        x = builder.reshape(x, (x.shape[0], 1, x.shape[1]))
        kernel = kernel.reshape((*kernel.shape[:2], 1, kernel.shape[2]))
        y = self.lower_planar(builder, x, kernel, epilogue, Axis(1), axes[0])
        return builder.reshape(y, (y.shape[0], y.shape[2]))

    def constant_epilogue(self, bias: Tensor | None) -> Epilogue | None:
        """None if the bias is only known in a run."""
        if isinstance(bias, Constant):
            return replace(self.epilogue(), bias=bias.reshape((bias.size,)))
        return self.epilogue() if bias is None else None

    def lower_product(
        self, builder: Builder, x: Tensor, kernel: Tensor, bias: Tensor | None, axes: list[Axis], pad_value: float = 0.0
    ) -> Tensor:
        """A convolution as a matrix product, for a kernel that is only known in a run."""
        outputs, terms, places = kernel.shape[0], prod(kernel.shape[1:]), tuple(axis.count for axis in axes)
        columns = unfold(builder, x, axes, (self.group, terms, prod(places)), pad_value)
        rows = builder.reshape(kernel, (self.group, outputs // self.group, terms))
        y = builder.reshape(builder.matmul(rows, columns), (outputs, *places))
        shift = 0.0 if bias is None else builder.reshape(bias, per_outer(outputs, y.rank))
        return builder.affine(y, shift=shift, function=self.function)


def unstack(builder: Builder, y: Tensor, depth: int, height: int, pitch: int, first: int = 0) -> Tensor:
    """`[c,depth,height,w]` from planes that start at row `first` of `[c,rows,w]` and lie `pitch` rows apart."""
    channels, rows, width = y.shape
    shape = (channels, depth, height, width)
    return builder.copy(y, shape, shape, (rows * width, pitch * width, width, 1), first * width)
