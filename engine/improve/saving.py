"""Writes a changed model so that ncnn loads it, its weights lie beside it, and no other file is lost."""

import filecmp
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
from ..formats.load import load, records_of, weights_beside
from ..formats.write import format_text, write_model
from ..model.graph import Model
from ..model.metadata import METADATA_FILE
from ..runners.ncnn.masks import unworkable
from ..runners.ncnn.options import DELETED_BY_TOOLS, target
from ..study.workload import Workload
from ..support.errors import InputError
from ..support.files import check_writable, is_stream, replacing, replacing_pair, write_with_folders
from .outcome import Saved

_MOST_DRAFT_BYTES = 1 << 30


def check_destination(workload: Workload, out: str, new_weights: bool, spared: Iterable[str | None] = ()) -> None:
    """Raises `InputError` if `out` is no name for a graph, or if saving there would destroy a file that is needed.

    `spared` lists more such files. Existing weights beside `out` are replaced only together with their own graph.
    """
    graph, beside, own = Path(out), weights_beside(Path(out))[0], workload.model.weights_path
    if not graph.name.lower().endswith((".param", ".param.bin")) and (new_weights or graph.suffix.lower() == ".bin"):
        raise InputError(f"{out}: end the name in .param. The weights go beside it.")
    origin = workload.spec.origin
    read = [*workload.files, *spared, *(weights_beside(Path(origin)) if origin else ())]
    if is_stream(graph) or (not new_weights and _are_equal(own, beside)):
        check_writable([graph], read)
        return
    check_writable([graph, beside], read)
    if os.path.lexists(beside) and not graph.exists():
        raise InputError(f"{beside}: this file would be lost, and there is no {graph.name} that it belongs to.")


def _are_equal(weights: Path | None, other: Path) -> bool:
    return weights is not None and other.is_file() and filecmp.cmp(weights, other, shallow=False)


def save(workload: Workload, out: str, spared: Iterable[str | None] = ()) -> Saved:
    """Writes the workload's model to `out`. A graph that came from a file keeps its bytes, as far as it can."""
    model, graph, beside = workload.model, Path(out), weights_beside(Path(out))[0]
    check_destination(workload, out, not model.source, spared)
    source, warnings = graph_for(model, out) if model.source else (b"", [])
    weights: Path | None = beside
    if not source or (out.lower().endswith(".param.bin") and not source.startswith(BINARY_MAGIC)):
        write_model(model, graph)
    elif is_stream(graph) or _are_equal(model.weights_path, beside) or not (model.weights_path or beside.exists()):
        with replacing(graph) as file:
            file.write(source)
        weights = beside if _are_equal(model.weights_path, beside) else model.weights_path
    elif model.weights_path is None:
        raise InputError(
            f"{beside} would be taken for the weights of {graph.name}, which has none. Choose another name."
        )
    else:
        with replacing_pair(graph, beside) as (file, copy), model.weights_path.open("rb") as original:
            file.write(source)
            shutil.copyfileobj(original, copy)
    if model.metadata and model.metadata.task and not (is_stream(graph) or (graph.parent / METADATA_FILE).exists()):
        warnings.append(f"Copy {METADATA_FILE} beside it, which tells the model's task and preprocessing.")
    return Saved(out, str(weights) if weights else None, (*warnings, *_mask_warnings(model)))


def graph_for(model: Model, out: str | None) -> tuple[bytes, list[str]]:
    """Returns the graph's bytes to write to `out`, and warnings about how they differ from the original file's."""
    given = masked_source(model)
    source = repaired(given, model.path)
    if out and source.startswith(BINARY_MAGIC) and Path(out).suffix.lower() == ".param":
        text = format_text(records_of(source, model.path))
        return text.encode(), [f"{out} is a text graph, as its name asks. Name it .param.bin to keep the binary form."]
    note = "The graph's header, encoding or comments were repaired, since ncnn can reject or misread them."
    return source, [note] if source != given else []


def _mask_warnings(model: Model) -> list[str]:
    warnings = [
        f"Do not load this file in {target(config)} with {config.precision[:4]} on: 31={layers[0].mask} on {layers[0]} "
        "would misread its input there. Fix the model for that engine instead."
        for config in (Config(x.name, precision) for precision in ("fp16s", "bf16") for x in (NCNN, NCNN_VULKAN))
        if (layers := unworkable(model, config))
    ]
    return [*warnings, DELETED_BY_TOOLS] if any(layer.mask for layer in model.layers) else warnings


def drafted(workload: Workload, mark: str) -> Workload:
    """Writes a changed model to the cache folder and opens it there, so that a spec can name it."""
    model, origin = workload.model, workload.spec.origin or os.path.abspath(workload.spec.path)
    source = masked_source(model) if model.source else b""
    suffix = ".param.bin" if source.startswith(BINARY_MAGIC) else ".param"
    graph = _drafts() / secrets.token_hex(12) / f"{weights_beside(Path(origin))[0].stem}-{mark}{suffix}"
    write_with_folders(graph, source)
    weights = model.weights_path if source else write_model(model, graph)[1]
    _trim_drafts({Path(file).parent for file in (graph, *workload.files) if file})
    spec = replace(
        workload.spec, path=str(graph), weights=os.path.abspath(weights) if weights else None, masks=(), origin=origin
    )
    return replace(workload, model=replace(load(graph, weights, model.plugins), metadata=model.metadata), spec=spec)


def discard(draft: Workload) -> None:
    """Removes the files that `drafted` wrote."""
    shutil.rmtree(draft.model.path.parent, ignore_errors=True)


def _drafts() -> Path:
    return platformdirs.user_cache_path("layerscope").absolute() / "changed"


def _trim_drafts(in_use: Container[Path]) -> None:
    """Removes the oldest drafts when all of them together take too much room."""
    total = 0
    with suppress(OSError):  # another window may be trimming too
        for folder in sorted(_drafts().iterdir(), key=os.path.getmtime, reverse=True):
            total += sum(file.stat().st_size for file in folder.glob("*"))
            if total > _MOST_DRAFT_BYTES and folder not in in_use:
                shutil.rmtree(folder, ignore_errors=True)
