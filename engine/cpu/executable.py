"""A plan as plain data, over one block of memory that holds its weights and its arena."""

import mmap
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache, partial
from itertools import accumulate
from math import prod
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from ..ir.backend import Executable, Launch, OutOfMemory, Slot
from ..ir.layouts import Element, decode, encode
from ..ir.stored import Stored, Values, convert_into
from ..ir.tensor import Array, round_up
from ..support.copying import copy_into
from ..support.errors import EngineError
from ..support.usage import has_fine_thread_clock
from .library import interface
from .recipe import ALIGNMENT, CpuKernel, Region

_HUGE_PAGE = 2 << 20
_WORTH_BORROWING = 1 << 16  # bytes; a smaller array is as quickly copied

_this_process = cache(os.getpid)  # every inference asks, and a system call is a twentieth of a tiny one
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_this_process.cache_clear)


def allocate(nbytes: int) -> Array:
    """Zeros, on huge pages where the system has them. Pages take no memory until they are written."""
    huge = nbytes >= _HUGE_PAGE // 2 and hasattr(mmap, "MADV_HUGEPAGE")
    size = round_up(nbytes, _HUGE_PAGE) + _HUGE_PAGE if huge else max(nbytes, 1)
    try:
        pages = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
    except (OSError, OverflowError, ValueError) as error:
        raise OutOfMemory(f"{nbytes:,} bytes of memory cannot be allocated: {error}.", arena="buffer") from None
    memory = np.frombuffer(pages, np.uint8)
    if huge:
        with suppress(OSError):
            pages.madvise(mmap.MADV_HUGEPAGE)
        memory = memory[-memory.ctypes.data % _HUGE_PAGE :]
    return memory[:nbytes]


def _close(library: Any, process: int, _buffers: object, engine: Any) -> None:
    """Holds on to the buffers that the engine points into. A forked child has none of its threads to wait for."""
    if os.getpid() == process:
        library.layerscope_close(engine)


def _overlap(a: Slot, b: Slot) -> bool:
    return a.offset < b.offset + b.nbytes and b.offset < a.offset + a.nbytes


def _within(part: Slot, whole: Slot) -> bool:
    return whole.offset <= part.offset <= whole.offset + whole.nbytes - part.nbytes


def _is_plain(values: Array) -> bool:
    return values.flags.c_contiguous and values.flags.aligned


def _can_stand_in(values: Stored, slot: Slot) -> bool:
    """Only an arena has the room after a blob that a kernel may read."""
    in_an_arena = not values.raw.flags.owndata and values.raw.ctypes.data % ALIGNMENT == 0
    return in_an_arena and values.layout == slot.layout


