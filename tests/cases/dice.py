"""Random choices for the functions that make cases, and the list of those functions."""

import random
import zlib

import numpy as np

from .case import coarse

MAKERS = []
_EXTENTS = (1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 13, 16)
_CHANNELS = (1, 3, 4, 5, 8, 12, 13, 16, 19, 24, 32)


def cases(count, *types):
    """Registers a function of `Dice`, and of a type's name if some are given, that makes `count` cases of each."""

    def register(make):
        MAKERS.extend((make, arguments, count) for arguments in [(type,) for type in types] or [()])
        return make

    return register


class Dice(random.Random):
    """`turn` counts a function's cases, so that it can go through a list of variants."""

    def __init__(self, name, turn):
        super().__init__(f"{name} {turn}")
        self.turn = turn
        self.numpy = np.random.default_rng([zlib.crc32(name.encode()), turn])

    def cycle(self, *options):
        return options[self.turn % len(options)]

    def pick(self, *options):
        return self.choice(options)

    def flip(self):
        return self.randint(0, 1)

    def number(self, low, high):
        return round(self.uniform(low, high), 3)

    def channels(self):
        return self.choice(_CHANNELS)

    def extent(self, least=1):
        return self.choice([extent for extent in _EXTENTS if extent >= least])

    def shape(self, *ranks, least=1):
        """Of one of `ranks`, in turn; by default all four."""
        rank = self.cycle(*ranks or (3, 1, 4, 2))
        inner = [self.extent(least) for _ in range(rank - 1)]
        if rank == 4:
            inner[0] = self.randint(least, least + 2)
        return (max(self.channels(), least), *inner)

    def axis(self, shape):
        return self.randrange(-len(shape), len(shape))

    def axes(self, shape):
        """Some different ones, counted from either end."""
        chosen = sorted(self.sample(range(len(shape)), self.randint(1, len(shape))))
        return [axis - len(shape) * self.flip() for axis in chosen]

    def values(self, shape, low, high):
        return coarse(self.numpy.uniform(low, high, shape))

    def integers(self, shape, low, high, dtype=np.int32):
        return self.numpy.integers(low, high + 1, shape).astype(dtype)

    def activation(self):
        kind = self.randrange(7)
        params = {2: [0.15], 3: [-0.5, 1.25], 6: [0.17, 0.45]}.get(kind)
        return {"activation": kind} | ({"activation_params": params} if params else {})
