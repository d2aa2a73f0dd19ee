"""Reads and writes a binary graph (.param.bin). It has no names, so blobs and layers go by their numbers."""

import struct
from collections.abc import Iterator, Mapping, Sequence

from ..ops.base import Op, Param, ParamValue
from ..ops.numeric import FLT_MAX
from ..ops.params import ARRAY_KEY
from ..support.errors import InputError, ModelError, Problem, Severity
from ..support.phrases import counted
from .records import IDS, MAGIC, MAX_LAYERS, MAX_STRING, Graph, Notes, Record, too_many_layers

BINARY_MAGIC = struct.pack("<i", MAGIC)

_STRING_KEY = -23400
_END = -233
_CUSTOM = 256
_TYPE_NAMES = """
    AbsVal ArgMax BatchNorm Bias BNLL Concat Convolution Crop Deconvolution Dropout
    Eltwise ELU Embed Exp Flatten InnerProduct Input Log LRN MemoryData
    MVN Pooling Power PReLU Proposal Reduction ReLU Reshape ROIPooling Scale
    Sigmoid Slice Softmax Split SPP TanH Threshold Tile RNN LSTM
    BinaryOp UnaryOp ConvolutionDepthWise Padding Squeeze ExpandDims Normalize Permute PriorBox DetectionOutput
    Interp DeconvolutionDepthWise ShuffleChannel InstanceNorm Clip Reorg YoloDetectionOutput Quantize Dequantize
    Yolov3DetectionOutput
    PSROIPooling ROIAlign Packing Requantize Cast HardSigmoid SELU HardSwish Noop PixelShuffle
    DeepCopy Mish StatisticsPooling Swish Gemm GroupNorm LayerNorm Softplus GRU MultiHeadAttention
    GELU Convolution1D Pooling1D ConvolutionDepthWise1D Convolution3D ConvolutionDepthWise3D Pooling3D MatMul
    Deconvolution1D DeconvolutionDepthWise1D
    Deconvolution3D DeconvolutionDepthWise3D Einsum DeformableConv2D GLU Fold Unfold GridSample CumulativeSum CopyTo
    Erf Diag CELU Shrink RMSNorm Spectrogram InverseSpectrogram Flip SDPA RotaryEmbed
"""
TYPES = dict(enumerate(_TYPE_NAMES.split()))
TYPE_NUMBERS = {name: number for number, name in TYPES.items()} | {f"Custom{n}": _CUSTOM | n for n in range(_CUSTOM)}
_NAMES = {number: name for name, number in TYPE_NUMBERS.items()}


class _Damaged(Exception):
    """The rest of the file cannot be read, for the reason given."""


class _Cursor:
    def __init__(self, data: bytes, offset: int) -> None:
        self.data, self.offset = data, offset

    def take(self, size: int) -> bytes:
        if size < 0:
            raise _Damaged("is damaged: a count is negative")
        if self.offset + size > len(self.data):
            raise _Damaged("is truncated")
        self.offset += size
        return self.data[self.offset - size : self.offset]

    def ints(self, count: int) -> tuple[int, ...]:
        return struct.unpack(f"<{count}i", self.take(4 * count))

    def entries(self) -> Iterator[tuple[int, int, ParamValue]]:
        """A layer's parameters: where each starts, its id, and its value with every number read as an integer."""
        while True:
            start, (key,) = self.offset, self.ints(1)
            if key == _END:
                return
            if key in IDS:
                yield start, key, self.ints(1)[0]
            elif ARRAY_KEY - key in IDS:
                yield start, ARRAY_KEY - key, self.ints(self.ints(1)[0])
            elif _STRING_KEY - key in IDS:
                (length,) = self.ints(1)
                if not 0 <= length <= MAX_STRING:
                    raise _Damaged(f"is damaged: a string has length {length}")
                yield start, _STRING_KEY - key, self.take(length + -length % 4)[:length].decode(errors="replace")
            else:
                raise _Damaged(f"is damaged: {key} is not the key of a parameter")


