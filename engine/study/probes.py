"""Probes: the extra runs that serve only a finding. They give plain figures, which `findings` puts into words."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from statistics import median
from typing import NamedTuple

import numpy as np

from ..config import CPU, Config, Mask
from ..judge.limits import hides_ruin
from ..measure.difference import worst_error
from ..measure.repeats import Repeats
from ..measure.sampler import GLANCE_RUNS, Timing, glance
from ..model.graph import Layer
from ..model.rewrite import in_float
from ..results.change import LEAST_SAMPLES, change_between
from ..results.run import Run
from ..runners.runner import Blobs, Runner, digest_of
from ..support.errors import Error
from ..support.host import default_threads
from ..support.units import format_error
from .candidate import Candidate
from .input_mistakes import Diagnosis
from .workload import Workload

MUCH_WINOGRAD_BYTES = 1 << 20

_BUDGET_MS = 1500
_FLOPS_PER_MS = 25e6  # of one core, with cautious rounding
_RUNS = 2 + GLANCE_RUNS  # of a probe


@dataclass(frozen=True)
class Unrepeatable:
    """Runs on one input that gave different outputs."""

    differing: int
    count: int
    error: float
    layer: Layer | None  # the first that differs when the layers run one at a time


@dataclass(frozen=True)
class Rival:
    """The same model on the CPU, beside a run on the GPU."""

    start_ms: float  # loading, and the first inference
    timing: Timing
    gpu_timing: Timing | Run


@dataclass
class Probes:
    """What the probes of one run found, and the time that is left for more."""

    left_ms: float = math.inf
    skipped_ms: dict[str, float] = field(default_factory=dict)  # by what each would have told
    unrepeatable: Unrepeatable | None = None
    winograd_saves_ms: float | None = None  # 0 if the change is not clear
    rival: Rival | None = None
    app: Diagnosis | None = None  # if the baseline is a dump
    walks: dict[str, Run] = field(default_factory=dict)  # by configuration: the layers' errors where ncnn is wrong

    @staticmethod
    def of(run: Run, unlimited: bool) -> "Probes":
        """Only a heavy model gets a budget. The probes of any other are quick, and always run."""
        return Probes(_BUDGET_MS if run.info.is_heavy and not unlimited else math.inf)

    def allows(self, what: str, estimate_ms: float) -> bool:
        """Takes a probe's time from the budget, or notes `what` it would have told if that does not fit."""
        if fits := estimate_ms <= self.left_ms:
            self.left_ms -= estimate_ms
        else:
            self.skipped_ms[what] = estimate_ms
        return fits

    def check_repeats(self, runner: Runner, inputs: Blobs, repeats: Repeats) -> None:
        """Looks for the layer at fault, if the timed runs gave different outputs."""
        if repeats.other is not None:
            one, two = ([(layer, digest_of(outputs)) for layer, outputs in runner.stream(inputs)] for _ in range(2))
            layer = next((layer for (layer, digest), (_, again) in zip(one, two, strict=True) if digest != again), None)
            self.unrepeatable = Unrepeatable(
                repeats.differing, repeats.count, worst_error(repeats.other, repeats.first), layer
            )

    def time_without_gpu(self, workload: Workload, candidate: Candidate, run: Run, timing: Timing) -> None:
        """Times the model on the CPU beside a run on the GPU."""
        config = candidate.config
        if config.on_gpu and self.allows("when the GPU overtakes the CPU", cpu_ms(run, _RUNS)):
            on_cpu = Config(config.fallback().engine, fuse=config.fuse, on=config.on, version=config.version)
            theirs = _timed(workload, replace(candidate, config=on_cpu), {})
            own = timing if len(timing.samples_ms) >= LEAST_SAMPLES else run
            self.rival = Rival(theirs.load_ms + theirs.timing.first_run_ms, theirs.timing, own)

    def time_without_winograd(self, workload: Workload, candidate: Candidate, run: Run) -> None:
        """Times the layers that use Winograd's method without it, with their conversions."""
        theirs = {step.layer_index for step in run.steps if step.winograd_tile}
        samples = [step.samples_ms for step in run.steps if step.layer_index in theirs and step.samples_ms]
        if run.winograd_bytes < MUCH_WINOGRAD_BYTES or not samples or len(samples[0]) < LEAST_SAMPLES:
            return
        if not self.allows("what Winograd saves", (run.load_ms or 0) + _RUNS * (run.total_ms or 0)):
            return
        masks = {layer.index: layer.mask | Mask.WINOGRAD for layer in candidate.model.layers if layer.index in theirs}
        _, timing, layers = _timed(workload, candidate, masks)
        if timing.busy:
            return
        chosen = [index in theirs for index in layers]
        without = replace(timing, samples_ms=[float(clocks[chosen].sum()) for clocks in timing.steps_ms])
        with_it = replace(timing, samples_ms=np.sum(samples, axis=0).tolist(), pace=run.pace)
        saved = median(without.samples_ms) - median(with_it.samples_ms)
        self.winograd_saves_ms = saved if change_between(without, with_it).clear else 0.0


class _Alternative(NamedTuple):
    load_ms: float
    timing: Timing
    layers: list[int | None]  # the layer of each step, if they have clocks


def _timed(workload: Workload, candidate: Candidate, masks: Mapping[int, int]) -> _Alternative:
    """Times a candidate briefly; with `masks`, under those and with a clock for each step. A later toggle reuses it."""
    inputs = workload.dataset.first.arrays
    key = _Alternative, candidate.key(inputs), *masks.items()
    found: _Alternative | None = workload.session.recall(candidate.model, key)
    if found is None:
        masked = replace(candidate, model=candidate.model.with_masks(masks)) if masks else candidate
        with masked.prepare(inputs, timed=True) as runner:
            timing = glance(runner, inputs, per_step=bool(masks))
        found = _Alternative(runner.load_ms, timing, [step.layer_index for step in runner.steps] if masks else [])
        if not timing.busy:
            workload.session.note(candidate.model, key, found)
    return found


def cpu_ms(run: Run, inferences: int) -> float:
    """Estimates the time of loading the model on this machine's processor, and of so many inferences."""
    return (run.load_ms or 0) + inferences * run.info.flops / _FLOPS_PER_MS / default_threads()


def int8_error(workload: Workload) -> float | None:
    """Returns a quantized model's error against itself in float, on the first sample. Others give None."""
    model = workload.model
    floats = {layer.index: [twin] for layer in model.layers if (twin := in_float(layer))}
    if floats and (model.weights_path or not model.source):  # seeded scales mean nothing
        with suppress(Error, MemoryError):  # a layer of its own may quantize, and leave the twin an int8 input
            sides = (
                Candidate(x, Config(CPU.name), workload.blobs_before_detections)
                for x in (model, model.rewritten(floats)[0])
            )
            outputs, expected = (side.infer(workload.dataset.first.arrays) for side in sides)
            return worst_error(outputs, expected)
    return None


def with_int8_error(run: Run, error: float | None) -> Run:
    """Returns the run with what `int8_error` gave, and unjudged if that shows that its baseline is ruined too."""
    run = replace(run, int8_error=error)
    if hides_ruin(run):
        return replace(run, unjudged=f"int8 ruins the baseline too, by {format_error(error or 0)} against float")
    return run
