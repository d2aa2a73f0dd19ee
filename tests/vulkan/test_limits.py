"""What the specification allows a device to be, though none that the tests run on is so."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from harness import CASES, chain, check, conv, layer

from layerscope.engine.config import Config
from layerscope.engine.ir.primitives import Convolution
from layerscope.engine.ir.tensor import Constant, DType, Tensor
from layerscope.engine.model.checks import check_request
from layerscope.engine.plan.plan import Plan
from layerscope.engine.support.native import native_path
from layerscope.engine.vulkan import open_backend
from layerscope.engine.vulkan.capabilities import MatrixShape, Workaround
from layerscope.engine.vulkan.kernels import MOST_BUFFERS
from layerscope.engine.vulkan.kernels.tiling import matrix_for
from layerscope.engine.vulkan.spirv import load_shader

SMALL = chain((6, 20, 20), conv(6, 8, 3), "Pooling 1=2 2=2", conv(8, 4, 1))
LEAST = {"max_threads": 128, "max_shared_bytes": 16384, "buffer_alignment": 256}


def dispatches_of(case, options):
    """Plans a case, and compiles nothing."""
    config = Config.parse(f"vulkan,{options}")
    blobs, inference = check_request(case.model, case.shapes, None)
    plan = Plan(case.model, inference, blobs, config, lambda engine: open_backend(config), {})
    return [dispatch for launch in plan.launches.get("vulkan", []) for dispatch in launch.kernel.dispatches]


def test_the_least_that_vulkan_guarantees_is_enough(as_gpu, pretend):
    pretend(**LEAST, has_16_bit_storage=False, has_half_arithmetic=False, matrices={})
    check(SMALL, "vulkan,precision=bf16,pack=1,fuse=on")


@pytest.mark.parametrize("options", ["shared=on", "shared=off", "precision=fp16p"])
def test_no_workgroup_exceeds_the_least_limits(options, pretend):
    pretend(**LEAST, kind="integrated", subgroup_size=32, matrices={"fp32": [MatrixShape(16, 16, 16)]})
    large = [chain((256, 56, 56), conv(256, 256, 3)), layer("Softmax", (70_000,))]
    for case in [*large, *[case for case in CASES if not case.on_reference][::5]]:
        for dispatch in dispatches_of(case, options):
            assert dispatch.values["THREADS"] <= 128
            assert dispatch.values.get("SHARED_GRAINS", 0) * 16 <= 16384


def test_no_shader_binds_more_than_is_asked_of_the_device():
    shaders = [load_shader(path.stem) for path in native_path("shaders").glob("*.spv")]
    counts = {
        kind: max(sum(binding.kind == kind for binding in shader.bindings.values()) for shader in shaders)
        for kind in ("buffer", "texture", "image")
    }
    assert counts == {"buffer": MOST_BUFFERS, "texture": 4, "image": 1}


def test_a_device_that_binds_too_few_buffers_leaves_layers_to_the_cpu(pretend):
    pretend(max_buffers=4)
    assert all("binds only 4" in row.note for row in check(SMALL, "vulkan", may_fall_back=True))


@pytest.mark.parametrize(
    ("offered", "taken"),
    [
        ([(16, 8, 8), (16, 16, 16), (16, 8, 16)], (16, 16, 16)),
        ([(64, 64, 16), (16, 16, 16)], (16, 16, 16)),
        ([(64, 64, 16), (24, 16, 16), (4, 4, 4)], None),
    ],
    ids=["largest", "no room", "none suits"],
)
def test_only_matrices_that_can_be_tiled_are_used(offered, taken, adapter):
    matrices = {"fp32": [MatrixShape(*shape) for shape in offered]}
    capabilities = replace(adapter.capabilities, max_shared_bytes=32768, subgroup_size=64, matrices=matrices)
    assert matrix_for("fp32", capabilities) == taken


def test_the_memory_model_is_not_enabled_without_its_device_scope(adapter, monkeypatch):
    from layerscope.engine.vulkan.adapter import _features
    from layerscope.engine.vulkan.api import vk

    model = vk.VkPhysicalDeviceVulkanMemoryModelFeatures(vulkanMemoryModel=True)
    monkeypatch.setattr(vk, "VkPhysicalDeviceVulkanMemoryModelFeatures", lambda: model)
    monkeypatch.setattr(vk, "vkGetPhysicalDeviceFeatures2", lambda *call: None)
    assert _features(adapter.handle, {"VK_KHR_vulkan_memory_model"}) == set()


def test_no_allocation_is_larger_than_its_heap(adapter, monkeypatch):
    from layerscope.engine.vulkan.backend import VulkanBackend

    monkeypatch.setattr(adapter, "memory_types", [replace(item, heap_bytes=20_000) for item in adapter.memory_types])
    monkeypatch.setattr(VulkanBackend, "available_bytes", lambda backend: 1 << 30)
    rows = check(SMALL, "vulkan", may_fall_back=True)
    assert [row.engine for row in rows] == ["cpu", "vulkan", "vulkan"]
    assert "at once" in rows[0].note


def test_no_buffer_is_larger_than_the_device_can_create(adapter, monkeypatch):
    from layerscope.engine.vulkan import adapter as probing

    ask, small = probing._properties, {"buffers": SimpleNamespace(maxBufferSize=8200)}
    monkeypatch.setattr(probing, "_properties", lambda *call: ask(*call) | small)
    monkeypatch.setattr(probing, "_matrices", lambda *call: {})  # only these need the instance
    probed = probing.probe(None, adapter.handle)
    assert (probed.max_allocation_bytes, probed.capabilities.max_buffer_bytes) == (8200, 8192)


def test_padding_that_takes_a_blob_past_the_buffer_limit_moves_its_layer(pretend):
    """The fp32 layer keeps its neighbour's pack of 8, where alone it would have taken 4."""
    case = chain((3, 16, 16), conv(3, 9, 1), "Sigmoid 31=3")
    pretend(max_buffer_bytes=12 * 16 * 16 * 4)
    rows = check(case, "vulkan,precision=fp16p", may_fall_back=True)
    assert [row.engine for row in rows] == ["vulkan", "cpu"]
    assert "padded blob" in rows[1].note


