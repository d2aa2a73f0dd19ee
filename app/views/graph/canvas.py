"""The widget that shows the graph, and handles panning, zooming, clicks and keys."""

from PySide6.QtCore import QEvent, QPointF, QRectF, Qt, Signal
from PySide6.QtGui import (
    QColor,
    QHelpEvent,
    QKeyEvent,
    QMouseEvent,
    QNativeGestureEvent,
    QPainter,
    QPainterPathStroker,
    QPaintEvent,
    QResizeEvent,
    QWheelEvent,
)
from PySide6.QtWidgets import QApplication, QToolTip, QWidget

from ....engine.results.run import ModelInfo
from ...widgets.guard import guarded
from ...widgets.theme import theme
from .artist import LABELS, REACH, TITLES, Artist, Shapes
from .colouring import Colouring
from .diagram import Area, Diagram, Tag
from .scene import Focus, Scene

LEAST_ZOOM, READING_ZOOM, MOST_ZOOM = 0.02, 0.9, 3.0
NO_SCENE = Scene(ModelInfo("", "", None, (), {}, (), ()), Diagram(), Colouring(), {}, {})
_EDGE = 16
_ARROWS = {Qt.Key.Key_Left: (-1, 0), Qt.Key.Key_Right: (1, 0), Qt.Key.Key_Up: (0, -1), Qt.Key.Key_Down: (0, 1)}


