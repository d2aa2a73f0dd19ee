"""The boxes with which the user ticks the options to compare."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import product
from typing import Any

from PySide6.QtWidgets import QCheckBox, QFrame

from .....engine.config import ENGINES, OPTIONS, Config
from .....engine.runners.ncnn.options import counterpart
from ....session.choices import device_of, supported, why_not_option, why_not_value
from ....session.session import Session
from ....widgets.controls import button, column, label, row
from ....widgets.figures import MEANINGS
from ....widgets.theme import tooltip

_KEYS = ("precision", "pack", "storage")
_AT_FIRST = {"precision": ("fp32", "fp16s", "fp16a"), "pack": ("auto",), "storage": ("buffer",)}
_GROUP_GAP = 14
_RUN_TIP = "Measure every combination, in turns and on the same input."


class Picks(QFrame):
    """A box for each precision, packing, storage and engine. All other options are the toolbar's."""

    def __init__(self, session: Session, run: Callable[[], object]) -> None:
        super().__init__()
        self._session, self._engines_were_ticked = session, False
        values = {key: OPTIONS[key].values for key in _KEYS}
        values["engine"] = tuple(name for name, traits in ENGINES.items() if not traits.is_reference)
        self.boxes = {key: {value: QCheckBox(value) for value in own} for key, own in values.items()}
        for key, boxes in self.boxes.items():
            for value, box in boxes.items():
                box.setChecked(value in _AT_FIRST.get(key, ()))
                box.clicked.connect(lambda _, key=key, value=value: self._ticked(key, value))
        self.run_button = button("Run", run, "primary")
        captions = {key: label(OPTIONS[key].label if key in OPTIONS else "Engine", "muted") for key in values}
        for caption in (captions["precision"], captions["engine"]):
            caption.setFixedWidth(self.fontMetrics().horizontalAdvance("Precision "))
        groups = {key: row(captions[key], *boxes.values(), spacing=8) for key, boxes in self.boxes.items()}
        first = row(groups["precision"], groups["pack"], None, spacing=_GROUP_GAP)
        second = row(groups["engine"], groups["storage"], None, spacing=_GROUP_GAP)
        self.setLayout(row(column(first, second, spacing=3), self.run_button, margins=(12, 6, 10, 4)))

    def configs(self) -> list[Config]:
        """Returns every combination of what is ticked, less those that an engine or its device lacks."""
        found = []
        for plain in map(self._plain, self._ticks("engine")):
            for values in product(*(self._ticks(key) for key in _KEYS)):
                settings: dict[str, Any] = dict(zip(_KEYS, values, strict=True))
                if all(self._has(plain, key, value) for key, value in settings.items()):
                    found.append(replace(plain, **settings))
        return found

    def refresh(self) -> None:
        """Greys out what no engine here has, and counts the rest. Engines follow the toolbar until one is ticked."""
        config, state = self._session.config, self._session.state
        here = [name for name in self.boxes["engine"] if device_of(self._plain(name), state.devices)]
        for name, box in self.boxes["engine"].items():
            box.setEnabled(name in here)
            box.setToolTip(tooltip(ENGINES[name].summary, self._session.unavailable.get(name, "")))
            if not self._engines_were_ticked:
                box.setChecked(name in here and name in (config.engine, counterpart(config).engine))
        for key in _KEYS:
            for value, box in self.boxes[key].items():
                able = [name for name in here if self._has(self._plain(name), key, value)]
                box.setEnabled(bool(able))
                box.setToolTip(
                    tooltip(MEANINGS.get(value, OPTIONS[key].help), f"Runs on: {', '.join(able) or 'no engine here'}.")
                )
        count = len(self.configs())
        self.run_button.setText(f"Run all {count}" if count > 1 else "Run")
        self.run_button.setToolTip(tooltip(_RUN_TIP, *self._left_out()))
        self.run_button.setEnabled(bool(count and self._session.spec and not state.main_lane.busy))

    def _left_out(self) -> Iterator[str]:
        """Yields a line for each ticked engine that lacks some of the ticked values."""
        ticked = [(key, value) for key in _KEYS for value in self._ticks(key)]
        for engine in self._ticks("engine"):
            plain = self._plain(engine)
            if lacking := [f"{key}={value}" for key, value in ticked if not self._has(plain, key, value)]:
                yield f"Left out, since {engine} lacks it here: {', '.join(lacking)}"

    def _ticks(self, key: str) -> list[str]:
        return [value for value, box in self.boxes[key].items() if box.isChecked() and box.isEnabled()]

    def _plain(self, engine: str) -> Config:
        """Returns the toolbar's options on this engine, as far as it has them."""
        config = self._session.config
        defaults: dict[str, Any] = {key: getattr(Config, key) for key in _KEYS}
        plain = replace(config, engine=engine, device=config.device if engine == config.engine else None, **defaults)
        return replace(supported(plain, self._session.state.devices), engine=engine)

    def _has(self, plain: Config, key: str, value: str) -> bool:
        if value == getattr(Config, key):
            return True
        return not (why_not_option(plain, key, value) or why_not_value(plain, self._session.state.devices, key, value))

    def _ticked(self, key: str, value: str) -> None:
        """Ticks an engine too, if none of the ticked ones has the value."""
        engines = self.boxes["engine"]
        if key == "engine":
            self._engines_were_ticked = True
        elif self.boxes[key][value].isChecked():
            able = [
                name for name, box in engines.items() if box.isEnabled() and self._has(self._plain(name), key, value)
            ]
            if able and not set(able) & set(self._ticks("engine")):
                self._engines_were_ticked = True
                engines[able[0]].setChecked(True)
        self.refresh()
