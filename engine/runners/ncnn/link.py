"""A running agent. It is kept for the next model, and a new one takes its place after a crash."""

import atexit
import os
import threading
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from ...config import LOCAL, Config
from ...ir.backend import Unavailable
from ...support.errors import EngineError, Error, InputError
from ...support.exits import exit_cause
from ...support.progress import Progress, silent
from .linux import Local
from .options import POWERSAVE
from .places import transport_for
from .protocol import MARK, NETS, VERSION, Code, Ended, Reply, Status, header, read_reply, read_until
from .transport import Transport

T = TypeVar("T")

PATIENCE_SECONDS = 60
"""Of silence, before ncnn counts as hung. Requests that do much work add to it."""

_EMULATED_SLOWER = 10
_ONLY_COUNT = -1  # the cores
# A device's signals, whose numbers the module `signal` may lack here.
_KILLED = 9
_CRASHES = {4: "illegal instruction", 6: "abort", 7: "bus error", 8: "arithmetic fault", 11: "segmentation fault"}
_INNER_TYPES = "Cast Clip Crop Flatten Gemm HardSwish Mish Packing Padding ReLU Sigmoid Softmax"
"""Other layers create these, and ncnn crashes if a trimmed build lacks one."""

_links: dict[tuple[int, Hashable, str], "Link"] = {}  # by process, place and cores


class Unreachable(Unavailable):
    """The agent ended, or kept silent, before its first reply."""


class Crash(EngineError):
    """ncnn itself died or hung. The device is still there."""


