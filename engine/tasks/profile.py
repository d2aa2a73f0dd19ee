"""Measures one configuration: a pass for times, then a pass beside the baseline for errors."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from statistics import median

from ..config import Config
from ..findings import findings_of
from ..findings.probes import alternatives, repeatability
from ..ir.tensor import UNKNOWN, format_shape
from ..measure.difference import Difference, count_nonfinite, differences, embedding_cosine, top5_agreement, worst
from ..measure.ranges import Ranges
from ..measure.sampler import measure, timed_steps
from ..model.graph import Model
from ..results.change import pace_of
from ..results.run import Kind, ModelInfo, Run, Step
from ..runners.registry import prepare
from ..runners.runner import Blobs, Visit, shapes_of
from ..support.progress import Progress, portion, silent
from .workload import describe


def profile(
    model: Model,
    inputs: Blobs,
    config: Config,
    baseline: Config,
    blobs: Sequence[str] | None = None,
    runs: int | None = None,
    progress: Progress = silent,
    info: ModelInfo | None = None,
) -> Run:
    """`info` is the model's description, if the caller has one."""
    shapes = shapes_of(inputs)
    with prepare(model, config, shapes, blobs, portion(progress, 0, 0.25)) as runner:
        timing = measure(runner, inputs, runs, portion(progress, 0.25, 0.6))
        run = Run(
            model=model.path.name,
            config=str(config),
            device=runner.device.name,
            load_ms=runner.load_ms,
            first_run_ms=timing.first_run_ms,
            total_ms=median(timing.totals_ms),
            untimed_total_ms=median(timing.untimed_ms),
            peak_bytes=runner.peak_bytes,
            steps=_with_idle_layers(model, timed_steps(runner.steps, timing, config.engine)),
            info=info or describe(model, shapes),
            baseline=str(baseline),
            samples_ms=tuple(timing.totals_ms),
            pace=pace_of(timing.yardsticks_us),
            allocations=runner.allocations,
        )
        with prepare(model, baseline, shapes, blobs, portion(progress, 0.6, 0.65), walk_only=True) as teacher:
            exact = "expected" if baseline.precision == "fp32" else "outputs" if config.precision == "fp32" else None
            visits = runner.walk(inputs, teacher.walk(inputs))
            run = _compared(run, model, runner.blobs, visits, exact, portion(progress, 0.65, 0.92))
        progress("Looking for findings", 0.92)
        probed = list(repeatability(runner, inputs, median(timing.untimed_ms)))
    probed += alternatives(model, run, timing.untimed_ms, inputs, runner.blobs)
    return replace(run, findings=findings_of(model, run, runner.blobs, probed))


def _compared(
    run: Run, model: Model, judged: Sequence[str], visits: Iterable[Visit], exact: str | None, progress: Progress
) -> Run:
    """`run` with its errors. `exact` is the side of a `Visit` that is in fp32, from which the ranges are taken."""
    steps, layers = list(run.steps), model.ancestors(judged)
    positions = {step.layer_index: position for position, step in enumerate(steps) if step.kind is Kind.LAYER}
    ranges, errors, outputs, expected = Ranges(layers), [], {}, {}
    for number, visit in enumerate(visits):
        progress("Comparing", number / len(layers))
        position, inherited = positions[visit.layer.index], differences(visit.outputs, visit.expected)
        steps[position] = _with_errors(steps[position], visit, worst(inherited.values()))
        if exact:
            steps[position] = ranges.measured(steps[position], visit.layer, getattr(visit, exact))
        for blob in inherited.keys() & judged:
            errors.append(inherited[blob].rel_error)
            outputs[blob], expected[blob] = visit.outputs[blob], visit.expected[blob]
    return replace(
        run,
        steps=tuple(steps),
        output_error=max(errors, default=None),
        top5_agreement=top5_agreement(model, outputs, expected),
        embedding_cosine=embedding_cosine(model, outputs, expected),
    )


def _with_errors(step: Step, visit: Visit, inherited: Difference | None) -> Step:
    if not visit.outputs:
        return step
    step = replace(step, nonfinite=sum(map(count_nonfinite, visit.outputs.values())))
    if format_shape((UNKNOWN,)) in step.shape:
        shape = ";".join(format_shape(values.shape) for values in visit.outputs.values())
        step = replace(step, shape=shape, output_bytes=sum(values.nbytes for values in visit.outputs.values()))
    if inherited:
        step = replace(step, **asdict(inherited))
    local = worst(differences(visit.alone, visit.expected).values())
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
