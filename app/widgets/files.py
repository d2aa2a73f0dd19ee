"""Asks the user where to write a file."""

from collections.abc import Mapping
from pathlib import Path

from PySide6.QtWidgets import QFileDialog, QWidget


def ask_to_write(parent: QWidget, title: str, proposal: str, kinds: Mapping[str, str]) -> str:
    """Returns the chosen path, or "" if the user cancels. `kinds` gives the name of each suffix that is offered.

    A name without a suffix gets the chosen kind's, unless that file exists: the dialog has not asked to replace it.
    """
    suffixes = {f"{name} (*{suffix})": suffix for suffix, name in kinds.items()}
    path, chosen = QFileDialog.getSaveFileName(parent, title, proposal, ";;".join(suffixes))
    if not path or Path(path).suffix:
        return path
    completed = path + suffixes.get(chosen, next(iter(kinds)))
    return path if Path(completed).exists() else completed
