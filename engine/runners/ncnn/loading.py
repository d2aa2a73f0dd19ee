"""Has ncnn load a model's own files when its runner cannot, because of layers that only the user's program has."""

import tempfile
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from math import prod
from pathlib import Path
from typing import Any

from ...config import Config
from ...formats.binary import BINARY_MAGIC, TYPE_NUMBERS
from ...formats.edit import masked_source
from ...model.graph import Model
from ...support.errors import EngineError
from ...support.process import Worker
from ...support.progress import Progress, silent
from .link import connect

_MOST_TYPES = 10  # that one process can register through the `ncnn` package

_Blocks = list[tuple[int, bool]]
"""A layer's weights: the size of each block, and whether it has a tag."""


def check_loads(model: Model, config: Config) -> str:
    """Raises `EngineError` if ncnn rejects the files. Returns why it could not be asked, if it could not."""
    if not model.source:
        return "the model has no files yet"
    link, custom = connect(config), dict[str, list[_Blocks]]()
    for layer in model.layers:
        if not link.has_layer(layer.type):
            blocks = layer.op.blocks() if layer.op else []
            custom.setdefault(layer.type, []).append([(prod(block.shape), block.tagged) for block in blocks])
    if not custom and not model.errors:
        return ""  # the runner is given these very bytes
    if len(custom) > _MOST_TYPES or not find_spec("ncnn"):
        return f"loading custom layers takes the ncnn package on this machine, and at most {_MOST_TYPES} types"
    if config.version:
        return "loading custom layers takes the installed ncnn package, not an added version"
    with Worker() as worker:
        if worker.call(_refuses, masked_source(model), model.weights_path, custom):
            raise EngineError("ncnn rejects the file. `layerscope info` lists its problems.")
    return ""


def _refuses(graph: bytes, weights: Path | None, custom: dict[str, list[_Blocks]], progress: Progress = silent) -> bool:
    """Each custom layer is played by one that only reads its weights."""
    ncnn: Any = import_module("ncnn")
    net, binary, made = ncnn.Net(), graph.startswith(BINARY_MAGIC), []

    class Reader(ncnn.Layer):  # type: ignore[misc]
        blocks: _Blocks

        def load_model(self, source: Any) -> int:
            return -any(source.load(size, int(not tagged)).empty() for size, tagged in self.blocks)

    def create(type: str) -> Reader:
        made.append(Reader())
        made[-1].blocks = custom[type].pop(0)
        return made[-1]

    for type in custom:
        net.register_custom_layer(TYPE_NUMBERS.get(type, 0) if binary else type, partial(create, type), lambda _: None)
    with tempfile.TemporaryDirectory(prefix="layerscope-") as folder:
        Path(folder, "graph").write_bytes(graph)
        refused = (net.load_param_bin if binary else net.load_param)(str(Path(folder, "graph")))
    refused = refused or (weights is not None and net.load_model(str(weights)))
    net.clear()
    return bool(refused)
