"""Holds runs to the user's limits, and to a report that was saved earlier."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import fields, replace

import numpy as np

from ..config import LOCAL, Config
from ..inputs.sets import files_of
from ..ir.tensor import format_shape
from ..model.spec import AUTO, InputSpec, Spec, specs_by_blob
from ..results.fingerprint import Fingerprint, twins
from ..results.report import Report, Ruling
from ..results.run import Kind, ModelInfo, Run
from ..support.errors import InputError, Severity
from ..support.files import StrPath
from ..support.phrases import listed
from ..support.units import format_error, format_time, marked
from .answers.guessing import reader_of_summaries
from .answers.reader import Reader, Terms
from .judge import Mark, scored
from .limits import Limit, unmet, why_unjudged

_SOURCE = {"file", "npy", "seed"}
_ARRAYS = (".npy", ".npz")  # they bring their own shape
_SAME_INPUT = 1e-6
_ONLY_TIES = 2e-3


def rulings(
    run: Run, limits: Sequence[Limit], old: Run | None = None, max_slowdown: float | None = None
) -> Iterator[Ruling]:
    """Holds a run to the limits. Those on the outputs must hold against the baseline, and against `old`."""
    of_outputs = [limit for limit in limits if limit.is_of_outputs]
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
        yield from _on_time(run, old, max_slowdown)


def _on_time(run: Run, old: Run, limit: float | None) -> Iterator[Ruling]:
    if run.model != old.model:
        yield Ruling(f"The saved run of {run.config} is of another model, {old.model}.", Severity.WARNING)
    if run.device != old.device and not run.imported:
        yield Ruling(f"The saved run of {run.config} was measured on {old.device}.", Severity.WARNING)
    now, before = (marked(x.time_ms, x.emulated) for x in (run, old))
    times = f"{run.config}: {format_time(now)} against {format_time(before)}"
    if reason := _difference(run, old) or ("the times are emulated" if run.emulated or old.emulated else ""):
        severity = Severity.WARNING if limit is None else Severity.ERROR
        yield Ruling(f"{times}, which could not be judged: {reason}.", severity)
    elif limit is not None and not Limit("slowdown", limit).judge({"slowdown": now / before}).met:
        yield Ruling(f"{times}: {now / before:.2f}×, which is above the limit of {limit:g}×.", Severity.ERROR)
    else:
        yield Ruling(f"{times}: {now / before:.2f}×.")


def _difference(run: Run, old: Run) -> str:
    """Says what makes two runs incomparable, if anything does."""
    now, before = _shapes(run), _shapes(old)
    if sorted(now) != sorted(before):
        return f"the shape is {', '.join(now) or 'unknown'}, and was {', '.join(before) or 'unknown'}"
    now_weights, old_weights = ("real" if x.info.weights_path else "seeded" for x in (run, old))
    same = now_weights == old_weights or run.imported
    return "" if same else f"the weights are {now_weights}, and were {old_weights}"


def _shapes(run: Run) -> list[str]:
    """Returns the inputs' shapes. A log does not have those, so the first shape that it has stands in."""
    if run.imported:
        return [step.shape for step in run.steps if step.kind is Kind.LAYER and step.pack and step.shape][:1]
    return [format_shape(run.info.blobs[blob].shape) for blob in run.info.inputs if blob in run.info.blobs]


def saved_fingerprint(old: Run, name: str, is_set: bool) -> Fingerprint | None:
    """Returns what a saved run keeps of the input with this name. Single inputs pair whatever they are called."""
    if not is_set and len(old.inputs) == 1:
        return old.inputs[0].fingerprint
    return next((result.fingerprint for result in old.inputs if result.name == name), None)


def _against_saved(run: Run, old: Run) -> Run:
    """Returns the run with the errors and metrics that it has if the outputs of `old` are its baseline."""
    run, reader = replace(run, baseline="the saved outputs", opinions=()), reader_of_summaries(old)
    if reason := _difference(run, old) or _lacking(run, old):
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


