"""How a matrix product is cut into workgroups: the candidates, and a model of their times that picks one."""

from dataclasses import dataclass, replace
from enum import IntEnum
from functools import lru_cache
from operator import mul
from typing import NamedTuple

from ...ir.tensor import divide_up
from ..capabilities import Capabilities, MatrixShape
from .recipe import Values

_SUM_BYTES = {"fp32": 4, "half": 2, "integer": 4}
_REGISTERS, _SHARED_BYTES, _THREADS = 65536, 200_000, 2048  # that one core holds
_ONE_THREAD = MatrixShape(columns=1, channels=4, depth=4)


class Form(IntEnum):
    """Of the operand x, as in product.glsl."""

    WINDOWS = 0
    POINTWISE = 1
    ROWS = 2
    FILTERED = 3


class ProductSize(NamedTuple):
    form: Form
    batches: int
    channels: int
    columns: int
    grains: int  # along k
    taps: int
    sums: str
    matrix: MatrixShape | None
    filter_taps: int = 0


class Scheme(NamedTuple):
    """A worker is a thread, or with cooperative matrices a subgroup. Its unit is a quad, or one matrix."""

    down: int  # workers along the channels
    across: int  # along the columns
    slices: int  # along k
    tile_channels: int  # units of one worker
    tile_columns: int
    turns: int  # units along k between two barriers
    staged: bool = True


@dataclass(frozen=True)
class Tiling:
    scheme: Scheme
    threads: int
    channels: int  # of a block
    columns: int
    grains: int
    padding: int
    shared_grains: int
    shared_bytes: int
    splits: int = 1  # workgroups that share k

    @staticmethod
    def of(scheme: Scheme, sums: str, matrix: MatrixShape | None, subgroup_size: int) -> "Tiling":
        unit = matrix or _ONE_THREAD
        channels = scheme.down * scheme.tile_channels * unit.channels
        columns = scheme.across * scheme.tile_columns * unit.columns
        grains = scheme.slices * scheme.turns * unit.depth // (8 if matrix else 4)
        grain_bytes = (8 if sums == "integer" else 16) if matrix else 4 * _SUM_BYTES[sums]
        padding = 16 // grain_bytes if matrix else 1  # the rows of a matrix must start at multiples of 16 bytes
        operands = (channels + columns) * (grains + padding) if scheme.staged else 1
        sum_row = channels * _SUM_BYTES[sums] // grain_bytes + (padding if matrix else 0)
        shared = max(operands, scheme.slices * columns * sum_row if matrix or scheme.slices > 1 else 1)
        threads = scheme.down * scheme.across * scheme.slices * (subgroup_size if matrix else 1)
        return Tiling(scheme, threads, channels, columns, grains, padding, shared, shared * grain_bytes)

    def loads_share_tap(self, problem: ProductSize) -> bool:
        loads = divide_up(self.columns * self.grains, self.threads)
        return self.scheme.staged and problem.grains // problem.taps % loads == 0

    def fits(self, capabilities: Capabilities) -> bool:
        enough = not self.scheme.staged or self.threads >= max(self.channels, self.columns, self.grains)
        return (
            enough and self.threads <= capabilities.max_threads and self.shared_bytes <= capabilities.max_shared_bytes
        )

    def groups(self, problem: ProductSize) -> int:
        blocks = divide_up(problem.channels, self.channels) * divide_up(problem.columns, self.columns)
        return blocks * problem.batches * self.splits

    def steps(self, problem: ProductSize) -> int:
        return divide_up(problem.grains, self.grains * self.splits)

    def name(self, problem: ProductSize) -> str:
        kind = "coopmat" if problem.matrix else "gemm shared" if self.scheme.staged else "gemm"
        size = f"{self.channels}x{self.columns}x{self.grains * (8 if problem.matrix else 4)}"
        return f"{kind} {size}" + (f" split {self.splits}" if self.splits > 1 else "")

    def values(self, problem: ProductSize) -> Values:
        own = problem.matrix.values() if problem.matrix else {"STAGED": self.scheme.staged}
        return {
            "X_FORM": problem.form,
            "BLOCK_CHANNELS": self.channels,
            "BLOCK_COLUMNS": self.columns,
            "BLOCK_DEPTH": self.grains,
            "TILE_CHANNELS": self.scheme.tile_channels,
            "TILE_COLUMNS": self.scheme.tile_columns,
            "SLICES": self.scheme.slices,
            "SHARED_GRAINS": self.shared_grains,
            "ROW_PADDING": self.padding,
            "SPLIT": self.splits > 1,
            "LOADS_SHARE_TAP": self.loads_share_tap(problem),
            "UNEVEN": problem.grains % (self.grains * self.splits) != 0,
            "channels": problem.channels,
            "columns": problem.columns,
            "depth": problem.grains,
            "tap_depth": problem.grains // problem.taps,
            "steps": self.steps(problem),
            **own,
        }


