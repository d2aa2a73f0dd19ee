"""From a model to the plain description that views draw."""

from collections.abc import Iterable, Mapping
from enum import Enum

import numpy as np

from ..ir.tensor import Shape
from ..model.advice import advised
from ..model.checks import version_warnings
from ..model.context import context_of
from ..model.graph import HINTS_ID, MASK_ID, Layer, Model
from ..model.hints import hint_warnings, stale_hints
from ..model.shapes import infer
from ..model.states import states
from ..results.run import BlobInfo, LayerInfo, ModelInfo, WeightInfo
from ..support.errors import Problem

_MOST_VALUES = 64  # shown of one array parameter


def describe(
    model: Model, input_shapes: Mapping[str, Shape], more_problems: Iterable[Problem] = (), guessed: bool = False
) -> ModelInfo:
    inference = infer(model, input_shapes)
    errors, weights = advised(model, input_shapes, inference.problems, guessed), (model.uncut or model).weights_path
    warnings = *version_warnings(model, inference.shapes), *hint_warnings(model, inference.shapes)
    return ModelInfo(
        name=model.name,
        path=str(model.path),
        weights_path=str(weights) if weights else None,
        layers=tuple(_describe_layer(layer, inference.flops.get(layer.index)) for layer in model.layers),
        blobs={blob: BlobInfo(shape, inference.dtypes[blob]) for blob, shape in inference.shapes.items()},
        inputs=model.inputs,
        outputs=model.outputs,
        problems=(*model.problems, *errors, *more_problems, *warnings),
        cut_at=tuple(blob for blob in model.inputs if model.uncut and blob not in model.uncut.inputs),
        stale_hints=tuple(layer.index for layer in stale_hints(model, inference.shapes)),
        states=states(model, input_shapes),
        context=context_of(model, inference.shapes),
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