class Link:
    """Any thread may ask. ncnn binds a whole process to its cores, so each choice of `cores` has its own agent."""

    def __init__(self, transport: Transport, cores: str = "auto") -> None:
        self.transport, self.remote, self.emulated = transport, transport.on != LOCAL, False
        self.free_nets = list(range(NETS))
        self._known: dict[Hashable, Any] = {}
        self._lock, self._deferred = threading.Lock(), deque[tuple[Code, Sequence[int]]]()
        self._channel, self._trimmed = transport.start(), list[str]()
        try:
            self.version, self.machine = self._greeting()
            self.emulated = self.remote and self._is_emulated()
            counts = zip(("all", "little", "big"), self.ask(Code.CORES, [_ONLY_COUNT]).first(4)[1:], strict=True)
            self.cores = {kind: min(max(count, 0), 1024) for kind, count in counts}
            self._has_mixed_cores = self.remote and self.cores["little"] > 0
            self.bound_to = self._bind(cores)
            self._trimmed = [x for x in _INNER_TYPES.split() if not self.has_layer(x)]
        except BaseException:
            self.close()
            raise

    @property
    def alive(self) -> bool:
        return self._channel.status is None

    @property
    def worked_s(self) -> dict[int, float]:
        """The processor time of a local agent, by process."""
        return self._channel.worked_s

    def once(self, key: Hashable, learn: Callable[[], T]) -> T:
        """Returns what `learn` gave when this agent was first asked for `key`."""
        if key not in self._known:
            self._known[key] = learn()
        found: T = self._known[key]
        return found

    def ask(self, code: Code, numbers: Sequence[int] = (), *parts: bytes | memoryview, work_s: float = 0) -> Reply:
        """`work_s` is how long the request may take on the slowest of devices."""
        with self._lock:
            self._catch_up()
            return self._exchange(code, numbers, parts, work_s)

    def tell(self, code: Code, numbers: Sequence[int]) -> None:
        """A request that frees something. It never fails, and waits its turn: the garbage collector may call this."""
        self._deferred.append((code, numbers))
        if self._lock.acquire(blocking=False):
            try:
                with suppress(Error):
                    self._catch_up()
            finally:
                self._lock.release()

    def make_net(self, slot: int, gpu: int) -> None:
        """Makes a net, which then chooses between the kernels for Cortex-A53 and A55 and the others.

        It goes by the cores that ncnn is bound to, or else by the one that it happens to be on. So a net for all
        cores is made on the big ones.
        """
        moves = self.bound_to == "all" and self._has_mixed_cores and self._move_to("big")
        self.ask(Code.NET, [slot, gpu])
        if moves:
            self._move_to("all")

    def has_layer(self, type: str) -> bool:
        name = type.encode(errors="replace")
        return self.once((Code.HAS, type), lambda: self.ask(Code.HAS, (), name).first(1) == (1,))

    def read(self, paths: Sequence[str]) -> list[str]:
        """The start of each of the device's files; nothing for one that cannot be read."""
        reply, texts, start = self.ask(Code.READ, (), "".join(f"{path}\0" for path in paths).encode()), [], 0
        for length in (max(length, 0) for length in reply.first(len(paths))):
            texts.append(reply.data[start : start + length].decode(errors="replace").strip())
            start += length
        return texts

    def last_words(self) -> str:
        return self._channel.last_words() or "it gives no reason"

    def close(self) -> None:
        self._channel.close()

    def _catch_up(self) -> None:
        while self._deferred and self.alive:
            self._exchange(*self._deferred.popleft(), (), 0)

    def _exchange(
        self, code: Code, numbers: Sequence[int], parts: Sequence[bytes | memoryview], work_s: float
    ) -> Reply:
        start, channel = header(code, numbers, sum(map(len, parts))), self._channel
        try:
            if not self.alive:
                raise Ended
            channel.expect((PATIENCE_SECONDS + work_s) * (_EMULATED_SLOWER if self.emulated else 1))
            channel.write(start, *parts)
            reply = read_reply(channel.read)
        except Ended:
            raise self._obituary() from None
        except BaseException:  # the reply would be taken for the next request's
            self.close()
            raise
        channel.expect(None)
        if reply.status is Status.FAILED:
            raise EngineError(f"{self.transport.label} failed: {reply.lines[0]}")
        return reply

    def _greeting(self) -> tuple[str, str]:
        label = self.transport.label
        try:
            read_until(self._channel.read, MARK)
            reply = read_reply(self._channel.read)
        except Ended:
            raise Unreachable(self.transport.failure(self._channel, "cannot be reached")) from None
        if reply.first(1) != (VERSION,):
            raise Unavailable(f"{label} speaks version {reply.numbers[0]} of the protocol, not {VERSION}.")
        said = reply.lines[0]
        if reply.status is not Status.DONE:
            raise Unavailable(f"{label} cannot load ncnn ({said}). {self.transport.advice(said)}")
        return said, reply.lines[-1]

    def _bind(self, cores: str) -> str:
        """Binds ncnn to the cores, and returns which: "auto" if it stays unbound."""
        if cores == "auto":  # ncnn counts its threads for the big cores
            return "big" if self._has_mixed_cores and self._move_to("big") else cores
        if cores != "all" and not self._move_to(cores):  # a move to all would lift the limits that the user has set
            raise Unavailable(f"cores={cores} is not available: ncnn cannot choose cores on {self.transport.label}.")
        return cores

    def _move_to(self, cores: str) -> bool:
        return self.ask(Code.CORES, [POWERSAVE[cores]]).first(1) == (0,)

    def _is_emulated(self) -> bool:
        status, kernel = self.read(["/proc/self/status", "/proc/sys/kernel/arch"])
        return "qemu" in status.partition("\n")[0] or (kernel == "x86_64" and self.machine.startswith(("aarch", "arm")))

    def _obituary(self) -> EngineError:
        channel, where = self._channel, f" on {self.transport.label}" * self.remote
        lost = self.transport.failure(channel, "was lost")
        if channel.timed_out:
            cable = " or the connection is lost. Check the cable" * self.remote
            advice = f"It hangs{cable}. To find the layer, run part of the model with --blob."
            return Crash(f"ncnn{where} gave no answer in {channel.patience:.0f} s, and was stopped. {advice}")
        number = (channel.status or 0) - 128 if self.remote else -(channel.status or 0)
        if number == _KILLED:
            return EngineError(f"ncnn{where} was killed, most likely for lack of memory. Use a smaller input.")
        if self.remote and number not in _CRASHES:
            return EngineError(lost)
        cause = "; ".join(filter(None, [_CRASHES.get(number) or exit_cause(channel.status), channel.last_words()]))
        advice = "`layerscope info` lists the model's problems. To find the layer, run part of the model with --blob."
        if self._trimmed:
            advice = (
                f"This build lacks {', '.join(self._trimmed)}, which ncnn uses inside other layers. Try a full one."
            )
        return Crash(f"ncnn crashed{where} ({cause}). {self.transport.advice(cause) if number == 4 else advice}")


def connect(config: Config, progress: Progress = silent) -> Link:
    if config.version and config.on != LOCAL:
        raise InputError(f"version chooses an ncnn on this machine, but {config.on} runs its own. Leave version out.")
    transport = Local(config.version) if config.version else transport_for(config.on)
    link = _link_to(transport, config.cores, progress)
    if config.cores == "auto" and link.bound_to == "big" and (config.threads or 0) > link.cores["big"]:
        return _link_to(transport, "all", progress)
    return link


def _link_to(transport: Transport, cores: str, progress: Progress) -> Link:
    key = os.getpid(), transport.identity, cores
    if not ((link := _links.get(key)) and link.alive and link.free_nets):
        if transport.on != LOCAL:
            progress(f"Connecting to {transport.label}", 0)
        link = _links[key] = Link(transport, cores)
    return link


@atexit.register
def disconnect() -> None:
    """Ends the agents of this process."""
    for key in [key for key in _links if key[0] == os.getpid()]:
        _links.pop(key).close()
