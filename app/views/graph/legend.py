"""The key to a scene's colours and marks."""

from collections.abc import Callable
from functools import partial

from PySide6.QtCore import QRectF, QSizeF, Qt
from PySide6.QtGui import QColor, QLinearGradient, QPainter, QPen

from ....engine.results import Kind
from ...theme import theme
from .artist import draw_badge, draw_mark, fitted, write
from .scene import Scene

_LINE = 16
_PADDING = 8
_SYMBOL = 18
_SCALE_WIDTH, _MOST_WIDTH = 176, 250
_MARKS = {Kind.CONVERT: "Conversion", Kind.UPLOAD: "Upload to the engine", Kind.DOWNLOAD: "Download from it"}
_TICK_ALIGNMENTS = (Qt.AlignmentFlag.AlignLeft, Qt.AlignmentFlag.AlignHCenter, Qt.AlignmentFlag.AlignRight)

Symbol = Callable[[QPainter, float, float], object]


class Legend:
    def __init__(self, scene: Scene) -> None:
        self.colouring = colouring = scene.colouring
        self.notes = colouring.note.splitlines()
        kinds = {step.kind for steps in scene.marks.values() for step in steps}
        self.keys: dict[str, Symbol] = {name: partial(_swatch, colour) for name, colour in colouring.keys}
        self.keys |= {name: partial(_mark, kind) for kind, name in _MARKS.items() if kind in kinds}
        if scene.problems:
            self.keys["Has a problem"] = lambda painter, x, y: draw_badge(painter, "!", theme.palette.error, x + 7, y)
        widths = [
            fitted(colouring.title, 11, True)[1],
            _SCALE_WIDTH * colouring.is_scale,
            *(fitted(note, 10)[1] for note in self.notes),
            *(fitted(name, 11)[1] + _SYMBOL for name in self.keys),
        ]
        lines = bool(colouring.title) + 2 * colouring.is_scale + len(self.notes) + len(self.keys)
        self.size = QSizeF(min(max(widths), _MOST_WIDTH) + 2 * _PADDING, lines * _LINE + 2 * _PADDING - 4)

    def paint(self, painter: QPainter, left: float, top: float) -> None:
        palette, colouring = theme.palette, self.colouring
        painter.setPen(QPen(QColor(palette.border), 1))
        painter.setBrush(QColor(palette.surface))
        painter.drawRoundedRect(QRectF(left + 0.5, top + 0.5, round(self.size.width()), self.size.height()), 7, 7)
        line = QRectF(left + _PADDING, top + _PADDING - 2, self.size.width() - 2 * _PADDING, _LINE)
        if colouring.title:
            write(painter, line, colouring.title, palette.text, 11, True)
            line.translate(0, _LINE)
        if colouring.is_scale:
            gradient = QLinearGradient(line.topLeft(), line.topRight())
            for level, colour in enumerate(colouring.colours):
                gradient.setColorAt(level / (len(colouring.colours) - 1), colour)
            painter.setPen(QPen(QColor(palette.border), 1))
            painter.setBrush(gradient)
            painter.drawRoundedRect(line.adjusted(0, 4, 0, -2), 3, 3)
            line.translate(0, _LINE)
            for tick, side in zip(colouring.ticks, _TICK_ALIGNMENTS, strict=True):
                write(painter, line, tick, palette.text, 10, align=side | Qt.AlignmentFlag.AlignVCenter)
            line.translate(0, _LINE)
        for note in self.notes:
            write(painter, line, note, palette.muted, 10)
            line.translate(0, _LINE)
        for name, symbol in self.keys.items():
            symbol(painter, line.left() + 6, line.center().y())
            write(painter, line.adjusted(_SYMBOL, 0, 0, 0), name, palette.text, 11)
            line.translate(0, _LINE)


def _swatch(colour: QColor, painter: QPainter, x: float, y: float) -> None:
    painter.setPen(Qt.PenStyle.NoPen)
    painter.setBrush(colour)
    painter.drawRoundedRect(QRectF(x - 5, y - 5, 10, 10), 3, 3)


def _mark(kind: Kind, painter: QPainter, x: float, y: float) -> None:
    draw_mark(painter, kind, x, y)
