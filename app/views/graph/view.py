"""The graph with its controls: search, colouring, jumps and export."""

import sys
from collections.abc import Callable
from pathlib import Path

from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QAction, QKeySequence, QResizeEvent, QShortcut
from PySide6.QtWidgets import QMenu, QStackedLayout, QToolButton, QWidget

from ....engine.model.blocks import MOST_UNFOLDED, Outline, find_blocks
from ....engine.results.matrix import memory_of
from ....engine.results.run import ModelInfo
from ....engine.support.errors import Error
from ....engine.support.files import StrPath
from ...session.state import State
from ...widgets.controls import (
    Placeholder,
    View,
    button,
    chooser,
    column,
    frame,
    icon,
    label,
    row,
    search_box,
)
from ...widgets.files import ask_to_write
from ...widgets.guard import guarded
from ...widgets.legend import Legend
from ...widgets.slices import Sliced, Slicer
from ...widgets.theme import tooltip
from .canvas import NO_SCENE, Canvas
from .colouring import Mode
from .diagram import Diagram, build, foldable_splits
from .export import export
from .legend import MOST_LINES, legend_keys
from .minimap import Minimap
from .scene import Focus, Scene, compose
from .search import first_wrong, ranked, search

_ZOOM_STEP = 1.3
_LEGEND_HEIGHT = 42  # pixels
_Keys = str | QKeySequence.StandardKey


