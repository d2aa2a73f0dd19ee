"""Divides a network into backbone, neck and heads, or into encoder and decoder."""

from collections.abc import Sequence
from functools import reduce
from operator import or_

from .outline import INPUT
from .units import Unit

BACKBONE, NECK, HEADS, ENCODER, DECODER = "backbone", "neck", "heads", "encoder", "decoder"
_NEAR = 3  # units between an upsampling and the fusion that it serves


def is_fusion(unit: Unit) -> bool:
    """Whether maps from different depths meet in it, for weighted layers to work on."""
    return len(unit.sources) > 1 and any(node.serves for node in unit.nodes)


def sections_of(units: Sequence[Unit]) -> dict[str, list[Unit]]:
    """Returns each section's units, in order. A network that has no sections has one without a name."""
    fusions = {unit for unit in units if is_fusion(unit)}
    if not any(map(_follows_upsampling, fusions)):
        fusions.clear()
    heads = _heads(units, fusions)
    if not (fusions or heads):
        return {"": list(units)}
    trunk = [unit for unit in units if unit not in heads]
    first = _backbone(trunk, fusions) if fusions else set(trunk)
    sections = {
        BACKBONE if heads else ENCODER: [unit for unit in trunk if unit in first],
        NECK if heads else DECODER: [unit for unit in trunk if unit not in first],
        HEADS: [unit for unit in units if unit in heads],
    }
    return {name: members for name, members in sections.items() if members}


def _follows_upsampling(unit: Unit) -> bool:
    near = [unit]
    for _ in range(_NEAR):
        near = list({source for later in near for source in later.sources})
        if any(source.resizing > 0 for source in near):
            return True
    return False


def _serves(unit: Unit) -> int:
    return reduce(or_, (node.serves for node in unit.nodes))


def _heads(units: Sequence[Unit], fusions: set[Unit]) -> set[Unit]:
    """Returns the units that serve only some of the last weighted layers, and lead to nothing that a trunk has:

    a fusion, a smaller map, or a block that several of those layers depend on.
    """
    everything, heads = reduce(or_, map(_serves, units), 0), set[Unit]()
    for unit in reversed(units) if everything.bit_count() > 1 else ():
        mixes = any(source in fusions and source.kind == "Concat" for source in unit.sources) and unit.is_weighted
        goes_deeper = unit.resizing < 0 if unit.join is None else _serves(unit).bit_count() > 1 or unit.resizing < 0
        is_trunk = unit in fusions or mixes or unit.kind == INPUT or (goes_deeper and _serves(unit))
        if not is_trunk and _serves(unit) != everything and heads.issuperset(unit.readers):
            heads.add(unit)
    return heads if any(unit.is_weighted for unit in heads) else set()


def _backbone(units: Sequence[Unit], fusions: set[Unit]) -> set[Unit]:
    """Returns what leads to the deepest unit before any fusion or upsampling."""
    depths: dict[Unit, tuple[int, int]] = {}  # the most halvings on a way to it, and then the most units
    for unit in units:
        if unit not in fusions and unit.resizing <= 0 and all(x in depths for x in (*unit.sources, *unit.asides)):
            halvings, steps = max((depths[source] for source in unit.sources), default=(0, 0))
            depths[unit] = halvings - unit.resizing, steps + 1
    backbone = {unit for unit in units if unit.kind == INPUT}
    if deepest := max(depths, key=depths.__getitem__, default=None):
        backbone.update(deepest.sources if deepest.is_pointwise else [deepest])  # that would be a lateral convolution
    for unit in reversed(units):
        if unit in backbone:
            backbone.update(unit.sources, unit.asides)
    return backbone


def heads_apart(heads: Sequence[Unit]) -> tuple[list[list[Unit]], list[Unit]]:
    """Returns the units of each head, and those that decode what the heads give.

    Branches from the same map are one head, unless one enlarges it, as that of a segmenter's masks does.
    """
    members, enlarging = set(heads), set[Unit]()
    for unit in reversed(heads):
        if _serves(unit) and (unit.resizing > 0 or not enlarging.isdisjoint(unit.readers)):
            enlarging.add(unit)
    keys: dict[Unit, object] = {}  # None: it depends on several heads
    for unit in heads:
        above = {keys[source] for source in (*unit.sources, *unit.asides) if source in members}
        if above:
            keys[unit] = above.pop() if len(above) == 1 else None
        else:
            keys[unit] = (unit.sources or unit.asides or [unit])[0], unit in enlarging
    weighted = {keys[unit] for unit in heads if unit.is_weighted} - {None}
    groups: dict[object, list[Unit]] = {}
    for unit in heads:
        groups.setdefault(keys[unit] if keys[unit] in weighted else None, []).append(unit)
    decoding = groups.pop(None, [])
    return list(groups.values()), decoding
