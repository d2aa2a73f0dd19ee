"""Where the build put the CPU libraries and the compiled shaders."""

from functools import cache
from importlib.resources import files
from pathlib import Path


def native_path(*parts: str) -> Path:
    return Path(str(files("layerscope") / "_native")).joinpath(*parts)


@cache
def library_path(name: str) -> Path | None:
    paths = (native_path(name + suffix) for suffix in (".so", ".dylib", ".dll"))
    return next((path for path in paths if path.exists()), None)