class CpuExecutable(Executable):
    def __init__(
        self,
        library: Any,
        launches: Sequence[Launch[CpuKernel]],
        arenas: Mapping[str, int],
        progress: Callable[[float], None],
    ) -> None:
        ffi = interface()
        *starts, self._arena = accumulate((launch.kernel.weight_bytes for launch in launches), initial=0)
        self.memory = allocate(self._arena + sum(arenas.values()))
        self.allocated_bytes = self.memory.nbytes
        self.threads = max((launch.kernel.threads for launch in launches), default=1)
        self.leaves_out_waits = self.threads == 1 and has_fine_thread_clock()
        self._load_weights([launch.kernel for launch in launches], starts, progress)

        regions: list[tuple[int, int]] = []
        table, commands = [], 0
        for launch, start in zip(launches, starts, strict=True):
            own = [*map(self._region, (None, launch.output, launch.workspace))]  # in the order of `Region`
            own += [(start, launch.kernel.weight_bytes), *map(self._region, launch.inputs)]
            count = len(launch.kernel.commands) // ffi.sizeof("Command")
            table.append((commands, count, len(regions), len(own)))
            regions += own
            commands += count
        self.launches, self.regions = np.array(table, np.int64), np.array(regions, np.int64)
        self.commands = np.frombuffer(b"".join(launch.kernel.commands for launch in launches), np.int64).copy()

        self._library = library
        self._start_threads()
        self._run, self._no_times = library.layerscope_run, ffi.NULL
        self._plain: dict[Slot, Array | None] = {}
        self._scratch: Array = np.empty(0, np.uint8)  # for `peek`
        self._spares: list[Array] = []  # for `holding`
        self._written = [(x.output, x.workspace) if x.workspace else (x.output,) for x in launches]
        self._inputs = [launch.inputs for launch in launches]
        self._borrowable = self._find_borrowable(launches)
        self._borrowed: dict[Slot, Array] = {}
        self._lent = WeakKeyDictionary[Stored, Slot]()  # views of the arena

    def _find_borrowable(self, launches: Sequence[Launch[CpuKernel]]) -> dict[Slot, list[int]]:
        """The slots that every reader could as well read from a host array, each with its rows of `regions`."""
        rows: dict[Slot, list[int]] = {}
        for launch, (_, _, first, _) in zip(launches, self.launches, strict=True):
            for number, x in enumerate(launch.inputs if launch.kernel.reads_anywhere else ()):
                if x.parent is None and x.nbytes >= _WORTH_BORROWING:
                    rows.setdefault(x, []).append(first + Region.INPUTS + number)
        for launch in launches if rows else ():
            for x in launch.inputs:
                if x.parent is not None or not launch.kernel.reads_anywhere:
                    rows.pop(x.root, None)
        return rows

    def _start_threads(self) -> None:
        ffi, arrays = interface(), (self.launches, self.commands, self.regions, self.memory)
        buffers = [ffi.from_buffer(array.data) for array in arrays]
        engine = self._library.layerscope_open(*(ffi.cast("void*", buffer) for buffer in buffers), self.threads)
        if engine == ffi.NULL:
            raise EngineError(f"The system cannot start {self.threads} threads. Ask for fewer with threads=N.")
        self._process = os.getpid()
        self._engine: Any = ffi.gc(engine, partial(_close, self._library, self._process, buffers))

    def _region(self, slot: Slot | None) -> tuple[int, int]:
        return (0, 0) if slot is None else (self._arena + slot.offset, slot.nbytes)

    def _load_weights(self, kernels: list[CpuKernel], starts: list[int], progress: Callable[[float], None]) -> None:
        """One layer's originals at a time; the largest first, while the least else is resident."""
        done = 0
        for kernel, start in sorted(zip(kernels, starts, strict=True), key=lambda pair: -pair[0].weight_bytes):
            source, values = None, np.empty(0)
            for weights in kernel.weights:
                if weights.source is not source:
                    source, values = weights.source, weights.source.read()
                with np.errstate(all="ignore"):
                    weights.fill(values, self.memory[start + weights.offset :][: weights.nbytes])
            if kernel.weight_bytes:
                done += kernel.weight_bytes
                progress(done / self._arena)

    def _bytes(self, slot: Slot) -> Array:
        if self._engine is None:
            raise EngineError("The program is closed.")
        return self.memory[self._arena + slot.offset :][: slot.layout.nbytes(slot.shape)]

    def _array(self, slot: Slot) -> Array | None:
        """The slot as an ordinary array, if it is one."""
        if slot not in self._plain:
            layout = slot.layout
            plain = layout.is_row_major(slot.shape) and layout.element not in (Element.FP16, Element.BF16)
            self._plain[slot] = self._bytes(slot).view(layout.element.numpy).reshape(slot.shape) if plain else None
        return self._plain[slot]

    def write(self, slot: Slot, values: Array) -> None:
        if self._lent:
            self._detach([slot])
        if (array := self._array(slot)) is not None:
            copy_into(array, values)
        else:
            self._bytes(slot)[:] = encode(values, slot.layout)

    def borrow(self, slot: Slot, values: Array) -> None:
        """Attention reads a cache from the caller's array, since copying it would take longer than the kernel."""
        own = self._array(slot) if slot in self._borrowable else None
        if own is None or (values.dtype, values.shape) != (own.dtype, own.shape) or not _is_plain(values):
            self.write(slot, values)
        else:
            self._borrowed[slot] = values
            self.regions[self._borrowable[slot], 0] = values.ctypes.data - self.memory.ctypes.data

    def return_borrowed(self) -> None:
        while self._borrowed:
            slot, _ = self._borrowed.popitem()
            self.regions[self._borrowable[slot], 0] = self._arena + slot.offset

    def read(self, slot: Slot) -> Array:
        array = self._array(slot)
        if array is None:
            return decode(self._bytes(slot), slot.shape, slot.layout)
        return copy_into(np.empty(array.shape, array.dtype), array)

    def peek(self, slot: Slot) -> Array:
        layout = slot.layout
        if layout.element in (Element.FP16, Element.BF16):
            return self.read(slot)
        raw, size = self._bytes(slot), layout.element.size
        if not (lanes := slot.shape[0] % layout.pack):
            return raw.view(layout.element.numpy)
        # The last group has padding. Its other lanes are copied as one item a pixel, and into memory that is warm.
        whole, total = len(raw) - len(raw) // layout.groups(slot.shape), prod(slot.shape) * size
        if len(self._scratch) < total:
            self._scratch = np.empty(total, np.uint8)
        self._scratch[:whole] = raw[:whole]
        item = f"V{lanes * size}"
        self._scratch[whole:total].view(item)[:] = (
            raw[whole:].reshape(-1, layout.pack * size)[:, : lanes * size].view(item)[:, 0]
        )
        return self._scratch[:total].view(layout.element.numpy)

    def stored(self, slot: Slot) -> Values:
        if slot.layout.element is Element.INT32:
            return self.read(slot)
        view = Stored(self._bytes(slot), slot.shape, slot.layout)
        self._lent[view] = slot
        return view

    def store(self, slot: Slot, values: Values) -> None:
        if slot.layout.element is Element.INT32:
            super().store(slot, values)
        else:
            self._detach([slot])
            convert_into(Stored(self._bytes(slot), slot.shape, slot.layout), values)

    @contextmanager
    def holding(self, slot: Slot, values: Values, launches: range, results: Iterable[Slot]) -> Iterator[None]:
        """Points the launches at the values, if they do nothing else with the slot. That saves putting its own back."""
        written = [*results, *(x for launch in launches for x in self._written[launch])]
        reads = {
            self.launches[launch, 2] + Region.INPUTS + number: x
            for launch in launches
            for number, x in enumerate(self._inputs[launch])
            if _overlap(x, slot)
        }
        only_read = not any(_overlap(x, slot) for x in written) and all(_within(x, slot) for x in reads.values())
        if not only_read or slot.layout.element is Element.INT32:
            with super().holding(slot, values, launches, results):
                yield
            return
        spare = None
        if not (isinstance(values, Stored) and _can_stand_in(values, slot)):
            spare = self._spare(slot.nbytes)
            values = convert_into(Stored(spare, slot.shape, slot.layout), values)
        rows, raw = list(reads), values.raw
        own = self.regions[rows, 0]
        start = raw.ctypes.data - self.memory.ctypes.data
        self.regions[rows, 0] = [start + x.offset - slot.offset for x in reads.values()]
        try:
            yield
        finally:
            self.regions[rows, 0] = own
            if spare is not None:
                self._spares.append(spare)

    def _spare(self, nbytes: int) -> Array:
        """Returns memory for a blob outside the arena. It is used again, since new pages cost more than a copy."""
        size = round_up(nbytes, ALIGNMENT) + ALIGNMENT  # a kernel may read a little beyond a blob
        spare = self._spares.pop() if self._spares else None
        return spare if spare is not None and len(spare) >= size else allocate(size)

    def _detach(self, slots: Sequence[Slot]) -> None:
        for view, place in list(self._lent.items()):
            if any(_overlap(place, slot) for slot in slots):
                view.detach()
                del self._lent[view]

    def run(self, start: int, stop: int, times_ms: Array | None = None) -> None:
        if self._engine is None:
            raise EngineError("The program is closed.")
        if self._process != _this_process():  # a forked child has none of its parent's threads, and could wait for them
            self._start_threads()
        if not 0 <= start <= stop <= len(self.launches):
            raise IndexError(f"There are no launches {start} to {stop}.")
        if self._lent:
            self._detach([slot for slots in self._written[start:stop] for slot in slots])
        if times_ms is None:
            self._run(self._engine, start, stop, self._no_times)
        elif times_ms.dtype != np.float64 or len(times_ms) < stop:
            raise ValueError("The times need a float64 for each launch.")
        else:
            self._run(self._engine, start, stop, interface().from_buffer("double[]", times_ms.data, True))

    def close(self) -> None:
        if self._engine is not None:
            interface().release(self._engine)
        self._engine, self.memory = None, np.empty(0, np.uint8)
        self._plain.clear()
        self._spares.clear()
