"""Any number of runs side by side, with their layers matched. The runs may be of different models."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from weakref import WeakKeyDictionary

from ..config import NO_BASELINE, REFERENCE, Config, names_a_file
from ..model.changes import Diff
from ..support.errors import InputError
from .matrix import has_same_photo
from .run import ModelInfo, Run, Step, layer_steps


@dataclass(frozen=True, eq=False)
class Entry:
    """A run, and the number by which the user knows it."""

    number: int
    run: Run
    from_report: bool = False
    measured: Run | None = None  # the run itself, while `run` has the errors of another input than the worst

    @property
    def as_measured(self) -> Run:
        return self.measured or self.run

    @property
    def may_run_again(self) -> bool:
        """Not if a report names a file as its baseline: it may be a stranger's, and must not make us open files."""
        return not (self.from_report and names_a_file(self.run.baseline))

    @property
    def baseline(self) -> str:
        """What further work on the run is measured against."""
        baseline = self.run.baseline
        return baseline if baseline not in ("", NO_BASELINE) and self.may_run_again else REFERENCE.name

    @property
    def label(self) -> str:
        return f"#{self.number} {self.run.name or self.run.config}{' (int8)' if self.is_int8 else ''}"

    @cached_property
    def is_int8(self) -> bool:
        return self.run.is_int8

    @cached_property
    def config(self) -> Config | None:
        """None for an imported log, which has no configuration."""
        try:
            return Config.parse(self.run.config)
        except InputError:
            return None

    @cached_property
    def layer_steps(self) -> dict[int, Step]:
        """Each layer's own row, by its index in the run's model."""
        return layer_steps(self.run)


@dataclass(frozen=True, eq=False)
class Comparison:
    """The first of `entries` is the current run, and the others stand beside it. Layer indices are `model`'s."""

    model: ModelInfo | None = None
    entries: tuple[Entry, ...] = ()
    diff: Diff | None = None  # from an older model to `model`
    _steps: WeakKeyDictionary[Entry, dict[int, Step]] = field(default_factory=WeakKeyDictionary, repr=False)
    _without_errors: WeakKeyDictionary[Entry, dict[int, Step]] = field(default_factory=WeakKeyDictionary, repr=False)
    _related: WeakKeyDictionary[Entry, bool] = field(default_factory=WeakKeyDictionary, repr=False)

    def with_model(self, model: ModelInfo | None) -> "Comparison":
        """The matches are kept if only shapes, masks or weights differ."""
        return replace(self, model=model) if same_graph(model, self.model) else Comparison(model, self.entries)

    def with_entries(self, entries: Iterable[Entry]) -> "Comparison":
        return replace(self, entries=tuple(entries))

    def with_diff(self, diff: Diff | None) -> "Comparison":
        """Runs of the older model are then matched by the diff's pairs of layers."""
        return Comparison(self.model, self.entries, diff)

    @property
    def current(self) -> Entry | None:
        return self.entries[0] if self.entries else None

    @property
    def compared(self) -> Entry | None:
        """The run from which the current one's changes are counted."""
        return self.entries[1] if len(self.entries) > 1 else None

    @property
    def title(self) -> str:
        """Such as "#3 vs #1, #2"."""
        numbers = [f"#{entry.number}" for entry in self.entries]
        return " vs ".join(filter(None, (*numbers[:1], ", ".join(numbers[1:]))))

    @cached_property
    def _comparable(self) -> WeakKeyDictionary[Entry, bool]:
        return WeakKeyDictionary()

    def _is_comparable(self, entry: Entry) -> bool:
        """Whether any run's errors are of the current run's photo and baseline."""
        if self.current is None or entry is self.current:
            return True
        if entry not in self._comparable:
            self._comparable[entry] = has_same_photo(entry.run, self.current.run)
        return self._comparable[entry]

    @property
    def current_steps(self) -> dict[int, Step]:
        return self.steps(self.current)

    @property
    def compared_steps(self) -> dict[int, Step]:
        return self.steps(self.compared)

    def steps(self, entry: Entry | None) -> dict[int, Step]:
        """Returns `matched` rows to set beside the current run's. Errors of another photo or baseline are left out."""
        if entry is None or self._is_comparable(entry):
            return self.matched(entry)
        if entry not in self._without_errors:
            self._without_errors[entry] = {at: without_errors(step) for at, step in self.matched(entry).items()}
        return self._without_errors[entry]

    def matched(self, entry: Entry | None) -> dict[int, Step]:
        """Returns any run's row for each layer that it shares with the model, by the layer's index."""
        if entry is None or self.model is None:
            return {}
        if entry not in self._steps:
            own = entry.layer_steps
            if not same_graph(self.model, entry.run.info):
                exact = self.diff if self.diff and self.diff.old == entry.run.info.path else None
                pairs = exact.pairs if exact else match_layers(self.model, entry.run.info)
                own = {index: own[twin] for index, twin in pairs.items() if twin in own}
            self._steps[entry] = own
        return self._steps[entry]

    def layer_indices(self, entry: Entry) -> dict[int | None, int]:
        """Maps the `layer_index` of a run's steps to the index of the same layer in the model."""
        return {step.layer_index: layer for layer, step in self.matched(entry).items()}

    def is_related(self, entry: Entry) -> bool:
        """Whether the run is of the model's file, or at least half of the smaller model's layers are in both."""
        model, other = self.model, entry.run.info
        if model is None or model.path == other.path:
            return True
        if entry not in self._related:
            pairs = match_layers(model, other).items()
            shared = sum(model.layers[index].type == other.layers[twin].type for index, twin in pairs)
            self._related[entry] = 2 * shared >= min(len(model.layers), len(other.layers))
        return self._related[entry]


def without_errors(step: Step) -> Step:
    return replace(step, max_abs_error=None, rel_error=None, local_rel_error=None, cosine=None, int8_error=None)


def same_graph(first: ModelInfo | None, second: ModelInfo | None) -> bool:
    """Whether two models have the same layers and connections."""
    if first is None or second is None or first is second:
        return first is second
    return len(first.layers) == len(second.layers) and all(
        a.name == b.name and a.type == b.type and a.inputs == b.inputs and a.outputs == b.outputs
        for a, b in zip(first.layers, second.layers, strict=True)
    )


def match_layers(model: ModelInfo, other: ModelInfo) -> dict[int, int]:
    """For the layers of `model` that have one, the index of their counterpart in `other`.

    Names match first. What is left matches by output blob, which survives renaming and ncnnoptimize's merging.
    """
    by_name = {layer.name: layer.index for layer in reversed(other.layers)}
    by_blob = {blob: layer.index for layer in other.layers for blob in layer.outputs}
    matches: dict[int, int] = {}
    taken: set[int] = set()
    by_names = ((layer.index, by_name.get(layer.name)) for layer in model.layers)
    by_blobs = ((layer.index, by_blob.get(blob)) for layer in model.layers for blob in layer.outputs)
    for index, match in (*by_names, *by_blobs):
        if match is not None and index not in matches and match not in taken:
            matches[index] = match
            taken.add(match)
    return matches
