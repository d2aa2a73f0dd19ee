"""Draws two answers and their difference, for the window, the HTML report and PNG files alike."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from ...ir.tensor import Array
from ...model.boxes import paired
from ...support.phrases import counted

SIDE = 720
"""The longer side of a photo that is drawn on."""

KEPT, LOST, NEW = "#56b4e9", "#ff7a1a", "#f0e442"  # after Okabe and Ito, for colour-blind readers
_CLASSES = np.array(
    [(230, 159, 0), (86, 180, 233), (0, 158, 115), (240, 228, 66), (0, 114, 178), (213, 94, 0), (204, 121, 167)]
)
_NAN = (255, 0, 255)
_LETTER = SIDE // 24
_MOST_BOXES, _MOST_CLASSES = 100, 5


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
        pairs = paired(own, expected)
        lost, new = np.delete(expected, list(pairs.values()), 0), np.delete(own, list(pairs), 0)
        changes = (lost, LOST, "lost: "), (new, NEW, "new: ")
        sides = [
            ([(expected[list(pairs.values())], KEPT, ""), changes[0]], counted(len(expected), "detection")),
            ([(own[list(pairs)], KEPT, ""), changes[1]], counted(len(own), "detection")),
        ]
        sides += [(list(changes), f"{len(lost)} lost, {len(new)} new")]
        return [Picture(self._boxed(groups, dimmed=number == 2), note) for number, (groups, note) in enumerate(sides)]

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

    def _boxed(self, groups: Iterable[tuple[Array, str, str]], dimmed: bool) -> Image.Image:
        image, draw = self._canvas(dimmed)
        for rows, colour, prefix in groups:
            for label, score, *corners in rows[np.argsort(-rows[:, 1])[:_MOST_BOXES]][::-1]:
                box = np.sort(np.reshape(corners, (2, 2)).clip(0, 1), 0) * np.subtract(image.size, 1)
                draw.rectangle(box.ravel().tolist(), outline=colour, width=6 if prefix else 4)
                _tag(
                    draw, (box[0, 0], box[0, 1] - _LETTER * 1.3), f"{prefix}{self._label(label)} ({score:.2f})", colour
                )
        return image

    def _overlaid(self, colours: Array, opacity: Array, dimmed: bool = False) -> Image.Image:
        """A mask that is finer than the photo enlarges it, so that no pixel is lost."""
        image = self._canvas(dimmed)[0]
        if (scale := max(opacity.shape[1] / image.width, opacity.shape[0] / image.height)) > 1:
            image = image.resize((round(image.width * scale), round(image.height * scale)))
        layer = _from_levels(np.dstack([colours, opacity])).resize(image.size, Image.Resampling.NEAREST)
        image.paste(layer, mask=layer)
        return image


def _from_levels(pixels: Array) -> Image.Image:
    return Image.fromarray(np.ascontiguousarray(pixels.round(), np.uint8))


def _tag(draw: ImageDraw.ImageDraw, corner: tuple[float, float], text: str, colour: str) -> None:
    """Dark text on a label that stays inside the picture."""
    font = ImageFont.load_default(_LETTER)
    width = draw.textlength(text, font) + 10
    left, top = max(min(corner[0], draw.im.size[0] - width), 0), max(corner[1], 0)
    draw.rectangle((left, top, left + width, top + _LETTER * 1.3), colour)
    draw.text((left + 5, top + 1), text, "black", font)
