"""Finds the model in a folder, such as the one that an export is."""

import os

from ..support.errors import ModelError, Problem, Severity
from ..support.files import StrPath
from ..support.phrases import listed

_GRAPHS = (".param", ".param.bin", ".onnx", ".torchscript")  # the best first
_INTERMEDIATE = ".pnnx."  # in the names of pnnx's by-products


def graphs_in(folder: StrPath) -> list[str]:
    """Returns the names of the models directly in a folder. An ncnn graph hides the files that it may be made from."""
    try:
        names = sorted(x for x in os.listdir(folder) if not x.startswith(".") and _INTERMEDIATE not in x)
    except (OSError, ValueError):
        return []
    for suffix in _GRAPHS:
        if found := [name for name in names if name.lower().endswith(suffix)]:
            return found
    return []


def model_path(path: StrPath) -> str:
    """Returns the path of the one model in a folder. Any other path is returned as it is."""
    if not os.path.isdir(path):
        return os.fspath(path)
    names = graphs_in(path)
    if len(names) == 1:
        return os.path.join(path, names[0])
    message, advice = "This is a folder that holds no model.", "Name a .param file, or its folder."
    if names:
        message, advice = f"The folder holds {len(names):,} models: {listed(names)}.", "Name one of them."
    raise ModelError(Problem(Severity.ERROR, os.fspath(path), message, advice))
