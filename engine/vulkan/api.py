"""The `vulkan` package, and its failures as ours. Importing this raises `Unavailable` if there is no loader."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ..ir.backend import OutOfMemory
from ..support.errors import EngineError
from .loader import import_vulkan

vk: Any = import_vulkan()
ffi: Any = vk.ffi
raw: Any = vk.lib
"""The C functions themselves, for calls that are made often: they cost a tenth of the package's wrappers."""

Handle = Any


class DeviceLost(EngineError):
    """The device was reset or stopped answering. Nothing that was made on it works any more."""

    def __init__(self, what_happened: str) -> None:
        super().__init__(
            f"{what_happened} Start the run anew, which reopens the device. If it happens again, use a smaller "
            "input, close other programs that use the GPU, or update its driver."
        )


def check(result: int) -> None:
    if result:
        raise vk.exception_codes.get(result, vk.VkError)


@contextmanager
def attempting(activity: str) -> Iterator[None]:
    try:
        yield
    except (vk.VkErrorOutOfDeviceMemory, vk.VkErrorOutOfHostMemory, vk.VkErrorTooManyObjects) as error:
        raise OutOfMemory(f"The Vulkan device ran out of memory while {activity}.") from error
    except vk.VkErrorDeviceLost as error:
        raise DeviceLost(f"The Vulkan device was lost while {activity}.") from error
    except (vk.VkError, vk.VkException) as error:
        raise EngineError(f"The Vulkan driver failed while {activity}: {type(error).__name__}.") from error


def chain(structures: list[Any]) -> Any:
    """Links structures by `pNext`, and returns the first. The list must outlive the call that uses it."""
    following = ffi.NULL
    for structure in reversed(structures):
        structure.pNext, following = following, ffi.addressof(structure)
    return following


def text(characters: Any) -> str:
    return characters if isinstance(characters, str) else str(ffi.string(characters).decode(errors="replace"))
