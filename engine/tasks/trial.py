"""Tries masks on one configuration."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import TypeVar

from ..config import Config
from ..measure.comparator import Visit
from ..measure.difference import worst_error
from ..measure.ranges import HALF_MAX
from ..measure.statistics import largest
from ..model.spec import Spec
from ..runners.ncnn.masks import Masks
from ..runners.registry import prepare
from ..runners.runner import Blobs, Runner, shapes_of
from ..support.errors import InputError
from ..support.process import Worker
from ..support.progress import Progress, silent
from .baseline import open_baseline
from .workload import Workload

T = TypeVar("T")


@dataclass(frozen=True)
class Survey:
    """What one walk beside the baseline tells of each layer, by index."""

    own_errors: dict[int, float]
    carriers: frozenset[int]  # the layers that do no work, and hand on values beyond fp16


@dataclass(frozen=True)
class Trial:
    workload: Workload
    config: Config
    baseline: Config
    expected: tuple[Blobs, ...]  # the baseline's outputs, for each of the inputs

    def masked(self, masks: Masks) -> Workload:
        layers = self.workload.model.layers
        return self.workload.with_masks({index: layers[index].mask | mask for index, mask in masks.items()})

    def _runners(self, masks: Masks) -> Iterator[tuple[Runner, Blobs, Blobs]]:
        pairs = zip(self.workload.inputs(), self.expected, strict=True)
        for shapes, alike in groupby(pairs, lambda pair: shapes_of(pair[0])):
            with prepare(self.masked(masks).model, self.config, shapes, self.workload.blobs, timed=False) as runner:
                yield from ((runner, inputs, expected) for inputs, expected in alike)

    def error(self, masks: Masks) -> float:
        return max(worst_error(runner.run(inputs), expected) for runner, inputs, expected in self._runners(masks))

    def survey(self, masks: Masks) -> Survey:
        errors: dict[int, float] = {}
        large, idle = set[int](), set[int | None]()

        def observe(visit: Visit) -> None:
            index = visit.layer.index
            errors[index] = max(errors.get(index, 0), worst_error(visit.alone, visit.expected))
            if index in idle and any(HALF_MAX < largest(x) < math.inf for x in visit.expected.values()):
                large.add(index)

        for runner, inputs, _ in self._runners(masks):
            idle = {step.layer_index for step in runner.steps if step.idle}
            with open_baseline(self.workload, str(self.baseline)) as baseline:
                baseline.compare(runner, inputs, [observe])
        return Survey(errors, frozenset(large if self.config.precision.startswith("fp16") else ()))

    def apart(self, worker: Worker, method: Callable[["Trial", Masks], T], masks: Masks) -> T:
        """Calls one of its methods in `worker`, where a crash costs nothing else."""
        if not self.workload.model.source:
            raise InputError("the model has no files that another process could open")
        parts = self.workload.spec, self.config, self.baseline, self.expected
        result: T = worker.call(_reopened, method, *parts, masks)
        return result


def _reopened(
    method: Callable[[Trial, Masks], T],
    spec: Spec,
    config: Config,
    baseline: Config,
    expected: tuple[Blobs, ...],
    masks: Masks,
    progress: Progress = silent,
) -> T:
    return method(Trial(Workload.open(spec), config, baseline, expected), masks)
