"""The rewrites that the commands apply to a model through `Rewritten.then`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ..config import Config
from ..formats.widen import widened
from ..ir.tensor import Shape
from ..model.checks import check_request
from ..model.graph import Encoding, Model, Weights
from ..model.rewrite import Rewrite, Rewritten, with_encoding, with_weights
from ..runners.ncnn.masks import Masks, completed, misread
from .optimizer import Optimized, optimized, repaired


def repair(blobs: Sequence[str]) -> Rewrite:
    """Cuts the model at `blobs`, and mends what today's ncnn would reject or misread."""
    return lambda model: _described(repaired(model, blobs))


def simplify(shapes: Mapping[str, Shape], kept: Sequence[str]) -> Rewrite:
    """Merges and drops layers without changing the `kept` blobs. `shapes` are those of the inputs."""

    def rewrite(model: Model) -> Rewritten:
        own = {blob: shape for blob, shape in shapes.items() if blob in model.inputs}
        check_request(model, own, kept)
        return _described(optimized(model, own, kept))

    return rewrite


def halve_weights(model: Model) -> Rewritten:
    halved = with_encoding(model, Encoding.FP16)
    return Rewritten(halved, Rewritten.unchanged(model).places, ("The weights are stored in fp16.",))


def has_half_weights(model: Model) -> bool:
    return any(block.encoding is Encoding.FP16 for layer in model.layers for block in layer.blocks)


def keep_half_weights(original: Model) -> Rewrite:
    """Stores weights in fp16 again if the `original` does so, wherever that changes no value."""

    def fits(block: Weights) -> bool:
        values = block.read()
        with np.errstate(over="ignore"):
            return bool((values.astype(np.float16) == values).all())

    def rewrite(model: Model) -> Rewritten:
        changes = {}
        for layer in model.layers if has_half_weights(original) else ():
            tagged = {block.name for block in layer.op.blocks() if block.tagged} if layer.op else set()
            new = (x for x in layer.blocks if x.name in tagged and x.encoding is Encoding.FP32 and x.offset is None)
            if halved := {x.name: replace(x, encoding=Encoding.FP16) for x in new if fits(x)}:
                changes[layer.index] = [with_weights(layer, halved)]
        return Rewritten(*model.rewritten(changes))

    return rewrite


def mask(config: Config, masks: Masks) -> Rewrite:
    """Adds masks to layers, with the further masks and neutral layers that they need in ncnn under `config`."""

    def rewrite(model: Model) -> Rewritten:
        added = completed(model, config, masks)
        masked = model.with_masks({index: model.layers[index].mask | bits for index, bits in added.items()})
        return Rewritten(*widened(masked, misread(masked, config)))

    return rewrite


def _described(result: Optimized) -> Rewritten:
    steps = tuple(f"{text}, {count} times." if count > 1 else f"{text}." for text, count in result.changes.items())
    return Rewritten(result.model, result.places, steps)
