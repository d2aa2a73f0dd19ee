"""Reads image files into arrays."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError
from PIL.TiffImagePlugin import SAMPLEFORMAT, TiffImageFile

from ..formats.content import HEIC, IMAGE, mistaken, read_head, recognise
from ..ir.tensor import Array, Shape
from ..model.spec import Fit
from ..support.errors import Error, InputError

MAX_PIXELS = 2**27
MODES = {3: "RGB", 1: "L", 4: "RGBA"}
"""By number of channels, the likeliest first."""

_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_QUARTER_TURNS = (5, 6, 7, 8)  # EXIF orientations
_LETTERBOX_GREY = 114  # as in the YOLO family
_WEIGHT_ONE = 2048  # ncnn interpolates in fixed point
_GREY_WEIGHTS = np.array([77, 150, 29], np.int32).reshape(3, 1, 1)  # of 256, as in ncnn's RGB2GRAY
_UNSIGNED = (1,)  # a TIFF's sample format
_WHITES = (1, 255, 65535)
_DARKEST = 1 / 16  # as a share of white: a picture whose brightest value is less would be read as black
_OVERSHOOT = 0.25  # as a share of white: resizing and sharpening leave values beyond black and white


class UnreadableImage(InputError):
    """The fault is the file's, so the rest of its set can go on."""


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    head = read_head(path)
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError:
        raise UnreadableImage(f"{path}: the image has more than {MAX_PIXELS:,} pixels, which is the limit.") from None
    except UnidentifiedImageError:
        kind = recognise(head)
        if kind and kind is not IMAGE:
            fault = f"The file is {HEIC.name}. {HEIC.advice}" if kind is HEIC else ""
            raise UnreadableImage(f"{path}: {fault or mistaken(kind, 'an image or a .npy array')}") from None
        raise UnreadableImage(f"{path}: this is no .npy array, and no whole image ({', '.join(_FORMATS)}).") from None
    except Error:
        raise
    except Exception as error:  # Pillow's decoders raise many types for damaged files
        raise UnreadableImage(f"{path}: the image is truncated or damaged: {error}.") from error


def image_size(path: Path) -> tuple[int, int]:
    """The height and width, when it is upright."""
    with _opened(path) as image:
        width, height = image.size
        # Pillow turns a TIFF as it opens it.
        is_turned = image.format != "TIFF" and image.getexif().get(ExifTags.Base.Orientation) in _QUARTER_TURNS
        return (width, height) if is_turned else (height, width)


def read_image(
    path: Path, shape: Shape, fit: Fit | None = None, antialias: bool = False, without_stride: bool = False
) -> Array:
    """Upright and resized, as floats from 0 to 255 of `shape`, CxHxW. Only four channels keep alpha.

    `without_stride` imitates an app that crops by a pointer alone, and so reads on past the end of each row.
    """
    channels, height, width = shape
    with _opened(path) as image:
        ImageOps.exif_transpose(image, in_place=True)
        pixels = _pixels(path, image, channels if antialias else max(channels, 3))
    rows, columns = pixels.shape[:2]
    if fit == "crop":
        scale = max(height / rows, width / columns)
        down, across = _middle(rows, height / scale), _middle(columns, width / scale)
        onwards = pixels.reshape(rows * columns, -1)[down.start * columns + across.start :]
        pixels = pixels[down, across]
        if without_stride:
            pixels = onwards[: len(pixels) * pixels.shape[1]].reshape(pixels.shape)
    scale = min(height / rows, width / columns)
    inner = _middle(height, rows * scale), _middle(width, columns * scale)
    size = [part.stop - part.start for part in inner] if fit == "letterbox" else [height, width]
    planes = (_smoothed if antialias else _interpolated)(pixels, *size)
    if len(planes) > channels:
        planes = (planes * _GREY_WEIGHTS).sum(0, keepdims=True) // 256
    if fit != "letterbox":
        return np.ascontiguousarray(planes, np.float32)
    padded = np.full(shape, _LETTERBOX_GREY, np.float32)
    padded[:, inner[0], inner[1]] = planes
    return padded


