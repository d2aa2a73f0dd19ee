"""From a configuration to a runner, whichever engine it names."""

from collections.abc import Mapping, Sequence
from time import perf_counter

from ..config import Config
from ..ir.tensor import Shape
from ..model.graph import Model
from ..support.progress import Progress, silent
from .devices import devices_of, package_of
from .planned import PlannedRunner
from .runner import Runner


def prepare(
    model: Model,
    config: Config,
    input_shapes: Mapping[str, Shape],
    blobs: Sequence[str] | None = None,
    progress: Progress = silent,
    walk_only: bool = False,
) -> Runner:
    """`walk_only` promises that the runner will not be timed, which lets it hold less."""
    if config.engine.startswith("ncnn"):
        progress("Loading in ncnn", 0)
        runner: Runner = package_of(config.engine).NcnnRunner(model, config, input_shapes, blobs)
        return runner
    devices_of(config.engine)  # starting a driver is no part of loading a model
    started = perf_counter()
    runner = PlannedRunner(model, config, input_shapes, blobs, progress, walk_only)
    runner.load_ms = (perf_counter() - started) * 1000
    return runner
