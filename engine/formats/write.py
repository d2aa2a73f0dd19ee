"""Writes a model, or some of its layers, as files that ncnn reads as we do."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

from ..ir.tensor import Shape
from ..model.checks import require_writable
from ..model.graph import HINTS_ID, Encoding, Layer, Model
from ..model.shapes import declaring
from ..ops.sources import Input
from ..support.errors import InputError
from ..support.files import StrPath, replacing, replacing_pair
from .binary import BINARY_MAGIC, format_binary
from .blocks import write_block
from .corrections import corrections
from .edit import masked_source
from .load import weights_beside
from .records import MAGIC, Record
from .spelling import respelled
from .values import format_pair

_FLOAT_ENCODINGS = (Encoding.FP32, Encoding.FP16, Encoding.BF16)


def write_model(
    model: Model,
    path: StrPath,
    layers: Iterable[Layer] | None = None,
    shapes: Mapping[str, Shape] | None = None,
    encoding: Encoding | None = None,
) -> tuple[Path, Path]:
    """Writes the graph, in binary if `path` ends in .param.bin, and its weights beside it. Returns both paths.

    It holds `layers`, by default all, with the mistakes that loading tolerated corrected. A blob that they read and do
    not make gets an Input layer, and one that several of them read gets a Split. Inputs declare their shapes from
    `shapes`; shape hints, which those could make stale, are then left out. `write_blocks` explains `encoding`.
    """
    graph, chosen = Path(path), _choose(model, layers)
    source = _graph_bytes(model, chosen, shapes, is_binary=graph.name.lower().endswith(".param.bin"))
    weights = weights_beside(graph)[0]
    with replacing_pair(graph, weights) as (graph_file, weights_file):
        graph_file.write(source)
        write_blocks(weights_file, chosen, encoding)
    return graph, weights


def write_weights(
    model: Model, path: StrPath, layers: Iterable[Layer] | None = None, encoding: Encoding | None = None
) -> None:
    """Writes the weights of `layers` alone. `write_blocks` explains `encoding`."""
    chosen = _choose(model, layers)
    with replacing(path) as file:
        write_blocks(file, chosen, encoding)


def write_blocks(file: BinaryIO, layers: Iterable[Layer], encoding: Encoding | None = None) -> None:
    """Writes the layers' weights to an open file, one block in memory at a time.

    Blocks that may be compressed are written in `encoding` (fp32, fp16 or bf16); by default no value changes.
    """
    if encoding not in (None, *_FLOAT_ENCODINGS):
        raise InputError(f"Weights are written as {', '.join(_FLOAT_ENCODINGS)}, not as {encoding}.")
    for layer in layers:
        if layer.op is None:
            continue
        stored = {block.name: block.encoding for block in layer.blocks if block.encoding in _FLOAT_ENCODINGS}
        for block in layer.op.blocks():
            floats = Encoding(encoding or stored.get(block.name, Encoding.FP32))
            write_block(file, block, layer.op.weights[block.name].read(), floats)


def _graph_bytes(model: Model, layers: Sequence[Layer], shapes: Mapping[str, Shape] | None, is_binary: bool) -> bytes:
    """The graph's own bytes if nothing in it has changed or needs correcting, and otherwise new ones."""
    records = _records(layers, shapes)
    is_whole = shapes is None and len(layers) == len(records) == len(model.layers)
    if is_whole and model.source and is_binary == model.source.startswith(BINARY_MAGIC) and not corrections(model):
        return masked_source(model)
    return format_binary(records) if is_binary else format_text(records).encode()


def format_text(records: Sequence[Record]) -> str:
    lines = [str(MAGIC), f"{len(records)} {sum(len(record.outputs) for record in records)}"]
    for record in records:
        links = [str(len(record.inputs)), str(len(record.outputs)), *record.inputs, *record.outputs]
        pairs = [format_pair(id, value) for id, value in record.params.items()]
        lines.append(" ".join([f"{record.type:24} {record.name:24}", *links, *pairs]))
    return "\n".join(lines) + "\n"


def with_splits(records: Sequence[Record]) -> list[Record]:
    """Adds a Split after the maker of each blob that several layers read."""
    readers = Counter(blob for record in records for blob in set(record.inputs))
    taken = {blob for record in records for blob in record.outputs}
    copies: dict[str, list[str]] = {}
    result = []
    for record in records:
        mine = {blob: copies[blob].pop() for blob in set(record.inputs) if blob in copies}
        result.append(replace(record, inputs=[mine.get(blob, blob) for blob in record.inputs]))
        for blob in record.outputs:
            if readers[blob] > 1:
                names = [_unused(f"{blob}_{number}", taken) for number in range(readers[blob])]
                result.append(Record(record.index, "Split", f"{blob}_split", [blob], names))
                copies[blob] = names[::-1]
    for index, record in enumerate(result):
        record.index = index
    return result


def _unused(name: str, taken: set[str]) -> str:
    while name in taken:
        name += "_"
    taken.add(name)
    return name


def _choose(model: Model, layers: Iterable[Layer] | None) -> list[Layer]:
    """In the model's order, and with its masks. Broken layers are refused, since their weights would be lost."""
    indices = {layer.index for layer in (model.layers if layers is None else layers)}
    if not indices:
        raise InputError(f"{model.path}: there are no layers to write.")
    chosen = [model.layers[index] for index in sorted(indices)]
    require_writable(chosen, model.errors)
    return chosen


def _records(layers: Sequence[Layer], shapes: Mapping[str, Shape] | None) -> list[Record]:
    made = {blob for layer in layers for blob in layer.outputs}
    fed = dict.fromkeys(blob for layer in layers for blob in layer.inputs if blob not in made)
    records = [Record(0, "Input", blob, [], [blob]) for blob in fed]
    for layer in layers:
        inputs, outputs = list(layer.inputs), list(layer.outputs)
        records.append(Record(layer.index, layer.type, layer.name, inputs, outputs, respelled(layer)))
    if shapes is not None:
        for record in records:
            record.params.pop(HINTS_ID, None)
            if record.type == "Input":
                _declare(record, {shapes.get(blob) for blob in record.outputs})
    return with_splits(records)


def _declare(record: Record, shapes: set[Shape | None]) -> None:
    if shapes == {None}:
        return
    extents = {param.id for param in Input.declared().values()}
    record.params = {id: value for id, value in record.params.items() if id not in extents}
    if len(shapes) == 1:
        record.params |= declaring(shapes.pop() or ())
