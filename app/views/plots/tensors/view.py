"""The values of the selected layer's blobs and weights, beside those of another run."""

import math
import re

from PySide6.QtCore import QSignalBlocker, Qt
from PySide6.QtWidgets import QComboBox, QSpinBox, QSplitter, QStackedWidget, QTabBar, QWidget

from .....engine.support.errors import Error
from .....engine.tasks.tensors import Inspection, Source, WeightSource
from ....session import tasks
from ....session.state import State
from ....widgets.controls import Fetcher, Placeholder, chooser, column, frame, icon_button, row
from ....widgets.figures import shape_text
from ....widgets.files import ask_to_write
from ....widgets.legend import Legend
from ..panel import Empty, Panel, refill
from .details import Channels, Magnitudes, MemoryMap, WorstElements
from .heat_maps import HeatMaps, Planes
from .sources import Offer, offers

Request = tuple[Source, Source | None]


class TensorView(Panel):
    def __init__(self, state: State) -> None:
        super().__init__(state, state.selection_changed)
        self.inspection: Inspection | None = None
        self.element = 0  # the flat index at which all parts point
        self._offer: Offer | None = None
        self._values = Fetcher(self, "tensor", tasks.inspect_tensor)
        self.tensor_box = chooser("Tensor", (), self.invalidate)
        self.beside_box = chooser("Show beside", (), self.invalidate)
        for box in (self.tensor_box, self.beside_box):
            box.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
            box.view().setMinimumWidth(280)
        self.tensor_box.setMinimumContentsLength(14)
        self.beside_box.setMinimumContentsLength(12)
        self.channel_box = QSpinBox(prefix="Channel ")
        self.channel_box.setWrapping(True)
        self.channel_box.setKeyboardTracking(False)
        self.channel_box.valueChanged.connect(self._show_channel)
        self.save_button = icon_button("export", "Save as .npy…", self._save)
        self.maps, self.detail_key = HeatMaps(), Legend()
        self.magnitudes, self.channels, self.worst, self.memory = Magnitudes(), Channels(), WorstElements(), MemoryMap()
        self.tabs, self._details = QTabBar(drawBase=False, expanding=False, usesScrollButtons=False), QStackedWidget()
        self._no_layout = Placeholder("Its place in memory is not known", "Choose a blob, in a run on cpu or vulkan.")
        for name in ("Range", "Channels", "Worst", "In memory"):
            self.tabs.addTab(name)
        self._tab_pages: list[QWidget] = [self.magnitudes, self.channels, self.worst, self.memory]
        for page in (*self._tab_pages, self._no_layout):
            self._details.addWidget(page)
        self._details.setMinimumHeight(80)
        self.tabs.currentChanged.connect(self._draw_details)
        self.channels.chosen.connect(self._show_channel)
        for part in (self.maps, self.worst, self.memory):
            part.picked.connect(self.point_at)
        halves = QSplitter(Qt.Orientation.Vertical, childrenCollapsible=False)
        halves.addWidget(self.maps)
        halves.addWidget(frame(column(row(self.tabs, self.detail_key, margins=(2, 0, 8, 0)), self._details)))
        halves.setSizes([1100, 1000])
        self.assemble(row(halves), self.channel_box, self.tensor_box, self.beside_box, self.save_button)

    def draw(self) -> None:
        before, self.inspection, self._offer = self.inspection, None, None
        self.channel_box.hide()
        try:
            request = self._choose()
        finally:
            for control in (self.tensor_box, self.beside_box, self.save_button):
                control.setVisible(self._offer is not None)
        if (answer := self._values.get(*request)) is None:
            raise Empty("Fetching the values…", "A run keeps only statistics, so a blob is computed again.")
        if isinstance(answer, Error):
            raise Empty("The values cannot be shown", str(answer))
        if answer is not before:
            self.element = int(answer.worst[0]) if len(answer.worst) else 0
        self._show(answer, request)

    def _choose(self) -> Request:
        layer, spec = self.state.layer, self.state.spec
        self.need_model()
        if spec is None:
            raise Empty("A report holds no tensors", "Open the model itself, and run it, to see its values.")
        if layer is None or not (offered := offers(self.state, layer, spec)):
            raise Empty("No tensor is chosen", "Select a layer in the graph or the table to see its blobs and weights.")
        refill(self.tensor_box, list(offered))
        self._offer = offer = list(offered.values())[self.tensor_box.currentIndex()]
        refill(self.beside_box, [f"beside {title}" for title in (*offer.counterparts, "nothing")])
        other = [*offer.counterparts, ""][self.beside_box.currentIndex()]
        self._titles = [offer.title, other] if other in offer.counterparts else [offer.title]
        return offer.source, offer.counterparts.get(other)

    def _show(self, inspection: Inspection, request: Request) -> None:
        self.inspection = inspection
        self._titles = self._titles[: 2 if inspection.second else 1]
        self._planes = Planes.of(inspection.first.values.shape, as_matrix=isinstance(request[0], WeightSource))
        self.key.set([(shape_text(inspection.first.shape), None), (inspection.remark, None)])
        self.channel_box.setVisible(self._planes.count > 1)
        self._plane = -1
        self._draw_details()
        self.point_at(self.element)

    def point_at(self, index: int) -> None:
        """Shows an element in the maps, among the channels and in memory."""
        if (inspection := self.inspection) is None:
            return
        self.element = index = min(index, inspection.first.values.size - 1)
        if (plane := self._planes.locate(index)[0]) != self._plane:
            self._plane = plane
            self.maps.draw(inspection, self._titles, self._planes, plane)
            with QSignalBlocker(self.channel_box):
                self.channel_box.setRange(0, self._planes.count - 1)
                self.channel_box.setValue(plane)
        self.maps.point_at(index)
        if self._details.currentWidget() is self.channels:
            self.channels.band(index // self._channel_size(inspection))
        elif self._details.currentWidget() is self.memory:
            self._draw_details()

    def _channel_size(self, inspection: Inspection) -> int:
        return math.prod(inspection.first.shape[inspection.channel_axis + 1 :])

    def _show_channel(self, channel: int) -> None:
        if inspection := self.inspection:
            size = self._channel_size(inspection)
            self.point_at(channel * size + self.element % size)

    def _draw_details(self) -> None:
        if (inspection := self.inspection) is None or self._offer is None:
            return
        page, layout = self._tab_pages[self.tabs.currentIndex()], self._offer.layout
        self._details.setCurrentWidget(self._no_layout if page is self.memory and not layout else page)
        if isinstance(page, Magnitudes | Channels | WorstElements):
            self.detail_key.set(page.draw(inspection, self._titles))
        else:
            shape = inspection.first.shape
            self.detail_key.set(self.memory.draw(shape, layout, self.element, self.width()) if layout else ())
        if page is self.channels:
            self.channels.band(self.element // self._channel_size(inspection))

    def _save(self) -> None:
        """Writes all of the tensor on the left."""
        if self._offer is None:
            return
        name = re.sub(r"[^\w.-]+", "_", self._offer.name[:60]).strip(".") or "tensor"
        path = ask_to_write(self, "Save Tensor", f"{name}.npy", {".npy": "NumPy array"})
        if path and self._offer:
            request = "Saving the tensor", tasks.save_tensor, self._offer.source, path
            self.state.work(*request, done=lambda _: self.state.notified.emit(f"Wrote {path}."))
