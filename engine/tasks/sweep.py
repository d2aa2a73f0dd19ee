"""Ranks configurations, or sizes of the input, within a time budget."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from time import perf_counter

from ..config import Config
from ..improve.checking import target_config
from ..ir.tensor import format_shape
from ..judge.limits import limits_of
from ..judge.ranking import Ranking
from ..results.change import LEAST_SAMPLES
from ..results.run import Run
from ..runners.ncnn.masks import unworkable
from ..runners.ncnn.options import target
from ..study.alternatives import configs_to_try, smaller_sizes
from ..study.baselines import open_baseline
from ..study.counterpart import with_opinions
from ..study.probes import int8_error, with_int8_error
from ..study.study import Entry, Study
from ..study.workload import Workload
from ..support.errors import Error, InputError
from ..support.progress import Progress, portion, silent
from .requests import Sweep, check_budget

_OUT_OF_TIME = "the time budget ran out"
_PREPARING = 0.7  # of the progress
_LEAST_TURN_SECONDS = 0.05
_MOST_SURPLUS = 2  # more time than this multiple of the least buys little


def sweep(request: Sweep, workload: Workload, progress: Progress) -> Ranking:
    """Times and scores each configuration, or each size, for as long as the request's budget lasts."""
    check_budget(request.budget_s)
    limits, has_sizes = limits_of(request.max_error, request.required), bool(request.sizes or request.smaller)
    if has_sizes:
        points, skipped = _sweep_sizes(request, workload, progress)
    else:
        configs = list(request.configs)
        if request.places or not configs:
            configs += configs_to_try(workload.model, request.places, progress)
        with Study(workload, open_baseline(workload, request.baseline), repeated=True) as study:
            points, skipped = _Race(study, request.budget_s, progress).run(list(dict.fromkeys(configs)))
    points.sort(key=lambda point: (point.emulated, point.busy, point.time_ms))
    return Ranking(workload.spec, tuple(points), tuple(skipped), limits, has_sizes)


def _sweep_sizes(request: Sweep, workload: Workload, progress: Progress) -> tuple[list[Run], list[tuple[str, str]]]:
    """Races each size in a study of its own. All metrics are against the baseline's answers at the first size.

    NumPy would take minutes for every input at every size, so our CPU engine in fp32 stands in for it as the baseline.
    """
    deadline, configs = perf_counter() + request.budget_s, [*request.configs, *request.places] or [target_config(None)]
    sizes = [(), *(request.sizes or smaller_sizes(workload.model, workload.dataset.first.arrays))]
    points, skipped, first_answers = list[Run](), list[tuple[str, str]](), None
    for number, size in enumerate(sizes):
        name = ", ".join(format_shape(given.shape or ()) for given in size)
        if size and perf_counter() > deadline:
            skipped.append((name, _OUT_OF_TIME))
            continue
        # A shape without a blob's name gets one, or the workload's named shape would override it.
        named = (replace(given, blob=given.blob or workload.model.inputs[0]) for given in size)
        sized = workload.with_spec(replace(workload.spec, inputs=(*workload.spec.inputs, *named)))
        part = portion(progress, number / len(sizes), (number + 1) / len(sizes))
        try:
            with Study(sized, open_baseline(sized, request.baseline, quick=True), repeated=True) as study:
                study.judge.other_answers = first_answers
                found, missed = _Race(study, request.budget_s / len(sizes), part).run(list(configs))
                first_answers = first_answers or study.baseline_answers()
        except Error as error:
            if not size:
                raise
            skipped.append((name, str(error)))
        else:
            points += found
            skipped += [(f"{config} at {format_shape(found[0].shape)}", reason) for config, reason in missed]
    return points, skipped


class _Race:
    """Enters configurations into a study for as long as there is time left to measure those that wait."""

    def __init__(self, study: Study, budget_s: float, progress: Progress) -> None:
        self._study, self._budget_s, self._progress = study, budget_s, progress
        self._deadline = perf_counter() + budget_s
        self._waiting: list[Entry] = []
        self._points: list[Run] = []
        self._failures: dict[Config, Error] = {}

    def run(self, queue: list[Config]) -> tuple[list[Run], list[tuple[str, str]]]:
        """Returns the points, and each configuration that has none with the reason."""
        study, error = self._study, int8_error(self._study.workload)
        study.expectations(lambda activity, _: self._progress(activity, 0))
        for group in study.groups(self._admitted(queue), self._waiting, self._failures.__setitem__, silent):
            part = silent if queue else portion(self._report, _PREPARING, 1)
            seconds = max(min(self._spare_s + self._timing_s, _MOST_SURPLUS * self._timing_s), 0)
            rest_s = max(min(self._spare_s, self._timing_s) if queue else self._spare_s - seconds, 0)
            study.time(group, portion(part, 0, 0.5), self._timing_s if queue else seconds, rest_s=rest_s)
            study.score_all(group, portion(part, 0.5, 0.9))
            study.free(group)
            for entry in group:
                self._points.append(
                    with_opinions(study, entry.candidate, with_int8_error(entry.run, error), portion(part, 1, 1))
                )
            group.clear()
        if not self._points:
            raise next(iter(self._failures.values()))
        failed = [(str(config), str(error)) for config, error in self._failures.items()]
        return self._points, failed + [(str(config), _OUT_OF_TIME) for config in queue]

    def _admitted(self, queue: list[Config]) -> Iterator[Config]:
        """Takes configurations from `queue`. Devices share the budget, so that a slow one does not crowd out others."""
        count, spent = len(queue), defaultdict[tuple[str, str, int | None], float](float)
        while queue and not ((self._points or self._waiting) and self._spare_s < 0):
            config, spare_s = min(queue, key=lambda x: spent[x.engine, x.on, x.device]), self._spare_s
            self._report(f"Preparing {config}", _PREPARING * (1 - len(queue) / count))
            queue.remove(config)
            if reason := config.why_invalid():
                self._failures[config] = InputError(reason)
            elif layers := unworkable(self._study.workload.model, config):
                self._failures[config] = InputError(
                    f"31={layers[0].mask} on {layers[0]} does not work in {target(config)} with 16-bit storage. "
                    "Sweep the model without its masks, or fix it for that engine."
                )
            else:
                yield config
            spent[config.engine, config.on, config.device] += spare_s - self._spare_s

    @property
    def _timing_s(self) -> float:
        """The least time in which the waiting configurations can be timed."""
        return LEAST_SAMPLES * sum(max((x.run.first_run_ms or 0) / 1000, _LEAST_TURN_SECONDS) for x in self._waiting)

    @property
    def _spare_s(self) -> float:
        """The time that will be left once the waiting configurations are timed and scored."""
        scoring_s = len(self._study.dataset) * sum(entry.run.first_run_ms or 0 for entry in self._waiting) / 1000
        return self._deadline - perf_counter() - self._timing_s - scoring_s

    def _report(self, activity: str, share: float) -> None:
        self._progress(activity, min(max(share, 1 - (self._deadline - perf_counter()) / self._budget_s), 1))
