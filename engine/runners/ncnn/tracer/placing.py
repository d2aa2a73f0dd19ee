"""Tells whose each command of a whole run is, from a survey in which each layer ran alone."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ....results.run import Kind
from .events import Command


class Surveyed(NamedTuple):
    command: Command
    layer: int | None  # None if several layers had to run together


def place(commands: Sequence[Command], survey: Sequence[Surveyed]) -> tuple[list[int | None], set[int]]:
    """Returns each command's layer, or None where that is not certain; and the layers whose dispatches were missed.

    The layers' own dispatches must come as in the survey, and nothing is placed after the first that does not. What
    lies between two of them may differ, since the survey also downloads each layer's output.
    """
    gaps, anchors = _split(commands)
    surveyed_gaps, surveyed_anchors = _split([entry.command for entry in survey])
    owners: list[int | None] = [None] * len(commands)
    matched = 0
    for gap, surveyed_gap in zip(gaps, surveyed_gaps, strict=False):
        found = _place_gap([commands[at] for at in gap], [survey[at] for at in surveyed_gap])
        owners[gap.start : gap.stop] = found
        if matched == min(len(anchors), len(surveyed_anchors)):
            break
        if _signature(commands[gap.stop]) != _signature(survey[surveyed_gap.stop].command):
            break
        owners[gap.stop] = survey[surveyed_gap.stop].layer
        matched += 1
    missed = (survey[at].layer for at in surveyed_anchors[matched:])
    return owners, {layer for layer in missed if layer is not None}


def _split(commands: Sequence[Command]) -> tuple[list[range], list[int]]:
    """Returns the stretches before, between and after the layers' own dispatches; and the positions of those."""
    anchors = [at for at, command in enumerate(commands) if command.kind is Kind.LAYER and command.pipeline]
    return [range(a + 1, b) for a, b in zip([-1, *anchors], [*anchors, len(commands)], strict=True)], anchors


def _place_gap(commands: Sequence[Command], survey: Sequence[Surveyed]) -> Iterable[int | None]:
    """Equal commands are paired in their order if both runs have as many, and else only if one layer has them all."""
    for at, command in enumerate(commands):
        signature = _signature(command)
        alike = [place for place, other in enumerate(commands) if _signature(other) == signature]
        candidates = [entry for entry in survey if _signature(entry.command) == signature]
        # Where a download needs no dispatch, a layer's last conversion looks like one.
        layers = [x.layer for x in [x for x in candidates if x.command.kind is command.kind] or candidates]
        if len(layers) == len(alike):
            yield layers[alike.index(at)]
        else:
            yield layers[0] if len(set(layers)) == 1 else None


def _signature(command: Command) -> tuple[int, int, bool]:
    return command.pipeline, command.groups, command.kind is Kind.UPLOAD
