"""Looks for the mistake that explains why an app's dump differs from what the model should be given, or gives."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..inputs.dataset import Sample
from ..inputs.images import MODES
from ..inputs.slips import Feeder, Feeding, Numbers, Slip, read_across
from ..ir.tensor import UNKNOWN, Array, Shape
from ..judge.answers.reader import main_input
from ..judge.limits import DEFAULT_MAX_ERROR
from ..measure.difference import difference, worst_error
from ..runners.original import Original
from ..runners.runner import Blobs
from ..support.errors import ModelError
from ..support.progress import Progress
from .baselines import QUICK_REFERENCE
from .candidate import RunnerPerShape
from .workload import Workload

INFERENCES = 30
"""About the most that a search takes."""

_SAME = 2e-3  # an error that is not worth explaining
_EXPLAINS = 10  # how many times nearer to the dump a mistake must come than the run does
_CLEARLY = 3  # and how many times nearer than any other mistake
_ROUNDING = 1e-6  # of fp32


@dataclass(frozen=True)
class Diagnosis:
    """How an app's dump comes about. An error is None if the dump does not tell."""

    found: Feeding | None = None  # None: no usual mistake reproduces the dump
    residue: float = 0  # the error that is left with it
    numbers: Numbers = ((), ())  # the run's mean and norm
    input: str = ""  # the blob that is fed otherwise
    input_error: float | None = None  # of the dumped inputs, against the run's
    output_error: float | None = None  # of the dumped outputs, against what the model makes of the app's input
    read_across: str = ""  # a blob that was read as if it had no cstep
    stride: int | None = None  # of the picture that the app cut its input from, in pixels

    @property
    def feeds_otherwise(self) -> bool:
        return self.found is not None or (self.input_error or 0) > DEFAULT_MAX_ERROR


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
            if _reproduces(misread, plain):
                return misread, next(blob for blob in ours if not np.array_equal(ours[blob], across[blob]))
            return plain, ""

        diagnosis = _of_inputs(sample, inputs) if inputs else Diagnosis()
        if not outputs:
            return diagnosis
        error, across = errors({} if diagnosis.read_across else inputs)
        diagnosis = replace(diagnosis, output_error=error, read_across=diagnosis.read_across or across)
        blob = _picture(sample)
        if inputs or across or error <= _SAME or blob is None or not may_search():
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

        if (best := _best(feedings, error_of, error)) is None:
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


def _picture(sample: Sample) -> str | None:
    """Returns the input that holds the user's picture."""
    blob = main_input(sample.arrays)
    is_picture = blob and sample.arrays[blob].dtype.kind == "f" and len(sample.arrays[blob]) in MODES
    return blob if is_picture and blob not in sample.made_up else None


def _of_inputs(sample: Sample, dumped: Blobs) -> Diagnosis:
    errors = {blob: difference(sample.arrays[blob], values).rel_error for blob, values in dumped.items()}
    blob = max(errors, key=errors.__getitem__)
    ours, theirs, plain = sample.arrays[blob], dumped[blob], Diagnosis(input=blob, input_error=errors[blob])
    if errors[blob] <= _SAME:
        return plain
    if _reproduces(left := difference(read_across(ours, theirs), theirs).rel_error, errors[blob]):
        return replace(plain, input_error=left, read_across=blob)
    if blob != _picture(sample):
        return plain
    feeder = Feeder(ours, sample.sources[blob])
    plain = replace(plain, numbers=feeder.numbers)
    for feedings in (feeder.feedings(), list(feeder.fitted(theirs))):
        if best := _best(feedings, lambda x: difference(feeder.values(x), theirs).rel_error, errors[blob]):
            return replace(plain, found=best[0], residue=best[1])
    if errors[blob] > DEFAULT_MAX_ERROR and (stride := feeder.lost_stride(theirs)):
        return replace(plain, found=Feeding((Slip.NO_STRIDE,)), stride=stride)
    return plain


def _reproduces(error: float, before: float) -> bool:
    return error <= DEFAULT_MAX_ERROR and before > _SAME and _EXPLAINS * error <= before


def _best(
    feedings: Sequence[Feeding], error_of: Callable[[Feeding], float], before: float
) -> tuple[Feeding, float] | None:
    """Returns the simplest feeding that reproduces the dump, with its error; or None if none does, or several do."""
    errors: dict[Feeding, float] = {}
    for feeding in feedings:
        if len(feeding.slips) > 1 and min(errors.values(), default=1) <= _ROUNDING * _CLEARLY:
            break
        errors[feeding] = error_of(feeding)
    least = max(min(errors.values(), default=math.inf), _ROUNDING)
    rivals = _simplest(x for x, error in errors.items() if error <= _CLEARLY * least)
    if len({(x.slips, x.fit, x.numbers) for x in rivals}) != 1:
        return None
    best = min(rivals, key=errors.__getitem__)
    return (best, errors[best]) if _reproduces(errors[best], before) else None


def _simplest(feedings: Iterable[Feeding]) -> list[Feeding]:
    found = list(feedings)
    return [feeding for feeding in found if len(feeding.slips) == min(len(x.slips) for x in found)]
