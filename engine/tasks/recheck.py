"""Measures further errors for a finished run: on another sample, or against another baseline or model."""

from dataclasses import replace

from ..config import Config
from ..results.comparison import without_errors
from ..results.run import Run
from ..study.baselines import open_baseline
from ..study.candidate import RunnerPerShape
from ..study.profiler import walked
from ..study.study import Entry, Study
from ..study.workload import Workload
from ..support.errors import InputError
from ..support.progress import Progress

_FROM_THE_BASELINE = (
    *("baseline", "output_error", "inputs", "unjudged", "top5_agreement", "embedding_cosine"),
    *("task", "decoder", "box_extras", "task_guessed", "value_range", "metrics", "counts", "marginal"),
)
"""The fields of a run that depend on what its outputs are compared with."""


def errors_on(workload: Workload, run: Run, name: str, progress: Progress, baseline: str = "") -> Run:
    """Returns the run with its layers' errors on the sample `name`. Another `baseline` replaces all its errors."""
    config, baseline = Config.parse(run.config), baseline or run.baseline
    if (name, baseline) == (run.shown_input, run.baseline):
        return run
    if baseline != run.baseline:
        with Study(workload, open_baseline(workload, baseline)) as study:
            scored = study.score(workload.under(config), progress)
        run = replace(run, **{key: getattr(scored, key) for key in _FROM_THE_BASELINE})
        run = replace(run, steps=tuple(map(without_errors, run.steps)), opinions=())
    one = workload.only(name)
    with RunnerPerShape(one.under(config)) as runners, open_baseline(one, baseline) as opened:
        return walked(Entry(runners, run), opened, one.dataset.first, progress=progress)[0]


def error_between(workload: Workload, config: Config, other: Workload, progress: Progress) -> float:
    """Returns the error of the outputs under `config` against those of another model, on the first sample."""
    one = workload.only(workload.dataset.first.name)
    with Study(one, open_baseline(one, other.model)) as study:
        run = study.score(one.under(config), progress)
    if run.unjudged:
        raise InputError(f"There is no error to go by: {run.unjudged}.")
    return run.error
