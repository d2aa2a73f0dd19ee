"""What the window and the command line ask of the worker. Arguments and results are plain data.

The window imports this module only to name a task, so the engine is imported when one is called.
"""

import os
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from ...engine.config import ENGINES, Config
from ...engine.improve.outcome import Improvement
from ...engine.ir.backend import Device, Peaks
from ...engine.ir.tensor import Array
from ...engine.judge.outcomes import Case, Fix, Saved, Sweep
from ...engine.model.spec import Spec
from ...engine.results.report import Report
from ...engine.results.run import ModelInfo, Run
from ...engine.runners.ncnn import places as ncnn_places
from ...engine.runners.ncnn.transport import Place
from ...engine.samples import write_sample
from ...engine.support.progress import Progress, silent
from ...engine.tasks.weights import WeightSummary

if TYPE_CHECKING:
    from PIL.Image import Image

    from ...engine.results.exports.pictures import Sheet
    from ...engine.study.workload import Opener
    from ...engine.tasks.tensors import Inspection, Source

T = TypeVar("T")


@cache
def _opener() -> "Opener":
    from ...engine.study.workload import Opener

    return Opener()


@dataclass(frozen=True)
class Task(Generic[T]):
    """A function in `engine.tasks`. It is called with a `Spec` in place of its workload."""

    module: str
    name: str

    def __call__(self, spec: Spec, *arguments: Any, progress: Progress = silent, **options: Any) -> T:
        function = getattr(
            import_module(f"...engine.{self.module}", __package__),
            self.name,
        )
        result: T = function(_opener().open(spec, progress), *arguments, progress=progress, **options)
        return result


profile: Task[Run] = Task("tasks.profile", "profile")
sweep: Task[Sweep] = Task("tasks.sweep", "sweep")
sweep_sizes: Task[Sweep] = Task("tasks.sizes", "sweep_sizes")
fix: Task[Fix] = Task("tasks.fix", "fix")
optimize: Task[Improvement] = Task("tasks.optimize", "optimize")
quantize: Task[Improvement] = Task("tasks.quantize", "quantize")
export_case: Task[Case] = Task("tasks.case", "export_case")
save_masked: Task[Saved] = Task("improve.saving", "save_masked")
error_between: Task[float] = Task("study.baseline", "error_between")
errors_on: Task[Run] = Task("study.judging", "errors_on")
sheets: "Task[list[Sheet]]" = Task("tasks.gallery", "sheets")
thumbnails: "Task[dict[str, Image]]" = Task("tasks.gallery", "thumbnails")
preview: "Task[tuple[Image | None, str]]" = Task("tasks.gallery", "preview")
write_pictures: Task[int] = Task("tasks.gallery", "write_pictures")
summarize_weights: Task[dict[str, WeightSummary]] = Task("tasks.weights", "summarize_weights")
with_speed_findings: Task[list[Run]] = Task("tasks.import_log", "with_speed_findings")


def describe(spec: Spec, progress: Progress = silent) -> ModelInfo:
    return _opener().open(spec, progress).info


def planned_bytes(spec: Spec, config: str, progress: Progress = silent) -> int:
    from ...engine.runners import registry

    workload = _opener().open(spec, progress)
    shapes = {blob: workload.info.blobs[blob].shape for blob in workload.model.inputs if blob in workload.info.blobs}
    return registry.planned_bytes(workload.model, Config.parse(config), shapes, spec.blobs)


def run(spec: Spec, config: str, progress: Progress = silent) -> dict[str, Array]:
    return _opener().open(spec, progress).infer(Config.parse(config), progress=progress)


def import_log(path: str, model: ModelInfo, spec: Spec | None, progress: Progress = silent) -> list[Run]:
    """A model that is known only from a report has no `spec`."""
    from ...engine.tasks.import_log import import_log

    runs = import_log(path, model, progress)
    return with_speed_findings(spec, runs) if spec else runs


def inspect_tensor(first: "Source", second: "Source | None", progress: Progress = silent) -> "Inspection":
    from ...engine.tasks.tensors import NoTwin, summarize

    values = _read(first, progress)
    try:
        return summarize(values, _read(second, progress) if second else None)
    except NoTwin as reason:
        return summarize(values, None, str(reason))


def save_tensor(source: "Source", path: str, progress: Progress = silent) -> None:
    from ...engine.tasks.tensors import save

    save(_read(source, progress), path)


def _read(source: "Source", progress: Progress) -> Array:
    return source.read(_opener().open(source.spec, progress), progress)


def devices(progress: Progress = silent) -> list[Device]:
    from ...engine.runners.registry import engine

    return [device for name in ENGINES for device in engine(name).devices()]


def devices_on(config: Config, progress: Progress = silent) -> list[Device]:
    from ...engine.runners.registry import engine

    return engine(config.engine).devices_on(config.on, progress)


def places(progress: Progress = silent) -> list[Place]:
    return ncnn_places.places()


def unavailable(progress: Progress = silent) -> dict[str, str]:
    """For each engine that cannot run here, why, and how to get it."""
    from ...engine.runners.registry import engine

    return {name: reason for name in ENGINES if (reason := engine(name).why_unavailable())}


def peaks(config: str, progress: Progress = silent) -> Peaks:
    from ...engine.runners import registry

    progress("Measuring the device", 0)
    return registry.peaks(Config.parse(config))


def sample(name: str, folder: str | None = None, progress: Progress = silent) -> Spec:
    return Spec(os.fspath(write_sample(name, folder)))


def explain_table(path: str, progress: Progress = silent) -> tuple[list[tuple[object, ...]], list[str]] | None:
    """None if the file is not a table of int8 scales."""
    from ...engine.improve.quantizer.table import explained, is_table

    return explained(path) if is_table(path) else None


def read_report(path: str, progress: Progress = silent) -> Report:
    """In the window's process, parsing a large report would hold the interpreter's lock for a second."""
    return Report.from_json(path)
