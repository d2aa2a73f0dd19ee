"""Blocks of device memory, and the buffers and images that lie in them."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import numpy as np

from ..ir.backend import OutOfMemory
from ..ir.tensor import Array
from ..support.units import format_bytes
from .adapter import TEXEL_FORMATS, MemoryType
from .api import Handle, attempting, chain, check, ffi, vk
from .context import Context, Scope
from .kernels.placement import ImageShape

_LOCAL, _VISIBLE = vk.VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT, vk.VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT
_COHERENT, _CACHED = vk.VK_MEMORY_PROPERTY_HOST_COHERENT_BIT, vk.VK_MEMORY_PROPERTY_HOST_CACHED_BIT
_ORDINARY = _LOCAL | _VISIBLE | _COHERENT | _CACHED
WHOLE_IMAGE = (vk.VK_IMAGE_ASPECT_COLOR_BIT, 0, 1, 0, 1)


class Use(Enum):
    DEVICE = auto()
    UPLOAD = auto()
    DOWNLOAD = auto()  # also staging, in both directions


# The flags that a memory type must have, and those it should have.
_FLAGS = {
    Use.DEVICE: (_LOCAL, _LOCAL),
    Use.UPLOAD: (_VISIBLE, _VISIBLE | _COHERENT | _LOCAL),  # the host writes such memory quickly, but cannot read it so
    Use.DOWNLOAD: (_VISIBLE, _VISIBLE | _COHERENT | _CACHED),
}
_UNIFIED_FLAGS = (_LOCAL, _ORDINARY)


def _memory_type(context: Context, allowed: int, use: Use, nbytes: int) -> MemoryType:
    unified = use is Use.DEVICE and context.adapter.capabilities.unified_memory
    needed, wanted = _UNIFIED_FLAGS if unified else _FLAGS[use]

    def merit(option: MemoryType) -> tuple[bool, bool, bool, int]:
        differences = option.flags ^ wanted
        roomy = nbytes < option.heap_bytes // 4  # mappable device memory may be a window of 256 MiB
        return option.flags & needed == needed, roomy, not differences & _CACHED, -differences.bit_count()

    options = [item for item in context.adapter.memory_types if allowed >> item.index & 1]
    return max((option for option in options if not option.flags & ~_ORDINARY), key=merit)


def _check_size(nbytes: int, limit: int) -> None:
    if nbytes > limit:
        raise OutOfMemory(f"The device allocates {format_bytes(limit)} at once, and {format_bytes(nbytes)} are needed.")


class Block:
    """One allocation. `host` is its bytes, where the host may touch them."""

    def __init__(self, scope: Scope, nbytes: int, allowed_types: int, use: Use, mapped: bool) -> None:
        context, self._device = scope.context, scope.device
        memory_type = _memory_type(context, allowed_types, use, nbytes)
        _check_size(nbytes, min(context.adapter.max_allocation_bytes, memory_type.heap_bytes))
        info = vk.VkMemoryAllocateInfo(allocationSize=nbytes, memoryTypeIndex=memory_type.index)
        with attempting(f"allocating {format_bytes(nbytes)}"):
            self.memory = vk.vkAllocateMemory(scope.device, info, None)
        context.allocated_bytes += nbytes
        scope.defer(self._free, context, nbytes)
        self.host: Array | None = None
        self._coherent = bool(memory_type.flags & _COHERENT)
        if mapped and memory_type.flags & _VISIBLE:
            self.host = np.frombuffer(vk.vkMapMemory(scope.device, self.memory, 0, nbytes, 0), np.uint8)

    def _free(self, context: Context, nbytes: int) -> None:
        self.host = None
        vk.vkFreeMemory(self._device, self.memory, None)
        context.allocated_bytes -= nbytes

    def flush(self) -> None:
        """Call it after the host wrote."""
        if not self._coherent:
            vk.vkFlushMappedMemoryRanges(self._device, 1, [self._everything()])

    def invalidate(self) -> None:
        """Call it before the host reads, or changes a part."""
        if not self._coherent:
            vk.vkInvalidateMappedMemoryRanges(self._device, 1, [self._everything()])

    def _everything(self) -> Any:
        return vk.VkMappedMemoryRange(memory=self.memory, size=2**64 - 1)


class Buffer(Block):
    """A block that one VkBuffer covers."""

    def __init__(self, scope: Scope, nbytes: int, use: Use) -> None:
        usage = (
            vk.VK_BUFFER_USAGE_STORAGE_BUFFER_BIT
            | vk.VK_BUFFER_USAGE_TRANSFER_SRC_BIT
            | vk.VK_BUFFER_USAGE_TRANSFER_DST_BIT
        )
        self.nbytes = nbytes
        _check_size(nbytes, scope.context.adapter.max_allocation_bytes)
        with attempting(f"allocating {format_bytes(nbytes)}"):
            self.handle = scope.create("Buffer", vk.VkBufferCreateInfo(size=nbytes, usage=usage))
            needs = vk.vkGetBufferMemoryRequirements(scope.device, self.handle)
            mapped = use is not Use.DEVICE or scope.context.adapter.capabilities.unified_memory
            super().__init__(scope, needs.size, needs.memoryTypeBits, use, mapped)
            vk.vkBindBufferMemory(scope.device, self.handle, self.memory, 0)


def borrow(scope: Scope, host: Array) -> Handle:
    """A buffer for copies into `host`, whose start and size are multiples of the device's `host_alignment`."""
    device, pointer = scope.device, ffi.from_buffer(host)
    kind = vk.VK_EXTERNAL_MEMORY_HANDLE_TYPE_HOST_ALLOCATION_BIT_EXT
    scope.defer(ffi.release, pointer)  # this keeps the memory until the device has let go of it
    name, offer = "vkGetMemoryHostPointerPropertiesEXT", vk.VkMemoryHostPointerPropertiesEXT()
    query = ffi.cast(f"PFN_{name}", vk.lib.vkGetDeviceProcAddr(device, name.encode()))
    check(query(device, kind, pointer, ffi.addressof(offer)))
    external, usage = [vk.VkExternalMemoryBufferCreateInfo(handleTypes=kind)], vk.VK_BUFFER_USAGE_TRANSFER_DST_BIT
    buffer = scope.create("Buffer", vk.VkBufferCreateInfo(pNext=chain(external), size=host.nbytes, usage=usage))
    allowed = offer.memoryTypeBits & vk.vkGetBufferMemoryRequirements(device, buffer).memoryTypeBits
    types = [item for item in scope.context.adapter.memory_types if allowed >> item.index & 1]
    if not (coherent := [item.index for item in types if item.flags & _COHERENT]):
        raise vk.VkErrorInvalidExternalHandle
    imported = [vk.VkImportMemoryHostPointerInfoEXT(handleType=kind, pHostPointer=pointer)]
    info = vk.VkMemoryAllocateInfo(pNext=chain(imported), allocationSize=host.nbytes, memoryTypeIndex=coherent[0])
    memory = vk.vkAllocateMemory(device, info, None)
    scope.defer(vk.vkFreeMemory, device, memory, None)
    vk.vkBindBufferMemory(device, buffer, memory, 0)
    return buffer


