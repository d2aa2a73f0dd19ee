"""Tries masks on one configuration: here, or in a process of its own where a crash must cost nothing else."""

import math
import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, TypeVar

from ..config import Config
from ..engines import prepare
from ..graph import Model
from ..problems import EngineError, Error
from ..results import Kind
from ..runner import Blobs, Runner
from ..subject import Subject
from ..tensor import Shape
from .compare import difference
from .masks import Masks
from .opening import open_model
from .ranges import HALF_MAX, largest

T = TypeVar("T")


def shapes_of(inputs: Blobs) -> dict[str, Shape]:
    return {blob: values.shape for blob, values in inputs.items()}


def worst_error(outputs: Blobs, expected: Blobs) -> float:
    """Of the blobs that both have."""
    return max((difference(outputs[blob], expected[blob]).rel_error for blob in outputs if blob in expected), default=0)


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
    subject: Subject
    config: Config
    baseline: Config
    inputs: tuple[Blobs, ...]
    expected: tuple[Blobs, ...]  # the baseline's, for each of the inputs

    def prepare(self, masks: Masks, inputs: Blobs, walk_only: bool = True) -> Runner:
        model = open_model(self.subject)
        model = model.with_masks({index: model.layers[index].mask | mask for index, mask in masks.items()})
        return prepare(model, self.config, shapes_of(inputs), self.subject.blobs, walk_only=walk_only)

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
        model = open_model(self.subject)
        for runner, inputs, _ in self._runners(masks):
            idle = {x.layer_index for x in runner.steps if x.kind is Kind.LAYER and x.pack and x.kernel in ("", "view")}
            with prepare(model, self.baseline, shapes_of(inputs), self.subject.blobs, walk_only=True) as teacher:
                for visit in runner.walk(inputs, teacher.walk(inputs)):
                    index = visit.layer.index
                    errors[index] = max(errors.get(index, 0), worst_error(visit.alone, visit.expected))
                    if index in idle and any(HALF_MAX < largest(x) < math.inf for x in visit.expected.values()):
                        carriers.add(index)
        return Survey(errors, frozenset(carriers if self.config.precision.startswith("fp16") else ()))


def apart(function: Callable[..., T], *arguments: Any) -> T:
    """`function(*arguments)` in a new process. If that crashes, this raises `EngineError`."""
    command = [sys.executable, "-P", "-c", f"from {__name__} import _serve; _serve()"]
    done = subprocess.run(command, input=pickle.dumps((function, arguments)), capture_output=True, check=False)
    if done.returncode:
        raise EngineError(f"its process ended with status {done.returncode}")
    result: T | Error = pickle.loads(done.stdout)
    if isinstance(result, Error):
        raise result
    return result


def _serve() -> None:
    with os.fdopen(os.dup(1), "wb") as answer:
        os.dup2(2, 1)  # drivers and plugins print as they like
        function, arguments = pickle.load(sys.stdin.buffer)
        try:
            result = function(*arguments)
        except Error as error:
            result = error
        pickle.dump(result, answer)
    os._exit(0)  # some Vulkan drivers crash when they are unloaded
