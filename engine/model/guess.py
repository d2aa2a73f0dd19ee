"""Finds shapes for inputs that have none, by trying sizes until the graph takes one."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from math import prod

from ..ir.tensor import Shape, format_shape
from .fitting import LAST_LAYERS, MOST_MENDS, MOST_WALKS, PICTURE, Fitter, Guess, Size, form_of
from .graph import Layer, Model
from .pieces import assembled, cutting_layers
from .shapes import caches
from .states import RECURRENT, data_input

_MOST_SPELT = 8
_SIDES = (320, 224, 640, 256, 416, 512, 112, 128, 192, 384, 352, 300, 227, 299, 160, 96, 64, 608, 1024, 48, 32, 28, 24)
_TEXT_LINES = [(32, 320), (48, 320), (48, 192), (32, 100)]
_SIZES = [*((side, side) for side in _SIDES), (240, 320), (480, 640), (384, 640), (256, 192), (256, 128), *_TEXT_LINES]
_LENGTHS = [(length, length) for length in (64, 16, 256, 1, 77, 128, 512, 1024, 3000)]


def takes_picture(model: Model, blob: str) -> bool:
    return form_of(model, blob) == PICTURE


def sizes_near(height: int, width: int) -> list[Size]:
    """That size first; then its neighbours, the multiples that strides need and the customary ones, by distance."""
    sizes = {(height + step, width + step) for step in range(-2, 3)} | set(_SIZES)
    for unit in (2, 4, 8, 16, 32, 64):
        rows, columns = ((extent - extent % unit, extent + -extent % unit) for extent in (height, width))
        sizes.update(product(rows, columns))
    return sorted((x for x in sizes if min(x) > 0), key=lambda x: (abs(x[0] - height) + abs(x[1] - width), x))


class Guesser:
    """Guesses the shapes that `known` lacks. The inputs in `pictures` are pictures, of that size if one is given."""

    def __init__(
        self, model: Model, known: Mapping[str, Shape], pictures: Mapping[str, Size | None], channels: int = 3
    ) -> None:
        self._model, self._pictures, self._data = model, pictures, data_input(model)
        self._whole = Fitter(model, known, pictures, channels)
        self._cutting = cutting_layers(model, set(model.inputs) - {self._data, *known, *pictures})
        is_cut = any(layer.type != "Split" for layer in self._cutting)
        self._by_pieces = Fitter(model, known, pictures, channels, self._cutting) if is_cut else None

    def customary(self) -> Guess:
        guess = self.best(sizes := self.customary_sizes())
        if guess.spare > 1:
            height, width = (round(extent / guess.spare) for extent in sizes[0])
            return snug if (snug := self._mended((height, width))).fits else guess
        return guess

    def customary_sizes(self) -> list[Size]:
        forms = self._whole.forms
        if next(filter(None, (forms.get(self._data or ""), *forms.values())), PICTURE)[-2:] != PICTURE[1:]:
            return _LENGTHS
        if any(layer.type in RECURRENT for layer in self._model.layers):
            return _TEXT_LINES + _SIZES
        classifies = any(x.type == "InnerProduct" or _pools_all(x) for x in self._model.layers[-LAST_LAYERS:])
        return [(224, 224), *_SIZES] if classifies else _SIZES

    def best(self, sizes: Sequence[Size]) -> Guess:
        """At the first size that fits; failing that, the guess that gets furthest."""
        best = Guess()
        for guess in self.each(sizes):
            if guess.fault is None:
                return guess
            best = max(best, guess, key=lambda guess: guess.reach)
        return best

    def each(self, sizes: Sequence[Size]) -> Iterator[Guess]:
        """A guess for each size. Where a layer needs a fixed number of values, the size that gives it comes next."""
        waiting, tried = list(sizes), set[Size]()
        while waiting and self._whole.walks < MOST_WALKS:
            if (size := waiting.pop(0)) in tried:
                continue
            tried.add(size)
            yield (guess := self._mended(size))
            if all(self._pictures.values()) and self._pictures.keys() == self._whole.forms.keys():
                return
            if len(tried) <= MOST_MENDS and guess.fault and len(guess.fault.needs) == 1:
                ratio = guess.fault.needs[0] / prod(guess.found)
                scale = ratio if self.customary_sizes() is _LENGTHS else ratio**0.5
                height, width = (max(round(extent * scale), 1) for extent in size)
                usual = [x for x in _SIZES if abs(x[0] - height) + abs(x[1] - width) <= width / 8]
                waiting[:0] = [(height, width)] if (height, width) in usual else [*usual, (height, width)]

    def _mended(self, size: Size) -> Guess:
        """Puts inputs that are cut up together from their pieces. If that fails, they are guessed as wholes too."""
        if self._by_pieces is None:
            return self._whole.fit(size, {})
        guess = self._whole.fit(size, assembled(self._model, self._cutting, self._by_pieces.fit(size, {}).shapes))
        return guess if guess.fits else max(guess, self._whole.fit(size, {}), key=lambda guess: guess.reach)


def _pools_all(layer: Layer) -> bool:
    return layer.type == "Pooling" and bool(layer.params.get(4))


def spelt(shapes: Mapping[str, Shape], model: Model) -> str:
    """The shapes as the text that --shape takes."""
    if len(model.inputs) == 1:
        return "".join(map(format_shape, shapes.values()))
    named = [f"{blob}={format_shape(shapes[blob])}" for blob in model.inputs if blob in shapes]
    more = f" and {len(named) - _MOST_SPELT} more" if len(named) > _MOST_SPELT else ""
    return ", ".join(named[:_MOST_SPELT]) + more


def fitting_near(model: Model, shapes: Mapping[str, Shape]) -> dict[str, Shape]:
    """Shapes that fit, in place of these that do not. Empty if none is found."""
    kept = {blob: shapes[blob] for blob in caches(model) & shapes.keys()}
    first = next(((blob, x) for blob, x in shapes.items() if len(x) == 3 and blob not in kept), None)
    if first and form_of(model, first[0]) not in (PICTURE, (), (3,)):
        first = None
    guesser = Guesser(model, kept, {first[0]: None}, first[1][0]) if first else Guesser(model, kept, {})
    guess = guesser.best(sizes_near(*first[1][1:])) if first else guesser.customary()
    return guess.shapes if guess.fits else {}
