"""Turns the log of an ncnn that was built with NCNN_BENCHMARK into runs."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..config import NCNN, NCNN_VULKAN
from ..formats.log import read_log
from ..formats.log_series import Logged, Series, Sorter
from ..ir.tensor import format_shape
from ..measure.step_times import with_times
from ..results.run import Finding, Importance, Kind, LayerInfo, ModelInfo, Run, Step
from ..support.errors import InputError
from ..support.files import StrPath
from ..support.phrases import counted, listed
from ..support.progress import Progress, silent

_MOST_RUNS = 24
_MOST_LOOPS = 500  # of a longer series, this many are taken at even intervals
_ROUNDING_MS = 0.005


def import_log(path: StrPath, model: ModelInfo, progress: Progress = silent) -> list[Run]:
    """Returns a run for each series of inferences in the log. Findings list the layers that match none."""
    progress("Reading the log", 0)
    log = Sorter(model, read_log(path))
    if not log.series:
        names = listed(list(log.strangers))
        found = f"It times {names}." if names else "Was ncnn built with -DNCNN_BENCHMARK=ON?"
        raise InputError(f"{path}: no line of the log times a layer of {model.name}. {found}")
    longest = set(sorted(log.series, key=lambda series: -len(series.times_ms))[:_MOST_RUNS])
    kept = [series for series in log.series if series in longest]
    left_out = log.loops_left_out + sum(len(series.times_ms) for series in log.series if series not in longest)
    why = f"cut short, of other models, or beyond the {_MOST_RUNS} longest series"
    remark = Finding("unmatched", Importance.ORDINARY, f"Left out as {why}: {counted(left_out, 'loop')}.")
    runs = [_run(series, model, Path(path).name) for series in kept]
    return [
        replace(run, config=run.config + suffix, findings=(*run.findings, remark) if left_out else run.findings)
        for run, suffix in zip(runs, _suffixes(kept, runs), strict=True)
    ]


def engine_of(steps: Sequence[Step]) -> str:
    """Returns the name of the engine that a log's rows ran on."""
    return (NCNN_VULKAN if any(step.on_gpu for step in steps) else NCNN).name


def _run(series: Series, model: ModelInfo, file: str) -> Run:
    times = series.times_ms[:: -(-len(series.times_ms) // _MOST_LOOPS)]
    logged = {layer.layer_index: layer for layer in series.layers}
    columns = dict(zip(logged, times.T.tolist(), strict=True))
    steps = [_step(layer, logged.get(layer.index), model) for layer in model.layers]
    samples, between = [columns.get(layer.index, []) for layer in model.layers], 0.0
    if series.summary:
        between = series.summary.average_ms - float(np.median(times, axis=0).sum())
        between = between if between > _ROUNDING_MS else 0.0
        note = "the log's own average, less these layers"
        steps.append(Step(kind=Kind.OTHER, layer="remainder", engine=engine_of(steps), note=note))
        samples.append([between])
    steps = with_times(steps, samples)
    absent = [layer.name for layer in model.layers if layer.index not in logged and layer.type != "Input"]
    return Run(
        model=model.name,
        config=f"log of {engine_of(steps)}",
        device=f"the device of {file}",
        total_ms=sum(step.time_ms or 0 for step in steps),
        steps=tuple(steps),
        info=model,
        samples_ms=tuple((times.sum(1) + between).tolist()),
        findings=tuple(
            Finding("unmatched", Importance.NOTABLE, f"{what}: {listed(names)}.")
            for what, names in (("In the log but not in the model", list(series.strangers)), ("Not in the log", absent))
            if names
        ),
    )


def _suffixes(kept: Sequence[Series], runs: Sequence[Run]) -> Iterator[str]:
    """Yields a suffix for each run's name, such as its shape, that tells it from the other runs on its engine."""
    facts, seen = list(map(_facts, kept)), Counter[tuple[str, ...]]()
    for own, run in zip(facts, runs, strict=True):
        others = [theirs for theirs, other in zip(facts, runs, strict=True) if other.config == run.config]
        telling = [fact for fact in own if any(fact not in theirs for theirs in others)]
        seen[key := (run.config, *telling)] += 1
        if others.count(own) > 1:
            telling.append(f"part {seen[key]}")
        yield f" ({', '.join(telling)})" if telling else ""


def _facts(series: Series) -> list[str]:
    size = next((layer.shapes.input for layer in series.layers if layer.shapes.input), ())
    settings = (f"{key}={value}" for key, value in sorted(series.settings.items()) if key != "loop_count")
    return list(filter(None, [series.summary.name if series.summary else "", format_shape(size), *settings]))


def _step(layer: LayerInfo, logged: Logged | None, model: ModelInfo) -> Step:
    step = Step.of(layer).shaped(model.blobs[blob].shape for blob in layer.outputs if blob in model.blobs)
    if logged is None:
        return replace(step, note="not in the log")
    engine, shapes = NCNN_VULKAN if logged.on_gpu else NCNN, logged.shapes
    step = replace(step, engine=engine.name, flops=layer.flops, pack=shapes.pack)
    # Logs of 2020 give only a layer's input, and always with three extents.
    blobs, found = (layer.outputs, shapes.output) if shapes.output else (layer.inputs, shapes.input)
    known = model.blobs[blobs[0]].shape if found and blobs and blobs[0] in model.blobs else found
    if known != found and (shapes.output or len(known) == len(found)):  # the FLOPs are for another input
        step = replace(step.shaped([]), flops=None, note=f"the model as opened has shape {step.shape}")
    return step.shaped([shapes.output]) if shapes.output else step
