"""Moves bytes between the host and any buffer or image: directly where memory is mapped, else through staging."""

import numpy as np

from ..ir.tensor import Array
from ..support.copying import copy_into
from .api import Handle, ffi, raw, vk
from .commands import COPIES, GENERAL, HOST, SHADERS, UNDEFINED, Commands
from .context import Scope
from .memory import Buffer, Image, Region, Use

_STAGING_BYTES = 16 << 20
_NOTHING: Array = np.empty(0, np.uint8)
_DEVICE = (SHADERS[0] | COPIES[0], SHADERS[1] | COPIES[1])


class Transfers:
    """Writes to buffers are gathered, and take effect at `finish`."""

    def __init__(self, scope: Scope, pool: Handle) -> None:
        self._context = scope.context
        self._commands = Commands(scope, pool)
        self._staging: tuple[Scope, Buffer] | None = None
        self._host = _NOTHING  # all of staging
        self._waiting: list[tuple[int, Region]] = []  # with their offsets in staging
        self._filled = 0

    def write(self, target: Region | Image, data: Array) -> None:
        if isinstance(target, Image):
            self._write_image(target, data)
        elif target.block.host is not None:
            target.block.invalidate()
            target.block.host[target.offset : target.offset + len(data)] = data
            target.block.flush()
        else:
            for start in range(0, len(data), _STAGING_BYTES):
                piece = data[start : start + _STAGING_BYTES]
                self._stage(piece, Region(target.block, target.offset + start, len(piece)))

    def read(self, source: Region | Image) -> Array:
        """The result is valid until the next transfer."""
        if isinstance(source, Region) and source.block.host is not None:
            source.block.invalidate()
            return source.block.host[source.offset : source.offset + source.nbytes]
        staging, host = self._room(source.shape.nbytes if isinstance(source, Image) else source.nbytes)
        with self._commands.recording() as commands:
            if isinstance(source, Image):
                layout, texels = vk.VK_IMAGE_LAYOUT_TRANSFER_SRC_OPTIMAL, source.whole_copy()
                commands.barrier(_DEVICE, COPIES, [source], (GENERAL, layout))
                raw.vkCmdCopyImageToBuffer(commands.handle, source.handle, layout, staging.handle, 1, texels)
                commands.barrier(COPIES, _DEVICE, [source], (layout, GENERAL))
            else:
                commands.barrier(_DEVICE, COPIES)
                region = ffi.new("VkBufferCopy*", (source.offset, 0, source.nbytes))
                raw.vkCmdCopyBuffer(commands.handle, source.block.handle, staging.handle, 1, region)
            commands.barrier(COPIES, HOST)
        commands.execute()
        staging.invalidate()
        return host

    def finish(self) -> None:
        if not (self._waiting and self._staging):
            return
        waiting, self._waiting, self._filled = self._waiting, [], 0
        staging = self._staging[1]
        staging.flush()
        with self._commands.recording() as commands:
            commands.barrier(_DEVICE, COPIES)
            for offset, target in waiting:
                region = ffi.new("VkBufferCopy*", (offset, target.offset, target.nbytes))
                raw.vkCmdCopyBuffer(commands.handle, staging.handle, target.block.handle, 1, region)
            commands.barrier(COPIES, _DEVICE)
        commands.execute()

    def free_staging(self) -> None:
        if self._staging:
            self._staging[0].close()
            self._staging, self._host = None, _NOTHING

    def _stage(self, data: Array, target: Region) -> None:
        if self._filled + len(data) > len(self._host):
            self._room(min(2 * self._filled + len(data), _STAGING_BYTES))  # it grows while it keeps filling up
        copy_into(self._host[self._filled : self._filled + len(data)], data)
        self._waiting.append((self._filled, target))
        self._filled += len(data)

    def _write_image(self, image: Image, data: Array) -> None:
        staging, host = self._room(image.shape.nbytes)
        np.copyto(host[: len(data)], data)
        staging.flush()
        with self._commands.recording() as commands:
            layout = vk.VK_IMAGE_LAYOUT_TRANSFER_DST_OPTIMAL
            commands.barrier(_DEVICE, COPIES, [image], (UNDEFINED, layout))
            raw.vkCmdCopyBufferToImage(commands.handle, staging.handle, image.handle, layout, 1, image.whole_copy())
            commands.barrier(COPIES, _DEVICE, [image], (layout, GENERAL))
        commands.execute()

    def _room(self, nbytes: int) -> tuple[Buffer, Array]:
        self.finish()
        if self._staging is None or self._staging[1].nbytes < nbytes:
            self.free_staging()
            scope = Scope(self._context)
            try:
                self._staging = scope, Buffer(scope, nbytes, Use.DOWNLOAD)
            except BaseException:
                scope.close()
                raise
        staging = self._staging[1]
        assert staging.host is not None
        self._host = staging.host
        return staging, self._host[:nbytes]
