"""The shapes that are assumed where none is given: from an exporter's files beside the model, or from the graph."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from ..formats.content import reading
from ..ir.tensor import Shape, format_shape
from ..model.fitting import Size
from ..model.graph import Model
from ..model.guess import Guesser, sizes_near, spelt
from ..model.shapes import EMPTY, fits
from ..support.errors import InputError, Problem, Severity

_MOST_BYTES = 1 << 20
_MOST_OTHERS, _SIZES_FOR_OTHERS = 3, 12
_IMAGE_SIZE = re.compile(r"^imgsz:[\s\[-]*(\d{1,5})\b(?:[\s,-]+(\d{1,5})\b)?", re.MULTILINE)
_EXAMPLE = re.compile(r"(\w+) = torch\.rand(?:int\(\d+, )?\(((?:\d{1,9}(?:, ?)?)+)[)d]")


@dataclass(frozen=True)
class Assumed:
    shapes: dict[str, Shape] = field(default_factory=dict)
    reason: str = ""  # none if they follow from what the user gave
    guesser: Guesser | None = None  # if other sizes may fit too
    follows_photo: bool = False  # then each photo of a set keeps its own size
    fits: bool = True

    def others(self) -> list[dict[str, Shape]]:
        guesses = islice(self.guesser.each(self.guesser.customary_sizes()), _SIZES_FOR_OTHERS) if self.guesser else ()
        return list(islice((x.shapes for x in guesses if x.fits and x.shapes != self.shapes), _MOST_OTHERS))

    def warning(self, model: Model, shapes: Mapping[str, Shape], others: list[dict[str, Shape]]) -> Problem:
        empty = " The caches are empty, as in a prefill." if EMPTY in shapes.values() else ""
        message = f"Assumed the input {spelt(self.shapes, model)}, {self.reason}.{empty}"
        first = next(blob for blob in model.inputs if blob in self.shapes)
        sizes = ", ".join(format_shape(other[first]) for other in others if first in other)
        whose = f" for {first}" if len(self.shapes) > 1 else ""
        also = f"Also possible{whose}: {sizes}. " if sizes else ""
        return Problem(Severity.WARNING, str(model.path), message, f"{also}Give the shape that your app uses.")


def assume(model: Model, known: Mapping[str, Shape], sized: Mapping[str, Size], photos: Mapping[str, Size]) -> Assumed:
    """Shapes for the inputs not in `known`. `sized` have a given height and width, and `photos` their file's."""
    if known.keys() >= set(model.inputs):
        return Assumed()
    pictures: dict[str, Size | None] = {**dict.fromkeys(photos), **sized}
    if not sized and (noted := next(_noted_beside(model, known, pictures), None)):
        return noted
    own = Guesser(model, known, {**photos, **sized})
    first = next(iter((sized or photos).values()), None)
    guess = own.best([first]) if first else own.customary()
    guesser = Guesser(model, known, pictures)
    if first and (guess.fits or not photos):
        if len(guess.shapes) > len({*sized, *photos}):
            return Assumed(guess.shapes, "to go with the given size")
        return Assumed(guess.shapes, "the photo's own size" if photos else "", follows_photo=bool(photos))
    if first:
        guess = guesser.best(sizes_near(*first))
    if not guess.fits:
        return Assumed(guess.shapes, "which gets furthest, though no size that was tried fits", fits=False)
    reason = "since the photo's own size does not fit" if first else "which the graph allows"
    return Assumed(guess.shapes, reason, guesser)


def _noted_beside(model: Model, known: Mapping[str, Shape], pictures: Mapping[str, Size | None]) -> Iterator[Assumed]:
    """What Ultralytics and pnnx noted of the export, if it fits. Their files are searched as text, and never run."""
    script = model.path.parent / (re.sub(r"([._]ncnn)?\.param.*", "", model.path.name) + "_ncnn.py")
    metadata, others = model.path.parent / "metadata.yaml", Guesser(model, known, pictures)
    if size := _IMAGE_SIZE.search(_text(metadata)):
        guess = Guesser(model, known, pictures).best([(int(size[1]), int(size[2] or size[1]))])
        if guess.fits and any(x[-1] == int(size[2] or size[1]) for x in guess.shapes.values()):
            yield Assumed(guess.shapes, f"as {metadata.name} says", others)
    text, shapes = _text(script), {}
    for blob, extents in _EXAMPLE.findall(text):
        batch = re.search(rf"\b{blob}\.squeeze\((\d)\)", text)
        axes = enumerate(map(int, re.findall(r"\d+", extents)))
        if blob in model.inputs and blob not in known:
            shapes[blob] = tuple(extent for axis, extent in axes if not (batch and axis == int(batch[1]))) or (1,)
    if shapes and fits(model, {**known, **shapes}):
        yield Assumed(shapes, f"as {script.name} says", others)


def _text(path: Path) -> str:
    with suppress(InputError), reading(path) as file:
        return file.read(_MOST_BYTES).decode(errors="replace")
    return ""
