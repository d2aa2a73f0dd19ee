"""A kernel as a list of dispatches over operands, and the builder that the kernels are written with."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from math import gcd, prod

import numpy as np

from ...config import Config
from ...ir.backend import Kernel
from ...ir.layouts import Element, Layout, encode
from ...ir.merged import Remap
from ...ir.primitives import Function
from ...ir.tensor import Array, DType, Shape, Tensor, divide_up, round_up
from ..capabilities import Capabilities, Workaround
from .placement import BUFFER, IMAGE, image_shape, pack_of

Values = Mapping[str, int | float]
"""A shader's constants, by name. A float must be given as a float."""

FLOATS = (DType.FLOAT, DType.FLOAT32)
_ELEMENT_CODES = {element: code for code, element in enumerate(Element)}
_REMAP_NAMES = (
    *("WIDTH", "SOURCE_HEIGHT", "SOURCE_WIDTH"),
    *("OFFSET_DOWN", "OFFSET_ACROSS", "REPEATS_DOWN", "REPEATS_ACROSS", "REFLECTS"),
)
_THREADS, _MOST_THREADS = 128, 512
_MANY_GROUPS = 16  # for each core
_COST_OF_A_THREAD = 400  # moving a few quads takes about as long as this many operations
_COST_OF_A_TURN = 40


class Source(Enum):
    BLOB = auto()
    WORKSPACE = auto()
    WEIGHTS = auto()


@dataclass(frozen=True)
class Operand:
    source: Source
    at: int  # the number of an input, −1 for the output, or else an offset in bytes
    shape: Shape
    layout: Layout
    remap: Remap | None = None  # the memory is that of its source

    @property
    def stored_shape(self) -> Shape:
        return self.remap.source.shape if self.remap else self.shape

    @property
    def nbytes(self) -> int:
        return self.layout.nbytes(self.stored_shape)

    @property
    def is_plain(self) -> bool:
        """Whether its values follow each other in a buffer, in row-major order."""
        return self.layout.is_row_major(self.shape) and not (self.is_image or self.remap)

    @property
    def inner(self) -> int:
        return prod(self.shape[1:])

    @property
    def is_image(self) -> bool:
        return self.layout.storage == IMAGE

    @property
    def pack(self) -> int:
        """As shaders see it. A vector lies the same under any packing, and its buffer ends on a whole quad."""
        if self.inner == 1 and not self.is_image:
            return max(4, gcd(self.shape[0], 8))
        return self.layout.pack

    def threads(self, positions: int | None = None, quads: int | None = None) -> int:
        """How many it takes for `assign` in tensor_stores.glsl to reach every quad."""
        quads = quads or divide_up(self.shape[0], 4)
        return round_up(quads, divide_up(self.pack, 4)) * (positions or self.inner)

    def flattened(self) -> "Operand":
        """The same memory as a vector, which is moved by whole quads."""
        return replace(self, shape=(prod(self.shape),), layout=replace(self.layout, pack=1))

    def as_bits(self) -> "Operand":
        """int32 values pass through a shader unchanged if it takes them for floats."""
        if self.layout.element is not Element.INT32:
            return self
        return replace(self, layout=replace(self.layout, element=Element.FP32))


@dataclass(frozen=True)
class Dispatch:
    shader: str
    operands: Mapping[str, Operand]  # `y` is written, the others are read
    values: Values
    groups: int
    cost: float  # roughly, in arithmetic operations
    turns: int  # how often one thread goes round its loops
    varying: tuple[str, ...]  # values that are never specialised


@dataclass(frozen=True, kw_only=True)
class GpuKernel(Kernel):
    dispatches: tuple[Dispatch, ...]
    weights: tuple[tuple[int, Callable[[], Array]], ...]  # offsets, and how to get the bytes


