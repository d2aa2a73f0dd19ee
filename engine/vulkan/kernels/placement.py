"""Which layout a blob gets, and how it lies in an image."""

from math import prod
from typing import NamedTuple

from ...config import Config
from ...ir.layouts import Element, Layout, widest_pack
from ...ir.tensor import Shape, divide_up

BUFFER, IMAGE, UPLOAD, DOWNLOAD = "buffer", "image", "upload", "download"
RESULT = "result"  # on the device, until it is copied into the caller's array


def power_of_two_above(n: int) -> int:
    """The least that is no less than `n`."""
    return 1 << max(n - 1, 0).bit_length()


class ImageShape(NamedTuple):
    width: int
    height: int
    texel_bytes: int

    @property
    def nbytes(self) -> int:
        return self.width * self.height * self.texel_bytes


def image_shape(shape: Shape, layout: Layout, limit: int) -> ImageShape:
    """A texel is a quad, or one value if unpacked; texels follow the order of a buffer.

    A row of the image is a row of the tensor, or several where the image would be too tall.
    """
    texel_bytes = min(layout.pack, 4) * layout.element.size
    texels = layout.nbytes(shape) // texel_bytes
    width = shape[-1] * divide_up(layout.pack, 4) if prod(shape[1:]) > 1 else min(texels, 256)
    while divide_up(texels, width) > limit:
        width *= 2
    return ImageShape(width, divide_up(texels, width), texel_bytes)


def pack_of(shape: Shape, element: Element, config: Config, by_channels: bool) -> int:
    """Under `auto`, a blob whose first axis is `by_channels` is packed so that one load is 16 bytes at most.

    Others stay row-major, which makes their reshapes free.
    """
    if config.pack != "auto":
        return widest_pack(shape[0], int(config.pack))
    if not by_channels or shape[0] == 1 or prod(shape[1:]) == 1:
        return 1
    return 8 if element.size < 4 and shape[0] > 4 else 4
