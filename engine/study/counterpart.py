"""What stands in for the user's ncnn beside our engines: real ncnn where this machine has it, or else `mimic`."""

from contextlib import suppress
from dataclasses import replace

from ..config import CPU, LOCAL, NCNN, VULKAN, Config
from ..formats.edit import masked_source
from ..ir.backend import Unavailable
from ..judge.limits import accuracy_of
from ..model.behaviour import behaviour
from ..model.graph import Model
from ..ops import OPS
from ..results.run import Opinion, Run
from ..runners.ncnn.link import Unreachable
from ..runners.ncnn.options import counterpart
from ..runners.registry import devices_for, engine
from ..runners.runner import Blobs, digest_of
from ..support.errors import EngineError, Error
from ..support.host import processor_name
from ..support.progress import Progress, silent
from . import opinion_cache
from .candidate import Candidate
from .session import Session
from .study import Study


def why_not_here(config: Config) -> str:
    """Says why this machine cannot run a configuration of ncnn, if it cannot."""
    try:
        devices = devices_for(replace(config, on=LOCAL))
    except (Unreachable, EngineError):
        return ""  # it is installed and dies, which running it will report
    except Unavailable as reason:
        return str(reason).rstrip(".")
    device = next((device for device in devices if device.index == config.device), devices[0])
    return device.lacks.get(f"precision={config.precision}", "")


def stand_ins(model: Model, config: Config) -> list[Config]:
    """Returns the configurations that stand for ncnn on a phone. `config` itself may be one."""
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
    return replace(near, engine=(VULKAN if config.on_gpu else CPU).name, device=device, mimic="on", version=None)


def version_of(config: Config) -> str:
    """Returns the version of the real ncnn behind a configuration. It is empty for our own engines."""
    return devices_for(config)[0].details["ncnn"] if config.traits.is_ncnn else ""


def needs_opinion(config: Config, baseline: Config) -> bool:
    """Whether ncnn may give other outputs than this run: it is one of ours in 16 bits, and the baseline is not."""
    return _is_ours_in_16_bits(config) and not _is_ours_in_16_bits(baseline)


def _is_ours_in_16_bits(config: Config) -> bool:
    return config.precision != "fp32" and not config.traits.is_ncnn


def with_opinions(study: Study, candidate: Candidate, run: Run, progress: Progress = silent) -> Run:
    """Returns a scored run with what ncnn gives on the study's samples. If real ncnn fails, its imitation runs too."""
    model, config = candidate.model, candidate.config
    if not needs_opinion(config, study.baseline.config) or run.output_error is None or run.unjudged:
        return run
    if run.misread:  # its verdict is known, and ncnn might crash
        return run
    is_custom = any(layer.type not in OPS for layer in model.layers)  # then only the user's own ncnn can load it
    others = [_mimicking(config)] if is_custom else stand_ins(model, config)
    opinions = {x: _opinion(study, replace(candidate, config=x), run, progress) for x in others if x != config}
    if any(opinion.failure for opinion in opinions.values()) and (mimic := _mimicking(config)) != config:
        opinions[mimic] = _opinion(study, replace(candidate, config=mimic), run, progress)
    return replace(run, opinions=tuple(opinions.values()))


def _opinion(study: Study, candidate: Candidate, ours: Run, progress: Progress) -> Opinion:
    """Takes it from the session or from the disk, or else runs the candidate. A failure is never kept."""
    config, spec, session = candidate.config, study.workload.spec, study.workload.session
    guessed = ours.task, ours.decoder, ours.value_range
    reading = spec.task, spec.decoder, spec.value_range, guessed, digest_of(_answers(study))
    key = config, candidate.blobs, reading, tuple(map(study.digests.get, study.dataset.names))

    def run() -> Opinion:
        activity = "Running in ncnn" if config.traits.is_ncnn else "Mimicking ncnn"
        scored = study.score(candidate, lambda _, share: progress(activity, share))
        return Opinion(str(config), version_of(config), accuracy_of(scored))

    def recall_or_run() -> Opinion:
        if not (identity := _identity(session, candidate)) or not all(key[-1]):
            return run()
        if not (opinion := opinion_cache.recalled((identity, key))):
            opinion_cache.keep((identity, key), opinion := run())
        return opinion

    try:
        return session.remembered(candidate.model, key, recall_or_run)
    except Error as failure:
        return Opinion(str(config), failure=str(failure))


def _answers(study: Study) -> Blobs:
    """Returns the answers that replace the baseline's, as in a sweep over sizes."""
    return {name: answer for name, answer in (study.judge.other_answers or {}).items() if answer is not None}


def _identity(session: Session, candidate: Candidate) -> object:
    """Returns all that a candidate's outputs depend on in another launch, or None if files do not tell that."""
    model, config = candidate.model, candidate.config
    weights = session.digest(str(model.weights_path)) if model.weights_path else "seeded"
    if model.plugins or not (model.source and weights):
        return None
    devices = [(device.name, sorted(device.details.items())) for device in devices_for(config)]
    return masked_source(model), weights, model.inputs, model.metadata, devices, processor_name()
