"""Turns the outputs of runs and of their baseline into errors and metrics."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ..inputs.dataset import Sample
from ..ir.tensor import Array
from ..measure.difference import differences
from ..measure.statistics import count_nonfinite, norm_of
from ..model.graph import Model
from ..model.spec import Spec
from ..results.fingerprint import Fingerprint, Part, Sketch, Table, twins
from ..results.run import InputResult, Run
from ..runners.runner import Blobs
from .answers.guessing import further_readers, reader_for, vector_readers
from .answers.reader import MARGINAL, Reader, Terms, Unsuppressed
from .parts import faint_parts


@dataclass(frozen=True)
class Mark:
    """The error and the metrics' terms of one candidate on one sample. It holds no arrays."""

    name: str
    error: float | None
    terms: Terms  # empty if the answers could not be compared
    of_vectors: list[Terms] = field(default_factory=list)  # of each output of scores or embeddings, whatever the task
    is_nonfinite: bool = False
    baseline_fault: str = ""  # why agreeing with the baseline on this sample proves nothing
    spoils_the_set: bool = False  # other samples cannot make up for that fault
    fingerprint: Fingerprint | None = None
    further: Sequence[Terms] = ()  # of each other output of the task's kind

    @property
    def badness(self) -> tuple[float, bool]:
        return self.error or 0, self.is_nonfinite


class Judge:
    """Compares outputs with the baseline's, one sample at a time. The task is guessed from the first sample."""

    def __init__(self, model: Model, spec: Spec) -> None:
        self._model, self._spec = model, spec
        self.reader: Reader | None = None
        self._further: list[Reader] = []
        self.other_answers: Mapping[str, Array | None] | None = None  # by sample; they replace the baseline's
        self._last_parts: tuple[Blobs, list[Part]] = {}, []  # all candidates are marked against the same outputs
        self._last_inputs: tuple[Sample | None, dict[str, Sketch]] = None, {}

    def _reader(self, sample: Sample, outputs: Blobs, expected: Blobs) -> Reader:
        if self.reader is None:
            trusted = {**outputs, **expected}
            self.reader = reader_for(self._model, sample.arrays, trusted, self._spec)
            self._further = further_readers(self._model, sample.arrays, trusted, self.reader)
        return self.reader

    def answer(self, sample: Sample, outputs: Blobs, expected: Blobs) -> Array | None:
        """Decodes `outputs` into scores, boxes, a mask or a picture. Returns None if they do not fit the task."""
        return self._reader(sample, outputs, expected).answer(sample, outputs, expected)

    def mark(self, sample: Sample, outputs: Blobs, expected: Blobs, unsuppressed: Unsuppressed | None = None) -> Mark:
        """Compares one candidate's outputs with the baseline's. `expected` is empty if there is no baseline."""
        reader, terms = self._reader(sample, outputs, expected), dict[str, Sequence[float]]()
        broken = [blob for blob, values in expected.items() if count_nonfinite(values)]
        settled, readers = outputs, []
        if not broken:
            found, settled = reader.compare(sample, outputs, expected, unsuppressed)
            terms = dict(found)
        if self.other_answers is None:
            readers = vector_readers(self._model, expected)
        else:
            own, theirs = reader.answer(sample, outputs, expected), self.other_answers.get(sample.name)
            terms = {} if own is None or theirs is None else dict(reader.terms(own, theirs))
        if broken:
            fault = f'the baseline has NaN or infinity in "{broken[0]}"'
        else:
            fault = _emptiness(expected) or reader.fault(terms)
        return Mark(
            sample.name,
            error=self._error(sample, settled, expected) if outputs.keys() & expected.keys() else None,
            terms=terms,
            of_vectors=[vector.compare(sample, outputs, expected)[0] for vector in readers],
            is_nonfinite=any(map(count_nonfinite, outputs.values())),
            baseline_fault=fault,
            spoils_the_set=bool(broken),
            further=[other.compare(sample, outputs, expected)[0] for other in self._further if terms],
        )

    def _error(self, sample: Sample, outputs: Blobs, expected: Blobs) -> float:
        """Returns the worst relative error of any output, or of any small-valued part of one (see `parts.py`)."""
        assert self.reader
        errors = {blob: x.rel_error for blob, x in differences(outputs, expected, self._model.producers).items()}
        for blob in errors.keys() & self.reader.blobs:
            if 0 < errors[blob] < math.inf and (least := self.reader.least_norm(expected[blob])):
                errors[blob] *= min(norm_of(expected[blob]) / least, 1)
        worst = max(errors.values())
        for part in self._parts(sample, expected) if 0 < worst < math.inf else ():
            if part.blob in outputs:
                gaps = part.cut_from(outputs[part.blob]) - part.cut_from(expected[part.blob])
                worst = max(worst, norm_of(gaps) / part.yardstick)
        return worst

    def _parts(self, sample: Sample, expected: Blobs) -> list[Part]:
        if self._last_parts[0] is not expected:
            assert self.reader
            whole = self.reader.blobs if self.reader.has_one_scale else ()
            parts = [
                part
                for blob, values in expected.items()
                if blob not in whole and not self._model.producers[blob].chooses_boxes
                for part in faint_parts(self._model, sample.arrays, blob, values)
            ]
            self._last_parts = expected, parts
        return self._last_parts[1]

    def fingerprint(self, sample: Sample, outputs: Blobs, old: Fingerprint | None = None) -> Fingerprint:
        """Sums up the outputs so that a later run can be compared with them. Given `old`, it uses the same parts."""
        reader = self._reader(sample, outputs, outputs)
        if self._last_inputs[0] is not sample:
            self._last_inputs = sample, {blob: Sketch.of(values) for blob, values in sample.arrays.items()}
        if old and old.parts is not None:
            ours = {twin: blob for blob, twin in twins(list(outputs), list(old.outputs)).items()}
            parts = [
                replace(part, blob=ours[part.blob])
                for part in old.parts
                if part.blob in ours and outputs[ours[part.blob]].shape == old.outputs[part.blob].shape
            ]
        else:
            parts = self._parts(sample, outputs)
        answer, *further = (_saved(each.summary(sample, outputs)) for each in (reader, *self._further))
        return Fingerprint(
            self._last_inputs[1],
            {blob: Sketch.of(values) for blob, values in outputs.items()},
            tuple(replace(part, sketch=Sketch.of(part.cut_from(outputs[part.blob]))) for part in parts),
            answer,
            tuple(each or () for each in further),
        )


