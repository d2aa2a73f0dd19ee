"""Recurrent layers over `[time, features]`. Further inputs and outputs are their first and last states."""

from collections.abc import Sequence
from enum import IntEnum
from math import prod
from typing import ClassVar

import numpy as np

from ..ir.primitives import Cell, Recurrent
from ..ir.tensor import Array, Constant, DType, Shape, Tensor
from .base import Block, LayerFault, Op, Role, param
from .builder import Builder, NotLowered, lift
from .expect import expect_sequence, expect_shape
from .matrices import quantized_product, stored_int8
from .numeric import largest_sum, quantize_dynamically, sigmoid


class Direction(IntEnum):
    FORWARD = 0
    REVERSE = 1
    BOTH = 2


class _Recurrent(Op):
    input_counts = range(1, 4)
    output_counts = range(1, 4)
    reference_only_forms = "int8"
    cell: ClassVar[Cell]
    gates: ClassVar[int]

    num_output: int = param(0, minimum=1)
    weight_data_size: int = param(1, minimum=1)
    direction: Direction = param(2)
    int8_scale_term: int = param(8)

    @property
    def state_sizes(self) -> Shape:
        """The first state is the output; the last has as many values as a gate."""
        return (self.num_output,)

    def step(self, x: Array, u: Array, state: list[Array], side: dict[str, Array]) -> list[Array]:
        """The next state, from the gates' biased input and recurrent terms, with the weights of one direction."""
        raise NotImplementedError

    def configure(self) -> None:
        self.quantizes = bool(self.int8_scale_term)
        self.sides = 2 if self.direction is Direction.BOTH else 1
        self.rows = self.gates * self.state_sizes[-1]
        self.num_input, rest = divmod(self.weight_data_size, self.sides * self.rows)
        if rest:
            raise self.fault("weight_data_size", f"a multiple of {self.sides * self.rows} (directions × gates × size)")
        full = 1 + len(self.state_sizes)
        for what, count in (("inputs", self.input_count), ("outputs", self.output_count)):
            if count not in (1, full):
                raise LayerFault(f"1 or {full} {what}", count)

    def blocks(self) -> list[Block]:
        stacked, hidden, quantized = (self.sides, self.rows), self.state_sizes[-1], self.quantizes
        blocks = [
            Block("input_weight", (*stacked, self.num_input), Role.KERNEL, True, self.num_input, quantized),
            Block("bias", (self.sides, self.rows + hidden * (self.cell is Cell.GRU)), Role.BIAS, True),
            Block("state_weight", (*stacked, self.num_output), Role.KERNEL, True, self.num_output, quantized),
        ]
        if hidden != self.num_output:
            blocks.append(Block("projection", (self.sides, self.num_output, hidden), Role.KERNEL, True, hidden))
        if quantized:
            blocks += [Block(f"{name}_weight_scale", stacked, Role.WEIGHT_SCALE) for name in ("input", "state")]
        return blocks

    def output_shapes(self, x: Shape, *states: Shape) -> list[Shape]:
        expect_sequence(x, self.num_input)
        shapes: list[Shape] = [(self.sides, size) for size in self.state_sizes]
        for index, (state, shape) in enumerate(zip(states, shapes, strict=False), 1):
            expect_shape(lift(state, 2), shape, (1, *shape), input=index)
        return [(prod(x[:-1]), self.sides * self.num_output), *(states or shapes)][: self.output_count]

    def flops(self, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> int:
        return 2 * outputs[0][0] * sum(prod(block.shape) for block in self.blocks() if block.role is Role.KERNEL)

    def _is_reversed(self, side: int) -> bool:
        return bool(side) or self.direction is Direction.REVERSE

    def _multiply(self, rows: Array, name: str, side: dict[str, Array]) -> Array:
        if self.int8_scale_term:
            return quantized_product(quantize_dynamically(rows, 1), stored_int8(side[name], side[f"{name}_scale"]))
        return np.asarray(rows @ side[name].T)

    def reference(self, x: Array, *first: Array) -> list[Array]:
        shapes = self.output_shapes(x.shape, *(state.shape for state in first))
        x = x.reshape(-1, self.num_input)
        y = np.empty((len(x), self.sides, self.num_output), np.float32)
        states = [state.reshape(self.sides, -1) for state in first]
        states, last = states or [np.zeros((self.sides, size), np.float32) for size in self.state_sizes], []
        weights = {name: self.read(name) for name in self.weights}
        for index in range(self.sides):
            side = {name: values[index] for name, values in weights.items()}
            terms = self._multiply(x, "input_weight", side) + side["bias"][: self.rows]
            state = [values[index] for values in states]
            for time in range(len(x))[:: -1 if self._is_reversed(index) else 1]:
                u = self._multiply(state[0][None], "state_weight", side)
                state = self.step(terms[time].reshape(self.gates, -1), u.reshape(self.gates, -1), state, side)
                y[time, index] = state[0]
            last.append(state)
        return list(map(np.reshape, [y, *map(np.stack, zip(*last, strict=True))], shapes))

    def largest_partial_sum(self, x: Array, *first: Array) -> float | None:
        return None if self.int8_scale_term else largest_sum(np.inner, x, self.read("input_weight"))

    def _part(self, block: str, side: int, rows: slice = slice(None)) -> Constant:
        stored = self.weights[block]
        return stored.map(lambda values: values[side, rows], (len(range(stored.shape[1])[rows]), *stored.shape[2:]))

    def _lower_side(self, builder: Builder, x: Tensor, first: Sequence[Tensor], side: int) -> Tensor:
        """The states after each step, side by side."""
        width = sum(self.state_sizes)
        state: Tensor = Constant((width,), DType.FLOAT, lambda: np.zeros(width, np.float32))
        if first:
            sized = zip(first, self.state_sizes, strict=True)
            state = builder.concat([builder.copy(part, (size,), (size,), (1,), side * size) for part, size in sized], 0)
        recurrent = Recurrent(
            x=builder.dense(x, self._part("input_weight", side), self._part("bias", side, slice(self.rows))),
            y=Tensor((x.shape[0], width), DType.FLOAT),
            cell=self.cell,
            state=state,
            weights=self._part("state_weight", side),
            bias=self._part("bias", side, slice(self.rows, None)) if self.cell is Cell.GRU else None,
            projection=self._part("projection", side) if "projection" in self.weights else None,
            reverse=self._is_reversed(side),
        )
        return builder.add(recurrent)

    def lower(self, builder: Builder, x: Tensor, *first: Tensor) -> list[Tensor]:
        if self.int8_scale_term:
            raise NotLowered("in int8, its state is quantized again at every step")
        shapes = self.output_shapes(x.shape, *(state.shape for state in first))
        x = builder.reshape(x, lift(x.shape, 2)[-2:])
        runs = [self._lower_side(builder, x, first, side) for side in range(self.sides)]
        outputs = [builder.concat([builder.slice(run, 1, 0, self.num_output) for run in runs], 1)]
        ends = [0 if self._is_reversed(side) else x.shape[0] - 1 for side in range(self.sides)]
        for start, size in zip((0, self.num_output), self.state_sizes[: self.output_count - 1], strict=False):
            parts = [builder.crop(run, (end, start), (1, size)) for run, end in zip(runs, ends, strict=True)]
            outputs.append(builder.concat(parts, 0))
        return list(map(builder.reshape, outputs, shapes))


class RNN(_Recurrent):
    """h = tanh(Wx·x + b + Wh·h)."""

    cell = Cell.RNN
    gates = 1

    def step(self, x: Array, u: Array, state: list[Array], side: dict[str, Array]) -> list[Array]:
        return [np.tanh(x[0] + u[0])]


class GRU(_Recurrent):
    """Gated recurrent units."""

    cell = Cell.GRU
    gates = 3

    def step(self, x: Array, u: Array, state: list[Array], side: dict[str, Array]) -> list[Array]:
        reset, update = sigmoid(x[:2] + u[:2])
        new = np.tanh(x[2] + reset * (u[2] + side["bias"][self.rows :]))
        return [(1 - update) * new + update * state[0]]


class LSTM(_Recurrent):
    """Long short-term memory, with a projection if the cell's size is not the output's."""

    cell = Cell.LSTM
    gates = 4

    hidden_size: int = param(3, default_from="num_output", minimum=1)

    @property
    def state_sizes(self) -> Shape:
        return self.num_output, self.hidden_size

    def step(self, x: Array, u: Array, state: list[Array], side: dict[str, Array]) -> list[Array]:
        admit, keep, show = sigmoid(x[:3] + u[:3])
        memory = keep * state[1] + admit * np.tanh(x[3] + u[3])
        output = show * np.tanh(memory)
        return [side["projection"] @ output if "projection" in side else output, memory]
