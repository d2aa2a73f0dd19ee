"""Memory, failures and the pipeline cache."""

import gc
from concurrent.futures import ThreadPoolExecutor
from threading import Thread
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from harness import chain, check, conv

from layerscope.engine.config import Config
from layerscope.engine.runners import registry
from layerscope.engine.support.errors import EngineError

CASE = chain((6, 20, 20), conv(6, 8, 3), "Pooling 1=2 2=2", conv(8, 4, 1))


@pytest.fixture
def inside(adapter):
    """The modules that load Vulkan, which must not be imported before there is known to be one."""
    from layerscope.engine.vulkan import api, context, disk_cache, pipelines, recording

    return SimpleNamespace(
        vk=api.vk,
        raw=api.raw,
        context=context,
        disk_cache=disk_cache,
        pipelines=pipelines,
        recording=recording,
        opened=lambda: context.context_of(adapter),
    )


class Replacing:
    """The C library, with some functions replaced."""

    def __init__(self, library, **functions):
        self._library = library
        vars(self).update(functions)

    def __getattr__(self, name):
        return getattr(self._library, name)


def prepare(options="storage=buffer"):
    return registry.prepare(CASE.model, Config.parse(f"vulkan,{options}"), CASE.shapes)


@pytest.mark.parametrize("options", ["conv=winograd43", "storage=image"])
def test_reported_memory_is_what_is_allocated(options, inside, need):
    gc.collect()
    before = inside.opened().allocated_bytes
    with prepare(need(f"vulkan,{options}").partition(",")[2]) as program:
        reported = program._executables["vulkan"].allocated_bytes
        assert reported == sum(program._plan.arenas.values()) + sum(step.weight_bytes or 0 for step in program.steps)
        assert 0 <= inside.opened().allocated_bytes - before - reported <= 2048  # rounding, and two stand-ins
    assert inside.opened().allocated_bytes == before


def test_images_take_turns_in_their_memory(need):
    case, sizes = chain((8, 32, 32), *["Sigmoid"] * 5), []
    for reuse in ("on", "off"):
        with registry.prepare(
            case.model, Config.parse(need(f"vulkan,storage=image,reuse={reuse}")), case.shapes
        ) as program:
            sizes.append(program._plan.arenas["vulkan", "image"])
    assert sizes[1] == 3 * sizes[0]
    check(case, "vulkan,storage=image")


def test_unified_memory_is_written_without_a_submit(adapter, inside, monkeypatch):
    if not adapter.capabilities.unified_memory:
        pytest.skip("the device has memory of its own")
    monkeypatch.setattr(inside.context.Context, "execute", lambda *call: pytest.fail("the weights were staged"))
    prepare().close()


def test_200_cycles_leak_nothing(inside, pretend, monkeypatch):
    pretend(unified_memory=False)
    monkeypatch.setattr("layerscope.engine.vulkan.transfers._STAGING_BYTES", 4096)

    def resident_after(cycles):
        for cycle in range(cycles):
            program = prepare("storage=image" if cycle % 2 else "storage=buffer")
            program.run(CASE.inputs)
            if cycle % 10:  # the others are left to the garbage collector
                program.close()
        gc.collect()
        return psutil.Process().memory_info().rss

    settled, held = resident_after(20), inside.opened().allocated_bytes
    assert resident_after(200) - settled < 8 << 20
    assert inside.opened().allocated_bytes == held


def test_a_plan_may_be_collected_on_a_compiler_thread_that_another_plan_waits_for(inside, monkeypatch):
    monkeypatch.setattr(inside.pipelines, "_IDLE_PIPELINES", 0)  # so that the second plan has something to compile
    prepare().close()
    gc.collect()
    pipelines, closed_in_time = inside.opened().pipelines, []
    before, garbage = set(pipelines._pipelines), prepare("conv=direct")
    submit, collector = pipelines._compilers.submit, Thread(target=garbage.close)

    def submit_and_collect(*call):
        if collector.ident is None:
            collector.start()
            collector.join(30)
            closed_in_time.append(not collector.is_alive())
        return submit(*call)

    monkeypatch.setattr(pipelines._compilers, "submit", submit_and_collect)
    prepare("conv=winograd23").close()
    assert closed_in_time == [True]
    assert set(pipelines._pipelines) <= before


@pytest.mark.parametrize("failing", range(1, 6))
def test_a_failed_allocation_moves_a_layer_to_the_cpu(failing, inside, monkeypatch):
    gc.collect()
    before, allocate, calls = inside.opened().allocated_bytes, inside.vk.vkAllocateMemory, iter(range(1, 1000))

    def allocate_or_fail(*call):
        if next(calls) == failing:
            raise inside.vk.VkErrorOutOfDeviceMemory
        return allocate(*call)

    monkeypatch.setattr(inside.vk, "vkAllocateMemory", allocate_or_fail)
    moved = [row for row in check(CASE, "vulkan", may_fall_back=True) if row.engine == "cpu"]
    assert len(moved) == 1
    assert "ran out of memory" in moved[0].note
    assert inside.opened().allocated_bytes == before


