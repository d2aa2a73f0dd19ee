"""A sweep over the input's size: what a smaller one saves, and what it costs in the task's terms."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from math import prod
from time import perf_counter

import numpy as np

from ..config import DEFAULT_BASELINE, Config
from ..improve.improving import judging_config
from ..ir.tensor import Array, Shape, format_shape
from ..judge.answers import main_input, reader_for
from ..judge.limits import Limit
from ..judge.metrics import Tally
from ..judge.outcomes import Point, Sweep
from ..model.graph import Model
from ..model.shapes import fits
from ..model.spec import InputSpec
from ..runners.runner import Blobs, shapes_of
from ..study.baseline import Baseline, open_baseline
from ..study.workload import Refitted, Workload
from ..support.errors import Error, InputError
from ..support.progress import Progress, portion, silent
from ..support.shelf import Shelf
from .sweep import OUT_OF_TIME, sweep_of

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
    """The workload's own size, then `sizes` or else smaller ones. The metrics are against the first size's answers.

    NumPy would take minutes for every input at every size, so our CPU engine in fp32 stands in for it as the baseline.
    """
    deadline, sizes = perf_counter() + budget_s, sizes or smaller(workload)
    chosen, shares = [Config.parse(text) for text in configs] or [judging_config(None)], len(sizes) + 1
    at_first_size = open_baseline(workload, baseline, quick=True)
    answers = cache(partial(_FirstAnswers, workload, at_first_size))

    def swept(number: int, sized: Workload) -> Sweep:
        part = portion(progress, number / shares, (number + 1) / shares)
        against = open_baseline(sized, baseline, quick=True) if number else at_first_size
        found = sweep_of(sized, list(chosen), budget_s / shares, against, required, portion(part, 0, 0.6))
        shape = max(shapes_of(sized.first_input).values(), key=prod)
        points = [replace(x, shape=shape, spec=sized.spec, flops=sized.info.flops) for x in found.points]
        if number:
            points = [answers().compared(x, sized, portion(part, 0.6, 1)) for x in points]
        skipped = tuple((f"{config} at {format_shape(shape)}", reason) for config, reason in found.skipped)
        return replace(found, points=tuple(points), skipped=skipped)

    first = swept(0, workload)
    points, skipped = list(first.points), list(first.skipped)
    for number, size in enumerate(sizes, 1):
        name = ", ".join(format_shape(given.shape or ()) for given in size)
        if perf_counter() > deadline:
            skipped.append((name, OUT_OF_TIME))
            continue
        try:
            found = swept(number, _at(workload, size))
            points += found.points
            skipped += found.skipped
        except Error as error:
            skipped.append((name, str(error)))
    points.sort(key=lambda point: (point.emulated, point.time_ms))
    figures = {key: value for key, value in first.model_figures.items() if key != "flops"}
    return replace(first, points=tuple(points), skipped=tuple(skipped), model_figures=figures)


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
    """A shape without a blob's name gets one, or the workload's named shape would override it."""
    named = (replace(given, blob=given.blob or workload.model.inputs[0]) for given in size)
    return Workload(workload.model, replace(workload.spec, inputs=(*workload.spec.inputs, *named)), workload.lent)


class _FirstAnswers:
    """What the baseline says of each input at the first size. There is nothing for a task that sizes cannot share."""

    def __init__(self, workload: Workload, against: Baseline) -> None:
        first, spec = workload.first_input, workload.spec
        with against:
            self._reader = reader_for(workload.model, first, against.expected(first), spec.task, spec.decoder)
            inputs = () if self._reader.task in ("image", "tensor") else workload.inputs()
            self._answers = Shelf(self._answer(x, against.expected(x)) for x in inputs)

    def _answer(self, inputs: Blobs, outputs: Blobs) -> Array | None:
        both = self._reader.answers(inputs, outputs, outputs)
        return both[0] if both else None

    def compared(self, point: Point, sized: Workload, progress: Progress) -> Point:
        """A point of another size, with its metrics taken against these answers."""
        task, tally = self._reader.task, Tally()
        point = replace(point, top5_agreement=None, embedding_cosine=None, metrics={})
        with Refitted(sized, Config.parse(point.config)) as runners:
            for number, (wanted, inputs) in enumerate(zip(self._answers, sized.inputs(), strict=False)):
                progress("Comparing with the first size", number / sized.count)
                if wanted is None or (found := self._answer(inputs, runners.run(inputs))) is None:
                    return point
                if task == "segment":
                    found = _resized(found, wanted.shape)
                if task != "detect" and found.shape != wanted.shape:
                    return point
                tally.add(task, found, wanted)
        return replace(point, metrics=tally.figures)


def _resized(mask: Array, shape: Shape) -> Array:
    """Each pixel takes the nearest one's class."""
    return mask[np.ix_(*(np.arange(new) * old // new for old, new in zip(mask.shape, shape, strict=True)))]
