"""What fp32 values tell of fp16 and int8: headroom, underflow, accumulators, saturation and the cost of quantizing."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..config import Config
from ..ir.stored import Values, plain, survey
from ..ir.tensor import Array
from ..model.behaviour import Behaviour, behaviour
from ..model.graph import Layer
from ..model.liveness import last_reads
from ..model.rewrite import in_float
from ..ops.base import Op
from ..ops.convolution import Convolution
from ..ops.fused import Linear
from ..ops.numeric import INT8_LIMIT, inverse
from ..results.run import Step
from .comparator import Visit
from .difference import difference
from .statistics import largest

HALF_MAX = 65504.0
HALF_LEAST_NORMAL = 2.0**-14
SMALL_PEAK = 64 * HALF_LEAST_NORMAL  # above it, what underflows is a negligible part of the blob, as after a Softmax

_ROWS = 128  # of a kernel at a time, so that a large one is not doubled
_ROUNDED = 0.005  # an own error under which no sum has overflowed


class Ranges:
    """The observer that fills in the ranges of `rows`, from the baseline's values or else from the runner's own."""

    def __init__(self, rows: dict[int, Step], layers: Sequence[Layer], from_baseline: bool, config: Config) -> None:
        self._phone = config.in_fp16
        self._rows, self._from_baseline, self._done_with = rows, from_baseline, last_reads(layers)
        self._live: dict[str, Values] = {}

    def __call__(self, visit: Visit) -> None:
        layer, step = visit.layer, self._rows[visit.layer.index]
        outputs = visit.expected if self._from_baseline else visit.outputs
        self._live |= outputs
        arrays = list({id(values): values for values in outputs.values() if values.size}.values())
        step = _with_extremes(step, [values for values in arrays if values.dtype.kind == "f"])
        inputs = [self._live[blob] for blob in layer.inputs if blob in self._live]
        if inputs and arrays and len(inputs) == len(layer.inputs) and all(values.size for values in inputs):
            in_ncnn = behaviour(layer, self._phone, [values.shape for values in inputs])
            with np.errstate(all="ignore"):
                if in_ncnn.half_sums or step.local_rel_error is None or step.local_rel_error > _ROUNDED:
                    step = _with_accumulator(step, layer, inputs)
                step = _with_winograd(_with_quantization(step, layer, inputs[0], arrays[0]), layer, inputs[0], in_ncnn)
        for blob in self._done_with[layer.index]:
            self._live.pop(blob, None)
        self._rows[layer.index] = step


def _with_extremes(step: Step, arrays: list[Values]) -> Step:
    if not arrays:
        return step
    top = max(map(largest, arrays))
    share = sum(survey(values).tiny for values in arrays) / sum(values.size for values in arrays)
    return replace(step, headroom=HALF_MAX / top if top else None, underflow_share=share)


def _with_accumulator(step: Step, layer: Layer, inputs: list[Values]) -> Step:
    op = layer.op
    assert op is not None
    if type(op).largest_partial_sum is Op.largest_partial_sum:  # so nothing need be unpacked
        return step
    if isinstance(op, Linear) and "weight" in op.weights and not op.int8_scale_term:
        # The exact figure costs two more convolutions, and this bound nearly always shows that it is not needed.
        rows = op.read("weight").reshape(op.num_output, -1)
        gain = max(float(np.abs(rows[top : top + _ROWS]).sum(1).max()) for top in range(0, len(rows), _ROWS))
        if largest(inputs[0]) * gain < HALF_MAX:
            return step
    total = op.largest_partial_sum(*map(plain, inputs))
    return step if total is None or math.isnan(total) else replace(step, largest_sum=total)


def _with_winograd(step: Step, layer: Layer, x: Values, found: Behaviour) -> Step:
    op = layer.op
    if not isinstance(op, Convolution) or len(x.shape) != 3:
        return step
    in_half = found.takes_16_bits if found.on_gpu else found.half_sums
    if not (found.winograd and in_half and largest(x) * found.winograd.worst_growth > HALF_MAX):
        return step
    grown = found.winograd.largest_transformed(plain(x), op.axes(x.shape, (3, 3)), op.pad_value)
    return replace(step, largest_transformed=grown)


def _with_quantization(step: Step, layer: Layer, x: Values, y: Values) -> Step:
    op, shares = layer.op, []
    quantized = isinstance(op, Linear) and bool(op.int8_scale_term)
    if isinstance(op, Linear) and quantized:
        if x.dtype != np.int8:
            shares.append(float(np.mean(np.abs(plain(x)) * op.read("input_scale") > INT8_LIMIT + 0.5)))
        step = replace(step, int8_error=_quantization_error(layer, op, plain(x), plain(y)))
    if y.dtype == np.int8 and (quantized or x.dtype != np.int8):
        shares.append(float(np.mean(np.abs(plain(y)) == INT8_LIMIT)))
    return replace(step, saturated_share=max(shares, default=None))


def _quantization_error(layer: Layer, op: Linear, x: Array, y: Array) -> float:
    """Against the same layer in fp32. Weights that the file holds in int8 have lost their own error for good."""
    twin = in_float(layer)
    assert twin is not None
    assert twin.op is not None
    real_x = x * inverse(op.read("input_scale")) if x.dtype == np.int8 else x
    real_y = y * inverse(op.read("output_scale")) if y.dtype == np.int8 else y
    return difference(real_y, twin.op.reference(real_x)[0]).rel_error
