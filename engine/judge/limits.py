"""Holds figures to limits such as `flops<=1e9`; no other code does. A limit that cannot be judged is not met."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from ..config import NO_BASELINE, Config
from ..results.metrics import METRICS, metrics_text
from ..results.run import HEADLINES, Run
from ..support.errors import InputError
from ..support.phrases import did_you_mean, listed
from ..support.units import Unit

DEFAULT_MAX_ERROR = 0.02
"""A limit for the outputs that ordinary half-precision rounding stays under."""

ROUNDING = {"fp32": 1e-3, "fp16": DEFAULT_MAX_ERROR, "bf16": 0.1, "int8": 0.15}
"""The largest error that counts as rounding, by number format. In int8, tiny changes tip values to the next level."""

RUINED = 0.5
"""An int8 model that differs from itself in float by more than this has a wrong calibration."""

_METRICS = {key: metric.unit for key, metric in METRICS.items()}
_OF_A_RUN = {key: column.unit for key, column in HEADLINES.items()}
_OF_A_RUN |= {"top5_agreement": Unit.NUMBER, "embedding_cosine": Unit.COSINE, "int8_error": Unit.ERROR}
KEYS = {"flops": Unit.OPERATIONS, "weight_bytes": Unit.BYTES} | _OF_A_RUN | _METRICS
"""The figures that a limit can name, with their units."""

_OF_THE_ANSWERS = ("top5_agreement", "embedding_cosine", *_METRICS)
_OF_THE_OUTPUTS = ("output_error", "mean_error", *_OF_THE_ANSWERS)
_TIMES = tuple(key for key, unit in KEYS.items() if unit is Unit.MILLISECONDS)
_DECIMAL = {"k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12}
_SUFFIXES: dict[Unit, dict[str, float]] = {
    Unit.OPERATIONS: _DECIMAL,
    Unit.BYTES: {"b": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9, "kib": 2**10, "mib": 2**20, "gib": 2**30} | _DECIMAL,
    Unit.MILLISECONDS: {"us": 1e-3, "µs": 1e-3, "ms": 1, "s": 1e3},
    Unit.DECIBELS: {"db": 1},
    Unit.SHARE: {"%": 0.01},
    Unit.ERROR: {"%": 0.01},
}
_GRAMMAR = re.compile(r"\s*(\w+)\s*(<=|>=|≤|≥)\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*(\S*)\s*")


@dataclass(frozen=True)
class Unjudged:
    """Replaces a figure that is missing or cannot be trusted, and says why."""

    reason: str  # a clause, such as "the baseline's outputs hold NaN"


Figures = Mapping[str, float | Unjudged | None]


@dataclass(frozen=True)
class Limit:
    """A bound on the figure with the name `key`."""

    key: str
    bound: float
    at_most: bool = True

    @staticmethod
    def parse(text: str) -> "Limit":
        if not (found := _GRAMMAR.fullmatch(text)):
            raise InputError(f'"{text}" is not a limit. Write "KEY<=V" or "KEY>=V", in double quotes: "flops<=1e9".')
        key, sign, number, suffix = found.groups()
        if key not in KEYS:
            raise InputError(f'There is no figure "{key}".{did_you_mean(key, KEYS)} Choose from {", ".join(KEYS)}.')
        bound = float(number) * ({"": 1} | _SUFFIXES.get(KEYS[key], {})).get(suffix.lower(), math.nan)
        if not math.isfinite(bound):
            raise InputError(f'"{number}{suffix}" is not a value of {key}.')
        return Limit(key, bound, sign in ("<=", "≤"))

    @property
    def is_of_outputs(self) -> bool:
        """Whether it limits how far the outputs are from the baseline's, as opposed to a cost."""
        return self.key in _OF_THE_OUTPUTS

    def judge(self, figures: Figures) -> "Verdict":
        value = figures.get(self.key)
        if value is None or (not isinstance(value, Unjudged) and math.isnan(value)):
            value = Unjudged("it was not measured")
        return Verdict(self, value)

    def __str__(self) -> str:
        return f"{self.key}{'<=' if self.at_most else '>='}{self.bound:.10g}"


@dataclass(frozen=True)
class Verdict:
    """Whether a limit holds, fails, or cannot be judged."""

    limit: Limit
    value: float | Unjudged
    where: str = ""  # who gave the value, if not the run itself, as in "in ncnn 20250503 (ncnn-vulkan)"
    is_implied: bool = False  # the user did not name the limit, but takes any limit on the outputs to cover it

    @property
    def is_judged(self) -> bool:
        return not isinstance(self.value, Unjudged)

    @property
    def met(self) -> bool:
        if isinstance(self.value, Unjudged):
            return False
        return self.value <= self.limit.bound if self.limit.at_most else self.value >= self.limit.bound

    def __str__(self) -> str:
        where = f" {self.where}" if self.where else ""
        if isinstance(self.value, Unjudged):
            return f"{self.limit} could not be judged{where}, so it is not met: {self.value.reason}."
        if self.is_implied:
            key = self.limit.key
            return (
                f"The answers change seriously{where}, so no limit on accuracy is met: "
                f"{metrics_text({key: self.value})}. To allow that, give a limit of your own on {key}."
            )
        value = f"{self.value:,}" if isinstance(self.value, int) else f"{self.value:.6g}"
        return f"{self.limit} is {'met' if self.met else 'not met'}{where}: it is {value}."


def limits_of(max_error: float | None, required: Iterable[Limit] = (), key: str = "output_error") -> tuple[Limit, ...]:
    """Returns the user's limits as one list. `--max-error E` is short for `--require 'KEY<=E'`."""
    if max_error is not None and not 0 <= max_error < math.inf:
        raise InputError(f"The limit of the error is a finite number from 0 up, such as 0.01, not {max_error}.")
    return tuple(required) if max_error is None else (Limit(key, max_error), *required)


