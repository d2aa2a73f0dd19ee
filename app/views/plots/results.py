"""The model's answer for each photo or array, beside the baseline's, the worst first."""

from dataclasses import replace
from functools import partial
from typing import Any

from PIL import ImageOps
from PIL.Image import Image
from PySide6.QtCore import QSignalBlocker, QSize, Qt
from PySide6.QtGui import QIcon, QResizeEvent
from PySide6.QtWidgets import QFileDialog, QListWidget, QListWidgetItem

from ....engine.config import Config, baseline_name
from ....engine.judge.decoders import DECODERS
from ....engine.model.spec import AUTO, TASKS, Spec
from ....engine.results.comparison import Entry
from ....engine.results.exports.pictures import Sheet
from ....engine.results.metrics import METRICS, result_text, worst_first
from ....engine.results.run import InputResult, Run
from ....engine.support.errors import Error
from ....engine.support.units import Unit
from ....engine.tasks.requests import Profile
from ...session import tasks
from ...session.jobs import nothing
from ...session.session import Session
from ...widgets.controls import (
    Fetcher,
    Placeholder,
    button,
    chooser,
    column,
    frame,
    icon_button,
    label,
    pixmap_of,
    row,
    set_role,
)
from ...widgets.figures import file_noun, printable
from ...widgets.guard import guarded
from ...widgets.theme import tooltip
from .linked_pictures import LinkedPictures
from .panel import Empty, Panel, refill

_THUMBNAIL = QSize(72, 48)
_RANGES = {"auto": None, "0 to 1": (0.0, 1.0), "−1 to 1": (-1.0, 1.0), "0 to 255": (0.0, 255.0)}


