"""Opens a model: as much of it as can be shown, with a list of what is wrong."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ..ir.tensor import DType
from ..model.graph import Model
from ..model.shapes import declared_shapes, input_type
from ..model.spec import InputSpec, specs_by_blob
from ..ops import OPS
from ..ops.base import Op
from ..support.errors import ModelError, Severity
from ..support.files import StrPath
from . import content
from .assemble import assemble
from .binary import BINARY_MAGIC, parse_binary
from .convert import convert, is_convertible, spell_inputs
from .folders import model_path
from .metadata import with_metadata
from .plugins import Plugin, plugin_types
from .records import MAX_GRAPH_BYTES, Graph, Notes, Record, refusal
from .seeded import seed_weights
from .text import encoding_of, parse_text
from .weights import attach_weights


def load(
    path: StrPath,
    weights: StrPath | None = None,
    plugins: Iterable[Plugin] = (),
    progress: Callable[[str], None] = lambda activity: None,
    inputs: Iterable[InputSpec] = (),
) -> Model:
    """Opens a .param or .param.bin file, an ONNX or TorchScript file through pnnx, or a folder with one of those.

    The weights are `weights`, else the .bin beside the graph, else seeded. `plugins` are `CustomLayer` classes, or
    Python files that define some. `progress` is told what a conversion is doing, and the shapes of `inputs` guide it.
    Raises `ModelError` only if nothing can be shown; otherwise the model's `problems` say what is wrong.
    """
    graph_path, weights_path = Path(model_path(path)), None if weights is None else Path(weights)
    plugins = list(plugins)
    custom, decoders = plugin_types(plugins)
    types = {**OPS, **custom}
    known = tuple(plugin if isinstance(plugin, type) else os.path.abspath(plugin) for plugin in plugins)
    head = content.read_head(graph_path)
    if not is_convertible(graph_path, head):
        _check_is_graph(graph_path, head, weights_path)
        model = with_metadata(_load_graph(graph_path, weights_path, types), graph_path.parent)
        return replace(model, plugins=known, decoders=decoders)
    model = _load_converted(
        lambda shapes: _load_graph(convert(graph_path, shapes, progress), weights_path, types),
        [spec for spec in inputs if spec.shape],
    )
    return replace(model, plugins=known, decoders=decoders, converted_from=graph_path.absolute())


def _load_converted(converted: Callable[[str], Model], specs: Sequence[InputSpec]) -> Model:
    """pnnx refuses other shapes than those that a file records, so it gets them only if the file has none."""
    try:
        model = converted("")
    except ModelError:
        if not specs:
            raise
        return converted(spell_inputs((x.shape or (), DType.FLOAT) for x in sorted(specs, key=lambda x: x.blob)))
    declared = declared_shapes(model)
    shapes = {blob: spec.shape or declared.get(blob, ()) for blob, spec in specs_by_blob(model, specs).items()}
    if declared.keys() == shapes.keys() or not all(shapes.values()):
        return model
    try:
        return converted(spell_inputs((shape, input_type(model, blob)) for blob, shape in shapes.items()))
    except ModelError as error:
        advice = "This is its conversion without the given shapes."
        warning = replace(error.problems[0], severity=Severity.WARNING, advice=advice)
        return replace(model, problems=(*model.problems, warning))


def _load_graph(graph_path: Path, weights_path: Path | None, types: Mapping[str, type[Op]]) -> Model:
    source = _read_source(graph_path)
    notes = Notes(graph_path)
    graph = parse_graph(source, types, notes)
    if graph.records[0].type == "pnnx.Input":
        advice = "Open the .ncnn.param file that pnnx wrote beside it."
        raise refusal(graph_path, "This is pnnx's intermediate graph, not an ncnn one.", advice)
    layers = assemble(graph.records, types, notes)
    beside = weights_beside(graph_path)
    weights_path = weights_path or next(filter(os.path.lexists, beside), None)
    weight_problems = []
    if weights_path:
        weight_problems = attach_weights(layers, weights_path, graph.lacking)
    elif seed_weights(layers):
        message = f'The weights are seeded, since there is no "{beside[0].name}" beside the graph.'
        notes.warn(message, "Times and memory hold, but the outputs are not a trained model's.")
    return Model(graph_path, tuple(layers), weights_path, (*notes.problems(), *weight_problems), source)


def parse_graph(source: bytes, types: Mapping[str, type[Op]], notes: Notes) -> Graph:
    return parse_binary(source, types, notes) if source.startswith(BINARY_MAGIC) else parse_text(source, notes)


def records_of(source: bytes, path: Path) -> list[Record]:
    """The layers as they are written, for a graph whose problems are known already."""
    return parse_graph(source, OPS, Notes(path)).records


def weights_beside(graph: Path) -> list[Path]:
    """Where a graph's weights may be, the usual place first."""
    stem = Path(graph.stem)
    if stem.suffix.lower() == ".param":  # .param.bin, or the .param.txt of a browser
        name = stem.stem
    else:
        name = graph.name if graph.suffix.lower() == ".bin" else graph.stem
    return [graph.parent / (name + suffix) for suffix in (".bin", ".BIN")]


def _check_is_graph(path: Path, head: bytes, weights: Path | None) -> None:
    kind = content.recognise(head)
    if kind is content.GRAPH:
        return
    if kind:
        raise refusal(path, content.mistaken(kind, "an ncnn graph"), kind.advice)
    if encoding_of(head)[1] != "utf-8" or not any(byte < 9 for byte in head):
        return
    other = weights or weights_beside(path)[0]
    if _holds_graph(other):
        raise refusal(
            path, f'The graph and the weights are swapped: the graph is in "{other.name}".', "Swap them back."
        )
    graph = next(filter(_holds_graph, [path.with_suffix(".param"), path.with_suffix(".param.bin")]), None)
    advice = f'Open "{graph.name}" instead.' if graph else "Open the model's .param file instead."
    raise refusal(path, "The file holds binary data, such as weights or an encrypted graph, not an ncnn graph.", advice)


def _holds_graph(path: Path) -> bool:
    try:
        return content.recognise(content.read_head(path)) is content.GRAPH
    except ModelError:
        return False


def _read_source(path: Path) -> bytes:
    with content.reading(path) as file:
        size = os.fstat(file.fileno()).st_size
        if size > MAX_GRAPH_BYTES:
            raise refusal(path, f"The file has {size:,} bytes; the limit for a graph is {MAX_GRAPH_BYTES >> 20} MiB.")
        return file.read(size)
