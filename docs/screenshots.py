"""Retakes the pictures in docs/images from the built-in samples: python docs/screenshots.py"""

import os
import tempfile
from pathlib import Path

from PIL import Image
from PySide6.QtCore import QEventLoop, QTimer
from PySide6.QtWidgets import QApplication

from layerscope.app.views.graph.colouring import Mode
from layerscope.app.window import style
from layerscope.app.window.launch import start
from layerscope.engine.support.process import Worker

IMAGES = Path(__file__).parent / "images"


def settle(window):
    parts = window.state.main_lane, window.state.side_lane, window.workbench.graph
    while True:
        busy, loop = any(part.busy for part in parts), QEventLoop()
        QTimer.singleShot(300, loop.quit)
        loop.exec()
        if not busy:
            return


def save(window, name):
    settle(window)
    if notice := window.notices.shown.get("error"):
        raise SystemExit(notice.text)
    path = IMAGES / f"{name}.png"
    window.grab().save(str(path))
    with Image.open(path) as picture:
        opaque = picture.convert("RGB")
    opaque.save(path, optimize=True)


def show_sample(window, name, layer):
    window.session.close_all()
    window.session.open_sample(name)
    settle(window)
    window.state.select(next(other.index for other in window.state.model.layers if other.name == layer))


def take_all(window):
    window.resize(1440, 900)
    show_sample(window, "residual", "block1_conv1")
    window.workbench.graph.colour_by(Mode.TIME)
    save(window, "window")

    style.install(QApplication.instance(), "dark")
    show_sample(window, "overflow", "softplus_exp")
    window.workbench.graph.colour_by(Mode.TYPE)
    window.workbench.show_view("Charts")
    save(window, "overflow")


def main():
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(QT_QPA_PLATFORM="offscreen", XDG_CONFIG_HOME=folder)
        window = start(Worker())
        style.install(QApplication.instance(), "light")
        try:
            take_all(window)
        finally:
            window.state.close()


if __name__ == "__main__":
    main()
