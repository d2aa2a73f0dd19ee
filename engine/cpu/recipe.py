"""Collects the commands, weights and workspace of one kernel. The commands' fields are those of commands.h."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from math import prod
from typing import Any, NamedTuple

import numpy as np

from ..config import Config
from ..ir.backend import Kernel
from ..ir.layouts import Element, Layout, narrow, widen, widest_pack
from ..ir.primitives import Function
from ..ir.tensor import Array, Constant, DType, Shape, Tensor, round_up
from .library import Arithmetic, Isa, interface

Fields = dict[str, Any]
ALIGNMENT = 64
EMULATED = "fp16 arithmetic is emulated: the values are a phone's, the time is not"
ELEMENT_CODES = {element: code for code, element in enumerate(Element)}
RAW_INT8, INT16 = 5, 6
_CYCLES_PER_THREAD = 5000  # less work than this does not pay for handing it over


class Region(IntEnum):
    """A launch's pieces of memory. Its inputs are numbered on from `INPUTS`."""

    NONE = 0
    OUTPUT = 1
    WORKSPACE = 2
    WEIGHTS = 3
    INPUTS = 4


class Address(NamedTuple):
    region: int = Region.NONE
    offset: int = 0


@dataclass(frozen=True)
class Place:
    """A tensor in a region."""

    address: Address
    shape: Shape
    layout: Layout

    @property
    def pack(self) -> int:
        return self.layout.pack

    @property
    def inner(self) -> int:
        return prod(self.shape[1:])

    @property
    def code(self) -> int:
        return ELEMENT_CODES[self.layout.element]

    @property
    def is_flat(self) -> bool:
        """Whether its values lie in row-major order."""
        return self.pack == 1 or self.inner == 1

    def at(self, elements: int) -> Address:
        return Address(self.address.region, self.address.offset + elements * self.layout.element.size)

    def view(self, first: int = 0, step: int = 1) -> Fields:
        """With axis 0 as the channels: every `step`-th pixel from `first` on."""
        return self.custom_view(first * self.pack, self.shape[0], self.pack, self.inner * self.pack, step * self.pack)

    def matrix(self, columns: int) -> Fields:
        """With each run of `columns` row-major values as the channels of one pixel."""
        return self.custom_view(0, columns, columns, 0, columns)

    def custom_view(self, first: int, channels: int, pack: int, group_stride: int, pixel_stride: int) -> Fields:
        return {
            "at": self.at(first),
            "element": self.code,
            "channels": channels,
            "pack": pack,
            "group_stride": group_stride,
            "pixel_stride": pixel_stride,
        }


class Weights(NamedTuple):
    """`fill(values, bytes)` lays out the values of `source`."""

    offset: int
    nbytes: int
    source: Constant
    fill: Callable[[Array, Array], None]


@dataclass(frozen=True, kw_only=True)
class CpuKernel(Kernel):
    commands: bytes
    weights: tuple[Weights, ...]
    threads: int
    reads_anywhere: bool = False  # it needs no alignment, and reads no byte past an input


@dataclass(frozen=True)
class Target:
    """What kernels are chosen for."""

    isa: Isa
    library: Any  # asked for the size of scratch memory
    threads: int
    cache_bytes: int


def function_fields(function: Function) -> tuple[int, float, float]:
    return function.kind, function.a, function.b


def loop_fields(extents: Sequence[int]) -> Fields:
    return {"axes": len(extents), "extents": list(extents)}