def test_a_lost_device_is_an_error_and_the_next_run_works(inside, monkeypatch):
    with prepare() as program, prepare() as bystander:
        lost = inside.opened()
        with monkeypatch.context() as patch:
            patch.setattr(inside.context, "raw", Replacing(inside.raw, vkQueueSubmit=lambda *call: -4))
            with pytest.raises(EngineError, match=r"device was lost.* Start the run anew"):
                program.run(CASE.inputs)
        with pytest.raises(EngineError, match="device was lost"):
            bystander.run(CASE.inputs)
        check(CASE, "vulkan")
    assert inside.opened() is not lost
    assert lost.allocated_bytes == 0


def test_a_device_lost_while_timestamps_are_read_is_reopened_too(inside, monkeypatch):
    with prepare() as program, monkeypatch.context() as patch:
        lost = inside.opened()
        patch.setattr(inside.recording, "raw", Replacing(inside.raw, vkGetQueryPoolResults=lambda *call: -4))
        with pytest.raises(EngineError, match="lost while reading timestamps"):
            program.run(CASE.inputs, np.zeros(len(program.steps)))
    assert inside.opened() is not lost


def test_a_hung_device_is_an_error_and_keeps_what_it_may_still_use(inside, monkeypatch):
    program, hung = prepare(), inside.opened()
    never = {
        "vkGetFenceStatus": lambda *call: inside.vk.VK_NOT_READY,
        "vkWaitForFences": lambda *call: inside.vk.VK_TIMEOUT,
    }
    with monkeypatch.context() as patch:
        patch.setattr(inside.context, "raw", Replacing(inside.raw, **never))
        patch.setattr(hung, "patience_s", 0.05)
        with pytest.raises(EngineError, match=r"did not answer.* Start the run anew"):
            program.run(CASE.inputs)
        program.close()
    assert hung.allocated_bytes > 0
    check(CASE, "vulkan")


def test_closing_after_an_interrupted_wait_waits_first(inside, monkeypatch):
    def interrupt(*call):
        raise KeyboardInterrupt

    with prepare() as program, monkeypatch.context() as patch:
        patch.setattr(inside.context, "raw", Replacing(inside.raw, vkGetFenceStatus=interrupt))
        with pytest.raises(KeyboardInterrupt):
            program.run(CASE.inputs)
    check(CASE, "vulkan")  # the validation layer reports anything that was destroyed while in use


def test_threads_share_the_device():
    check(CASE, "vulkan")
    with ThreadPoolExecutor(3) as threads:
        assert len(list(threads.map(lambda _: check(CASE, "vulkan"), range(9)))) == 9


def test_equal_pipelines_are_compiled_once(inside, monkeypatch):
    check(CASE, "vulkan")
    monkeypatch.setattr(inside.pipelines.Pipelines, "_compile", lambda *call: pytest.fail("compiled again"))
    check(CASE, "vulkan")


@pytest.mark.parametrize(
    "damage", [lambda data: data, lambda data: data[:-1], lambda data: data[:-1] + b"?", bytes.hex]
)
def test_the_disk_cache_is_used_only_if_whole(damage, inside, tmp_path):
    device, path, outdated = inside.opened().device, tmp_path / "2.cache", tmp_path / "1.cache"
    outdated.write_bytes(b"of an older driver")
    first = inside.disk_cache.DiskCache(device, path)
    first.changed = True
    first.save()
    saved = path.read_bytes()
    stored = damage(saved)
    path.write_bytes(stored if isinstance(stored, bytes) else stored.encode())
    second = inside.disk_cache.DiskCache(device, path)
    for cache in (first, second):
        inside.vk.vkDestroyPipelineCache(device, cache.handle, None)
    assert first.stored_bytes
    assert second.stored_bytes == (first.stored_bytes if stored == saved else 0)
    assert not outdated.exists()


def test_a_disk_cache_that_grew_too_large_starts_afresh(inside, tmp_path, monkeypatch):
    device, path = inside.opened().device, tmp_path / "1.cache"
    path.write_bytes(b"earlier")
    monkeypatch.setattr(inside.disk_cache, "_MAX_BYTES", 8)
    cache = inside.disk_cache.DiskCache(device, path)
    cache.changed = True
    cache.save()
    inside.vk.vkDestroyPipelineCache(device, cache.handle, None)
    assert not path.exists()
