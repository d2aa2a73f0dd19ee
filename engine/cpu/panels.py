"""Lays weights out for the register-tiled product: `[block][word][lane][channel of the word]`."""

from dataclasses import dataclass

import numpy as np

from ..ir.layouts import Element, narrow
from ..ir.tensor import Array, divide_up

_SLAB = 1 << 18  # values rearranged at a time: they stay in the cache, and no second copy of a layer is ever held


@dataclass(frozen=True)
class Panels:
    """The weights of `groups` groups, each `[outputs, inputs, taps]`."""

    groups: int
    outputs: int
    inputs: int
    taps: int
    lanes: int
    element: Element
    word_channels: int = 1
    quads: int = 0  # so many runs of four words come first, by run and then by tap; single words follow

    @property
    def blocks(self) -> int:
        return divide_up(self.outputs, self.lanes)

    @property
    def words(self) -> int:
        return divide_up(self.inputs, self.word_channels)

    @property
    def size(self) -> int:
        return self.groups * self.blocks * self.lanes * self.words * self.word_channels * self.taps

    @property
    def nbytes(self) -> int:
        return self.size * self.element.size

    def padded(self, values: Array) -> Array:
        """`[groups, some outputs, inputs, taps]` as `[groups, blocks, lanes, words, word channels, taps]`."""
        groups, outputs = values.shape[:2]
        missing = -outputs % self.lanes, -self.inputs % self.word_channels
        if any(missing):
            whole = np.zeros((groups, outputs + missing[0], self.inputs + missing[1], self.taps), values.dtype)
            whole[:, :outputs, : self.inputs] = values
            values = whole
        return values.reshape(groups, -1, self.lanes, self.words, self.word_channels, self.taps)

    def fill(self, values: Array, raw: Array) -> None:
        if not self.taps:
            return
        values = values.reshape(self.groups, self.outputs, self.inputs, self.taps)
        stored = raw.view(self.element.numpy).reshape(self.groups, self.blocks, -1, self.lanes, self.word_channels)
        step, leading = max(_SLAB * self.blocks // self.size, 1), 4 * self.quads
        for first in range(0, self.blocks, step):
            slab = self.padded(narrow(values[:, first * self.lanes : (first + step) * self.lanes], self.element))
            target = stored[:, first : first + step]
            for source, to, run in (
                (slab[:, :, :, :leading], target[:, :, : leading * self.taps], 4),
                (slab[:, :, :, leading:], target[:, :, leading * self.taps :], 1),
            ):
                if source.size:
                    runs = source.reshape(*source.shape[:3], -1, run, *source.shape[4:]).transpose(0, 1, 3, 6, 4, 2, 5)
                    to.reshape(runs.shape)[...] = runs  # cutting an axis never copies

    def fill_starts(self, values: Array, raw: Array) -> None:
        """What cancels the 128 that is added to every input to make it unsigned."""
        sums = values.reshape(self.groups, self.outputs, -1).sum(2, dtype=np.int32)
        raw.view(np.int32).reshape(self.groups, -1)[:, : self.outputs] = -128 * sums
