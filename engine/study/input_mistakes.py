"""Finds the mistake in an app's preprocessing that reproduces the input which it dumped."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from ..inputs.dataset import Sample
from ..inputs.images import MODES
from ..inputs.slips import Feeder, Feeding, Numbers, Slip, read_across
from ..judge.answers.reader import main_input
from ..judge.limits import DEFAULT_MAX_ERROR
from ..measure.difference import difference
from ..runners.runner import Blobs

SAME = 2e-3  # an error that is not worth explaining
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


def picture_input(sample: Sample) -> str | None:
    """Returns the input that holds the user's picture."""
    blob = main_input(sample.arrays)
    is_picture = blob and sample.arrays[blob].dtype.kind == "f" and len(sample.arrays[blob]) in MODES
    return blob if is_picture and blob not in sample.made_up else None


def diagnose_inputs(sample: Sample, dumped: Blobs) -> Diagnosis:
    """Compares dumped inputs with those of the sample, and tries the usual mistakes on the one that differs most."""
    errors = {blob: difference(sample.arrays[blob], values).rel_error for blob, values in dumped.items()}
    blob = max(errors, key=errors.__getitem__)
    ours, theirs, plain = sample.arrays[blob], dumped[blob], Diagnosis(input=blob, input_error=errors[blob])
    if errors[blob] <= SAME:
        return plain
    if reproduces(left := difference(read_across(ours, theirs), theirs).rel_error, errors[blob]):
        return replace(plain, input_error=left, read_across=blob)
    if blob != picture_input(sample):
        return plain
    feeder = Feeder(ours, sample.sources[blob])
    plain = replace(plain, numbers=feeder.numbers)
    for feedings in (feeder.feedings(), list(feeder.fitted(theirs))):
        if best := best_feeding(feedings, lambda x: difference(feeder.values(x), theirs).rel_error, errors[blob]):
            return replace(plain, found=best[0], residue=best[1])
    if errors[blob] > DEFAULT_MAX_ERROR and (stride := feeder.lost_stride(theirs)):
        return replace(plain, found=Feeding((Slip.NO_STRIDE,)), stride=stride)
    return plain


def reproduces(error: float, before: float) -> bool:
    """Whether a mistake that leaves `error` explains an error of `before`."""
    return error <= DEFAULT_MAX_ERROR and before > SAME and _EXPLAINS * error <= before


def best_feeding(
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
    return (best, errors[best]) if reproduces(errors[best], before) else None


def _simplest(feedings: Iterable[Feeding]) -> list[Feeding]:
    found = list(feedings)
    return [feeding for feeding in found if len(feeding.slips) == min(len(x.slips) for x in found)]


def are_inputs(sample: Sample, dumped: Blobs) -> bool:
    """Whether these are the sample's inputs, as they are or after a usual mistake."""
    diagnosis = diagnose_inputs(sample, dumped)
    left = diagnosis.residue if diagnosis.found else diagnosis.input_error
    return left is not None and left <= SAME