def parse_binary(data: bytes, types: Mapping[str, type[Op]], notes: Notes) -> Graph:
    cursor, start = _Cursor(data, 4), 0
    records: list[Record] = []
    layers = 0
    try:
        layers, blobs = cursor.ints(2)
        while cursor.offset < len(data) and len(records) < layers:
            start = cursor.offset
            records.append(_read_layer(cursor, len(records), types))
            if len(records) > MAX_LAYERS:
                raise too_many_layers(notes.path)
        start = cursor.offset
        if not 0 < layers == len(records):
            raise _Damaged("is truncated" if layers > 0 else "is damaged")
    except _Damaged as damage:
        message = f"The binary graph {damage}, after {len(records):,} of its {counted(layers, 'layer')}."
        advice = "Download or export it again."
        problem = Problem(Severity.ERROR, str(notes.path), message, advice, offset=start, breaks_ncnn=True)
        if not records:
            raise ModelError(problem) from None
        notes.add(problem)
        return Graph(records)
    if cursor.offset < len(data):
        notes.warn(f"The last {counted(len(data) - cursor.offset, 'byte')} follow the last layer, and are ignored.")
    if not all(0 <= int(blob) < blobs for record in records for blob in record.outputs):
        notes.misread(f"The header declares {counted(blobs, 'blob')}, but the layers use others; ncnn would reject it.")
    return Graph(records)


def _read_layer(cursor: _Cursor, index: int, types: Mapping[str, type[Op]]) -> Record:
    offset = cursor.offset
    number, input_count, output_count = cursor.ints(3)
    type = _NAMES.get(number, f"Type{number}")
    inputs, outputs = list(map(str, cursor.ints(input_count))), list(map(str, cursor.ints(output_count)))
    schema = {param.id: param for param in types[type].declared().values()} if type in types else {}
    params = {id: _typed(value, schema.get(id)) for _, id, value in cursor.entries()}
    return Record(index, type, f"{type}_{index}", inputs, outputs, params, offset=offset, end=cursor.offset)


def _typed(value: ParamValue, param: Param | None) -> ParamValue:
    """The file does not say which words are floats; the layer's schema does."""
    if param is None or param.element is not float or isinstance(value, str):
        return value
    words = value if isinstance(value, tuple) else (value,)
    floats: tuple[float, ...] = struct.unpack(f"<{len(words)}f", struct.pack(f"<{len(words)}i", *words))
    return floats if isinstance(value, tuple) else floats[0]


def _words(*numbers: int | float) -> bytes:
    try:
        return b"".join(
            struct.pack("<f", min(max(number, -FLT_MAX), FLT_MAX))
            if isinstance(number, float)
            else struct.pack("<i", number)
            for number in numbers
        )
    except struct.error:
        raise InputError(f"A binary graph holds 32-bit numbers, not {max(numbers, key=abs)}.") from None


def _entry(id: int, value: ParamValue) -> bytes:
    if isinstance(value, tuple):
        return _words(ARRAY_KEY - id, len(value), *value)
    if isinstance(value, str):
        text = value.encode()
        return _words(_STRING_KEY - id, len(text)) + text + bytes(-len(text) % 4)
    return _words(id, value)


def format_binary(records: Sequence[Record]) -> bytes:
    """Blobs are numbered in the order in which they are made."""
    blobs = {blob: number for number, blob in enumerate(blob for record in records for blob in record.outputs)}
    parts = [_words(MAGIC, len(records), len(blobs))]
    for record in records:
        if record.type not in TYPE_NUMBERS:
            raise InputError(f"{record} cannot be written to a binary graph, which has no number for its type.")
        inputs, outputs = ([blobs[blob] for blob in side] for side in (record.inputs, record.outputs))
        parts.append(binary_layer(record.type, inputs, outputs, record.params))
    return b"".join(parts)


def binary_layer(type: str, inputs: Sequence[int], outputs: Sequence[int], params: Mapping[int, ParamValue]) -> bytes:
    links = _words(TYPE_NUMBERS[type], len(inputs), len(outputs), *inputs, *outputs)
    return b"".join([links, *(_entry(id, value) for id, value in params.items()), _words(_END)])


def edit_binary_layer(layer: bytes, changes: Mapping[int, ParamValue | None]) -> bytes:
    """One layer's bytes with some parameters set, or removed by None."""
    cursor = _Cursor(layer, 4)
    cursor.ints(sum(cursor.ints(2)))
    parts, added = [layer[: cursor.offset]], dict(changes)
    for start, id, _ in cursor.entries():
        if id not in changes:
            parts.append(layer[start : cursor.offset])
        elif (value := added.pop(id, None)) is not None:
            parts.append(_entry(id, value))
    parts += [_entry(id, value) for id, value in added.items() if value is not None]
    return b"".join(parts) + _words(_END)
