"""The driver's pipeline cache, kept between processes.

Drivers trust cache data, and some crash on a damaged one. So the file is in the device's own folder, is named after
the driver's version, and starts with a checksum.
"""

import hashlib
from contextlib import suppress
from math import inf
from pathlib import Path
from time import monotonic

from ..support.errors import InputError
from ..support.files import write_with_folders
from .api import Handle, ffi, raw, vk

_MAX_BYTES = 128 << 20
_DIGEST_BYTES = hashlib.sha256().digest_size


class DiskCache:
    def __init__(self, device: Handle, path: Path) -> None:
        self._device, self._path = device, path
        self.changed = False
        self._saved_at = -inf
        data = self._read()
        self.stored_bytes = len(data)
        try:
            self.handle = self._create(data)
        except vk.VkError:
            self.handle = self._create(b"")

    def _read(self) -> bytes:
        with suppress(OSError):
            stored = self._path.read_bytes()
            if stored[:_DIGEST_BYTES] == hashlib.sha256(stored[_DIGEST_BYTES:]).digest():
                return stored[_DIGEST_BYTES:]
        return b""

    def _create(self, data: bytes) -> Handle:
        info = vk.VkPipelineCacheCreateInfo(initialDataSize=len(data), pInitialData=ffi.from_buffer(data))
        return vk.vkCreatePipelineCache(self._device, info, None)

    def save(self, unless_within_s: float = 0) -> None:
        """A cache that cannot be written only makes the next start slower."""
        if not self.changed or monotonic() - self._saved_at < unless_within_s:
            return
        self.changed, self._saved_at, size = False, monotonic(), ffi.new("size_t*")
        if raw.vkGetPipelineCacheData(self._device, self.handle, size, ffi.NULL) or size[0] == self.stored_bytes:
            return
        with suppress(OSError, InputError):
            if size[0] > _MAX_BYTES:  # a driver never forgets a pipeline, so the next process starts afresh
                self._path.unlink()
                return
            buffer = ffi.new("char[]", size[0])
            if raw.vkGetPipelineCacheData(self._device, self.handle, size, buffer) >= 0:
                self._write(bytes(ffi.buffer(buffer, size[0])))

    def _write(self, data: bytes) -> None:
        self.stored_bytes = len(data)
        write_with_folders(self._path, hashlib.sha256(data).digest() + data)
        for outdated in set(self._path.parent.glob("*.cache")) - {self._path}:
            outdated.unlink()
