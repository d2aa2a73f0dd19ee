"""What every task takes: an opened model, its inputs, and the blobs to judge."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from ..config import Config
from ..formats.edit import changed_masks
from ..formats.load import load, weights_beside
from ..inputs.images import UnreadableImage
from ..inputs.reading import assumed_shapes, input_shapes, input_warnings, read_inputs, shape_key
from ..inputs.sets import Member, members_of, numbered
from ..ir.tensor import UNKNOWN, Array, Shape
from ..judge.metrics import Metrics
from ..model.checks import needed_inputs, resolve_blobs
from ..model.graph import Model
from ..model.rewrite import starting_at
from ..model.shapes import declared_shapes
from ..model.spec import ARRAY_SUFFIXES, InputSpec, Spec
from ..results.run import ModelInfo
from ..runners.registry import prepare
from ..runners.runner import Blobs, Runner, Scanner, shapes_of
from ..support.errors import InputError
from ..support.files import stamp
from ..support.progress import Progress, silent
from .describe import describe

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Workload:
    model: Model
    spec: Spec  # gives the inputs and the blobs. It gives the model too, unless that was rewritten
    lent: Sequence[Sequence[InputSpec]] = ()  # a caller's set, in place of the spec's; it may make each on demand
    unreadable: dict[str, str] = field(default_factory=dict)  # by name, why an input could not be read
    _known_shapes: dict[object, dict[str, Shape]] = field(default_factory=dict)

    @staticmethod
    def open(spec: Spec, progress: Progress = silent) -> "Workload":
        return Opener().open(spec, progress)

    @staticmethod
    def of(model: Model, inputs: Sequence[InputSpec] = (), blobs: Sequence[str] = ()) -> "Workload":
        """For a model that is already open."""
        weights = str(model.weights_path.absolute()) if model.weights_path else None
        masks = tuple(changed_masks(model).items()) if model.source else ()
        path = str(model.path.absolute())
        plugins = tuple(plugin for plugin in model.plugins if isinstance(plugin, str))
        return Workload(model, Spec(path, weights, plugins, tuple(inputs), tuple(blobs), masks))

    @property
    def blobs(self) -> tuple[str, ...]:
        return resolve_blobs(self.model, self.spec.blobs)

    @property
    def blobs_before_detections(self) -> list[str]:
        """The judged blobs, with each list of detections, which may be empty, replaced by what it is made from."""
        blobs, pending, known = dict[str, None](), list(self.blobs), self.info.blobs
        while pending:
            if (blob := pending.pop(0)) in known and UNKNOWN not in known[blob].shape:
                blobs[blob] = None
            else:
                pending[:0] = self.model.producers[blob].inputs
        return list(blobs)

    @property
    def files(self) -> list[str | Path | None]:
        """Every file that it reads, none of which may be overwritten."""
        members = (given.file for member in self._members for given in member.specs)
        return [*self.spec.files, *members, self.model.path, (self.model.uncut or self.model).weights_path]

    @cached_property
    def info(self) -> ModelInfo:
        def described(given: Sequence[InputSpec]) -> ModelInfo:
            shapes, assumed = self._shapes(given), assumed_shapes(self.model, given)
            warnings = input_warnings(self.model, given, shapes)
            if not assumed.reason or not assumed.shapes:
                return describe(self.model, shapes, warnings)
            others = assumed.others()
            info = describe(self.model, shapes, [assumed.warning(self.model, shapes, others), *warnings])
            return info if assumed.follows_photo else replace(info, guesses=(assumed.shapes, *others))

        return replace(next(self._each(described))[1], input_count=self.count)

    @property
    def count(self) -> int:
        """How many inputs the set has, readable or not."""
        return len(self.lent or self._members)

    @property
    def is_made_up(self) -> bool:
        """Whether every input that the judged blobs depend on is made up."""
        return not self.lent and all(
            given.is_made_up for member in self._members for given in member.specs if given.blob in self._needed
        )

    @cached_property
    def first_input(self) -> Blobs:
        """The one that is timed."""
        return next(self._each(self._read))[1]

    def inputs(self) -> Iterator[Blobs]:
        """Each input of the set, read when it is reached."""
        return (inputs for _, inputs in self.named_inputs())

    def named_inputs(self) -> Iterator[tuple[str, Blobs]]:
        return self._each(self._read if self.count > 1 else lambda _: self.first_input)

    def members(self) -> Iterator[Member]:
        for number, specs in enumerate(self.lent, 1):
            yield Member(numbered(number), tuple(specs))
        yield from () if self.lent else self._members

    @cached_property
    def _every_member(self) -> list[Member]:
        spec = self.spec
        found = members_of(self.model, (*spec.implied, *spec.inputs), spec.more_inputs)
        # Of a caller's set, a report keeps one input, under the name that it had there.
        return [replace(found[0], name=spec.only)] if spec.only and spec.is_from_memory else found

    @cached_property
    def _members(self) -> list[Member]:
        if not (found := [member for member in self._every_member if self.spec.only in ("", member.name)]):
            raise InputError(f'"{self.spec.only}" is not among the inputs that are at hand.')
        return found

    def _each(self, read: Callable[[Sequence[InputSpec]], T]) -> Iterator[tuple[str, T]]:
        """Passes over a damaged image, or a folder's file that does not fit, unless that leaves nothing."""
        first_fault, found = None, False
        for member in self.members():
            try:
                value = read(member.specs)
            except InputError as fault:
                if not (member.from_folder or isinstance(fault, UnreadableImage)):
                    raise
                first_fault, self.unreadable[member.name] = first_fault or fault, str(fault)
            else:
                found = True
                yield member.name, value
        if first_fault and not found:
            raise first_fault

    @cached_property
    def _needed(self) -> list[str]:
        return needed_inputs(self.model, self.spec.blobs)

    @cached_property
    def _declared(self) -> dict[str, Shape]:
        return declared_shapes(self.model)

    def _shapes(self, given: Sequence[InputSpec]) -> dict[str, Shape]:
        if (key := shape_key(given, self._declared)) not in self._known_shapes:
            self._known_shapes[key] = input_shapes(self.model, given)
        return self._known_shapes[key]

    def _read(self, given: Sequence[InputSpec]) -> Blobs:
        return read_inputs(self.model, given, self._needed, self._shapes(given))

    @property
    def left_out(self) -> tuple[str, ...]:
        """A warning for each input that has been passed over so far."""
        return tuple(f"{reason} It is left out." for reason in self.unreadable.values())

    def metrics(self) -> Metrics:
        """An empty tally for its task."""
        return Metrics(self.model, self.spec.task, self.spec.decoder)

    @property
    def noun(self) -> str:
        """The word for one of its inputs: "photo" or "input"."""
        files = [str(given.file) for member in self._members[:1] for given in member.specs if given.file]
        return "photo" if any(not file.lower().endswith(ARRAY_SUFFIXES) for file in files) else "input"

    def with_masks(self, masks: Mapping[int, int]) -> "Workload":
        spec = replace(self.spec, masks=tuple(sorted((dict(self.spec.masks) | dict(masks)).items())))
        return Workload(self.model.with_masks(masks), spec, self.lent)

    def with_model(self, model: Model, spec: Spec | None = None) -> "Workload":
        """What the spec says of an input that the new model lacks is left out."""
        spec, gone = spec or self.spec, set(self.model.inputs) - set(model.inputs)
        inputs = tuple(given for given in spec.inputs if given.blob not in gone)
        return Workload(model, replace(spec, inputs=inputs), self.lent, self.unreadable)

    def with_guess_of(self, other: "Workload") -> "Workload":
        """Keeps the shapes that were assumed for `other`, since a changed model might be given different ones."""
        guess = next(iter(other.info.guesses), {})
        shapes = tuple(InputSpec(blob, shape=shape) for blob, shape in guess.items() if blob in self.model.inputs)
        return self.with_model(self.model, replace(self.spec, inputs=(*self.spec.inputs, *shapes))) if shapes else self

    def with_blobs(self, blobs: Sequence[str]) -> "Workload":
        return Workload(self.model, replace(self.spec, blobs=tuple(blobs)), self.lent)

    def only(self, name: str) -> "Workload":
        """With just that input of the set. The folders are not listed again."""
        if self.lent:
            specs = self.lent[[numbered(number + 1) for number in range(self.count)].index(name)]
            return Workload(self.model, replace(self.spec, inputs=tuple(specs), only=name))
        one = Workload(self.model, replace(self.spec, only=name), _known_shapes=self._known_shapes)
        vars(one)["_every_member"] = self._every_member
        return one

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


