"""The small things that the window and the command line ask of the worker. Commands are in `engine.tasks.requests`.

Arguments and results are plain data. The engine is imported only when a function is called, which is in the worker.
"""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from ...engine.config import ENGINES, Config, engines_with
from ...engine.improve.outcome import Saved
from ...engine.ir.backend import Device, Peaks, Unavailable
from ...engine.ir.tensor import Array, Shape
from ...engine.model.changes import Diff
from ...engine.model.spec import Spec
from ...engine.results.report import Report
from ...engine.results.run import ModelInfo, Run
from ...engine.runners.ncnn import places as ncnn_places
from ...engine.runners.ncnn import versions as ncnn_versions
from ...engine.runners.ncnn.transport import Place
from ...engine.samples import write_sample
from ...engine.support.progress import Progress, silent
from ...engine.tasks import weights
from ...engine.tasks.requests import opened

if TYPE_CHECKING:
    from PIL.Image import Image

    from ...engine.results.exports.pictures import Sheet
    from ...engine.tasks.tensors import Inspection, Source


def describe(spec: Spec, baseline: str = "", progress: Progress = silent) -> ModelInfo:
    return opened(spec, progress, baseline).info


def diff(old: Spec, new: Spec, places: Mapping[int, Sequence[int]] | None = None, progress: Progress = silent) -> Diff:
    from ...engine.model.diff import diff

    return diff(opened(old, progress).model, opened(new, progress).model, places, progress)


def context_shapes(spec: Spec, length: int, decoding: bool, progress: Progress = silent) -> dict[str, Shape]:
    from ...engine.model.context import shapes_for

    workload = opened(spec, progress)
    return shapes_for(workload.model, workload.dataset.outline.shapes, length, decoding)


def planned_bytes(spec: Spec, config: Config, progress: Progress = silent) -> int:
    from ...engine.runners import registry

    workload = opened(spec, progress)
    return registry.planned_bytes(workload.model, config, workload.dataset.outline.shapes, spec.blobs)


def run(spec: Spec, config: Config, progress: Progress = silent) -> dict[str, Array]:
    return opened(spec, progress).infer(config, progress)


def import_log(path: str, model: ModelInfo, spec: Spec | None, progress: Progress = silent) -> list[Run]:
    """Reads a log as runs. A model that is known only from a report has no `spec`, and gets no findings on speed."""
    from ...engine.tasks.import_log import import_log
    from ...engine.tasks.profile import with_speed_findings

    runs = import_log(path, model, progress)
    return with_speed_findings(opened(spec, progress), runs) if spec else runs


def save_model(spec: Spec, out: str, spared: Sequence[str | None] = (), progress: Progress = silent) -> Saved:
    from ...engine.improve.saving import save

    return save(opened(spec, progress), out, spared)


def errors_on(spec: Spec, run: Run, name: str, baseline: str = "", progress: Progress = silent) -> Run:
    from ...engine.tasks import recheck

    return recheck.errors_on(opened(spec, progress), run, name, progress, baseline)


def error_between(spec: Spec, config: Config, other: Spec, progress: Progress = silent) -> float:
    from ...engine.tasks import recheck

    return recheck.error_between(opened(spec, progress), config, opened(other, progress), progress)


def sheets(spec: Spec, run: Run, names: Sequence[str] = (), progress: Progress = silent) -> "list[Sheet]":
    from ...engine.tasks import gallery

    return gallery.sheets(opened(spec, progress), run, names, progress)


def thumbnails(spec: Spec, names: Sequence[str], progress: Progress = silent) -> "dict[str, Image]":
    from ...engine.tasks import gallery

    return gallery.thumbnails(opened(spec, progress), names)


def preview(spec: Spec, blob: str, progress: Progress = silent) -> "tuple[Image | None, str]":
    from ...engine.tasks import gallery

    return gallery.preview(opened(spec, progress), blob)


def write_pictures(spec: Spec, run: Run, folder: str, progress: Progress = silent) -> int:
    from ...engine.tasks import gallery

    return gallery.write_pictures(opened(spec, progress), run, folder, progress)


def summarize_weights(spec: Spec, layer_index: int, progress: Progress = silent) -> dict[str, weights.WeightSummary]:
    return weights.summarize_weights(opened(spec, progress), layer_index)


def inspect_tensor(first: "Source", second: "Source | None", progress: Progress = silent) -> "Inspection":
    from ...engine.tasks.tensors import NoTwin, summarize

    values = first.read(progress)
    try:
        return summarize(values, second.read(progress) if second else None)
    except NoTwin as reason:
        return summarize(values, None, str(reason))


def save_tensor(source: "Source", path: str, progress: Progress = silent) -> None:
    from ...engine.tasks.tensors import save

    save(source.read(progress), path)


def devices(progress: Progress = silent) -> list[Device]:
    from ...engine.runners.registry import engine

    return [device for name in ENGINES for device in engine(name).devices()]


def devices_on(config: Config, progress: Progress = silent) -> list[Device]:
    from ...engine.runners.registry import devices_for

    return devices_for(config, progress)


def devices_of(version: int, progress: Progress = silent) -> list[Device]:
    """Returns the processors and GPUs of a release of ncnn; none if it has not been added."""
    found = []
    for name in engines_with("version"):
        with suppress(Unavailable):
            found += devices_on(Config(name, version=version))
    return found


def places(progress: Progress = silent) -> list[Place]:
    return ncnn_places.places()


def versions(progress: Progress = silent) -> list[int]:
    return ncnn_versions.added()


def add_version(version: int, progress: Progress = silent) -> list[int]:
    """Downloads a release of ncnn, and returns all that have been added."""
    ncnn_versions.add(version, progress)
    return ncnn_versions.added()


def unavailable(progress: Progress = silent) -> dict[str, str]:
    """Says for each engine that cannot run here why, and how to get it."""
    from ...engine.runners.registry import engine

    return {name: reason for name in ENGINES if (reason := engine(name).why_unavailable())}


def peaks(config: str, progress: Progress = silent) -> Peaks:
    from ...engine.runners import registry

    progress("Measuring the device", 0)
    return registry.peaks(Config.parse(config))


def sample(name: str, folder: str | None = None, progress: Progress = silent) -> Spec:
    return Spec(os.fspath(write_sample(name, folder)))


def explain_table(path: str, progress: Progress = silent) -> tuple[list[tuple[object, ...]], list[str]] | None:
    """Returns the rows and the warnings of a table of int8 scales, or None if the file is no such table."""
    from ...engine.improve.quantizer.table import explained, is_table

    return explained(path) if is_table(path) else None


def read_report(path: str, progress: Progress = silent) -> Report:
    """Reads a report in the worker, since parsing a large one would stall the window for a second."""
    return Report.from_json(path)
