"""What `fix`, `optimize`, `quantize` and `tune` return. It is light to import, since the window reads it."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from html import escape
from typing import TYPE_CHECKING

from ..config import Mask
from ..judge.limits import Verdict
from ..model.spec import Spec
from ..results.change import Change, before_and_after, change_between
from ..results.exports.tables import notebook_tables
from ..results.metrics import metrics_text
from ..results.run import Run
from ..support.errors import InputError
from ..support.files import StrPath
from ..support.phrases import counted, listed
from ..support.units import format_bytes, format_error

if TYPE_CHECKING:
    from ..model.graph import Model
    from ..study.workload import Workload


def mask_effect(mask: int) -> str:
    """Says what a mask does to its layer, in a few words."""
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
    """A layer that `fix` changed."""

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
class Saved:
    """A changed model's files."""

    path: str
    weights: str | None  # the file to load with it; None: they are seeded
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """A changed model, measured beside its original. It prints as the command's output does."""

    headline: str  # what was done, or why nothing could be
    before: Run
    after: Run
    verdicts: tuple[Verdict, ...]
    spec: Spec  # of the changed model, if the limits were reached
    places: Mapping[int, Sequence[int]]  # for each old layer's index, the indices of the layers in its place
    steps: tuple[str, ...] = ()
    masks: tuple[MaskedLayer, ...] = ()
    verified: bool | None = None  # by real ncnn, on the very bytes; None if that could not be tried
    verification: str = ""  # a sentence on that
    original: str = ""  # a graph that can serve as the baseline of the changed model
    change: Change | None = None  # of the time, if a closer race than that of the two runs has settled it
    advice: str = ""  # what to do next
    saved: Saved | None = None
    warnings: tuple[str, ...] = ()
    workload: "Workload | None" = field(default=None, compare=False)  # it stays in the process that made it

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"workload": None}

    @property
    def reached(self) -> bool:
        """Whether every limit holds and ncnn did not reject the model. Only then can it be saved."""
        return self.verified is not False and all(verdict.met for verdict in self.verdicts)

    @property
    def is_no_faster(self) -> bool:
        """Whether the times could have shown a gain, and do not."""
        change = self.change or change_between(self.before, self.after)
        return not (change.emulated or change.busy or change.is_gain)

    @property
    def model(self) -> "Model":
        """The changed model, or the original if the limits were not reached."""
        assert self.workload
        return self.workload.model

    @property
    def error(self) -> float | None:
        return self.after.output_error

    @property
    def metrics(self) -> dict[str, float]:
        return self.after.metrics

    def save(self, path: StrPath) -> Saved:
        """Writes the graph, and the weights beside it. It refuses a model that failed its checks."""
        from .saving import save

        if not (self.reached and self.workload):
            raise InputError("\n".join(self.lines()))
        return save(self.workload, os.fspath(path))

    def lines(self) -> list[str]:
        """Returns the result in plain text, without the warnings. The first line is the verdict."""
        steps = [f"  {step}" for step in (*self.masks, *self.steps)]
        if not self.reached:
            objections = [self.verification] if self.verified is False else []
            objections += [str(verdict) for verdict in self.verdicts if not verdict.met]
            return [" ".join([self.headline, *objections, "Nothing was written."]), *steps]
        lines = [self.headline, *steps, *self.figures(), *map(str, self.verdicts), self.verification]
        if self.saved:
            lines.append(f"Wrote {' and '.join(filter(None, (self.saved.path, self.saved.weights)))}.")
        return list(filter(None, [*lines, *self.advice.splitlines()]))

    def figures(self) -> list[str]:
        """Returns a line for the time, one for the accuracy, and one for each size that changed."""
        before, after = self.before, self.after
        time = f"{before_and_after(before, after, self.change)}, on {after.device}, under {after.config}."
        if self.is_no_faster and not self.masks:
            time += " It is no faster here."
        errors = f"{format_error(before.error)} before, {format_error(after.error)} after"
        if len(after.inputs) > 1:
            errors += f" at worst, and {format_error(after.mean_error or 0)} on average"
            errors += f", on {counted(len(after.inputs), 'input')}"
        lines = [time, ". ".join(filter(None, [f"Error: {errors}", metrics_text(after.metrics)])) + "."]
        sizes = {
            "Layers": [f"{len(run.info.layers):,}" for run in (before, after)],
            "Weights": [format_bytes(run.info.weight_bytes) for run in (before, after)],
            "Memory": [format_bytes(run.peak_bytes) if run.peak_bytes else "unknown" for run in (before, after)],
        }
        return lines + [f"{name}: {old} before, {new} after." for name, (old, new) in sizes.items() if old != new]

    def __str__(self) -> str:
        return "\n".join([*self.lines(), *self.warnings])

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return f"<pre>{escape(str(self))}</pre>{notebook_tables([self.before, self.after])}"