@dataclass(frozen=True)
class Region:
    """Bytes of a buffer."""

    block: Buffer
    offset: int
    nbytes: int


class Image:
    """It takes turns in its memory with other images, so its contents start undefined at every write."""

    def __init__(self, scope: Scope, shape: ImageShape) -> None:
        self.shape = shape
        self.handle = scope.create("Image", _image_info(shape))
        needs = vk.vkGetImageMemoryRequirements(scope.device, self.handle)
        self.nbytes: int = needs.size
        self.alignment: int = needs.alignment
        self.allowed_types: int = needs.memoryTypeBits

    def bind(self, scope: Scope, block: Block, offset: int) -> None:
        self.block, self.offset = block, offset + -offset % self.alignment
        vk.vkBindImageMemory(scope.device, self.handle, block.memory, self.offset)
        info = vk.VkImageViewCreateInfo(
            image=self.handle,
            viewType=vk.VK_IMAGE_VIEW_TYPE_2D,
            format=TEXEL_FORMATS[self.shape.texel_bytes],
            subresourceRange=WHOLE_IMAGE,
        )
        self.view: Handle = scope.create("ImageView", info)

    def whole_copy(self) -> Any:
        """The region that copies all texels to or from the start of a buffer."""
        subresource = (vk.VK_IMAGE_ASPECT_COLOR_BIT, 0, 0, 1)
        extent = (self.shape.width, self.shape.height, 1)
        return ffi.new("VkBufferImageCopy*", {"imageSubresource": subresource, "imageExtent": extent})


def _image_info(shape: ImageShape) -> Any:
    return vk.VkImageCreateInfo(
        imageType=vk.VK_IMAGE_TYPE_2D,
        format=TEXEL_FORMATS[shape.texel_bytes],
        extent=(shape.width, shape.height, 1),
        mipLevels=1,
        arrayLayers=1,
        samples=vk.VK_SAMPLE_COUNT_1_BIT,
        tiling=vk.VK_IMAGE_TILING_OPTIMAL,
        usage=vk.VK_IMAGE_USAGE_STORAGE_BIT
        | vk.VK_IMAGE_USAGE_SAMPLED_BIT
        | vk.VK_IMAGE_USAGE_TRANSFER_SRC_BIT
        | vk.VK_IMAGE_USAGE_TRANSFER_DST_BIT,
    )
