"""Reads image files into arrays."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from ..ir.tensor import Array
from ..support.errors import Error, InputError
from .content import IMAGE, mistaken, read_head, recognise

MAX_PIXELS = 2**27
MODES = {3: "RGB", 1: "L", 4: "RGBA"}
"""By number of channels, the likeliest first."""

_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_QUARTER_TURNS = (5, 6, 7, 8)  # EXIF orientations


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    head = read_head(path)
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError:
        raise InputError(f"{path}: the image has more than {MAX_PIXELS:,} pixels, which is the limit.") from None
    except UnidentifiedImageError:
        kind = recognise(head)
        if kind and kind is not IMAGE:
            raise InputError(f"{path}: {mistaken(kind, 'an image or a .npy array')}") from None
        raise InputError(f"{path}: this is no .npy array, and no whole image ({', '.join(_FORMATS)}).") from None
    except Error:
        raise
    except Exception as error:  # Pillow's decoders raise many types for damaged files
        raise InputError(f"{path}: the image is truncated or damaged: {error}.") from error


def image_size(path: Path) -> tuple[int, int]:
    """The height and width, when it is upright."""
    with _opened(path) as image:
        width, height = image.size
        # Pillow turns a TIFF as it opens it.
        is_turned = image.format != "TIFF" and image.getexif().get(ExifTags.Base.Orientation) in _QUARTER_TURNS
        return (width, height) if is_turned else (height, width)


def read_image(path: Path, channels: int, height: int, width: int) -> Array:
    """Upright and resized, as `[channels, height, width]` floats from 0 to 255. Only four channels keep alpha."""
    with _opened(path) as stored:
        image = ImageOps.exif_transpose(stored)
        if image.mode.startswith(("I", "F")):
            return _read_deep_grey(image, channels, height, width)
        image = image.convert("RGBA") if image.has_transparency_data else image
        # Band by band, or Pillow would blacken the colours under transparent pixels.
        bands = image.convert(MODES[channels]).split()
        return np.array([band.resize((width, height), Image.Resampling.BILINEAR) for band in bands], np.float32)


def _read_deep_grey(image: Image.Image, channels: int, height: int, width: int) -> Array:
    """Pillow would clip 16-bit grey to 255, where it has to be scaled."""
    levels = np.asarray(image, np.float32)
    if image.mode != "F":
        levels = levels / np.float32(257)
    grey = np.asarray(Image.fromarray(levels).resize((width, height), Image.Resampling.BILINEAR))
    return np.stack([grey] * min(channels, 3) + [np.full_like(grey, 255)] * (channels == 4))
