"""The page that stands in while no model is open."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from PySide6.QtWidgets import QFrame, QScrollArea, QWidget

from ...engine.samples import SAMPLES
from ..session.opening import open_sample
from ..session.session import Session
from ..widgets.controls import ClickableFrame, ShortLabel, View, button, column, frame, label, picture, row, set_role

_WIDTH = 864


class StartPage(View):
    def __init__(self, session: Session, choose_file: Callable[[], object], open_path: Callable[[str], object]) -> None:
        super().__init__(session.state, session.state.model_changed)
        self.session, self._choose_file, self._open_path = session, choose_file, open_path
        self.samples: dict[str, ClickableFrame] = {}
        self.recent: dict[str, ClickableFrame] = {}
        self._scroll = QScrollArea(widgetResizable=True)
        self._scroll.setFrameShape(QFrame.Shape.NoFrame)
        self.setLayout(column(self._scroll))
        set_role(self, "")

    def refresh(self) -> None:
        self.samples = {name: self._sample_card(name) for name in SAMPLES}
        self.recent = {path: self._recent_card(path) for path in self.session.settings.recent}
        tagline = label("See each layer's time, memory and error, on the CPU and on Vulkan.", "muted")
        opener = button("Open a model…", self._choose_file, "primary")
        opener.setFixedSize(opener.sizeHint().width() + 40, 36)
        hint = label("or drop a file here: ncnn .param, ONNX, TorchScript, or a saved report", "muted")
        page = column(
            row(picture("layerscope", 60), column(label("Layerscope", "brand"), tagline), None, spacing=16),
            row(opener, hint, None, spacing=14),
            column(label("Try a sample", "heading"), row(*self.samples.values(), spacing=12), spacing=10),
            spacing=28,
        )
        if cards := list(self.recent.values()):
            halves = row(column(*cards[::2], None, spacing=8), column(*cards[1::2], None, spacing=8), spacing=12)
            halves.setStretch(0, 1)
            halves.setStretch(1, 1)
            page.addLayout(column(label("Recent", "heading"), halves, spacing=10))
        content = frame(page)
        content.setFixedWidth(_WIDTH)
        centred = QWidget()
        centred.setLayout(column(None, row(None, content, None), None, None, margins=(16, 24, 16, 16)))
        self._scroll.setWidget(centred)

    def _sample_card(self, name: str) -> ClickableFrame:
        sample = SAMPLES[name]
        title, _, remark = sample.title.partition(" (")
        parts = label(title, "title"), label(sample.description, "muted", wrap=True), None
        inside = column(*parts, label(remark.rstrip(")").capitalize(), "caption"), spacing=8, margins=(16, 14, 16, 14))
        card = ClickableFrame(inside, partial(open_sample, self.session, name))
        card.setAccessibleName(sample.title)
        card.setFixedWidth((_WIDTH - 12 * (len(SAMPLES) - 1)) // len(SAMPLES))
        return card

    def _recent_card(self, path: str) -> ClickableFrame:
        name, folder = ShortLabel(Path(path).name, "heading"), ShortLabel(str(Path(path).parent), "caption")
        card = ClickableFrame(column(name, folder, margins=(12, 7, 12, 7)), partial(self._open_path, path))
        card.setAccessibleName(path)
        return card
