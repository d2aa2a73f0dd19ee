"""A model under a configuration, and its runners."""

from contextlib import ExitStack
from dataclasses import dataclass, field

from ..config import Config
from ..ir.tensor import Array, Shape
from ..judge.answers.reader import TIE
from ..model.graph import Model
from ..model.rewrite import without_suppression
from ..runners.plans import KeptPlans
from ..runners.registry import prepare
from ..runners.runner import Blobs, Runner, Scanner, shapes_of
from ..support.progress import Progress, silent


@dataclass(frozen=True)
class Candidate:
    """A model under a configuration, which is what a study runs."""

    model: Model
    config: Config
    blobs: tuple[str, ...] = ()  # to compute; none: the model's outputs
    plans: KeptPlans | None = field(default=None, compare=False)  # the session's

    def key(self, inputs: Blobs) -> object:
        """Returns what tells its runner for these inputs from the other runners of its model."""
        return self.config, self.blobs, *shapes_of(inputs).items()

    def prepare(self, inputs: Blobs, progress: Progress = silent, timed: bool = False) -> Runner:
        """Builds a runner for the shapes of `inputs`. One that is not `timed` may hold less memory."""
        return prepare(self.model, self.config, self.shapes(inputs), self.blobs, progress, timed, self.plans)

    def shapes(self, inputs: Blobs) -> dict[str, Shape]:
        """Returns the shapes of those `inputs` that its model takes."""
        return {blob: values.shape for blob, values in inputs.items() if blob in self.model.inputs}

    def infer(self, inputs: Blobs, progress: Progress = silent) -> dict[str, Array]:
        """Runs one inference, and keeps no runner."""
        with self.prepare(inputs, progress) as runner:
            progress("Running", 1)
            return runner.run(inputs)

    def unsuppressed(self, blob: str, inputs: Blobs) -> Array:
        """Returns a detection layer's boxes before non-maximum suppression, with those just under its threshold."""
        loose = Candidate(without_suppression(self.model, blob, TIE), self.config, (blob,))
        return loose.infer(inputs)[blob].reshape(-1, 6)


class RunnerPerShape(ExitStack):
    """Runs a candidate on inputs of any shapes, preparing again whenever they change, or after `close`."""

    def __init__(self, candidate: Candidate) -> None:
        super().__init__()
        self.candidate = candidate
        self._prepared: list[tuple[dict[str, Shape], Runner]] = []  # at most one; `close` empties it
        self._first_run: tuple[Runner, float] | None = None

    def runner(self, inputs: Blobs, progress: Progress = silent, timed: bool = False) -> Runner:
        """Returns a runner that fits `inputs`."""
        if not self._prepared or self._prepared[0][0] != shapes_of(inputs):
            self.close()
            runner = self.enter_context(self.candidate.prepare(inputs, progress, timed))
            self._prepared.append((shapes_of(inputs), runner))
            self.callback(self._prepared.clear)
        return self._prepared[0][1]

    def started(self, inputs: Blobs, progress: Progress = silent) -> tuple[Runner, float]:
        """Returns a runner that is fit for timing, and the time of its first inference, which it makes only once."""
        is_prepared = self._prepared and self._prepared[0][0] == shapes_of(inputs)
        if not (is_prepared and self._first_run):
            self.close()
            runner = self.runner(inputs, progress, timed=True)
            try:
                self._first_run = runner, runner.timed(inputs)
            except BaseException:
                self.close()
                raise
            self.callback(setattr, self, "_first_run", None)
        return self._first_run

    def run(self, inputs: Blobs, observe: Scanner | None = None) -> Blobs:
        return self.runner(inputs).scan(inputs, observe) if observe else self.runner(inputs).run(inputs)
