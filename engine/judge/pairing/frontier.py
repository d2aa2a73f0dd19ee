"""Computes an original a few nodes ahead of what has been paired, and keeps only those tensors in memory."""

import heapq
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ...ir.tensor import Array, Shape
from ...measure.statistics import norm_of
from ...model.graph import Layer
from ...runners.original import Original
from ...runners.runner import Blobs
from .twins import squeezed

NEAR = 4
"""How many nodes ahead are always computed, however large their tensors are."""

_MOST_BYTES = 1 << 30


class Facts(NamedTuple):
    shape: Shape = ()
    dtype: np.dtype[np.generic] | None = None  # None: it is no array of numbers
    norm: float = 0


class Frontier:
    """An original's tensors by name, each computed when it is first asked for. Those that were paired are *passed*."""

    def __init__(self, original: Original, feeds: Blobs) -> None:
        self._original, self._graph = original, original.graph
        self._held, self._behind = dict(feeds), set[str]()
        self._facts: dict[str, Facts] = {}
        self.advance(feeds)

    def __getitem__(self, name: str) -> Array:
        if name not in self._held:
            node = self._graph.producers[name]
            outputs = self._original.evaluate(node, [self[x] for x in node.inputs])
            if not self._original.is_connected:
                return outputs[0]
            self._held |= dict(zip(node.outputs, outputs, strict=True))
        return self._held[name]

    def facts(self, name: str) -> Facts:
        if name not in self._facts:
            values = self[name]
            is_numeric = isinstance(values, np.ndarray) and values.dtype.kind in "biuf"
            self._facts[name] = Facts(values.shape, values.dtype, norm_of(values)) if is_numeric else Facts()
        return self._facts[name]

    def within(self, steps: int) -> dict[str, int]:
        """Returns the distance of each tensor at most `steps` nodes ahead, including those that these nodes read."""
        if not self._original.is_connected:
            return {name: int(name not in self._behind) for name in self._graph.producers}
        graph, constants = self._graph, self._original.constants
        found = {name: 0 for name in self._held if name in self._behind}
        queue = sorted({node.index for name in found for node in graph.consumers.get(name, ())})
        size = 0
        while queue:
            node = graph.layers[heapq.heappop(queue)]
            fresh = [y for y in node.outputs if y not in found and y not in self._behind]
            if not fresh or not all(x in found or x in constants for x in node.inputs):
                continue
            distance = max(found[x] for x in node.inputs if x in found) + (node.type != "Split")
            if distance <= (steps if size < _MOST_BYTES else NEAR):
                new = [*(x for x in node.inputs if x not in found), *fresh]
                size += sum(getattr(self[name], "nbytes", 0) for name in new)
                found |= {name: 0 if name in constants else distance for name in new}
                for reader in {reader.index for y in fresh for reader in graph.consumers.get(y, ())}:
                    heapq.heappush(queue, reader)
        return {name: distance for name, distance in found.items() if graph.producers[name].type != "Split"}

    def path(self, name: str) -> list[Layer]:
        """Returns the nodes not yet passed that lead to a tensor, in order, leaving out constants and Splits."""
        constants = self._original.constants
        return [node for node in self._ancestors([name]) if node.type != "Split" and node.outputs[0] not in constants]

    def _ancestors(self, names: Iterable[str]) -> list[Layer]:
        nodes, stack = {}, list(names)
        while stack:
            node = self._graph.producers[name := stack.pop()]
            if name not in self._behind and node.index not in nodes:
                nodes[node.index] = node
                stack += node.inputs
        return [nodes[index] for index in sorted(nodes)]

    def derived_from(self, name: str, ahead: Iterable[str]) -> list[str]:
        """Returns the tensors in `ahead` that come from this one alone without a kernel, as by an activation."""
        found, constants = {name: None}, self._original.constants
        ahead = set(ahead)
        for node in self._ancestors(ahead):
            shapes = [block.shape for block in node.blocks]
            shapes += [self.facts(x).shape for x in node.inputs if x in constants]
            sources = set(node.inputs) - constants
            if sources and sources <= found.keys() and all(len(squeezed(shape)) < 2 for shape in shapes):
                found |= dict.fromkeys(node.outputs)
        return [x for x in found if x in ahead]

    def advance(self, names: Iterable[str]) -> None:
        """Marks these tensors and their ancestors as passed, and frees those that no later node reads."""
        self._behind.update(y for node in self._ancestors(names) for y in node.outputs)
        for name in [name for name in self._held if name in self._behind and self._is_spent(name)]:
            del self._held[name]

    def _is_spent(self, name: str) -> bool:
        """Whether all nodes that read the tensor have been passed, also those that read it through a Split."""
        readers = self._graph.consumers.get(name, ())
        return bool(readers) and all(
            y in self._behind and (node.type != "Split" or self._is_spent(y)) for node in readers for y in node.outputs
        )
