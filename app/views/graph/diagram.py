"""The cards and links of a model's drawing, and their positions. It does not depend on runs."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ....engine.ir.tensor import Array
from ....engine.model.blocks import Block
from ....engine.results.run import ModelInfo
from ....engine.support.phrases import counted
from ...widgets.slices import Sliced
from .captions import caption
from .layout import Box, Point, Wire, arrange, assign_rows, tangling_wires
from .layout_columns import HEADING, arrange_in_columns

if TYPE_CHECKING:
    import networkx as nx

CARD_HEIGHT = 40
CAPTION_HEIGHT = 14  # what a card gains for a layer's kernel, stride and activation
PILL_HEIGHT = 22
TAG_HEIGHT = 15
TAG_GAP = 14  # between a card and its tags
MOST_TAGS = 4  # on one side of a card
_LETTER_WIDTH = 6.8  # an estimate: the painter elides what does not fit
_BOLD_LETTER_WIDTH = 7.7
_SHAPE_ROOM = 96
_MARGIN, _OVERVIEW_MARGIN = 40, 12
_FIGURE_ROOM = 76
_NARROWEST_BLOCK, _WIDEST_BLOCK = 200, 290
_SECTION_MARGIN = 9
_MOST_READERS = 4  # in an overview, the links of a blob with more are faint
_MOST_IN_OVERVIEW = 36  # cards


class Area(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float

    @property
    def centre(self) -> Point:
        return (self.left + self.right) / 2, (self.top + self.bottom) / 2

    @property
    def size(self) -> Point:
        return self.right - self.left, self.bottom - self.top

    def grown(self, by: float) -> "Area":
        return Area(self.left - by, self.top - by, self.right + by, self.bottom + by)

    def holds(self, x: float, y: float) -> bool:
        return self.left <= x <= self.right and self.top <= y <= self.bottom


class Card(NamedTuple):
    """A box in the drawing: a layer, the folded block that `layer` represents, or the model's `output`."""

    layer: int
    output: str | None = None


class Link(NamedTuple):
    source: int  # a card
    target: int
    blobs: tuple[str, ...]  # its names from the source to the target: more than one where Splits are folded
    splits: tuple[int, ...] = ()


class Tag(NamedTuple):
    """A label beside a card, shown in place of links that would tangle the picture."""

    text: str
    links: tuple[int, ...]
    incoming: bool

    @property
    def width(self) -> float:
        return min(len(self.text), 18) * _LETTER_WIDTH * 0.9 + 14


