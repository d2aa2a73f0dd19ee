"""One request for each command. The command line, the window and Python build the same ones.

Calling a request performs it. Its task is imported only then, so that the window can build one without the engines.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING

from ..config import DEFAULT_BASELINE, Config
from ..improve.outcome import Outcome
from ..judge.limits import Limit
from ..judge.ranking import Ranking
from ..model.spec import InputSpec, Spec
from ..results.case import Case
from ..results.report import Report
from ..results.run import Run
from ..support.errors import InputError
from ..support.progress import Progress, silent

if TYPE_CHECKING:
    from ..judge.saved import SavedRuns
    from ..model.graph import Model
    from ..study.workload import Workload

DEFAULT_FIX_CONFIG = "vulkan,precision=fp16a"
DEFAULT_BUDGET_S = 60.0
DEFAULT_TUNING_S = 120.0

Interim = Callable[[int, Run], object]
"""A callback for unfinished results. It takes a run's index in the report, and the run so far."""


def opened(subject: "Spec | Workload", progress: Progress = silent, baseline: "str | Model" = "") -> "Workload":
    """Opens a spec in this process's session, or takes a workload as it is. A `baseline` may give its shapes."""
    from ..study.session import Session

    workload = Session.shared().open(subject, progress) if isinstance(subject, Spec) else subject
    if not baseline:
        return workload
    from ..study.baselines import sized_like

    return sized_like(workload, baseline)


@dataclass(frozen=True)
class Request:
    """The model and the limits, which every command that judges a model takes."""

    subject: "Spec | Workload"
    _: KW_ONLY
    max_error: float | None = None
    required: Sequence[Limit] = ()


@dataclass(frozen=True, kw_only=True)
class Profile(Request):
    """Measures each layer's time, memory and error under each configuration."""

    configs: Sequence[Config] = (Config(),)
    optional: Collection[Config] = ()  # those of `configs` that are left out if their device lacks them
    baseline: "str | Model" = DEFAULT_BASELINE
    runs: int | None = None  # how many are timed
    all_probes: bool = False
    saved: "SavedRuns | None" = None  # a report to compare with
    max_slowdown: float | None = None
    logs: Sequence[Run] = ()  # imported runs, which join the report
    anticipates: bool = field(default=False, compare=False)  # whether a worker then prepares the likely next toggles

    def __call__(self, progress: Progress = silent, interim: Interim = lambda *_: None) -> Report:
        from .profile import profile

        return profile(self, opened(self.subject, progress, self.baseline), progress, interim)


@dataclass(frozen=True, kw_only=True)
class Sweep(Request):
    """Ranks many configurations, or input sizes, within a time budget."""

    configs: Sequence[Config] = ()
    places: Sequence[Config] = ()  # engines, each standing for its sensible combinations
    baseline: "str | Model" = DEFAULT_BASELINE
    budget_s: float = DEFAULT_BUDGET_S
    sizes: Sequence[Sequence[InputSpec]] = ()  # shapes to try, beside the subject's own
    smaller: bool = False  # tries smaller sizes, unless `sizes` names some

    def __call__(self, progress: Progress = silent) -> Ranking:
        from .sweep import sweep

        return sweep(self, opened(self.subject, progress, self.baseline), progress)


@dataclass(frozen=True, kw_only=True)
class Fix(Request):
    """Finds the masks that bring a configuration within the limits."""

    config: Config
    baseline: "str | Model" = DEFAULT_BASELINE
    out: str | None = None

    def __call__(self, progress: Progress = silent) -> Outcome:
        from .fix import fix

        return fix(self, opened(self.subject, progress, self.baseline), progress)


@dataclass(frozen=True, kw_only=True)
class Optimize(Request):
    """Makes a model that computes the same, repaired and with fewer layers."""

    config: Config | None = None  # what it is checked and timed under; None: real ncnn, if it is installed
    halve_weights: bool = False
    out: str | None = None

    def __call__(self, progress: Progress = silent) -> Outcome:
        from .optimize import optimize

        return optimize(self, opened(self.subject, progress), progress)


@dataclass(frozen=True, kw_only=True)
class Quantize(Request):
    """Makes an int8 model. `max_error` limits the mean over the inputs."""

    config: Config | None = None  # as for `Optimize`
    table: str | None = None  # ncnn2table's scales, in place of a calibration
    table_out: str | None = None
    out: str | None = None

    def __call__(self, progress: Progress = silent) -> Outcome:
        from .quantize import quantize

        return quantize(self, opened(self.subject, progress), progress)


@dataclass(frozen=True, kw_only=True)
class Tune(Request):
    """Makes the fastest model that it can find. Without a limit on the outputs, that computes the same."""

    config: Config | None = None  # it measures in the nearest configuration of real ncnn; None: on this CPU
    budget_s: float = DEFAULT_TUNING_S
    smaller: bool = False  # it may advise a smaller input
    out: str | None = None

    def __call__(self, progress: Progress = silent) -> Outcome:
        from .tune import tune

        return tune(self, opened(self.subject, progress), progress)


@dataclass(frozen=True)
class ExportCase:
    """Cuts out the layers from `first` to `last` with their real inputs, as files for a bug report."""

    subject: Spec
    config: Config
    first: int
    last: int
    out: str
    baseline: str = DEFAULT_BASELINE

    def __call__(self, progress: Progress = silent) -> Case:
        from .case import export_case

        return export_case(self, opened(self.subject, progress, self.baseline), progress)


def check_budget(seconds: float) -> None:
    if not seconds > 0:
        raise InputError(f"The time budget is a number of seconds above 0, not {seconds}.")


def configs_and_optional(texts: Sequence[str]) -> tuple[list[Config], list[Config]]:
    """Parses what a profile is to run. Also returns those configurations that are only one of several alternatives."""
    groups = [Config.alternatives(text) for text in texts]
    return [config for group in groups for config in group], [x for group in groups if len(group) > 1 for x in group]


def configs_and_places(texts: Sequence[str]) -> tuple[list[Config], list[Config]]:
    """Parses what a sweep is to try. An engine with only `on` or `version` is a place: all its combinations."""
    configs, places = list[Config](), list[Config]()
    for text in texts:
        is_place = all(pair.partition("=")[0].strip() in ("on", "version") for pair in text.split(",")[1:])
        (places if is_place else configs).extend(Config.alternatives(text))
    return configs, places
