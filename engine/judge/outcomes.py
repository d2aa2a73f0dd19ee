"""What `fix`, `sweep` and `export_case` return, as immutable data that is light to import."""

import math
from dataclasses import dataclass, field
from typing import Literal

from ..config import Mask
from ..ir.tensor import Shape, format_shape
from ..model.spec import Spec
from ..results.change import before_and_after
from ..results.metrics import metrics_text
from ..results.report import write_csv
from ..support.files import StrPath
from ..support.phrases import counted, listed
from ..support.units import format_bytes, format_error, format_time, marked
from .limits import Figures, Limit, Unjudged, Verdict, limits_of, trusted, unmet

Axis = Literal["error", "peak_bytes"]

SWEEP_COLUMNS = ("config", "device", "time_ms", "load_ms", "peak_bytes", "error", "emulated", "throttled")

DEFAULT_FIX_CONFIG = "vulkan,precision=fp16a"
DEFAULT_MAX_ERROR = 0.02
"""A limit for the outputs that ordinary half-precision rounding stays under."""

ROUNDING = {"fp32": 1e-3, "fp16": DEFAULT_MAX_ERROR, "bf16": 0.1, "int8": 0.15}
"""The most error that is put down to rounding. In int8, the least change tips values to the next level, and spreads."""


def mask_effect(mask: int) -> str:
    """What a mask does to its layer, in a few words."""
    bits, effects = Mask(mask & 255), []
    if Mask.VULKAN in bits:
        effects.append("on the CPU")
    if bits & (Mask.FP16_STORAGE | Mask.BF16):
        effects.append("in fp32")
    elif Mask.FP16_ARITHMETIC in bits:
        effects.append("with fp32 arithmetic")
    without = {
        Mask.INT8_OPTIONS: "int8 options",
        Mask.GEMM: "sgemm",
        Mask.WINOGRAD: "Winograd",
        Mask.THREADS: "threads",
    }
    effects += [f"without {name}" for bit, name in without.items() if bit in bits]
    return ", ".join(effects) or "as configured"


@dataclass(frozen=True)
class MaskedLayer:
    index: int  # in the cured model
    type: str
    name: str
    mask: int  # as written, with any bits that the layer had before
    for_ncnn: bool = False  # the searched engine could do with less, and ncnn cannot
    widened: tuple[str, ...] = ()  # its inputs that now pass through a neutral fp32 layer

    def __str__(self) -> str:
        reason = " (ncnn needs it)" if self.for_ncnn else ""
        new = f", after a new Power layer that widens {listed(self.widened)}" if self.widened else ""
        return f'31={self.mask} on {self.type} "{self.name}": runs {mask_effect(self.mask)}{new}{reason}'


@dataclass(frozen=True)
class Measure:
    error: float  # the worst over the judged blobs and the inputs
    samples_ms: tuple[float, ...]
    emulated: bool


@dataclass(frozen=True)
class Verification:
    """The masked graph file in real ncnn."""

    text: str  # a sentence: the result, or why there is none
    passed: bool | None = None  # None: it could not be tried. False also if ncnn rejects the file or dies of it


@dataclass(frozen=True)
class Saved:
    """A changed model's files."""

    path: str
    weights: str | None  # the file to load with it; None: they are seeded
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Fix:
    config: str
    device: str
    target: str  # the engine of ncnn that the masks are for, in words
    max_error: float | None
    reached: bool  # if not, nothing is written and `after` is the best that masks gave
    masks: tuple[MaskedLayer, ...]
    spec: Spec  # of the cured model: profile it to see the cured run
    before: Measure
    after: Measure
    inferences: int  # of the search
    saved: Saved | None = None
    verification: Verification | None = None
    warnings: tuple[str, ...] = ()
    verdicts: tuple[Verdict, ...] = ()  # on the required limits; if not `reached`, on those that were missed

    @property
    def holds(self) -> bool:
        """Whether all limits are met, and nothing speaks against that in ncnn. Only then is a file written."""
        return self.reached and not self._objections

    @property
    def _objections(self) -> list[str]:
        failed = [self.verification.text] if self.verification and self.verification.passed is False else []
        return [*failed, *(str(verdict) for verdict in self.verdicts if not verdict.met)]

    def lines(self) -> list[str]:
        """The result in plain text, without the warnings. The first line is the verdict."""
        before, after = format_error(self.before.error), format_error(self.after.error)
        limit = "" if self.max_error is None else f" (limit {format_error(self.max_error)})"
        masks, objections = [f"  {layer}" for layer in self.masks], " ".join(self._objections)
        if not self.reached and isinstance(self.verdicts[0].value, Unjudged):
            return [f"{objections} Nothing was written."]
        if not self.reached:
            return [f"No masks bring {self.config} within the limits. At best, {objections} Nothing was written."]
        if not self.holds:
            tried = ["These masks were tried:", *masks] if masks else []
            return [f"No cure was found for {self.target}. {objections} Nothing was written.", *tried]
        if self.masks:
            emulated = self.before.emulated or self.after.emulated
            lines = [
                f"Masked {counted(len(masks), 'layer')} for {self.target}, found in {self.inferences} inferences:",
                *masks,
                f"Error under {self.config}: {before} before, {after} after{limit}.",
                f"{before_and_after(self.before.samples_ms, self.after.samples_ms, emulated)}, on {self.device}.",
            ]
        else:
            lines = [f"No mask is needed: the error under {self.config} is {before}{limit}."]
        lines += map(str, self.verdicts)
        if self.verification:
            lines.append(self.verification.text)
        if self.saved:
            weights = f"; its weights are {self.saved.weights}" if self.saved.weights else ""
            lines.append(f"Wrote {self.saved.path}{weights}.")
        return lines


