"""What is known about a model and its runs, as immutable data that needs neither the files nor the device.

The fields of `Step` are the report's columns: the table, the terminal, the CSV and the JSON all derive from them.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, fields, replace
from enum import StrEnum
from math import prod
from os.path import basename
from typing import Any

from ..config import ENGINES
from ..ir.tensor import UNKNOWN, DType, Shape, format_shape
from ..model.metadata import Metadata
from ..model.spec import Context, Spec
from ..support.errors import Problem, Remedy, Severity
from ..support.phrases import counted
from ..support.records import updated
from ..support.units import Unit, marked
from .fingerprint import Fingerprint

_HEAVY_FLOPS, _HEAVY_VALUES = 8e9, 60e6  # either takes NumPy about half a second
_FIRST_SENTENCE = re.compile(r'(?:"[^"]*"|[^"])*?[.?](?= )')  # a full stop within a quoted name does not end it


@dataclass(frozen=True)
class WeightInfo:
    name: str
    shape: Shape
    encoding: str
    bytes: int  # in the file


@dataclass(frozen=True)
class LayerInfo:
    index: int
    type: str
    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    parameters: dict[str, str] = field(default_factory=dict)  # by name; by number if the type is unknown
    weights: tuple[WeightInfo, ...] = ()
    flops: int | None = None
    mask: int = 0
    line: int | None = None
    text: str = ""

    @property
    def weight_bytes(self) -> int:
        return sum(block.bytes for block in self.weights)

    def per_axis(self, name: str) -> list[str]:
        """Returns its kernel, stride or dilation, outermost extent first. Global and adaptive pooling have none."""
        if "yes" in (self.parameters.get("global_pooling"), self.parameters.get("adaptive")):
            return []
        return [self.parameters[key] for axis in "dhw" if (key := f"{name}_{axis}") in self.parameters]


@dataclass(frozen=True)
class BlobInfo:
    shape: Shape
    dtype: DType


@dataclass(frozen=True)
class ModelInfo:
    name: str
    path: str
    weights_path: str | None  # None: the weights are seeded
    layers: tuple[LayerInfo, ...]
    blobs: dict[str, BlobInfo]  # those whose shape is known
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    problems: tuple[Problem, ...] = ()
    input_count: int = 1  # the size of the set
    guesses: tuple[dict[str, Shape], ...] = ()  # the input shapes that were assumed, then others that fit
    metadata: Metadata | None = None  # an export's, if it is applied
    cut_at: tuple[str, ...] = ()  # the inputs that are inner blobs of the file's graph
    stale_hints: tuple[int, ...] = ()  # the layers whose shape hints do not fit these shapes
    states: tuple[str, ...] = ()  # the inputs that hold what earlier inferences left
    context: Context | None = None  # of a language model

    @property
    def errors(self) -> list[Problem]:
        return [problem for problem in self.problems if problem.severity is Severity.ERROR]

    @property
    def unshaped_inputs(self) -> tuple[str, ...]:
        """The inputs for which the user has yet to give a shape."""
        return tuple(blob for blob in self.inputs if blob not in self.blobs)

    @property
    def flops(self) -> int:
        return sum(layer.flops or 0 for layer in self.layers)

    @property
    def uncounted(self) -> int:
        """How many layers `flops` leaves out, for want of a shape or a type."""
        return sum(layer.flops is None and bool(layer.outputs) for layer in self.layers)

    @property
    def weight_bytes(self) -> int:
        return sum(layer.weight_bytes for layer in self.layers)

    @property
    def values(self) -> int:
        """How many values all blobs of known shape hold. A Split makes none."""
        made = (self.blobs.get(blob) for layer in self.layers if layer.type != "Split" for blob in layer.outputs)
        return sum(prod(blob.shape) for blob in made if blob and UNKNOWN not in blob.shape)

    @property
    def is_heavy(self) -> bool:
        """Whether the model is slow to run, told by its work so that a busy machine gives the same report."""
        return self.flops > _HEAVY_FLOPS or self.values > _HEAVY_VALUES


class Kind(StrEnum):
    LAYER = "layer"
    CONVERT = "convert"
    UPLOAD = "upload"
    DOWNLOAD = "download"
    OTHER = "other"


SETUP, RECORDING, WAITING, UNPLACED = "setup", "recording", "waiting", "unplaced"
"""The `layer` of those rows of the kind OTHER that ncnn has on Vulkan, beside the remainder."""


@dataclass(frozen=True)
class Column:
    label: str
    unit: Unit
    help: str


def _column(label: str, unit: Unit, help: str) -> Any:
    return field(default={Unit.TEXT: "", Unit.FLAG: False}.get(unit), metadata={"column": Column(label, unit, help)})


@dataclass(frozen=True, kw_only=True)
class Step:
    """One row of a run. A conversion or a transfer names the layer that it serves, and the blob that it moves."""

    kind: Kind = field(metadata={"column": Column("Kind", Unit.TEXT, "A layer, or work done between layers")})
    layer_index: int | None = _column("#", Unit.NUMBER, "The layer's position in the model, from 0")
    layer: str = _column("Layer", Unit.TEXT, "The layer's name")
    type: str = _column("Type", Unit.TEXT, "The layer's type")
    output: str = _column("Output", Unit.TEXT, "The blobs that the step writes")
    shape: str = _column("Shape", Unit.TEXT, "Their shapes, outermost extent first")
    engine: str = _column("Engine", Unit.TEXT, "The engine that really ran the step")
    kernel: str = _column("Kernel", Unit.TEXT, "The kernels that ran")
    precision: str = _column("Precision", Unit.TEXT, "The precision that it really computed in")
    pack: int | None = _column("Pack", Unit.NUMBER, "How many channels of the output are interleaved")
    storage: str = _column("Storage", Unit.TEXT, "Where the output is stored")
    time_ms: float | None = _column("Time", Unit.MILLISECONDS, "The median of the timed runs")
    time_min_ms: float | None = _column("Fastest", Unit.MILLISECONDS, "The minimum of the timed runs")
    time_p95_ms: float | None = _column("95th percentile", Unit.MILLISECONDS, "The 95th percentile of the timed runs")
    time_share: float | None = _column("Share", Unit.SHARE, "The step's share of the run's time")
    flops: int | None = _column("FLOPs", Unit.OPERATIONS, "Operations of the direct algorithm; a multiply-add is 2")
    gflops: float | None = _column("GFLOP/s", Unit.NUMBER, "Those operations over the median time")
    weight_bytes: int | None = _column("Weights", Unit.BYTES, "The weights, as the engine stores them")
    output_bytes: int | None = _column("Output size", Unit.BYTES, "The outputs, as the engine stores them")
    workspace_bytes: int | None = _column("Workspace", Unit.BYTES, "Scratch memory that lives only during the step")
    live_bytes: int | None = _column("Live blobs", Unit.BYTES, "All blobs that are alive at the step")
    max_abs_error: float | None = _column("Largest error", Unit.ERROR, "The largest difference from the baseline")
    rel_error: float | None = _column("Error", Unit.ERROR, "‖a − b‖ / ‖b‖ against the baseline, inherited error too")
    local_rel_error: float | None = _column(
        "Own error", Unit.ERROR, "The error when this layer alone is given the baseline's inputs"
    )
    cosine: float | None = _column("Cosine", Unit.COSINE, "The cosine of the angle between the blob and the baseline's")
    nonfinite: int | None = _column("Non-finite", Unit.NUMBER, "How many values are NaN or infinite")
    note: str = _column("Note", Unit.TEXT, "Why the step fell back, or where it was merged")
    headroom: float | None = _column(
        "Headroom", Unit.NUMBER, "How many times the output's largest value in fp32 fits into fp16's limit, 65504"
    )
    underflow_share: float | None = _column(
        "Underflow", Unit.SHARE, "The share of the output's values in fp32 that lie under fp16's least normal, 6.1e-5"
    )
    saturated_share: float | None = _column("Saturated", Unit.SHARE, "The share of values that int8 clips at ±127")
    int8_error: float | None = _column("int8 error", Unit.ERROR, "The layer in int8 against the same layer in fp32")
    emulated: bool = _column("Emulated", Unit.FLAG, "Whether the step gives another machine's values, but not its time")
    dispatches: int | None = _column("Dispatches", Unit.NUMBER, "How many shaders ncnn launched for it on the GPU")

    # Saved in the JSON, but not columns.
    samples_ms: tuple[float, ...] = ()
    transformed_bytes: int = 0  # how much of `weight_bytes` a transform, such as Winograd's, added
    traffic_bytes: int = 0  # the inputs, weights and outputs of its kernels, each counted once
    idle: bool = False  # it only hands on values, and no kernel runs

    # Not saved, like every field that is not compared.
    pace: tuple[float, ...] = field(default=(), compare=False)  # that of its run
    busy: bool = field(default=False, compare=False)  # as its run is
    shapes: tuple[Shape, ...] = field(default=(), compare=False)  # what `shape` spells
    winograd_tile: int = field(default=0, compare=False)  # the side of its output tiles, if it uses Winograd
    largest_sum: float | None = field(default=None, compare=False)  # its accumulator's peak, if near fp16's limit
    largest_transformed: float = field(default=0, compare=False)  # the same for its input in ncnn's Winograd

    @staticmethod
    def of(layer: LayerInfo, note: str = "") -> "Step":
        """A layer's row, before anything is measured."""
        output = ";".join(layer.outputs)
        return Step(
            kind=Kind.LAYER, layer_index=layer.index, layer=layer.name, type=layer.type, output=output, note=note
        )

    def shown(self, key: str) -> Any:
        """A column's value for people: a step that is no layer says what it is, and equal shapes stand once."""
        if key == "type" and self.kind is not Kind.LAYER:
            return f"({self.kind})"
        return ";".join(map(format_shape, dict.fromkeys(self.shapes))) if key == "shape" else _shown(self, key)

    def shaped(self, shapes: Iterable[Shape]) -> "Step":
        shapes = tuple(shapes)
        return updated(self, shapes=shapes, shape=";".join(map(format_shape, shapes)))

    @property
    def allocated_bytes(self) -> int | None:
        """`output_bytes`, unless the outputs are their input's memory, as a Split's and a view's are."""
        return 0 if self.output_bytes and (self.type == "Split" or (self.idle and self.kernel)) else self.output_bytes

    @property
    def lane(self) -> str:
        """Where a timeline draws it: one of `LANES`."""
        if self.kind in (Kind.UPLOAD, Kind.DOWNLOAD):
            return "Transfers"
        return "GPU" if self.on_gpu and self.kind is not Kind.OTHER else "CPU"

    @property
    def on_gpu(self) -> bool:
        return self.engine in ENGINES and ENGINES[self.engine].on_gpu


