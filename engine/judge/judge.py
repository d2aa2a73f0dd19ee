"""Turns the outputs of runs and of their baseline into errors and metrics."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from ..inputs.dataset import Sample
from ..ir.tensor import Array
from ..measure.difference import worst_error
from ..measure.statistics import count_nonfinite
from ..model.graph import Model
from ..model.spec import Spec
from ..results.run import InputResult, Run
from ..runners.runner import Blobs
from .answers.guessing import reader_for, vector_readers
from .answers.reader import Reader, Terms

_OF_VECTORS = ("top5_agreement", "embedding_cosine")  # they are fields of a run, and stand beside any task's metrics


@dataclass(frozen=True)
class Mark:
    """How one candidate did on one sample. It holds no arrays."""

    name: str
    error: float | None
    terms: Terms  # empty if the answers could not be compared
    of_vectors: list[Terms]
    is_nonfinite: bool
    baseline_fault: str  # why agreeing with the baseline on this sample proves nothing
    spoils_the_set: bool  # other samples cannot make up for that fault

    @property
    def badness(self) -> tuple[float, bool]:
        return self.error or 0, self.is_nonfinite


class Judge:
    """Marks outputs one sample at a time, and sums the marks up in a run. The task is guessed from the first sample."""

    def __init__(self, model: Model, spec: Spec) -> None:
        self._model, self._spec = model, spec
        self.reader: Reader | None = None
        self.other_answers: Mapping[str, Array | None] | None = None  # by sample; they replace the baseline's

    def answer(self, sample: Sample, outputs: Blobs, expected: Blobs) -> Array | None:
        """Returns what `outputs` say about the sample, or None if they cannot be read as the baseline's are."""
        if self.reader is None:
            trusted = {**outputs, **expected}
            self.reader = reader_for(self._model, sample.arrays, trusted, self._spec.task, self._spec.decoder)
        return self.reader.answer(sample.arrays, outputs, expected)

    def mark(self, sample: Sample, outputs: Blobs, expected: Blobs) -> Mark:
        """Compares one candidate's outputs with the baseline's. `expected` is empty if there is no baseline."""
        own = self.answer(sample, outputs, expected)
        broken = [blob for blob, values in expected.items() if count_nonfinite(values)]
        if self.other_answers is None:
            theirs = None if broken else self.answer(sample, expected, expected)
            readers = vector_readers(self._model, expected)
        else:
            theirs, readers = self.other_answers.get(sample.name), []
        assert self.reader
        return Mark(
            sample.name,
            error=worst_error(outputs, expected, self._model) if outputs.keys() & expected.keys() else None,
            terms={} if own is None or theirs is None else self.reader.terms(own, theirs),
            of_vectors=[_terms(reader, sample, outputs, expected) for reader in readers],
            is_nonfinite=any(map(count_nonfinite, outputs.values())),
            baseline_fault=f'the baseline has NaN or infinity in "{broken[0]}"' if broken else _emptiness(expected),
            spoils_the_set=bool(broken),
        )

    def scored(self, run: Run, marks: Sequence[Mark]) -> Run:
        """Returns the run with the errors and metrics of all its marks."""
        reader, worst = self.reader or Reader(), max(marks, key=lambda mark: mark.badness)
        terms = [mark.terms for mark in marks]
        inputs = (InputResult(x.name, x.error, reader.figures([x.terms]) if x.terms else {}) for x in marks)
        top5, cosine = (_least(marks, key) for key in _OF_VECTORS)
        return replace(
            run,
            output_error=worst.error,
            unjudged=_why_unjudged(marks),
            top5_agreement=None if top5 is None else int(top5),
            embedding_cosine=cosine,
            task=reader.task,
            decoder=reader.decoder,
            metrics=reader.figures(terms) if all(terms) else {},
            counts=reader.counts(terms) if all(terms) else {},
            inputs=tuple(inputs),
            shown_input=worst.name,
        )


def _terms(reader: Reader, sample: Sample, outputs: Blobs, expected: Blobs) -> Terms:
    own, theirs = (reader.answer(sample.arrays, side, expected) for side in (outputs, expected))
    return {} if own is None or theirs is None else reader.terms(own, theirs)


def _least(marks: Sequence[Mark], key: str) -> float | None:
    figures = (terms[key][0] for mark in marks for terms in mark.of_vectors if key in terms)
    return min((figure for figure in figures if not math.isnan(figure)), default=None)


def _emptiness(expected: Blobs) -> str:
    """Says what the baseline's outputs lack, if they are missing, empty or zero. Any broken run could equal those."""
    if not expected:
        return "the baseline has none of the judged blobs"
    if not any(values.size for values in expected.values()):
        return "the baseline detects nothing; give an input in which it does"
    return "" if any(values.any() for values in expected.values()) else "the baseline's outputs are all zero"


def _why_unjudged(marks: Sequence[Mark]) -> str:
    """Says why the errors of a set prove nothing. One sample on which the baseline has an answer is enough."""
    if spoilt := [mark for mark in marks if mark.spoils_the_set]:
        return spoilt[0].baseline_fault
    return marks[0].baseline_fault if all(mark.baseline_fault for mark in marks) else ""
