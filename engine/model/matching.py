"""Finds which layer of one model is which of another.

Names are the best guide until a converter numbers them anew, when conv_7 may be yesterday's conv_6. So layers are
matched once by their names and once by their contents and neighbours, and the match that needs fewer changes wins.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from .graph import Layer, Model

_MOST_NEIGHBOURS = 8  # the many readers of a mask say nothing of each other's places
_FURTHEST = 3  # steps, across layers that only one model has


@dataclass(frozen=True)
class Side:
    """A model, with a key for each layer that is equal where layers are alike."""

    model: Model
    forms: Sequence[Hashable]  # its type and parameters
    contents: Sequence[Hashable]  # its weights' values; None if it has none, or they do not count


class Match:
    """Pairs of layers. `old_of` and `new_of` map indices each way."""

    def __init__(self, old: Model, new: Model) -> None:
        self.old, self.new = old, new
        self.old_of: dict[int, int] = {}
        self.new_of: dict[int, int] = {}
        self._traced: tuple[dict[str, str], dict[str, str]] | None = None

    def add(self, old: Layer, new: Layer) -> None:
        self.old_of[new.index], self.new_of[old.index], self._traced = old.index, new.index, None

    def sources(self, old: Layer, new: Layer) -> tuple[list[str], list[str]]:
        """Returns the blobs that each of two layers reads, as if Splits and unmatched layers were not there."""
        if self._traced is None:
            self._traced = _traced(self.old, self.new_of), _traced(self.new, self.old_of)
        olds, news = self._traced
        return [olds.get(blob, blob) for blob in old.inputs], [news.get(blob, blob) for blob in new.inputs]

    def is_rewired(self, old: Layer, new: Layer) -> bool:
        olds, news = self.sources(old, new)
        return len(olds) != len(news) or not all(map(self._is_same_blob, olds, news))

    def _is_same_blob(self, old: str, new: str) -> bool:
        first, second = self.old.producers.get(old), self.new.producers.get(new)
        if first is None or second is None:
            return old == new
        return self.new_of.get(first.index) == second.index and first.outputs.index(old) == second.outputs.index(new)


def _traced(model: Model, matched: Mapping[int, int]) -> dict[str, str]:
    """Maps the outputs of Splits and of unmatched layers to the blobs that those come from."""
    traced: dict[str, str] = {}
    for layer in model.layers:
        if layer.inputs and (layer.type == "Split" or layer.index not in matched):
            traced |= dict.fromkeys(layer.outputs, traced.get(layer.inputs[0], layer.inputs[0]))
    return traced


def match_by_places(old: Model, new: Model, places: Mapping[int, Sequence[int]]) -> Match:
    """Returns the match that a rewrite recorded. Of several layers in one's place, the most alike is its new self."""
    match = Match(old, new)
    for index, indices in places.items():
        layer = old.layers[index]
        if heirs := [new.layers[at] for at in indices if at not in match.old_of]:
            match.add(layer, max(heirs, key=lambda heir: (heir.name == layer.name, heir.type == layer.type)))
    # A rewrite drops every Split, and makes new ones where they are needed.
    old_splits, new_splits = _lone_splits(old, match.new_of), _lone_splits(new, match.old_of)
    for (writer, output), split in old_splits.items():
        if heir := new_splits.get((match.new_of.get(writer, -1), output)):
            match.add(split, heir)
    return match


def _lone_splits(model: Model, matched: Mapping[int, int]) -> dict[tuple[int, int], Layer]:
    """Returns the unmatched Splits, by the index of the matched layer that they copy and the number of its output."""
    traced, splits = _traced(model, matched), {}
    for layer in model.layers:
        if layer.type == "Split" and layer.index not in matched and layer.inputs:
            blob = traced.get(layer.inputs[0], layer.inputs[0])
            if writer := model.producers.get(blob):
                splits[writer.index, writer.outputs.index(blob)] = layer
    return splits


def best_match(old: Side, new: Side) -> Match:
    named = _Matcher(old, new)
    named.pair_by_names()
    named.pair_by_contents()
    named.pair_replacements()
    if not (cost := named.cost()):
        return named.match
    placed = _Matcher(old, new)
    placed.pair_by_contents()
    placed.pair_by_names()
    placed.pair_replacements()
    return placed.match if placed.cost() < cost else named.match


_Key = Callable[[Side, Layer], Hashable]


def _whole(side: Side, layer: Layer) -> Hashable:
    return side.forms[layer.index], side.contents[layer.index]


def _form(side: Side, layer: Layer) -> Hashable:
    return side.forms[layer.index]


