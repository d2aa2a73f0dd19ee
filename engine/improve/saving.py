"""Writes a changed model, so that ncnn loads it, its weights are still found and no file is lost."""

import filecmp
import hashlib
import os
import secrets
import shutil
from collections.abc import Container, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import platformdirs

from ..config import NCNN, NCNN_VULKAN, Config
from ..formats.binary import BINARY_MAGIC
from ..formats.edit import masked_source, repaired
from ..formats.load import parse_graph, weights_beside
from ..formats.records import Notes
from ..formats.write import format_text, write_model
from ..judge.outcomes import Saved
from ..model.graph import Model
from ..ops import OPS
from ..runners.ncnn.masks import target, unworkable
from ..runners.ncnn.options import DELETED_BY_TOOLS
from ..study.workload import Workload
from ..support.errors import InputError
from ..support.files import check_writable, is_stream, replacing
from ..support.progress import Progress, silent

_MOST_KEPT_BYTES = 1 << 30


def save_masked(workload: Workload, out: str, spared: Iterable[str | None] = (), progress: Progress = silent) -> Saved:
    """Writes the model, and says where its masks cannot work. `spared` are weights that it must not replace."""
    saved = write_masked(workload, out, spared)
    return replace(saved, warnings=(*saved.warnings, *mask_warnings(workload.model)))


def mask_warnings(model: Model) -> list[str]:
    warnings = [
        f"Do not load this file in {target(config)} with {config.precision[:4]} on: 31={layers[0].mask} on {layers[0]} "
        "would misread its input there. Fix the model for that engine instead."
        for config in (Config(x.name, precision) for precision in ("fp16s", "bf16") for x in (NCNN, NCNN_VULKAN))
        if (layers := unworkable(model, config))
    ]
    return warnings + [DELETED_BY_TOOLS] * any(layer.mask for layer in model.layers)


def keep(workload: Workload, mark: str) -> Workload:
    """Writes a changed model to the cache folder, so that a spec can name it until it is saved."""
    workload = workload.with_guess_of(workload)  # an exporter's notes do not lie beside the copy
    model, origin = workload.model, workload.spec.origin or os.path.abspath(workload.spec.path)
    source = masked_source(model) if model.source else b""
    name = f"{weights_beside(Path(origin))[0].stem}-{mark}.param{'.bin' * source.startswith(BINARY_MAGIC)}"
    folder = hashlib.sha256(source).hexdigest()[:24] if source else secrets.token_hex(12)
    graph = _kept_folder() / folder / name
    with suppress(OSError):  # `replacing` says what is wrong
        graph.parent.mkdir(parents=True, exist_ok=True)
    if source:
        with replacing(graph) as file:
            file.write(source)
    weights = model.weights_path if source else write_model(model, graph)[1]
    named = os.path.abspath(weights) if weights else None
    spec = replace(workload.spec, path=str(graph), weights=named, masks=(), origin=origin)
    _trim_kept({Path(file).parent for file in (graph, *workload.files) if file})
    return workload.with_model(replace(model, path=graph, source=source), spec)


def _kept_folder() -> Path:
    return platformdirs.user_cache_path("layerscope").absolute() / "changed"


def _trim_kept(in_use: Container[Path]) -> None:
    """Removes the oldest changed models, once all together take too much room."""
    total = 0
    with suppress(OSError):  # another window may be trimming too
        for folder in sorted(_kept_folder().iterdir(), key=os.path.getmtime, reverse=True):
            total += sum(file.stat().st_size for file in folder.glob("*"))
            if total > _MOST_KEPT_BYTES and folder not in in_use:
                shutil.rmtree(folder, ignore_errors=True)


def graph_for(model: Model, out: str | None) -> tuple[bytes, list[str]]:
    """The bytes that a file named `out` gets, and warnings about how they differ from the model's own."""
    given = masked_source(model)
    source = repaired(given, model.path)
    if out and source.startswith(BINARY_MAGIC) and Path(out).suffix.lower() == ".param":
        text = format_text(parse_graph(source, OPS, Notes(model.path)).records)
        return text.encode(), [f"{out} is a text graph, as its name asks. Name it .param.bin to keep the binary form."]
    note = "The graph's header, encoding or comments were repaired, since ncnn can reject or misread them."
    return source, [note] * (source != given)


def write_masked(workload: Workload, out: str, spared: Iterable[str | None] = ()) -> Saved:
    check_destination(workload, out)
    model, graph = workload.model, Path(out)
    if not model.source:
        check_writable([out, weights_beside(graph)[0]], workload.files)
        return Saved(out, str(write_model(model, graph)[1]))
    source, warnings = graph_for(model, out)
    weights, beside = model.weights_path, weights_beside(graph)[0]
    if new_weights := bool(weights and weights.is_relative_to(_kept_folder())):  # they exist nowhere else
        originals = weights_beside(Path(workload.spec.origin)) if workload.spec.origin else []
        check_pair(workload, out, read=[*map(str, originals), *spared])
    with replacing(graph) as file:  # around the weights, so that a graph is never left without them
        file.write(source)
        if os.path.lexists(beside) and not new_weights:
            if weights and beside.is_file() and filecmp.cmp(weights, beside, shallow=False):
                weights = beside
            else:
                right = f"Load {graph.name} with {weights}" if weights else f"Move it before opening {graph.name}"
                warnings.append(f"{beside} does not hold this model's weights, and was left as it is. {right}.")
        elif weights and not is_stream(graph):
            with replacing(beside) as copy, weights.open("rb") as original:
                shutil.copyfileobj(original, copy)
            weights = beside
    return Saved(str(graph), str(weights) if weights else None, tuple(warnings))


def check_pair(
    workload: Workload, out: str, others: Iterable[str | None] = (), read: Iterable[str | None] = ()
) -> None:
    """The user names only the graph, so the weights beside it are replaced only together with their own."""
    graph, weights = Path(out), weights_beside(Path(out))[0]
    if not graph.name.lower().endswith((".param", ".param.bin")):
        raise InputError(f"{out}: end the name in .param. The weights go beside it.")
    check_writable([graph, weights, *others], [*workload.files, *read])
    if weights.exists() and not graph.exists():
        raise InputError(f"{weights}: this file would be lost, and there is no {graph.name} that it belongs to.")


def check_destination(workload: Workload, out: str) -> None:
    """Refuses, before any long work, a name that a graph cannot have."""
    graph = Path(out)
    check_writable([out], workload.files)
    binary = workload.model.source.startswith(BINARY_MAGIC) and graph.name.lower().endswith(".param.bin")
    if graph.suffix.lower() == ".bin" and not binary:
        raise InputError(f"{out}: this is a name for weights or for a binary graph. End it in .param.")
