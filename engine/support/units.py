"""Figures as people read them, the same in the terminal, the window and the exports."""

import math
from collections.abc import Callable
from enum import Enum, auto

EMULATED_LEGEND = "~ marks emulated times, which say nothing of a real device"


class _Emulated(float):
    """Milliseconds that are formatted with their mark."""


def marked(milliseconds: float, emulated: bool) -> float:
    """The same number, which `format_time` writes with a ~ if it is emulated."""
    return _Emulated(milliseconds) if emulated else milliseconds


class Unit(Enum):
    TEXT = auto()
    NUMBER = auto()
    MILLISECONDS = auto()
    SHARE = auto()
    OPERATIONS = auto()
    BYTES = auto()
    ERROR = auto()
    COSINE = auto()
    DECIBELS = auto()
    FLAG = auto()

    def format(self, value: object) -> str:
        if value is None:
            return ""
        if self is Unit.TEXT or not isinstance(value, int | float):
            return str(value)
        if not math.isfinite(value):
            return "NaN" if math.isnan(value) else "∞" if value > 0 else "−∞"
        return _FORMATS[self](value)


def _three_digits(value: float) -> str:
    size = abs(value)
    return f"{value:,.0f}" if size >= 99.95 else f"{value:.1f}" if size >= 9.995 else f"{value:.2f}"


def _scaled(value: float, step: int, suffixes: tuple[str, ...]) -> str:
    power = 0
    while abs(value) >= 999.5 and power < len(suffixes) - 1:
        value, power = value / step, power + 1
    return f"{_three_digits(value) if power else round(value)} {suffixes[power]}".rstrip()


def format_number(value: float) -> str:
    if isinstance(value, int):
        return f"{value:,}"
    return _three_digits(value) if 0.1 <= abs(value) < 1e6 else f"{value:.3g}"


def format_time(milliseconds: float) -> str:
    if milliseconds == 0:
        return "0"
    if isinstance(milliseconds, _Emulated):
        return f"~{format_time(float(milliseconds))}"
    if abs(milliseconds) < 0.9995:
        return f"{_three_digits(milliseconds * 1000)} µs"
    if abs(milliseconds) < 999.5:
        return f"{_three_digits(milliseconds)} ms"
    return f"{_three_digits(milliseconds / 1000)} s"


def format_bytes(count: float) -> str:
    return _scaled(count, 1024, ("B", "KiB", "MiB", "GiB", "TiB"))


def format_operations(count: float) -> str:
    return _scaled(count, 1000, ("", "k", "M", "G", "T"))


def format_error(error: float) -> str:
    return "∞" if math.isinf(error) else f"{error:.1e}" if error else "0"


_FORMATS: dict[Unit, Callable[[float], str]] = {
    Unit.NUMBER: format_number,
    Unit.MILLISECONDS: format_time,
    Unit.SHARE: "{:.1%}".format,
    Unit.OPERATIONS: format_operations,
    Unit.BYTES: format_bytes,
    Unit.ERROR: format_error,
    Unit.COSINE: "{:.6f}".format,
    Unit.DECIBELS: "{:.1f} dB".format,
    Unit.FLAG: lambda flag: "yes" if flag else "",
}
