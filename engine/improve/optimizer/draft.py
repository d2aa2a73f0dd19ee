"""A graph being rewritten. Splits only give second names here, so that a rule sees who really reads a blob."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from ...config import Mask
from ...ir.tensor import Shape
from ...model.graph import Layer, Model
from ...model.rewrite import new_layer
from ...model.shapes import infer

_WIDENING = Mask.FP16_STORAGE | Mask.BF16 | Mask.VULKAN


class Draft:
    """A layer's `index` stays that of the model's layer whose place it has. Inputs and `outputs` keep their names."""

    def __init__(self, model: Model, outputs: Sequence[str]) -> None:
        self._model, self._outputs, self._kept = model, set(outputs), {*outputs, *model.inputs}
        self._places: dict[int, list[Layer]] = {layer.index: [] for layer in model.layers}
        self._producers: dict[str, Layer] = {}
        self._readers: dict[str, list[Layer]] = defaultdict(list)  # once for each use
        self._splits: dict[str, Layer] = {}  # the removed ones, by the blob that they read
        self._names = {*model.producers, *(layer.name for layer in model.layers)}
        self._shapes: list[dict[str, Shape]] = [{}, {}]
        self._put([], model.ancestors(outputs))
        for split in self.layers():
            if split.type == "Split":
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
        self._put([split], aliases)

    def layers(self) -> Iterator[Layer]:
        """In order. The draft may be changed meanwhile."""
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

    def learn_shapes(self, inputs: Mapping[str, Shape]) -> None:
        """Infers them at a second size too, since the result must serve every size that the model does."""
        model = self.finished()[0]
        larger = {blob: (*shape[:-2], *(2 * n for n in shape[-2:])) for blob, shape in inputs.items()}
        self._shapes = [infer(model, shapes).shapes for shapes in (inputs, larger)]

    def shape(self, blob: str) -> Shape:
        """At the given size; empty if it is not known. A rule may rely on its rank, but not on its extents."""
        return self._shapes[0].get(blob, ())

    def steady_shape(self, blob: str) -> tuple[int | None, ...]:
        """With None for each extent that may change with the input's size."""
        other = self._shapes[1].get(blob, ())
        return tuple(n if n > 0 and other[axis : axis + 1] == (n,) else None for axis, n in enumerate(self.shape(blob)))

    def same_shape(self, first: str, second: str) -> bool:
        return all(first in shapes and shapes[first] == shapes.get(second) for shapes in self._shapes)

    def unused_name(self, name: str) -> str:
        while name in self._names:
            name += "_"
        self._names.add(name)
        return name

    def swap(self, old: Sequence[Layer], new: Sequence[Layer]) -> bool:
        """Refuses, and returns False, where that would lose a mask."""
        masks = [layer.mask for layer in old if layer.type != "MemoryData"]
        if any(mask & ~layer.mask for mask in masks for layer in new) or self._guards_a_mask(old):
            return False
        self._put(old, new)
        return True

    def bypass(self, layer: Layer) -> bool:
        """Removes a layer that only hands on its first input, unless it has a mask or its name cannot be kept."""
        source, blob = layer.inputs[0], layer.outputs[0]
        if layer.mask or self._guards_a_mask([layer]) or (blob in self._kept and not self.is_private(source, [layer])):
            return False
        self._put([layer], [])
        if blob in self._kept:
            maker = self._producers[source]
            self._put([maker], [replace(maker, outputs=tuple(blob if x == source else x for x in maker.outputs))])
        else:
            self._rename(blob, source)
        return True

    def _guards_a_mask(self, layers: Sequence[Layer]) -> bool:
        """An unmasked layer before a masked one may be there to give it fp32 blobs."""
        return any(
            reader.mask & _WIDENING & ~layer.mask
            for layer in layers
            for blob in layer.outputs
            for reader in self._readers[blob]
        )

    def _rename(self, old: str, new: str) -> None:
        """Makes the readers of `old` read `new`."""
        for reader in list(dict.fromkeys(self._readers[old])):
            self._put([reader], [replace(reader, inputs=tuple(new if x == old else x for x in reader.inputs))])
        if old in self._splits:
            self._splits.setdefault(new, self._splits.pop(old))

    def _put(self, old: Sequence[Layer], new: Sequence[Layer]) -> None:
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
        for layer in reversed(list(self.layers())):
            if not any(self._readers[blob] or blob in self._outputs for blob in layer.outputs):
                self._put([layer], [])

    def finished(self) -> tuple[Model, dict[int, range]]:
        """The model, with a Split wherever a blob is read twice, and where each old layer went."""
        changes: dict[int, list[Layer]] = {index: [] for index in self._places}
        copies: dict[str, Iterator[str]] = {}
        taken = set(self._names)
        for layer in self.layers():
            if layer.type != "Split" or layer.inputs[0] not in copies:
                inputs = tuple(next(copies[blob]) if blob in copies else blob for blob in layer.inputs)
                changes[layer.index].append(layer if inputs == layer.inputs else replace(layer, inputs=inputs))
            for blob in layer.outputs:
                if len(self._readers[blob]) > 1:
                    changes[layer.index].append(split := self._split(layer, blob))
                    copies[blob] = iter(split.outputs)
        self._names = taken
        return self._model.rewritten(changes)

    def _split(self, maker: Layer, blob: str) -> Layer:
        """A Split for the blob's readers. It has the name and mask of the model's own, if there was one."""
        aliases = [reader.outputs[0] for reader in self._readers[blob] if reader.type == "Split"]
        old, count = self._splits.get(blob), len(self._readers[blob]) - len(aliases)
        names = [name for name in (old.outputs if old else ()) if name not in self._kept][:count]
        names += [self.unused_name(f"{blob}_{number}") for number in range(len(names), count)]
        like = old or replace(maker, name=self.unused_name(f"{blob}_split"))
        return new_layer(like, "Split", [blob], [*names, *aliases])