@guarded
class Canvas(QWidget):
    layer_chosen = Signal(object)  # the layer's index, or None to clear the selection
    block_opened = Signal(int)  # the index of the layer that represents the block
    changed = Signal()  # the visible area or the focus has changed

    def __init__(self) -> None:
        super().__init__()
        self.artist = Artist(NO_SCENE, Shapes(NO_SCENE.diagram))
        self.zoom = READING_ZOOM
        self.middle, self.top = 0.0, 0.0  # the point of the diagram at the middle of the top edge
        self._press: QPointF | None = None
        self._dragging = False
        self.setAccessibleName("Graph")
        self.setAttribute(Qt.WidgetAttribute.WA_OpaquePaintEvent)
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self.setMouseTracking(True)

    @property
    def diagram(self) -> Diagram:
        return self.artist.diagram

    def show_scene(self, scene: Scene) -> None:
        self.artist = Artist(scene, self.artist.shapes if scene.diagram is self.diagram else Shapes(scene.diagram))
        self.update()

    def set_focus(self, focus: Focus) -> None:
        self.artist.focus = focus
        self.update()
        self.changed.emit()

    @property
    def visible(self) -> Area:
        half = self.width() / 2 / self.zoom
        return Area(self.middle - half, self.top, self.middle + half, self.top + self.height() / self.zoom)

    def to_diagram(self, pixel: QPointF) -> QPointF:
        return QPointF(self.visible.left, self.top) + pixel / self.zoom

    def to_pixel(self, x: float, y: float) -> QPointF:
        return QPointF(x - self.visible.left, y - self.top) * self.zoom

    def move_to(self, middle: float, top: float) -> None:
        """Pans the view, but not so far that the diagram leaves it."""
        bounds, height = self.diagram.bounds, self.height() / self.zoom
        self.middle = min(max(middle, bounds.left), bounds.right)
        self.top = min(max(top, bounds.top - height / 2), bounds.bottom - height / 2)
        self.update()
        self.changed.emit()

    def centre_on(self, x: float, y: float) -> None:
        self.move_to(x, y - self.height() / 2 / self.zoom)

    def pan(self, pixels: QPointF) -> None:
        self.move_to(self.middle - pixels.x() / self.zoom, self.top - pixels.y() / self.zoom)

    def zoom_by(self, factor: float, around: QPointF | None = None) -> None:
        around = QRectF(self.rect()).center() if around is None else around
        fixed = self.to_diagram(around)
        self.zoom = min(max(self.zoom * factor, LEAST_ZOOM), MOST_ZOOM)
        self.pan(around - self.to_pixel(fixed.x(), fixed.y()))

    def zoom_to_fit(self) -> None:
        bounds, y = self.diagram.bounds, self.visible.centre[1]
        self.zoom = min(max(min(self.width() / bounds.size[0], self.height() / bounds.size[1]), LEAST_ZOOM), 1)
        half = min(self.height() / self.zoom, bounds.size[1]) / 2
        self.centre_on(bounds.centre[0], min(max(y, bounds.top + half), bounds.bottom - half))

    def go_to_start(self) -> None:
        first, self.zoom = min(self.diagram.areas, key=lambda area: area.top), READING_ZOOM
        self._show_with_neighbours(first, first.top - 20)

    def reveal(self, layer: int, readable: bool = False) -> None:
        """Scrolls a layer into view. With `readable`, also zooms in until its labels are drawn."""
        if layer in self.diagram.card_of:
            area, seen = self.diagram.areas[self.diagram.card_of[layer]].grown(8), self.visible
            if readable and self.zoom < LABELS:
                self.zoom = READING_ZOOM
            elif seen.holds(area.left, area.top) and seen.holds(area.right, area.bottom):
                return
            self._show_with_neighbours(area, area.centre[1] - self.visible.size[1] / 2)

    def _show_with_neighbours(self, area: Area, top: float) -> None:
        """Scrolls to `top`, and centres the cards at that height while keeping `area` in view."""
        (width, height), middle = self.visible.size, area.centre[0]
        slack = max((width - area.size[0]) / 2 - _EDGE, 0)
        near = self.diagram.cards_in(Area(middle - width, top, middle + width, top + height))
        areas = [area, *(self.diagram.areas[card] for card in near)]
        centre = (min(other.left for other in areas) + max(other.right for other in areas)) / 2
        self.move_to(min(max(centre, middle - slack), middle + slack), top)

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), QColor(theme.palette.canvas))
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.scale(self.zoom, self.zoom)
            painter.translate(-self.visible.left, -self.top)
            self.artist.paint(painter, self.visible, self.zoom)

    def resizeEvent(self, event: QResizeEvent) -> None:
        self.changed.emit()

    def event(self, event: QEvent) -> bool:
        if isinstance(event, QHelpEvent) and event.type() == QEvent.Type.ToolTip:
            QToolTip.showText(event.globalPos(), self.tip_at(QPointF(event.pos())), self)
            return True
        if isinstance(event, QNativeGestureEvent) and event.gestureType() == Qt.NativeGestureType.ZoomNativeGesture:
            self.zoom_by(1 + event.value(), event.position())
            return True
        return super().event(event)

    def wheelEvent(self, event: QWheelEvent) -> None:
        turn = QPointF(event.angleDelta())
        if event.modifiers() & Qt.KeyboardModifier.ControlModifier:
            self.zoom_by(1.0015 ** turn.y(), event.position())
            return
        pixels = turn * 0.8 if event.pixelDelta().isNull() else QPointF(event.pixelDelta())
        sideways = event.modifiers() & Qt.KeyboardModifier.ShiftModifier and not pixels.x()
        self.pan(QPointF(pixels.y(), 0) if sideways else pixels)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        if event.button() != Qt.MouseButton.RightButton:
            self._press, self._dragging = event.position(), False

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        position = event.position()
        if self._press is not None:
            if self._dragging or (position - self._press).manhattanLength() >= QApplication.startDragDistance() / 2:
                self.setCursor(Qt.CursorShape.ClosedHandCursor)
                self.pan(position - self._press)
                self._press, self._dragging = position, True
        else:
            card = self.card_at(position)
            clickable = card is not None or self.tag_at(position)
            self.setCursor(Qt.CursorShape.PointingHandCursor if clickable else Qt.CursorShape.ArrowCursor)
            if card != self.artist.hovered:
                self.artist.hovered = card
                self.update()

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        clicked = self._press is not None and not self._dragging and event.button() == Qt.MouseButton.LeftButton
        self._press = None
        self.unsetCursor()
        if clicked:
            diagram, card = self.diagram, self.card_at(event.position())
            if card is None and (tag := self.tag_at(event.position())):
                link = diagram.links[tag.links[0]]
                card = link.source if tag.incoming else link.target
            self.layer_chosen.emit(None if card is None else diagram.cards[card].layer)

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        card = self.card_at(event.position())
        if card is not None and (layer := self.diagram.cards[card].layer) in self.diagram.blocks:
            self.block_opened.emit(layer)
        else:
            self.zoom_by(max(READING_ZOOM / self.zoom, 1), event.position())

    def keyPressEvent(self, event: QKeyEvent) -> None:
        key, selected = event.key(), self.artist.focus.layer
        if key in _ARROWS:
            self._select_neighbour(*_ARROWS[Qt.Key(key)])
        elif key in (Qt.Key.Key_PageUp, Qt.Key.Key_PageDown):
            self.pan(QPointF(0, self.height() * (0.85 if key == Qt.Key.Key_PageUp else -0.85)))
        elif key in (Qt.Key.Key_Home, Qt.Key.Key_End):
            self.layer_chosen.emit(self.diagram.cards[0 if key == Qt.Key.Key_Home else -1].layer)
        elif key in (Qt.Key.Key_Return, Qt.Key.Key_Enter) and selected in self.diagram.blocks:
            self.block_opened.emit(selected)
        elif key == Qt.Key.Key_Escape and selected is not None:
            self.layer_chosen.emit(None)
        else:
            super().keyPressEvent(event)

    def _select_neighbour(self, across: int, down: int) -> None:
        diagram, selected = self.diagram, self.artist.focus.layer
        first = next(iter(diagram.cards_in(self.visible)), 0)
        card = first if selected is None else diagram.neighbour(diagram.card_of[selected], across, down)
        if card is not None:
            # Scrolls just far enough. Otherwise selecting the card would centre it, and the view would jump.
            area, seen = diagram.areas[card].grown(min(50, self.visible.size[1] / 4)), self.visible
            dx = min(area.left - seen.left, 0) + max(area.right - seen.right, 0)
            dy = min(area.top - seen.top, 0) + max(area.bottom - seen.bottom, 0)
            self.move_to(self.middle + dx, self.top + dy)
            self.layer_chosen.emit(diagram.cards[card].layer)

    def _point_area(self, pixel: QPointF) -> Area:
        point = self.to_diagram(pixel)
        return Area(point.x(), point.y(), point.x(), point.y())

    def card_at(self, pixel: QPointF) -> int | None:
        return next(iter(self.diagram.cards_in(self._point_area(pixel).grown(1 / self.zoom))), None)

    def tag_at(self, pixel: QPointF) -> Tag | None:
        diagram, spot = self.diagram, self._point_area(pixel)
        tags = (pair for card in diagram.cards_in(spot.grown(REACH)) for pair in diagram.tag_areas(card))
        return next((tag for tag, area in tags if area.holds(*spot.centre)), None) if self.zoom >= TITLES else None

    def tip_at(self, pixel: QPointF) -> str:
        artist = self.artist
        if (card := self.card_at(pixel)) is not None:
            return artist.scene.card_tip(card)
        if tag := self.tag_at(pixel):
            return artist.scene.tag_tip(tag)
        stroker = QPainterPathStroker()
        stroker.setWidth(16)
        near = artist.diagram.links_in(self._point_area(pixel).grown(8))
        for link in sorted(near, key=lambda link: link not in artist.scene.marks):
            if stroker.createStroke(artist.shapes.path(link)).contains(self.to_diagram(pixel)):
                return artist.scene.link_tip(link)
        return ""
