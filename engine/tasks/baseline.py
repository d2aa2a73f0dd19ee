"""What errors are measured against. Every task opens its baseline here, and reuses it over a set of inputs."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack

from ..config import AUTO_BASELINE, NO_BASELINE, REFERENCE, Config
from ..ir.tensor import Shape
from ..measure.comparator import Observer, Stream, compare
from ..runners.runner import Blobs, Runner, Scanner, shapes_of
from ..support.errors import InputError
from ..support.progress import Progress, portion, silent
from .workload import Workload

_PREPARING = 0.15  # of the progress


class Baseline(ExitStack):
    """This class is `none`. All give blobs under the workload's names, and in its shapes."""

    name = NO_BASELINE  # as a run records it, and as `open_baseline` takes it
    config = Config(REFERENCE.name)  # what computes it; for a file, what runs the workload's own model in its place
    gives_ranges = False  # it has every blob, in fp32

    def expected(self, inputs: Blobs, progress: Progress = silent) -> Blobs:
        """Those of the judged blobs that it has."""
        return {}

    def scan(self, inputs: Blobs, observe: Scanner) -> Blobs:
        """`expected`. One that gives ranges also shows all its blobs to `observe`."""
        return self.expected(inputs)

    def stream(self, inputs: Blobs, progress: Progress = silent) -> tuple[Stream, Mapping[str, str]]:
        """Its blobs layer by layer, and its name for each of the workload's blobs that it has."""
        return iter(()), {}

    def compare(
        self, runner: Runner, inputs: Blobs, observers: Iterable[Observer], progress: Progress = silent
    ) -> None:
        stream, pairs = self.stream(inputs, portion(progress, 0, _PREPARING))
        compare(runner, stream, inputs, observers, pairs, portion(progress, _PREPARING, 1))

    def required(self, inputs: Blobs, progress: Progress = silent) -> Blobs:
        """`expected`, for a task that cannot do without."""
        if not (expected := self.expected(inputs, progress)):
            raise InputError(f'The baseline "{self.name}" has none of the judged blobs, so there is no error to go by.')
        return expected


class _Configured(Baseline):
    """The workload's own model under another configuration."""

    def __init__(self, workload: Workload, config: Config) -> None:
        super().__init__()
        self.name, self.config, self._workload = str(config), config, workload
        self.gives_ranges = config.precision == "fp32"
        self._prepared: tuple[dict[str, Shape], Runner] | None = None

    def _runner(self, inputs: Blobs, progress: Progress) -> Runner:
        if self._prepared is None or self._prepared[0] != shapes_of(inputs):
            self.close()
            runner = self.enter_context(self._workload.prepare(self.config, inputs, progress, timed=False))
            self._prepared = shapes_of(inputs), runner
        return self._prepared[1]

    def expected(self, inputs: Blobs, progress: Progress = silent) -> Blobs:
        return self._runner(inputs, progress).run(inputs)

    def scan(self, inputs: Blobs, observe: Scanner) -> Blobs:
        return self._runner(inputs, silent).scan(inputs, observe) if self.gives_ranges else self.expected(inputs)

    def stream(self, inputs: Blobs, progress: Progress = silent) -> tuple[Stream, Mapping[str, str]]:
        runner = self._runner(inputs, progress)
        return runner.stream(inputs), {blob: blob for layer in runner.layers for blob in layer.outputs}


def open_baseline(workload: Workload, baseline: str) -> Baseline:
    """From the text of `--baseline`. Nothing runs until it is asked for blobs. Use it in a `with` block."""
    if baseline == NO_BASELINE:
        return Baseline()
    return _Configured(workload, Config(REFERENCE.name) if baseline == AUTO_BASELINE else Config.parse(baseline))
