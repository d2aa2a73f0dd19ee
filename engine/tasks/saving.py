"""Writes a graph file with other masks, so that its weights are still found and no file is lost."""

import filecmp
import os
import shutil
from pathlib import Path

from ..config import NCNN_VULKAN, Config
from ..formats.binary import BINARY_MAGIC
from ..formats.edit import masked_source
from ..formats.load import weights_beside
from ..formats.write import graph_text
from ..results.outcomes import Saved
from ..runners.ncnn.masks import unworkable
from ..support.errors import InputError
from ..support.files import check_writable, is_stream, replacing
from ..support.progress import Progress, silent
from .workload import Workload


def save_masked(workload: Workload, out: str, progress: Progress = silent) -> Saved:
    """Writes the model's graph with its masks, and says if they cannot work in ncnn."""
    saved = write_masked(workload, out)
    if not (doubtful := unworkable(workload.model, Config(NCNN_VULKAN.name, "fp16s"))):
        return saved
    warning = (
        f"31={doubtful[0].mask} on {doubtful[0]} gives wrong values in ncnn's Vulkan engine under fp16. "
        "There, use 31=19, which runs the layer on the CPU."
    )
    return Saved(saved.path, saved.weights, (*saved.warnings, warning))


def write_masked(workload: Workload, out: str) -> Saved:
    check_destination(workload, out)
    model, graph, warnings = workload.model, Path(out), []
    source = masked_source(model)
    if source.startswith(BINARY_MAGIC) and graph.suffix.lower() == ".param":
        source = graph_text(model).encode()
        warnings.append(f"{graph} is a text graph, as its name asks. Name it .param.bin to keep the binary form.")
    weights, beside = model.weights_path, weights_beside(graph)[0]
    with replacing(graph) as file:  # around the weights, so that a graph is never left without them
        file.write(source)
        if os.path.lexists(beside):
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


def check_destination(workload: Workload, out: str) -> None:
    """Refuses, before any long work, a name that a graph cannot have."""
    graph = Path(out)
    check_writable([out], workload.files)
    binary = workload.model.source.startswith(BINARY_MAGIC) and graph.name.lower().endswith(".param.bin")
    if graph.suffix.lower() == ".bin" and not binary:
        raise InputError(f"{out}: this is a name for weights or for a binary graph. End it in .param.")
