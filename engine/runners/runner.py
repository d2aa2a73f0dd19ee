"""A model made ready on some engine: what profiling, comparing and the public API need of it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Self

from ..ir.backend import Device
from ..ir.tensor import Array, Shape
from ..model.graph import Layer
from ..results.run import Allocation, Step

Blobs = Mapping[str, Array]


def shapes_of(blobs: Blobs) -> dict[str, Shape]:
    return {blob: values.shape for blob, values in blobs.items()}


@dataclass(frozen=True)
class Visit:
    """One layer of a walk. Each mapping holds those of the layer's outputs that exist: fusion removes some."""

    layer: Layer
    outputs: Blobs
    expected: Blobs = field(default_factory=dict)  # the baseline's
    alone: Blobs = field(default_factory=dict)  # what the layer gives from the baseline's inputs


class Runner(ABC):
    """Its methods take arrays that already have the prepared shapes and types."""

    device: Device
    inputs: tuple[str, ...]  # those that `blobs` depend on
    blobs: tuple[str, ...]  # what `run` returns
    steps: tuple[Step, ...]  # without times and errors; a `layer` row for each layer that `blobs` depend on
    peak_bytes: int | None = None
    load_ms = 0.0
    allocations: tuple[Allocation, ...] = ()

    @abstractmethod
    def run(self, inputs: Blobs, times_ms: Array | None = None) -> dict[str, Array]:
        """One inference, to new fp32 arrays. `times_ms` receives each step's time, or NaN where there is no clock."""

    @abstractmethod
    def walk(self, inputs: Blobs, baseline: Iterator[Visit] | None = None) -> Iterator[Visit]:
        """Runs a layer at a time, in the model's order, and in step with `baseline`: another runner's walk."""

    @abstractmethod
    def close(self) -> None:
        """Frees the engine's memory. It may be called twice."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
