"""A finished run, arranged for the findings to read, and the phrases that they share."""

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from ..config import Config
from ..judge.pairing.walk import Pairing
from ..measure.ranges import HALF_MAX
from ..model.behaviour import Behaviour, behaviour
from ..model.graph import Layer, Model
from ..results.run import Finding, Importance, Run, Step, layer_steps
from ..study.probes import Probes
from ..study.workload import Workload
from ..support.phrases import counted
from ..support.units import format_time, marked

FP16_ENDS = f"and fp16 ends at {HALF_MAX:.0f}."

_NOTABLE_SHARE = 0.05
"""The share of a run's time below which a cost is not worth a change to the model."""


@dataclass(frozen=True)
class Evidence:
    """Everything that is known of one run, from which its findings are drawn."""

    workload: Workload
    run: Run
    baseline: Config = field(default_factory=Config)  # has the baseline's precision, also if that is a file
    pairing: Pairing | None = None  # with that file
    probes: Probes = field(default_factory=Probes)
    mergeable: Container[int] = ()  # the indices of the layers that `optimize` would remove

    @property
    def model(self) -> Model:
        return self.workload.model

    @cached_property
    def blobs(self) -> tuple[str, ...]:
        return self.workload.blobs

    @cached_property
    def config(self) -> Config:
        return Config.parse(self.run.config)

    @cached_property
    def layers(self) -> dict[int, Step]:
        """The rows of the layers that ran, by index, in the model's order."""
        rows = layer_steps(self.run)
        return {layer.index: rows[layer.index] for layer in self.model.ancestors(self.blobs)}

    @property
    def judged(self) -> list[Step]:
        """The rows of the layers that make the judged blobs."""
        return [self.layers[self.model.producers[blob].index] for blob in self.blobs]

    def layer(self, step: Step) -> Layer:
        assert step.layer_index is not None
        return self.model.layers[step.layer_index]

    def behaviour(self, step: Step) -> Behaviour:
        """Returns how ncnn runs the layer on a phone, in the run's kind of fp16 or else in ncnn's default."""
        layer, blobs = self.layer(step), self.run.info.blobs
        shapes = [blobs[blob].shape for blob in layer.inputs] if blobs.keys() >= {*layer.inputs} else []
        return behaviour(layer, self.config.in_fp16, shapes)

    def parents(self, step: Step) -> list[Step]:
        """Returns the rows of the layers that feed this one. A fused layer is replaced by its own parents."""
        parents, pending, seen = [], list(self.layer(step).inputs[::-1]), set[int]()
        while pending:
            layer = self.model.producers[pending.pop()]
            if layer.index in seen:
                continue
            seen.add(layer.index)
            if self.layers[layer.index].nonfinite is None:
                pending += layer.inputs[::-1]
            else:
                parents.append(self.layers[layer.index])
        return parents


def with_findings(run: Run, findings: Iterable[Finding]) -> Run:
    """Returns the run with these findings in place of its own, the most important first."""
    return replace(run, findings=tuple(sorted(findings, key=Finding.rank)))


def named(step: Step) -> str:
    return f'{step.type} "{step.layer}"' if step.type else f'"{step.layer}"'


def also(steps: Sequence[Step]) -> str:
    """Returns a sentence that says that the same holds for the steps after the first, or "" if there are none."""
    if len(steps) < 3:
        return "".join(f" The same holds for {named(step)}." for step in steps[1:])
    return f" The same holds for {counted(len(steps) - 1, 'more layer')}, such as {named(steps[1])}."


def magnitude(value: float) -> str:
    return f"{value:,.0f}" if 100 <= value < 1e6 else f"{value:.3g}"


def peak(step: Step) -> float:
    """Returns the largest magnitude in the layer's outputs, in fp32."""
    return HALF_MAX / step.headroom if step.headroom else 0.0


def share_of(steps: Iterable[Step]) -> float:
    return sum(step.time_share or 0 for step in steps)


def cost_of(steps: Sequence[Step]) -> str:
    share = f"{share_of(steps):.0%}" if share_of(steps) >= 0.01 else "under 1%"
    time = marked(sum(step.time_ms or 0 for step in steps), any(step.emulated for step in steps))
    return f"{format_time(time)}, {share} of the run"


def by_cost(steps: Iterable[Step]) -> Importance:
    return Importance.NOTABLE if share_of(steps) >= _NOTABLE_SHARE else Importance.ORDINARY
