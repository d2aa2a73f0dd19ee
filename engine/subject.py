"""Which model to open and what to feed it, as plain data that can be saved or sent to the worker."""

from dataclasses import dataclass

from .formats.inputs import InputSpec


@dataclass(frozen=True)
class Subject:
    path: str
    weights: str | None = None  # None: the file beside the model, or else seeded weights
    plugins: tuple[str, ...] = ()
    inputs: tuple[InputSpec, ...] = ()
    blobs: tuple[str, ...] = ()  # to compute and judge; none: the model's outputs
    masks: tuple[tuple[int, int], ...] = ()  # a layer's index, and the mask that replaces the file's