@dataclass(frozen=True, kw_only=True)
class Point:
    """One configuration of a sweep."""

    config: str
    device: str
    time_ms: float  # the median
    samples_ms: tuple[float, ...]
    load_ms: float
    error: float
    peak_bytes: int | None = None  # None where the engine does not tell
    top5_agreement: int | None = None
    embedding_cosine: float | None = None
    metrics: dict[str, float] = field(default_factory=dict, hash=False)
    emulated: bool = False  # its time says nothing of a device, and is not ranked
    throttled: bool = False  # its device held the cores below their highest frequency
    software: bool = False  # its GPU is a software driver
    # In a sweep over sizes:
    shape: Shape = ()  # of the largest input
    flops: int | None = None
    spec: Spec | None = field(default=None, hash=False, repr=False)

    @property
    def label(self) -> str:
        return f"{self.config} at {format_shape(self.shape)}" if self.shape else self.config

    @property
    def shown_ms(self) -> float:
        return marked(self.time_ms, self.emulated)


@dataclass(frozen=True)
class Sweep:
    spec: Spec
    baseline: str
    points: tuple[Point, ...]  # the fastest first, and emulated ones last
    skipped: tuple[tuple[str, str], ...] = ()  # a configuration, and why it has no point
    unjudged: str = ""  # why the errors prove nothing, if they do not
    model_figures: Figures = field(default_factory=dict)
    required: tuple[Limit, ...] = ()  # only a point that meets them all can be the best
    left_out: tuple[str, ...] = ()  # a warning for each input that could not be read

    def to_csv(self, path: StrPath) -> None:
        """Writes one row for each configuration."""
        keys = [*SWEEP_COLUMNS, *self.metric_keys, *["shape"] * self.has_sizes]
        rows = (vars(point) | point.metrics | {"shape": format_shape(point.shape)} for point in self.points)
        write_csv(path, keys, (map(row.get, keys) for row in rows))

    @property
    def has_sizes(self) -> bool:
        return any(point.shape for point in self.points)

    @property
    def metric_keys(self) -> list[str]:
        return list(dict.fromkeys(key for point in self.points for key in point.metrics))

    def frontier(self, axis: Axis) -> list[Point]:
        """The points that no other beats in both time and `axis`, the fastest first. None is broken or emulated."""
        frontier, best = [], math.inf
        for point in _by_time(self.within()):
            if (value := getattr(point, axis)) is not None and value < best:
                frontier.append(point)
                best = value
        return frontier

    def within(self, max_error: float | None = None) -> list[Point]:
        return [point for point in self.points if math.isfinite(point.error) and not self.unmet(point, max_error)]

    def unmet(self, point: Point, max_error: float | None = None) -> list[Verdict]:
        renamed = {"total_ms": point.time_ms, "untimed_total_ms": point.time_ms, "output_error": point.error}
        measured = vars(point) | point.metrics | renamed | dict(self.model_figures)
        return unmet(limits_of(max_error, self.required), trusted(measured, self.unjudged, point.emulated))

    def best(self, max_error: float | None = None) -> dict[str, Point]:
        """The winners by "time", "memory" and "error" among the points within `max_error`; empty if none is."""
        points = self.within(max_error)
        rankings = {
            "time": _by_time(points),
            "memory": sorted((point for point in points if point.peak_bytes), key=lambda point: point.peak_bytes or 0),
            "error": sorted(points, key=lambda point: point.error),
        }
        if self.has_sizes:
            rankings = {"time": rankings["time"], "size": sorted(points, key=lambda point: -math.prod(point.shape))}
        return {name: ranking[0] for name, ranking in rankings.items() if ranking}

    def lines(self, max_error: float | None = None) -> list[str]:
        """The winners in plain text."""
        titles = {"time": "Fastest", "memory": "Least memory", "error": "Most accurate", "size": "Largest"}
        lines = []
        for name, point in self.best(max_error).items():
            memory = f", {format_bytes(point.peak_bytes)}" if point.peak_bytes else ""
            figures = f"{format_time(point.shown_ms)}{memory}, error {format_error(point.error)}"
            answers = metrics_text(point.metrics) * self.has_sizes  # a size's error says nothing of its answers
            lines.append(f"{titles[name]}: {point.label} ({figures}{answers and '; '}{answers})")
        if lines:
            return lines
        missed = ((point, self.unmet(point, max_error)) for point in self.points if math.isfinite(point.error))
        if nearest := min(missed, key=lambda pair: (len(pair[1]), pair[0].error), default=None):
            return ["No configuration meets the limits.", *(f"{nearest[0].label}: {miss}" for miss in nearest[1])]
        return ["No configuration gives finite outputs."]


def _by_time(points: list[Point]) -> list[Point]:
    return sorted((point for point in points if not point.emulated), key=lambda point: point.time_ms)


@dataclass(frozen=True, kw_only=True)
class Case:
    """Some layers with their real inputs, as files that stand alone."""

    files: tuple[str, ...]  # the graph, the weights, the inputs, the expected outputs and a note
    layers: tuple[int, ...]
    config: str
    error: float  # of the written files, run again under `config`
    command: str  # shows the difference

    def lines(self) -> list[str]:
        count = counted(len(self.layers), "layer")
        return [
            f"Wrote {count}, with an error of {format_error(self.error)} under {self.config}:",
            *(f"  {file}" for file in self.files),
            f"To see it again: {self.command}",
        ]
