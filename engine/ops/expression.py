"""Shape expressions: lists of prefix terms over the inputs' extents, such as `-1,*(0h,2),+(1c,2)`."""

import math
import operator
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..ir.tensor import Shape
from .numeric import round_away
from .params import LayerFault

MAX_DEPTH = 64

Number = int | float
_EXTENT = re.compile(r"[0-9][whdcn]")
_LITERAL = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")


def _real(function: Callable[..., Any]) -> Callable[..., float]:
    return lambda *values: float(function(*map(float, values)))


def _whole(function: Callable[..., Any]) -> Callable[..., int]:
    return lambda *values: int(function(*map(int, values)))


def _floor_divide(a: Number, b: Number) -> Number:
    return int(a / b) if isinstance(a, int) and isinstance(b, int) else float(math.floor(np.float32(a / b)))


def _keeping_floats(function: Callable[..., Number]) -> Callable[..., Number]:
    return lambda *values: (float if float in map(type, values) else int)(function(*values))


_REAL_NAMES = "sqrt exp log log10 erf sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"
_UNARY: dict[str, Callable[..., Number]] = {
    "abs": abs,
    "neg": operator.neg,
    "sign": _keeping_floats(lambda a: (a > 0) - (a < 0)),
    "square": lambda a: a * a,
    "trunc": math.trunc,
    "ceil": math.ceil,
    "floor": math.floor,
    "round": lambda a: int(round_away(a)),
    "rsqrt": lambda a: 1 / math.sqrt(a),
    "reciprocal": lambda a: 1 / a,
    **{name: getattr(math, name) for name in _REAL_NAMES.split()},
}
_BINARY: dict[str, Callable[..., Number]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": _floor_divide,
    "max": _keeping_floats(max),
    "min": _keeping_floats(min),
    "pow": math.pow,
    "atan2": math.atan2,
    "fmod": math.fmod,
    "logaddexp": _real(np.logaddexp),
    "remainder": lambda a, b: math.fmod(a, b) + (b if a * b < 0 else 0),
    "and": _whole(operator.and_),
    "or": _whole(operator.or_),
    "xor": _whole(operator.xor),
    "lshift": _whole(lambda a, b: a << min(b, 32)),
    "rshift": _whole(operator.rshift),
}


def _arity(token: str) -> int:
    return 2 if token in _BINARY else int(token in _UNARY)


def named_extents(shape: Shape) -> dict[str, int]:
    """By the letters w, h, d and c; those that the rank lacks are 1, as is the batch n."""
    return dict.fromkeys("whdcn", 1) | dict(zip(axis_names(len(shape)), shape, strict=True))


def axis_names(rank: int) -> str:
    """Outermost first."""
    return "cdhw" if rank == 4 else "chw"[-rank:]


class Expression:
    """A checked list of `length` terms. An empty text has none."""

    def __init__(self, text: str, input_count: int) -> None:
        self.text, self._tokens = text, re.findall(r"[^\s(),\[\]]+", text)
        depths: list[int] = []
        for token in reversed(self._tokens):
            arity = _arity(token)
            if _EXTENT.fullmatch(token):
                if int(token[0]) >= input_count:
                    raise self._fault(f"that names only its {input_count} inputs", token)
            elif not (arity or _LITERAL.fullmatch(token)):
                raise self._fault("of numbers, extents and known operators", token)
            if len(depths) < arity:
                raise self._fault("in which every operator has its operands", token)
            depths.append(1 + max((depths.pop() for _ in range(arity)), default=0))
            if depths[-1] > MAX_DEPTH:
                raise LayerFault(f"an expression nested within the limit of {MAX_DEPTH} levels", "a deeper one")
        self.length = len(depths)

    def evaluate(self, inputs: Sequence[Shape]) -> list[int]:
        """In int32 and fp32 arithmetic; results are truncated."""
        stack: list[Number] = []
        for token in reversed(self._tokens):
            try:
                if arity := _arity(token):
                    value = (_BINARY if arity == 2 else _UNARY)[token](*(stack.pop() for _ in range(arity)))
                elif _EXTENT.fullmatch(token):
                    value = named_extents(inputs[int(token[0])])[token[1]]
                else:
                    value = int(float(token)) if float(token).is_integer() else float(token)
                if not abs(value) < 2**31:
                    raise OverflowError
            except (ArithmeticError, ValueError):
                raise self._fault("with a defined 32-bit value at every step", token) from None
            stack.append(value if isinstance(value, int) else float(np.float32(value)))
        return [int(value) for value in reversed(stack)]

    def _fault(self, expected: str, token: str) -> LayerFault:
        return LayerFault(f"an expression {expected}", f'"{token}" in "{self.text}"')
