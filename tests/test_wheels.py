"""scripts/inspect-wheel, on wheels packed from this installation's libraries."""

import platform
import runpy
import sys
import zipfile
from pathlib import Path

import pytest

from layerscope.engine.support.native import native_path

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or platform.machine() not in ("x86_64", "aarch64"),
    reason="the script runs on Linux, and wheels are built for two processors",
)
OTHER_PROCESSOR = "aarch64" if platform.machine() == "x86_64" else "x86_64"


def faults_of(folder, tag, names):
    path = folder / f"layerscope-0.1.0-py3-none-{tag}.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for name, source in names.items():
            wheel.write(native_path(source), f"layerscope/_native/{name}")
    script = runpy.run_path(str(Path(__file__).parents[1] / "scripts" / "inspect-wheel"))
    return set(script["faults"](path))


def test_what_a_wheel_lacks_is_named(tmp_path):
    files = {"ncnn-tracer.so": "ncnn-tracer.so", "shaders/pad.fp32.bb.spv": "commands.h", "extra.so": "copier.so"}
    faults = faults_of(tmp_path, f"manylinux_2_28_{platform.machine()}", files)
    assert faults >= {
        "simd-generic.so is missing",
        "shaders/gemm.half.bb.spv is missing",
        "shaders/pad.fp32.bb.spv is not SPIR-V",
        "extra.so does not belong",
    }
    assert [fault for fault in faults if fault.startswith("ncnn-tracer")] == []


def test_a_library_that_does_not_suit_the_tag_is_named(tmp_path):
    faults = faults_of(tmp_path, f"manylinux_2_1_{OTHER_PROCESSOR}", {"stored.so": "copier.so"})
    assert f"stored.so is for {platform.machine().upper()}" in faults
    assert "stored.so does not export layerscope_measure" in faults
    assert any(fault.startswith("stored.so needs GLIBC_2.") for fault in faults)


def test_a_tag_for_one_machine_is_refused(tmp_path):
    assert faults_of(tmp_path, "linux_x86_64", {}) == {"linux_x86_64 is not a portable tag"}
