"""Tries masks on one configuration."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from ..config import Config
from ..measure.difference import worst_error
from ..measure.ranges import HALF_MAX, largest
from ..model.graph import Model
from ..model.spec import Spec
from ..results.run import Kind
from ..runners.ncnn.masks import Masks
from ..runners.registry import prepare
from ..runners.runner import Blobs, Runner, shapes_of
from .workload import open_model


def infer_once(model: Model, config: Config, inputs: Blobs, blobs: Sequence[str] | None) -> Blobs:
    with prepare(model, config, shapes_of(inputs), blobs, walk_only=True) as runner:
        return runner.run(inputs)


@dataclass(frozen=True)
class Survey:
    """What one walk beside the baseline tells of each layer, by index."""

    own_errors: dict[int, float]
    carriers: frozenset[int]  # the layers that do no work, and hand on values beyond fp16


@dataclass(frozen=True)
class Trial:
    spec: Spec
    config: Config
    baseline: Config
    inputs: tuple[Blobs, ...]
    expected: tuple[Blobs, ...]  # the baseline's, for each of the inputs

    def prepare(self, masks: Masks, inputs: Blobs, walk_only: bool = True) -> Runner:
        model = open_model(self.spec)
        model = model.with_masks({index: model.layers[index].mask | mask for index, mask in masks.items()})
        return prepare(model, self.config, shapes_of(inputs), self.spec.blobs, walk_only=walk_only)

    def _runners(self, masks: Masks) -> Iterator[tuple[Runner, Blobs, Blobs]]:
        for _, alike in groupby(zip(self.inputs, self.expected, strict=True), lambda pair: shapes_of(pair[0])):
            pairs = list(alike)
            with self.prepare(masks, pairs[0][0]) as runner:
                yield from ((runner, inputs, expected) for inputs, expected in pairs)

    def error(self, masks: Masks) -> float:
        return max(worst_error(runner.run(inputs), expected) for runner, inputs, expected in self._runners(masks))

    def survey(self, masks: Masks) -> Survey:
        errors: dict[int, float] = {}
        carriers = set()
        model = open_model(self.spec)
        for runner, inputs, _ in self._runners(masks):
            idle = {x.layer_index for x in runner.steps if x.kind is Kind.LAYER and x.pack and x.kernel in ("", "view")}
            with prepare(model, self.baseline, shapes_of(inputs), self.spec.blobs, walk_only=True) as teacher:
                for visit in runner.walk(inputs, teacher.walk(inputs)):
                    index = visit.layer.index
                    errors[index] = max(errors.get(index, 0), worst_error(visit.alone, visit.expected))
                    if index in idle and any(HALF_MAX < largest(x) < math.inf for x in visit.expected.values()):
                        carriers.add(index)
        return Survey(errors, frozenset(carriers if self.config.precision.startswith("fp16") else ()))
