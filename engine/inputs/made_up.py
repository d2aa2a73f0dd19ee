"""Values for an input that has no file: a picture if it has an image's shape, and otherwise noise."""

import zlib
from dataclasses import replace

import numpy as np

from ..ir.tensor import Array, Shape
from ..model.graph import Model
from ..model.shapes import input_type, integer_reader
from ..model.spec import InputSpec
from ..support.errors import InputError
from .scale import is_drowned

_PATCHES = 240
_LEAST_RADIUS, _MOST_RADIUS = 0.02, 0.4  # of the picture's sides


def noise(model: Model, blob: str, seed: int, shape: Shape) -> Array:
    generator = np.random.default_rng([seed % 2**64, zlib.crc32(blob.encode())])
    reader = integer_reader(model, blob)
    if reader is None:
        return generator.standard_normal(shape, np.float32)
    if reader.type == "Crop":
        raise InputError(f'Input "{blob}" is the region that {reader} cuts, so it cannot be random: give a .npy file.')
    low, high = (0, reader.blocks[0].shape[0]) if reader.type == "Embed" and reader.blocks else (-127, 128)
    return generator.integers(low, max(high, 1), shape).astype(input_type(model, blob).numpy)


def picture(blob: str, shape: Shape) -> Array:
    """Levels from 0 to 255. Shaded patches of all sizes that hide each other have a photo's edges and flat parts."""
    channels, height, width = shape
    generator = np.random.default_rng(zlib.crc32(blob.encode()))
    rows, columns = (np.linspace(0, 1, extent, dtype=np.float32) for extent in (height, width))
    canvas = np.empty((3, height, width), np.float32)
    canvas[:] = np.reshape([150, 160, 175], (3, 1, 1)) - 80 * rows[:, None]
    for radius in np.geomspace(_MOST_RADIUS, _LEAST_RADIUS, _PATCHES) * generator.uniform(0.3, 1, _PATCHES):
        (y, x), (tall, slope) = generator.random(2), generator.uniform((0.5, -25), (2, 25))
        colour = generator.uniform(30, 220) + generator.normal(0, 20, (3, 1, 1))
        down, across = (rows - y) / (radius * tall), (columns - x) / radius
        near = tuple(slice(*np.searchsorted(distances, (-1, 1))) for distances in (down, across))
        down, across = down[near[0], None], across[near[1]]
        cover = np.clip((1 - np.hypot(down, across)) * radius * min(height, width) / 1.5, 0, 1)  # a soft edge
        patch = canvas[:, near[0], near[1]]
        patch += cover * (colour + slope * (down + across) - patch)
    canvas += 2 * generator.standard_normal((height, width), np.float32)
    levels = canvas.clip(0, 255).round()
    return np.concatenate([levels, np.full_like(levels[:1], 255)])[:channels]


def plausible(model: Model, spec: InputSpec, levels: Array) -> InputSpec:
    """With a mean and norm for the picture, unless the user gave some."""
    if spec.mean or spec.norm:
        return spec
    if model.weights_path is None:  # seeded weights are made for a spread of 1
        return replace(spec, mean=(127.5,), norm=(1 / 50,))
    # 0..1 lies inside every usual range, but a model that was trained on 0..255 may see only its own biases.
    return spec if is_drowned(model, spec.blob, levels / np.float32(255)) else replace(spec, norm=(1 / 255,))
