"""Releases of ncnn's wheel that the user has added, beside the installed one. Only `add` ever downloads."""

import re
import subprocess
import sys
import sysconfig
import tempfile
from contextlib import suppress
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

import platformdirs

from ...ir.backend import Unavailable
from ...support.errors import InputError
from ...support.progress import Progress, silent
from .protocol import printable

LAST_WITH_IMAGES = 20250503
"""The last release that has image storage and Vulkan's pack 8."""

_PIP_SECONDS = 900
_NEAREST = 6  # of the releases that an error suggests


def added() -> list[int]:
    """Returns the added releases, the newest first."""
    return sorted((int(path.name) for path in _folder().glob("[0-9]" * 8)), reverse=True)


def installed() -> int | None:
    """Returns the release of the `ncnn` package in this environment, which is the one that `version=auto` runs."""
    with suppress(metadata.PackageNotFoundError, ValueError):
        return int(metadata.version("ncnn").rpartition(".")[2])
    return None


def folder_of(version: int) -> Path | None:
    """Returns the folder to import this release from; None if it is the installed one."""
    if version in added():
        return _folder() / str(version)
    if version == installed():
        return None
    raise Unavailable(f"ncnn {version} has not been added. Download it with: layerscope devices --ncnn {version}")


def add(version: int, progress: Progress = silent) -> None:
    """Installs a release with the user's pip, unless it is there. A failure leaves nothing behind."""
    if version in added() or version == installed():
        return
    if not find_spec("pip"):
        raise Unavailable(f"Downloading ncnn takes pip. Add it with: {sys.executable} -m ensurepip")
    progress(f"Downloading ncnn {version}", 0)
    try:
        _folder().mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="partial-", dir=_folder()) as partial:
            _pip_install(version, target := Path(partial, "wheel"))
            if version not in added():  # another program may have been quicker
                target.rename(_folder() / str(version))
    except OSError as error:
        raise InputError(f"{_folder()}: ncnn {version} cannot be kept there: {error.strerror or error}.") from None


def _folder() -> Path:
    """A wheel serves one Python on one processor, and a home folder may serve several."""
    python = f"{sys.implementation.cache_tag}-{sysconfig.get_platform()}"
    return platformdirs.user_data_path("layerscope") / "ncnn" / python


def _pip_install(version: int, target: Path) -> None:
    flags = ["--no-deps", "--only-binary=:all:", "--no-user", "--no-input", "--disable-pip-version-check"]
    command = [sys.executable, "-m", "pip", "install", *flags, "--target", str(target), f"ncnn==1.0.{version}"]
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", timeout=_PIP_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise Unavailable(_failure(version, f"no end in {_PIP_SECONDS} s")) from None
    if done.returncode:
        raise Unavailable(_failure(version, done.stderr))


def _failure(version: int, said: str) -> str:
    """Explains what pip `said`. It lists the releases that have a wheel here, or none if it reached no index."""
    listing = re.search(r"\(from versions: (.*)\)", said)
    offered = [int(release) for release in re.findall(r"1\.0\.(\d{8})", listing[1])] if listing else []
    python = f"Python {sys.version_info.major}.{sys.version_info.minor} on {sysconfig.get_platform()}"
    if offered:
        nearest = sorted(sorted(offered, key=lambda release: abs(release - version))[:_NEAREST])
        return f"ncnn {version} has no wheel for {python}. The nearest that do: {', '.join(map(str, nearest))}."
    lines = [line for line in said.splitlines() if line.strip()]
    causes = [line for line in lines if re.search("Retrying|Could not fetch", line)] or lines or ["it gives no reason"]
    return (
        f"pip could not download ncnn {version} for {python} ({printable(causes[-1])}). "
        "Check your connection and pip's index, and try again."
    )
