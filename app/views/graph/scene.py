"""A diagram with its colours, figures, marks and tooltips."""

import math
from collections import Counter
from dataclasses import dataclass, field

from ....engine.improve.outcome import mask_effect
from ....engine.model.changes import Diff, LayerChange
from ....engine.results.comparison import Comparison
from ....engine.results.run import Kind, ModelInfo, Step
from ....engine.support.errors import Problem
from ....engine.support.units import format_bytes, format_operations, format_time
from ...widgets.figures import printable, shape_text, step_lines, step_title
from ...widgets.slices import Sliced
from ...widgets.theme import tooltip
from .colouring import Colouring, Mode, colour
from .diagram import Diagram, Tag

_THINNEST, _THICKEST = 1.1, 5.0
_MOST_LINES = 8  # of a list in a tooltip


@dataclass(frozen=True)
class Focus:
    """The selected layer, and the highlighted cards."""

    layer: int | None = None
    lit: frozenset[int] | None = None  # the cards of a search or a path; the others fade, unless it is None
    on_path: bool = False


@dataclass
class Scene:
    model: ModelInfo
    diagram: Diagram
    colouring: Colouring
    steps: dict[int, Step]
    before: dict[int, Step]
    problems: dict[int, list[Problem]] = field(default_factory=dict)  # by layer
    link_bytes: list[int] = field(default_factory=list)  # 0: unknown
    most_bytes: int = 1
    marks: dict[int, list[Step]] = field(default_factory=dict)  # by link: the conversions and transfers on it
    masked: set[int] = field(default_factory=set)
    nonfinite: set[int] = field(default_factory=set)
    diff: Diff | None = None
    changes: dict[int, list[LayerChange]] = field(default_factory=dict)  # of the diff, by the layer on the card

    def link_width(self, link: int) -> float:
        thickest = _THICKEST / 2 if self.diagram.is_overview else _THICKEST
        return _THINNEST + (thickest - _THINNEST) * math.sqrt(self.link_bytes[link] / self.most_bytes)

    def shape_of(self, blob: str) -> str:
        return shape_text(self.model.blobs[blob].shape) if blob in self.model.blobs else ""

    def card_tip(self, index: int) -> str:
        card = self.diagram.cards[index]
        if card.output is not None:
            return tooltip("An output of the model", self.shape_of(card.output), title=printable(card.output))
        if block := self.diagram.blocks.get(card.layer):
            types = Counter(self.model.layers[layer].type for layer in block.layers)
            lines = [block.place if block.name == block.kind else f"{block.kind}, {block.place}"]
            lines += _shortened([f"{count:,} {printable(name)}" for name, count in types.most_common()])
            lines += _shortened([problem.message for problem in self.problems.get(card.layer, ())])
            lines += _shortened([printable(f"{x.name}: {x.edit}") for x in self.changes.get(card.layer, ())])
            return tooltip(*lines, "Double-click to open it.", title=printable(block.name))
        layer = self.model.layers[card.layer]
        lines = [f"{printable(layer.type)}, layer {layer.index}"]
        lines += _shortened([f"→ {printable(blob)}  {self.shape_of(blob)}" for blob in layer.outputs])
        lines.append(f"FLOPs: {format_operations(layer.flops)}" if layer.flops else "")
        if card.layer in self.steps:
            lines += step_lines(self.steps[card.layer], self.before.get(card.layer))
        lines += _shortened([printable(str(change)) for change in self.changes.get(card.layer, ())])
        if layer.mask:
            lines.append(f"Mask {layer.mask}: runs {mask_effect(layer.mask)}")
        lines += _shortened([f"{problem.message} {problem.advice}" for problem in self.problems.get(card.layer, ())])
        return tooltip(*lines, title=printable(layer.name))

    def link_tip(self, index: int) -> str:
        link = self.diagram.links[index]
        size = format_bytes(self.link_bytes[index]) if self.link_bytes[index] else ""
        lines = [", ".join(filter(None, (self.shape_of(link.blobs[0]), size)))]
        lines += [f"Through {printable(self.model.layers[split].name)}" for split in link.splits]
        return tooltip(*lines, *self._mark_lines(index), title=printable(" → ".join(link.blobs)))

    def tag_tip(self, tag: Tag) -> str:
        lines = []
        for index in tag.links:
            link = self.diagram.links[index]
            other = self.model.layers[self.diagram.cards[link.source if tag.incoming else link.target].layer]
            lines.append(printable(f"{link.blobs[0]} {'from' if tag.incoming else 'to'} {other.name}"))
            lines += self._mark_lines(index)
        return tooltip(*_shortened(lines), "Click to go there.", title="Not drawn, to keep the picture clear")

    def _mark_lines(self, link: int) -> list[str]:
        lines = []
        for step in self.marks.get(link, ()):
            time = "" if step.time_ms is None else f": {format_time(step.shown('time_ms'))}"
            lines += [step_title(step) + time, step.note or step.kernel]
        return lines


