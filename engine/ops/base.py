"""What a layer type is: parameters, weights, shapes, cost, a NumPy reference and a lowering."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from math import prod
from typing import Any, ClassVar

from ..tensor import Array, Constant, DType, Shape, Tensor
from .builder import NotLowered

ParamValue = int | float | str | tuple[int | float, ...]


class LayerFault(Exception):
    """A layer's parameters or inputs cannot work.

    It is read out as `expects {expected}, but blob "…" has {found} (shape)`, about the layer's input number
    `input`; without one, as `expects {expected}, but has {found}`.
    """

    def __init__(self, expected: str, found: object, input: int | None = None, advice: str = "") -> None:
        super().__init__(f"expects {expected}, but has {found}")
        self.expected, self.found, self.input, self.advice = expected, str(found), input, advice


@dataclass(frozen=True)
class Param:
    """One numbered parameter. Its type is the annotation of the attribute that it is assigned to."""

    id: int
    default: Any = None
    default_from: str | None = None
    minimum: float | None = None
    float_bits: bool = False  # integers in this array are the bits of floats


def param(
    id: int,
    default: Any = None,
    *,
    default_from: str | None = None,
    minimum: float | None = None,
    float_bits: bool = False,
) -> Any:
    """Declares a parameter. Without a default it is its type's zero, or empty."""
    return Param(id, default, default_from, minimum, float_bits)


class Role(Enum):
    """What a block of weights is for, which decides how it is seeded."""

    KERNEL = auto()  # summed against `fan_in` inputs
    BIAS = auto()
    GAIN = auto()  # positive and near 1: gamma, variance
    SLOPE = auto()
    DATA = auto()  # stands for a blob: MemoryData, an embedding table
    WEIGHT_SCALE = auto()  # takes the kernel before it into int8
    BLOB_SCALE = auto()  # takes a blob into int8
    INVERSE_SCALE = auto()  # takes an int32 sum back to real values
    PACKED = auto()  # untagged bytes of block-quantized weights


@dataclass(frozen=True)
class Block:
    """One block of a layer in the weights file. A tagged one is read as int8 if it is stored so, else as float."""

    name: str
    shape: Shape
    role: Role
    tagged: bool = False
    fan_in: int = 1
    quantized: bool = False  # the layer expects int8 here, so that is what is seeded


class Op:
    """A layer type. Methods that take `*inputs` are overridden with one named argument for each input."""

    input_counts: ClassVar[range] = range(1, 2)
    output_counts: ClassVar[range] = range(1, 2)
    reads_shapes_only: ClassVar[bool] = False  # its outputs do not depend on its inputs' values

    def __init__(self, params: Mapping[int, ParamValue], input_count: int = 1, output_count: int = 1) -> None:
        """Raises `LayerFault` for parameters that cannot work."""
        self.input_count, self.output_count = input_count, output_count
        self.weights: Mapping[str, Constant] = {}  # by `Block.name`; the loader fills it in

    def blocks(self) -> list[Block]:
        """The layer's weights, in file order."""
        return []

    def output_shapes(self, *inputs: Any, **_: Any) -> list[Shape]:
        """From the inputs' shapes. Raises `LayerFault` for any that the layer cannot work on."""
        return [inputs[0]]

    def output_types(self, inputs: Sequence[DType]) -> list[DType]:
        """FLOAT, INT8 or INT32 for each output. Raises `LayerFault` for types that the layer cannot work on."""
        return [DType.FLOAT] * self.output_count

    def flops(self, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> int:
        """Operations of the direct algorithm; a multiply-add is 2."""
        return prod(outputs[0])

    def reference(self, *inputs: Any, **_: Any) -> list[Array]:
        """The outputs in plain NumPy. It never changes its inputs, and never goes through `lower`."""
        raise NotImplementedError

    def lower(self, *builder_and_inputs: Any, **_: Any) -> list[Tensor]:
        """Adds primitives to a `Builder` and returns the outputs, which may be inputs or constants."""
        raise NotLowered("this layer type has no kernel")
