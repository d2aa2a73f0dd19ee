"""The toolbar's limit on the outputs, which the user may choose or type."""

from PySide6.QtWidgets import QComboBox

from ...engine.judge.limits import Limit
from ...engine.results.metrics import METRICS
from ...engine.support.errors import InputError
from ..session.session import Session
from ..widgets.theme import tooltip

_ERRORS = (0.1, 0.05, 0.02, 0.01, 0.005, 0.002, 0.001, 0.0001)


class LimitBox(QComboBox):
    """It takes an error such as 0.01, or a limit as `--require` does. Anything else is explained and undone."""

    def __init__(self, session: Session) -> None:
        super().__init__(editable=True, insertPolicy=QComboBox.InsertPolicy.NoInsert)
        self._session = session
        self.setAccessibleName("Limit")
        self.setToolTip(tooltip("What Fix aims for, and what counts as accurate enough. You can type your own."))
        self.addItems([*map(str, _ERRORS), *(str(Limit(key, x.fair, at_most=False)) for key, x in METRICS.items())])
        self.activated.connect(self._read)
        if editor := self.lineEdit():
            editor.editingFinished.connect(self._read)
        self._show()

    def _read(self) -> None:
        text = self.currentText()
        try:
            limit = Limit.parse(text if any(sign in text for sign in "<>≤≥") else f"output_error<={text}")
            if not limit.is_of_outputs:
                raise InputError(f"{limit} limits a cost. Limit the outputs, as in 0.01 or psnr_db>=40.")
            self._session.choose_limit(limit)
        except InputError as error:
            self._session.report(error)
        self._show()

    def _show(self) -> None:
        limit = self._session.limit
        self.setEditText(f"{limit.bound:g}" if limit.key == "output_error" else str(limit))
