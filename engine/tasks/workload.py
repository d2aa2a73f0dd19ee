"""From a `Spec` to its model and inputs, and from a model to the plain description that views draw."""

import os
from collections.abc import Iterable, Mapping
from enum import Enum
from pathlib import Path

import numpy as np

from ..formats.inputs import read_inputs
from ..formats.load import load, weights_beside
from ..ir.tensor import Array, Shape
from ..model.checks import needed_inputs
from ..model.graph import HINTS_ID, MASK_ID, Layer, Model
from ..model.shapes import infer
from ..model.spec import InputSpec, Spec
from ..results.run import BlobInfo, LayerInfo, ModelInfo, WeightInfo
from ..support.errors import InputError, Problem
from ..support.progress import Progress, silent

_MOST_VALUES = 64  # shown of one array parameter
_last_opened: dict[object, Model] = {}


def open_model(spec: Spec, progress: Progress = silent) -> Model:
    """The last model stays open for as long as its files and shapes are unchanged."""
    files = [spec.path, *spec.plugins, *([spec.weights] if spec.weights else _beside(spec.path))]
    shapes = tuple(InputSpec(item.blob, shape=item.shape) for item in spec.inputs if item.shape)  # for pnnx
    key = spec.plugins, shapes, *((os.path.abspath(file), _stamp(file)) for file in files)
    if key not in _last_opened:
        progress("Opening", 0)
        _last_opened.clear()
        _last_opened[key] = load(spec.path, spec.weights, spec.plugins, lambda text: progress(text, 0), shapes)
    model = _last_opened[key]
    for index, _ in spec.masks:
        if not 0 <= index < len(model.layers):
            raise InputError(f"{model.path}: there is no layer {index} to mask.")
    return model.with_masks(dict(spec.masks)) if spec.masks else model


def open_inputs(model: Model, spec: Spec) -> dict[str, Array]:
    """The values of those inputs that the spec's blobs depend on."""
    return read_inputs(model, spec.inputs, needed_inputs(model, spec.blobs))


def _beside(path: str) -> list[Path]:
    return weights_beside(Path(path)) if Path(path).name else []


def _stamp(file: str | Path) -> tuple[int, ...] | None:
    try:
        status = os.stat(file)
    except (OSError, ValueError):
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def describe(model: Model, input_shapes: Mapping[str, Shape], more_problems: Iterable[Problem] = ()) -> ModelInfo:
    inference = infer(model, input_shapes)
    return ModelInfo(
        name=model.path.name,
        path=str(model.path),
        weights_path=str(model.weights_path) if model.weights_path else None,
        layers=tuple(_describe_layer(layer, inference.flops.get(layer.index)) for layer in model.layers),
        blobs={blob: BlobInfo(shape, inference.dtypes[blob]) for blob, shape in inference.shapes.items()},
        inputs=model.inputs,
        outputs=model.outputs,
        problems=(*model.problems, *inference.problems, *more_problems),
    )


def _describe_layer(layer: Layer, flops: int | None) -> LayerInfo:
    numbered = {str(id): value for id, value in layer.params.items() if id not in (HINTS_ID, MASK_ID)}
    settings = (layer.op and layer.op.settings()) or numbered
    return LayerInfo(
        layer.index,
        layer.type,
        layer.name,
        layer.inputs,
        layer.outputs,
        {name: _spell(value) for name, value in settings.items()},
        tuple(WeightInfo(block.name, block.shape, block.encoding.value, block.file_bytes) for block in layer.blocks),
        flops,
        layer.mask,
        layer.line,
        layer.text,
    )


def _spell(value: object) -> str:
    if isinstance(value, Enum):
        return value.name.lower().replace("_", " ")
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, tuple):
        more = f", … ({len(value)} values)" if len(value) > _MOST_VALUES else ""
        return ", ".join(map(_spell, value[:_MOST_VALUES])) + more
    return f"{value:.7g}" if isinstance(value, float | np.floating) else str(value)
