"""Recording command buffers."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from .api import Handle, check, ffi, raw, vk
from .context import Scope
from .memory import WHOLE_IMAGE, Image

_COMPUTE = vk.VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT
_SHADER_WRITE = vk.VK_ACCESS_SHADER_WRITE_BIT

# Stages with the accesses in them.
SHADERS = (_COMPUTE, vk.VK_ACCESS_SHADER_READ_BIT | _SHADER_WRITE)
COPIES = (vk.VK_PIPELINE_STAGE_TRANSFER_BIT, vk.VK_ACCESS_TRANSFER_READ_BIT | vk.VK_ACCESS_TRANSFER_WRITE_BIT)
HOST = (vk.VK_PIPELINE_STAGE_HOST_BIT, vk.VK_ACCESS_HOST_READ_BIT | vk.VK_ACCESS_HOST_WRITE_BIT)
UNDEFINED, GENERAL = vk.VK_IMAGE_LAYOUT_UNDEFINED, vk.VK_IMAGE_LAYOUT_GENERAL
_WRITES = _SHADER_WRITE | vk.VK_ACCESS_TRANSFER_WRITE_BIT
_QUEUE_FAMILY_IGNORED = 2**32 - 1


class Commands:
    """One command buffer."""

    def __init__(self, scope: Scope, pool: Handle) -> None:
        self._context = scope.context
        info = vk.VkCommandBufferAllocateInfo(commandPool=pool, commandBufferCount=1)
        self.handle = vk.vkAllocateCommandBuffers(scope.device, info)[0]

    @contextmanager
    def recording(self) -> Iterator["Commands"]:
        vk.vkBeginCommandBuffer(self.handle, vk.VkCommandBufferBeginInfo())
        yield self
        check(raw.vkEndCommandBuffer(self.handle))

    def execute(self, following: Iterable["Commands"] = ()) -> None:
        """Runs these commands and then the `following`, in one submit, and waits."""
        self._context.execute([self.handle, *(commands.handle for commands in following)])

    def barrier(
        self,
        before: tuple[int, int],
        after: tuple[int, int],
        images: Iterable[Image] = (),
        layouts: tuple[int, int] = (UNDEFINED, GENERAL),
    ) -> None:
        """Orders all memory, and changes the layout of `images`. By default they lose their contents."""
        access = {"srcAccessMask": before[1] & _WRITES, "dstAccessMask": after[1]}
        memory = ffi.new("VkMemoryBarrier*", {"sType": vk.VK_STRUCTURE_TYPE_MEMORY_BARRIER, **access})
        transition = {
            "sType": vk.VK_STRUCTURE_TYPE_IMAGE_MEMORY_BARRIER,
            "oldLayout": layouts[0],
            "newLayout": layouts[1],
            "srcQueueFamilyIndex": _QUEUE_FAMILY_IGNORED,
            "dstQueueFamilyIndex": _QUEUE_FAMILY_IGNORED,
            "subresourceRange": WHOLE_IMAGE,
            **access,
        }
        changes = ffi.new("VkImageMemoryBarrier[]", [{**transition, "image": image.handle} for image in images])
        raw.vkCmdPipelineBarrier(self.handle, before[0], after[0], 0, 1, memory, 0, ffi.NULL, len(changes), changes)

    def dispatch(self, pipeline: Handle, layout: Handle, descriptors: Any, pushed: Sequence[int], groups: int) -> None:
        point, values = vk.VK_PIPELINE_BIND_POINT_COMPUTE, ffi.new("int32_t[32]", pushed)
        raw.vkCmdBindPipeline(self.handle, point, pipeline)
        raw.vkCmdBindDescriptorSets(self.handle, point, layout, 0, 1, descriptors, 0, ffi.NULL)
        raw.vkCmdPushConstants(self.handle, layout, vk.VK_SHADER_STAGE_COMPUTE_BIT, 0, ffi.sizeof(values), values)
        raw.vkCmdDispatch(self.handle, groups, 1, 1)

    def timestamp(self, pool: Handle, query: int) -> None:
        """Taken when everything before it is done."""
        raw.vkCmdWriteTimestamp(self.handle, vk.VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, pool, query)


def command_pool(scope: Scope) -> Handle:
    info = vk.VkCommandPoolCreateInfo(
        flags=vk.VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT, queueFamilyIndex=scope.context.adapter.queue_family
    )
    return scope.create("CommandPool", info)
