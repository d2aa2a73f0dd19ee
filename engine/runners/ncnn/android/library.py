"""The user's ncnn for Android: a libncnn.so, or an archive of them such as an APK or ncnn's release zip."""

import os
import re
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import platformdirs

from ....support.errors import InputError
from ....support.files import StrPath, write_with_folders
from ..protocol import printable
from .build import ABIS, Abi

NAME_ONE = "layerscope devices --library FILE"
RELEASE = "ncnn-VERSION-android-vulkan-shared.zip from ncnn's releases"
OLDEST = "20221128"

_NCNN = "libncnn.so"
_RUNTIMES = ("libc++_shared.so", "libomp.so")  # of the NDK; an app brings those that it needs, a phone has none
_MOST_BYTES = 1 << 30
_VERSION = re.compile(rb"1\.0\.(20\d{6})(?=\0)")
_OWN_MESSAGE = b"param is too old, please regenerate"  # shows ncnn in a library that has no names left


@dataclass(frozen=True)
class Library:
    abi: Abi
    version: str
    files: tuple[bytes, ...]  # in the order in which to open them; libncnn.so is the last

    def __str__(self) -> str:
        return f"ncnn {self.version} for {self.abi.name}"


def remember(path: StrPath) -> list[Library]:
    """Keeps the path, not a copy, so that a rebuilt app is followed."""
    found = read_libraries(Path(path))
    write_with_folders(_note(), os.fsencode(os.path.abspath(path)))
    return found


def remembered() -> Path | None:
    try:
        return Path(os.fsdecode(_note().read_bytes()).strip("\r\n"))
    except OSError:
        return None


def _note() -> Path:
    return platformdirs.user_config_path("layerscope") / "android-library.txt"


def read_libraries(path: Path) -> list[Library]:
    """One for each of the ABIs that `path` has."""
    try:
        folders = _folders(path)
        if not folders:
            raise InputError(f"{path}: holds no {_NCNN}. {_instead_of_static(path)}")
    except (OSError, ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"{path}: cannot be read: {reason}. Name the ncnn for Android with: {NAME_ONE}") from None
    found = {abi: files for files in folders for abi in ABIS if _is_for(abi, files[_NCNN])}
    if not found:
        names = ", ".join(abi.name for abi in ABIS)
        raise InputError(f"{path}: is not built for Android on one of {names}. Use that of your app, or {RELEASE}.")
    return [_library(path, abi, found[abi]) for abi in ABIS if abi in found]


def _folders(path: Path) -> list[dict[str, bytes]]:
    """Each libncnn.so with the runtimes beside it, by their names."""
    with path.open("rb") as file:
        start = file.read(4)
    if start == b"\x7fELF":
        beside = (path.with_name(name) for name in _RUNTIMES)
        return [{_NCNN: path.read_bytes()} | {other.name: other.read_bytes() for other in beside if other.is_file()}]
    if not start.startswith(b"PK"):
        raise InputError(f"{path}: is neither a {_NCNN}, an APK nor a zip.")
    folders: dict[PurePosixPath, dict[str, bytes]] = {}
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            inner = PurePosixPath(member.filename.replace("\\", "/"))
            if inner.name in (_NCNN, *_RUNTIMES) and member.file_size < _MOST_BYTES:
                folders.setdefault(inner.parent, {})[inner.name] = archive.read(member)
    return [files for files in folders.values() if _NCNN in files]


def _instead_of_static(path: Path) -> str:
    """Says which library of an archive has ncnn linked into it, and what to name instead."""
    hosts = {}
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            if member.filename.endswith((".so", ".a")) and member.file_size < _MOST_BYTES:
                code = archive.read(member)
                if _OWN_MESSAGE in code:
                    hosts[PurePosixPath(member.filename).name] = code
    if not hosts:
        return f"Nor is ncnn found in its other libraries. If the app is split, name the APK with those, or {RELEASE}."
    name = max(hosts, key=lambda name: bool(_VERSION.search(hosts[name])))
    return f"ncnn is linked into {printable(name)}. {_release_for(hosts[name])}"


def _release_for(code: bytes) -> str:
    """Says which of ncnn's release zips is nearest to the ncnn in `code`."""
    kind = "android-vulkan-shared" if b"vkCreateInstance failed" in code else "android-shared"
    version = _VERSION.search(code)
    if not version:
        return f"It does not tell its version. Get ncnn-VERSION-{kind}.zip from ncnn's releases, and name that."
    day = version[1].decode()
    if day < OLDEST:
        return f"Its version, {day}, is too old. Get ncnn-{OLDEST}-{kind}.zip from ncnn's releases, and name that."
    # A build from source takes the day on which it was made for its version.
    return (
        f"Its version is {day}. Get ncnn-{day}-{kind}.zip from ncnn's releases, or the last before that day, "
        "and name that."
    )


def _is_for(abi: Abi, code: bytes) -> bool:
    """Linux's C library is called libc.so.6."""
    return code[:4] == b"\x7fELF" and int.from_bytes(code[18:20], "little") == abi.machine and b"\0libc.so\0" in code


def _library(path: Path, abi: Abi, files: dict[str, bytes]) -> Library:
    code = files[_NCNN]
    if b"ncnn_net_get_option\0" not in code:
        raise InputError(
            f"{path}: its {abi.name} library does not export the C API of ncnn {OLDEST} or later. " + _release_for(code)
        )
    needed = [name for name in _RUNTIMES if f"\0{name}\0".encode() in code]
    if missing := [name for name in needed if name not in files]:
        raise InputError(f"{path}: needs {' and '.join(missing)} beside it. Name the whole APK, or copy that there.")
    version = _VERSION.search(code)
    files_in_order = (*(files[name] for name in needed), code)
    return Library(abi, version[0].decode() if version else "of unknown version", files_in_order)
