"""Asks a physical device what it has. Nothing beyond Vulkan 1.1 is used unless it is found here."""

import os
import re
from dataclasses import dataclass
from typing import Any

from .api import Handle, chain, check, ffi, text, vk
from .capabilities import Capabilities, MatrixShape, Workaround

TEXEL_FORMATS = {
    2: vk.VK_FORMAT_R16_UINT,
    4: vk.VK_FORMAT_R32_UINT,
    8: vk.VK_FORMAT_R32G32_UINT,
    16: vk.VK_FORMAT_R32G32B32A32_UINT,
}
"""By size. Shaders decode the bits, so that one set of formats serves every precision."""

MEMORY_BUDGET = "VK_EXT_memory_budget"
SUBGROUP_CONTROL = "VK_EXT_subgroup_size_control"
_FLOAT16_INT8 = "VK_KHR_shader_float16_int8"
_MATRICES = "VK_KHR_cooperative_matrix"
_MEMORY_MODEL = "VK_KHR_vulkan_memory_model"
_HOST_MEMORY = "VK_EXT_external_memory_host"
_FLOAT_CONTROLS = "VK_KHR_shader_float_controls"
_ALWAYS_ENABLED = (MEMORY_BUDGET, _FLOAT_CONTROLS, _HOST_MEMORY, "VK_KHR_portability_subset")

# The features that we enable where they exist: the extension, if any, its structure, and the members.
_FEATURES = (
    (None, "VkPhysicalDevice16BitStorageFeatures", ("storageBuffer16BitAccess",)),
    (_FLOAT16_INT8, "VkPhysicalDeviceShaderFloat16Int8Features", ("shaderFloat16", "shaderInt8")),
    (_MEMORY_MODEL, "VkPhysicalDeviceVulkanMemoryModelFeatures", ("vulkanMemoryModel", "vulkanMemoryModelDeviceScope")),
    (_MATRICES, "VkPhysicalDeviceCooperativeMatrixFeaturesKHR", ("cooperativeMatrix",)),
    (SUBGROUP_CONTROL, "VkPhysicalDeviceSubgroupSizeControlFeatures", ("subgroupSizeControl", "computeFullSubgroups")),
)
_IMAGE_FEATURE = "shaderStorageImageWriteWithoutFormat"
# Enabled all together or not at all: the memory model without its device scope would forbid our atomics.
_MATRIX_FEATURES = {"cooperativeMatrix", "computeFullSubgroups", "vulkanMemoryModel", "vulkanMemoryModelDeviceScope"}
_HALF_FEATURES = {"shaderFloat16", "storageBuffer16BitAccess"}

_PROPERTIES = {
    "subgroup": (None, "VkPhysicalDeviceSubgroupProperties"),
    "allocation": (None, "VkPhysicalDeviceMaintenance3Properties"),
    "buffers": ("VK_KHR_maintenance4", "VkPhysicalDeviceMaintenance4Properties"),
    "driver": ("VK_KHR_driver_properties", "VkPhysicalDeviceDriverProperties"),
    "control": (SUBGROUP_CONTROL, "VkPhysicalDeviceSubgroupSizeControlProperties"),
    "matrices": (_MATRICES, "VkPhysicalDeviceCooperativeMatrixPropertiesKHR"),
    "floats": (_FLOAT_CONTROLS, "VkPhysicalDeviceFloatControlsProperties"),
    "host": (_HOST_MEMORY, "VkPhysicalDeviceExternalMemoryHostPropertiesEXT"),
    "nvidia": ("VK_NV_shader_sm_builtins", "VkPhysicalDeviceShaderSMBuiltinsPropertiesNV"),
    "amd": ("VK_AMD_shader_core_properties2", "VkPhysicalDeviceShaderCoreProperties2AMD"),
}
_MOST_SUBGROUPS = 16  # in a workgroup of any tiling
_KINDS = ("other", "integrated", "discrete", "virtual", "software")
_SUM_TYPES = {
    (vk.VK_COMPONENT_TYPE_FLOAT16_KHR, vk.VK_COMPONENT_TYPE_FLOAT32_KHR): "fp32",
    (vk.VK_COMPONENT_TYPE_FLOAT16_KHR, vk.VK_COMPONENT_TYPE_FLOAT16_KHR): "half",
    (vk.VK_COMPONENT_TYPE_SINT8_KHR, vk.VK_COMPONENT_TYPE_SINT32_KHR): "integer",
}


@dataclass(frozen=True)
class MemoryType:
    index: int
    flags: int
    heap: int
    heap_bytes: int


