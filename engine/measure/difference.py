"""How far one blob is from another."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from ..ir.stored import StoredBlobs, Values, plain, sums
from ..model.boxes import aligned
from ..model.graph import Layer, Model
from ..runners.runner import Blobs


@dataclass(frozen=True)
class Difference:
    max_abs_error: float
    rel_error: float
    cosine: float | None


_INFINITE = Difference(math.inf, math.inf, None)


def difference(values: Values, baseline: Values) -> Difference:
    """Measures how far `values` are from `baseline`. NaN and infinity equal themselves, and nothing else."""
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
    if len(found) == 1:
        return found[0]
    cosines = [item.cosine for item in found if item.cosine is not None]
    return Difference(
        max(item.max_abs_error for item in found),
        max(item.rel_error for item in found),
        min(cosines) if len(cosines) == len(found) else None,
    )


def differences(
    outputs: StoredBlobs, expected: StoredBlobs, producers: Mapping[str, Layer] = {}
) -> dict[str, Difference]:
    """Measures each blob that both sides have. The outputs of a Split are one array, which is measured once.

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
    if producer and producer.chooses_boxes and not (values.size % 6 or baseline.size % 6):
        return aligned(plain(values), plain(baseline), getattr(producer.op, "confidence_threshold", math.inf))
    return values, baseline


def worst_error(outputs: Blobs, expected: Blobs, model: Model | None = None) -> float:
    """Returns the largest relative error among the blobs. Without `model`, detections are not paired first."""
    found = differences(outputs, expected, model.producers if model else {})
    return max((each.rel_error for each in found.values()), default=0)