LANES = ("CPU", "GPU", "Transfers")
COLUMNS: dict[str, Column] = {item.name: item.metadata["column"] for item in fields(Step) if item.metadata}


@dataclass(frozen=True)
class Allocation:
    """A blob's or a workspace's place in an arena, from `first_step` to `last_step` inclusive."""

    name: str  # the blob; empty for a workspace, and for a value inside a layer
    arena: str
    offset: int
    bytes: int
    padding_bytes: int  # the part of `bytes` that holds no value
    first_step: int
    last_step: int
    workspace: bool = False


class Importance(StrEnum):
    SERIOUS = "serious"
    NOTABLE = "notable"
    ORDINARY = "ordinary"


OFFERED = "offered"
"""The topic of the finding that lists the probes that were not run."""


@dataclass(frozen=True)
class Finding:
    topic: str  # a stable word for its kind, such as "nonfinite"
    importance: Importance
    text: str  # plain sentences
    layer_index: int | None = None
    fixable: bool = False  # per-layer masks may cure it
    saves_ms: float | None = None  # the most that acting on it could save
    remedy: Remedy | None = None

    @property
    def headline(self) -> str:
        """The first sentence of `text`."""
        first = _FIRST_SENTENCE.match(self.text)
        return first[0] if first else self.text

    @property
    def detail(self) -> str:
        """The sentences after the headline."""
        return self.text.removeprefix(self.headline).lstrip()

    def rank(self) -> int:
        return list(Importance).index(self.importance)


