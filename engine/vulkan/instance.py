"""The process's one Vulkan instance, and the devices on it."""

import os
import threading
from dataclasses import replace
from functools import cache
from typing import Any

from ..support.errors import EngineError, refuse_fork
from .adapter import Adapter, probe
from .api import Handle, chain, text, vk
from .loader import DRIVER_VARIABLES, find_swiftshader, unavailable

VALIDATION_VARIABLE = "LAYERSCOPE_VULKAN_VALIDATION"
_VALIDATION_LAYER = "VK_LAYER_KHRONOS_validation"
_PORTABILITY = "VK_KHR_portability_enumeration"
_PREFERENCE = ("discrete", "integrated", "virtual", "other", "software")

validation_messages: list[str] = []
_opening = threading.Lock()
_first_user = cache(os.getpid)


def raise_validation_messages() -> None:
    if validation_messages:
        report = "\n".join(validation_messages[:3])
        validation_messages.clear()
        raise EngineError(f"The Vulkan validation layer objects:\n{report}")


def adapters() -> list[Adapter]:
    """The usable devices, best first. Raises `Unavailable` if there is none."""
    refuse_fork(_first_user(), "Vulkan")
    with _opening:
        found = _adapters()
    if not found:
        raise unavailable("No device with Vulkan 1.1 was found.")
    return found


@cache
def _adapters() -> list[Adapter]:
    found = _enumerate()
    if not found and not any(map(os.environ.get, DRIVER_VARIABLES)) and (manifest := find_swiftshader()):
        os.environ.update(dict.fromkeys(DRIVER_VARIABLES, str(manifest)))
        found = _enumerate()
    found.sort(key=lambda adapter: _PREFERENCE.index(adapter.capabilities.kind))
    for index, adapter in enumerate(found):
        adapter.capabilities = replace(adapter.capabilities, index=index)
    return found


def _enumerate() -> list[Adapter]:
    try:
        instance = _create_instance()
        probed = [probe(instance, physical) for physical in vk.vkEnumeratePhysicalDevices(instance)]
    except (vk.VkError, vk.VkException):
        return []
    return [adapter for adapter in probed if adapter]


def _create_instance() -> Handle:
    offered = {text(extension.extensionName) for extension in vk.vkEnumerateInstanceExtensionProperties(None)}
    extensions = [_PORTABILITY] if _PORTABILITY in offered else []
    layers, structures = [], []
    if os.environ.get(VALIDATION_VARIABLE):
        if _VALIDATION_LAYER not in {text(layer.layerName) for layer in vk.vkEnumerateInstanceLayerProperties()}:
            raise EngineError(f"{VALIDATION_VARIABLE} is set, but {_VALIDATION_LAYER} is not installed.")
        layers.append(_VALIDATION_LAYER)
        extensions += ["VK_EXT_debug_utils", "VK_EXT_validation_features"]
        enabled = [vk.VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT]
        structures.append(vk.VkValidationFeaturesEXT(pEnabledValidationFeatures=enabled))
        os.environ.setdefault("VK_LAYER_SYNCVAL_SHADER_ACCESSES_HEURISTIC", "1")  # newer layers skip shaders otherwise
    application = vk.VkApplicationInfo(pApplicationName="Layerscope", apiVersion=vk.VK_MAKE_VERSION(1, 1, 0))
    info = vk.VkInstanceCreateInfo(
        pNext=chain(structures),
        flags=vk.VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR if _PORTABILITY in offered else 0,
        pApplicationInfo=application,
        ppEnabledLayerNames=layers,
        ppEnabledExtensionNames=extensions,
    )
    instance = vk.vkCreateInstance(info, None)
    if layers:
        _listen(instance)
    return instance


def _listen(instance: Handle) -> None:
    def collect(severity: int, kind: int, message: Any, user: Any) -> int:
        validation_messages.append(text(message.pMessage))
        return 0

    info = vk.VkDebugUtilsMessengerCreateInfoEXT(
        messageSeverity=vk.VK_DEBUG_UTILS_MESSAGE_SEVERITY_WARNING_BIT_EXT
        | vk.VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT,
        messageType=vk.VK_DEBUG_UTILS_MESSAGE_TYPE_VALIDATION_BIT_EXT
        | vk.VK_DEBUG_UTILS_MESSAGE_TYPE_PERFORMANCE_BIT_EXT,
        pfnUserCallback=collect,
    )
    vk.vkGetInstanceProcAddr(instance, "vkCreateDebugUtilsMessengerEXT")(instance, info, None)
