"""Large results, which the device copies straight into the array that the caller gets.

Copying one out of mapped memory takes the host longer than the GPU takes for the whole model. The arrays are ordinary
memory that the device borrows, so they outlive it.
"""

import mmap
import weakref
from collections.abc import Callable
from functools import partial

import numpy as np

from ..ir.tensor import Array, round_up
from .api import Handle, ffi, raw, vk
from .commands import COPIES, HOST, SHADERS, Commands
from .context import Scope
from .memory import Region, borrow

_MOST_LANDINGS = 2  # a caller's loop holds one result while it gets the next


class Landing:
    """Host memory, and the recorded copy of one region into it."""

    def __init__(self, scope: Scope, pool: Handle, source: Region) -> None:
        alignment = scope.context.adapter.capabilities.host_alignment
        size = round_up(source.nbytes, alignment)
        self._pages, self._nbytes = mmap.mmap(-1, size + alignment, access=mmap.ACCESS_COPY), source.nbytes
        whole = np.frombuffer(self._pages, np.uint8)
        self._start = -whole.ctypes.data % alignment
        target = borrow(scope, whole[self._start :][:size])
        self.commands = Commands(scope, pool)
        with self.commands.recording() as commands:
            commands.barrier(SHADERS, COPIES)
            region = ffi.new("VkBufferCopy*", (source.offset, 0, source.nbytes))
            raw.vkCmdCopyBuffer(commands.handle, source.block.handle, target, 1, region)
            commands.barrier(COPIES, HOST)
        self.lent: Callable[[], Array | None] = lambda: None

    def lend(self) -> Array:
        """Returns the bytes that `commands` copied. They must not run again while anyone holds those."""
        result = np.frombuffer(self._pages, np.uint8, self._nbytes, self._start)
        self.lent = weakref.ref(result)  # every view keeps it alive
        return result


class Result:
    """The landings of one region."""

    def __init__(self, scope: Scope, pool: Handle, source: Region) -> None:
        self._new_landing = partial(Landing, scope, pool, source)
        self._landings: list[Landing] = []
        self._room = _MOST_LANDINGS

    def free_landing(self) -> Landing | None:
        """Returns one that no earlier result still has.

        There is none while the caller holds too many of those, or if the driver takes no more of the host's memory.
        """
        free = next((landing for landing in self._landings if landing.lent() is None), None)
        if free is None and len(self._landings) < self._room:
            try:
                self._landings.append(free := self._new_landing())
            except (vk.VkError, OSError):
                self._room = 0
        return free
