"""Tries masks on one configuration."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from ..config import Config
from ..formats.widen import widened
from ..judge.limits import Limit, Verdict, unmet
from ..judge.metrics import Metrics
from ..measure.comparator import Visit
from ..runners.ncnn.masks import Masks, completed, misread
from ..runners.runner import Blobs
from ..study.baseline import open_baseline
from ..study.workload import Refitted, Workload
from ..support.shelf import Shelf

_WALK_INFERENCES = 2  # each layer runs on its own inputs, and on the baseline's


@dataclass(frozen=True)
class Candidate:
    """A model with masks, and with the further masks and neutral layers that those need in ncnn."""

    workload: Workload  # if layers were inserted, its spec no longer gives the model
    masks: Masks  # by the old model's layer indices
    places: dict[int, range]  # by old index: the new indices of the layers inserted before it, then its own

    @staticmethod
    def of(workload: Workload, config: Config, masks: Masks) -> "Candidate":
        layers, masks = workload.model.layers, completed(workload.model, config, masks)
        masked = workload.with_masks({index: layers[index].mask | mask for index, mask in masks.items()})
        model, places = widened(masked.model, misread(masked.model, config))
        return Candidate(masked.with_model(model), masks, places)

    @property
    def has_new_layers(self) -> bool:
        return len(self.workload.model.layers) > len(self.places)


@dataclass
class Judge:
    """Tries masks under one configuration, and says whether they meet the limits. It tries no set twice."""

    workload: Workload
    config: Config
    target: Config  # the one being cured, which decides whether the masks are for ncnn's CPU or Vulkan engine
    baseline: Config
    expected: Shelf[Blobs]  # the baseline's outputs, for each of the inputs
    limits: tuple[Limit, ...]
    tick: Callable[[Config, int], None]  # called with the number of inferences that are about to run
    _known: dict[frozenset[tuple[int, int]], Metrics] = field(default_factory=dict)

    @property
    def trials(self) -> int:
        return len(self._known)

    def candidate(self, masks: Masks) -> Candidate:
        return Candidate.of(self.workload, self.target, masks)

    def on(self, config: Config) -> "Judge":
        return replace(self, config=config, _known={})

    def metrics(self, masks: Masks) -> Metrics:
        if (key := frozenset(masks.items())) not in self._known:
            self.tick(self.config, len(self.expected))
            workload = self.candidate(masks).workload
            metrics = workload.metrics()
            with Refitted(workload, self.config) as runners:
                for inputs, expected in zip(workload.inputs(), self.expected, strict=True):
                    metrics.add("", inputs, runners.run(inputs), expected)
            self._known[key] = metrics
        return self._known[key]

    def error(self, masks: Masks) -> float:
        return self.metrics(masks).worst.output_error or 0

    def missed(self, masks: Masks) -> list[Verdict]:
        return unmet(self.limits, self.metrics(masks).accuracy)

    def passes(self, masks: Masks) -> bool:
        return not self.missed(masks)

    def suspects(self, masks: Masks) -> list[int]:
        """The old model's layers that run, those with the largest own error first."""
        self.tick(self.config, _WALK_INFERENCES * len(self.expected))
        candidate, errors = self.candidate(masks), dict[int, float]()
        workload, old = candidate.workload, {place[-1]: index for index, place in candidate.places.items()}

        def observe(visit: Visit) -> None:
            if (index := old.get(visit.layer.index)) is not None:
                errors[index] = max(errors.get(index, 0), *(own.rel_error for own in visit.alone.values()), 0)

        with Refitted(workload, self.config) as runners, open_baseline(workload, str(self.baseline)) as baseline:
            for inputs in workload.inputs():
                baseline.compare(runners.fitting(inputs), inputs, [observe])
        return sorted(errors, key=lambda index: -errors[index])

    def best(self) -> Masks:
        """The masks with the least error among those that were tried."""
        return min(map(dict, self._known), key=self.error, default={})
