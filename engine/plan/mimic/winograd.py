"""Winograd's convolution as ncnn computes it on Arm, with every transform and sum in fp16."""

from collections.abc import Sequence

import numpy as np

from ...ir.primitives import Convolution
from ...ir.tensor import Array, Constant, DType, Tensor
from ...model.winograd import Winograd
from ...ops.builder import Builder


def convolve(builder: Builder, p: Convolution, winograd: Winograd) -> Tensor:
    """With the bias, and without the activation."""
    (inputs, *sizes), (outputs, *counts) = p.x.shape, p.y.shape
    tile, size = winograd.tile, winograd.tile + 2
    down, across = (-(-count // tile) for count in counts)
    tiles, height, width = down * across, down * tile + 2, across * tile + 2
    x = builder.pad(p.x, [(pad, n + 2 - pad - m) for pad, n, m in zip(p.pad, counts, sizes, strict=True)], p.pad_value)
    x = builder.pad(x, [(0, height - x.shape[1]), (0, width - x.shape[2])])

    shape = (size, inputs * height, across)
    x = _mixed(builder, builder.copy(x, shape, shape, (1, width, tile)), winograd.inputs)
    cells = (size, size * inputs, down, across), (across, height * across, tile * across, 1)
    x = _mixed(builder, builder.copy(x, (size, size * inputs, tiles), *cells), winograd.inputs)

    def transformed(weights: Array) -> Array:
        return np.kron(winograd.weights, winograd.weights).astype(np.float32) @ weights.reshape(-1, 9).T

    weights = p.weights.map(transformed, (size * size * outputs, inputs, 1, 1))
    x = builder.reshape(x, (size * size * inputs, 1, tiles))
    x = builder.add(
        Convolution(x=x, y=Tensor((weights.shape[0], 1, tiles), DType.FLOAT), weights=weights, groups=size**2)
    )

    x = builder.transpose(x, (1, 0, 2), (size, size, outputs * tiles))
    x = builder.transpose(_mixed(builder, x, winograd.outputs), (1, 0, 2))
    x = _mixed(builder, x, winograd.outputs)
    x = builder.transpose(x, (2, 3, 0, 4, 1), (tile, tile, outputs, down, across), (outputs, height - 2, width - 2))
    x = builder.crop(x, (0, 0, 0), p.y.shape)
    return builder.affine(x, shift=p.epilogue.bias.reshape((outputs, 1, 1))) if p.epilogue.bias else x


def _mixed(builder: Builder, x: Tensor, matrices: Sequence[Array]) -> Tensor:
    """Multiplies axis 0 by each matrix in turn."""
    for matrix in matrices:
        y = Tensor((len(matrix), *x.shape[1:]), DType.FLOAT)
        x = builder.add(Convolution(x=x, y=y, weights=Constant.of(matrix[..., None, None])))
    return x
