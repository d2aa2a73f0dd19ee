"""Neighbouring units that are shown as one, and what to call them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from . import kinds
from .nodes import Node
from .sections import is_fusion
from .units import Unit

_FUSION = "fusion"
_TELLING_LAYERS = ("LSTM", "GRU", "RNN", "MultiHeadAttention", "SDPA")


@dataclass(frozen=True, eq=False)
class Group:
    kind: str  # of most of it
    units: Sequence[Unit]
    parts: Sequence["Group"] = ()
    count: int = 1  # how many of its kind it holds
    title: str = ""  # what it is, if that is not just its count and its kind
    is_mixed: bool = False  # its parts are of several kinds that are worth naming

    @property
    def nodes(self) -> list[Node]:
        return [node for unit in self.units for node in unit.nodes]

    @property
    def is_telling(self) -> bool:
        """Whether it holds more than plain layers and separable convolutions, which every network has."""
        return any(
            (unit.join and unit.is_weighted) or unit.kind in (kinds.INVERTED, kinds.PYRAMID, *_TELLING_LAYERS)
            for unit in self.units
        )

    def __str__(self) -> str:
        return self.title or (f"{self.count} × {self.kind}" if self.count > 1 else self.kind)


def repeated(copies: Sequence[Group]) -> Group:
    first, units = copies[0], [unit for copy in copies for unit in copy.units]
    if len(copies) == 1:
        return first
    title = "" if str(first) == first.kind else f"{len(copies)} × ({first})"
    return Group(first.kind, units, copies, len(copies) * first.count, title, first.is_mixed)


def one_period(parts: Sequence[Group]) -> Group:
    """Returns the parts that repeat together as one group. Attention and an MLP make a transformer's block."""
    group = joined(parts)
    if {part.kind for part in parts if part.is_telling} != {kinds.ATTENTION, kinds.MLP}:
        return group
    is_decoder = any(node.type == "RotaryEmbed" or node.setting("kv_cache") == "yes" for node in group.nodes)
    return Group(kinds.DECODER if is_decoder else kinds.TRANSFORMER, group.units, parts)


def joined(parts: Sequence[Group]) -> Group:
    """Returns neighbours as one group, named after the kinds that make up most of it."""
    if len(parts) == 1:
        return parts[0]
    units = [unit for part in parts for unit in part.units]
    counts, sizes = Counter[str](), Counter[str]()
    for kind, part in _leading(list(_unmixed(parts))):
        counts[kind] += part.count
        sizes[kind] += len(part.nodes)
    largest = [kind for kind, _ in sizes.most_common(2)]
    group = Group(largest[0], units, parts, counts[largest[0]])
    if len(sizes) > 1:
        title = " + ".join(kind.removesuffix(" block") for kind in sizes if kind in largest)
        if len(sizes) > len(largest):
            title += " + …"
        elif counts[largest[0]] == counts[largest[1]] > 1:
            title = f"{group.count} × ({title})"
        return replace(group, title=title, is_mixed=True)
    resizing = next((unit.resizing for unit in units if unit.resizing and unit.kind != group.kind), 0)
    if resizing and not any(unit.resizing and unit.kind == group.kind for unit in units):
        way = "upsample" if resizing > 0 else "downsample"
        return replace(group, title=f"{way} + {str(group).removesuffix(' block')}")
    return group


def _unmixed(parts: Iterable[Group]) -> Iterator[Group]:
    for part in parts:
        yield from _unmixed(part.parts) if part.is_mixed else [part]


def _leading(parts: Sequence[Group]) -> list[tuple[str, Group]]:
    """Returns the parts that say most about the whole, each with what it is."""
    if telling := [(part.kind, part) for part in parts if part.is_telling]:
        return telling
    if fusions := [(_FUSION, part) for part in parts if any(map(is_fusion, part.units))]:
        return fusions
    separable = [part for part in parts if part.kind == kinds.SEPARABLE]
    weighted = [part for part in parts if any(unit.is_weighted for unit in part.units)]
    return [(part.kind, part) for part in separable or weighted or parts]
