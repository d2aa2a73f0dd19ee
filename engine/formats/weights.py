"""Finds each layer's blocks in a weights file, and judges whether the file belongs to the graph.

The file has no names or lengths. All the evidence is its size, and whether tags stand where the graph expects them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from pathlib import Path
from typing import BinaryIO, NoReturn

from ..model.graph import Encoding, Layer, Weights
from ..ops.base import Block, Role
from ..support.errors import ModelError, Problem, Severity
from ..support.phrases import counted
from .blocks import ENCODINGS, TAG_BYTES, TAGS, WeightsFile, dtype_of, natural_encoding, payload_bytes
from .content import HEAD_BYTES, mistaken, reading, recognise

_LARGEST_CODEBOOK_TAG = 0xFFFF  # tools write small flags; a larger word is more likely a weight
_FOREIGN = "Use the .bin that was made together with this graph, or undo edits to the sizes of its layers."


@dataclass(frozen=True, slots=True)
class _Slot:
    """Where the graph expects a block in the file."""

    layer: Layer
    block: Block
    start: int
    end: int
    encoding: Encoding
    tag: int | None

    @property
    def is_suspect(self) -> bool:
        return self.encoding is Encoding.CODEBOOK and (self.tag or 0) > _LARGEST_CODEBOOK_TAG

    def problem(self, path: Path, message: str, advice: str, expected: str = "", found: str = "") -> Problem:
        place = None, self.start, self.layer.index, self.layer.name
        return Problem(Severity.ERROR, str(path), message, advice, *place, expected, found, breaks_ncnn=True)


def attach_weights(layers: Sequence[Layer], path: Path, lacking: int = 0) -> list[Problem]:
    """Gives each layer its weights, unread. `lacking` layers are missing from the end of the graph."""
    try:
        with reading(path) as file:
            source = WeightsFile.of(path, file)
            head = file.read(HEAD_BYTES)
            slots = _lay_out(layers, file, source.size)
            end = slots[-1].end if slots else 0
            next_tag = _tag_at(file, end, source.size)
    except ModelError as error:
        for op in (layer.op for layer in layers if layer.op):
            op.weights = {block.name: _missing(block, error.problems[0]) for block in op.blocks()}
        return list(error.problems)
    usable, problems, unusable = len(slots), [], None
    if end != source.size:
        kind = recognise(head) if slots else None
        if kind:
            message = mistaken(kind, "ncnn weights")
            usable, unusable = 0, Problem(Severity.ERROR, str(path), message, kind.advice, breaks_ncnn=True)
        else:
            usable = next((n for n, slot in enumerate(slots) if slot.is_suspect or slot.end > source.size), usable)
            unusable = _explain_misfit(layers, slots, usable, path, source.size)
        problems.append(unusable or _explain_surplus(path, end, source.size, next_tag, lacking))
    found: dict[Layer, dict[str, Weights]] = {}
    for number, slot in enumerate(slots):
        weights = _missing(slot.block, unusable) if unusable and number >= usable else _stored(slot, source)
        found.setdefault(slot.layer, {})[slot.block.name] = weights
        if number < usable:
            problems += _check_encoding(slot, path)
    for layer, blocks in found.items():
        assert layer.op
        layer.op.weights = blocks
    return problems


def _tag_at(file: BinaryIO, offset: int, size: int) -> int | None:
    if offset + TAG_BYTES > size:
        return None
    file.seek(offset)
    return int.from_bytes(file.read(TAG_BYTES), "little")


def _lay_out(layers: Sequence[Layer], file: BinaryIO, size: int) -> list[_Slot]:
    slots, offset = [], 0
    for layer in layers:
        for block in layer.op.blocks() if layer.op else ():
            encoding, tag = natural_encoding(block), None
            if block.tagged:
                tag = _tag_at(file, offset, size)
                encoding = encoding if tag is None else ENCODINGS.get(tag, Encoding.CODEBOOK)
            elif block.role is Role.PACKED and _tag_at(file, offset, size) == TAGS[Encoding.INT8]:
                tag = TAGS[Encoding.INT8]
            length = TAG_BYTES * (block.tagged or tag is not None) + payload_bytes(encoding, prod(block.shape))
            slots.append(_Slot(layer, block, offset, offset + length, encoding, tag))
            offset += length
    return slots


def _explain_misfit(layers: Sequence[Layer], slots: list[_Slot], usable: int, path: Path, size: int) -> Problem | None:
    """Why the slots from `usable` on cannot be read; None if the file is merely longer than they are."""
    slot = slots[usable] if usable < len(slots) else None
    opaque = next((layer for layer in layers if layer.op is None), None)
    too_short = slot is not None and not slot.is_suspect  # weights that we do not know of would make it longer
    if opaque and not too_short and (slot is None or opaque.index < slot.layer.index):
        message = (
            f"The size of the weights of {opaque} is not known, and the file's length does not show that it has none, "
            "so the weights of later layers may be misplaced."
        )
        advice = "Only the layers before it can be trusted."
        # As an error it stops no run, since none needs a layer without outputs, but it stops the layer being written.
        severity = Severity.WARNING if opaque.outputs else Severity.ERROR
        return Problem(severity, str(path), message, advice, layer_index=opaque.index, layer=opaque.name)
    if slot is None:
        return None
    if too_short:
        missing = f"{size:,} bytes, at least {_shortfall(slots[usable:], size):,} too few"
        message = f"The file is truncated, or is another model's: it has {missing}, and ends in the {slot.block.name}"
        advice = "Download it again, or use the .bin that was made together with this graph."
        return slot.problem(path, f"{message} of {slot.layer}.", advice, f"{slot.end:,} bytes", f"{size:,} bytes")
    message = (
        f"These look like another model's weights: the {slot.block.name} of {slot.layer} should start with a tag, "
        f"not {slot.tag:#010x}, and the file's length does not fit the graph."
    )
    return replace(slot.problem(path, message, _FOREIGN, "a tag", f"{slot.tag:#010x}"), layer_index=None)


def _shortfall(slots: list[_Slot], size: int) -> int:
    """Blocks past the end may be in any encoding, so they count at a byte for each value."""
    first, *later = slots
    least = [prod(slot.block.shape) if slot.block.tagged else slot.end - slot.start for slot in later]
    return (first.start + TAG_BYTES if first.block.tagged and first.tag is None else first.end) - size + sum(least)


def _explain_surplus(path: Path, end: int, size: int, next_tag: int | None, lacking: int) -> Problem:
    severity, message = Severity.ERROR, f"The last {counted(size - end, 'byte')} of {size:,} belong to no layer"
    if lacking:
        message += f", and the graph is {counted(lacking, 'layer')} short of its header: it looks truncated."
        advice = "Download the graph again; or if layers were removed on purpose, correct its header."
    elif size > 2 * end > 0 and next_tag not in ENCODINGS:
        message += ", and do not start as a layer's weights do: these look like another model's weights."
        advice = _FOREIGN
    else:
        severity, message = Severity.WARNING, f"{message}, and are ignored."
        advice = "That is harmless if layers were removed from the end; otherwise these may be another model's weights."
    problem = Problem(severity, str(path), message, advice, offset=end, breaks_ncnn=severity is Severity.ERROR)
    return replace(problem, expected=f"{end:,} bytes", found=f"{size:,} bytes")


def _check_encoding(slot: _Slot, path: Path) -> list[Problem]:
    block, layer = slot.block, slot.layer
    if slot.encoding is Encoding.INT8 and not block.quantized and layer.type != "MemoryData":
        message = f"The {block.name} of {layer} is stored as int8, but the layer is not quantized and has no scales."
        return [slot.problem(path, message, "Use the graph that the quantizer wrote.", "floats", "int8")]
    if slot.encoding is Encoding.PACKED and slot.tag is not None:
        message = f"The block-quantized {block.name} of {layer} has a tag, which only older releases of ncnn expect."
        return [replace(slot.problem(path, message, "Quantize the model again."), severity=Severity.WARNING)]
    return []


def _stored(slot: _Slot, source: WeightsFile) -> Weights:
    block, encoding = slot.block, slot.encoding
    read = partial(source.decode, slot.start + TAG_BYTES * (slot.tag is not None), encoding, prod(block.shape))
    return Weights(block.shape, dtype_of(encoding), read, block.name, encoding, slot.end - slot.start, slot.start)


def _missing(block: Block, reason: Problem) -> Weights:
    dtype = dtype_of(natural_encoding(block))
    return Weights(block.shape, dtype, partial(_refuse, reason), block.name, Encoding.MISSING, 0)


def _refuse(reason: Problem) -> NoReturn:
    raise ModelError(replace(reason, severity=Severity.ERROR))
