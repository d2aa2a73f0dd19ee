"""The menus, their shortcuts, and when each entry applies."""

from collections.abc import Callable
from functools import partial
from typing import Any

from PySide6.QtCore import QObject, Qt
from PySide6.QtGui import QAction, QActionGroup, QKeySequence
from PySide6.QtWidgets import QApplication, QInputDialog, QMainWindow, QMenu, QMessageBox

from ...engine.runners.ncnn.settings import ncnn_program
from ...engine.samples import SAMPLES
from ...engine.support.errors import InputError, Remedy
from ..session import improving
from ..session.session import Notice, Session
from ..widgets.controls import literal
from . import style
from .documents import Documents
from .workbench import Workbench

Key = QKeySequence.StandardKey
Condition = Callable[[], object]


class Menus(QObject):
    def __init__(self, window: QMainWindow, session: Session, documents: Documents, workbench: Workbench) -> None:
        super().__init__(window)
        self.window, self.session, self.documents, self.workbench = window, session, documents, workbench
        self.state = state = session.state
        self.entries: dict[str, QAction] = {}  # by their text, without marks
        self._conditions: dict[QAction, Condition] = {}
        self.export = QMenu("&Export", window)
        builders = {"&File": self._file, "&Model": self._model, "&Run": self._run}
        builders |= {"&Improve": self._improve, "&View": self._view}
        for title, build in builders.items():
            build(window.menuBar().addMenu(title))
        self._add(window.menuBar().addMenu("&Help"), "&About Layerscope", self._about)
        for signal in (state.runs_changed, state.main_lane.busy_changed):
            signal.connect(self._enable)
        self._enable()

    def _add(
        self, menu: QMenu, text: str, act: Callable[[], object], keys: str | Key = "", when: Condition | None = None
    ) -> QAction:
        action = menu.addAction(text)
        action.setShortcut(QKeySequence(keys))
        action.setAutoRepeat(False)
        action.triggered.connect(lambda: act())
        self.entries[text.replace("&", "").rstrip("…")] = action
        if when:
            self._conditions[action] = when
        return action

    def _enable(self) -> None:
        for action, condition in self._conditions.items():
            action.setEnabled(bool(condition()))
        for action in self.workbench.graph.menu_actions:
            action.setEnabled(self.state.model is not None)

    def _has_files(self) -> bool:
        return self.state.spec is not None

    def _has_model(self) -> bool:
        return self.state.model is not None

    def _has_runs(self) -> bool:
        return bool(self.state.runs)

    def _file(self, menu: QMenu) -> None:
        add, documents = partial(self._add, menu), self.documents
        add("&Open…", documents.choose_and_open, Key.Open)
        self.recent = menu.addMenu("Open &Recent")
        self.recent.aboutToShow.connect(self._list_recent)
        samples = menu.addMenu("Open Sa&mple")
        for name, sample in SAMPLES.items():
            self._add(samples, sample.title, partial(documents.open_sample, name))
        add("&Import a Device's Log…", documents.import_log, "Ctrl+L", self._has_model)
        menu.addSeparator()
        add("&Save Runs", documents.save, Key.Save, self._has_runs)
        add("Save Runs &As…", partial(documents.save, ask=True), "Ctrl+Shift+S", self._has_runs)
        menu.addMenu(self.export)
        self._add(self.export, "&CSV Table…", documents.export_csv, "Ctrl+E", self._has_runs)
        self._add(self.export, "Layers by &Runs…", documents.export_matrix, "", self._has_runs)
        self._add(self.export, "&HTML Report…", documents.export_page, "Ctrl+Shift+E", self._has_runs)
        self._add(self.export, "&Perfetto Trace…", documents.export_trace, "", self._has_runs)
        self.export.addSeparator()
        self.export.addAction(self.workbench.graph.export_action)
        self._add(self.export, "&Minimal Case…", documents.export_case, "", self._has_files)
        menu.addSeparator()
        add("&Close", self._close_all, "Ctrl+W", self._has_model)
        add("&Quit", self.window.close, "Ctrl+Q").setMenuRole(QAction.MenuRole.QuitRole)

    def _model(self, menu: QMenu) -> None:
        add, documents, state = partial(self._add, menu), self.documents, self.state
        add("&Input…", documents.choose_input, "Ctrl+I", self._has_files)
        add("Choose &Weights…", documents.choose_weights, "", self._has_files)
        add("Add a &Plugin…", documents.add_plugin, "", self._has_files)
        forget = partial(self.session.change, weights=None, plugins=())
        add("&Forget Chosen Weights and Plugins", forget, "", lambda: (x := state.spec) and (x.weights or x.plugins))
        add("&Reload", documents.reloader.reload, "Ctrl+R", self._has_files)
        self.diff_action = add("&Diff Against…", documents.compare_with_model, "Ctrl+D", self._has_files)
        self.diff_action.setCheckable(True)
        menu.aboutToShow.connect(lambda: self.diff_action.setChecked(self.session.differ.is_chosen))
        menu.addSeparator()
        add("&Save Model…", documents.save_masked, when=lambda: state.spec and (state.spec.masks or state.spec.origin))
        add("&Clear Masks", documents.unsaved.clear_masks, when=lambda: state.spec and state.spec.masks)

    def _run(self, menu: QMenu) -> None:
        add, session, state = partial(self._add, menu), self.session, self.state

        def repeatable() -> bool:
            return state.current is not None and state.current.run.subject is not None

        add("&Run", session.run, "F5", self._has_files)
        add("&Cancel", state.main_lane.cancel, "Shift+F5", lambda: state.main_lane.busy)
        add("Compare &Options…", partial(self.workbench.show_view, "Compare"), "F7", self._has_files)
        menu.addSeparator()
        on_one_run = [
            add("&Pin or Unpin This Run", lambda: state.toggle_pin(state.current), "Ctrl+P", lambda: state.current),
            add("&Name This Run…", self._name_run, "F2", lambda: state.current),
            add("Copy as Command &Line", self._copy_command_line, "Ctrl+Shift+C", repeatable),
            add("Copy as &C++", self._copy_as_cpp, "", repeatable),
            add("Re&move This Run", self._remove_run, Key.Delete, lambda: state.current),
        ]
        on_one_run[-1].setShortcutContext(Qt.ShortcutContext.WidgetShortcut)  # only in the list of runs
        self.workbench.runs.list.addActions(on_one_run)

    def _improve(self, menu: QMenu) -> None:
        self.improve, session = menu, self.session
        ask = session.remedy_wanted.emit
        self._add(menu, "&Make It Faster…", partial(ask, Remedy.TUNE), "", self._has_files)
        self._add(menu, "&Fix fp16", partial(improving.fix_fp16, session), "F6", self._has_files)
        menu.addSeparator()
        self._add(menu, "&Optimize…", partial(ask, Remedy.OPTIMIZE), "", self._has_files)
        self._add(menu, "&Quantize…", partial(ask, Remedy.QUANTIZE), "", self._has_files)
        menu.addSeparator()
        menu.addAction(self.entries["Save Model"])

    def _view(self, menu: QMenu) -> None:
        workbench = self.workbench
        views = menu.addMenu("S&how")
        for number, name in enumerate([*workbench.centre.names, *workbench.details.names], 1):
            self._add(views, name, partial(workbench.show_view, name), f"Alt+{number}", self._has_model)
        panels = menu.addMenu("P&anels")
        panels.addActions([dock.toggleViewAction() for dock in workbench.docks.values()])
        panels.addSeparator()
        self._add(panels, "&Reset the Layout", workbench.reset_layout, "", self._has_model)
        themes, group = menu.addMenu("Th&eme"), QActionGroup(self)
        for choice, text in {"system": "Follow the &System", "light": "&Light", "dark": "&Dark"}.items():
            action = group.addAction(self._add(themes, text, partial(self._use_theme, choice)))
            action.setCheckable(True)
            action.setChecked(choice == self.session.settings.theme)
        graph = workbench.graph
        for action in graph.menu_actions:
            if action in (graph.menu_actions[0], graph.jumps[0], graph.zooms[0], graph.options[0]):
                menu.addSeparator()
            menu.addAction(action)

    def _name_run(self) -> None:
        if entry := self.state.current:
            name, accepted = QInputDialog.getText(
                self.window, "Name the Run", f"Run #{entry.number}:", text=entry.run.name
            )
            if accepted:
                self.state.rename(entry.number, " ".join(name.split()))

    def _copy_command_line(self) -> None:
        if self.state.current and (run := self.state.current.run).subject:
            try:
                line = run.subject.command_line(run.config, run.baseline or self.session.baseline)
            except InputError as error:
                self.session.report(error)
            else:
                QApplication.clipboard().setText(line)
                self.state.notified.emit(f"Copied: {line}")

    def _copy_as_cpp(self) -> None:
        if self.state.current and (run := self.state.current.run).subject:
            QApplication.clipboard().setText(ncnn_program(run, run.subject))
            self.state.notified.emit("Copied ncnn's calls, with this run's options, blob names and preprocessing.")

    def _remove_run(self) -> None:
        """Removes the current run. It asks no question, because it can be undone."""
        if (entry := self.state.current) is None:
            return
        position = self.state.runs.index(entry)

        def undo() -> None:
            self.session.withdrawn.emit("removed")
            self.state.restore_run(entry, position)

        self.state.remove_runs([entry])
        if self.state.current:  # the toolbar follows the run that takes its place
            self.session.show_run(self.state.current)
        self.session.posted.emit(Notice("removed", "info", f"Removed run {entry.label}.", {"Undo": undo}))

    def _list_recent(self) -> None:
        self.recent.clear()
        for path in self.session.settings.recent:
            self.recent.addAction(literal(path), partial(self.documents.open, path))
        if self.recent.isEmpty():
            self.recent.addAction("Nothing has been opened yet").setEnabled(False)

    def _close_all(self) -> None:
        if self.documents.unsaved.may_close(self._close_all):
            self.documents.report_path = None
            self.session.close_all()

    def _use_theme(self, choice: Any) -> None:
        self.session.settings.theme = choice
        if isinstance(application := QApplication.instance(), QApplication):
            style.install(application, choice)

    def _about(self) -> None:
        from importlib.metadata import version

        text = f"Layerscope {version('layerscope')}\n\nA profiler for neural networks in ncnn's format. MIT licence."
        QMessageBox.about(self.window, "About Layerscope", text)
