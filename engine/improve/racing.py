"""Times models against each other for `tune`, within a budget. Emulated or disturbed times decide nothing."""

from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from time import perf_counter

import numpy as np

from ..config import Config
from ..ir.tensor import Array
from ..model.graph import Model
from ..study.candidate import RunnerPerShape
from ..study.study import Entry, Study
from ..support.progress import Progress

_SECONDS = 0.4  # of one race
_LEAST_RUNS, _MOST_RUNS = 5, 24
_PATIENCE = 0.2  # the share of the budget for which a machine may stay busy


class Undecided(Exception):
    """Nothing more can be measured. Its text is a clause that says why."""


class Budget:
    """The time that a search may take. Calling it reports progress, and raises `Undecided` once the time is up."""

    def __init__(self, seconds: float, progress: Progress) -> None:
        self.seconds, self._progress, self._started = seconds, progress, perf_counter()
        self.allowed_s = seconds  # counted from the start. It is less while time is kept for later work

    def __call__(self, activity: str, _share: float = 0) -> None:
        self.report(activity)
        if perf_counter() - self._started > self.allowed_s:
            raise Undecided("the time budget ran out")

    def report(self, activity: str, _share: float = 0) -> None:
        """Reports progress for work that has to be finished, however late it is."""
        self._progress(activity, min((perf_counter() - self._started) / self.seconds, 1))


class Races:
    """Enters models into a study, and times them in turns."""

    def __init__(self, study: Study, budget_s: float) -> None:
        self.study, self._budget_s = study, budget_s

    def on(self, study: Study) -> "Races":
        return Races(study, self._budget_s)

    @contextmanager
    def entered(self, model: Model, config: Config) -> Iterator[Entry]:
        """Prepares a model for the length of a `with` block."""
        workload = self.study.workload.with_model(model)
        with RunnerPerShape(workload.under(config)) as runners:
            yield self.study.enter(workload, config, runners=runners)

    def run(self, entries: Sequence[Entry], progress: Progress, by_layer: bool = False, length: float = 1) -> None:
        """Gives the entries equally many samples, on a quiet machine. Raises `Undecided` if that cannot be done."""
        if any(entry.run.emulated for entry in entries):
            raise Undecided("the times are emulated")
        for entry in entries if by_layer else ():
            self.study.runner(entry).prepare_clocks(self.study.dataset.first.arrays)
        round_s = sum(entry.run.total_ms or entry.run.first_run_ms or 0 for entry in entries) / 1000 * (1 + by_layer)
        runs = int(np.clip(length * _SECONDS / max(round_s, 1e-6), _LEAST_RUNS, length * _MOST_RUNS))
        give_up_at = perf_counter() + _PATIENCE * self._budget_s
        while True:
            self.study.time(entries, progress, length * _SECONDS, runs, by_layer)
            if not any(entry.run.busy for entry in entries):
                return
            if perf_counter() > give_up_at:
                raise Undecided("other programs kept the machine busy")

    def has_clocks(self, entry: Entry) -> bool:
        """Whether a race by layer gave the entry's layers their own times. Some GPUs cannot."""
        return not self.study.runner(entry).unclocked

    def times_of(self, entry: Entry, layers: Container[int]) -> Array:
        """Returns what some layers took in each run of a race by layer, with the conversions that serve them."""
        assert entry.timing
        if not self.has_clocks(entry):
            return np.array(entry.run.samples_ms)
        rows = [row for row, step in enumerate(self.study.runner(entry).steps) if step.layer_index in layers]
        return np.asarray(np.nansum(np.array(entry.timing.steps_ms)[:, rows], 1))
