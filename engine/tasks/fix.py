"""Finds the fewest and cheapest masks that bring a configuration's error under a limit, here and in real ncnn."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import median
from typing import TypeVar

from ..config import DEFAULT_BASELINE, NCNN, Config
from ..measure.sampler import sample
from ..measure.statistics import count_nonfinite
from ..model.graph import Model
from ..model.spec import Spec
from ..results.outcomes import Fix, MaskedLayer, Measure, Verification
from ..runners.ncnn.masks import Masks, completed, options, target, unworkable, widens
from ..runners.ncnn.options import counterpart
from ..runners.registry import engine
from ..runners.runner import Blobs
from ..support.errors import Error, InputError
from ..support.process import Worker
from ..support.progress import Progress, portion, silent
from ..support.units import format_error
from .baseline import open_baseline
from .saving import check_destination, write_masked
from .search import grow, prune
from .trial import Survey, Trial
from .workload import Workload

T = TypeVar("T")

_WALK_INFERENCES = 2  # each layer runs on its own inputs, and on the baseline's


def fix(
    workload: Workload,
    config: str,
    max_error: float,
    out: str | None = None,
    *,
    baseline: str | Model = DEFAULT_BASELINE,
    progress: Progress = silent,
) -> Fix:
    """Judges the workload's blobs on each of its inputs. If the limit is reached, the masked graph goes to `out`."""
    parsed = Config.parse(config)
    if not 0 <= max_error < math.inf:
        raise InputError(f"The limit of the error is a finite number from 0 up, such as 0.01, not {max_error}.")
    if parsed.traits.is_reference:
        raise InputError("Masks change nothing on the reference. Fix a configuration such as vulkan,precision=fp16a.")
    if out is not None:
        check_destination(workload, out)
    progress("Running the baseline", 0)
    with open_baseline(workload, baseline) as against:
        trial = Trial(workload, parsed, against.config, tuple(map(against.required, workload.inputs())))
    with Worker() as worker:
        return _fix(_Search(trial, max_error, worker, portion(progress, 0.05, 0.85)), out, progress)


def _fix(search: "_Search", out: str | None, progress: Progress) -> Fix:
    trial = search.own.trial
    parsed, found = trial.config, search.run()
    masks = search.own.best() if found is None else found
    before, after = _measure(search.own, masks, portion(progress, 0.85, 0.95))
    cured = trial.masked(found or {})
    result = Fix(
        config=str(parsed),
        device=search.own.device,
        target=target(parsed),
        max_error=search.limit,
        reached=found is not None,
        masks=tuple(
            MaskedLayer(layer.index, layer.type, layer.name, layer.mask, search.is_for_ncnn(layer.index))
            for layer in cured.model.layers
            if layer.index in (found or {})
        ),
        spec=cured.spec,
        before=before,
        after=after,
        inferences=search.inferences,
        warnings=(*_baseline_warnings(trial.expected), *_mask_warnings(cured.model, parsed, masks)),
    )
    if found is None:
        return result
    saved = None if out is None else write_masked(cured, out)
    progress("Verifying in ncnn", 0.95)
    file = replace(cured.spec, path=saved.path, weights=saved.weights, masks=()) if saved and saved.weights else None
    warnings = (*result.warnings, *(saved.warnings if saved else ()))
    return replace(result, saved=saved, verification=search.verify(found, file), warnings=warnings)


class _Judge:
    """One engine's verdicts on masks. It tries no set twice."""

    def __init__(
        self, trial: Trial, limit: float, tick: Callable[[Config, int], None], worker: Worker | None = None
    ) -> None:
        self.trial, self.device = trial, ""
        self._limit, self._tick, self._worker = limit, tick, worker
        self._errors: dict[frozenset[tuple[int, int]], float] = {}

    def _call(self, inferences: int, method: Callable[[Trial, Masks], T], masks: Masks) -> T:
        self._tick(self.trial.config, inferences * len(self.trial.expected))
        return self.trial.apart(self._worker, method, masks) if self._worker else method(self.trial, masks)

    def error(self, masks: Masks) -> float:
        if (key := frozenset(masks.items())) not in self._errors:
            self._errors[key] = self._call(1, Trial.error, masks)
        return self._errors[key]

    def passes(self, masks: Masks) -> bool:
        return self.error(masks) <= self._limit

    def survey(self, masks: Masks) -> Survey:
        return self._call(_WALK_INFERENCES, Trial.survey, masks)

    def best(self) -> Masks:
        return dict(min(self._errors, key=self._errors.__getitem__))


