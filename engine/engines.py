"""From a configuration to a runner, whichever engine it names."""

from collections.abc import Mapping, Sequence

from .config import Config
from .devices import package_of
from .graph import Model
from .program import Program
from .progress import Progress, silent
from .request import check_request
from .runner import Runner
from .tensor import Shape


def prepare(
    model: Model,
    config: Config,
    input_shapes: Mapping[str, Shape],
    blobs: Sequence[str] | None = None,
    progress: Progress = silent,
    walk_only: bool = False,
) -> Runner:
    """`walk_only` promises that the runner will not be timed, which lets it hold less."""
    if not config.engine.startswith("ncnn"):
        return Program(model, config, input_shapes, blobs, progress, walk_only)
    blobs, inference = check_request(model, input_shapes, blobs)
    shapes = {blob: inference.shapes[blob] for blob in model.inputs if blob in inference.shapes}
    runner: Runner = package_of(config.engine).prepare(model, config, shapes, blobs, progress)
    return runner
