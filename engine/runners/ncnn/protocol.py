"""The frames between the host and an agent, as in docs/internals/protocol.md. Nothing that arrives is trusted."""

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from math import prod
from typing import NamedTuple

import numpy as np

from ...ir.tensor import Array
from ...support.errors import EngineError

VERSION = 1
MARK = b"\0layerscope\0"
MOST_NOISE, MOST_NUMBERS, MOST_BYTES = 1 << 20, 1 << 22, (1 << 32) - 1
NETS, EXTRACTORS = 256, 16
CHUNK = 1 << 18

_HEADER = struct.Struct("<III")
_RESULT_NUMBERS = 9
_TYPES = {1: np.int8, 2: np.float16, 4: np.float32}

Code = IntEnum("Code", "HAS GPUS CORES READ MEMORY NET OPTION GRAPH WEIGHTS RUN FREE TRACER TRACE")
Status = IntEnum("Status", "DONE FAILED UNSUPPORTED MISSING", start=0)
Act = IntEnum("Act", "BEGIN END HOLD FEED GIVE STEP FINISH FETCH", start=0)

Read = Callable[[int], bytes]
"""Gives up to that many bytes, and none at the end."""


class Ended(EngineError):
    """The agent's output stopped before its reply was whole."""


class Garbled(EngineError):
    def __init__(self, what: str = "a reply that does not fit its request") -> None:
        super().__init__(what)

    def __str__(self) -> str:
        return (
            f"The device sent {self.args[0]}. Its command must carry bytes unchanged, without a terminal, and its "
            "login scripts must leave nothing running that prints."
        )


@dataclass(frozen=True)
class Reply:
    status: Status
    numbers: tuple[int, ...]
    data: bytearray

    def first(self, count: int) -> tuple[int, ...]:
        if len(self.numbers) < count:
            raise Garbled
        return self.numbers[:count]

    @property
    def lines(self) -> list[str]:
        return [printable(line) for line in self.data[:CHUNK].decode(errors="replace").split("\n")]


class Action(NamedTuple):
    act: Act
    blob: int = 0
    value: Array | None = None  # of HOLD and GIVE; without one, they forget what they had
    key: int = 0  # of FEED, if it takes a value that the agent keeps for all nets


class Result(NamedTuple):
    status: int
    ms: float
    elements: int  # 0 for an empty blob
    bits: int
    pack: int
    value: Array | None  # of FETCH


def printable(text: str) -> str:
    """A device's words as one short line that cannot steer a terminal."""
    return " ".join("".join(char if char.isprintable() else " " for char in text[:400]).split())


def header(code: int, numbers: Sequence[int], size: int) -> bytes:
    if len(numbers) > MOST_NUMBERS or size > MOST_BYTES:
        raise EngineError("ncnn cannot be given more than 4 GiB at once. Use a smaller input.")
    return _HEADER.pack(code, len(numbers), size) + struct.pack(f"<{len(numbers)}q", *numbers)


def read_until(read: Read, mark: bytes) -> bytes:
    """What comes before `mark`."""
    seen = bytearray()
    while not seen.endswith(mark):
        if len(seen) >= MOST_NOISE + len(mark):
            raise Garbled("more than 1 MiB of noise")
        seen += _exactly(read, 1)
    return bytes(seen[: -len(mark)])


def read_reply(read: Read) -> Reply:
    status, count, size = _HEADER.unpack(_exactly(read, _HEADER.size))
    if status >= len(Status) or count > MOST_NUMBERS:
        raise Garbled("something other than a reply")
    return Reply(Status(status), struct.unpack(f"<{count}q", _exactly(read, 8 * count)), _exactly(read, size))


def _exactly(read: Read, size: int) -> bytearray:
    """Grows with what arrives, so that a false size takes no memory."""
    data = bytearray()
    while len(data) < size:
        if not (part := read(min(size - len(data), CHUNK))):
            raise Ended("The reply is cut short.")
        data += part
    return data


def encode(actions: Sequence[Action]) -> tuple[list[int], list[memoryview]]:
    numbers: list[int] = []
    parts = []
    for act, blob, value, key in actions:
        numbers += act, blob
        if value is None:
            numbers += 0, key, 0, 0, 0
            continue
        w, h, d, c = [*value.shape[::-1], 1, 1, 1][:4]
        numbers += -value.ndim if value.itemsize == 1 else value.ndim, w, h, *((c, d) if value.ndim == 3 else (d, c))
        parts.append(value.data.cast("B"))
    return numbers, parts


def decode(actions: Sequence[Action], reply: Reply) -> tuple[float, list[Result]]:
    """The milliseconds of a RUN, and its results. They end early at one whose status is not 0."""
    (total,), results, offset = reply.first(1), [], 0
    for action, start in zip(actions, range(1, 1 + _RESULT_NUMBERS * len(actions), _RESULT_NUMBERS), strict=True):
        if len(numbers := reply.numbers[start : start + _RESULT_NUMBERS]) < _RESULT_NUMBERS:
            raise Garbled
        status, time, dims, w, h, d, c, size, pack = numbers
        if status and action.act is Act.HOLD:  # which does not call ncnn
            raise Garbled
        if not 0 <= time <= total or not 0 <= dims <= 4 or (dims and not 0 < min(w, h, d, c, size, pack) <= 2**31):
            raise Garbled
        shape, value = ((0,), (w,), (h, w), (c, h, w), (c, d, h, w))[dims], None
        if action.act is Act.FETCH and dims and not status:
            if size not in _TYPES or offset + prod(shape) * size > len(reply.data):
                raise Garbled
            value = np.frombuffer(reply.data, _TYPES[size], prod(shape), offset).reshape(shape)
            offset += value.nbytes
        results.append(Result(status, time / 1e6, prod(shape) * pack, 8 * size // max(pack, 1), pack, value))
        if status:
            break
    return max(total, 1) / 1e6, results
