"""Measures one configuration: a pass for times, then a pass beside the baseline for errors."""

from dataclasses import replace
from statistics import median

from ..config import DEFAULT_BASELINE, Config
from ..findings import findings_of, results
from ..measure.repeats import Repeats
from ..measure.sampler import sample
from ..measure.step_times import timed_steps
from ..model.graph import Model
from ..results.run import ModelInfo, Run, Step
from ..study.baseline import open_baseline
from ..study.budget import Budget
from ..study.counterpart import opinions
from ..study.guards import SHORT_OF_MEMORY, errors_so_far, fingerprint, times_alone, times_so_far, with_int8_error
from ..study.judging import judged
from ..study.probes import alternatives, repeatability
from ..study.workload import Workload
from ..support.parent import fall_back_on, show_interim
from ..support.progress import Progress, portion, silent


def profile(
    workload: Workload,
    config: str,
    baseline: str | Model = DEFAULT_BASELINE,
    runs: int | None = None,
    progress: Progress = silent,
    all_probes: bool = False,
) -> Run:
    model, inputs, parsed = workload.model, workload.first_input, Config.parse(config)
    against = open_baseline(workload, baseline)
    with against, workload.prepare(parsed, progress=portion(progress, 0, 0.25)) as runner:
        runner.watch = repeats = Repeats()
        (timing,) = sample([runner], inputs, runs=runs, per_step=True, progress=portion(progress, 0.25, 0.6))
        run = Run(
            model=model.name,
            config=str(parsed),
            device=runner.device.name,
            software=runner.device.software,
            load_ms=runner.load_ms,
            first_run_ms=timing.first_run_ms,
            total_ms=median(timing.totals_ms),
            untimed_total_ms=median(timing.samples_ms),
            peak_bytes=runner.peak_bytes,
            steps=_with_idle_layers(workload.info, timed_steps(runner.steps, timing, runner.device)),
            info=workload.info,
            subject=workload.spec if model.source or model.uncut else None,
            baseline=against.name,
            made_up=workload.is_made_up,
            samples_ms=tuple(timing.totals_ms),
            pace=timing.pace,
            allocations=runner.allocations,
            emulated=runner.emulated,
            conditions=runner.conditions(),
        )
        show_interim(times_so_far(run))
        repeats.complete(runner, inputs)
        run = replace(run, fingerprint=fingerprint(workload, runner, repeats.first))
        probed = list(repeatability(runner, inputs, repeats))
        del repeats
        fall_back_on(times_alone(run))
        try:
            run, metrics, worst, expected = judged(run, workload, runner, against, portion(progress, 0.6, 0.92))
            runner.close()
            probed += results.findings(run, metrics, workload.unreadable, workload.noun)
            show_interim(errors_so_far(against.restated(run)))
            budget = Budget(run, all_probes)
            with_int8 = with_int8_error(run, workload, budget)
            probed[:0] = opinions(workload, run, against, worst, expected, budget, portion(progress, 0.92, 0.92))
        except SHORT_OF_MEMORY:
            return times_alone(run)
    progress("Looking for findings", 0.92)
    probed += alternatives(model, run, timing, inputs, runner.blobs, budget)
    probed += budget.findings()
    findings = findings_of(model, with_int8, runner.blobs, probed, against.config)
    return against.restated(replace(with_int8, findings=findings))


def _with_idle_layers(model: ModelInfo, steps: list[Step]) -> tuple[Step, ...]:
    """Every layer has a row, also one that the judged blobs do not depend on."""
    ran, note = {step.layer_index for step in steps}, "not run: the chosen blobs do not depend on it"
    return (*steps, *(Step.of(layer, note) for layer in model.layers if layer.index not in ran))
