"""What the window and the command line ask of the worker. Arguments and results are plain data."""

import os
from dataclasses import replace

from ...engine import devices as engine_devices
from ...engine.analysis import opening
from ...engine.analysis.profile import profile as profile_model
from ...engine.backend import Device, Peaks
from ...engine.config import ENGINES, Config
from ...engine.engines import prepare
from ...engine.formats.inputs import input_shapes, input_warnings
from ...engine.progress import Progress, silent
from ...engine.report import Report
from ...engine.results import ModelInfo, Run
from ...engine.samples import write_sample
from ...engine.subject import Subject
from ...engine.tensor import Array


def devices(progress: Progress = silent) -> list[Device]:
    return engine_devices.all_devices()


def unavailable(progress: Progress = silent) -> dict[str, str]:
    """For each engine that cannot run here, why, and how to get it."""
    return {engine: reason for engine in ENGINES if (reason := engine_devices.why_unavailable(engine))}


def sample(name: str, folder: str | None = None, progress: Progress = silent) -> Subject:
    return Subject(os.fspath(write_sample(name, folder)))


def read_report(path: str, progress: Progress = silent) -> Report:
    """In the window's process, parsing a large report would hold the interpreter's lock for a second."""
    return Report.from_json(path)


def describe(subject: Subject, progress: Progress = silent) -> ModelInfo:
    model = opening.open_model(subject, progress)
    return opening.describe(model, input_shapes(model, subject.inputs), input_warnings(model, subject.inputs))


def run(subject: Subject, config: str, progress: Progress = silent) -> dict[str, Array]:
    """The values of the subject's blobs."""
    model = opening.open_model(subject, progress)
    inputs = opening.open_inputs(model, subject)
    shapes = {blob: values.shape for blob, values in inputs.items()}
    with prepare(model, Config.parse(config), shapes, subject.blobs, progress, walk_only=True) as runner:
        progress("Running", 1)
        return runner.run(inputs)


def profile(
    subject: Subject, config: str, baseline: str = "reference", runs: int | None = None, progress: Progress = silent
) -> Run:
    model = opening.open_model(subject, progress)
    inputs = opening.open_inputs(model, subject)
    configs = Config.parse(config), Config.parse(baseline)
    result = profile_model(model, inputs, *configs, subject.blobs, runs, progress, info=describe(subject))
    return replace(result, subject=subject)


def weights(subject: Subject, layer_index: int, progress: Progress = silent) -> dict[str, Array]:
    return {block.name: block.read() for block in opening.open_model(subject, progress).layers[layer_index].blocks}


def peaks(config: str, progress: Progress = silent) -> Peaks:
    """The ceilings of the device behind `config`, as our own engine for that device reaches them."""
    progress("Measuring the device", 0)
    parsed = Config.parse(config)
    ours = replace(parsed, engine="vulkan" if "vulkan" in parsed.engine else "cpu")
    return engine_devices.open_backend(ours).measure_peaks(ours)
