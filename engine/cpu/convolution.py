"""Convolution, Deconvolution and Dense, which all become convolution commands."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from math import gcd, prod

import numpy as np

from ..config import Mask
from ..ir.layouts import Element
from ..ir.primitives import Convolution, Deconvolution, Dense, Weighted
from ..ir.tensor import Array, DType, divide_up
from . import tuning, winograd
from .library import Arithmetic
from .panels import Panels
from .recipe import ELEMENT_CODES, INT16, Address, CpuKernel, Fields, Place, Recipe, function_fields, stored_value
from .tuning import Axis, Geometry

_TILES = {"winograd23": 2, "winograd43": 4, "winograd63": 6}
# The transforms magnify the rounding of the weights, and under fp16a of the sums, the more the larger the tile.
_LARGEST_TILE = {Element.FP32: 6, Element.INT8: 4, Element.FP16: 4, Element.BF16: 2}
_MAX_PHASES = 4096
_MAX_PADDED_CELLS = 1 << 22
_EXACT_FLOAT_TAPS = 2**24 // 128**2  # the depthwise kernel sums int8 in floats


@dataclass(frozen=True)
class _Pass:
    """One command: a whole convolution, or one phase of a deconvolution."""

    rows: Axis
    columns: Axis
    outputs: Fields  # the epilogue's views and their row steps
    pad_value: float = 0.0
    taps: Callable[[Array], Array] = np.asarray  # picks this pass's weights


class _Planner:
    def __init__(self, r: Recipe, p: Weighted, x: Fields, groups: int = 1) -> None:
        self.r, self.p, self.x, self.groups = r, p, x, groups
        self.outputs, self.inputs = p.weights.shape[0] // groups, p.weights.shape[1]
        self.integer = p.x.dtype is DType.INT8
        self.element = r.weight_element(p.weights)
        if self.integer:
            self.arithmetic = r.isa.integers
        elif r.uses_halves(p.x, p.weights):
            self.arithmetic = Arithmetic.HALVES
        elif self.inputs == 1:  # there is no second channel to make a pair with
            self.arithmetic = Arithmetic.FLOATS
        else:
            self.arithmetic = r.float_arithmetic(r.element(p.x), self.element)
        few_taps = p.weights.size // p.weights.shape[0] <= _EXACT_FLOAT_TAPS
        self.is_depthwise = groups > 1 and self.inputs == self.outputs == 1 and (few_taps or not self.integer)
        table = partial(r.table, groups=1 if self.is_depthwise else groups, padded_to=r.lanes)
        # ncnn's sums start from the bias, which in half makes each addition round as coarsely as the bias does.
        bias_first = self.arithmetic is Arithmetic.HALVES and r.config.mimics
        self.starts = table(p.epilogue.bias if bias_first else None)
        self.epilogue = {
            "bias": table(None if bias_first else p.epilogue.bias),
            "scale": table(p.epilogue.dequantize),
            "activation": function_fields(p.epilogue.activation),
            "after": function_fields(p.epilogue.after),
            "requantize": 1.0 if p.epilogue.requantize is None else p.epilogue.requantize,
            "aligned": groups == 1 or self.is_depthwise or self.outputs % r.lanes == 0,
        }

    def kernel(self, name: str) -> CpuKernel:
        precision = "fp16a" if self.arithmetic is Arithmetic.HALVES else None
        return self.r.kernel(name, "int8" if self.integer else precision)

    def add(self, work: _Pass, algorithm: str) -> str:
        """Returns the name of the algorithm that it took."""
        sizes = self.groups, self.inputs, self.outputs, self.arithmetic, self.element.size
        geometry = Geometry(self.r.target, work.rows, work.columns, *sizes)
        if self.is_depthwise:
            return self._depthwise(work, geometry)
        narrow = algorithm == "auto" and self._is_narrow(geometry)
        cycles = tuning.narrow_cycles(geometry) if narrow else tuning.direct_cycles(geometry)
        if tile := self._winograd_tile(geometry, algorithm, cycles):
            return self._winograd(work, self._for_tile(geometry, tile), tile)
        return self._narrow(work, geometry.in_floats()) if narrow else self._direct(work, geometry, algorithm)

    def _emit(self, kind: str, threads: int, work: _Pass, fields: Fields) -> None:
        spec = {
            "x": self.x,
            "rows": work.rows,
            "columns": work.columns,
            "pad_value": work.pad_value,
            "groups": self.groups,
            "epilogue": self.epilogue | work.outputs,
            "starts": self.starts,
            "weight_element": ELEMENT_CODES[self.element],
            "arithmetic": self.arithmetic,
        }
        self.r.add(kind, threads, convolution=spec | fields)

    def _store(self, work: _Pass, nbytes: int, fill: Callable[[Array, Array], None]) -> Address:
        return self.r.weights(self.p.weights, nbytes, lambda values, raw: fill(work.taps(values), raw))

    def _depthwise(self, work: _Pass, geometry: Geometry) -> str:
        panels = Panels(1, self.groups, 1, geometry.taps, self.r.lanes, self.element)
        threads = self.r.threads_for(panels.blocks * geometry.pixels * (geometry.taps / 2 + 3))
        weights = self._store(work, panels.nbytes, panels.fill)
        self._emit("Depthwise", threads, work, {"weights": weights, "block_rows": tuning.depthwise_rows(geometry)})
        return "depthwise"

    def _winograd_tile(self, geometry: Geometry, algorithm: str, to_beat: float) -> int:
        """The output tile; 0 for no Winograd."""
        suits = all(axis[2:5] == (3, 1, 1) for axis in (geometry.rows, geometry.columns)) and self.groups == 1
        if not suits or Mask.WINOGRAD in self.r.config.mask:
            return 0
        if algorithm in _TILES:
            tiles = [tile for tile in (6, 4, 2) if tile <= _TILES[algorithm]]
        elif algorithm == "auto" and self.arithmetic is not Arithmetic.HALVES:
            cycles = {
                tile: tuning.winograd_cycles(self._for_tile(geometry, tile), tile)
                for tile in (2, 4, 6)
                if tile <= _LARGEST_TILE[self._transformed_element(tile)]
            }
            tiles = [tile for tile in sorted(cycles, key=cycles.__getitem__) if cycles[tile] < to_beat]
        else:
            return 0
        tile = next((tile for tile in tiles if not self.integer or winograd.is_exact(tile, self.p.weights)), 0)
        if algorithm in _TILES and tile != _TILES[algorithm]:
            self.r.notes.append(f"{algorithm} would not give this layer's exact int8 sums")
        return tile

    def _transformed_element(self, tile: int) -> Element:
        """How Winograd's weights are stored: in fp32, where the tile is too large for 16 bits."""
        widens = tile > _LARGEST_TILE[self.element] and self.r.config.weights == "auto" and not self.integer
        return Element.FP32 if widens else self.element

    def _for_tile(self, geometry: Geometry, tile: int) -> Geometry:
        """The geometry with Winograd's weights and arithmetic. Pairs of bfloat16 round the transformed inputs too."""
        geometry = replace(geometry, weight_size=self._transformed_element(tile).size)
        keeps_pairs = tile == 2 and self.inputs % 2 == 0 and not self.r.config.mimics
        return geometry if keeps_pairs else geometry.in_floats()

    def _winograd(self, work: _Pass, geometry: Geometry, tile: int) -> str:
        arithmetic, element = Arithmetic.PAIRS if self.integer else geometry.arithmetic, self._transformed_element(tile)
        if element is not self.element:
            self.r.notes.append(f"weights stay fp32: in {self.element}, this transform would magnify their rounding")
        panels = Panels(1, self.outputs, self.inputs, 9, self.r.lanes, element, arithmetic.word_channels)
        threads = self.r.threads_for(tuning.winograd_cycles(geometry, tile))
        fields, nbytes = tuning.winograd_tasks(geometry, threads, tile), winograd.stored_bytes(panels, tile)
        self.r.winograd_tile = tile
        self.r.transformed_bytes += nbytes - replace(panels, element=self.element).nbytes
        fields |= {
            "weights": self._store(work, nbytes, partial(winograd.fill, panels, tile, fields["chunk"])),
            "weight_element": INT16 if self.integer else ELEMENT_CODES[element],
            "arithmetic": arithmetic,
            "quads": panels.words // 4 if self.r.lanes >= 4 * arithmetic.word_channels else 0,
        }
        self._emit("Winograd", threads, work, fields)
        return f"winograd{tile}3"

    def _is_narrow(self, geometry: Geometry) -> bool:
        """Whether the outputs fill so little of a vector that the inputs should, which takes whole vectors of them."""
        whole = self.inputs % self.r.lanes == 0 and self.x["pack"] % self.r.lanes == 0
        suits = whole and self.arithmetic in (Arithmetic.FLOATS, Arithmetic.BRAINS) and self.outputs < self.r.lanes
        return suits and tuning.narrow_cycles(geometry) < 0.8 * tuning.direct_cycles(geometry)

    def _narrow(self, work: _Pass, geometry: Geometry) -> str:
        panels = Panels(self.groups, self.outputs, self.inputs, geometry.taps, 1, self.element, self.r.lanes)
        threads = self.r.threads_for(tuning.narrow_cycles(geometry))
        fields = tuning.direct_tasks(geometry, threads, False) | {
            "weights": self._store(work, panels.nbytes, panels.fill),
            "arithmetic": Arithmetic.FLOATS,
            "staged": self.x["element"] != ELEMENT_CODES[Element.FP32] or geometry.is_padded,
            "narrow": True,
        }
        self._emit("Convolution", threads, work, fields)
        return "narrow"

    def _direct(self, work: _Pass, geometry: Geometry, algorithm: str) -> str:
        word, pack = self.arithmetic.word_channels, self.x["pack"]
        # A weight of zero cancels an integer in a word's spare place, but not a NaN.
        ragged = self.inputs % word != 0 and (self.groups > 1 or not self.integer)
        regrouped = pack % word != 0 or ragged
        quads_lie_together = pack % (4 * word) == 0 and (self.groups == 1 or self.inputs % (4 * word) == 0)
        in_quads = not regrouped and (quads_lie_together or pack >= self.x["channels"])
        quads = divide_up(self.inputs, word) // 4 if in_quads else 0
        panels = Panels(self.groups, self.outputs, self.inputs, geometry.taps, self.r.lanes, self.element, word, quads)
        fp32 = self.x["element"] == ELEMENT_CODES[Element.FP32]
        already_words = fp32 or self.arithmetic in (Arithmetic.HALVES, Arithmetic.BRAINS, Arithmetic.BYTES)
        threads = self.r.threads_for(tuning.direct_cycles(geometry))
        unfolded = algorithm == "gemm" or (algorithm != "direct" and tuning.prefers_gemm(geometry, threads))
        unfolded &= Mask.GEMM not in self.r.config.mask
        fields = tuning.direct_tasks(geometry, threads, unfolded) | {
            "weights": self._store(work, panels.nbytes, panels.fill),
            "quads": quads,
            "staged": regrouped or not already_words or geometry.is_padded,
            "regrouped": regrouped,
            "unfolded": unfolded,
        }
        if self.arithmetic is Arithmetic.OFFSET_BYTES:
            fields["starts"] = self._store(work, 4 * self.groups * panels.blocks * panels.lanes, panels.fill_starts)
        self._emit("Convolution", threads, work, fields)
        return "gemm" if unfolded else "direct"


