"""Which algorithm a convolution gets, and how it is cut into tasks. The constants are fitted to measurements."""

from dataclasses import dataclass
from typing import NamedTuple

from .library import Arithmetic
from .recipe import Fields, Target, divide_up, round_up


class Axis(NamedTuple):
    """Output cell i reads the input cells i·stride + tap·dilation − pad."""

    input: int
    output: int
    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    pad: int = 0

    def span(self, outputs: int) -> int:
        return (outputs - 1) * self.stride + max(self.kernel - 1, 0) * self.dilation + 1

    @property
    def is_padded(self) -> bool:
        return self.pad != 0 or self.span(self.output) > self.input


@dataclass(frozen=True)
class Problem:
    """One convolution, as far as its speed goes."""

    target: Target
    rows: Axis
    columns: Axis
    groups: int
    inputs: int  # of one group
    outputs: int
    arithmetic: Arithmetic
    weight_size: int

    @property
    def pixels(self) -> int:
        return self.rows.output * self.columns.output

    @property
    def taps(self) -> int:
        return self.rows.kernel * self.columns.kernel

    @property
    def blocks(self) -> int:
        """The vectors of output channels of one group."""
        return divide_up(self.outputs, self.target.isa.lanes)

    @property
    def value_size(self) -> int:
        return 2 if self.arithmetic is Arithmetic.HALVES else 4 // self.arithmetic.word_channels

    @property
    def weight_bytes(self) -> int:
        return self.groups * self.outputs * self.inputs * self.taps * self.weight_size

    @property
    def input_bytes(self) -> int:
        return self.groups * self.inputs * self.rows.input * self.columns.input * self.value_size

    def tiles(self, tile: int) -> int:
        return divide_up(self.rows.output, tile) * divide_up(self.columns.output, tile)


_BYTES_PER_CYCLE = 6  # at which one core streams weights from memory
_TRANSFORM_CYCLES = {2: (2.5, 2.5), 4: (3.0, 3.0), 6: (4.0, 3.5)}  # for one vector of a position: input, output


def _overlapped(compute: float, weight_bytes: float) -> float:
    """Weights are fetched while the products run, but not for free."""
    memory = weight_bytes / _BYTES_PER_CYCLE
    return max(compute, memory) + 0.25 * min(compute, memory)


def direct_cycles(p: Problem) -> float:
    words = divide_up(p.inputs, p.arithmetic.word_channels) * p.taps
    return _overlapped(p.groups * p.blocks * p.pixels * (words / 2 + 2), p.weight_bytes)


def winograd_cycles(p: Problem, tile: int) -> float:
    integer, positions = p.arithmetic >= Arithmetic.PAIRS, (tile + 2) ** 2
    words, tiles = divide_up(p.inputs, 2 if integer else 1), p.tiles(tile)
    weight_bytes = p.weight_bytes / p.taps * positions * (2 if integer else 1)
    products = _overlapped(positions * tiles * p.blocks * (words / 2 + 2), weight_bytes)
    into, back = _TRANSFORM_CYCLES[tile]
    return products + positions * tiles * (divide_up(p.inputs, p.target.isa.lanes) * into + p.blocks * back)


def _even_size(total: int, most: int, multiple: int = 1) -> int:
    """The size of the fewest equal parts of at most `most`, their number a multiple of `multiple`."""
    return divide_up(total, round_up(divide_up(total, max(most, 1)), multiple))


def direct_tasks(p: Problem, threads: int, unfolded: bool) -> Fields:
    """Blocks of pixels whose input stays in the second cache while the weights pass."""
    reads = p.taps if unfolded else min(p.rows.stride, p.rows.kernel or 1) * p.columns.stride
    pixel_bytes = (p.groups if unfolded else 1) * p.inputs * max(reads, 1) * p.value_size
    most = min(max(p.target.cache_bytes // 4 // pixel_bytes, 64), 512)
    panels = p.groups * divide_up(p.blocks, p.target.isa.panel)
    by_channels = threads > 1 and panels >= threads and (p.weight_bytes > p.input_bytes or p.pixels < 12 * threads)
    parts = 1 if by_channels else threads
    if parts > 1:
        most = min(most, max(p.pixels // (2 * threads), 48))
    if p.columns.output > most or p.rows.output < parts:
        rows, columns = 1, _even_size(p.columns.output, most, parts if p.rows.output < parts else 1)
    else:
        rows, columns = _even_size(p.rows.output, round(most / p.columns.output), parts), p.columns.output
    blocks = divide_up(p.rows.output, rows) * divide_up(p.columns.output, columns)
    shared = by_channels or blocks < threads or (threads > 1 and blocks % threads != 0 and blocks < 4 * threads)
    chunks = divide_up(4 * threads, p.groups * (1 if by_channels else blocks)) if shared else 1
    chunk = round_up(divide_up(p.blocks, chunks), p.target.isa.panel)
    return {"block_rows": rows, "block_columns": columns, "chunk": chunk, "shared": shared, "by_channels": by_channels}


def winograd_tasks(p: Problem, threads: int, tile: int) -> Fields:
    """Blocks of tiles small enough for the second cache, unless the weights would then be streamed too often."""
    positions, tiles, panel = (tile + 2) ** 2, p.tiles(tile), p.target.isa.panel
    value_size = 4 if p.arithmetic is Arithmetic.FLOATS else 2
    chunk = min(p.blocks, panel * (1 if p.inputs <= 64 else 2))
    tile_bytes = positions * (p.inputs * value_size + chunk * p.target.isa.lanes * 4)
    most = min(max(p.target.cache_bytes // 2 // tile_bytes // 6 * 6, 24 if p.inputs <= 128 else 54), 96)
    by_channels = threads > 1 and tiles < 18 * threads
    block = _even_size(tiles, most, 1 if by_channels else threads)
    if by_channels and divide_up(p.blocks, chunk) < 2 * threads:
        chunk = min(p.blocks, panel)
        block = min(block, max(_even_size(tiles, tiles, divide_up(threads, divide_up(p.blocks, chunk))), 6))
    return {"tile": tile, "block_columns": block, "chunk": chunk, "shared": by_channels, "by_channels": by_channels}


def depthwise_tasks(p: Problem, threads: int) -> Fields:
    """Bands of rows that stay in the first cache."""
    row_bytes = p.columns.input * p.rows.stride * p.target.isa.lanes * 4
    rows = _even_size(p.rows.output, max(16384 // row_bytes, 4))
    by_channels = p.rows.output < 8 * threads and divide_up(p.groups, p.target.isa.lanes) >= threads
    return {
        "block_rows": rows if by_channels else min(rows, divide_up(p.rows.output, threads)),
        "by_channels": by_channels,
    }
