"""The main window: the start page or the workbench, with the menus, the notices and the status bar."""

import sys
from base64 import b64decode, b64encode
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from types import TracebackType

from PySide6.QtCore import QSize, Qt, Signal
from PySide6.QtGui import QCloseEvent, QDragEnterEvent, QDropEvent
from PySide6.QtWidgets import QMainWindow, QProgressBar, QStackedWidget

from ...engine.results.run import ModelInfo
from ...engine.support.errors import Error
from ...engine.support.phrases import listed
from ...engine.support.process import internal_error
from ...engine.support.units import format_bytes
from ..session.devices import find_devices
from ..session.session import Notice, Session
from ..views.findings import short_place
from ..views.start import StartPage
from ..widgets.controls import ShortLabel, button, column, frame, row
from ..widgets.figures import flops_text, shape_text
from ..widgets.guard import guarded
from ..widgets.theme import theme
from . import style
from .documents import Documents
from .improve_dialog import ImproveDialog
from .menus import Menus
from .notices import Notices
from .toolbar import Toolbar
from .workbench import Workbench

_USUAL_SIZE = QSize(1500, 940)
_MESSAGE_MS = 8000
_PROGRESS_STEPS = 1000
_MOST_NAMES = 4


@guarded
class MainWindow(QMainWindow):
    _faulted = Signal(object)

    def __init__(self, session: Session) -> None:
        super().__init__()
        self.setAcceptDrops(True)
        self._apply_theme()
        self.session, self.state = session, session.state
        self._looked_for_devices = False
        self.documents = documents = Documents(session, self)
        self.toolbar, self.notices, self.pages = Toolbar(session), Notices(), QStackedWidget()
        self.start = StartPage(session, documents.choose_and_open, documents.open)
        self.workbench = Workbench(session, documents.add_plugin)
        self.menus = Menus(self, session, documents, self.workbench)
        self.toolbar.open_button.clicked.connect(documents.choose_and_open)
        self.toolbar.export_button.setMenu(self.menus.export)
        self.toolbar.improve_button.setMenu(self.menus.improve)
        self.pages.addWidget(self.start)
        self.pages.addWidget(self.workbench)
        self.setCentralWidget(frame(column(self.toolbar, self.notices, self.pages, grows=self.pages)))
        self._make_status_bar()
        self._connect()
        self._restore_places()
        self._show_model()
        if session.settings_file.problem:
            self.notices.post(Notice("settings", "warning", session.settings_file.problem))

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        if any(url.isLocalFile() for url in event.mimeData().urls()):
            event.acceptProposedAction()

    def dropEvent(self, event: QDropEvent) -> None:
        if paths := [url.toLocalFile() for url in event.mimeData().urls() if url.isLocalFile()]:
            event.acceptProposedAction()
            self.documents.drop(paths)

    def closeEvent(self, event: QCloseEvent) -> None:
        if not self.documents.unsaved.may_close(self.close):
            event.ignore()
            return
        settings = self.session.settings
        settings.geometry = b64encode(self.saveGeometry().data()).decode()
        settings.docks = b64encode(self.workbench.saved_layout()).decode()
        self.session.save_settings()
        self.documents.close()
        self.state.close()

    def report_fault(self, kind: type[BaseException], fault: BaseException, trace: TracebackType | None) -> None:
        """Shows an uncaught exception as a notice, a turn later, since Qt may be in the middle of a paint."""
        sys.__excepthook__(kind, fault, trace)
        self._faulted.emit(internal_error(fault))

    def _show_fault(self, error: Error) -> None:
        if "fault" not in self.notices.shown:  # a new notice causes a paint, which may fail again
            actions = {"Save the runs…": self.documents.save} if self.state.unsaved else {}
            self.notices.post(Notice("fault", "error", f"{error} No run is lost.", actions, "".join(error.__notes__)))

    def _apply_theme(self) -> None:
        style.apply_style_sheet(self)

    def _make_status_bar(self) -> None:
        self.activity, self.progress = ShortLabel(role="muted"), QProgressBar(textVisible=False)
        self.progress.setFixedWidth(180)
        self.cancel_button = button("Cancel", self.state.main_lane.cancel, "link", "Shift+F5")
        self.work = frame(row(self.activity, self.progress, self.cancel_button, spacing=12, margins=(0, 0, 10, 0)))
        self.statusBar().setSizeGripEnabled(False)
        self.statusBar().setFixedHeight(self.fontMetrics().height() + 12)
        self.statusBar().setContentsMargins(6, 0, 0, 0)
        self.summary = ShortLabel(role="muted")
        self.statusBar().addWidget(self.summary, 1)
        self.statusBar().addPermanentWidget(self.work)
        self._show_work()

    def _connect(self) -> None:
        session, state = self.session, self.state
        session.posted.connect(self._post)
        session.withdrawn.connect(self.notices.withdraw)
        session.input_needed.connect(self.documents.choose_input)
        session.remedy_wanted.connect(lambda remedy: ImproveDialog(session, remedy, self).open())
        self.notices.changed.connect(self._note_banner)
        session.improved.connect(self._show_change)
        state.model_changed.connect(self._show_model)
        state.graph_changed.connect(self.workbench.graph.setFocus)
        state.runs_changed.connect(self._show_title)
        state.runs_changed.connect(self.statusBar().clearMessage)
        state.notified.connect(lambda text: self.statusBar().showMessage(text, _MESSAGE_MS))
        state.main_lane.busy_changed.connect(self._show_work)
        state.main_lane.progressed.connect(self._show_progress)
        self._faulted.connect(self._show_fault, Qt.ConnectionType.QueuedConnection)
        theme.changed.connect(self._apply_theme)
        self.documents.saved.connect(self._show_title)

    def _post(self, notice: Notice) -> None:
        """Shows a notice. If it repeats an error in the model's files, that error's own notice is shown instead."""
        first = next(iter(self.state.model.errors), None) if self.state.model and notice.topic == "error" else None
        repeats = first and first.message in notice.text and f"{first.place}:" in notice.text
        self.notices.post((repeats and self._next_step()) or notice)

    def _note_banner(self) -> None:
        banner = self.notices.shown.get("model")
        self.workbench.findings.note_banner(banner is not None and banner.level == "error")

    def _restore_places(self) -> None:
        self.resize(_USUAL_SIZE.boundedTo(self.screen().availableSize() * 0.97))
        with suppress(ValueError):
            self.restoreGeometry(b64decode(self.session.settings.geometry))
            self.workbench.restore_layout(b64decode(self.session.settings.docks))

    def _show_title(self) -> None:
        model, spec = self.state.model, self.state.spec
        folder = Path((spec.origin or spec.path) if spec else model.path).parent.name if model else ""
        name = f"{folder}/{model.name}".replace("[*]", "[*][*]") if model else ""
        self.setWindowTitle(f"{name}[*] – Layerscope" if name else "Layerscope[*]")
        self.setWindowModified(self.state.unsaved or bool(self.documents.unsaved.models))

    def _show_model(self) -> None:
        model = self.state.model
        self.toolbar.setVisible(model is not None)
        self.pages.setCurrentWidget(self.workbench if model else self.start)
        self.summary.setText(_summary(model) if model else "")
        self._show_title()
        for topic, notice in {"model": self._next_step(), "masks": self._unsaved_changes()}.items():
            if notice:
                self.notices.post(notice)
            else:
                self.notices.withdraw(topic)

    def _next_step(self) -> Notice | None:
        model, spec = self.state.model, self.state.spec
        if model is None or spec is None:
            return None
        if errors := model.errors:
            more = f" Findings lists {len(errors) - 1:,} more." if len(errors) > 1 else ""
            text = f"{short_place(errors[0])}: {errors[0].message} {errors[0].advice}".rstrip() + more
            if not (model.guesses or any(item.shape or item.file for item in spec.inputs)):
                return Notice("model", "error", text)
            if not errors[0].advice:
                text += " Check the input's shape: an image is channels × height × width."
            return Notice("model", "error", text, {"Change the input…": self.documents.choose_input})
        if model.unshaped_inputs and not spec.blobs:
            names = listed(model.unshaped_inputs, _MOST_NAMES)
            text = f"The model declares no shape for {names}. Give it one, or an image."
            return Notice("model", "info", text, {"Choose the input…": self.documents.choose_input})
        if model.guesses:
            shapes = ", ".join(shape_text(model.guesses[0][blob]) for blob in model.inputs if blob in model.guesses[0])
            text = f"The model declares no input shape, so {shapes} is assumed."
            return Notice("model", "info", text, {"Choose the input…": self.documents.choose_input})
        return None

    def _unsaved_changes(self) -> Notice | None:
        model, spec = self.state.model, self.state.spec
        if model is None or spec is None or not (spec.masks or spec.origin):
            return None
        has_masks = any(layer.mask for layer in model.layers)
        save = {"Save masked model…" if has_masks else "Save model…": self.documents.save_masked}
        if spec.origin:
            text = f"This is a changed copy of {Path(spec.origin).name}."
            return Notice("masks", "info", text, save | {"Back to the original": self.documents.unsaved.undo_changes})
        names = tuple(model.layers[index].name for index, _ in spec.masks if 0 <= index < len(model.layers))
        masked = listed(names, _MOST_NAMES)
        text = f"The masks of {masked} are set here, and not in the file. Run (F5) to see their effect."
        return Notice("masks", "info", text, save | {"Clear masks": self.documents.unsaved.clear_masks})

    def _show_change(self, notice: Notice) -> None:
        if unsaved := self._unsaved_changes():
            self.notices.post(replace(notice, topic=unsaved.topic, actions=unsaved.actions))

    def _show_work(self) -> None:
        job = self.state.main_lane.running
        self.work.setVisible(job is not None)
        self.activity.setText(f"{job.title}…" if job else "")
        self.progress.setRange(0, 0)
        if not (job or self._looked_for_devices):  # sooner, it would slow the start and disturb a sample's times
            self._looked_for_devices = True
            find_devices(self.session)

    def _show_progress(self, activity: str, share: float) -> None:
        if job := self.state.main_lane.running:
            self.activity.setText(f"{job.title}…" if job.title.startswith(activity) else f"{job.title}: {activity}…")
        self.progress.setRange(0, _PROGRESS_STEPS if share > 0 else 0)
        self.progress.setValue(round(share * _PROGRESS_STEPS))


def _summary(model: ModelInfo) -> str:
    parts = [f"{len(model.layers):,} layers"]
    parts += [f"{flops} FLOPs"] if (flops := flops_text(model)) else []
    parts += [f"{format_bytes(model.weight_bytes)} of {'' if model.weights_path else 'seeded '}weights"]
    return " · ".join([model.name, *parts])
