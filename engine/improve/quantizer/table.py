"""Reads and writes ncnn2table's files: `NAME_param_0 s0 s1 …` scales a layer's weights, and `NAME s` its input."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...formats.content import read_head, reading
from ...formats.text import encoding_of
from ...ir.tensor import Array
from ...model.graph import Layer, Model
from ...model.int8 import SANE_INPUT_SCALES, WILD_RATIO, products_of
from ...ops.numeric import INT8_LIMIT, to_int8
from ...support.errors import InputError
from ...support.files import StrPath, write_text
from ...support.phrases import counted, did_you_mean
from .layers import in_int8, weight_scales

_WEIGHTS = re.compile(r"(.+)_param_(\d)")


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
    ops = [(layer.name, layer.op) for layer in layers if layer.op]
    rows = [(f"{name}_param_0", op.read("weight_scale")) for name, op in ops]
    rows += [(name, op.read("input_scale")) for name, op in ops]
    write_text(path, "".join(f"{name} {' '.join(f'{scale:.8g}' for scale in scales)}\n" for name, scales in rows))


def layers_by_table(model: Model, path: StrPath) -> dict[int, tuple[Layer, Layer]]:
    """Returns each layer that the table gives weight and input scales for, in float and in int8, by index."""
    products = products_of(model)
    by_name = {model.layers[index].name: model.layers[index] for index in products}
    rows, names = {(row.layer, row.block): row for row in read_table(path)}, {layer.name for layer in model.layers}
    choices = {}
    for (name, block), row in rows.items():
        if name not in names:
            raise InputError(f'{path}:{row.line}: {model.path.name} has no layer "{name}".{did_you_mean(name, names)}')
        if block != 0 or name not in by_name or (of_input := rows.get((name, None))) is None:
            continue
        layer = by_name[name]
        op, wanted = products[layer.index], weight_scales(layer).size
        if row.scales.size != wanted:
            raise InputError(f"{path}:{row.line}: {layer} takes {counted(wanted, 'scale')}, not {row.scales.size}.")
        if not 0 < of_input.scales[0] < np.inf:
            raise InputError(f"{path}:{of_input.line}: {layer} cannot have the input scale {of_input.scales[0]}.")
        scales = np.nan_to_num(row.scales, nan=0, posinf=0)  # a channel of zeros
        kernel = to_int8(op.read("weight").reshape(wanted, -1) * scales[:, None])
        bias = op.read("bias") if op.bias_term else np.zeros(op.num_output)
        choices[layer.index] = layer, in_int8(layer, kernel, scales, float(of_input.scales[0]), bias)
    if not choices:
        raise InputError(f"{path}: no layer of {model.path.name} has both its lines, NAME_param_0 and NAME.")
    return choices


def explained(path: StrPath) -> tuple[list[tuple[object, ...]], list[str]]:
    """Returns a row for each layer (name, number of weight scales, largest unclipped input), and warnings."""
    rows = read_table(path)
    weights = {row.layer: row.scales.size for row in rows if row.block == 0}
    tops = {row.layer: INT8_LIMIT / float(row.scales[0] or np.nan) for row in rows if row.block is None}
    warnings = [f'{path}:{row.line}: "{row.layer}": {row.fault}.' for row in rows if row.fault]
    return [(name, weights.get(name), tops.get(name)) for name in weights | tops], warnings