def _lacking(run: Run, old: Run) -> str:
    """Says why the saved outputs do not cover the run's, if they do not."""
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
    if own.answer is not None and old.answer is not None:
        # At so small an error, an answer can have changed only by a tie. A picture has no ties.
        answer = old.answer if error < _ONLY_TIES and reader.task != "image" else own.answer
        terms = reader.terms_of_summaries(np.array(answer), np.array(old.answer))
    fault = reader.fault(terms) if old.is_sound else "they are empty or zero"
    return Mark(name, error, terms, [terms], any(x.nonfinite for x in own.outputs.values()), fault)


class SavedRuns:
    """The timed runs of a saved report, to be run again and compared."""

    def __init__(self, path: StrPath) -> None:
        self.path, self._runs = path, [run for run in Report.from_json(path).runs if run.time_ms > 0]

    @property
    def files(self) -> list[str]:
        """The inputs of the saved runs, which a new profile reads again."""
        return [file for run in self._runs if run.subject for file in files_of(run.subject)]

    @property
    def configs(self) -> list[Config]:
        configs = list(dict.fromkeys(Config.parse(run.config) for run in self._runs if not run.imported))
        if remote := [config for config in configs if config.on != LOCAL]:
            raise InputError(f"{self.path}: a run is from a device. To connect to it, add -c {remote[0]}.")
        return configs

    def counterpart(self, model: ModelInfo, config: str) -> Run:
        """Returns the last run in this configuration, of a model with this name if there is one."""
        if not (alike := [run for run in reversed(self._runs) if run.config == config]):
            held = listed([run.config for run in self._runs]) or "no run"
            raise InputError(f'{self.path}: there is no timed run of "{config}". The report holds {held}.')
        return next((run for run in alike if run.model == model.name), alike[0])


def as_before(spec: Spec, model: ModelInfo, old: Run) -> tuple[Spec, list[str]]:
    """Returns `spec` with the inputs and blobs of `old` wherever it names none, and the old files that are gone."""
    was = old.subject or Spec(old.info.path)
    gone = list(dict.fromkeys(x.file for x in was.all_inputs if x.file and not os.path.exists(x.file)))
    given, earlier = specs_by_blob(model, spec.inputs), specs_by_blob(old.info, was.inputs)
    fed = any(getattr(x, name) != getattr(InputSpec, name) for x in spec.all_inputs for name in _SOURCE)
    added = []
    for blob, twin in twins(model.inputs, old.info.inputs).items():
        own, before, info = given[blob], earlier[twin], old.info.blobs.get(twin)
        if (own.file or "").lower().endswith(_ARRAYS):
            continue
        unset = {item.name for item in fields(own)[1:] if getattr(own, item.name) == item.default}
        if not unset >= _SOURCE or before.file in gone:
            unset -= _SOURCE
        kept = {name: getattr(before, name) for name in unset}
        # The same file gives the same shapes again. Without one, a shape that the model declares stands.
        file = own.file or kept.get("file")
        undeclared = blob in model.unshaped_inputs or any(blob in guess for guess in model.guesses)
        if info and "shape" in unset and (file != before.file or (not file and undeclared)):
            kept["shape"] = info.shape
        added.append(InputSpec(blob, **kept))
    source = spec if fed or gone else was
    made = {blob for layer in model.layers for blob in layer.outputs}
    blobs = spec.blobs or (was.blobs if made.issuperset(was.blobs) else ())
    inputs = (*spec.inputs, *(x for x in added if x != InputSpec(x.blob)))
    spec = replace(spec, inputs=inputs, more_inputs=source.more_inputs, only=source.only, blobs=blobs)
    if blobs == was.blobs and (spec.task, spec.decoder, spec.value_range) == (AUTO, AUTO, None):
        spec = replace(spec, task=was.task, decoder=was.decoder, value_range=was.value_range)
    return spec, [] if fed else gone
