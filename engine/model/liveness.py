"""When a walk through some layers may forget each blob."""

from collections import defaultdict
from collections.abc import Iterable

from .graph import Layer


def last_reads(layers: Iterable[Layer]) -> dict[int, list[str]]:
    """By layer index, the blobs that no later one of `layers` reads."""
    last = {blob: layer.index for layer in layers for blob in (*layer.inputs, *layer.outputs)}
    blobs = defaultdict(list)
    for blob, index in last.items():
        blobs[index].append(blob)
    return blobs
