"""Brings a configuration within its limits with the fewest and cheapest layer masks."""

from dataclasses import replace

from ..config import NO_BASELINE
from ..formats.edit import edited
from ..improve import rewrites
from ..improve.checking import deliver, measure_change
from ..improve.masking import MaskSearch
from ..improve.outcome import Outcome
from ..improve.saving import check_destination, drafted, graph_for
from ..judge.limits import limits_of, on_outputs, verdicts
from ..model.hints import deleting_hints
from ..runners.ncnn.options import target
from ..study.baselines import open_baseline
from ..study.probes import int8_error, with_int8_error
from ..study.study import Study
from ..study.workload import Workload
from ..support.collecting import full_collections_paused
from ..support.errors import InputError
from ..support.phrases import counted
from ..support.progress import Progress, portion
from .requests import Fix

_HINTS_DELETED = "The shape hints were deleted, since they do not fit this input."


@full_collections_paused()
def fix(request: Fix, workload: Workload, progress: Progress) -> Outcome:
    """Searches for masks, and writes the cured model to the request's `out` if it holds in ncnn too."""
    config, limits = request.config, limits_of(request.max_error, request.required)
    if not (of_outputs := on_outputs(limits)):
        raise InputError('fix needs a limit on the outputs, such as --max-error 0.01 or --require "psnr_db>=40".')
    if config.traits.is_reference:
        raise InputError("Masks change nothing on the reference. Fix a configuration such as vulkan,precision=fp16a.")
    if request.baseline == NO_BASELINE:
        raise InputError("There is no error to go by without a baseline.")
    if request.out is not None:
        check_destination(workload, request.out, new_weights=False)
    tidied, warnings = _tidied(workload, request.out)
    steps = (_HINTS_DELETED,) if workload.info.stale_hints and tidied is not workload else ()
    with Study(tidied, open_baseline(workload, request.baseline), repeated=True) as study:
        search = MaskSearch(study, config, of_outputs, portion(progress, 0, 0.8))
        found = search.find() if study.can_judge(of_outputs) else None
        masks = search.best() if found is None else found
        cured, masked = search.masked(masks), search.described(masks)
        changed = tidied.with_model(cured.model)
        if len(cured.model.layers) > len(workload.model.layers):  # a spec can carry masks, but no new layers
            changed = drafted(changed, "fixed")
        before = workload if steps and not warnings else tidied
        unmasked = before.with_model(rewrites.mask(config, {})(before.model).model)  # its own masks may crash ncnn
        outcome = measure_change(study, unmasked, changed, cured, config, limits, portion(progress, 0.8, 0.95))
        after = with_int8_error(outcome.after, int8_error(workload))
        outcome = replace(outcome, after=after, verdicts=tuple(verdicts(after, limits)), steps=steps)
        if found is not None:
            progress("Verifying in ncnn", 0.95)
            verified, verification = search.verify(found)
            outcome = replace(outcome, masks=masked, verified=verified, verification=verification)
    if search.was_cut_short:
        warnings.append("The search was cut short after many trials, so fewer masks may do.")
    if not outcome.reached:
        headline = f"No cure was found for {target(config)}."
    elif masked:
        count = counted(len(masked), "layer")
        headline = f"Masked {count} for {target(config)}, found in {search.inferences} inferences:"
    else:
        headline = "No mask is needed."
    outcome = replace(outcome, headline=headline, warnings=(*warnings, *outcome.warnings))
    return deliver(outcome, workload, request.out)


def _tidied(workload: Workload, out: str | None) -> tuple[Workload, list[str]]:
    """Returns the workload with its graph repaired and stale shape hints deleted, as it will be saved, and warnings."""
    model = workload.model
    if not model.source:
        return workload, []
    source, warnings = graph_for(model, out)
    if workload.info.stale_hints:
        source = edited(replace(model, source=source), deleting_hints(model))
    elif not warnings:
        return workload, []
    return drafted(replace(workload, model=replace(model, source=source), samples=workload.dataset), "fixed"), warnings
