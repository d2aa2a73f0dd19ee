"""Builds int8 layers in the form that ncnn expects."""

from collections.abc import Mapping

import numpy as np

from ...ir.tensor import Array
from ...model.graph import Layer, Model
from ...model.int8 import WILD_RATIO
from ...model.rewrite import with_settings
from ...ops.convolution import Convolution, ConvolutionDepthWise
from ...ops.fused import Linear
from ...ops.numeric import INT8_LIMIT

_WINOGRAD_LIMIT = 31  # ncnn's int8 Winograd transforms weights in 16 bits
_REQUANTIZES = 100  # added to `int8_scale_term`
_Convolving = Convolution | ConvolutionDepthWise


def weight_limit(layer: Layer) -> int:
    op = layer.op
    if isinstance(op, Convolution) and {*op.kernel_size} == {3} and {*op.strides, op.dilation_w, op.dilation_h} == {1}:
        return _WINOGRAD_LIMIT
    return INT8_LIMIT


def weight_scales(layer: Layer) -> Array:
    """Returns the int8 scales of the weights: one for each output channel, or each group of a grouped convolution."""
    op = layer.op
    assert isinstance(op, Linear)
    count = op.group if isinstance(op, ConvolutionDepthWise) else op.num_output
    largest = np.abs(op.read("weight")).reshape(count, -1).max(1)
    usual = float(np.median(largest[largest > 0])) if largest.any() else 0
    floor = max(2 * usual / WILD_RATIO, 1e-12)  # or a channel of zeros would get a wild scale
    return np.asarray(weight_limit(layer) / np.maximum(largest, floor), np.float32)


def in_int8(layer: Layer, kernel: Array, scales: Array, input_scale: float, bias: Array) -> Layer:
    weights = {"weight": kernel, "bias": bias, "weight_scale": scales, "input_scale": np.array([input_scale])}
    term = 1 if isinstance(layer.op, ConvolutionDepthWise) else 2
    return with_settings(layer, weights, int8_scale_term=term, bias_term=int(bias.any()))


def with_layers(model: Model, layers: Mapping[int, Layer], kept: tuple[str, ...]) -> Model:
    """Returns the model with `layers` put in. An int8 convolution outputs int8 if all its readers take one scale."""
    changed = {index: [layer] for index, layer in layers.items()}
    for index, layer in layers.items():
        if _input_scale(layer) and len(scales := _scales_read(model, layer.outputs[0], layers, kept)) == 1:
            assert isinstance(layer.op, Linear)
            if scale := scales.pop():
                term = layer.op.int8_scale_term + _REQUANTIZES
                changed[index] = [with_settings(layer, {"output_scale": np.array([scale])}, int8_scale_term=term)]
    return model.rewritten(changed)[0]


def _input_scale(layer: Layer) -> float | None:
    op = layer.op
    return op.read("input_scale").item() if isinstance(op, _Convolving) and op.int8_scale_term else None


def _scales_read(model: Model, blob: str, layers: Mapping[int, Layer], kept: tuple[str, ...]) -> set[float | None]:
    """Returns the input scales of the layers that read a blob, with None for any that needs floats."""
    scales: set[float | None] = {None} if blob in kept else set()
    for reader in model.consumers.get(blob, ()):
        if reader.type == "Split":
            scales.update(*(_scales_read(model, copy, layers, kept) for copy in reader.outputs))
        else:
            scales.add(_input_scale(layers.get(reader.index, reader)))
    return scales
