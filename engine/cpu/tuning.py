"""Which algorithm a convolution gets, and how it is cut into tasks. The constants are fitted to measurements."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from ..ir.tensor import divide_up, round_up
from .library import Arithmetic
from .recipe import Fields, Target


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
class Geometry:
    """The sizes that decide a convolution's speed."""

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
    def is_padded(self) -> bool:
        return self.rows.is_padded or self.columns.is_padded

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

    def in_floats(self) -> "Geometry":
        """The same, with bfloat16 widened rather than multiplied in pairs."""
        return replace(self, arithmetic=Arithmetic.FLOATS) if self.arithmetic is Arithmetic.BRAINS else self

    def tiles(self, tile: int) -> int:
        return divide_up(self.rows.output, tile) * divide_up(self.columns.output, tile)


_BYTES_PER_CYCLE = 6  # at which one core streams weights from memory
_TRANSFORM_CYCLES = {2: (4.0, 4.0), 4: (5.0, 6.0), 6: (7.5, 7.5)}  # for one vector of a position: input, output


def _overlapped(compute: float, weight_bytes: float) -> float:
    """Weights are fetched while the products run, but not for free."""
    memory = weight_bytes / _BYTES_PER_CYCLE
    return max(compute, memory) + 0.25 * min(compute, memory)


def direct_cycles(p: Geometry) -> float:
    words = divide_up(p.inputs, p.arithmetic.word_channels) * p.taps
    return _overlapped(p.groups * p.blocks * p.pixels * (words / 2 + 3), p.weight_bytes)


def narrow_cycles(p: Geometry) -> float:
    """With vectors along the input channels. Each pixel's lanes are summed at the end."""
    lanes = p.target.isa.lanes
    return p.groups * p.pixels * ((p.outputs + 1) * p.inputs / lanes * p.taps / 2 + 3 + 1.5 * lanes)


def winograd_cycles(p: Geometry, tile: int) -> float:
    integer, positions = p.arithmetic >= Arithmetic.PAIRS, (tile + 2) ** 2
    words, tiles = divide_up(p.inputs, min(p.arithmetic.word_channels, 2)), p.tiles(tile)
    weight_bytes = p.weight_bytes / p.taps * positions * (2 if integer else 1)
    products = _overlapped(positions * tiles * p.blocks * (max(words, 8) / 2 + 2), weight_bytes)
    into, back = _TRANSFORM_CYCLES[tile]
    return products + positions * tiles * (divide_up(p.inputs, p.target.isa.lanes) * into + p.blocks * back)


def _task_count(threads: int) -> int:
    """Several for each thread, so that a slow one's can be taken over: the more threads, the likelier one is slow."""
    return threads * min(threads, 5)


def _even_size(total: int, most: int, multiple: int = 1) -> int:
    """The size of the fewest equal parts of at most `most`, their number a multiple of `multiple`."""
    return divide_up(total, round_up(divide_up(total, max(most, 1)), multiple))


def prefers_gemm(p: Geometry, threads: int) -> bool:
    """Reading many planes side by side defeats the prefetchers, so a copy that many outputs share is worth its cost.

    Among many threads it is not: the copy then passes between their caches.
    """
    planes = p.inputs * p.value_size // (4 * p.target.isa.lanes)
    strided = p.rows.stride * p.columns.stride > 1
    wide = planes >= (16 if strided else 32) and p.blocks >= (8 if strided else 12)
    return wide and threads <= 2 and p.pixels >= 12 and p.input_bytes > p.target.cache_bytes // 4


def _divides_channels(p: Geometry, threads: int) -> bool:
    """Each thread reads all of what the threads do not divide, so they divide the larger: weights or input."""
    panels = p.groups * divide_up(p.blocks, 2)
    return threads > 1 and 2 * panels > threads and (p.weight_bytes > p.input_bytes or p.pixels < 12 * threads)


