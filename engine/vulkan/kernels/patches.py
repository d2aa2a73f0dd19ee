"""Convolutions of stride 1 on cooperative matrices, a patch of the input at a time: see patch.comp."""

from dataclasses import dataclass
from math import prod
from typing import NamedTuple

from ...ir.primitives import Convolution
from ...ir.tensor import Array, divide_up, round_up
from ..capabilities import Capabilities, MatrixShape
from .products import Arithmetic, Finish
from .recipe import Recipe, Values, padded


class Scheme(NamedTuple):
    down: int  # subgroups along the channels
    strips: int  # along the rows
    tile_channels: int  # matrices of one subgroup
    tile_rows: int
    stages_weights: bool


SCHEMES = {  # with their speeds on a layer that they fit exactly, as measured on an H100
    Scheme(2, 4, 2, 8, True): 1.0,
    Scheme(2, 2, 2, 8, False): 0.95,
    Scheme(2, 4, 2, 4, True): 0.9,
    Scheme(1, 4, 2, 8, True): 0.8,
    Scheme(1, 4, 1, 4, True): 0.72,
    Scheme(1, 4, 1, 8, False): 0.6,
}
_IMPLICIT_SPEED = 0.5  # of the implicit product, on the same scale
_LARGEST_WINDOW = 9


@dataclass(frozen=True)
class Patches:
    layer: Convolution
    arithmetic: Arithmetic
    matrix: MatrixShape
    scheme: Scheme

    @property
    def channels(self) -> int:
        return self.scheme.down * self.scheme.tile_channels * self.matrix.channels

    @property
    def rows(self) -> int:
        return self.scheme.strips * self.scheme.tile_rows

    @property
    def grains(self) -> int:
        return self.matrix.depth // 8

    @property
    def groups(self) -> int:
        return prod(map(divide_up, self.layer.y.shape, (self.channels, self.rows, self.matrix.columns)))

    @property
    def shared_grains(self) -> int:
        scheme, (height, width) = self.scheme, self.layer.weights.shape[2:]
        cells = (self.rows + height - 1) * (self.matrix.columns + width - 1) * (self.grains + 1)
        weights = self.channels * (height * width * self.grains + 1) * scheme.stages_weights
        sum_row = scheme.tile_channels * self.matrix.channels // (8 if self.arithmetic.sums == "half" else 4) + 1
        return max(cells + weights, scheme.down * scheme.strips * self.matrix.columns * sum_row)

    def threads(self, capabilities: Capabilities) -> int:
        return self.scheme.down * self.scheme.strips * capabilities.subgroup_size

    def fits(self, capabilities: Capabilities) -> bool:
        room = 16 * self.shared_grains <= capabilities.max_shared_bytes
        return room and self.threads(capabilities) <= capabilities.max_threads

    def speed(self, capabilities: Capabilities) -> float:
        """Blocks that reach past the output, and cores that have none, are lost time."""
        outputs, height, width = self.layer.y.shape
        made = round_up(self.groups, capabilities.cores) * self.channels * self.rows * self.matrix.columns
        return SCHEMES[self.scheme] * round_up(outputs, self.matrix.channels) * height * width / made

    def run(self, recipe: Recipe, finish: Finish, window: Values) -> str:
        """Adds the dispatch, and returns its name."""
        layer, scheme, matrix = self.layer, self.scheme, self.matrix
        outputs, inputs, height, width = layer.weights.shape
        taps, depth = height * width, 8 * self.grains
        blocks, steps = divide_up(outputs, self.channels), divide_up(inputs, depth)

        def arranged() -> Array:
            values = layer.weights.read().reshape(outputs, inputs, taps)
            values = padded(values, blocks * self.channels, steps * depth, taps)
            values = values.reshape(blocks, self.channels, steps, depth, taps)
            return values.transpose((0, 2, 1, 4, 3) if scheme.stages_weights else (0, 2, 4, 1, 3))

        size = blocks * self.channels * steps * depth * taps
        weights = recipe.constant((size,), self.arithmetic.weight_layout, arranged)
        values = {
            "KERNEL_HEIGHT": height,
            "KERNEL_WIDTH": width,
            "DOWN": scheme.down,
            "STRIPS": scheme.strips,
            "TILE_CHANNELS": scheme.tile_channels,
            "TILE_ROWS": scheme.tile_rows,
            "SHARED_GRAINS": self.shared_grains,
            "STAGES_WEIGHTS": scheme.stages_weights,
            "UNEVEN": divide_up(inputs, 8) % self.grains != 0,
            "depth": divide_up(inputs, 8),
            **matrix.values(),
            **finish.values,
            **window,
        }
        operands = {**finish.operands, "x": recipe.inputs[0], "w": weights}
        threads, cost = self.threads(recipe.capabilities), 2.0 * layer.y.size * inputs * taps
        recipe.dispatch("patch", self.groups, threads, operands, values, self.arithmetic.sums, cost, steps * width)
        return f"coopmat patch {self.channels}x{self.rows}x{matrix.columns}"


def best_patches(layer: Convolution, arithmetic: Arithmetic, capabilities: Capabilities) -> Patches | None:
    """None where the implicit product is expected to be faster."""
    _, inputs, height, width = layer.weights.shape
    plain = (layer.groups, layer.stride, layer.dilation) == (1, (1, 1), (1, 1))
    suits = plain and inputs > 8 and height > 1 and max(height, width) <= _LARGEST_WINDOW
    if not (suits and arithmetic.matrix and arithmetic.sums != "integer") or capabilities.software:
        return None
    candidates = (Patches(layer, arithmetic, arithmetic.matrix, scheme) for scheme in SCHEMES)
    speeds = {patches: patches.speed(capabilities) for patches in candidates if patches.fits(capabilities)}
    return max(
        (patches for patches in speeds if speeds[patches] > _IMPLICIT_SPEED), key=speeds.__getitem__, default=None
    )
