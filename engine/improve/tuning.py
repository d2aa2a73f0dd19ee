"""Times what the tuner's rules propose, and keeps what is clearly faster and as accurate."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from math import isfinite
from statistics import median

from ..config import CPU, Config
from ..judge.limits import Limit, unmet_by_rewrite
from ..model.rewrite import Rewritten
from ..model.shapes import infer
from ..results.change import paired_change
from ..runners.runner import shapes_of
from ..study.baselines import Configured
from ..study.study import Entry, Study
from ..study.workload import Workload
from ..support.errors import Error
from ..support.phrases import listed
from ..support.progress import Progress
from ..support.units import format_bytes, format_time
from .optimizer.draft import Draft
from .optimizer.extents import proven_extents
from .racing import Races, Undecided
from .search import Choices, Search
from .tuner import applied, proposals
from .tuner.proposal import Proposal

_LEAST_SHARE = 0.004  # of the model's time, that a proposal's layers must take for it to be tried
_LEAST_GAIN = 0.001  # of the model's time
_CHECKED_INPUTS = 3
_MOST_CHECKS = 16  # in a round, to tell the harmful proposals from the others
_IN_FP16 = Config(CPU.name, "fp16a")  # it follows ncnn's Arm kernels
_SAME_ERROR = 1e-4  # of sums in another order, in fp32
_ERROR_SPREAD = 1.25  # by which another order alone moves the error of 16 bits
_MOST_NAMES = 3

Gains = dict[Proposal, float]
"""The milliseconds that each proposal saves."""


class Tuner:
    """Makes a model faster in rounds. Each times all new proposals, and applies the best that do not overlap."""

    def __init__(self, races: Races, workload: Workload, kept: Sequence[str], config: Config) -> None:
        """Starts from the workload's model, whose `kept` blobs stay as they are."""
        self._races, self._workload, self._kept, self._config = races, workload, kept, config
        self._result = Rewritten.unchanged(workload.model)
        self._rejected: set[Hashable] = set()
        self._gains: Gains = {}
        self._limits: dict[Config, list[Limit]] = {}

    @property
    def result(self) -> Rewritten:
        """The fastest model so far, with a sentence for each kind of change."""
        by_rule: dict[str, Gains] = defaultdict(dict)
        for proposal, gain in sorted(self._gains.items(), key=lambda pair: -pair[1]):
            by_rule[proposal.sentence][proposal] = gain
        ranked = sorted(by_rule.values(), key=lambda gains: -sum(gains.values()))
        return replace(self._result, steps=tuple(map(_described, ranked)))

    def run(self, progress: Progress) -> None:
        """Improves `result` until nothing more is faster. If it raises `Undecided`, `result` has what was found."""
        dataset = self._workload.dataset
        few = dataset.select(list(dict.fromkeys([dataset.first.name, *dataset.names]))[:_CHECKED_INPUTS])
        plain = replace(self._workload.before_answers(), samples=few)
        with Study(plain, Configured(plain, replace(self._config, precision="fp32")), repeated=True) as study:
            while self._round(study, progress):
                pass

    def _round(self, study: Study, progress: Progress) -> bool:
        """Returns whether any proposal was faster."""
        model, gains = self._result.model, Gains()
        shapes = {blob: x for blob, x in shapes_of(study.dataset.first.arrays).items() if blob in model.inputs}
        draft = Draft(model, self._kept, proven_extents(model, infer(model, shapes).shapes))
        try:
            self._measure(draft, gains, progress)
        except Undecided:
            self._keep(study, draft, gains)
            raise
        self._keep(study, draft, gains)
        return bool(gains)

    def _measure(self, draft: Draft, gains: Gains, progress: Progress) -> None:
        """Adds the proposals that are clearly faster to `gains`, beginning with those for the slowest layers.

        Proposals that lie apart are timed in one model, each by the clocks of its own layers and of their readers.
        """
        races, base = self._races, applied(draft, [])
        fresh = [x for x in proposals(draft, self._config) if x.key not in self._rejected]
        with races.entered(base.model, self._config) as before:
            races.run([before], lambda *_: progress("Finding the slow layers", 0), by_layer=True, length=0.5)
            costs = {x: median(races.times_of(before, _places(base, (old.index for old in x.old)))) for x in fresh}
            worth_it = [x for x in fresh if costs[x] >= _LEAST_SHARE * before.run.time_ms]
            waiting = sorted(worth_it, key=lambda proposal: -costs[proposal])
            while waiting:
                batch = _apart(draft, waiting) if races.has_clocks(before) else waiting[:1]
                waiting = [proposal for proposal in waiting if proposal not in batch]
                found = self._race(draft, base, before, batch, progress)
                self._rejected.update(proposal.key for proposal in batch if proposal not in found)
                gains |= found

    def _race(self, draft: Draft, base: Rewritten, before: Entry, batch: list[Proposal], progress: Progress) -> Gains:
        races, trial, gains = self._races, applied(draft, batch), Gains()
        try:
            with races.entered(trial.model, self._config) as after:
                races.run([before, after], lambda *_: progress("Timing other spellings", 0), by_layer=True)
                for proposal in batch if races.has_clocks(before) == races.has_clocks(after) else ():
                    near = _neighbourhood(draft, proposal)
                    old, new = races.times_of(before, _places(base, near)), races.times_of(after, _places(trial, near))
                    change = paired_change(old.tolist(), new.tolist())
                    gain = median(old) * (1 - (change.ratio or 1))
                    if change.is_gain and gain >= _LEAST_GAIN * before.run.time_ms:
                        gains[proposal] = gain
        except Error:  # this ncnn lacks a layer type, or fails on one of the proposals
            for half in (batch[::2], batch[1::2]) if len(batch) > 1 else ():
                gains |= self._race(draft, base, before, half, progress)
        return gains

    def _keep(self, study: Study, draft: Draft, gains: Gains) -> None:
        """Applies the best proposals that do not overlap, less those that change the outputs or harm fp16."""
        best = _apart(draft, sorted(gains, key=lambda proposal: -gains[proposal]), with_readers=False)

        def without(dropped: Choices) -> list[Proposal]:
            return [proposal for number, proposal in enumerate(best) if number not in dropped]

        def passes(dropped: Choices) -> bool:
            if (key := frozenset(dropped)) not in verdicts:
                verdicts[key] = not without(dropped) or self._is_as_accurate(study, applied(draft, without(dropped)))
            return verdicts[key]

        numbers, verdicts = range(len(best))[::-1], dict[frozenset[int], bool]()
        search = Search([dict.fromkeys(numbers, 1)], passes, may_trim=lambda: len(verdicts) < _MOST_CHECKS)
        chosen = without(search.extended({}, numbers) or {})
        self._rejected.update(proposal.key for proposal in best)  # no change is made twice, so the rounds end
        if chosen:
            self._result = self._result.then(lambda _: applied(draft, chosen))
            self._gains |= {proposal: gains[proposal] for proposal in chosen}

    def _is_as_accurate(self, study: Study, trial: Rewritten) -> bool:
        """Whether the trial's error is that of the model it began with, under the configuration and in fp16."""
        if not self._limits:
            for config in (self._config, _IN_FP16):
                with suppress(Error):  # then there is nothing to keep
                    if isfinite(error := study.score(study.workload.under(config)).error):
                        self._limits[config] = [Limit("output_error", max(_SAME_ERROR, _ERROR_SPREAD * error))]
        try:
            return not any(
                unmet_by_rewrite(study.score_model(trial.model, config), limits)
                for config, limits in self._limits.items()
            )
        except Error:
            return False


