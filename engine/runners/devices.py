"""The engines' devices. An engine's package is imported only when it is used: Vulkan's loads the system's loader."""

from importlib import import_module
from typing import Any

from ..config import ENGINES, Config
from ..ir.backend import Backend, Device, Unavailable
from ..model import evaluate as reference

_PACKAGES = {"cpu": "..cpu", "vulkan": "..vulkan", "ncnn": ".ncnn", "ncnn-vulkan": ".ncnn"}


def package_of(engine: str) -> Any:
    return import_module(_PACKAGES[engine], __package__)


def devices_of(engine: str) -> list[Device]:
    if engine == "reference":
        return [reference.DEVICE]
    package = package_of(engine)
    found: list[Device] = package.devices(engine) if engine.startswith("ncnn") else package.devices()
    return found


def all_devices() -> list[Device]:
    return [device for engine in ENGINES for device in devices_of(engine)]


def open_backend(config: Config) -> Backend[Any]:
    backend: Backend[Any] = package_of(config.engine).open_backend(config)
    return backend


def why_unavailable(engine: str) -> str | None:
    """If the engine has no device here: why, and how to get one."""
    if devices_of(engine):
        return None
    if engine == "ncnn-vulkan" and devices_of("ncnn"):
        return why_unavailable("vulkan") or "The installed ncnn package finds no Vulkan device."
    if engine.startswith("ncnn"):
        return "The ncnn package is not installed. Add it with: pip install ncnn"
    try:
        open_backend(Config(engine))
    except Unavailable as reason:
        return str(reason)
    return None
