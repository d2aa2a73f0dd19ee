"""Finding devices, submitting to them, and timing them."""

import os
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from harness import chain, conv, expected, graph

import layerscope
from layerscope.engine import vulkan
from layerscope.engine.config import Config
from layerscope.engine.ir.timestamps import elapsed_ms
from layerscope.engine.runners.registry import prepare
from layerscope.engine.support.errors import InputError
from layerscope.engine.vulkan import loader
from layerscope.engine.vulkan.capabilities import Workaround

SMALL = chain((6, 20, 20), conv(6, 8, 3), "Pooling 1=2 2=2", conv(8, 4, 1))
_OPEN = """
from layerscope.engine import config, vulkan
from layerscope.engine.ir import backend
try:
    print(vulkan.open_backend(config.Config("vulkan")).device.name)
except backend.Unavailable as reason:
    print(vulkan.devices(), reason)
"""
_HIDE_THE_LOADER = """
import importlib.util, sys, types
from layerscope.engine.vulkan import loader
path = importlib.util.find_spec("vulkan").submodule_search_locations[0] + "/_vulkancache.py"
spec = importlib.util.spec_from_file_location("vulkan._vulkancache", path)
module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(module)
class Blind(loader._Redirected):
    def dlopen(self, name):
        return self._ffi.dlopen(name if "/" in name else "no-such-library")
module.ffi = Blind(module.ffi, None)
"""


