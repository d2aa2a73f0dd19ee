"""The cases again, with the plans replayed by a native program: on other processors under qemu, and sanitized."""

import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from cpu_maths import BOUNDS, check_function, check_rounding
from cpu_matrix import (
    ALGORITHMS,
    along_packed_axes,
    depthwise_widths,
    draw_config,
    large,
    narrow,
    quantized,
    remainders,
    winograd_edges,
)
from harness import CASES, check, conv

from layerscope.engine.cpu import library
from layerscope.engine.cpu.executable import CpuExecutable

pytestmark = pytest.mark.exhaustive
HERE = Path(__file__).parent
BUILDS = HERE.parents[1] / "build" / "replay"
# Debian's name for the compiler, the build, its further flags, and the emulator.
TARGETS = {
    "aarch64": ("aarch64-linux-gnu", "neon", "", "qemu-aarch64 -cpu cortex-a53"),
    "aarch64-neon82": ("aarch64-linux-gnu", "neon82", "", "qemu-aarch64 -cpu cortex-a76"),
    # Apple's compiler turns these features on for every build.
    "aarch64-apple": ("aarch64-linux-gnu", "neon", "-march=armv8.2-a+fp16+dotprod", "qemu-aarch64 -cpu cortex-a76"),
    "armv7": ("arm-linux-gnueabihf", "neon", "", "qemu-arm -cpu cortex-a15"),
    "mips64el": ("mips64el-linux-gnuabi64", "generic", "-mmsa", "qemu-mips64el -cpu Loongson-3A4000"),
    "riscv64": ("riscv64-linux-gnu", "generic", "", "qemu-riscv64"),
}


def build(name, isa, flags, **settings):
    folder = BUILDS / f"{name}-{isa}"
    settings |= {"LAYERSCOPE_ISAS": isa, "CMAKE_CXX_FLAGS": flags}
    subprocess.run(
        ["cmake", "-S", HERE, "-B", folder, *(f"-D{key}={value}" for key, value in settings.items())], check=True
    )
    subprocess.run(["cmake", "--build", folder, "--parallel", str(os.cpu_count())], check=True)
    return folder / "replay"


@contextmanager
def replaying(command, isa, monkeypatch):
    """Plans are made for `isa`, and run by `command`. An installed build of the same width sizes their scratch."""
    sizer = next(library.load(other.build) for other in library.usable().values() if other.lanes == isa.lanes)
    monkeypatch.setattr(library, "usable", lambda: {isa.name: isa})
    monkeypatch.setattr(library, "load", lambda _: sizer)
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:

        def run(self, start, stop, times_ms=None):
            size = library.interface().sizeof("Command")
            counts = len(self.launches), self.commands.nbytes // size, len(self.regions), self.memory.size
            header = np.int64([size, *counts, self.threads, start, stop])
            for part in (header, self.launches, self.commands, self.regions, self.memory):
                process.stdin.write(part.tobytes())
            process.stdin.flush()
            assert process.stdout.readinto(self.memory) == self.memory.size, "the replay died"

        monkeypatch.setattr(CpuExecutable, "run", run)
        monkeypatch.setattr(CpuExecutable, "borrow", CpuExecutable.write)  # only the plan's own memory is sent
        yield
    assert process.returncode == 0


def check_everything(isa):
    for kind in BOUNDS:
        check_function(kind, "cpu")
    check_rounding("cpu")
    for case in [*CASES, *large(), *narrow(), *along_packed_axes()]:
        check(case, draw_config(case, isa))
    for spell in (conv, quantized):
        for turn, case in enumerate([*remainders(spell), *depthwise_widths(spell), *winograd_edges(spell)]):
            check(case, f"cpu,threads=1,conv={ALGORITHMS[turn % len(ALGORITHMS)]}")
    for case in large():
        check(case, "cpu,threads=5,fuse=on")


@pytest.mark.parametrize("target", TARGETS)
def test_another_processor(target, monkeypatch):
    triple, name, flags, emulator = TARGETS[target]
    compiler, emulator = f"{triple}-g++", [*emulator.split(), "-L", f"/usr/{triple}"]
    assert shutil.which(compiler), f"install g++-{triple}"
    assert shutil.which(emulator[0]), "install qemu-user"
    system = {"CMAKE_SYSTEM_NAME": "Linux", "CMAKE_SYSTEM_PROCESSOR": triple.split("-")[0]}
    program = build(target, name, flags, CMAKE_CXX_COMPILER=compiler, **system)
    with replaying([*emulator, program], next(isa for isa in library.ISAS if isa.build == name), monkeypatch):
        check_everything(name)


@pytest.mark.parametrize(("sanitizers", "choice"), [("address,undefined", -1), ("address,undefined", 0), ("thread", 0)])
def test_sanitized(sanitizers, choice, monkeypatch):
    """On the fastest build that runs here, and on the generic one."""
    isa = [*library.usable().values()][choice]
    program = build(sanitizers.split(",")[0], isa.build, f"-g1 -fsanitize={sanitizers} -fno-sanitize-recover=all")
    with replaying([program], isa, monkeypatch):
        check_everything(isa.name)
