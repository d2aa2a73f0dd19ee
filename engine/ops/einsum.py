"""Sums of products in Einstein's notation."""

import re
from collections.abc import Mapping, Sequence
from math import prod

import numpy as np

from ..ir.primitives import Reducer
from ..ir.tensor import Array, Shape, Tensor, strides_of
from .base import LayerFault, Op, param
from .builder import Builder
from .expect import expect_extent, expect_rank
from .numeric import largest_sum
from .params import Ints

MAX_OPERANDS = 16
_EQUATION = re.compile(r"([i-x]{1,4}(?:,[i-x]{1,4})*)->(i|ij|ijk|ijkl)|(ii)")


class Einsum(Op):
    """A sum of products over the letters i to x, with the result `i`, `ij`, `ijk` or `ijkl`; `ii` is the trace."""

    input_counts = range(1, MAX_OPERANDS + 1)

    equation: Ints = param(0)

    def configure(self) -> None:
        self.text = "".join(chr(code) if 32 <= code < 127 else "?" for code in self.equation)
        match = _EQUATION.fullmatch(self.text)
        if not match or not set(match[2] or "") <= set(match[1] or ""):
            raise LayerFault('an equation such as "ik,kj->ij", over the letters i to x', f'"{self.text}"')
        self._terms, self._result = (match[1] or match[3]).split(","), match[2] or ""
        self.expect_inputs(len(self._terms))

    def settings(self) -> dict[str, object]:
        return {"equation": self.text}

    def _extents(self, inputs: Sequence[Shape]) -> dict[str, int]:
        extents: dict[str, int] = {}
        for index, (term, shape) in enumerate(zip(self._terms, inputs, strict=True)):
            expect_rank(shape, len(term), input=index)
            for axis, letter in enumerate(term):
                expect_extent(shape, axis, extents.setdefault(letter, shape[axis]), f"for the letter {letter}", index)
        return extents

    def output_shapes(self, *inputs: Shape) -> list[Shape]:
        extents = self._extents(inputs)
        return [tuple(extents[letter] for letter in self._result) or (1,)]

    def flops(self, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> int:
        return len(inputs) * prod(self._extents(inputs).values())

    def reference(self, *inputs: Array) -> list[Array]:
        return [np.array(np.einsum(self.text, *inputs, optimize=True), order="C", ndmin=1)]

    def largest_partial_sum(self, *inputs: Array) -> float:
        return largest_sum(lambda *factors: self.reference(*factors)[0], *inputs)

    def lower(self, builder: Builder, y: Tensor, *others: Tensor) -> list[Tensor]:
        """Contracts the operands in pairs from the left, then sums what the result does not name."""
        shapes = [x.shape for x in (y, *others)]
        extents, [shape], letters = self._extents(shapes), self.output_shapes(*shapes), self._terms[0]
        for index, x in enumerate(others, 1):
            term, needed = self._terms[index], self._result + "".join(self._terms[index + 1 :])
            shared = _among(letters, term)
            batch, summed = _among(shared, needed), _without(shared, needed)
            rows, columns = _without(letters, shared), _without(term, shared)
            left = _arrange(builder, y, letters, [batch, rows, summed], extents)
            right = _arrange(builder, x, term, [batch, columns, summed], extents)
            y, letters = builder.matmul(left, right, transpose_b=True), batch + rows + columns
        if summed := _without(letters, self._result):
            y = builder.reduce(_arrange(builder, y, letters, [self._result, summed], extents), Reducer.SUM, [1])
            return [builder.reshape(y, shape)]
        return [_arrange(builder, y, letters, self._result, extents)]


def _among(letters: str, others: str) -> str:
    return "".join(letter for letter in dict.fromkeys(letters) if letter in others)


def _without(letters: str, others: str) -> str:
    return "".join(letter for letter in dict.fromkeys(letters) if letter not in others)


def _arrange(builder: Builder, x: Tensor, letters: str, groups: Sequence[str], extents: Mapping[str, int]) -> Tensor:
    """`x`, whose row-major axes are `letters`, with one axis for each group. A repeated letter takes the diagonal."""
    steps = dict.fromkeys(letters, 0)
    for letter, stride in zip(letters, strides_of(tuple(extents[letter] for letter in letters)), strict=True):
        steps[letter] += stride
    order = "".join(groups)
    shape = tuple(prod(extents[letter] for letter in group) for group in groups)
    if not order:
        return builder.reshape(x, shape)
    return builder.copy(x, shape, tuple(extents[letter] for letter in order), tuple(steps[letter] for letter in order))