def in_new_process(code, **variables):
    done = subprocess.run([sys.executable, "-c", code], env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_software_driver_is_named_as_one():
    assert all(("software" in device.name) == device.software for device in vulkan.devices())


def test_importing_the_engine_loads_no_vulkan():
    assert in_new_process("import sys, layerscope.engine.vulkan; print('vulkan' in sys.modules)") == "False\n"


def test_without_a_driver_it_says_how_to_get_one():
    said = in_new_process(_OPEN, **dict.fromkeys(loader.DRIVER_VARIABLES, "absent.json"))
    assert said.startswith("[] No device with Vulkan 1.1 was found. Install")


def test_without_a_loader_it_says_how_to_get_one():
    said = in_new_process(_HIDE_THE_LOADER + "loader._LIBRARIES = []" + _OPEN)
    assert said.startswith("[] No Vulkan loader was found. Install")


@pytest.mark.skipif(sys.platform != "linux", reason="it finds the loader in /proc")
def test_a_loader_off_the_library_path_is_found(tmp_path):
    with open("/proc/self/maps") as maps:
        loaded = next(line.split()[-1] for line in maps if "/libvulkan.so" in line)
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/libvulkan.so.1").symlink_to(loaded)
    assert in_new_process(_HIDE_THE_LOADER + _OPEN, VULKAN_SDK=str(tmp_path)).strip() == vulkan.devices()[0].name


def test_moltenvk_is_found_where_there_is_no_loader(tmp_path, monkeypatch):
    monkeypatch.setattr(loader, "_LIBRARIES", [path for path in loader._LIBRARIES if "VULKAN_SDK" in path])
    monkeypatch.setenv("VULKAN_SDK", str(tmp_path))
    (tmp_path / "lib").mkdir()
    for name in ("libMoltenVK.dylib", "libvulkan.1.dylib"):
        (tmp_path / "lib" / name).touch()
        assert loader._first_existing(loader._LIBRARIES) == tmp_path / "lib" / name


def test_portability_drivers_are_enumerated(monkeypatch):
    from layerscope.engine.vulkan.api import vk
    from layerscope.engine.vulkan.instance import VALIDATION_VARIABLE, _create_instance

    offered = [SimpleNamespace(extensionName="VK_KHR_portability_enumeration")]
    monkeypatch.delenv(VALIDATION_VARIABLE, raising=False)
    monkeypatch.setattr(vk, "vkEnumerateInstanceExtensionProperties", lambda layer: offered)
    monkeypatch.setattr(vk, "vkCreateInstance", lambda info, allocator: (info.flags, info.enabledExtensionCount))
    assert _create_instance() == (vk.VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR, 1)


@pytest.mark.parametrize(
    ("driver", "version", "names"),
    [
        ("NVIDIA", (580, 95), set()),
        ("llvmpipe", (22, 3, 6), {"ROUND_TO_HALF", "SHORT_LOOPS"}),
        ("llvmpipe", (26, 2, 3), {"ROUND_TO_HALF"}),
        ("SwiftShader driver", (), {"ROUND_TO_HALF", "FOLD_CONSTANTS"}),
        ("MoltenVK", (1, 3, 0), {"ROUND_TO_HALF", "FOLD_CONSTANTS", "KEEP_INFINITIES"}),
        ("MoltenVK", (1, 4, 0), {"ROUND_TO_HALF", "KEEP_INFINITIES"}),
        ("AMD proprietary driver", (24, 9), {"ROUND_TO_HALF", "SLOW_MATRICES"}),
        ("Intel open-source Mesa driver", (25, 0), {"ROUND_TO_HALF", "SLOW_MATRICES"}),
        ("radv", (25, 0), {"ROUND_TO_HALF"}),
        ("", (), {"ROUND_TO_HALF"}),
    ],
)
def test_workarounds_follow_the_driver(driver, version, names):
    assert {workaround.name for workaround in Workaround.needed_by(driver, version)} == names


def test_swiftshader_is_the_last_resort(tmp_path):
    if not loader.find_swiftshader():
        pytest.skip("SwiftShader is not installed")
    nowhere = dict.fromkeys(["XDG_DATA_DIRS", "XDG_CONFIG_DIRS"], str(tmp_path))
    unset = dict.fromkeys([*loader.DRIVER_VARIABLES, "LAYERSCOPE_VULKAN_VALIDATION", "LD_LIBRARY_PATH"], "")
    assert "SwiftShader" in in_new_process(_OPEN, **nowhere, **unset)


@pytest.mark.parametrize(
    ("lacking", "option"),
    [
        ({"has_16_bit_storage": False}, "precision=fp16s"),
        ({"has_half_arithmetic": False}, "precision=fp16a"),
        ({"max_image_extent": 0}, "storage=image"),
        ({"matrices": {}}, "coopmat=on"),
    ],
)
def test_a_missing_feature_is_refused_by_name(lacking, option, pretend):
    pretend(**lacking)
    with pytest.raises(InputError, match=f"{option} is not available"):
        vulkan.open_backend(Config.parse(f"vulkan,{option}"))


@pytest.mark.parametrize(("options", "said"), [("device=99", "no such"), ("coopmat=on,shared=off", "cannot go with")])
def test_impossible_requests_are_refused(options, said):
    with pytest.raises(InputError, match=said):
        vulkan.open_backend(Config.parse(f"vulkan,{options}"))


def timed_run(case):
    with prepare(case.model, Config("vulkan"), case.shapes) as program:
        times = np.zeros(len(program.steps))
        found = program.run(case.inputs, times)
        np.testing.assert_allclose(found["y2"], expected(case)["y2"], atol=1e-4)
        return times[[step.type in ("Convolution", "Pooling") and step.kind == "layer" for step in program.steps]]


def test_a_long_run_takes_several_submits(monkeypatch):
    from layerscope.engine.vulkan import context, executable, waking

    monkeypatch.setattr(waking, "_yardsticks", {})  # on a real GPU, one would submit while the pipelines compile
    submitted, execute = [], context.Context.execute
    monkeypatch.setattr(context.Context, "execute", lambda *call: (submitted.append(call), execute(*call)))
    timed_run(SMALL)
    usual = len(submitted)
    monkeypatch.setattr(executable, "SUBMIT_COST_PER_CORE", 100)
    assert (timed_run(SMALL) > 0).all()
    assert len(submitted) - usual >= usual + 4


def test_transfers_conversions_crossings_and_the_remainder_add_up_to_the_wall_time():
    case = chain((6, 20, 20), conv(6, 8, 3), "Pooling 1=2 2=2 31=16", conv(8, 4, 1))
    (run,) = layerscope.profile(case.model, case.inputs, ["vulkan,precision=fp16p"], runs=1).runs
    assert {step.kind for step in run.steps} == {"upload", "convert", "layer", "download", "other"}
    assert {step.engine for step in run.steps if step.kind == "upload"} == {"vulkan", "cpu"}
    assert sum(step.time_ms for step in run.steps) == pytest.approx(run.total_ms)
    assert run.untimed_total_ms > 0


def test_a_queue_without_timestamps_gives_no_times(pretend):
    pretend(timestamp_bits=0)
    assert np.isnan(timed_run(SMALL)).all()


def test_timestamps_may_wrap_or_step_back():
    assert list(elapsed_ms(np.uint64([2**36 - 1000, 2000, 3000, 2999]), bits=36, tick_ns=1e3)) == [3, 1, 0]


@pytest.mark.parametrize("fault", ["all at the end", "a wrong period"])
def test_timestamps_that_cannot_be_right_give_no_times(fault, pretend, adapter, monkeypatch):
    from layerscope.engine.vulkan import recording

    assert not np.isnan(timed_run(SMALL)).any()
    if fault == "a wrong period":
        pretend(timestamp_ns=adapter.capabilities.timestamp_ns * 1e6)
    else:
        monkeypatch.setattr(recording, "elapsed_ms", lambda ticks, *_: np.eye(len(ticks) - 1)[0] / 1000)
    assert np.isnan(timed_run(SMALL)).all()


def test_memory_that_is_not_coherent_is_flushed_and_invalidated(adapter, monkeypatch):
    from layerscope.engine.vulkan.api import vk

    types = [
        replace(item, flags=item.flags & ~vk.VK_MEMORY_PROPERTY_HOST_COHERENT_BIT) for item in adapter.memory_types
    ]
    monkeypatch.setattr(adapter, "memory_types", types)
    calls = []
    for name in ("vkFlushMappedMemoryRanges", "vkInvalidateMappedMemoryRanges"):
        real = getattr(vk, name)
        monkeypatch.setattr(vk, name, lambda *call, name=name, real=real: (calls.append(name), real(*call)))
    with prepare(SMALL.model, Config("vulkan"), SMALL.shapes) as program:
        program.run(SMALL.inputs)
        calls.clear()
        program.run(SMALL.inputs)
    assert calls == ["vkFlushMappedMemoryRanges", "vkInvalidateMappedMemoryRanges"]


def test_independent_branches_need_no_barrier_between_them(monkeypatch):
    from layerscope.engine.vulkan.commands import Commands

    branches = graph(
        """Split fork 1 2 x a b
        Sigmoid a1 1 1 a c
        TanH a2 1 1 c d
        TanH b1 1 1 b e
        Sigmoid b2 1 1 e f
        BinaryOp add 2 1 d f y""",
        x=(4, 5, 5),
    )
    with prepare(branches.model, Config.parse("vulkan,reuse=off"), branches.shapes) as program:
        recorded = []
        monkeypatch.setattr(Commands, "barrier", lambda *call: recorded.append("|"))
        monkeypatch.setattr(Commands, "dispatch", lambda *call: recorded.append("d"))
        program.run(branches.inputs)
    assert "".join(recorded) == "d|dd|dd|d|d|"


def test_peaks_are_measured():
    peaks = vulkan.open_backend(Config("vulkan")).measure_peaks(Config("vulkan"))
    assert 0 < peaks.gflops < 1e7
    assert 0 < peaks.gigabytes_per_second < 1e5


def test_branches_get_memory_of_their_own_where_the_arena_has_room(monkeypatch):
    from layerscope.engine.vulkan import recording

    case = graph(
        """Pooling shrink 1 1 x small 1=4 2=4
        Split fork 1 2 small a b
        TanH a1 1 1 a a1
        TanH a2 1 1 a1 a2
        TanH a3 1 1 a2 a3
        Sigmoid b1 1 1 b b1
        Sigmoid b2 1 1 b1 b2
        Sigmoid b3 1 1 b2 b3
        BinaryOp add 2 1 a3 b3 y""",
        x=(8, 32, 32),
    )
    recorded, waves = [], recording.waves
    monkeypatch.setattr(recording, "waves", lambda *call: recorded.append(waves(*call)) or recorded[-1])
    with prepare(case.model, Config("vulkan"), case.shapes) as program:
        found = program.run(case.inputs)
        in_buffers = [place for place in program.allocations if place.arena == "vulkan buffer"]
    np.testing.assert_allclose(found["y"], expected(case)["y"], atol=1e-5)
    assert [len(wave) for wave in recorded[0]] == [1, 1, 2, 2, 2, 1, 1]
    assert max(place.offset + place.bytes for place in in_buffers) == 4 * 8 * (32 * 32 + 8 * 8)