def refusal(p: Convolution | Deconvolution) -> str | None:
    """Far beyond any real network, the commands or the padded input would outgrow all else."""
    if isinstance(p, Deconvolution) and prod(map(min, p.stride, p.y.shape[1:])) > _MAX_PHASES:
        return f"its stride has more than {_MAX_PHASES:,} phases"
    strides = p.stride if isinstance(p, Convolution) else (1, 1)
    axes = zip(p.x.shape[1:], p.y.shape[1:], p.weights.shape[2:], strides, p.dilation, strict=True)
    cells = prod(Axis(*sizes).span(sizes[1]) for sizes in axes)
    if cells > max(_MAX_PADDED_CELLS, 4 * prod(p.x.shape[1:]), 4 * prod(p.y.shape[1:])):
        return "its windows lie almost wholly in padding"
    return None


def _places(r: Recipe, p: Convolution | Deconvolution) -> tuple[Fields, dict[str, Place]]:
    """The view of the input, and the tensors that the epilogue touches."""
    # Many unpacked planes are worth packing first. The kernel itself reads any packing.
    stays = p.x.shape[0] < r.lanes or p.x.size == p.x.shape[0]
    x = r.input(p.x, r.pack(p.x, (r.offered_packs[0] or 1) if stays else r.lanes))
    outputs = {"y": r.output(p.y, r.vector_pack(p.y))}
    if p.epilogue.residual:
        outputs["residual"] = r.input(p.epilogue.residual)
    return x.matrix(x.shape[0]) if x.inner == 1 and p.groups == 1 else x.view(), outputs


