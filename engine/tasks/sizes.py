"""A sweep over the input's size: what a smaller one saves, and what it costs in the task's terms."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod

import numpy as np

from ..config import DEFAULT_BASELINE, Config
from ..ir.tensor import Array, format_shape
from ..measure.answers import Reader, main_input, reader_for
from ..model.graph import Model
from ..model.shapes import fits
from ..model.spec import InputSpec
from ..results.limits import Limit
from ..results.metrics import METRICS
from ..results.outcomes import Point, Sweep
from ..runners.runner import Blobs, shapes_of
from ..support.errors import Error, InputError
from ..support.progress import Progress, portion, silent
from .baseline import open_baseline
from .improving import judging_config
from .sweep import sweep_of
from .workload import Workload

Size = Sequence[InputSpec]
"""Shapes that are laid over a workload's."""

_SHARES = (0.9, 0.8, 0.7, 0.6, 0.5)  # of the height and the width
_STEPS = (32, 64, 16, 8, 4, 2, 1)  # that a side is a multiple of, the most customary first


def sweep_sizes(
    workload: Workload,
    sizes: Sequence[Size] = (),
    configs: Sequence[str] = (),
    *,
    budget_s: float = 60.0,
    baseline: str | Model = DEFAULT_BASELINE,
    required: Sequence[Limit] = (),
    progress: Progress = silent,
) -> Sweep:
    """The workload's own size, then `sizes` or else smaller ones. The metrics are against the first size's answers."""
    sizes = [(), *(sizes or smaller(workload))]
    chosen = [Config.parse(text) for text in configs] or [judging_config(None)]
    points: list[Point] = []
    sweeps: list[Sweep] = []
    skipped: list[tuple[str, str]] = []
    for number, size in enumerate(sizes):
        sized, part = _at(workload, size), portion(progress, number / len(sizes), (number + 1) / len(sizes))
        try:
            sweeps.append(
                sweep_of(sized, list(chosen), budget_s / len(sizes), baseline, required, portion(part, 0, 0.6))
            )
        except Error as error:
            if not size:
                raise
            skipped.append((", ".join(format_shape(given.shape or ()) for given in size), str(error)))
            continue
        shape = max(shapes_of(sized.first_input).values(), key=prod)
        skipped += [(f"{config} at {format_shape(shape)}", reason) for config, reason in sweeps[-1].skipped]
        for point in sweeps[-1].points:
            metrics = (
                _against(workload, sized, point.config, baseline, portion(part, 0.6, 1)) if size else point.metrics
            )
            point = replace(point, top5_agreement=None, embedding_cosine=None) if size else point
            points.append(replace(point, shape=shape, spec=sized.spec, flops=sized.info.flops, metrics=metrics))
    points.sort(key=lambda point: (point.emulated, point.time_ms))
    figures = {key: value for key, value in sweeps[0].model_figures.items() if key != "flops"}
    return replace(sweeps[0], points=tuple(points), skipped=tuple(skipped), model_figures=figures)


def smaller(workload: Workload) -> list[Size]:
    """Sizes in about the same proportions that the graph allows."""
    shapes, blob = shapes_of(workload.first_input), main_input(workload.first_input)
    found: dict[tuple[int, ...], None] = {}
    for share in _SHARES if blob else ():
        channels, *sides = shapes[blob or ""]
        steps = (step for step in _STEPS if 4 * step <= min(sides))
        choices = ((channels, *(step * round(share * side / step) for side in sides)) for step in steps)
        if shape := next((x for x in choices if fits(workload.model, {**shapes, blob or "": x})), None):
            found[shape] = None
    sizes: list[Size] = [[InputSpec(blob or "", shape=shape)] for shape in found if shape not in shapes.values()]
    if not sizes:
        raise InputError(f"{workload.model.path}: no smaller input fits this model. Name sizes with --shape.")
    return sizes


def _at(workload: Workload, size: Size) -> Workload:
    """A shape for the only input is given its name, since a name overrides what has none."""
    named = (replace(given, blob=given.blob or workload.model.inputs[0]) for given in size)
    return Workload(workload.model, replace(workload.spec, inputs=(*workload.spec.inputs, *named)), workload.lent)


def _against(
    first: Workload, sized: Workload, config: str, baseline: str | Model, progress: Progress
) -> dict[str, float]:
    """There are none for a picture, which is another picture at another size."""
    terms: dict[str, Array] = {}
    reader = None
    with open_baseline(first, baseline) as old, open_baseline(sized, config) as new:
        for number, (inputs, resized) in enumerate(zip(first.inputs(), sized.inputs(), strict=True)):
            progress("Comparing with the first size", number / first.count)
            expected = old.expected(inputs)
            reader = reader or reader_for(first.model, inputs, expected, first.spec.task, first.spec.decoder)
            if reader.task == "image":
                return {}
            wanted, found = _answer(reader, inputs, expected), _answer(reader, resized, new.expected(resized))
            if wanted is None or found is None:
                return {}
            if reader.task == "segment":
                found = found[np.ix_(*(np.arange(n) * m // n for m, n in zip(found.shape, wanted.shape, strict=True)))]
            if reader.task != "detect" and found.shape != wanted.shape:
                return {}
            for key, metric in METRICS.items():
                if metric.task == reader.task:
                    own = np.array(metric.terms(found, wanted), float)
                    terms[key] = metric.combine(terms[key], own) if key in terms else own
    return {key: value for key in terms if (value := METRICS[key].value(terms[key])) is not None}


def _answer(reader: Reader, inputs: Blobs, outputs: Blobs) -> Array | None:
    both = reader.answers(inputs, outputs, outputs)
    return both[0] if both else None
