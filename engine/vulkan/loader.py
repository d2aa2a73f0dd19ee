"""Finding a Vulkan loader and a driver where the system's own search does not look."""

import importlib
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ..ir.backend import Unavailable

DRIVER_VARIABLES = ("VK_DRIVER_FILES", "VK_ICD_FILENAMES")

# The last resort is MoltenVK itself, which exports the whole of core Vulkan.
_LIBRARIES = [
    f"{folder}/lib/{name}"
    for name in ("libvulkan.1.dylib", "libMoltenVK.dylib")
    for folder in ("$VULKAN_SDK", "$CONDA_PREFIX", "/opt/homebrew", "/usr/local", "/opt/local")
] + ["$VULKAN_SDK/lib/libvulkan.so.1", "$CONDA_PREFIX/lib/libvulkan.so.1"]

_SWIFTSHADERS = [
    f"{folder}/vk_swiftshader_icd.json"
    for folder in (
        "/usr/lib/chromium",
        "/usr/lib64/chromium-browser",
        "/opt/google/chrome",
        "/opt/microsoft/msedge",
        "/Applications/Google Chrome.app/Contents/Frameworks/Google Chrome Framework.framework/Libraries",
        "$PROGRAMFILES/Google/Chrome/Application/*",
        "$PROGRAMFILES (x86)/Microsoft/Edge/Application/*",
    )
]

_ADVICE = {
    "linux": "Install your GPU's Vulkan driver; on Debian or Ubuntu, `sudo apt install libvulkan1 "
    "mesa-vulkan-drivers` brings one that also works without a GPU.",
    "darwin": "Install MoltenVK: `brew install molten-vk vulkan-loader`.",
}


def unavailable(reason: str) -> Unavailable:
    return Unavailable(f"{reason} {_ADVICE.get(sys.platform, 'Install the current driver of your GPU.')}")


def _first_existing(patterns: Iterable[str]) -> Path | None:
    paths = (Path(os.path.expandvars(pattern)) for pattern in patterns)
    matches = (match for path in paths if path.anchor for match in Path(path.anchor).glob("/".join(path.parts[1:])))
    return next(matches, None)


def find_swiftshader() -> Path | None:
    """The manifest of the software driver that comes with Chromium browsers."""
    return _first_existing(_SWIFTSHADERS)


class _Redirected:
    """The package's cffi handle, except that it opens a library of our choice."""

    def __init__(self, ffi: Any, library: Path) -> None:
        self._ffi, self._library = ffi, library

    def dlopen(self, name: str) -> Any:
        return self._ffi.dlopen(str(self._library))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._ffi, name)


def import_vulkan() -> Any:
    """The `vulkan` package. It opens the loader as it is imported, and looks only on the default library path.

    Homebrew's loader is not on that path, and the package takes no other. So the second try replaces the cffi handle
    in its private module, and pyproject.toml pins the release that has it.
    """
    try:
        return importlib.import_module("vulkan")
    except OSError:
        library = _first_existing(_LIBRARIES)
    if library is None:
        raise unavailable("No Vulkan loader was found.")
    declarations: Any = sys.modules["vulkan._vulkancache"]
    ffi = declarations.ffi
    declarations.ffi = _Redirected(ffi, library)
    try:
        return importlib.import_module("vulkan")
    except OSError:
        raise unavailable(f"The Vulkan loader {library} cannot be loaded.") from None
    finally:
        declarations.ffi = ffi
