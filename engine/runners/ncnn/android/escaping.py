"""Carries any bytes through `adb shell`, whose input and output are in text mode on Windows.

There, LF leaves adb as CR LF, CR LF enters it as LF, and 0x1A ends its input. So CR and 0x1A travel as two bytes each,
from every host, and a bare CR is one that adb has added. `agent.c` does the same at the other end.
"""

from ..channel import Channel
from ..protocol import Read

_ESCAPE = b"\x1b"
_PAIRS = [(bytes([byte]), _ESCAPE + bytes([byte ^ 0x40])) for byte in _ESCAPE + b"\r\x1a"]


def escaped(data: bytes) -> bytes:
    for byte, pair in _PAIRS:
        data = data.replace(byte, pair)
    return data


def read_escaped(read: Read, size: int) -> bytes:
    """Returns up to `size` of the bytes that were escaped, and none at the end."""
    while data := read(size):  # which never waits for too many, since escaping only adds bytes
        if data.endswith(_ESCAPE):
            data += read(1)
        data = data.replace(b"\r", b"")
        for byte, pair in reversed(_PAIRS):
            data = data.replace(pair, byte)
        if data:
            return data[:size]  # only a damaged pair makes it longer
    return b""


class EscapedChannel(Channel):
    def read(self, size: int) -> bytes:
        return read_escaped(super().read, size)

    def _put(self, data: bytes | memoryview) -> None:
        super()._put(escaped(bytes(data)))
