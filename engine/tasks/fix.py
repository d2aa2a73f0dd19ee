"""Finds the fewest and cheapest masks that bring a configuration's error under a limit, here and in real ncnn."""

import math
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ..config import DEFAULT_BASELINE, NO_BASELINE, Config
from ..improve.saving import check_destination, graph_for, keep, mask_warnings, write_masked
from ..improve.search import grow, prune
from ..improve.trial import Candidate, Judge
from ..improve.verify import verify
from ..judge.limits import Limit, Unjudged, Verdict, limits_of, run_figures, trusted, unmet
from ..judge.outcomes import Fix, MaskedLayer, Measure, Saved
from ..measure.sampler import sample
from ..model.graph import Model
from ..runners.ncnn.masks import Masks, options, target
from ..runners.runner import Blobs
from ..study.baseline import open_baseline
from ..study.counterpart import stand_ins
from ..study.guards import judge_int8
from ..study.workload import Workload
from ..support.errors import Error, InputError
from ..support.progress import Progress, portion, silent
from ..support.shelf import Shelf
from .profile import profile

_MARGIN = 2  # by which ncnn's error may exceed that of its mimic
_LEAST_TRIALS, _MOST_TRIALS = 24, 100
_MOST_LAYER_TRIALS = 100_000
"""Trials times layers, for each engine. Without a bound, the trials would grow with the square of the culprits."""


def fix(workload: Workload, *arguments: Any, **options: Any) -> Fix:
    """The result of `cure` without the cured workload, which cannot be sent from the worker."""
    return cure(workload, *arguments, **options)[0]


def cure(
    workload: Workload,
    config: str,
    max_error: float | None,
    out: str | None = None,
    *,
    baseline: str | Model = DEFAULT_BASELINE,
    required: Sequence[Limit] = (),
    progress: Progress = silent,
) -> tuple[Fix, Workload]:
    """Judges the workload's blobs on each of its inputs. The cured model goes to `out` if it holds in ncnn too."""
    parsed, limits = Config.parse(config), tuple(x for x in limits_of(max_error, required) if x.is_of_outputs)
    if max_error is not None and not 0 <= max_error < math.inf:
        raise InputError(f"The limit of the error is a finite number from 0 up, such as 0.01, not {max_error}.")
    if not limits:
        raise InputError("fix needs a limit on the outputs, such as --max-error 0.01 or --require 'psnr_db>=40'.")
    if parsed.traits.is_reference:
        raise InputError("Masks change nothing on the reference. Fix a configuration such as vulkan,precision=fp16a.")
    if out is not None:
        check_destination(workload, out)
    progress("Running the baseline", 0)
    with open_baseline(workload, baseline) as against:
        expected = Shelf(map(against.required, workload.inputs()))
    source, repairs = graph_for(workload.model, out) if workload.model.source else (b"", [])
    tidied = workload.with_model(replace(workload.model, source=source))
    search = _Search(tidied, parsed, against.config, expected, limits, progress)
    unjudged = _unjudged(workload, expected, limits)
    found = None if unjudged else search.run()
    if found is not None and (ruined := judge_int8(workload, search.own.error(found))[1]):
        found, unjudged = None, unmet(limits, trusted({}, ruined))
    best = search.own.best() if found is None else found
    before, after, device = _measure(search.own, best, portion(progress, 0.85, 0.95))
    result = Fix(
        config=str(parsed),
        device=device,
        target=target(parsed),
        max_error=max_error,
        reached=found is not None,
        masks=(),
        spec=workload.spec,
        before=before,
        after=after,
        inferences=search.inferences,
        warnings=workload.left_out,
        verdicts=tuple(unjudged or search.own.missed(best)),
    )
    if found is None:
        return result, workload
    progress("Verifying in ncnn", 0.95)
    candidate = search.own.candidate(found)
    figures = dict(search.own.metrics(found).accuracy)
    if not all(limit.is_of_outputs for limit in required):
        figures = run_figures(profile(candidate.workload, config, NO_BASELINE)) | figures
    result = replace(
        result,
        masks=search.described(candidate),
        verification=verify(search.judges, found),
        verdicts=tuple(limit.judge(figures) for limit in required),
    )
    cured, saved = _delivered(candidate, out, result.holds)
    warnings = [*repairs, *search.warnings, *(saved.warnings if saved else ()), *mask_warnings(cured.model)]
    return replace(result, spec=cured.spec, saved=saved, warnings=(*workload.left_out, *warnings * result.holds)), cured


