"""What stands in for the user's ncnn beside our engines: real ncnn where this machine has it, or else `mimic`."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from weakref import WeakKeyDictionary

from ..config import CPU, LOCAL, NCNN, VULKAN, Config
from ..findings import accuracy
from ..findings.evidence import Evidence, whom
from ..ir.backend import Unavailable
from ..measure.difference import worst_error
from ..measure.errors import Errors
from ..model.behaviour import behaviour
from ..model.graph import Model
from ..results.run import Finding, Importance, Run, Step
from ..runners.ncnn.link import Unreachable
from ..runners.ncnn.masks import unworkable
from ..runners.ncnn.options import counterpart
from ..runners.registry import engine
from ..runners.runner import Blobs, digest_of
from ..support.errors import EngineError, Error
from ..support.progress import Progress, silent
from .baseline import Baseline
from .budget import Budget
from .workload import Workload

_SHADERS_MS = 2500  # for ncnn to compile its pipelines
_SLOWER = 3  # how many times longer than ours ncnn's first run may take

_known: WeakKeyDictionary[Model, dict[object, Finding]] = WeakKeyDictionary()
"""Findings of earlier runs. Most toggles, such as that of image storage, change nothing for ncnn."""


def why_not_here(config: Config) -> str:
    """Why this machine cannot run a configuration of ncnn, if it cannot."""
    try:
        devices = engine(config.engine).devices_on(LOCAL)
    except (Unreachable, EngineError):
        return ""  # it is installed and dies, which running it will report
    except Unavailable as reason:
        return str(reason).rstrip(".")
    device = next((device for device in devices if device.index == config.device), devices[0])
    return device.lacks.get(f"precision={config.precision}", "")


def stand_ins(model: Model, config: Config) -> list[Config]:
    """The configurations that must all agree before a result is taken to hold on a phone. `config` may be one."""
    if config.on != LOCAL:
        return [config]
    real = config if config.traits.is_ncnn else _on_the_same_gpu(config)
    mimic = [] if config.precision == "fp32" else [_mimicking(config)]
    if why_not_here(real):
        return mimic
    if not config.on_gpu:
        return [real]
    halves_on_cpu = any(not (found := behaviour(x, config)).on_gpu and found.takes_16_bits for x in model.layers)
    return [real, *mimic] if halves_on_cpu and why_not_here(Config(NCNN.name, "fp16s")) else [real]


def _on_the_same_gpu(config: Config) -> Config:
    real = counterpart(config)
    if config.device is None:
        return real
    names = [device.name for device in engine(config.engine).devices() if device.index == config.device]
    with suppress(EngineError):
        twins = (device.index for device in engine(real.engine).devices() if any(name in device.name for name in names))
        return replace(real, device=next(twins, None))
    return real


def _mimicking(config: Config) -> Config:
    if config.mimics:
        return config
    near = counterpart(config)
    device = None if config.traits.is_ncnn else config.device
    return replace(near, engine=(VULKAN if config.on_gpu else CPU).name, device=device, mimic="on")


def about(config: Config) -> str:
    """As `whom`, with the version and the configuration of a real ncnn."""
    if not config.traits.is_ncnn:
        return whom(config)
    return f"In ncnn {engine(config.engine).devices_on(config.on)[0].details['ncnn']} ({config})"


def opinions(
    workload: Workload,
    run: Run,
    baseline: Baseline,
    inputs: Blobs,
    expected: Blobs,
    budget: Budget,
    progress: Progress = silent,
) -> Iterator[Finding]:
    """What ncnn gives where one of our engines has run in fp16. A failure of ncnn costs only its own figure."""
    evidence = Evidence(workload.model, run, workload.blobs, baseline.config)
    config, model = evidence.config, workload.model
    if not config.precision.startswith("fp16") or config.traits.is_ncnn or not expected or run.unjudged:
        return
    if unworkable(model, config):  # a finding says that ncnn would misread it
        return
    start_ms = _SHADERS_MS if config.on_gpu else run.load_ms or 0
    if not budget.allows(f"what ncnn gives ({counterpart(config)})", start_ms + _SLOWER * (run.total_ms or 0)):
        return
    others = stand_ins(model, config)
    known, given = _known.setdefault(model, {}), (digest_of(inputs), digest_of(expected), accuracy.is_wrong(evidence))
    for other in others:
        if other == config:
            continue
        progress("Running in ncnn" if other.traits.is_ncnn else "Mimicking ncnn", 1)
        try:
            if (other, given) not in known:
                known[other, given] = _opinion(workload, evidence, other, baseline, inputs, expected)
            yield known[other, given]
        except Error as failure:
            yield Finding(accuracy.OF_NCNN, Importance.NOTABLE, f"{whom(other)}, the model did not run: {failure}")
            others += [mimic] if (mimic := _mimicking(config)) not in others else []


def _opinion(
    workload: Workload, ours: Evidence, other: Config, baseline: Baseline, inputs: Blobs, expected: Blobs
) -> Finding:
    """One inference. Only if it is wrong where ours is right are its layers compared, to find the culprit."""
    with workload.prepare(other, inputs, timed=False) as runner:
        error = worst_error(runner.run(inputs), expected, workload.model)
        run = replace(ours.run, config=str(other), output_error=error)
        theirs = replace(ours, run=run)
        if accuracy.is_wrong(theirs) and not accuracy.is_wrong(ours):
            rows = {index: _without_errors(step) for index, step in ours.layers.items()}
            baseline.compare(runner, inputs, [Errors(rows, runner.blobs)])
            run = replace(run, steps=tuple(rows.values()), top5_agreement=None, embedding_cosine=None)
            theirs = replace(ours, run=run)
    return accuracy.of_counterpart(ours, theirs, about(other))


def _without_errors(step: Step) -> Step:
    return replace(step, rel_error=None, local_rel_error=None, nonfinite=None, winograd_tile=0)
