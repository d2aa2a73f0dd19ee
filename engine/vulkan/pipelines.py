"""Compute pipelines: shared where they are equal, compiled in parallel, and remembered on disk."""

import os
import struct
import threading
from collections import Counter, deque
from collections.abc import Collection, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, NamedTuple

from platformdirs import user_cache_path

from ..support.idle import Pauses
from .adapter import Adapter
from .api import Handle, chain, check, ffi, raw, vk
from .capabilities import Capabilities, Workaround
from .disk_cache import DiskCache
from .folding import with_constants_folded
from .kernels.recipe import Dispatch
from .spirv import Shader, keeping_infinities, load_shader

DESCRIPTOR_TYPES = {
    "buffer": vk.VK_DESCRIPTOR_TYPE_STORAGE_BUFFER,
    "image": vk.VK_DESCRIPTOR_TYPE_STORAGE_IMAGE,
    "texture": vk.VK_DESCRIPTOR_TYPE_SAMPLED_IMAGE,
}
_PUSHED, _PUSH_SLOTS = 0x7FFFFFE0, 32  # as in common.glsl
_IDLE_PIPELINES = 512
_PAUSE_S = 0.005


class Variant(NamedTuple):
    """What makes one pipeline differ from another."""

    shader: Shader
    constants: frozenset[tuple[int, int]]  # ids and values; unlike a tuple, this remembers its hash


class Signature(NamedTuple):
    descriptors: Handle
    layout: Handle


def specialize(dispatch: Dispatch, capabilities: Capabilities) -> tuple[Variant, list[int]]:
    """The dispatch's pipeline, and its push constants. The first of those is left for the first workgroup."""
    shader = load_shader(dispatch.shader)
    # A software driver takes longer to compile a pipeline for each shape than to run the model.
    shapes_too = not capabilities.software
    constants, pushed = dict.fromkeys(shader.parameters.values(), 0), [0]
    for name, value in dispatch.values.items():
        bits = struct.unpack("i", struct.pack("f", value))[0] if isinstance(value, float) else int(value)
        if name in shader.choices:
            constants[shader.choices[name]] = bits
        elif name in dispatch.varying or (not shapes_too and len(pushed) < _PUSH_SLOTS):
            constants[shader.parameters[name]] = _PUSHED + len(pushed)
            pushed.append(bits)
        else:
            constants[shader.parameters[name]] = min(bits, _PUSHED - 1)  # only a NaN can be larger
    return Variant(shader, frozenset(constants.items())), pushed


