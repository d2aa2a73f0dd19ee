"""What the window and the command line ask of the worker. Arguments and results are plain data.

The window imports this module only to name a task, so each task imports the engine for itself.
"""

import os
from dataclasses import replace

from ...engine.config import ENGINES, Config
from ...engine.ir.backend import Device, Peaks
from ...engine.ir.tensor import Array
from ...engine.model.spec import Spec
from ...engine.results.report import Report
from ...engine.results.run import ModelInfo, Run
from ...engine.samples import write_sample
from ...engine.support.progress import Progress, silent


def devices(progress: Progress = silent) -> list[Device]:
    from ...engine.runners.devices import all_devices

    return all_devices()


def unavailable(progress: Progress = silent) -> dict[str, str]:
    """For each engine that cannot run here, why, and how to get it."""
    from ...engine.runners.devices import why_unavailable

    return {engine: reason for engine in ENGINES if (reason := why_unavailable(engine))}


def sample(name: str, folder: str | None = None, progress: Progress = silent) -> Spec:
    return Spec(os.fspath(write_sample(name, folder)))


def read_report(path: str, progress: Progress = silent) -> Report:
    """In the window's process, parsing a large report would hold the interpreter's lock for a second."""
    return Report.from_json(path)


def describe(spec: Spec, progress: Progress = silent) -> ModelInfo:
    from ...engine.formats.inputs import input_shapes, input_warnings
    from ...engine.tasks import workload as opening

    model = opening.open_model(spec, progress)
    return opening.describe(model, input_shapes(model, spec.inputs), input_warnings(model, spec.inputs))


def run(spec: Spec, config: str, progress: Progress = silent) -> dict[str, Array]:
    """The values of the spec's blobs."""
    from ...engine.runners.registry import prepare
    from ...engine.runners.runner import shapes_of
    from ...engine.tasks import workload as opening

    model = opening.open_model(spec, progress)
    inputs = opening.open_inputs(model, spec)
    with prepare(model, Config.parse(config), shapes_of(inputs), spec.blobs, progress, walk_only=True) as runner:
        progress("Running", 1)
        return runner.run(inputs)


def profile(
    spec: Spec, config: str, baseline: str = "reference", runs: int | None = None, progress: Progress = silent
) -> Run:
    from ...engine.tasks import workload as opening
    from ...engine.tasks.profile import profile as profile_model

    model = opening.open_model(spec, progress)
    inputs = opening.open_inputs(model, spec)
    configs = Config.parse(config), Config.parse(baseline)
    result = profile_model(model, inputs, *configs, spec.blobs, runs, progress, info=describe(spec))
    return replace(result, subject=spec)


def weights(spec: Spec, layer_index: int, progress: Progress = silent) -> dict[str, Array]:
    from ...engine.tasks import workload as opening

    return {block.name: block.read() for block in opening.open_model(spec, progress).layers[layer_index].blocks}


def peaks(config: str, progress: Progress = silent) -> Peaks:
    """The ceilings of the device behind `config`, as our own engine for that device reaches them."""
    from ...engine.runners.devices import open_backend

    progress("Measuring the device", 0)
    parsed = Config.parse(config)
    ours = replace(parsed, engine="vulkan" if parsed.on_gpu else "cpu")
    return open_backend(ours).measure_peaks(ours)
