"""The Vulkan engine. Importing it loads neither the `vulkan` package nor a driver."""

from typing import Any

from ..config import Config
from ..ir.backend import Backend, Device, Unavailable
from ..support.errors import InputError


def devices() -> list[Device]:
    try:
        from .instance import adapters

        return [adapter.capabilities.describe() for adapter in adapters()]
    except Unavailable:
        return []


def open_backend(config: Config) -> Backend[Any]:
    from .backend import VulkanBackend
    from .instance import adapters

    found = adapters()
    if config.device is not None and config.device >= len(found):
        known = "; ".join(f"{index}: {adapter.capabilities.name}" for index, adapter in enumerate(found))
        raise InputError(f"device={config.device}: there is no such Vulkan device. Choose from {known}.")
    if config.coopmat == "on" and config.shared == "off":
        raise InputError("coopmat=on cannot go with shared=off: cooperative matrices are fed from shared memory.")
    backend = VulkanBackend(found[config.device or 0])
    backend.device.require(config)
    return backend
