"""Finds each blob's twin in an original, and the layers that depart from it.

The model is walked in order, in fp32, and each layer is given the twins of its inputs, so a fault does not spread. A
layer whose output matches no tensor stays *open*, since the original may simply lack that blob. It has departed if a
later layer matches only once the blob is replaced by some tensor, which is then its twin.
"""

import math
from collections.abc import Container, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from ...ir.tensor import Array, Shape
from ...measure.difference import difference
from ...measure.statistics import norm_of
from ...model.evaluate import evaluate
from ...model.graph import Layer, Model
from ...ops.base import Role
from ...runners.original import Original
from ...runners.runner import Blobs
from ...support.errors import ModelError
from ...support.progress import Progress, silent
from .candidates import ALIKE, Candidates
from .frontier import NEAR, Frontier
from .twins import INT8, NO_KERNEL, Twin, rounding_of

_REACHES = (NEAR, 16, 64)  # nodes to look ahead, tried in turn: a layer can equal a whole attention block
_MOST_OPEN = 4  # layers in a row; then the first is guessed, or has no twin
_MOST_FAILURES = 4  # after so many open layers in a row are given up or guessed, the models differ everywhere


@dataclass(frozen=True)
class Departure:
    layer: Layer
    error: float
    shapes: tuple[Shape, Shape]  # the blob's and its twin's
    nodes: tuple[Layer, ...]  # those of the original that stand for the layer
    skipped: tuple[Layer, ...] = ()  # the last of `nodes`, if the layer agrees with those before them


@dataclass(frozen=True)
class Pairing:
    original: Original
    twins: dict[str, Twin] = field(default_factory=dict)
    errors: dict[int, float] = field(default_factory=dict)  # each layer's own in fp32, by index
    departures: dict[int, Departure] = field(default_factory=dict)
    by_name: bool = False  # only the judged blobs were paired, by name and not by value
    rescaled: set[str] = field(default_factory=set)  # the blobs that differ only by a factor for each channel
    rearranged: set[str] = field(default_factory=set)  # the blobs that depart in their shape or their values' order
    mistaken: dict[str, Twin] = field(default_factory=dict)  # by output: what it equals, though that is not its twin
    counterparts: dict[str, tuple[str, Shape]] = field(default_factory=dict)  # by blob: an output there, and its shape


def pair(model: Model, original: Original, inputs: Blobs, blobs: Sequence[str], progress: Progress = silent) -> Pairing:
    """Finds the twins of `blobs`, and of all that they depend on."""
    roots: dict[str, str] = {}
    layers = []
    for layer in model.ancestors(blobs):
        sources = tuple(roots.get(blob, blob) for blob in layer.inputs)
        if layer.type == "Split":
            roots |= dict.fromkeys(layer.outputs, sources[0])
        else:
            layers.append(replace(layer, inputs=sources))
    # A constant's twin comes within reach together with the node that reads it.
    first_read = {blob: layer.index for layer in reversed(layers) for blob in layer.inputs}
    layers.sort(key=lambda x: x.index if x.inputs or x.type == "Input" else first_read.get(x.outputs[0], x.index) - 0.5)
    last_read = {blob: at for at, layer in enumerate(layers) for blob in layer.inputs}
    last_read |= {roots.get(blob, blob): len(layers) for blob in blobs}
    walk = _Walk(model, original, inputs, layers)
    for at, layer in enumerate(layers):
        progress(f"Pairing with {original.graph.path.name}", at / len(layers))
        walk.visit(layer)
        walk.keep([blob for blob in walk.values if last_read.get(blob, 0) > at])
    walk.finish([roots.get(blob, blob) for blob in blobs], [roots.get(blob, blob) for blob in model.outputs])
    twins = walk.found.twins
    twins |= {blob: twins[root] for blob, root in roots.items() if root in twins}
    return walk.found


def _only_moved(values: Array, sources: Sequence[Array]) -> bool:
    return any(x.size == values.size and math.isclose(norm_of(x), norm_of(values)) for x in sources)


def _error_after_rescaling(values: Array, twin: Array) -> float:
    """Returns the error that is left once each channel has been multiplied by the positive factor that fits best."""
    if values.shape != twin.shape or values.ndim < 2 or not values.size:
        return math.inf
    ours, theirs = (side.reshape(len(side), -1).astype(np.float64) for side in (values, twin))
    with np.errstate(all="ignore"):
        factors = np.nan_to_num((ours * theirs).sum(1) / (ours * ours).sum(1)).clip(0)
        return difference(ours * factors[:, None], theirs).rel_error