def _unjudged(workload: Workload, baseline: Iterable[Blobs], limits: Sequence[Limit]) -> list[Verdict]:
    """The limits that cannot be judged even for perfect outputs, as when the baseline detects nothing."""
    perfect = workload.metrics()
    for inputs, expected in zip(workload.inputs(), baseline, strict=True):
        perfect.add("", inputs, expected, expected)
    return [verdict for verdict in unmet(limits, perfect.accuracy) if isinstance(verdict.value, Unjudged)]


def _delivered(candidate: Candidate, out: str | None, holds: bool) -> tuple[Workload, Saved | None]:
    """A model with new layers needs a file for its spec to name: `out`, or else one in the cache."""
    cured = candidate.workload
    saved = write_masked(cured, out) if out is not None and holds else None
    if candidate.has_new_layers and saved:
        spec = replace(cured.spec, path=os.path.abspath(saved.path), weights=saved.weights, masks=())
        cured = cured.with_model(cured.model, spec)
    elif candidate.has_new_layers and cured.model.source and out is None:
        cured = keep(cured, "fixed")
    return cured, saved


class _Search:
    """Searches on the chosen engine, then adds what each stand-in for ncnn needs, and drops what none of them does."""

    def __init__(
        self,
        workload: Workload,
        config: Config,
        baseline: Config,
        expected: Shelf[Blobs],
        limits: tuple[Limit, ...],
        progress: Progress,
    ) -> None:
        self.inferences, self.warnings = 0, list[str]()
        self._model, self._progress = workload.model, portion(progress, 0.05, 0.85)
        self._options = options(self._model, config)
        self._chosen: Masks = {}  # on the chosen engine alone
        self.own = Judge(workload, config, config, baseline, expected, limits, self._tick)
        self.judges = [self.own, *(self.own.on(other) for other in stand_ins(self._model, config) if other != config)]

    def _tick(self, config: Config, inferences: int) -> None:
        self.inferences += inferences
        self._progress(f"Trying masks on {config.engine}", 1 - 0.95**self.inferences)

    def run(self) -> Masks | None:
        """None if no masks reach the limit on the chosen engine. Whether they hold in ncnn is for `verify` to say."""
        if (masks := self._extended({}, [self.own])) is None:
            return None
        self._chosen = masks
        for count in range(2, len(self.judges) + 1):
            with suppress(Error):
                masks = self._extended(masks, self.judges[:count]) or masks
        return masks

    def _extended(self, start: Masks, judges: list[Judge]) -> Masks | None:
        """`start`, with what it takes to pass the last of `judges` too. None if nothing does."""

        def passes(masks: Masks) -> bool:
            return all(judge.passes(masks) for judge in reversed(judges))

        def has_room(masks: Masks) -> bool:
            return passes(masks) and all(judge.error(masks) <= room for judge in judges if judge.config.mimics)

        if passes(start):
            return start
        room = min((x.bound / _MARGIN for x in self.own.limits if x.key == "output_error"), default=math.inf)
        spent, suspects, pruned = self._allowance(judges[-1]), judges[-1].suspects(start), None
        for test in (has_room, passes):
            if (grown := grow(start, suspects, self._options, test, spent)) is not None:
                pruned = prune(grown, self._options, test, spent)
                break
        if pruned and spent():
            self.warnings = ["The search was cut short after many trials, so fewer masks may do."]
        return pruned

    def _allowance(self, judge: Judge) -> Callable[[], bool]:
        """Returns a test of whether the judge has used up its trials."""
        last = judge.trials + min(max(_LEAST_TRIALS, _MOST_LAYER_TRIALS // len(self._model.layers)), _MOST_TRIALS)
        return lambda: judge.trials >= last

    def described(self, candidate: Candidate) -> tuple[MaskedLayer, ...]:
        layers, found = candidate.workload.model.layers, []
        for index, places in candidate.places.items():
            *new, layer = (layers[place] for place in places)
            if new or index in candidate.masks:
                for_ncnn = index not in self._chosen or candidate.masks[index] != self._chosen[index]
                widened = tuple(x.inputs[0] for x in new)
                found.append(MaskedLayer(layer.index, layer.type, layer.name, layer.mask, for_ncnn, widened))
        return tuple(found)


def _measure(judge: Judge, masks: Masks, progress: Progress) -> tuple[Measure, Measure, str]:
    """The error and the time without the masks and with them, and the device's name."""
    old, new = (judge.candidate(choice).workload for choice in ({}, masks))
    with old.prepare(judge.config) as plain, new.prepare(judge.config) as masked:
        timings, device = sample([plain, masked], old.first_input, progress=progress), plain.device.name
    before, after = (
        Measure(judge.error(choice), tuple(timing.samples_ms), timing.emulated)
        for choice, timing in zip(({}, masks), timings, strict=True)
    )
    return before, after, device
