"""Asks which photos to calibrate on, and how much accuracy must be kept."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QComboBox, QDialog, QDoubleSpinBox, QWidget

from ...engine.judge.limits import Limit
from ...engine.results.metrics import METRICS
from ...engine.support.units import Unit
from ...engine.tasks.requests import Quantize
from ..session import improving
from ..session.session import Session
from ..widgets.controls import button, column, form, label, row
from ..widgets.figures import set_size_text

_MEAN_ERROR, _USUAL_ERROR = "mean_error", 0.05
_PLAIN_LABELS = {"detection_recall": "Detections kept", "detection_precision": "Detections that are not new"}
_SCALES = {Unit.SHARE: (" %", 100, 100, 1), Unit.DECIBELS: (" dB", 1, 100, 1), Unit.COSINE: ("", 1, 1, 4)}
"""How the spin box shows each unit: its suffix, factor, largest number and decimals."""


class QuantizeDialog(QDialog):
    def __init__(self, session: Session, parent: QWidget | None = None) -> None:
        super().__init__(parent)
        self.setWindowTitle("Quantize to int8")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.session, current = session, session.state.current
        self.inputs, self.limit, self.bound = label(wrap=True), QComboBox(), QDoubleSpinBox()
        self.limit.setAccessibleName("Limit")
        self.bound.setAccessibleName("The limit's value")
        self.bound.setMinimumWidth(100)
        self.limit.addItem("None: all layers in int8", "")
        task = current.run.task if current else ""
        for key, metric in METRICS.items():
            if task in ("", metric.task) or (current and key in current.run.metrics):
                self.limit.addItem(f"{_PLAIN_LABELS.get(key, metric.label)}, at least", key)
        self.limit.addItem("Mean error of the outputs, at most", _MEAN_ERROR)
        self.start_button = button("Quantize", self.accept, "primary")
        self.start_button.setDefault(True)
        inputs = row(self.inputs, button("Choose…", session.input_needed.emit), grows=self.inputs)
        purpose = (
            "The int8 scales are measured on these photos, so give them the mean and norm that your program uses. "
            "If you set a limit, as many layers stay in float as are needed to meet it."
        )
        buttons = row(None, button("Cancel", self.reject), self.start_button)
        fields = form({"Calibrate on": inputs, "Limit": row(self.limit, self.bound, grows=self.limit)})
        self.setLayout(column(label(purpose, wrap=True), fields, buttons, spacing=14, margins=(18,) * 4))
        self.setMinimumWidth(500)
        self.limit.currentIndexChanged.connect(self._show_bound)
        session.state.model_changed.connect(self._show_inputs)
        self.accepted.connect(self._start)
        self._show_inputs()
        self._show_bound()

    def _show_inputs(self) -> None:
        model, spec = self.session.state.model, self.session.state.spec
        real = bool(spec and not all(given.is_made_up for given in spec.all_inputs))
        advice = "None yet. Choose a folder with a few dozen photos."
        self.inputs.setText(set_size_text(model, spec) if model and spec and real else advice)
        self.start_button.setEnabled(real)

    def _scale(self) -> tuple[str, int, int, int]:
        metric = METRICS.get(self.limit.currentData())
        return _SCALES.get(metric.unit if metric else Unit.SHARE, _SCALES[Unit.COSINE])

    def _show_bound(self) -> None:
        key, (suffix, factor, largest, decimals) = self.limit.currentData(), self._scale()
        self.bound.setVisible(bool(key))
        self.bound.setSuffix(suffix)
        self.bound.setDecimals(decimals)
        self.bound.setRange(0, largest)
        self.bound.setSingleStep(largest / 100)
        self.bound.setValue(factor * (METRICS[key].fair if key in METRICS else _USUAL_ERROR))

    def _start(self) -> None:
        key, bound = self.limit.currentData(), self.bound.value() / self._scale()[1]
        if spec := self.session.spec:
            required = [Limit(key, bound, at_most=key == _MEAN_ERROR)] if key else []
            request = Quantize(spec, config=improving.target_config(self.session), required=required)
            improving.improve(self.session, "Quantizing", request)