def _type(side: Side, layer: Layer) -> Hashable:
    return layer.type


class _Matcher:
    def __init__(self, old: Side, new: Side) -> None:
        self._old, self._new, self.match = old, new, Match(old.model, new.model)
        self._pairs: list[tuple[Layer, Layer]] = []  # in the order in which they were found

    def cost(self) -> int:
        """Returns how many things a diff would list."""
        old, new = self._old, self._new
        cost = len(old.model.layers) + len(new.model.layers) - 2 * len(self._pairs)
        for first, second in self._pairs:
            cost += (_whole(old, first) != _whole(new, second)) + self.match.is_rewired(first, second)
        return cost

    def pair_by_names(self) -> None:
        """A layer's output keeps its name when the layer is renamed, or takes in the next."""
        everything = self._old.model.layers, self._new.model.layers
        self._pair(*everything, lambda _, layer: layer.name)
        self._pair(*everything, lambda _, layer: (layer.type, layer.outputs))

    def pair_by_contents(self) -> None:
        """Begins with the layers whose weights are unique and with the inputs, and spreads to their neighbours."""
        old, new = self._old.model, self._new.model
        olds, news = ([layer for layer in model.layers if layer.blocks] for model in (old, new))
        for key in (_whole, _form):
            self._pair(olds, news, key, only_unique=True)
        olds, news = ([layer for layer in model.layers if layer.type == "Input"] for model in (old, new))
        self._pair(olds, news, _type)
        spread = self._spread_exactly(0)
        for reach, key in ((_FURTHEST, _whole), (1, _form), (_FURTHEST, _form), (1, _type)):
            for pair in self._pairs:  # it grows meanwhile
                self._spread(*pair, reach, key)
                spread = self._spread_exactly(spread)

    def pair_replacements(self) -> None:
        """Pairs layers of different types that stand alone between the same two neighbours."""
        old, new = self._old.model, self._new.model
        for first, second in self._pairs:
            olds, news = _readers(old, first), _readers(new, second)
            if len(olds) == len(news) == 1 and bool(olds[0].blocks) == bool(news[0].blocks):
                after = [self.match.new_of.get(reader.index) for reader in _readers(old, olds[0])]
                if after == [reader.index for reader in _readers(new, news[0])]:
                    self._pair(olds, news, lambda *_: None)

    def _spread_exactly(self, start: int) -> int:
        """Spreads to equal neighbours from the pairs from `start` on, and returns how many pairs there are then."""
        while start < len(self._pairs):
            self._spread(*self._pairs[start], 1, _whole)
            start += 1
        return start

    def _spread(self, first: Layer, second: Layer, reach: int, key: _Key) -> None:
        for step in (_readers, _writers):
            if olds := _unmatched_near(self._old.model, first, step, reach, self.match.new_of):
                self._pair(olds, _unmatched_near(self._new.model, second, step, reach, self.match.old_of), key)

    def _pair(self, olds: Iterable[Layer], news: Iterable[Layer], key: _Key, only_unique: bool = False) -> None:
        """Pairs the unmatched layers whose keys are equal, in order."""
        groups: dict[Hashable, tuple[list[Layer], list[Layer]]] = {}
        for layer in olds:
            if layer.index not in self.match.new_of:
                groups.setdefault(key(self._old, layer), ([], []))[0].append(layer)
        for layer in news:
            if layer.index not in self.match.old_of:
                groups.setdefault(key(self._new, layer), ([], []))[1].append(layer)
        for firsts, seconds in groups.values():
            if not only_unique or len(firsts) == len(seconds) == 1:
                for first, second in zip(firsts, seconds, strict=False):
                    self.match.add(first, second)
                    self._pairs.append((first, second))


def _readers(model: Model, layer: Layer) -> list[Layer]:
    return [reader for blob in layer.outputs for reader in model.consumers.get(blob, ())]


def _writers(model: Model, layer: Layer) -> list[Layer]:
    return [model.producers[blob] for blob in layer.inputs if blob in model.producers]


def _unmatched_near(
    model: Model, start: Layer, step: Callable[[Model, Layer], list[Layer]], reach: int, matched: Mapping[int, int]
) -> list[Layer]:
    """Returns the unmatched layers within `reach` steps over unmatched layers, the nearest first."""
    found: dict[Layer, None] = {}
    last = [start]
    for _ in range(reach):
        near = [neighbours for layer in last if len(neighbours := step(model, layer)) <= _MOST_NEIGHBOURS]
        last = [layer for neighbours in near for layer in neighbours if layer.index not in matched]
        found |= dict.fromkeys(last)
    return list(found)