class Recipe:
    def __init__(self, target: Target, config: Config, offered: Sequence[Layout | None] = ()) -> None:
        self.target, self.config, self.isa, self.lanes = target, config, target.isa, target.isa.lanes
        self.offered_packs = [layout.pack if layout else None for layout in offered]
        self.transformed_bytes = self.winograd_tile = 0
        self.notes: list[str] = []
        self._inputs: list[Layout] = []
        self._output = Layout(Element.FP32)
        self._commands: list[bytes] = []
        self._weights: list[Weights] = []
        self._weight_bytes = self._temporary_bytes = self._workspace_bytes = 0
        self._threads = 1

    def element(self, tensor: Tensor) -> Element:
        return Element.of(tensor.dtype, self.config.precision)

    def weight_element(self, weights: Constant) -> Element:
        if weights.dtype is DType.FLOAT and self.config.weights != "auto":
            return Element(self.config.weights)
        return self.element(weights)

    def uses_halves(self, *tensors: Tensor) -> bool:
        return self.config.precision == "fp16a" and all(tensor.dtype is DType.FLOAT for tensor in tensors)

    def float_arithmetic(self, *elements: Element) -> Arithmetic:
        """How to sum in fp32 the products of values that are stored as `elements`."""
        return Arithmetic.BRAINS if self.isa.brains and set(elements) == {Element.BF16} else Arithmetic.FLOATS

    def pack(self, tensor: Tensor, fastest: int) -> int:
        """The packing that the configuration asks for; under `auto`, `fastest`."""
        return fastest if self.config.pack == "auto" else widest_pack(tensor.shape[0], int(self.config.pack))

    def vector_pack(self, tensor: Tensor) -> int:
        """For a result that is computed a vector of channels at a time. Padding a few channels wastes too much."""
        return self.pack(tensor, self.lanes if tensor.shape[0] >= 4 else 1)

    def input(self, tensor: Tensor, pack: int | None = None) -> Place:
        """Declares the next input, by default in the packing that it has."""
        if pack is None:
            pack = self.pack(tensor, self.offered_packs[len(self._inputs)] or 1)
        return self.input_as(tensor.shape, Layout(self.element(tensor), pack))

    def flat_input(self, tensor: Tensor) -> Place:
        """Declares the next input, in row-major order."""
        return self.input(tensor, None if tensor.size == tensor.shape[0] else 1)

    def input_as(self, shape: Shape, layout: Layout) -> Place:
        self._inputs.append(layout)
        return Place(Address(Region.INPUTS + len(self._inputs) - 1), shape, layout)

    def output(self, tensor: Tensor, pack: int) -> Place:
        return self.output_as(tensor.shape, Layout(self.element(tensor), pack))

    def output_as(self, shape: Shape, layout: Layout) -> Place:
        self._output = layout
        return Place(Address(Region.OUTPUT), shape, layout)

    def temporary(self, shape: Shape, layout: Layout) -> Place:
        """Room in the workspace, which lasts from command to command."""
        address = Address(Region.WORKSPACE, self._temporary_bytes)
        self._temporary_bytes += round_up(layout.nbytes(shape), ALIGNMENT)
        return Place(address, shape, layout)

    def weights(self, source: Constant, nbytes: int, fill: Callable[[Array, Array], None]) -> Address:
        """Reserves bytes, which start as zeros."""
        self._weights.append(Weights(self._weight_bytes, nbytes, source, fill))
        self._weight_bytes += round_up(nbytes, ALIGNMENT)
        return Address(Region.WEIGHTS, self._weights[-1].offset)

    def table(
        self, source: Constant | None, element: Element = Element.FP32, groups: int = 1, padded_to: int = 1
    ) -> Address:
        """Weights in their own order, each of their `groups` padded to a multiple of `padded_to`."""
        if source is None:
            return Address()
        length = source.size // groups
        padded = round_up(length, padded_to)

        def fill(values: Array, raw: Array) -> None:
            raw.view(element.numpy).reshape(-1, padded)[:, :length] = narrow(values, element).reshape(-1, length)

        return self.weights(source, groups * padded * element.size, fill)

    def threads_for(self, cycles: float) -> int:
        return int(min(max(cycles // _CYCLES_PER_THREAD, 1), self.config.threads or self.target.threads))

    def threads_for_values(self, values: float) -> int:
        """For work that is little more than reading and writing so many values."""
        return self.threads_for(3 * values / self.lanes)

    def add(self, kind: str, threads: int, **spec: Fields) -> None:
        """Appends a command; `spec` names its member of the union."""
        ffi, library = interface(), self.target.library
        scratch = Address(Region.WORKSPACE, self._temporary_bytes)
        command = ffi.new(
            "Command*", {"kind": getattr(library, f"k{kind}"), "threads": threads, "scratch": scratch, **spec}
        )
        self._workspace_bytes = max(self._workspace_bytes, scratch.offset + library.layerscope_scratch_bytes(command))
        self._commands.append(bytes(ffi.buffer(command)))
        self._threads = max(self._threads, threads)

    def kernel(self, name: str, precision: str | None = None) -> CpuKernel:
        """Without `precision`, the arithmetic is fp32 on blobs stored as they are."""
        if precision is None:
            elements = [layout.element for layout in (self._output, *self._inputs)]
            narrow_floats = [_STORAGE[element] for element in elements if element in _STORAGE]
            precision = "int8" if set(elements) == {Element.INT8} else next(iter(narrow_floats), "fp32")
        if emulated := precision == "fp16a" and not self.isa.native_halves:
            self.notes.append(EMULATED)
        return CpuKernel(
            name=name,
            inputs=tuple(self._inputs),
            output=self._output,
            precision=precision,
            weight_bytes=self._weight_bytes,
            transformed_bytes=self.transformed_bytes,
            winograd_tile=self.winograd_tile,
            workspace_bytes=self._workspace_bytes,
            emulated=emulated,
            note="; ".join(dict.fromkeys(self.notes)),
            commands=b"".join(self._commands),
            weights=tuple(self._weights),
            threads=self._threads,
        )


_STORAGE = {Element.FP16: "fp16s", Element.BF16: "bf16"}


def stored_value(value: float, element: Element) -> float:
    """`value` after a trip through 16 bits, where the element has so many."""
    return float(widen(narrow(np.array([value], np.float32), element), element)[0]) if element in _STORAGE else value
