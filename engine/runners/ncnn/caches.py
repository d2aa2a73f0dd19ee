"""SDPA's caches, which ncnn keeps in a layout that depends on its version and on the processor.

It can neither be given plain earlier keys and values nor show them. So each such layer gets a *primer* before it: a
first step that takes them as new ones, and leaves them in ncnn's layout. That happens before the clock starts.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ...formats.load import records_of
from ...formats.records import Record
from ...formats.write import format_text
from ...ir.tensor import Array, Shape
from ...model.graph import HINTS_ID, Layer, Model
from ...model.shapes import EMPTY, caches
from ...ops.attention import SDPA
from ..runner import Blobs
from .files import Files


def hides_caches(layer: Layer) -> bool:
    return isinstance(layer.op, SDPA) and layer.op.kv_cache


def plain_caches(layer: Layer, known: Blobs) -> dict[str, Array]:
    """The caches that the layer gives, from the keys and values that it was given."""
    parts = ([known[past], known[new]] for past, new in zip(layer.inputs[-2:], layer.inputs[1:3], strict=True))
    joined = (np.concatenate([part for part in pair if part.size], 1) for pair in parts)
    return dict(zip(layer.outputs[1:], joined, strict=True))


class Primers:
    def __init__(self, model: Model, layers: Sequence[Layer], shapes: Mapping[str, Shape]) -> None:
        filled = {blob for blob in caches(model) if shapes.get(blob, EMPTY) != EMPTY}
        primed = [layer for layer in layers if hides_caches(layer) and filled.issuperset(layer.inputs[-2:])]
        self._stems = {layer.inputs[-2]: f"layerscope/{layer.index}/" for layer in primed}  # by the earlier keys
        self.inputs = [blob for layer in primed for blob in layer.inputs[-2:]]
        self.queries = [stem + "query" for stem in self._stems.values()]
        self.outputs = [stem + "keys" for stem in self._stems.values()]

    def with_queries(self, values: Blobs) -> Blobs:
        """A primer needs a query, whose result nothing reads."""
        queries = {stem + "query": values[keys][:, :1] for keys, stem in self._stems.items() if keys in values}
        return {**values, **queries}

    def added_to(self, files: Files) -> Files:
        if not self._stems:
            return files
        records = records_of(files.graph, Path())[: len(files.outputs)]
        records = [new for record in records for new in self._primed(record)]
        return Files(format_text(records).encode(), files.weights, [record.outputs for record in records])

    def _primed(self, record: Record) -> Iterator[Record]:
        if record.type == "SDPA" and (stem := self._stems.get(record.inputs[-2])):
            query, *empty = (stem + name for name in ("query", "no-keys", "no-values"))
            result, *kept = (stem + name for name in ("result", "keys", "values"))
            unwanted = HINTS_ID, SDPA.declared()["attn_mask"].id
            params = {id: value for id, value in record.params.items() if id not in unwanted}
            yield Record(0, "Input", query, [], [query, *empty])
            yield Record(0, "SDPA", result, [query, *record.inputs[-2:], *empty], [result, *kept], params)
            record = replace(record, inputs=[*record.inputs[:-2], *kept])
        yield record
