"""Puts neutral fp32 layers into a model and its graph file. Blobs keep their names, and the weights their file."""

import struct
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count

from ..model.graph import Layer, Model
from ..model.rewrite import neutral
from .binary import BINARY_MAGIC, binary_layer
from .edit import masked_source, repaired, text_lines
from .load import records_of
from .records import Record
from .text import WORD

_Inserted = Mapping[int, Sequence[Layer]]
"""By a layer's index, the new layers before it. It reads their outputs in place of their inputs."""


def widened(model: Model, blobs: Mapping[int, Sequence[str]]) -> tuple[Model, dict[int, range]]:
    """`blobs` are, by layer index, the inputs to widen. Returns what `Model.rewritten` does."""
    binary = model.source.startswith(BINARY_MAGIC)
    names = _numbers(model) if binary else _names(model)
    inserted = {index: [neutral(blob, next(names)) for blob in inputs] for index, inputs in blobs.items()}
    changes = {index: [*new, _reading(model.layers[index], new)] for index, new in inserted.items()}
    result, places = model.rewritten(changes)
    if not (inserted and model.source):
        return result, places
    source = masked_source(model)
    records = records_of(source, model.path)
    source = repaired((_in_binary if binary else _in_text)(source, records, inserted), model.path)
    return replace(result, source=source, weights_path=model.weights_path), places


def _numbers(model: Model) -> Iterator[str]:
    return map(str, count(max(map(int, model.producers)) + 1))


def _names(model: Model) -> Iterator[str]:
    taken = {*model.producers, *(layer.name for layer in model.layers)}
    return (name for number in count() if (name := f"to_fp32_{number}") not in taken)


def _reading(layer: Layer, new: Sequence[Layer]) -> Layer:
    return replace(layer, inputs=tuple(_renamed(layer.inputs, new)))


def _renamed(inputs: Sequence[str], new: Sequence[Layer]) -> list[str]:
    names = {layer.inputs[0]: layer.name for layer in new}
    return [names.get(blob, blob) for blob in inputs]


def _in_text(source: bytes, records: Sequence[Record], inserted: _Inserted) -> bytes:
    lines = text_lines(source)
    for index, new in inserted.items():
        record = records[index]
        line = lines[(record.line or 1) - 1]
        text, words = line[0], list(WORD.finditer(line[0]))[4:]  # as they are spelt, in whatever code page
        for word, old, name in reversed(list(zip(words, record.inputs, _renamed(record.inputs, new), strict=False))):
            text = text if name == old else text[: word.start()] + name + text[word.end() :]
        for layer in reversed(new):
            blob = words[record.inputs.index(layer.inputs[0])][0]
            text = f"{layer.type:24} {layer.name:24} 1 1 {blob} {layer.name}{lines[0][1]}{text}"
        line[0] = text
    return "".join(map("".join, lines)).encode(errors="surrogateescape")


def _in_binary(source: bytes, records: Sequence[Record], inserted: _Inserted) -> bytes:
    parts = [BINARY_MAGIC, struct.pack("<ii", len(records) + sum(map(len, inserted.values())), 0)]
    for record in records:
        new, start = inserted.get(record.index, ()), record.offset or 0
        parts += [binary_layer(x.type, list(map(int, x.inputs)), [int(x.name)], {}) for x in new]
        inputs = struct.pack(f"<{len(record.inputs)}i", *map(int, _renamed(record.inputs, new)))
        parts += [source[start : start + 12], inputs, source[start + 12 + len(inputs) : record.end]]
    return b"".join(parts)
