"""Compares the keypoints and the masks of things that have been paired."""

from collections.abc import Mapping

import numpy as np

from ...ir.tensor import Array
from ...model.boxes import CONFIDENT, inside, stay
from .reader import TIE

_SAVED_SIDE = 16
_BITS = 1 << np.arange(_SAVED_SIDE)


def kept_keypoints(own: Array, expected: Array, pairs: Mapping[int, int]) -> tuple[int, int]:
    """Counts the baseline's confident keypoints that stay in place, and all of them. A lost box loses its own."""
    confident = expected["points"][..., 2] >= CONFIDENT
    if own["points"].shape[1:] != expected["points"].shape[1:]:
        return 0, int(confident.sum())
    partners = list(pairs.values())
    return int((stay(own[list(pairs)], expected[partners]) & confident[partners]).sum()), int(confident.sum())


def mask_areas(own: Array, expected: Array, pairs: Mapping[int, int]) -> tuple[int, int]:
    """Returns the intersection and the union of the paired masks, within the baseline's boxes.

    A pixel whose logit has all but stayed the same keeps its side of zero. Masks of another size are resized.
    """
    shared = union = 0
    for first, second in pairs.items():
        ours, theirs = own["mask"][first], expected["mask"][second]
        rows, columns = inside(expected["box"][second], theirs.shape)
        nearest = (x * old // new for x, old, new in zip((rows, columns), ours.shape, theirs.shape, strict=True))
        ours, tie = ours[np.ix_(*nearest)], TIE * theirs.std()
        theirs = theirs[np.ix_(rows, columns)]
        with np.errstate(all="ignore"):
            covered = np.where(np.abs(ours - theirs) <= tie, theirs, ours) > 0
        shared += int((covered & (theirs > 0)).sum())
        union += int((covered | (theirs > 0)).sum())
    return shared, union


def packed_masks(found: Array) -> Array:
    """Returns each mask on a coarse grid across its box, with a number for each row of that."""
    steps, packed = (np.arange(_SAVED_SIDE) + 0.5) / _SAVED_SIDE, np.zeros((len(found), _SAVED_SIDE))
    for at, (box, mask) in enumerate(zip(found["box"], found["mask"], strict=True)):
        left, top, right, bottom = box[2:].clip(0, 1)
        rows = ((top + steps * (bottom - top)) * mask.shape[0]).astype(int).clip(0, mask.shape[0] - 1)
        columns = ((left + steps * (right - left)) * mask.shape[1]).astype(int).clip(0, mask.shape[1] - 1)
        packed[at] = (mask[np.ix_(rows, columns)] > 0) @ _BITS
    return packed


def packed_areas(own: Array, old: Array, pairs: Mapping[int, int]) -> tuple[int, int]:
    """Returns what `mask_areas` does, for the results of `packed_masks`."""
    ours, theirs = own[list(pairs)].astype(int), old[list(pairs.values())].astype(int)
    return int(np.bitwise_count(ours & theirs).sum()), int(np.bitwise_count(ours | theirs).sum())
