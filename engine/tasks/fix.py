"""Finds the fewest and cheapest masks that bring a configuration's error under a limit, here and in real ncnn."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import median
from typing import Any, TypeVar

from ..config import Config
from ..measure.difference import count_nonfinite
from ..measure.turns import take_turns
from ..model.checks import resolve_blobs
from ..model.graph import Model
from ..model.spec import InputSpec, Spec
from ..results.outcomes import Fix, MaskedLayer, Measure, Verification
from ..runners.devices import devices_of
from ..runners.ncnn.masks import Masks, choices, completed, target, unworkable, widens
from ..runners.ncnn.options import counterpart
from ..runners.runner import Blobs
from ..support.errors import Error, InputError
from ..support.isolation import apart
from ..support.progress import Progress, portion, silent
from ..support.units import format_error
from .saving import check_destination, write_masked
from .search import grow, prune
from .trial import Survey, Trial, infer_once
from .workload import open_inputs, open_model

T = TypeVar("T")

_TIMING_SECONDS = 1.0
_WALK_INFERENCES = 2  # each layer runs on its own inputs, and on the baseline's


def fix(
    spec: Spec,
    config: str,
    max_error: float,
    out: str | None = None,
    *,
    more_inputs: Sequence[tuple[InputSpec, ...]] = (),
    baseline: str = "reference",
    progress: Progress = silent,
) -> Fix:
    """Judges the spec's blobs on its inputs, and on each of `more_inputs` laid over those.

    If the limit is reached, the masked graph is written to `out`.
    """
    parsed, teacher = Config.parse(config), Config.parse(baseline)
    if not 0 <= max_error < math.inf:
        raise InputError(f"The limit of the error is a finite number from 0 up, such as 0.01, not {max_error}.")
    if parsed.engine == "reference":
        raise InputError("Masks change nothing on the reference. Fix a configuration such as vulkan,precision=fp16a.")
    model = open_model(spec, progress)
    if out is not None:
        check_destination(model, replace(spec, inputs=sum(more_inputs, spec.inputs)), out)
    inputs = tuple(open_inputs(model, replace(spec, inputs=(*spec.inputs, *more))) for more in [(), *more_inputs])
    progress("Running the baseline", 0)
    expected = tuple(infer_once(model, teacher, arrays, spec.blobs) for arrays in inputs)
    trial = Trial(spec, parsed, teacher, inputs, expected)
    search = _Search(model, trial, max_error, portion(progress, 0.05, 0.85))
    found = search.run()
    masks = search.own.best() if found is None else found
    before, after = _measure(search.own, masks, portion(progress, 0.85, 0.95))
    written = {index: model.layers[index].mask | mask for index, mask in sorted((found or {}).items())}
    result = Fix(
        config=str(parsed),
        device=search.own.device,
        target=target(parsed),
        max_error=max_error,
        reached=found is not None,
        masks=tuple(
            MaskedLayer(index, model.layers[index].type, model.layers[index].name, mask, search.is_for_ncnn(index))
            for index, mask in written.items()
        ),
        spec=replace(spec, masks=tuple(sorted((dict(spec.masks) | written).items()))),
        before=before,
        after=after,
        inferences=search.inferences,
        warnings=(*_baseline_warnings(expected), *_mask_warnings(model.with_masks(written), parsed, masks)),
    )
    if found is None:
        return result
    saved = None if out is None else write_masked(model.with_masks(written), spec, out)
    progress("Verifying in ncnn", 0.95)
    file = replace(spec, path=saved.path, weights=saved.weights, masks=()) if saved and saved.weights else None
    warnings = (*result.warnings, *(saved.warnings if saved else ()))
    return replace(result, saved=saved, verification=search.verify(found, file), warnings=warnings)


class _Judge:
    """One engine's verdicts on masks. It tries no set twice."""

    def __init__(self, trial: Trial, limit: float, tick: Callable[[Config, int], None], isolated: bool = False) -> None:
        self.trial, self.device = trial, ""
        self._limit, self._tick, self._isolated = limit, tick, isolated
        self._errors: dict[frozenset[tuple[int, int]], float] = {}

    def _call(self, inferences: int, function: Callable[..., T], *arguments: Any) -> T:
        self._tick(self.trial.config, inferences * len(self.trial.inputs))
        return apart(function, *arguments) if self._isolated else function(*arguments)

    def error(self, masks: Masks) -> float:
        if (key := frozenset(masks.items())) not in self._errors:
            self._errors[key] = self._call(1, self.trial.error, masks)
        return self._errors[key]

    def passes(self, masks: Masks) -> bool:
        return self.error(masks) <= self._limit

    def survey(self, masks: Masks) -> Survey:
        return self._call(_WALK_INFERENCES, self.trial.survey, masks)

    def best(self) -> Masks:
        return dict(min(self._errors, key=self._errors.__getitem__))


