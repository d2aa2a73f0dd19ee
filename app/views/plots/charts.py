"""The Charts tab, which shows one kind of chart at a time."""

from dataclasses import dataclass

from PySide6.QtWidgets import QStackedLayout

from ...session.state import State
from ...widgets.controls import View, chooser, frame, row
from .layers import Figure, LayerCharts
from .panel import Panel
from .roofline import RooflineView
from .samples import SampleDistribution
from .timeline import TimelineView


@dataclass(frozen=True)
class ChartKind:
    name: str
    panel: type[Panel]
    figures: tuple[Figure, ...] = ()  # for `LayerCharts`


KINDS = (
    ChartKind("Time, memory, error", LayerCharts, (Figure.TIME, Figure.MEMORY, Figure.ERROR)),
    *(ChartKind(figure.value, LayerCharts, (figure,)) for figure in Figure),
    ChartKind("Timeline", TimelineView),
    ChartKind("Roofline", RooflineView),
    ChartKind("Samples", SampleDistribution),
)


class ChartsView(View):
    """Builds each panel when it is first chosen."""

    def __init__(self, state: State) -> None:
        super().__init__(state)
        self._panels: dict[type[Panel], Panel] = {}
        self._pages = QStackedLayout(self)
        self.choice = chooser("Chart", (kind.name for kind in KINDS), self._show_chosen)
        self._control_row = row(None, self.choice)
        self.controls = frame(self._control_row)
        self._show_chosen()

    def show_kind(self, name: str) -> Panel:
        self.choice.setCurrentIndex([kind.name for kind in KINDS].index(name))
        return self.panel

    def refresh(self) -> None:
        """Does nothing, since each panel refreshes itself."""

    def _show_chosen(self) -> None:
        kind = KINDS[self.choice.currentIndex()]
        if kind.panel not in self._panels:
            panel = self._panels[kind.panel] = kind.panel(self.state)
            self._pages.addWidget(panel)
            self._control_row.insertWidget(1, panel.controls)
        self.panel = self._panels[kind.panel]
        if isinstance(self.panel, LayerCharts):
            self.panel.show_figures(kind.figures)
        for panel in self._panels.values():
            panel.controls.setVisible(panel is self.panel)
        self._pages.setCurrentWidget(self.panel)
