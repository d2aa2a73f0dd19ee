"""The `id=value` pairs of a text graph, read and written."""

import re
from functools import lru_cache
from math import isnan

import numpy as np

from ..ops.base import LayerFault, ParamValue
from ..ops.numeric import FLT_MAX
from ..ops.params import ARRAY_KEY
from ..support.errors import InputError
from .records import IDS, MAX_STRING, quoted

_PAIR = re.compile(r"([-+]?[0-9]{1,9})=(.*)", re.DOTALL)
_INTEGER = re.compile(r"[-+]?[0-9]{1,40}")
_FLOAT = re.compile(r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
C_FLOAT = re.compile(r"[-+]?[0-9]+\.[0-9]*f")  # as in 2.f, which Darknet's converter wrote
_NOT_FINITE = re.compile(r"[-+]?(inf|infinity|nan)", re.IGNORECASE | re.ASCII)
_BARE_STRING = re.compile(r"[A-Za-z][!#-~]*")


def pair_id(token: str) -> int | None:
    """The parameter that a token sets, if it is a pair."""
    match = _PAIR.match(token)
    if not match:
        return None
    key = int(match[1])
    id = key if key >= 0 else ARRAY_KEY - key
    return id if id in IDS else None


@lru_cache(maxsize=4096)  # a graph repeats a few pairs many times
def parse_pair(token: str) -> tuple[int, ParamValue]:
    id = pair_id(token)
    if id is None:
        advice = "" if _PAIR.match(token) else "Do its counts of inputs and outputs match the names after them?"
        raise LayerFault("a pair id=value with an id from 0 to 31", quoted(token), advice=advice)
    key, _, text = token.partition("=")
    if int(key) < 0:
        count, *items = _numbers(id, text)
        if count != len(items):
            advice = "The first number after the = is the count of those that follow."
            raise LayerFault(f"{count} values for parameter {id}", len(items), advice=advice)
        return id, tuple(items)
    if text.startswith('"') or (text[:1].isalpha() and not _NOT_FINITE.fullmatch(text.partition(",")[0])):
        return id, _string(id, text)
    numbers = _numbers(id, text)
    return id, numbers if "," in text else numbers[0]


def _string(id: int, text: str) -> str:
    if text.startswith('"'):
        if len(text) < 2 or not text.endswith('"'):
            raise LayerFault(f"a closing quote for parameter {id}", quoted(text))
        text = text[1:-1]
    if len(text) > MAX_STRING:
        raise LayerFault(f"at most {MAX_STRING} characters for parameter {id}", len(text))
    return text


def _numbers(id: int, text: str) -> tuple[int | float, ...]:
    numbers: list[int | float] = []
    for item in text.removesuffix(",").split(","):
        if _INTEGER.fullmatch(item):
            numbers.append(int(item))
        elif _FLOAT.fullmatch(item) or _NOT_FINITE.fullmatch(item):
            numbers.append(float(item))
        elif C_FLOAT.fullmatch(item):
            numbers.append(float(item[:-1]))
        else:
            advice = "An expression needs double quotes around it." if "(" in text or item[-1:] in set("whdc") else ""
            raise LayerFault(f"a number for parameter {id}", quoted(item) if item else "nothing", advice=advice)
    return tuple(numbers)


def format_pair(id: int, value: ParamValue) -> str:
    """In the spelling that every release of ncnn reads."""
    if id not in IDS:
        raise InputError(f"A parameter's id is from 0 to 31, not {id}.")
    if isinstance(value, tuple):
        return f"{ARRAY_KEY - id}=" + ",".join(map(_format_number, (len(value), *value)))
    if not isinstance(value, str):
        return f"{id}={_format_number(value)}"
    if len(value) > MAX_STRING or '"' in value or not value.isprintable():
        raise InputError(f"Parameter {id} cannot hold {quoted(value)}: a graph's strings are short, without quotes.")
    is_bare = _BARE_STRING.fullmatch(value) and not _NOT_FINITE.match(value)
    return f"{id}={value}" if is_bare else f'{id}="{value}"'


def _format_number(number: int | float) -> str:
    if not isinstance(number, float):
        return str(int(number))
    if isnan(number):
        return "nan"
    # ncnn has no spelling for infinity, and older releases read at most 15 characters.
    single = np.float32(min(max(number, -FLT_MAX), FLT_MAX))
    if single == 0 or 0.01 <= abs(single) < 1e7:
        plain = np.format_float_positional(single, trim="0")
        if len(plain.partition(".")[2]) < 10:
            return plain
    return np.format_float_scientific(single, trim="0")