@guarded
class ResultsView(Panel):
    def __init__(self, session: Session) -> None:
        super().__init__(session.state, session.state.model_changed)
        self.session = session
        self.sheet: Sheet | Error | None = None
        self._listed: Run | None = None
        self._results: list[InputResult] = []
        self._sheets = Fetcher(self, "sheet", tasks.sheets)
        self.pictures, self.waiting = LinkedPictures(), Placeholder()
        self.inputs = QListWidget()
        self.inputs.setViewMode(QListWidget.ViewMode.IconMode)
        self.inputs.setMovement(QListWidget.Movement.Static)
        self.inputs.setAccessibleName("Results, the worst first")
        self.inputs.setWrapping(False)
        self.inputs.setIconSize(_THUMBNAIL)
        self.inputs.setHorizontalScrollMode(QListWidget.ScrollMode.ScrollPerPixel)
        self.inputs.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self._cell = _THUMBNAIL + QSize(10, self.fontMetrics().height() + 8)
        self.inputs.setFixedHeight(self._cell.height() + 20)
        set_role(self.inputs, "field")
        for signal in (self.inputs.currentRowChanged, self.inputs.itemClicked):
            signal.connect(lambda _: self._choose_input())
        self.inputs.horizontalScrollBar().valueChanged.connect(lambda _: self._fetch_thumbnails())
        self.task_box = chooser("Task", TASKS, nothing, "What the outputs mean. Choosing another runs the model again.")
        self.decoder_box = chooser("Decoder", (), nothing, "How the outputs become boxes.")
        self.task_box.textActivated.connect(lambda task: self._rerun(task=task, decoder=AUTO, value_range=None))
        self.range_box = chooser("Range", _RANGES, nothing, "The values that are black and white in the picture.")
        self.range_box.textActivated.connect(lambda text: self._rerun(task="image", value_range=_RANGES[text]))
        self.decoder_box.textActivated.connect(lambda decoder: self._rerun(task="detect", decoder=decoder))
        self.guess = label("guessed", "caption")
        self.guess.setToolTip(tooltip("The task is guessed from the graph and its outputs. Choose one if it is wrong."))
        tip = "Class names in a text file or a metadata.yaml, or a recogniser's dictionary"
        self.labels_button = button("Labels…", self._choose_labels, tip=tip)
        self.export_button = icon_button("export", "Save all the pictures as PNG…", self._export)
        body = column(self.pictures, self.waiting, self.inputs, spacing=4, margins=(8, 4, 8, 6))
        self._task_controls = frame(
            row(self.task_box, self.decoder_box, self.range_box, self.guess, self.labels_button, self.export_button)
        )
        self.assemble(body, self._task_controls)

    def draw(self) -> None:
        self._task_controls.hide()
        entry = self.need_run()
        run, spec = entry.as_measured, self._spec(entry)
        if not run.inputs:
            raise Empty("This run holds no results", "Run the model (F5) to see its answers.")
        self._task_controls.show()
        self._show_controls(run, spec)
        if run is not self._listed:
            with QSignalBlocker(self.inputs):
                self._list(entry)
        result = self._results[self.inputs.currentRow()]
        count, noun = len(self._results), file_noun(other.name for other in self._results)
        order = f"{count:,} {noun}s below, the worst first" if count > 1 else ""
        self.key.set([(printable(result.name), None), (result_text(result), None), (order, None)])
        answer = (
            self._sheets.get(spec, run, [result.name]) if spec else Error("A report holds none. Run its model again.")
        )
        self.sheet = answer[0] if isinstance(answer, list) else answer
        self._show_sheet(run)
        self._fetch_thumbnails()

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        self._fetch_thumbnails()

    def _spec(self, entry: Entry | None) -> Spec | None:
        """Returns the run's spec with the labels that were chosen since, or None if it cannot run again."""
        shown = self.state.spec
        if not (entry and entry.run.subject and entry.may_run_again and shown):
            return None
        return replace(entry.run.subject, labels=shown.labels, contents=entry.run.contents)

    def _show_controls(self, run: Run, spec: Spec | None) -> None:
        refill(self.decoder_box, list(dict.fromkeys([*DECODERS, *filter(None, [run.decoder])])))
        self.task_box.setCurrentText(run.task)
        self.decoder_box.setCurrentText(run.decoder)
        self.decoder_box.setVisible(run.task == "detect")
        self.range_box.setVisible(run.task == "image")
        chosen = run.subject.value_range if run.subject else None
        self.range_box.setCurrentIndex(next((at for at, x in enumerate(_RANGES.values()) if x == chosen), -1))
        self.labels_button.setVisible(run.task in ("classify", "detect", "segment", "text"))
        self.guess.setVisible(run.task_guessed)
        for control in (self.task_box, self.decoder_box, self.range_box, self.labels_button, self.export_button):
            control.setEnabled(spec is not None)

    def _list(self, entry: Entry) -> None:
        """Lists the run's inputs, and selects the worst unless another was chosen before."""
        self._listed, self._results = entry.as_measured, worst_first(entry.run)
        self.inputs.clear()
        for result in self._results:
            item = QListWidgetItem(_brief(entry.run, result), self.inputs)
            item.setSizeHint(self._cell)
            item.setToolTip(tooltip(result_text(result), title=result.name))
        chosen = (at for at, x in enumerate(self._results) if entry.measured and x.name == entry.run.shown_input)
        self.inputs.setCurrentRow(next(chosen, 0))
        self.inputs.setVisible(len(self._results) > 1)

    def _choose_input(self) -> None:
        """Shows the chosen photo. Its pictures are asked for first, since they come sooner than the layers' errors."""
        self.refresh()
        if (entry := self.state.current) and (spec := self._spec(entry)):
            request = spec, entry.as_measured, self._results[self.inputs.currentRow()].name
            self.state.ask("errors", tasks.errors_on, *request, done=partial(self.state.show_input, entry.number))

    def _show_sheet(self, run: Run) -> None:
        self.pictures.setVisible(isinstance(self.sheet, Sheet))
        self.waiting.setVisible(not isinstance(self.sheet, Sheet))
        if not isinstance(self.sheet, Sheet):
            self.waiting.say(*(("No pictures", str(self.sheet)) if self.sheet else ("Drawing…",)))
        elif self.sheet is not self.pictures.source:
            baseline = baseline_name(run.baseline)
            titles = {"baseline": f"Baseline: {baseline}", "run": f"Run: {run.config}", "difference": "Difference"}
            titles["input"] = "As the model gets it"
            if run.task == "tensor":
                titles["input"] += ". Choose a task to see the outputs."
            shown = [(titles[kind], x.note, pixmap_of(x.image)) for kind, x in self.sheet.pictures.items()]
            self.pictures.show_all(self.sheet, shown)

    def _fetch_thumbnails(self) -> None:
        """Asks for the thumbnails that are in view and still missing."""
        listed, spec = self._listed, self._spec(self.state.current)
        first = self.inputs.horizontalScrollBar().value() // self._cell.width()
        rows = range(first, min(first + self.width() // self._cell.width() + 2, self.inputs.count()))
        wanted = {self._results[at].name: at for at in rows if self.inputs.item(at).icon().isNull()}

        def fetched(images: dict[str, Image]) -> None:
            for name, image in images.items() if listed is self._listed else ():
                self.inputs.item(wanted[name]).setIcon(_icon(image))

        if spec and wanted and len(self._results) > 1:
            self.state.ask("thumbnails", tasks.thumbnails, spec, list(wanted), done=fetched, failed=nothing)

    def _rerun(self, **changes: Any) -> None:
        self.invalidate()  # the boxes show the run, not the wish
        if (entry := self.state.current) and (spec := self._spec(entry)):
            changed, run = replace(spec, contents=(), **changes), entry.run
            request = Profile(changed, configs=[Config.parse(run.config)], baseline=run.baseline)
            self.session.profile(request, lambda: self.session.settings.remember(changed))

    def _choose_labels(self) -> None:
        kinds = "Labels (*.txt *.names *.yaml *.yml);;All files (*)"
        if path := QFileDialog.getOpenFileName(self, "Choose labels", self.need_model().path, kinds)[0]:
            self.session.change(labels=path)

    def _export(self) -> None:
        def told(count: int) -> None:
            self.state.notified.emit(f"Wrote {count:,} pictures to {folder}.")

        entry, spec = self.state.current, self._spec(self.state.current)
        if entry and spec and (folder := QFileDialog.getExistingDirectory(self, "Choose a folder for the pictures")):
            self.state.work("Saving the pictures", tasks.write_pictures, spec, entry.as_measured, folder, done=told)


def _brief(run: Run, result: InputResult) -> str:
    """The figure by which an input is ranked."""
    if not result.metrics:
        return "–" if run.metrics else Unit.ERROR.format(result.output_error)
    key = min(result.metrics, key=result.metrics.__getitem__)
    return METRICS[key].unit.format(result.metrics[key])


def _icon(image: Image) -> QIcon:
    pixmap = pixmap_of(ImageOps.fit(image, (2 * _THUMBNAIL.width(), 2 * _THUMBNAIL.height())))
    icon = QIcon(pixmap)
    icon.addPixmap(pixmap, QIcon.Mode.Selected)  # or Qt would tint it
    return icon
