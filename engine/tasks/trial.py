"""Tries masks on one configuration."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain, groupby

from ..config import Config
from ..formats.widen import widened
from ..measure.comparator import Visit
from ..measure.metrics import Metrics
from ..results.limits import Limit, Verdict, unmet
from ..runners.ncnn.masks import Masks, completed, misread
from ..runners.runner import Blobs, Runner, shapes_of
from ..support.shelf import Shelf
from .baseline import open_baseline
from .workload import Workload

_WALK_INFERENCES = 2  # each layer runs on its own inputs, and on the baseline's


@dataclass(frozen=True)
class Candidate:
    """A model with masks, and with all else that they need in ncnn."""

    workload: Workload  # if layers were inserted, its spec no longer gives the model
    masks: Masks  # by the old model's indices, as are the next
    places: dict[int, range]  # a layer's new index is the last, after those inserted before it

    @staticmethod
    def of(workload: Workload, config: Config, masks: Masks) -> "Candidate":
        layers, masks = workload.model.layers, completed(workload.model, config, masks)
        masked = workload.with_masks({index: layers[index].mask | mask for index, mask in masks.items()})
        model, places = widened(masked.model, misread(masked.model, config))
        return Candidate(masked.with_model(model), masks, places)

    @property
    def has_new_layers(self) -> bool:
        return len(self.workload.model.layers) > len(self.places)


@dataclass(frozen=True)
class Trial:
    config: Config
    baseline: Config
    expected: Shelf[Blobs]  # the baseline's outputs, for each of the inputs

    def _runners(self, workload: Workload) -> Iterator[tuple[Runner, Blobs, Blobs]]:
        pairs = zip(workload.inputs(), self.expected, strict=True)
        for _, alike in groupby(pairs, lambda pair: shapes_of(pair[0])):
            first = next(alike)
            with workload.prepare(self.config, first[0], timed=False) as runner:
                yield from ((runner, inputs, expected) for inputs, expected in chain([first], alike))

    def metrics(self, workload: Workload) -> Metrics:
        metrics = workload.metrics()
        for runner, inputs, expected in self._runners(workload):
            metrics.add("", inputs, runner.run(inputs), expected)
        return metrics

    def suspects(self, candidate: Candidate) -> list[int]:
        """The old model's layers that run, those with the largest own error first."""
        errors: dict[int, float] = {}
        old = {place[-1]: index for index, place in candidate.places.items()}

        def observe(visit: Visit) -> None:
            if (index := old.get(visit.layer.index)) is not None:
                errors[index] = max(errors.get(index, 0), *(own.rel_error for own in visit.alone.values()), 0)

        for runner, inputs, _ in self._runners(candidate.workload):
            with open_baseline(candidate.workload, str(self.baseline)) as baseline:
                baseline.compare(runner, inputs, [observe])
        return sorted(errors, key=lambda index: -errors[index])


@dataclass
class Judge:
    """One engine's verdicts on masks. It tries no set twice."""

    workload: Workload
    target: Config  # whose engine of ncnn the masks are for
    trial: Trial
    limits: tuple[Limit, ...]
    tick: Callable[[Config, int], None]  # told of the inferences that are about to run
    _known: dict[frozenset[tuple[int, int]], Metrics] = field(default_factory=dict)

    @property
    def config(self) -> Config:
        return self.trial.config

    @property
    def trials(self) -> int:
        return len(self._known)

    def candidate(self, masks: Masks) -> Candidate:
        return Candidate.of(self.workload, self.target, masks)

    def on(self, config: Config) -> "Judge":
        return replace(self, trial=replace(self.trial, config=config), _known={})

    def metrics(self, masks: Masks) -> Metrics:
        if (key := frozenset(masks.items())) not in self._known:
            self.tick(self.config, len(self.trial.expected))
            self._known[key] = self.trial.metrics(self.candidate(masks).workload)
        return self._known[key]

    def error(self, masks: Masks) -> float:
        return self.metrics(masks).worst.output_error or 0

    def missed(self, masks: Masks) -> list[Verdict]:
        return unmet(self.limits, self.metrics(masks).accuracy)

    def passes(self, masks: Masks) -> bool:
        return not self.missed(masks)

    def suspects(self, masks: Masks) -> list[int]:
        self.tick(self.config, _WALK_INFERENCES * len(self.trial.expected))
        return self.trial.suspects(self.candidate(masks))

    def best(self) -> Masks:
        return min(map(dict, self._known), key=self.error, default={})
