"""The inspector: the selected layer, or else the model as a whole."""

from PySide6.QtCore import QPointF, QRectF, Qt, QUrl
from PySide6.QtGui import QAction, QColor, QImage, QPainter, QResizeEvent, QTextDocument, QTextOption
from PySide6.QtWidgets import QMenu, QTextBrowser

from ....engine.config import Mask
from ....engine.results.run import LayerInfo
from ....engine.support.errors import Error
from ....engine.tasks.weights import WeightSummary
from ...session import tasks
from ...session.session import Session
from ...widgets.controls import Fetcher, ShortLabel, View, column, frame, icon_button, menu_button, row
from ...widgets.guard import guarded
from ...widgets.theme import theme
from .differences import add_layer_differences
from .overview import overview_page
from .page import Page, add_layer

_PRESETS = {
    0: "No mask",
    1: "fp32 arithmetic",
    19: "On the CPU, in fp32",
    3: "In fp32 (wrong in ncnn's Vulkan engine)",
    64: "No Winograd",
}
_BITS = {
    Mask.FP16_ARITHMETIC: "No fp16 arithmetic",
    Mask.FP16_STORAGE: "No fp16 storage",
    Mask.BF16: "No bf16 storage",
    Mask.INT8_OPTIONS: "No int8 packing, storage or arithmetic",
    Mask.VULKAN: "Not on Vulkan",
    Mask.GEMM: "No GEMM convolution",
    Mask.WINOGRAD: "No Winograd convolution",
    Mask.THREADS: "One thread",
}
_BARS_HEIGHT = 40


@guarded
class Inspector(View):
    def __init__(self, session: Session) -> None:
        state = session.state
        super().__init__(state, state.runs_changed, state.selection_changed)
        self.session = session
        self._summaries = Fetcher(self, "weights", tasks.summarize_weights)
        self._shown_layer: int | None = None
        self.name, self.kind = ShortLabel(role="title"), ShortLabel(role="muted")
        menu = QMenu(self)
        self.mask_button = menu_button("Mask", menu, "Switch features off for this layer, by ncnn's parameter 31")
        self.preset_actions = {mask: self._mask_action(menu, name, mask, False) for mask, name in _PRESETS.items()}
        menu.addSeparator()
        bits = menu.addMenu("Single bits")
        self.bit_actions = {int(bit): self._mask_action(bits, name, bit, True) for bit, name in _BITS.items()}
        self.text = QTextBrowser(openLinks=False)
        self.text.setAccessibleName("Inspector")
        self.text.setWordWrapMode(QTextOption.WrapMode.WrapAtWordBoundaryOrAnywhere)
        self.text.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.text.document().setDocumentMargin(10)
        self.text.anchorClicked.connect(lambda url: state.select(int(url.path())))
        self.back_button = icon_button("left", "Back to the overview", lambda: state.select(None))
        below = row(self.back_button, self.kind, self.mask_button, spacing=4, grows=self.kind)
        header = column(self.name, below, spacing=2, margins=(12, 5, 10, 5))
        self.setLayout(column(frame(header, "tabs"), self.text))

    def refresh(self) -> None:
        model, layer, diff = self.state.model, self.state.layer, self.state.comparison.diff
        scrolled = self.text.verticalScrollBar().value() if self.state.selected == self._shown_layer else 0
        self._shown_layer = self.state.selected
        self.mask_button.setVisible(layer is not None)
        self.back_button.setVisible(layer is not None)
        if model is None:
            return
        self.name.setText(layer.name if layer else model.name)
        self.kind.setText(f"{layer.type} · layer {layer.index}" if layer else "Select a layer to inspect it")
        self.text.clear()
        if layer:
            weights = self._weights(layer)
            self.mask_button.setText(f"Mask {layer.mask}" if layer.mask else "Mask")
            self.mask_button.setEnabled(self.state.spec is not None)
            for mask, action in self.preset_actions.items():
                action.setChecked(layer.mask == mask)
            for bit, action in self.bit_actions.items():
                action.setChecked(bool(layer.mask & bit))
            for position, block in enumerate(layer.weights):
                if isinstance(weights, dict) and (summary := weights.get(block.name)):
                    kind, name = QTextDocument.ResourceType.ImageResource, QUrl(f"weights:{position}")
                    self.text.document().addResource(kind, name, self._histogram(summary))
            page = Page()
            if diff:
                add_layer_differences(page, diff, layer.index)
            add_layer(page, self.state, model, layer, weights)
        else:
            page = overview_page(model, self.state.current.run if self.state.current else None, diff)
        self.text.setHtml(page.html())
        self.text.verticalScrollBar().setValue(scrolled)

    def resizeEvent(self, event: QResizeEvent) -> None:
        if self.state.layer and event.size().width() != event.oldSize().width():  # the histograms fill the width
            self.invalidate()

    def _mask_action(self, menu: QMenu, name: str, mask: int, toggles: bool) -> QAction:
        def apply() -> None:
            if layer := self.state.layer:
                self.session.set_masks({layer.index: layer.mask ^ int(mask) if toggles else mask})

        action = menu.addAction(f"{name}\t{int(mask)}", apply)
        action.setCheckable(True)
        return action

    def _weights(self, layer: LayerInfo) -> dict[str, WeightSummary] | str:
        """The statistics of each block of weights, or why there are none."""
        if self.state.spec is None:
            return "Statistics need the model's files."
        answer = self._summaries.get(self.state.spec, layer.index) if layer.weights else {}
        return "Reading…" if answer is None else str(answer) if isinstance(answer, Error) else answer

    def _histogram(self, summary: WeightSummary) -> QImage:
        width, scale, colours = max(60, self.width() - 44), self.devicePixelRatioF(), theme.palette
        height = _BARS_HEIGHT + self.fontMetrics().height() + 3
        image = QImage(round(width * scale), round(height * scale), QImage.Format.Format_ARGB32_Premultiplied)
        image.setDevicePixelRatio(scale)
        image.fill(QColor(colours.surface))
        pitch, tallest = width / max(1, len(summary.histogram)), max(summary.histogram, default=1)
        with QPainter(image) as painter:
            for position, count in enumerate(summary.histogram):
                bar = max(1, _BARS_HEIGHT * count / tallest) if count else 0  # an outlier stays visible
                painter.fillRect(QRectF(position * pitch, _BARS_HEIGHT - bar, pitch - 1, bar), QColor(colours.accent))
            painter.setPen(QColor(colours.border))
            painter.drawLine(QPointF(0, _BARS_HEIGHT + 0.5), QPointF(width, _BARS_HEIGHT + 0.5))
            painter.setPen(QColor(colours.muted))
            painter.setFont(self.font())
            axis = QRectF(0, _BARS_HEIGHT + 2, width, height - _BARS_HEIGHT)
            painter.drawText(axis, Qt.AlignmentFlag.AlignLeft, f"{summary.minimum:.3g}")
            painter.drawText(axis, Qt.AlignmentFlag.AlignRight, f"{summary.maximum:.3g}")
        return image