class _Search:
    """Searches on the chosen engine, then adds what real ncnn needs besides, then drops what neither needs."""

    def __init__(self, trial: Trial, limit: float, worker: Worker, progress: Progress) -> None:
        self.inferences, self.limit = 0, limit
        self._model, self._config, self._worker, self._progress = trial.workload.model, trial.config, worker, progress
        self._options = options(self._model, trial.config)
        self._carriers: frozenset[int] = frozenset()
        self._chosen: Masks = {}  # on the chosen engine alone
        self._masks: Masks = {}
        self.own = self._peer = _Judge(trial, limit, self._tick)
        self._no_peer = ""
        if not trial.config.traits.is_ncnn:
            self._peer = _Judge(replace(trial, config=counterpart(trial.config)), limit, self._tick, worker)
            missing = "the package is not installed. Add it with: pip install ncnn"
            self._no_peer = _lacked_precision(self._peer.trial.config) if engine(NCNN.name).devices() else missing

    def _tick(self, config: Config, inferences: int) -> None:
        self.inferences += inferences
        self._progress(f"Trying masks on {config.engine}", 1 - 0.95**self.inferences)

    def _complete(self, masks: Masks) -> Masks:
        return completed(self._model, self._config, masks, self._carriers)

    def run(self) -> Masks | None:
        """None if no masks reach the limit."""
        own, in_ncnn = self.own, self.own is self._peer
        # Our engines take any masks, and so can tell which layers are to blame. ncnn may crash on incomplete ones.
        if (chosen := self._extend(own, {}, complete=in_ncnn)) is None:
            return None
        self._chosen = self._prune(chosen, own, complete=in_ncnn)
        if (masks := self._extend(own, self._chosen)) is None:
            return None
        self._masks = self._prune(masks, own)
        if not (in_ncnn or self._no_peer):
            try:
                if (more := self._extend(self._peer, self._masks)) is not None and own.passes(more):
                    self._masks = self._prune(more, own, self._peer)
            except Error as error:
                self._no_peer = str(error)
        return self._masks

    def _extend(self, judge: _Judge, start: Masks, complete: bool = True) -> Masks | None:
        def finished(masks: Masks) -> Masks:
            return self._complete(masks) if complete else masks

        if judge.passes(finished(start)):
            return finished(start)
        survey = judge.survey(finished(start))
        self._carriers |= survey.carriers
        suspects = sorted(survey.own_errors, key=lambda index: -survey.own_errors[index])
        grown = grow(start, suspects, self._options, lambda masks: judge.passes(finished(masks)))
        return None if grown is None else finished(grown)

    def _prune(self, masks: Masks, *judges: _Judge, complete: bool = True) -> Masks:
        def passes(trial: Masks) -> bool:
            return (not complete or self._complete(trial) == trial) and all(judge.passes(trial) for judge in judges)

        return prune(masks, self._options, passes)

    def is_for_ncnn(self, index: int) -> bool:
        return self._masks[index] != self._chosen.get(index)

    def verify(self, masks: Masks, file: Spec | None) -> Verification:
        """`file` is the written graph. Without one, ncnn is given the same bytes in a temporary file."""
        trial = self._peer.trial
        name, reason = str(trial.config), self._no_peer
        try:
            checked, added = (replace(trial, workload=Workload.open(file)), {}) if file else (trial, masks)
            if not reason:
                error = checked.apart(self._worker, Trial.error, added) if file else self._peer.error(masks)
                # Masks that the model came with may be the very ones that crash ncnn.
                return _verdict(name, None if self._complete({}) else self._peer.error({}), error, self.limit)
            if _lacked_precision(trial.config):
                plain = replace(checked, config=replace(trial.config, precision="fp32"))
                error = plain.apart(self._worker, Trial.error, added)
                reason += f". In fp32, it loads the file and gives an error of {format_error(error)}"
        except Error as failure:
            reason = str(failure)
        return Verification(f"Not verified in real ncnn ({name}): {reason.rstrip('.')}.")


def _lacked_precision(config: Config) -> str:
    """Why ncnn cannot store blobs so on this processor, if it cannot."""
    devices = [] if config.on_gpu else engine(NCNN.name).devices()
    return "".join(device.lacks.get(f"precision={config.precision}", "") for device in devices)


def _verdict(config: str, before: float | None, error: float, limit: float) -> Verification:
    version = engine(NCNN.name).devices()[0].details["ncnn"]
    start = "Verified" if error <= limit else "Still over the limit"
    was = "" if before in (None, error) else f", from {format_error(before or 0)} without the masks"
    text = f"{start} in ncnn {version} ({config}): error {format_error(error)}{was}."
    return Verification(text, error <= limit)


def _measure(judge: _Judge, masks: Masks, progress: Progress) -> tuple[Measure, Measure]:
    workload, config = judge.trial.workload, judge.trial.config
    with workload.prepare(config) as plain, judge.trial.masked(masks).prepare(config) as masked:
        judge.device = plain.device.name
        before, after = (tuple(x.samples_ms) for x in sample([plain, masked], workload.first_input, progress=progress))
    return Measure(judge.error({}), median(before), before), Measure(judge.error(masks), median(after), after)


def _baseline_warnings(expected: Sequence[Blobs]) -> list[str]:
    arrays = [values for outputs in expected for values in outputs.values()]
    if any(map(count_nonfinite, arrays)):
        return ["The baseline itself gives NaN or infinite values, which no mask can cure. Check the inputs."]
    if not any(values.any() for values in arrays):
        return [
            "The baseline's outputs are empty or all zero, so there was nothing to judge. "
            "Give an input in which the model finds something, or judge an earlier blob."
        ]
    return []


def _mask_warnings(model: Model, config: Config, masks: Masks) -> list[str]:
    if not any(widens(mask, config) for mask in masks.values()):
        return []
    if not config.on_gpu:
        return [
            "ncnn's CPU engine does not widen a 16-bit blob for a masked layer, so all layers before one that needs "
            "fp32 blobs are masked too. The file is not for ncnn's Vulkan engine: fix a Vulkan configuration for that."
        ]
    if unworkable(model, config.fallback()):
        return [
            "Load this file only with Vulkan on, or with 16-bit storage off: ncnn's CPU engine would misread the "
            "masked layers' inputs."
        ]
    return []
