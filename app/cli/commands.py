"""What each command does. The engines run in the worker; this process reads flags, prints and writes files."""

import argparse
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from ...engine.config import NCNN, Config, check_baseline, parse_release
from ...engine.formats.folders import model_path
from ...engine.improve.outcome import Outcome
from ...engine.inputs.sets import files_of
from ...engine.judge.advice import advice
from ...engine.judge.limits import DEFAULT_MAX_ERROR, limits_of
from ...engine.judge.ranking import Ranking
from ...engine.judge.saved import SavedRuns
from ...engine.model.spec import Spec
from ...engine.results.exports.arrays import write_arrays
from ...engine.results.exports.matrix import write_matrix
from ...engine.results.exports.page import write_page
from ...engine.results.exports.trace import write_trace
from ...engine.results.report import Report, is_report
from ...engine.results.run import ModelInfo, Run
from ...engine.support.errors import InputError, ModelError, Severity
from ...engine.support.files import check_writable, misleading_suffix
from ...engine.support.process import Worker
from ...engine.support.units import format_bytes
from ...engine.tasks.import_log import import_log
from ...engine.tasks.requests import (
    ExportCase,
    Fix,
    Optimize,
    Profile,
    Quantize,
    Sweep,
    Tune,
    configs_and_optional,
    configs_and_places,
)
from ..session import tasks
from . import arguments, terminal
from .diffs import print_diff
from .runs import print_runs, print_sweep, tell_times

T = TypeVar("T")
Writers = list[tuple[str | None, Callable[[Report, str], None]]]

_LIMIT_NOT_MET = 1
_SUFFIXES = {"csv": ".csv", "matrix": ".csv", "json": ".json", "trace": ".json", "html": ".html"}


