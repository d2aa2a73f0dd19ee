"""A network in an agent's ncnn."""

from collections.abc import Sequence
from os import fsencode
from pathlib import Path

from ...config import Config
from ...formats.binary import BINARY_MAGIC
from ...support.errors import EngineError
from ...support.host import default_threads
from ...support.progress import Progress, silent
from .link import Link
from .options import ncnn_options
from .protocol import Act, Action, Code, Reply, Result, Status, decode, encode
from .transport import stored_name


class Net:
    def __init__(self, link: Link, config: Config, gpu: int = 0) -> None:
        self.link, self._slot = link, link.free_nets.pop()
        self.work_s = 0.0  # how long the slowest of devices may take to load or run it
        self.load_ms, self.on_vulkan, self._open = 0.0, tuple[int, ...](), True
        link.ask(Code.NET, [self._slot, gpu if config.on_gpu else -1])
        threads = link.cores.get(config.cores) or self.option("num_threads") or 1
        if not link.remote:
            threads = min(threads, default_threads())  # ncnn does not see a container's quota
        options = {"num_threads": threads} | ncnn_options(config)
        self.threads = options["num_threads"]
        for name, value in options.items():
            self.option(name, value)  # `Device.lacks` has refused those that matter and cannot be set

    def option(self, name: str, value: int = -1) -> int | None:
        """Sets a field of `ncnn::Option`, or only reads it. None if this ncnn has no way to."""
        reply = self.link.ask(Code.OPTION, [self._slot, value], name.encode())
        return reply.first(1)[0] if reply.status is Status.DONE else None

    def load_graph(self, graph: bytes) -> bool:
        """Whether ncnn takes it."""
        reply = self.link.ask(Code.GRAPH, [self._slot, graph.startswith(BINARY_MAGIC)], graph, work_s=self.work_s)
        return self._loaded(reply)

    def load_weights(self, weights: Path | None, progress: Progress = silent) -> bool:
        """Whether ncnn takes them. A device is sent them only if it does not have them."""
        link = self.link
        path = fsencode(stored_name(weights) if link.remote else weights.absolute()) if weights else b""
        reply = link.ask(Code.WEIGHTS, [self._slot], path, work_s=self.work_s)
        if reply.status is Status.MISSING and weights and link.remote:
            progress(f"Sending the weights to {link.transport.label}", 0)
            link.transport.store(weights)
            reply = link.ask(Code.WEIGHTS, [self._slot], path, work_s=self.work_s)
        if reply.status is Status.MISSING:
            raise EngineError(f"{weights}: the weights are gone. Open the model again.")
        self.on_vulkan = reply.numbers[2:]
        return self._loaded(reply)

    def _loaded(self, reply: Reply) -> bool:
        refused, nanoseconds = reply.first(2)
        self.load_ms += max(nanoseconds, 0) / 1e6
        return not refused

    def run(self, actions: Sequence[Action], extractor: int = 0) -> tuple[float, list[Result]]:
        numbers, parts = encode(actions)
        return decode(actions, self.link.ask(Code.RUN, [self._slot, extractor, *numbers], *parts, work_s=self.work_s))

    def end(self, extractor: int) -> None:
        if self._open:
            self.link.tell(Code.RUN, [self._slot, extractor, *encode([Action(Act.END)])[0]])

    def close(self) -> None:
        if self._open:
            self._open = False
            self.link.tell(Code.FREE, [self._slot])
            self.link.free_nets.append(self._slot)
