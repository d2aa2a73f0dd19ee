"""An open device. All backends of a process share it, until it is lost."""

import atexit
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from time import perf_counter
from typing import Any

from .adapter import Adapter
from .api import DeviceLost, Handle, attempting, check, ffi, raw, vk
from .instance import raise_validation_messages, validation_messages
from .pipelines import Pipelines

_PATIENCE_S = {False: 60.0, True: 1800.0}  # for one submit, by whether the driver is software
_POLLING_S = 0.01  # waking a sleeping thread can take longer than a small model does
_WAIT_SLICE_NS = 100_000_000  # between slices, Python sees Ctrl-C

_contexts: dict[Adapter, "Context"] = {}
_opening = threading.Lock()


def context_of(adapter: Adapter) -> "Context":
    with _opening:
        if adapter not in _contexts or _contexts[adapter].lost:
            with attempting(f"opening {adapter.capabilities.name}"):
                _contexts[adapter] = Context(adapter)
        return _contexts[adapter]


@atexit.register
def _save_caches() -> None:
    for context in _contexts.values():
        if not context.lost:
            context.pipelines.disk.save()


class Context:
    def __init__(self, adapter: Adapter) -> None:
        self.adapter = adapter
        self.device = adapter.create_device()
        self.pipelines = Pipelines(self.device, adapter)
        self.patience_s = _PATIENCE_S[adapter.capabilities.software]
        self.lost: DeviceLost | None = None
        self.allocated_bytes = 0  # all device memory that is held, staging included
        self._queue = vk.vkGetDeviceQueue(self.device, adapter.queue_family, 0)
        self._fences = ffi.new("VkFence[]", [vk.vkCreateFence(self.device, vk.VkFenceCreateInfo(), None)])
        self._submit = ffi.new("VkSubmitInfo*", {"sType": vk.VK_STRUCTURE_TYPE_SUBMIT_INFO})
        self._lock = threading.Lock()
        self._released: deque[ExitStack] = deque()
        self._polling_s = 0.0 if adapter.capabilities.software else _POLLING_S
        self._pending = False
        self._users: set[ExitStack] = set()

    def execute(self, command_buffers: Sequence[Handle]) -> None:
        """Submits the command buffers together, and waits for them."""
        array = ffi.new("VkCommandBuffer[]", command_buffers)
        with self._lock:
            if self.lost:
                raise self.lost.with_traceback(None)
            self._settle()
            self._submit.commandBufferCount, self._submit.pCommandBuffers = len(array), array
            self._pending = True
            if result := raw.vkQueueSubmit(self._queue, 1, self._submit, self._fences[0]):
                self._pending = False
                self.check(result)
            self._settle()
        if self._released:
            self._destroy_released()
        if validation_messages:
            raise_validation_messages()

    def _settle(self) -> None:
        """Waits for the submit in flight, which may be one whose own wait was interrupted."""
        if not self._pending:
            return
        started, fence, not_ready = perf_counter(), self._fences[0], vk.VK_NOT_READY
        while (result := raw.vkGetFenceStatus(self.device, fence)) == not_ready:
            if perf_counter() - started > self._polling_s:
                break
        while result in (not_ready, vk.VK_TIMEOUT):
            result = raw.vkWaitForFences(self.device, 1, self._fences, 1, _WAIT_SLICE_NS)
            if result == vk.VK_TIMEOUT and perf_counter() - started > self.patience_s:
                self.lost = DeviceLost(f"The Vulkan device did not answer for {self.patience_s:g} seconds.")
                raise self.lost
        self._pending = False
        if result := result or raw.vkResetFences(self.device, 1, self._fences):
            self.check(result)

    def check(self, result: int, activity: str = "running") -> None:
        """For every call that can report a lost device, so that the next model opens a new one."""
        try:
            with attempting(activity):
                check(result)
        except DeviceLost as error:
            self.lost = error
            raise

    def join(self) -> ExitStack:
        """Registers a user of the device, and returns the stack that will destroy its objects."""
        cleanup = ExitStack()
        self._users.add(cleanup)
        return cleanup

    def leave(self, cleanup: ExitStack) -> None:
        """Destroys a user's objects. If the garbage collector calls this during a submit, they go when that ends."""
        self._released.append(cleanup)
        self._destroy_released()

    def _destroy_released(self) -> None:
        while self._released and self._lock.acquire(blocking=False):
            try:
                while self._released:
                    self._destroy(self._released.popleft())
            finally:
                self._lock.release()

    def _destroy(self, cleanup: ExitStack) -> None:
        """Only once the device is done with a user's objects. A lost device goes with its last user."""
        if not self.lost:
            with suppress(DeviceLost):
                self._settle()
        if self._pending and raw.vkGetFenceStatus(self.device, self._fences[0]) == vk.VK_NOT_READY:
            return  # it hangs, and may still touch them: they and the device are given up
        cleanup.close()
        self._users.remove(cleanup)
        if self.lost and not self._users:
            self.pipelines.close()
            vk.vkDestroyFence(self.device, self._fences[0], None)
            vk.vkDestroyDevice(self.device, None)


class Scope:
    """Owns Vulkan objects, and destroys them together, last first."""

    def __init__(self, context: Context) -> None:
        self.context, self.device = context, context.device
        self._cleanup: ExitStack | None = context.join()

    def create(self, kind: str, info: Any) -> Handle:
        """`vkCreate<kind>`."""
        handle = getattr(vk, f"vkCreate{kind}")(self.device, info, None)
        self.defer(getattr(raw, f"vkDestroy{kind}"), self.device, handle, ffi.NULL)
        return handle

    def defer(self, function: Callable[..., object], *arguments: object) -> None:
        assert self._cleanup is not None
        self._cleanup.callback(function, *arguments)

    def close(self) -> None:
        if self._cleanup is not None:
            cleanup, self._cleanup = self._cleanup, None
            self.context.leave(cleanup)
