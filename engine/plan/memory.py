"""Gives every slot an offset, so that those that are not alive together share memory."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ..ir.backend import Slot
from ..ir.tensor import Array, round_up
from .lowering import Backends
from .schedule import Action

_FEW_RIVALS = 50  # a loop over so many is quicker than NumPy's calls

Arena = tuple[str, str]
"""An engine, and one of its kinds of storage."""


@dataclass(eq=False)
class Life:
    """When a slot that is no view must keep its contents. A moment is a launch or a transfer."""

    slot: Slot
    arena: Arena
    first_moment: int
    last_moment: int
    first_action: int
    last_action: int


def lay_out(actions: Sequence[Action], backends: Backends, reuse: bool) -> tuple[list[Life], dict[Arena, int]]:
    """Sets the slots' offsets, and returns their lives and the size of each arena."""
    lives: dict[Slot, Life] = {}
    slots: set[Slot] = set()
    moment = 0
    for moment, (position, touched) in enumerate(_moments(actions)):
        slots.update(touched)
        for root in (slot.root for slot in touched):
            if life := lives.get(root):
                life.last_moment, life.last_action = moment, position
            else:
                arena = actions[position].engine, root.layout.storage
                lives[root] = Life(root, arena, moment, moment, position, position)
    arenas: dict[Arena, list[Life]] = defaultdict(list)
    for life in lives.values():
        if life.slot.constant:
            life.first_moment = 0
        if life.slot.constant or not reuse:
            life.last_moment, life.last_action = moment, len(actions) - 1
        arenas[life.arena].append(life)
    sizes = {arena: _pack(members, backends(arena[0]).alignment) for arena, members in arenas.items()}
    if reuse and (parallel := [arena for arena in arenas if backends(arena[0]).runs_side_by_side]):
        levels = _levels(actions)
        for arena in parallel:
            _keep_branches_apart(arenas[arena], levels, sizes[arena], backends(arena[0]).alignment)
    for slot in slots:
        slot.offset = _offset(slot)
    return list(lives.values()), sizes


def bytes_over_time(spans: Iterable[tuple[int, int, int]], length: int) -> Array:
    """What is taken at each of `length` times. A span is its first time, its last, and its bytes."""
    changes = np.zeros(length + 2, np.int64)  # an output lasts until after the end
    for first, last, size in spans:
        changes[first] += size
        changes[last + 1] -= size
    return np.cumsum(changes[:length])


def live_bytes(actions: Sequence[Action], lives: Iterable[Life]) -> Array:
    """For each action, the most that `lives` take at once. The values within a layer of several kernels take turns."""
    positions = [position for position, _ in _moments(actions)]
    spans = ((life.first_moment, life.last_moment, life.slot.nbytes) for life in lives)
    most = np.zeros(len(actions), np.int64)
    np.maximum.at(most, positions, bytes_over_time(spans, len(positions)))
    return most


def _moments(actions: Sequence[Action]) -> Iterator[tuple[int, list[Slot]]]:
    for position, action in enumerate(actions):
        yield position, list(action.reads)
        for launch in action.launches:
            yield position, [*launch.inputs, launch.output, *filter(None, [launch.workspace])]
        yield position, list(action.writes.values())


def _offset(slot: Slot) -> int:
    offset = 0
    while slot.parent is not None:
        offset, slot = offset + slot.offset_in_parent, slot.parent
    return offset + slot.offset


def _pack(lives: list[Life], alignment: int) -> int:
    """Largest first, each into the lowest gap that is free for its whole life."""
    lives = sorted(lives, key=lambda life: (-life.slot.nbytes, life.first_moment))
    first = np.array([life.first_moment for life in lives], np.int32)
    last = np.array([life.last_moment for life in lives], np.int32)
    starts, stops = np.zeros((2, len(lives)), np.int64)
    for number, life in enumerate(lives):
        (rivals,) = ((first[:number] <= life.last_moment) & (last[:number] >= life.first_moment)).nonzero()
        size = round_up(life.slot.nbytes, alignment)
        life.slot.offset = _lowest_gap(starts[rivals], stops[rivals], size)
        starts[number], stops[number] = life.slot.offset, life.slot.offset + size
    return int(stops.max())


def _levels(actions: Sequence[Action]) -> dict[Slot, tuple[int, int]]:
    """Returns the first and the last level at which each slot is used.

    A launch's level is the length of the longest chain of launches whose results it needs.
    """
    written: dict[Slot, int] = {}
    levels: dict[Slot, tuple[int, int]] = {}
    for launch in (launch for action in actions for launch in action.launches):
        level = max((written.get(slot.root, 0) for slot in launch.inputs), default=0)
        written[launch.output.root] = max(written.get(launch.output.root, 0), level + 1)
        for slot in filter(None, [*launch.inputs, launch.output, launch.workspace]):
            first, last = levels.get(slot.root, (level, level))
            levels[slot.root] = min(first, level), max(last, level)
    return levels


def _keep_branches_apart(lives: list[Life], levels: dict[Slot, tuple[int, int]], size: int, alignment: int) -> None:
    """Moves each slot that would make two independent launches wait for each other, if the arena has room for that."""
    first, last = np.array([(life.first_moment, life.last_moment) for life in lives]).T
    first_level, last_level = np.array([levels.get(life.slot, (0, 0)) for life in lives]).T
    starts = np.array([life.slot.offset for life in lives], np.int64)
    stops = starts + [round_up(life.slot.nbytes, alignment) for life in lives]
    for at, life in enumerate(lives):
        is_over = (last < first[at]) & (last_level < first_level[at])
        is_to_come = (first > last[at]) & (first_level > last_level[at])
        is_rival = ~(is_over | is_to_come)
        is_rival[at] = False
        if not (is_rival & (starts < stops[at]) & (stops > starts[at])).any():
            continue
        nbytes = int(stops[at] - starts[at])
        offset = _lowest_gap(starts[is_rival], stops[is_rival], nbytes)
        if offset + nbytes <= size:
            life.slot.offset, starts[at], stops[at] = offset, offset, offset + nbytes


def _lowest_gap(starts: Array, stops: Array, size: int) -> int:
    """Returns the lowest offset at which `size` bytes overlap none of the ranges."""
    if len(starts) > _FEW_RIVALS:
        order = starts.argsort()
        free_from = np.concatenate([[0], np.maximum.accumulate(stops[order])])
        return int(free_from[np.append(starts[order] - free_from[:-1] >= size, True).argmax()])
    offset = 0
    for start, stop in sorted(zip(starts.tolist(), stops.tolist(), strict=True)):
        if start - offset >= size:
            break
        offset = max(offset, stop)
    return offset