class Refitted(ExitStack):
    """Runs inputs of any shapes, by preparing a new runner whenever they change. It can be used again after `close`.

    `first` is a runner for the workload's first input that the caller already has, and will close.
    """

    def __init__(self, workload: Workload, config: Config, first: Runner | None = None) -> None:
        super().__init__()
        self._workload, self._config = workload, config
        self._lent = [(shapes_of(workload.first_input), first)] if first else []
        self._own: list[tuple[dict[str, Shape], Runner]] = []

    def fitting(self, inputs: Blobs, progress: Progress = silent) -> Runner:
        for shapes, runner in (*self._lent, *self._own):
            if shapes == shapes_of(inputs):
                return runner
        self.close()
        runner = self.enter_context(self._workload.prepare(self._config, inputs, progress, timed=False))
        self._own.append((shapes_of(inputs), runner))
        self.callback(self._own.clear)
        return runner

    def run(self, inputs: Blobs, observe: Scanner | None = None) -> Blobs:
        return self.fitting(inputs).scan(inputs, observe) if observe else self.fitting(inputs).run(inputs)


class Opener:
    """Keeps the last model open, so that a toggle does not read it again."""

    def __init__(self) -> None:
        self._last: tuple[object, Model] | None = None
        self._masked: tuple[object, Model] | None = None  # the same object again, since caches go by a model's identity

    def open(self, spec: Spec, progress: Progress = silent) -> Workload:
        key = _model_key(spec)
        if self._last is None or self._last[0] != key:
            progress("Opening", 0)
            self._last = self._masked = None
            self._last = key, load(spec.path, spec.weights, spec.plugins, lambda text: progress(text, 0), spec.inputs)
        model = starting_at(self._last[1], (given.blob for given in spec.all_inputs))
        for index, _ in spec.masks:
            if not 0 <= index < len(model.layers):
                raise InputError(f"{model.path}: there is no layer {index} to mask.")
        if spec.masks and (self._masked is None or self._masked[0] != (model.inputs, spec.masks)):
            self._masked = (model.inputs, spec.masks), model.with_masks(dict(spec.masks))
        return Workload(self._last[1], spec).with_model(self._masked[1] if spec.masks and self._masked else model)


def _model_key(spec: Spec) -> object:
    """Equal for specs that open as the same model, masks aside, for as long as its files are unchanged."""
    beside = weights_beside(Path(spec.path)) if Path(spec.path).name else []
    files: list[str | Path] = [spec.path, *spec.plugins, *([spec.weights] if spec.weights else beside)]
    shapes = [(given.blob, given.shape) for given in spec.inputs if given.shape]  # they guide a conversion
    return shapes, [(os.path.abspath(file), stamp(file)) for file in files]
