"""Finds which of an original's tensors could be the twin of one blob."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from ...ir.tensor import Array
from ...measure.statistics import norm_of
from .frontier import Frontier
from .twins import INT8, Twin, squeezed

ALIKE = 0.5
"""Two arrays with a smaller error than this are taken to be related."""

_MOST_TRIES = 6  # of each kind of substitute


@dataclass(frozen=True)
class Candidates:
    """Searches the original for one blob's twin. The methods take `ahead` from `Frontier.within`."""

    frontier: Frontier
    blob: str
    values: Array
    limit: float  # the most error that rounding explains
    scale: float  # if it is int8

    def twin(self, name: str) -> Twin:
        return Twin(name, self.values.shape, self.values.dtype, self.scale)

    def comparable(self, name: str) -> bool:
        """Whether the tensor can be compared with the blob. One in int8 has no known scale, so needs an int8 blob."""
        dtype = self.frontier.facts(name).dtype
        return dtype is not None and (dtype != "int8" or self.values.dtype == dtype)

    def _is_reshaped(self, name: str) -> bool:
        return squeezed(self.frontier.facts(name).shape) != squeezed(self.values.shape)

    def ranked(self, names: Iterable[str], within: float = ALIKE) -> list[tuple[float, Twin]]:
        """Returns the tensors of the blob's size with their estimated errors, the closest first.

        Each is taken in the order of axes that fits best. Those whose error must exceed `within` may be left out.
        """
        ranked, own = [], norm_of(self.values)
        for name in names:
            shape, dtype, theirs = self.frontier.facts(name)
            if math.prod(shape) != self.values.size or not self.comparable(name):
                continue
            theirs *= self.scale if dtype != self.values.dtype else 1
            near = not abs(own - theirs) > 2 * within * theirs  # no order of the axes changes a norm
            if near or within >= ALIKE:
                tensor, ways = self.frontier[name], [self.twin(name)]
                if near and ways[0].rough_error(self.values, tensor) > min(within, INT8.of_a_layer):
                    ways += ways[0].permutations(shape)
                ranked.append(min(((way.rough_error(self.values, tensor), way) for way in ways), key=lambda x: x[0]))
        return sorted(ranked, key=lambda x: x[0])

    def equal(self, ahead: Mapping[str, int]) -> Twin | None:
        """Returns the tensor that equals the blob up to rounding, or None."""
        near = [twin for rough, twin in self.ranked(ahead, self.limit) if rough <= max(10 * self.limit, 0.05)]
        errors = {twin: twin.error(self.values, self.frontier[twin.name]) for twin in near}
        most = min(self.limit, 1.01 * min(errors.values(), default=0) + 1e-7)

        def preference(twin: Twin) -> tuple[object, ...]:
            distance = ahead[twin.name]  # of equals, the very next one, or else one that lies behind
            return twin.name != self.blob, bool(twin.axes), self._is_reshaped(twin.name), distance != 1, distance

        return min((twin for twin in near if errors[twin] <= most), key=preference, default=None)

    def substitutes(self, names: Sequence[str], ahead: Mapping[str, int]) -> list[Twin]:
        """Returns the tensors that a faulty blob may be meant to equal: near or similar ones, then other shapes."""
        ranked = self.ranked(names)
        nearest = sorted(ranked, key=lambda x: (x[0] > ALIKE, ahead[x[1].name], x[0]))[:_MOST_TRIES]
        best = [twin for _, twin in (*nearest, *ranked[:2])]
        real = [name for name in names if (dtype := self.frontier.facts(name).dtype) is not None and dtype.kind == "f"]
        others = [replace(self.twin(name), keeps_shape=True) for name in filter(self._is_reshaped, real)]
        return list(dict.fromkeys([*best, *(self.twin(twin.name) for twin in best), *others[:_MOST_TRIES]]))
