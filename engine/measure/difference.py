"""How far one blob is from another."""

import math
from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ..ir.stored import StoredBlobs, Values, plain, sums
from ..ir.tensor import Array
from ..model.boxes import aligned
from ..model.graph import Layer, Model
from ..runners.runner import Blobs
from .statistics import count_nonfinite

_Meaning = Literal["scores", "embedding"]

_TOP = 5
_RESHAPERS = {"Dropout", "Flatten", "Noop", "Reshape", "Split", "Squeeze"}
_SCORERS = {"Convolution", "Gemm", "InnerProduct", "Pooling"}
_NORMALIZERS = {"BatchNorm", "BinaryOp", "LayerNorm", "Normalize", "RMSNorm", "Scale"}
_EMBEDDING_STEP = 64  # designers choose such widths, and counts of classes seldom are one


@dataclass(frozen=True)
class Difference:
    max_abs_error: float
    rel_error: float
    cosine: float | None


_INFINITE = Difference(math.inf, math.inf, None)


def difference(values: Values, baseline: Values) -> Difference:
    """NaN and infinity count as equal to themselves, and as infinitely far from anything else."""
    if values.size == baseline.size == 0:
        return Difference(0.0, 0.0, 1.0)
    if values.shape != baseline.shape:
        return _INFINITE
    largest, gaps, own, base, product = sums(values, baseline)
    if largest == math.inf:
        return _INFINITE
    if not gaps:
        return Difference(0.0, 0.0, 1.0)
    cosine = max(-1.0, min(1.0, product / math.sqrt(own * base))) if own and base else None
    return Difference(largest, math.sqrt(gaps / base) if base else math.inf, cosine)


def worst(differences: Iterable[Difference]) -> Difference | None:
    if not (found := list(differences)):
        return None
    cosines = [item.cosine for item in found if item.cosine is not None]
    return Difference(
        max(item.max_abs_error for item in found),
        max(item.rel_error for item in found),
        min(cosines) if len(cosines) == len(found) else None,
    )


def differences(
    outputs: StoredBlobs, expected: StoredBlobs, producers: Mapping[str, Layer] = {}
) -> dict[str, Difference]:
    """For each blob that both sides have. The outputs of a Split are one array, which is measured once.

    Where `producers` shows a blob to hold detections, they are paired first.
    """
    keys = {blob: (id(values), id(expected[blob])) for blob, values in outputs.items() if blob in expected}
    distinct = {key: blob for blob, key in keys.items()}
    measured = {
        key: difference(*_comparable(outputs[blob], expected[blob], producers.get(blob)))
        for key, blob in distinct.items()
    }
    return {blob: measured[key] for blob, key in keys.items()}


def _comparable(values: Values, baseline: Values, producer: Layer | None) -> tuple[Values, Values]:
    if producer and producer.type.endswith("DetectionOutput") and not (values.size % 6 or baseline.size % 6):
        return aligned(plain(values), plain(baseline), getattr(producer.op, "confidence_threshold", math.inf))
    return values, baseline


def worst_error(outputs: Blobs, expected: Blobs, model: Model | None = None) -> float:
    """Without `model`, detections count in the order in which they come."""
    found = differences(outputs, expected, model.producers if model else {})
    return max((each.rel_error for each in found.values()), default=0)


def top5_agreement(model: Model, outputs: Blobs, baseline: Blobs) -> int | None:
    """How many of the baseline's five best classes are among the five best here. None if no blob holds scores."""
    counts = []
    for values, expected in _vectors(model, outputs, baseline, "scores"):
        best = [set(np.argsort(-array, kind="stable")[:_TOP].tolist()) for array in (values, expected)]
        counts.append(0 if count_nonfinite(values) else len(best[0] & best[1]))
    return min(counts, default=None)


def embedding_cosine(model: Model, outputs: Blobs, baseline: Blobs) -> float | None:
    """The least cosine similarity of the blobs that hold embeddings. None if none does, or one has no direction."""
    found = worst(difference(*pair) for pair in _vectors(model, outputs, baseline, "embedding"))
    return found.cosine if found else None


def _vectors(model: Model, outputs: Blobs, baseline: Blobs, meaning: _Meaning) -> Iterator[tuple[Array, Array]]:
    for blob in outputs.keys() & baseline.keys():
        if outputs[blob].size == baseline[blob].size and vector_meaning(model, blob, baseline[blob]) == meaning:
            yield outputs[blob].ravel(), baseline[blob].ravel()


def vector_meaning(model: Model, blob: str, values: Array) -> _Meaning | None:
    """Whether a blob holds scores or an embedding, guessed from its width and the layer that makes it."""
    if not _TOP < values.size == max(values.shape):
        return None
    layer = origin(model, blob)
    if layer.type == "Softmax":  # of many short rows, it is a detector's
        return "scores" if math.isclose(float(values.sum()), 1, abs_tol=0.05) else None
    if layer.type == "Convolution" and layer.params.get(0) != values.size:
        return None
    if values.size % _EMBEDDING_STEP == 0 and layer.type in _SCORERS | _NORMALIZERS:
        return "embedding"
    return "scores" if layer.type in _SCORERS else None


def origin(model: Model, blob: str, movers: Container[str] = ()) -> Layer:
    """The layer that makes a blob's values, before those that reshape it and those of the types in `movers`."""
    layer = model.producers[blob]
    while (layer.type in _RESHAPERS or layer.type in movers) and layer.inputs:
        layer = model.producers[layer.inputs[0]]
    return layer
