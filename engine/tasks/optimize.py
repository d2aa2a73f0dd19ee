"""Makes a model that computes the same, repaired and with fewer layers."""

from dataclasses import replace

from ..improve import rewrites
from ..improve.checking import (
    check_as_draft,
    deliver,
    pointing_to_tune,
    study_of_original,
    target_config,
    with_rounding_checked,
)
from ..improve.outcome import Outcome
from ..improve.saving import check_destination
from ..judge.limits import limits_of, on_outputs
from ..model.rewrite import Rewritten
from ..runners.runner import shapes_of
from ..study.workload import Workload
from ..support.progress import Progress, portion
from .requests import Optimize


def optimize(request: Optimize, workload: Workload, progress: Progress) -> Outcome:
    """Repairs and simplifies the model. Unless the user limits the error, it may change only by rounding."""
    config, limits = target_config(request.config), limits_of(request.max_error, request.required)
    if request.out is not None:
        check_destination(workload, request.out, new_weights=True)
    progress("Optimizing", 0)
    result = Rewritten.unchanged(workload.model).then(rewrites.repair(workload.spec.blobs))
    repaired = workload.repaired_as(result.model)
    kept = repaired.kept_blobs
    if repaired.dataset.is_made_up:  # nothing may be detected in it
        repaired = repaired.before_answers()
    result = result.then(rewrites.simplify(shapes_of(repaired.dataset.first.arrays), kept))
    if request.halve_weights:
        result = result.then(rewrites.halve_weights)
    with study_of_original(workload, repaired, config) as study:
        outcome = check_as_draft(study, result, config, limits, "optimized", portion(progress, 0.2, 1))
        if not on_outputs(limits):
            outcome = with_rounding_checked(study, outcome, request.halve_weights)
    if not outcome.reached:
        headline = f"The optimized model misses its limits under {config}."
    else:
        headline = "Optimized:" if result.steps else "No rule applies to this model."
    return deliver(pointing_to_tune(replace(outcome, headline=headline)), workload, request.out)
