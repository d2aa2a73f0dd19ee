"""A quick copy of a frozen dataclass, for the rows of a run, of which there may be a million."""

from typing import TYPE_CHECKING

__all__ = ["updated"]

if TYPE_CHECKING:
    from dataclasses import replace as updated  # so that the fields' names and types are checked
else:

    def updated(record, /, **changes):
        """As `dataclasses.replace`, in a tenth of the time. It skips `__init__`, which must do nothing but assign."""
        copy = object.__new__(type(record))
        object.__setattr__(copy, "__dict__", record.__dict__ | changes)
        return copy