@dataclass(frozen=True)
class Conditions:
    """A device's state, before loading and after timing. What it does not tell is None."""

    ncnn: str  # the version
    cores: str  # those that ncnn was bound to before it chose its kernels; "auto" if to none
    threads: int
    mhz_before: float | None = None  # of the fastest of those cores
    mhz_after: float | None = None
    celsius_before: float | None = None  # of the processor's hottest sensor
    celsius_after: float | None = None
    throttled: bool | None = None  # the system held the cores below their highest frequency

    def __str__(self) -> str:
        pairs = ("MHz", self.mhz_before, self.mhz_after), ("°C", self.celsius_before, self.celsius_after)
        parts = [counted(self.threads, "thread") + ("" if self.cores == "auto" else f" on {self.cores} cores")]
        parts += [f"{before:.0f} → {after:.0f} {unit}" for unit, before, after in pairs if before and after]
        if self.throttled is None:
            parts.append("throttling unknown")
        elif self.throttled:
            parts.append("throttled")
        return ", ".join(parts)


@dataclass(frozen=True)
class InputResult:
    """How one input of a set fared against the baseline."""

    name: str
    output_error: float | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    fingerprint: Fingerprint | None = None  # in a profile


@dataclass(frozen=True)
class Opinion:
    """What real ncnn, or our imitation of it, gives where one of our engines has run in 16 bits."""

    config: str
    version: str = ""  # of real ncnn
    figures: dict[str, float] = field(default_factory=dict)  # the errors and metrics, under the keys of limits
    failure: str = ""  # why it gave no outputs


