"""Reads and writes ncnn2table's files: `NAME_param_0 s0 s1 …` scales a layer's weights, and `NAME s` its input."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...formats.content import read_head, reading
from ...formats.text import encoding_of
from ...ir.tensor import Array
from ...model.graph import Layer, Model
from ...model.int8 import SANE_INPUT_SCALES, WILD_RATIO, matrix_layers_of, products_of
from ...ops.fused import Linear
from ...ops.numeric import INT8_LIMIT, to_int8
from ...support.errors import InputError
from ...support.files import StrPath, write_text
from ...support.phrases import counted, did_you_mean, listed
from .layers import in_int8, weight_scales
from .matrices import matrices_in_int8, scale_counts

_WEIGHTS = re.compile(r"(.+)_param_(\d)")
_WITHOUT_LINES = "Gemm", "SDPA"  # ncnn2int8 quantizes them whatever the table says


@dataclass(frozen=True)
class Row:
    line: int
    layer: str
    block: int | None  # which of the layer's blocks of weights; None for its input
    scales: Array

    @property
    def fault(self) -> str:
        """Says what is wrong with the scales, or is empty if they are plausible."""
        scales = self.scales
        if not (np.isfinite(scales) & (scales > 0)).all():
            cause = "a channel's weights are all zero" if self.block is not None else "its input was zero, or huge"
            return f"a scale is zero, negative or not finite: probably {cause}"
        if self.block is None:
            sane = SANE_INPUT_SCALES[0] <= scales.min() and scales.max() <= SANE_INPUT_SCALES[1]
            return "" if sane else f"inputs are clipped at {INT8_LIMIT / scales[0]:.3g}: check the mean and the norm"
        spread = np.abs(np.log(scales / np.median(scales))).max() > np.log(WILD_RATIO)
        return "a channel's weights are out of all proportion to the others'" if spread else ""


def is_table(path: StrPath) -> bool:
    return bool(re.match(r"\s*\S+_param_0\s+[-+.\dinfa]", _text(read_head(Path(path)))))


def _text(data: bytes) -> str:
    mark, codec = encoding_of(data)
    return data[len(mark) :].decode(codec, "backslashreplace")


def read_table(path: StrPath) -> list[Row]:
    with reading(Path(path)) as file:
        lines = _text(file.read()).splitlines()
    rows = []
    for number, line in enumerate(lines, 1):
        name, *words = line.split() or ["#"]
        if name.startswith("#"):  # people comment a layer out to keep it in float
            continue
        try:
            scales = np.array([float(word) for word in words or ["none"]], np.float32)
        except ValueError:
            raise InputError(f"{path}:{number}: a table's line is a layer's name and its scales.") from None
        weights = _WEIGHTS.fullmatch(name)
        rows.append(Row(number, weights[1], int(weights[2]), scales) if weights else Row(number, name, None, scales))
    return rows


def write_table(path: StrPath, layers: Iterable[Layer]) -> None:
    of_weights, of_inputs = list[tuple[str, Array]](), list[tuple[str, Array]]()
    for layer in layers:
        if isinstance(op := layer.op, Linear):
            of_weights.append((f"{layer.name}_param_0", op.read("weight_scale")))
            of_inputs.append((layer.name, op.read("input_scale")))
        elif op and layer.type not in _WITHOUT_LINES:
            matrices = enumerate(scale_counts(layer))
            of_weights += [(f"{layer.name}_param_{n}", op.read(f"{name}_scale").ravel()) for n, name in matrices]
    rows = *of_weights, *of_inputs
    write_text(path, "".join(f"{name} {' '.join(f'{scale:.8g}' for scale in scales)}\n" for name, scales in rows))


def layers_by_table(model: Model, path: StrPath) -> tuple[dict[int, tuple[Layer, Layer]], list[str]]:
    """Returns each layer that the table has all lines for, in float and in int8, and sentences on what is left out."""
    rows, names = {(row.layer, row.block): row for row in read_table(path)}, {layer.name for layer in model.layers}
    for row in rows.values():
        if row.layer not in names:
            fault = f'{model.path.name} has no layer "{row.layer}".{did_you_mean(row.layer, names)}'
            raise InputError(f"{path}:{row.line}: {fault}")
    choices, lacking, used = {}, [], set[int]()
    for layer in [*(model.layers[index] for index in products_of(model)), *matrix_layers_of(model)]:
        counts = _scale_counts(layer)
        if not all((layer.name, block) in rows for block in counts):
            lacking.append(layer.name)
            continue
        own = [rows[layer.name, block] for block in counts]
        for row, wanted in zip(own, counts.values(), strict=True):
            if row.block is not None and row.scales.size != wanted:
                raise InputError(f"{path}:{row.line}: {layer} takes {counted(wanted, 'scale')}, not {row.scales.size}.")
        choices[layer.index] = layer, _quantized(layer, own, path)
        used.update(row.line for row in own)
    if not choices:
        raise InputError(f"{path}: no layer of {model.path.name} has both its lines, NAME_param_0 and NAME.")
    unused = [f"{row.line} ({row.layer})" for row in rows.values() if row.line not in used]
    notes = [f"Left in float, since the table lacks a line: {listed(lacking, len(lacking))}."] if lacking else []
    if unused:
        notes.append(f"These lines of the table were not used: {', '.join(unused)}.")
    return choices, notes


def _scale_counts(layer: Layer) -> dict[int | None, int]:
    """Returns how many scales a layer needs in each of its lines, by their `block`."""
    if isinstance(layer.op, Linear):
        return {0: weight_scales(layer).size, None: 1}
    return {} if layer.type in _WITHOUT_LINES else dict(enumerate(scale_counts(layer).values()))


def _quantized(layer: Layer, rows: Sequence[Row], path: StrPath) -> Layer:
    """Returns the layer in int8, with the scales of its lines."""
    op, scales = layer.op, [np.nan_to_num(row.scales, nan=0, posinf=0) for row in rows]  # a channel of zeros
    if not isinstance(op, Linear):
        return matrices_in_int8(layer, dict(zip(scale_counts(layer), scales, strict=False)))
    if not 0 < (input_scale := float(rows[1].scales[0])) < np.inf:
        raise InputError(f"{path}:{rows[1].line}: {layer} cannot have the input scale {input_scale}.")
    kernel = to_int8(op.read("weight").reshape(scales[0].size, -1) * scales[0][:, None])
    bias = op.bias_or_zeros()
    return in_int8(layer, kernel, scales[0], input_scale, bias)


def explained(path: StrPath) -> tuple[list[tuple[object, ...]], list[str]]:
    """Returns a row for each layer (name, number of weight scales, largest unclipped input), and warnings."""
    rows = read_table(path)
    weights = {row.layer: row.scales.size for row in rows if row.block == 0}
    tops = {row.layer: INT8_LIMIT / float(row.scales[0] or np.nan) for row in rows if row.block is None}
    warnings = [f'{path}:{row.line}: "{row.layer}": {row.fault}.' for row in rows if row.fault]
    return [(name, weights.get(name), tops.get(name)) for name in weights | tops], warnings
