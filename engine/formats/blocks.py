"""One block of a weights file: its tag, its size, and its values read and written in every encoding."""

import os
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import BinaryIO

import numpy as np

from ..ir.layouts import Element, narrow, widen
from ..ir.tensor import Array, DType
from ..model.graph import Encoding
from ..ops.base import Block, Role
from ..support.errors import ModelError
from .content import reading
from .records import refusal

TAG_BYTES = 4
TAGS = {Encoding.FP32: 0, Encoding.FP16: 0x01306B47, Encoding.INT8: 0x000D4B38, Encoding.BF16: 0x01348B83}
ENCODINGS = {tag: encoding for encoding, tag in TAGS.items()} | {0x0002C056: Encoding.FP32}
"""Any other tag announces a codebook."""

_CODEBOOK_ENTRIES = 256
_STORED_AS: dict[Encoding, np.dtype[np.generic]] = {
    Encoding.FP32: np.dtype("<f4"),
    Encoding.FP16: np.dtype("<f2"),
    Encoding.BF16: np.dtype("<u2"),
    Encoding.INT8: np.dtype("i1"),
    Encoding.PACKED: np.dtype("i1"),
    Encoding.CODEBOOK: np.dtype("u1"),
}


def payload_bytes(encoding: Encoding, count: int) -> int:
    size = count * _STORED_AS[encoding].itemsize
    return size + -size % 4 + (4 * _CODEBOOK_ENTRIES if encoding is Encoding.CODEBOOK else 0)


def natural_encoding(block: Block) -> Encoding:
    """What the layer would have here if nothing were compressed."""
    return Encoding.PACKED if block.role is Role.PACKED else Encoding.INT8 if block.quantized else Encoding.FP32


def dtype_of(encoding: Encoding) -> DType:
    return DType.INT8 if encoding in (Encoding.INT8, Encoding.PACKED) else DType.FLOAT


@dataclass(frozen=True)
class WeightsFile:
    """A file as it was when its blocks were found. No handle is kept, so the user may replace it at any time."""

    path: Path
    size: int
    identity: tuple[int, int]

    @staticmethod
    def of(path: Path, file: BinaryIO) -> "WeightsFile":
        status = os.fstat(file.fileno())
        return WeightsFile(path.absolute(), status.st_size, (status.st_ino, status.st_mtime_ns))

    def read(self, offset: int, dtype: np.dtype[np.generic], count: int) -> Array:
        values = np.empty(count, dtype)
        try:
            with reading(self.path) as file:
                file.seek(offset)
                file.readinto(values.view(np.uint8))  # type: ignore[attr-defined]
                now = WeightsFile.of(self.path, file)
        except ModelError as error:
            reason = error.problems[0].message
            raise refusal(self.path, f"The weights could be read when the model was opened. {reason}") from error
        if now != self:
            raise refusal(self.path, "The weights have changed since the model was opened.", "Open it again.")
        return values

    def decode(self, offset: int, encoding: Encoding, count: int) -> Array:
        """The values whose payload starts at `offset`."""
        if encoding is Encoding.CODEBOOK:
            codebook = self.read(offset, _STORED_AS[Encoding.FP32], _CODEBOOK_ENTRIES)
            looked_up: Array = codebook[self.read(offset + codebook.nbytes, _STORED_AS[encoding], count)]
            return looked_up
        stored = self.read(offset, _STORED_AS[encoding], count)
        if encoding in (Encoding.FP16, Encoding.BF16):
            return widen(stored, Element(encoding.value))
        return stored.astype(dtype_of(encoding).numpy, copy=False)


def write_block(file: BinaryIO, block: Block, values: Array, floats: Encoding) -> None:
    """`floats` applies to a tagged block that is not int8; the format leaves no choice for any other."""
    if values.dtype == np.int8:
        encoding = Encoding.PACKED if block.role is Role.PACKED else Encoding.INT8
    else:
        encoding = floats if block.tagged else Encoding.FP32
    if block.tagged:
        file.write(TAGS[encoding].to_bytes(TAG_BYTES, "little"))
    values = narrow(values, Element.BF16) if encoding is Encoding.BF16 else values
    with np.errstate(over="ignore"):
        stored = np.ascontiguousarray(values, _STORED_AS[encoding])
    file.write(stored.reshape(-1).view(np.uint8).data)
    file.write(bytes(payload_bytes(encoding, prod(block.shape)) - stored.nbytes))
