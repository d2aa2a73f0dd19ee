"""Draws two answers and their difference, for the window, the HTML report and PNG files alike."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from ...ir.tensor import Array
from ...model.boxes import CONFIDENT, counterparts, covered, inside, stay
from ...model.ctc import BLANK, BROKEN, collapsed, edit_distance
from ...support.phrases import counted

SIDE = 720
"""The longer side of a photo that is drawn on."""

KEPT, LOST, NEW = "#56b4e9", "#ff7a1a", "#f0e442"  # after Okabe and Ito, for colour-blind readers
_CLASSES = np.array(
    [(230, 159, 0), (86, 180, 233), (0, 158, 115), (240, 228, 66), (0, 114, 178), (213, 94, 0), (204, 121, 167)]
)
_NAN = (255, 0, 255)
_LETTER = SIDE // 24
_MOST_BOXES, _MOST_TAGS, _MOST_CLASSES = 100, 12, 5
_AROUND = np.array([(1, 1), (1, -1), (-1, -1), (-1, 1)])
_COCO_POINTS, _MANY_POINTS = 17, 50
_FACE, _TRUNK = ((0, 1), (0, 2), (1, 3), (2, 4)), ((5, 6), (5, 11), (6, 12), (11, 12))
_LIMBS = (*_FACE, *_TRUNK, *((joint, joint + 2) for joint in (5, 6, 7, 8, 11, 12, 13, 14)))
# Fonts with Chinese, Japanese and Korean: of Linux, Windows and macOS. The last has only the European scripts.
_WIDE_FONTS = ("NotoSansCJK-Regular.ttc", "wqy-microhei.ttc", "msyh.ttc", "Hiragino Sans GB.ttc", "DejaVuSans.ttf")


_Area = tuple[float, float, float, float]  # left, top, right and bottom


@dataclass(frozen=True)
class Picture:
    image: Image.Image
    note: str = ""


@dataclass(frozen=True)
class Sheet:
    """One input's results."""

    name: str
    pictures: dict[str, Picture]  # of "baseline", "run" and "difference", those that there are; else the "input"


