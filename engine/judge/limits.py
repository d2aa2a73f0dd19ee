"""Limits such as `flops<=1e9`, and whether figures meet them. A limit that could not be judged is not met."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from ..config import NO_BASELINE
from ..results.metrics import METRICS
from ..results.run import HEADLINES, ModelInfo, Run
from ..support.errors import InputError
from ..support.phrases import did_you_mean
from ..support.units import Unit

_METRICS = {key: metric.unit for key, metric in METRICS.items()}
_OF_A_RUN = {key: column.unit for key, column in HEADLINES.items()}
_OF_A_RUN |= {"top5_agreement": Unit.NUMBER, "embedding_cosine": Unit.COSINE, "int8_error": Unit.ERROR}
KEYS = {"flops": Unit.OPERATIONS, "weight_bytes": Unit.BYTES} | _OF_A_RUN | _METRICS
"""All that a limit can name."""

_OF_THE_OUTPUTS = ("output_error", "mean_error", "top5_agreement", "embedding_cosine", *_METRICS)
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
    """Stands in place of a figure that would prove nothing."""

    reason: str  # a clause, such as "the baseline's outputs hold NaN"


Figures = Mapping[str, float | Unjudged | None]


@dataclass(frozen=True)
class Limit:
    key: str
    bound: float
    at_most: bool = True

    @staticmethod
    def parse(text: str) -> "Limit":
        if not (found := _GRAMMAR.fullmatch(text)):
            raise InputError(f"\"{text}\" is not a limit. Write 'KEY<=V' or 'KEY>=V', in quotes: 'flops<=1e9'.")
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
    limit: Limit
    value: float | Unjudged

    @property
    def met(self) -> bool:
        if isinstance(self.value, Unjudged):
            return False
        return self.value <= self.limit.bound if self.limit.at_most else self.value >= self.limit.bound

    def __str__(self) -> str:
        if isinstance(self.value, Unjudged):
            return f"{self.limit} could not be judged, so it is not met: {self.value.reason}."
        value = f"{self.value:,}" if isinstance(self.value, int) else f"{self.value:.6g}"
        return f"{self.limit} is {'met' if self.met else 'not met'}: it is {value}."


def limits_of(max_error: float | None, required: Iterable[Limit] = (), key: str = "output_error") -> tuple[Limit, ...]:
    """`--max-error E` is short for `--require 'KEY<=E'`."""
    return tuple(required) if max_error is None else (Limit(key, max_error), *required)


def unmet(limits: Iterable[Limit], figures: Figures) -> list[Verdict]:
    return [verdict for limit in limits if not (verdict := limit.judge(figures)).met]


def model_figures(model: ModelInfo) -> dict[str, float | Unjudged | None]:
    unshaped = Unjudged("the input has no shape") if model.unshaped_inputs else None
    unshaped = unshaped or (Unjudged("some layers could not be counted") if model.uncounted else None)
    return {"flops": unshaped or model.flops, "weight_bytes": model.weight_bytes}


def run_figures(run: Run) -> dict[str, float | Unjudged | None]:
    unjudged = "there is no baseline" if run.baseline in ("", NO_BASELINE) else run.unjudged
    measured = {key: getattr(run, key) for key in _OF_A_RUN} | run.metrics
    return model_figures(run.info) | trusted(measured, unjudged, run.emulated)


def trusted(measured: Figures, unjudged: str = "", emulated: bool = False) -> dict[str, float | Unjudged | None]:
    """`measured`, with `Unjudged` for the errors if `unjudged` gives a reason, and for the times if `emulated`."""
    figures = dict(measured)
    if unjudged:
        figures |= dict.fromkeys(_OF_THE_OUTPUTS, Unjudged(unjudged))
    if emulated:
        figures |= {key: Unjudged("the times are emulated") for key, unit in KEYS.items() if unit is Unit.MILLISECONDS}
    return figures
