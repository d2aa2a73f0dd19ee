"""The pipes of a command that may fall silent, and what it says on standard error."""

import os
import subprocess
import sys
import threading
import time
from contextlib import suppress
from typing import IO, Any

import psutil

from ...ir.backend import Unavailable
from ...support.process import kill_children
from .protocol import CHUNK, printable

_TICK = 0.25  # seconds
_KEPT_BYTES = 4096


def _enlarge(*pipes: int) -> None:
    """Blobs pass with fewer switches between processes. The system may refuse, which only costs time."""
    if sys.platform == "linux":
        import fcntl

        for pipe in pipes:
            with suppress(OSError):
                fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, 1 << 20)


def _set_apart(may_prompt: bool) -> dict[str, Any]:
    """Returns the arguments of `Popen` that keep Ctrl+C from a command, since that is ours to handle.

    One that `may_prompt` for a password gets a session of its own, which has no terminal to wait on.
    """
    if sys.platform == "win32":
        return {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
    return {"start_new_session": True} if may_prompt else {"process_group": 0}


class Channel:
    """While `patience` is not None, that many seconds without a byte in either direction end the command."""

    def __init__(self, command: list[str], patience: float | None, may_prompt: bool = True) -> None:
        pipe = subprocess.PIPE
        try:
            self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, **_set_apart(may_prompt))
        except OSError as error:
            raise Unavailable(f"{command[0]} cannot be started: {error.strerror}. Install it.") from None
        assert self._process.stdin is not None
        assert self._process.stdout is not None
        self._input: IO[bytes] = self._process.stdin
        self._output: IO[bytes] = self._process.stdout
        _enlarge(self._input.fileno(), self._output.fileno())
        self.patience, self.timed_out = patience, False
        self._silence, self._said = 0.0, b""
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()
        threading.Thread(target=self._watch, daemon=True).start()

    @property
    def status(self) -> int | None:
        return self._process.poll()

    @property
    def worked_s(self) -> dict[int, float]:
        """The processor time of each of the agent's processes, by its id."""
        with suppress(psutil.Error):
            process = psutil.Process(self._process.pid)
            # On Windows, an environment's python only starts the real one.
            parts = [process, *process.children()] if os.name == "nt" else [process]
            return {part.pid: sum(part.cpu_times()[:2]) for part in parts}
        return {}

    def expect(self, patience: float | None) -> None:
        self._silence, self.patience = 0, patience
        if patience:
            self._said = b""

    def read(self, size: int) -> bytes:
        data, self._silence = self._output.read(size), 0
        return data

    def write(self, *parts: bytes | memoryview, last: bool = False) -> None:
        with suppress(OSError):  # the command has ended, which reading will show
            for part in parts:
                for start in range(0, len(part), CHUNK):
                    self._put(part[start : start + CHUNK])
            (self._input.close if last else self._input.flush)()

    def last_words(self) -> str:
        """The end of standard error. That is another pipe than the reply's, and may lag behind."""
        self._listener.join(0.2 if self.status is None else 2)
        lines = filter(None, map(printable, self._said.decode(errors="replace").splitlines()))
        return "; ".join(list(lines)[-3:])

    def close(self, grace: float = 0) -> None:
        """Gives the command `grace` seconds to end by itself."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(grace)
        self._kill()
        for pipe in (self._input, self._output):
            with suppress(OSError):
                pipe.close()

    def _put(self, data: bytes | memoryview) -> None:
        self._input.write(data)
        self._silence = 0

    def _kill(self) -> None:
        if self.status is None:
            kill_children(self._process.pid)
            self._process.kill()
            with suppress(subprocess.TimeoutExpired):  # a process inside a hung driver may take long to die
                self._process.wait(1)

    def _listen(self) -> None:
        assert self._process.stderr is not None
        with self._process.stderr as errors:
            while said := errors.read1():  # type: ignore[attr-defined]
                self._said = (self._said + said)[-_KEPT_BYTES:]

    def _watch(self) -> None:
        """Counts ticks and reads no clock, so that time in which this program was suspended is not silence."""
        while self.status is None:
            time.sleep(_TICK)
            self._silence = self._silence + _TICK if (patience := self.patience) else 0
            if patience and self._silence > patience:
                self.timed_out = True
                self._kill()
