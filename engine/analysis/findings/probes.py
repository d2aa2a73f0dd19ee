"""Findings that need a few runs of their own."""

import math
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from statistics import median
from time import perf_counter

import numpy as np

from ...config import Config, Mask
from ...engines import prepare
from ...graph import Model
from ...peer.options import on_gpu
from ...problems import Error
from ...results import Finding, Importance, Run, Step
from ...runner import Blobs, Runner
from ...units import format_bytes, format_error, format_time
from ..change import LEAST_SAMPLES, time_change
from ..timing import wall_ms
from ..trial import shapes_of, worst_error
from .evidence import counted

_PROBE_MS = 150
_MOST_RUNS = 10
_MUCH_WINOGRAD_BYTES = 1 << 20


def _repeats(run_ms: float, least: int) -> int:
    return int(np.clip(_PROBE_MS / max(run_ms, 1e-3), least, _MOST_RUNS))


def _digest(blobs: Blobs) -> list[int]:
    return [zlib.crc32(np.ascontiguousarray(values)) for values in blobs.values()]


def repeatability(runner: Runner, inputs: Blobs, run_ms: float) -> Iterator[Finding]:
    first = runner.run(inputs)
    repeats = (runner.run(inputs) for _ in range(_repeats(run_ms, 1)))
    if (other := next((outputs for outputs in repeats if _digest(outputs) != _digest(first)), None)) is None:
        return
    one, two = ([(visit.layer, _digest(visit.outputs)) for visit in runner.walk(inputs)] for _ in range(2))
    layer = next((layer for (layer, digest), (_, again) in zip(one, two, strict=True) if digest != again), None)
    error = worst_error(other, first)
    where = f"They part at {layer}" if layer else "No layer does so when run by itself"
    text = (
        f"Repeated runs on one input give different outputs, by {format_error(error)}. {where}: suspect a race, "
        "memory that is read before it is written, or sums in a changing order."
    )
    importance = Importance.SERIOUS if error > 1e-3 else Importance.NOTABLE
    yield Finding("repeatability", importance, text, layer.index if layer else None)


def alternatives(model: Model, run: Run, inputs: Blobs, blobs: Sequence[str]) -> Iterator[Finding]:
    """What the run gains over going without Winograd, and without the GPU. One that cannot be run is left out."""
    config = Config.parse(run.config)
    with suppress(Error):
        if sum(step.transformed_bytes for step in _winograd_steps(run)) >= _MUCH_WINOGRAD_BYTES:
            yield _winograd(model, run, config, inputs, blobs)
    with suppress(Error):
        if on_gpu(config):
            yield _payoff(model, run, config, inputs, blobs)


def _winograd_steps(run: Run) -> list[Step]:
    return [step for step in run.steps if step.transformed_bytes and "winograd" in step.kernel.lower()]


def _winograd(model: Model, run: Run, config: Config, inputs: Blobs, blobs: Sequence[str]) -> Finding:
    steps = _winograd_steps(run)
    masks = {
        x.layer_index: model.layers[x.layer_index].mask | Mask.WINOGRAD for x in steps if x.layer_index is not None
    }
    with prepare(model.with_masks(masks), config, shapes_of(inputs), blobs) as runner:
        clocks, without = np.zeros(len(runner.steps)), []
        theirs = [step.layer_index in masks for step in runner.steps]  # with the conversions that serve them
        for _ in range(1 + _repeats(run.total_ms or 0, LEAST_SAMPLES)):
            runner.run(inputs, clocks)
            without.append(float(clocks[theirs].sum()))
    samples = [step.samples_ms for step in run.steps if step.layer_index in masks and step.samples_ms]
    with_it, without = np.sum(samples, axis=0).tolist() if samples else [], without[1:]
    largest = max(steps, key=lambda step: step.transformed_bytes)
    text = f"Winograd's algorithm adds {format_bytes(sum(step.transformed_bytes for step in steps))} of weights"
    text += f" to {counted(len(steps), 'layer')}"
    if workspace := max(step.workspace_bytes or 0 for step in steps):
        text += f", and works in {format_bytes(workspace)} more"
    change = time_change(without, with_it)
    saved = median(without) - median(with_it) if change.clear else 0
    if saved > 0:
        text += f". It saves {format_time(saved)} of {format_time((run.total_ms or 0) + saved)}."
    elif with_it:
        text += f". It costs {format_time(-saved)} too." if saved else ". It makes no clear change in time."
    else:
        text += "."
    text += f' 31=64 on "{largest.layer}" would free {format_bytes(largest.transformed_bytes)}.'
    importance = Importance.NOTABLE if saved < 0 else Importance.ORDINARY
    return Finding("winograd", importance, text, largest.layer_index)


def _payoff(model: Model, run: Run, config: Config, inputs: Blobs, blobs: Sequence[str]) -> Finding:
    rival = Config("cpu", fuse=config.fuse) if config.engine == "vulkan" else Config("ncnn")
    started = perf_counter()
    with prepare(model, rival, shapes_of(inputs), blobs) as runner:
        load_ms = runner.load_ms or (perf_counter() - started) * 1000
        first_ms = wall_ms(runner, inputs)
        samples = [wall_ms(runner, inputs) for _ in range(_repeats(first_ms, LEAST_SAMPLES))]
    return payoff(run, str(rival), load_ms + first_ms, samples)


def payoff(run: Run, rival: str, rival_start_ms: float, rival_samples_ms: Sequence[float]) -> Finding:
    """After how many inferences the GPU's `run` overtakes the CPU. A start is the loading and the first inference."""
    gpu_ms, cpu_ms = median(run.untimed_samples_ms), median(rival_samples_ms)
    late_ms = (run.load_ms or 0) + (run.first_run_ms or 0) - rival_start_ms
    times = f"An inference takes {format_time(gpu_ms)} on this GPU and {format_time(cpu_ms)} under {rival}"
    if gpu_ms >= cpu_ms or not time_change(rival_samples_ms, run.untimed_samples_ms).clear:
        verdict = "so the GPU's load time never pays off" if gpu_ms >= cpu_ms else "which is no clear gain"
    elif late_ms <= 0:
        verdict = "and the GPU is ahead from the first"
    else:
        count = 1 + math.ceil(late_ms / (cpu_ms - gpu_ms))
        verdict = f"but the GPU starts {format_time(late_ms)} later: it pays off after {counted(count, 'inference')}"
    return Finding("payoff", Importance.ORDINARY, f"{times}, {verdict}.")