def on_outputs(limits: Iterable[Limit]) -> list[Limit]:
    """Returns the limits on how far the outputs are from the baseline's, without those on a cost."""
    return [limit for limit in limits if limit.is_of_outputs]


def verdicts(run: Run, limits: Iterable[Limit]) -> list[Verdict]:
    """Returns a verdict on each limit for a run. Every command and every search goes through here.

    A limit on the outputs can add further failures: for answers that change seriously, and for ncnn's results if those
    miss the limit.
    """
    figures, limits = figures_of(run), list(limits)
    found = [limit.judge(figures) for limit in limits]
    if not (of_outputs := on_outputs(limits)) or why_unjudged(run):
        return found
    found += _implied(run.metrics, of_outputs)
    for opinion in run.opinions:
        where = f"in ncnn {opinion.version} ({opinion.config})" if opinion.version else f"under {opinion.config}"
        failed = dict.fromkeys(_OF_THE_OUTPUTS, Unjudged(f"it did not run: {opinion.failure.rstrip('.')}"))
        theirs = [limit.judge(failed if opinion.failure else opinion.figures) for limit in of_outputs]
        theirs += _implied(opinion.figures, of_outputs)
        missed = {verdict.limit.key for verdict in found if not verdict.met}
        found += [replace(x, where=where) for x in theirs if not x.met and x.limit.key not in missed]
    return found


def _implied(metrics: Mapping[str, float], limits: Sequence[Limit]) -> list[Verdict]:
    """Returns a failed verdict for each poor metric on which the user has set no limit."""
    named = {limit.key for limit in limits if not limit.at_most}
    if "embedding_cosine" in named:
        named.add("cosine")
    return [
        Verdict(Limit(key, METRICS[key].fair, at_most=False), value, is_implied=True)
        for key, value in poor_metrics(metrics).items()
        if key not in named
    ]


def why_unjudged(run: Run) -> str:
    """Says why the run's accuracy cannot be judged, or returns "" if it can."""
    if run.baseline in ("", NO_BASELINE):
        return "there is no baseline"
    if run.misread or run.unjudged:
        return run.misread or run.unjudged
    if run.seeded:
        return "the weights are seeded, not trained ones. Put the .bin beside the graph"
    if run.unreadable:
        return f"{listed(list(run.unreadable))} could not be read"
    return ""


def unmet(run: Run, limits: Iterable[Limit]) -> list[Verdict]:
    return [verdict for verdict in verdicts(run, limits) if not verdict.met]


def unmet_by_rewrite(run: Run, limits: Iterable[Limit]) -> list[Verdict]:
    """As `unmet`, for a check of our own rules, which seeded weights and any readable input test as well."""
    return unmet(replace(run, seeded=False, unreadable={}, metrics={} if run.seeded else run.metrics), limits)


def accuracy_of(run: Run) -> dict[str, float]:
    """Returns the measured figures that say how far the outputs are from the baseline's."""
    figures = {key: getattr(run, key) for key in _OF_THE_OUTPUTS if key not in METRICS} | run.metrics
    lacking = _OF_THE_ANSWERS if run.nonfinite else ()  # a metric may overlook NaN, and an app will not
    return {key: value for key, value in figures.items() if value is not None and key not in lacking}


def figures_of(run: Run) -> Figures:
    """Returns each figure that a limit can name, with `Unjudged` in place of any that cannot be trusted."""
    figures: dict[str, float | Unjudged | None] = {key: getattr(run, key) for key in _OF_A_RUN}
    figures |= accuracy_of(run) | {"flops": run.info.flops, "weight_bytes": run.info.weight_bytes}
    if run.info.unshaped_inputs:
        figures["flops"] = Unjudged("the input has no shape")
    elif run.info.uncounted:
        figures["flops"] = Unjudged("some layers could not be counted")
    if run.nonfinite:
        figures |= dict.fromkeys(_OF_THE_ANSWERS, Unjudged("the outputs hold NaN or infinity"))
    if reason := why_unjudged(run):
        figures |= dict.fromkeys(_OF_THE_OUTPUTS, Unjudged(reason))
    if run.emulated:
        figures |= dict.fromkeys(_TIMES, Unjudged("the times are emulated"))
    elif run.busy:
        figures |= dict.fromkeys(_TIMES, Unjudged("other programs kept the machine busy. Run it again without them"))
    return figures


def poor_metrics(metrics: Mapping[str, float]) -> dict[str, float]:
    """Returns the metrics that are so low that a user would see the difference."""
    return {key: value for key, value in metrics.items() if key in METRICS and value < METRICS[key].fair}


def number_format(configs: Iterable[Config], is_quantized: bool = False) -> str:
    """Returns the coarsest format that these configurations compute in, as a key of `ROUNDING`."""
    if is_quantized:
        return "int8"
    formats = ("fp16" if (x.precision, x.weights) == ("fp32", "fp16") else x.precision[:4] for x in configs)
    return max(formats, key=ROUNDING.__getitem__)


def is_rounding(figures: Mapping[str, float], format: str, seeded: bool = False) -> bool:
    """Whether these figures from `accuracy_of` are mere rounding in `format`. If `seeded`, metrics are ignored."""
    return figures.get("output_error", 0) <= ROUNDING[format] and (seeded or not poor_metrics(figures))


def hides_ruin(run: Run) -> bool:
    """Whether int8 has ruined the model although its error is small, because the baseline is in int8 too."""
    return (run.int8_error or 0) > max(RUINED, 2 * run.error) and not run.made_up
