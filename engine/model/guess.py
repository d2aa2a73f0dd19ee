"""Finds shapes for inputs that have none, by trying sizes and mending what the first layer that objects asks for."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from math import prod

from ..ir.tensor import Shape, format_shape
from ..ops.base import LayerFault
from .graph import Layer, Model
from .shapes import caches, output_shapes

Size = tuple[int, int]  # a picture's height and width; the width is also a sequence's length

_MOST_WALKS, _MOST_MENDS = 160, 4
_LAST_LAYERS, _LEAST_WHOLE_WINDOW = 6, 5
_FREE = 0  # in a form, an extent that the size gives
_PICTURE = (3, _FREE, _FREE)
_RECURRENT = ("LSTM", "GRU", "RNN")
# What an input looks like, by the first of these that it reaches. Each 3 stands until a layer asks for another number.
_FORMS: dict[str, Shape] = {
    "Embed": (_FREE,),
    "InnerProduct": (3,),
    **dict.fromkeys((*_RECURRENT, "MultiHeadAttention", "Gemm", "LayerNorm", "RMSNorm"), (_FREE, 3)),
    **dict.fromkeys(("Interp", "Reorg", "PixelShuffle", "YoloV5Focus"), _PICTURE),
    **{
        kind + axes: form
        for kind in ("Convolution", "ConvolutionDepthWise", "Deconvolution", "DeconvolutionDepthWise", "Pooling")
        for axes, form in (("", _PICTURE), ("1D", (3, _FREE)), ("3D", (3, 16, _FREE, _FREE)))
    },
}
_SIDES = (320, 224, 640, 256, 416, 512, 112, 128, 192, 384, 352, 300, 227, 299, 160, 96, 64, 608, 1024, 48, 32, 28, 24)
_TEXT_LINES = [(32, 320), (48, 320), (48, 192), (32, 100)]
_SIZES = [*((side, side) for side in _SIDES), (240, 320), (480, 640), (384, 640), (256, 192), (256, 128), *_TEXT_LINES]
_LENGTHS = [(length, length) for length in (64, 16, 256, 1, 77, 128, 512, 1024, 3000)]


@dataclass(frozen=True)
class Guess:
    shapes: dict[str, Shape] = field(default_factory=dict)
    reach: int = -1  # how many layers come before the one that objects
    fault: LayerFault | None = None
    found: Shape = ()  # the shape that it objects to
    spare: float = 1  # how many times wider it is than a last window, which is meant to see all, can take in

    @property
    def fits(self) -> bool:
        return bool(self.shapes) and self.fault is None


def takes_picture(model: Model, blob: str) -> bool:
    return _form(model, blob) == _PICTURE


def _form(model: Model, blob: str) -> Shape:
    reached = {blob}
    for layer in model.layers:
        if not reached.isdisjoint(layer.inputs):
            if layer.type in _FORMS:
                return _FORMS[layer.type]
            reached.update(layer.outputs)
    return ()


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
        self._model, self._known, self._pictures, self._walks = model, known, pictures, 0
        self._picture = (channels, _FREE, _FREE)
        self._copies = {blob: blob for blob in model.inputs if blob not in known}  # each names its input
        self._forms = {blob: _PICTURE if blob in pictures else _form(model, blob) for blob in self._copies}
        for layer in model.layers:
            if layer.type == "Split" and layer.inputs and layer.inputs[0] in self._copies:
                self._copies |= dict.fromkeys(layer.outputs, self._copies[layer.inputs[0]])

    def customary(self) -> Guess:
        guess = self.best(sizes := self.customary_sizes())
        if guess.spare > 1:
            height, width = (round(extent / guess.spare) for extent in sizes[0])
            return snug if (snug := self._mended((height, width))).fits else guess
        return guess

    def customary_sizes(self) -> list[Size]:
        if next(filter(None, self._forms.values()), _PICTURE)[-2:] != _PICTURE[1:]:
            return _LENGTHS
        if any(layer.type in _RECURRENT for layer in self._model.layers):
            return _TEXT_LINES + _SIZES
        classifies = any(x.type == "InnerProduct" or _pools_all(x) for x in self._model.layers[-_LAST_LAYERS:])
        return [(224, 224)] * classifies + _SIZES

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
        while waiting and self._walks < _MOST_WALKS:
            if (size := waiting.pop(0)) in tried:
                continue
            tried.add(size)
            yield (guess := self._mended(size))
            if all(self._pictures.values()) and self._pictures.keys() == self._forms.keys():
                return
            if len(tried) <= _MOST_MENDS and guess.fault and len(guess.fault.needs) == 1:
                ratio = guess.fault.needs[0] / prod(guess.found)
                scale = ratio if self.customary_sizes() is _LENGTHS else ratio**0.5
                height, width = (max(round(extent * scale), 1) for extent in size)
                usual = [x for x in _SIZES if abs(x[0] - height) + abs(x[1] - width) <= width / 8]
                waiting[:0] = [(height, width)] if (height, width) in usual else [*usual, (height, width)]

    def _mended(self, size: Size) -> Guess:
        set_shapes: dict[str, Shape] = {}
        guess = self._walk(size, set_shapes)
        for _ in range(_MOST_MENDS + len(self._forms)):
            for change in self._mends(guess):
                if (other := self._walk(size, set_shapes | change)).reach > guess.reach:
                    guess, set_shapes = other, set_shapes | change
                    break
            else:
                break
        return guess

    def _mends(self, guess: Guess) -> Iterator[dict[str, Shape]]:
        """Changes to try, each of one input: its channels or features; or half or twice a picture's size."""
        if guess.fault is None:
            return
        needs, found = guess.fault.needs, guess.found if len(guess.fault.needs) > 1 else (prod(guess.found),)
        wrong = [(need, has) for need, has in zip(needs, found, strict=False) if need != has]
        for blob, shape in reversed(guess.shapes.items()):
            axis = int(self._forms[blob] == (_FREE, 3) and len(shape) == 2)
            is_picture = self._forms[blob] == _PICTURE and len(shape) == 3
            if is_picture and len(guess.fault.needs) == 1:  # a fixed number of values may be a grey picture's
                yield from (
                    {blob: (channels, *shape[1:])} for channels in (1, 4) if needs[0] * shape[0] == found[0] * channels
                )
            for need, has in wrong[:1] if len(needs) > 1 or not is_picture else ():
                for extent in dict.fromkeys((shape[axis] * need // has, shape[axis] + need - has)):
                    if extent > 0 and self._walks < _MOST_WALKS:
                        yield {blob: (*shape[:axis], extent, *shape[axis + 1 :])}
            if is_picture and not self._pictures.get(blob) and len(guess.shapes) > 1 and self._walks < _MOST_WALKS:
                for rows, columns in ((shape[1] // 2, shape[2] // 2), (shape[1] * 2, shape[2] * 2)):
                    yield {blob: (shape[0], max(rows, 1), max(columns, 1))}

    def _walk(self, size: Size, set_shapes: Mapping[str, Shape]) -> Guess:
        """An input gets its shape when a layer first reads it: from what it meets there, or else from its form."""
        self._walks += 1
        shapes, guessed, constants = dict(self._known), dict[str, Shape](), set[str]()
        for layer in self._model.layers:
            if layer.type == "Input" or not self._copies.keys().isdisjoint(layer.outputs):
                continue
            if constants.issuperset(layer.inputs):
                constants.update(layer.outputs)
            names = [self._copies.get(blob, blob) for blob in layer.inputs]
            following = []
            for blob in (name for name in names if name in self._forms and name not in shapes):
                met = [shapes[name] for name in names if name in shapes and name not in constants]
                if blob in set_shapes or blob in self._pictures or not met:
                    form = self._picture if blob in self._pictures else self._forms[blob]
                    shape = set_shapes.get(blob) or _sized(form, self._pictures.get(blob) or size)
                else:
                    shape = met[0]
                    following.append(blob)
                if shape:
                    shapes[blob] = guessed[blob] = shape
            while all(name in shapes for name in names):
                try:
                    shapes.update(output_shapes(self._model, layer, [shapes[name] for name in names]))
                    break
                except LayerFault as fault:
                    blob = names[min(fault.input or 0, len(names) - 1)] if names else ""
                    if not (fault.needs and blob in following):
                        return Guess(guessed, layer.index, fault, shapes.get(blob, ()))
                    following.remove(blob)
                    shapes[blob] = guessed[blob] = fault.needs
        unread = {blob: _sized(_PICTURE, own or size) for blob, own in self._pictures.items() if blob not in guessed}
        spare = max((_spare(layer, shapes) for layer in self._model.layers[-_LAST_LAYERS:]), default=1)
        return Guess(guessed | unread, len(self._model.layers), spare=spare)


def _spare(layer: Layer, shapes: Mapping[str, Shape]) -> float:
    if layer.type not in ("ConvolutionDepthWise", "Pooling") or not shapes.keys() >= {*layer.inputs, *layer.outputs}:
        return 1
    before, after = shapes[layer.inputs[0]][-1], shapes[layer.outputs[0]][-1]
    window = before - after + 1
    return before / window if window >= _LEAST_WHOLE_WINDOW and window == layer.params.get(1) else 1


def _pools_all(layer: Layer) -> bool:
    return layer.type == "Pooling" and bool(layer.params.get(4))


def _sized(form: Shape, size: Size) -> Shape:
    extents = list(size)
    return tuple(extent or extents.pop() for extent in reversed(form))[::-1]


def spelt(shapes: Mapping[str, Shape], model: Model) -> str:
    """The shapes as the text that --shape takes."""
    named = len(model.inputs) > 1
    return ", ".join(f"{blob}=" * named + format_shape(shapes[blob]) for blob in model.inputs if blob in shapes)


def fitting_near(model: Model, shapes: Mapping[str, Shape]) -> dict[str, Shape]:
    """Shapes that fit, in place of these that do not. Empty if none is found."""
    kept = {blob: shapes[blob] for blob in caches(model) & shapes.keys()}
    first = next(((blob, x) for blob, x in shapes.items() if len(x) == 3 and blob not in kept), None)
    if first and _form(model, first[0]) not in (_PICTURE, (), (3,)):
        first = None
    guesser = Guesser(model, kept, {first[0]: None}, first[1][0]) if first else Guesser(model, kept, {})
    guess = guesser.best(sizes_near(*first[1][1:])) if first else guesser.customary()
    return guess.shapes if guess.fits else {}
