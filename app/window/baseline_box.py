"""The toolbar's choice of baseline: a configuration, another file, or none."""

import os
from collections.abc import Callable

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QFileDialog

from ...engine.config import AUTO_BASELINE, ENGINES, NO_BASELINE, baseline_name, names_a_file
from ..session.session import Session
from ..widgets.figures import printable
from ..widgets.theme import tooltip
from .choice_box import ChoiceBox

_KINDS = "Models and saved blobs (*.onnx *.param *.param.bin *.npz *.npy *.raw);;All files (*)"
_WIDEST = 170


class BaselineBox(ChoiceBox):
    """Offers the engines and the files that the listed runs name. A file is run only once the user chooses it."""

    def __init__(self, session: Session, why_not_engine: Callable[[str], str]) -> None:
        super().__init__("Baseline", 7)
        self._session, self._why_not_engine = session, why_not_engine
        self.setMaximumWidth(_WIDEST)
        self.activated.connect(self._choose)
        for signal in (session.config_changed, session.state.runs_changed, session.state.devices_changed):
            signal.connect(self._show)
        self._show()

    def _show(self) -> None:
        session, spec = self._session, self._session.state.spec
        runs = [entry.run for entry in session.state.runs]
        models = [run.subject.path for run in runs if run.subject and not (spec and run.subject.path == spec.path)]
        files = [x for x in (*(run.baseline for run in runs), *models) if names_a_file(x)]
        words = AUTO_BASELINE, *ENGINES, str(session.config), NO_BASELINE
        baselines = list(dict.fromkeys([*words, session.baseline, *files]))
        choices = [
            (printable(baseline_name(x), 60), x, self._why_not_engine(x) if x in ENGINES else "") for x in baselines
        ]
        self.offer([*choices, ("Another file…", None, "")], session.baseline)
        for at, baseline in enumerate(baselines):
            if names_a_file(baseline):
                self.setItemData(at, tooltip(baseline), Qt.ItemDataRole.ToolTipRole)
        self.setToolTip(tooltip(f"Errors are measured against: {session.baseline}"))

    def _choose(self, position: int) -> None:
        chosen, spec = self.values[position], self._session.state.spec
        if chosen is None:
            folder = os.path.dirname(spec.path) if spec else ""
            chosen = QFileDialog.getOpenFileName(self, "Choose the baseline", folder, _KINDS)[0]
        self._session.choose_baseline(str(chosen or self._session.baseline))
        self._session.rerun()
