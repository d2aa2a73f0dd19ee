"""Finds the faint parts of an output: those with small values, such as scores in 0..1 beside boxes in pixels.

The error of the whole would not show the loss of such a part, so each is also judged separately. They are found in the
baseline's values, since the graph under test may be the broken one.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from ..ir.tensor import Array
from ..measure.statistics import norm_of
from ..model.graph import Model
from ..model.shapes import infer
from ..results.fingerprint import Part
from ..runners.runner import Blobs, shapes_of

_GAP = 8  # between the scales of two groups of slices
_LEAST_SLICE = 3  # values. With fewer, a slice may be faint by chance
_LONG_SLICE, _FEW_SLICES = 32, 256  # among many short slices, chance makes some faint
_NOISE = 1e-5  # of the loudest group. Signed values under this are what is left of a cancellation
_LEAST_SHARE = 0.02  # scores under this are all alike to a user
_ONE_DETECTION = 0.25
_MOST_LENIENCY = 4
_MOST_CHANNELS = 32


def faint_parts(model: Model, inputs: Blobs, blob: str, baseline: Array) -> list[Part]:
    """Returns the groups of slices, along any axis, that are much smaller than the rest of `baseline`."""
    if baseline.size < 2 or baseline.dtype.kind != "f" or _is_rectified(baseline):
        return []
    axes = [axis for axis, extent in enumerate(baseline.shape) if extent > 1]
    with np.errstate(all="ignore"):
        if len(axes) == 1:
            return list(_of_a_vector(model, inputs, blob, baseline, axes[0]))
        longest = max(baseline.size // _LONG_SLICE, min(_FEW_SLICES, baseline.size // _LEAST_SLICE))
        return [part for axis in axes if baseline.shape[axis] <= longest for part in _along(blob, baseline, axis)]


def _is_rectified(values: Array) -> bool:
    """Whether the values look like a feature map after a ReLU, whose nearly dead channels must not count as parts."""
    if values.ndim < 3 or len(values) <= _MOST_CHANNELS or values.min() < 0:
        return False
    return bool(np.count_nonzero(values) < 0.9 * values.size)


def _along(blob: str, values: Array, axis: int) -> Iterator[Part]:
    slices = np.moveaxis(values, axis, 0).reshape(values.shape[axis], -1)
    scales = np.sqrt(np.einsum("ij,ij->i", slices, slices, dtype=np.float64) / slices.shape[1])
    are_shares = (slices.min(1) >= 0) & (slices.max(1) <= 1)
    groups = _clusters(np.flatnonzero(are_shares), np.maximum(scales, _LEAST_SHARE))
    groups += _clusters(np.flatnonzero(~are_shares), scales)
    return _faint(blob, values, axis, groups)


def _clusters(members: Array, scales: Array) -> list[Array]:
    """Sorts the members by their scale, and splits them into groups wherever the scale jumps."""
    ordered = members[np.argsort(scales[members], kind="stable")]
    leaps = np.flatnonzero(scales[ordered[1:]] >= _GAP * scales[ordered[:-1]]) + 1
    return [np.sort(group) for group in np.split(ordered, leaps) if group.size]


def _of_a_vector(model: Model, inputs: Blobs, blob: str, values: Array, axis: int) -> Iterator[Part]:
    """Finds a vector's faint parts: values in 0..1 far below the rest, or else the inputs of its Concat."""
    flat = values.ravel()
    are_shares = (flat >= 0) & (flat <= 1)
    if are_shares.any() and (np.abs(flat[~are_shares]) >= _GAP).all():
        return _faint(blob, values, axis, [np.flatnonzero(are_shares), np.flatnonzero(~are_shares)])
    layer = model.producers[blob]
    while len(layer.inputs) == 1 and not layer.blocks:
        layer = model.producers[layer.inputs[0]]
    if layer.type != "Concat":
        return iter(())
    shapes = infer(model, shapes_of(inputs)).shapes
    ends = np.cumsum([math.prod(shapes.get(piece, (0,))) for piece in layer.inputs])
    return _faint(blob, values, axis, np.split(np.arange(flat.size), ends[:-1]) if ends[-1] == flat.size else [])


def _faint(blob: str, values: Array, axis: int, groups: Sequence[Array]) -> Iterator[Part]:
    pieces = [(group, values.take(group, axis)) for group in groups if group.size] if len(groups) > 1 else []
    norms = [norm_of(piece) for _, piece in pieces]
    scales = [norm / math.sqrt(piece.size) for norm, (_, piece) in zip(norms, pieces, strict=True)]
    for (group, piece), norm, scale in zip(pieces, norms, scales, strict=True):
        if not (_GAP * scale <= max(scales) and max(scales) > 0):
            continue
        if piece.min() >= 0 and piece.max() <= 1:
            yield Part.of(blob, axis, group, _yardstick_of_scores(piece) or max(scales))
        elif scale > _NOISE * max(scales):
            yield Part.of(blob, axis, group, norm)


def _yardstick_of_scores(scores: Array) -> float:
    """Returns the norm that an error in these scores is divided by.

    Rounding changes scores near zero by several percent, which nobody sees. So small scores are enlarged, but not
    beyond that of a weak detection, nor so much that losing them all would pass.
    """
    return norm_of(np.maximum(scores, np.minimum(_MOST_LENIENCY * scores, _ONE_DETECTION)))