def _middle(extent: int, length: float) -> slice:
    kept = min(max(round(length), 1), extent)
    return slice((extent - kept) // 2, (extent + kept) // 2)


def _pixels(path: Path, image: Image.Image, channels: int) -> Array:
    """HxWxC bytes; or floats for deep grey, which Pillow would clip to 255 where it has to be scaled."""
    if image.mode.startswith(("I", "F")):
        grey = _deep_grey(path, image)
        return np.dstack([grey] * min(channels, 3) + [np.full_like(grey, 255)] * (channels == 4))
    image = image.convert("RGBA") if image.has_transparency_data else image
    return np.atleast_3d(np.asarray(image if image.mode == MODES[channels] else image.convert(MODES[channels])))


def _deep_grey(path: Path, image: Image.Image) -> Array:
    """Scales grey of more than 8 bits to floats from 0 to 255.

    Floats and 32-bit integers do not say which value is white, so it is the customary one that their range suits.
    """
    values = np.asarray(image)
    if image.mode == "I" and isinstance(image, TiffImageFile):
        if image.tag_v2.get(SAMPLEFORMAT, _UNSIGNED) == _UNSIGNED:
            values = values.view(np.uint32)  # Pillow takes them as signed
    elif image.mode != "F":  # 16 bits
        return np.asarray(values.astype(np.float32) / np.float32(257))
    low, high = float(values.min()), float(values.max())
    for white in (*_WHITES, np.iinfo(values.dtype).max) if image.mode == "I" else _WHITES:
        is_visible = white == 1 or high > white * _DARKEST
        if is_visible and -white * _OVERSHOOT <= low and high <= white * (1 + _OVERSHOOT):
            return np.asarray(np.clip(values * (255 / white), 0, 255), np.float32)
    advice = "Save it with 8 or 16 bits, or as a .npy array to feed these very values."
    raise UnreadableImage(f"{path}: its values go from {low:g} to {high:g}, so it is not clear what is white. {advice}")


def _smoothed(pixels: Array, height: int, width: int) -> Array:
    """Band by band, or Pillow would blacken the colours under transparent pixels."""
    bands = (Image.fromarray(band) for band in pixels.transpose(2, 0, 1))
    return np.array([band.resize((width, height), Image.Resampling.BILINEAR) for band in bands])


def _interpolated(pixels: Array, height: int, width: int) -> Array:
    """Bilinear without antialiasing. Bytes are rounded step by step as in ncnn's `from_pixels_resize`."""
    _, columns, channels = pixels.shape
    left, right, to_left, to_right = _taps(columns, width)
    above, below, to_above, to_below = _taps(len(pixels), height)
    used, places = np.unique([above, below], return_inverse=True)
    lines, bands = pixels.reshape(len(pixels), -1)[used], np.arange(channels)[:, None]
    across = lines.take(left * channels + bands, 1) * to_left
    across += lines.take(right * channels + bands, 1) * to_right
    if are_bytes := pixels.dtype == np.uint8:
        across >>= 4
    upper, lower = sides = across[places.reshape(2, -1)]
    sides *= np.stack([to_above, to_below])[..., None, None]
    if not are_bytes:
        return np.asarray((upper + lower) / _WEIGHT_ONE**2).transpose(1, 0, 2)
    sides >>= 16  # in place, here and below, since fresh memory costs more than the arithmetic
    upper += lower
    upper += 2
    upper >>= 2
    return np.asarray(upper).transpose(1, 0, 2)


def _taps(source: int, target: int) -> tuple[Array, ...]:
    """For each position in the target, its two neighbours in the source, and their weights."""
    places = ((np.arange(target) + 0.5) * (source / target) - 0.5).astype(np.float32).clip(0, source - 1)
    first = places.astype(np.intp)
    beyond = places - first.astype(np.float32)
    weights = ((share * _WEIGHT_ONE + 0.5).astype(np.int32) for share in (1 - beyond, beyond))
    return first, np.minimum(first + 1, source - 1), *weights
