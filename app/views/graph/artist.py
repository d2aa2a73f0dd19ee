"""Paints a scene on the screen or into a file, with less detail the further it is zoomed out."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from itertools import pairwise

from PySide6.QtCore import QLineF, QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QFont, QFontMetricsF, QPainter, QPainterPath, QPen, QPolygonF

from ....engine.model.changes import Edit
from ....engine.results.run import Kind
from ....engine.support.errors import Severity
from ...widgets.figures import printable
from ...widgets.theme import ink_on, mix, theme
from .diagram import CAPTION_HEIGHT, TAG_GAP, Area, Diagram
from .layout import Point
from .scene import Focus, Scene

LABELS, TITLES, CURVES = 0.5, 0.26, 0.1  # the least zoom at which each is drawn
REACH = 150  # how far tags and labels may stand out from their card or link
_MOST_DETAILED, _MOST_LINKS = 450, 300  # with more cards or links in view, they are only sketched
_RADIUS = 6
_PADDING = 8
_FADED = 0.3
_NO_PEN, _NO_BRUSH = Qt.PenStyle.NoPen, Qt.BrushStyle.NoBrush
_LEFT = Qt.AlignmentFlag.AlignLeft | Qt.AlignmentFlag.AlignVCenter
_RIGHT = Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter
_CENTRE = Qt.AlignmentFlag.AlignCenter


@cache
def font(pixels: int, bold: bool = False) -> QFont:
    chosen = QFont()
    chosen.setPixelSize(pixels)
    chosen.setWeight(QFont.Weight.DemiBold if bold else QFont.Weight.Normal)
    chosen.setHintingPreference(QFont.HintingPreference.PreferNoHinting)  # so that text scales with its card
    return chosen


@lru_cache(8192)
def elided(text: str, pixels: int, bold: bool = False, room: float = 1e6) -> tuple[str, float]:
    """Returns `text`, elided in the middle if it is wider than `room`, and its width."""
    metrics = QFontMetricsF(font(pixels, bold))
    shown = metrics.elidedText(printable(text), Qt.TextElideMode.ElideMiddle, room)
    return shown, metrics.horizontalAdvance(shown)


def draw_text(
    painter: QPainter,
    box: QRectF,
    text: str,
    colour: QColor | str,
    pixels: int,
    bold: bool = False,
    align: Qt.AlignmentFlag = _LEFT,
) -> float:
    """Draws one line of text within `box`, and returns its width."""
    shown, width = elided(text, pixels, bold, round(box.width()) + 1)
    if shown:
        spare = box.width() - width
        left = box.left() + (0 if align == _LEFT else spare if align == _RIGHT else spare / 2)
        painter.setFont(font(pixels, bold))
        painter.setPen(QColor(colour))
        painter.drawText(QPointF(left, box.center().y() + pixels * 0.36), shown)
    return width


def rectangle(area: Area) -> QRectF:
    return QRectF(area.left, area.top, *area.size)


def draw_mark(painter: QPainter, kind: Kind, x: float, y: float) -> None:
    """Draws a diamond for a conversion, or a triangle that points up for an upload and down for a download."""
    palette, tip = theme.palette, -1 if kind is Kind.UPLOAD else 1
    if kind is Kind.CONVERT:
        colour, corners = palette.warning, [(0.0, -6.5), (6.5, 0.0), (0.0, 6.5), (-6.5, 0.0)]
    else:
        colour, corners = palette.categories[6], [(0.0, 6.5 * tip), (7.5, -5.5 * tip), (-7.5, -5.5 * tip)]
    painter.setPen(QPen(QColor(palette.canvas), 1.5))
    painter.setBrush(QColor(colour))
    painter.drawPolygon(QPolygonF([QPointF(x + across, y + down) for across, down in corners]))


def draw_badge(painter: QPainter, text: str, colour: str, right: float, y: float) -> float:
    """Draws a small rounded label whose right edge is at `right`, and returns its width."""
    width = max(elided(text, 9, True)[1] + 9, 14)
    box = QRectF(right - width, y - 7, width, 14)
    painter.setPen(QPen(QColor(theme.palette.canvas), 1))
    painter.setBrush(QColor(colour))
    painter.drawRoundedRect(box, 7, 7)
    draw_text(painter, box, text, theme.palette.on_accent, 9, True, _CENTRE)
    return width


def edit_colour(edit: Edit) -> str:
    palette = theme.palette
    return {Edit.ADDED: palette.categories[2], Edit.REMOVED: palette.worse}.get(edit, palette.accent)


def _curve(route: Sequence[Point]) -> QPainterPath:
    path = QPainterPath(QPointF(*route[0]))
    for (x0, y0), (x1, y1) in pairwise(route):
        if abs(x1 - x0) < 0.01:
            path.lineTo(x1, y1)
        else:
            path.cubicTo(x0, y0 + (y1 - y0) * 0.6, x1, y1 - (y1 - y0) * 0.6, x1, y1)
    return path


class Shapes:
    """A cache of the Qt rectangles and paths of a diagram's cards and links, each made on first use."""

    def __init__(self, diagram: Diagram) -> None:
        self.diagram = diagram
        self.box = cache(lambda card: rectangle(diagram.areas[card]))
        self.lines = cache(lambda link: [QLineF(*start, *end) for start, end in pairwise(diagram.routes[link])])
        self.path = cache(lambda link: _curve(diagram.routes[link]))

    def anchor(self, link: int) -> Point:
        """Returns the position of a link's label and marks: just before its target, where links do not overlap."""
        (x0, y0), (x1, y1) = self.diagram.routes[link][-2:]
        if self.diagram.is_overview:  # whose rows are close, and whose links all end upright
            return x1, y1 - 12
        return (x1, y1 - 18) if abs(x1 - x0) < 0.01 else ((x0 + x1) / 2, (y0 + y1) / 2)