MATRIX_SCHEMES = [
    Scheme(*numbers)
    for numbers in (
        (1, 4, 1, 1, 1, 2),
        (1, 4, 1, 2, 1, 2),
        (2, 2, 1, 1, 1, 2),
        (2, 2, 1, 1, 1, 4),
        (2, 2, 1, 1, 1, 8),
        (2, 2, 1, 2, 1, 4),
        (2, 2, 1, 2, 2, 2),
        (2, 2, 1, 2, 2, 4),
        (2, 4, 1, 2, 1, 4),
        (2, 4, 1, 2, 2, 4),
        (2, 4, 1, 4, 2, 4),
        (2, 2, 2, 2, 2, 4),
        (1, 2, 4, 4, 2, 2),
        (4, 4, 1, 2, 2, 4),
        (2, 4, 2, 2, 2, 2),
        (2, 2, 2, 1, 1, 4),
        (2, 2, 4, 1, 1, 4),
        (2, 2, 4, 2, 2, 2),
        (1, 2, 4, 2, 2, 2),
        (2, 1, 4, 2, 2, 2),
        (1, 1, 4, 1, 1, 2),
        (1, 1, 8, 1, 1, 2),
        (1, 1, 8, 1, 1, 4),
        (1, 1, 4, 2, 1, 2),
        (1, 1, 4, 2, 2, 2),
        (2, 1, 8, 1, 1, 2),
        (2, 1, 8, 1, 1, 1),
        (4, 1, 4, 1, 1, 4),
        (4, 1, 4, 1, 1, 2),
        (4, 2, 2, 1, 1, 2),
        (4, 2, 1, 2, 1, 4),
        (1, 1, 16, 1, 1, 2),
    )
]
THREAD_SCHEMES = [
    Scheme(*numbers)
    for numbers in (
        (8, 16, 1, 2, 8, 4),
        (8, 16, 1, 2, 4, 4),
        (16, 16, 1, 1, 4, 4),
        (16, 16, 1, 1, 4, 8),
        (8, 16, 2, 2, 4, 4),
        (8, 16, 1, 1, 4, 4),
        (8, 16, 2, 1, 4, 4),
        (8, 16, 1, 1, 2, 4),
        (4, 32, 1, 1, 2, 4),
        (4, 16, 4, 2, 4, 4),
        (8, 8, 2, 1, 4, 4),
        (8, 8, 4, 1, 4, 4),
        (4, 8, 8, 2, 4, 4),
        (4, 8, 4, 1, 2, 4),
        (4, 8, 8, 1, 2, 4),
        (8, 8, 4, 1, 2, 4),
        (4, 32, 1, 2, 4, 2, False),
        (4, 32, 1, 1, 2, 4, False),
        (4, 16, 1, 1, 1, 4, False),
        (64, 1, 1, 1, 1, 4, False),
        (4, 16, 4, 1, 2, 4, False),
        (2, 16, 8, 1, 1, 4, False),
        (8, 1, 32, 1, 1, 4, False),
        (4, 1, 32, 1, 1, 2, False),
        (2, 1, 64, 1, 1, 4, False),
        (4, 1, 128, 1, 1, 4, False),
    )
]
_SPLITS = (1, 2, 3, 4, 6, 8, 12, 16)


def _candidates(problem: ProductSize, shared: str, capabilities: Capabilities) -> list[Tiling]:
    schemes = MATRIX_SCHEMES if problem.matrix else THREAD_SCHEMES
    if shared != "auto":
        schemes = [s for s in schemes if (s.staged if shared == "on" else not s.staged and s.slices == 1)]
    if problem.columns == 1 and problem.channels >= 16 * capabilities.cores:
        # The weights stream from memory, which wants long rows. There are enough channels to fill the device anyway.
        schemes = [s for s in schemes if problem.matrix or s.down * s.tile_channels >= 4]
    tilings = (Tiling.of(scheme, problem.sums, problem.matrix, capabilities.subgroup_size) for scheme in schemes)
    return [
        replace(tiling, splits=splits)
        for tiling in tilings
        if tiling.fits(capabilities)
        for splits in _SPLITS
        if splits == 1
        or (
            problem.batches == 1
            and tiling.groups(problem) < 2 * capabilities.cores
            and problem.grains >= splits * tiling.grains
        )
    ]


@lru_cache(maxsize=64)
def matrix_for(sums: str, capabilities: Capabilities) -> MatrixShape | None:
    """The largest of the device's shapes that holds whole grains, has powers of two for sides, and can be tiled."""

    def suits(shape: MatrixShape) -> bool:
        regular = all(side.bit_count() == 1 for side in shape) and min(shape.channels, shape.depth) >= 8
        tilings = (Tiling.of(scheme, sums, shape, capabilities.subgroup_size) for scheme in MATRIX_SCHEMES)
        return regular and any(tiling.fits(capabilities) for tiling in tilings)

    return max(filter(suits, capabilities.matrices.get(sums, ())), default=None)