class _Search:
    """Searches on the chosen engine, then adds what real ncnn needs besides, then drops what neither needs."""

    def __init__(self, model: Model, trial: Trial, limit: float, progress: Progress) -> None:
        self.inferences = 0
        self._model, self._config, self._limit, self._progress = model, trial.config, limit, progress
        self._choices = choices(trial.config)
        self._carriers: frozenset[int] = frozenset()
        self._chosen: Masks = {}  # on the chosen engine alone
        self._masks: Masks = {}
        self.own = self._peer = _Judge(trial, limit, self._tick)
        self._no_peer = ""
        if not trial.config.engine.startswith("ncnn"):
            self._peer = _Judge(replace(trial, config=counterpart(trial.config)), limit, self._tick, isolated=True)
            missing = "the package is not installed. Add it with: pip install ncnn"
            self._no_peer = _lacked_precision(self._peer.trial.config) if devices_of("ncnn") else missing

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
        needed = self._model.ancestors(resolve_blobs(self._model, judge.trial.spec.blobs))
        suspects = sorted(needed, key=lambda layer: -survey.own_errors.get(layer.index, 0))
        grown = grow(start, suspects, self._choices, lambda masks: judge.passes(finished(masks)))
        return None if grown is None else finished(grown)

    def _prune(self, masks: Masks, *judges: _Judge, complete: bool = True) -> Masks:
        def passes(trial: Masks) -> bool:
            return (not complete or self._complete(trial) == trial) and all(judge.passes(trial) for judge in judges)

        return prune(self._model, masks, self._choices, passes)

    def is_for_ncnn(self, index: int) -> bool:
        return self._masks[index] != self._chosen.get(index)

    def verify(self, masks: Masks, file: Spec | None) -> Verification:
        """`file` is the written graph. Without one, ncnn is given the same bytes in a temporary file."""
        trial = self._peer.trial
        name, reason = str(trial.config), self._no_peer
        try:
            if not reason:
                error = apart(replace(trial, spec=file).error, {}) if file else self._peer.error(masks)
                # Masks that the model came with may be the very ones that crash ncnn.
                return _verdict(name, None if self._complete({}) else self._peer.error({}), error, self._limit)
            if _lacked_precision(trial.config):
                plain = replace(trial, spec=file or trial.spec, config=replace(trial.config, precision="fp32"))
                error = apart(plain.error, {} if file else masks)
                reason += f". In fp32, it loads the file and gives an error of {format_error(error)}"
        except Error as failure:
            reason = str(failure)
        return Verification(f"Not verified in real ncnn ({name}): {reason.rstrip('.')}.")


def _lacked_precision(config: Config) -> str:
    """Why ncnn cannot store blobs so on this processor, if it cannot."""
    devices = [] if config.on_gpu else devices_of("ncnn")
    return "".join(device.lacks.get(f"precision={config.precision}", "") for device in devices)


def _verdict(config: str, before: float | None, error: float, limit: float) -> Verification:
    version = devices_of("ncnn")[0].details["ncnn"]
    start = "Verified" if error <= limit else "Still over the limit"
    was = "" if before in (None, error) else f", from {format_error(before or 0)} without the masks"
    text = f"{start} in ncnn {version} ({config}): error {format_error(error)}{was}."
    return Verification(text, error <= limit)


def _measure(judge: _Judge, masks: Masks, progress: Progress) -> tuple[Measure, Measure]:
    trial = judge.trial
    inputs = trial.inputs[0]
    with trial.prepare({}, inputs, walk_only=False) as plain, trial.prepare(masks, inputs, walk_only=False) as masked:
        judge.device = plain.device.name
        for runner in (plain, masked):
            runner.run(inputs)
        before, after = take_turns([plain, masked], inputs, _TIMING_SECONDS, progress)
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
    if unworkable(model, config.on_cpu()):
        return [
            "Load this file only with Vulkan on, or with 16-bit storage off: ncnn's CPU engine would misread the "
            "masked layers' inputs."
        ]
    return []
