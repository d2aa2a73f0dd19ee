"""How a device is reached: by a command that runs a shell line there. The files in its folder go the same way."""

import hashlib
import re
import secrets
import shlex
from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import IO

from ...ir.backend import Unavailable
from ...support.exits import exit_cause
from ...support.files import stamp
from .channel import Channel
from .protocol import CHUNK, Ended, read_until
from .tracer.build import linux_tracer

CONNECT_SECONDS = 30
FOLDER_BYTES, FOLDER_FILES = 2 << 30, 100

_FENCE = "=layerscope="  # around a line's own output
_LISTED = re.compile(r"(?m)^([0-9a-f]{32}(?:\.\d{1,10})?) +(\d{1,15})$")


@dataclass(frozen=True)
class Place:
    """Somewhere that ncnn can run, as far as is known without connecting."""

    on: str  # the value of the key `on`
    label: str
    problem: str = ""  # why it cannot be used now, and what to do


@dataclass(frozen=True)
class Launch:
    line: str  # starts the agent, in the device's folder
    preamble: bytes = b""  # is written to its input first
    channel: type[Channel] = Channel


class Transport(ABC):
    folder = '"${XDG_CACHE_HOME:-$HOME/.cache}"/layerscope/device'  # as a word of the device's shell
    version: int | None = None  # of ncnn, if the configuration has chosen one

    def __init__(self, on: str) -> None:
        self.on = self.label = on

    @property
    def identity(self) -> Hashable:
        """A running agent is used again for as long as this stays equal."""
        return self.on

    @abstractmethod
    def command(self, line: str) -> list[str]:
        """The program and arguments that run `line` in the device's shell."""

    @abstractmethod
    def launch(self) -> Launch:
        """Sends the device whatever its agent needs."""

    def tracer(self, machine: str) -> Path:
        """Returns the tracer's library for an agent that runs on `machine`."""
        return linux_tracer(machine)

    def thermal_report(self) -> str:
        """What Android's thermal service reports; nothing on another system."""
        return ""

    def advice(self, said: str) -> str:
        """What to do about a command that failed, and `said` this on standard error."""
        if re.search("No space left|quota exceeded|Read-only file system", said):
            return f"Its disk is full or read-only. Make room there; Layerscope's own files are in {self.folder}."
        return "Check that it is switched on and connected, and try again."

    def start(self) -> Channel:
        """Starts the agent."""
        launch = self.launch()
        channel = launch.channel(self._in_folder(launch.line), CONNECT_SECONDS)
        channel.write(launch.preamble)
        return channel

    def failure(self, channel: Channel, doing: str, reason: str = "") -> str:
        """Closes a channel whose output has ended, and says why it did and what to do.

        `reason` serves if the command said nothing on standard error.
        """
        channel.close(grace=2)
        said = channel.last_words() or reason
        ended = exit_cause(channel.status) if channel.status else "the connection closed"  # adb may then give 0
        cause = f"no answer in {channel.patience:.0f} s" if channel.timed_out else ended
        why = "; ".join(filter(None, [cause * (channel.timed_out or not said), said.rstrip(".")]))
        return f"{self.label} {doing} ({why}). {self.advice(said)}"

    def shell(self, line: str, given: IO[bytes] | None = None) -> str:
        """What `line` prints, without a login script's noise. It runs under `sh` in the folder, and reads `given`.

        Raises `Unavailable`, with `advice`, if it fails or falls silent.
        """
        channel = Channel(self._in_folder(f"echo '{_FENCE}' && ({line}) && echo '{_FENCE}'"), CONNECT_SECONDS)
        fence, doing = _FENCE.encode(), "cannot be reached"
        try:
            read_until(channel.read, fence)
            doing = "did not take a file" if given else "failed"
            while given and channel.status is None and (part := given.read(CHUNK)):
                channel.write(part)
            channel.write(last=True)
            printed = read_until(channel.read, fence).decode(errors="replace")
            return printed.replace("\r\n", "\n").strip()  # on Windows, adb adds those CRs
        except Ended:
            raise Unavailable(self.failure(channel, doing)) from None
        finally:
            channel.close()

    def store(self, file: Path) -> str:
        """Sends `file` to the folder, as an executable, unless it is there. Returns its name there."""
        name, size = stored_name(file), file.stat().st_size
        listing = 'for f in $(ls -t); do echo "$f $(wc -c <"$f")"; done'
        sizes = dict(_LISTED.findall(self.shell(f"touch -c {name}; {listing}")))
        if sizes.get(name) == str(size):
            return name
        total, old = size, []
        for count, (other, length) in enumerate(sizes.items(), 2):
            total += int(length)
            if total > FOLDER_BYTES or count > FOLDER_FILES:
                old.append(other)
        if old:
            self.shell(f"rm -f {' '.join(old)}")
        part = f"{name}.{secrets.randbelow(10**9)}"  # another program may be sending the same file
        whole = f"[ $(wc -c <{part}) -eq {size} ]"
        keep = f"{whole} && chmod 700 {part} && touch {part} && mv -f {part} {name} || {{ rm -f {part}; false; }}"
        self._send(file, part, keep)
        return name

    def _send(self, file: Path, name: str, then: str) -> None:
        """Copies `file` to `name` in the folder, and runs the line `then`."""
        with file.open("rb") as given:
            self.shell(f"cat >{name}; {then}", given)

    def _in_folder(self, line: str) -> list[str]:
        """The program and arguments that run `line` under `sh`, in the device's folder."""
        # The login shell may be of any kind. `exit` keeps sh alive, to turn the signal of a crash into a status.
        script = f"umask 077; ulimit -c 0; mkdir -p {self.folder} && cd {self.folder} && {line}; exit $?"
        return self.command(f"sh -c {shlex.quote(script)}")


def advice_for(said: str, known: Mapping[str, str]) -> str:
    """Returns the advice of the first pattern in `known` that is found in what a command `said`, if any."""
    return next((advice for pattern, advice in known.items() if re.search(pattern, said)), "")


def stored_name(file: Path) -> str:
    return _digest(file, stamp(file))


@lru_cache(64)
def _digest(file: Path, stamp: object) -> str:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()[:32]
