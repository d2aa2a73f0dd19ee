"""Errors that a finished run does not hold: those on another sample, and those against another model."""

from ..config import Config
from ..results.run import Run
from ..study.baselines import open_baseline
from ..study.candidate import RunnerPerShape
from ..study.profiler import walked
from ..study.study import Entry, Study
from ..study.workload import Workload
from ..support.errors import InputError
from ..support.progress import Progress


def errors_on(workload: Workload, run: Run, name: str, progress: Progress) -> Run:
    """Returns the run with its rows' errors on another sample of its set."""
    if name == run.shown_input:
        return run
    one = workload.only(name)
    with RunnerPerShape(one.under(Config.parse(run.config))) as runners, open_baseline(one, run.baseline) as baseline:
        return walked(Entry(runners, run), baseline, one.dataset.first, progress=progress)[0]


def error_between(workload: Workload, config: Config, other: Workload, progress: Progress) -> float:
    """Returns the error of the outputs under `config` against those of another model, on the first sample."""
    one = workload.only(workload.dataset.first.name)
    with Study(one, open_baseline(one, other.model)) as study:
        run = study.score(one.under(config), progress)
    if run.unjudged:
        raise InputError(f"There is no error to go by: {run.unjudged}.")
    return run.error
