"""Measures one configuration: a pass for times, then a pass beside the baseline for errors."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import median
from time import perf_counter

from ..config import Config
from ..devices import devices_of
from ..engines import prepare
from ..graph import Model
from ..progress import Progress, portion, silent
from ..results import Kind, Run, Step
from ..runner import Blobs, Runner, Visit
from ..tensor import UNKNOWN, format_shape
from .change import pace_of
from .compare import count_nonfinite, difference, top5_agreement, worst
from .findings import findings_of
from .findings.probes import alternatives, repeatability
from .opening import describe
from .ranges import Ranges
from .timing import measure, timed_steps


def profile(
    model: Model,
    inputs: Blobs,
    config: Config,
    baseline: Config,
    blobs: Sequence[str] | None = None,
    runs: int | None = None,
    progress: Progress = silent,
) -> Run:
    shapes = {blob: values.shape for blob, values in inputs.items()}
    devices_of(config.engine)  # starting a driver is no part of loading a model
    started = perf_counter()
    with prepare(model, config, shapes, blobs, portion(progress, 0, 0.25)) as runner:
        load_ms = runner.load_ms or (perf_counter() - started) * 1000
        timing = measure(runner, inputs, runs, portion(progress, 0.25, 0.6))
        steps = timed_steps(runner.steps, timing, config.engine)
        with prepare(model, baseline, shapes, blobs, portion(progress, 0.6, 0.65), walk_only=True) as teacher:
            exact = "expected" if baseline.precision == "fp32" else "outputs" if config.precision == "fp32" else None
            output_error, top5 = _compare(model, runner, teacher, inputs, steps, exact, portion(progress, 0.65, 0.92))
        progress("Looking for findings", 0.92)
        probed = list(repeatability(runner, inputs, median(timing.untimed_ms)))
    run = Run(
        model=model.path.name,
        config=str(config),
        device=runner.device.name,
        load_ms=load_ms,
        first_run_ms=timing.first_run_ms,
        total_ms=median(timing.totals_ms),
        untimed_total_ms=median(timing.untimed_ms),
        peak_bytes=runner.peak_bytes,
        steps=_with_idle_layers(model, steps),
        info=describe(model, shapes),
        baseline=str(baseline),
        output_error=output_error,
        top5_agreement=top5,
        samples_ms=tuple(timing.totals_ms),
        untimed_samples_ms=tuple(timing.untimed_ms),
        pace=pace_of(timing.yardsticks_us),
        allocations=runner.allocations,
    )
    probed += alternatives(model, run, inputs, runner.blobs)
    return replace(run, findings=findings_of(model, run, runner.blobs, probed))


def _compare(
    model: Model,
    runner: Runner,
    baseline: Runner,
    inputs: Blobs,
    steps: list[Step],
    exact: str | None,
    progress: Progress,
) -> tuple[float | None, int | None]:
    """Fills in the steps' errors, and returns the worst error and top-5 agreement of the judged blobs.

    `exact` is the side of a `Visit` that is in fp32, from which the steps' ranges are taken.
    """
    positions = {step.layer_index: position for position, step in enumerate(steps) if step.kind is Kind.LAYER}
    ranges, errors, agreements = Ranges(model.ancestors(runner.blobs)), [], []
    for number, visit in enumerate(runner.walk(inputs, baseline.walk(inputs))):
        progress("Comparing", number / len(positions))
        position = positions[visit.layer.index]
        steps[position] = _with_errors(steps[position], visit)
        if exact:
            steps[position] = ranges.measured(steps[position], visit.layer, getattr(visit, exact))
        judged = {blob: x for blob, x in visit.outputs.items() if blob in runner.blobs and blob in visit.expected}
        errors += [difference(values, visit.expected[blob]).rel_error for blob, values in judged.items()]
        agreements.append(top5_agreement(model, judged, visit.expected))
    return max(errors, default=None), min((count for count in agreements if count is not None), default=None)


def _with_errors(step: Step, visit: Visit) -> Step:
    if not visit.outputs:
        return step
    step = replace(step, nonfinite=sum(map(count_nonfinite, visit.outputs.values())))
    if format_shape((UNKNOWN,)) in step.shape:
        shape = ";".join(format_shape(values.shape) for values in visit.outputs.values())
        step = replace(step, shape=shape, output_bytes=sum(values.nbytes for values in visit.outputs.values()))
    inherited, local = (
        worst(difference(values, visit.expected[blob]) for blob, values in blobs.items() if blob in visit.expected)
        for blobs in (visit.outputs, visit.alone)
    )
    if inherited:
        step = replace(
            step, max_abs_error=inherited.max_abs_error, rel_error=inherited.rel_error, cosine=inherited.cosine
        )
    return replace(step, local_rel_error=local.rel_error) if local else step


def _with_idle_layers(model: Model, steps: list[Step]) -> tuple[Step, ...]:
    """Every layer has a row, also one that the judged blobs do not depend on."""
    ran = {step.layer_index for step in steps}
    note = "not run: the chosen blobs do not depend on it"
    idle = [
        Step(kind=Kind.LAYER, layer_index=x.index, layer=x.name, type=x.type, output=";".join(x.outputs), note=note)
        for x in model.layers
        if x.index not in ran
    ]
    return (*steps, *idle)
