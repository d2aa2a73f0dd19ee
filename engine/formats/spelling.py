"""Parameters that are not written as the type that ncnn expects: what ncnn makes of them, and their right spelling."""

from collections.abc import Iterator
from math import inf
from typing import NamedTuple

from ..model.graph import MASK_ID, Layer
from ..ops.base import LayerFault, Op, Param, ParamValue
from ..ops.numeric import FLT_MAX
from ..ops.params import ARRAY_KEY, INT32
from .values import format_pair

MASK = Param(MASK_ID, name="mask")

_FLOAT_OVERFLOW = 2.0**128 - 2.0**103  # the least number that rounds to infinity in fp32
_STRICT_FLAGS = {  # ncnn takes these as set only if they are 1
    *(("Gemm", f"constant_{operand}") for operand in "abc"),
    ("Interp", "dynamic_target_size"),
    ("InverseSpectrogram", "center"),
    ("Spectrogram", "center"),
}


class Misspelling(NamedTuple):
    param: Param
    advice: str
    breaks_ncnn: bool


def misspellings(layer: Layer) -> Iterator[Misspelling]:
    """The values that are read correctly here, but that some release of ncnn would misread."""
    if layer.op is None:
        return
    for param in (*layer.op.declared().values(), MASK):
        value = layer.params.get(param.id)
        if value is None or (type(value) is int and param.annotation is int):
            continue
        if found := _wrong_kind(layer.op, param, value) or _wrong_number(layer, param, value):
            yield Misspelling(param, *found)


def respelled(layer: Layer) -> dict[int, ParamValue]:
    """A layer's parameters as the types that ncnn expects."""
    params = dict(layer.params)
    for param in (*layer.op.declared().values(), MASK) if layer.op else ():
        if param.id in params:
            params[param.id] = param.resolve(params[param.id])
    return params


def _wrong_kind(op: Op, param: Param, value: ParamValue) -> tuple[str, bool] | None:
    """Advice, and whether today's ncnn departs, if the value is not of the parameter's kind."""
    items = value if isinstance(value, tuple) else (value,)
    if param.element is str:
        return None if isinstance(value, str) else ("ncnn needs a string here: put it in double quotes.", True)
    if isinstance(value, str):
        advice = "ncnn needs a number here: write it without quotes."
    elif param.is_array and not isinstance(value, tuple):
        advice = f"ncnn needs an array here: write {format_pair(param.id, (value,))}."
    elif isinstance(value, tuple) and not param.is_array:
        advice = "ncnn needs a single value here."
    elif param.element is int and any(isinstance(item, float) for item in items):
        advice = "ncnn misreads a float where it needs an integer: drop the decimal point."
    else:
        return None
    # ncnn takes the default in place of such a value, which does no harm where that is what the file means.
    return advice, param is MASK or param.is_array or not _is_default(op, param, value)


def _wrong_number(layer: Layer, param: Param, value: ParamValue) -> tuple[str, bool] | None:
    """Advice, and whether today's ncnn departs, if it cannot take these very numbers."""
    if isinstance(value, str) or layer.op is None:
        return None
    if param.annotation is bool and value not in (0, 1):
        advice = "It is taken as 1 here, but some layers of ncnn take it as 0: write 0 or 1."
        return advice, (layer.type, param.name) in _STRICT_FLAGS
    if param.element is not float or layer.line is None:  # a binary graph holds the floats themselves
        return None
    items = value if isinstance(value, tuple) else (value,)
    if not all(abs(item) < _FLOAT_OVERFLOW for item in items):
        is_default = value == inf and _is_default(layer.op, param, FLT_MAX)
        return "ncnn reads neither inf nor nan, nor numbers beyond fp32: write one such as 3.4e38.", not is_default
    integers = [item for item in items if isinstance(item, int)]
    if any(item not in INT32 for item in integers):
        return "ncnn rejects an integer beyond 32 bits: add a decimal point.", True
    if param.float_bits:
        is_misread = any(item and param.resolve(item) == (item,) for item in integers)
        return ("ncnn takes these integers for the bits of floats: add a decimal point.", True) if is_misread else None
    if _mixes_badly(items, is_counted=f"{ARRAY_KEY - param.id}=" in layer.text):
        return "ncnn misreads an array of both integers and floats: add a decimal point to each.", True
    if any(integers):
        return "Older releases of ncnn misread an integer where they need a float: add a decimal point.", False
    return None


def _is_default(op: Op, param: Param, value: ParamValue) -> bool:
    try:
        return bool(param.resolve(value) == op.default_of(param))
    except LayerFault:  # the parameter has to be given
        return False


def _mixes_badly(items: tuple[int | float, ...], is_counted: bool) -> bool:
    """ncnn gives a counted array the type of its last number, and any other that of its first."""
    if is_counted:
        return any(item and type(item) is not type(items[-1]) for item in items)
    return any(isinstance(item, float) for item in items) and isinstance(items[0], int)
