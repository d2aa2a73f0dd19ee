"""Builds the C agent for a phone's processor, with the clang and lld of the `ziglang` package. No NDK is needed."""

import hashlib
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import platformdirs

from ....ir.backend import Unavailable
from ....support.files import write_with_folders

SOURCE = Path(__file__).with_name("agent.c")


class Abi(NamedTuple):
    name: str  # Android's
    machine: int  # in an ELF header
    target: str  # clang's
    linker: str


ABIS = (
    Abi("arm64-v8a", 183, "aarch64-linux-android24", "/system/bin/linker64"),
    Abi("armeabi-v7a", 40, "armv7a-linux-androideabi24", "/system/bin/linker"),
)


def agent_for(abi: Abi) -> Path:
    """Is built once, and again when its sources or this recipe change."""
    sources = [SOURCE, *sorted(SOURCE.parent.glob("*.h")), Path(__file__)]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:16]
    agent = platformdirs.user_cache_path("layerscope") / "agents" / f"{abi.name}-{digest}"
    if not agent.exists():
        write_with_folders(agent, _build(abi))
    return agent


def _build(abi: Abi) -> bytes:
    if not find_spec("ziglang"):
        raise Unavailable("The program that runs ncnn on a phone needs a compiler. Add it with: pip install ziglang")
    clang = f"clang --target={abi.target} -O2 -fPIE -ffreestanding -nostdinc -fno-stack-protector -c"
    with tempfile.TemporaryDirectory(prefix="layerscope-") as folder:
        Path(folder, "empty.c").touch()
        _zig(folder, clang, str(SOURCE), "empty.c")
        # Empty stand-ins make the program ask for the phone's own libraries, where its symbols are then found.
        for name in ("libc.so", "libdl.so"):
            _zig(folder, f"ld.lld -shared -soname {name} -o {name} empty.o")
        _zig(
            folder,
            f"ld.lld -pie --dynamic-linker {abi.linker} -z max-page-size=16384 -z now -z undefs --strip-all "
            "-o agent agent.o libc.so libdl.so",
        )
        return Path(folder, "agent").read_bytes()


def _zig(folder: str, words: str, *paths: str) -> None:
    command = [sys.executable, "-m", "ziglang", *words.split(), *paths]
    done = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, errors="replace")
    if done.returncode:
        raise Unavailable(
            f"ziglang cannot build the program that runs ncnn on a phone ({done.stderr.strip()[-400:]}). "
            "Try: pip install --upgrade ziglang"
        )
