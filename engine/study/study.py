"""The only code that runs candidates over a dataset. It times them in turns, and scores them against one baseline."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, nullcontext
from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import median

from ..config import Config
from ..inputs.dataset import Dataset, Sample
from ..ir.tensor import Array, Shape
from ..judge.against import saved_fingerprint
from ..judge.answers.reader import Reader
from ..judge.judge import Judge, Mark, scored
from ..judge.limits import Limit, verdicts
from ..measure import sampler
from ..measure.comparator import Observer
from ..measure.extremes import Extremes
from ..measure.repeats import Repeats
from ..model.graph import Model
from ..results.run import Run
from ..runners.runner import Blobs, Runner, digest_of, shapes_of
from ..support.collecting import collection_paused
from ..support.disk_list import DiskBackedList
from ..support.errors import Error
from ..support.host import available_bytes
from ..support.progress import Progress, portion, silent
from .baselines import Baseline, Configured
from .candidate import Candidate, RunnerPerShape
from .misreading import why_misread
from .workload import Workload

_MOST_RESIDENT_BYTES = 2 << 30
_MOST_ON_A_DEVICE = 256 << 20


@dataclass(eq=False)
class Entry:
    """A candidate in a study, with what is known of it so far."""

    runners: RunnerPerShape
    run: Run
    marks: list[Mark] = field(default_factory=list)
    timing: sampler.Timing | None = None
    repeats: Repeats = field(default_factory=Repeats)  # what the timed runs gave
    extremes: Extremes | None = None  # if it is set, scoring fills it from the candidate's blobs
    keeps_fingerprints: bool = False
    saved: Run | None = None  # an old run, whose fingerprints its own are to be compared with

    @property
    def candidate(self) -> Candidate:
        return self.runners.candidate


def _room() -> int:
    """Returns how much memory the runners of this machine may hold before no further one is loaded beside them."""
    return min(available_bytes() // 4, _MOST_RESIDENT_BYTES)


def _held_bytes(entries: Iterable[Entry]) -> int:
    return sum(entry.run.peak_bytes or 4 * entry.run.info.weight_bytes for entry in entries)


class Study(ExitStack):
    """Measures any number of candidates on a workload's dataset. Leaving a `with` block frees their runners."""

    def __init__(self, workload: Workload, baseline: Baseline, repeated: bool = False) -> None:
        """A study that is `repeated` stores the samples and the baseline's outputs, for its later passes."""
        super().__init__()
        self.workload, self.dataset, self.baseline = workload, workload.dataset, self.enter_context(baseline)
        self.judge = Judge(workload.model, workload.spec)
        self.extremes: Extremes | None = None  # if it is set, scoring fills it from the baseline's blobs
        self.digests: dict[str, object] = {}  # of each sample that was scored, and of the baseline's outputs for it
        self._repeated = repeated
        self._shapes: list[dict[str, Shape]] = []  # of the inputs that were scored, each once
        self._stored: dict[tuple[str, ...], Iterable[tuple[Sample, Blobs]]] = {}

    def on(self, dataset: Dataset) -> "Study":
        """Returns a view of this study on some of its samples. It shares the baseline and the judge."""
        view = copy(self)
        view.dataset = dataset
        return view

    def score(self, candidate: Candidate, progress: Progress = silent) -> Run:
        """Returns a run with the candidate's errors and metrics, and no times. Its `info` is the workload's."""
        # A search makes and drops a whole plan for each score. The garbage of a set must not pile up, though.
        with collection_paused() if len(self.dataset) == 1 else nullcontext(), RunnerPerShape(candidate) as runners:
            entry = Entry(runners, self._blank_run(self.workload, candidate.config))
            self.score_all([entry], progress)
        return entry.run

    def score_model(self, model: Model, config: Config, progress: Progress = silent) -> Run:
        """As `score`, for a changed version of the workload's model."""
        return self.score(replace(self.workload.under(config), model=model), progress)

    def baseline_answers(self, progress: Progress = silent) -> dict[str, Array | None]:
        """Returns the baseline's answer for each sample, which a study at another size can be judged against."""
        return {
            sample.name: self.judge.answer(sample, expected, expected)
            for sample, expected in self.expectations(progress)
        }

    def can_judge(self, limits: Sequence[Limit]) -> bool:
        """Whether any model could be judged by the limits, which is tried with the baseline's own outputs."""
        entry = Entry(
            RunnerPerShape(self.workload.under(self.baseline.config)),
            self._blank_run(self.workload, self.baseline.config),
        )
        entry.marks = [self.judge.mark(sample, expected, expected) for sample, expected in self.expectations()]
        self._sum_up(entry)
        return all(verdict.is_judged for verdict in verdicts(replace(entry.run, misread=""), limits))

    def measure(self, workloads: Sequence[Workload], config: Config, seconds: float, progress: Progress) -> list[Run]:
        """Returns a run of each model, with totals and no rows. They are timed in turns, if they fit in memory."""
        room, runs, group = _room(), list[Run](), list[Entry]()
        for count, workload in enumerate(workloads, 1):
            group.append(self.enter(workload, config, runners=self.baseline.runners_of(workload.under(config))))
            if count == len(workloads) or _held_bytes(group) > room:
                part = portion(progress, len(runs) / len(workloads), count / len(workloads))
                self.time(group, portion(part, 0, 0.4), seconds=seconds)
                self.score_all(group, portion(part, 0.4, 1))
                self.free(group)
                runs, group = [*runs, *(entry.run for entry in group)], []
        return runs

    def enter(
        self, workload: Workload, config: Config, progress: Progress = silent, runners: RunnerPerShape | None = None
    ) -> Entry:
        """Prepares a model for timing, and runs it once. A crash then costs only this candidate."""
        runners = runners or self.enter_context(RunnerPerShape(workload.under(config)))
        runner, first_run_ms = runners.started(self.dataset.first.arrays, progress)
        run = replace(
            self._blank_run(workload, config),
            device=runner.device.name,
            software=runner.device.software,
            emulated=runner.emulated,
            ncnn_version=runner.device.details.get("ncnn", ""),
            load_ms=runner.load_ms,
            shaders_ms=runner.shaders_ms,
            first_run_ms=first_run_ms,
            peak_bytes=runner.peak_bytes,
            contents=workload.session.contents([*workload.files, *self.baseline.files]),
        )
        return Entry(runners, run)

    def _blank_run(self, workload: Workload, config: Config) -> Run:
        model = workload.model
        return Run(
            model=model.name,
            config=str(config),
            device="",
            info=workload.info,
            subject=workload.spec if model.source or model.uncut else None,
            baseline=self.baseline.name,
            made_up=self.dataset.is_made_up,
            seeded=self.workload.model.is_seeded,
        )

    def runner(self, entry: Entry) -> Runner:
        """Returns an entry's runner for the first sample, which is the one that is timed."""
        return entry.runners.runner(self.dataset.first.arrays)

    def groups(
        self,
        configs: Iterable[Config],
        group: list[Entry],
        failed: Callable[[Config, Error], object],
        progress: Progress,
    ) -> Iterator[list[Entry]]:
        """Enters the workload under each configuration, and gives as many at a time as fit in memory together.

        `group` holds those that wait. It is freed and emptied before the next is entered, so the last stays prepared.
        """
        room, is_full = _room(), False
        for config in configs:
            if is_full:
                self.free(group)
                group.clear()
            try:
                group.append(self.enter(self.workload, config, progress))
            except Error as error:
                failed(config, error)
            is_remote = any(self.runner(entry).remote for entry in group)
            if is_full := _held_bytes(group) > (_MOST_ON_A_DEVICE if is_remote else room):
                yield group
        if group and not is_full:
            yield group

    def free(self, entries: Iterable[Entry]) -> None:
        """Closes the entries' runners. They are prepared again if they are needed."""
        for entry in entries:
            entry.runners.close()

    def time(
        self,
        entries: Sequence[Entry],
        progress: Progress,
        seconds: float,
        runs: int | None = None,
        per_step: bool = False,
        rest_s: float = 0,
    ) -> None:
        """Times the entries in turns, and adds the totals to their runs. `sampler.sample` explains the options."""
        runners, first_ms = list(map(self.runner, entries)), [entry.run.first_run_ms or 0 for entry in entries]
        watches = [Repeats() for _ in runners]
        for runner, watch in zip(runners, watches, strict=True):
            runner.watch = watch
        timings = sampler.sample(
            runners,
            self.dataset.first.arrays,
            seconds=seconds,
            runs=runs,
            per_step=per_step,
            rest_s=rest_s,
            first_ms=first_ms,
            progress=progress,
        )
        for entry, runner, timing, watch in zip(entries, runners, timings, watches, strict=True):
            runner.watch, entry.repeats = None, watch
            totals, entry.timing = timing.totals_ms or timing.samples_ms, timing
            entry.run = replace(
                entry.run,
                total_ms=median(totals),
                untimed_total_ms=median(timing.samples_ms),
                samples_ms=tuple(totals),
                pace=timing.pace,
                busy=timing.busy,
                conditions=runner.conditions(),
            )

    def score_all(self, entries: Sequence[Entry], progress: Progress = silent) -> None:
        """Adds errors and metrics to the entries' runs. Each sample is read once, and the baseline runs on it once."""
        for number, (sample, expected) in enumerate(self.expectations(progress)):
            progress(f"Input {number + 1:,} of {len(self.dataset):,}", number / len(self.dataset))
            for entry in entries:
                self._mark(entry, sample, self._outputs(entry, sample), expected)
        for entry in entries:
            self._sum_up(entry)

    def _outputs(self, entry: Entry, sample: Sample) -> Blobs:
        """Runs the entry on a sample, unless that is the one that was timed."""
        if entry.extremes:
            return entry.runners.run(sample.arrays, partial(entry.extremes.add, sample.name))
        if entry.repeats.first and len(self.dataset) == 1:
            return entry.repeats.first
        return entry.runners.run(sample.arrays)

    def score_one(self, entry: Entry, sample: Sample, outputs: Blobs, expected: Blobs) -> None:
        """As `score_all`, for a dataset of one sample whose outputs are already known on both sides."""
        self._stored[self.dataset.names] = [self._noted(sample, expected)]
        self._mark(entry, sample, outputs, expected)
        self._sum_up(entry)

    def _mark(self, entry: Entry, sample: Sample, outputs: Blobs, expected: Blobs) -> None:
        def unsuppressed(blob: str) -> tuple[Array, Array | None, float] | None:
            layer = entry.candidate.model.producers[blob]
            if not layer.chooses_boxes:
                return None
            ours = entry.candidate.unsuppressed(blob, sample.arrays)
            return ours, self.baseline.unsuppressed(blob, sample.arrays), getattr(layer.op, "confidence_threshold", 0)

        mark = self.judge.mark(sample, outputs, expected, unsuppressed)
        if entry.keeps_fingerprints:
            old = saved_fingerprint(entry.saved, sample.name, len(self.dataset) > 1) if entry.saved else None
            mark = replace(mark, fingerprint=self.judge.fingerprint(sample, outputs, old))
        entry.marks.append(mark)

    def walk(self, workload: Workload, config: Config, observe: Observer) -> None:
        """Shows `observe` each layer of a model on every sample, beside the same model in the baseline's precision."""
        with RunnerPerShape(workload.under(config)) as runners, Configured(workload, self.baseline.config) as baseline:
            for sample in self.dataset:
                baseline.compare(runners.runner(sample.arrays), sample.arrays, [observe])

    def stream(self, candidate: Candidate, observe: Callable[[str, Array], None], progress: Progress) -> None:
        """Shows `observe` each blob of a candidate on every sample."""
        with RunnerPerShape(candidate) as runners:
            for number, sample in enumerate(self.dataset):
                progress("Running", number / len(self.dataset))
                for _, outputs in runners.runner(sample.arrays).stream(sample.arrays):
                    for blob, values in outputs.items():
                        observe(blob, values)

    def _sum_up(self, entry: Entry) -> None:
        run = scored(entry.run, entry.marks, self.judge.reader or Reader())
        entry.run = replace(
            run,
            unjudged=self.baseline.unjudged or run.unjudged,
            unreadable=dict(self.dataset.unreadable),
            misread=why_misread(entry.candidate, self._shapes),
        )

    def expectations(self, progress: Progress = silent) -> Iterable[tuple[Sample, Blobs]]:
        """Gives each sample with the baseline's outputs for it."""
        names = self.dataset.names
        if names not in self._stored:
            computed = (self._expectation(sample, progress) for sample in self.dataset)
            if len(names) > 1 and not self._repeated:
                return computed
            self._stored[names] = DiskBackedList(computed) if len(names) > 1 else list(computed)
        return self._stored[names]

    def _expectation(self, sample: Sample, progress: Progress) -> tuple[Sample, Blobs]:
        if self._repeated:
            progress("Running the baseline", 0)
        if self.extremes:
            return self._noted(sample, self.baseline.scan(sample.arrays, partial(self.extremes.add, sample.name)))
        return self._noted(sample, self.baseline.expected(sample.arrays))

    def _noted(self, sample: Sample, expected: Blobs) -> tuple[Sample, Blobs]:
        self.digests[sample.name] = digest_of(sample.arrays), digest_of(expected)
        if shapes_of(sample.arrays) not in self._shapes:
            self._shapes.append(shapes_of(sample.arrays))
        return sample, expected
