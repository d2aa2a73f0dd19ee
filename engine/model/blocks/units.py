"""Finds a network's smallest wholes: branches that meet again, and layers that are never seen apart."""

import heapq
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field

from . import kinds
from .nodes import CONVOLVING, Node
from .outline import INPUT, MOST_UNFOLDED, Pausing

_LARGEST = 200  # nodes between a fork and its join
_LONGEST_BYPASSED = 12  # nodes; a Concat that bypasses more is a U-Net's skip
_FOLLOWERS = (*kinds.ELEMENTWISE, "BatchNorm", "InstanceNorm", "Scale", "Bias", "Dropout", "Quantize", "Dequantize")


@dataclass(eq=False)
class Unit:
    kind: str  # for a single layer other than a convolution, its type
    nodes: list[Node]  # in the file's order
    join: Node | None = None  # where its branches meet, if it has any
    is_bordered: bool = False  # it has taken in the layers around its branches
    sources: list["Unit"] = field(default_factory=list)  # along the main stream
    asides: list["Unit"] = field(default_factory=list)
    readers: list["Unit"] = field(default_factory=list)

    @property
    def is_plain(self) -> bool:
        """Whether it is one layer, with at most its normalisation and its activation."""
        return self.join is None and self.kind not in (kinds.INVERTED, kinds.SEPARABLE)

    @property
    def is_weighted(self) -> bool:
        return any(node.is_weighted for node in self.nodes)

    @property
    def is_pointwise(self) -> bool:
        return self.is_plain and any(map(kinds.is_pointwise, self.nodes))

    @property
    def resizing(self) -> int:
        return next((node.resizing for node in self.nodes if node.resizing), 0)

    @property
    def before(self) -> "Unit | None":
        """The unit that it reads, if it reads no other and no other reads that one."""
        source = self.sources[0] if len(self.sources) == 1 else None
        return source if source and len(source.readers) == 1 and source.kind != INPUT else None

    @property
    def after(self) -> "Unit | None":
        return self.readers[0] if len(self.readers) == 1 and self.readers[0].before is self else None


