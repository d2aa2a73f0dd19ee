"""Searches for the layer masks that bring a configuration within its limits, and verifies them in ncnn."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from ..config import NCNN, Config
from ..judge.limits import Limit, unmet
from ..measure.comparator import Visit
from ..model.rewrite import Rewritten
from ..runners.ncnn.loading import check_loads
from ..runners.ncnn.masks import options
from ..runners.ncnn.options import counterpart, whom
from ..study.counterpart import stand_ins, version_of, why_not_here
from ..study.study import Study
from ..support.errors import Error
from ..support.progress import Progress
from ..support.units import format_error
from . import rewrites
from .outcome import MaskedLayer
from .search import Choices, Search, Trials

_MARGIN = 2  # by which ncnn's error may exceed that of its imitation
_WALK_INFERENCES = 2  # each layer runs on its own inputs, and on the baseline's
_LEAST_TRIALS, _MOST_TRIALS = 24, 100
_MOST_LAYER_TRIALS = 100_000
"""Trials times layers, for each engine. Without a bound, the trials would grow with the square of the culprits."""


class MaskSearch:
    """Finds the masks that meet the limits on the chosen engine, and adds those that ncnn or its imitation needs."""

    def __init__(self, study: Study, config: Config, limits: Sequence[Limit], progress: Progress) -> None:
        self._study, self._model, self._config = study, study.workload.model, config
        self.own = Trials(study, config, self._builder(config), limits, progress)
        self._all = [self.own, *(self._under(other) for other in stand_ins(self._model, config) if other != config)]
        self._own_masks: Choices = {}  # what the chosen engine alone needs
        self._walks = 0
        self.was_cut_short = False

    def _under(self, config: Config) -> Trials:
        return replace(self.own, config=config, build=self._builder(config), runs={})

    def _builder(self, config: Config) -> Callable[[Choices], Rewritten]:
        """Only ncnn reads the graph's bytes, and editing those of a large graph takes longer than a trial."""
        model = self._model if config.traits.is_ncnn else replace(self._model, source=b"")
        return lambda masks: rewrites.mask(self._config, masks)(model)

    def masked(self, masks: Choices) -> Rewritten:
        return rewrites.mask(self._config, masks)(self._model)

    @property
    def inferences(self) -> int:
        passes = sum(len(trials.runs) for trials in self._all) + _WALK_INFERENCES * self._walks
        return passes * len(self._study.dataset)

    def find(self) -> Choices | None:
        """Returns masks that meet the limits on the chosen engine, or None. `verify` checks them in ncnn."""
        if (masks := self._extended({}, [self.own])) is None:
            return None
        self._own_masks = masks
        for count in range(2, len(self._all) + 1):
            with suppress(Error):
                masks = self._extended(masks, self._all[:count]) or masks
        return masks

    def best(self) -> Choices:
        """Returns the masks with the least error among those that were tried."""
        return min(map(dict, self.own.runs), key=lambda masks: self.own.run(masks).error, default={})

    def _extended(self, start: Choices, engines: list[Trials]) -> Choices | None:
        """Returns `start` plus the masks that are needed to pass on all `engines`, or None if none are found."""
        halved = [replace(x, bound=x.bound / _MARGIN) for x in self.own.limits if x.key == "output_error"]

        def passes(masks: Choices) -> bool:
            return all(trials.passes(masks) for trials in reversed(engines))

        def has_room(masks: Choices) -> bool:
            return passes(masks) and not any(unmet(x.run(masks), halved) for x in engines if x.config.mimics)

        def may_trim() -> bool:
            return len(engines[-1].runs) < last_trial

        if passes(start):
            return start
        allowance = min(max(_LEAST_TRIALS, _MOST_LAYER_TRIALS // len(self._model.layers)), _MOST_TRIALS)
        last_trial, suspects = len(engines[-1].runs) + allowance, self._suspects(engines[-1].config, start)
        for test in (has_room, passes):
            if found := Search(options(self._model, self._config), test, may_trim).extended(start, suspects):
                self.was_cut_short |= not may_trim()
                return found
        return None

    def _suspects(self, config: Config, masks: Choices) -> list[int]:
        """Returns the indices of the original's layers that run, those with the largest own error first."""
        self._walks += 1
        masked, errors = self.own.build(masks), dict[int, float]()
        old = {places[-1]: index for index, places in masked.places.items()}

        def observe(visit: Visit) -> None:
            if (index := old.get(visit.layer.index)) is not None:
                errors[index] = max(errors.get(index, 0), *(own.rel_error for own in visit.alone.values()), 0)

        self._study.walk(self._study.workload.with_model(masked.model), config, observe)
        return sorted(errors, key=lambda index: -errors[index])

    def described(self, masks: Choices) -> tuple[MaskedLayer, ...]:
        """Lists the layers that the masks change."""
        masked, found = self.own.build(masks), []
        for index, places in masked.places.items():
            *new, layer = (masked.model.layers[place] for place in places)
            old_mask = self._model.layers[index].mask
            if new or layer.mask != old_mask:
                for_ncnn = index not in self._own_masks or layer.mask != old_mask | self._own_masks[index]
                widened = tuple(x.inputs[0] for x in new)
                found.append(MaskedLayer(layer.index, layer.type, layer.name, layer.mask, for_ncnn, widened))
        return tuple(found)

    def verify(self, masks: Choices) -> tuple[bool | None, str]:
        """Runs the masked graph in real ncnn. Returns whether it passed, or None if untried, and a sentence."""
        real = loader = next((trials for trials in self._all if trials.config.traits.is_ncnn), None)
        if real is None and not why_not_here(Config(NCNN.name)):
            loader = self._under(Config(NCNN.name))
        try:
            doubt = check_loads(self.masked(masks).model, loader.config) if loader else ""
            for trials in filter(None, [*self._all, loader]):
                if missed := trials.missed(masks):
                    return False, f"{_about(trials)}, {missed[0]}"
        except Error as failure:
            return False, f"It fails in real ncnn: {str(failure).rstrip('.')}."
        others = [trials for trials in [*self._all[1:], loader] if trials and trials is not real]
        more = "".join(f" {_about(x)}, the error is {format_error(x.run(masks).error)}." for x in others)
        if real is None:
            loads = " ncnn loads the file." if loader and not doubt else ""
            reason = why_not_here(counterpart(self._config))
            return None, f"Not verified in {self._config.precision}: {reason}.{loads}{more}"
        error = format_error(real.run(masks).error)
        if doubt:
            return None, f"Not verified: {doubt}. {_about(real)}, the error of a tidied graph is {error}.{more}"
        if masks and not self.described({}):  # a model that came with masks which do not work could crash ncnn
            with suppress(Error):
                error += f", from {format_error(real.run({}).error)} without the masks"
        return True, f"Verified in ncnn {version_of(real.config)} ({real.config}): error {error}.{more}"


def _about(trials: Trials) -> str:
    return whom(trials.config, version_of(trials.config))
