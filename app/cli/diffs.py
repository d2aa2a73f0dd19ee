"""Prints what differs between two models."""

from collections.abc import Iterator
from itertools import groupby

from ...engine.model.changes import Diff, Edit, LayerChange
from .terminal import say

_SIGNS = {Edit.ADDED: "+", Edit.REMOVED: "-", Edit.CHANGED: "~"}
_STYLES = {Edit.ADDED: "green", Edit.REMOVED: "red", Edit.CHANGED: ""}


def print_diff(diff: Diff) -> None:
    for edit, changes in groupby(diff.listed, lambda change: change.edit):  # a print for each would be slow
        say("\n".join(line for change in changes for line in _lines(change)), _STYLES[edit])
    say(f"{diff.old} → {diff.new}: {diff.summary}.", "bold")
    for note in diff.notes:
        say(note)


def _lines(change: LayerChange) -> Iterator[str]:
    index = change.old_index if change.new_index is None else change.new_index
    yield f'{_SIGNS[change.edit]} {change.type} "{change.name}" (layer {index}) {change.edit}'
    if change.edit is Edit.CHANGED:
        yield from (f"    {detail.what}: {detail.values}" for detail in change.details)
    elif change.details:
        yield "    " + "; ".join(f"{detail.what}: {detail.old or detail.new}" for detail in change.details)
