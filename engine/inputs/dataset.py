"""The samples that a model is fed. They are read one at a time, when they are reached."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeVar

from ..ir.tensor import Array, Shape
from ..model.checks import check_request, needed_inputs
from ..model.graph import Model
from ..model.metadata import as_exported
from ..model.shapes import declared_shapes
from ..model.spec import InputSpec, Spec
from ..support.errors import InputError, Problem
from .assumed import Assumed
from .images import UnreadableImage
from .likeness import Likeness
from .reading import input_warnings, read_inputs, shape_key, shapes_and_assumption
from .sets import Member, members_of, numbered

T = TypeVar("T")

_LEAST_STRIDE, _MOST_HELD = 4, 12

Given = Sequence[Sequence[InputSpec]]
"""A set that came from Python: the arrays of each sample. It may make each item on demand."""


@dataclass(frozen=True, eq=False)
class Sample:
    """The arrays of one inference, and where each came from."""

    name: str
    arrays: Mapping[str, Array]
    sources: Mapping[str, InputSpec]  # by blob: its file, and how its picture was fitted

    @property
    def made_up(self) -> list[str]:
        """The inputs for which the user gave no values."""
        return [blob for blob in self.arrays if self.sources.get(blob, InputSpec()).is_made_up]


@dataclass(frozen=True)
class Outline:
    """What is known of a dataset's first sample without reading its values."""

    shapes: dict[str, Shape]
    warnings: tuple[Problem, ...]
    guesses: tuple[dict[str, Shape], ...]  # the shapes that were assumed, then others that fit
    is_failed_guess: bool = False  # no shapes were found that fit


class _Reader:
    """Turns files into arrays of the shapes and types that a model's inputs have."""

    def __init__(self, model: Model, blobs: Sequence[str]) -> None:
        self._model, self._blobs, self._declared = model, blobs, declared_shapes(model)
        self._known_shapes: dict[object, tuple[dict[str, Shape], Assumed]] = {}

    def _shapes(self, member: Member) -> tuple[dict[str, Shape], Assumed]:
        if (key := shape_key(member.specs, self._declared)) not in self._known_shapes:
            self._known_shapes[key] = shapes_and_assumption(self._model, member.specs)
        return self._known_shapes[key]

    @cached_property
    def _needed(self) -> list[str]:
        return needed_inputs(self._model, self._blobs)

    def sample(self, member: Member) -> Sample:
        shapes, assumed = self._shapes(member)
        arrays = read_inputs(self._model, member.specs, self._needed, shapes)
        if not assumed.fits:  # a runner would refuse them too, but as if the user had given them
            check_request(self._model, shapes, self._blobs, guessed=True)
        return Sample(member.name, arrays, {source.blob: source for source in member.specs})

    def outline(self, member: Member) -> Outline:
        shapes, assumed = self._shapes(member)
        warnings = tuple(input_warnings(self._model, member.specs, shapes))
        if not assumed.reason or not assumed.shapes:
            return Outline(shapes, warnings, ())
        others = assumed.others()
        guesses = () if assumed.follows_photo else (assumed.shapes, *others)
        return Outline(shapes, (assumed.warning(self._model, shapes, others), *warnings), guesses, not assumed.fits)


@dataclass(frozen=True, eq=False)
class Dataset:
    """Named samples, which suit any model with the same inputs as the one that they were made for."""

    names: tuple[str, ...]
    member: Callable[[str], Member]  # gives the files or the arrays of the sample with that name
    _reader: _Reader
    unreadable: dict[str, str] = field(default_factory=dict)  # by name, why a sample was passed over

    @staticmethod
    def of(model: Model, spec: Spec, given: Given = ()) -> "Dataset":
        """Returns the samples that `spec` names, or else those that were `given` from Python."""
        reader = _Reader(model, spec.blobs)
        if given:
            numbers = {numbered(number + 1): number for number in range(len(given))}
            return Dataset(tuple(numbers), lambda name: Member(name, tuple(given[numbers[name]])), reader)
        members = {
            member.name: replace(member, specs=tuple(as_exported(each, model.metadata) for each in member.specs))
            for member in members_of(model, spec.inputs, spec.more_inputs)
        }
        if spec.only and spec.is_from_memory:  # a report keeps one sample of a set from Python, under its name there
            members = {spec.only: replace(next(iter(members.values())), name=spec.only)}
        whole = Dataset(tuple(members), members.__getitem__, reader)
        return whole.select([spec.only]) if spec.only else whole

    def select(self, names: Sequence[str]) -> "Dataset":
        """Returns a dataset of just these samples."""
        if missing := set(names) - set(self.names):
            raise InputError(f'"{min(missing)}" is not among the inputs that are at hand.')
        return self if tuple(names) == self.names else replace(self, names=tuple(names))

    def split_for_judging(self) -> "tuple[Dataset, Dataset]":
        """Splits the samples into those to calibrate on, and a few unlike them that are held back to judge the result.

        Blank samples and exact copies are left out, as are near copies of those that are held back.
        """
        by_digest: dict[object, tuple[str, Likeness]] = {}
        for sample in self:
            if not (likeness := Likeness.of(sample.arrays)).is_blank:
                by_digest.setdefault(likeness.digest, (sample.name, likeness))
        if not (likenesses := dict(by_digest.values())):
            return self, self.select([])
        originals: list[str] = []
        for name, likeness in likenesses.items():
            if not any(likeness.is_near(likenesses[other]) for other in originals):
                originals.append(name)
        held = self.select(originals).hold_back()[1].names
        if not held and len(originals) > 1:
            held = (originals[-1],)
        rest = [name for name, x in likenesses.items() if not any(x.is_near(likenesses[other]) for other in held)]
        return self.select(rest), self.select(held)

    def hold_back(self) -> "tuple[Dataset, Dataset]":
        """Splits off every fourth sample, or fewer in a large set. Returns the rest, and those that were split off."""
        stride = max(_LEAST_STRIDE, -(-len(self) // _MOST_HELD))
        held = self.names[stride - 1 :: stride]
        return self.select([name for name in self.names if name not in held]), self.select(held)

    def __len__(self) -> int:
        """Counts the samples, readable or not."""
        return len(self.names)

    def __iter__(self) -> Iterator[Sample]:
        return iter([self.first]) if len(self) == 1 else self._each(self._reader.sample)

    @cached_property
    def first(self) -> Sample:
        """The first readable sample, which is the one that is timed."""
        return next(self._each(self._reader.sample))

    @cached_property
    def outline(self) -> Outline:
        return next(self._each(self._reader.outline))

    @cached_property
    def is_made_up(self) -> bool:
        """Whether the user gave no values for any input that is needed."""
        return all(len(sample.made_up) == len(sample.arrays) for sample in self)

    def _each(self, read: Callable[[Member], T]) -> Iterator[T]:
        """Reads each sample, skipping damaged images and a folder's unfit files. It raises only if none can be read."""
        first_fault, found = None, False
        for member in map(self.member, self.names):
            try:
                value = read(member)
            except InputError as fault:
                if not (member.from_folder or isinstance(fault, UnreadableImage)):
                    raise
                first_fault, self.unreadable[member.name] = first_fault or fault, str(fault)
            else:
                found = True
                yield value
        if first_fault and not found:
            raise first_fault
