"""Runs a changed model beside its original, holds it to the limits, and saves it only if they are met."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..config import CPU, NCNN, Config
from ..formats.load import weights_beside
from ..formats.write import write_model
from ..judge.limits import (
    ROUNDING,
    Limit,
    limits_of,
    number_format,
    on_outputs,
    poor_metrics,
    unmet_by_rewrite,
    verdicts,
)
from ..model.rewrite import Rewritten
from ..results.metrics import metrics_text
from ..runners.registry import engine
from ..runners.runner import shapes_of
from ..study.baselines import QUICK_REFERENCE, Configured
from ..study.counterpart import with_opinions
from ..study.misreading import why_misread
from ..study.study import Study
from ..study.workload import Workload
from ..support.errors import Error
from ..support.progress import Progress, portion
from . import rewrites
from .outcome import Outcome
from .saving import discard, drafted

_TIMING_SECONDS = 1.5


def target_config(config: Config | None) -> Config:
    """Returns the user's configuration, or by default ncnn on the CPU, or `cpu` if ncnn is not installed."""
    return config or Config((NCNN if engine(NCNN.name).devices() else CPU).name)


def study_of_original(original: Workload, repaired: Workload, config: Config) -> Study:
    """Returns a study whose baseline is the original in fp32, on the engine of `config`.

    Where ncnn would misread the original, our own engine computes what its file means. The `repaired` model stands in
    for an original that the engine rejects.
    """
    exact = replace(config, precision="fp32", weights="auto", mimic="auto")
    if exact.traits.is_ncnn and why_misread(original.under(exact), [shapes_of(repaired.dataset.first.arrays)]):
        exact = QUICK_REFERENCE
    try:
        spec = replace(repaired.spec, inputs=original.spec.inputs, blobs=repaired.blobs)
        original = replace(original, spec=spec, samples=repaired.dataset)
        baseline = Configured(original, exact)
        baseline.start(repaired.dataset.first.arrays)
    except Error:
        original, baseline = repaired, Configured(repaired, exact)
    return Study(original, baseline, repeated=True)


def measure_change(
    study: Study,
    original: Workload,
    changed: Workload,
    rewritten: Rewritten,
    config: Config,
    limits: Sequence[Limit],
    progress: Progress,
) -> Outcome:
    """Runs the changed model beside the original under `config`, and holds it to the limits."""
    before, after = study.measure([original, changed], config, _TIMING_SECONDS, portion(progress, 0, 0.8))
    after = with_opinions(study, changed.under(config), after, portion(progress, 0.8, 1))
    warnings = [f"{reason} It is left out." for reason in after.unreadable.values()]
    unguarded = {key: value for key, value in after.metrics.items() if all(limit.key != key for limit in limits)}
    if poor_metrics(unguarded) and not (after.seeded or on_outputs(limits)):
        warnings.append(f"The answers change visibly: {metrics_text(unguarded)}. A limit on that would keep them.")
    return Outcome(
        headline="",
        before=before,
        after=after,
        verdicts=tuple(verdicts(after, limits)),
        spec=changed.spec,
        places=rewritten.places,
        steps=rewritten.steps,
        warnings=tuple(warnings),
        workload=changed,
    )


def check_as_draft(
    study: Study, rewritten: Rewritten, config: Config, limits: Sequence[Limit], mark: str, progress: Progress
) -> Outcome:
    """Writes a model with new weights as a draft, and measures the draft beside the original."""
    original, model = study.workload, rewritten.model
    if rewritten.steps or original.model.is_seeded:  # otherwise the new files are the old ones, byte for byte
        model = replace(model, source=b"", weights_path=None)
    draft = drafted(original.with_model(model), mark)
    is_misread = config.traits.is_ncnn and not study.baseline.config.traits.is_ncnn
    before = original.with_model(rewrites.repair(original.spec.blobs)(original.model).model) if is_misread else original
    try:
        outcome = measure_change(study, before, draft, rewritten, config, limits, progress)
    except BaseException:
        discard(draft)
        raise
    warnings = list(outcome.warnings)
    if is_misread:
        warnings.append("ncnn rejects or misreads the original, so the figures before are those of its repair.")
    if original.model.is_seeded:
        warnings.append("The written weights are seeded ones: they serve for timing, and are not a trained model's.")
    if not engine(NCNN.name).devices() and not config.traits.is_ncnn:
        warnings.append("To check the written files in real ncnn: pip install ncnn")
    return replace(
        outcome,
        before=replace(outcome.before, info=original.info),
        verified=config.traits.is_ncnn or None,
        verification="The written files ran in real ncnn." if config.traits.is_ncnn else "Not run in real ncnn.",
        warnings=tuple(warnings),
    )


def with_rounding_checked(study: Study, outcome: Outcome, has_halved_weights: bool = False) -> Outcome:
    """Adds a failed verdict if the changed model differs from the original, in fp32, by more than rounding."""
    assert outcome.workload
    exact, layers = study.baseline.config, outcome.workload.model.layers
    run = outcome.after if outcome.after.config == str(exact) else study.score(outcome.workload.under(exact))
    if run.unjudged:  # nothing may have been detected, but the plain tensors can still be compared
        old, new = study.workload.before_answers(), outcome.workload.before_answers()
        with Study(old, Configured(old, exact)) as plain:
            run = plain.score(new.under(exact))
    is_quantized = any(layer.op and layer.op.quantizes for layer in layers)
    format = number_format([replace(exact, weights="fp16") if has_halved_weights else exact], is_quantized)
    return replace(outcome, verdicts=(*outcome.verdicts, *unmet_by_rewrite(run, limits_of(ROUNDING[format]))))


def pointing_to_tune(outcome: Outcome) -> Outcome:
    """Adds the advice to tune, if the changed model is no faster."""
    if not outcome.is_no_faster:
        return outcome
    return replace(outcome, advice="To gain speed, `layerscope tune` keeps only the changes that are measured to help.")


def deliver(outcome: Outcome, original: Workload, out: str | None) -> Outcome:
    """Saves a model that reached its limits to `out`. Without `out`, its draft stays for the user to save later."""
    changed = outcome.workload
    assert changed
    is_draft = changed.spec.path != original.spec.path
    if outcome.reached and out is None:
        spec = replace(changed.spec, blobs=original.spec.blobs)
        return replace(outcome, spec=spec, original=_as_baseline(original, changed) if is_draft else "")
    try:
        saved = outcome.save(out) if outcome.reached and out else None
    finally:
        if is_draft:
            discard(changed)
    if saved is None:
        return replace(outcome, spec=original.spec, workload=original)
    spec = replace(changed.spec, path=os.path.abspath(saved.path), weights=saved.weights, masks=(), origin=None)
    return replace(outcome, spec=spec, saved=saved, warnings=(*outcome.warnings, *saved.warnings), workload=None)


def _as_baseline(original: Workload, draft: Workload) -> str:
    """Returns a path that opens the original as a baseline. It is a copy if the weights are not beside the graph."""
    model = original.model
    if model.source and model.weights_path in (None, *weights_beside(model.path)):
        return str(model.path.absolute())
    return str(write_model(model, Path(draft.spec.path).with_name("original.param"))[0])
