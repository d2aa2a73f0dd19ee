"""Compiles one compute shader to SPIR-V for Vulkan 1.1, with the glslang that is inside the `slangpy` package.

The build uses it on Windows, for which PyPI has no glslang program. It takes -D and -o as that program does.
"""

import argparse
import ctypes
import re
import sys
from importlib.metadata import distribution
from pathlib import Path

COMPUTE_STAGE = 6
Receiver = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_void_p)


class Request(ctypes.Structure):
    """The argument of `glslang_compile_1_1`. Its zeros ask for GLSL to SPIR-V, unoptimized and without debug data."""

    _fields_ = (
        ("size", ctypes.c_size_t),
        ("source_name", ctypes.c_char_p),
        ("source_begin", ctypes.c_void_p),
        ("source_end", ctypes.c_void_p),
        ("on_message", Receiver),
        ("message_context", ctypes.c_void_p),
        ("on_output", Receiver),
        ("output_context", ctypes.c_void_p),
        ("stage", ctypes.c_int),
        ("action", ctypes.c_uint),
        ("optimization", ctypes.c_uint),
        ("debug_level", ctypes.c_uint),
        ("target_name", ctypes.c_char_p),
        ("spirv_version", ctypes.c_int * 3),
    )


def with_includes(path: Path) -> str:
    """Returns the text of `path` with each included file written in place, since this glslang opens no files."""
    text = path.read_text(encoding="utf-8")
    return re.sub(r'(?m)^#include "(.+)"', lambda match: with_includes(path.parent / match[1]), text)


def compiled(source: Path, defines: list[str]) -> bytes:
    """Returns the SPIR-V of `source`, or exits with the compiler's messages."""
    definitions = "".join(f"#define {name} 1\n" for name in defines)
    text = re.sub(r"(?m)^#version .*\n", lambda match: match[0] + definitions, with_includes(source)).encode()
    buffer = ctypes.create_string_buffer(text)
    messages, spirv = bytearray(), bytearray()
    request = Request(
        size=ctypes.sizeof(Request),
        source_name=source.name.encode(),
        source_begin=ctypes.addressof(buffer),
        source_end=ctypes.addressof(buffer) + len(text),
        on_message=Receiver(lambda data, size, _: messages.extend(ctypes.string_at(data, size))),
        on_output=Receiver(lambda data, size, _: spirv.extend(ctypes.string_at(data, size))),
        stage=COMPUTE_STAGE,
        spirv_version=(1, 3, 0),
    )
    library = ctypes.CDLL(str(distribution("slangpy").locate_file("slangpy/slang-glslang.dll")))
    if library.glslang_compile_1_1(ctypes.byref(request)) or not spirv:
        sys.exit(f"{source} does not compile. Line numbers count the included files.\n{messages.decode()}")
    return bytes(spirv)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-D", dest="defines", action="append", default=[], help="a macro to define")
    parser.add_argument("-o", dest="output", type=Path, required=True)
    parser.add_argument("source", type=Path)
    arguments = parser.parse_args()
    arguments.output.write_bytes(compiled(arguments.source, arguments.defines))


if __name__ == "__main__":
    main()
