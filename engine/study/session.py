"""What is worth keeping from one request to the next."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from ..formats.edit import changed_masks
from ..formats.folders import model_path
from ..formats.load import load, weights_beside
from ..formats.metadata import with_metadata
from ..ir.stored import StoredBlobs
from ..measure.ranges import Known
from ..model.graph import Model
from ..model.metadata import METADATA_FILE
from ..model.rewrite import starting_at
from ..model.spec import Spec
from ..results.run import Step
from ..runners.plans import KeptPlans
from ..runners.runner import Blobs
from ..support.errors import InputError
from ..support.files import digest, stamp
from ..support.progress import Progress, silent
from .workload import Workload

Steps = list[tuple[Sequence[str], StoredBlobs]]
"""A baseline's blobs for one sample, layer by layer."""


_MOST_NOTES = 256  # of a model
T = TypeVar("T")


@dataclass
class KnownBaseline:
    """What is known of one baseline on one sample."""

    key: object = None
    steps: Steps | None = None  # if they fit
    expected: Blobs = field(default_factory=dict)  # the judged blobs, once a run has been compared with `steps`
    ranges: Known = field(default_factory=dict)
    walks: dict[object, dict[int, Step]] = field(default_factory=dict)  # by a run's configuration and outputs


class Session:
    """Opens specs, and owns the caches. Those that belong to a model go when the model does."""

    def __init__(self) -> None:
        self.plans = KeptPlans()
        self._baseline = WeakKeyDictionary[Model, KnownBaseline]()  # only the last
        self._notes = WeakKeyDictionary[Model, dict[object, Any]]()
        self._digests: dict[str, tuple[object, str]] = {}  # by path, with the file's stamp
        self._opened: tuple[object, Model] | None = None
        self._masked: tuple[object, Model] | None = None  # kept too, since the caches go by a model's identity

    @staticmethod
    @cache
    def shared() -> "Session":
        """Returns the session of this process: the worker's, or that of a script."""
        return Session()

    def open(self, spec: Spec, progress: Progress = silent) -> Workload:
        """Opens the spec's model, unless it is the last one and its files are unchanged."""
        for path, old in spec.contents:
            if self.digest(path) not in (old, ""):
                raise InputError(f"{path} has changed since this run was measured. Run the model again.")
        spec = replace(spec, path=model_path(spec.path))
        key = _model_key(spec)
        if self._opened is None or self._opened[0] != key:
            progress("Opening", 0)
            self._opened = self._masked = None
            loaded = load(spec.path, spec.weights, spec.plugins, lambda text: progress(text, 0), spec.inputs)
            self._opened = key, with_metadata(loaded, Path(spec.origin).parent) if spec.origin else loaded
        whole = self._opened[1]
        model = starting_at(whole, (given.blob for given in spec.all_inputs))
        gone = set(whole.inputs) - set(model.inputs)
        inputs = tuple(given for given in spec.inputs if given.blob not in gone)
        return Workload(self, self._with_masks(model, spec.masks), replace(spec, inputs=inputs, contents=()))

    def _with_masks(self, model: Model, masks: Sequence[tuple[int, int]]) -> Model:
        if not masks:
            return model
        for index, _ in masks:
            if not 0 <= index < len(model.layers):
                raise InputError(f"{model.path}: there is no layer {index} to mask.")
        if self._masked is None or self._masked[0] != (model.inputs, masks):
            self._masked = (model.inputs, masks), model.with_masks(dict(masks))
        return self._masked[1]

    def baseline(self, model: Model, key: object) -> KnownBaseline:
        """Returns what is known of a model's baseline. Asking with another key forgets it."""
        if model not in self._baseline or self._baseline[model].key != key:
            self._baseline.clear()
            self._baseline[model] = KnownBaseline(key)
        return self._baseline[model]

    def recall(self, model: Model, key: object) -> Any:
        """Returns what `note` was given under this key, or None."""
        return self._notes.get(model, {}).get(key)

    def note(self, model: Model, key: object, value: object) -> None:
        """Keeps a small fact about a model, which most toggles do not change. The oldest make room."""
        notes = self._notes.setdefault(model, {})
        notes[key] = value
        if len(notes) > _MOST_NOTES:
            del notes[next(iter(notes))]

    def remembered(self, model: Model, key: object, compute: Callable[[], T]) -> T:
        """Recalls a fact, or else computes and notes it."""
        value: T = self.recall(model, key)
        if value is None:
            self.note(model, key, value := compute())
        return value

    def digest(self, path: str) -> str:
        """Returns a checksum of a file, which is read again only if it was written to."""
        if path not in self._digests or self._digests[path][0] != stamp(path):
            self._digests[path] = stamp(path), digest(path)
        return self._digests[path][1]

    def contents(self, files: Iterable[str | Path | None]) -> tuple[tuple[str, str], ...]:
        """Returns each of the files with its checksum, for a run to remember."""
        paths = dict.fromkeys(os.path.abspath(file) for file in files if file and os.path.isfile(file))
        return tuple((path, self.digest(path)) for path in paths)


def spec_of(model: Model) -> Spec:
    """Returns the spec that opens a model which is already open."""
    weights = str(model.weights_path.absolute()) if model.weights_path else None
    masks = tuple(changed_masks(model).items()) if model.source else ()
    plugins = tuple(plugin for plugin in model.plugins if isinstance(plugin, str))
    return Spec(str(model.path.absolute()), weights, plugins, masks=masks)


def _model_key(spec: Spec) -> object:
    """Returns a value that is equal for specs that open as the same model, masks aside, until its files change."""
    beside = weights_beside(Path(spec.path)) if Path(spec.path).name else []
    files: list[str | Path] = [spec.path, *spec.plugins, *([spec.weights] if spec.weights else beside)]
    files.append(Path(spec.origin or spec.path).parent / METADATA_FILE)
    shapes = [(given.blob, given.shape) for given in spec.inputs if given.shape]  # they guide a conversion
    return shapes, [(os.path.abspath(file), stamp(file)) for file in files]
