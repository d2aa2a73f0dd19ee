"""Asks what to feed a model: each input's shape, and images, arrays or made-up values."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from PySide6.QtCore import QItemSelectionModel, QSignalBlocker, Qt, QTimer
from PySide6.QtGui import QPixmap
from PySide6.QtWidgets import QCheckBox, QDialog, QFileDialog, QLayout, QLineEdit, QListWidget, QSpinBox, QWidget

from ...engine.ir.tensor import Shape, format_shape
from ...engine.model.metadata import METADATA_FILE, as_exported
from ...engine.model.preprocessing import mended
from ...engine.model.spec import AUTO, FITS, INPUT_SUFFIXES, TASKS, InputSpec, Spec, looks_like_picture, specs_by_blob
from ...engine.results.run import ModelInfo
from ...engine.support.errors import Error, InputError
from ...engine.support.phrases import counted
from ..notation import parse_per_channel, parse_shape
from ..session import tasks
from ..session.jobs import nothing
from ..session.session import Session
from ..widgets.controls import ShortLabel, button, column, form, frame, label, pixmap_of, row, set_role
from .choice_box import ChoiceBox
from .context_box import ContextBox

if TYPE_CHECKING:
    from PIL.Image import Image

_IMAGENET_MEAN, _IMAGENET_NORM = (123.675, 116.28, 103.53), (0.017125, 0.017507, 0.017429)
PRESETS = {
    "0 to 255, RGB": InputSpec(),
    "0 to 255, BGR": InputSpec(bgr=True),
    "0 to 1, RGB (YOLO)": InputSpec(norm=(0.003921569,)),
    "0 to 1, BGR": InputSpec(norm=(0.003921569,), bgr=True),
    "−1 to 1, RGB (TensorFlow, PaddleOCR)": InputSpec(mean=(127.5,), norm=(0.007843137,)),
    "ImageNet, RGB (PyTorch)": InputSpec(mean=_IMAGENET_MEAN, norm=_IMAGENET_NORM),
    "ImageNet, BGR (NanoDet)": InputSpec(mean=_IMAGENET_MEAN[::-1], norm=_IMAGENET_NORM[::-1], bgr=True),
    "ImageNet mean, BGR (Caffe)": InputSpec(mean=(104, 117, 123), bgr=True),
}
OFFERED_SUFFIXES = (*INPUT_SUFFIXES, ".npz", ".raw", ".heic")  # HEIC gets advice
_PREVIEW_DELAY_MS = 200
_DENSE_CONVOLUTIONS = ("Convolution", "Convolution1D", "Convolution3D")


class InputDialog(QDialog):
    """Sets the shape, source and preprocessing of the model's inputs. An edit applies to all the selected ones."""

    def __init__(self, session: Session, model: ModelInfo, spec: Spec, parent: QWidget | None = None) -> None:
        super().__init__(parent)
        self.setWindowTitle("Input")
        self.session, self.model, self.spec = session, model, spec
        self.specs = specs_by_blob(model, spec.inputs)
        self.more_inputs = spec.more_inputs
        self._faults: dict[str, str] = {}
        self.inputs = QListWidget()
        self.inputs.setAccessibleName("Inputs")
        self.inputs.setSelectionMode(QListWidget.SelectionMode.ExtendedSelection)
        set_role(self.inputs, "field")
        caches = model.context.caches if model.context else ()
        self._rows = [(blob,) for blob in model.inputs if blob not in caches] + ([caches] if caches else [])
        self.inputs.addItems([blobs[0] for blobs in self._rows])
        self.context = ContextBox(model.context) if model.context else None
        self._after_shapes: Callable[[], object] | None = None  # what waits, while a context's shapes are sought
        self.pattern = QLineEdit(placeholderText="Select by pattern: cache_*")
        self.file = QLineEdit(clearButtonEnabled=True)
        self.shape, self.seed = QLineEdit(), QSpinBox(minimum=-1, maximum=2**31 - 1)
        self.more = label("", "caption")
        self.fit, self.antialias = ChoiceBox("Fit"), QCheckBox("Antialias (ncnn's resizing does not)")
        self.preset, self.order = ChoiceBox("Preset"), ChoiceBox("Channel order")
        self.mean, self.norm = QLineEdit(placeholderText="0"), QLineEdit(placeholderText="1")
        self.blobs = QLineEdit(" ".join(spec.blobs), placeholderText="The model's outputs, or blobs that you name")
        self.task = ChoiceBox("Task")
        self.task.offer([(task, task, "") for task in (AUTO, *TASKS)], spec.task)
        self.start = QLineEdit(" ".join(model.cut_at), placeholderText="The model's inputs, or inner blobs to feed")
        self.sizes = ChoiceBox("Shapes that fit", 14)
        self.picture, self.values = label(), label("", "caption", wrap=True)
        self.doubt, self.mend = label("", "caption", wrap=True), button("Correct the numbers", self._use_mended)
        self._redraw = QTimer(self, singleShot=True, interval=_PREVIEW_DELAY_MS)
        self.reader = ShortLabel(role="caption")
        self.fault = label("", "error", wrap=True)
        self.run_button = button("Apply and run", partial(self.apply, run=True), "primary")
        self.run_button.setDefault(True)
        self.apply_button = button("Apply", self.apply)
        self._arrange()
        self._connect()
        self._name_inputs()
        if model.inputs:
            self._go_to((model.unshaped_inputs or model.inputs)[0])

    def set_files(self, paths: Sequence[str]) -> None:
        """Feeds these files to the selected inputs. Several make a set, as a folder does."""
        self.file.setText(paths[0])
        self._edit("file", _as_path, paths[0])
        blobs = self._selected()
        self.more_inputs = tuple(tuple(InputSpec(blob, _as_path(path)) for blob in blobs) for path in paths[1:])
        self._show_choices()

    def apply(self, run: bool = False) -> None:
        """Sends the settings to the worker, and closes the dialog if it accepts them."""
        if self._after_shapes is not None:
            self._after_shapes = partial(self.apply, run)
            return
        if self._faults:
            self.fault.setText("\n".join(self._faults.values()))
            return
        spec = self._chosen()
        blobs = spec.blobs
        known = {blob for layer in self.model.layers for blob in layer.outputs}
        if unknown := [blob for blob in blobs if blob not in known]:
            self.fault.setText(f'The model has no blob "{unknown[0]}".')
            return

        def accepted() -> None:
            model = self.session.state.model
            if run and model and model.unshaped_inputs and not blobs:
                self._go_to(model.unshaped_inputs[0])
                refused(InputError(f'Input "{model.unshaped_inputs[0]}" still needs a shape or a file.'))
            elif self.isVisible():
                self.accept()
                if run:
                    self.session.run()

        def refused(error: Error) -> None:
            self.fault.setText(str(error))
            self.run_button.setEnabled(True)

        self.run_button.setEnabled(False)
        if (task := str(self.task.values[self.task.currentIndex()])) != spec.task:
            spec = replace(spec, task=task, decoder=AUTO)
        self.session.use(spec, accepted, refused)

    def _chosen(self) -> Spec:
        """The spec that the fields describe. An inner blob is listed even without settings, since that makes it fed."""
        start, blobs = self.start.text().split(), tuple(self.blobs.text().split())
        specs = {blob: x for blob, x in self.specs.items() if x != InputSpec(blob) and blob not in self.model.cut_at}
        specs |= {blob: self.specs.get(blob, InputSpec(blob)) for blob in start}
        inputs = tuple(replace(x, shape=None) if _is_empty(x.shape) else x for x in specs.values())
        return replace(self.spec, inputs=inputs, blobs=blobs, more_inputs=self.more_inputs, only="")

    def _ask_for_preview(self) -> None:
        def drawn(preview: tuple["Image | None", str]) -> None:
            image, caption = preview
            self.picture.setPixmap(pixmap_of(image) if image else QPixmap())
            self.values.setText(caption)

        if self.isVisible() and (selected := self._selected()):
            spec, state = self._chosen(), self.session.state
            state.ask("preview", tasks.preview, spec, selected[0], done=drawn, failed=lambda x: drawn((None, str(x))))

    def _use_size(self, position: int) -> None:
        """Applies one of the guessed sizes, which has a shape for every input."""
        shapes = self.model.guesses[position - 1] if position else {}
        self.specs |= {blob: replace(self.specs[blob], shape=shape) for blob, shape in shapes.items()}
        self._name_inputs()
        self._show_spec()

    def _use_context(self, length: int, decoding: bool) -> None:
        """Has the worker find every input's shape for that context."""

        def answered(shapes: dict[str, Shape] | Error) -> None:
            waiting, self._after_shapes = self._after_shapes or nothing, None
            if isinstance(shapes, Error):
                self._faults["context"] = str(shapes)
                self.fault.setText(str(shapes))
                return
            self.specs |= {blob: replace(self.specs[blob], shape=shape) for blob, shape in shapes.items()}
            self.fault.clear()
            self._name_inputs()
            self._show_spec()
            waiting()

        self._after_shapes = nothing
        request = "context", tasks.context_shapes, self.spec, length, decoding
        self.session.state.ask(*request, done=answered, failed=answered)

    def _use_mended(self) -> None:
        if (selected := self._selected()) and (mend := mended(self.specs[selected[0]])):
            self._change(mean=mend[0].mean, norm=mend[0].norm)
            self._show_numbers(mend[0])

    def _arrange(self) -> None:
        shapes = (self.model.blobs[blob].shape for blob in self.model.inputs if blob in self.model.blobs)
        takes_images = not self.context or any(map(looks_like_picture, shapes))
        rows: dict[str, QWidget | QLayout | None] = {}
        if self.context:
            rows |= {"Context": self.context, "The selected input": None}
        browsing = row(self.file, button("Files…", self._browse), button("Folder…", self._browse_folders))
        rows |= {
            "Shape": row(self.shape, self.sizes),
            "": self.reader,
            "Image or array" if takes_images else "Array": column(browsing, self.more),
            "Seed of noise": self.seed,
        }
        if takes_images:
            rows |= {
                "An image becomes (pixel − mean) × norm": None,
                "Preset": self.preset,
                "Mean": self.mean,
                "Norm": self.norm,
                "Channel order": self.order,
                "Fit": row(self.fit, self.antialias, None, spacing=12),
            }
        fields = form(
            rows | {"What to compute and judge": None, "From": self.start, "To": self.blobs, "Task": self.task}
        )
        chooser = frame(column(self.pattern, self.inputs, spacing=6))
        heading = label("What the model gets", "caption")
        side = frame(column(chooser, heading, self.values, self.picture, None, spacing=6))
        side.setFixedWidth(250)
        self.picture.setFixedHeight(250)
        self.picture.setAlignment(Qt.AlignmentFlag.AlignTop)
        self.doubt.setMinimumHeight(2 * self.fontMetrics().lineSpacing())
        buttons = row(self.doubt, self.mend, None, button("Cancel", self.reject), self.apply_button, self.run_button)
        body = row(side, column(fields, None), spacing=18)
        self.setLayout(column(body, self.fault, buttons, spacing=12, margins=(18,) * 4))
        buttons.setStretchFactor(self.doubt, 100)
        chooser.setVisible(len(self.model.inputs) > 1)
        self.pattern.setVisible(not self.context)
        self.picture.setVisible(takes_images)
        self.file.setMinimumWidth(300)

    def _connect(self) -> None:
        parsers = {"file": _as_path, "shape": _as_shape, "mean": parse_per_channel, "norm": parse_per_channel}
        for key, parse in parsers.items():
            getattr(self, key).textEdited.connect(partial(self._edit, key, parse))
        self.seed.valueChanged.connect(lambda seed: self._change(seed=None if seed < 0 else seed))
        self.fit.activated.connect(lambda position: self._change(fit=self.fit.values[position]))
        self.antialias.clicked.connect(lambda checked: self._change(antialias=checked))
        self.order.activated.connect(lambda position: self._change(bgr=bool(position)))
        self.preset.activated.connect(self._use_preset)
        self.sizes.activated.connect(self._use_size)
        self._redraw.timeout.connect(self._ask_for_preview)
        self.pattern.textEdited.connect(self._select_matching)
        self.inputs.itemSelectionChanged.connect(self._show_spec)
        if self.context:
            self.context.chosen.connect(self._use_context)

    def _go_to(self, blob: str) -> None:
        position = next(position for position, blobs in enumerate(self._rows) if blob in blobs)
        self.inputs.setCurrentRow(position, QItemSelectionModel.SelectionFlag.ClearAndSelect)
        (self.context.length if self.context else self.shape).setFocus()

    def _selected(self) -> list[str]:
        return [blob for index in self.inputs.selectedIndexes() for blob in self._rows[index.row()]]

    def _select_matching(self, pattern: str) -> None:
        for position, (blob, *_) in enumerate(self._rows):
            self.inputs.item(position).setSelected(fnmatchcase(blob, pattern) or blob.startswith(pattern or "\0"))

    def _browse(self) -> None:
        kinds = f"Images and arrays ({' '.join('*' + suffix for suffix in OFFERED_SUFFIXES)});;All files (*)"
        start = self.file.text() or str(Path(self.spec.path).parent)
        if paths := QFileDialog.getOpenFileNames(self, "Choose photos or arrays", start, kinds)[0]:
            self.set_files(paths)

    def _browse_folders(self) -> None:
        start = self.file.text() or str(Path(self.spec.path).parent)
        if path := QFileDialog.getExistingDirectory(self, "Choose a folder of photos or arrays", start):
            self.set_files([path])

    def _edit(self, key: str, parse: Callable[[str], object], text: str) -> None:
        try:
            self._change(**{key: parse(text)})
            self._faults.pop(key, None)
        except InputError as error:
            self._faults[key] = f"{key.capitalize()}: {error}"

    def _use_preset(self, position: int) -> None:
        if isinstance(preset := self.preset.values[position], InputSpec):
            if self.model.metadata and not preset.norm:  # or the export's norm would apply
                preset = replace(preset, norm=(1,))
            self._change(mean=preset.mean, norm=preset.norm, bgr=preset.bgr)
            self._show_numbers(preset)

    def _change(self, **changes: Any) -> None:
        self.specs |= {blob: replace(self.specs[blob], npy=b"", **changes) for blob in self._selected()}
        self.more_inputs = () if "file" in changes else self.more_inputs
        self.fault.clear()
        self._name_inputs()
        self._show_choices()

    def _name_inputs(self) -> None:
        for position, blobs in enumerate(self._rows):
            blob, given = blobs[0], self.specs[blobs[0]]
            shape = given.shape or (self.model.blobs[blob].shape if blob in self.model.blobs else None)
            source = format_shape(shape) if shape else Path(given.file).name if given.file else "needs a shape"
            name = blob if len(blobs) == 1 else counted(len(blobs), "cache")
            self.inputs.item(position).setText(f"{name}: {'empty' if _is_empty(shape) else source}")

    def _show_spec(self) -> None:
        if not (selected := self._selected()):
            return
        given = self.specs[selected[0]]
        self.setWindowTitle(f'Input "{selected[0]}"' if len(selected) == 1 else f"{len(selected)} inputs")
        self._faults.clear()
        self.shape.setText("" if _is_empty(given.shape) else format_shape(given.shape or ()))
        self.reader.setText(_first_reader(self.model, selected[0]))
        self.file.setText(given.file or "")
        with QSignalBlocker(self.seed):
            self.seed.setValue(-1 if given.seed is None else given.seed % 2**31)
        self._show_numbers(given)
        self._show_choices()

    def _show_shapes(self, given: InputSpec) -> None:
        """Shows the known or assumed shape as a hint. A file may bring its own, so it hides an assumed one."""
        guesses = [guess[given.blob] for guess in self.model.guesses if given.blob in guess]
        known, text = self.model.blobs.get(given.blob), "CxHxW or HxW; if empty, the file's"
        if known and not (guesses and given.file):
            text = f"{format_shape(known.shape)}, assumed" if guesses else format_shape(known.shape)
        is_empty = _is_empty(given.shape or (known.shape if known else None))
        self.shape.setPlaceholderText("Empty" if is_empty else text)
        self.sizes.offer([("Shapes that fit", None, ""), *((format_shape(x), x, "") for x in guesses)], given.shape)
        self.sizes.setVisible(len(guesses) > 1 and not self.context)

    def _show_numbers(self, given: InputSpec) -> None:
        for key in ("mean", "norm"):
            getattr(self, key).setText(", ".join(f"{number:.7g}" for number in getattr(given, key)))
            self._faults.pop(key, None)

    def _show_choices(self) -> None:
        given = self.specs[selected[0]] if (selected := self._selected()) else InputSpec()
        given = as_exported(given, self.model.metadata)
        self.norm.setPlaceholderText(f"1/255, as {METADATA_FILE} implies" if self.model.metadata else "1")
        norm = () if given.norm == (1,) else tuple(float(f"{number:.7g}") for number in given.norm)
        treatment = InputSpec(mean=given.mean, norm=norm, bgr=given.bgr)
        self.preset.offer([("Custom", None, ""), *((name, preset, "") for name, preset in PRESETS.items())], treatment)
        self.order.offer([("RGB", False, ""), ("BGR", True, "")], given.bgr)
        self.seed.setEnabled(not given.file)
        is_state = given.blob in self.model.states
        self.file.setPlaceholderText("None: it starts at zero" if is_state else "None: the values are made up")
        made_up = "noise of seed 0" if self.context else "a made-up picture, if the shape is an image's"
        self.seed.setSpecialValueText(f"None: {'zeros' if is_state else made_up}")
        self._show_shapes(given)
        self.fit.offer([(fit.capitalize(), fit, "") for fit in FITS], given.fit or FITS[0])
        self.antialias.setChecked(given.antialias)
        self.more.setText(f"and {len(self.more_inputs):,} more")
        self.more.setVisible(bool(self.more_inputs))
        has_images = bool(given.file) and not given.names_an_array
        mend = None if given.names_an_array else mended(given)
        unchanged = "An array is fed as it is, without a mean or a norm." if given.names_an_array else ""
        self.doubt.setText(mend[1] if mend else unchanged)
        self.doubt.setVisible(bool(self.doubt.text()))
        self.mend.setVisible(mend is not None)
        self._redraw.start()
        for widget in (self.preset, self.mean, self.norm, self.order):
            widget.setEnabled(has_images or (given.is_made_up and given.seed is None))
        for control in (self.fit, self.antialias):
            control.setEnabled(has_images)


def _first_reader(model: ModelInfo, blob: str) -> str:
    """Names the layer that reads an input, as a hint at the shape that it needs."""
    copies = {blob}
    for layer in model.layers:
        if copies.isdisjoint(layer.inputs):
            continue
        if layer.type != "Split":
            kernels = layer.weights[0].shape if layer.type in _DENSE_CONVOLUTIONS and layer.weights else ()
            channels = f", which takes {counted(kernels[1], 'channel')}" if len(kernels) > 2 else ""
            return f'Goes into {layer.type} "{layer.name}"{channels}.'
        copies.update(layer.outputs)
    return ""


def _is_empty(shape: Shape | None) -> bool:
    """Whether it is a cache's shape before the first token. That is the default, and no spec can state it."""
    return shape is not None and 0 in shape


def _as_shape(text: str) -> Shape | None:
    return parse_shape(text) if text.strip() else None


def _as_path(text: str) -> str | None:
    path = text.strip().strip('"')  # as a file manager copies it
    return os.path.abspath(os.path.expanduser(path)) if path else None
