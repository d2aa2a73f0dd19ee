"""Fills in the rows of a study's runs: every layer's time, and its errors on one sample."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial

from ..config import Config
from ..inputs.dataset import Sample
from ..judge.limits import accuracy_of, is_rounding, number_format
from ..measure import sampler
from ..measure.comparator import Observer
from ..measure.errors import Errors
from ..measure.extremes import Extremes
from ..measure.ranges import Ranges
from ..measure.step_times import timed_steps
from ..results.run import Kind, Run, Step, layer_steps
from ..runners.runner import Blobs, Runner, digest_of
from ..support.errors import Error
from ..support.progress import Progress, portion, silent
from ..support.records import updated
from .app_mistakes import INFERENCES, diagnose
from .baselines import Baseline
from .candidate import RunnerPerShape
from .counterpart import with_opinions
from .input_mistakes import Diagnosis
from .probes import Probes, cpu_ms, int8_error, with_int8_error
from .study import Entry, Study

_LOUD = 256  # from such a peak, a sum inside a layer may leave fp16
_MOST_KEPT_ROWS = 20_000  # of earlier walks


class Profiler:
    """Call `time`, then `compare` and `probe` for each entry. All entries get the errors of the same sample."""

    def __init__(self, study: Study, runs: int | None, thorough: bool) -> None:
        """If it is `thorough`, no probe is left out to save time, and ncnn's opinion covers every sample."""
        self._study, self._runs, self._thorough = study, runs, thorough
        self._is_set = len(study.dataset) > 1
        self.probes: dict[Entry, Probes] = {}
        self._app: Diagnosis | None = None
        self._timed_without_winograd: set[Config] = set()
        self.failures: list[Error] = []  # of the configurations that could not be entered
        if self._is_set and study.baseline.gives_ranges:
            study.extremes = Extremes(study.workload.model)

    def time(self, configs: Sequence[Config], timed: Callable[[Entry], object], progress: Progress) -> None:
        """Times the configurations and calls `timed` with each. A set is scored too, while the runners are at hand."""
        study, inputs = self._study, self._study.dataset.first.arrays
        for group in study.groups(configs, [], lambda _, error: self.failures.append(error), portion(progress, 0, 0.2)):
            study.time(group, portion(progress, 0.2, 0.5), sampler.SECONDS * len(group), self._runs, per_step=True)
            for entry in group:
                runner = study.runner(entry)
                entry.run = replace(entry.run, steps=_timed_rows(entry, runner), allocations=runner.allocations)
                entry.run = replace(entry.run, dispatch_ms=runner.dispatch_ms, unclocked=runner.unclocked)
                timed(entry)
                entry.repeats.complete(runner, inputs)
                entry.keeps_fingerprints = True
                self.probes[entry] = Probes.of(entry.run, self._thorough)
                self.probes[entry].check_repeats(runner, inputs, entry.repeats)
                if self._is_set and not study.extremes and entry.candidate.config.precision == "fp32":
                    entry.extremes = Extremes(study.workload.model)
            if self._is_set:
                study.score_all(group, portion(progress, 0.5, 1))

    @cached_property
    def _shown(self) -> Study:
        """The study of the sample on which any run has its largest error."""
        if not self._is_set:
            return self._study
        worst = max((mark for entry in self.probes for mark in entry.marks), key=lambda mark: mark.badness)
        return self._study.on(self._study.dataset.select([worst.name]))

    def compare(self, entry: Entry, progress: Progress) -> None:
        """Adds every layer's errors and ranges to the entry's run, and frees its runner."""
        study, sample = self._study, self._shown.dataset.first
        has_ranges = study.baseline.gives_ranges or entry.candidate.config.precision == "fp32"
        extremes, loud = study.extremes or entry.extremes, entry.run
        if extremes and extremes.loudest[0] > _LOUD and extremes.loudest[1] != sample.name:
            loudest = study.dataset.select([extremes.loudest[1]]).first
            loud = walked(entry, study.baseline, loudest, True, portion(progress, 0, 0))[0]
        outputs, expected = self._walk(entry, sample, has_ranges or bool(study.baseline.files), progress)
        study.free([entry])
        if not self._is_set:
            study.score_one(entry, sample, outputs, expected)
        if entry.run.marginal:
            entry.run = _with_settled_boxes(entry, sample.name)
        if extremes:
            entry.run = replace(entry.run, steps=tuple(map(extremes.widened, entry.run.steps, loud.steps)))
        if study.workload.given and entry.run.subject:
            entry.run = replace(entry.run, subject=study.workload.only(sample.name).spec)

    def _walk(self, entry: Entry, sample: Sample, with_ranges: bool, progress: Progress) -> tuple[Blobs, Blobs]:
        """Adds the layers' errors to the entry's run, and returns its outputs and the baseline's.

        A configuration whose timed runs give the very outputs of an earlier walk gets that walk's errors.
        """
        known, config = self._study.baseline.known(sample.arrays), entry.candidate.config
        is_timed = not self._is_set and entry.repeats.other is None  # on this sample, and always with the same outputs
        if is_timed and (old := known.walks.get((config, frozenset(digest_of(entry.repeats.first))))):
            rows = {index: _with_errors_of(old[index], row) for index, row in layer_steps(entry.run).items()}
            entry.run = _with_rows(entry.run, rows, sample)
            return entry.repeats.first, known.expected
        entry.run, errors = walked(entry, self._study.baseline, sample, with_ranges, progress)
        if is_timed and known.steps is not None:
            known.expected = errors.expected
            known.walks[config, frozenset(digest_of(errors.outputs))] = layer_steps(entry.run)
            while sum(map(len, known.walks.values())) > _MOST_KEPT_ROWS:
                del known.walks[next(iter(known.walks))]
        return errors.outputs, errors.expected

    def probe(self, entry: Entry, progress: Progress) -> None:
        """Makes the extra runs that the findings of an entry need."""
        study, probes, candidate, run = self._study, self.probes[entry], entry.candidate, entry.run
        if not run.is_int8 or probes.allows("the error of int8 against float", 2 * cpu_ms(run, 1)):
            run = with_int8_error(run, self._int8_error)
        entry.run = run = with_opinions(study if self._thorough else self._shown, candidate, run, progress)
        format = number_format([candidate.config, study.baseline.config], run.is_int8)
        for opinion in run.opinions:
            ours, theirs = (is_rounding(x, format, run.seeded) for x in (accuracy_of(run), opinion.figures))
            if ours and not theirs:
                probes.walks[opinion.config] = self._walked_under(Config.parse(opinion.config), entry)
        if (pairing := study.baseline.pairing) and not pairing.original.is_connected:
            if self._app is None:
                may_search = partial(probes.allows, "the usual mistakes of an app", cpu_ms(run, INFERENCES))
                self._app = diagnose(study.workload, pairing.original, may_search, progress)
            probes.app = self._app
        if not (run.emulated or run.busy):
            self._time_alternatives(entry)

    def _time_alternatives(self, entry: Entry) -> None:
        """Times the model without Winograd, and without the GPU. An alternative that cannot run is left out."""
        assert entry.timing
        workload, probes, config = self._study.workload, self.probes[entry], entry.candidate.config
        kind = replace(config, pack="auto", storage="buffer")  # a layout hardly changes what Winograd saves
        with suppress(Error, MemoryError):
            if self._thorough or kind not in self._timed_without_winograd:
                probes.time_without_winograd(workload, entry.candidate, entry.run)
        if probes.winograd_saves_ms is not None:
            self._timed_without_winograd.add(kind)
        with suppress(Error, MemoryError):
            probes.time_without_gpu(workload, entry.candidate, entry.run, entry.timing)

    @cached_property
    def _int8_error(self) -> float | None:
        workload = self._study.workload
        key = int8_error, workload.blobs, digest_of(workload.dataset.first.arrays)
        return workload.session.remembered(workload.model, key, lambda: int8_error(workload))

    def _walked_under(self, config: Config, entry: Entry) -> Run:
        """Returns the entry's run with the layers' errors of another configuration. It keeps its ranges."""
        blank = {"rel_error": None, "local_rel_error": None, "nonfinite": None, "winograd_tile": 0}
        steps = tuple(updated(step, **blank) for step in entry.run.steps)  # type: ignore[arg-type]
        run = replace(entry.run, config=str(config), steps=steps, top5_agreement=None, embedding_cosine=None)
        with RunnerPerShape(replace(entry.candidate, config=config)) as runners:
            return walked(Entry(runners, run), self._study.baseline, self._shown.dataset.first)[0]


