"""A model made ready on some engine: what timing, comparing and the public API need of it."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from time import perf_counter, thread_time
from typing import Self

from ..config import LOCAL, Config
from ..ir.backend import Device
from ..ir.stored import StoredBlobs, plain_blobs
from ..ir.tensor import Array, Shape
from ..model.graph import Layer, Model
from ..results.run import Allocation, Conditions, Step
from ..support.usage import Usage, local_usage
from .plans import KeptPlans

Blobs = Mapping[str, Array]
Scanner = Callable[[Sequence[str], Array], None]
"""Called with all the names of one blob, and its values. Those may be in any order, and last only for the call."""


def shapes_of(blobs: Blobs) -> dict[str, Shape]:
    return {blob: values.shape for blob, values in blobs.items()}


def digest_of(blobs: Blobs) -> tuple[object, ...]:
    return tuple((blob, x.shape, zlib.crc32(x.ravel().data)) for blob, x in blobs.items())


@dataclass(frozen=True)
class Request:
    """What a runner is prepared for."""

    model: Model
    config: Config
    shapes: Mapping[str, Shape]  # of the inputs
    blobs: Sequence[str] | None = None  # by default, the model's outputs
    timed: bool = True  # if not, the runner may hold less
    plans: KeptPlans | None = None  # where the plan of a timed runner is looked for, and kept


class Runner(ABC):
    """Its methods take arrays that already have the prepared shapes and types."""

    device: Device
    inputs: tuple[str, ...]  # those that `blobs` depend on
    blobs: tuple[str, ...]  # what `run` returns
    layers: Sequence[Layer]  # those that `blobs` depend on, in the model's order
    steps: tuple[Step, ...]  # without times and errors; a `layer` row for each of `layers`
    peak_bytes: int | None = None
    load_ms = 0.0
    shaders_ms: float | None = None  # this and the next two are as in `Run`
    dispatch_ms: float | None = None
    unclocked = ""
    watch: Callable[[Blobs], None] | None = None  # is given the outputs of `timed`, unless they stay on a device
    allocations: tuple[Allocation, ...] = ()
    threads = 1  # how many of its machine's cores a run keeps at work
    leaves_out_waits = False  # its times leave out those in which its thread was not running

    @property
    def emulated(self) -> bool:
        """Whether any of its time goes into emulating another machine."""
        return self.device.emulated or any(step.emulated for step in self.steps)

    @abstractmethod
    def run(self, inputs: Blobs, times_ms: Array | None = None) -> dict[str, Array]:
        """One inference, to new fp32 arrays. `times_ms` receives each step's time, or NaN where there is no clock."""

    def prepare_clocks(self, inputs: Blobs) -> None:  # noqa: B027 - most runners need nothing
        """Does what must precede a run with `times_ms`. It may run the model, and add to `steps`."""

    def timed(self, inputs: Blobs, times_ms: Array | None = None) -> float:
        """The milliseconds of one inference, by the clock of the machine that runs it."""
        ran_before = thread_time() if self.leaves_out_waits else 0
        started = perf_counter()
        outputs = self.run(inputs, times_ms)
        elapsed = perf_counter() - started
        if self.leaves_out_waits:
            elapsed = min(elapsed, thread_time() - ran_before)
        if self.watch:
            self.watch(outputs)
        return elapsed * 1000

    @abstractmethod
    def stream(self, inputs: Blobs) -> Iterator[tuple[Layer, Blobs]]:
        """Runs `layers` one by one, and gives each with those of its outputs that exist: fusion removes some."""

    def scan(self, inputs: Blobs, observe: Scanner) -> dict[str, Array]:
        """As `run`, and shows `observe` each blob that exists."""
        results: dict[str, Array] = {}
        for _, outputs in self.stream(inputs):
            for blob, values in outputs.items():
                observe([blob], values)
            results |= {blob: values.astype("float32") for blob, values in outputs.items() if blob in self.blobs}
        return results

    def needs(self, layer: Layer) -> Sequence[str]:
        """The blobs that `alone` takes. An Input needs its own."""
        return layer.outputs if layer.type == "Input" else layer.inputs

    @abstractmethod
    def alone(self, layer: Layer, given: Blobs) -> Blobs:
        """What `layer` computes from `given`; nothing if they do not fit it. Fusion may make that a later layer's blob.

        While a stream is open, `layer` must be the one that it gives next.
        """

    def stream_stored(self, inputs: Blobs) -> Iterator[tuple[Layer, StoredBlobs]]:
        """As `stream`, but blobs may stay in the engine's own layout and memory. Keeping one may cost a copy."""
        return self.stream(inputs)

    def alone_stored(self, layer: Layer, given: StoredBlobs) -> StoredBlobs:
        return self.alone(layer, plain_blobs(given))

    @property
    def remote(self) -> bool:
        return self.device.on != LOCAL

    def conditions(self) -> Conditions | None:
        """Those of a device, from when the runner was prepared until now."""
        return None

    def is_awake(self) -> bool:
        """Whether its GPU is known to be at its full clock, so that it needs no long warm-up."""
        return False

    def note_awake(self) -> None:  # noqa: B027 - only our own GPU engine can tell later
        """Is called after a full warm-up on a GPU."""

    def usage(self) -> Usage | None:
        """Reads the counters of its machine's processor, if there are any."""
        return local_usage()

    def cool_down(self, seconds: float) -> float:
        """Lets a warm device rest for up to `seconds`. Returns how long it did."""
        return 0

    @abstractmethod
    def close(self) -> None:
        """Frees the engine's memory. It may be called twice."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