@dataclass
class Diagram:
    cards: list[Card] = field(default_factory=list)
    links: list[Link] = field(default_factory=list)
    card_of: dict[int, int] = field(default_factory=dict)  # by layer; a folded Split has its source's
    blocks: dict[int, Block] = field(default_factory=dict)  # the folded ones, by the layer that stands for each
    is_overview: bool = False  # laid out to fill the pane
    captions: dict[int, str] = field(default_factory=dict)  # by layer, for the cards that have one
    sections: list[tuple[str, Area]] = field(default_factory=list)  # an overview's backbone, neck and heads
    faint: set[int] = field(default_factory=set)  # an overview's links of a blob that many cards read
    tags: dict[int, list[Tag]] = field(default_factory=dict)  # by card
    areas: list[Area] = field(default_factory=list)  # of the cards
    routes: dict[int, tuple[Point, ...]] = field(default_factory=dict)  # of the links that are drawn
    bounds: Area = Area(0, 0, 1, 1)  # noqa: RUF009 - a tuple is immutable
    card_areas: Array = field(default_factory=lambda: np.empty((0, 4)))
    link_areas: Array = field(default_factory=lambda: np.empty((0, 4)))  # NaN for links that are not drawn

    def stand_in(self, layer: int) -> int:
        """Returns the layer that represents the folded block around `layer`, or else `layer` itself."""
        shown = self.cards[self.card_of[layer]].layer
        return shown if shown in self.blocks else layer

    def cards_in(self, area: Area) -> list[int]:
        return _overlapping(self.card_areas, area)

    def links_in(self, area: Area) -> list[int]:
        return _overlapping(self.link_areas, area)

    def tag_areas(self, card: int) -> list[tuple[Tag, Area]]:
        """Returns a card's tags with their positions: incoming ones on its left, outgoing ones on its right."""
        area, placed = self.areas[card], []
        for incoming in (True, False):
            tags = [tag for tag in self.tags.get(card, ()) if tag.incoming is incoming]
            for position, tag in enumerate(tags):
                top = area.centre[1] + (position - len(tags) / 2) * (TAG_HEIGHT + 2) + 1
                left = area.left - TAG_GAP - tag.width if incoming else area.right + TAG_GAP
                placed.append((tag, Area(left, top, left + tag.width, top + TAG_HEIGHT)))
        return placed

    @cached_property
    def _graph(self) -> "nx.DiGraph[int]":
        import networkx as nx  # too slow to import before the first picture

        graph: nx.DiGraph[int] = nx.DiGraph()
        graph.add_nodes_from(range(len(self.cards)))
        graph.add_edges_from((link.source, link.target) for link in self.links if link.source < link.target)
        return graph

    def path_through(self, card: int) -> set[int]:
        """Returns this card with all its ancestors and descendants."""
        import networkx as nx

        return {card} | nx.ancestors(self._graph, card) | nx.descendants(self._graph, card)

    def neighbour(self, card: int, across: int, down: int) -> int | None:
        """Returns the card to which an arrow key leads: a linked one if there is any, or else the nearest."""
        x, y = self.areas[card].centre
        linked = [] if across else (self._graph.succ if down > 0 else self._graph.pred)[card]
        for candidates in (linked, range(len(self.cards))):
            others = np.array([other for other in candidates if self.cards[other].output is None], int)
            areas = self.card_areas[others]
            dx, dy = (areas[:, 0] + areas[:, 2]) / 2 - x, (areas[:, 1] + areas[:, 3]) / 2 - y
            ahead = (dx * across > 1) & (abs(dy) < 8 * CARD_HEIGHT) if across else dy * down > 1
            if ahead.any():
                return int(others[ahead][np.argmin((abs(dx) + 4 * abs(dy))[ahead])])
        return None


def foldable_splits(model: ModelInfo) -> frozenset[int]:
    """Returns the Split layers that need no card, because they have neither a mask nor a problem."""
    troubled = {problem.layer_index for problem in model.problems}
    plain = (layer for layer in model.layers if layer.type == "Split" and len(layer.inputs) == 1 and not layer.mask)
    return frozenset(layer.index for layer in plain) - troubled


def build(
    model: ModelInfo,
    folded: frozenset[int] = frozenset(),
    blocks: Sequence[Block] = (),
    opened: frozenset[range] = frozenset(),
    pane: Point = (800, 500),
) -> Sliced[Diagram]:
    """Lays out the model. `folded` Splits get no card, and each of `blocks` gets one unless it is `opened`."""
    diagram, order = Diagram(), list[int]()
    for block in blocks:
        if not block.is_layer and block.span not in opened:
            diagram.blocks[block.typical] = block
        order += block.layers
        yield
    yield from _add_cards_and_links(diagram, model, folded, order if diagram.blocks else range(len(model.layers)))
    width = _block_width(diagram.blocks.values()) if diagram.blocks else _card_width(model)
    if diagram.blocks and len(diagram.cards) <= _MOST_IN_OVERVIEW:
        diagram.is_overview, boxes = True, [_box(diagram, card, width, ()) for card in diagram.cards]
        section_of = {layer: block.section for block in blocks for layer in block.layers}
        sections = [blocks[-1].section if card.output else section_of[card.layer] for card in diagram.cards]
        wires = [Wire(link.source, link.target, 0) for link in diagram.links]
        layout = arrange_in_columns(boxes, wires, pane, sections)
        diagram.routes = dict(enumerate(layout.routes))
        readers = Counter(link.blobs[0] for link in diagram.links)
        sources = Counter(link.target for link in diagram.links)
        for at, (source, target, blobs, _) in enumerate(diagram.links):
            crowd = sources[target] if diagram.cards[target].output else readers[blobs[0]]
            if crowd > _MOST_READERS and target != source + 1:
                diagram.faint.add(at)
        yield from _store_areas(diagram, boxes, layout.centres)
        _add_sections(diagram, sections)
        return diagram
    forward: dict[int, Wire] = {}
    bundles: dict[tuple[int, str], int] = {}
    for index, (source, target, blobs, _) in enumerate(diagram.links):
        if source < target:  # others belong to a broken model, and may form a cycle
            forward[index] = Wire(source, target, bundles.setdefault((source, blobs[0]), index))
        yield
    rows = yield from assign_rows(len(diagram.cards), list(forward.values()))
    tangling = yield from tangling_wires(list(forward.values()), rows)
    drawn = {index: wire for position, (index, wire) in enumerate(forward.items()) if position not in tangling}
    yield from _add_tags(diagram, [index for index in range(len(diagram.links)) if index not in drawn])
    placed = {wire.source for wire in drawn.values()} | {wire.target for wire in forward.values()}
    rows = [row if card in placed else 0 for card, row in enumerate(rows)]
    boxes = []
    for index, card in enumerate(diagram.cards):
        boxes.append(_box(diagram, card, width, diagram.tags.get(index, ())))
        yield
    layout = yield from arrange(boxes, rows, list(drawn.values()))
    diagram.routes = dict(zip(drawn, layout.routes, strict=True))
    yield from _store_areas(diagram, boxes, layout.centres)
    return diagram