def units_of(nodes: Sequence[Node], outer_join: Node | None = None) -> Pausing[list[Unit]]:
    """Returns the units in an order that keeps each branch together. Inside a unit, its own join is passed over."""
    units, free = [], set(nodes)
    largest = max(MOST_UNFOLDED, len(nodes) // 3) if outer_join is None else _LARGEST
    for node in reversed(nodes):
        if node not in free:
            continue
        region = _region(node, free) if len(node.sources) > 1 and node is not outer_join else None
        if region and len(region[1]) <= largest and _is_whole(*region):
            units.append(Unit(kinds.kind_of_region(*region), region[1], node))
        else:
            kind = kinds.CONVOLUTION if node.type.startswith(CONVOLVING) else node.type
            units.append(Unit(INPUT if node.type == "Input" and not node.sources + node.asides else kind, [node]))
        free.difference_update(units[-1].nodes)
        yield
    units.reverse()
    yield from _link(units)
    for rule in (_with_follower, _with_borders, _with_neighbouring_convolutions):
        for unit in units:
            if unit.nodes:
                rule(unit)
            yield
        units = [unit for unit in units if unit.nodes]
    return (yield from _in_order(units))


def _region(join: Node, free: Collection[Node]) -> tuple[Node, list[Node]] | None:
    """Returns the fork from which all of a join's branches come, and the nodes after it up to the join."""
    inside, seen = [join], set(join.sources)
    waiting = [(-source.index, source) for source in join.sources]
    heapq.heapify(waiting)
    while len(waiting) > 1:
        _, node = heapq.heappop(waiting)
        if node not in free or not node.sources or len(inside) == _LARGEST:
            return None
        inside.append(node)
        for source in node.sources:
            if source not in seen:
                seen.add(source)
                heapq.heappush(waiting, (-source.index, source))
    return waiting[0][1], inside[::-1]


def _is_whole(fork: Node, nodes: Sequence[Node]) -> bool:
    """Whether a region is one thing, and not a level of a U-Net, a part of a feature pyramid or several heads."""
    join, inside = nodes[-1], set(nodes)
    leaving = (reader for node in nodes[:-1] for reader in node.readers if reader not in inside)
    if any(reader.serves or reader.next_join <= join.index for reader in leaving):  # a cache may leave, as an output
        return False
    if {-1, 1} <= {node.resizing for node in nodes}:
        return False
    if join.type == "Concat" and fork in join.sources and fork.type != "Slice" and len(nodes) > _LONGEST_BYPASSED:
        return False
    return join.type in kinds.ELEMENTWISE or sum(node.is_end for node in nodes) < 2


def _link(units: Sequence[Unit]) -> Pausing[None]:
    unit_of = {node: unit for unit in units for node in unit.nodes}

    def others(unit: Unit, nodes: Iterable[Node]) -> list[Unit]:
        return [other for other in dict.fromkeys(map(unit_of.get, nodes)) if other and other is not unit]

    for unit in units:
        unit.sources = others(unit, (source for node in unit.nodes for source in node.sources))
        asides = others(unit, (source for node in unit.nodes for source in node.asides))
        unit.asides = [aside for aside in asides if aside not in unit.sources]
        for source in (*unit.sources, *unit.asides):
            source.readers.append(unit)
        yield


def _take_before(unit: Unit, test: Callable[[Unit], bool]) -> bool:
    """Makes the unit before it a part of `unit`, if that passes the test. The emptied one has no nodes."""
    taken = unit.before
    if taken is None or not test(taken):
        return False
    unit.nodes, taken.nodes = taken.nodes + unit.nodes, []
    unit.sources = taken.sources
    unit.asides = [aside for aside in dict.fromkeys([*taken.asides, *unit.asides]) if aside not in unit.sources]
    for source in (*taken.sources, *taken.asides):
        source.readers = list(dict.fromkeys(unit if reader is taken else reader for reader in source.readers))
    return True


def _take_after(unit: Unit, test: Callable[[Unit], bool]) -> Unit:
    """Joins `unit` with the one after it, if that passes the test. Returns the unit that now holds its nodes."""
    after = unit.after
    if after is None or not test(after):
        return unit
    _take_before(after, lambda _: True)
    after.kind, after.join = unit.kind, unit.join
    return after


def _with_follower(unit: Unit) -> None:
    """Joins a layer with the padding before it, and with its normalisation and its activation."""
    if unit.is_weighted or unit.kind == "Pooling":
        _take_before(unit, lambda other: other.kind == "Padding")
    if unit.join or unit.is_weighted:
        _take_after(unit, lambda other: other.kind in (*_FOLLOWERS, kinds.ACTIVATION))


def _with_borders(unit: Unit) -> None:
    """Joins branches that end in a Concat with the layers that open and close them."""
    if unit.join is None or unit.join.type != "Concat" or unit.is_bordered:
        return
    is_cut = _take_before(unit, lambda other: other.kind == "Slice") or unit.nodes[0].type == "Crop"
    if unit.kind == kinds.SHUFFLE:
        if not (is_cut and _take_before(unit, lambda other: other.kind == "ShuffleChannel")):
            unit = _take_after(unit, _closes_a_shuffle_unit)
    elif is_cut or unit.kind in (kinds.FIRE, kinds.GHOST, kinds.PYRAMID):
        _take_before(unit, lambda other: other.is_pointwise)
    if unit.kind in (kinds.CSP, kinds.PYRAMID, kinds.ATTENTION):
        unit = _take_after(unit, lambda other: other.is_pointwise)
    unit.is_bordered = True


def _closes_a_shuffle_unit(unit: Unit) -> bool:
    """A ShuffleChannel that a Slice follows, in reverse, is how converters write the next unit's split."""
    return unit.kind == "ShuffleChannel" and unit.nodes[0].setting("reverse") != "yes"


def _with_neighbouring_convolutions(unit: Unit) -> None:
    """Joins a depthwise convolution with the pointwise one after it, and with the one that expands its channels."""
    if not (unit.is_plain and any(map(kinds.is_depthwise, unit.nodes))):
        return
    last = unit.after.after if unit.after and unit.after.kind == kinds.EXCITATION else unit.after
    if last is None or not last.is_pointwise:
        return
    is_linear = not kinds.is_activated(last.nodes)
    while unit.nodes:
        _take_before(last, lambda _: True)
    expands = is_linear and _take_before(last, lambda other: other.is_pointwise and kinds.is_activated(other.nodes))
    last.kind = kinds.INVERTED if expands else kinds.SEPARABLE


def _in_order(units: Sequence[Unit]) -> Pausing[list[Unit]]:
    """Returns the inputs, and then the others depth first, each after those that it reads."""
    ordered = dict.fromkeys(unit for unit in units if unit.kind == INPUT)
    stack = [(unit, False) for unit in reversed(units) if not unit.readers]
    while stack:
        unit, is_ready = stack.pop()
        if is_ready:
            ordered[unit] = None
        elif unit not in ordered:
            sources = sorted([*unit.sources, *unit.asides], key=lambda source: -source.nodes[-1].index)
            stack += [(unit, True), *((source, False) for source in sources)]
        yield
    return list(ordered)
