"""What every task takes: an opened model, its inputs, and the blobs to judge."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from ..config import Config
from ..formats.edit import changed_masks
from ..formats.inputs import input_shapes, input_warnings, read_inputs
from ..formats.load import load, weights_beside
from ..ir.tensor import Array
from ..model.checks import needed_inputs, resolve_blobs
from ..model.graph import Model
from ..model.spec import InputSpec, Spec
from ..results.run import ModelInfo
from ..runners.registry import prepare
from ..runners.runner import Blobs, Runner, shapes_of
from ..support.errors import InputError
from ..support.files import stamp
from ..support.progress import Progress, silent
from .describe import describe


@dataclass(frozen=True, eq=False)
class Workload:
    model: Model
    spec: Spec  # gives the inputs and the blobs. It gives the model too, unless that was rewritten

    @staticmethod
    def open(spec: Spec, progress: Progress = silent) -> "Workload":
        return Opener().open(spec, progress)

    @staticmethod
    def of(model: Model, inputs: Sequence[Sequence[InputSpec]] = (), blobs: Sequence[str] = ()) -> "Workload":
        """For a model that is already open. `inputs` has an entry for each input of the set."""
        first, *more = map(tuple, inputs or [()])
        weights = str(model.weights_path.absolute()) if model.weights_path else None
        masks = tuple(changed_masks(model).items()) if model.source else ()
        path = str(model.path.absolute())
        return Workload(model, Spec(path, weights, model.plugin_files, first, tuple(blobs), masks, tuple(more)))

    @property
    def blobs(self) -> tuple[str, ...]:
        return resolve_blobs(self.model, self.spec.blobs)

    @property
    def files(self) -> list[str | Path | None]:
        """All that it reads."""
        return [*self.spec.files, self.model.path, self.model.weights_path]

    @cached_property
    def info(self) -> ModelInfo:
        given = self.spec.inputs
        return describe(self.model, input_shapes(self.model, given), input_warnings(self.model, given))

    @cached_property
    def first_input(self) -> Blobs:
        """The one that is timed."""
        return self._read(())

    def inputs(self) -> Iterator[Blobs]:
        """Each input of the set, read when it is reached."""
        yield self.first_input
        yield from map(self._read, self.spec.more_inputs)

    def _read(self, overrides: Sequence[InputSpec]) -> Blobs:
        return read_inputs(self.model, (*self.spec.inputs, *overrides), needed_inputs(self.model, self.spec.blobs))

    def with_masks(self, masks: Mapping[int, int]) -> "Workload":
        spec = replace(self.spec, masks=tuple(sorted((dict(self.spec.masks) | dict(masks)).items())))
        return Workload(self.model.with_masks(masks), spec)

    def with_blobs(self, blobs: Sequence[str]) -> "Workload":
        return Workload(self.model, replace(self.spec, blobs=tuple(blobs)))

    def prepare(
        self, config: Config, inputs: Blobs | None = None, progress: Progress = silent, timed: bool = True
    ) -> Runner:
        """For the shapes of `inputs`, by default of the first."""
        shapes = shapes_of(self.first_input if inputs is None else inputs)
        return prepare(self.model, config, shapes, self.spec.blobs, progress, timed)

    def infer(self, config: Config, inputs: Blobs | None = None, progress: Progress = silent) -> dict[str, Array]:
        inputs = self.first_input if inputs is None else inputs
        with self.prepare(config, inputs, progress, timed=False) as runner:
            progress("Running", 1)
            return runner.run(inputs)


class Opener:
    """Keeps the last model open, so that a toggle does not read it again."""

    def __init__(self) -> None:
        self._last: tuple[object, Model] | None = None

    def open(self, spec: Spec, progress: Progress = silent) -> Workload:
        key = _model_key(spec)
        if self._last is None or self._last[0] != key:
            progress("Opening", 0)
            self._last = None
            self._last = key, load(spec.path, spec.weights, spec.plugins, lambda text: progress(text, 0), spec.inputs)
        model = self._last[1]
        for index, _ in spec.masks:
            if not 0 <= index < len(model.layers):
                raise InputError(f"{model.path}: there is no layer {index} to mask.")
        return Workload(model.with_masks(dict(spec.masks)) if spec.masks else model, spec)


def _model_key(spec: Spec) -> object:
    """Equal for specs that open as the same model, masks aside, for as long as its files are unchanged."""
    beside = weights_beside(Path(spec.path)) if Path(spec.path).name else []
    files: list[str | Path] = [spec.path, *spec.plugins, *([spec.weights] if spec.weights else beside)]
    shapes = [(given.blob, given.shape) for given in spec.inputs if given.shape]  # they guide a conversion
    return shapes, [(os.path.abspath(file), stamp(file)) for file in files]
