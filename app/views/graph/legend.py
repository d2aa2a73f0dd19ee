"""Lists the entries of the graph's legend."""

from functools import partial
from os.path import basename

from PySide6.QtCore import QRectF
from PySide6.QtGui import QPainter

from ....engine.results.run import Kind
from ...widgets.figures import BETWEEN_LAYERS, printable
from ...widgets.legend import Keys
from ...widgets.theme import theme
from .artist import draw_badge, draw_mark
from .scene import Scene

MOST_LINES = 6


def legend_keys(scene: Scene) -> Keys:
    colouring, kinds = scene.colouring, {step.kind for steps in scene.marks.values() for step in steps}
    return [
        (colouring.title, None),
        (" to ".join(colouring.ticks), colouring.colours),
        *colouring.keys,
        (colouring.note, None),
        *((name, partial(_mark, kind)) for kind, name in BETWEEN_LAYERS.items() if kind in kinds),
        ("Problem" if scene.problems else "", _problem),
        (f"Since {printable(basename(scene.diff.old))}: {scene.diff.summary}" if scene.diff else "", None),
    ]


def _mark(kind: Kind, painter: QPainter, box: QRectF) -> None:
    draw_mark(painter, kind, box.left() + 7, box.center().y())


def _problem(painter: QPainter, box: QRectF) -> None:
    draw_badge(painter, "!", theme.palette.error, box.left() + 14, box.center().y())
