"""Shapes and numbers as people type them, in a flag or in a field of the window."""

import math
import re
import unicodedata

from ..engine.ir.tensor import Shape
from ..engine.support.errors import InputError


def _plain(text: str) -> str:
    """With full-width digits and commas, and the typographic minus, as in ASCII."""
    return unicodedata.normalize("NFKC", text).replace("−", "-")


def parse_shape(text: str) -> Shape:
    words = re.split(r"[\sxX×,*]+", _plain(text).strip(" ()[]{},"))
    if not all(word.isdecimal() and len(word) < 19 and int(word) for word in words):
        raise InputError(f'"{text}" is not a shape. Write whole numbers above 0, outermost first, such as 3x224x224.')
    return tuple(map(int, words))


def parse_number(text: str) -> float:
    """A decimal or a fraction, also as C writes it. Anything else is NaN."""
    top, slash, bottom = re.sub(r"(?<=[\d.])[fF]\b", "", text).partition("/")
    try:
        return float(top) / (float(bottom) if slash else 1)
    except (ValueError, ZeroDivisionError):
        return math.nan


def parse_per_channel(text: str) -> tuple[float, ...]:
    """One number for all channels of an image, or one for each, with commas or spaces between them."""
    values = re.sub(r"\s*/\s*", "/", _plain(text).rpartition("=")[2])  # a whole declaration may be pasted
    numbers = tuple(parse_number(word) for word in re.split(r"[\s,;、()\[\]{}]+", values) if word)
    if len(numbers) not in (0, 1, 3, 4) or not all(map(math.isfinite, numbers)):
        raise InputError(f'"{text}" should be one number, such as 1/255, or one for each channel, such as 104,117,123.')
    return numbers
