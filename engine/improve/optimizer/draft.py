"""The graph that the rules change. Its Splits are taken out, so that a rule sees which layers really read a blob."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace

from ...config import Mask
from ...model.graph import Layer, Model
from ...model.rewrite import new_layer
from .extents import Extents

WIDENING = Mask.FP16_STORAGE | Mask.BF16 | Mask.VULKAN


def kept_layers(model: Model, outputs: Collection[str]) -> list[Layer]:
    """Returns the layers that stay when a model is cut at `outputs`: all, if those include its own outputs.

    Layers without blobs stay, since a program may read settings from them. So do unread inputs, which it may feed.
    """
    wanted = {*outputs, *(blob for blob in model.inputs if blob not in model.consumers)}
    if wanted.issuperset(model.outputs):
        return list(model.layers)
    needed = set(model.ancestors(wanted))
    return [layer for layer in model.layers if layer in needed or not (layer.inputs or layer.outputs)]


def _is_split(layer: Layer) -> bool:
    return layer.type == "Split" and layer.op is not None


class Draft:
    """A graph that rules change in place, without its Splits. Inputs and `outputs` keep their names and order.

    Each layer has the `index` of the original layer that it replaces.
    """

    def __init__(self, model: Model, outputs: Sequence[str], extents: Mapping[str, Extents] | None = None) -> None:
        self._model, self._outputs, self._kept = model, set(outputs), {*outputs, *model.inputs}
        self._extents = extents or {}
        self._places: dict[int, list[Layer]] = {layer.index: [] for layer in model.layers}
        self._producers: dict[str, Layer] = {}
        self._readers: dict[str, list[Layer]] = defaultdict(list)  # once for each use
        self._splits: dict[str, Layer] = {}  # the removed ones, by the blob that they read
        self._names = {*model.producers, *(layer.name for layer in model.layers)}
        self._suffixes: Counter[str] = Counter()
        layers = kept_layers(model, outputs)
        self.put([], layers)
        splits = [layer for layer in layers if _is_split(layer)]
        missing = sum(len(set(readers)) > 1 for readers in self._readers.values())
        self._split_count = len(splits) + missing
        self._changes: Counter[str] = Counter()
        self._changes["A layer that the chosen blobs do not need was dropped"] = len(model.layers) - len(layers)
        self._changes["A missing Split was added"] = missing
        for split in self.layers():
            if _is_split(split):
                self._dissolve(split)

    def _dissolve(self, split: Layer) -> None:
        (source,) = split.inputs
        self._splits.setdefault(source, split)
        for blob in split.outputs:
            if blob not in self._kept:
                self._rename(blob, source)
        aliases = [
            new_layer(replace(split, name=self.unused_name(split.name)), "Split", [source], [blob])
            for blob in split.outputs
            if blob in self._kept
        ]
        self.put([split], aliases)

    def copy(self) -> "Draft":
        """Returns a draft with the same layers, which can be changed without changing this one."""
        other = copy(self)
        other._places = {index: list(place) for index, place in self._places.items()}
        other._readers = defaultdict(list, {blob: list(readers) for blob, readers in self._readers.items()})
        other._producers, other._splits = dict(self._producers), dict(self._splits)
        other._names, other._suffixes, other._changes = set(self._names), self._suffixes.copy(), self._changes.copy()
        return other

    def layers(self) -> Iterator[Layer]:
        """Yields the layers in order. The draft may be changed meanwhile."""
        for place in self._places.values():
            yield from (layer for layer in list(place) if layer in place)

    def producer(self, blob: str) -> Layer:
        return self._producers[blob]

    def readers(self, blob: str) -> list[Layer]:
        return self._readers[blob]

    def is_private(self, blob: str, readers: Sequence[Layer]) -> bool:
        """Whether nothing but `readers` needs the blob."""
        return blob not in self._kept and all(reader in readers for reader in self._readers[blob])

    def sole_source(self, layer: Layer, position: int = 0) -> Layer | None:
        """The layer that makes an input of `layer`, if nothing else needs that blob."""
        blob = layer.inputs[position]
        source = self._producers[blob]
        return source if len(self._readers[blob]) == len(source.outputs) == 1 and blob not in self._kept else None

    def extents(self, blob: str) -> Extents:
        """Returns what is known of the blob's shape, whatever the size of the inputs."""
        return self._extents.get(blob, ())

    def rank(self, blob: str) -> int:
        """Returns the blob's rank, or 0 if that may change with the size of the inputs."""
        return len(self.extents(blob))

    def fixed_shape(self, blob: str) -> tuple[int | None, ...]:
        """The blob's shape, with None for each extent that may change with the inputs."""
        return tuple(extent.fixed for extent in self.extents(blob))

    def same_shape(self, first: str, second: str) -> bool:
        """Whether two blobs have equal shapes, whatever the size of the inputs."""
        return self.rank(first) > 0 and self.extents(first) == self.extents(second)

    def unused_name(self, stem: str) -> str:
        name = stem
        while name in self._names:
            self._suffixes[stem] += 1
            name = f"{stem}_{self._suffixes[stem]}"
        self._names.add(name)
        return name

    def swap(self, old: Sequence[Layer], new: Sequence[Layer]) -> bool:
        """Replaces the `old` layers with the `new`. If that would lose a mask, it changes nothing and returns False."""
        masks = [layer.mask for layer in old if layer.type != "MemoryData"]
        if any(mask & ~layer.mask for mask in masks for layer in new) or self.guards_a_mask(old):
            return False
        self.put(old, new)
        return True

    def bypass(self, layer: Layer) -> bool:
        """Removes a layer that only hands on its input. Returns False if that would lose a mask or an output's name."""
        source, blob = layer.inputs[0], layer.outputs[0]
        if layer.mask or self.guards_a_mask([layer]) or (blob in self._kept and not self.is_private(source, [layer])):
            return False
        if _is_split(layer) and self._holds_order(layer):
            return False
        self.put([layer], [])
        if blob in self._kept:
            maker = self._producers[source]
            self.put([maker], [replace(maker, outputs=tuple(blob if x == source else x for x in maker.outputs))])
        else:
            self._rename(blob, source)
        return True

    def _holds_order(self, split: Layer) -> bool:
        """Whether another output is made between the Split's input and its own."""
        start = self._producers[split.inputs[0]].index
        others = self._outputs.difference(split.outputs)
        return any(start <= self._producers[blob].index <= split.index for blob in others)

    def guards_a_mask(self, layers: Sequence[Layer]) -> bool:
        """Whether one of `layers` feeds a masked layer, which may depend on it for fp32 blobs."""
        return any(
            reader.mask & WIDENING & ~layer.mask
            for layer in layers
            for blob in layer.outputs
            for reader in self._readers[blob]
        )

    def _rename(self, old: str, new: str) -> None:
        """Makes the readers of `old` read `new`."""
        for reader in list(dict.fromkeys(self._readers[old])):
            self.put([reader], [replace(reader, inputs=tuple(new if x == old else x for x in reader.inputs))])
        if old in self._splits:
            self._splits.setdefault(new, self._splits.pop(old))

    def put(self, old: Sequence[Layer], new: Sequence[Layer]) -> None:
        """Replaces the `old` layers with the `new`, whatever their masks."""
        spots = {}
        for layer in old:
            spots[layer.index] = self._places[layer.index].index(layer)
            self._places[layer.index].remove(layer)
            for blob in layer.inputs:
                self._readers[blob].remove(layer)
        for layer in reversed(new):
            self._places[layer.index].insert(spots.get(layer.index, 0), layer)
            self._producers |= dict.fromkeys(layer.outputs, layer)
            for blob in layer.inputs:
                self._readers[blob].append(layer)

    def drop_unread(self) -> None:
        """Drops the layers whose outputs nothing reads any more. Inputs stay, since a program still feeds them."""
        for layer in reversed(list(self.layers())):
            is_read = any(self._readers[blob] or blob in self._outputs for blob in layer.outputs)
            if layer.outputs and layer.type != "Input" and not is_read:
                self.put([layer], [])
                if not _is_split(layer):  # those are counted at the end
                    self._changes["A layer that nothing reads any more was dropped"] += 1

    def finished(self) -> tuple[Model, dict[int, range], Counter[str]]:
        """Returns the model with Splits put back, where each old layer went, and the changes that no rule counted."""
        places: dict[int, list[Layer]] = {index: [] for index in self._places}
        copies: dict[str, Iterator[str]] = {}
        for layer in self.layers():
            if not _is_split(layer) or layer.inputs[0] not in copies:
                inputs = tuple(next(copies[blob]) if blob in copies else blob for blob in layer.inputs)
                places[layer.index].append(layer if inputs == layer.inputs else replace(layer, inputs=inputs))
            for blob in layer.outputs:
                if self._needs_split(blob):
                    places[layer.index].append(split := self._split(layer, blob))
                    copies[blob] = iter(split.outputs)
        dropped = self._split_count - sum(_is_split(layer) for place in places.values() for layer in place)
        self._restore_order(places)
        model, new_places = self._model.rewritten(places)
        return model, new_places, self._changes + Counter({"A needless Split was dropped": dropped})

    def _restore_order(self, places: dict[int, list[Layer]]) -> None:
        """Hands each output that is now made too early on through a Split of one output, which copies nothing.

        ncnn lists the outputs in the order in which the file names them, and a program may take them by that order.
        """
        spots = {
            blob: (index, row, column)
            for index, place in places.items()
            for row, layer in enumerate(place)
            for column, blob in enumerate(layer.outputs)
        }
        latest = (-1, 0, 0)
        for blob in self._model.outputs:
            if blob not in spots or blob in self._model.inputs:
                continue
            if spots[blob] > latest:
                latest = spots[blob]
                continue
            index, row, _ = spots[blob]
            maker, early, last_place = places[index][row], self.unused_name(blob), places[latest[0]]
            places[index][row] = replace(maker, outputs=tuple(early if x == blob else x for x in maker.outputs))
            like = replace(maker, name=self.unused_name(f"{blob}_in_order"))
            last_place.append(new_layer(like, "Split", [early], [blob]))
            latest = (latest[0], len(last_place) - 1, 0)

    def _needs_split(self, blob: str) -> bool:
        """Whether the blob needs a Split. If one layer reads it twice, which ncnn allows, only an old Split is kept."""
        readers = self._readers[blob]
        return len(readers if blob in self._splits else set(readers)) > 1

    def _split(self, maker: Layer, blob: str) -> Layer:
        """Returns a Split for the blob's readers, with the name and mask of the original's Split if there was one."""
        aliases = [reader.outputs[0] for reader in self._readers[blob] if _is_split(reader)]
        old, count = self._splits.get(blob), len(self._readers[blob]) - len(aliases)
        names = [name for name in (old.outputs if old else ()) if name not in self._kept][:count]
        names += [self.unused_name(blob) for _ in range(len(names), count)]
        like = old or replace(maker, name=self.unused_name(f"{blob}_split"))
        return new_layer(like, "Split", [blob], [*names, *aliases])