def _saved(summary: Array | None) -> Table | None:
    return None if summary is None else tuple(map(tuple, np.nan_to_num(summary).tolist()))


def scored(run: Run, marks: Sequence[Mark], reader: Reader) -> Run:
    """Returns the run with the errors and metrics of all its marks."""
    worst, terms = max(marks, key=lambda mark: mark.badness), [mark.terms for mark in marks]
    metrics, counts = _worst_figures(reader, [terms, *zip(*(mark.further for mark in marks), strict=False)])
    reader = reader.for_set(terms) if all(terms) else reader
    inputs = (InputResult(x.name, x.error, reader.figures([x.terms]) if x.terms else {}, x.fingerprint) for x in marks)
    top5, cosine = _least(marks, "top5_agreement"), _least(marks, "embedding_cosine")
    return replace(
        run,
        output_error=worst.error,
        unjudged=_why_unjudged(marks),
        top5_agreement=None if top5 is None else int(top5),
        embedding_cosine=cosine,
        task=reader.task,
        decoder=reader.decoder,
        box_extras=reader.extras.value,
        task_guessed=reader.is_guess,
        value_range=reader.value_range,
        metrics=metrics,
        counts=counts,
        nonfinite=any(mark.is_nonfinite for mark in marks),
        marginal=int(sum(sum(each.get(MARGINAL, ())) for each in terms)),
        inputs=tuple(inputs),
        shown_input=worst.name,
    )


def _worst_figures(
    reader: Reader, outputs: Sequence[Sequence[Terms]]
) -> tuple[dict[str, float], dict[str, tuple[int, int]]]:
    """Returns the metrics and the counts of the output that fares worst. None, unless all could be compared."""
    if not all(map(all, outputs)):
        return {}, {}
    found = [(reader.figures(terms), reader.counts(terms)) for terms in outputs]
    return min(found, key=lambda each: min(each[0].values(), default=math.inf))


def _least(marks: Sequence[Mark], key: str) -> float | None:
    figures = (terms[key][0] for mark in marks for terms in mark.of_vectors if key in terms)
    return min((figure for figure in figures if not math.isnan(figure)), default=None)


def _emptiness(expected: Blobs) -> str:
    """Says why the baseline's outputs prove nothing if they are missing, empty or zero, or else returns ""."""
    if not expected:
        return "the baseline has none of the judged blobs"
    if not any(values.size for values in expected.values()):
        return "the baseline detects nothing; give an input in which it does"
    return "" if any(values.any() for values in expected.values()) else "the baseline's outputs are all zero"


def _why_unjudged(marks: Sequence[Mark]) -> str:
    """Says why the errors on a set prove nothing, or returns "". One sample with a usable baseline is enough."""
    if spoilt := [mark for mark in marks if mark.spoils_the_set]:
        return spoilt[0].baseline_fault
    return marks[0].baseline_fault if all(mark.baseline_fault for mark in marks) else ""
