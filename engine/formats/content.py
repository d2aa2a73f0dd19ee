"""Tells what a file is by its content, since its name is often what misled the user."""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from .records import refusal

HEAD_BYTES = 1024

_EXPORT = "Export the network to ONNX or TorchScript, and open that."


@dataclass(frozen=True)
class FileKind:
    name: str
    advice: str
    signature: bytes  # a regular expression for the start of the file


EMPTY = FileKind("empty", "Download or export it again.", rb"(\xef\xbb\xbf|\xff\xfe|\xfe\xff)?\s{0,1000}\Z")
GRAPH = FileKind(
    "an ncnn graph",
    "Are the graph and the weights swapped?",
    rb"\xdd\x85\x76\0|[\xef\xbb\xbf\xff\xfe\0\s]{0,9}7\0*7\0*6\0*7\0*5\0*1\0*7",
)
ZIP = FileKind("a zip archive", "Unpack it first.", rb"PK\x03\x04")
ONNX = FileKind(
    "an ONNX model", "Open it as the model, to have it converted.", rb"\x08[\x01-\x1f][\x12\x1a\x22\x28\x32\x3a]"
)
NPY = FileKind("a NumPy array", "It can serve as an input.", rb"\x93NUMPY")
IMAGE = FileKind("an image", "It can serve as an input.", rb"\x89PNG|\xff\xd8\xff[\xdb-\xef]|GIF8|RIFF....WEBP")
HEIC = FileKind(
    "a HEIC or AVIF photo",
    "Convert it to JPEG: `heif-convert IN.heic OUT.jpg`, or on a Mac `sips -s format jpeg IN.heic --out OUT.jpg`.",
    rb"....ftyp(hei[cxms]|hev[cx]|m[is]f1|avi[fs])",
)
_KINDS = (
    EMPTY,
    GRAPH,
    ZIP,
    ONNX,
    NPY,
    IMAGE,
    FileKind(
        "a Git LFS pointer",
        'Fetch the real file with "git lfs pull", or download it by its raw link.',
        rb"(\xef\xbb\xbf)?version https://(git-lfs|hawser)",
    ),
    HEIC,
    FileKind("a git-annex pointer", 'Fetch the real file with "git annex get".', rb"[./]*(git/)?annex/objects/"),
    FileKind(
        "a web page (HTML or XML)",
        "Download the raw file, not the page that shows it.",
        rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|!--|html|head|body|meta|script|\?xml)",
    ),
    FileKind("a server's error message", "Download it again.", rb"(?i)(40[0-4]|50[0-4]):? [a-z]{3}|(entry )?not found"),
    FileKind("a JSON document", "If it was downloaded, it may be the server's error message.", rb'\s*\{\s*"\w+"\s*:'),
    FileKind(
        "a compressed archive",
        "Unpack it first.",
        rb"\x1f\x8b\x08|BZh[1-9]|\xfd7zXZ|7z\xbc\xaf|Rar!|\x28\xb5\x2f\xfd",
    ),
    FileKind("a tar archive", "Unpack it first.", rb".{257}ustar"),
    FileKind("a safetensors file", _EXPORT, rb'....\0\0\0\0\{"'),
    FileKind("a GGUF file", _EXPORT, rb"GGUF"),
    FileKind("a TensorFlow Lite model", _EXPORT, rb"....TFL3"),
    FileKind("an HDF5 file, such as a Keras model", _EXPORT, rb"\x89HDF"),
    FileKind("a Python pickle, such as a PyTorch checkpoint", _EXPORT, rb"\x80\x02\x8a\x0a|\x80[\x04\x05]\x95...\0{5}"),
    FileKind("a Caffe network", "Convert it with ncnn's caffe2ncnn.", rb'\s*(name|input): *"|\s*layers? *\{'),
    FileKind("a Darknet network", "Convert it with ncnn's darknet2ncnn.", rb"\s*\[net\]"),
)


def recognise(head: bytes) -> FileKind | None:
    """From the first `HEAD_BYTES` of a file."""
    return next((kind for kind in _KINDS if re.match(kind.signature, head, re.DOTALL)), None)


def mistaken(kind: FileKind, wanted: str) -> str:
    return "The file is empty." if kind is EMPTY else f"The file is {kind.name}, not {wanted}."


@contextmanager
def reading(path: Path) -> Iterator[BinaryIO]:
    """An ordinary file, opened. Whatever the system says against that becomes a `ModelError`."""
    try:
        if "\0" in str(path):
            raise FileNotFoundError
        mode = os.stat(path).st_mode
        if not stat.S_ISREG(mode):  # opening a pipe could wait for ever
            raise refusal(path, f"This is a {'folder' if stat.S_ISDIR(mode) else 'pipe or a device'}, not a file.")
        with path.open("rb") as file:
            yield file
    except FileNotFoundError:
        raise refusal(path, "There is no such file.") from None
    except OSError as error:
        raise refusal(path, f"The file cannot be read: {error.strerror or error}.") from error


def read_head(path: Path) -> bytes:
    with reading(path) as file:
        return file.read(HEAD_BYTES)
