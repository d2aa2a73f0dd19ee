"""Asks which layers go into a minimal case."""

from PySide6.QtWidgets import QDialog, QSpinBox, QWidget

from ...engine.results.run import ModelInfo
from ..widgets.controls import ShortLabel, button, column, form, label, row


class CaseDialog(QDialog):
    def __init__(self, model: ModelInfo, selected: int | None, config: str, parent: QWidget | None = None) -> None:
        super().__init__(parent)
        self.setWindowTitle("Export a minimal case")
        self.model = model
        last = len(model.layers) - 1
        self.first, self.last = (QSpinBox(maximum=last, value=last if selected is None else selected) for _ in range(2))
        self._names = ShortLabel(role="muted"), ShortLabel(role="muted")
        for box in (self.first, self.last):
            box.setFixedWidth(90)
            box.valueChanged.connect(self._name_layers)
        grid = form({"First layer": row(self.first, self._names[0]), "Last layer": row(self.last, self._names[1])})
        purpose = f"Writes these layers with their real input, as files that show the difference under {config}."
        export = button("Export…", self.accept, "primary")
        export.setDefault(True)
        buttons = row(None, button("Cancel", self.reject), export)
        self.setLayout(column(label(purpose, wrap=True), grid, buttons, spacing=14, margins=(18,) * 4))
        self.setMinimumWidth(460)
        self._name_layers()

    @property
    def layers(self) -> list[int]:
        """The first and the last, in order."""
        return sorted((self.first.value(), self.last.value()))

    def _name_layers(self) -> None:
        for name, box in zip(self._names, (self.first, self.last), strict=True):
            layer = self.model.layers[box.value()]
            name.setText(f"{layer.name} ({layer.type})")
