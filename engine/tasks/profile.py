"""Profiles configurations as one study: times first, then errors, then findings."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from ..findings import explained, speed, versions
from ..findings.evidence import Evidence, with_findings
from ..improve.optimizer import optimized
from ..ir.backend import OutOfMemory
from ..judge.against import rulings
from ..judge.limits import limits_of
from ..judge.saved import as_before
from ..model.spec import Spec
from ..results.report import Report, Ruling
from ..results.run import Finding, Importance, Run
from ..study.alternatives import why_lacking
from ..study.anticipation import anticipate
from ..study.baselines import open_baseline
from ..study.counterpart import needs_opinion
from ..study.profiler import Profiler
from ..study.study import Entry, Study
from ..study.workload import Workload
from ..support.collecting import full_collections_paused
from ..support.errors import InputError, Severity, TooLarge
from ..support.progress import Progress, portion
from .import_log import engine_of
from .requests import Interim, Profile

_TIMES_ONLY = "The comparison with the baseline has not finished, so there are times but no errors."
_NO_FINDINGS = "The search for findings has not finished, so there are only times and errors."
_NO_MEMORY = (
    "Memory ran out while comparing, so there are times but no errors. Use a smaller input, or --baseline none."
)


@full_collections_paused()
def profile(request: Profile, workload: Workload, progress: Progress, interim: Interim) -> Report:
    """Returns a run for each configuration, then the logs, with the rulings on the request's limits."""
    limits, saved = limits_of(request.max_error, request.required), request.saved
    _check(request)
    lacking = {config: reason for config in request.optional if (reason := why_lacking(config))}
    notes = [Ruling(f"{config} is left out: {reason}", Severity.WARNING) for config, reason in lacking.items()]
    request = replace(request, configs=[config for config in request.configs if config not in lacking])
    if lacking and not request.configs:
        raise InputError("\n".join(note.text for note in notes))
    logs = with_speed_findings(workload, request.logs)
    for place, run in enumerate(logs, len(request.configs)):
        interim(place, run)
    names = [str(config) for config in request.configs] or [run.config for run in logs]
    olds = {name: saved.counterpart(workload.info, name) for name in names} if saved else {}
    studies: dict[Spec, list[int]] = {}
    for place, config in enumerate(request.configs):  # saved runs may have had different inputs
        spec, gone = as_before(workload.spec, workload.info, olds[str(config)]) if saved else (workload.spec, [])
        studies.setdefault(spec, []).append(place)
        for file in gone:
            text = f"{file}, the saved run's input, is not here. A made-up one is used; give one with --input."
            notes.append(Ruling(text, Severity.WARNING))
    runs: dict[int, Run] = {}
    for spec, places in studies.items():
        own = workload if spec == workload.spec else workload.with_spec(spec)
        runs |= _study(request, own, places, olds, progress, interim)
    ordered = [runs[place] for place in sorted(runs)]
    notes += [x for run in ordered or logs for x in rulings(run, limits, olds.get(run.config), request.max_slowdown)]
    return Report((*ordered, *logs), rulings=tuple(dict.fromkeys(notes)))


def _check(request: Profile) -> None:
    """Refuses what cannot work, before any time is spent."""
    if not (request.configs or request.logs):  # an empty report would meet every limit
        raise InputError('There is nothing to profile. Name a configuration, such as "cpu".')
    if (slowdown := request.max_slowdown) is not None:
        if not request.saved:
            raise InputError("--max-slowdown needs --against, the saved report to compare with.")
        if not slowdown >= 0:
            raise InputError(f"The limit of the slowdown is a ratio from 0 up, such as 1.2, not {slowdown}.")


def _study(
    request: Profile,
    workload: Workload,
    places: Sequence[int],
    olds: Mapping[str, Run],
    progress: Progress,
    interim: Interim,
) -> dict[int, Run]:
    """Returns the finished runs of the configurations at these places of the request. `olds` are saved runs."""
    configs, baseline = [request.configs[place] for place in places], open_baseline(workload, request.baseline)
    thorough = request.all_probes or bool(request.required or request.saved) or request.max_error is not None
    repeated = thorough and any(needs_opinion(config, baseline.config) for config in configs)
    waiting, entries, runs = list(zip(configs, places, strict=True)), dict[Entry, int](), dict[int, Run]()

    def timed(entry: Entry) -> None:
        waiting.remove(found := next(pair for pair in waiting if pair[0] == entry.candidate.config))
        entries[entry], entry.saved = found[1], olds.get(entry.run.config)
        interim(found[1], _unfinished(entry.run, "unfinished", _TIMES_ONLY, "the comparison has not finished"))

    with Study(workload, baseline, repeated) as study:
        profiler = Profiler(study, request.runs, thorough)
        try:
            profiler.time(configs, timed, portion(progress, 0, 0.6))
            for entry, part in _with_progress(entries, portion(progress, 0.6, 0.9)):
                profiler.compare(entry, part)
                interim(entries[entry], _unfinished(entry.run, "unfinished", _NO_FINDINGS, entry.run.unjudged))
            mergeable = _mergeable(workload)
            for entry, part in _with_progress(entries, portion(progress, 0.9, 1)):
                profiler.probe(entry, part)
                evidence = Evidence(
                    workload, entry.run, baseline.config, baseline.pairing, profiler.probes[entry], mergeable
                )
                runs[entries[entry]] = versions.with_changes(explained(evidence), (x.run for x in entries))
                if len(configs) > 1:
                    interim(entries[entry], runs[entries[entry]])
        except (MemoryError, OutOfMemory, TooLarge):
            if waiting:
                raise
            short = {
                at: _unfinished(x.run, "memory", _NO_MEMORY, "memory ran out while comparing")
                for x, at in entries.items()
            }
            runs = short | runs
        if request.anticipates and entries and not workload.info.is_heavy:
            anticipate(list(entries)[-1].candidate, study.dataset.first.arrays)
    if profiler.failures:  # the others have reached the caller as interim results
        raise profiler.failures[0]
    return runs


def _with_progress(entries: Collection[Entry], progress: Progress) -> Iterator[tuple[Entry, Progress]]:
    for number, entry in enumerate(entries):
        yield entry, portion(progress, number / len(entries), (number + 1) / len(entries))


def _unfinished(run: Run, topic: str, text: str, unjudged: str) -> Run:
    """Returns a run as it is shown for now. It stays so if the rest fails or is cancelled."""
    return replace(run, unjudged=unjudged, findings=(Finding(topic, Importance.NOTABLE, text),))


def _mergeable(workload: Workload) -> set[int]:
    """Returns the layers that `optimize` would remove. This dry run reads no large weights."""
    known = workload.info.blobs
    shapes = {blob: known[blob].shape for blob in workload.model.inputs if blob in known}

    def dry_run() -> set[int]:
        places = optimized(workload.model, shapes, workload.blobs).places
        return {index for index, new in places.items() if not new}

    return workload.session.remembered(workload.model, (optimized, workload.blobs, *shapes.items()), dry_run)


def with_speed_findings(workload: Workload, logs: Sequence[Run]) -> list[Run]:
    """Returns imported runs with what their times say about the model."""
    runs, mergeable = [], _mergeable(workload) if logs else set()
    for run in logs:
        evidence = Evidence(workload, replace(run, config=engine_of(run.steps)), mergeable=mergeable)
        runs.append(with_findings(run, [*run.findings, *speed.findings(evidence)]))
    return runs
