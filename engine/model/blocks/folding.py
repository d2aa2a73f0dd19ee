"""Joins neighbouring units into repeats, stages and heads, until an overview has few enough."""

import math
from collections.abc import Sequence
from dataclasses import replace

from . import kinds
from .groups import Group, joined, one_period, repeated
from .naming import Names, outline_from
from .nodes import nodes_of
from .outline import INPUT, DescribedModel, Outline, Pausing
from .sections import HEADS, NECK, heads_apart, is_fusion, sections_of
from .units import Unit, units_of

_MOST_PARTS = 16  # of the model or of one block, other than its repeats
_FEW = 6
_MOST_NODES = 16  # of a unit that opens straight into its layers
_MOST_NESTED = 3  # units within units
_LONGEST_PERIOD = 12  # units
_MOST_INPUTS = 2  # that have cards of their own


def find_blocks(model: DescribedModel) -> Pausing[Outline]:
    """Returns the model's blocks. It pauses often, so that a window can run it between its events."""
    nodes = yield from nodes_of(model)
    names, units = Names(nodes), (yield from units_of(nodes))
    inputs = [Group(INPUT, [unit]) for unit in units if unit.kind == INPUT]
    if len(inputs) > _MOST_INPUTS:
        inputs = [Group(INPUT, units[: len(inputs)], title="inputs")]
    sections, endings = dict[str, list[Group]](), list[Group]()
    for name, members in sections_of(units).items():
        members = [unit for unit in members if unit.kind != INPUT]
        if name == HEADS:
            members, endings = [], (yield from _heads(model, members))
        elif not name and (start := _classifier_start(members)):
            members, endings = members[:start], [(yield from _named(kinds.CLASSIFIER, members[start:]))]
        sections[name] = yield from _repeats(members, longest=1 if name == NECK else _LONGEST_PERIOD)
    sections = yield from _reduced(sections, max(_MOST_PARTS - len(endings), len(sections)), names)
    parts = list(sections.values())
    parts[0][:0] = inputs
    parts[-1] += endings
    return (yield from outline_from(sections, names))