class Pipelines:
    def __init__(self, device: Handle, adapter: Adapter) -> None:
        self._device, self._adapter = device, adapter
        self.disk = DiskCache(device, user_cache_path("layerscope") / "pipelines" / f"{adapter.identity}.cache")
        self._compilers = ThreadPoolExecutor(os.cpu_count(), "pipeline")
        self._modules: dict[Shader, Handle] = {}
        self._signatures: dict[Shader, Signature] = {}
        self._pipelines: dict[Variant, Future[Handle]] = {}  # least recently wanted first
        self._users: Counter[Variant] = Counter()
        self._released: deque[Variant] = deque()
        self._lock = threading.Lock()

    def acquire(self, variant: Variant) -> Future[Handle]:
        """Starts compiling, if need be. Pair it with `release`."""
        with self._lock:
            if variant.shader not in self._modules:
                self._load(variant.shader)
            self._users[variant] += 1
            pipeline = self._pipelines.pop(variant, None) or self._compilers.submit(self._compile, variant)
            self._pipelines[variant] = pipeline
            return pipeline

    def release(self, variants: Iterable[Variant]) -> None:
        """Never waits: the garbage collector may call this on any thread, even one that `acquire` waits for."""
        self._released.extend(variants)
        if self._lock.acquire(blocking=False):  # otherwise the next release does the work
            try:
                self._trim()
            finally:
                self._lock.release()

    def compile_ahead(self, variants: Collection[Variant]) -> Pauses:
        """Compiles pipelines that nothing uses yet. If it is broken off, it waits for those that are under way."""
        compiling = [self.acquire(variant) for variant in variants]
        try:
            while wait(compiling, _PAUSE_S).not_done:
                yield
        finally:
            self.release(variants)  # which cancels those that have not started
            wait([pipeline for pipeline in compiling if not pipeline.cancelled()])

    def _trim(self) -> None:
        """Some unused pipelines are kept, since the next plan often resembles the last."""
        self._users -= Counter(self._released.popleft() for _ in range(len(self._released)))
        idle = [variant for variant in self._pipelines if variant not in self._users]
        for age, variant in enumerate(reversed(idle)):
            pipeline = self._pipelines[variant]
            if pipeline.cancel() or (pipeline.done() and (age >= _IDLE_PIPELINES or pipeline.exception())):
                self._destroy(self._pipelines.pop(variant))

    def signature(self, shader: Shader) -> Signature:
        return self._signatures[shader]

    def close(self) -> None:
        self._compilers.shutdown(cancel_futures=True)
        for pipeline in self._pipelines.values():
            self._destroy(pipeline)
        for shader, module in self._modules.items():
            vk.vkDestroyShaderModule(self._device, module, None)
            vk.vkDestroyPipelineLayout(self._device, self._signatures[shader].layout, None)
            vk.vkDestroyDescriptorSetLayout(self._device, self._signatures[shader].descriptors, None)
        vk.vkDestroyPipelineCache(self._device, self.disk.handle, None)

    def _destroy(self, pipeline: Future[Handle]) -> None:
        if not pipeline.cancelled() and not pipeline.exception():
            vk.vkDestroyPipeline(self._device, pipeline.result(), None)

    def _load(self, shader: Shader) -> None:
        stage = vk.VK_SHADER_STAGE_COMPUTE_BIT
        bindings = [
            vk.VkDescriptorSetLayoutBinding(number, DESCRIPTOR_TYPES[kind], 1, stage)
            for number, kind in shader.bindings.values()
        ]
        info = vk.VkDescriptorSetLayoutCreateInfo(pBindings=bindings)
        descriptors = vk.vkCreateDescriptorSetLayout(self._device, info, None)
        pushed = vk.VkPushConstantRange(stage, 0, 4 * _PUSH_SLOTS)
        info = vk.VkPipelineLayoutCreateInfo(pSetLayouts=[descriptors], pPushConstantRanges=[pushed])
        self._signatures[shader] = Signature(descriptors, vk.vkCreatePipelineLayout(self._device, info, None))
        self._modules[shader] = self._create_module(shader.code)

    def _create_module(self, code: bytes) -> Handle:
        capabilities = self._adapter.capabilities
        if Workaround.KEEP_INFINITIES in capabilities.workarounds and capabilities.exact_widths:
            code = keeping_infinities(code, capabilities.exact_widths)
        return vk.vkCreateShaderModule(self._device, vk.VkShaderModuleCreateInfo(codeSize=len(code), pCode=code), None)

    def _compile(self, variant: Variant) -> Handle:
        if Workaround.FOLD_CONSTANTS not in self._adapter.capabilities.workarounds:
            return self._create_pipeline(variant, self._modules[variant.shader])
        module = self._create_module(with_constants_folded(variant.shader.code, dict(variant.constants)))
        try:
            return self._create_pipeline(variant, module)
        finally:
            vk.vkDestroyShaderModule(self._device, module, None)

    def _create_pipeline(self, variant: Variant, module: Handle) -> Handle:
        ids, values = zip(*sorted(variant.constants), strict=True)
        entries = ffi.new("VkSpecializationMapEntry[]", [(number, 4 * at, 4) for at, number in enumerate(ids)])
        data, entry_point = ffi.new("int32_t[]", values), ffi.new("char[]", b"main")
        constants = ffi.new("VkSpecializationInfo*", (len(ids), entries, 4 * len(ids), data))
        stage: dict[str, Any] = {
            "sType": vk.VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
            "stage": vk.VK_SHADER_STAGE_COMPUTE_BIT,
            "module": module,
            "pName": entry_point,
            "pSpecializationInfo": constants,
        }
        size = self._adapter.capabilities.subgroup_size
        fixed_size = [vk.VkPipelineShaderStageRequiredSubgroupSizeCreateInfo(requiredSubgroupSize=size)]
        if "MATRIX_DEPTH" in variant.shader.choices:
            stage["flags"] = raw.VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT
            stage["pNext"] = chain(fixed_size if self._adapter.can_fix_subgroup_size else [])
        info = {
            "sType": vk.VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
            "stage": stage,
            "layout": self._signatures[variant.shader].layout,
        }
        infos, pipelines = ffi.new("VkComputePipelineCreateInfo*", info), ffi.new("VkPipeline*")
        check(raw.vkCreateComputePipelines(self._device, self.disk.handle, 1, infos, ffi.NULL, pipelines))
        self.disk.changed = True
        return pipelines[0]
