"""Computes a model's int8 layers from statistics of its blobs."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ...ir.tensor import Array, Shape
from ...model.graph import Layer, Model
from ...model.int8 import products_of, source_of
from ...model.rewrite import with_weights
from ...ops.fused import Linear
from ...ops.numeric import INT8_LIMIT
from ...support.errors import InputError
from .channels import FIXED, families, is_by_channel
from .layers import in_int8, weight_limit, weight_scales
from .rounding import compensated
from .statistics import MAGNITUDES, InputStatistics
from .thresholds import CALIBRATORS

_MOST_GAIN = 64  # a channel that calibration found smaller still may be large on other inputs


@dataclass(frozen=True)
class Recipe:
    calibrator: str = next(iter(CALIBRATORS))
    equalising: float = 0  # 1 gives all channels of a blob one range; less spares the next layer's weights
    corrects_biases: bool = False
    compensates: bool = False


class Calibration:
    """Collects statistics of a float model's blobs through `add`, and makes int8 layers from them with `layers`."""

    def __init__(self, model: Model, shapes: Mapping[str, Shape], kept: Sequence[str]) -> None:
        self._model, self._shapes, self._ops = model, shapes, products_of(model)
        self._statistics = {index: InputStatistics(op) for index, op in self._ops.items()}
        self._families = families(model, shapes, self._ops, kept)
        self._readers: dict[str, list[int]] = defaultdict(list)  # they share a scale, so that one int8 blob serves all
        for index in self._ops:
            self._readers[source_of(model, model.layers[index].inputs[0])].append(index)

    def add(self, blob: str, values: Array) -> None:
        for index in self._readers.get(blob, ()):
            if not np.isfinite(values).all():
                fault = f'blob "{blob}" holds NaN or infinity even in fp32'
                raise InputError(f"{self._model.path}: {fault}. Check the inputs.")
            self._statistics[index].add(values)

    def layers(self, recipe: Recipe) -> dict[int, tuple[Layer, Layer]]:
        """Returns each quantizable layer in float and in int8, by index. The two kinds can be mixed freely."""
        factors, layers = self._factors(recipe.equalising), {}
        for readers in self._readers.values():
            scaled = {index: self._scaled(index, factors) for index in readers}
            scale = INT8_LIMIT / self._threshold(scaled, recipe.calibrator)
            for index, (layer, gains) in scaled.items():
                layers[index] = layer, self._quantized(layer, gains, scale, recipe)
        return layers

    def _families_of(self, index: int) -> tuple[Array, Array]:
        """Returns the family of each input channel of a layer, and that of each output channel."""
        layer, op = self._model.layers[index], self._ops[index]
        if layer.inputs[0] in self._shapes and is_by_channel(op, self._shapes[layer.inputs[0]]):
            return self._families[layer.inputs[0]], self._families[layer.outputs[0]]
        return np.full(self._statistics[index].channels, FIXED), np.full(op.num_output, FIXED)

    def _factors(self, equalising: float) -> Array:
        """Returns the factor that each family of channels is scaled by. No channel outgrows the largest in its blob."""
        factors = np.full(1 + max(int(numbers.max(initial=0)) for numbers in self._families.values()), np.inf)
        for index, seen in self._statistics.items():
            room = (seen.largest.max() + 1e-30) / (seen.largest + 1e-30)
            is_depthwise = seen.groups == seen.channels  # each channel's weights have their own scale
            power = max(equalising, 0.9) if is_depthwise and equalising else equalising
            np.minimum.at(factors, self._families_of(index)[0], np.minimum(room, _MOST_GAIN) ** power)
        factors[FIXED] = 1
        return np.where(np.isfinite(factors), factors, 1)

    def _scaled(self, index: int, factors: Array) -> tuple[Layer, Array]:
        """Returns the float layer with its weights adjusted to the scaled channels, and its input channels' factors."""
        layer, op, groups = self._model.layers[index], self._ops[index], self._statistics[index].groups
        gains, own = (factors[numbers] for numbers in self._families_of(index))
        if (gains == 1).all() and (own == 1).all():
            return layer, gains
        ratios = own.reshape(groups, -1, 1, 1) / gains.reshape(groups, 1, -1, 1)
        kernel = op.weights["weight"].map(lambda values: values.reshape(*ratios.shape[:3], -1) * ratios)
        bias = {"bias": op.read("bias") * own} if op.bias_term else {}
        return with_weights(layer, {"weight": kernel} | bias), gains

    def _threshold(self, readers: Mapping[int, tuple[Layer, Array]], calibrator: str) -> float:
        parts, largest = [], 0.0
        for index, (_, gains) in readers.items():
            op, seen = self._ops[index], self._statistics[index]
            grouped = seen.groups, op.num_output // seen.groups, seen.channels // seen.groups, -1
            kernel = op.read("weight").reshape(grouped)
            importance = np.square(kernel, dtype=np.float64).sum((1, 3)).ravel() / gains**2
            channels, bins = np.nonzero(seen.counts)
            parts.append((MAGNITUDES[bins] * gains[channels], seen.counts[channels, bins], importance[channels]))
            largest = max(largest, float((seen.largest * gains).max()))
        magnitudes, counts, weights = map(np.concatenate, zip(*parts, strict=True))
        return CALIBRATORS[calibrator](magnitudes, counts, weights, largest) if largest else float(INT8_LIMIT)

    def _quantized(self, layer: Layer, gains: Array, scale: float, recipe: Recipe) -> Layer:
        op, seen = layer.op, self._statistics[layer.index]
        assert isinstance(op, Linear)
        scales, mean = weight_scales(layer), seen.mean
        per_output = np.repeat(scales, op.num_output // scales.size).reshape(seen.groups, -1, 1)
        exact = op.read("weight").reshape(*per_output.shape[:2], -1) * per_output
        gains = np.repeat(gains, mean.size // gains.size).reshape(mean.shape)
        if recipe.compensates and (covariance := seen.covariance) is not None:
            covariance = covariance * gains[:, :, None] * gains[:, None]
            rounded = compensated(exact, weight_limit(layer), covariance, 1 / (12 * scale**2))
        else:
            rounded = np.rint(exact)
        bias = op.bias_or_zeros()
        if recipe.corrects_biases:
            bias = bias + (((exact - rounded) / per_output) @ (mean * gains)[:, :, None]).ravel()
        return in_int8(layer, rounded.astype(np.int8), scales, scale, bias)
