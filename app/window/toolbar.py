"""The bar above the views: what to run, where and how, and what to do next. The options derive from `OPTIONS`."""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QFrame, QLayout, QMenu, QWidget, QWidgetAction

from ...engine.config import OPTIONS
from ...engine.model.spec import InputSpec, specs_by_blob
from ...engine.support.errors import InputError
from ..session.choices import device_of, elsewhere, engine_title, why_not_option, why_not_value
from ..session.devices import offer_older_ncnn
from ..session.session import Session
from ..widgets.controls import button, column, form, frame, icon, label, literal, menu_button, row, set_role
from ..widgets.figures import printable, set_size_text, shape_text
from ..widgets.theme import tooltip
from .baseline_box import BaselineBox
from .choice_box import REMARK, ChoiceBox
from .limit_box import LimitBox
from .run_on import RunOn

_IN_RUN_ON = ("device", "on", "version")
_IN_THE_BAR = ("precision", "pack", "storage")
_WIDEST_MODEL, _WIDEST_INPUT = 120, 160
_NARROWEST_DEVICE, _WIDEST_DEVICE = 150, 330


class Toolbar(QFrame):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self.session = session
        self.run_on = RunOn(session)
        self.boxes = {key: ChoiceBox(option.label, 4) for key, option in OPTIONS.items() if key not in _IN_RUN_ON}
        for key, box in self.boxes.items():
            box.activated.connect(partial(self._choose, key))
        self.baseline, self.limit = BaselineBox(session, self.run_on.why_not), LimitBox(session)
        self.open_button, self.input_button = button(" Open"), button("", session.input_needed.emit)
        self.more_button = menu_button("", self._make_more())
        self.run_button = button(" Run", session.run, "primary")
        self.improve_button, self.export_button = button("Improve", role="menu"), button("Export", role="menu")
        for widget, name in ((self.open_button, "open"), (self.input_button, "image"), (self.run_button, "play")):
            widget.setIcon(icon(name))
        self.run_button.setMinimumWidth(84)
        self.run_on.setMinimumWidth(_NARROWEST_DEVICE)
        self.run_on.setMaximumWidth(_WIDEST_DEVICE)
        self.setLayout(self._arrange())
        set_role(self, "bar")
        state = session.state
        for signal in (session.config_changed, state.devices_changed, state.runs_changed):
            signal.connect(self._show_config)
        state.model_changed.connect(self._show_model)
        state.model_changed.connect(self._show_input)
        self._show_config()

    def _arrange(self) -> QLayout:
        def field(caption: str, widget: QWidget) -> QLayout:
            return column(label(f" {caption}", "caption"), widget, spacing=1)

        line = row(field("Model", self.open_button), field("Input", self.input_button), margins=(12, 3, 12, 7))
        line.setSpacing(6)
        for box in (self.run_on, *(self.boxes[key] for key in _IN_THE_BAR)):
            line.addLayout(field(box.accessibleName(), box), 100 if box is self.run_on else 0)
        line.addLayout(field("Options", self.more_button))
        line.addLayout(field("Baseline", self.baseline), 70)
        line.addSpacing(4)
        line.addLayout(field("", self.run_button))
        line.addStretch(1)
        line.addLayout(field("", self.improve_button))
        line.addLayout(field("", self.export_button))
        return line

    def _make_more(self) -> QMenu:
        options = {OPTIONS[key].label: box for key, box in self.boxes.items() if key not in _IN_THE_BAR}
        fields = form({**options, "Errors": None, "Limit": self.limit})
        menu = QMenu(self)
        holder = QWidgetAction(menu)
        holder.setDefaultWidget(frame(column(fields, margins=(9, 7, 9, 7))))
        menu.addAction(holder)
        return menu

    def _choose(self, key: str, position: int) -> None:
        session, value = self.session, self.boxes[key].values[position]
        change: dict[str, Any] = {key: value}
        moved, was_ncnn = elsewhere(session.config, session.state.devices, key, value), session.config.traits.is_ncnn
        session.choose(moved or replace(session.config, **change))
        if moved:
            session.state.notified.emit(f"Run on is now {engine_title(moved)}, which has {key}={value}.")
        if moved and was_ncnn:
            offer_older_ncnn(session, f"{key}={value}")
        session.rerun()

    def _show_config(self) -> None:
        config, devices = self.session.config, self.session.state.devices
        self.run_on.refresh()
        for key, box in self.boxes.items():
            refusal = why_not_option(config, key)
            values, current = self._values(key), getattr(config, key)
            moves = {value: moved for _, value in values if (moved := elsewhere(config, devices, key, value))}
            why = {value: refusal or why_not_value(config, devices, key, value) for _, value in values}
            box.offer([(text, x, "" if x in moves or x == current else why[x]) for text, x in values], current)
            for value, moved in moves.items():
                box.setItemData(box.values.index(value), f"switches to {engine_title(moved)}", REMARK)
            box.setEnabled(bool(moves) or not refusal)
            box.setToolTip(tooltip(refusal, OPTIONS[key].help))
        changed = [f"{key}={x}" for key, x in config.settings().items() if key not in (*_IN_RUN_ON, *_IN_THE_BAR)]
        self.more_button.setText(f"{len(changed)} changed" if changed else "Defaults")
        self.more_button.setToolTip(tooltip(*changed or ["Convolution, fusion, threads and more"]))

    def _values(self, key: str) -> list[tuple[str, object]]:
        config = self.session.config
        if OPTIONS[key].values:
            return [(value, value) for value in OPTIONS[key].values]
        device = device_of(config, self.session.state.devices)
        counts = {*range(1, ((device and device.cores) or os.cpu_count() or 1) + 1), getattr(config, key) or 1}
        return [("auto", None), *((str(count), count) for count in sorted(counts) if count in OPTIONS[key].numbers)]

    def _show_model(self) -> None:
        if model := self.session.state.model:
            name = self.fontMetrics().elidedText(printable(model.name), Qt.TextElideMode.ElideMiddle, _WIDEST_MODEL)
            self.open_button.setText(f" {literal(name)}")
            self.open_button.setToolTip(tooltip(model.path, "Click to open another model."))
        self.improve_button.setEnabled(self.session.state.spec is not None)

    def _show_input(self) -> None:
        model, spec = self.session.state.model, self.session.state.spec
        text = "Choose…"
        if model and model.inputs and not model.unshaped_inputs:
            text = f"{len(model.inputs)} inputs"
            if len(model.inputs) == 1:
                text = shape_text(model.blobs[model.inputs[0]].shape)
                try:
                    given = specs_by_blob(model, spec.inputs if spec else ())[model.inputs[0]]
                except InputError:
                    given = InputSpec()
                source = Path(given.file).name if given.file else "from Python" if given.npy else "made up"
                if spec and model.input_count > 1:
                    source = set_size_text(model, spec)
                text += f", {source}" if spec else ""
        shown = self.fontMetrics().elidedText(text, Qt.TextElideMode.ElideRight, _WIDEST_INPUT)
        self.input_button.setText(f" {literal(shown)}")
        absent = "" if spec else "The model's files are not open. Open them to run it again."
        tips = {self.input_button: "Choose the shape, and an image, an array or a folder", self.run_button: "F5"}
        for widget, tip in tips.items():
            widget.setEnabled(not absent)
            widget.setToolTip(tooltip(absent or tip))