@dataclass(frozen=True, kw_only=True, repr=False)
class Run:
    """One model under one configuration. A figure that was not measured is None."""

    model: str
    config: str
    device: str
    load_ms: float | None = None
    first_run_ms: float | None = None
    total_ms: float | None = None  # the median wall time of the runs that gave the rows
    untimed_total_ms: float | None = None  # the same without per-step clocks
    peak_bytes: int | None = None
    steps: tuple[Step, ...] = ()

    info: ModelInfo
    name: str = ""  # given by the user
    subject: Spec | None = None  # how to run it again
    baseline: str = ""
    made_up: bool = False  # the user gave no input, so one was made up
    output_error: float | None = None  # the worst `rel_error` of the judged blobs
    top5_agreement: int | None = None  # how many of the baseline's five best classes it shares, if it gives scores
    embedding_cosine: float | None = None  # its cosine similarity to the baseline's, if it gives an embedding
    task: str = ""  # as given, or as guessed
    decoder: str = ""  # for the task "detect"
    box_extras: str = ""  # what else it tells of each box: "masks", "keypoints" or "angles"
    task_guessed: bool = False  # neither the user nor an export's metadata named the task
    metrics: dict[str, float] = field(default_factory=dict, hash=False)  # over the set; those that could be judged
    inputs: tuple[InputResult, ...] = field(default=(), hash=False)
    shown_input: str = ""  # the name of the one whose errors the steps hold: as measured, the worst
    samples_ms: tuple[float, ...] = ()  # the wall times behind `total_ms`
    pace: tuple[float, ...] = ()  # the machine's best and usual µs for a fixed piece of work, timed between the runs
    allocations: tuple[Allocation, ...] = ()
    findings: tuple[Finding, ...] = ()  # the most important first
    emulated: bool = False  # some of its steps are emulated, so its times say nothing of a device
    unjudged: str = ""  # why its errors prove nothing, if they do not
    int8_error: float | None = None  # of the outputs of a quantized model, against itself in float
    conditions: Conditions | None = None  # on a device
    software: bool = False  # its GPU is a software driver
    counts: dict[str, tuple[int, int]] = field(default_factory=dict, hash=False)  # behind each share: part and whole
    unreadable: dict[str, str] = field(default_factory=dict, hash=False)  # by name, why an input was left out
    opinions: tuple[Opinion, ...] = field(default=(), hash=False)
    contents: tuple[tuple[str, str], ...] = ()  # each file that it read, with a digest
    seeded: bool = False  # the user's model has no weights file, so its errors are not those of a trained one
    misread: str = ""  # why ncnn would reject the model here, or compute something else from it
    busy: bool = False  # other programs disturbed its times, so they are never ranked
    nonfinite: bool = False  # its outputs hold NaN or infinity, on some input
    marginal: int = 0  # answers that rounding has tipped, which the metrics count as kept
    value_range: tuple[float, float] | None = None  # black and white, for the task "image"
    ncnn_version: str = ""  # of the real ncnn that ran, as it names itself
    shaders_ms: float | None = None  # the part of `load_ms` in which the GPU's driver compiled ncnn's shaders
    dispatch_ms: float | None = None  # the GPU's time for one of ncnn's dispatches that has next to no work
    unclocked: str = ""  # why its layers have no times, if they have none

    def __repr__(self) -> str:
        figures = {
            key: HEADLINES[key].unit.format(self.shown(key)) for key in ("total_ms", "peak_bytes", "output_error")
        }
        known = ", ".join(f"{HEADLINES[key].label.lower()} {text}" for key, text in figures.items() if text)
        return f"<Run of {self.model} on {self.config}: {known}>"

    def _repr_html_(self) -> str:
        from .exports.tables import notebook_tables  # which imports this module

        return notebook_tables([self])

    @property
    def time_ms(self) -> float:
        """The time of a warm inference, without the cost of per-step clocks if that is known."""
        return self.untimed_total_ms or self.total_ms or 0.0

    @property
    def error(self) -> float:
        """`output_error`, or 0 if there is no baseline."""
        return self.output_error or 0.0

    @property
    def mean_error(self) -> float | None:
        errors = [result.output_error for result in self.inputs if result.output_error is not None]
        return sum(errors) / len(errors) if errors else None

    @property
    def shape(self) -> Shape:
        """The shape of the largest input."""
        return max((self.info.blobs[x].shape for x in self.info.inputs if x in self.info.blobs), key=prod, default=())

    @property
    def winograd_bytes(self) -> int:
        """The weights that Winograd's transform adds."""
        return sum(step.transformed_bytes for step in self.steps if step.winograd_tile)

    @property
    def is_int8(self) -> bool:
        return any(step.precision == "int8" for step in self.steps)

    @property
    def measured_spec(self) -> Spec | None:
        """`subject`, for computing the run's values again: it refuses files that have changed since."""
        return self.subject and replace(self.subject, contents=self.contents)

    def shown(self, key: str) -> Any:
        """A field's value for people."""
        return _shown(self, key)

    @property
    def input_name(self) -> str:
        """The name of the input whose errors the steps hold. Empty if it is not known."""
        files = (basename(given.file) for given in (self.subject.inputs if self.subject else ()) if given.file)
        return "made up" if self.made_up else self.shown_input or " + ".join(files)

    @property
    def throttled(self) -> bool | None:
        """None unless it ran on a device that shows the limit on its cores' frequency."""
        return self.conditions.throttled if self.conditions else None

    @property
    def imported(self) -> bool:
        """Whether it was read from a log."""
        return self.load_ms is None and self.total_ms is not None


def layer_steps(run: Run) -> dict[int, Step]:
    """Each layer's own row, by the layer's index."""
    return {step.layer_index: step for step in run.steps if step.kind is Kind.LAYER and step.layer_index is not None}


def _shown(timed: Step | Run, key: str) -> Any:
    value = getattr(timed, key)
    return marked(value, timed.emulated) if key in _TIMES and value else value


HEADLINES = {
    "total_ms": Column("Time", Unit.MILLISECONDS, "The median wall time of the runs that gave the rows"),
    "untimed_total_ms": Column("Without clocks", Unit.MILLISECONDS, "The same without a clock for each step"),
    "first_run_ms": Column("First run", Unit.MILLISECONDS, "The first inference after loading"),
    "load_ms": Column("Load", Unit.MILLISECONDS, "Planning, reading the weights, and building the kernels"),
    "peak_bytes": Column("Peak memory", Unit.BYTES, "Weights, blobs and workspace at the high-water mark"),
    "output_error": Column("Output error", Unit.ERROR, "The worst relative L2 error of the judged blobs"),
}
"""The fields of `Run` that sum it up."""

_TIMES = {key for key, column in (COLUMNS | HEADLINES).items() if column.unit is Unit.MILLISECONDS}
