"""Draws a run's results as pictures. A run keeps no outputs, so they are computed again."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from ..config import Config
from ..formats.labels import dictionary_beside, labels_beside, read_dictionary, read_labels
from ..inputs.dataset import Sample
from ..inputs.images import MODES, image_size, read_image
from ..inputs.reading import is_image
from ..ir.tensor import format_shape
from ..judge.answers.reader import main_input
from ..judge.judge import Judge
from ..measure.statistics import finite_range
from ..model.spec import AUTO, InputSpec, Spec
from ..results.exports.pictures import SIDE, Painter, Picture, Sheet
from ..results.metrics import worst_first
from ..results.run import Run
from ..study.baselines import open_baseline
from ..study.candidate import RunnerPerShape
from ..study.workload import Workload
from ..support.errors import InputError
from ..support.files import replacing
from ..support.progress import Progress, silent

_THUMBNAIL_SIDE = 160
_PREVIEW_SIZE = 250, 250
_IN_A_REPORT = 3


def sheets(workload: Workload, run: Run, names: Sequence[str] = (), progress: Progress = silent) -> list[Sheet]:
    """Draws the results of the named inputs; by default, of the worst few."""
    names = names or [x.name for x in worst_first(run) if workload.spec.only in ("", x.name)][:_IN_A_REPORT]
    return list(_drawn(workload, run, names, progress))


def thumbnails(workload: Workload, names: Sequence[str]) -> dict[str, Image.Image]:
    """Returns a small picture of each named input that can still be read."""
    found = {}
    for name in names:
        try:
            found[name] = _photo(workload.dataset.select([name]).first, _THUMBNAIL_SIDE)[0]
        except InputError:
            continue
    return found


def preview(workload: Workload, blob: str) -> tuple[Image.Image | None, str]:
    """Returns a picture of an input as the model gets it, and a caption. The first channel is drawn as red."""
    if (values := workload.dataset.first.arrays.get(blob)) is None or not values.size:
        return None, ""
    low, high = finite_range(values)
    caption = f"{format_shape(values.shape)}, from {low:.3g} to {high:.3g}"
    if values.ndim != 3 or len(values) not in MODES:
        return None, caption
    levels = np.nan_to_num((values[:3] - low) * (255 / (high - low or 1))).clip(0, 255).astype(np.uint8)
    return ImageOps.contain(Image.fromarray(np.dstack([*levels] * (3 // len(levels)))), _PREVIEW_SIZE), caption


def write_pictures(workload: Workload, run: Run, folder: str, progress: Progress = silent) -> int:
    """Writes each input's pictures, named as in cat.jpg-difference.png, and returns how many there are."""
    if any(os.path.realpath(file) == os.path.realpath(folder) for file in workload.spec.files):
        raise InputError(f"{folder}: the pictures would join the inputs. Choose another folder.")
    count = 0
    for sheet in _drawn(workload, run, [result.name for result in run.inputs], progress):
        for kind, picture in sheet.pictures.items():
            path = Path(folder, f"{sheet.name}-{kind}.png")
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise InputError(f"{folder}: cannot be written: {error.strerror}.") from error
            with replacing(path) as file:
                picture.image.save(file, "PNG", compress_level=1)
            count += 1
    return count


def _drawn(workload: Workload, run: Run, names: Sequence[str], progress: Progress) -> Iterator[Sheet]:
    config, labels = Config.parse(run.config), None
    spec = replace(workload.spec, task=run.task or AUTO, decoder=run.decoder or AUTO, value_range=run.value_range)
    with RunnerPerShape(workload.under(config)) as runners, open_baseline(workload, run.baseline) as baseline:
        for number, name in enumerate(names):
            progress("Drawing", number / len(names))
            sample, judge = workload.dataset.select([name]).first, Judge(workload.model, spec)
            photo, given = _photo(sample, SIDE)
            outputs, expected = runners.run(sample.arrays), baseline.expected(sample.arrays)
            trusted = {**outputs, **expected}
            own, theirs = (judge.answer(sample, side, trusted) for side in (outputs, trusted))
            if own is None or theirs is None or judge.reader is None:
                yield Sheet(name, {"input": Picture(photo)})
            else:
                if labels is None:
                    labels = _labels(workload.spec, run.task, trusted[judge.reader.blobs[0]].shape[-1])
                pictures = Painter(photo, labels, given.bgr).paint(judge.reader.task, own, theirs)
                yield Sheet(name, pictures if expected.keys() >= set(judge.reader.blobs) else {"run": pictures["run"]})


def _labels(spec: Spec, task: str, width: int) -> dict[int, str]:
    """Returns the names of the classes, or the characters of a recogniser whose output is that wide."""
    chosen, model = Path(spec.labels) if spec.labels else None, Path(spec.origin or spec.path)
    if task == "text":
        return read_dictionary(chosen, width) if chosen else dictionary_beside(model, width)
    labels = read_labels(chosen) if chosen else labels_beside(model)
    if task == "detect" and "background" in labels.get(0, "background").lower():  # its classes count from 1
        return {number - 1: label for number, label in labels.items()}
    return labels


def _photo(sample: Sample, side: int) -> tuple[Image.Image, InputSpec]:
    """Returns the picture to draw results on, cropped or padded like the input but not stretched, and its source."""
    inputs = sample.arrays
    blob = main_input(inputs) or next(iter(inputs), "")
    given = sample.sources.get(blob, InputSpec())
    values = inputs.get(blob, np.zeros(1, np.float32))
    height, width = np.atleast_2d(values).shape[-2:]
    path = Path(given.file or "")
    if is_image(given) and given.fit in (None, "stretch"):
        height, width = image_size(path)
    size = [max(round(extent * side / max(height, width)), side // 8) for extent in (width, height)]
    if is_image(given):
        planes = read_image(path, (3, *size[::-1]), given.fit, antialias=True)
        return Image.fromarray(planes.transpose(1, 2, 0).astype(np.uint8)), given
    planes, (low, high) = values.reshape(-1, height, width), finite_range(values)
    planes = (planes[2::-1] if given.bgr else planes[:3]) if main_input(inputs) and len(planes) > 1 else planes[[0] * 3]
    levels = np.nan_to_num((planes.astype(np.float64) - low) / ((high - low) or 1)).clip(0, 1) * 255
    return Image.fromarray(levels.transpose(1, 2, 0).astype(np.uint8)).resize((size[0], size[1])), given
