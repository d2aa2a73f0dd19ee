"""The shapes that are assumed where none is given: from an exporter's files beside the model, or from the graph."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice

from ..formats.pnnx_script import script_beside, script_shapes
from ..ir.tensor import Shape, format_shape
from ..model.fitting import Size
from ..model.graph import Model
from ..model.guess import Guesser, sizes_near, spelt
from ..model.metadata import METADATA_FILE
from ..model.shapes import EMPTY, fits
from ..support.errors import Problem, Severity

_MOST_OTHERS, _SIZES_FOR_OTHERS = 3, 12


@dataclass(frozen=True)
class Assumed:
    shapes: dict[str, Shape] = field(default_factory=dict)
    reason: str = ""  # none if they follow from what the user gave, or an export prescribes them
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
    """Gives what Ultralytics and pnnx noted of the export, if it fits."""
    metadata, others = model.metadata, Guesser(model, known, pictures)
    if metadata and metadata.size:
        guess = Guesser(model, known, pictures).best([metadata.size])
        if guess.fits and any(shape[-1] == metadata.size[1] for shape in guess.shapes.values()):
            yield Assumed(guess.shapes, "" if metadata.task else f"as {METADATA_FILE} says", others)
    script = script_beside(model.path)
    shapes = {blob: shape for blob, shape in script_shapes(script).items() if blob in set(model.inputs) - set(known)}
    if shapes and fits(model, {**known, **shapes}):
        yield Assumed(shapes, f"as {script.name} says", others)