def _heads(model: DescribedModel, units: Sequence[Unit]) -> Pausing[list[Group]]:
    heads, decoding = heads_apart(units)
    groups = []
    for members in heads:
        enlarges = len(heads) > 1 and any(unit.resizing > 0 and unit.is_weighted for unit in members)
        group = yield from _named("mask head" if enlarges else kinds.HEAD, members)
        first = next(node for unit in members for node in unit.nodes if node.is_weighted)
        read = model.blobs.get(first.layer.inputs[0]) if first.layer.inputs else None
        if read and len(read.shape) == 3 and len(heads) > 1 and not enlarges:
            group = replace(group, title=f"head at {read.shape[1]}×{read.shape[2]}")
        groups.append(group)
    groups = yield from _packed(groups, _MOST_PARTS // 2)
    if decoding:
        is_weighted = any(unit.is_weighted for unit in decoding)
        groups.append((yield from _named(kinds.HEAD if is_weighted else kinds.DECODING, decoding)))
    return groups


def _classifier_start(units: Sequence[Unit]) -> int:
    """Returns where a convolutional network's last plain layers turn its maps into a vector, or else 0."""
    start = 0
    for at in reversed(range(len(units))):
        node = units[at].nodes[0]
        if not units[at].is_plain or units[at].resizing:
            break
        if node.type == "InnerProduct" or node.setting("global_pooling") == "yes":
            start = at
    if not any(node.type.startswith("Convolution") for unit in units[:start] for node in unit.nodes):
        return 0
    scores_first = units[start - 1].kind == kinds.CONVOLUTION and not any(unit.is_weighted for unit in units[start:])
    return start - 1 if scores_first else start


def _named(kind: str, units: Sequence[Unit]) -> Pausing[Group]:
    """Returns a group that opens into its layers, or into its units if it has many."""
    if sum(len(unit.nodes) for unit in units) <= _MOST_NODES or len(units) == 1:
        return Group(kind, units)
    parts = yield from _packed((yield from _repeats(units)), _MOST_PARTS)
    return Group(kind, units, parts if len(parts) > 1 else parts[0].parts)


def _opened(unit: Unit, depth: int) -> Pausing[Group]:
    """Returns a unit as a group, with the units inside it as parts if it is large."""
    if unit.join and depth < _MOST_NESTED and (len(unit.nodes) > _MOST_NODES or unit.kind == kinds.TRANSFORMER):
        inner = yield from units_of(unit.nodes, unit.join)
        if any(other.join and other.is_weighted for other in inner):
            parts = yield from _packed((yield from _repeats(inner, depth + 1)), _MOST_PARTS)
            return Group(unit.kind, [unit], parts if len(parts) > 1 else parts[0].parts)
    yield
    return Group(unit.kind, [unit])


def _repeats(units: Sequence[Unit], depth: int = 0, longest: int = _LONGEST_PERIOD) -> Pausing[list[Group]]:
    """Returns a group for each unit; or one for a run of units with the same layers and the same sizes of weights."""
    known: dict[object, int] = {}
    looks, singles = [], []
    for unit in units:
        looks.append(
            known.setdefault(tuple((x.type, x.resizing, x.layer.weight_bytes) for x in unit.nodes), len(known))
        )
        singles.append((yield from _opened(unit, depth)))
    groups, at = [], 0
    while at < len(units):
        period, count = _repetition(looks, at, longest)
        end, copies = at + period * count, []
        for first in range(at, end, period):
            copies.append(one_period(singles[first : first + period]))
            yield
        groups.append(repeated(copies))
        at = end
    return groups


def _repetition(looks: Sequence[int], start: int, longest: int) -> tuple[int, int]:
    """Returns the period and the count of the repetition from `start` that covers most; (1, 1) if there is none."""
    best = 1, 1
    for period in range(1, longest + 1):
        end = start + period
        while end < len(looks) and looks[end] == looks[end - period]:
            end += 1
        if (count := (end - start) // period) > 1 and period * count > math.prod(best):
            best = period, count
    return best


def _reduced(sections: dict[str, list[Group]], most: int, names: Names) -> Pausing[dict[str, list[Group]]]:
    """Joins groups into stages of one kind; if those are too many, into whole stages, and then evenly.

    Groups that are few, or that have names of their own, stay apart if there is room.
    """
    groups = [group for members in sections.values() for group in members]
    telling = [group for group in groups if group.is_telling] if len(groups) <= most else []
    if len(groups) <= _FEW or (telling and all(names.common(group.nodes) for group in telling)):
        return sections
    reduced = {}
    for by_kind in (True, False):
        for name, members in sections.items():
            reduced[name] = yield from _stages(members, by_kind, name == NECK)
        total = sum(map(len, reduced.values()))
        if total <= most:
            return sections if total <= _FEW / 2 and len(groups) <= most else reduced
    for name, members in reduced.items():
        reduced[name] = yield from _packed(members, max(most * len(members) // total, 1))
    return reduced


def _stages(groups: Sequence[Group], by_kind: bool, in_neck: bool) -> Pausing[list[Group]]:
    """A stage begins where the maps change their size. In a neck, it also has to hold a fusion before it ends."""
    stages: list[list[Group]] = []
    kind, may_end = "", False
    for at, group in enumerate(groups):
        is_stem_pooling = at == 1 and group.kind == "Pooling"
        resizes = any(unit.resizing for unit in group.units) and not is_stem_pooling
        differs = by_kind and group.is_telling and kind not in ("", group.kind)
        if not stages or (may_end and (differs or resizes)):
            stages.append([])
            kind, may_end = "", False
        stages[-1].append(group)
        kind = group.kind if group.is_telling else kind
        may_end |= any(is_fusion(unit) if in_neck else unit.is_weighted for unit in group.units)
        yield
    result = []
    for stage in stages:
        result.append((yield from _joined_within_limit(stage)))
    starts_at_input = bool(result) and any(source.kind == INPUT for source in result[0].units[0].sources)
    if starts_at_input and not result[0].is_telling and any(group.is_telling for group in result):
        result[0] = replace(result[0], title="stem")
    return result


def _joined_within_limit(parts: Sequence[Group]) -> Pausing[Group]:
    group = joined(parts)
    if len(parts) <= _MOST_PARTS:
        return group
    return replace(group, parts=(yield from _packed(parts, _MOST_PARTS)))


def _packed(groups: Sequence[Group], most: int) -> Pausing[list[Group]]:
    """Packs small neighbours together until no more than `most` are left."""
    sizes = [len(group.nodes) for group in groups]
    packs, room = [[group] for group in groups], max(sum(sizes) / most / 2, 2)
    while len(packs) > most:
        packs, filled = [], math.inf
        for group, size in zip(groups, sizes, strict=True):
            if filled + size > room:
                packs.append([])
                filled = 0
            packs[-1].append(group)
            filled += size
            yield
        room *= 1.2
    packed = []
    for pack in packs:
        packed.append((yield from _joined_within_limit(pack)))
    return packed
