"""Writes the whole graph, with its legend, as an SVG or a PNG file."""

import math
from pathlib import Path

from PySide6.QtCore import QBuffer, QIODevice, QRectF, QSize
from PySide6.QtGui import QColor, QImage, QPaintDevice, QPainter

from ....engine.support.errors import InputError
from ....engine.support.files import replacing
from ...widgets.figures import printable
from ...widgets.legend import Legend
from ...widgets.slices import Sliced, in_thread
from ...widgets.theme import theme
from .artist import LABELS, TITLES, Artist, Shapes
from .legend import MOST_LINES, legend_keys
from .scene import Scene

_LONGEST_SIDE = 32_000  # Qt's painter, and many viewers, stop at 32,767
_MOST_PIXELS = 40e6
_BATCH = 50
_LEAST_WIDTH, _MARGIN = 480, 10  # for the legend


def export(scene: Scene, path: Path) -> Sliced[str]:
    """Writes the file, and returns a message for the status bar."""
    suffix = path.suffix.lower()
    if suffix not in (".svg", ".png"):
        raise InputError(f"{path}: the graph can be written as .svg or .png; end the name with one of them.")
    legend, bounds = Legend(MOST_LINES), scene.diagram.bounds
    legend.set(legend_keys(scene))
    width = max(bounds.size[0], _LEAST_WIDTH)
    height = bounds.size[1] + legend.height_at(width - 2 * _MARGIN) + _MARGIN
    buffer = QBuffer()
    buffer.open(QIODevice.OpenModeFlag.WriteOnly)
    if suffix == ".svg":
        from PySide6.QtSvg import QSvgGenerator

        scale, vectors = 1.0, QSvgGenerator()
        vectors.setOutputDevice(buffer)
        vectors.setTitle(printable(scene.model.name))
        vectors.setDescription("Drawn by Layerscope")
        vectors.setResolution(96)
        vectors.setSize(QSize(math.ceil(width), math.ceil(height)))
        vectors.setViewBox(QRectF(0, 0, width, height))
        yield from _paint(scene, legend, vectors, width, scale)
    else:
        scale = min(2, _LONGEST_SIDE / max(width, height), math.sqrt(_MOST_PIXELS / (width * height)))
        image = QImage(math.ceil(width * scale), math.ceil(height * scale), QImage.Format.Format_RGB32)
        yield from _paint(scene, legend, image, width, scale)
        if not (yield from in_thread(image.save, buffer, "PNG")):
            raise InputError(f"{path}: there is not enough memory for a picture this large. Export it as .svg.")
    with replacing(path) as file:
        file.write(buffer.data().data())
    caveat = " The graph is too large for its names to fit; SVG keeps them." if scale < LABELS else ""
    return f"Wrote {path}.{caveat}"


def _paint(scene: Scene, legend: Legend, device: QPaintDevice, width: float, scale: float) -> Sliced[None]:
    diagram = scene.diagram
    artist, links, cards = Artist(scene, Shapes(diagram)), list(diagram.routes), list(range(len(diagram.cards)))
    with QPainter(device) as painter:
        for top in range(0, device.height(), 2048):
            painter.fillRect(0, top, device.width(), 2049, QColor(theme.palette.canvas))
            yield
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.scale(scale, scale)
        painter.translate(_MARGIN, _MARGIN)
        legend.draw(painter, inner := width - 2 * _MARGIN)
        painter.translate(inner / 2 - diagram.bounds.centre[0], legend.height_at(inner) - diagram.bounds.top)
        artist.draw_sections(painter)
        passes = [(artist.draw_links, links), (artist.draw_labels, links), (artist.draw_cards, cards)]
        if scale < TITLES:
            passes = [
                (lambda painter, some, zoom: artist.sketch(painter, [], list(some), zoom), links),
                (lambda painter, some, zoom: artist.sketch(painter, list(some), [], zoom), cards),
            ]
        for draw, parts in passes:
            for start in range(0, len(parts), _BATCH):
                draw(painter, parts[start : start + _BATCH], scale)
                yield
