"""Asks what Make It Faster, Optimize and Quantize need: the inputs, and how much accuracy must be kept."""

from dataclasses import dataclass

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QCheckBox, QComboBox, QDialog, QDoubleSpinBox, QSpinBox, QWidget

from ...engine.judge.limits import Limit
from ...engine.results.metrics import METRICS
from ...engine.runners.ncnn.options import counterpart
from ...engine.support.errors import Remedy
from ...engine.support.units import Unit
from ...engine.tasks.requests import DEFAULT_TUNING_S
from ..session import improving
from ..session.session import Session
from ..widgets.controls import button, column, form, label, row
from ..widgets.figures import set_size_text

_USUAL_ERROR, _LONGEST_S = 0.05, 3600
_PLAIN_LABELS = {"detection_recall": "Detections kept", "detection_precision": "Detections that are not new"}
_ERROR_LABELS = {"mean_error": "Mean error of the outputs, at most", "output_error": "Error of the outputs, at most"}
_SCALES = {Unit.SHARE: (" %", 100, 100, 1), Unit.DECIBELS: (" dB", 1, 100, 1), Unit.COSINE: ("", 1, 1, 4)}
"""How the spin box shows each unit: its suffix, factor, largest number and decimals."""


@dataclass(frozen=True)
class _Way:
    title: str  # of the window, and of the button that starts it
    purpose: str
    no_limit: str  # what it does without one
    error_key: str = "output_error"


_WAYS = {
    Remedy.TUNE: _Way(
        "Make It Faster",
        "Rewrites the slow layers so that they compute the same, and keeps what is faster in real ncnn. "
        "With a limit and a few dozen photos, it also tries int8 and other precisions.",
        "None: the outputs stay the same",
    ),
    Remedy.OPTIMIZE: _Way(
        "Optimize",
        "Merges layers, drops idle ones, and repairs what today's ncnn would reject or misread.",
        "None: only rounding may differ",
    ),
    Remedy.QUANTIZE: _Way(
        "Quantize",
        "The int8 scales are measured on these photos, so give them the mean and norm that your program uses. "
        "If you set a limit, as many layers stay in float as are needed to meet it.",
        "None: all layers in int8",
        "mean_error",
    ),
}


class ImproveDialog(QDialog):
    def __init__(self, session: Session, remedy: Remedy, parent: QWidget | None = None) -> None:
        super().__init__(parent)
        self.session, self.remedy, way = session, remedy, _WAYS[remedy]
        self.setWindowTitle(way.title)
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.inputs, self.limit, self.bound = label(wrap=True), self._limit_box(way), QDoubleSpinBox()
        self.bound.setAccessibleName("The limit's value")
        self.bound.setMinimumWidth(100)
        self.smaller, self.halve = (
            QCheckBox("Also try smaller inputs"),
            QCheckBox("Store them in fp16, at half the size"),
        )
        self.smaller.setToolTip("This needs a limit on the answers, such as the detections that are kept.")
        self.budget = QSpinBox(suffix=" s", minimum=1, maximum=_LONGEST_S, singleStep=30, value=int(DEFAULT_TUNING_S))
        self.budget.setMinimumWidth(100)
        self.start_button = button(way.title, self.accept, "primary")
        self.start_button.setDefault(True)
        fields = {
            "Inputs": row(self.inputs, button("Choose…", session.input_needed.emit), grows=self.inputs),
            "Limit": row(self.limit, self.bound, grows=self.limit),
        }
        if remedy is Remedy.TUNE:
            fields["Size"], fields["Time, at most"] = row(self.smaller), row(self.budget, None)
            fields["Measure in"] = row(label(str(counterpart(session.config)), wrap=True))
        elif remedy is Remedy.OPTIMIZE:
            fields["Weights"] = row(self.halve)
        buttons = row(None, button("Cancel", self.reject), self.start_button)
        self.setLayout(column(label(way.purpose, wrap=True), form(fields), buttons, spacing=14, margins=(18,) * 4))
        self.setMinimumWidth(500)
        self.limit.currentIndexChanged.connect(self._show_bound)
        session.state.model_changed.connect(self._show_inputs)
        self.accepted.connect(self._start)
        self._show_inputs()
        self._show_bound()

    def _limit_box(self, way: _Way) -> QComboBox:
        box, current = QComboBox(), self.session.state.current
        box.setAccessibleName("Limit")
        box.addItem(way.no_limit, "")
        task = current.run.task if current else ""
        for key, metric in METRICS.items():
            if task in ("", metric.task) or (current and key in current.run.metrics):
                box.addItem(f"{_PLAIN_LABELS.get(key, metric.label)}, at least", key)
        box.addItem(_ERROR_LABELS[way.error_key], way.error_key)
        return box

    def _show_inputs(self) -> None:
        model, spec = self.session.state.model, self.session.state.spec
        real = bool(spec and not all(given.is_made_up for given in spec.all_inputs))
        needs_real = self.remedy is Remedy.QUANTIZE and bool(model and improving.needs_calibration(model))
        advice = "None yet. Choose a folder with a few dozen photos." if needs_real else "Made up"
        self.inputs.setText(set_size_text(model, spec) if model and spec and real else advice)
        self.start_button.setEnabled(real or not needs_real)

    def _scale(self) -> tuple[str, int, int, int]:
        metric = METRICS.get(self.limit.currentData())
        return _SCALES.get(metric.unit if metric else Unit.SHARE, _SCALES[Unit.COSINE])

    def _show_bound(self) -> None:
        key, (suffix, factor, largest, decimals) = self.limit.currentData(), self._scale()
        self.smaller.setEnabled(key in METRICS)
        self.bound.setVisible(bool(key))
        self.bound.setSuffix(suffix)
        self.bound.setDecimals(decimals)
        self.bound.setRange(0, largest)
        self.bound.setSingleStep(largest / 100)
        self.bound.setValue(factor * (METRICS[key].fair if key in METRICS else _USUAL_ERROR))

    def _start(self) -> None:
        session, key, bound = self.session, self.limit.currentData(), self.bound.value() / self._scale()[1]
        required = [Limit(key, bound, at_most=key not in METRICS)] if key else []
        if self.remedy is Remedy.TUNE:
            improving.tune(
                session, required, self.smaller.isEnabled() and self.smaller.isChecked(), self.budget.value()
            )
        elif self.remedy is Remedy.OPTIMIZE:
            improving.optimize(session, self.halve.isChecked(), required)
        else:
            improving.quantize(session, required)