def walked(
    entry: Entry, baseline: Baseline, sample: Sample, with_ranges: bool = False, progress: Progress = silent
) -> tuple[Run, Errors]:
    """Returns the entry's run with each layer's errors on one sample, and the observer that has both sides' outputs."""
    rows, runner, config = layer_steps(entry.run), entry.runners.runner(sample.arrays), entry.candidate.config
    errors = Errors(rows, runner.blobs)
    observers: list[Observer] = [errors]
    if with_ranges:
        from_baseline = baseline.gives_ranges or config.precision != "fp32"
        known = baseline.known(sample.arrays).ranges if from_baseline else None
        observers.append(Ranges(rows, runner.layers, known, config))
    baseline.compare(runner, sample.arrays, observers, progress)
    return _with_rows(entry.run, rows, sample), errors


def _with_rows(run: Run, rows: Mapping[int, Step], sample: Sample) -> Run:
    steps = tuple(rows[step.layer_index or 0] if step.kind is Kind.LAYER else step for step in run.steps)
    return replace(run, steps=steps, shown_input=sample.name)


def _with_errors_of(old: Step, row: Step) -> Step:
    """Returns a newly timed row with all that the observers wrote into an older one."""
    return updated(row, **{name: getattr(old, name) for name in (*Errors.COLUMNS, *Ranges.COLUMNS)})


def _with_settled_boxes(entry: Entry, name: str) -> Run:
    """Returns the entry's run, in which no detection layer has more error on that sample than the judge found."""
    error = next(mark.error for mark in entry.marks if mark.name == name) or 0

    def settled(step: Step) -> Step:
        if step.kind is not Kind.LAYER or not entry.candidate.model.layers[step.layer_index or 0].chooses_boxes:
            return step
        inherited, own = (x and min(x, error) for x in (step.rel_error, step.local_rel_error))
        return replace(step, rel_error=inherited, local_rel_error=own)

    return replace(entry.run, steps=tuple(map(settled, entry.run.steps)))


def _timed_rows(entry: Entry, runner: Runner) -> tuple[Step, ...]:
    """Returns the run's rows. Every layer has one, also a layer that the judged blobs do not depend on."""
    assert entry.timing
    steps = timed_steps(runner.steps, entry.timing, runner.device)
    ran, note = {step.layer_index for step in steps}, "not run: the chosen blobs do not depend on it"
    return (*steps, *(Step.of(layer, note) for layer in entry.run.info.layers if layer.index not in ran))