class Painter:
    """Has a method for each task, which gives the baseline's picture, the run's, and perhaps their difference."""

    def __init__(self, photo: Image.Image, labels: Mapping[int, str], bgr: bool) -> None:
        self._photo, self._labels, self._bgr = photo, labels, bgr

    def paint(self, task: str, own: Array, expected: Array) -> dict[str, Picture]:
        method: Callable[[Array, Array], list[Picture]] = getattr(self, task)
        with np.errstate(all="ignore"):
            return dict(zip(("baseline", "run", "difference"), method(own, expected), strict=False))

    def classify(self, own: Array, expected: Array) -> list[Picture]:
        """Of several rows, the first that differs."""
        row = int((own.argmax(1) != expected.argmax(1)).argmax())
        pictures, best = [], expected[row].argmax()
        for scores in (expected[row], own[row]):
            image, draw = self._canvas()
            order = np.argsort(-scores, kind="stable")[:_MOST_CLASSES]
            for place, index in enumerate(order):
                colour = KEPT if index == best else NEW if place == 0 else "white"
                corner = 8, 8 + place * _LETTER * 1.5
                _tag(draw, corner, f"{scores[index]:.3f}  {self._label(index)}", colour)
            where = f"Row {row}: " * (len(own) > 1)
            pictures.append(Picture(image, where + (self._label(order[0]) if np.isfinite(scores).all() else "NaN")))
        return pictures

    def embed(self, own: Array, expected: Array) -> list[Picture]:
        """The vector as bars across the photo."""
        pictures, top = list[Picture](), np.abs(expected).max() or 1
        for vector, note in ((expected, f"{len(own):,} values"), (own, ""), (own - expected, "On the same scale")):
            image, draw = self._canvas(dimmed=True)
            edges, middle = np.linspace(0, image.width, len(vector) + 1), image.height / 2
            for left, right, value in zip(edges, edges[1:], np.nan_to_num(vector / top).clip(-1, 1), strict=False):
                upper, lower = sorted((middle, middle * (1 - 0.9 * value)))
                draw.rectangle((left, upper, max(left, right - 2), lower), KEPT if len(pictures) < 2 else LOST)
            pictures.append(Picture(image, note))
        return pictures

    def detect(self, own: Array, expected: Array) -> list[Picture]:
        """Draws the boxes with their angles, masks or keypoints. The difference has only what is lost, new or moved."""
        pairs, fields = counterparts(own, expected), own.dtype.names or ()
        ours, theirs = own[list(pairs)], expected[list(pairs.values())]
        lost, new = np.delete(expected, list(pairs.values())), np.delete(own, list(pairs))
        pictures = []
        for kept, changed, colour, prefix in ((theirs, lost, LOST, "lost: "), (ours, new, NEW, "new: ")):
            image = self._photo.copy()
            if "mask" in fields:
                for number, record in enumerate(np.concatenate([kept, changed])[:_MOST_BOXES]):
                    _tint(image, instance_mask(record, image.size), tuple(_CLASSES[number % len(_CLASSES)]), 130)
            self._draw_boxes(image, kept, KEPT)
            self._draw_boxes(image, changed, colour, prefix)
            pictures.append(Picture(image, counted(len(kept) + len(changed), "detection")))
        image, note = self._canvas(dimmed=True)[0], f"{len(lost)} lost, {len(new)} new"
        if "mask" in fields:
            ours["box"] = theirs["box"]  # as for the metric, so that a box's own shift does not show
            for pair in zip(ours[:_MOST_BOXES], theirs, strict=False):
                _tint(image, instance_mask(pair[0], image.size) != instance_mask(pair[1], image.size), LOST, 255)
        elif "points" in fields:
            note += f", {counted(_draw_moves(image, ours, theirs), 'keypoint')} moved"
        self._draw_boxes(image, lost, LOST, "lost: ")
        self._draw_boxes(image, new, NEW, "new: ")
        return [*pictures, Picture(image, note)]

    def keypoints(self, own: Array, expected: Array) -> list[Picture]:
        pictures = []
        for (points,) in (expected["points"], own["points"]):
            image = self._photo.copy()
            _draw_points(image, points, KEPT)
            confident = np.count_nonzero(points[:, 2] >= CONFIDENT)
            pictures.append(Picture(image, f"{confident:,} of {counted(len(points), 'keypoint')} found"))
        image = self._canvas(dimmed=True)[0]
        return [*pictures, Picture(image, f"{counted(_draw_moves(image, own, expected), 'keypoint')} moved")]

    def text(self, own: Array, expected: Array) -> list[Picture]:
        """Writes what is read under the photo, and marks the steps that read it. The difference marks those changed."""
        pictures, edits = [], edit_distance(collapsed(own), collapsed(expected))
        for steps in (expected, own):
            characters = [self._character(int(index)) for index in collapsed(steps)]
            words = "".join(characters) if self._labels else " ".join(characters)
            pictures.append(Picture(self._captioned(steps != BLANK, KEPT, words), words or "No text"))
        note = f"{counted(edits, 'character')} changed"
        return [*pictures, Picture(self._captioned(own != expected, LOST, "", dimmed=True), note)]

    def segment(self, own: Array, expected: Array) -> list[Picture]:
        binary = min(own.min(), expected.min()) == -1 or max(own.max(), expected.max()) < 1
        pictures = []
        for mask in (expected, own):
            shown = mask >= (0 if binary else 1)  # class 0 is the background
            colours = np.where(mask[..., None] == -2, _NAN, _CLASSES[mask % len(_CLASSES)])
            commonest = np.argsort(-np.bincount(mask[shown], minlength=1))[: min(len(np.unique(mask[shown])), 3)]
            names = "" if binary else "".join(f" · {self._label(index)}" for index in commonest)
            pictures.append(
                Picture(self._overlaid(colours, 150 * (shown | (mask == -2))), f"{shown.mean():.2%} covered{names}")
            )
        changed = own != expected
        marks = self._overlaid(np.broadcast_to((255, 122, 26), (*own.shape, 3)), 255 * changed, dimmed=True)
        return [*pictures, Picture(marks, f"{changed.sum():,} of {changed.size:,} pixels differ")]

    def image(self, own: Array, expected: Array) -> list[Picture]:
        gaps = np.nan_to_num(np.abs(own - expected), nan=1).max(0)
        heat = (gaps[..., None] / (gaps.max() or 1) * 3 - np.arange(3)).clip(0, 1)  # black, red, yellow, white
        note = f"White is {255 * gaps.max():.3g} of 255" if gaps.any() else "None"
        return [*(Picture(self._coloured(x)) for x in (expected, own)), Picture(_from_levels(255 * heat), note)]

    def _coloured(self, planes: Array) -> Image.Image:
        planes = planes[2::-1] if self._bgr else planes[:3]
        pixels = 255 * np.broadcast_to(planes, (3, *planes.shape[1:])).transpose(1, 2, 0)
        return _from_levels(np.where(np.isnan(pixels).any(2, keepdims=True), _NAN, pixels))

    def _label(self, index: float) -> str:
        return " ".join(self._labels.get(int(index), f"class {int(index)}").split())[:40]

    def _canvas(self, dimmed: bool = False) -> tuple[Image.Image, ImageDraw.ImageDraw]:
        image = (
            self._photo.convert("L").point(lambda level: level // 2).convert("RGB") if dimmed else self._photo.copy()
        )
        return image, ImageDraw.Draw(image)

    def _character(self, index: int) -> str:
        """Returns a character from the dictionary, or else its number."""
        return "\ufffd" if index == BROKEN else self._labels.get(index, f"#{index}")

    def _captioned(self, marked: Array, colour: str, words: str, dimmed: bool = False) -> Image.Image:
        """Returns the photo above a strip with a mark for some of its steps, and a line of text."""
        photo = self._canvas(dimmed)[0]
        image = Image.new("RGB", (photo.width, photo.height + 2 * _LETTER), "white")
        image.paste(photo)
        draw, step = ImageDraw.Draw(image), photo.width / len(marked)
        for at in np.flatnonzero(marked):
            draw.rectangle((at * step, photo.height, (at + 1) * step, photo.height + _LETTER / 3), colour)
        room = (photo.width - 16) / max(draw.textlength(words, _font(words, _LETTER)), 1)
        font = _font(words, max(int(_LETTER * min(room, 1.2)), 8))
        draw.text((photo.width / 2, photo.height + 1.15 * _LETTER), words, "black", font, "mm")
        return image

    def _draw_boxes(self, image: Image.Image, found: Array, colour: str, prefix: str = "") -> None:
        """Draws the best of some records. A label is left out where it would cover that of a better box."""
        draw, fields, scale = ImageDraw.Draw(image), found.dtype.names or (), np.subtract(image.size, 1)
        tags = []
        for record in found[np.argsort(-found["box"][:, 1])[:_MOST_BOXES]]:
            (label, score), corners = record["box"][:2], record["box"][2:].reshape(2, 2)
            if "axes" in fields:
                outline = np.nan_to_num(corners.mean(0) + _AROUND @ record["axes"].reshape(2, 2)).clip(-1, 2) * scale
                draw.line(np.vstack([outline, outline[:2]]).ravel().tolist(), colour, 6 if prefix else 4, "curve")
                left, top = outline[outline[:, 1].argmin()]
            else:
                box = np.sort(corners.clip(0, 1), 0) * scale
                draw.rectangle(box.ravel().tolist(), outline=colour, width=6 if prefix else 4)
                left, top = box[0]
            if "points" in fields:
                _draw_points(image, record["points"], colour)
            tags.append(((left, top - _LETTER * 1.3), f"{prefix}{self._label(label)} ({score:.2f})"))
        taken: list[_Area] = []
        for corner, text in tags[:_MOST_TAGS]:
            area = _tag_area(draw, corner, text)
            if not any(area[0] < x[2] and x[0] < area[2] and area[1] < x[3] and x[1] < area[3] for x in taken):
                taken.append(area)
                _tag(draw, corner, text, colour)

    def _overlaid(self, colours: Array, opacity: Array, dimmed: bool = False) -> Image.Image:
        """A mask that is finer than the photo enlarges it, so that no pixel is lost."""
        image = self._canvas(dimmed)[0]
        if (scale := max(opacity.shape[1] / image.width, opacity.shape[0] / image.height)) > 1:
            image = image.resize((round(image.width * scale), round(image.height * scale)))
        layer = _from_levels(np.dstack([colours, opacity])).resize(image.size, Image.Resampling.NEAREST)
        image.paste(layer, mask=layer)
        return image


def instance_mask(record: Array, size: tuple[int, int]) -> Array:
    """Returns the pixels that a detection covers, in a picture of that width and height."""
    mask = np.zeros(size[::-1], bool)
    mask[np.ix_(*inside(record["box"], mask.shape))] = covered(record, mask.shape)
    return mask


def _tint(image: Image.Image, mask: Array, colour: str | tuple[int, ...], opacity: int) -> None:
    image.paste(colour, mask=Image.fromarray(mask * np.uint8(opacity)))


def _pixels(image: Image.Image, points: Array) -> Array:
    """Returns where keypoints lie in the picture. Those that are far outside, or NaN, lie just outside."""
    return np.asarray(np.nan_to_num(points[..., :2], nan=-1).clip(-1, 2) * image.size)


def _around(centre: Array, radius: int) -> list[float]:
    return [*(centre - radius), *(centre + radius)]


def _draw_points(image: Image.Image, points: Array, colour: str) -> None:
    """Draws the confident keypoints, and the limbs between them if they are COCO's."""
    draw, places, shown = ImageDraw.Draw(image), _pixels(image, points), points[:, 2] >= CONFIDENT
    for limb in _LIMBS if len(points) == _COCO_POINTS else ():
        if shown[list(limb)].all():
            draw.line(places[list(limb)].ravel().tolist(), "black", 10)
            draw.line(places[list(limb)].ravel().tolist(), colour, 6)
    for place in places[shown]:
        draw.ellipse(_around(place, 9 if len(points) < _MANY_POINTS else 5), "white", "black", 2)


def _draw_moves(image: Image.Image, own: Array, expected: Array) -> int:
    """Draws a line from each keypoint that has moved to its new place, and returns how many have."""
    draw, moved = ImageDraw.Draw(image), (expected["points"][..., 2] >= CONFIDENT) & ~stay(own, expected)
    for old, new in zip(_pixels(image, expected["points"][moved]), _pixels(image, own["points"][moved]), strict=True):
        draw.line([*old, *new], LOST, 4)
        draw.ellipse(_around(old, 6), KEPT)
        draw.ellipse(_around(new, 6), LOST)
    return int(moved.sum())


def _font(text: str, size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    """Returns Pillow's own font; or, for text that it lacks, one of the system's."""
    return _system_font(size) if not text.isascii() else ImageFont.load_default(size)


@cache
def _system_font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    for name in _WIDE_FONTS:
        with suppress(OSError):
            return ImageFont.truetype(name, size)
    return ImageFont.load_default(size)


def _from_levels(pixels: Array) -> Image.Image:
    return Image.fromarray(np.ascontiguousarray(pixels.round(), np.uint8))


def _tag_area(draw: ImageDraw.ImageDraw, corner: tuple[float, float], text: str) -> _Area:
    """Returns where a label lies, once it has been moved into the picture."""
    width = draw.textlength(text, _font(text, _LETTER)) + 10
    left, top = max(min(corner[0], draw.im.size[0] - width), 0), max(corner[1], 0)
    return left, top, left + width, top + _LETTER * 1.3


def _tag(draw: ImageDraw.ImageDraw, corner: tuple[float, float], text: str, colour: str) -> None:
    """Draws dark text on a coloured label."""
    area = _tag_area(draw, corner, text)
    draw.rectangle(area, colour)
    draw.text((area[0] + 5, area[1] + 1), text, "black", _font(text, _LETTER))
