"""The inspector's sections on how the model differs from an older one."""

from os.path import basename

from ....engine.model.changes import Diff, Edit
from ...widgets.figures import printable
from .page import MOST_ROWS, WIDE_NAME_SHARE, Page

_LONGEST_NAME = 20


def add_differences(page: Page, diff: Diff) -> None:
    page.section(f"Since {basename(diff.old)}", WIDE_NAME_SHARE)
    page.line(f"{diff.summary.capitalize()}.")
    for change in diff.listed[:MOST_ROWS]:
        what = (
            ", ".join(x.what.partition("[")[0] for x in change.details) if change.edit is Edit.CHANGED else change.edit
        )
        page.pair(printable(change.name, _LONGEST_NAME), what, link=f"layer:{change.near}")
    page.more(len(diff.listed))
    for note in diff.notes:
        page.line(note)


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
