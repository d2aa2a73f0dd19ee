"""Reads what an app has dumped without names, a .npy or a .raw file, as the blobs whose size it has."""

from collections.abc import Mapping
from math import prod
from pathlib import Path

import numpy as np

from ..formats.content import reading
from ..inputs.arrays import map_array
from ..ir.tensor import UNKNOWN, Array, Shape, format_shape
from ..support.errors import InputError
from .input_mistakes import are_inputs
from .workload import Workload


def npy_dump(path: Path, workload: Workload) -> dict[str, Array]:
    """Returns the file's array under the name of its blob."""
    values = np.array(map_array(path))
    if found := _as_input(values, workload) or _as_one_blob(path, values, workload):
        return found
    raise _misfit(path, f"is {format_shape(values.shape)}", workload)


def raw_dump(path: Path, workload: Workload) -> dict[str, Array]:
    """Returns the file's floats by blob. They are one blob, all outputs in a row, or the inputs and then those."""
    with reading(path) as file:
        size = path.stat().st_size
        values = np.fromfile(file, "<f4") if size % 4 == 0 else np.zeros(0, np.float32)
    inputs, outputs = _shapes(workload)
    found = (
        _parted(values, inputs | outputs)
        or _as_input(values, workload)
        or _parted(values, outputs)
        or _as_one_blob(path, values, workload)
    )
    if found and values.size:
        return found
    raise _misfit(path, f"has {size:,} bytes, or {size / 4:,.12g} floats", workload)


def _shapes(workload: Workload) -> tuple[dict[str, Shape], dict[str, Shape]]:
    """Returns the shapes of the inputs, and those of the judged blobs."""
    known = {blob: info.shape for blob, info in workload.info.blobs.items()}
    inputs, outputs = ({x: known[x] for x in blobs if x in known} for blobs in (workload.model.inputs, workload.blobs))
    return inputs, outputs


def _parted(values: Array, shapes: Mapping[str, Shape]) -> dict[str, Array]:
    """Cuts floats into these blobs, or returns nothing if they do not add up. A list of detections takes the rest."""
    sizes = {blob: prod(shape) for blob, shape in shapes.items() if UNKNOWN not in shape}
    rest, lists = values.size - sum(sizes.values()), [blob for blob in shapes if blob not in sizes]
    if len(lists) == 1 and rest >= 0 and rest % (row := prod(shapes[lists[0]][1:])) == 0:
        shapes = {**shapes, lists[0]: (rest // row, *shapes[lists[0]][1:])}
    elif lists or rest:
        return {}
    pieces = np.split(values, np.cumsum([prod(shape) for shape in shapes.values()])[:-1])
    return {blob: piece.reshape(shapes[blob]) for blob, piece in zip(shapes, pieces, strict=False)}


def _as_input(values: Array, workload: Workload) -> dict[str, Array]:
    """Returns the values as the inputs if they show themselves to be those, since an output may have the same size."""
    inputs, _ = _shapes(workload)
    found = _parted(values.ravel(), inputs) if values.dtype == np.float32 else {}
    if not (found and are_inputs(workload.dataset.first, found)):
        return {}
    if values.ndim == 1:
        return found
    return dict.fromkeys(found, values) if len(found) == 1 else {}  # its own shape may say that the channels are last


def _as_one_blob(path: Path, values: Array, workload: Workload) -> dict[str, Array]:
    """Names values after the output of their size, or else the input. Among several, the pairing goes by value."""
    inputs, outputs = _shapes(workload)
    exact = {blob: shape for blob, shape in outputs.items() if UNKNOWN not in shape}
    for shapes in (exact, inputs, outputs):
        if fitting := [part for blob in shapes if (part := _parted(values.ravel(), {blob: shapes[blob]}))]:
            ((blob, shaped),) = fitting[0].items()
            return {blob if len(fitting) == 1 else path.name: shaped if values.ndim == 1 else values}
    return {}


def _misfit(path: Path, found: str, workload: Workload) -> InputError:
    inputs, outputs = _shapes(workload)
    shapes = ", ".join(f'"{blob}" is {format_shape(shape)}' for blob, shape in list((outputs | inputs).items())[:6])
    return InputError(
        f"{path}: the dump {found}, which fits no output or input: {shapes}. Give the app's --shape, and write a Mat "
        "channel by channel, without the padding up to its cstep."
    )
