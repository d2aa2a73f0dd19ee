"""The inspector's sections on how the model differs from an older one."""

from os.path import basename

from ....engine.model.changes import Diff, Edit, LayerChange
from ...widgets.figures import printable
from .page import MOST_ROWS, Page

_MOST_LISTED = 6
_NAME_SHARE = 48
_LONGEST_NAME, _LONGEST_CHANGE = 20, 40


def add_differences(page: Page, diff: Diff) -> None:
    page.section(f"Since {basename(diff.old)}", _NAME_SHARE)
    page.line(f"{diff.summary.capitalize()}.")
    for change in diff.listed[:_MOST_LISTED]:
        page.pair(printable(change.name, _LONGEST_NAME), _brief(change), link=f"layer:{change.near}")
    if len(diff.listed) > _MOST_LISTED:
        page.line(f"and {len(diff.listed) - _MOST_LISTED:,} more, in the Layers table")
    for note in diff.notes:
        page.line(note)


def _brief(change: LayerChange) -> str:
    if change.edit is not Edit.CHANGED:
        return change.edit
    if len(text := str(change)) <= _LONGEST_CHANGE:
        return text
    names = [detail.what for detail in change.details]
    if len(text := ", ".join(names)) <= _LONGEST_CHANGE or len(names) == 1:
        return text
    return f"{names[0]} and {len(names) - 1} more"


def add_layer_differences(page: Page, diff: Diff, layer: int) -> None:
    changes = [change for change in diff.changes if change.near == layer]
    if changes:
        page.section(f"Since {basename(diff.old)}")
    for change in changes[:MOST_ROWS]:
        if change.edit is Edit.ADDED:
            page.line("This layer was added.", "text")
        elif change.edit is Edit.REMOVED:
            page.pair("Removed", f'{change.type} "{change.name}"')
        else:
            for detail in change.details:
                page.pair(detail.what, detail.values)
    page.more(len(changes))