@dataclass(eq=False)
class Adapter:
    """A physical device, and what it takes to open it."""

    handle: Handle
    capabilities: Capabilities
    queue_family: int
    extensions: list[str]
    features: set[str]
    memory_types: list[MemoryType]
    max_allocation_bytes: int
    can_fix_subgroup_size: bool
    identity: str  # DEVICE/DRIVER, as a path

    def create_device(self) -> Handle:
        structures = [
            getattr(vk, structure)(**dict.fromkeys(self.features.intersection(members), True))
            for _, structure, members in _FEATURES
            if self.features.intersection(members)
        ]
        core = vk.VkPhysicalDeviceFeatures(**{_IMAGE_FEATURE: _IMAGE_FEATURE in self.features})
        queue = vk.VkDeviceQueueCreateInfo(queueFamilyIndex=self.queue_family, pQueuePriorities=[1.0])
        info = vk.VkDeviceCreateInfo(
            pNext=chain(structures),
            pQueueCreateInfos=[queue],
            ppEnabledExtensionNames=self.extensions,
            pEnabledFeatures=core,
        )
        return vk.vkCreateDevice(self.handle, info, None)

    def free_bytes(self) -> int:
        """In the largest heap of device memory."""
        local = max(self.memory_types, key=_size_if_local)
        if MEMORY_BUDGET not in self.extensions or self.capabilities.software:
            return local.heap_bytes
        budget = [vk.VkPhysicalDeviceMemoryBudgetPropertiesEXT()]
        vk.vkGetPhysicalDeviceMemoryProperties2(self.handle, vk.VkPhysicalDeviceMemoryProperties2(pNext=chain(budget)))
        return max(0, int(budget[0].heapBudget[local.heap] - budget[0].heapUsage[local.heap]))


def probe(instance: Handle, physical: Handle) -> Adapter | None:
    """None for a device that is too old or cannot compute."""
    properties = vk.vkGetPhysicalDeviceProperties(physical)
    families = vk.vkGetPhysicalDeviceQueueFamilyProperties(physical)
    computing = [index for index, family in enumerate(families) if family.queueFlags & vk.VK_QUEUE_COMPUTE_BIT]
    if properties.apiVersion < vk.VK_MAKE_VERSION(1, 1, 0) or not computing:
        return None
    family = max(computing, key=lambda index: _merit(families[index]))
    offered = {text(item.extensionName) for item in vk.vkEnumerateDeviceExtensionProperties(physical, None)}
    features, more, limits = _features(physical, offered), _properties(physical, offered), properties.limits
    memory_types = _memory_types(physical)
    kind = _KINDS[properties.deviceType] if properties.deviceType < len(_KINDS) else "other"
    driver = [text(more["driver"].driverName), text(more["driver"].driverInfo)] if "driver" in more else ["", ""]
    version = tuple(map(int, re.findall(r"\d+", driver[1])[:3]))
    mappable = vk.VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT | vk.VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT
    has_matrices = (
        "cooperativeMatrix" in features
        and more["matrices"].cooperativeMatrixSupportedStages & vk.VK_SHADER_STAGE_COMPUTE_BIT
    )
    allocation_bytes = more["allocation"].maxMemoryAllocationSize
    if "buffers" in more:  # one buffer covers each block
        allocation_bytes = min(allocation_bytes, more["buffers"].maxBufferSize)
    capabilities = Capabilities(
        index=0,
        name=text(properties.deviceName),
        kind=kind,
        driver=" ".join(driver).strip() or f"version {properties.driverVersion:#x}",
        api_version=f"{vk.VK_VERSION_MAJOR(properties.apiVersion)}.{vk.VK_VERSION_MINOR(properties.apiVersion)}",
        workarounds=Workaround.needed_by(driver[0], version),
        cores=_cores(kind, more),
        subgroup_size=more["subgroup"].subgroupSize,
        max_threads=min(limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0]),
        max_workgroups=limits.maxComputeWorkGroupCount[0],
        max_shared_bytes=limits.maxComputeSharedMemorySize,
        max_buffers=limits.maxPerStageDescriptorStorageBuffers,
        max_buffer_bytes=min(limits.maxStorageBufferRange, allocation_bytes, 2**31 - 1) // 256 * 256,
        max_image_extent=limits.maxImageDimension2D if _has_images(physical, features) else 0,
        buffer_alignment=max(16, limits.minStorageBufferOffsetAlignment),
        memory_bytes=max(map(_size_if_local, memory_types)),
        unified_memory=kind != "discrete" and any(item.flags & mappable == mappable for item in memory_types),
        host_alignment=more["host"].minImportedHostPointerAlignment if "host" in more else 0,
        has_16_bit_storage="storageBuffer16BitAccess" in features,
        has_half_arithmetic="shaderFloat16" in features,
        exact_widths=tuple(
            n for n in (16, 32) if getattr(more.get("floats"), f"shaderSignedZeroInfNanPreserveFloat{n}", False)
        ),
        matrices=_matrices(instance, physical, features) if has_matrices else {},
        timestamp_bits=families[family].timestampValidBits,
        timestamp_ns=limits.timestampPeriod,
    )
    used = [extension for extension, _, members in _FEATURES if extension and features.intersection(members)]
    cache_id = bytes(ffi.buffer(properties.pipelineCacheUUID)).hex()
    return Adapter(
        handle=physical,
        capabilities=capabilities,
        queue_family=family,
        extensions=[*used, *offered.intersection(_ALWAYS_ENABLED)],
        features=features,
        memory_types=memory_types,
        max_allocation_bytes=allocation_bytes,
        can_fix_subgroup_size="subgroupSizeControl" in features
        and more["control"].maxComputeWorkgroupSubgroups >= _MOST_SUBGROUPS
        and bool(more["control"].requiredSubgroupSizeStages & vk.VK_SHADER_STAGE_COMPUTE_BIT),
        identity=f"{properties.vendorID:x}-{properties.deviceID:x}/{properties.driverVersion:x}-{cache_id}",
    )


