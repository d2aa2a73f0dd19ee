"""What fp32 values tell of fp16 and int8: headroom, underflow, accumulators, saturation and the cost of quantizing."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..config import Config
from ..ir.stored import Values, plain, survey
from ..ir.tensor import Array
from ..model.behaviour import behaviour
from ..model.graph import Layer
from ..model.liveness import last_reads
from ..model.rewrite import in_float
from ..model.winograd import Winograd
from ..ops.base import Op
from ..ops.convolution import Convolution
from ..ops.fused import Linear
from ..ops.numeric import INT8_LIMIT, inverse
from ..results.run import Step
from ..support.records import updated
from .comparator import Visit
from .difference import difference
from .statistics import largest

HALF_MAX = 65504.0
HALF_LEAST_NORMAL = 2.0**-14
SMALL_PEAK = 64 * HALF_LEAST_NORMAL  # above it, what underflows is a negligible part of the blob, as after a Softmax

_ROWS = 128  # of a kernel at a time, so that a large one is not doubled
_ROUNDED = 0.005  # an own error under which no sum has overflowed


Columns = dict[str, Any]
Known = dict[tuple[int, object], Columns]
"""What has been worked out from one set of fp32 values, by a layer's index and the kind of figure."""


class Ranges:
    """The observer that fills in the ranges of `rows`, from the baseline's values or else from the runner's own."""

    COLUMNS = "headroom", "underflow_share", "largest_sum", "largest_transformed", "int8_error", "saturated_share"

    def __init__(
        self, rows: dict[int, Step], layers: Sequence[Layer], of_baseline: Known | None, config: Config
    ) -> None:
        """`of_baseline` is shared by all runs against one baseline. With None, the runner's own values are taken."""
        self._phone = config.in_fp16
        self._rows, self._from_baseline, self._done_with = rows, of_baseline is not None, last_reads(layers)
        self._known = {} if of_baseline is None else of_baseline
        self._live: dict[str, Values] = {}

    def __call__(self, visit: Visit) -> None:
        layer, step = visit.layer, self._rows[visit.layer.index]
        outputs = visit.expected if self._from_baseline else visit.outputs
        self._live |= outputs
        arrays = list({id(values): values for values in outputs.values() if values.size}.values())
        columns = self._once(layer, _extremes, arrays)
        inputs = [self._live[blob] for blob in layer.inputs if blob in self._live]
        if inputs and arrays and len(inputs) == len(layer.inputs) and all(values.size for values in inputs):
            columns = columns | self._once(layer, _quantization, layer, inputs[0], arrays[0])
            if layer.op and type(layer.op).largest_partial_sum is not Op.largest_partial_sum:
                columns |= self._of_sums(layer, inputs, step.local_rel_error)
        for blob in self._done_with[layer.index]:
            self._live.pop(blob, None)
        self._rows[layer.index] = updated(step, **columns)

    def _of_sums(self, layer: Layer, inputs: list[Values], own_error: float | None) -> Columns:
        """Returns the peaks within a layer that accumulates, where ncnn would hold them in fp16."""
        in_ncnn, columns = behaviour(layer, self._phone, [values.shape for values in inputs]), Columns()
        if in_ncnn.half_sums or own_error is None or own_error > _ROUNDED:
            columns |= self._once(layer, _accumulator, layer, inputs)
        if in_ncnn.winograd and (in_ncnn.takes_16_bits if in_ncnn.on_gpu else in_ncnn.half_sums):
            columns |= self._once(layer, _transformed, layer, inputs[0], in_ncnn.winograd, kind=in_ncnn.winograd.name)
        return columns

    def _once(self, layer: Layer, compute: Callable[..., Columns], *arguments: object, kind: str = "") -> Columns:
        key = layer.index, (compute, kind)
        if key not in self._known:
            with np.errstate(all="ignore"):
                self._known[key] = compute(*arguments)
        return self._known[key]


def _extremes(arrays: list[Values]) -> Columns:
    if not (floats := [values for values in arrays if values.dtype.kind == "f"]):
        return {}
    surveys = list(map(survey, floats))
    top, tiny = max(found.largest for found in surveys), sum(found.tiny for found in surveys)
    return {"headroom": HALF_MAX / top if top else None, "underflow_share": tiny / sum(x.size for x in floats)}


def _accumulator(layer: Layer, inputs: list[Values]) -> Columns:
    op = layer.op
    assert op is not None
    if isinstance(op, Linear) and "weight" in op.weights and not op.int8_scale_term:
        # The exact figure costs two more convolutions, and this bound nearly always shows that it is not needed.
        rows = op.read("weight").reshape(op.num_output, -1)
        gain = max(float(np.abs(rows[top : top + _ROWS]).sum(1).max()) for top in range(0, len(rows), _ROWS))
        if largest(inputs[0]) * gain < HALF_MAX:
            return {}
    total = op.largest_partial_sum(*map(plain, inputs))
    return {} if total is None or math.isnan(total) else {"largest_sum": total}


def _transformed(layer: Layer, x: Values, winograd: Winograd) -> Columns:
    op = layer.op
    if not (isinstance(op, Convolution) and len(x.shape) == 3 and largest(x) * winograd.worst_growth > HALF_MAX):
        return {}
    return {"largest_transformed": winograd.largest_transformed(plain(x), op.axes(x.shape, (3, 3)), op.pad_value)}


def _quantization(layer: Layer, x: Values, y: Values) -> Columns:
    op, shares, columns = layer.op, [], Columns()
    quantized = isinstance(op, Linear) and bool(op.int8_scale_term)
    if isinstance(op, Linear) and quantized:
        if x.dtype != np.int8:
            shares.append(float(np.mean(np.abs(plain(x)) * op.read("input_scale") > INT8_LIMIT + 0.5)))
        columns["int8_error"] = _quantization_error(layer, op, plain(x), plain(y))
    if y.dtype == np.int8 and (quantized or x.dtype != np.int8):
        shares.append(float(np.mean(np.abs(plain(y)) == INT8_LIMIT)))
    return columns | {"saturated_share": max(shares, default=None)}


def _quantization_error(layer: Layer, op: Linear, x: Array, y: Array) -> float:
    """Against the same layer in fp32. Weights that the file holds in int8 have lost their own error for good."""
    twin = in_float(layer)
    assert twin is not None
    assert twin.op is not None
    real_x = x * inverse(op.read("input_scale")) if x.dtype == np.int8 else x
    real_y = y * inverse(op.read("output_scale")) if y.dtype == np.int8 else y
    return difference(real_y, twin.op.reference(real_x)[0]).rel_error
