"""Messages across the top of the window, which wait for the user without stopping them."""

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QPlainTextEdit, QWidget

from ..session.session import Notice
from ..widgets.controls import button, column, frame, icon_button, label, picture, row

_MOST_LINES = 2
_MOST_CHARACTERS = 400
_DETAILS_HEIGHT = 130


class Notices(QWidget):
    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.shown: dict[str, Notice] = {}
        self._bars: dict[str, QWidget] = {}
        self._column = column()
        self.setLayout(self._column)

    def post(self, notice: Notice) -> None:
        self.withdraw(notice.topic)
        brief = "\n".join(notice.text.splitlines()[:_MOST_LINES])[:_MOST_CHARACTERS]
        text = label(brief if brief == notice.text else f"{brief} …", wrap=True)
        text.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        line = row(picture(notice.level), text, margins=(14, 5, 8, 4), grows=text)
        for position, (name, action) in enumerate(notice.actions.items()):
            line.addWidget(button(name, action, "" if position else "primary"))
        bar = column(line)
        if notice.details or brief != notice.text:
            details = QPlainTextEdit(readOnly=True)
            details.setMaximumHeight(_DETAILS_HEIGHT)
            details.hide()
            details.setPlainText(f"{notice.text}\n{notice.details}".rstrip())
            line.addWidget(button("Details", lambda: details.setVisible(details.isHidden())))
            bar.addLayout(row(details, margins=(38, 0, 8, 1)))
        line.addWidget(icon_button("close", "Dismiss", lambda: self.withdraw(notice.topic)))
        self.shown[notice.topic], self._bars[notice.topic] = notice, frame(bar, f"notice-{notice.level}")
        self._column.addWidget(self._bars[notice.topic])
        self._bars[notice.topic].show()
        self.changed.emit()

    def withdraw(self, topic: str) -> None:
        if self.shown.pop(topic, None):
            bar = self._bars.pop(topic)
            bar.hide()
            bar.deleteLater()
            self.changed.emit()
