"""Cuts some layers out of a model, with their real inputs, as files for a bug report."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..config import NO_BASELINE
from ..formats.load import weights_beside
from ..formats.write import write_model
from ..ir.tensor import DType
from ..measure.difference import worst_error
from ..model.graph import Layer, Model
from ..model.shapes import Inference, infer
from ..model.spec import InputSpec, Spec
from ..results.case import Case
from ..results.exports.arrays import write_arrays
from ..runners.ncnn.settings import ncnn_settings
from ..runners.runner import shapes_of
from ..study.baselines import open_baseline
from ..study.workload import Workload
from ..support.errors import InputError
from ..support.files import check_writable, replacing, write_text
from ..support.progress import Progress
from ..support.units import format_error
from .requests import ExportCase

_TITLE = "A minimal case, written by Layerscope"


def export_case(request: ExportCase, workload: Workload, progress: Progress) -> Case:
    """Writes the case's files. Its inputs come from the baseline, so any error arises in the layers themselves."""
    config, first, last, out = request.config, request.first, request.last, request.out
    baseline, graph, model = open_baseline(workload, request.baseline), Path(out), workload.model
    if baseline.name == NO_BASELINE:
        raise InputError("A case holds the right outputs, so it needs a baseline.")
    if not 0 <= first <= last < len(model.layers):
        raise InputError(f"{model.path}: the layers are numbered 0 to {len(model.layers) - 1}, not {first} to {last}.")
    if graph.suffix.lower() != ".param":
        raise InputError(f"{out}: name the case's graph, such as case.param. Its other files go beside it.")
    layers = [layer for layer in model.layers[first : last + 1] if layer.type != "Input"]
    if not layers:
        raise InputError(f"{model.path}: {model.layers[first]} computes nothing. Choose a layer after it.")
    made = tuple(blob for layer in layers for blob in layer.outputs)
    inputs = workload.with_blobs(made).dataset.first.arrays
    inference = infer(model, shapes_of(inputs))
    layers, fed = _with_quantizers(model, layers, inference)

    names = ["input"] if len(fed) == 1 else [f"input{number}" for number in range(len(fed))]
    arrays = {blob: graph.with_suffix(f".{name}.npy") for blob, name in zip(fed, names, strict=True)}
    weights, answers, note = weights_beside(graph)[0], graph.with_suffix(".expected.npz"), graph.with_suffix(".txt")
    files = [graph, weights, *arrays.values(), answers, note]
    check_writable(files, workload.files)
    _refuse_overwriting(files[1:], note)

    progress("Computing the inputs", 0.1)
    ends = [blob for blob in made if not any(blob in layer.inputs for layer in layers)] if baseline.files else []
    found = dict(baseline.blobs([*fed, *ends]))
    if unpaired := [blob for blob in ends if blob not in found]:
        raise InputError(f'{baseline.name}: blob "{unpaired[0]}" has no twin there. End the case at another layer.')
    if unpaired := [blob for blob in fed if blob not in found]:
        found |= workload.with_blobs(unpaired).infer(baseline.config)
    values = {blob: found[blob].astype(inference.dtypes.get(blob, DType.FLOAT).numpy) for blob in fed}
    if empty := [blob for blob in fed if not values[blob].size]:
        raise InputError(f'{model.path}: blob "{empty[0]}" is empty for this input, so it cannot feed a case.')
    write_model(model, graph, layers, shapes_of(values))
    write_text(note, f"{_TITLE}\n")  # so that a case that crashes its engine is still known as one
    for blob, path in arrays.items():
        with replacing(path) as file:
            np.save(file, values[blob])

    progress("Running the case", 0.6)
    specs = tuple(InputSpec(blob, str(path)) for blob, path in arrays.items())
    case = Spec(str(graph), plugins=workload.spec.plugins, inputs=specs)
    written = workload.session.open(case)
    expected = {blob: found[blob] for blob in ends} or written.infer(baseline.config)
    write_arrays(answers, expected)
    error = worst_error(written.infer(config), expected, written.model)
    flags = str(config), str(answers) if baseline.files else baseline.name
    nearby = replace(case, path=graph.name, inputs=tuple(InputSpec(blob, path.name) for blob, path in arrays.items()))
    lines = [
        _TITLE,
        "",
        f"From {model.path.name}: {', '.join(map(str, layers[:8]))}{', …' if len(layers) > 8 else ''}.",
        f"Under {config}, the relative L2 error against {os.path.basename(baseline.name)} is {format_error(error)}.",
        f"{answers.name} holds the right outputs, by blob name.",
        "",
        nearby.command_line(flags[0], os.path.basename(flags[1])),
        "",
        ncnn_settings(str(config), "c++"),
    ]
    write_text(note, "\n".join(lines))
    return Case(
        files=tuple(map(str, files)),
        layers=tuple(layer.index for layer in layers),
        config=str(config),
        error=error,
        command=case.command_line(*flags),
    )


def _with_quantizers(model: Model, layers: list[Layer], inference: Inference) -> tuple[list[Layer], list[str]]:
    """Returns the layers and their input blobs, adding the layers that make int8 inputs, which an Input cannot give."""
    while True:
        made = {blob for layer in layers for blob in layer.outputs}
        fed = list(dict.fromkeys(blob for layer in layers for blob in layer.inputs if blob not in made))
        makers = {model.producers[blob] for blob in fed if inference.dtypes.get(blob) is DType.INT8}
        if not (makers := {layer for layer in makers if layer.type != "Input"}):
            return layers, fed
        layers = sorted([*layers, *makers], key=lambda layer: layer.index)


def _refuse_overwriting(companions: Sequence[Path], note: Path) -> None:
    """Raises `InputError` if any of `companions` exists already, unless it belongs to an earlier case."""
    if note.is_file():
        with note.open("rb") as file:
            if file.read(len(_TITLE)) == _TITLE.encode():
                return
    for path in filter(os.path.lexists, companions):
        raise InputError(f"{path}: this file would be lost, and it is not part of a case. Choose another name.")
