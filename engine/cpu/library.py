"""The builds of the kernels: which there are, which this machine can run, and loading them."""

import re
from dataclasses import dataclass
from enum import IntEnum
from functools import cache
from typing import Any

from cffi import FFI

from ..ir.backend import Unavailable
from ..support.native import library_path, native_path


class Arithmetic(IntEnum):
    """How products are summed; numbered as in commands.h."""

    FLOATS = 0
    HALVES = 1
    BRAINS = 2
    PAIRS = 3
    BYTES = 4
    OFFSET_BYTES = 5

    @property
    def word_channels(self) -> int:
        """How many input channels one multiplication takes."""
        return (1, 1, 2, 2, 4, 4)[self]


@dataclass(frozen=True)
class Isa:
    name: str  # a value of the `isa` key
    build: str
    lanes: int = 4
    panel: int = 2  # the vectors of output channels in a register tile
    integers: Arithmetic = Arithmetic.PAIRS
    native_halves: bool = False
    brains: bool = False  # whether it multiplies pairs of bfloat16; `generic` emulates that


ISAS = (  # slowest first
    Isa("generic", "generic", brains=True),
    Isa("sse2", "sse2"),
    Isa("avx", "avx", 8),
    Isa("avx", "avxf16c", 8),
    Isa("avx2", "avx2", 8),
    Isa("avxvnni", "avxvnni", 8, integers=Arithmetic.OFFSET_BYTES),
    Isa("avx512", "avx512", 16, 4),
    Isa("avx512vnni", "avx512vnni", 16, 4, Arithmetic.OFFSET_BYTES),
    Isa("avx512vnni", "avx512bf16", 16, 4, Arithmetic.OFFSET_BYTES, brains=True),
    Isa("neon", "neon", 4, 4),
    Isa("neon82", "neon82", 4, 4, Arithmetic.BYTES, native_halves=True),
)


def _not_installed(detail: object) -> Unavailable:
    return Unavailable(f"The CPU kernels cannot be loaded: {detail}. Install Layerscope again.")


@cache
def interface() -> FFI:
    try:
        header = native_path("commands.h").read_text(encoding="utf-8")
    except OSError as error:
        raise _not_installed(error) from None
    ffi = FFI()
    ffi.cdef(re.sub(r"(?m)^#.*$", "", header) + "const char* layerscope_supported(void);")
    return ffi


def _open(name: str) -> Any:
    path = library_path(name)
    if path is None:
        raise _not_installed(f"there is no {name} library in {native_path()}")
    try:
        return interface().dlopen(str(path))
    except OSError as error:
        raise _not_installed(error) from None


@cache
def load(build: str) -> Any:
    return _open(f"simd-{build}")


@cache
def _supported() -> list[str]:
    library = _open("supported")
    names: Any = interface().string(library.layerscope_supported())
    return str(names, "ascii").split()


def obstacle(isa: Isa) -> str | None:
    """Why this machine cannot run a build."""
    if isa.build not in _supported():
        return "this processor, or its operating system, does not support it"
    return None if library_path(f"simd-{isa.build}") else "it was not built; in a clone, `make kernels` builds it"


def usable() -> dict[str, Isa]:
    """The best build of each instruction set that runs here; the fastest is last."""
    builds = {isa.name: isa for isa in ISAS if not obstacle(isa)}
    if not builds:
        raise _not_installed("they were built for another processor")
    return builds
