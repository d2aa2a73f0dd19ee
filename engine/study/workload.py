"""What every task works on: an opened model, its dataset, and the blobs to judge."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from ..config import Config
from ..inputs.dataset import Dataset, Given
from ..inputs.sets import files_of
from ..ir.tensor import UNKNOWN, Array
from ..model.checks import resolve_blobs
from ..model.graph import Model
from ..model.spec import AUTO, InputSpec, Spec
from ..results.run import ModelInfo
from ..support.progress import Progress, silent
from .candidate import Candidate
from .describe import describe

if TYPE_CHECKING:
    from .session import Session


@dataclass(frozen=True, eq=False)
class Workload:
    """An opened model with its dataset and the blobs to judge."""

    session: "Session"
    model: Model
    spec: Spec  # names the inputs and the blobs. It names the model too, unless that was rewritten
    given: Given = ()  # a set from Python, in place of the spec's
    samples: Dataset | None = None  # the dataset, if it has been made already

    @cached_property
    def dataset(self) -> Dataset:
        return Dataset.of(self.model, self.spec, self.given) if self.samples is None else self.samples

    @property
    def blobs(self) -> tuple[str, ...]:
        """The blobs whose error counts: those that the spec names, or else the model's outputs."""
        return resolve_blobs(self.model, self.spec.blobs)

    @property
    def blobs_before_detections(self) -> tuple[str, ...]:
        """The judged blobs, with each list of detections replaced by the blobs that it is computed from."""
        blobs, pending, seen, known = list[str](), list(self.blobs[::-1]), set[str](), self.info.blobs
        while pending:
            if (blob := pending.pop()) in seen:
                continue
            seen.add(blob)
            if blob in known and UNKNOWN not in known[blob].shape:
                blobs.append(blob)
            else:
                pending += self.model.producers[blob].inputs[::-1]
        return tuple(blobs)

    @property
    def kept_blobs(self) -> tuple[str, ...]:
        """The blobs that a rewrite must keep, so that it can be judged both by its answers and by plain tensors."""
        return tuple(dict.fromkeys([*self.blobs, *self.blobs_before_detections]))

    @property
    def files(self) -> list[str | Path | None]:
        """Every file that it reads, none of which may be overwritten."""
        return [*files_of(self.spec), self.model.path, (self.model.uncut or self.model).weights_path]

    @cached_property
    def info(self) -> ModelInfo:
        outline = self.dataset.outline
        shapes = {blob: shape for blob, shape in outline.shapes.items() if blob in self.model.inputs}
        key = shapes, outline.warnings, outline.is_failed_guess
        last = self.session.recall(self.model, describe)  # only the last is kept, since it is large
        if last is None or last[0] != key:
            self.session.note(self.model, describe, last := (key, describe(self.model, *key)))
        info: ModelInfo = last[1]
        return replace(info, guesses=outline.guesses, input_count=len(self.dataset))

    def under(self, config: Config) -> Candidate:
        """Returns the model under a configuration, computing the judged blobs."""
        return Candidate(self.model, config, self.spec.blobs, self.session.plans)

    def infer(self, config: Config, progress: Progress = silent) -> dict[str, Array]:
        """Runs the model on the first sample."""
        return self.under(config).infer(self.dataset.first.arrays, progress)

    def with_model(self, model: Model) -> "Workload":
        """Returns the workload with a changed model and the same samples. Assumed input shapes become explicit."""
        gone, guesses = set(self.model.inputs) - set(model.inputs), self.dataset.outline.guesses
        assumed = [InputSpec(blob, shape=shape) for blob, shape in guesses[0].items()] if guesses else []
        inputs = tuple(given for given in dict.fromkeys([*self.spec.inputs, *assumed]) if given.blob not in gone)
        masks = dict(self.spec.masks)
        if len(model.layers) == len(self.model.layers):
            pairs = zip(self.model.layers, model.layers, strict=True)
            masks |= {new.index: new.mask for old, new in pairs if new.mask != old.mask}
        spec = replace(self.spec, inputs=inputs, masks=tuple(sorted(masks.items())))
        return replace(self, model=model, spec=spec, samples=self.dataset)

    def repaired_as(self, model: Model) -> "Workload":
        """Returns the workload with a repaired model. Its samples are read anew, as their shapes may now be known."""
        gone = set(self.model.inputs) - set(model.inputs)
        inputs = tuple(given for given in self.spec.inputs if given.blob not in gone)
        return replace(self, model=model, spec=replace(self.spec, inputs=inputs), samples=None)

    def with_spec(self, spec: Spec) -> "Workload":
        """Returns the same model with other inputs or other judged blobs."""
        return replace(self, spec=spec, samples=None)

    def with_blobs(self, blobs: Sequence[str]) -> "Workload":
        return self.with_spec(replace(self.spec, blobs=tuple(blobs)))

    def before_answers(self) -> "Workload":
        """Returns a workload that compares plain tensors, not boxes or masks, which can be empty or change abruptly."""
        spec = replace(self.spec, blobs=self.blobs_before_detections, task="tensor", decoder=AUTO, value_range=None)
        return replace(self, spec=spec, samples=self.dataset)

    def only(self, name: str) -> "Workload":
        """Returns the workload of one sample. Its spec holds the arrays, if they came from Python."""
        spec = replace(self.spec, only=name, inputs=self.dataset.member(name).specs if self.given else self.spec.inputs)
        return replace(self, spec=spec, given=(), samples=self.dataset.select([name]))