class _Walk:
    """The state of a pairing. Call `visit` and `keep` for each layer in turn and then `finish`, and read `found`."""

    def __init__(self, model: Model, original: Original, inputs: Blobs, layers: Sequence[Layer]) -> None:
        self.found, self.values = Pairing(original), dict[str, Array]()
        self._model, self._original, self._inputs = model, original, inputs
        self._feeds = original.feeds(inputs)
        self._frontier = Frontier(original, self._feeds)
        self._makers = {blob: layer for layer in layers for blob in layer.outputs}
        self._open: dict[int, Layer] = {}
        self._movers: dict[int, Layer] = {}  # layers that only move values, so that their match proves nothing
        self._confirmed: set[str] = set()  # blobs whose reader matched the original
        self._limits: dict[str, float] = {}
        self._scales: dict[str, float] = {}  # of int8 blobs
        self._nodes: dict[str, tuple[Layer, ...]] = {}
        self._their_rounding = max(map(rounding_of, original.graph.layers), default=NO_KERNEL)
        self._failures = 0

    def keep(self, blobs: Sequence[str]) -> None:
        """Frees all values but those of `blobs`, and those with which an open layer or a mover may be run again."""
        needed = {*blobs, *(blob for layer in self._open.values() for blob in (*layer.inputs, *layer.outputs))}
        for index in sorted(self._movers, reverse=True):
            needed.update(self._movers[index].inputs if needed.intersection(self._movers[index].outputs) else ())
        self._movers = {index: x for index, x in self._movers.items() if needed.intersection(x.outputs)}
        self.values = {blob: values for blob, values in self.values.items() if blob in needed}

    def visit(self, layer: Layer) -> None:
        """Computes a layer and pairs its outputs, or else leaves it open. Too many open layers settle the first."""
        self._open.pop(layer.index, None)
        if not (outputs := self._computed([layer], {})):
            return
        self.values |= outputs
        self._note_rounding(layer)
        chain = self._before([layer], self._open)
        if self._match(layer, chain) or self._repair(layer, chain):
            return
        if not self._original.is_connected and self._guess(layer):  # saved blobs have only their names
            return
        self._open[layer.index] = layer
        first, *rest = *chain, layer
        if sum(bool(x.inputs) for x in (first, *rest)) >= (1 if self._failures >= _MOST_FAILURES else _MOST_OPEN):
            self._settle(first, rest)

    def _computed(self, layers: Sequence[Layer], replaced: Blobs) -> Blobs:
        """Runs `layers` with some blobs `replaced`. Returns the last one's outputs, or none if a shape is wrong."""
        values = {**self.values, **replaced}
        with suppress(ModelError, ValueError, LookupError):
            for layer in layers:
                given = [values[blob] for blob in layer.inputs]
                is_input = layer.type == "Input"
                made = [self._inputs[x] for x in layer.outputs] if is_input else evaluate(self._model, layer, given)
                values |= dict(zip(layer.outputs, made, strict=True)) | dict(replaced)
            return {blob: values[blob] for blob in layer.outputs}
        return {}

    def _note_rounding(self, layer: Layer) -> None:
        own = rounding_of(layer)
        own = own if own is NO_KERNEL else max(own, self._their_rounding)
        inherited = [self._limits[blob] for blob in layer.inputs if blob not in self.found.twins]
        limit = max([own.of_a_layer, *inherited])
        scales = [self._scales[blob] for blob in layer.inputs if blob in self._scales]
        if layer.op:
            scales += [float(layer.op.read(x.name).flat[0]) for x in layer.op.blocks() if x.role is Role.BLOB_SCALE]
        for blob in layer.outputs:
            is_int8 = self.values[blob].dtype == np.int8
            self._limits[blob] = max(limit, INT8.of_a_layer) if is_int8 else limit
            if is_int8 and scales:
                self._scales[blob] = scales[-1]

    @staticmethod
    def _before(layers: Sequence[Layer], among: dict[int, Layer]) -> list[Layer]:
        """Returns the ancestors of `layers` that are reached through layers of `among` alone, in the model's order."""
        wanted, found = {blob for layer in layers for blob in layer.inputs}, []
        for index in sorted(among, reverse=True):
            if wanted.intersection(among[index].outputs):
                found.append(among[index])
                wanted.update(among[index].inputs)
        return found[::-1]

    def _candidates(self, blob: str, values: Array | None = None) -> Candidates:
        values = self.values[blob] if values is None else values
        return Candidates(self._frontier, blob, values, self._limits[blob], self._scales.get(blob, 1))

    def _ahead(self) -> dict[str, int]:
        return self._frontier.within(_REACHES[1 if self._failures >= _MOST_FAILURES else -1])

    def _match(self, layer: Layer, chain: Sequence[Layer]) -> bool:
        """Pairs outputs with equal tensors, and returns whether all have one. `chain` are the open layers before it."""
        found: dict[str, Twin] = {}
        for reach in _REACHES[: 2 if self._failures >= _MOST_FAILURES else None]:
            ahead = self._frontier.within(reach)
            for blob in [blob for blob in layer.outputs if blob not in found]:
                if twin := self._candidates(blob).equal(ahead):
                    found[blob] = twin
            if len(found) == len(layer.outputs) or not self._original.is_connected:
                break
        if not found:
            return False
        between = [name for twin in found.values() for name in self._between(twin)]
        for earlier in chain:  # this layer may hide a fault in them
            del self._open[earlier.index]
            for blob in self._unpaired(earlier):
                ranked = self._candidates(blob).ranked(between)
                if near := [twin for error, twin in ranked if error < INT8.of_a_layer or twin.name == blob]:
                    self._pair({blob: near[0]})
        if not _only_moved(self.values[next(iter(found))], [self.values[blob] for blob in layer.inputs]):
            self._confirmed.update(layer.inputs)
            self._failures = 0 if layer.blocks else self._failures
        elif layer.type != "Noop":  # which more likely stands where a layer was lost
            self._movers[layer.index] = layer
        self._pair(found)
        return len(found) == len(layer.outputs)

    def _pair(self, twins: dict[str, Twin], tensors: Blobs | None = None) -> None:
        """Records the twins and any departure, and gives the blobs their twins' values for the rest of the walk."""
        for blob, twin in twins.items():
            layer, own = self._makers[blob], self.values[blob]
            tensor = tensors[twin.name] if tensors else self._frontier[twin.name]
            self.values[blob] = values = twin.as_blob(tensor)
            if twin.name in self._original.output_names and not twin.axes:
                self.found.counterparts[blob] = twin.name, tensor.shape
            path, error = tuple(self._frontier.path(twin.name)), difference(own, values).rel_error
            agreed = blob in self.found.twins and layer.index not in self.found.departures
            self._nodes[blob] = nodes = (*self._nodes.get(blob, ()), *path)
            self.found.twins[blob] = twin
            self.found.errors[layer.index] = max(self.found.errors.get(layer.index, 0), error)
            if error > self._limits[blob]:
                nodes = nodes or (self._original.graph.producers[twin.name],)
                departure = Departure(layer, error, (own.shape, values.shape), nodes, path if agreed else ())
                self.found.departures[layer.index] = departure
                if own.shape != values.shape or _only_moved(own, [values]):
                    self.found.rearranged.add(blob)
                if _error_after_rescaling(own, values) <= self._limits[blob]:
                    self.found.rescaled.add(blob)
        self._frontier.advance(twin.name for twin in twins.values())

    def _repair(self, layer: Layer, chain: Sequence[Layer]) -> bool:
        """Looks for an earlier blob whose replacement by a tensor of the original makes the layer match."""
        ahead, twins = self._ahead(), self.found.twins
        sized = (self._candidates(blob).ranked(ahead) for blob in self._unpaired(layer))
        if not (self._original.is_connected or any(sized)):
            return False
        layers = [*self._before([*chain, layer], self._movers), *chain, layer]
        blobs = {blob for x in layers for blob in x.inputs if blob not in self._confirmed}
        suspects = [blob for blob in blobs if blob in twins or self._makers[blob].index in self._open]
        for blob in sorted(suspects, key=lambda blob: (blob in twins, self._makers[blob].index, blob)):
            maker = self._makers[blob]
            later = [x for x in layers if x.index > maker.index]
            # Values in the wrong order are the fault of the layer that reorders them, or else of the last mover.
            in_order = any(blob in x.inputs and x.index in self._movers for x in later) and not self._reorders(maker)
            for twin in self._substitutes(blob, ahead):
                given = twin.as_blob(self._frontier[twin.name])
                if in_order and _only_moved(given, [self.values[blob]]):
                    continue
                outputs = self._computed(later, {blob: given}).items()
                if any(not _only_moved(y, [given]) and self._candidates(name, y).equal(ahead) for name, y in outputs):
                    # An earlier layer may be the cause, if the original has it on the way to that tensor.
                    earlier = (x for x in self._before([maker], self._open) if self._guess(x, self._between(twin)))
                    if (first := next(earlier, None)) is None:
                        self._pair({blob: twin})
                        self._confirmed.add(blob)
                    self._open.pop((first or maker).index, None)
                    for again in [x for x in layers if x.index > (first or maker).index]:
                        self.visit(again)
                    return True
        return False

    def _reorders(self, layer: Layer) -> bool:
        if layer.index not in self._movers:
            return False
        return not np.array_equal(self.values[layer.inputs[0]].ravel(), self.values[layer.outputs[0]].ravel())

    def _between(self, twin: Twin) -> list[str]:
        return [name for node in self._frontier.path(twin.name)[:-1] for name in node.outputs]

    def _unpaired(self, layer: Layer) -> list[str]:
        return [blob for blob in layer.outputs if blob not in self.found.twins]

    def _substitutes(self, blob: str, ahead: dict[str, int]) -> list[Twin]:
        """Returns the tensors to try in a blob's place: those that follow its twin, or any ahead if it has none."""
        if (twin := self.found.twins.get(blob)) and self._original.is_connected:
            names = self._frontier.derived_from(twin.name, ahead)[: _REACHES[1]]
        else:
            is_constant = not self._makers[blob].inputs
            names = sorted((name for name in ahead if bool(ahead[name]) != is_constant), key=ahead.__getitem__)
        return [other for other in self._candidates(blob).substitutes(names, ahead) if other != twin]

    def _guess(self, layer: Layer, among: Container[str] | None = None) -> bool:
        """Pairs an unmatched layer with a similar tensor, or that of the next node of its type. An equal name wins."""
        ahead, found, nodes = self._ahead(), dict[str, Twin](), self._original.graph.producers
        for blob in self._unpaired(layer):
            candidates, shape = self._candidates(blob), self.values[blob].shape
            names = [name for name in ahead if (ahead[name] or not layer.inputs) and (among is None or name in among)]
            same_type = [
                name
                for name in names
                if (nodes[name].type, ahead[name]) == (layer.type, 1)
                and (name == blob or self._frontier.facts(name).shape == shape)
            ]
            if not self._original.is_connected:
                names = same_type = [blob] if blob in ahead else []
            guesses = [twin for error, twin in candidates.ranked(names) if error < ALIKE]
            guesses += map(candidates.twin, filter(candidates.comparable, same_type))
            if guesses:
                found[blob] = min(guesses, key=lambda twin: twin.name != blob)
        self._pair(found)
        if found:
            self._failures += 1
        return bool(found)

    def _settle(self, first: Layer, rest: Sequence[Layer]) -> None:
        """Closes the open layer `first`. If a twin can be guessed for it, the `rest` are tried again on that."""
        self._open.pop(first.index, None)
        if self._guess(first):
            for again in rest:
                self.visit(again)
        elif self._original.is_connected:
            self._failures += 1

    def finish(self, judged: Sequence[str], outputs: Sequence[str]) -> None:
        """Settles the open layers, and pairs the remaining outputs with the original's, however much they differ."""
        while self._open:
            first, *rest = (self._open[index] for index in sorted(self._open))
            self._settle(first, rest)
        twins = self.found.twins
        free = [x for x in self._original.outputs(self._feeds) if x not in {twin.name for twin in twins.values()}]
        ours = [blob for blob in dict.fromkeys(judged) if blob in outputs and blob in self.values]
        for blob in filter(twins.__contains__, ours):
            if twins[blob].axes:  # an app would read its values in the wrong order
                self.found.mistaken[blob] = twins[blob]
                self._pair({blob: replace(twins[blob], keeps_shape=True)})
            elif self._original.is_connected and twins[blob].name not in self._original.output_names:
                last = [x for x in self._frontier.derived_from(twins[blob].name, self._ahead()) if x in free]
                for _, twin in self._candidates(blob).ranked(last)[:1]:
                    self._pair({blob: twin})
        if not (left := [blob for blob in ours if blob not in twins]):
            return
        free = [name for name in free if name not in {twin.name for twin in twins.values()}]
        tensors = {name: x for name, x in self._original.run(self._feeds, free).items() if isinstance(x, np.ndarray)}
        for blob in left:
            values = self.values[blob]
            alone = len(left) == len(free) == 1 and self._original.is_connected
            ways = [
                self._candidates(blob).twin(name)
                for name, x in tensors.items()
                if x.size == values.size or name == blob or (alone and x.shape[-1:] == values.shape[-1:])
            ]
            if ways:
                twin = min(ways, key=lambda way: (way.name != blob, way.error(values, tensors[way.name])))
                self._pair({blob: twin}, tensors)
                del tensors[twin.name]
            elif alone and tensors:
                self.found.counterparts[blob] = free[0], tensors[free[0]].shape
