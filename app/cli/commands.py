"""What each command does. The engines run in the worker; this process reads flags, prints and writes files."""

import argparse
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from ...engine.config import CPU, LOCAL, NCNN, Config, check_baseline
from ...engine.improve.outcome import Improvement
from ...engine.inputs.sets import files_of
from ...engine.judge.against import SavedRuns, as_before, rulings
from ...engine.judge.limits import limits_of
from ...engine.judge.outcomes import Fix
from ...engine.model.spec import Spec
from ...engine.results.exports.arrays import write_arrays
from ...engine.results.exports.page import write_page
from ...engine.results.exports.trace import write_trace
from ...engine.results.report import Report, is_report
from ...engine.results.run import ModelInfo, Run
from ...engine.support.errors import InputError, ModelError, Severity
from ...engine.support.files import check_writable, misleading_suffix
from ...engine.support.process import Worker
from ...engine.support.units import format_bytes
from ...engine.tasks.import_log import import_log
from ..session import tasks
from . import arguments, terminal

T = TypeVar("T")
Writers = list[tuple[str | None, Callable[[Report, str], None]]]

_LIMIT_NOT_MET = 1
_SUFFIXES = {"csv": ".csv", "json": ".json", "trace": ".json", "html": ".html"}


class Commands:
    """A method for each command, which returns the exit status."""

    def __init__(self, worker: Worker, flags: argparse.Namespace) -> None:
        self._worker, self._flags = worker, flags

    def devices(self) -> int:
        from ...engine.runners.ncnn import places
        from ...engine.runners.ncnn.android import library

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
        else:
            terminal.print_devices(self._call(tasks.devices), self._call(tasks.unavailable))
            terminal.print_places(self._call(tasks.places))
        return 0

    def sample(self) -> int:
        terminal.say_path(self._call(tasks.sample, self._flags.name, self._flags.out).path)
        return 0

    def info(self) -> int:
        if table := self._call(tasks.explain_table, self._flags.model):
            terminal.print_scales(*table)
            return 0
        configs = [str(Config.parse(text)) for text in self._flags.config]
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

    def run(self) -> int:
        Config.parse(self._flags.config)
        spec, _ = self._open(self._flags.out)
        write_arrays(self._flags.out, self._call(tasks.run, spec, self._flags.config))
        return 0

    def profile(self) -> int:
        flags = self._flags
        if flags.max_slowdown is not None and not flags.against:
            raise InputError("--max-slowdown needs --against, the saved report to compare with.")
        saved = SavedRuns(flags.against) if flags.against else None
        configs = [str(Config.parse(text)) for text in flags.config] or (saved.configs if saved else [])
        configs = configs or ([] if flags.import_log else [CPU.name])
        if not flags.config and (remote := [config for config in configs if Config.parse(config).on != LOCAL]):
            raise InputError(f"{flags.against}: a run was made on a device. To connect to it, give -c {remote[0]}")
        check_baseline(flags.baseline)
        writers: Writers = [
            (flags.csv, Report.to_csv),
            (flags.json, Report.to_json),
            (flags.trace, write_trace),
            (flags.html, partial(write_page, draw=lambda run: self._call(tasks.sheets, run.subject, run))),
        ]
        spec, model = self._open(*(path for path, _ in writers))
        olds = {config: saved.counterpart(model, config) for config in configs} if saved else {}
        specs = {config: self._as_before(spec, model, old) for config, old in olds.items()}
        check_writable([path for path, _ in writers], [file for again in specs.values() for file in files_of(again)])
        logs = [run for path in flags.import_log for run in import_log(path, model)]
        logs = self._call(tasks.with_speed_findings, spec, logs) if logs else []
        olds |= {run.config: saved.counterpart(model, run.config) for run in logs if saved and not configs}
        runs: list[Run] = []
        limits = limits_of(flags.max_error, flags.require)
        all_probes = flags.all_probes or bool(limits or saved)

        def found_so_far(number: int, run: Run) -> None:
            if len(runs) == number:
                terminal.tell_times(run)
            runs[number:] = [run]

        try:
            for number, config in enumerate(configs):
                request = specs.get(config, spec), config, flags.baseline, flags.runs
                options: dict[str, Any] = {"interim": partial(found_so_far, number), "all_probes": all_probes}
                runs[number:] = [self._call(tasks.profile, *request, title=config, **options)]
        finally:  # a stage that fails or is cancelled does not lose those before it
            if runs or not configs:
                _deliver(Report((*runs, *logs)), [*writers, (flags.pictures, self._write_pictures)], flags.all)
        found = [x for run in runs or logs for x in rulings(run, limits, olds.get(run.config), flags.max_slowdown)]
        for ruling in found:
            (terminal.warn if ruling.severity is Severity.WARNING else terminal.tell)(ruling.text)
        return _LIMIT_NOT_MET if any(ruling.severity is Severity.ERROR for ruling in found) else 0

    def sweep(self) -> int:
        flags = self._flags
        spec, _ = self._open(flags.csv)
        options = {"budget_s": flags.budget, "baseline": flags.baseline, "required": flags.require}
        if (sizes := arguments.in_rounds(flags.shape)[1:]) or flags.smaller:
            result = self._call(tasks.sweep_sizes, spec, sizes, flags.config, **options)
        else:
            result = self._call(tasks.sweep, spec, flags.config, **options)
        if flags.csv:
            result.to_csv(flags.csv)
        terminal.print_sweep(result, flags.max_error)
        return 0 if result.within(flags.max_error) or not limits_of(flags.max_error, flags.require) else _LIMIT_NOT_MET

    def fix(self) -> int:
        flags = self._flags
        spec, _ = self._open(flags.out)
        options = {"baseline": flags.baseline, "required": flags.require}
        return _conclude(self._call(tasks.fix, spec, flags.config, flags.max_error, flags.out, **options))

    def optimize(self) -> int:
        return self._improve(tasks.optimize, halve_weights=self._flags.weights_as is not None)

    def quantize(self) -> int:
        flags = self._flags
        return self._improve(tasks.quantize, required=flags.require, table=flags.table, table_out=flags.write_table)

    def _improve(self, task: tasks.Task[Improvement], **options: Any) -> int:
        flags, spec = self._flags, arguments.spec_of(self._flags)
        return _conclude(self._call(task, spec, flags.out, config=flags.config, max_error=flags.max_error, **options))

    def case(self) -> int:
        flags = self._flags
        spec, model = self._open(flags.out)
        first, last = (_layer_index(model, name) for name in (flags.layer, flags.to or flags.layer))
        result = self._call(tasks.export_case, spec, flags.config, first, last, flags.out, baseline=flags.baseline)
        terminal.say("\n".join(result.lines()))
        return 0

    def show(self) -> int:
        """What the window would have shown, for a machine that cannot open it."""
        flags = self._flags
        if flags.model and is_report(flags.model):
            report = Report.from_json(flags.model)
            if report.runs:
                terminal.print_runs(report.runs, every_step=False)
            else:
                for model in report.models:
                    terminal.print_model(model)
            return 0
        flags.model = flags.model or self._call(tasks.sample, flags.sample or "mobile").path
        spec, model = self._open()
        if model.unshaped_inputs:
            terminal.print_model(model)
        else:
            terminal.print_runs([self._call(tasks.profile, spec, CPU.name)], every_step=False)
        return 0

    def _write_pictures(self, report: Report, folder: str) -> None:
        """Several runs get a folder each."""
        for number, run in enumerate(report.runs, 1):
            if run.task == "tensor":
                terminal.warn(f"Run {number} has no pictures, since its outputs' meaning is unknown. Give --task.")
            elif run.inputs:
                own = os.path.join(folder, f"run{number}") if len(report.runs) > 1 else folder
                self._call(tasks.write_pictures, run.subject, run, own)

    def _call(self, task: Callable[..., T], *values: Any, title: str = "", **options: Any) -> T:
        with terminal.progress_bar(title) as progress:
            return self._worker.call(task, *values, progress=progress, **options)

    def _open(self, *outputs: str | None, warn: bool = True) -> tuple[Spec, ModelInfo]:
        spec = arguments.spec_of(self._flags)
        model = self._call(tasks.describe, spec)
        terminal.warn_of(model.problems if warn else ())
        flags = vars(self._flags)
        read = [*files_of(spec), model.weights_path, flags.get("against"), *flags.get("import_log", [])]
        if os.path.isfile(baseline := flags.get("baseline", "")):  # and its weights
            read += [baseline, Path(baseline.removesuffix(".bin")).with_suffix(".bin"), f"{baseline}.data"]
        check_writable(outputs, read)
        for flag, suffix in (_SUFFIXES | {"out": ".npz" if self._flags.command == "run" else ".param"}).items():
            if warning := misleading_suffix(flags.get(flag) or "", suffix):
                terminal.warn(warning)
        return spec, model

    def _as_before(self, spec: Spec, model: ModelInfo, old: Run) -> Spec:
        spec, gone = as_before(spec, model, old)
        for file in gone:
            terminal.warn(f"{file}, the saved run's input, is not here. A made-up one is used; give one with --input.")
        return spec


def _conclude(result: Fix | Improvement) -> int:
    terminal.say("\n".join(result.lines()))
    terminal.warn(*result.warnings)
    return 0 if result.holds else _LIMIT_NOT_MET


def _deliver(report: Report, writers: Writers, every_step: bool) -> None:
    """A file that cannot be written loses neither the other files nor the tables."""
    failures = []
    for path, write in writers:
        try:
            if path:
                write(report, path)
        except InputError as failure:
            failures.append(str(failure))
    try:
        terminal.print_runs(report.runs, every_step)
    finally:
        if failures:
            raise InputError("\n".join(failures))


def _layer_index(model: ModelInfo, name: str) -> int:
    """A name wins over an index, since some converters name layers by number."""
    indices = {str(layer.index): layer.index for layer in model.layers} | {x.name: x.index for x in model.layers}
    if name not in indices:
        raise InputError(f'{model.path}: there is no layer "{name}". layerscope info lists them.')
    return indices[name]
