"""ncnn's opinions, kept on disk between launches. A file that cannot be read or written only costs a run."""

import hashlib
import json
import os
from contextlib import suppress
from dataclasses import asdict
from functools import cache
from pathlib import Path

import platformdirs

from ..results.run import Opinion
from ..support.errors import InputError
from ..support.files import write_with_folders
from ..support.native import native_path

_MOST_FILES = 1000


def recalled(key: object) -> Opinion | None:
    """Returns the opinion that this very build kept under `key`. Keys are compared by their `repr`."""
    path = _path(key)
    with suppress(OSError):
        checksum, _, text = path.read_bytes().partition(b"\n")
        if checksum == _checksum(path, text):
            return Opinion(**json.loads(text))
    return None


def keep(key: object, opinion: Opinion) -> None:
    """Saves an opinion, and removes the oldest once there are too many."""
    path, text = _path(key), json.dumps(asdict(opinion)).encode()
    with suppress(OSError, InputError):  # another window may be trimming too
        write_with_folders(path, _checksum(path, text) + b"\n" + text)
        if len(files := list(path.parent.iterdir())) > _MOST_FILES:
            for old in sorted(files, key=os.path.getmtime)[:-_MOST_FILES]:
                old.unlink()


def _path(key: object) -> Path:
    name = hashlib.sha256(ascii((_build(), key)).encode()).hexdigest()
    return platformdirs.user_cache_path("layerscope") / "opinions" / name


def _checksum(path: Path, text: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + text).hexdigest().encode()


@cache
def _build() -> str:
    """Identifies our own code by the sizes and dates of its files. In a clone they change, and the version does not."""
    files = [*Path(__file__).parents[1].rglob("*.py"), *native_path().rglob("*")]
    stamps = sorted((str(file), status.st_size, status.st_mtime_ns) for file in files for status in [file.stat()])
    return hashlib.sha256(ascii(stamps).encode()).hexdigest()