class Artist:
    def __init__(self, scene: Scene, shapes: Shapes) -> None:
        self.scene, self.diagram, self.shapes = scene, scene.diagram, shapes
        self.palette = palette = theme.palette
        self.focus = Focus()
        self.hovered: int | None = None
        self._wire = mix(palette.canvas, palette.muted, 0.62)
        self._blank = mix(palette.canvas, palette.muted, 0.3)

    def paint(self, painter: QPainter, area: Area, zoom: float) -> None:
        """Paints what lies in `area`. The painter must already use the diagram's coordinates."""
        area = area.grown(REACH)
        cards, links = self.diagram.cards_in(area), self.diagram.links_in(area)
        self.draw_sections(painter)
        if zoom < TITLES or len(cards) > _MOST_DETAILED:
            self.sketch(painter, cards, links, zoom)
        else:
            if len(links) > _MOST_LINKS:
                self.sketch_links(painter, links, curved=False)
            else:
                self.draw_links(painter, links, zoom)
                self.draw_labels(painter, links, zoom)
            self.draw_cards(painter, cards, zoom)

    def draw_sections(self, painter: QPainter) -> None:
        for name, area in self.diagram.sections:
            box = rectangle(area)
            painter.setPen(_NO_PEN)
            painter.setBrush(mix(self.palette.canvas, self.palette.muted, 0.09))
            painter.drawRoundedRect(box, 2 * _RADIUS, 2 * _RADIUS)
            heading = QRectF(box.left() + 12, box.top() + 3, box.width() - 24, 18)
            draw_text(painter, heading, name.capitalize(), self.palette.muted, 13, bold=True)

    def solid_colour(self, card: int) -> QColor:
        layer, output = self.diagram.cards[card]
        level = self.scene.colouring.levels.get(layer) if output is None else None
        return self._blank if level is None else self.scene.colouring.colours[level]

    def problem_colour(self, layer: int) -> str | None:
        """Returns the colour of a layer's worst problem, or None if it has no problem."""
        if problems := self.scene.problems.get(layer):
            return self.palette.error if any(p.severity is Severity.ERROR for p in problems) else self.palette.warning
        return None

    def sketch_links(self, painter: QPainter, links: Iterable[int], curved: bool) -> None:
        painter.setRenderHint(QPainter.RenderHint.Antialiasing, curved)
        painter.setPen(QPen(self._wire, 0))
        painter.setBrush(_NO_BRUSH)
        if curved:
            for link in links:
                painter.drawPath(self.shapes.path(link))
        else:
            painter.drawLines([line for link in links for line in self.shapes.lines(link)])
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)

    def sketch(self, painter: QPainter, cards: list[int], links: list[int], zoom: float) -> None:
        """Draws cards as plain rectangles without text, for when they are too many or too small to read."""
        curved = zoom >= CURVES and len(links) <= 2 * _MOST_LINKS
        self.sketch_links(painter, links, curved)
        painter.setRenderHint(QPainter.RenderHint.Antialiasing, curved)
        batches: dict[tuple[int | None, bool], list[int]] = {}
        levels, lit = self.scene.colouring.levels, self.focus.lit
        for card in cards:
            layer, output = self.diagram.cards[card]
            batches.setdefault((None if output else levels.get(layer), lit is None or card in lit), []).append(card)
        for (_, bright), batch in batches.items():
            colour = self.solid_colour(batch[0])
            painter.setOpacity(1 if bright else _FADED)
            painter.setPen(QPen(mix(colour, self.palette.muted, 0.3), 0) if curved else _NO_PEN)
            painter.setBrush(colour)
            painter.drawRects([self.shapes.box(card) for card in batch])
        painter.setOpacity(1)
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        for card in cards:
            layer = self.diagram.cards[card].layer
            if layer in self.scene.problems or layer in self.scene.masked:
                self._outline(painter, card, self.problem_colour(layer) or self.palette.better, zoom, 1)
            elif changes := self.scene.changes.get(layer):
                self._outline(painter, card, edit_colour(changes[0].edit), zoom, 1)
        if self.focus.layer is not None:
            self._outline(painter, self.diagram.card_of[self.focus.layer], self.palette.accent, zoom, 3)

    def draw_links(self, painter: QPainter, links: Iterable[int], zoom: float) -> None:
        for link in sorted(links, key=self._is_selected):
            colour = QColor(self.palette.accent) if self._is_selected(link) else self._wire
            width, (x, y) = self.scene.link_width(link), self.diagram.routes[link][-1]
            faint = link in self.diagram.faint and not self._is_selected(link)
            painter.setOpacity(_FADED / 2 if faint else self._link_opacity(link))
            painter.strokePath(self.shapes.path(link), QPen(colour, width, c=Qt.PenCapStyle.FlatCap))
            if zoom >= LABELS:
                self._draw_arrow(painter, colour, width, x, y)
        painter.setOpacity(1)

    def _draw_arrow(self, painter: QPainter, colour: QColor, width: float, x: float, y: float) -> None:
        half = 2.8 + width / 2
        painter.fillRect(QRectF(x - width / 2 - 0.5, y - 4, width + 1, 4), QColor(self.palette.canvas))
        painter.setPen(_NO_PEN)
        painter.setBrush(colour)
        painter.drawPolygon(QPolygonF([QPointF(x, y), QPointF(x - half, y - 6.5), QPointF(x + half, y - 6.5)]))

    def draw_labels(self, painter: QPainter, links: Sequence[int], zoom: float) -> None:
        """Draws each link's conversion and transfer marks, and its blob's shape if there is room."""
        labelled = zoom >= LABELS and not self.diagram.is_overview
        taken: dict[int, list[QRectF]] = {}
        ports: dict[tuple[int, int], list[float]] = {}
        for link in links:
            for end, card in zip((0, -1), self.diagram.links[link][:2], strict=True):
                ports.setdefault((card, end), []).append(self.diagram.routes[link][end][0])
        for link in sorted(links, key=lambda link: link not in self.scene.marks):
            kinds = list(dict.fromkeys(step.kind for step in self.scene.marks.get(link, ())))
            text = self.scene.shape_of(self.diagram.links[link].blobs[0]) if labelled else ""
            if not (text or kinds):
                continue
            (x, y), width = self.shapes.anchor(link), elided(text, 10)[1]
            # A flat curve carries its label; a steep one has it beside it, on the outer side.
            lean = self.diagram.routes[link][-1][0] - x
            slanting, beside = abs(lean) > 26, 7 + min(abs(lean) / 2, 7) + max(16 * len(kinds) - 12, 0)
            leftwards = self._label_on_left(link, ports)
            left = x - width / 2 if slanting and not kinds else x - beside - width if leftwards else x + beside
            box, near = QRectF(left - 3, y - 7, width + 6, 14), taken.setdefault(round(y / 80), [])
            painter.setOpacity(self._link_opacity(link))
            if text and not any(box.intersects(other) for other in near):
                near.append(box)
                if slanting:
                    painter.setPen(_NO_PEN)
                    painter.setBrush(QColor(self.palette.canvas))
                    painter.drawRoundedRect(box, 5, 5)
                draw_text(painter, box, text, self.palette.muted, 10, align=_CENTRE)
            for position, kind in enumerate(kinds):
                draw_mark(painter, kind, x + (-16 if leftwards else 16) * position, y)
        painter.setOpacity(1)

    def _label_on_left(self, index: int, ports: dict[tuple[int, int], list[float]]) -> bool:
        """Whether a link's label goes on its left: it is the leftmost of those into or else out of a card."""
        link, route = self.diagram.links[index], self.diagram.routes[index]
        joining, forking = ports[link.target, -1], ports[link.source, 0]
        if len(joining) > 1:
            return route[-1][0] == min(joining)
        return len(forking) > 1 and route[0][0] == min(forking)

    def draw_cards(self, painter: QPainter, cards: Iterable[int], zoom: float) -> None:
        for card in cards:
            painter.setOpacity(1 if self.focus.lit is None or card in self.focus.lit else _FADED)
            if (output := self.diagram.cards[card].output) is None:
                self._draw_layer(painter, card, zoom)
            else:
                box = self.shapes.box(card)
                painter.setPen(QPen(self._wire, 1))
                painter.setBrush(QColor(self.palette.hover))
                painter.drawRoundedRect(box, box.height() / 2, box.height() / 2)
                if zoom >= LABELS:
                    draw_text(painter, box.adjusted(8, 0, -8, 0), output, self.palette.text, 11, align=_CENTRE)
            if card in self.diagram.tags:
                self._draw_tags(painter, card, zoom)
        painter.setOpacity(1)

    def _draw_layer(self, painter: QPainter, card: int, zoom: float) -> None:
        palette, colouring, box = self.palette, self.scene.colouring, self.shapes.box(card)
        layer = self.scene.model.layers[self.diagram.cards[card].layer]
        colour, ink = self.solid_colour(card), QColor(palette.text)
        if layer.index not in colouring.levels:
            fill, edge = QColor(palette.surface), colour
        elif colouring.is_scale:
            fill, edge, ink = colour, mix(colour, palette.muted, 0.3), ink_on(colour)
        else:
            fill = mix(palette.surface, colour, 0.2 if zoom >= LABELS else 0.32)
            edge = mix(palette.surface, colour, 0.8)
        alarm = self.problem_colour(layer.index)
        edge = QColor(alarm) if alarm else QColor(palette.text) if card == self.hovered else edge
        painter.setPen(QPen(edge, 2 if alarm else 1 if zoom >= LABELS else 0))
        painter.setBrush(fill)
        if block := self.diagram.blocks.get(layer.index):  # a second card behind makes it look like a pile
            painter.drawRoundedRect(box.translated(4, 3), _RADIUS, _RADIUS)
        painter.drawRoundedRect(box, _RADIUS, _RADIUS)
        if layer.index == self.focus.layer:
            self._outline(painter, card, palette.accent, zoom, 3)
        inner = box.adjusted(_PADDING, 0, -_PADDING, 0)
        title, name = layer.type, layer.name
        if block:
            title, name = block.name, block.place if block.name == block.kind else block.kind
        if zoom >= LABELS:
            outputs = self.scene.model.layers[block.layers[-1]].outputs[:1] if block else layer.outputs
            shape = self.scene.shape_of(outputs[0]) if outputs and not (block and layer.type == "Input") else ""
            shape += ", …" if shape and len(outputs) > 1 else ""
            quiet = mix(ink, fill, 0.24)
            line = QRectF(inner.left(), inner.top() + 4, inner.width(), 17)
            self._draw_row(painter, line, title, colouring.figure(layer.index), ink, True)
            if caption := self.diagram.captions.get(layer.index):
                draw_text(painter, line.translated(0, CAPTION_HEIGHT + 1), caption, ink, 11)
            self._draw_row(painter, line.translated(0, box.height() - 24.5), name, shape, quiet, False)
        else:
            figure = colouring.figure(layer.index) if colouring.is_scale else ""
            draw_text(painter, inner, figure or title, ink, 22, align=_CENTRE)
        self._draw_badges(painter, box, layer.index, alarm)

    def _draw_row(self, painter: QPainter, box: QRectF, left: str, right: str, ink: QColor, bold: bool) -> None:
        right_part = box.adjusted(box.width() * 0.35, 0, 0, 0)
        used = draw_text(painter, right_part, right, ink, 11 if bold else 10, align=_RIGHT)
        draw_text(painter, box.adjusted(0, 0, -used - 6 if used else 0, 0), left, ink, 12 if bold else 11, bold)

    def _draw_badges(self, painter: QPainter, box: QRectF, layer: int, alarm: str | None) -> None:
        right = box.right() + 4
        if alarm:
            right -= draw_badge(painter, "!", alarm, right, box.top() - 1) + 2
        if layer in self.scene.nonfinite:
            right -= draw_badge(painter, "NaN/∞", self.palette.error, right, box.top() - 2) + 2
        edits = Counter(change.edit for change in self.scene.changes.get(layer, ()))
        for edit in filter(edits.__contains__, reversed(Edit)):
            is_counted = layer in self.diagram.blocks or edit is Edit.REMOVED
            text = f"{edits[edit]:,} {edit}" if is_counted else edit
            right -= draw_badge(painter, text, edit_colour(edit), right, box.top() - 2) + 2
        if layer in self.scene.masked:
            text = "masks" if layer in self.diagram.blocks else f"mask {self.scene.model.layers[layer].mask}"
            draw_badge(painter, text, self.palette.better, right, box.top() - 2)

    def _draw_tags(self, painter: QPainter, card: int, zoom: float) -> None:
        for tag, area in self.diagram.tag_areas(card):
            selected = any(map(self._is_selected, tag.links))
            colour, box = QColor(self.palette.accent) if selected else self._wire, rectangle(area)
            start, y = area.right if tag.incoming else area.left - TAG_GAP, area.centre[1]
            meeting = y + (self.diagram.areas[card].centre[1] - y) * 0.45
            painter.setPen(QPen(colour, 1))
            painter.drawLine(QLineF(start, y if tag.incoming else meeting, start + TAG_GAP, meeting))
            painter.setBrush(QColor(self.palette.canvas))
            painter.drawRoundedRect(box, box.height() / 2, box.height() / 2)
            if zoom >= LABELS:
                ink = self.palette.accent if selected else self.palette.muted
                draw_text(painter, box.adjusted(4, 0, -4, 0), tag.text, ink, 10, align=_CENTRE)
            marks = (step.kind for link in tag.links for step in self.scene.marks.get(link, ()))
            if tag.incoming and (kind := next(marks, None)):
                draw_mark(painter, kind, start + TAG_GAP / 2, (y + meeting) / 2)

    def _outline(self, painter: QPainter, card: int, colour: str, zoom: float, gap: float) -> None:
        """Outlines a card with a line that stays visible however far the view is zoomed out."""
        pixel = max(1 / zoom, 1)
        painter.setPen(QPen(QColor(colour), 2 * pixel))
        painter.setBrush(_NO_BRUSH)
        radius = _RADIUS + gap * pixel
        painter.drawRoundedRect(rectangle(self.diagram.areas[card].grown(gap * pixel)), radius, radius)

    def _is_selected(self, index: int) -> bool:
        layer, link, cards = self.focus.layer, self.diagram.links[index], self.diagram.cards
        if self.focus.on_path:
            return self._link_opacity(index) == 1
        return layer in (cards[link.source].layer, cards[link.target].layer) or layer in link.splits

    def _link_opacity(self, index: int) -> float:
        lit, link = self.focus.lit, self.diagram.links[index]
        return 1 if lit is None or (link.source in lit and link.target in lit) else 1.5 * _FADED
