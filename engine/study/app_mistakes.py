"""Looks for the mistake that explains why an app's dump differs from what the model should be given, or gives."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ..inputs.slips import Feeder, Feeding, Slip, read_across
from ..ir.tensor import UNKNOWN, Array, Shape
from ..measure.difference import worst_error
from ..runners.original import Original
from ..runners.runner import Blobs
from ..support.errors import ModelError
from ..support.progress import Progress
from .baselines import QUICK_REFERENCE
from .candidate import RunnerPerShape
from .input_mistakes import SAME, Diagnosis, best_feeding, diagnose_inputs, picture_input, reproduces
from .workload import Workload

INFERENCES = 30
"""About the most that a search takes."""


def diagnose(workload: Workload, dump: Original, may_search: Callable[[], bool], progress: Progress) -> Diagnosis:
    """Compares the dump's inputs and outputs with those of the first sample.

    With only outputs to go by, each mistake takes an inference, so `may_search` is asked first.
    """
    sample, known = workload.dataset.first, workload.info.blobs
    outputs = _dumped(dump, {blob: known[blob].shape for blob in workload.blobs if blob in known}, workload)
    inputs = _dumped(dump, {blob: values.shape for blob, values in sample.arrays.items()}, workload, outputs)
    with RunnerPerShape(workload.under(QUICK_REFERENCE)) as runners:

        def errors(fed: Blobs) -> tuple[float, str]:
            """Returns the error of the dumped outputs, and one that comes out right only if it is read across."""
            ours = {blob: x for blob, x in runners.run({**sample.arrays, **fed}).items() if blob in outputs}
            across = {blob: read_across(values, outputs[blob]) for blob, values in ours.items()}
            plain, misread = (worst_error(side, outputs, workload.model) for side in (ours, across))
            if reproduces(misread, plain):
                return misread, next(blob for blob in ours if not np.array_equal(ours[blob], across[blob]))
            return plain, ""

        diagnosis = diagnose_inputs(sample, inputs) if inputs else Diagnosis()
        if not outputs:
            return diagnosis
        error, across = errors({} if diagnosis.read_across else inputs)
        diagnosis = replace(diagnosis, output_error=error, read_across=diagnosis.read_across or across)
        blob = picture_input(sample)
        if inputs or across or error <= SAME or blob is None or not may_search():
            return diagnosis
        feeder, across_with = Feeder(sample.arrays[blob], sample.sources[blob]), dict[Feeding, str]()
        feedings = [x for x in feeder.feedings() if len(x.slips) == 1 or Slip.SWAPPED in x.slips]

        def error_of(feeding: Feeding) -> float:
            progress("Trying the usual mistakes of an app", len(across_with) / len(feedings))
            try:
                left, across_with[feeding] = errors({blob: feeder.values(feeding)})
            except ModelError:  # a layer may refuse such values, and then the app did not feed them
                return math.inf
            return left

        if (best := best_feeding(feedings, error_of, error)) is None:
            return diagnosis
        return Diagnosis(*best, feeder.numbers, blob, None, best[1], across_with[best[0]])


def _dumped(dump: Original, shapes: dict[str, Shape], workload: Workload, taken: Blobs | None = None) -> Blobs:
    """Returns the dump's arrays for these blobs: those of their names, or the only one that has a blob's size."""
    names, found = list(dump.output_names), {}
    strangers = [name for name in names if name not in workload.model.producers]
    arrays = dump.run({}, [name for name in names if name in shapes] + (strangers if len(strangers) <= 2 else []))
    for blob, shape in shapes.items():
        fitting = [arrays[x] for x in ([blob] if blob in names else strangers) if x in arrays]
        shaped = [x for values in fitting if (x := _in_shape(values, shape)) is not None]
        is_clear = blob in names or [*shapes.values(), *(x.shape for x in (taken or {}).values())].count(shape) == 1
        if len(shaped) == 1 and is_clear:
            found[blob] = shaped[0]
    return found


def _in_shape(values: Array, shape: Shape) -> Array | None:
    """Returns an array in a blob's shape, if it differs only by axes of 1, is flat, or has its channels last."""
    if values.dtype.kind != "f":
        return None
    values = values.astype(np.float32).squeeze()
    if UNKNOWN in shape:
        return values.reshape(-1, shape[-1]) if values.shape[-1:] == shape[-1:] else None
    if values.shape in (tuple(extent for extent in shape if extent != 1), (np.prod(shape),)):
        return values.reshape(shape)
    return values.transpose(2, 0, 1).copy() if len(shape) == 3 and values.shape == (*shape[1:], shape[0]) else None
