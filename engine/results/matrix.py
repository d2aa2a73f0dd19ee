"""Runs as the columns of a table of layers: what tells them apart, what each cell holds, and which may be compared.

The window's Compare view, the terminal, the HTML report and `--matrix` all show this.
"""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from enum import Enum
from pathlib import Path

from ..config import OPTIONS, Config
from ..ir.tensor import format_shape
from ..support.errors import InputError
from ..support.units import Unit, marked
from .run import Run, Step

NOISE = 1e-5
"""An error under this is the last bits of fp32, and not worth ranking."""

_TELLING_VALUES = ("precision", "storage", "isa", "conv")  # they need no key beside them
_COLDEST, _HOTTEST = -4, -1  # powers of ten, of an error


class Measure(Enum):
    """What the cells hold. The value is its name for people."""

    TIME = "Time"
    MEMORY = "Memory"
    ERROR = "Error"
    OWN_ERROR = "Own error"

    @property
    def is_error(self) -> bool:
        return self in (Measure.ERROR, Measure.OWN_ERROR)

    @property
    def unit(self) -> Unit:
        return {Measure.TIME: Unit.MILLISECONDS, Measure.MEMORY: Unit.BYTES}.get(self, Unit.ERROR)

    def of_step(self, step: Step) -> float | None:
        if self is Measure.TIME:
            return step.time_ms
        if self is Measure.MEMORY:
            return memory_of(step)
        return step.rel_error if self is Measure.ERROR else step.local_rel_error

    def of_steps(self, steps: Iterable[Step]) -> float | None:
        """Returns the sum of their costs, or the worst of their errors."""
        known = [value for step in steps if (value := self.of_step(step)) is not None]
        if not known:
            return None
        return max(known) if self.is_error else sum(known)

    def of_run(self, run: Run) -> float | None:
        """Returns the whole model's figure. Its own error is that of the layer which has the most."""
        if self is Measure.OWN_ERROR:
            return self.of_steps(run.steps)
        return {Measure.TIME: run.total_ms, Measure.MEMORY: run.peak_bytes, Measure.ERROR: run.output_error}[self]

    def text(self, value: float | None, run: Run) -> str:
        if self.is_error and value == 0:
            return "identical"
        return self.unit.format(marked(value, run.emulated) if value and self is Measure.TIME else value)

    def heat(self, value: float | None, largest: float) -> float:
        """Returns how much a value stands out, from 0 to 1. `largest` is the greatest cost in view."""
        if not value:
            return 0
        if self.is_error:
            return min(max((math.log10(value) - _COLDEST) / (_HOTTEST - _COLDEST), 0), 1)
        return min(value / largest, 1) if largest else 0


def memory_of(step: Step) -> int | None:
    """Returns the bytes of a step's weights, outputs and workspace."""
    weights, outputs, workspace = step.weight_bytes, step.allocated_bytes, step.workspace_bytes
    if weights is None and outputs is None and workspace is None:
        return None
    return (weights or 0) + (outputs or 0) + (workspace or 0)


def headers(runs: Sequence[Run]) -> list[list[str]]:
    """Returns for each run a word for each thing in which the runs differ; or else for its engine."""
    facts = list(map(_facts, runs))
    values = {key: {each[key] for each in facts if each[key] or key not in OPTIONS} for key in (facts[:1] or [{}])[0]}
    keys = [key for key, found in values.items() if len(found) > 1]
    return [[each[key] for key in keys or ["engine"]] for each in facts]


def short_names(runs: Sequence[Run]) -> list[list[str]]:
    """Returns the `headers` as a sentence needs them, without the options that are at their defaults."""
    return [[word for word in words if word and not word.endswith((" auto", " off"))] for words in headers(runs)]


def _facts(run: Run) -> dict[str, str]:
    blobs, config, engine = run.info.blobs, Config(), run.config
    with suppress(InputError):  # an imported log has no configuration
        config = Config.parse(run.config)
        engine = config.engine
    settings = {key: _setting(key, config) for key in OPTIONS}
    files = [given.file for given in (run.subject.inputs if run.subject else ()) if given.file]
    return {
        "name": run.name,
        "model": Path(run.model.removesuffix(".bin")).stem,
        "masks": "masked" if run.subject and run.subject.masks else "",
        "shape": ", ".join(format_shape(blobs[blob].shape) for blob in run.info.inputs[:1] if blob in blobs),
        "input": Path(files[0]).name if files else "",
        "engine": engine,
        **settings,
    }


def _setting(key: str, config: Config) -> str:
    value = getattr(config, key)
    if not config.traits.has(key):
        return ""
    if key in _TELLING_VALUES and value != "auto":
        return str(value)
    return f"{key} {'auto' if value is None else value}"


def anchor_of(runs: Sequence[Run]) -> Run:
    """Returns the run whose inputs and baseline decide which errors stand side by side.

    It is the first of the most runs that share them. Runs that have errors come first, and then the user's own inputs.
    """
    groups: list[list[Run]] = []
    for run in runs:
        if group := next((group for group in groups if has_same_inputs(run, group[0])), None):
            group.append(run)
        else:
            groups.append([run])
    return max(groups, key=lambda group: (group[0].output_error is not None, not group[0].made_up, len(group)))[0]


def stands_beside(run: Run, anchor: Run) -> bool:
    """Whether a run has the anchor's input size, and is not on a made-up input while the anchor has the user's own."""
    return run.shape == anchor.shape and (anchor.made_up or anchor.imported or not run.made_up)


def has_same_inputs(run: Run, other: Run) -> bool:
    """Whether two runs' errors of the whole model are comparable: they have one baseline, and one set of inputs."""
    ours, theirs = ([_input_key(side, result.name) for result in side.inputs] for side in (run, other))
    return run.baseline == other.baseline and (ours == theirs if ours and theirs else _is_fed_alike(run, other))


def has_same_photo(run: Run, other: Run) -> bool:
    """Whether two runs' errors of each layer are comparable: they have one baseline, and are of one input."""
    if not (run.inputs and other.inputs):
        return has_same_inputs(run, other)
    ours, theirs = (_input_key(side, side.shown_input) for side in (run, other))
    return run.baseline == other.baseline and ours == theirs


def _input_key(run: Run, name: str) -> object:
    """Returns a value that is equal for equal inputs: their sketch, which also tells their preprocessing."""
    result = next((result for result in run.inputs if result.name == name), None)
    if result is None or result.fingerprint is None:
        return name, run.subject and run.subject.inputs
    return [
        (sketch.shape, f"{sketch.norm:.5g}", f"{sum(sketch.sums):.3g}") for sketch in result.fingerprint.inputs.values()
    ]


def _is_fed_alike(run: Run, other: Run) -> bool:
    return (run.subject and run.subject.all_inputs) == (other.subject and other.subject.all_inputs)


def identical_note(runs: Iterable[Run]) -> str:
    """Returns a caution if equal results among these runs come from our kernels, since ncnn's need not agree."""
    if any(not (run.imported or Config.parse(run.config).traits.is_ncnn) for run in runs):
        return "What is identical on Layerscope's own kernels may differ slightly in ncnn."
    return ""