@guarded
class GraphView(View):
    drawn = Signal()  # the canvas has caught up with the state

    def __init__(self, state: State) -> None:
        super().__init__(state, state.model_changed, state.runs_changed)
        self.scene: Scene | None = None
        self.matches: list[int] = []
        self._diagram: Diagram | None = None
        self._folded_splits: frozenset[int] | None = None  # those of the current layout; None asks for a new one
        self._landmark: int | None = None  # the layer to centre on after a new layout of the same graph
        self._outline: Outline | None = None
        self._opened: frozenset[range] = frozenset()  # the spans of the blocks that the user opened
        self._sought: int | None = None  # a layer whose blocks stay open until the next search or jump
        self._next_landmark: int | None = None
        self._last_jump: object = None
        self._arranging, self._composing, self._exporting = Slicer(self), Slicer(self), Slicer(self)
        self.canvas = Canvas()
        self.minimap, self.legend = Minimap(self.canvas), Legend(MOST_LINES)
        self.legend_bar = frame(row(self.legend, margins=(10, 3, 10, 3)), "footer")
        self.placeholder = Placeholder()
        self.cancel_button = button("Cancel", self._cancel_or_resume)
        self._add_actions()
        self._pages = QStackedLayout()
        self._pages.addWidget(frame(column(None, self.placeholder, row(None, self.cancel_button, None), None)))
        drawing = row(self.canvas, self.minimap, spacing=0)
        self._pages.addWidget(frame(column(drawing, self.legend_bar, grows=drawing)))
        self.setLayout(self._pages)
        self.controls = self._make_controls()
        self.setFocusProxy(self.canvas)
        self.canvas.layer_chosen.connect(state.select)
        self.canvas.block_opened.connect(self.open_block)
        state.graph_changed.connect(self._reset)
        state.selection_changed.connect(self._follow_selection)

    @property
    def busy(self) -> bool:
        return self._arranging.busy or self._composing.busy or self._exporting.busy

    def _action(self, text: str, keys: _Keys, slot: Callable[[], object], checked: bool | None = None) -> QAction:
        action = QAction(text, self, checkable=checked is not None, checked=bool(checked))
        action.setShortcuts([QKeySequence(keys)] if isinstance(keys, str) else QKeySequence.keyBindings(keys))
        (action.triggered if checked is None else action.toggled).connect(lambda: slot())
        self.addAction(action)
        return action

    def _add_actions(self) -> None:
        keys, action = QKeySequence.StandardKey, self._action
        finding = [
            action("&Find in Graph", keys.Find, self.focus_search),
            action("Find &Next", keys.FindNext, self._find_next),
            action("Find Pre&vious", keys.FindPrevious, self._find_previous),
        ]
        held = "Meta+Shift" if sys.platform == "darwin" else "Ctrl+Shift"  # there, ⌘⇧3 takes a screenshot
        self.jumps = [
            action("Go to &Slowest Layer", f"{held}+1", self._go_to_slowest),
            action("Go to &Largest Layer", f"{held}+2", self._go_to_largest),
            action("Go to First &Wrong Layer", f"{held}+3", self._go_to_wrong),
        ]
        self.zooms = [
            action("Zoom &In", keys.ZoomIn, lambda: self.canvas.zoom_by(_ZOOM_STEP)),
            action("Zoom &Out", keys.ZoomOut, lambda: self.canvas.zoom_by(1 / _ZOOM_STEP)),
            action("Zoom to Fi&t", "Ctrl+0", self.canvas.zoom_to_fit),
        ]
        self.zooms[0].setShortcuts([*self.zooms[0].shortcuts(), QKeySequence("Ctrl+=")])
        self.path_action = action("Highlight &Path to Inputs and Outputs", "Ctrl+Shift+H", self._update_focus, False)
        self.fold_action = action("Fol&d Split Layers", "", self.invalidate, True)
        self.blocks_action = action("Fold &Blocks", "", self._lay_out_again, True)
        self.overview_action = action("Close &All Blocks", "Ctrl+Shift+0", self.close_blocks)
        self.legend_action = action("Show Le&gend", "", self._show_minimap_and_legend, True)
        self.minimap_action = action("Show &Minimap", "", self._show_minimap_and_legend, True)
        self.options = [self.path_action, self.blocks_action, self.overview_action, self.fold_action]
        self.options += [self.legend_action, self.minimap_action]
        self.menu_actions = [*finding, *self.jumps, *self.zooms, *self.options]
        self.export_action = QAction("Export &Graph…", self)
        self.export_action.triggered.connect(self._ask_where_to_export)

    def _make_controls(self) -> QWidget:
        self.search_box = search_box("Find layer or blob", self._search)
        self.search_box.setMinimumWidth(110)
        self.search_box.returnPressed.connect(self._find_next)
        for keys, slot in (("Shift+Return", self._find_previous), ("Escape", self._end_search)):
            QShortcut(QKeySequence(keys), self.search_box, slot).setContext(Qt.ShortcutContext.WidgetShortcut)
        self.count = label("", "muted")
        self.mode_box = chooser("Colour by", (mode.value for mode in Mode), self.invalidate, "What the colours show")
        self.overview_button = button("Overview", self.close_blocks, tip="Close all blocks")
        self.overview_button.hide()
        fit, fit_button = self.zooms[-1], QToolButton()
        fit.setIcon(icon("fit"))
        fit.setIconVisibleInMenu(False)
        fit.setToolTip(tooltip(f"{fit.iconText()} ({fit.shortcut().toString()})"))
        fit_button.setDefaultAction(fit)
        more = QToolButton(popupMode=QToolButton.ToolButtonPopupMode.InstantPopup)
        more.setIcon(icon("more"))
        more.setAccessibleName("More")
        more.setMenu(self._menu(self.jumps, self.zooms, self.options, [self.export_action]))
        self.focus_order = self.search_box, self.overview_button, self.mode_box, fit_button, more, self.canvas
        finder = row(None, self.count, self.search_box)
        finder.setStretch(2, 100)
        colouring = label("Colour", "muted"), self.mode_box
        return frame(row(finder, self.overview_button, *colouring, row(fit_button, more, spacing=0), grows=finder))

    def _menu(self, *groups: list[QAction]) -> QMenu:
        menu = QMenu(self)
        for actions in groups:
            menu.addSeparator()
            menu.addActions(actions)
        return menu

    @property
    def mode(self) -> Mode:
        return list(Mode)[self.mode_box.currentIndex()]

    def colour_by(self, mode: Mode) -> None:
        self.mode_box.setCurrentIndex(list(Mode).index(mode))

    def focus_search(self) -> None:
        self.search_box.setFocus()
        self.search_box.selectAll()

    def refresh(self) -> None:
        model = self.state.model
        if model is None or not model.layers:
            self._show_placeholder("No graph to draw", "Open a model with File ▸ Open, or drop its .param file here.")
            return
        folded = foldable_splits(model) if self.fold_action.isChecked() else frozenset()
        if folded != self._folded_splits:
            if self._next_landmark is not None:
                self._landmark, self._next_landmark = self._next_landmark, None
            elif self.scene and (seen := self.scene.diagram.cards_in(self.canvas.visible)):
                self._landmark = self.scene.diagram.cards[seen[len(seen) // 2]].layer
            self._folded_splits, self._diagram = folded, None
            self._composing.cancel()
            self._arranging.start(self._build(model, folded), self._arranged)
            if self._arranging.busy:
                self._show_placeholder(f"Laying out {len(model.layers):,} layers…", offer="Cancel")
        elif self._diagram:
            self._arranged(self._diagram)

    def _build(self, model: ModelInfo, folded: frozenset[int]) -> Sliced[Diagram]:
        if self._outline is None and self.blocks_action.isChecked() and len(model.layers) > MOST_UNFOLDED:
            self._outline = yield from find_blocks(model)
        opened = self._all_opened()
        blocks = self._outline.shown(opened) if self._outline and self.blocks_action.isChecked() else []
        self.overview_button.setVisible(bool(blocks and opened))
        return (yield from build(model, folded, blocks, opened, (self.width(), self.height() - _LEGEND_HEIGHT)))

    def _all_opened(self) -> frozenset[range]:
        around = self._outline.around(self._sought) if self._outline and self._sought is not None else ()
        return self._opened | {block.span for block in around if not block.is_layer}

    def open_block(self, layer: int) -> None:
        """Opens the folded block that `layer` represents."""
        if self.scene:
            block = self.scene.diagram.blocks[layer]
            self._opened, self._next_landmark = self._all_opened() | {block.span}, block.layers[0]
            self._lay_out_again()

    def close_blocks(self) -> None:
        self._opened, self._sought = frozenset(), None
        self.blocks_action.setChecked(True)
        self._lay_out_again()

    def _lay_out_again(self) -> None:
        self._folded_splits = None
        self.invalidate()

    def resizeEvent(self, event: QResizeEvent) -> None:
        if self.scene and self.scene.diagram.is_overview:
            self._lay_out_again()

    def _reset(self) -> None:
        self._outline, self._opened, self._sought, self._next_landmark = None, frozenset(), None, None
        self.overview_button.hide()
        self._arranging.cancel()
        self._composing.cancel()
        self._diagram = self._folded_splits = self._landmark = None
        self._show_placeholder("")
        self.search_box.clear()

    def _show_placeholder(self, title: str, advice: str = "", offer: str = "") -> None:
        self.scene = None
        self.canvas.show_scene(NO_SCENE)
        self.placeholder.say(title, advice)
        self.cancel_button.setText(offer)
        self.cancel_button.setVisible(bool(offer))
        self.export_action.setEnabled(False)
        self._pages.setCurrentIndex(0)

    def _cancel_or_resume(self) -> None:
        if self.busy:
            self._arranging.cancel()
            self._composing.cancel()
            self._show_placeholder("The graph is not drawn", "The table and the charts work without it.", "Draw it")
        else:
            self._lay_out_again()

    def _arranged(self, diagram: Diagram) -> None:
        self._diagram = diagram
        if model := self.state.model:
            self._composing.start(compose(self.state.comparison, model, diagram, self.mode), self._composed)

    def _composed(self, scene: Scene) -> None:
        first, self.scene = self.scene is None or self.scene.diagram is not scene.diagram, scene
        self.canvas.show_scene(scene)
        self.legend.set(legend_keys(scene))
        self.export_action.setEnabled(True)
        self._pages.setCurrentIndex(1)
        if first:
            self._show_minimap_and_legend()
            if scene.diagram.is_overview:
                self._fit()
            elif self._landmark is None:
                self.canvas.go_to_start()
            else:
                self.canvas.centre_on(*scene.diagram.areas[scene.diagram.card_of[self._landmark]].centre)
            self._follow_selection()
        else:
            self._update_focus()
        self.drawn.emit()

    def _fit(self) -> None:
        for widget in (self, self.legend_bar, self.canvas.parentWidget()):  # they may have been hidden until now
            if widget and (layout := widget.layout()):
                layout.activate()
        self.canvas.zoom_to_fit()

    def _show_minimap_and_legend(self) -> None:
        self.minimap.setVisible(self.minimap_action.isChecked() and not (self.scene and self.scene.diagram.is_overview))
        self.legend_bar.setVisible(self.legend_action.isChecked())

    def _follow_selection(self) -> None:
        self._update_focus()
        if self.state.selected is not None:
            self.canvas.reveal(self.state.selected)

    def _update_focus(self) -> None:
        selected, searching = self.state.selected, bool(self.search_box.text().strip())
        position = f"{self.matches.index(selected) + 1:,} of " if selected in self.matches else ""
        self.count.setText(f"{position}{len(self.matches):,}" if self.matches else "No match" if searching else "")
        if self.scene:
            diagram = self.scene.diagram
            selected = None if selected is None else diagram.stand_in(selected)
            focus = Focus(selected)
            if self.matches:
                focus = Focus(selected, frozenset(diagram.card_of[layer] for layer in self.matches))
            elif self.path_action.isChecked() and selected is not None:
                focus = Focus(selected, frozenset(diagram.path_through(diagram.card_of[selected])), on_path=True)
            self.canvas.set_focus(focus)

    def _search(self, text: str) -> None:
        self.matches = search(self.state.model, text) if self.state.model else []
        self._visit(self.matches[:1])
        self._update_focus()

    def _find_next(self) -> None:
        self._visit(self.matches)

    def _find_previous(self) -> None:
        self._visit(self.matches[::-1])

    def _end_search(self) -> None:
        self.search_box.clear()
        self.canvas.setFocus()

    def _visit(self, layers: list[int]) -> None:
        """Selects and shows the next of `layers` after the selected one, or else the first."""
        if layers:
            selected = self.state.selected
            layer = layers[(layers.index(selected) + 1) % len(layers) if selected in layers else 0]
            self.state.select(layer)
            self.canvas.reveal(layer, readable=True)
            hidden = not self.scene or self.scene.diagram.stand_in(layer) in self.scene.diagram.blocks
            if hidden or self.behind:
                self._sought = self._next_landmark = layer
                self._lay_out_again()

    def _go_to_slowest(self) -> None:
        steps = self.state.comparison.current_steps
        self._jump(ranked({layer: step.time_ms for layer, step in steps.items()}), "No layer has been timed.")

    def _go_to_largest(self) -> None:
        """Goes to the layer that uses most memory, or before a run to the one with the largest weights."""
        layers = self.state.model.layers if self.state.model else ()
        measured = ranked({layer: memory_of(step) for layer, step in self.state.comparison.current_steps.items()})
        weighed = ranked({layer.index: layer.weight_bytes for layer in layers})
        self._jump(measured or weighed, "No layer's size is known.")

    def _jump(self, ranking: list[int], otherwise: str) -> None:
        """Goes to the first layer of `ranking`, or to the next if the same jump is repeated."""
        if ranking:
            self._visit(ranking if self._last_jump == (ranking, self.state.selected) else ranking[:1])
            self._last_jump = ranking, self.state.selected
        else:
            self.state.notified.emit(f"{otherwise} Press Run (F5).")

    def _go_to_wrong(self) -> None:
        if self.state.current is None:
            self.state.notified.emit("Nothing has been compared yet. Press Run (F5).")
        elif (layer := first_wrong(self.state.current.run)) is None:
            self.state.notified.emit("No layer of this run goes non-finite or diverges.")
        else:
            self._visit([layer])

    def _ask_where_to_export(self) -> None:
        if self.scene:
            kinds = {".svg": "SVG drawing", ".png": "PNG picture"}
            if path := ask_to_write(self, "Export Graph", f"{self.scene.model.name}.svg", kinds):
                self.export(path)

    def export(self, path: StrPath) -> None:
        """Starts to write the graph as .svg or .png. The state's `notified` or `failed` tells how it ended."""
        if self.scene:
            self.state.notified.emit(f"Writing {path}…")
            self._exporting.start(self._export(self.scene, Path(path)))

    def _export(self, scene: Scene, path: Path) -> Sliced[None]:
        try:
            self.state.notified.emit((yield from export(scene, path)))
        except Error as error:
            self.state.failed.emit(error)