def resident_groups(threads: int, registers: float, shared_bytes: int) -> int:
    """How many workgroups a core holds at once, if each thread takes `registers`."""
    return max(1, int(min(_REGISTERS / registers / threads, _SHARED_BYTES / shared_bytes, _THREADS / threads)))


def features(problem: ProductSize, tiling: Tiling, capabilities: Capabilities) -> tuple[float, ...]:
    """The quantities that a tiling's time is taken to be a weighted sum of."""
    scheme, steps = tiling.scheme, tiling.steps(problem)
    workers = scheme.down * scheme.across * scheme.slices
    products = scheme.turns * scheme.tile_channels * scheme.tile_columns  # of one worker, in one step
    x_loads, weight_loads = tiling.columns * tiling.grains, tiling.channels * tiling.grains  # of a workgroup
    if not scheme.staged:
        x_loads, weight_loads = x_loads * scheme.down, weight_loads * scheme.across
    own_loads = (x_loads + weight_loads) / tiling.threads
    own_x = divide_up(x_loads, tiling.threads)
    registers = 40 + scheme.tile_channels * scheme.tile_columns * (8 if problem.matrix else 4) + 4 * own_loads
    per_core = divide_up(tiling.groups(problem), capabilities.cores)
    rounds = divide_up(per_core, resident_groups(tiling.threads, registers, tiling.shared_bytes))
    quads, split = tiling.channels * tiling.columns / 4, tiling.splits > 1
    windows = problem.form is Form.WINDOWS
    return (
        *(rounds, rounds * steps, rounds * steps * own_loads, rounds * steps * products),  # waiting
        *(per_core * steps * count for count in (x_loads, x_loads * windows, weight_loads, workers * products)),
        *(per_core * quads, per_core * quads * scheme.slices, quads * scheme.slices / tiling.threads, scheme.slices),
        windows * (1 if tiling.loads_share_tap(problem) else x_loads / tiling.threads),  # length of the code
        *(split, split * tiling.splits * problem.channels * problem.columns / capabilities.cores),
        *(problem.filter_taps * count for count in (per_core * steps * x_loads, rounds * steps * own_x, own_x)),
    )


# In microseconds, as benchmarks/tilings.py fitted them to random layers on an H200.
_MATRIX_WEIGHTS = (
    *(0.42, 0.23, 0, 0, 0, 1.3e-4, 7.6e-5, 2.5e-3, 0, 1.5e-4, 0, 0.019, 0.29, 2.1, 9e-5),
    *(7.5e-5, 0.052, 5.9e-3),
)
_THREAD_WEIGHTS = (0, 0.13, 0, 0, 3e-5, 4.2e-5, 0, 6.1e-5, 0, 3.5e-4, 0.081, 0.0087, 0.25, 1.7, 4.9e-5, 0, 0, 0)
WINOGRAD_TRANSFORMS_US = 6.0


@lru_cache(maxsize=4096)
def best_tiling(problem: ProductSize, shared: str, capabilities: Capabilities) -> tuple[Tiling, float]:
    if capabilities.software:
        return Tiling.of(_software_scheme(problem, shared), problem.sums, problem.matrix, capabilities.subgroup_size), 0
    return min(estimates(problem, shared, capabilities).items(), key=lambda item: item[1])


def estimates(problem: ProductSize, shared: str, capabilities: Capabilities) -> dict[Tiling, float]:
    """Microseconds for each candidate, leaving out what all of them take."""
    weights = _MATRIX_WEIGHTS if problem.matrix else _THREAD_WEIGHTS
    tilings = _candidates(problem, shared, capabilities)
    return {tiling: sum(map(mul, weights, features(problem, tiling, capabilities))) for tiling in tilings}


def _software_scheme(problem: ProductSize, shared: str) -> Scheme:
    """Few and small, since each takes long to compile."""
    if problem.matrix:
        return Scheme(2, 2, 1, 1, 1, 1)
    if shared == "on":
        return Scheme(4, 16, 1, 1, 2, 1)
    large = problem.batches * problem.channels * problem.columns * problem.grains > 250_000
    return Scheme(16, 1, 1, 1, 1, 1, False) if problem.columns < 4 else Scheme(1, 8, 1, 2, 8 if large else 1, 1, False)


def direct_tile(threads: int, capabilities: Capabilities) -> tuple[int, int]:
    """The cells that one thread of a depthwise kernel makes: two share loads, one fills the device sooner."""
    return (2, 1) if not capabilities.software and threads > 1500 * capabilities.cores else (1, 1)
