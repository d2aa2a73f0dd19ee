"""Finds the inputs' shapes at one size, by mending what the first layer that objects asks for."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from math import prod

from ..ir.tensor import Shape
from ..ops.base import LayerFault
from ..ops.slicing import Concat
from .graph import Layer, Model
from .shapes import caches, output_shapes
from .states import RECURRENT, earlier_part

Size = tuple[int, int]  # a picture's height and width; the width is also a sequence's length

MOST_WALKS, MOST_MENDS = 160, 4
LAST_LAYERS, _LEAST_WHOLE_WINDOW = 6, 5
_FREE = 0  # in a form, an extent that the size gives
PICTURE = (3, _FREE, _FREE)
# What an input looks like, by the first of these that it reaches. Each 3 stands until a layer asks for another number.
_FORMS: dict[str, Shape] = {
    "Embed": (_FREE,),
    "InnerProduct": (3,),
    **dict.fromkeys((*RECURRENT, "MultiHeadAttention", "Gemm", "LayerNorm", "RMSNorm"), (_FREE, 3)),
    **dict.fromkeys(("Interp", "Reorg", "PixelShuffle", "YoloV5Focus"), PICTURE),
    **{
        kind + axes: form
        for kind in ("Convolution", "ConvolutionDepthWise", "Deconvolution", "DeconvolutionDepthWise", "Pooling")
        for axes, form in (("", PICTURE), ("1D", (3, _FREE)), ("3D", (3, 16, _FREE, _FREE)))
    },
}
# Likewise, if an ExpandDims gives it its one channel first: frames of 80 mel bands, or a wave.
_FORMS_WITHOUT_CHANNEL: dict[Shape, Shape] = {PICTURE: (_FREE, 80), (3, _FREE): (_FREE,)}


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


def form_of(model: Model, blob: str) -> Shape:
    """Returns what a blob looks like to the first layer that tells, or () if none does."""
    reached, gains_channel = {blob}, False
    for layer in model.layers:
        if not reached.isdisjoint(layer.inputs):
            if form := _FORMS.get(layer.type):
                return _FORMS_WITHOUT_CHANNEL.get(form, form) if gains_channel else form
            gains_channel |= layer.type == "ExpandDims" and layer.params.get(3) == (0,)
            reached.update(layer.outputs)
    return ()


class Fitter:
    """Gives shapes to the inputs that are not `known`; or, for those that `cutting` layers cut up, to their pieces."""

    def __init__(
        self,
        model: Model,
        known: Mapping[str, Shape],
        pictures: Mapping[str, Size | None],
        channels: int,
        cutting: Sequence[Layer] = (),
    ) -> None:
        self._model, self._known, self._pictures, self.walks = model, known, pictures, 0
        self._picture, self._caches = (channels, _FREE, _FREE), caches(model)
        self._copies = {blob: blob for blob in model.inputs if blob not in known}  # each names its input or piece
        self._pieces = {blob for layer in cutting if layer.type != "Split" for blob in layer.outputs}
        self._copies |= {blob: blob for layer in cutting for blob in layer.outputs if blob in self._pieces}
        self.forms = {blob: PICTURE if blob in pictures else form_of(model, blob) for blob in self._copies}
        for layer in model.layers:
            if layer.type == "Split" and layer.inputs and layer.inputs[0] in self._copies:
                self._copies |= dict.fromkeys(layer.outputs, self._copies[layer.inputs[0]])

    def fit(self, size: Size, start: Mapping[str, Shape]) -> Guess:
        """Returns the guess that gets furthest at this size, beginning with the shapes in `start`."""
        set_shapes = dict(start)
        guess = self._walk(size, set_shapes)
        for _ in range(MOST_MENDS + len(self.forms)):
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
            axis = int(self.forms[blob] == (_FREE, 3) and len(shape) == 2)
            is_picture = self.forms[blob] == PICTURE and len(shape) == 3
            if is_picture and len(guess.fault.needs) == 1:  # a fixed number of values may be a grey picture's
                yield from (
                    {blob: (channels, *shape[1:])} for channels in (1, 4) if needs[0] * shape[0] == found[0] * channels
                )
            for need, has in wrong[:1] if len(needs) > 1 or not is_picture else ():
                for extent in dict.fromkeys((shape[axis] * need // has, shape[axis] + need - has)):
                    if extent > 0 and self.walks < MOST_WALKS:
                        yield {blob: (*shape[:axis], extent, *shape[axis + 1 :])}
            if is_picture and not self._pictures.get(blob) and len(guess.shapes) > 1 and self.walks < MOST_WALKS:
                for rows, columns in ((shape[1] // 2, shape[2] // 2), (shape[1] * 2, shape[2] * 2)):
                    yield {blob: (shape[0], max(rows, 1), max(columns, 1))}

    def _walk(self, size: Size, set_shapes: Mapping[str, Shape]) -> Guess:
        """An input gets its shape when a layer first reads it: from what it meets there, or else from its form."""
        self.walks += 1
        shapes, guessed, constants = dict(self._known), dict[str, Shape](), set[str]()
        for layer in self._model.layers:
            if layer.type == "Input" or not self._copies.keys().isdisjoint(layer.outputs):
                continue
            if constants.issuperset(layer.inputs):
                constants.update(layer.outputs)
            names = [self._copies.get(blob, blob) for blob in layer.inputs]
            following = []
            for blob in (name for name in names if name in self.forms and name not in shapes):
                met = [
                    shapes[name]
                    for name in names
                    if name in shapes and name not in constants and name not in self._caches
                ]
                if blob in set_shapes:
                    shape = set_shapes[blob]
                elif blob in self._pictures:
                    shape = _sized(self._picture, self._pictures[blob] or size)
                elif met:
                    shape = earlier_part(self._model, layer, met[0]) if isinstance(layer.op, Concat) else met[0]
                    following.append(blob)
                elif blob in self._pieces:
                    shape = _sized(self.forms[blob], size)
                    following.append(blob)
                else:  # beside inputs that have a form, one without is a number, such as their length
                    shape = _sized(self.forms[blob], size) or ((1,) if any(self.forms.values()) else ())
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
        unread = {blob: _sized(PICTURE, own or size) for blob, own in self._pictures.items() if blob not in guessed}
        spare = max((_spare(layer, shapes) for layer in self._model.layers[-LAST_LAYERS:]), default=1)
        return Guess(guessed | unread, len(self._model.layers), spare=spare)


def _spare(layer: Layer, shapes: Mapping[str, Shape]) -> float:
    if layer.type not in ("ConvolutionDepthWise", "Pooling") or not shapes.keys() >= {*layer.inputs, *layer.outputs}:
        return 1
    before, after = shapes[layer.inputs[0]][-1], shapes[layer.outputs[0]][-1]
    window = before - after + 1
    return before / window if window >= _LEAST_WHOLE_WINDOW and window == layer.params.get(1) else 1


def _sized(form: Shape, size: Size) -> Shape:
    extents = list(size)
    return tuple(extent or extents.pop() for extent in reversed(form))[::-1]
