"""What the planner asks of an engine.

A `Backend` chooses a `Kernel` for each primitive, and allocates nothing while it does. The planner inserts the
conversions that the kernels need and gives every `Slot` an offset. The backend then builds an `Executable`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from math import prod
from typing import Generic, TypeVar

from ..config import ENGINES, LOCAL, Config
from ..support.errors import EngineError, InputError
from ..support.idle import Pauses
from .layouts import Element, Layout
from .primitives import Copy, Primitive
from .stored import Values, plain
from .tensor import Array, Constant, DType, Shape, Tensor


@dataclass(frozen=True)
class Device:
    """Something that an engine can run on."""

    engine: str
    index: int
    name: str  # as it stands beside every time; says so if the driver is software
    software: bool = False
    details: Mapping[str, str] = field(default_factory=dict)
    lacks: Mapping[str, str] = field(default_factory=dict)  # the reason for each "key=value" it cannot do
    emulated: bool = False  # it gives another machine's values, but not its times
    on: str = LOCAL  # where it is
    cores: int = 0  # of a device other than this machine
    version: int | None = None  # the value of the key `version` that chooses it

    @property
    def is_hardware_gpu(self) -> bool:
        return ENGINES[self.engine].on_gpu and not self.software

    def require(self, config: Config) -> None:
        for key, value in config.settings().items():
            if reason := self.lacks.get(f"{key}={value}"):
                raise InputError(f"{key}={value} is not available on {self.name}: {reason}.")


class Unavailable(InputError):
    """This machine has no device for the engine. The message says how to get one."""


@dataclass(frozen=True)
class Peaks:
    """Measured ceilings of a device under one configuration."""

    gflops: float
    gigabytes_per_second: float


@dataclass(frozen=True, kw_only=True)
class Kernel:
    """How one primitive will run. An engine's subclass adds what it needs to build it."""

    name: str
    inputs: tuple[Layout, ...]  # one for each of the primitive's inputs
    output: Layout
    precision: str  # as it really computes: a value of the `precision` key, or int8
    weight_bytes: int = 0  # as they will be stored
    transformed_bytes: int = 0  # how much of that a transform, such as Winograd's, added
    winograd_tile: int = 0
    workspace_bytes: int = 0
    emulated: bool = False  # it gives another machine's values, but not its time
    note: str = ""


K = TypeVar("K", bound=Kernel)


@dataclass(eq=False)
class Slot:
    """A tensor's place in the arena `layout.storage`. A view lies inside its `parent`."""

    shape: Shape
    layout: Layout
    nbytes: int
    offset: int = 0  # from the start of the arena, once the plan is complete
    parent: "Slot | None" = None
    offset_in_parent: int = 0
    constant: Constant | None = None  # written once, after the executable is built

    @property
    def root(self) -> "Slot":
        slot = self
        while slot.parent is not None:
            slot = slot.parent
        return slot


@dataclass(frozen=True, eq=False)
class Launch(Generic[K]):
    """One kernel on its slots. The output and the workspace overlap neither each other nor an input."""

    kernel: K
    inputs: tuple[Slot, ...]
    output: Slot
    workspace: Slot | None = None  # bytes in the `buffer` arena, with undefined contents


class OutOfMemory(EngineError):
    """An allocation failed: for the weights of `launch`, or else for the arena `arena`."""

    def __init__(self, message: str, launch: object = None, arena: str = "") -> None:
        super().__init__(message)
        self.launch, self.arena = launch, arena