class Recipe:
    def __init__(self, config: Config, capabilities: Capabilities) -> None:
        self.config, self.capabilities = config, capabilities
        self.inputs: list[Operand] = []
        self.notes: list[str] = []
        self.transformed_bytes = self.winograd_tile = 0
        self._dispatches: list[Dispatch] = []
        self._weights: list[tuple[int, Callable[[], Array]]] = []
        self._weight_bytes = self._workspace_bytes = 0

    def place(self, tensors: Sequence[Tensor], packs: Sequence[int | bool]) -> None:
        """Settles the layouts of the inputs and, last, the output. A pack is given, or is whether to go by channels."""
        layouts = []
        for tensor, pack in zip(tensors, packs, strict=True):
            element = Element.of(tensor.dtype, self.config.precision)
            width = pack_of(tensor.shape, element, self.config, pack) if isinstance(pack, bool) else pack
            layouts.append(Layout(element, width, self.config.storage))
        if self.config.storage == IMAGE and (reason := self._against_images(tensors, layouts)):
            self.notes.append(f"in buffers: {reason}")
            layouts = [replace(layout, storage=BUFFER) for layout in layouts]
        self.bind([tensor.shape for tensor in tensors], layouts)

    def bind(self, shapes: Sequence[Shape], layouts: Sequence[Layout]) -> None:
        self.inputs = [Operand(Source.BLOB, at, shapes[at], layouts[at]) for at in range(len(shapes) - 1)]
        self.y = Operand(Source.BLOB, -1, shapes[-1], layouts[-1])

    def remap(self, at: int, shape: Shape, remap: Remap) -> None:
        """Has the shaders see input `at`, which is the source of `remap`, as a feature map of `shape`."""
        self.inputs[at] = replace(self.inputs[at], shape=shape, remap=remap)

    def _against_images(self, tensors: Sequence[Tensor], layouts: Sequence[Layout]) -> str | None:
        limit = self.capabilities.max_image_extent
        if any(tensor.dtype not in FLOATS for tensor in tensors):
            return "integers are not kept in images"
        for tensor, layout in zip(tensors, layouts, strict=True):
            if (width := image_shape(tensor.shape, layout, limit).width) > limit:
                return f"a blob needs an image {width} wide, and the device's limit is {limit}"
        return None

    @property
    def weight_element(self) -> Element:
        return Element.of(DType.FLOAT, self.config.precision if self.config.weights == "auto" else self.config.weights)

    @property
    def arithmetic(self) -> str:
        """Of sums of products and of elementwise operations, where all their tensors are FLOAT."""
        return "half" if self.config.precision == "fp16a" else "fp32"

    def constant(self, shape: Shape, layout: Layout, values: Callable[[], Array]) -> Operand:
        operand = Operand(Source.WEIGHTS, self._weight_bytes, shape, layout)
        self._weights.append((operand.at, lambda: encode(values().reshape(shape), layout)))
        self._weight_bytes += round_up(operand.nbytes, self.capabilities.buffer_alignment)
        return operand

    def table(self, count: int, values: Callable[[], Array]) -> Operand:
        return self.constant((count,), Layout(Element.FP32), values)

    def scratch(self, shape: Shape, layout: Layout) -> Operand:
        operand = Operand(Source.WORKSPACE, self._workspace_bytes, shape, layout)
        self._workspace_bytes += round_up(operand.nbytes, max(256, self.capabilities.buffer_alignment))
        return operand

    def each(
        self,
        shader: str,
        threads: int,
        operands: Mapping[str, Operand | None],
        values: Values,
        arithmetic: str = "fp32",
        cost: float = 0,
        turns: int = 1,
    ) -> None:
        """A dispatch of independent threads.

        Few threads make small workgroups, to reach more cores. Many short ones make large workgroups, since a GPU
        would take longer to start small ones than to run them.
        """
        size, most = _THREADS, min(_MOST_THREADS if turns == 1 else _THREADS, self.capabilities.max_threads)
        while 2 * size <= most and threads > size * _MANY_GROUPS * self.capabilities.cores:
            size *= 2
        size = min(size, most)
        while size > max(32, self.capabilities.subgroup_size) and threads < size * self.capabilities.cores:
            size //= 2
        size = 64 if self.capabilities.software else size
        self.dispatch(shader, divide_up(threads, size), size, operands, values, arithmetic, cost, turns)

    def dispatch(
        self,
        shader: str,
        groups: int,
        threads: int,
        operands: Mapping[str, Operand | None],
        values: Values,
        arithmetic: str = "fp32",
        cost: float = 0,
        turns: int = 1,
        varying: tuple[str, ...] = (),
    ) -> None:
        present = {name: operand for name, operand in operands.items() if operand}
        described: dict[str, int | float] = {"THREADS": threads}
        described["PACKING_TRUNCATES"] = Workaround.ROUND_TO_HALF in self.capabilities.workarounds
        for name, operand in present.items():
            if name != "table" and (shader, name) != ("recurrent", "y"):
                described |= self._describe(name, operand)
        module = f"{shader}.{self._variant(present, arithmetic)}"
        cost += groups * threads * (_COST_OF_A_THREAD + turns * _COST_OF_A_TURN)
        self._dispatches.append(Dispatch(module, present, {**described, **values}, groups, cost, turns, varying))

    def _variant(self, operands: Mapping[str, Operand], arithmetic: str) -> str:
        writes_image = operands["y"].is_image
        reads_images = any(operand.is_image for name, operand in operands.items() if name != "y")
        if writes_image and not any(operand.source is Source.BLOB for name, operand in operands.items() if name != "y"):
            reads_images = "x" not in operands  # a shader that only finishes sums may also take a residual
        storage = "bi"[reads_images] + "bi"[writes_image]
        sixteen_bits = self.config.precision in ("fp16s", "fp16a", "bf16") and self.capabilities.has_16_bit_storage
        return f"{'shorts' if (arithmetic, storage) == ('fp32', 'bb') and sixteen_bits else arithmetic}.{storage}"

    def _describe(self, name: str, operand: Operand) -> Values:
        run = gcd(operand.shape[-1], 8) if operand.is_plain else 1
        ragged = operand.shape[0] % max(operand.pack, 4) != 0
        values = {
            "ELEMENT": _ELEMENT_CODES[operand.layout.element],
            "PACK": operand.pack,
            "RUN": run if run >= 4 and operand.pack == 1 else 1,
            "RAGGED": ragged or (self.capabilities.software and operand.pack < 8),  # there, fewer pipelines pay
            "outer": operand.shape[0],
            "inner": operand.inner,
        }
        if operand.is_image:
            image = image_shape(operand.stored_shape, operand.layout, self.capabilities.max_image_extent)
            values["texels_across"] = image.width
        if remap := operand.remap:
            numbers = (operand.shape[2], *remap.source.shape[1:], *remap.offset, *remap.repeats, remap.reflects)
            values |= {"REMAPPED": True, **dict(zip(_REMAP_NAMES, numbers, strict=True))}
        return {f"{name}_{key}": value for key, value in values.items()}

    def kernel(self, name: str, precision: str | None = None) -> GpuKernel:
        return GpuKernel(
            name=name,
            inputs=tuple(operand.layout for operand in self.inputs),
            output=self.y.layout,
            precision=precision or self._precision_of_storage(),
            weight_bytes=self._weight_bytes,
            transformed_bytes=self.transformed_bytes,
            winograd_tile=self.winograd_tile,
            workspace_bytes=self._workspace_bytes,
            note="; ".join(self.notes),
            dispatches=tuple(self._dispatches),
            weights=tuple(self._weights),
        )

    def _precision_of_storage(self) -> str:
        """For a kernel that computes in fp32 or not at all."""
        elements = {operand.layout.element for operand in (*self.inputs, self.y)}
        if elements & {Element.FP16, Element.BF16} and self.config.precision != "fp32":
            return "fp16s" if self.config.precision == "fp16a" else self.config.precision
        return "int8" if Element.INT8 in elements else "fp32"


def flattened_if_alike(operands: Mapping[str, Operand]) -> Mapping[str, Operand]:
    shape = operands["y"].shape
    if all(x.shape == shape and x.is_plain for x in operands.values()):
        return {name: operand.flattened() for name, operand in operands.items()}
    return operands


def function_values(name: str, function: Function) -> Values:
    return {f"{name}_KIND": function.kind, f"{name}_a": as_float(function.a), f"{name}_b": as_float(function.b)}


def as_float(value: float) -> float:
    """The nearest fp32 value, which may be infinite."""
    with np.errstate(over="ignore"):
        return float(np.float32(value))


def padded(values: Array, *extents: int) -> Array:
    """With zeros at the end of each axis."""
    if values.shape == extents:
        return values
    result = np.zeros(extents, values.dtype)
    result[tuple(map(slice, values.shape))] = values
    return result