def _merit(family: Any) -> tuple[bool, bool]:
    """Of a family of queues: timestamps, and then having no graphics, which makes each barrier a little quicker."""
    return family.timestampValidBits > 0, not family.queueFlags & vk.VK_QUEUE_GRAPHICS_BIT


def _features(physical: Handle, offered: set[str]) -> set[str]:
    asked = [(getattr(vk, name)(), members) for needs, name, members in _FEATURES if not needs or needs in offered]
    answer = vk.VkPhysicalDeviceFeatures2(pNext=chain([structure for structure, _ in asked]))
    vk.vkGetPhysicalDeviceFeatures2(physical, answer)
    asked.append((answer.features, (_IMAGE_FEATURE,)))
    found = {member for structure, members in asked for member in members if getattr(structure, member)}
    return found if found >= _MATRIX_FEATURES | _HALF_FEATURES else found - _MATRIX_FEATURES


def _properties(physical: Handle, offered: set[str]) -> dict[str, Any]:
    asked = {key: getattr(vk, name)() for key, (needs, name) in _PROPERTIES.items() if not needs or needs in offered}
    vk.vkGetPhysicalDeviceProperties2(physical, vk.VkPhysicalDeviceProperties2(pNext=chain(list(asked.values()))))
    return asked


def _memory_types(physical: Handle) -> list[MemoryType]:
    memory = vk.vkGetPhysicalDeviceMemoryProperties(physical)
    types = (memory.memoryTypes[index] for index in range(memory.memoryTypeCount))
    return [
        MemoryType(index, item.propertyFlags, item.heapIndex, memory.memoryHeaps[item.heapIndex].size)
        for index, item in enumerate(types)
    ]


def _size_if_local(memory_type: MemoryType) -> int:
    return memory_type.heap_bytes if memory_type.flags & vk.VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT else 0


def _cores(kind: str, properties: dict[str, Any]) -> int:
    """Only vendors' extensions tell; otherwise this is a typical figure."""
    if "nvidia" in properties:
        return max(1, int(properties["nvidia"].shaderSMCount))
    if "amd" in properties:
        return max(1, int(properties["amd"].activeComputeUnitCount))
    return {"software": os.cpu_count() or 1, "discrete": 32}.get(kind, 8)


def _has_images(physical: Handle, features: set[str]) -> bool:
    needed = (
        vk.VK_FORMAT_FEATURE_STORAGE_IMAGE_BIT
        | vk.VK_FORMAT_FEATURE_SAMPLED_IMAGE_BIT
        | vk.lib.VK_FORMAT_FEATURE_TRANSFER_SRC_BIT
        | vk.lib.VK_FORMAT_FEATURE_TRANSFER_DST_BIT
    )
    return _IMAGE_FEATURE in features and all(
        vk.vkGetPhysicalDeviceFormatProperties(physical, texel).optimalTilingFeatures & needed == needed
        for texel in TEXEL_FORMATS.values()
    )


def _matrices(instance: Handle, physical: Handle, features: set[str]) -> dict[str, list[MatrixShape]]:
    """The shapes for each type of sums. The package's wrapper leaves `sType` unset, so it is bypassed."""
    name = "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR"
    query = ffi.cast(f"PFN_{name}", vk.lib.vkGetInstanceProcAddr(instance, name.encode()))
    count = ffi.new("uint32_t*")
    check(query(physical, count, ffi.NULL))
    blank = {"sType": vk.VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR}
    offers = ffi.new("VkCooperativeMatrixPropertiesKHR[]", [blank] * count[0])
    check(query(physical, count, offers))
    shapes: dict[str, list[MatrixShape]] = {}
    for offer in offers:
        sums, shape = _SUM_TYPES.get((offer.AType, offer.CType)), MatrixShape(offer.MSize, offer.NSize, offer.KSize)
        plain = (offer.BType, offer.ResultType, offer.scope) == (offer.AType, offer.CType, vk.VK_SCOPE_SUBGROUP_KHR)
        if sums and plain and not offer.saturatingAccumulation:
            shapes.setdefault(sums, []).append(shape)
    return {sums: found for sums, found in shapes.items() if sums != "integer" or "shaderInt8" in features}
