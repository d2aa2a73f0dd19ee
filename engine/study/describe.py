"""Turns a model into the plain description that views draw."""

from collections.abc import Iterable, Mapping

from ..ir.tensor import Shape
from ..model.advice import advised
from ..model.checks import version_warnings
from ..model.context import context_of
from ..model.graph import Layer, Model
from ..model.hints import hint_warnings, stale_hints
from ..model.settings import settings_of, spelt_setting
from ..model.shapes import infer
from ..model.states import states
from ..results.run import BlobInfo, LayerInfo, ModelInfo, WeightInfo
from ..support.errors import Problem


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
        metadata=model.metadata if model.metadata and model.metadata.task else None,
        cut_at=tuple(blob for blob in model.inputs if model.uncut and blob not in model.uncut.inputs),
        stale_hints=tuple(layer.index for layer in stale_hints(model, inference.shapes)),
        states=states(model, input_shapes),
        context=context_of(model, inference.shapes),
    )


def _describe_layer(layer: Layer, flops: int | None) -> LayerInfo:
    return LayerInfo(
        layer.index,
        layer.type,
        layer.name,
        layer.inputs,
        layer.outputs,
        {name: spelt_setting(value) for name, value in settings_of(layer).items()},
        tuple(WeightInfo(block.name, block.shape, block.encoding.value, block.file_bytes) for block in layer.blocks),
        flops,
        layer.mask,
        layer.line,
        layer.text,
    )
