"""The window's files: choosing and opening them, saving the runs, and every export."""

import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from PySide6.QtCore import QObject, Qt, Signal
from PySide6.QtWidgets import QFileDialog, QWidget

from ...engine.config import Config
from ...engine.formats.folders import graphs_in, model_path
from ...engine.improve.outcome import Saved
from ...engine.judge.advice import advice
from ...engine.model.spec import Spec
from ...engine.results.case import Case
from ...engine.results.exports.matrix import write_matrix
from ...engine.results.report import Report, is_report
from ...engine.results.run import Run
from ...engine.runners.ncnn.options import DELETED_BY_TOOLS
from ...engine.runners.ncnn.places import only_at
from ...engine.support.errors import Error
from ...engine.support.process import Worker, internal_error
from ...engine.tasks.requests import ExportCase
from ..session import tasks
from ..session.jobs import nothing
from ..session.opening import open_model, open_sample
from ..session.reloading import Reloader
from ..session.session import Notice, Session
from ..widgets.files import ask_to_write
from .case_dialog import CaseDialog
from .input_dialog import OFFERED_SUFFIXES, InputDialog
from .unsaved import UnsavedWork

if TYPE_CHECKING:
    from ...engine.results.exports.pictures import Sheet

T = TypeVar("T")

_MODELS = "*.param *.param.bin *.onnx *.pt *.torchscript"