def _add_cards_and_links(
    diagram: Diagram, model: ModelInfo, folded: frozenset[int], order: Iterable[int]
) -> Sliced[None]:
    origins: dict[str, Link] = {}  # the start of a link for each blob written so far
    early_readers: list[tuple[int, str]] = []
    stand_ins = {layer: shown for shown, block in diagram.blocks.items() for layer in block.layers}
    joined: set[tuple[int, int]] = set()

    def add(card: Card, inputs: Iterable[str]) -> int:
        if diagram.cards[-1:] != [card] or card.layer not in stand_ins:
            diagram.cards.append(card)
        index = len(diagram.cards) - 1
        for blob in inputs:
            if blob not in origins:
                early_readers.append((index, blob))
                continue
            source = origins[blob].source
            of_block = card.layer in stand_ins or diagram.cards[source].layer in stand_ins
            if source != index and not (of_block and (source, index) in joined):
                joined.add((source, index))
                diagram.links.append(origins[blob]._replace(target=index))
        return index

    for layer in map(model.layers.__getitem__, order):
        if layer.index in folded and (origin := origins.get(layer.inputs[0])):
            card, blobs, splits = origin.source, origin.blobs, (*origin.splits[-8:], layer.index)
            blobs = blobs if len(blobs) < 10 else (blobs[0], *blobs[-8:])  # a chain of Splits must not cost n²
        else:
            card, blobs, splits = add(Card(stand_ins.get(layer.index, layer.index)), layer.inputs), (), ()
        diagram.card_of[layer.index] = card
        if layer.index not in stand_ins and (text := caption(layer)):
            diagram.captions[layer.index] = text
        origins.update((blob, Link(card, card, (*blobs, blob), splits)) for blob in layer.outputs)
        yield
    pills = [(blob, [blob]) for blob in model.outputs if blob in origins]
    if diagram.blocks and len(pills) > 1:  # they share a card
        pills = [(counted(len(pills), "output"), [blob for blob, _ in pills])]
    for name, outputs in pills:
        add(Card(diagram.cards[origins[outputs[-1]].source].layer, name), outputs)
        yield
    diagram.links += [origins[blob]._replace(target=card) for card, blob in early_readers if blob in origins]


