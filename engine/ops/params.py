"""A layer's numbered parameters: how they are declared, and how written values become typed ones."""

import struct
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any, get_args, get_origin

from ..support.errors import Remedy

ParamValue = int | float | str | tuple[int | float, ...]
Ints = tuple[int, ...]
Floats = tuple[float, ...]

AUTO = -233
"""The format's word for "absent" or "work it out"."""

ARRAY_KEY = -23300  # an array's key in a file is this, less its id

INT32 = range(-(2**31), 2**31)
_SMALLEST_FLOAT_BITS = 2**23  # smaller integers would be subnormal floats, so they mean themselves


class LayerFault(Exception):
    """A layer's parameters or inputs cannot work.

    It is read out as `expects {expected}, but blob "…" has {found} (shape)`, about the layer's input number
    `input`; without one, as `expects {expected}, but has {found}`. `needs` is a shape for that input that would do.
    """

    remedy: Remedy | None = None

    def __init__(
        self, expected: str, found: object, input: int | None = None, advice: str = "", needs: Ints = ()
    ) -> None:
        super().__init__(f"expects {expected}, but has {found}")
        self.expected, self.found, self.input, self.advice = expected, str(found), input, advice
        self.needs = needs

    def cured_by(self, remedy: Remedy) -> "LayerFault":
        self.remedy = remedy
        return self


@dataclass(frozen=True)
class Param:
    """One numbered parameter. Its `name` and `annotation` are those of the attribute that it is assigned to."""

    id: int
    default: Any = None
    default_from: str | None = None
    minimum: float | None = None
    float_bits: bool = False  # integers in this array are the bits of floats
    name: str = ""
    annotation: Any = int  # int, bool, an IntEnum, float, str, Ints or Floats

    def __str__(self) -> str:
        return f"{self.name} (parameter {self.id})"

    @cached_property
    def is_array(self) -> bool:
        return get_origin(self.annotation) is tuple

    @cached_property
    def element(self) -> type:
        """How the value, or each of an array's, is stored in a file: int, float or str."""
        kind = get_args(self.annotation)[0] if self.is_array else self.annotation
        return kind if kind in (float, str) else int

    def resolve(self, written: ParamValue) -> Any:
        """The value as the declared type, wherever its meaning is plain."""
        items = written if isinstance(written, tuple) else (written,)
        if self.annotation is str:
            return ",".join(map(str, items))
        if self.is_array:
            return tuple(map(self._number, items))
        if len(items) != 1:
            raise LayerFault(f"one number for {self}", f"{len(items)} values")
        number = self._number(items[0])
        if issubclass(self.annotation, IntEnum) and number not in set(self.annotation):
            choices = ", ".join(f"{member.value} ({member.name.lower()})" for member in self.annotation)
            raise LayerFault(f"{self} to be one of {choices}", number)
        return self.annotation(number)

    def _number(self, item: int | float | str) -> int | float:
        if self.float_bits and isinstance(item, int) and item in INT32 and abs(item) >= _SMALLEST_FLOAT_BITS:
            item = struct.unpack("<f", struct.pack("<i", item))[0]
        try:
            number = float(item)
        except (ValueError, OverflowError):
            raise LayerFault(f"a number for {self}", f'"{item}"') from None
        if self.element is int:
            if not (number.is_integer() and int(number) in INT32):
                raise LayerFault(f"a 32-bit integer for {self}", item)
            number = int(number)
        if self.minimum is not None and not number >= self.minimum:
            raise LayerFault(f"{self} to be at least {self.minimum}", item)
        return number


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