class Documents(QObject):
    saved = Signal()
    _finished = Signal(object, object)

    def __init__(self, session: Session, window: QWidget) -> None:
        super().__init__(window)
        self.session, self.state, self.window = session, session.state, window
        self.report_path: str | None = None  # where Save writes without asking
        self.reloader = Reloader(session)
        self.unsaved = UnsavedWork(session, window, self.save_masked, lambda then: self.save(then=then))
        self._pending = 0
        self._files = ThreadPoolExecutor(1)
        self._finished.connect(self._finish, Qt.ConnectionType.QueuedConnection)

    @property
    def busy(self) -> bool:
        return self._pending > 0

    def close(self) -> None:
        """Waits for files that are being written."""
        self._files.shutdown()

    def choose_and_open(self) -> None:
        kinds = f"Models and reports ({_MODELS} *.json);;Models ({_MODELS});;Reports (*.json)"
        if path := self._ask_to_read("Open a model or a report", kinds):
            self.open(path)

    def open(self, path: str, run: bool = False) -> None:
        if os.path.isdir(path):
            try:
                path = model_path(path)
            except Error as error:
                self.session.report(error)
                return
        if is_report(path):
            self.unsaved.replace_model(partial(self.open_report, path))
        else:
            self._open_model(Spec(path), run)

    def open_sample(self, name: str) -> None:
        self.unsaved.replace_model(partial(open_sample, self.session, name))

    def _open_model(self, spec: Spec, run: bool) -> None:
        self.unsaved.replace_model(partial(open_model, self.session, spec, run))

    def drop(self, paths: list[str]) -> None:
        """Opens dropped files. Photos, arrays, their folders, weights and logs go to the model that is already open."""
        weights = [path for path in paths if path.lower().endswith(".bin") and not path.lower().endswith(".param.bin")]
        others = [path for path in paths if path not in weights]
        suffix = Path(others[0]).suffix.lower() if others else ""
        inputs = [path for path in others if _is_input(path)]
        if self.state.spec and not others:
            self.session.change(weights=weights[0])
        elif self.state.spec and inputs:
            if dialog := self.choose_input():
                dialog.set_files(inputs)
        elif self.state.model and suffix in (".log", ".txt"):
            self.session.import_log(others[0])
        elif others and weights and not is_report(others[0]):
            recalled = self.session.settings.recall(others[0]) or Spec(others[0])
            self._open_model(replace(recalled, weights=weights[0]), run=True)
        else:
            self.open((others or weights)[0], run=True)

    def open_report(self, path: str) -> None:
        """Adds a report's runs to the list."""

        def opened(report: Report) -> None:
            alone = not self.state.runs
            listed = {_identity(entry.run) for entry in self.state.runs}
            runs = [replace(run, subject=self._trusted(run.subject)) for run in report.runs]
            self.session.withdrawn.emit("error")
            self.state.add_runs((x for x in runs if _identity(x) not in listed), from_report=True, worth_saving=False)
            if not runs and report.models:
                self.state.show_model(report.models[-1])
            elif not runs:
                self.session.posted.emit(Notice("error", "info", f"{path}: the report holds no model and no run."))
            elif self.state.current:
                self.session.show_run(self.state.current)
            self.report_path = os.path.abspath(path) if alone else self.report_path
            self.session.note_recent(os.path.abspath(path))

        self.state.main_lane.cancel()
        self.state.work(f"Opening {Path(path).name}", tasks.read_report, path, done=opened)

    def choose_input(self) -> InputDialog | None:
        if not (self.state.model and self.state.spec):
            return None
        dialog = InputDialog(self.session, self.state.model, self.state.spec, self.window)
        dialog.open()
        return dialog

    def choose_weights(self) -> None:
        if path := self._ask_to_read("Choose weights", "ncnn weights (*.bin)"):
            self.session.change(weights=path)

    def compare_with_model(self) -> None:
        """Asks for an older model, to mark what differs from it. If one is chosen already, it stops that."""
        differ = self.session.differ
        differ.choose(None if differ.is_chosen else self._ask_to_read("Choose the older model", f"Models ({_MODELS})"))

    def add_plugin(self) -> None:
        title = "Add a plugin (its Python code will be run)"
        if (spec := self.state.spec) and (path := self._ask_to_read(title, "Python files (*.py)")):
            self.session.change(plugins=tuple(dict.fromkeys([*spec.plugins, path])))

    def import_log(self) -> None:
        if path := self._ask_to_read("Import the log of an NCNN_BENCHMARK build", "Logs (*.log *.txt)"):
            self.session.import_log(path)

    def save(self, ask: bool = False, then: Callable[[], object] = nothing) -> None:
        path = (None if ask else self.report_path) or self._ask_to_write("Save the runs", ".json", "Report")
        if not path:
            return
        runs, report = self.state.runs, self._report()

        def written(_: None) -> None:
            self.report_path, self.state.unsaved = path, self.state.runs != runs
            self.session.note_recent(path)
            self.state.notified.emit(f"Saved {path}")
            self.saved.emit()
            then()

        self._in_background(lambda: report.to_json(path), written)

    def export_csv(self) -> None:
        self._export("CSV table", ".csv", Report.to_csv)

    def export_matrix(self) -> None:
        """Writes the runs of the shown model side by side, as `--matrix` does."""
        runs = tuple(entry.run for entry in self.state.runs if self.state.comparison.is_related(entry))
        self._export("CSV of layers by runs", ".csv", lambda _, path: write_matrix(Report(runs), path))

    def export_page(self) -> None:
        from ...engine.results.exports.page import write_page

        labels, places = self.state.spec and self.state.spec.labels, tuple(self.state.chosen_places)
        path = self.state.model and self.state.model.path
        drawable = {id(entry.as_measured) for entry in self.state.runs if entry.may_run_again}

        def draw(run: Run) -> "list[Sheet]":
            if run.subject is None or id(run) not in drawable:
                return []
            with Worker() as worker:  # its own, since this thread cannot wait for the window's
                own_labels = labels if labels and run.info.path == path else run.subject.labels
                spec = replace(run.subject, labels=own_labels, contents=run.contents)
                sheets: list[Sheet] = worker.call(only_at, places, tasks.sheets, spec, run)
                return sheets

        runs = [
            entry.as_measured for entry in self.state.runs if entry.config and self.state.comparison.is_related(entry)
        ]
        text = str(advice(runs, [self.session.limit])) if len(runs) > 1 else ""
        self._export("HTML report", ".html", partial(write_page, draw=draw, advice=text))

    def export_trace(self) -> None:
        from ...engine.results.exports.trace import write_trace

        self._export("Perfetto trace", ".trace.json", write_trace)

    def save_masked(self, spec: Spec | None = None, then: Callable[[], object] = nothing) -> None:
        """Saves a changed model, by default the one shown, and calls `then` if that succeeds."""
        spec = spec or self.state.spec
        if spec is None:
            return

        def written(saved: Saved) -> None:
            weights = f" Its weights are {saved.weights}." if saved.weights else ""
            text = " ".join([f"Wrote {saved.path}.{weights}", *saved.warnings])
            is_usual = set(saved.warnings) <= {DELETED_BY_TOOLS}
            self.session.posted.emit(Notice("masks", "info" if is_usual else "warning", text))
            self.unsaved.note_saved(spec)
            self.saved.emit()
            then()

        suffix = ".param.bin" if spec.path.endswith(".param.bin") else ".param"
        mark = "" if spec.origin else "-masked"
        if path := self._ask_to_write("Save the model", suffix, "ncnn graph", mark, Path(spec.path).name):
            spared = [entry.run.info.weights_path for entry in self.state.runs]
            self.state.work("Saving the model", tasks.save_model, spec, path, spared, done=written)

    def export_case(self) -> CaseDialog | None:
        model, spec, current = self.state.model, self.state.spec, self.state.current
        if not (model and spec):
            return None
        config = current.run.config if current and current.run.subject else str(self.session.config)
        dialog = CaseDialog(model, self.state.selected, config, self.window)

        def written(case: Case) -> None:
            lines = case.lines()
            text = f"{lines[0]} {case.files[0]} and {len(case.files) - 1} files beside it."
            self.session.posted.emit(Notice("case", "info", text, details="\n".join(lines)))

        def chosen() -> None:
            if path := self._ask_to_write("Export a minimal case", ".param", "ncnn graph", "-case"):
                first, last = dialog.layers
                request = ExportCase(spec, Config.parse(config), first, last, path, self.session.baseline)
                self.state.work("Writing the case", request, done=written)

        dialog.accepted.connect(chosen)
        dialog.open()
        return dialog

    def _trusted(self, spec: Spec | None) -> Spec | None:
        """Returns a report's spec without any code to run, since the report may be a stranger's.

        Plugins are left out, and a model that would have to be converted gives None.
        """
        if spec is None:
            return None
        known = self.session.settings.recall(os.path.abspath(spec.path))
        if known is None and _would_be_converted(Path(spec.path)):
            return None
        return replace(spec, plugins=known.plugins if known else ())

    def _report(self) -> Report:
        runs = tuple(entry.as_measured for entry in self.state.runs)
        return Report(runs, (self.state.model,) if self.state.model else ())

    def _export(self, kind: str, suffix: str, write: Callable[[Report, str], object]) -> None:
        if path := self._ask_to_write(f"Export: {kind}", suffix, kind):
            report = self._report()
            self._in_background(lambda: write(report, path), lambda _: self.state.notified.emit(f"Wrote {path}"))

    def _folder(self) -> Path:
        return Path(recent[0]).parent if (recent := self.session.settings.recent) else Path.cwd()

    def _ask_to_read(self, title: str, kinds: str) -> str:
        return QFileDialog.getOpenFileName(self.window, title, str(self._folder()), f"{kinds};;All files (*)")[0]

    def _ask_to_write(self, title: str, suffix: str, kind: str, mark: str = "", model_name: str = "") -> str:
        model_name = model_name or (self.state.model.name if self.state.model else "profile")
        name = Path(model_name.removesuffix(".bin")).stem
        proposal = str(self._folder() / f"{name}{mark}{suffix}")
        return ask_to_write(self.window, title, proposal, {suffix: kind})

    def _in_background(self, work: Callable[[], T], done: Callable[[T], object]) -> None:
        self._pending += 1
        self._files.submit(work).add_done_callback(lambda future: self._finished.emit(future, done))

    def _finish(self, future: Future[Any], done: Callable[[Any], object]) -> None:
        self._pending -= 1
        if error := future.exception():
            self.state.failed.emit(error if isinstance(error, Error) else internal_error(error))
        else:
            done(future.result())


def _is_input(path: str) -> bool:
    """Whether a dropped path is a photo, an array, or a folder that holds no model."""
    return not graphs_in(path) if os.path.isdir(path) else path.lower().endswith(OFFERED_SUFFIXES)


def _would_be_converted(path: Path) -> bool:
    from ...engine.formats.content import read_head
    from ...engine.formats.convert import is_convertible

    try:
        return path.is_dir() or (path.is_file() and is_convertible(path, read_head(path)))
    except Error:
        return True


def _identity(run: Run) -> tuple[object, ...]:
    return run.info.path, run.config, run.device, run.total_ms, run.load_ms
