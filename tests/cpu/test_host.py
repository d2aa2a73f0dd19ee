"""The choice of a build, threads, limits and the executable's life."""

import multiprocessing
import os
import time
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from harness import chain, check, conv

from layerscope.engine.config import Config
from layerscope.engine.cpu import devices, library, open_backend
from layerscope.engine.ir.backend import OutOfMemory
from layerscope.engine.runners import registry
from layerscope.engine.support import host
from layerscope.engine.support.errors import EngineError, InputError

CASE = chain((16, 20, 20), conv(16, 32, 3), conv(32, 32, 3, 32), conv(32, 16, 1))


def prepare(config):
    return registry.prepare(CASE.model, Config.parse(config), CASE.shapes)


def test_an_instruction_set_that_is_lacking_is_refused_by_name():
    (device,) = devices()
    lacking = "sse2" if "neon" in library.usable() else "neon"
    assert f"isa={lacking}" in device.lacks
    with pytest.raises(InputError, match=f"isa={lacking} is not available"):
        open_backend(Config.parse(f"cpu,isa={lacking}"))


def test_the_device_names_what_runs():
    assert open_backend(Config.parse("cpu,isa=generic,threads=3")).device.name.endswith("(generic, 3 threads)")
    assert f"({[*library.usable()][-1]}, " in open_backend(Config()).device.name


@pytest.mark.parametrize(("answer", "name"), [("Apple M2  Pro\n", "Apple M2 Pro"), ("", "arm")])
def test_a_mac_is_asked_for_its_processor(monkeypatch, answer, name):
    monkeypatch.setattr(host, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setattr(host, "subprocess", SimpleNamespace(run=lambda *_, **__: SimpleNamespace(stdout=answer)))
    monkeypatch.setattr(host.platform, "processor", lambda: "arm")
    assert host.processor_name.__wrapped__() == name


def test_avx_without_f16c(monkeypatch):
    if reason := library.obstacle(next(isa for isa in library.ISAS if isa.build == "avx")):
        pytest.skip(reason)
    monkeypatch.setattr(library, "_supported", lambda: ["generic", "sse2", "avx"])
    assert open_backend(Config()).target.isa.build == "avx"
    check(CASE, "cpu,precision=fp16s")


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="there is no affinity to set")
def test_threads_follow_the_affinity():
    allowed = os.sched_getaffinity(0)
    try:
        os.sched_setaffinity(0, {min(allowed)})
        assert host.default_threads() == 1
        check(CASE, "cpu,threads=16")
    finally:
        os.sched_setaffinity(0, allowed)


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "250000 100000", "a/memory.max": "5000",
                     "a/memory.stat": "anon 1000\nfile 3000"}),
        ("4:cpu,x:/gone\n3:memory:/", {"cpu,x/cpu.cfs_quota_us": "30", "cpu,x/cpu.cfs_period_us": "10",
                                       "memory/memory.limit_in_bytes": "4000"}),
    ],
)  # fmt: skip
def test_a_container_limits_threads_and_memory(tmp_path, monkeypatch, membership, files):
    for name, text in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    for name, path in {"_CGROUPS": tmp_path, "_CPUS": tmp_path, "_MEMBERSHIP": tmp_path / "membership"}.items():
        monkeypatch.setattr(host, name, path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)), raising=False)
    assert (host.default_threads(), host.available_bytes()) == (3, 4000)


def test_idle_threads_sleep_and_closing_ends_them():
    def threads():
        return {thread.id: thread.user_time + thread.system_time for thread in psutil.Process().threads()}

    def rest():
        earlier = threads()
        time.sleep(0.1)
        return all(threads()[worker] == earlier[worker] for worker in workers)

    def are_gone():
        time.sleep(0.01)
        return not workers & threads().keys()

    before = threads()
    with prepare("cpu,threads=4") as program:
        first = program.run(CASE.inputs)
        workers = threads().keys() - before.keys()
        assert len(workers) == 3
        assert any(rest() for _ in range(100))
        np.testing.assert_equal(program.run(CASE.inputs), first)
    assert any(are_gone() for _ in range(3000))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_runs_without_the_threads():
    def run_and_close():
        np.testing.assert_equal(program.run(CASE.inputs), first)
        program.close()

    with prepare("cpu,threads=3") as program:
        first = program.run(CASE.inputs)
        time.sleep(0.05)
        child = multiprocessing.get_context("fork").Process(target=run_and_close, daemon=True)
        child.start()
        child.join(60)
    assert child.exitcode == 0


def test_a_run_leaves_subnormal_numbers_to_its_caller():
    with prepare("cpu") as program:
        program.run(CASE.inputs)
    assert np.float32(1e-38) / np.float32(8) > 0


def test_an_executable_checks_its_arguments_and_may_be_closed_twice():
    with prepare("cpu") as program:
        executable = program._executables["cpu"]
        count = len(executable.launches)
        times = np.full(count, -1.0)
        executable.run(1, count, times)
        assert times[0] == -1
        assert (times[1:] >= 0).all()
        with pytest.raises(IndexError):
            executable.run(0, count + 1)
        with pytest.raises(ValueError, match="float64"):
            executable.run(0, count, times[1:])
    executable.close()
    with pytest.raises(EngineError, match="closed"):
        executable.run(0, count)


def test_an_impossible_arena_is_an_error():
    with pytest.raises(OutOfMemory):
        open_backend(Config()).build([], {"buffer": 2**62}, lambda _: None)


def test_peaks_are_measured():
    config = Config.parse("cpu,threads=1")
    peaks = open_backend(config).measure_peaks(config)
    assert 0 < peaks.gflops < np.inf
    assert 0 < peaks.gigabytes_per_second < np.inf
