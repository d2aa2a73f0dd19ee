"""The one control for a language model's caches, mask and position tables: the length of its context."""

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QSpinBox, QWidget

from ...engine.model.spec import Context
from ..widgets.controls import label, row
from .choice_box import ChoiceBox

_MOST_TOKENS = 1 << 20
_PHASES = [("Prefill", False, ""), ("Decoding", True, "")]


class ContextBox(QWidget):
    chosen = Signal(int, bool)  # the length, and whether it is for decoding

    def __init__(self, context: Context) -> None:
        super().__init__()
        self.length = QSpinBox(minimum=1, maximum=_MOST_TOKENS, suffix=" tokens")
        self.length.setKeyboardTracking(False)
        self.length.setAccessibleName("Context length")
        self.length.setStepType(QSpinBox.StepType.AdaptiveDecimalStepType)
        self.phase, self.meaning = ChoiceBox("Prefill or decoding", 8), label("", "caption")
        self.setLayout(row(self.length, self.phase, self.meaning, None, spacing=10))
        self.length.setValue(context.length)
        self.phase.offer(_PHASES, context.is_decoding)
        self._explain()
        self.length.valueChanged.connect(self._choose)
        self.phase.activated.connect(self._choose)

    def _choose(self) -> None:
        self._explain()
        self.chosen.emit(self.length.value(), bool(self.phase.currentIndex()))

    def _explain(self) -> None:
        self.meaning.setText("one more token after these" if self.phase.currentIndex() else "a prompt, read at once")