class Commands:
    """A method for each command, which returns the exit status."""

    def __init__(self, worker: Worker, flags: argparse.Namespace) -> None:
        self._worker, self._flags = worker, flags

    def devices(self) -> int:
        from ...engine.runners.ncnn import places, versions
        from ...engine.runners.ncnn.android import library
        from ...engine.runners.ncnn.devices import add_release

        flags = self._flags
        if flags.add is not None:
            places.add(flags.add, flags.words)
            terminal.say(f"Added. Profile on it with: -c {Config(NCNN.name, on=flags.add)}")
        elif flags.words:
            raise InputError("A command goes with --add, as in: layerscope devices --add NAME -- ssh pi@board")
        elif flags.remove is not None:
            places.remove(flags.remove)
        elif flags.library is not None:
            terminal.say(f"Phones will run {' and '.join(map(str, library.remember(flags.library)))}.")
        elif flags.ncnn is not None:
            terminal.say(self._call(add_release, parse_release(flags.ncnn)))
        else:
            terminal.print_devices(self._call(tasks.devices), self._call(tasks.unavailable))
            terminal.print_places(self._call(tasks.places))
            for version in versions.added():
                terminal.say(f"version={version}: an added release of ncnn", "bold")
        return 0

    def sample(self) -> int:
        terminal.say_path(self._call(tasks.sample, self._flags.name, self._flags.out).path)
        return 0

    def info(self) -> int:
        if table := self._call(tasks.explain_table, model_path(self._flags.model)):
            terminal.print_scales(*table)
            return 0
        configs = [x for x in configs_and_optional(self._flags.config)[0] if not x.why_invalid()]
        spec, model = self._open(self._flags.json, warn=False)
        if self._flags.json:
            Report(models=(model,)).to_json(self._flags.json)
        terminal.print_model(model)
        terminal.warn_of(model.problems)
        if model.errors:
            raise ModelError(*model.errors)
        for config in configs:
            terminal.say(f"Peak memory on {config}: {format_bytes(self._call(tasks.planned_bytes, spec, config))}")
        return 0

    def diff(self) -> int:
        flags = self._flags
        old, new = (Spec(path, plugins=tuple(flags.plugin)) for path in (flags.old, flags.new))
        diff = self._call(tasks.diff, old, new)
        if flags.json:
            check_writable([flags.json], [*old.files, *new.files, *diff.weights])
            diff.to_json(flags.json)
        print_diff(diff)
        return 0

    def run(self) -> int:
        config, (spec, _) = Config.parse(self._flags.config), self._open(self._flags.out)
        write_arrays(self._flags.out, self._call(tasks.run, spec, config))
        return 0

    def profile(self) -> int:
        flags = self._flags
        saved = SavedRuns(flags.against) if flags.against else None
        configs, optional = configs_and_optional(flags.config)
        configs = configs or (saved.configs if saved else [])
        configs = configs or ([] if flags.import_log else [Config()])
        check_baseline(flags.baseline)
        writers: Writers = [
            (flags.csv, Report.to_csv),
            (flags.matrix, write_matrix),
            (flags.json, Report.to_json),
            (flags.trace, write_trace),
            (flags.html, self._write_page),
        ]
        spec, model = self._open(*(path for path, _ in writers))
        check_writable([path for path, _ in writers], saved.files if saved else [])
        request = Profile(
            spec,
            configs=configs,
            optional=optional,
            baseline=flags.baseline,
            runs=flags.runs,
            all_probes=flags.all_probes,
            saved=saved,
            max_slowdown=flags.max_slowdown,
            logs=[run for path in flags.import_log for run in import_log(path, model)],  # here, since it may be a pipe
            **self._limits,
        )
        runs: dict[int, Run] = {}

        def found_so_far(place: int, run: Run) -> None:
            if place not in runs and not run.imported and (len(configs) == 1 or run.info.is_heavy):
                tell_times(run)
            runs[place] = run

        try:
            report = self._call(request, interim=found_so_far)
            runs = dict(enumerate(report.runs))
        finally:  # a stage that fails or is cancelled does not lose those before it
            if runs:
                finished = Report(tuple(runs[place] for place in sorted(runs)))
                _deliver(
                    finished, [*writers, (flags.pictures, self._write_pictures)], flags.all, self._advice(finished)
                )
        for ruling in report.rulings:
            (terminal.warn if ruling.severity is Severity.WARNING else terminal.tell)(ruling.text)
        return 0 if report.reached else _LIMIT_NOT_MET

    def sweep(self) -> int:
        flags = self._flags
        (configs, places), (spec, _) = configs_and_places(flags.config), self._open(flags.csv, flags.matrix)
        request = Sweep(
            spec,
            configs=configs,
            places=places,
            baseline=flags.baseline,
            budget_s=flags.budget,
            sizes=arguments.in_rounds(flags.shape)[1:],
            smaller=flags.smaller,
            **self._limits,
        )
        ranking = self._call(request)
        if flags.csv:
            ranking.to_csv(flags.csv)
        print_sweep(ranking)
        if flags.matrix:
            write_matrix(self._layers_of(ranking), flags.matrix)
        return 0 if ranking.within() or not ranking.limits else _LIMIT_NOT_MET

    def _layers_of(self, ranking: Ranking) -> Report:
        """Profiles a sweep's points, since the sweep itself measures only whole models."""
        configs: dict[Spec, list[Config]] = {}
        for point in ranking.points:
            configs.setdefault(point.subject or ranking.spec, []).append(Config.parse(point.config))
        requests = (Profile(spec, configs=own, baseline=self._flags.baseline) for spec, own in configs.items())
        return Report(tuple(run for request in requests for run in self._call(request).runs))

    def _advice(self, report: Report) -> str:
        """Says which run to ship, if there is a choice. Without a limit of the user's, it allows fp16's rounding."""
        if sum(not run.imported for run in report.runs) < 2:
            return ""
        limits = limits_of(self._flags.max_error, self._flags.require) or limits_of(DEFAULT_MAX_ERROR)
        return str(advice(report.runs, limits))

    def _write_page(self, report: Report, path: str) -> None:
        write_page(report, path, lambda run: self._call(tasks.sheets, run.measured_spec, run), self._advice(report))

    def fix(self) -> int:
        flags = self._flags
        spec, _ = self._open(flags.out)
        return self._change(
            Fix(spec, config=Config.parse(flags.config), baseline=flags.baseline, out=flags.out, **self._limits)
        )

    def tune(self) -> int:
        flags, spec = self._flags, arguments.spec_of(self._flags)
        config = flags.config and Config.parse(flags.config)
        return self._change(
            Tune(spec, config=config, budget_s=flags.budget, smaller=flags.smaller, out=flags.out, **self._limits)
        )

    def optimize(self) -> int:
        flags, spec = self._flags, arguments.spec_of(self._flags)
        config, halve = flags.config and Config.parse(flags.config), flags.weights_as is not None
        return self._change(Optimize(spec, config=config, halve_weights=halve, out=flags.out, **self._limits))

    def quantize(self) -> int:
        flags, spec = self._flags, arguments.spec_of(self._flags)
        config = flags.config and Config.parse(flags.config)
        return self._change(
            Quantize(spec, config=config, table=flags.table, table_out=flags.write_table, out=flags.out, **self._limits)
        )

    @property
    def _limits(self) -> dict[str, Any]:
        return {"max_error": self._flags.max_error, "required": vars(self._flags).get("require", ())}

    def _change(self, request: Callable[..., Outcome]) -> int:
        outcome = self._call(request)
        terminal.say("\n".join(outcome.lines()))
        terminal.warn(*outcome.warnings)
        return 0 if outcome.reached else _LIMIT_NOT_MET

    def case(self) -> int:
        flags = self._flags
        spec, model = self._open(flags.out)
        first, last = (_layer_index(model, name) for name in (flags.layer, flags.to or flags.layer))
        case = self._call(ExportCase(spec, Config.parse(flags.config), first, last, flags.out, flags.baseline))
        terminal.say("\n".join(case.lines()))
        return 0

    def show(self) -> int:
        """Prints what the window would have shown, on a machine that cannot open it."""
        flags = self._flags
        if flags.model and is_report(flags.model):
            report = Report.from_json(flags.model)
            if report.runs:
                print_runs(report.runs, every_step=False)
            else:
                for model in report.models:
                    terminal.print_model(model)
            return 0
        flags.model = flags.model or self._call(tasks.sample, flags.sample or "mobile").path
        spec, model = self._open()
        if model.unshaped_inputs:
            terminal.print_model(model)
        else:
            print_runs(self._call(Profile(spec)).runs, every_step=False)
        return 0

    def _write_pictures(self, report: Report, folder: str) -> None:
        """Writes each run's pictures. Several runs get a folder each."""
        for number, run in enumerate(report.runs, 1):
            if run.task == "tensor":
                terminal.warn(f"Run {number} has no pictures, since its outputs' meaning is unknown. Give --task.")
            elif run.inputs:
                own = os.path.join(folder, f"run{number}") if len(report.runs) > 1 else folder
                self._call(tasks.write_pictures, run.measured_spec, run, own)

    def _call(self, task: Callable[..., T], *values: Any, **options: Any) -> T:
        with terminal.progress_bar() as progress:
            return self._worker.call(task, *values, progress=progress, **options)

    def _open(self, *outputs: str | None, warn: bool = True) -> tuple[Spec, ModelInfo]:
        spec, flags = arguments.spec_of(self._flags), vars(self._flags)
        model = self._call(tasks.describe, spec, flags.get("baseline", ""))
        terminal.warn_of(model.problems if warn else ())
        read = [*files_of(spec), model.weights_path, flags.get("against"), *flags.get("import_log", [])]
        if os.path.isfile(baseline := flags.get("baseline", "")):  # and its weights
            read += [baseline, Path(baseline.removesuffix(".bin")).with_suffix(".bin"), f"{baseline}.data"]
        check_writable(outputs, read)
        for flag, suffix in (_SUFFIXES | {"out": ".npz" if self._flags.command == "run" else ".param"}).items():
            if warning := misleading_suffix(flags.get(flag) or "", suffix):
                terminal.warn(warning)
        return spec, model


def _deliver(report: Report, writers: Writers, every_step: bool, advice: str) -> None:
    """Writes the files and prints the tables. A file that cannot be written loses none of the others."""
    failures = []
    for path, write in writers:
        try:
            if path:
                write(report, path)
        except InputError as failure:
            failures.append(str(failure))
    try:
        print_runs(report.runs, every_step, advice)
    finally:
        if failures:
            raise InputError("\n".join(failures))


def _layer_index(model: ModelInfo, name: str) -> int:
    """Finds a layer by name or index. A name wins over an index, since some converters name layers by number."""
    indices = {str(layer.index): layer.index for layer in model.layers} | {x.name: x.index for x in model.layers}
    if name not in indices:
        raise InputError(f'{model.path}: there is no layer "{name}". layerscope info lists them.')
    return indices[name]
