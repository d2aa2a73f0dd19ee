"""Findings that need a few runs of their own."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from statistics import median

import numpy as np

from ..config import Config, Mask
from ..measure.difference import worst_error
from ..measure.repeats import Repeats
from ..measure.sampler import Timing, sample
from ..model.graph import Model
from ..results.change import LEAST_SAMPLES, Timed, change_between
from ..results.run import Finding, Importance, Run, Step
from ..runners.registry import prepare
from ..runners.runner import Blobs, Runner, digest_of, shapes_of
from ..support.errors import Error
from ..support.phrases import counted
from ..support.units import format_bytes, format_error, format_time
from .budget import Budget, cpu_ms

_PROBE_SECONDS = 0.06
_RUNS = 2 + LEAST_SAMPLES  # of a probe, at least
_MUCH_WINOGRAD_BYTES = 1 << 20


def repeatability(runner: Runner, inputs: Blobs, repeats: Repeats) -> Iterator[Finding]:
    if repeats.other is None:
        return
    one, two = ([(layer, digest_of(outputs)) for layer, outputs in runner.stream(inputs)] for _ in range(2))
    layer = next((layer for (layer, digest), (_, again) in zip(one, two, strict=True) if digest != again), None)
    error = worst_error(repeats.other, repeats.first)
    where = f"They first differ at {layer}" if layer else "They agree when the layers run one at a time"
    text = (
        f"Repeated runs on one input give different outputs: {repeats.differing} of {repeats.count} do, by "
        f"{format_error(error)}. {where}: suspect a race, memory that is read before it is written, "
        "or sums in a changing order."
    )
    importance = Importance.SERIOUS if error > 1e-3 else Importance.NOTABLE
    yield Finding("repeatability", importance, text, layer.index if layer else None)


def alternatives(
    model: Model, run: Run, timing: Timing, inputs: Blobs, blobs: Sequence[str], budget: Budget
) -> Iterator[Finding]:
    """What the run gains over going without Winograd, and without the GPU. One that cannot be run is left out."""
    config = Config.parse(run.config)
    with suppress(Error, MemoryError):
        if sum(step.transformed_bytes for step in _winograd_steps(run)) >= _MUCH_WINOGRAD_BYTES:
            yield _winograd(model, run, config, inputs, blobs, budget)
    with suppress(Error, MemoryError):
        cost_ms = (run.load_ms or 0) + _RUNS * cpu_ms(run)
        if config.on_gpu and not run.emulated and budget.allows("when the GPU overtakes the CPU", cost_ms):
            own = timing if len(timing.samples_ms) >= LEAST_SAMPLES else run
            yield payoff(run, own, *_on_the_cpu(model, config, inputs, blobs))


def _winograd_steps(run: Run) -> list[Step]:
    return [step for step in run.steps if step.winograd_tile]


def _winograd(model: Model, run: Run, config: Config, inputs: Blobs, blobs: Sequence[str], budget: Budget) -> Finding:
    steps = _winograd_steps(run)
    extra, largest = sum(step.transformed_bytes for step in steps), max(steps, key=lambda step: step.transformed_bytes)
    text = f"Winograd's algorithm adds {format_bytes(extra)} of weights to {counted(len(steps), 'layer')}"
    if workspace := max(step.workspace_bytes or 0 for step in steps):
        text += f", and works in {format_bytes(workspace)} more"
    saved = _winograd_saving(model, run, config, inputs, blobs, budget)
    if saved is None:
        text += ". Compare with conv=gemm for the time that it saves."
    elif saved > 0:
        text += f". It saves {format_time(saved)} of {format_time((run.total_ms or 0) + saved)}."
    else:
        text += f". It costs {format_time(-saved)} too." if saved else ". It makes no clear change in time."
    text += f' Without it (mask 31=64), "{largest.layer}" would free {format_bytes(largest.transformed_bytes)}.'
    importance = Importance.NOTABLE if (saved or 0) < 0 else Importance.ORDINARY
    return Finding("winograd", importance, text, largest.layer_index)


def _winograd_saving(
    model: Model, run: Run, config: Config, inputs: Blobs, blobs: Sequence[str], budget: Budget
) -> float | None:
    """Milliseconds saved in its layers and their conversions: 0 if the change is not clear, None if unmeasured."""
    theirs = {step.layer_index for step in _winograd_steps(run)}
    samples = [step.samples_ms for step in run.steps if step.layer_index in theirs and step.samples_ms]
    if run.emulated or not samples or len(samples[0]) < LEAST_SAMPLES:
        return None
    if not budget.allows("what Winograd saves", (run.load_ms or 0) + 2 * _RUNS * (run.total_ms or 0)):
        return None
    masks = {layer.index: layer.mask | Mask.WINOGRAD for layer in model.layers if layer.index in theirs}
    with prepare(model.with_masks(masks), config, shapes_of(inputs), blobs) as runner:
        (timing,) = sample([runner], inputs, seconds=_PROBE_SECONDS, per_step=True)
    chosen = [step.layer_index in theirs for step in runner.steps]
    without = replace(timing, samples_ms=[float(clocks[chosen].sum()) for clocks in timing.steps_ms])
    with_it = replace(timing, samples_ms=np.sum(samples, axis=0).tolist(), pace=run.pace)
    return median(without.samples_ms) - median(with_it.samples_ms) if change_between(without, with_it).clear else 0.0


def _on_the_cpu(model: Model, config: Config, inputs: Blobs, blobs: Sequence[str]) -> tuple[float, Timing]:
    """The time of loading and the first inference on the CPU, and the times of some more."""
    on_cpu = Config(config.fallback().engine, fuse=config.fuse, on=config.on)
    with prepare(model, on_cpu, shapes_of(inputs), blobs) as runner:
        (timing,) = sample([runner], inputs, seconds=_PROBE_SECONDS)
    return runner.load_ms + timing.first_run_ms, timing


def payoff(run: Run, own: Timed, rival_start_ms: float, rival: Timed) -> Finding:
    """After how many inferences the GPU's `run` overtakes the CPU. A start is the loading and the first inference."""
    gpu_ms, cpu_ms = median(own.samples_ms), median(rival.samples_ms)
    late_ms = (run.load_ms or 0) + (run.first_run_ms or 0) - rival_start_ms
    times = f"An inference takes {format_time(gpu_ms)} on {run.device}, and {format_time(cpu_ms)} on the CPU"
    if gpu_ms >= cpu_ms or not change_between(rival, own).clear:
        verdict = "so Vulkan's load time never pays off" if gpu_ms >= cpu_ms else "which is no clear gain"
    elif late_ms <= 0:
        verdict = "and Vulkan is ahead from the first"
    else:
        count = 1 + math.ceil(late_ms / (cpu_ms - gpu_ms))
        verdict = f"but Vulkan starts {format_time(late_ms)} later: it pays off after {counted(count, 'inference')}"
    return Finding("payoff", Importance.ORDINARY, f"{times}, {verdict}.")
