"""Convolutions on cooperative matrices, a patch of the input at a time: see patch.comp."""

from dataclasses import dataclass
from functools import lru_cache
from math import prod
from operator import mul
from typing import NamedTuple

from ...ir.primitives import Convolution, Pair
from ...ir.tensor import Array, Shape, divide_up
from ..capabilities import Capabilities, MatrixShape
from .products import Arithmetic, Finish
from .recipe import Recipe, padded
from .tiling import resident_groups
from .windows import window_of


class Scheme(NamedTuple):
    down: int  # subgroups along the channels
    strips: int  # along the rows
    tile_channels: int  # matrices of one subgroup
    tile_rows: int
    stages_weights: bool = True
    slices: int = 1  # along the input's channels


SCHEMES = [
    Scheme(2, 4, 2, 8),
    Scheme(2, 4, 2, 4),
    Scheme(2, 4, 2, 2),
    Scheme(2, 4, 1, 1),
    Scheme(2, 2, 2, 4),
    Scheme(1, 4, 2, 8),
    Scheme(1, 4, 2, 4),
    Scheme(1, 4, 2, 2),
    Scheme(1, 4, 1, 4),
    Scheme(1, 4, 1, 1),
    Scheme(2, 2, 2, 8, stages_weights=False),
    Scheme(1, 4, 1, 8, stages_weights=False),
    Scheme(4, 2, 2, 4, stages_weights=False),
    Scheme(1, 4, 1, 1, slices=2),
    Scheme(1, 4, 1, 1, slices=4),
    Scheme(1, 2, 1, 1, slices=4),
    Scheme(1, 4, 2, 1, slices=3),
    Scheme(1, 4, 1, 2, slices=3),
    Scheme(1, 4, 2, 2, slices=2),
]
_LARGEST_WINDOW = 9


class PatchSize(NamedTuple):
    """A convolution as the shader sees it."""

    y: Shape
    grains: int  # of the input's channels
    kernel: Pair
    stride: Pair
    unfolded: bool  # the taps across the window count as channels
    sums: str
    matrix: MatrixShape

    @staticmethod
    def of(layer: Convolution, arithmetic: Arithmetic) -> "PatchSize | None":
        """None for a layer that does not suit patches."""
        _, inputs, height, width = layer.weights.shape
        plain = (layer.groups, layer.dilation) == (1, (1, 1)) and height >= layer.stride[0] and width >= layer.stride[1]
        suits = plain and height > 1 and max(height, width) <= _LARGEST_WINDOW
        if not (suits and arithmetic.matrix and arithmetic.sums != "integer"):
            return None
        if inputs <= 4:
            window = divide_up(width, 2), (height, 1), (layer.stride[0], 1), True
        else:
            window = divide_up(inputs, 8), (height, width), layer.stride, False
        return PatchSize(layer.y.shape, *window, arithmetic.sums, arithmetic.matrix)