def convolution(r: Recipe, p: Convolution) -> CpuKernel:
    x, outputs = _places(r, p)
    rows, columns = (
        Axis(p.x.shape[i + 1], p.y.shape[i + 1], p.weights.shape[i + 2], p.stride[i], p.dilation[i], p.pad[i])
        for i in range(2)
    )
    planner = _Planner(r, p, x, p.groups)
    pointwise = all(
        axis.input == axis.output and axis.kernel == axis.stride == 1 and not axis.pad for axis in (rows, columns)
    )
    if pointwise and not planner.is_depthwise:
        rows, columns = Axis(1, 1), Axis(rows.input * columns.input, rows.input * columns.input)
    pad_value = stored_value(p.pad_value, r.element(p.x))
    work = _Pass(rows, columns, {name: place.view() for name, place in outputs.items()}, pad_value)
    return planner.kernel(planner.add(work, r.config.conv))


def _phases(p: Deconvolution, axis: int) -> Iterator[tuple[int, Axis, list[int]]]:
    """The outputs at each remainder of the stride are an ordinary convolution with some of the taps, reversed."""
    size, stride, dilation = p.y.shape[axis + 1], p.stride[axis], p.dilation[axis]
    for phase in range(min(stride, size)):
        shift = phase + p.trim[axis]
        taps = [tap for tap in reversed(range(p.weights.shape[axis + 2])) if (shift - tap * dilation) % stride == 0]
        pad = (taps[0] * dilation - shift) // stride if taps else 0
        outputs = divide_up(size - phase, stride)
        yield phase, Axis(p.x.shape[axis + 1], outputs, len(taps), 1, dilation // gcd(dilation, stride), pad), taps


def _some_taps(rows: list[int], columns: list[int], values: Array) -> Array:
    return values[:, :, rows][:, :, :, columns]


def deconvolution(r: Recipe, p: Deconvolution) -> CpuKernel:
    x, outputs = _places(r, p)
    planner, width, names = _Planner(r, p, x, p.groups), p.y.shape[2], []
    for (top, rows, row_taps), (left, columns, column_taps) in product(_phases(p, 0), _phases(p, 1)):
        views: Fields = {name: place.view(top * width + left, p.stride[1]) for name, place in outputs.items()}
        if p.stride != (1, 1):
            steps = [p.stride[0] * width * place.pack for place in outputs.values()]
            views |= dict(zip(("row_step", "residual_row_step"), steps, strict=False))
        names.append(
            planner.add(_Pass(rows, columns, views, taps=partial(_some_taps, row_taps, column_taps)), r.config.conv)
        )
    return planner.kernel("deconvolution-" + "+".join(dict.fromkeys(names)))


def dense(r: Recipe, p: Dense) -> CpuKernel:
    """Rows are the pixels of a 1×1 convolution. Packed ones form an image, with a line for each pack of them."""
    outputs, inputs = p.weights.shape
    rows = p.x.size // inputs
    pack = r.pack(p.x, 1) if rows > 1 else 1

    def view(place: Place, channels: int) -> Fields:
        return place.matrix(channels) if pack == 1 else place.custom_view(0, channels, 1, pack, 1)

    declare = r.flat_input if pack == 1 else r.input
    planner = _Planner(r, p, view(declare(p.x), inputs))
    views = {"y": view(r.output(p.y, r.pack(p.y, 1)), outputs)}
    if p.epilogue.residual:
        views["residual"] = view(declare(p.epilogue.residual), outputs)
    if pack == 1:
        work = _Pass(Axis(1, 1), Axis(rows, rows), views)
    else:
        steps = dict.fromkeys(("row_step", "residual_row_step"), outputs * pack)
        work = _Pass(Axis(rows // pack, rows // pack), Axis(inputs * pack, pack), views | steps)
    planner.add(work, "direct")
    return planner.kernel("dense")
