"""A model's layers and blobs. It knows where its weights lie, and does not hold them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from .ops.base import LayerFault, Op, ParamValue
from .problems import Problem, Severity
from .tensor import Shape, format_shape


@dataclass(frozen=True, eq=False)
class Layer:
    index: int
    type: str
    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    params: Mapping[int, ParamValue] = field(default_factory=dict)  # as written
    op: Op | None = None  # None if the layer cannot run; one of the model's problems says why
    mask: int = 0
    line: int | None = None  # in a text graph
    offset: int | None = None  # in a binary graph
    text: str = ""  # its line

    def __str__(self) -> str:
        return f'{self.type} "{self.name}"'


@dataclass(frozen=True, eq=False)
class Model:
    """Layers in dependency order. A blob has one producer, and may have several consumers."""

    path: Path
    layers: tuple[Layer, ...]
    weights_path: Path | None = None  # None: the weights are seeded
    problems: tuple[Problem, ...] = ()

    @cached_property
    def producers(self) -> dict[str, Layer]:
        return {blob: layer for layer in self.layers for blob in layer.outputs}

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        return tuple(blob for layer in self.layers if layer.type == "Input" for blob in layer.outputs)

    @cached_property
    def outputs(self) -> tuple[str, ...]:
        consumed = {blob for layer in self.layers for blob in layer.inputs}
        return tuple(blob for blob in self.producers if blob not in consumed)

    def ancestors(self, blobs: Iterable[str]) -> list[Layer]:
        """The layers that have to run to give `blobs`, in order."""
        wanted, needed = set(blobs), []
        for layer in reversed(self.layers):
            if wanted.intersection(layer.outputs):
                needed.append(layer)
                wanted.update(layer.inputs)
        return needed[::-1]

    def explain(self, layer: Layer, fault: LayerFault, input_shapes: Iterable[Shape] = ()) -> Problem:
        shapes = list(input_shapes)
        holder, shape = "", ""
        if fault.input is not None:
            holder = f'blob "{layer.inputs[fault.input]}" '
            shape = f" ({format_shape(shapes[fault.input])})" if shapes else ""
        return Problem(
            Severity.ERROR,
            str(self.path),
            f"{layer} expects {fault.expected}, but {holder}has {fault.found}{shape}.",
            fault.advice,
            layer.line,
            layer.offset,
            layer.index,
            layer.name,
            fault.expected,
            fault.found,
        )