def _chunk(p: Geometry, tasks: int, threads: int) -> int:
    """The blocks of one task, for about so many tasks a group: whole panels, unless threads would then idle."""
    panel = p.target.isa.panel
    unit = panel if p.groups * divide_up(p.blocks, panel) >= 2 * threads else 2
    return round_up(divide_up(p.blocks, tasks), unit)


def _streams_weights(p: Geometry, threads: int) -> bool:
    """Whether a few hundred tokens meet weights that outgrow the second cache, so that those are best read once."""
    cache, isa = p.target.cache_bytes, p.target.isa
    is_matrix = p.groups == p.taps == p.rows.output == 1 and 54 < p.pixels <= 512
    panel_fits = p.inputs * isa.panel * isa.lanes * p.weight_size <= cache // 2
    return (
        is_matrix and panel_fits and p.weight_bytes > max(cache, p.input_bytes) and p.blocks >= 4 * isa.panel * threads
    )


def direct_tasks(p: Geometry, threads: int, unfolded: bool) -> Fields:
    """Blocks of pixels whose input stays in the second cache while the weights pass; or the other way round."""
    if not unfolded and _streams_weights(p, threads):
        chunk = p.target.isa.panel
        return {"block_rows": 1, "block_columns": p.pixels, "chunk": chunk, "shared": True, "by_channels": True}
    reads = p.taps if unfolded else min(p.rows.stride, p.rows.kernel or 1) * p.columns.stride
    pixel_bytes = (p.groups if unfolded else 1) * p.inputs * max(reads, 1) * p.value_size
    most = min(max(p.target.cache_bytes // 6 // pixel_bytes, 54), 512)
    by_channels = _divides_channels(p, threads)
    parts = 1 if by_channels else threads
    if parts > 1:
        most = min(most, max(p.pixels // (_task_count(threads)), 54))
    if p.columns.output > most or p.rows.output == 1:
        rows, columns = 1, _even_size(p.columns.output, most, parts if p.rows.output < parts else 1)
    else:
        rows, columns = _even_size(p.rows.output, round(most / p.columns.output), parts), p.columns.output
    blocks = divide_up(p.rows.output, rows) * divide_up(p.columns.output, columns)
    shared = by_channels or round_up(blocks, threads) > 1.2 * blocks
    chunk = _chunk(p, divide_up(_task_count(threads), p.groups * (1 if by_channels else blocks)), threads)
    return {
        "block_rows": rows,
        "block_columns": columns,
        "chunk": chunk if shared else p.blocks,
        "shared": shared,
        "by_channels": by_channels,
    }


def _winograd_divides_channels(p: Geometry, threads: int, tile: int) -> bool:
    """When a thread's share of the tiles is too small to pay for streaming all the weights."""
    tiles = p.tiles(tile)
    return threads > 1 and tiles < threads * (16 if p.outputs > tiles else 4)


def winograd_tasks(p: Geometry, threads: int, tile: int) -> Fields:
    """Blocks of enough tiles to pay for streaming the weights once for each."""
    tiles, chunk, most = p.tiles(tile), min(p.blocks, max(64 // p.target.isa.lanes, p.target.isa.panel)), 54
    by_channels = _winograd_divides_channels(p, threads, tile)
    if by_channels:
        chunk = min(chunk, _chunk(p, _task_count(threads), threads))
        block = _even_size(tiles, most, divide_up(threads, divide_up(p.blocks, chunk)))
    else:
        if threads > 1 and p.inputs <= 128:  # few weights to stream, so more and smaller tasks cost little
            most = min(most, max(tiles // (_task_count(threads)), 18))
        block = _even_size(tiles, most, threads)
    return {"tile": tile, "block_columns": block, "chunk": chunk, "shared": by_channels, "by_channels": by_channels}


def depthwise_rows(p: Geometry) -> int:
    """Of a band that stays in the first cache."""
    row_bytes = p.columns.input * p.rows.stride * p.target.isa.lanes * 4
    return _even_size(p.rows.output, max(16384 // row_bytes, 4))