def test_a_blob_too_large_for_an_image_stays_in_a_buffer(pretend, need):
    pretend(max_image_extent=20)
    rows = check(SMALL, need("vulkan,storage=image"))
    assert [row.storage for row in rows] == ["buffer", "buffer", "image"]
    assert "the device's limit is 20" in rows[0].note


def test_a_blob_too_large_for_a_buffer_moves_its_layer_to_the_cpu(pretend):
    pretend(max_buffer_bytes=8192)
    rows = check(SMALL, "vulkan", may_fall_back=True)
    assert [row.engine for row in rows] == ["cpu", "cpu", "vulkan"]
    assert "binds at most 8" in rows[0].note


@pytest.mark.parametrize("storage", ["buffer", "image"])
def test_dispatches_are_cut_at_the_workgroup_limit(storage, pretend, need):
    pretend(max_workgroups=3)
    check(SMALL, need(f"vulkan,storage={storage}"))


def test_loops_that_the_driver_would_cut_short_are_refused(pretend):
    pretend(workarounds=frozenset({Workaround.SHORT_LOOPS}))
    (row,) = check(chain((1, 260, 260), "Pooling 0=0 1=259"), "vulkan", may_fall_back=True)
    assert row.engine == "cpu"
    assert "loops" in row.note


def test_constants_may_be_folded_before_the_driver_sees_them(as_gpu, pretend):
    pretend(workarounds=frozenset(Workaround))
    check(chain((7, 13, 5), conv(7, 9, 3, activation=1), "Softmax 0=0 1=1"), "vulkan,conv=gemm,precision=fp16p")


@pytest.mark.parametrize("path", sorted(native_path("shaders").glob("*.fp32.bb.spv")), ids=lambda path: path.stem)
def test_folding_leaves_no_specialisation_constant(path):
    from layerscope.engine.vulkan.folding import with_constants_folded
    from layerscope.engine.vulkan.spirv import Op, declarations

    shader = load_shader(path.stem)
    code = with_constants_folded(shader.code, {0: 64, shader.choices.get("MATRIX_DEPTH", -1): 16})
    assert not {operation for operation, _ in declarations(code)} & set(range(Op.SPEC_FALSE, Op.SPEC_OPERATION + 1))


@pytest.mark.parametrize(("coopmat", "used"), [("auto", False), ("on", True)])
def test_matrices_that_may_be_slow_are_used_only_on_request(coopmat, used, as_gpu, pretend):
    pretend(workarounds=frozenset({Workaround.SLOW_MATRICES}), matrices={"fp32": [MatrixShape(16, 16, 16)]})
    config = Config.parse(f"vulkan,precision=fp16p,coopmat={coopmat}")
    x, y = (Tensor((64, 8, 8), DType.FLOAT) for _ in range(2))
    layer, backend = Convolution(x=x, y=y, weights=Constant.of(np.zeros((64, 64, 1, 1)))), open_backend(config)
    assert ("coopmat" in backend.choose(layer, [None], config).name) == used
    assert "coopmat=on" in backend.device.details["cooperative matrices"]
