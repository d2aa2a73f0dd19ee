"""The log of an ncnn built with NCNN_BENCHMARK, as a run of the model that it timed."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ..config import NCNN, NCNN_VULKAN
from ..formats.text import encoding_of
from ..measure.step_times import with_times
from ..results.run import Finding, Importance, Kind, LayerInfo, ModelInfo, Run, Step
from ..support.errors import InputError
from ..support.files import StrPath
from ..support.phrases import listed
from ..support.progress import Progress, silent

_MAX_BYTES = 256 << 20
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_TIME = re.compile(r"\s(\d{1,12}(?:[.,]\d{1,9})?) ?(ms|us)\s*\|")
_OUTPUT = re.compile(r"->\s*\[([\d ,]{1,60})\*\s*(\d{1,3})\s*\]")


@dataclass(frozen=True)
class _Line:
    type: str  # may still carry a prefix that the logger put before it without a space
    name: str
    time_ms: float
    on_gpu: bool
    rest: str


def import_log(path: StrPath, model: ModelInfo, progress: Progress = silent) -> Run:
    """Layers are matched by name and type, and get the median of the log's loops. Findings list the rest."""
    progress("Reading the log", 0)
    namesakes = defaultdict(list)
    for layer in model.layers:
        namesakes[layer.name].append(layer)
    matched: dict[int, list[_Line]] = defaultdict(list)
    seen: Counter[tuple[str, str]] = Counter()
    strangers: dict[str, None] = {}
    for line in _lines(path):
        if layers := [layer for layer in namesakes.get(line.name, ()) if _is_type(line.type, layer.type)]:
            matched[layers[seen[line.type, line.name] % len(layers)].index].append(line)
            seen[line.type, line.name] += 1
        else:
            strangers[line.name] = None
    if not matched:
        found = f"It times {listed(list(strangers))}." if strangers else "Was ncnn built with -DNCNN_BENCHMARK=ON?"
        raise InputError(f"{path}: no line of the log times a layer of {model.name}. {found}")
    samples = [[line.time_ms for line in matched.get(layer.index, ())] for layer in model.layers]
    steps = with_times([_step(layer, matched.get(layer.index, ()), model) for layer in model.layers], samples)
    loops = min(map(len, filter(None, samples)))
    absent = [layer.name for layer in model.layers if layer.index not in matched and layer.type != "Input"]
    return Run(
        model=model.name,
        config=f"log of {(NCNN_VULKAN if any(step.on_gpu for step in steps) else NCNN).name}",
        device=f"the device of {Path(path).name}",
        total_ms=sum(step.time_ms or 0 for step in steps),
        steps=tuple(steps),
        info=model,
        samples_ms=tuple(np.sum([times[-loops:] for times in samples if times], axis=0).tolist()),
        findings=tuple(
            Finding("unmatched", Importance.NOTABLE, f"{what}: {listed(names)}.")
            for what, names in (("In the log but not in the model", list(strangers)), ("Not in the log", absent))
            if names
        ),
    )


def _lines(path: StrPath) -> Iterator[_Line]:
    try:
        with open(path, "rb") as file:
            data = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}.") from None
    if len(data) > _MAX_BYTES:
        raise InputError(f"{path}: a log may have up to {_MAX_BYTES >> 20} MiB. Cut it to the loops that matter.")
    mark, encoding = encoding_of(data)
    for text in _COLOUR.sub("", data[len(mark) :].decode(encoding, "replace")).splitlines():
        if (time := _TIME.search(text)) and len(words := text[: time.start()].rsplit(None, 2)) > 1:
            on_gpu, value = time[2] == "us", float(time[1].replace(",", "."))
            yield _Line(words[-2], words[-1], value / 1000 if on_gpu else value, on_gpu, text[time.end() :])


def _is_type(word: str, type: str) -> bool:
    return word.endswith(type) and not word.removesuffix(type)[-1:].isalnum()


def _step(layer: LayerInfo, lines: Sequence[_Line], model: ModelInfo) -> Step:
    step = Step(
        kind=Kind.LAYER, layer_index=layer.index, layer=layer.name, type=layer.type, output=";".join(layer.outputs)
    ).shaped(model.blobs[blob].shape for blob in layer.outputs if blob in model.blobs)
    if not lines:
        return replace(step, note="not in the log")
    step = replace(step, engine=(NCNN_VULKAN if lines[-1].on_gpu else NCNN).name, flops=layer.flops)
    if (found := _OUTPUT.search(lines[-1].rest)) and (extents := re.findall(r"\d+", found[1])):
        pack, (outer, *inner) = int(found[2]), map(int, reversed(extents))
        logged = (outer * pack, *inner)
        if step.shapes and logged != step.shapes[0]:  # the FLOPs are for another input
            step = replace(step, flops=None, note=f"the model as opened has shape {step.shape}")
        step = replace(step.shaped([logged]), pack=pack)
    return step
