"""The weights of Winograd's convolutions. The points are those of simd/winograd.cpp."""

from functools import cache
from math import prod

import numpy as np

from ..ir.layouts import Element, narrow
from ..ir.tensor import Array, Constant
from .panels import Panels

_POINTS = {2: (1.0,), 4: (0.625, 1.5), 6: (1.0, 2.0, 0.5)}
_INTEGER_POINTS = {2: (1.0,), 4: (1.0, 2.0)}
_INTEGER_SCALES = {2: (2, 2), 4: (24, 6)}  # of the finite points' rows and of the last, which make them whole
_EXACT_BELOW = {2: 2**29, 4: 2**25}  # larger sums wrap around before their scale is divided out


@cache
def _transform(tile: int, integer: bool) -> Array:
    """From the 9 taps to the (tile + 2)² positions."""
    points = [0.0, *(sign * point for point in (_INTEGER_POINTS if integer else _POINTS)[tile] for sign in (1, -1))]
    scale, last = _INTEGER_SCALES[tile] if integer else (1, 1)
    rows = [[scale * p**k / prod(p - other for other in points if other != p) for k in range(3)] for p in points]
    matrix = np.array([*rows, [0, 0, last]])
    return np.kron(matrix, matrix).astype(np.float32)


def is_exact(tile: int, weights: Constant) -> bool:
    """Whether int8 weights give the exact sums for every input. They are read only if their size leaves it open."""
    if tile not in _EXACT_BELOW:
        return False
    limit = _EXACT_BELOW[tile] // 128
    if 128 * prod(weights.shape[1:]) < limit:
        return True
    sizes = np.abs(weights.read()).view(np.uint8).reshape(weights.shape[0], -1)
    return bool(sizes.sum(1, dtype=np.int32).max() < limit)


def stored_bytes(panels: Panels, tile: int) -> int:
    size = 2 if panels.element is Element.INT8 else panels.element.size
    return panels.size // panels.taps * (tile + 2) ** 2 * size


def fill(panels: Panels, tile: int, chunk: int, values: Array, raw: Array) -> None:
    """As `[chunk][position][block][word][lane][channel of the word]`; int8 becomes int16."""
    integer = panels.element is Element.INT8
    transform = _transform(tile, integer)
    values = values.reshape(1, panels.outputs, panels.inputs, panels.taps)
    stored = raw.view(np.int16 if integer else panels.element.numpy).reshape(panels.blocks * len(transform), -1)
    # One block at a time, so that the rounding does not depend on the chunks, nor so on the threads.
    for block in range(panels.blocks):
        first = block - block % chunk
        target = stored[first * len(transform) : (first + chunk) * len(transform)]
        target = target.reshape(len(transform), -1, stored.shape[1])[:, block - first]
        slab = panels.padded(values[:, block * panels.lanes : (block + 1) * panels.lanes])[0, 0]
        taps = slab.swapaxes(0, 1).astype(np.float32, order="C").reshape(-1, panels.taps).T
        if panels.element is Element.FP32:
            np.matmul(transform, taps, out=target)
        else:
            target[...] = transform @ taps if integer else narrow(transform @ taps, panels.element)
