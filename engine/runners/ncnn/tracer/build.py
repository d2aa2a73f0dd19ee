"""The tracer's library for each kind of machine."""

import platform
import sys
from pathlib import Path

from ....ir.backend import Unavailable
from ....support.native import library_path
from ..zig import built

SOURCE = Path(__file__).with_name("tracer.c")
LINUX_TARGETS = {
    "aarch64": "aarch64-linux-gnu",
    "armv7l": "armv7a-linux-gnueabihf",
    "riscv64": "riscv64-linux-gnu",
    "x86_64": "x86_64-linux-gnu",
}
"""clang's, by what `uname -m` says."""


def shipped_tracer() -> Path:
    """Returns the one for this machine, which was built with the kernels."""
    if path := library_path("ncnn-tracer"):
        return path
    raise Unavailable("This installation of Layerscope lacks its tracer. Install it again")


def tracer_for(target: str) -> Path:
    return built(SOURCE, target, "-shared", "the tracer for this device")


def linux_tracer(machine: str) -> Path:
    """Returns the one for a Linux board. A board with this machine's processor needs no compiler."""
    if (sys.platform, platform.machine()) == ("linux", machine):
        return shipped_tracer()
    if machine not in LINUX_TARGETS:
        raise Unavailable(f"The tracer is built for Linux on {', '.join(LINUX_TARGETS)}, but not on {machine}")
    return tracer_for(LINUX_TARGETS[machine])
