"""The rewrites that `fix`, `optimize` and `quantize` apply to a model through `Rewritten.then`."""

from collections.abc import Mapping, Sequence

from ..config import Config
from ..formats.widen import widened
from ..ir.tensor import Shape
from ..model.checks import check_request
from ..model.graph import Encoding, Model
from ..model.rewrite import Rewrite, Rewritten, with_encoding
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