@dataclass(frozen=True)
class Patches:
    size: PatchSize
    scheme: Scheme

    @property
    def channels(self) -> int:
        return self.scheme.down * self.scheme.tile_channels * self.size.matrix.channels

    @property
    def rows(self) -> int:
        return self.scheme.strips * self.scheme.tile_rows

    @property
    def grains(self) -> int:
        """Of the input's channels, for one slice in one step."""
        return self.size.matrix.depth // 8

    @property
    def steps(self) -> int:
        return divide_up(self.size.grains, self.grains * self.scheme.slices)

    @property
    def groups(self) -> int:
        return prod(map(divide_up, self.size.y, (self.channels, self.rows, self.size.matrix.columns)))

    @property
    def cells(self) -> int:
        (height, width), (down, across) = self.size.kernel, self.size.stride
        return ((self.rows - 1) * down + height) * (self.size.matrix.columns + (width - 1) // across) * across

    @property
    def shared_grains(self) -> int:
        scheme, matrix = self.scheme, self.size.matrix
        weights = self.channels * (prod(self.size.kernel) * self.grains + 1) * scheme.stages_weights
        sum_row = scheme.tile_channels * matrix.channels // (8 if self.size.sums == "half" else 4) + 1
        return max(scheme.slices * (self.cells * (self.grains + 1) + weights), self.workers * matrix.columns * sum_row)

    @property
    def workers(self) -> int:
        """Subgroups in a workgroup."""
        return self.scheme.down * self.scheme.strips * self.scheme.slices

    def threads(self, capabilities: Capabilities) -> int:
        return self.workers * capabilities.subgroup_size

    def fits(self, capabilities: Capabilities) -> bool:
        room = 16 * self.shared_grains <= capabilities.max_shared_bytes
        return room and self.threads(capabilities) <= capabilities.max_threads

    def features(self, capabilities: Capabilities) -> tuple[float, ...]:
        """The quantities that the time is taken to be a weighted sum of."""
        size, scheme, threads = self.size, self.scheme, self.threads(capabilities)
        (height, width), tile = size.kernel, scheme.tile_channels * scheme.tile_rows
        # In one step, the grains that a workgroup stages, and the matrices that a subgroup loads and multiplies.
        x_loads = scheme.slices * self.cells * self.grains
        weight_loads = scheme.slices * self.channels * height * width * self.grains * scheme.stages_weights
        x_matrices = ((scheme.tile_rows - 1) * size.stride[0] + height) * width
        weight_matrices, products = scheme.tile_channels * height * width, tile * height * width
        of_a_subgroup = (x_matrices + weight_matrices, weight_matrices * (not scheme.stages_weights), products)
        of_a_group = (x_loads, x_loads * size.unfolded, weight_loads, *(self.workers * n for n in of_a_subgroup))
        registers = 40 + tile * (4 if size.sums == "half" else 8) + 4 * (x_loads + weight_loads) / threads
        per_core = divide_up(self.groups, capabilities.cores)
        rounds = divide_up(per_core, resident_groups(threads, registers, 16 * self.shared_grains))
        return (
            *(1, rounds, rounds * tile, *(rounds * self.steps * count for count in (1, *of_a_subgroup))),  # waiting
            *(per_core * self.steps * count for count in of_a_group),
            *(per_core * self.workers, per_core * self.workers * tile, (x_loads + weight_loads) / threads),
        )

    def estimate(self, capabilities: Capabilities) -> float:
        """Microseconds, on the scale of `best_tiling`."""
        return float(sum(map(mul, _PATCH_WEIGHTS, self.features(capabilities))))

    def run(self, recipe: Recipe, layer: Convolution, arithmetic: Arithmetic, finish: Finish) -> str:
        """Adds the dispatch, and returns its name."""
        size, scheme = self.size, self.scheme
        outputs, inputs, height, width = layer.weights.shape
        taps, depth, blocks = prod(size.kernel), 8 * self.grains, divide_up(outputs, self.channels)
        parts = self.steps * scheme.slices

        def arranged() -> Array:
            values = layer.weights.read()
            if size.unfolded:
                values = padded(values, outputs, 4, height, width).transpose(0, 3, 1, 2)
            values = padded(values.reshape(outputs, -1, taps), blocks * self.channels, parts * depth, taps)
            values = values.reshape(blocks, self.channels, parts, depth, taps)
            return values.transpose((0, 2, 1, 4, 3) if scheme.stages_weights else (0, 2, 4, 1, 3))

        count = blocks * self.channels * parts * depth * taps
        weights = recipe.constant((count,), arithmetic.weight_layout, arranged)
        values = {
            "UNFOLDED": size.unfolded,
            "KERNEL_HEIGHT": size.kernel[0],
            "KERNEL_WIDTH": size.kernel[1],
            "STRIDE_DOWN": size.stride[0],
            "STRIDE_ACROSS": size.stride[1],
            "DOWN": scheme.down,
            "STRIPS": scheme.strips,
            "TILE_CHANNELS": scheme.tile_channels,
            "TILE_ROWS": scheme.tile_rows,
            "SLICES": scheme.slices,
            "PAIRS": finish.takes_pairs,
            "SHARED_GRAINS": self.shared_grains,
            "STAGES_WEIGHTS": scheme.stages_weights,
            "UNEVEN": size.grains != parts * self.grains,
            "depth": size.grains,
            "channels": outputs,
            **size.matrix.values(),
            **finish.values,
            **window_of(layer),
        }
        operands = {**finish.operands, "x": recipe.inputs[0], "w": weights}
        threads, cost = self.threads(recipe.capabilities), 2.0 * layer.y.size * inputs * height * width
        recipe.dispatch("patch", self.groups, threads, operands, values, size.sums, cost, self.steps * width)
        return f"coopmat patch {self.channels}x{self.rows}x{size.matrix.columns}"


# In microseconds, as benchmarks/tilings.py fitted them to random layers on an H200.
_PATCH_WEIGHTS = (0, 0, 0.076, 0.046, 0, 0.073, 2.4e-3, 2.2e-4, 0, 1.5e-4, 1.8e-3, 2.9e-3, 2.4e-4, 0, 0.011, 0.058)


@lru_cache(maxsize=4096)
def best_patches(size: PatchSize, capabilities: Capabilities) -> tuple[Patches, float] | None:
    """The best that the device has room for, and its estimated microseconds."""
    times = {patches: patches.estimate(capabilities) for patches in fitting(size, capabilities)}
    return min(times.items(), key=lambda item: item[1], default=None)


def fitting(size: PatchSize, capabilities: Capabilities) -> list[Patches]:
    """Those that the device has room for, and in which every slice has work."""
    candidates = (Patches(size, scheme) for scheme in SCHEMES)
    return [p for p in candidates if p.fits(capabilities) and (p.scheme.slices - 1) * p.grains < size.grains]
