"""What differs between two models, as plain data. `diff.py` finds it."""

import json
from collections import Counter
from dataclasses import asdict, dataclass
from enum import StrEnum
from functools import cached_property

from ..support.files import StrPath, write_text


class Edit(StrEnum):
    ADDED = "added"
    REMOVED = "removed"
    CHANGED = "changed"
    RENAMED = "renamed"  # and nothing else


@dataclass(frozen=True)
class Detail:
    """One thing about a layer, before and after. A side is empty where the layer or the thing is not there."""

    what: str
    old: str
    new: str
    note: str = ""

    @property
    def values(self) -> str:
        text = f"{self.old or 'none'} → {self.new or 'none'}"
        return f"{text} ({self.note})" if self.note else text


@dataclass(frozen=True)
class LayerChange:
    edit: Edit
    type: str
    name: str
    old_index: int | None
    new_index: int | None
    near: int  # the layer of the new model that shows it: itself, or the one that a removed layer came after
    details: tuple[Detail, ...] = ()

    def __str__(self) -> str:
        if self.edit is Edit.REMOVED:
            return f'removed {self.type} "{self.name}"'
        return "added" if self.edit is Edit.ADDED else "; ".join(f"{x.what} {x.values}" for x in self.details)


@dataclass(frozen=True)
class Diff:
    old: str  # the paths of the graphs
    new: str
    changes: tuple[LayerChange, ...]  # in the new model's order
    pairs: dict[int, int]  # for each new layer that has one, the index of its old self
    notes: tuple[str, ...] = ()  # sentences about the models as wholes
    weights: tuple[str, ...] = ()  # the files of weights that were read

    @cached_property
    def listed(self) -> list[LayerChange]:
        """The changes without the new names, of which a converter's counter can cause thousands."""
        return [change for change in self.changes if change.edit is not Edit.RENAMED]

    @cached_property
    def by_layer(self) -> dict[int, list[LayerChange]]:
        """The `listed` changes, by the layer of the new model that shows them."""
        found: dict[int, list[LayerChange]] = {}
        for change in self.listed:
            found.setdefault(change.near, []).append(change)
        return found

    @property
    def summary(self) -> str:
        """Such as "1 added, 2 changed"."""
        counts = Counter(change.edit for change in self.changes)
        return ", ".join(f"{counts[edit]:,} {edit}" for edit in Edit if counts[edit]) or "no layer differs"

    def to_json(self, path: StrPath) -> None:
        changes = [{key: value for key, value in asdict(x).items() if key != "near"} for x in self.changes]
        document = {"old": self.old, "new": self.new, "changes": changes, "notes": self.notes}
        write_text(path, json.dumps(document, indent=1) + "\n")
