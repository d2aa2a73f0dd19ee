"""The window's colours, light and dark. Those that carry data are safe for colour-blind readers."""

import html
from dataclasses import dataclass

from PySide6.QtCore import QObject, Signal
from PySide6.QtGui import QColor


@dataclass(frozen=True)
class Palette:
    """Colours as `#rrggbb`."""

    dark: bool
    window: str  # behind panels and bars
    surface: str  # panels, cards, tables and plots
    canvas: str  # behind the graph
    hover: str
    border: str
    text: str
    muted: str  # secondary text, axes and edges
    faint: str  # disabled text
    accent: str  # the selection, and the current run
    on_accent: str
    selection: str  # behind selected text
    compared: str  # the run that the current one is compared with
    better: str
    worse: str
    warning: str
    error: str
    categories: tuple[str, ...]  # after Okabe and Ito, and Paul Tol
    further_runs: tuple[str, ...]  # the third and later runs of a comparison
    ramp: tuple[str, ...]  # from little, which is close to `surface`, to much

    def categorical(self, index: int) -> QColor:
        return QColor(self.categories[index % len(self.categories)])

    def of_run(self, position: int) -> str:
        """Returns the colour of the nth run in a comparison. None of these is among the `categories`."""
        if position < 2:
            return (self.accent, self.compared)[position]
        return self.further_runs[(position - 2) % len(self.further_runs)]

    def sequential(self, share: float) -> QColor:
        """Returns a colour of the scale from 0, which recedes, to 1, which stands out."""
        return _along(self.ramp, share)

    def diverging(self, change: float) -> QColor:
        """Returns a colour of the scale from -1, better, through a neutral 0 to 1, worse."""
        return _along((self.better, self.hover, self.worse), (change + 1) / 2)


LIGHT = Palette(
    dark=False,
    window="#f3f4f7",
    surface="#ffffff",
    canvas="#fafbfc",
    hover="#eceef3",
    border="#dcdfe6",
    text="#1c2130",
    muted="#636b7e",
    faint="#a3a9b7",
    accent="#3d5fe0",
    on_accent="#ffffff",
    selection="#dfe6fd",
    compared="#9aa2b4",
    better="#0072b2",
    worse="#c85200",
    warning="#a86a00",
    error="#c62840",
    categories=("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#7b3294", "#999933", "#8a92a3"),
    further_runs=("#8c510a", "#12b5c9", "#2b3040", "#a3c51c"),
    ramp=("#fff8e6", "#fdd98a", "#f79a4b", "#d9484f", "#7d1d67"),
)
DARK = Palette(
    dark=True,
    window="#14161c",
    surface="#1d2028",
    canvas="#181a21",
    hover="#2a2e39",
    border="#323744",
    text="#e5e8ef",
    muted="#9aa2b4",
    faint="#5c6373",
    accent="#7f9bff",
    on_accent="#10131c",
    selection="#2c3760",
    compared="#6d7588",
    better="#56b4e9",
    worse="#ff9350",
    warning="#e9b44c",
    error="#ff7385",
    categories=("#4a9fe0", "#e6a92a", "#2fb890", "#d98db8", "#93d3f5", "#ee7733", "#b266e8", "#b9b94f", "#8a92a3"),
    further_runs=("#b08968", "#35e0e8", "#f2f3f7", "#c3ec52"),
    ramp=("#272a3d", "#5b2f73", "#b2426b", "#f08446", "#fbe08a"),
)


class Theme(QObject):
    """The palette in use. Connect `changed` to a method of a QObject, so that the connection ends with it."""

    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.palette = LIGHT

    def use(self, palette: Palette) -> None:
        if palette is not self.palette:
            self.palette = palette
            self.changed.emit()


theme = Theme()


def mix(first: QColor | str, second: QColor | str, share: float) -> QColor:
    """Returns the colour that lies `share` of the way from `first` to `second`."""
    a, b = QColor(first), QColor(second)
    pairs = ((a.red(), b.red()), (a.green(), b.green()), (a.blue(), b.blue()))
    red, green, blue = (round(start + (stop - start) * share) for start, stop in pairs)
    return QColor(red, green, blue)


def ink_on(background: QColor) -> QColor:
    """A colour for text that can be read on `background`."""
    brightness = 0.299 * background.redF() + 0.587 * background.greenF() + 0.114 * background.blueF()
    return QColor(LIGHT.text if brightness > 0.55 else LIGHT.surface)


def tooltip(*lines: str, title: str = "") -> str:
    """Text as a tooltip that shows it literally: Qt would otherwise take a layer's name for HTML."""
    parts = [f"<b>{html.escape(title)}</b>"] if title else []
    parts += [html.escape(line).replace("\n", "<br>") for line in lines if line]
    wrapping = "pre" if max(map(len, (title, *lines))) < 70 else "pre-wrap"
    return f"<p style='white-space:{wrapping}'>{'<br>'.join(parts)}</p>" if parts else ""


def _along(stops: tuple[str, ...], share: float) -> QColor:
    position = (min(share, 1.0) if share > 0 else 0.0) * (len(stops) - 1)
    index = min(int(position), len(stops) - 2)
    return mix(stops[index], stops[index + 1], position - index)
