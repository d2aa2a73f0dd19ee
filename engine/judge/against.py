"""Holds runs to the user's limits, and to a report that was saved earlier."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ..ir.tensor import format_shape
from ..results.fingerprint import Fingerprint
from ..results.report import Ruling
from ..results.run import Kind, Run
from ..support.errors import Severity
from ..support.phrases import listed
from ..support.units import format_error, format_time, marked
from .answers.guessing import reader_of_summaries
from .answers.reader import Reader, Terms
from .judge import Mark, scored
from .limits import Limit, on_outputs, unmet, why_unjudged

_SAME_INPUT = 1e-6
_ONLY_TIES = 2e-3


def rulings(
    run: Run, limits: Sequence[Limit], old: Run | None = None, max_slowdown: float | None = None
) -> Iterator[Ruling]:
    """Yields the messages from holding a run to the limits, both against its baseline and against the saved `old`."""
    of_outputs = on_outputs(limits)
    if old and of_outputs:
        drifted = _against_saved(run, old)
        for verdict in unmet(drifted, of_outputs):
            yield Ruling(f"{run.config}, against the saved outputs: {verdict}", Severity.ERROR)
        if not drifted.unjudged:
            by = format_error(drifted.error)
            yield Ruling(f"{run.config}: the outputs differ from the saved ones by about {by}.")
        if run.output_error is None or (why_unjudged(run) and why_unjudged(drifted)):  # one reason is enough
            limits = [limit for limit in limits if limit not in of_outputs]
    yield from (Ruling(f"{run.config}: {verdict}", Severity.ERROR) for verdict in unmet(run, limits))
    if old:
        yield from _time_rulings(run, old, max_slowdown)


def _time_rulings(run: Run, old: Run, limit: float | None) -> Iterator[Ruling]:
    if run.model != old.model:
        yield Ruling(f"The saved run of {run.config} is of another model, {old.model}.", Severity.WARNING)
    if run.device != old.device and not run.imported:
        yield Ruling(f"The saved run of {run.config} was measured on {old.device}.", Severity.WARNING)
    now, before = (marked(x.time_ms, x.emulated) for x in (run, old))
    times = f"{run.config}: {format_time(now)} against {format_time(before)}"
    if reason := _why_incomparable(run, old) or _why_unreliable(run, old):
        severity = Severity.WARNING if limit is None else Severity.ERROR
        yield Ruling(f"{times}, which could not be judged: {reason}.", severity)
    elif limit is not None and not Limit("slowdown", limit).judge({"slowdown": now / before}).met:
        yield Ruling(f"{times}: {now / before:.2f}×, which is above the limit of {limit:g}×.", Severity.ERROR)
    else:
        yield Ruling(f"{times}: {now / before:.2f}×.")


def _why_unreliable(run: Run, old: Run) -> str:
    """Says why the times of two runs tell nothing of the model, if they do not."""
    if run.emulated or old.emulated:
        return "the times are emulated"
    if old.busy:
        return "the saved run was timed on a busy machine. Save it anew on a quiet one"
    return "other programs kept the machine busy. Run it again without them" if run.busy else ""


def _why_incomparable(run: Run, old: Run) -> str:
    """Says what makes two runs incomparable, if anything does."""
    now, before = _shapes(run), _shapes(old)
    if sorted(now) != sorted(before):
        return f"the shape is {', '.join(now) or 'unknown'}, and was {', '.join(before) or 'unknown'}"
    now_weights, old_weights = ("real" if x.info.weights_path else "seeded" for x in (run, old))
    same = now_weights == old_weights or run.imported
    return "" if same else f"the weights are {now_weights}, and were {old_weights}"


def _shapes(run: Run) -> list[str]:
    """Returns the inputs' shapes. An imported log lacks those, so it gives the first shape that it records."""
    if run.imported:
        return [step.shape for step in run.steps if step.kind is Kind.LAYER and step.pack and step.shape][:1]
    return [format_shape(run.info.blobs[blob].shape) for blob in run.info.inputs if blob in run.info.blobs]


def saved_fingerprint(old: Run, name: str, is_set: bool) -> Fingerprint | None:
    """Returns a saved run's fingerprint for the input `name`. If both runs have one input, the name is ignored."""
    if not is_set and len(old.inputs) == 1:
        return old.inputs[0].fingerprint
    return next((result.fingerprint for result in old.inputs if result.name == name), None)


def _against_saved(run: Run, old: Run) -> Run:
    """Returns the run with its errors and metrics measured against the outputs of `old`."""
    run, reader = replace(run, baseline="the saved outputs", opinions=()), reader_of_summaries(old)
    if reason := _why_incomparable(run, old) or _why_not_covered(run, old):
        return replace(run, unjudged=reason)
    marks = []
    for result in run.inputs:
        before = saved_fingerprint(old, result.name, len(run.inputs) > 1)
        assert before
        assert result.fingerprint
        marks.append(_mark(result.name, result.fingerprint, before, reader if run.task == old.task else Reader()))
    drifted = scored(run, marks, reader)
    if run.task != old.task and old.task not in ("", Reader.task):
        return replace(drifted, unjudged=f'the task is "{run.task}", and was "{old.task}"')
    return drifted


def _why_not_covered(run: Run, old: Run) -> str:
    """Says why the run's outputs cannot be compared with the saved ones, or returns ""."""
    if not (run.inputs and all(result.fingerprint for result in run.inputs)):
        return "the run has no outputs"
    if not (old.inputs and all(result.fingerprint for result in old.inputs)):
        return "the saved run keeps too little of its outputs. Save it anew"
    now, before = ({result.name for result in side.inputs} for side in (run, old))
    if now != before and len(now) + len(before) > 2:
        return f"only one of the two runs has {listed(sorted(now ^ before))}"
    return ""


def _mark(name: str, own: Fingerprint, old: Fingerprint, reader: Reader) -> Mark:
    inputs, error = own.input_distance(old), own.output_distance(old)
    if inputs is None or inputs > _SAME_INPUT:
        return Mark(name, None, {}, baseline_fault="they are of another input", spoils_the_set=True)
    if error is None or any(sketch.nonfinite for sketch in old.outputs.values()):
        return Mark(name, None, {}, baseline_fault="they are of other blobs, or hold NaN", spoils_the_set=True)
    if old.parts is None and own.parts:
        fault = "the saved run keeps too little of an output that has parts. Save it anew"
        return Mark(name, None, {}, baseline_fault=fault, spoils_the_set=True)
    terms: Terms = {}
    further: list[Terms] = []
    if own.answer is not None and old.answer is not None and len(own.further_answers) == len(old.further_answers):
        # At so small an error, an answer can have changed only by a tie. A picture has no ties.
        new = old if error < _ONLY_TIES and reader.task != "image" else own
        pairs = zip((new.answer, *new.further_answers), (old.answer, *old.further_answers), strict=True)
        terms, *further = (reader.terms_of_summaries(np.array(ours), np.array(theirs)) for ours, theirs in pairs)
    fault = reader.fault(terms) if old.is_usable else "they are empty or zero"
    is_nonfinite = any(sketch.nonfinite for sketch in own.outputs.values())
    return Mark(name, error, terms, [terms, *further], is_nonfinite, fault, further=further)
