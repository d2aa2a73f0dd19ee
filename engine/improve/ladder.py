"""The ever faster versions of a model, from the original up: by options, by int8, and by a smaller input."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from statistics import median
from typing import NamedTuple

from ..config import Config
from ..ir.tensor import format_shape
from ..judge.limits import Limit, unmet
from ..model.rewrite import Rewritten
from ..results.change import Change, change_between, paired_change
from ..results.metrics import metrics_text
from ..results.run import Run
from ..runners.ncnn.masks import unworkable
from ..study.alternatives import smaller_sizes, variants_of
from ..study.baselines import Configured
from ..study.study import Study
from ..support.errors import Error, InputError
from ..support.progress import Progress
from ..support.units import format_error, format_time
from .quantizing import Quantizer
from .racing import Races
from .search import Choices

_OPTIONS = "precision", "conv", "storage", "pack"  # by their effect. Threads and cores are the app's own affair
_INT8_RACES = 3  # a layer's time depends on which of its neighbours are in int8, so the choice is made again


@dataclass(frozen=True)
class Rung:
    """A model under a configuration, on inputs of one size."""

    name: str
    rewritten: Rewritten
    config: Config
    study: Study
    run: Run | None = None  # its accuracy, if it gives any up
    share: float = 1  # its time, as a share of the first rung's

    def line(self, first_ms: float) -> str:
        """Gives its time and accuracy, if the first rung takes `first_ms`."""
        parts = [f"{self.name}: {format_time(first_ms * self.share)}"]
        if self.run and not self.study.judge.other_answers:  # at another size, only the answers can be compared
            parts.append(f"Error {format_error(self.run.error)}")
        if self.run and self.run.metrics:
            parts.append(metrics_text(self.run.metrics))
        return ". ".join(parts) + "."


class Race(NamedTuple):
    """The runs of two rungs that were timed against each other, and the change from the first to the second."""

    before: Run
    after: Run
    change: Change


class Ladder(ExitStack):
    """Adds a rung for each step that is clearly faster and keeps the limits. `notes` tell of those that are not."""

    def __init__(self, races: Races, first: Rung, kept: tuple[str, ...], limits: Sequence[Limit]) -> None:
        super().__init__()
        self._races, self._study, self._kept, self._limits = races, first.study, kept, limits
        self.rungs, self.notes = [first], list[str]()

    @property
    def top(self) -> Rung:
        return self.rungs[-1]

    def race(self, old: Rung, new: Rung, progress: Progress, length: float = 1) -> Race:
        """Times two whole models: in turns, or one after the other if their inputs differ in size."""
        first, second = (self._races.on(rung.study) for rung in (old, new))
        with (
            first.entered(old.rewritten.model, old.config) as before,
            second.entered(new.rewritten.model, new.config) as after,
        ):
            if old.study is new.study:
                first.run([before, after], progress, length=length)
                return Race(before.run, after.run, paired_change(before.run.samples_ms, after.run.samples_ms))
            first.run([before], progress)
            second.run([after], progress)
            return Race(before.run, after.run, change_between(before.run, after.run))

    def try_options(self, progress: Progress) -> None:
        """Tries each option's other values, and takes the fastest that keeps the limits."""
        for key in _OPTIONS:
            top, rivals = self.top, list[Rung | None]()
            for config in variants_of(top.rewritten.model, top.config, key):
                rung = replace(top, name=f"With {key}={getattr(config, key)}", config=config)
                if not unworkable(top.rewritten.model, config):
                    with suppress(Error):  # this ncnn cannot run the model so
                        rivals.append(self._if_faster(rung, progress))
            for rung in sorted(filter(None, rivals), key=lambda rung: rung.share):
                if self._add(rung, [self._study], progress):
                    break

    def try_int8(self, progress: Progress) -> None:
        """Quantizes the layers that are faster in int8, less those that the limits need in float."""
        study, top = self._study, self.top
        calibrating, held = study.dataset.split_for_judging()
        if not held or any(study.dataset.first.arrays[blob].size for blob in study.dataset.first.made_up):
            self.notes.append("int8 was not tried: it needs a few dozen real inputs, such as a folder of photos.")
            return
        workload = study.workload.with_model(top.rewritten.model)
        rough, quantizer = Quantizer(workload, self._kept), Quantizer(workload, self._kept)
        with rough.study, quantizer.study:
            rough.calibrate_roughly(progress)  # times do not depend on the scales
            # Two roundings may be too much where one is not, so int8 is also tried in the first precision.
            for config in dict.fromkeys([top.config, replace(top.config, precision=self.rungs[0].config.precision)]):
                slow = self._slow_in_int8(rough, config, progress)
                if not self._in_int8(rough, slow, config, progress):
                    self.notes.append(f"int8 is no faster under {config}.")
                    continue
                if not quantizer.versions:
                    quantizer.calibrate(calibrating, progress)
                studies = [study.on(calibrating), study.on(held)]
                floats = quantizer.choose_floats(self._limits, studies, config, progress, slow)
                if (rung := self._in_int8(quantizer, floats, config, progress)) is None:
                    self.notes.append(f"Under {config}, the limits leave too few layers in int8 to gain by it.")
                elif self._add(rung, [study.on(held), study], progress):
                    return

    def _slow_in_int8(self, quantizer: Quantizer, config: Config, progress: Progress) -> Choices:
        """Returns the layers that are measured to be slower in int8."""
        races, slow = self._races, dict[int, int]()
        with races.entered(self.top.rewritten.model, config) as in_float:
            for _ in range(_INT8_RACES):
                with races.entered(quantizer.rewrite(slow).model, config) as in_int8:
                    races.run([in_float, in_int8], lambda *_: progress("Timing int8", 0), by_layer=True)
                    for index in quantizer.versions.keys() - slow.keys():
                        before, after = (median(races.times_of(entry, [index])) for entry in (in_float, in_int8))
                        if after >= before:
                            slow[index] = 1
        return slow

    def _in_int8(self, quantizer: Quantizer, floats: Choices, config: Config, progress: Progress) -> Rung | None:
        """Returns the top rung with all but the `floats` in int8, if that is faster."""
        top, count = self.top, len(quantizer.versions)
        if len(floats) == count:
            return None
        name = f"With int8 in {count - len(floats)} of {count} layers"
        if config != top.config:
            name += f", and precision={config.precision} again"
        rewritten = replace(top.rewritten, model=quantizer.rewrite(floats).model)  # every layer keeps its place
        return self._if_faster(Rung(name, rewritten, config, top.study), progress)

    def try_sizes(self, progress: Progress) -> None:
        """Tries ever smaller inputs, each on the highest rung whose answers keep the limits there."""
        study, workload = self._study, self._study.workload
        try:
            sizes = smaller_sizes(workload.model, study.dataset.first.arrays)
        except InputError:
            self.notes.append("No smaller input fits this model.")
            return
        answers = study.baseline_answers(progress)
        lossy, exact = [rung for rung in self.rungs if rung.run], [rung for rung in self.rungs if not rung.run]
        rungs = [*reversed(lossy), exact[-1]]
        for size in sizes:
            sized = workload.with_spec(replace(workload.spec, inputs=(*workload.spec.inputs, *size)))
            smaller = self.enter_context(Study(sized, Configured(sized, study.baseline.config), repeated=True))
            smaller.judge.other_answers, shape = answers, format_shape(size[0].shape or ())
            # A rung that misses the limits at one size is not tried at a smaller one.
            while missed := unmet(run := _scored(rungs[0], smaller, progress), self._limits):
                if not (rungs := rungs[1:]):
                    self.notes.append(f"At {shape}, {missed[0]}")
                    return
            rung = replace(rungs[0], name=f"{rungs[0].name}, at {shape}", study=smaller, run=run)
            if faster := self._if_faster(rung, progress):
                self.rungs.append(faster)

    def _if_faster(self, rung: Rung, progress: Progress) -> Rung | None:
        """Races a rung against the top one. Returns it with its share of the time, if it clearly wins."""
        change = self.race(self.top, rung, lambda *_: progress("Racing", 0)).change
        return replace(rung, share=self.top.share * change.ratio) if change.is_gain and change.ratio else None

    def _add(self, rung: Rung, studies: Sequence[Study], progress: Progress) -> bool:
        """Adds a rung if it keeps the limits in each of `studies`. It is given the figures of the last."""
        for study in studies:
            rung = replace(rung, run=(run := _scored(rung, study, progress)))
            if missed := unmet(run, self._limits):
                self.notes.append(f"{rung.name} it is faster, but: {missed[0]}")
                return False
        self.rungs.append(rung)
        return True


def _scored(rung: Rung, study: Study, progress: Progress) -> Run:
    return study.score_model(rung.rewritten.model, rung.config, progress)
