"""What `optimize` and `quantize` return: a changed model, measured beside its original."""

from dataclasses import dataclass

from ..judge.limits import Verdict
from ..judge.outcomes import Saved
from ..model.spec import Spec
from ..results.change import before_and_after, time_change
from ..results.metrics import metrics_text
from ..support.phrases import counted
from ..support.units import format_bytes, format_error


@dataclass(frozen=True)
class Cost:
    layers: int
    weight_bytes: int
    peak_bytes: int | None
    samples_ms: tuple[float, ...]


@dataclass(frozen=True, kw_only=True)
class Improvement:
    spec: Spec  # of the written files
    steps: tuple[str, ...]  # what was done, as sentences
    config: str
    device: str
    in_ncnn: bool  # whether the written files were run in real ncnn
    emulated: bool
    before: Cost
    after: Cost
    input_count: int
    error: float | None  # the worst over the inputs, against the original
    mean_error: float | None
    metrics: dict[str, float]
    missed: tuple[Verdict, ...]  # with any, the model is not offered
    original: str = ""  # a graph that can serve as the baseline of the files, while they are in the cache folder
    saved: Saved | None = None
    warnings: tuple[str, ...] = ()

    @property
    def holds(self) -> bool:
        return not self.missed

    def lines(self) -> list[str]:
        """The result in plain text, without the warnings. The first line is the verdict."""
        before, after = self.before, self.after
        where = f"on {self.device}, under {self.config}"
        if self.missed:
            return [f"Nothing was written, since {where}:", *(f"  {verdict}" for verdict in self.missed)]
        change = time_change(before.samples_ms, after.samples_ms, self.emulated)
        times = before_and_after(before.samples_ms, after.samples_ms, self.emulated)
        faster = self.emulated or (change.clear and (change.ratio or 1) < 1)
        figures = [metrics_text(self.metrics)] * bool(self.metrics)
        if self.error is not None:
            mean = f", and {format_error(self.mean_error or 0)} on average" * (self.input_count > 1)
            figures.append(f"error at most {format_error(self.error)}{mean}")
        lines = [
            f"{times}.{'' if faster else ' It is no faster here.'}",
            f"Against the original, on {counted(self.input_count, 'input')}: {', '.join(figures)}.",
            f"Layers: {before.layers:,} before, {after.layers:,} after.",
            f"Weights: {format_bytes(before.weight_bytes)} before, {format_bytes(after.weight_bytes)} after.",
        ]
        if before.peak_bytes and after.peak_bytes:
            lines.append(f"Memory: {format_bytes(before.peak_bytes)} before, {format_bytes(after.peak_bytes)} after.")
        lines.append(f"Measured {where}{'' if self.in_ncnn else ', and not in real ncnn'}.")
        wrote = [f"Wrote {self.saved.path} and {self.saved.weights}."] if self.saved else []
        return [*lines, *(f"  {step}" for step in self.steps), *wrote]
