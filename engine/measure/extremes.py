"""The ranges of a whole set of inputs, cheaply enough to be taken beside every inference."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..ir.tensor import Array
from ..model.graph import Model
from ..ops.fused import Linear
from ..ops.numeric import INT8_LIMIT
from ..results.run import Step
from .ranges import HALF_LEAST_NORMAL, HALF_MAX, SMALL_PEAK
from .statistics import largest


class Extremes:
    """Notes each layer's largest value over a set, and how much underflows or saturates where that can matter."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self.loudest: tuple[float, str] = 0.0, ""  # the greatest peak, and the name of the sample that had it
        self._peaks, self._underflows, self._saturations = (defaultdict[int, float](float) for _ in range(3))
        self._scales = defaultdict[str, list[tuple[int, float]]](list)  # with which layers quantize a blob
        for layer in model.layers:
            if isinstance(layer.op, Linear) and layer.op.int8_scale_term:
                self._scales[layer.inputs[0]].append((layer.index, float(layer.op.read("input_scale").max())))

    def add(self, sample: str, blobs: Sequence[str], values: Array) -> None:
        layers = [self._model.producers[blob].index for blob in blobs]
        if values.dtype == np.int8:
            _raise(self._saturations, layers, np.count_nonzero(np.abs(values) == INT8_LIMIT) / max(values.size, 1))
        elif values.dtype.kind == "f" and (peak := largest(values)):
            _raise(self._peaks, layers, peak)
            self.loudest = max(self.loudest, (peak, sample))
            if peak < SMALL_PEAK:
                _raise(self._underflows, layers, np.mean((np.abs(values) < HALF_LEAST_NORMAL) & (values != 0)))
            for index, scale in (use for blob in blobs for use in self._scales.get(blob, ())):
                if peak > (end := (INT8_LIMIT + 0.5) / scale if scale else np.inf):
                    _raise(self._saturations, [index], np.count_nonzero(np.abs(values) > end) / values.size)

    def widened(self, step: Step, loud: Step) -> Step:
        """A layer's row, with the extremes of all inputs. `loud` is its row on the input with the largest values."""
        index = step.layer_index or 0
        if loud.largest_sum or loud.largest_transformed:
            total = max(step.largest_sum or 0, loud.largest_sum or 0) or None
            transformed = max(step.largest_transformed, loud.largest_transformed)
            step = replace(step, largest_sum=total, largest_transformed=transformed)
        if step.underflow_share is not None and index in self._peaks:
            headroom = min(step.headroom or np.inf, HALF_MAX / self._peaks[index])
            step = replace(step, headroom=headroom, underflow_share=max(step.underflow_share, self._underflows[index]))
        if step.saturated_share is not None:
            step = replace(step, saturated_share=max(step.saturated_share, self._saturations[index]))
        return step


def _raise(records: dict[int, float], layers: Sequence[int], value: float) -> None:
    for index in layers:
        records[index] = max(records[index], float(value))
