"""A model as the files that ncnn is given, and ncnn's numbers for their blobs."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from ...formats.binary import BINARY_MAGIC
from ...formats.edit import masked_source
from ...formats.load import records_of
from ...formats.write import write_blocks, write_model
from ...model.graph import Layer, Model
from ...support.files import scratch_file


@dataclass(frozen=True)
class Files:
    graph: bytes
    weights: Path
    outputs: list[list[str]]  # of each layer that ncnn reads, in its order

    @property
    def numbers(self) -> dict[str, int]:
        blobs = [blob for outputs in self.outputs for blob in outputs]
        binary = self.graph.startswith(BINARY_MAGIC)
        return {blob: int(blob) if binary else number for number, blob in enumerate(blobs)}


def files_of(model: Model, layers: Sequence[Layer], foreign: Collection[int], folder: Path) -> Files:
    """The user's own bytes wherever ncnn can take them, so that it shows what it would do in their program.

    Otherwise `layers`, less the `foreign` ones, are written into `folder`.
    """
    if foreign or not model.source or model.errors:
        path, weights = write_model(model, folder / "model.param", [x for x in layers if x.index not in foreign])
        graph = path.read_bytes()
        outputs = [record.outputs for record in records_of(graph, path)]
    else:
        graph, weights = masked_source(model), model.weights_path or folder / "model.bin"
        if model.weights_path is None:
            with scratch_file(weights) as file:
                write_blocks(file, model.layers)
        outputs = [list(layer.outputs) for layer in model.layers]
    declared = re.match(rb"\s*\d+\s+(\d{1,9})\s", graph)  # ncnn ignores any further layers
    return Files(graph, weights, outputs[: int(declared[1])] if declared else outputs)
