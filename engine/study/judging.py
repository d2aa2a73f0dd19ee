"""Sets a runner beside a baseline: the outputs on every input of the set, and every layer on the worst."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from ..config import Config
from ..judge.metrics import Metrics
from ..measure.comparator import Observer
from ..measure.errors import Errors
from ..measure.extremes import Extremes
from ..measure.ranges import Ranges
from ..results.run import Kind, Run, layer_steps
from ..runners.runner import Blobs, Runner
from ..support.progress import Progress, portion, silent
from .baseline import Baseline, open_baseline
from .workload import Refitted, Workload

Inference = Callable[[Blobs], Blobs]

_LOUD = 256  # from such a peak, a sum inside a layer may leave fp16


def judge_set(
    workload: Workload, contenders: Sequence[Inference], baseline: Inference, progress: Progress = silent
) -> list[Metrics]:
    """Each input is read once, and the baseline runs on it once."""
    judged = [workload.metrics() for _ in contenders]
    for number, (name, inputs) in enumerate(workload.named_inputs()):
        progress(f"Input {number + 1:,} of {workload.count:,}", number / workload.count)
        expected = baseline(inputs)
        for metrics, contender in zip(judged, contenders, strict=True):
            metrics.add(name, inputs, contender(inputs), expected)
    return judged


def judged(
    run: Run, workload: Workload, runner: Runner, against: Baseline, progress: Progress
) -> tuple[Run, Metrics, Blobs, Blobs]:
    """`run` with its errors and metrics, and its ranges if either side is in fp32.

    Also returns the metrics, the worst input, and the baseline's outputs for that input.
    """
    config = Config.parse(run.config)
    has_ranges = against.gives_ranges or config.precision == "fp32"
    if workload.count == 1:
        ((name, inputs),), metrics = workload.named_inputs(), workload.metrics()
        run, errors = _walked(run, runner, against, inputs, has_ranges or against.is_a_file, progress)
        metrics.add(name, inputs, errors.outputs, errors.expected, errors.output_error)
    else:
        with Refitted(workload, config, runner) as runners:
            extremes = Extremes(workload.model)
            own = partial(runners.run, observe=extremes if has_ranges and not against.gives_ranges else None)

            def baseline(inputs: Blobs) -> Blobs:
                extremes.position += 1
                return against.scan(inputs, extremes)

            walk = 1 - 4 / (4 + workload.count)  # comparing every layer takes as long as four inputs
            (metrics,) = judge_set(workload, [own], baseline, portion(progress, 0, walk))
            loud, (peak, position) = run, extremes.loudest
            if peak > _LOUD and (name := metrics.inputs[position].name) != metrics.worst.name:
                inputs = workload.only(name).first_input
                loud, _ = _walked(run, runners.fitting(inputs), against, inputs, True, portion(progress, walk, walk))
            inputs = workload.only(metrics.worst.name).first_input
            run, errors = _walked(run, runners.fitting(inputs), against, inputs, has_ranges, portion(progress, walk, 1))
        run = replace(run, steps=tuple(map(extremes.widened, run.steps, loud.steps)))
        run = replace(run, subject=run.subject and workload.only(metrics.worst.name).spec) if workload.lent else run
    run = replace(
        run,
        output_error=metrics.worst.output_error,
        unjudged=metrics.grounds.unjudged,
        top5_agreement=metrics.top5_agreement,
        embedding_cosine=metrics.embedding_cosine,
        task=metrics.reader.task,
        decoder=metrics.reader.decoder,
        metrics=metrics.figures,
        inputs=tuple(metrics.inputs),
        shown_input=metrics.worst.name,
    )
    return run, metrics, inputs, errors.expected


def errors_on(workload: Workload, run: Run, name: str, progress: Progress = silent) -> Run:
    """`run` with its rows' errors on another input of its set."""
    if name == run.shown_input:
        return run
    one = workload.only(name)
    with one.prepare(Config.parse(run.config), timed=False) as runner, open_baseline(one, run.baseline) as against:
        return replace(_walked(run, runner, against, one.first_input, False, progress)[0], shown_input=name)


def _walked(
    run: Run, runner: Runner, against: Baseline, inputs: Blobs, with_ranges: bool, progress: Progress
) -> tuple[Run, Errors]:
    rows = layer_steps(run)
    errors = Errors(rows, runner.blobs)
    observers: list[Observer] = [errors]
    if with_ranges:
        config = Config.parse(run.config)
        observers.append(Ranges(rows, runner.layers, against.gives_ranges or config.precision != "fp32", config))
    against.compare(runner, inputs, observers, progress)
    steps = tuple(rows[step.layer_index or 0] if step.kind is Kind.LAYER else step for step in run.steps)
    return replace(run, steps=steps), errors