def compose(comparison: Comparison, model: ModelInfo, diagram: Diagram, mode: Mode) -> Sliced[Scene]:
    colouring = yield from colour(comparison, model, mode, diagram.blocks)
    scene = Scene(model, diagram, colouring, comparison.current_steps, comparison.compared_steps)
    scene.masked = {diagram.stand_in(layer.index) for layer in model.layers if layer.mask}
    scene.nonfinite = {diagram.stand_in(layer) for layer, step in scene.steps.items() if step.nonfinite}
    scene.diff = comparison.diff
    for layer, changes in scene.diff.by_layer.items() if scene.diff else ():
        scene.changes.setdefault(diagram.stand_in(layer), []).extend(changes)
    for problem in model.problems:
        if problem.layer_index in diagram.card_of and problem.layer_index is not None:
            scene.problems.setdefault(diagram.stand_in(problem.layer_index), []).append(problem)
    for link in diagram.links:
        scene.link_bytes.append(_blob_bytes(scene, diagram.cards[link.source].layer, link.blobs[0]))
        yield
    scene.most_bytes = max([1, *scene.link_bytes])
    if current := comparison.current:
        moves = [step for step in current.run.steps if step.kind in (Kind.CONVERT, Kind.UPLOAD, Kind.DOWNLOAD)]
        yield from _attach_marks(scene, moves)
    return scene


def _blob_bytes(scene: Scene, producer: int, blob: str) -> int:
    """Returns a blob's size as the run stored it, or else the size that its shape and type give."""
    step = scene.steps.get(producer)
    if step and step.output_bytes and step.output == blob:
        return max(step.output_bytes, 0)
    info = scene.model.blobs.get(blob)
    return math.prod(map(abs, info.shape)) * info.dtype.numpy.itemsize if info else 0


def _attach_marks(scene: Scene, moves: list[Step]) -> Sliced[None]:
    """Attaches each conversion or transfer to the link into the layer that it serves, or else to one with its blob."""
    diagram = scene.diagram
    carrying: dict[str, list[int]] = {}
    touching: dict[int, int] = {}
    for index, link in enumerate(diagram.links if moves else ()):
        for blob in link.blobs:
            carrying.setdefault(blob, []).append(index)
        touching.setdefault(diagram.cards[link.target].layer, index)
        yield
    for step in moves:
        links = carrying.get(step.output, [])
        if not links and step.layer_index in diagram.blocks:
            continue
        served = (index for index in links if diagram.cards[diagram.links[index].target].layer == step.layer_index)
        fallback = links[0] if links else None if step.layer_index is None else touching.get(step.layer_index)
        if (chosen := next(served, fallback)) is not None:
            scene.marks.setdefault(chosen, []).append(step)
        yield


def _shortened(lines: list[str]) -> list[str]:
    kept = _MOST_LINES - 1
    return lines if len(lines) <= _MOST_LINES else [*lines[:kept], f"and {len(lines) - kept} more"]
