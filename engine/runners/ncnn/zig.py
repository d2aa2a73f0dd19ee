"""Builds our C programs for a device's processor, with the clang and lld of the `ziglang` package. No SDK is needed."""

import hashlib
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import platformdirs

from ...ir.backend import Unavailable
from ...support.files import write_with_folders


def built(source: Path, target: str, link_flags: str, what: str) -> Path:
    """Returns `source` built for clang's `target`. That is done once, and again when its sources or this recipe change.

    It may include only the headers beside it. `what` names it in errors.
    """
    sources = [source, *sorted(source.parent.glob("*.h")), Path(__file__)]
    digest = hashlib.sha256(b"".join([link_flags.encode(), *map(Path.read_bytes, sources)])).hexdigest()[:16]
    path = platformdirs.user_cache_path("layerscope") / "agents" / f"{source.stem}-{target}-{digest}"
    if not path.exists():
        write_with_folders(path, _build(source, target, link_flags, what))
    return path


def _build(source: Path, target: str, link_flags: str, what: str) -> bytes:
    if not find_spec("ziglang"):
        raise Unavailable(f"Building {what} needs a compiler. Add it with: pip install ziglang")

    def zig(words: str, *paths: str) -> None:
        command = [sys.executable, "-m", "ziglang", *words.split(), *paths]
        done = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, errors="replace")
        if done.returncode:
            said = done.stderr.strip()[-400:]
            raise Unavailable(f"ziglang cannot build {what} ({said}). Try: pip install --upgrade ziglang")

    with tempfile.TemporaryDirectory(prefix="layerscope-") as folder:
        Path(folder, "empty.c").touch()
        flags = "-O2 -fPIC -fvisibility=hidden -ffreestanding -nostdinc -fno-stack-protector"
        zig(f"clang --target={target} {flags} -c", str(source), "empty.c")
        # Empty stand-ins make it ask for the phone's own libraries, where its symbols are then found.
        libraries = ("libc.so", "libdl.so") if "android" in target else ()
        for name in libraries:
            zig(f"ld.lld -shared -soname {name} -o {name} empty.o")
        common = "-z max-page-size=16384 -z now -z undefs --strip-all"
        zig(f"ld.lld {link_flags} {common} -o built {source.stem}.o", *libraries)
        return Path(folder, "built").read_bytes()