def _add_tags(diagram: Diagram, links: Iterable[int]) -> Sliced[None]:
    arriving: dict[int, list[int]] = {}
    leaving: dict[int, list[int]] = {}
    for index in links:
        arriving.setdefault(diagram.links[index].target, []).append(index)
        leaving.setdefault(diagram.links[index].source, []).append(index)
    for card, group in arriving.items():
        named = group if len(group) <= MOST_TAGS else group[: MOST_TAGS - 1]
        tags = diagram.tags[card] = [Tag(diagram.links[index].blobs[0], (index,), True) for index in named]
        if rest := group[len(named) :]:
            tags.append(Tag(f"{len(rest):,} more", tuple(rest), True))
        yield
    for card, group in leaving.items():
        blobs = {diagram.links[index].blobs[0] for index in group}
        count = len({diagram.links[index].target for index in group})
        name = f"{blobs.pop()} " if len(blobs) == 1 else ""
        text = f"{name}→ {counted(count, 'layer')}"
        diagram.tags.setdefault(card, []).append(Tag(text, tuple(group), False))
        yield


def _card_width(model: ModelInfo) -> float:
    """Returns the width of all cards, which is enough for nine in ten of the model's names."""
    letters = [max(len(layer.name), len(layer.type) * 1.1 - 3) for layer in model.layers if layer.type != "Split"]
    usual = sorted(letters)[len(letters) * 9 // 10] if letters else 0
    return 2 * round(min(max(usual * _LETTER_WIDTH + _SHAPE_ROOM, 170), 250) / 2)


def _block_width(blocks: Iterable[Block]) -> float:
    longest = max(len(block.name) for block in blocks)
    return 2 * round(min(max(longest * _BOLD_LETTER_WIDTH + _FIGURE_ROOM, _NARROWEST_BLOCK), _WIDEST_BLOCK) / 2)


def _box(diagram: Diagram, card: Card, width: float, tags: Sequence[Tag]) -> Box:
    left, right = (
        max((tag.width + TAG_GAP for tag in tags if tag.incoming is incoming), default=0) for incoming in (True, False)
    )
    if card.output is None:
        return Box(width, CARD_HEIGHT + (CAPTION_HEIGHT if card.layer in diagram.captions else 0), left, right)
    return Box(min(max(len(card.output) * _LETTER_WIDTH + 28, 76), width), PILL_HEIGHT, left, right)


def _store_areas(diagram: Diagram, boxes: Sequence[Box], centres: Sequence[Point]) -> Sliced[None]:
    diagram.card_areas = np.empty((len(boxes), 4))
    diagram.link_areas = np.full((len(diagram.links), 4), np.nan)
    for index, ((width, height, _, _), (x, y)) in enumerate(zip(boxes, centres, strict=True)):
        diagram.areas.append(Area(x - width / 2, y - height / 2, x + width / 2, y + height / 2))
        diagram.card_areas[index] = diagram.areas[-1]
        yield
    for index, route in diagram.routes.items():
        xs, ys = zip(*route, strict=True)
        diagram.link_areas[index] = min(xs), min(ys), max(xs), max(ys)
        yield
    if boxes:
        beside = np.array([(-box.left, 0, box.right, 0) for box in boxes])
        everything = np.vstack([diagram.card_areas + beside, diagram.link_areas])
        corners = np.nanmin(everything[:, :2], axis=0).tolist() + np.nanmax(everything[:, 2:], axis=0).tolist()
        diagram.bounds = Area(*corners).grown(_OVERVIEW_MARGIN if diagram.is_overview else _MARGIN)


def _add_sections(diagram: Diagram, names: Sequence[str]) -> None:
    """Gives each named section an area behind its cards, with room for its name. `names` are by card."""
    top, bottom = diagram.bounds.top - HEADING + _OVERVIEW_MARGIN, diagram.bounds.bottom
    for name in filter(None, dict.fromkeys(names)):
        areas = [area for area, own in zip(diagram.areas, names, strict=True) if own == name]
        left, right = min(area.left for area in areas), max(area.right for area in areas)
        diagram.sections.append((name, Area(left - _SECTION_MARGIN, top - 4, right + _SECTION_MARGIN + 2, bottom - 4)))
    if diagram.sections:
        diagram.bounds = diagram.bounds._replace(top=top - 8, left=diagram.bounds.left - _SECTION_MARGIN)


def _overlapping(areas: Array, area: Area) -> list[int]:
    left, top, right, bottom = areas.T
    inside = (right >= area.left) & (left <= area.right) & (bottom >= area.top) & (top <= area.bottom)
    indices: list[int] = np.flatnonzero(inside).tolist()
    return indices
