"""What a layer type is: parameters, weights, shapes, cost, a NumPy reference and a lowering."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from inspect import get_annotations
from math import prod
from typing import Any, ClassVar

from ..ir.tensor import Array, Constant, DType, Shape, Tensor
from .builder import NotLowered
from .params import ARRAY_KEY, LayerFault, Param, ParamValue, param

__all__ = ["ANY_TYPE", "MANY", "Block", "LayerFault", "Mover", "Op", "Param", "ParamValue", "Role", "param"]

MANY = 2**31
"""The end of a range of input or output counts that has no limit."""

ANY_TYPE = (DType.FLOAT, DType.INT8, DType.INT32)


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
    reference_only_forms: ClassVar[str] = ""  # for the manual: when a type that has a lowering raises `NotLowered`

    # A class or its `configure` may set these.
    flops_per_value = 1  # of its first output. Where that does not describe the cost, override `flops`
    quantizes = False  # it rounds its inputs to int8 before it multiplies them
    cache_inputs = range(0)  # those that hold what earlier inferences left. They are empty in the first

    _declared: ClassVar[Mapping[str, Param]] = {}

    def __init_subclass__(cls) -> None:
        annotations = {name: hint for base in reversed(cls.__mro__) for name, hint in get_annotations(base).items()}
        cls._declared = {
            name: replace(value, name=name, annotation=annotation)
            for name, annotation in annotations.items()
            if isinstance(value := getattr(cls, name, None), Param)
        }

    def __init__(self, params: Mapping[int, ParamValue], input_count: int = 1, output_count: int = 1) -> None:
        """Raises `LayerFault` for parameters that cannot work."""
        self.input_count, self.output_count = input_count, output_count
        self.weights: Mapping[str, Constant] = {}  # by `Block.name`; the loader fills it in
        self._written = params
        for name, declared in self.declared().items():
            value = declared.resolve(params[declared.id]) if declared.id in params else self.default_of(declared)
            setattr(self, name, value)
        _check_count("input", input_count, self.input_counts)
        _check_count("output", output_count, self.output_counts)
        self.configure()

    @classmethod
    def declared(cls) -> Mapping[str, Param]:
        """The layer type's parameters by name, those of its base classes first."""
        return cls._declared

    def default_of(self, declared: Param) -> Any:
        """The value that a parameter has where the file does not give it."""
        if declared.default_from:
            return getattr(self, declared.default_from)
        if declared.default is None:
            return () if declared.is_array else "" if declared.element is str else declared.resolve(0)
        return declared.default

    def settings(self) -> dict[str, object]:
        """The resolved parameters by name."""
        return {name: getattr(self, name) for name in self.declared()}

    def configure(self) -> None:
        """Checks the resolved parameters against each other and the blob counts, and derives what it needs."""

    def is_written(self, name: str) -> bool:
        return self.declared()[name].id in self._written

    def fault(self, name: str, expected: str, advice: str = "") -> LayerFault:
        """The fault "expects NAME (parameter ID) to be `expected`, but has WHAT THE FILE SAYS"."""
        source = declared = self.declared()[name]
        while source.id not in self._written and source.default_from:
            source = self.declared()[source.default_from]
        written = self._written.get(source.id, ())
        if declared.is_array and not (advice or (written and isinstance(written, tuple))):
            advice = f"An array is written with its count first: {ARRAY_KEY - declared.id}=COUNT,FIRST,SECOND,…"
        found = ",".join(map(str, written)) if isinstance(written, tuple) else str(written)
        return LayerFault(f"{declared} to be {expected}", found or "none", advice=advice)

    def expect_inputs(self, least: int, most: int | None = None) -> None:
        _check_count("input", self.input_count, range(least, (most or least) + 1))

    def expect_outputs(self, least: int, most: int | None = None) -> None:
        _check_count("output", self.output_count, range(least, (most or least) + 1))

    def blocks(self) -> list[Block]:
        """The layer's weights, in file order."""
        return []

    def output_shapes(self, *inputs: Any, **_: Any) -> list[Shape]:
        """From the inputs' shapes. Raises `LayerFault` for any that the layer cannot work on."""
        return [inputs[0]]

    def version_warning(self, *inputs: Any, **_: Any) -> str:
        """What it does with inputs of these shapes, if the result depends on ncnn's version."""
        return ""

    def accepted_types(self, input: int) -> tuple[DType, ...]:
        """The types that an input may have. A graph input that goes here is fed as the first of them."""
        return ANY_TYPE if self.reads_shapes_only else (DType.FLOAT,)

    def moved_inputs(self, output: int) -> Sequence[int]:
        """The inputs whose values an output holds unchanged, and so in their own type."""
        return ()

    def result_type(self, inputs: Sequence[DType]) -> DType:
        return DType.FLOAT

    def output_types(self, inputs: Sequence[DType]) -> list[DType]:
        """FLOAT, INT8 or INT32 for each output. Raises `LayerFault` for types that the layer cannot work on."""
        for index, dtype in enumerate(inputs):
            if dtype not in (accepted := self.accepted_types(index)):
                raise LayerFault(f"{' or '.join(accepted)} values", f"{dtype} values", index)
        for block in self.blocks() if self.weights else ():
            if self.weights[block.name].dtype is DType.INT8 and not (block.quantized or block.role is Role.PACKED):
                advice = "The weights file is probably that of a quantized version of this model."
                raise LayerFault(f"float values in its {block.name} block", "int8 values", advice=advice)
        return [self.result_type(inputs)] * self.output_count

    def read(self, block: str) -> Array:
        return self.weights[block].read()

    def flops(self, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> int:
        """Operations of the direct algorithm; a multiply-add is 2."""
        return self.flops_per_value * prod(outputs[0])

    def reference(self, *inputs: Any, **_: Any) -> list[Array]:
        """The outputs in plain NumPy. It never changes its inputs, and never goes through `lower`."""
        raise NotImplementedError

    def largest_partial_sum(self, *inputs: Any, **_: Any) -> float | None:
        """For a layer that accumulates, the greatest magnitude that a sum can reach on these arrays, in any order."""
        return None

    def lower(self, *builder_and_inputs: Any, **_: Any) -> list[Tensor]:
        """Adds primitives to a `Builder` and returns the outputs, which may be inputs or constants."""
        raise NotLowered("this layer type has no kernel")


class Mover(Op):
    """A layer that only moves the values of its first input, whatever their type."""

    flops_per_value = 0

    def accepted_types(self, input: int) -> tuple[DType, ...]:
        return ANY_TYPE

    def moved_inputs(self, output: int) -> Sequence[int]:
        return (0,)

    def result_type(self, inputs: Sequence[DType]) -> DType:
        return inputs[0]


def _check_count(what: str, count: int, allowed: range) -> None:
    if count in allowed:
        return
    least, most = allowed[0], allowed[-1]
    amount = str(least) if least == most else f"at least {least}" if allowed.stop == MANY else f"{least} to {most}"
    raise LayerFault(f"{amount} {what}{'' if amount.split()[-1] == '1' else 's'}", count)