class Executable(ABC):
    """All the launches of a plan that run on one engine, with their memory."""

    allocated_bytes: int  # arenas and weights, counted where they are allocated
    threads = 1  # of the host, which a run keeps at work
    leaves_out_waits = False  # its times leave out those in which its thread was not running

    @abstractmethod
    def write(self, slot: Slot, values: Array) -> None:
        """Stores an array of the slot's shape. Into `Backend.upload_layout` this is one plain copy."""

    def borrow(self, slot: Slot, values: Array) -> None:
        """As `write`, but until `return_borrowed` the launches may read the array itself."""
        self.write(slot, values)

    def return_borrowed(self) -> None:  # noqa: B027
        """Lets go of the arrays that `borrow` was given."""

    @abstractmethod
    def read(self, slot: Slot) -> Array:
        """A new fp32, int8 or int32 array. From `Backend.download_layout` this is one plain copy."""

    def peek(self, slot: Slot) -> Array:
        """As `read`, but in any order, and valid only until the next call."""
        return self.read(slot)

    def stored(self, slot: Slot) -> Values:
        """As `read`, but the values may stay in the slot's layout."""
        return self.read(slot)

    def store(self, slot: Slot, values: Values) -> None:
        """As `write`, but also takes values that are in some engine's layout."""
        self.write(slot, plain(values))

    @contextmanager
    def holding(self, slot: Slot, values: Values, launches: range, results: Iterable[Slot]) -> Iterator[None]:
        """Within the block, `launches` read `values` in place of the slot's own, and `results` may be read."""
        own = self.stored(slot)
        self.store(slot, values)
        yield
        self.store(slot, own)

    @abstractmethod
    def run(self, start: int, stop: int, times_ms: Array | None = None) -> None:
        """Runs launches `start` to `stop` without Python between them, and waits.

        Each one's time goes into the float64 array `times_ms[start:stop]`, or NaN if there is no clock.
        """

    def run_and_read(self, start: int, stop: int, slots: Sequence[Slot]) -> list[Array]:
        """As `run`, and then `read` of each slot. A device can do it all with one wait."""
        self.run(start, stop)
        return [self.read(slot) for slot in slots]

    @abstractmethod
    def close(self) -> None:
        """Frees everything. It may be called twice."""


class Backend(ABC, Generic[K]):
    """An engine on one device. The `config` of its methods is the layer's own, with its mask applied."""

    device: Device
    alignment: int = 64  # of slots
    view_alignment: int = 1  # of views, within their parent
    runs_side_by_side = False  # launches that share no memory

    def refusal(self, primitive: Primitive, config: Config) -> str | None:
        """Why this engine cannot run `primitive`. If it can, it can also with any epilogue or padding fused in."""
        return None

    def has_attention(self, config: Config) -> bool:
        """Whether it takes the `Attention` primitive. Otherwise attention is two products and a softmax."""
        return False

    def gains_from(self, merged: Primitive, config: Config) -> bool:
        """Whether this engine can run a primitive of `merged.py`, and expects that to be faster than its parts."""
        return False

    @abstractmethod
    def choose(self, primitive: Primitive, offered: Sequence[Layout | None], config: Config) -> K:
        """The kernel to use, given the layouts that the inputs have now; a constant (None) can have any.

        Each input that the kernel wants in another layout costs a conversion.
        """

    @abstractmethod
    def convert(self, shape: Shape, source: Layout, target: Layout, config: Config) -> K:
        """A kernel that changes packing, storage or the kind of float."""

    @abstractmethod
    def build(
        self, launches: Sequence[Launch[K]], arenas: Mapping[str, int], progress: Callable[[float], None]
    ) -> Executable:
        """Allocates `arenas` bytes for each storage, and streams the weights in."""

    def compile_ahead(self, launches: Sequence[Launch[K]]) -> Pauses:
        """Does the part of `build` that allocates nothing, so that a later `build` finds it done."""
        yield from ()

    @abstractmethod
    def available_bytes(self) -> int:
        """How much a plan may allocate."""

    @abstractmethod
    def measure_peaks(self, config: Config) -> Peaks: ...

    def is_awake(self) -> bool:
        """Whether the device is known to be as quick now as it was at `note_awake`."""
        return False

    def note_awake(self) -> None:
        """Notes the pace of a device that has just been at work for long enough to reach its full clock."""

    def upload_layout(self, dtype: DType) -> Layout:
        """Where host arrays arrive: unpacked, and floats as fp32."""
        return Layout(Element.of(dtype))

    def download_layout(self, y: Tensor) -> Layout:
        """Where host arrays are read from: unpacked, and floats as fp32."""
        return Layout(Element.of(y.dtype))

    def footprint(self, shape: Shape, layout: Layout) -> int:
        return layout.nbytes(shape)

    def view_offset(self, copy: Copy, source: Layout, target: Layout) -> int | None:
        """The byte offset at which the result of `copy` already lies in its input, if it does."""
        x, y = copy.x.shape, copy.y.shape
        if not copy.is_contiguous or source.element != target.element:
            return None
        if not source.storage == target.storage == "buffer":
            return None
        if not (source.is_row_major(x) and target.is_row_major(y)):
            inner, group = prod(x[1:]), prod(x[1:]) * source.pack
            whole_groups = copy.y.size % group == 0 or copy.offset + copy.y.size == copy.x.size
            if source.pack != target.pack or prod(y[1:]) != inner or copy.offset % group or not whole_groups:
                return None
        offset = copy.offset * source.element.size
        return None if offset % self.view_alignment else offset
