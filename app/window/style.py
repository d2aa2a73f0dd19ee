"""Applies the theme to Qt's standard widgets, and keeps the theme in step with the system's."""

from dataclasses import asdict
from string import Template

from PySide6.QtCore import Qt
from PySide6.QtGui import QColor, QPalette
from PySide6.QtWidgets import QApplication, QWidget

from ..widgets.controls import ASSETS, icon
from ..widgets.theme import DARK, LIGHT, Palette, mix, theme

_SCHEMES = {"system": Qt.ColorScheme.Unknown, "light": Qt.ColorScheme.Light, "dark": Qt.ColorScheme.Dark}
_ROLES = {
    "window": ("Window",),
    "surface": ("Base", "Button", "ToolTipBase", "Light"),
    "canvas": ("AlternateBase",),
    "border": ("Mid", "Midlight", "Dark", "Shadow"),
    "text": ("WindowText", "Text", "ButtonText", "ToolTipText", "HighlightedText"),
    "muted": ("PlaceholderText",),
    "selection": ("Highlight",),
    "accent": ("Link", "LinkVisited", "Accent"),
}


def install(application: QApplication, choice: str = "system") -> None:
    """Call it again to change the `choice`: system, light or dark."""
    hints, first = application.styleHints(), application.property("theme") is None
    application.setProperty("theme", choice)
    hints.setColorScheme(_SCHEMES[choice])  # for the title bar, and the system's own dialogs

    def follow() -> None:
        wanted = application.property("theme")
        dark = hints.colorScheme() == Qt.ColorScheme.Dark if wanted == "system" else wanted == "dark"
        colours = DARK if dark else LIGHT
        application.setPalette(_qt_palette(colours))
        theme.use(colours)

    if first:
        application.setStyle("Fusion")
        application.setWindowIcon(icon("layerscope"))
        hints.colorSchemeChanged.connect(follow)
    follow()


def apply_style_sheet(window: QWidget) -> None:
    """The window has the style sheet, because replacing the application's takes six times as long."""
    colours, size = theme.palette, window.font().pointSizeF()
    window.setStyleSheet(
        Template((ASSETS / "style.qss").read_text("utf-8")).substitute(
            asdict(colours),
            assets=ASSETS.as_posix(),
            warning_tint=mix(colours.surface, colours.warning, 0.14).name(),
            error_tint=mix(colours.surface, colours.error, 0.12).name(),
            small=round(size * 0.88, 1),
            large=round(size * 1.3, 1),
            huge=round(size * 2.4, 1),
        )
    )


def _qt_palette(colours: Palette) -> QPalette:
    palette = QPalette()
    for name, roles in _ROLES.items():
        for role in roles:
            palette.setColor(QPalette.ColorRole[role], QColor(getattr(colours, name)))
    for role in _ROLES["text"]:
        palette.setColor(QPalette.ColorGroup.Disabled, QPalette.ColorRole[role], QColor(colours.faint))
    return palette
