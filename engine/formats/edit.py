"""Changes layers' parameters in a graph file, or repairs its header, and leaves every other byte of it as it was."""

import struct
from collections.abc import Mapping
from pathlib import Path

from ..model.graph import MASK_ID, Model
from ..ops import OPS
from ..ops.base import ParamValue
from ..support.errors import InputError
from .binary import BINARY_MAGIC, edit_binary_layer
from .load import parse_graph, records_of
from .records import MAGIC, Notes, Record
from .text import COMMENT, LINE, PAIR, encoding_of, end_of_words
from .values import format_pair, pair_id

Changes = Mapping[int, Mapping[int, ParamValue | None]]
"""By layer index, then by parameter id. None removes a parameter."""


def edited(model: Model, changes: Changes) -> bytes:
    """The model's graph file as it was when it was opened, with these changes."""
    source = model.source
    records = records_of(source, model.path)
    for index in changes:
        if index not in range(len(records)):
            raise InputError(f"{model.path}: there is no layer number {index}.")
    if source.startswith(BINARY_MAGIC):
        result = _edit_binary(source, records, changes)
    else:
        result = _edit_text(source, records, changes)
    _verify(model, result, records, changes)
    return result


def changed_masks(model: Model) -> dict[int, int]:
    """By layer index, the masks that are no longer the file's."""
    pairs = zip(model.layers, records_of(model.source, model.path), strict=True)
    return {layer.index: layer.mask for layer, record in pairs if layer.mask != record.params.get(MASK_ID, 0)}


def masked_source(model: Model) -> bytes:
    """The bytes that the model was opened from, with its present masks."""
    changes = {index: {MASK_ID: mask or None} for index, mask in changed_masks(model).items()}
    return edited(model, changes) if changes else model.source


def repaired(source: bytes, path: Path) -> bytes:
    """With the header and the encoding that ncnn needs, and no comment lines. A sound graph comes back as it is."""
    notes = Notes(path)
    records = parse_graph(source, OPS, notes).records
    blobs = [blob for record in records for blob in record.outputs]
    if source.startswith(BINARY_MAGIC):
        count = max([struct.unpack_from("<i", source, 8)[0], *(int(blob) + 1 for blob in blobs)])
        return source[:8] + struct.pack("<i", count) + source[12:]
    if not notes.problems():
        return source
    lines = text_lines(source)
    end = "\r\n" if lines[0][1] == "\r\n" else "\n"
    layers = (" ".join(line for line, _ in lines[(record.line or 1) - 1 : record.end]) for record in records)
    return end.join([str(MAGIC), f"{len(records)} {len(blobs)}", *layers, ""]).encode(errors="surrogateescape")


def text_lines(source: bytes) -> list[list[str]]:
    """Each line of a text graph, and its end."""
    return [[match[1], match[2]] for match in LINE.finditer(_decoded(source).rstrip("\0\x1a"))]


def _errors(codec: str) -> str:
    return "surrogateescape" if codec == "utf-8" else "surrogatepass"  # so that undecodable bytes come back


def _decoded(source: bytes) -> str:
    bom, codec = encoding_of(source)
    try:
        return source[len(bom) :].decode(codec, _errors(codec))
    except UnicodeError:
        raise InputError(f"The graph cannot be edited, since it is not valid {codec.upper()}.") from None


def _edit_binary(source: bytes, records: list[Record], changes: Changes) -> bytes:
    parts, done = [], 0
    for index in sorted(changes):
        start, end = records[index].offset, records[index].end
        parts += [source[done:start], edit_binary_layer(source[start:end], changes[index])]
        done = end
    return b"".join([*parts, source[done:]])


def _edit_text(source: bytes, records: list[Record], changes: Changes) -> bytes:
    bom, codec = encoding_of(source)
    whole, lines = _decoded(source), text_lines(source)
    text = whole.rstrip("\0\x1a")
    for index, values in changes.items():
        record = records[index]
        assert record.line
        pending = dict(values)
        for number in range(record.line, record.end + 1):
            names = 4 + len(record.inputs) + len(record.outputs) if number == record.line else 0
            lines[number - 1][0] = _edit_line(lines[number - 1][0], names, values, pending, number == record.end)
    return bom + ("".join(line + end for line, end in lines) + whole[len(text) :]).encode(codec, _errors(codec))


def _edit_line(
    line: str, names: int, values: Mapping[int, ParamValue | None], pending: dict[int, ParamValue | None], is_last: bool
) -> str:
    """A pair is replaced where it first stands, and what is still `pending` goes after the layer's last pair."""
    done = end_of_words(line, names)
    parts = [line[:done]]
    for match in PAIR.finditer(line, done):
        if match[0].startswith(COMMENT):
            break
        id = pair_id(match[0])
        if id is None or id not in values:
            parts.append(line[done : match.end()])
        elif (value := pending.pop(id, None)) is not None:
            parts.append(line[done : match.start()] + format_pair(id, value))
        done = match.end()
    if is_last:
        parts += [f" {format_pair(id, value)}" for id, value in pending.items() if value is not None]
    return "".join([*parts, line[done:]])


def _verify(model: Model, result: bytes, before: list[Record], changes: Changes) -> None:
    """Reads the result back, since a line that loading had to tidy may not come apart where it seems to."""
    after = records_of(result, model.path)
    for index, values in changes.items():
        old, new = before[index], after[min(index, len(after) - 1)]
        ids = {id for id in (*old.params, *values) if values.get(id, 0) is not None}
        kept = all(repr(new.params.get(id)) == repr(old.params[id]) for id in ids - set(values))
        if not (kept and set(new.params) == ids and new.outputs == old.outputs and (old.fault or not new.fault)):
            raise InputError(f"{model.path}:{old.line}: {old} cannot be edited until its line is tidied.")