def _neighbourhood(draft: Draft, proposal: Proposal) -> set[int]:
    """Returns the layers whose time a proposal changes: its own, and their readers, where ncnn converts a blob."""
    readers = (reader for layer in proposal.old for blob in layer.outputs for reader in draft.readers(blob))
    return {layer.index for layer in (*proposal.old, *readers)}


def _apart(draft: Draft, ranked: Iterable[Proposal], with_readers: bool = True) -> list[Proposal]:
    """Returns the proposals that share no layer with an earlier one."""
    taken, chosen = set[int](), []
    for proposal in ranked:
        layers = _neighbourhood(draft, proposal) if with_readers else {layer.index for layer in proposal.old}
        if taken.isdisjoint(layers):
            taken |= layers
            chosen.append(proposal)
    return chosen


def _places(rewritten: Rewritten, layers: Iterable[int]) -> set[int]:
    return {place for index in layers for place in rewritten.places[index]}


def _described(gains: Gains) -> str:
    """Says what the proposals of one rule gained and cost."""
    names = [next((x for x in proposal.old if x.blocks), proposal.old[0]).name for proposal in gains]
    text = f"{next(iter(gains)).sentence}, at {listed(list(dict.fromkeys(names)), _MOST_NAMES)}: "
    text += f"{format_time(sum(gains.values()))} less"
    if added := sum(proposal.added_weights for proposal in gains):
        text += f", with {format_bytes(4 * abs(added))} {'more' if added > 0 else 'less'} of fp32 weights"
    return f"{text}."
