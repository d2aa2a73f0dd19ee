"""A network in an agent's ncnn."""

from collections.abc import Sequence
from dataclasses import replace
from os import fsencode
from pathlib import Path

from ...config import Config
from ...formats.binary import BINARY_MAGIC
from ...support.errors import EngineError
from ...support.host import default_threads
from ...support.progress import Progress, silent
from .kept import kept_by
from .link import Link
from .options import ncnn_options
from .protocol import Act, Action, Code, Reply, Result, Status, decode, encode
from .tracer.events import Detail, Event, split_events
from .tracer.installing import why_untraced
from .transport import stored_name

ON_VULKAN, TAKES_IMAGES = 1, 2
"""The bits of a layer's entry in `Net.abilities`."""


class Net:
    def __init__(self, link: Link, config: Config, gpu: int = 0) -> None:
        self.link, self._slot = link, link.free_nets.pop()
        self.work_s = 0.0  # how long the slowest of devices may take to load or run it
        self.load_ms, self.abilities, self._open = 0.0, tuple[int, ...](), True
        self._user = 0  # its number for `Kept`
        self.is_traced = config.on_gpu and not why_untraced(link)
        self.loading: list[Event] = []  # what the tracer saw while the weights were loaded
        link.make_net(self._slot, gpu if config.on_gpu else -1)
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
        detail = Detail.MEMORY if self.is_traced else None
        reply, self.loading = self._ask(Code.WEIGHTS, [self._slot], [path], detail)
        if reply.status is Status.MISSING and weights and link.remote:
            progress(f"Sending the weights to {link.transport.label}", 0)
            link.transport.store(weights)
            reply, self.loading = self._ask(Code.WEIGHTS, [self._slot], [path], detail)
        if reply.status is Status.MISSING:
            raise EngineError(f"{weights}: the weights are gone. Open the model again.")
        self.abilities = reply.numbers[2:]
        return self._loaded(reply)

    def _loaded(self, reply: Reply) -> bool:
        refused, nanoseconds = reply.first(2)
        self.load_ms += max(nanoseconds, 0) / 1e6
        return not refused

    def run(
        self, actions: Sequence[Action], extractor: int = 0, detail: Detail | None = None, keeps: bool = False
    ) -> tuple[float, list[Result], list[Event]]:
        """Returns the milliseconds, the results, and the tracer's events unless `detail` is None.

        If it `keeps`, a device holds on to the values that it is given, and is not sent those that it has.
        """
        first: list[Action] = []
        if keeps and self.link.remote:
            kept = kept_by(self.link)
            self._user = self._user or kept.new_user()
            first, actions = kept.shortened(actions, self._user)
        actions = [*first, *actions]
        numbers, parts = encode(actions)
        reply, events = self._ask(Code.RUN, [self._slot, extractor, *numbers], parts, detail)
        elapsed, results = decode(actions, reply)
        return elapsed, results[len(first) :], events

    def _ask(
        self, code: Code, numbers: Sequence[int], parts: Sequence[bytes | memoryview], detail: Detail | None
    ) -> tuple[Reply, list[Event]]:
        if detail is None:
            return self.link.ask(code, numbers, *parts, work_s=self.work_s), []
        reply = self.link.ask(Code.TRACE, [detail, code, *numbers], *parts, work_s=self.work_s)
        if reply.status is not Status.DONE:
            return reply, []
        inner, events = split_events(reply.numbers)
        return replace(reply, numbers=inner), events

    def end(self, extractor: int) -> None:
        if self._open:
            self.link.tell(Code.RUN, [self._slot, extractor, *encode([Action(Act.END)])[0]])

    def close(self) -> None:
        if self._open:
            self._open = False
            self.link.tell(Code.FREE, [self._slot])
            self.link.free_nets.append(self._slot)
