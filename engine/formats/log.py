"""Reads the log of an ncnn built with NCNN_BENCHMARK, a line at a time."""

import io
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from ..ir.tensor import Shape
from ..support.errors import InputError
from ..support.files import StrPath
from .text import WORD, encoding_of

_LONGEST_LINE = 4096
_NUMBER = r"\d{1,12}(?:[.,]\d{1,9})?"
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_TIME = re.compile(rf"({_NUMBER}) ?(ms|us)\s*$")
_SUMMARY = re.compile(rf"(\S{{1,256}})\s+min =\s*{_NUMBER}\s+max =\s*{_NUMBER}\s+avg =\s*({_NUMBER})")
_SETTING = re.compile(r"\b(loop_count|powersave|gpu_device|(?:num_)?threads?)\s*[=:]\s*(-?\d{1,3})\b")
_BLOB = re.compile(r"\[([\d ,]{1,60})\*\s*(\d{1,3})\s*\]")
_OLD_SHAPES = re.compile(
    r"feature_map:\s*(\d{1,9}) x (\d{1,9})\s+inch:\s*(\d{1,9})(?:\s*\*(\d{1,3}))?(?:.*\*(\d{1,3}))?"
)


class Shapes(NamedTuple):
    """Only a layer with one input and one output has them, and only on the CPU."""

    input: Shape = ()
    output: Shape = ()
    pack: int | None = None


class Timed(NamedTuple):
    type: str  # may still carry a prefix that the logger put before it without a space
    name: str
    on_gpu: bool
    shapes: Shapes
    time_ms: float


class Setting(NamedTuple):
    key: str
    value: int


class Summary(NamedTuple):
    """What benchncnn prints after a model's loops."""

    name: str
    average_ms: float


def read_log(path: StrPath) -> Iterator[Timed | Setting | Summary | str]:
    """Any other line comes as its text. Names in another code page get the escapes that they have in a model."""
    try:
        with open(path, "rb") as file:
            mark, codec = encoding_of(file.peek(16)[:16])
            file.read(len(mark))
            with io.TextIOWrapper(file, codec, "backslashreplace") as text:
                while line := text.readline(_LONGEST_LINE):
                    yield _parse(_COLOUR.sub("", line).replace("\xa0", " "))  # as a web page gives blanks
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}.") from None


def _parse(line: str) -> Timed | Setting | Summary | str:
    bar = -1
    while (bar := line.find("|", bar + 1)) >= 0:
        time = _TIME.search(line, max(bar - 40, 0), bar)
        if time and line[time.start() - 1] in " \t" and len(words := WORD.findall(line, 0, time.start())) > 1:
            on_gpu, value = time[2] == "us", float(time[1].replace(",", "."))
            return Timed(words[-2], words[-1], on_gpu, _shapes(line[bar:]), value / 1000 if on_gpu else value)
    if "avg =" in line and (found := _SUMMARY.search(line)):
        return Summary(found[1], float(found[2].replace(",", ".")))
    if found := _SETTING.search(line):
        return Setting("threads" if "thread" in found[1] else found[1], int(found[2]))
    return line.strip()


@lru_cache(4096)
def _shapes(text: str) -> Shapes:
    if old := _OLD_SHAPES.search(text):
        width, height, channels, pack = (int(number or 1) for number in old.groups()[:4])
        return Shapes((channels * pack, height, width), (), int(old[5]) if old[5] else None)
    before, after = (_BLOB.search(side) for side in text.partition("->")[::2])
    return Shapes(_shape(before), _shape(after), int(after[2]) if after else None)


def _shape(blob: re.Match[str] | None) -> Shape:
    if not (blob and (extents := re.findall(r"\d+", blob[1]))):
        return ()
    outer, *inner = map(int, reversed(extents))
    return (outer * int(blob[2]), *inner)
