"""A model's layers and blobs. It knows where its weights lie, and does not hold them."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from pathlib import Path

from ..ir.tensor import Constant, Shape, format_shape
from ..ops.base import LayerFault, Op, ParamValue
from ..support.errors import Problem, Severity
from .decoder import Decoder
from .metadata import Metadata

HINTS_ID = 30
MASK_ID = 31
MAX_ELEMENTS = 2**31 - 1
"""Of one blob or one block of weights. The format and the kernels count in 32 bits."""


class Encoding(StrEnum):
    """How a block of weights is stored in its file."""

    FP32 = "fp32"
    FP16 = "fp16"
    BF16 = "bf16"
    INT8 = "int8"
    CODEBOOK = "codebook"
    PACKED = "packed"  # block-quantized
    MISSING = "missing"  # the file does not hold it


@dataclass(frozen=True, eq=False)
class Weights(Constant):
    """One block of a layer's weights. A seeded one is described as it would be written."""

    name: str
    encoding: Encoding
    file_bytes: int  # with its tag and padding
    offset: int | None = None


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

    @property
    def blocks(self) -> list[Weights]:
        """Its weights, in file order."""
        return [block for block in self.op.weights.values() if isinstance(block, Weights)] if self.op else []

    @property
    def chooses_boxes(self) -> bool:
        """Whether it is a detection layer, whose output is a row for each box that it has kept."""
        return self.type.endswith("DetectionOutput")

    @property
    def hints(self) -> dict[str, Shape]:
        """The shapes that a converter noted for its outputs. They are advisory, and may be stale."""
        values = self.params.get(HINTS_ID)
        if not isinstance(values, tuple) or len(values) not in (4 * len(self.outputs), 5 * len(self.outputs)):
            return {}
        hints = {}
        for number, blob in enumerate(self.outputs):
            length = len(values) // len(self.outputs)
            rank, *extents = values[number * length : (number + 1) * length]
            if rank == 3 and length == 5:
                del extents[2]  # the unused depth
            shape = tuple(extent for extent in extents if isinstance(extent, int) and extent > 0)
            if isinstance(rank, int) and 0 < rank <= len(shape) and list(shape[:rank]) == extents[:rank]:
                hints[blob] = shape[:rank][::-1]
        return hints

    def with_mask(self, mask: int) -> "Layer":
        params = {id: value for id, value in self.params.items() if id != MASK_ID}
        return replace(self, params=params | ({MASK_ID: int(mask)} if mask else {}), mask=int(mask))

    def explain(self, file: Path, fault: LayerFault, input_shapes: Iterable[Shape] = ()) -> Problem:
        shapes = list(input_shapes)
        holder, shape = "", ""
        if fault.input is not None and fault.input < len(self.inputs):
            holder = f'blob "{self.inputs[fault.input]}" '
            shape = f" ({format_shape(shapes[fault.input])})" if shapes else ""
        return Problem(
            Severity.ERROR,
            str(file),
            f"{self} expects {fault.expected}, but {holder}has {fault.found}{shape}.",
            fault.advice,
            self.line,
            self.offset,
            self.index,
            self.name,
            fault.expected,
            fault.found,
            fault.remedy,
        )


@dataclass(frozen=True, eq=False)
class Model:
    """Layers in dependency order. A blob has one producer, and may have several consumers.

    An error among `problems` that has a `layer_index` blocks the runs that need that layer; any other blocks all.
    """

    path: Path
    layers: tuple[Layer, ...]
    weights_path: Path | None = None  # None: the weights are seeded, or the model is rewritten
    problems: tuple[Problem, ...] = ()
    source: bytes = field(default=b"", repr=False)  # the graph file as it was read; empty once it is rewritten
    plugins: tuple[str | type, ...] = ()  # the files and classes that it was opened with
    decoders: Mapping[str, type[Decoder]] = field(default_factory=dict)  # its plugins', by name
    converted_from: Path | None = None  # the ONNX or TorchScript file that was opened
    uncut: "Model | None" = field(default=None, repr=False)  # the whole model, if this one starts at inner blobs
    metadata: Metadata | None = None  # what its exporter wrote beside it
    unmasked: "Model | None" = field(default=None, init=False, repr=False)  # its origin, if only masks have changed

    @property
    def name(self) -> str:
        return (self.converted_from or self.path).name

    @property
    def is_seeded(self) -> bool:
        """Whether it has weights that were made up, for want of a file."""
        whole = self.uncut or self
        return bool(whole.source) and whole.weights_path is None and any(layer.blocks for layer in self.layers)

    @cached_property
    def producers(self) -> dict[str, Layer]:
        return {blob: layer for layer in self.layers for blob in layer.outputs}

    @cached_property
    def consumers(self) -> dict[str, list[Layer]]:
        """Of the blobs that have any."""
        consumers: dict[str, list[Layer]] = {}
        for layer in self.layers:
            for blob in dict.fromkeys(layer.inputs):
                consumers.setdefault(blob, []).append(layer)
        return consumers

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        return tuple(blob for layer in self.layers if layer.type == "Input" for blob in layer.outputs)

    @cached_property
    def outputs(self) -> tuple[str, ...]:
        return tuple(blob for blob in self.producers if blob not in self.consumers)

    @property
    def errors(self) -> list[Problem]:
        return [problem for problem in self.problems if problem.severity is Severity.ERROR]

    def ancestors(self, blobs: Iterable[str], given: Collection[str] = ()) -> list[Layer]:
        """The layers that have to run to give `blobs`, in order. Those in `given` need not be computed."""
        wanted, needed = set(blobs).difference(given), []
        for layer in reversed(self.layers):
            if wanted.intersection(layer.outputs):
                needed.append(layer)
                wanted.update(blob for blob in layer.inputs if blob not in given)
        return needed[::-1]

    def rewritten(self, changes: Mapping[int, Sequence[Layer]]) -> tuple["Model", dict[int, range]]:
        """A copy in which each layer whose index is in `changes` gives way to any number of others.

        Also returns, for each old index, the new indices. Unless only masks changed, the copy no longer has its
        files' bytes and weights, so that nothing takes those for it.
        """
        layers: list[Layer] = []
        places = {}
        for old in self.layers:
            start = len(layers)
            for new in changes.get(old.index, [old]):
                layers.append(new if new.index == len(layers) else replace(new, index=len(layers)))
            places[old.index] = range(start, len(layers))
        changed = {index for index, new in changes.items() if not _differs_by_mask(self.layers[index], new)}
        if not changed:
            masked = replace(self, layers=tuple(layers))
            object.__setattr__(masked, "unmasked", self.unmasked or self)  # no argument, so that a copy loses it
            return masked, places
        problems = tuple(
            problem if problem.layer_index is None else replace(problem, layer_index=places[problem.layer_index].start)
            for problem in self.errors
            if problem.layer_index not in changed
        )
        return replace(self, layers=tuple(layers), weights_path=None, problems=problems, source=b""), places

    def with_masks(self, masks: Mapping[int, int]) -> "Model":
        """A copy, sharing these weights, in which the layers with the given indices have other masks."""
        return self.rewritten({index: [self.layers[index].with_mask(mask)] for index, mask in masks.items()})[0]


def _differs_by_mask(old: Layer, new: Sequence[Layer]) -> bool:
    """Whether `new` is just `old`, perhaps with another mask."""
    return len(new) == 1 and vars(new[0].with_mask(0)) == vars(old.with_mask(0))
