"""Turns groups of units into blocks, with their names and their places."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from ...support.phrases import counted
from . import kinds
from .groups import Group
from .nodes import Node
from .outline import INPUT, Block, Outline, Pausing

_SEPARATOR = re.compile(r"(?<=[^/._])[/._]")
_ROLES = {kinds.ATTENTION: "attention", kinds.MLP: "MLP", INPUT: INPUT}


class Names:
    """Finds what the names of some weighted layers have in common."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        names = [node.layer.name for node in nodes if node.is_weighted]
        self._count, self._starts = len(names), Counter(start for name in names for start in _starts_of(name))

    def common(self, nodes: Sequence[Node]) -> str:
        """Returns the shortest start that these weighted layers' names share and no other's has, or else ""."""
        names = [node.layer.name for node in nodes if node.is_weighted]
        for start in _starts_of(names[0]) if 1 < len(names) < self._count else ():
            if self._starts[start] == len(names) and all(start in _starts_of(name) for name in names):
                return start.lstrip("/._")
        return ""


def outline_from(sections: Mapping[str, Sequence[Group]], names: Names) -> Pausing[Outline]:
    roles: dict[int, str] = {}

    def block(group: Group, start: int, section: str, role: str) -> Pausing[Block]:
        nodes, parts = group.nodes, list[Block]()
        role = role or (_ROLES.get(group.kind, "") if len(group.units) == 1 or not group.parts else "")
        for part in group.parts:
            parts.append((yield from block(part, parts[-1].span.stop if parts else start, section, role)))
        if parts:
            layers = tuple(layer for part in parts for layer in part.layers)
        else:
            layers = tuple(layer.index for node in nodes for layer in node.members)
            roles.update(dict.fromkeys(layers, role or section or group.kind))
        yield
        kind, span, typical = str(group), range(start, start + len(nodes)), kinds.typical_layer(group.kind, nodes)
        return Block(kind, names.common(nodes) or kind, span, layers, _place(nodes), typical, section, tuple(parts))

    blocks: list[Block] = []
    for section, groups in sections.items():
        for group in groups:
            blocks.append((yield from block(group, blocks[-1].span.stop if blocks else 0, section, "")))
    return Outline(tuple(blocks), roles)


def _starts_of(name: str) -> Iterator[str]:
    """Yields "a" and "a/b" for "a/b/c". A converter's "conv_12" tells nothing, and has no start."""
    for match in _SEPARATOR.finditer(name):
        start, rest = name[: match.start()], name[match.end() :]
        if not rest.isdecimal() or any(map(str.isdecimal, start)):
            yield start


def _place(nodes: Sequence[Node]) -> str:
    """Gives a range only if the layers stand together in the file, so that no two blocks' ranges overlap."""
    everything = sorted(layer.index for node in nodes for layer in node.members)
    first = min(node.index for node in nodes)
    own = [index for index in everything if index >= first]  # converters put constants at the top
    if len(own) == 1:
        return f"layer {first}"
    if own[-1] - first + 1 == len(own):
        return f"layers {first}–{own[-1]}"
    return f"{counted(len(everything), 'layer')} from {first}"
