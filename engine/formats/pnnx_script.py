"""Reads the inputs' shapes from the Python script that pnnx writes beside a model. The script is never run."""

import re
from collections.abc import Mapping
from pathlib import Path

from ..ir.tensor import Shape
from ..support.errors import InputError
from .labels import read_text

_EXAMPLE = re.compile(r"(\w+) = torch\.rand(?:int\(\d+, )?\(((?:\d{1,9}(?:, ?)?)+)[)d]")


def script_beside(graph: Path) -> Path:
    """Returns where pnnx puts the script of a graph: net_ncnn.py for net.ncnn.param."""
    return graph.parent / (re.sub(r"([._]ncnn)?\.param.*", "", graph.name) + "_ncnn.py")


def script_shapes(script: Path, traced: Mapping[str, Shape] | None = None) -> dict[str, Shape]:
    """Returns each input's shape without its batch axis, or nothing if there is no such script.

    The shapes are those of the script's examples, unless those that the model was `traced` with are known.
    """
    try:
        text = read_text(script, "script", strict=False)
    except InputError:
        return {}
    if traced is None:
        traced = {blob: tuple(map(int, re.findall(r"\d+", extents))) for blob, extents in _EXAMPLE.findall(text)}
    shapes = {}
    for blob, shape in traced.items():
        # pnnx squeezes the batch axis out until 20260526, and names it since.
        batch = re.search(rf"\b{blob}\.(?:squeeze\(|numpy\(\), batch_index=)(\d{{1,3}})", text)
        shapes[blob] = tuple(x for axis, x in enumerate(shape) if not (batch and axis == int(batch[1]))) or (1,)
    return shapes
