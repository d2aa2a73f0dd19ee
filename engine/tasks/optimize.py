"""Writes a model that computes the same, repaired and with fewer layers."""

from collections import Counter
from dataclasses import replace

from ..improve.improving import Check, judging_config
from ..improve.optimizer import optimized, repaired
from ..improve.outcome import Improvement
from ..improve.saving import check_pair
from ..judge.limits import limits_of
from ..judge.outcomes import ROUNDING
from ..model.checks import check_request
from ..model.graph import Encoding, Model
from ..model.rewrite import with_encoding
from ..runners.runner import shapes_of
from ..study.workload import Workload
from ..support.progress import Progress, portion, silent


def optimize(
    workload: Workload,
    out: str | None = None,
    *,
    config: str | None = None,
    halve_weights: bool = False,
    max_error: float | None = None,
    progress: Progress = silent,
) -> Improvement:
    """`config` is what the result is checked and timed under. Without `max_error`, only rounding is allowed."""
    judge = judging_config(config)
    if out is not None:
        check_pair(workload, out)
    progress("Optimizing", 0)
    sound, repairs = runnable(workload)
    judged = sound.with_blobs(sound.blobs_before_detections) if sound.is_made_up else sound
    model, steps = with_fewer_layers(judged, (*sound.blobs, *judged.blobs))
    if halve_weights:
        model = with_encoding(model, Encoding.FP16)
        steps.append("The weights are stored in fp16.")
    if max_error is None:
        quantized = any(layer.op and layer.op.quantizes for layer in model.layers)
        max_error = ROUNDING["int8" if quantized else "fp16" if halve_weights else "fp32"]
    with Check(workload, judged, judge, "optimized") as check:
        steps = [*repairs, *steps] or ["No rule applies to this model."]
        result = check.measured(model, steps, limits_of(max_error), portion(progress, 0.2, 1))
        spec = replace(result.spec, blobs=workload.spec.blobs)
        return check.offered(replace(result, spec=spec, warnings=(*result.warnings, *seeded_warning(workload))), out)


def runnable(workload: Workload) -> tuple[Workload, list[str]]:
    """Cut at the judged blobs and repaired, with a sentence for each kind of repair."""
    result = repaired(workload.model, workload.spec.blobs)
    return workload.with_model(result.model), _sentences(result.changes)


def with_fewer_layers(workload: Workload, kept: tuple[str, ...]) -> tuple[Model, list[str]]:
    shapes = shapes_of(workload.first_input)
    check_request(workload.model, shapes, kept)
    result = optimized(workload.model, shapes, kept)
    return result.model, _sentences(result.changes)


def seeded_warning(workload: Workload) -> list[str]:
    model = workload.model
    seeded = model.source and model.weights_path is None and any(layer.blocks for layer in model.layers)
    return ["The written weights are seeded ones: they serve for timing, and are not a trained model's."] * bool(seeded)


def _sentences(changes: Counter[str]) -> list[str]:
    return [f"{text}{f', {count} times' * (count > 1)}." for text, count in changes.items()]
